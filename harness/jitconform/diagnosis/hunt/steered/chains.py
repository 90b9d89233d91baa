"""Chains of moves that exact programs start from. Each move's operands and options are still drawn at random."""

from collections.abc import Iterable
from typing import TypeAlias

Chain: TypeAlias = tuple[str, ...]

_MATCHED_BY_PASSES = {
    "sliced": "sliced padded joined reshaped rearranged window multiplied ordered",
    "window": "joined padded reshaped rearranged sliced window",
    "updated": "padded updated reshaped binary window",
    "edited": "edited binary reshaped",
    "padded": "padded reshaped rearranged",
    "joined": "sliced joined padded",
    "gathered": "padded reshaped rearranged gathered multiplied",
    "scattered": "rearranged scattered reshaped",
    "reduced": "reduced reshaped rearranged joined padded multiplied binary converted selected",
    "multiplied": "joined rearranged reshaped converted padded gathered by_position",
    "pooled": "padded converted reshaped",
    "convolved": "padded rearranged converted",
    "rearranged": "rearranged multiplied scattered convolved",
    "of_integers": "of_integers by_position converted",
    "selected": "selected unary converted of_integers",
    "converted": "converted selected",
    "looped": "looped updated reshaped",
    "branched": "branched looped",
}
"""XLA's passes match each key when one of its moves comes just before it, as in a slice of a pad."""

_OF_KNOWN_MISCOMPILES = {
    "xla-update-reads-what-it-wrote": "binary updated indexed",
    "xla-update-of-window-clamps-once": "edited",
    "xla-window-of-window-clamps-once": "window window",
    "xla-empty-loop-runs-once": "looped",
    "xla-scatter-bound-wraps-in-the-index-type": "scattered",
    "xla-constant-unsigned-index-is-read-as-signed": "window",
    "xla-crop-cancels-window-padding": "padded pooled",
    "xla-cropping-convolution-reads-the-next-row": "padded convolved",
    "xla-fused-sum-loses-its-last-row": "binary reduced",
    "xla-sum-of-a-product-segfaults": "reshaped reshaped binary reduced",
}
"""The moves of the programs that show these entries of the ledger. A fix often leaves a similar program wrong."""


def for_ledger(names: Iterable[str]) -> list[Chain]:
    """Return the chains that XLA's passes match, and those of the known miscompiles that have these names."""
    matched = [(first, last) for last, before in _MATCHED_BY_PASSES.items() for first in before.split()]
    known = [tuple(_OF_KNOWN_MISCOMPILES[name].split()) for name in names if name in _OF_KNOWN_MISCOMPILES]
    # A window needs an image. The reshape that makes one comes first, or it would stand between the two moves.
    return [("imaged", *chain) if chain[-1] in ("pooled", "convolved") else chain for chain in matched + known]
