"""What all edits have in common."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from jitconform.diagnosis.listing import Listing
from jitconform.diagnosis.specimen import Specimen
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array

Proposal: TypeAlias = Callable[[], Specimen]
"""Made only when it is tried. It raises if it is ill-typed."""


def edited(specimen: Specimen, listing: Listing | None, arrays: Mapping[str, Array]) -> Specimen:
    """With a listing recorded anew on these arrays, which checks it, and without the arrays that it leaves unused."""
    if listing is None:
        return replace(specimen, arrays=arrays)
    case = specimen.cell.case
    listing = Listing.of(listing.pruned(), Arguments.of(list(arrays.values()), {}), invalid=bool(case.contracts))
    # A presentation counts on the arrays that there are.
    used = set(listing.inputs if case.presentation else listing.uses)
    kept = {name: array for (name, array), term in zip(arrays.items(), listing.inputs, strict=True) if term in used}
    inputs = tuple(term for term in listing.inputs if term in used)
    return replace(specimen, listing=replace(listing, inputs=inputs), arrays=kept)
