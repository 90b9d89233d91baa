"""Judging a run of bit patterns about as fast as they can be computed.

The oracle takes hundreds of nanoseconds for a value, and a function and its reference take ten. So two screens
clear what the oracle is sure to accept: the correctly rounded results, and then those plainly within budget.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np

from jitconform import backends
from jitconform.diagnosis.listing import Listing
from jitconform.diagnosis.sweep.tally import Bin, Sighting, Stretch, Tally
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array, DType
from jitconform.ops import CATALOGUE
from jitconform.ops.budgets import Application
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.evaluation import Arithmetic, Evaluation
from jitconform.oracle.faults import WrongElements
from jitconform.program.derivatives import DifferentiatingRecorder
from jitconform.program.namespace import Namespace, on_machine
from jitconform.program.program import Node, Program

CHUNK = 2**18
"""Values in one call of the compiled function."""
BLOCK = 2**14
"""Values judged at once: few enough for their arrays to stay in the processor's cache."""


@dataclass(frozen=True)
class Sweep:
    op: str
    dtype: DType
    frameworks: tuple[str, ...]

    @property
    def size(self) -> int:
        return int(256**self.dtype.itemsize)

    @property
    def bin_size(self) -> int:
        return int(2 ** ml_dtypes.finfo(self.dtype).nmant if dtypes.is_float(self.dtype) else max(self.size // 256, 1))

    @property
    def chunk(self) -> int:
        return min(CHUNK, self.size)

    @property
    def block(self) -> int:
        return min(BLOCK, self.bin_size)

    def inputs(self, start: int, count: int) -> Array:
        return np.arange(start, start + count, dtype=f"u{self.dtype.itemsize}").view(self.dtype)

    def listing(self, count: int) -> Listing:
        options = CATALOGUE[self.op].samples[0].options
        return Listing.of(lambda xp, x: getattr(xp, self.op)(x, **options), Arguments.of([self.inputs(0, count)], {}))


def judge(sweep: Sweep, starts: Sequence[int]) -> dict[str, Tally]:
    """In a runner: the chunks that start at these bit patterns, by framework. They share the reference's work."""
    tallies = {framework: Tally() for framework in sweep.frameworks}
    with np.errstate(all="ignore"):
        for first, x, wide, right, compiled in computed(sweep, starts):
            block = _Block(sweep, x, wide, right)
            for framework, got in compiled.items():
                tallies[framework].bins.setdefault(first // sweep.bin_size, Bin()).add(block.judge(got))
                tallies[framework].judged += x.size
    return tallies


def computed(sweep: Sweep, starts: Sequence[int]) -> Iterator[tuple[int, Array, Array, Any, dict[str, list[Array]]]]:
    """For each block: its first pattern, its inputs, those widened, the reference's results and the compiled ones."""
    reference, size = _reference(sweep), sweep.block
    for start in starts:
        x = sweep.inputs(start, sweep.chunk)
        results = {framework: _compiled(sweep, framework)(x) for framework in sweep.frameworks}
        for at in range(0, x.size, size):
            wide, got = dtypes.widen(x[at : at + size]), {f: [a[at : at + size] for a in r] for f, r in results.items()}
            yield start + at, x[at : at + size], wide, reference(wide), got


@cache
def _compiled(sweep: Sweep, framework: str) -> Callable[[Array], list[Array]]:
    backends.prepare(framework)
    driver = backends.driver(framework, "cpu")
    function = driver.jit(on_machine(Namespace(driver), sweep.listing(sweep.chunk), driver.is_array))
    return lambda x: [driver.to_numpy(leaf) for leaf in driver.named_leaves(function(driver.constant(x))).values()]


@cache
def _program(sweep: Sweep, count: int) -> Program:
    recorder, arguments = DifferentiatingRecorder(), Arguments.of([sweep.inputs(0, count)], {})
    return recorder.record(recorder.native(sweep.listing(count)), arguments)


def _is_one_call(program: Program) -> bool:
    return len({id(step.operands) for step in program.steps}) == 1


def _reference(sweep: Sweep) -> Callable[[Array], Sequence[Array]]:
    program = _program(sweep, sweep.block)
    step, rng = program.steps[0], np.random.default_rng(0)

    def of_one_call(wide: Array) -> Sequence[Array]:
        assert step.op is not None
        results = step.op.evaluate([wide], step.options, sweep.dtype)
        return results if isinstance(results, tuple) else [results]

    if _is_one_call(program):
        return of_one_call
    return lambda wide: list(Evaluation(program, [wide], Arithmetic(), rng).outputs.values())


@dataclass(frozen=True)
class _Quick(Application):
    @cached_property
    def ulp(self) -> Array:
        """As the oracle has it, but from the bits of the exponent."""
        power = (self.result.view(np.int64) & 0x7FF << 52).view(np.float64)
        top = 2.0 ** (ml_dtypes.finfo(self.dtype).maxexp - 1)
        return np.asarray(np.minimum(np.maximum(power, dtypes.tiny(self.dtype)), top) * dtypes.eps(self.dtype))


class _Block:
    def __init__(self, sweep: Sweep, x: Array, wide: Array, right: Sequence[Array]) -> None:
        self._sweep, self._x, self._wide, self._right = sweep, x, wide, right
        self._program = _program(sweep, x.size)
        self._nodes = list(self._program.outputs.values())
        self._rounded = [each.astype(node.dtype, copy=False) for each, node in zip(right, self._nodes, strict=True)]

    def judge(self, got: Sequence[Array]) -> Bin:
        found, suspects = Bin(), []
        for node, each, right, rounded in zip(self._nodes, got, self._right, self._rounded, strict=True):
            if (places := _unequal(each, rounded)).size:
                suspects.append(self._screened(found, node, places, each, right))
        if any(places.size for places in suspects):
            self._ask_the_oracle(found, np.unique(np.concatenate(suspects)) if len(got) > 1 else suspects[0], got)
        return found

    def _screened(self, found: Bin, node: Node, places: Array, got: Array, right: Array) -> Array:
        """Those of `places` that are neither plainly within budget nor plainly excused."""
        op, is_one_call = node.op, _is_one_call(self._program)
        assert op is not None
        if is_one_call and op.open:
            left_open = np.broadcast_to(node.own(op.open.where(self._wide, **node.options)), got.shape)[places]
            places, found.excused = places[~left_open], found.excused + int(left_open.sum())
        if not dtypes.is_float(node.dtype) or not places.size:
            return places
        got, right = got.take(places), right.take(places).astype(np.float64, copy=False)
        applied = _Quick(right, node.dtype, [self._wide.take(places)], node.options, node.part)
        error = np.abs(got - right)
        # Whatever an op is composed of, its last rounding is allowed for twice over.
        budget = (op.budget(applied) if op.budget else 0 * error) if is_one_call else applied.ulp
        # No error at all, and yet other bits, is a zero of the other sign. An infinite budget counts as none.
        within = (error <= budget) & (error > 0) & (budget < np.inf)
        everywhere = within.all()
        if everywhere or within.any():
            ulps = error / applied.ulp
            at = np.argmax(ulps if everywhere else np.where(within, ulps, 0))
            allowed = float(budget[at] / applied.ulp[at]) if is_one_call else None
            found.add(Bin(Sighting(float(ulps[at]), allowed, self._x[places[at]], got[at], right[at])))
        if everywhere:
            return places[:0]
        flushed = ~within & (got == 0) & (right != 0) & (np.abs(right) < dtypes.tiny(node.dtype))
        flushed &= node.dtype != np.float16
        found.excused += int(flushed.sum())
        return np.asarray(places[~(within | flushed)])

    def _ask_the_oracle(self, found: Bin, places: Array, got: Sequence[Array]) -> None:
        # A program is recorded for one size, so the suspects are repeated up to a power of two.
        count, padded = places.size, np.resize(places, 2 ** (places.size - 1).bit_length())
        program, x, is_real = _program(self._sweep, padded.size), self._x[padded], np.arange(padded.size) < count
        oracle = DerivedOracle(program, [x], np.random.default_rng(0), single_op=_is_one_call(program))
        comparisons = oracle.compare({path: each[padded] for path, each in zip(program.outputs, got, strict=True)}, {})
        for comparison in (c.leaving_out(~is_real) for c in comparisons):
            band = comparison.band
            outside = band.rejects(comparison.got) & is_real
            found.excused += int((outside & ~comparison.wrong).sum())
            if dtypes.is_float(band.dtype):
                unit = dtypes.ulp(band.right, band.dtype)
                ulps = np.nan_to_num(band.error(comparison.got) / unit, posinf=0) * (comparison.wrong | ~outside)
                ulps *= ~np.asarray(band.unsettled)
                if ulps[at := np.argmax(ulps)] > 0.5:
                    allowed = float((band.budget / unit)[at])
                    found.add(Bin(Sighting(float(ulps[at]), allowed, x[at], comparison.got[at], band.right[at])))
            if (wrong := x[comparison.wrong]).size:
                faults = WrongElements.of(comparison, {}).faults()
                kinds, ulp = frozenset(fault.kind for fault in faults), max(fault.ulp or 0 for fault in faults)
                found.add(Bin(wrong=Stretch(wrong[0], wrong[-1], wrong.size, kinds, ulp)))


def _unequal(got: Array, rounded: Array) -> Array:
    """The places where the bits differ, except between two NaNs."""
    if not dtypes.is_float(got.dtype):
        return np.flatnonzero(got != rounded)
    words = f"u{got.itemsize}"
    differs = got.view(words) != rounded.view(words)
    if not differs.any():
        return np.zeros(0, np.intp)
    if (is_nan := np.isnan(got)).any():
        differs &= ~(is_nan & np.isnan(rounded))
    return np.flatnonzero(differs)
