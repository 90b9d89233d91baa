"""A function under test in one framework. Each run starts from the same state, which is restored afterwards."""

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
"""The ids of the iterators that have been warned about."""


@dataclass
class Subject:
    driver: Driver
    call: Call
    trace_info: TraceInfo = field(default_factory=TraceInfo)
    found: Reachable = field(default_factory=Reachable)
    """The user's objects that the function can reach."""
    names: Sequence[str] | None = None
    """Names for the result's arrays, to use instead of their paths."""
    options: ImportOptions = field(default_factory=ImportOptions)
    """The default options for importing the trace."""
    is_replayed: bool = False
    """True if the function only calls a finished trace, and so has no eager run."""
    unjudged_state: list[str] = field(default_factory=list, init=False)
    """The paths of the arrays that the eager run changed, and that a compiled run does not return."""
    programs: list[Program] = field(default_factory=list, init=False)
    """The programs that the trace has been imported as so far."""
    _imported: dict[tuple[tuple[str, ...], ImportOptions], Imported] = field(default_factory=dict, init=False)

    @classmethod
    def native(cls, driver: Driver, call: Call) -> Self:
        """Make the subject for a user's own function, which is traced to find its variables."""
        roots = {"": call.function} | {slot.path: slot.given for slot in call.arguments.statics}
        enter(Phase.TRACE)
        with cls(driver, call, found=reachable(roots)).kept():
            trace_info = driver.tracer.trace_info(call)
        # A layer may have made its weights in that trace.
        objects = reachable(roots)
        if consumed := [path for path, each in objects.iterators if id(each) not in _warned]:
            _warned.update(id(each) for _, each in objects.iterators)
            warn(f"jitconform cannot rewind the iterator {listed(consumed)}, if the function advances it", stacklevel=1)
        return cls(driver, call, trace_info, objects)

    @cached_property
    def unrestorable(self) -> Sequence[str]:
        """Name the framework's state that an eager run would change for good, such as an iterator or a hash table."""
        if self.trace_info.is_traced:
            return self.trace_info.unrestorable
        return sorted({type(each).__name__ for each in self.found.objects if self.driver.is_unrestorable(each)})

    @property
    def has_eager_run(self) -> bool:
        return not (self.is_replayed or self.unrestorable)

    @contextmanager
    def kept(self) -> Iterator[list[str]]:
        """Restore the user's Python objects and random generators after the `with` block."""
        with global_generators_kept(), objects_kept(self.found, self.driver) as changed:
            yield changed

    def run(self, how: Callable[[Call], T], call: Call | None = None) -> T:
        """Apply `how`, usually a method of the driver, to the call or to `call`. Restore all state afterwards."""
        with self.kept():
            return self._with_variables_kept(how, call or self.call)

    @cached_property
    def eager(self) -> Run:
        return self.run(self.driver.eager)

    @property
    def missing_kernel(self) -> Raised | None:
        """Return the eager run's error if it stops at an op with no eager kernel, such as an NCHW op on a CPU."""
        return self.eager if self.has_eager_run and isinstance(self.eager, Raised) and self.eager.missing_op else None

    @cached_property
    def any_run(self) -> Run:
        """Return the eager run, or the compiled run if an eager kernel is missing. Its values need not be right."""
        compiled = self.run(self.driver.compiled) if self.missing_kernel else None
        return compiled if isinstance(compiled, Returned) else self.eager

    @cached_property
    def eager_twice(self) -> tuple[Run, Run]:
        """Run eagerly twice. Between the runs the variables are restored, but the Python state is not."""
        with self.kept() as changed:
            first = self._with_variables_kept(self.driver.eager, self.call)
            second = self._with_variables_kept(self.driver.eager, self.call) if isinstance(first, Returned) else first
        if isinstance(first, Returned) and isinstance(second, Returned) and identical(first, second):
            second = first
        self.unjudged_state, self.eager = changed, first
        return first, second

    def traces_differ(self) -> bool:
        """Return whether tracing gives other constants or ops after one more eager call."""
        before = self.run(self.driver.tracer.trace_contents)
        with self.kept():
            self._with_variables_kept(self.driver.eager, self.call)
            return self.run(self.driver.tracer.trace_contents) != before

    def eager_on(self, arrays: Sequence[Array]) -> Run | None:
        """Run eagerly on other arrays, which may have wider dtypes. Return None if they do not suit the function."""
        try:
            return self.run(self.driver.eager, replace(self.call, arguments=self.call.arguments.holding(arrays)))
        except CaseError:
            return None

    def imported(self, variables: Collection[str], options: ImportOptions | None = None) -> Imported:
        """Import the trace, with the final values of these variables as further outputs. Raises `Unimportable`."""
        key = tuple(variables), options or self.options
        if key not in self._imported:
            followed = self.interpreter(variables)
            with self.kept():
                self._imported[key] = Imported.of(followed, self.call.arguments.arrays, key[1])
            self.programs.append(self._imported[key].program)
        return self._imported[key]

    def evaluated(self, options: ImportOptions, shared: SharedConstants | None = None) -> Imported:
        """Import the trace without overflow. The result is large, so unlike that of `imported` it is not cached."""
        interpreter, arrays = self.interpreter(()), self.call.arguments.arrays
        xp = Importer(Arithmetic(bounded=False, shared_constants=shared), np.random.default_rng(0), options, Deferring)
        with self.kept():
            return Imported.after(interpreter, xp, len(arrays), interpreter(xp, list(map(xp.given, arrays))))

    @property
    def trace(self) -> Trace:
        return self._trace[0]

    def interpreter(self, variables: Collection[str]) -> Callable[[Importer, Sequence[Any]], dict[str, Any]]:
        """Return a function that interprets the trace, and names the results as `arrays` does."""
        trace = self.trace

        def followed(xp: Importer, arrays: Sequence[Any]) -> dict[str, Any]:
            results, final = trace(xp, arrays)
            results = results if self.names is None else dict(zip(self.names, results.values(), strict=True))
            return results | {f"variable {name!r}": final[name] for name in variables if name in final}

        return followed

    def without_xla(self, variables: Collection[str], options: ImportOptions | None = None) -> Arrays:
        """Run the trace with the framework's eager kernels. Return no arrays if they cannot run it."""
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
        """Return whether the program has random draws that the compiled call cannot repeat. Call after the import."""
        return self.trace.has_fixed_draws

    @property
    def draws_as_eagerly(self) -> bool:
        """Return whether a program imported with `eager_draws` has the same draws as the run `with_eager_draws`."""
        return self.trace.draws_as_eagerly

    @cached_property
    def with_fixed_draws(self) -> Run | None:
        """Compile and run a copy of the trace, in which the unrepeatable draws are replaced by the program's."""
        compiled = self.run(lambda call: self.driver.compiled_with_draws(call, self.trace))
        enter(Phase.RUN)
        return None if isinstance(compiled, Uncompiled) else compiled

    @property
    def with_eager_draws(self) -> Run:
        return self._trace[1] or self.eager

    @cached_property
    def _trace(self) -> tuple[Trace, Run | None]:
        """Return the trace. If the function has a stateful generator, also return the eager run whose draws it gets."""
        trace = self.run(lambda call: self.driver.tracer.traced(call, self.variables))
        if not (self.trace_info.has_random_state and self.has_eager_run):
            return trace, None
        return trace, self.run(lambda call: self.driver.eager_with_draws(call, trace))

    def changed_variables(self, *runs: Run | None) -> list[str]:
        """Name the variables that any of these runs changed. Their final values count as part of the result."""
        initial = self._initial_values if self.driver.updates_arguments(self.call.function) else self.initial_state
        changed = {name for run in runs if isinstance(run, Returned) for name in run.variables if name in initial}
        if self.trace_info.writes_variables and not self.has_eager_run:
            changed |= self.initial_state.keys()  # An unchanged variable may be one whose update was lost.
        return sorted(changed - self.trace_info.generators)

    def arrays(self, run: Run | None, variables: Collection[str] = ()) -> Arrays:
        """Return a run's result, with the final values of these variables. It is empty if the run did not return."""
        if not isinstance(run, Returned):
            return {}
        final = {f"variable {name!r}": run.variables.get(name, self._initial_values[name]) for name in variables}
        return {**run.arrays, **final}

    @cached_property
    def variables(self) -> dict[str, Any]:
        """Return the reachable variables by name. An eager run may change a variable that is not in the trace."""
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
        """Return the initial values of the variables in the trace."""
        return [self.initial_state[name] for name in self.trace_info.variables]

    @cached_property
    def _initial_values(self) -> dict[str, Array]:
        return self.call.arguments.named | self.initial_state

    def _with_variables_kept(self, how: Callable[[Call], T], call: Call) -> T:
        initial, final = self.initial_state, {}
        buffers = [self.driver.buffer_of(variable) for variable in self.variables.values()]
        try:
            run = how(call)
        finally:
            buffers.clear()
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
    """Return whether two runs have the same bits, in their results and in their variables."""
    pairs = (one.arrays, other.arrays), (one.variables, other.variables)
    return all(a.keys() == b.keys() and all(same_bits(a[path], b[path]) for path in a) for a, b in pairs)
