"""Tracing a call in TensorFlow, and reading what the trace holds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from jitconform.backends.protocol import Call, TraceInfo, attempt
from jitconform.backends.references import Reachable
from jitconform.backends.tf import calls, graphs
from jitconform.backends.tf.importing.trace import TfTrace
from jitconform.model.case import Function
from jitconform.model.precision import FULL
from jitconform.model.run import Raised
from jitconform.oracle.noting import Unimportable

if TYPE_CHECKING:
    from jitconform.backends.tf.driver import TfDriver


class TfTracer:
    def __init__(self, driver: "TfDriver") -> None:
        self._driver = driver

    def trace_info(self, call: Call) -> TraceInfo:
        traced = self.attempted(call, calls.under_compiler(call))
        return TraceInfo() if isinstance(traced, Raised) else graphs.trace_info(traced[0])

    def traced(self, call: Call, variables: Mapping[str, Any], weights: Sequence[Any] = ()) -> TfTrace:
        if isinstance(result := self.attempted(call, calls.under_compiler(call)), Raised):
            raise Unimportable(f"tracing it raises {result}")
        return TfTrace(*result, variables, self._driver.matmul_precision(), self._driver.device, weights)

    def traced_for_rules(self, call: Call, weights: Sequence[Any]) -> TfTrace:
        # Finding the rules adds ops to the graph. With every function inlined, no graph of the user's is changed.
        with self._driver.eagerly():
            if isinstance(result := self.attempted(call, self._driver.inline(call.function)), Raised):
                raise Unimportable(f"tracing it raises {result}")
        return TfTrace(*result, {}, FULL, self._driver.device, weights)

    def trace_contents(self, call: Call) -> Sequence[object]:
        with self._driver.eagerly():
            traced = self.attempted(call, self._driver.inline(call.function))
        return [] if isinstance(traced, Raised) else graphs.contents(traced[0])

    def weights(self, call: Call, trace_info: TraceInfo, found: Reachable) -> Mapping[str, Any]:
        return {
            n: v for n, v in trace_info.variables.items() if v.trainable and (v.dtype.is_floating or v.dtype.is_complex)
        }

    def open_axes(self, call: Call) -> Sequence[Sequence[int]]:
        with self._driver.running():
            return calls.open_axes(call, self._driver.tensors(call)) if calls.is_wrapped(call.function) else []

    def attempted(self, call: Call, function: Function) -> tuple[Any, list[str]] | Raised:
        with self._driver.running():
            return attempt(lambda: self.concrete(call, function), calls.raised)

    def concrete(self, call: Call, function: Function) -> tuple[Any, list[str]]:
        """Trace `function` on the call's tensors.

        Return a concrete function that gives a flat list, and the list's paths.
        """
        paths: list[str] = []

        def flat(*tensors: Any) -> list[Any]:
            leaves = self._driver.named_leaves(call.on(tensors, function))
            paths[:] = leaves
            return list(leaves.values())

        return tf.function(flat, autograph=False).get_concrete_function(
            *map(tf.TensorSpec.from_tensor, self._driver.tensors(call))
        ), paths
