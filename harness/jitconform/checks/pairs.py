"""Preparing a gradient cell for finite differences: a function and its derivative for each order of differentiation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jitconform import backends
from jitconform.backends.protocol import Trace
from jitconform.checks.ports import KEEP_ALL
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.case import Function, PortableCase
from jitconform.model.dtypes import Array
from jitconform.model.nests import named_leaves
from jitconform.model.place import Place
from jitconform.model.run import Phase, Raised
from jitconform.oracle.gradients.runs import Pair
from jitconform.oracle.importing import Importer, ImportOptions
from jitconform.oracle.noting import Site, Unimportable
from jitconform.program.derivatives import DifferentiatingRecorder
from jitconform.program.namespace import Value
from jitconform.program.program import Program


@dataclass(frozen=True)
class _Recorded:
    """A portable function's program, with the interface of a framework's trace. Each site is one step."""

    program: Program

    def __call__(self, xp: Importer, arrays: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        known = dict(zip(self.program.inputs, arrays, strict=True))
        for step in self.program.steps:
            if step.bodies:
                raise Unimportable(f"it has an xp.{step.name}")
            xp.site = (step,)
            known.update(zip(step.results, step.replay(xp, known), strict=True))
        return {path: known[var] for path, var in self.program.named_outputs.items()}, {}

    def describe(self, site: Site) -> tuple[str, Place]:
        return site[-1].name, site[-1].place or Place("", 0)

    def functions_at(self, site: Site) -> Sequence[str]:
        return ()


class Orders:
    """The function of a gradient cell, which is order 0, and its derivatives up to the one that was compiled."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._derivative = trial, trial.derivative
        self._weights = list(trial.weights.values())
        self._traces: dict[int, Trace | _Recorded] = {}
        self.modes = self._derivative.modes
        self.sources = [
            *(self._derivative.primal.slots[position].path for position in self._derivative.positions),
            *(f"variable {name!r}" for name in trial.weights),
        ]
        """The names of the arrays of a pair's point."""

    def trace(self, order: int) -> Trace | _Recorded:
        if order not in self._traces:
            self._traces[order] = self._recorded(order) if self._trial.is_portable else self._traced(order)
        return self._traces[order]

    def pair(self, order: int, function: Trace | None = None) -> Pair:
        """Pair the derivative of this order with the order below. `function` replaces the trace of the order below."""
        arrays, driver = self._derivative.arguments.arrays, self._trial.function.driver
        point = [*(arrays[position] for position in self._derivative.positions), *map(driver.to_numpy, self._weights)]
        is_reverse, below = self.modes[order - 1] == "reverse", function or self.trace(order - 1)
        return Pair(
            lambda xp, sources: self._follow(below, xp, sources, {}),
            lambda xp, sources, along: self._follow(self.trace(order), xp, sources, {order - 1: along}),
            point,
            [x.dtype for x in point],
            self._directions[order - 1] if is_reverse else None,
            lambda site: (str(below.describe(site)[1]), len(site)),
            # Two traces cannot share draws from a global generator, so both get the same constant for every draw.
            ImportOptions(level=KEEP_ALL if self._trial.function.trace_info.has_random_state else None),
        )

    def with_reference(self, reference: Function) -> Pair:
        """Pair the first derivative with the user's `reference` instead of the function."""
        primal, paths = self._derivative.primal, self._derivative.outputs
        unpack = backends.unpacker(self._trial.cell.frameworks)

        def function(xp: Importer, sources: Sequence[Value]) -> list[Value]:
            moved = dict(zip(self._derivative.positions, (x.held.value for x in sources), strict=False))
            arrays = (np.array(moved.get(position, x)) for position, x in enumerate(primal.arrays))
            args, kwargs = primal.rebuild([x.astype(dtypes.doubled(x.dtype)) for x in arrays])
            try:
                with self._trial.function.kept():
                    results = named_leaves(reference(*args, **kwargs), unpack)
            except Exception as error:  # It is the user's code.
                raise Unimportable(f"the reference raises {Raised.of(error, Phase.RUN)}") from error
            like = self._trial.function.arrays(self._trial.function.any_run)
            if any(path not in results or np.shape(results[path]) != like[path].shape for path in paths):
                raise Unimportable("the reference's results differ from the function's in structure or shape")
            return [xp.given(np.asarray(results[path]) + 0.0, like[path].dtype) for path in paths]

        return replace(self.pair(1), function=function, is_opaque=True)

    def for_rules(self, order: int) -> Trace:
        """Return a trace of this order that collects a `Rule` for each of its ops."""
        return self._traced(order, for_rules=True)

    @cached_property
    def _directions(self) -> list[list[Array]]:
        arguments = self._derivative.arguments
        (_, directions), _ = arguments.rebuild(arguments.arrays)
        return list(directions)

    def _follow(
        self, trace: Trace | _Recorded, xp: Importer, sources: Sequence[Value], along: Mapping[int, Sequence[Array]]
    ) -> list[Value]:
        """Interpret a trace at `sources`. `along` replaces the directions of some modes, by the mode's position."""
        derivative = self._derivative
        moved = dict(zip(derivative.positions, sources, strict=False))
        arrays = [moved[at] if at in moved else xp.given(x) for at, x in enumerate(derivative.primal.arrays)]
        for position, drawn in enumerate(self._directions):
            arrays += [xp.given(x, like.dtype) for x, like in zip(along.get(position, drawn), drawn, strict=True)]
        return list(trace(xp, [*arrays, *sources[len(moved) :]])[0].values())

    def _of_order(self, order: int, *arguments: Any) -> Function:
        """Return the derivative of this order, with the signature of the compiled derivative.

        `arguments` are passed to `Derivative.function`.
        """
        taken = replace(self._derivative, modes=self.modes[:order]).function(*arguments)
        return lambda arrays, directions: taken(arrays, directions[:order])

    def _traced(self, order: int, *, for_rules: bool = False) -> Trace:
        subject, tracer = self._trial.subject, self._trial.subject.driver.tracer
        driver, function = subject.driver, self._trial.function.call.function
        taken = self._of_order(order, driver, driver.inline(function), driver.named_leaves, self._weights)
        trace: Callable[..., Trace] = tracer.traced_for_rules if for_rules else partial(tracer.traced, variables={})
        return subject.run(partial(trace, weights=self._weights), replace(subject.call, function=taken))

    def _recorded(self, order: int) -> _Recorded:
        case, recorder = self._trial.case, DifferentiatingRecorder()
        assert isinstance(case, PortableCase)
        if order == len(self.modes):
            return _Recorded(self._trial.derivative_program)
        taken = self._of_order(order, recorder, recorder.native(case.function), named_leaves)
        return _Recorded(recorder.record(taken, self._derivative.arguments))
