"""Judging a range of bit patterns about as fast as they can be computed.

The oracle takes hundreds of nanoseconds for a value, and a function and its reference take ten. So two quick filters
clear what the oracle is sure to accept: the correctly rounded results, and then those plainly within their error
budget. What is left goes to the same comparison that judges any cell.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import ml_dtypes
import numpy as np

from jitconform import backends, checks
from jitconform.checks.truth import compare
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.sweep.tally import Bin, Sighting, Stretch, Tally
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array, DType
from jitconform.model.faults import Blame
from jitconform.ops.budgets import Application
from jitconform.ops.op import Op
from jitconform.oracle.arithmetic import Applied, Arithmetic
from jitconform.oracle.evaluation import Evaluation
from jitconform.oracle.faults import faults_of
from jitconform.program.namespace import Namespace, on_machine
from jitconform.program.program import Program, op_named
from jitconform.program.recorder import record

CHUNK = 2**18
"""The number of values in one call of the compiled function."""
BLOCK = 2**15
"""The number of values judged at once: few enough for their arrays to stay in the processor's cache."""
_NOWHERE = np.zeros(0, np.intp)


@dataclass(frozen=True)
class Sweep:
    op: str
    dtype: DType
    frameworks: tuple[str, ...]

    @property
    def entry(self) -> Op:
        return op_named(self.op)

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

    def reproducer(self, x: Array, framework: str) -> Reproducer:
        """Return a reproducer that applies the op to `x`, judged as the catalogue's cell for that op is."""
        program = _program(self, x.size, for_oracle=False)
        return Reproducer.portable(program, {"x": x}, framework).with_case(single_op=True)


