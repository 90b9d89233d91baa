"""Edits of a portable function, and of how a function is called."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from math import prod

import numpy as np

from jitconform.diagnosis.edits.inputs import plainer_arrays
from jitconform.diagnosis.reproducer import Proposal, Reproducer
from jitconform.model.case import PortableCase
from jitconform.model.dtypes import Array
from jitconform.model.result import Result
from jitconform.ops import CATALOGUE
from jitconform.oracle.evaluation import values_of
from jitconform.program.program import Form, Program, Step, Var

_LONG = 12
"""A program with more steps than this is first cut in halves. A shorter one only loses steps one by one."""


def plainer_calls(reproducer: Reproducer, result: Result) -> Iterator[Proposal]:
    """Propose the same function without its presentation (how its operands reach the compiler) or its derivative."""
    cell, how = reproducer.cell, reproducer.presentation
    if how and how.piece is not None:
        # Calling the function directly on one chunk of its operands makes the very same compile.
        at = result.worst.index[0] // prod(how.piece) if result.worst and result.worst.index else 0
        pieces = {name: np.array(a.reshape(-1, *how.piece)[at]) for name, a in reproducer.arrays.items()}
        yield partial(reproducer.with_case(presentation=None).edited, reproducer.program, pieces)
    elif how:
        yield partial(reproducer.with_case, presentation=None)
    if cell.mode:
        yield partial(replace, reproducer, cell=replace(cell, check="values", mode=None))
    if cell.mode and "-" in cell.mode:
        yield partial(replace, reproducer, cell=replace(cell, mode=cell.mode.partition("-")[2]))


def halves(reproducer: Reproducer, result: Result) -> Iterator[Proposal]:
    """Propose parts of a long program: what its worst array needs, or a range of steps on their true operands."""
    program = _editable(reproducer)
    if (
        program is None
        or reproducer.presentation
        or len(steps := [s for s in program.steps if s.op is not Form.CONSTANT]) <= _LONG
    ):
        return
    if result.worst and len(program.outputs) > 1 and (worst := program.named_outputs.get(result.worst.array)):
        yield partial(reproducer.edited, program.returning(worst), reproducer.arrays)
    # The ranges are in quarters. They overlap, since a fault may need the steps on both sides of a boundary.
    for start, end in ((0, 2), (2, 4), (1, 3), (0, 3), (1, 4)):
        yield partial(_stretch, reproducer, program, set(steps[len(steps) * start // 4 : len(steps) * end // 4]))


def earlier_outputs(reproducer: Reproducer, _: Result) -> Iterator[Proposal]:
    """Propose returning just one value: one of the program's outputs, or an intermediate value."""
    if (program := _editable(reproducer)) is None:
        return
    for var in _coarse_first(program.computed):
        if program.outputs != (var,):
            yield partial(reproducer.edited, program.returning(var), reproducer.arrays)


def fewer_steps(reproducer: Reproducer, _: Result) -> Iterator[Proposal]:
    """Propose replacing a step's result by a new input or by one of its operands, or a loop or branch by its body."""
    if (program := _editable(reproducer)) is None:
        return
    for var in _coarse_first([var for var in program.computed[::-1] if var not in program.outputs]):
        yield partial(_cut, reproducer, program, var)
    for step in program.steps:
        for body in step.bodies[step.op is Form.WHILE :]:
            yield partial(_inlined, reproducer, program, step, body)
    for step in program.all_steps[::-1]:
        for result, operand in ((r, x) for r in step.results for x in dict.fromkeys(step.operands)):
            if operand.dtype == result.dtype:
                yield partial(_bypassed, reproducer, program, result, operand)
    # Constants become inputs too, so any constant that remains is known to be needed as a constant.
    for step in program.steps:
        if step.op is Form.CONSTANT and step.results[0] not in program.outputs:
            yield partial(_cut, reproducer, program, step.results[0])


def plainer_constants(reproducer: Reproducer, _: Result) -> Iterator[Proposal]:
    if (program := _editable(reproducer)) is None:
        return
    for step in program.all_steps:
        for value in plainer_arrays(step.options["value"]) if step.op is Form.CONSTANT else ():
            yield partial(_with_constant, reproducer, program, step.results, value)


def _editable(reproducer: Reproducer) -> Program | None:
    case = reproducer.cell.case
    return None if isinstance(case, PortableCase) and case.single_op else reproducer.program


def _coarse_first(variables: Sequence[Var]) -> Sequence[Var]:
    """Put about eight evenly spaced variables first, so that a long program shrinks in logarithmically many steps."""
    return list(dict.fromkeys([*variables[:: len(variables) // 8 + 1], *variables]))


def _cut(reproducer: Reproducer, program: Program, var: Var) -> Reproducer:
    (value,), fresh = values_of(program.returning(var), list(reproducer.arrays.values())), replace(var)
    name = next(name for n in count(1) if (name := f"x{n}") not in reproducer.arrays.keys() | reproducer.fixed)
    cut = replace(program, inputs=(*program.inputs, fresh)).substituted({var: fresh})
    # A vectorised batch then repeats its row, since there are no neighbours for the new input.
    how = reproducer.presentation and replace(reproducer.presentation, neighbours=())
    return reproducer.with_case(presentation=how).edited(cut, {**reproducer.arrays, name: value})


def _stretch(reproducer: Reproducer, program: Program, steps: set[Step]) -> Reproducer:
    later = {*program.outputs, *(var for step in program.steps if step not in steps for var in step.uses)}
    outputs = [var for step in program.steps if step in steps for var in step.results if var in later]
    part = program.part(steps | {step for step in program.steps if step.op is Form.CONSTANT}, outputs)
    values = values_of(program.returning(*part.inputs), list(reproducer.arrays.values()))
    input_names, taken = (
        dict(zip(program.inputs, reproducer.arrays, strict=True)),
        reproducer.arrays.keys() | reproducer.fixed,
    )
    fresh = (name for n in count(1) if (name := f"x{n}") not in taken)
    return reproducer.edited(
        part, {input_names.get(var) or next(fresh): x for var, x in zip(part.inputs, values, strict=True)}
    )


def _bypassed(reproducer: Reproducer, program: Program, result: Var, operand: Var) -> Reproducer:
    return reproducer.edited(program.substituted({result: operand}), reproducer.arrays)


def _inlined(reproducer: Reproducer, program: Program, step: Step, body: Program) -> Reproducer:
    """Replace a `cond` step by one of its branches, or a loop by its first iteration."""
    steps, given, carried = [], list(step.operands[step.op is Form.COND :]), len(step.results)
    for position in range(carried, len(given)) if step.op is Form.SCAN else ():
        steps.append(Step(CATALOGUE["getitem"], (given[position],), (replace(body.inputs[position]),), {"key": 0}))
        given[position] = steps[-1].results[0]
    body, at = body.substituted(dict(zip(body.inputs, given, strict=True))), program.steps.index(step)
    spliced = replace(program, steps=(*program.steps[:at], *steps, *body.steps, *program.steps[at + 1 :]))
    return reproducer.edited(spliced.substituted(dict(zip(step.results, body.outputs, strict=True))), reproducer.arrays)


def _with_constant(reproducer: Reproducer, program: Program, results: tuple[Var, ...], value: Array) -> Reproducer:
    changed = program.rewritten(lambda s: replace(s, options={"value": value}) if s.results == results else s)
    return reproducer.edited(changed, reproducer.arrays)
