"""Edits of a portable function, and of how a function is called."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from math import prod

import numpy as np

from jitconform.diagnosis.edits.inputs import plainer_arrays
from jitconform.diagnosis.edits.proposal import Proposal, edited
from jitconform.diagnosis.listing import COND, CONSTANT, SCAN, Listing, Step, Term
from jitconform.diagnosis.specimen import Specimen
from jitconform.model.dtypes import Array
from jitconform.model.result import Result


def plainer_calls(specimen: Specimen, result: Result) -> Iterator[Proposal]:
    """Without a derivative or a presentation."""
    cell, how = specimen.cell, specimen.cell.case.presentation
    if how and how.piece is not None:
        # One piece, given as it is, makes the very same compile.
        at = result.worst.index[0] // prod(how.piece) if result.worst and result.worst.index else 0
        pieces = {name: np.array(a.reshape(-1, *how.piece)[at]) for name, a in specimen.arrays.items()}
        yield partial(edited, specimen.with_case(presentation=None), specimen.listing, pieces)
    elif how:
        yield partial(specimen.with_case, presentation=None)
    if cell.mode:
        yield partial(replace, specimen, cell=replace(cell, check="values", mode=None))
    if cell.mode and "-" in cell.mode:
        yield partial(replace, specimen, cell=replace(cell, mode=cell.mode.partition("-")[2]))


def earlier_outputs(specimen: Specimen, _: Result) -> Iterator[Proposal]:
    """Returning one value: one of those that it returns, or one on the way there."""
    if (listing := _editable(specimen)) is None:
        return
    terms = [term for step in listing.steps if step.op != CONSTANT for term in step.results]
    for term in _coarse_first(terms):
        if listing.outputs != (term,):
            yield partial(edited, specimen, replace(listing, outputs=(term,)), specimen.arrays)


def fewer_steps(specimen: Specimen, _: Result) -> Iterator[Proposal]:
    """A step's result becomes an input, or one of its operands; a loop or a branch becomes its body."""
    if (listing := _editable(specimen)) is None:
        return
    computed = [term for step in listing.steps if step.op != CONSTANT for term in step.results]
    for term in _coarse_first([term for term in computed[::-1] if term not in listing.outputs]):
        yield partial(_cut, specimen, listing, term)
    for step in listing.steps:
        for body in step.bodies:
            yield partial(_inlined, specimen, listing, step, body)
    for step in listing.all_steps[::-1]:
        for result, operand in ((r, x) for r in step.results for x in dict.fromkeys(step.operands)):
            if operand.dtype == result.dtype:
                yield partial(_bypassed, specimen, listing, result, operand)
    # What is left a constant is known to be needed as one.
    for step in listing.steps:
        if step.op == CONSTANT and step.results[0] not in listing.outputs:
            yield partial(_cut, specimen, listing, step.results[0])


def plainer_constants(specimen: Specimen, _: Result) -> Iterator[Proposal]:
    if (listing := _editable(specimen)) is None:
        return
    for step in listing.all_steps:
        for value in plainer_arrays(step.options["value"]) if step.op == CONSTANT else ():
            yield partial(_with_constant, specimen, listing, step.results, value)


def _editable(specimen: Specimen) -> Listing | None:
    return None if specimen.cell.case.single_op else specimen.listing


def _coarse_first(terms: Sequence[Term]) -> Sequence[Term]:
    """A long program is first tried at a few places, so that it shrinks in a logarithmic number of steps."""
    return list(dict.fromkeys([*terms[:: len(terms) // 8 + 1], *terms]))


def _cut(specimen: Specimen, listing: Listing, term: Term) -> Specimen:
    (value,), fresh = listing.values(list(specimen.arrays.values()), [term]), replace(term)
    name = next(name for n in count(1) if (name := f"x{n}") not in specimen.arrays.keys() | specimen.fixed)
    cut = replace(listing, inputs=(*listing.inputs, fresh)).substituted({term: fresh})
    return edited(specimen.with_case(presentation=_with_room(specimen)), cut, {**specimen.arrays, name: value})


def _with_room(specimen: Specimen) -> object:
    """A vectorised batch then repeats its row, since there are no neighbours for the new input."""
    how = specimen.cell.case.presentation
    return how and replace(how, neighbours=())


def _bypassed(specimen: Specimen, listing: Listing, result: Term, operand: Term) -> Specimen:
    return edited(specimen, listing.substituted({result: operand}), specimen.arrays)


def _inlined(specimen: Specimen, listing: Listing, step: Step, body: Listing) -> Specimen:
    """One branch, or a loop's first turn."""
    steps, given, carried = [], list(step.operands[step.op == COND :]), len(step.results)
    for position in range(carried, len(given)) if step.op == SCAN else ():
        steps.append(Step("getitem", (given[position],), (replace(body.inputs[position]),), {"key": 0}))
        given[position] = steps[-1].results[0]
    body, at = body.substituted(dict(zip(body.inputs, given, strict=True))), listing.steps.index(step)
    spliced = replace(listing, steps=(*listing.steps[:at], *steps, *body.steps, *listing.steps[at + 1 :]))
    return edited(specimen, spliced.substituted(dict(zip(step.results, body.outputs, strict=True))), specimen.arrays)


def _with_constant(specimen: Specimen, listing: Listing, results: tuple[Term, ...], value: Array) -> Specimen:
    changed = listing.rewritten(lambda s: replace(s, options={"value": value}) if s.results == results else s)
    return edited(specimen, changed, specimen.arrays)
