"""A function under test in one framework. Each of its runs starts from the same state, and leaves that state."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

from jitconform.backends.protocol import Call, Driver, Survey, Trace
from jitconform.backends.references import Reachable, reachable
from jitconform.checks.isolation import global_generators_kept, objects_kept
from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.model.run import Arrays, Phase, Returned, Run, enter
from jitconform.oracle.importing import Imported, Importer, Manner
from jitconform.program.program import Program

T = TypeVar("T")


@dataclass
class Subject:
    driver: Driver
    call: Call
    survey: Survey = field(default_factory=Survey)
    found: Reachable = field(default_factory=Reachable)
    """The user's objects that the function can reach."""
    names: Sequence[str] | None = None
    """What to call the arrays of the result, in place of their paths."""
    manner: Manner = field(default_factory=Manner)
    """How it is imported, unless a caller says otherwise."""
    is_replayed: bool = False
    """Its function calls a finished trace, and so has no eager run."""
    unjudged_state: list[str] = field(default_factory=list, init=False)
    """The paths of the arrays that its eager run changed, and that a compiled run does not hand back."""
    _imported: dict[tuple[tuple[str, ...], Manner], Imported] = field(default_factory=dict, init=False)

    @classmethod
    def native(cls, driver: Driver, call: Call) -> Self:
        """A user's own function, which is traced to find its variables."""
        roots = {"": call.function} | {slot.path: slot.given for slot in call.arguments.statics}
        enter(Phase.TRACE)
        with cls(driver, call, found=reachable(roots)).kept():
            survey = driver.survey(call)
        # A layer may have made its weights in that trace.
        return cls(driver, call, survey, reachable(roots))

    @contextmanager
    def kept(self) -> Iterator[list[str]]:
        """A scope after which the user's Python objects and random generators are as they were."""
        with global_generators_kept(), objects_kept(self.found, self.driver) as changed:
            yield changed

    def run(self, how: Callable[[Call], T], call: Call | None = None) -> T:
        """What one of the driver's methods makes of the call, or of another like it."""
        with self.kept():
            return self._with_variables_kept(how, call or self.call)

    @cached_property
    def eager(self) -> Run:
        return self.run(self.driver.eager)

    @cached_property
    def eager_twice(self) -> tuple[Run, Run]:
        """Two eager runs, between which the variables are put back but the Python state is not."""
        with self.kept() as changed:
            first = self._with_variables_kept(self.driver.eager, self.call)
            second = self._with_variables_kept(self.driver.eager, self.call) if isinstance(first, Returned) else first
        self.unjudged_state, self.eager = changed, first
        return first, second

    def traces_differ(self) -> bool:
        """Whether a trace has other constants or ops after one more eager call."""
        before = self.run(self.driver.trace_contents)
        with self.kept():
            self._with_variables_kept(self.driver.eager, self.call)
            return self.run(self.driver.trace_contents) != before

    def eager_on(self, arrays: Sequence[Array]) -> Run | None:
        """None where these arrays, which may be widened, do not suit the function."""
        try:
            return self.run(self.driver.eager, replace(self.call, arguments=self.call.arguments.holding(arrays)))
        except CaseError:
            return None

    def imported(self, variables: Collection[str], manner: Manner | None = None) -> Imported:
        """Its trace as a program, whose outputs include the final values of these variables. Raises `Unimportable`."""
        key = tuple(variables), manner or self.manner
        if key not in self._imported:
            trace, _ = self._trace

            def followed(xp: Importer, arrays: Sequence[Any]) -> dict[str, Any]:
                results, final = trace(xp, arrays)
                results = results if self.names is None else dict(zip(self.names, results.values(), strict=True))
                return results | {f"variable {name!r}": final[name] for name in variables if name in final}

            with self.kept():
                self._imported[key] = Imported.of(followed, self.call.arguments.arrays, key[1])
        return self._imported[key]

    @property
    def programs(self) -> list[Program]:
        """Its trace, in each of the ways in which it has been imported so far."""
        return [imported.program for imported in self._imported.values()]

    @cached_property
    def dtypes_inside(self) -> set[DType]:
        """Those that its imported program computes in, as under mixed precision. Asked after the import."""
        return {var.dtype for program in self.programs for var in program.computed}

    @cached_property
    def with_shared_draws(self) -> tuple[Run, Run | None]:
        """A compiled run, and an eager one if there is one, whose open draws are those of the imported program."""
        trace, eager = self._trace
        compiled = self.run(lambda call: self.driver.compiled_with_draws(call, trace))
        enter(Phase.RUN)
        return compiled, (eager or self.eager) if self.driver.draws_as_eagerly(trace) and not self.is_replayed else None

    @cached_property
    def _trace(self) -> tuple[Trace, Run | None]:
        """The trace that is compiled. If no two eager runs draw alike, also the one whose draws it is to have."""
        trace = self.run(lambda call: self.driver.traced(call, self.survey))
        if not self.survey.has_random_state:
            return trace, None
        return trace, self.run(lambda call: self.driver.eager_with_draws(call, trace))

    def changed_variables(self, *runs: Run) -> list[str]:
        """The variables that any of these runs changed, and whose final values count as part of the result."""
        initial = self._initial_values
        if not self.driver.updates_arguments(self.call.function):
            initial = self.initial_state
        changed = {name for run in runs if isinstance(run, Returned) for name in run.variables if name in initial}
        # An integer beside random draws is a generator's state, which is as open as its stream.
        return sorted(n for n in changed if dtypes.is_inexact(initial[n].dtype) or not self.survey.draws_random)

    def arrays(self, run: Run | None, variables: Collection[str] = ()) -> Arrays:
        """A run's result, with the final values of these variables. Empty if it did not return."""
        if not isinstance(run, Returned):
            return {}
        final = {f"variable {name!r}": run.variables.get(name, self._initial_values[name]) for name in variables}
        return {**run.arrays, **final}

    @cached_property
    def initial_state(self) -> dict[str, Array]:
        return {name: self.driver.to_numpy(variable) for name, variable in self.survey.variables.items()}

    @cached_property
    def _initial_values(self) -> dict[str, Array]:
        return self.call.arguments.named | self.initial_state

    @cached_property
    def _untraced(self) -> list[tuple[object, Array]]:
        """The variables that are not in the trace, with their values. An eager run may still change them."""
        known = set(map(id, self.survey.variables.values()))
        others = (each for each in self.found.objects if id(each) not in known and self.driver.is_variable(each))
        return [(variable, self.driver.to_numpy(variable)) for variable in others]

    def _with_variables_kept(self, how: Callable[[Call], T], call: Call) -> T:
        initial, untraced, final = self.initial_state, self._untraced, {}
        try:
            run = how(call)
        finally:
            named = [(name, variable, initial[name]) for name, variable in self.survey.variables.items()]
            for name, variable, before in (*named, *(("", *each) for each in untraced)):
                if not _same(now := self.driver.to_numpy(variable), before):
                    self.driver.assign(variable, before)
                    final[name] = now
        if not isinstance(run, Returned):
            return run
        final.pop("", None)
        given = call.arguments.named if run.variables else {}
        final |= {
            path: array for path, array in run.variables.items() if path not in given or not _same(array, given[path])
        }
        arrays = run.arrays if self.names is None else dict(zip(self.names, run.arrays.values(), strict=True))
        return replace(run, arrays=arrays, variables=final)


def _same(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    return bool((one == other).all()) if dtypes.kind(one.dtype) == "string" else one.tobytes() == other.tobytes()


def identical(one: Returned, other: Returned) -> bool:
    """Whether two runs have the same bits, in their results and in their variables."""
    pairs = (one.arrays, other.arrays), (one.variables, other.variables)
    return all(a.keys() == b.keys() and all(_same(a[path], b[path]) for path in a) for a, b in pairs)
