"""Asking TensorFlow's compiler what it refuses in a call, here or for an absent GPU, and timing the call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from jitconform.backends.protocol import Call, TimedCalls, TraceInfo, attempt
from jitconform.backends.tf import absent_gpu, blockers, calls, places, speed
from jitconform.model.arguments import Arguments
from jitconform.model.errors import NotApplicable
from jitconform.model.findings import Blocker
from jitconform.model.run import Phase, Raised, Run, enter

if TYPE_CHECKING:
    from jitconform.backends.tf.driver import TfDriver


class TfInspector:
    def __init__(self, driver: "TfDriver") -> None:
        self._driver = driver

    def blockers(self, call: Call, trace_info: TraceInfo, refusal: Raised | None) -> Sequence[Blocker]:
        if refusal and refusal.phase is Phase.TRACE:
            return [Blocker("the call", refusal.gist, place=place)] if (place := places.of_error(refusal)).file else []
        if not (refusal or trace_info.ops & blockers.SILENT_OPS):
            return []
        return self._in_the_graph(call, self._driver.platform, refusal)

    @contextmanager
    def timed_calls(self, call: Call) -> Iterator[TimedCalls]:
        with self._driver.running():
            yield speed.timed_calls(call, self._driver.tensors(call), self._driver.eagerly)

    def traces_without_xla(self, call: Call) -> bool:
        def trace() -> Any:
            function = getattr(call.function, "python_function", call.function)
            return calls.flat(replace(call, function=function)).get_concrete_function(*self._driver.tensors(call))

        with self._driver.running():
            return not isinstance(attempt(trace, calls.raised), Raised)

    def traced_anew(self, call: Call, *, jit_compile: bool) -> Run:
        def run(*tensors: Any) -> Any:
            # In this scope nested functions are inlined, so that none of them is compiled separately.
            with self._driver.eagerly():
                concrete = calls.flat(call, jit_compile=jit_compile).get_concrete_function(*tensors)
            return concrete(*tensors)

        return self._driver.as_written(Call(run, Arguments.of(call.arguments.arrays, {})))

    def refusal_to_lower(self, call: Call, platform: str) -> Raised | None:
        raise NotImplementedError("TensorFlow lowers a function only for a device that it sees")

    def refusal_on_a_gpu(self, call: Call, card: str | None) -> Raised | None:
        def lower() -> None:
            enter(Phase.TRACE)
            concrete, _ = self._driver.tracer.concrete(call, calls.under_compiler(call))
            enter(Phase.COMPILE)
            absent_gpu.lower(concrete, self._driver.tensors(call))

        if not tf.test.is_built_with_cuda():
            raise NotApplicable("this build of TensorFlow has no GPU kernels; install tensorflow, not tensorflow-cpu")
        with self._driver.running():
            return attempt(lower, calls.raised)

    def blockers_on_a_gpu(self, call: Call, card: str | None, refusal: Raised) -> Sequence[Blocker]:
        if refusal.phase is Phase.TRACE:
            return self.blockers(call, TraceInfo(), refusal)
        return self._in_the_graph(call, "gpu", refusal)

    def _in_the_graph(self, call: Call, platform: str, refusal: Raised | None) -> Sequence[Blocker]:
        with self._driver.running():
            concrete, _ = self._driver.tracer.concrete(call, calls.under_compiler(call))
            return blockers.of_graph(concrete.graph, platform, refusal)
