"""A function under test in one framework. Each of its runs starts from the same state, and leaves that state."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar
from warnings import warn

import numpy as np

from jitconform.backends.protocol import Call, Driver, Trace, TraceInfo
from jitconform.backends.references import Reachable, reachable
from jitconform.checks.isolation import global_generators_kept, objects_kept
from jitconform.model.dtypes import Array, same_bits
from jitconform.model.errors import CaseError
from jitconform.model.run import Arrays, Phase, Raised, Returned, Run, Uncompiled, enter
from jitconform.model.wording import listed
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.deferring import Deferring
from jitconform.oracle.importing import Imported, Importer, ImportOptions
from jitconform.oracle.noting import Forgetful, Unimportable
from jitconform.oracle.port_screen import SharedConstants
from jitconform.program.namespace import Value
from jitconform.program.program import Program

T = TypeVar("T")
_warned: set[int] = set()
"""The iterators that a warning has named."""


@dataclass
class Subject:
    driver: Driver
    call: Call
    trace_info: TraceInfo = field(default_factory=TraceInfo)
    found: Reachable = field(default_factory=Reachable)
    """The user's objects that the function can reach."""
    names: Sequence[str] | None = None
    """What to call the arrays of the result, in place of their paths."""
    options: ImportOptions = field(default_factory=ImportOptions)
    """How it is imported, unless a caller says otherwise."""
    is_replayed: bool = False
    """Its function calls a finished trace, and so has no eager run."""
    unjudged_state: list[str] = field(default_factory=list, init=False)
    """The paths of the arrays that its eager run changed, and that a compiled run does not hand back."""
    programs: list[Program] = field(default_factory=list, init=False)
    """Its trace, in each of the ways in which it has been imported so far."""
    _imported: dict[tuple[tuple[str, ...], ImportOptions], Imported] = field(default_factory=dict, init=False)

    @classmethod
    def native(cls, driver: Driver, call: Call) -> Self:
        """A user's own function, which is traced to find its variables."""
        roots = {"": call.function} | {slot.path: slot.given for slot in call.arguments.statics}
        enter(Phase.TRACE)
        with cls(driver, call, found=reachable(roots)).kept():
            trace_info = driver.tracer.trace_info(call)
        # A layer may have made its weights in that trace.
        found = reachable(roots)
        if consumed := [path for path, each in found.iterators if id(each) not in _warned]:
            _warned.update(id(each) for _, each in found.iterators)
            warn(
                f"jitconform cannot put back the iterator {listed(consumed)}, if the function advances it", stacklevel=1
            )
        return cls(driver, call, trace_info, found)

    @cached_property
    def unrestorable(self) -> Sequence[str]:
        """The framework's state that an eager run would change for good, such as an iterator or a hash table."""
        if self.trace_info.is_traced:
            return self.trace_info.unrestorable
        return sorted({type(each).__name__ for each in self.found.objects if self.driver.is_unrestorable(each)})

    @property
    def has_eager_run(self) -> bool:
        return not (self.is_replayed or self.unrestorable)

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

    @property
    def missing_kernel(self) -> Raised | None:
        """The error of an eager run that stops at an op which has no eager kernel, as NCHW has none on a CPU."""
        return self.eager if self.has_eager_run and isinstance(self.eager, Raised) and self.eager.missing_op else None

    @cached_property
    def any_run(self) -> Run:
        """Its eager run, or the compiled one if only that can return. It says what is returned, not what is right."""
        compiled = self.run(self.driver.compiled) if self.missing_kernel else None
        return compiled if isinstance(compiled, Returned) else self.eager

    @cached_property
    def eager_twice(self) -> tuple[Run, Run]:
        """Two eager runs, between which the variables are put back but the Python state is not."""
        with self.kept() as changed:
            first = self._with_variables_kept(self.driver.eager, self.call)
            second = self._with_variables_kept(self.driver.eager, self.call) if isinstance(first, Returned) else first
        if isinstance(first, Returned) and isinstance(second, Returned) and identical(first, second):
            second = first
        self.unjudged_state, self.eager = changed, first
        return first, second

    def traces_differ(self) -> bool:
        """Whether a trace has other constants or ops after one more eager call."""
        before = self.run(self.driver.tracer.trace_contents)
        with self.kept():
            self._with_variables_kept(self.driver.eager, self.call)
            return self.run(self.driver.tracer.trace_contents) != before

    def eager_on(self, arrays: Sequence[Array]) -> Run | None:
        """None where these arrays, which may be widened, do not suit the function."""
        try:
            return self.run(self.driver.eager, replace(self.call, arguments=self.call.arguments.holding(arrays)))
        except CaseError:
            return None

    def imported(self, variables: Collection[str], options: ImportOptions | None = None) -> Imported:
        """Its trace as a program, whose outputs include the final values of these variables. Raises `Unimportable`."""
        key = tuple(variables), options or self.options
        if key not in self._imported:
            followed = self.interpreter(variables)
            with self.kept():
                self._imported[key] = Imported.of(followed, self.call.arguments.arrays, key[1])
            self.programs.append(self._imported[key].program)
        return self._imported[key]

    def evaluated(self, options: ImportOptions, shared: SharedConstants | None = None) -> Imported:
        """Import its trace without overflow. The result is large, so unlike that of `imported` it is not kept."""
        interpreter, arrays = self.interpreter(()), self.call.arguments.arrays
        xp = Importer(Arithmetic(bounded=False, shared_constants=shared), np.random.default_rng(0), options, Deferring)
        with self.kept():
            return Imported.after(interpreter, xp, len(arrays), interpreter(xp, list(map(xp.given, arrays))))

    @property
    def trace(self) -> Trace:
        return self._trace[0]

    def interpreter(self, variables: Collection[str]) -> Callable[[Importer, Sequence[Any]], dict[str, Any]]:
        """Return the function that follows its trace, and names the results as `arrays` does."""
        trace = self.trace

        def followed(xp: Importer, arrays: Sequence[Any]) -> dict[str, Any]:
            results, final = trace(xp, arrays)
            results = results if self.names is None else dict(zip(self.names, results.values(), strict=True))
            return results | {f"variable {name!r}": final[name] for name in variables if name in final}

        return followed

    def without_xla(self, variables: Collection[str], options: ImportOptions | None = None) -> Arrays:
        """Return what the framework's eager kernels make of the trace. Empty if they cannot run it."""
        options, followed = replace(options or ImportOptions(), by_kernels=True), self.interpreter(variables)
        xp = Importer(Arithmetic(), np.random.default_rng(0), options, Forgetful)
        try:
            with self.kept():
                results = followed(xp, list(map(xp.given, self.call.arguments.arrays)))
        except Unimportable:
            return {}
        return {path: xp.known(x) for path, x in results.items() if isinstance(x, Value)}

    @property
    def has_fixed_draws(self) -> bool:
        """Whether its program has draws that the compiled call cannot repeat. Ask after the import."""
        return self.trace.has_fixed_draws

    @property
    def draws_as_eagerly(self) -> bool:
        """Whether the program that is imported with eager draws has those of `with_eager_draws`."""
        return self.trace.draws_as_eagerly

    @cached_property
    def with_fixed_draws(self) -> Run | None:
        """A compiled run of a copy of the trace, in which those draws are the program's."""
        compiled = self.run(lambda call: self.driver.compiled_with_draws(call, self.trace))
        enter(Phase.RUN)
        return None if isinstance(compiled, Uncompiled) else compiled

    @property
    def with_eager_draws(self) -> Run:
        return self._trace[1] or self.eager

    @cached_property
    def _trace(self) -> tuple[Trace, Run | None]:
        """The trace that is compiled. If no two eager runs draw alike, also the one whose draws it is to have."""
        trace = self.run(lambda call: self.driver.tracer.traced(call, self.variables))
        if not (self.trace_info.has_random_state and self.has_eager_run):
            return trace, None
        return trace, self.run(lambda call: self.driver.eager_with_draws(call, trace))

    def changed_variables(self, *runs: Run | None) -> list[str]:
        """The variables that any of these runs changed, and whose final values count as part of the result."""
        initial = self._initial_values if self.driver.updates_arguments(self.call.function) else self.initial_state
        changed = {name for run in runs if isinstance(run, Returned) for name in run.variables if name in initial}
        if self.trace_info.writes_variables and not self.has_eager_run:
            changed |= self.initial_state.keys()  # One that the run left alone may be one whose update was lost.
        return sorted(changed - self.trace_info.generators)

    def arrays(self, run: Run | None, variables: Collection[str] = ()) -> Arrays:
        """A run's result, with the final values of these variables. Empty if it did not return."""
        if not isinstance(run, Returned):
            return {}
        final = {f"variable {name!r}": run.variables.get(name, self._initial_values[name]) for name in variables}
        return {**run.arrays, **final}

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The variables that it can reach, by name. An eager run may change one that the trace lacks."""
        variables = dict(self.trace_info.variables)
        known = set(map(self.driver.variable_identity, variables.values()))
        for each in self.found.objects:
            if (identity := self.driver.variable_identity(each)) is not None and identity not in known:
                known.add(identity)
                name = str(getattr(each, "name", "ref")).removesuffix(":0")
                variables[f"{name}#{len(variables)}" if name in variables else name] = each
        return variables

    @cached_property
    def initial_state(self) -> dict[str, Array]:
        return {name: self.driver.to_numpy(variable) for name, variable in self.variables.items()}

    @property
    def traced_state(self) -> list[Array]:
        """The initial values of the variables in its trace."""
        return [self.initial_state[name] for name in self.trace_info.variables]

    @cached_property
    def _initial_values(self) -> dict[str, Array]:
        return self.call.arguments.named | self.initial_state

    def _with_variables_kept(self, how: Callable[[Call], T], call: Call) -> T:
        initial, final = self.initial_state, {}
        try:
            run = how(call)
        finally:
            for name, variable in self.variables.items():
                if not same_bits(now := self.driver.to_numpy(variable), initial[name]):
                    self.driver.assign(variable, initial[name])
                    final[name] = now
        if not isinstance(run, Returned):
            return run
        given = call.arguments.named if run.variables else {}
        final |= {
            path: array
            for path, array in run.variables.items()
            if path not in given or not same_bits(array, given[path])
        }
        arrays = run.arrays if self.names is None else dict(zip(self.names, run.arrays.values(), strict=True))
        return replace(run, arrays=arrays, variables=final)


def identical(one: Returned, other: Returned) -> bool:
    """Whether two runs have the same bits, in their results and in their variables."""
    pairs = (one.arrays, other.arrays), (one.variables, other.variables)
    return all(a.keys() == b.keys() and all(same_bits(a[path], b[path]) for path in a) for a, b in pairs)
