"""Limiting a function's budget (its tolerance) to the error that the conditioning of its `reference` explains.

A stray cast or an unstable formula widens the budget of its own program. The reference shows how well the problem
itself is conditioned: how far its result moves when the inputs are rounded another way, and when it runs in the tested
dtype.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.run import Arrays
from jitconform.ops.op import Op
from jitconform.oracle import factors
from jitconform.oracle.arithmetic import Applied, Arithmetic
from jitconform.oracle.band import MARGIN, Band, median, typical
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.evaluation import Evaluation
from jitconform.oracle.importing import Imported
from jitconform.program.program import Form, Program, Step, Var

_ROUNDINGS = 32
"""A stable formula errs as if its inputs were a few roundings off, and a library's function by a few dozen. A cast from
float32 to float16 costs 8,192."""
_DIRECTIONS = 3
"""The inputs are moved both ways along this many random directions, and along the one in which all magnitudes grow."""


def narrowing(imported: Imported) -> Step | None:
    """Return the first step that has fewer digits than every float that the function takes or returns."""
    program = imported.program
    ends = (var.dtype for var in (*program.inputs, *program.outputs) if dtypes.is_inexact(var.dtype))
    coarsest = max(map(dtypes.eps, ends), default=np.inf)
    computed = (step for step in program.steps if step.op is not Form.CONSTANT)
    return next((s for s in computed if dtypes.is_float(d := s.results[0].dtype) and dtypes.eps(d) > coarsest), None)


@dataclass(frozen=True)
class Stability:
    own: Imported
    """The function's program."""
    evaluate: Callable[[Sequence[Array]], Arrays]
    """The reference, in the dtypes that it is given. It returns no arrays where it raises."""
    exact: Arrays
    """The reference's result in double precision."""
    oracle_of: Callable[..., DerivedOracle]
    has_tf32: bool
    rng: np.random.Generator

    def narrowed(self, path: str, band: Band, got: Array) -> Band:
        """Limit the band's budget to what the reference explains. The limit is computed only if `got` needs it."""
        if not dtypes.is_inexact(band.dtype):
            return band
        most: Array = np.zeros(())
        for allowance in self._allowances(path, band):
            most = most + allowance
            if not (np.isfinite(band.right) & ~(band.error(got) <= most) & ~band.rejects(got)).any():
                return band
        is_held = np.isfinite(band.right) & np.isfinite(most)
        budget = np.where(is_held & (band.unsettled | (most < band.budget)), most, band.budget)
        return replace(band, budget=budget, unsettled=band.unsettled & ~is_held)

    def _allowances(self, path: str, band: Band) -> Iterator[Array]:
        """Yield the terms of the error that the reference explains, the cheapest to compute first.

        Two formulas may cancel in different places, so an element gets at least its array's typical value of a term.
        """
        unit = self._unit(band.right, band.dtype)
        yield self._margin * np.maximum(unit, typical(unit))
        near, far = self._spread(path, self._near, np.inf), self._spread(path, self._far, 0)
        spread = np.maximum(self._margin * near, 2 * far)
        yield (spread := np.maximum(spread, typical(spread)))
        yield MARGIN * self._loosest_op * (np.maximum(unit, typical(unit)) + spread / self._margin)
        if narrowing(self.own) is None:
            # A reference that no input moves states an invariant, and says nothing about the achievable accuracy.
            yield self._of_constants[path].budget + np.where(spread.any(), 0, np.inf)

    @cached_property
    def _margin(self) -> float:
        """Return the number of roundings allowed. A sum of n terms, or a chain of n steps, adds about sqrt(n).

        The reference shows none of that, since NumPy adds pairwise.
        """
        steps = self.own.program.steps
        return _ROUNDINGS + 2 * float(np.sqrt(len(steps) + max(map(_terms, steps), default=0)))

    @cached_property
    def _loosest_op(self) -> float:
        """Return the largest median budget of any elementwise op, in ULP. A caller is not at fault for `igamma`'s."""
        program, arithmetic, values = self.own.program, Arithmetic(bounded=False), dict[Var, Array]()
        budgets = [0.0]

        def note(var: Var, value: Array) -> None:
            values[var], step = dtypes.widen(value), program.makers.get(var)
            if step and isinstance(step.op, Op) and step.op.elementwise and dtypes.is_float(var.dtype):
                applied = Applied(step.op, step, var, [values[each] for each in step.operands])
                budgets.append(median(applied.budget(value, arithmetic) / dtypes.ulp(value, var.dtype)))
            for each in program.last_uses[program.positions[step]] if step and var is step.results[-1] else ():
                del values[each]

        Evaluation(program, self.own.arrays, arithmetic, self.rng, note)
        return max(budgets)

    def _unit(self, values: Array, dtype: DType) -> Array:
        """Return one rounding of each value, also at the matmul precision, such as TF32, that the caller chose."""
        used = (each.on_device(self.has_tf32) for each in self.own.program.precisions)
        bits = min((n for each in used for n in (each.operand_bits, each.sum_bits) if n), default=np.inf)
        return np.asarray(np.maximum(dtypes.ulp(values, dtype), 2.0 ** (1 - bits) * np.abs(values)))

    @cached_property
    def _near(self) -> list[Arrays]:
        """Run the reference on inputs that are one rounding off: in the tested dtypes, or widened if that raises."""
        return [self.evaluate(arrays) or self.evaluate(list(map(dtypes.widen, arrays))) for arrays in self._moved(1)]

    @cached_property
    def _far(self) -> list[Arrays]:
        """Run the reference on inputs that are `_margin` roundings off, to cross any jump that the function may."""
        return [self.evaluate(list(map(dtypes.widen, arrays))) for arrays in self._moved(self._margin)]

    def _spread(self, path: str, runs: Sequence[Arrays], if_lost: float) -> Array:
        exact = self.exact[path]
        exact = dtypes.widen(exact) if dtypes.is_inexact(exact.dtype) else exact.astype(float)
        spread = np.zeros(exact.shape)
        for run in runs:
            is_alike = path in run and run[path].shape == exact.shape
            moved = np.abs(dtypes.widen(run[path]) - exact) if is_alike else np.nan
            spread = np.maximum(spread, np.where(np.isfinite(moved), moved, if_lost))
        return spread

    def _moved(self, roundings: float) -> Iterator[list[Array]]:
        arrays = self.own.arrays[: self.own.count]
        # A decomposition or a Fourier transform errs in each element by a rounding of the largest.
        program = self.own.program
        is_normwise = factors.has_any(program) or any(op == "perturbed" or "fft" in op for op in program.ops)

        def moved(array: Array, signs: Array) -> Array:
            if not dtypes.is_inexact(array.dtype):
                return array
            wide = dtypes.widen(array)
            size = np.abs(wide).max(initial=0, where=np.isfinite(wide)) if is_normwise else wide
            unit = np.where(size == 0, 0, self._unit(np.asarray(size), array.dtype))
            return np.asarray(wide + roundings * signs * unit).astype(array.dtype)

        growing: list[Any] = [np.sign(dtypes.widen(array)) if dtypes.is_inexact(array.dtype) else 0 for array in arrays]
        drawn = ([self.rng.choice([-1, 1], array.shape) for array in arrays] for _ in range(_DIRECTIONS))
        for direction in (growing, *drawn):
            for way in (1, -1):
                yield [moved(array, way * np.asarray(signs)) for array, signs in zip(arrays, direction, strict=True)]

    @cached_property
    def _of_constants(self) -> dict[str, Band]:
        """Return the bands for the rounding of values that depend on no float argument, such as a table of positions.

        Moving the inputs does not show that error.
        """
        own, pairs = self.own, list(zip(self.own.program.inputs, self.own.arrays, strict=True))
        moving = {var: array for var, array in pairs[: own.count] if dtypes.is_inexact(var.dtype)}
        fixed = (Step(Form.CONSTANT, (), (var,), {"value": array}) for var, array in pairs if var not in moving)
        program: Program = replace(own.program, inputs=tuple(moving), steps=(*fixed, *own.program.steps))
        base = Arithmetic(bounded=False, rounded_constants=True, only_constants=True)
        return next(self.oracle_of(program, list(moving.values()), base=base).bands())


def _terms(step: Step) -> int:
    """Return an upper bound on the number of terms that the step adds up for one element."""
    if not step.operands or not step.results[0].size:
        return 0
    first = step.operands[0]
    if step.name == "matmul" or step.name.startswith("cumulative"):
        return first.shape[-1] if step.name == "matmul" else max(first.shape, default=1)
    return max(var.size for var in step.operands) // step.results[0].size
