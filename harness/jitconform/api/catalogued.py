"""Expand an op of the catalogue into its cases at each depth. docs/reference/catalogue.md has this as a table.

A presentation is a way to hand the same operands to the compiler, such as constants, under `vmap` or sharded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import optree

from jitconform.backends import FRAMEWORKS
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.case import Contract, PortableCase, Presentation
from jitconform.model.depth import Depth
from jitconform.model.dtypes import DType
from jitconform.ops.op import Op
from jitconform.ops.samples import LENGTHS, Draw, Invalid, Operand, Sample, ordinary

_USUAL = ("float32", "int32", "complex64", "bool")
_FEW = (*_USUAL[:3], "bfloat16")
_BAD_AXIS = 17


def cases(op: Op, depth: Depth) -> Iterator[PortableCase]:
    for case in _run_cases(op, depth):
        yield case
        if depth is Depth.FULL and not (case.presentation or case.contracts):
            yield _lowered_for_cuda(op, case)


def _lowered_for_cuda(op: Op, case: PortableCase) -> PortableCase:
    return replace(
        case,
        frameworks=tuple(name for name in case.frameworks if FRAMEWORKS[name].lowers_for_cuda and getattr(op, name)),
        devices=("cpu",),
        checks=("lowering",),
        gradients=case.gradients if case.checks == ("gradients",) else (),
        variant="-".join(filter(None, ("cuda", case.variant))),
    )


def _run_cases(op: Op, depth: Depth) -> Iterator[PortableCase]:
    names = dict.fromkeys((*dtypes.NAMES, *(kind for kind in op.kinds if kind in dtypes.NARROW)))
    all_dtypes = [dtype for dtype in map(dtypes.resolve, names) if op.takes(dtype)]
    usual = [next((dtypes.resolve(name) for name in _USUAL if name in all_dtypes), all_dtypes[0])]
    few_dtypes = usual if depth < Depth.FULL else [dtype for dtype in all_dtypes if dtype in (*usual, *_FEW)]
    first, *others = op.samples

    # A framework that lacks the op gets a single cell, which reports that.
    lacking = tuple(name for name in FRAMEWORKS if getattr(op, name) is None)
    yield replace(_case(op, first, usual), frameworks=lacking)
    yield _case(op, first, usual if depth is Depth.SMOKE else all_dtypes)
    if depth is Depth.SMOKE:
        return
    others = [sample for sample in others if sample.depth <= depth]
    for sample in others:
        tested = all_dtypes if sample.every_dtype else few_dtypes
        yield _case(op, sample, [dtype for dtype in tested if sample.in_16_bits or dtypes.bits(dtype) > 16])
    yield from _presentations(op, few_dtypes, depth)
    if op.is_product:
        at_tf32 = replace(first, variant="-".join(filter(None, (first.variant, "tf32"))))
        yield replace(_case(op, at_tf32, usual), matmul="tf32", devices=("gpu",))
    yield from (_invalid(op, bad, usual) for bad in (*op.invalid, *_always_invalid(op)) if bad.sample.depth <= depth)

    inexact = [dtype for dtype in all_dtypes if dtypes.is_inexact(dtype) and dtype.name not in dtypes.NARROW]
    if op.differentiable and inexact and usual[0] in inexact:
        if first.gradients:
            yield _gradients(op, first, inexact if depth is Depth.FULL else usual, "reverse")
        if first.gradients and depth is Depth.FULL:
            yield _gradients(op, first, usual, "forward", "reverse-reverse")
        elif op.second_order:
            yield _gradients(op, first, usual, "reverse-reverse")
        if depth is Depth.FULL:
            yield from (_gradients(op, sample, usual, "reverse") for sample in others if sample.gradients)


def _case(op: Op, sample: Sample, tested: Sequence[DType], *, differentiated: bool = False) -> PortableCase:
    # A cell's result is labelled with the dtype of its first array argument, so a condition goes after the data.
    shift = 0 if op.arity is None else op.data.start or 0
    names = list(op.signature.parameters)[: len(sample.operands)]

    def function(xp: Any, *operands: Any) -> Any:
        operands = (*operands[-shift:], *operands[:-shift])
        if differentiated and op.onto_domain:
            operands = op.onto_domain(xp, *operands)
        result = xp[op](*operands, **sample.options)
        return op.factors.unique(xp, *result) if differentiated and op.factors and op.factors.unique else result

    return PortableCase(
        name=op.name,
        function=function,
        frameworks=tuple(name for name in FRAMEWORKS if getattr(op, name) is not None),
        arguments=Arguments.of((*sample.operands[shift:], *sample.operands[:shift]), {}, names[shift:] + names[:shift]),
        dtypes=tuple(tested),
        checks=("values",),
        single_op=True,
        matmul="highest",
        for_gpu=op.for_gpu and partial(op.for_gpu, **sample.options),
        variant=sample.variant,
    )


def _gradients(op: Op, sample: Sample, tested: Sequence[DType], *modes: str) -> PortableCase:
    def gradient_inputs(x: Any) -> Any:
        return replace(x, sample=x.for_gradients) if isinstance(x, Operand) and x.for_gradients else x

    nest: Any = sample.operands
    nest = optree.tree_map(gradient_inputs, nest)
    case = _case(op, replace(sample, operands=nest), tested, differentiated=True)
    return replace(case, checks=("gradients",), gradients=modes, wrt=op.wrt)


def _presentations(op: Op, tested: Sequence[DType], depth: Depth) -> Iterator[PortableCase]:
    first = op.samples[0]
    count = len(Arguments.of(first.operands, {}).slots)

    def presented(name: str, how: Presentation | None, shapes: Sequence[tuple[int, ...]] = ()) -> PortableCase:
        operands = first.operands
        if first.elementwise:
            shapes = shapes or [(-1,)] * count
            unit = prod(how.piece or ()) if how else 1
            operands = tuple(replace(x, sample=_cut(x.small, s, unit)) for x, s in zip(operands, shapes, strict=True))
        variant = "-".join(filter(None, (first.variant, name)))
        return replace(_case(op, replace(first, operands=operands, variant=variant), tested), presentation=how)

    yield presented("constant", Presentation(constants=count))
    if first.elementwise:
        yield presented("scalar", Presentation(piece=()))
    # An elementwise op needs no data from another shard, so the partitioner has little to get wrong.
    if depth is Depth.FULL:
        axes = {"sharded": 0} if first.elementwise else {"sharded": 0, "sharded_last": -1}
    else:
        axes = {} if first.elementwise else {"sharded": 0}
    for name, axis in axes.items():
        split = presented(name, Presentation(sharded=axis))
        yield replace(split, frameworks=tuple(each for each in split.frameworks if FRAMEWORKS[each].shards))
    if depth < Depth.FULL:
        return
    if count > 1:
        yield presented("constant_last", Presentation(constants=1))
    yield presented("vectorised", Presentation(vectorised=True))
    unknown = presented("unknown_shapes", Presentation(unknown_shapes=True))
    yield replace(unknown, frameworks=tuple(name for name in unknown.frameworks if FRAMEWORKS[name].unknown_shapes))
    if first.elementwise:
        yield from (presented(f"length_{n}", Presentation(piece=(n,))) for n in (3, LENGTHS[1], LENGTHS[-1]))
        yield presented("empty", None, [(0, 3)] * count)
    if first.elementwise and count == 2:
        yield presented("broadcast", None, [(-1, 1), (1, 13)])


def _cut(draw: Draw, shape: tuple[int, ...], unit: int) -> Draw:
    """Return a draw that repeats the values of `draw` to fill `shape`. A size of -1 becomes a multiple of `unit`."""

    def cut(rng: np.random.Generator, dtype: DType) -> Any:
        values = draw(rng, dtype)
        return np.resize(values, [-(-values.size // unit) * unit if size < 0 else size for size in shape])

    return cut


def _always_invalid(op: Op) -> Iterator[Invalid]:
    """Yield a bad axis and mismatched shapes where they apply, unless the op has its own variant of that name."""
    first, named = op.samples[0], {invalid.sample.variant for invalid in op.invalid}
    if "axis" in op.signature.parameters and "bad_axis" not in named:
        yield Invalid(replace(first, options={**first.options, "axis": _BAD_AXIS}, variant="bad_axis"))
    if first.elementwise and op.arity == 2 and op.data == slice(None) and "bad_shapes" not in named:
        yield Invalid(replace(first, operands=(ordinary(2), ordinary(3)), variant="bad_shapes"))


def _invalid(op: Op, invalid: Invalid, usual: Sequence[DType]) -> PortableCase:
    contracts = dict.fromkeys(FRAMEWORKS, Contract.RAISES)
    contracts |= dict.fromkeys(invalid.tolerated_in, Contract.TOLERATED)
    contracts |= dict.fromkeys(invalid.defined_in, Contract.DEFINED)
    case = _case(op, invalid.sample, [dtypes.resolve(invalid.dtype)] if invalid.dtype else usual)
    return replace(case, checks=("invalid",), contracts=contracts, keeps=invalid.keeps)
