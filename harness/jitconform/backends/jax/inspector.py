"""Asking JAX's compiler what it refuses in a call, here or for an absent GPU, and timing the call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import jax

from jitconform.backends.jax import absent_gpu, blockers, calls
from jitconform.backends.protocol import Call, TimedCalls, TraceInfo, attempt
from jitconform.model.findings import Blocker
from jitconform.model.run import Phase, Raised

if TYPE_CHECKING:
    from jitconform.backends.jax.driver import JaxDriver


class JaxInspector:
    def __init__(self, driver: "JaxDriver") -> None:
        self._driver = driver

    def blockers(self, call: Call, trace_info: TraceInfo, refusal: Raised | None) -> Sequence[Blocker]:
        return blockers.of_refusal(call, refusal) if refusal else []

    @contextmanager
    def timed_calls(self, call: Call) -> Iterator[TimedCalls]:
        leaves = partial(self._driver.leaves, call)

        def op_by_op() -> None:
            with jax.disable_jit(calls.is_wrapped(call.function)), calls.long_scans_as_one_op():
                jax.block_until_ready(leaves(*arrays))

        def peak_bytes() -> int | None:
            if not (used := compiled.lower(*arrays).compile().memory_analysis()):
                return None
            return int(used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes)

        with self._driver.running(call):
            arrays, compiled = self._driver.arrays(call), jax.jit(leaves)
            yield TimedCalls(lambda: jax.block_until_ready(compiled(*arrays)), op_by_op, peak_bytes)

    def traces_without_xla(self, call: Call) -> bool:
        return True

    def traced_anew(self, call: Call, *, jit_compile: bool) -> None:
        return None

    def refusal_to_lower(self, call: Call, platform: str) -> Raised | None:
        with self._driver.running(call):
            result = attempt(
                lambda: calls.lowered(*calls.under_compiler(call, self._driver.arrays(call)), platform), calls.raised
            )
        return replace(result, phase=Phase.LOWER) if isinstance(result, Raised) else None

    def refusal_on_a_gpu(self, call: Call, card: str | None) -> Raised | None:
        assert card is not None
        with self._driver.running(call):
            function, arrays = partial(self._driver.leaves, call), self._driver.arrays(call, as_given=False)
            return absent_gpu.refusal(function, arrays, card, is_sharded=call.is_sharded)

    def blockers_on_a_gpu(self, call: Call, card: str | None, refusal: Raised) -> Sequence[Blocker]:
        if refusal.phase is Phase.TRACE or card is None or (traced := self._driver.tracer.jaxpr(call)) is None:
            return self.blockers(call, TraceInfo(), self.refusal_to_lower(call, "cpu"))
        with self._driver.running(call):
            return absent_gpu.blockers(traced, card)
