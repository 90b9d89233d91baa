"""Judging each piece of a compiled run when the importer reaches its end.

A cut is an intermediate value that the compiled run returned, and a piece is the steps between cuts. A piece is first
screened against its variance (see `variance.py`). Values outside the screen are judged by runs with noise.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays
from jitconform.ops.op import Op
from jitconform.oracle import cancellation, factors
from jitconform.oracle.arithmetic import Arithmetic, widened
from jitconform.oracle.band import MARGIN, Band, median, part, pooled
from jitconform.oracle.blocks import blocks, is_large
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.deferring import Chain, Deferring
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.importing import ImportOptions, Role
from jitconform.oracle.noting import Held, Origin, Site
from jitconform.oracle.pieces import large, variance
from jitconform.oracle.pieces.cuts import Cut, Cuts
from jitconform.oracle.pieces.forcing import Forced, Where
from jitconform.oracle.pieces.narrowing import narrowed
from jitconform.program.namespace import Value
from jitconform.program.program import Program, Step, Var

INTERMEDIATE = "intermediate"
"""The path of a cut's array."""
_SAMPLE = 1024
"""About this many of a cut's values are kept in each iteration, to compute its resolution. All values are judged."""
_FEW_SUSPECTS = 0.1
_ROUNDS_FOR_SUSPECTS = 3
"""A few suspect values get this many rounds of noise on their own. After that, their whole array is run."""
_EXPONENTIALS = ("exp", "sigmoid")
"""These ops' results do not cancel. A probability as small as its budget has lost its digits to large logits."""
_STORED = Op("stored", lambda x: x, budget=lambda applied: applied.ulp / 2 * (applied.result != 0))
"""The op for a cut. With excess precision, the next piece may have got the value before it was rounded."""
_RECOMPUTED = Op("stored", lambda x, spread: x, arity=2, budget=lambda applied: applied.operands[1])
"""The op for a cut that XLA may have recomputed for another use. Its budget is the spread of the piece before it."""

OracleOf = Callable[..., DerivedOracle]
"""Makes the oracle for a program and its inputs."""


@dataclass(eq=False)
class WrongPiece(Exception):
    comparison: Comparison
    where: Where | None
    """The cut at which the piece ends, or None if it ends in a result."""
    program: Program
    """The piece's steps. The one output has the comparison's path."""
    arrays: Sequence[Array]
    """The program's inputs."""
    sites: Mapping[Step, Site]
    as_called: Program
    """See `Importer.as_called`."""

    @property
    def is_only_non_finite(self) -> bool:
        """Return whether only NaN and infinities are wrong. They may be in a branch of `where` that is not selected."""
        c = self.comparison
        return dtypes.is_inexact(c.band.dtype) and not (c.wrong & np.isfinite(c.got) & np.isfinite(c.band.right)).any()


class _WithVariances(Deferring):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.sites: dict[Step, Site] = {}
        self.has_read_a_sign = False
        """True if some step had a zero operand whose sign could change the value of its result."""

    def note(self, step: Step, operands: Sequence[Held]) -> tuple[Step, Origin]:
        step, origin = super().note(step, operands)
        self.sites[step] = self.site
        return step, origin

    def computed(
        self,
        step: Step,
        operands: Sequence[Held],
        values: Sequence[Array],
        exact: Sequence[Array] | None,
        origin: Origin,
    ) -> tuple[Held, ...]:
        if step.op is _STORED:
            return (Held(step.results[0], values[0], origin, variance.of_rounding(values[0], step.results[0].dtype)),)
        outputs, calculator = super().computed(step, operands, values, exact, origin), self.calculator
        self.has_read_a_sign = self.has_read_a_sign or variance.may_read_a_sign(step, values)
        given, results = [x.variance for x in operands], [x.value for x in outputs]
        variances = variance.of_results(step, values, given, results, calculator.arithmetic, calculator.rng)
        is_blurred = any(x.is_blurred for x in operands)
        for held, each in zip(outputs, variances, strict=True):
            held.variance = each
            held.is_blurred = is_blurred or _blurs(step, operands, held)
        return outputs


