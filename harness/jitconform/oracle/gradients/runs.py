"""Evaluating a function at nearby points, while holding fixed whatever its derivative treats as constant."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.op import Op
from jitconform.oracle.arithmetic import Arithmetic, Calculator, Noise, widened
from jitconform.oracle.importing import Importer, ImportOptions, Role
from jitconform.oracle.noting import Held, Machine, Origin, Site
from jitconform.program.namespace import Value
from jitconform.program.program import Form, Step, Var

EXACT = Arithmetic(bounded=False)
AS_FLOAT64 = replace(EXACT, noise=Noise.SCATTERED, only_constants=True)
"""Each op gets the rounding errors of double precision. That shows how much of a finite difference is rounding."""
WITH_ROUNDED_CONSTANTS = replace(AS_FLOAT64, rounded_constants=True)
_CONVERGED = 0.02
"""A loop whose carry would still change by more than this fraction is no solver, but perhaps a decay in time."""


@dataclass(frozen=True)
class Pair:
    """A function and its derivative in one mode, at a point. Both are interpreted with an `Importer`."""

    function: Callable[[Importer, Sequence[Value]], Sequence[Value]]
    """Maps the differentiated arrays to the differentiated results."""
    derivative: Callable[[Importer, Sequence[Value], Sequence[Array]], Sequence[Value]]
    """Maps the same arrays and the cotangents to the gradients, or the arrays and their tangents to output tangents."""
    point: Sequence[Array]
    dtypes: Sequence[DType]
    """The dtypes that the arrays of the point stand for. The arrays themselves may be wider."""
    cotangents: Sequence[Array] | None
    """The cotangents in reverse mode, and None in forward mode."""
    line_of: Callable[[Site], Hashable] = lambda site: site
    """Maps a site to a key that tells apart calls of `stop_gradient` at different source locations."""
    options: ImportOptions = field(default_factory=ImportOptions)
    is_opaque: bool = False
    """True if the function is not a program but, say, a user's `reference`, so that its precision is unknown."""


@dataclass
class Stops:
    """The value of each `stop_gradient` in the first run. Later runs reuse it, as if it were a constant."""

    ignored: frozenset[Hashable] = frozenset()
    """The source lines whose calls of `stop_gradient` are treated as the identity."""
    values: dict[tuple[Site, int], Array] = field(default_factory=dict)
    lines: dict[Site, Hashable] = field(default_factory=dict)


class RunMachine(Machine):
    """A machine that keeps scalars computed from constants, and padding masks, as the compiled run has them."""

    stopped: Callable[[Array], Array]

    def __init__(self, calculator: Calculator, most_work: int | None) -> None:
        super().__init__(calculator, most_work)
        self._fixed: set[Var] = set()

    def constant(self, value: Array) -> Held:
        self._fixed.add((held := super().constant(value)).var)
        return held

    def noted(
        self, step: Step, operands: Sequence[Held], values: Sequence[Array], exact: Sequence[Array]
    ) -> tuple[Held, ...]:
        results = super().noted(step, operands, values, exact)
        if self._fixed.issuperset(step.operands) and all(var.size == 1 for var in step.results):
            # An unrounded time variable may fall short of its end, and a solver would then take one more step.
            self._fixed.update(step.results)
            for x in results:
                x.value = widened(np.asarray(x.value).astype(x.var.dtype), x.var.dtype)
        elif step.name in ("any", "all") and self._tests_floats(step.operands[0]):
            # A row of zeros is padding. Its mask is data, so it is held constant and not differentiated.
            results[0].value = self.stopped(results[0].value)
        return results

    def _tests_floats(self, var: Var) -> bool:
        maker = self.calculator.makers.get(var)
        return maker is not None and maker.name in ("equal", "not_equal") and dtypes.is_inexact(maker.tested)


