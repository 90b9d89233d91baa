"""A function under test in one framework. Each of its runs starts from the same state."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from jitconform.backends.protocol import Call, Driver, Survey
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.run import Arrays, Perturbation, Returned, Run, Uncompiled
from jitconform.oracle.probes import Witness

AnyRun = TypeVar("AnyRun", Run, Run | Uncompiled)


@dataclass
class Subject:
    driver: Driver
    call: Call
    survey: Survey = field(default_factory=Survey)
    names: Sequence[str] | None = None
    """What to call the arrays of the result, in place of their paths."""
    reports_variables: bool = False
    """Whether the variables that a run changes count as part of its result."""
    _changed: set[str] = field(default_factory=set)

    def compiled(self) -> Run | Uncompiled:
        return self._isolated(lambda: self.driver.compiled(self.call))

    @cached_property
    def eager(self) -> Run:
        return self._isolated(lambda: self.driver.eager(self.call))

    def why_not_compiled(self, *, thorough: bool = False) -> str | None:
        with host_randomness_kept():
            return self.driver.why_not_compiled(self.call, thorough=thorough)

    def witness(self) -> Witness:
        perturbed = self.driver.perturbed(self.call)

        def eager(arrays: Sequence[Array]) -> Arrays:
            call = replace(self.call, arguments=self.call.arguments.holding(arrays))
            try:
                return arrays_of(self._isolated(lambda: self.driver.eager(call)))
            except CaseError:  # Widened arguments need not suit the function.
                return {}

        def disturbed(perturbation: Perturbation) -> Arrays:
            return arrays_of(self._isolated(lambda: perturbed(perturbation)))

        return Witness(self.call.arguments.arrays, arrays_of(self.eager), eager, disturbed, self.survey.draws_random)

    @cached_property
    def initial_state(self) -> dict[str, Array]:
        return {name: self.driver.to_numpy(variable) for name, variable in self.survey.variables.items()}

    def _isolated(self, start: Callable[[], AnyRun]) -> AnyRun:
        initial = self.initial_state
        try:
            with host_randomness_kept():
                run = start()
        finally:
            final = {name: self.driver.to_numpy(variable) for name, variable in self.survey.variables.items()}
            for name in initial:
                if final[name].tobytes() != initial[name].tobytes():
                    self.driver.assign(self.survey.variables[name], initial[name])
                    self._changed.add(name)
        if not isinstance(run, Returned):
            return run
        arrays = dict(run.arrays if self.names is None else zip(self.names, run.arrays.values(), strict=True))
        for name in sorted(self._changed) if self.reports_variables else ():
            # An integer beside random draws is a generator's state, which is as open as its stream.
            if dtypes.is_inexact(final[name].dtype) or not self.survey.draws_random:
                arrays[f"variable {name!r}"] = final[name]
        return Returned(arrays)


def arrays_of(run: Run | None) -> Arrays:
    return run.arrays if isinstance(run, Returned) else {}


@contextmanager
def host_randomness_kept() -> Iterator[None]:
    """Leave NumPy's and Python's global generators as they were, so that every run draws the same."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