class PieceJudge(Forced):
    """An importer that judges each piece, and raises `WrongPiece` at the first with a wrong finite value."""

    _machine: _WithVariances

    def __init__(
        self,
        cuts: Cuts,
        oracle_of: OracleOf,
        arithmetic: Arithmetic,
        rng: np.random.Generator,
        options: ImportOptions,
        *,
        is_gradient: bool,
    ) -> None:
        super().__init__(cuts, arithmetic, rng, options, _WithVariances)
        self._oracle_of, self._is_gradient = oracle_of, is_gradient
        self._stored: dict[Var, tuple[Array, Var | None]] = {}
        """Each cut's compiled value and, if XLA may have recomputed it for each use, the variable that computes it."""
        self._spreads: dict[Var, Array] = {}
        """The square root of the variance at each cut that may be recomputed. It is in bfloat16, to save memory."""
        self._samples: dict[tuple[Site, Role, int], list[tuple[Array, ...]]] = defaultdict(list)
        self._dtypes: dict[tuple[Site, Role, int], Any] = {}
        self._has_left_open = self._has_other_zeros = False
        self.wrong_class: WrongPiece | None = None
        """The first piece that was wrong only in its NaN or infinities."""

    @property
    def has_taken_on_trust(self) -> bool:
        """Return whether a piece started from an unspecified value, or from a zero whose sign may have mattered."""
        return self._has_left_open or (self._has_other_zeros and self._machine.has_read_a_sign)

    def compare(self, results: Mapping[str, Value], got: Arrays, signs: Mapping[str, Mask | bool]) -> list[Comparison]:
        """Compare the results of a run, each with the last piece before it. `signs` is as in `DerivedOracle`."""
        helds, signs = {path: x.held for path, x in results.items()}, {} if self._is_gradient else signs
        compared, suspects = list(large.against_their_pieces(helds, got, signs, self._few_by_noise)), {}
        passed = {c.path for c in compared}
        for path, x in ((path, x) for path, x in results.items() if path not in passed):
            band = _band(x).for_gradient() if self._is_gradient else replace(_band(x), signed=signs.get(path, False))
            c = _with_cancelled(Comparison.of(path, band, got[path], None), x.held.is_blurred)
            if c.wrong.any():
                suspects[path] = x, got[path]
            else:
                compared.append(c)
        for path, (x, _) in suspects.items():
            (c,) = self._by_noise({path: suspects[path]}, signs)
            self._note_if_wrong(c, None, x)
            compared.append(c)
        return compared

    def evidence(self) -> Iterator[tuple[Site, Comparison]]:
        """Yield a sample of the values of each floating-point cut, over all loop iterations."""
        for key, turns in self._samples.items():
            right, budget, got, is_blurred, is_open = map(np.concatenate, zip(*turns, strict=True))
            band = Band(right, self._dtypes[key], budget, is_open, signed=False)
            yield key[0], _with_cancelled(Comparison.of("", band, got, None), is_blurred)

    def _reached(self, pairs: Mapping[Where, tuple[Value, Array]]) -> None:
        suspects = [where for where, pair in pairs.items() if not self._passes_quickly(*pair)]
        by_noise = {}
        if suspects:
            # The factors of a decomposition can only be judged together.
            together = pairs if suspects[0].role is Role.RESULTS else suspects
            by_path = {f"{INTERMEDIATE} {n}" if n else INTERMEDIATE: where for n, where in enumerate(together)}
            for c in self._by_noise({path: pairs[where] for path, where in by_path.items()}, {}):
                where = by_path.get(c.path, suspects[0])
                self._note_if_wrong(replace(c, path=INTERMEDIATE), where, pairs[where][0])
                self._has_left_open |= bool(c.rules or np.any(c.band.unsettled | c.left_open))
                # If the screen passes nearly all values, it gives the resolution: a fault in a typical one would show.
                if c.is_indirect or np.mean(_band(pairs[where][0]).rejects(pairs[where][1])) > _FEW_SUSPECTS:
                    by_noise[where] = c
        for where, (x, got) in pairs.items():
            if dtypes.is_inexact(x.dtype):
                self._keep_a_sample(where, x, got, by_noise.get(where))
                self._has_other_zeros = self._has_other_zeros or self._changes_a_zero(x, got)

    def _passes_quickly(self, x: Value, got: Array) -> bool:
        """Return whether `got` passes the screen, except for a few values that pass runs with noise on their own."""
        if not (outside := _outside_the_screen(x, got)).size:
            return True
        if outside.size > _FEW_SUSPECTS * x.size or not dtypes.is_float(x.dtype):
            return False
        return self._few_by_noise(x.held, outside, part(got, outside), False) is not None

    def _few_by_noise(self, x: Held, positions: Array, got: Array, signed: Mask | bool) -> Comparison | None:
        """Judge some elements of a large piece on their own. Return None unless they pass and none is unsettled."""
        program, arrays = self._piece({"": self.wrap(x)}, is_extended=True)
        if factors.has_any(program) or not is_large(sum(var.size for var in program.computed)):
            return None
        least = replace(_pooled_band(x, positions), signed=signed)
        if not (c := Comparison.of("", least, got, None)).wrong.any():
            return c
        options = {"signs": {"": signed}, "suspects": {"": c.wrong}}
        # Recomputing a cut can take whole matmuls for one element, so the cuts' spreads are tried first.
        pieces = (self._piece_with_spreads(x), (program, arrays))
        oracles = (self._oracle_of(*narrowed(*piece, positions), **options) for piece in pieces)
        for bands in (each for oracle in oracles for each in islice(oracle.bands(), _ROUNDS_FOR_SUSPECTS)):
            band = replace(bands[""], budget=np.maximum(bands[""].budget, least.budget))
            if not (c := Comparison.of("", band, got, None)).wrong.any():
                return None if np.any(c.band.unsettled) else c
        return None

    def _changes_a_zero(self, x: Value, got: Array) -> bool:
        if self._is_gradient or not dtypes.is_float(x.dtype) or not (zeros := x.held.value == 0).any():
            return False
        return bool((zeros & (got == 0) & (np.signbit(got) != np.signbit(x.held.value))).any())

    def _note_if_wrong(self, c: Comparison, where: Where | None, x: Value) -> None:
        if not c.wrong.any():
            return
        program, arrays = self._piece({c.path: x}, is_extended=False)
        called, sites = self.as_called(program), self._machine.sites | dict(self._machine.calls)
        own_sites = {step: sites[step] for step in (*program.steps, *called.steps) if step in sites}
        wrong = WrongPiece(c, where, program, arrays, own_sites, called)
        if not wrong.is_only_non_finite:
            raise wrong
        self.wrong_class = self.wrong_class or wrong

    def _keep_a_sample(self, where: Where, x: Value, got: Array, c: Comparison | None) -> None:
        stride = slice(None, None, (c.got if c else got).size // _SAMPLE | 1)

        def sampled(array: Array | Mask | float, like: Array) -> Array:
            return np.asarray(np.broadcast_to(array, like.shape).flat[stride])

        if c:
            parts = (c.band.right, c.band.budget, c.got, c.unjudged, c.unjudged)
            sample = tuple(sampled(part, c.got) for part in parts)
        else:
            right, variances = x.held.value.flat[stride], x.held.variance
            budget = np.zeros(right.shape) if variances is None else variance.budget(variances.flat[stride])
            flags = np.full(right.shape, x.held.is_blurred), np.zeros(right.shape, bool)
            sample = (widened(right, x.dtype), np.asarray(budget), got.flat[stride], *flags)
        key = where.site, where.role, where.position
        self._samples[key].append(sample)
        self._dtypes[key] = x.dtype

    def _forced(self, x: Value, array: Array, cut: Cut, role: Role) -> Value:
        origin = x.held.origin & ~Origin.ROUNDING
        if not dtypes.is_inexact(x.dtype):
            # The value becomes an input, so it stays fixed in the whole program, whose path may depend on it.
            return self.drawn(self.given(array), origin)
        step = Step(_STORED, (x.held.var,), (Var(x.shape, x.dtype),))
        self._machine.steps.append(step)
        self._stored[step.results[0]] = array, None if cut.is_stored else x.held.var
        if not cut.is_stored and x.held.variance is not None and dtypes.is_float(x.dtype):
            self._spreads[step.results[0]] = np.sqrt(x.held.variance).astype(ml_dtypes.bfloat16)
        held = Held(step.results[0], array if is_large(array.size) else widened(array, x.dtype), origin)
        may_be_fused = role is Role.RESULTS and not cut.is_stored
        if dtypes.bits(x.dtype) >= 32 and not may_be_fused:
            return self.wrap(held)
        if is_large(array.size):
            return self.wrap(self._machine.deferred(step, [held], origin))
        return self.wrap(self._machine.computed(step, [held], [held.value], None, origin)[0])

    def _by_noise(self, pairs: Mapping[str, tuple[Value, Array]], signs: Mapping[str, Mask | bool]) -> list[Comparison]:
        program, arrays = self._piece({path: x for path, (x, _) in pairs.items()}, is_extended=True)
        signs = {path: signs.get(path, False) for path in pairs}
        # Elements that passed the screen are not judged again: among millions of ties, noise would miss a few.
        suspects = {path: replace(_band(x), signed=signs[path]).rejects(got) for path, (x, got) in pairs.items()}
        oracle = self._oracle_of(program, arrays, signs=signs, suspects=suspects)
        return factors.compare(oracle, {path: got for path, (_, got) in pairs.items()}, {})

    def _piece_with_spreads(self, x: Held) -> tuple[Program, list[Array]]:
        """Return the steps since the last cuts, and their inputs. Each recomputable cut may be off by its spread."""
        program, arrays = self._piece({"": self.wrap(x)}, is_extended=False)
        steps, spreads = list(program.steps), dict[Var, Array]()
        for at, step in enumerate(steps):
            if (spread := self._spreads.get(step.results[0])) is not None:
                spreads[var := Var(spread.shape, spread.dtype)] = spread
                steps[at] = Step(_RECOMPUTED, (*step.operands, var), step.results)
        return replace(program, inputs=(*program.inputs, *spreads), steps=tuple(steps)), [*arrays, *spreads.values()]

    def _piece(self, ends: Mapping[str, Value], *, is_extended: bool) -> tuple[Program, list[Array]]:
        """Return the steps since the last cuts, and their inputs.

        With `is_extended`, also include the steps before a cut that XLA need not have stored, since it may have
        recomputed that value. This goes back through one cut only.
        """
        inputs: dict[Var, Array] = {}
        steps: list[Step] = []
        seen: set[Var] = set()
        pending: list[tuple[Var | Step, bool]] = [(x.held.var, is_extended) for x in ends.values()]
        while pending:
            item, may_extend = pending.pop()
            if isinstance(item, Step):
                steps.append(item)
            elif item in seen:
                continue
            elif item in self.inputs:
                inputs[item] = self.inputs[item]
            elif item in self._stored:
                array, computed = self._stored[item]
                if computed and may_extend:
                    pending += [(Step(_STORED, (computed,), (item,)), False), (computed, False)]
                else:
                    inputs[source := replace(item)] = array
                    steps.append(Step(_STORED, (source,), (item,)))
                seen.add(item)
            else:
                step = self.calculator.makers[item]
                assert step is not None
                seen.update(step.results)
                pending += [(step, may_extend), *((var, may_extend) for var in reversed(step.operands))]
        outputs = tuple(x.held.var for x in ends.values())
        return Program(tuple(inputs), tuple(steps), outputs, tuple(ends)), list(inputs.values())


def _band(x: Value) -> Band:
    return Band(widened(x.held.value, x.dtype), x.dtype, variance.budget(x.held.variance), signed=False)


def _pooled_band(x: Held, positions: Array) -> Band:
    """Return the narrowest band that runs of the whole array would give these elements, after pooling with the rest."""
    own, some = (Chain([x]).at(each)[0] for each in (positions, np.arange(0, x.var.size, x.var.size // _SAMPLE | 1)))
    deviation, usual = (np.asarray(variance.budget(each.variance) / variance.SPREAD) for each in (own, some))
    right = widened(own.value, x.var.dtype)
    return Band(right, x.var.dtype, MARGIN * pooled(deviation, median(usual), right))


def _outside_the_screen(x: Value, got: Array) -> Array:
    """Return the flat positions at which `got` is further from `x` than the variance allows."""
    if not dtypes.is_inexact(x.dtype):
        return np.flatnonzero(_band(x).rejects(got))
    right, got, outside = np.ravel(x.held.value), np.ravel(got), [np.zeros(0, int)]
    variances = None if x.held.variance is None else np.ravel(x.held.variance)
    for block in blocks(x.size):
        band = Band(widened(right[block], x.dtype), x.dtype, variance.budget(part(variances, block)), signed=False)
        if not (np.abs(got[block].astype(band.right.dtype) - band.right) <= band.budget).all():
            outside.append(block.start + np.flatnonzero(band.rejects(got[block])))
    return np.concatenate(outside)


def _with_cancelled(c: Comparison, is_blurred: Mask | bool) -> Comparison:
    """Mark the values near zero as cancelled, unless an op destroyed their digits. A piece is too short for chaos."""
    if not dtypes.is_inexact(c.band.dtype):
        return c
    budget = np.asarray(c.band.budget)
    cancelled = (np.abs(c.band.right) < cancellation.NEAR * budget) & (budget < np.inf) & ~np.asarray(is_blurred)
    return replace(c, cancelled=cancelled, unjudged=np.asarray(c.unjudged & ~cancelled))


def _blurs(step: Step, operands: Sequence[Held], result: Held) -> bool:
    """Return whether the step destroys all digits, as `sin` of a large number does, or an exponential leaves few."""

    def is_lost(x: Held, budgets: float = 2) -> bool:
        """Test the array as a whole: a GELU's tail has no digits either, but is tiny beside the other values."""
        if x.variance is None or not x.value.size:
            return False
        stride = slice(None, None, x.value.size // 256 | 1)
        reach, size = budgets * variance.budget(x.variance.flat[stride]), np.abs(x.value.flat[stride])
        return bool(np.mean(reach > size) > 0.5 and np.sum(reach) > np.sum(size))

    if step.name in _EXPONENTIALS and dtypes.bits(result.var.dtype) > 16:
        return is_lost(result, cancellation.NEAR)
    return variance.may_amplify(step) and is_lost(result) and not any(map(is_lost, operands))