class Run(Importer):
    """One evaluation of a function or of its derivative."""

    is_differenced = True

    def __init__(
        self,
        pair: Pair,
        rng: np.random.Generator,
        arithmetic: Arithmetic = EXACT,
        stops: Stops | None = None,
        machine: type[RunMachine] = RunMachine,
    ) -> None:
        # A derivative treats `reduce_precision` as it does any rounding.
        instead = {**arithmetic.instead, "stop_gradient": self._stopped, "reduce_precision": lambda x, **_: x}
        if arithmetic.noise:
            instead |= {"add": partial(_absorbing, np.add, rng), "subtract": partial(_absorbing, np.subtract, rng)}
        super().__init__(replace(arithmetic, instead=instead), rng, pair.options, machine)
        assert isinstance(self._machine, RunMachine)
        self._machine.stopped = self._stopped
        self._pair, self._stops, self._calls = pair, stops, Counter[Site]()
        self._carries: dict[tuple[Site, int], Array] = {}
        self._changes: dict[tuple[Site, int], list[float]] = defaultdict(list)
        self._largest: dict[tuple[Site, int], float] = defaultdict(float)
        self.loops: set[Site] = set()
        """The loops that end on a condition."""
        self.origin = Origin.NOTHING
        """The rounding and the random draws that the run's results depend on."""

    def of_function(self, point: Sequence[Array]) -> list[Array]:
        return self._values(self._pair.function(self, self._given(point)))

    def of_derivative(self, point: Sequence[Array], directions: Sequence[Array]) -> list[Array]:
        return self._values(self._pair.derivative(self, self._given(point), directions))

    def cut(self, role: Role, values: Sequence[Any]) -> Sequence[Any]:
        if role is Role.CONDITION:
            self.loops.add(self.site)
        for position, x in enumerate(values if role is Role.CARRY and self._stops else ()):
            if isinstance(x, Value) and dtypes.is_inexact(x.dtype) and x.size:
                now, key = widened(x.held.value, x.dtype), (self.site, position)
                if (before := self._carries.get(key)) is not None and before.shape == now.shape:
                    self._changes[key].append(float(np.abs(now - before).max()))
                self._carries[key], self._largest[key] = now, max(self._largest[key], float(np.abs(now).max()))
        return values

    @property
    def unconverged(self) -> float:
        """Return the fraction by which the converging loops would still change their carries if they ran for ever.

        The changes in such a loop shrink at least geometrically, so the rest of that geometric series is a bound.
        """
        rests = [0.0]
        for key, every in self._changes.items():
            # A bisection leaves one of its two ends unchanged in each iteration.
            last = [change for change in every if change][-6:]
            if len(last) > 1 and last[-1] < max(every) / 8 and all(b < a for a, b in pairwise(last)):
                ratio = (last[-1] / last[0]) ** (1 / (len(last) - 1))
                rests.append(last[-1] * ratio / (1 - ratio) / self._largest[key])
        return max(rest for rest in rests if rest < _CONVERGED)

    @property
    def work(self) -> int:
        return sum(step.work for step in self._machine.steps)

    @property
    def coarsest_constant(self) -> float:
        """Return the largest epsilon among the dtypes of the run's constants, apart from 8-bit ones."""
        used = {step.results[0].dtype for step in self._machine.steps if step.op is Form.CONSTANT}
        return max((dtypes.eps(each) for each in used if dtypes.is_inexact(each) and each.itemsize > 1), default=0.0)

    @property
    def has_free_phases(self) -> bool:
        """Return whether the run decomposes a complex matrix. The phases of the factors are then arbitrary."""
        steps = self._machine.steps
        return any(isinstance(s.op, Op) and s.op.factors and s.tested.kind == "c" for s in steps)

    def _given(self, point: Sequence[Array]) -> list[Value]:
        return [self.given(np.asarray(x), dtype) for x, dtype in zip(point, self._pair.dtypes, strict=True)]

    def _values(self, results: Sequence[Value]) -> list[Array]:
        self.origin = self.read
        for x in results:
            self.origin |= x.held.origin
        return [widened(x.held.value, x.dtype) for x in results]

    def _stopped(self, x: Array) -> Array:
        if (stops := self._stops) is None:
            return x
        self._calls[site := self.site] += 1
        first = stops.values.setdefault((site, self._calls[site]), x)
        line = stops.lines.setdefault(site, None)
        return first if line not in stops.ignored and first.shape == x.shape else x


def _absorbing(op: np.ufunc, rng: np.random.Generator, a: Array, b: Array) -> Array:
    """Add or subtract, with one rounding of noise where a term is absorbed, as a score is by a mask of -1e30.

    Such a sum looks exact, so it would otherwise get no noise.
    """
    result = np.asarray(op(a, b))
    if result.dtype.kind != "f":
        return result
    is_lost = (a != 0) & (b != 0) & ((result == a) | (result == op(0, b)))
    return np.where(is_lost, result * (1 + np.finfo(result.dtype).eps * rng.choice([-2, 2], result.shape)), result)
