"""Tracing a call in JAX, and reading what the trace holds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jitconform.backends.jax import calls, jaxprs
from jitconform.backends.jax.importing.trace import JaxTrace
from jitconform.backends.jax.weights import as_arrays, fresh_traces, used_by
from jitconform.backends.protocol import Call, TraceInfo, attempt
from jitconform.backends.references import Reachable
from jitconform.model.run import Raised
from jitconform.oracle.noting import Unimportable

if TYPE_CHECKING:
    from jitconform.backends.jax.driver import JaxDriver


class JaxTracer:
    def __init__(self, driver: "JaxDriver") -> None:
        self._driver = driver

    def trace_info(self, call: Call) -> TraceInfo:
        traced = self.jaxpr(call)
        return TraceInfo() if traced is None else jaxprs.trace_info(traced)

    def traced(self, call: Call, variables: Mapping[str, Any], weights: Sequence[Any] = ()) -> JaxTrace:
        names: list[list[str]] = []

        def flat(arrays: list[Any]) -> list[Any]:
            function, args, kwargs = calls.under_compiler(call, arrays[: len(call.arguments.arrays)])
            leaves = self._driver.named_leaves(self._driver.inline(function)(*args, **kwargs))
            state = self._driver.state(call, args, kwargs) if calls.is_library_wrapper(function) else {}
            names[:] = list(leaves), list(state)
            return [*leaves.values(), *state.values()]

        with self._driver.running(call):
            function, arrays = as_arrays(flat, [*self._driver.arrays(call), *weights])
            closed = attempt(lambda: jax.make_jaxpr(function)(arrays), calls.raised)
        if isinstance(closed, Raised):
            raise Unimportable(f"tracing it raises {closed}")
        return JaxTrace(closed, names[0], names[1], variables, self._driver.device.platform)

    def traced_for_rules(self, call: Call, weights: Sequence[Any]) -> JaxTrace:
        # Differentiating a `custom_vjp` equation again consumes state in it, so the user's cached traces are not used.
        with fresh_traces():
            return self.traced(call, {}, weights)

    def trace_contents(self, call: Call) -> Sequence[object]:
        with self._driver.eagerly(), calls.long_scans_as_one_op():
            traced = self.jaxpr(call)
        return [] if traced is None else jaxprs.contents(traced)

    def weights(self, call: Call, trace_info: TraceInfo, found: Reachable) -> Mapping[str, Any]:
        with self._driver.running(call):
            return used_by(lambda: call.on(self._driver.arrays(call), self._driver.inline(call.function)), found)

    def open_axes(self, call: Call) -> Sequence[Sequence[int]]:
        return []

    def jaxpr(self, call: Call) -> Any:
        def arrays_of_result(*arrays: Any) -> Any:
            return self._driver.named_leaves(self._driver.called(call, arrays)[0])

        with self._driver.running(call):
            arrays = self._driver.arrays(call)
            closed = attempt(lambda: jax.make_jaxpr(arrays_of_result)(*arrays), calls.raised)
        return None if isinstance(closed, Raised) else closed