def tally_chunks(sweep: Sweep, starts: Sequence[int]) -> dict[str, Tally]:
    """Judge the chunks that start at these bit patterns, in each framework. Called in a worker."""
    tallies = {framework: Tally(judged=len(starts) * sweep.chunk) for framework in sweep.frameworks}
    examiner, span = _Examiner(sweep), min(sweep.chunk, sweep.bin_size)
    with np.errstate(all="ignore"):
        for start in starts:
            x = sweep.inputs(start, sweep.chunk)
            runs = [_compiled(sweep, framework)(x) for framework in sweep.frameworks]
            for at in range(0, x.size, span):
                bins = examiner.examine(x[at : at + span], [[a[at : at + span] for a in run] for run in runs])
                for tally, new_bin in zip(tallies.values(), bins, strict=True):
                    tally.bins.setdefault((start + at) // sweep.bin_size, Bin()).add(new_bin)
    return tallies


@cache
def _compiled(sweep: Sweep, framework: str) -> Callable[[Array], list[Array]]:
    backends.prepare(framework)
    driver, program = backends.driver(framework, "cpu"), _program(sweep, sweep.chunk, for_oracle=False)
    function = driver.jit(on_machine(Namespace(driver), lambda xp, x: program.replay(xp, {}, x), driver.is_array))
    return lambda x: list(map(np.asarray, function(x)))


@cache
def _program(sweep: Sweep, count: int, *, for_oracle: bool = True) -> Program:
    options, arguments = sweep.entry.samples[0].options, Arguments.of([sweep.inputs(0, count)], {})
    return record(lambda xp, x: xp[sweep.entry](x, **options), arguments, for_oracle=for_oracle)


@dataclass(frozen=True)
class _FastApplication(Application):
    @cached_property
    def ulp(self) -> Array:
        """The ULP of each result, as the oracle defines it, but computed from the exponent's bits for speed."""
        power = (self.result.view(np.int64) & 0x7FF << 52).view(np.float64)
        top = 2.0 ** (ml_dtypes.finfo(self.dtype).maxexp - 1)
        return np.asarray(np.minimum(np.maximum(power, dtypes.tiny(self.dtype)), top) * dtypes.eps(self.dtype))


class _Examiner:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._program = sweep, _program(sweep, sweep.block)
        self._outputs, self._is_one_call = self._program.outputs, len(self._program.steps) == 1
        self._flushes = dtypes.is_float(sweep.dtype) and sweep.dtype != np.float16
        self._wide = dtypes.widen(sweep.inputs(0, 1)).dtype

    def _reference(self, wide: Array) -> Sequence[Array]:
        step = self._program.steps[0]
        if not (self._is_one_call and isinstance(step.op, Op)):
            return list(Evaluation(self._program, [wide], Arithmetic(), np.random.default_rng(0)).outputs.values())
        results = step.op.evaluate([wide], step.options, self._sweep.dtype)
        return results if isinstance(results, tuple) else [results]

    def examine(self, x: Array, runs: Sequence[Sequence[Array]]) -> Iterator[Bin]:
        """Yield a `Bin` for each framework's results, given inputs that all belong to one bin."""
        size = self._sweep.block
        unrounded: list[list[list[tuple[Array, Array]]]] = [[[] for _ in self._outputs] for _ in runs]
        for at in range(0, x.size, size):
            for part, right in enumerate(self._reference(x[at : at + size].astype(self._wide))):
                rounded = right.astype(self._outputs[part].dtype, copy=False)
                for run, noted in zip(runs, unrounded, strict=True):
                    if (indices := _unequal(run[part][at : at + size], rounded)).size:
                        noted[part].append((indices + at, right.take(indices)))
        for run, noted in zip(runs, unrounded, strict=True):
            summary = Bin()
            suspects = [
                self._screened(summary, part, x, run[part], *batch)
                for part, pieces in enumerate(noted)
                for batch in _batches(pieces)
            ]
            if any(map(len, suspects)):
                self._judge_suspects(summary, np.unique(np.concatenate(suspects)), x, run)
            yield summary

    def _screened(self, summary: Bin, part: int, x: Array, got: Array, indices: Array, right: Array) -> Array:
        """Return the `indices` that are neither plainly excused nor within budget, and note the rest in `summary`."""
        output, is_one_call, wide = self._outputs[part], self._is_one_call, x.take(indices).astype(self._wide)
        step, got, kept = self._program.steps[-1], got.take(indices), None
        op = step.op
        assert isinstance(op, Op)
        # The inputs of a bin have one exponent, so the last is subnormal if any is.
        if self._flushes and abs(float(x[-1])) < dtypes.tiny(x.dtype):
            of_zero = self._reference(x[: self._sweep.block].astype(self._wide) * 0)[part][0]
            kept = _unequal(got, np.full(got.size, of_zero).astype(got.dtype))
        elif is_one_call and op.open:
            kept = np.flatnonzero(~Applied(op, step, output, [wide]).open_elements(got.shape))
        if kept is not None:
            summary.excused += indices.size - kept.size
            indices, wide, got, right = (each.take(kept) for each in (indices, wide, got, right))
        if not dtypes.is_float(output.dtype) or not indices.size:
            return indices
        right = right.astype(np.float64, copy=False)
        applied = _FastApplication(
            right, output.dtype, [wide], step.options, step.part(output) if is_one_call else None
        )
        error = np.abs(got - right)
        # An op that is composed of others is always allowed twice its last rounding, which is 1 ULP.
        budget = (op.budget(applied) if op.budget else 0 * error) if is_one_call else applied.ulp
        # Different bits with no error mean a zero of the other sign. An infinite budget clears nothing.
        within = (error <= budget) & (error > 0) & (budget < np.inf)
        if flushes := output.dtype != np.float16:
            # A result flushed to zero may be within budget by chance, and must not be reported as the worst error.
            within &= got != 0
        everywhere = within.all()
        if everywhere or within.any():
            ulps = error / applied.ulp
            at = np.argmax(ulps if everywhere else np.where(within, ulps, 0))
            allowed = float(budget[at] / applied.ulp[at]) if is_one_call else None
            summary.add(Bin(Sighting(float(ulps[at]), allowed, x[indices[at]], got[at], right[at])))
        if everywhere:
            return indices[:0]
        flushed = flushes & (got == 0) & (right != 0) & (np.abs(right) < dtypes.tiny(output.dtype))
        summary.excused += int(flushed.sum())
        return np.asarray(indices[~(within | flushed)])

    def _judge_suspects(self, summary: Bin, indices: Array, x: Array, got: Sequence[Array]) -> None:
        # A program is recorded for one size, so the suspects are repeated up to a power of two.
        count, padded = indices.size, np.resize(indices, 2 ** (indices.size - 1).bit_length())
        x, is_real = x[padded], np.arange(padded.size) < count
        trial = checks.prepare(self._sweep.reproducer(x, self._sweep.frameworks[0]).loaded(), seed=0)
        trial.program = _program(self._sweep, padded.size)
        comparisons = compare(
            trial, {path: a[padded] for path, a in zip(trial.program.paths, got, strict=True)}, {}
        ).comparisons
        for comparison in (c.leaving_out(~is_real) for c in comparisons):
            band = comparison.band
            outside = band.rejects(comparison.got) & is_real
            summary.excused += int((outside & ~comparison.wrong).sum())
            if dtypes.is_float(band.dtype):
                unit = dtypes.ulp(band.right, band.dtype)
                ulps = np.nan_to_num(band.error(comparison.got) / unit, posinf=0) * (comparison.wrong | ~outside)
                ulps *= ~np.asarray(band.unsettled)
                if ulps[at := np.argmax(ulps)] > 0.5:
                    allowed = float((band.budget / unit)[at])
                    summary.add(Bin(Sighting(float(ulps[at]), allowed, x[at], comparison.got[at], band.right[at])))
            if (wrong := x[comparison.wrong]).size:
                faults = faults_of(comparison, {}, Blame.OP)
                kinds, ulp = frozenset(fault.kind for fault in faults), max(fault.ulp or 0 for fault in faults)
                summary.add(Bin(wrong=Stretch(wrong[0], wrong[-1], wrong.size, kinds, ulp)))


def _batches(pieces: list[tuple[Array, Array]]) -> Sequence[Sequence[Array]]:
    """Join small pieces into one batch, to save calls. Large pieces stay apart, so that they still fit the cache."""
    if len(pieces) < 2 or sum(indices.size for indices, _ in pieces) > BLOCK:
        return pieces
    return [list(map(np.concatenate, zip(*pieces, strict=True)))]


def _unequal(got: Array, rounded: Array) -> Array:
    """Return the indices at which the bits differ, except where both values are NaN."""
    if not dtypes.is_float(got.dtype):
        return np.flatnonzero(got != rounded)
    words = f"u{got.itemsize}"
    differs = got.view(words) != rounded.view(words)
    if not differs.any():
        return _NOWHERE
    if (is_number := got == got).all():
        return np.flatnonzero(differs)
    is_number |= rounded == rounded
    return np.flatnonzero(differs & is_number) if is_number.any() else _NOWHERE
