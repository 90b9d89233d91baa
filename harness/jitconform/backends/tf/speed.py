"""A call as a `tf.function` with and without `jit_compile`, for timing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import tensorflow as tf

from jitconform.backends.protocol import Call, TimedCalls
from jitconform.backends.tf import calls

_LARGEST_SHAPE = 8
"""An integer array with more elements than this is taken to be data, and not a size, an axis or a padding."""


def timed_calls(call: Call, tensors: Sequence[Any], eagerly: Callable[[], AbstractContextManager[None]]) -> TimedCalls:
    @cache
    def traced(jit_compile: bool) -> Any:
        # In this scope nested functions are inlined, so that none of them is compiled separately.
        with eagerly():
            return calls.flat(call, jit_compile=jit_compile).get_concrete_function(*tensors)

    def run(jit_compile: bool) -> None:
        traced(jit_compile)(*tensors)
        if has_gpu:
            tf.test.experimental.sync_devices()

    def fixed() -> list[str]:
        function = calls.flat(call, jit_compile=True)

        def hlo(changed: Any = None) -> str | None:
            try:
                return str(function.experimental_get_compiler_ir(*(x + 1 if x is changed else x for x in tensors))())
            except (ValueError, tf.errors.OpError):  # XLA refused the new value, so it reads this argument.
                return None

        pairs = zip(call.arguments.named, tensors, strict=True)
        small = {path: x for path, x in pairs if x.dtype.is_integer and x.shape.num_elements() <= _LARGEST_SHAPE}
        usual = hlo() if small else None
        return [path for path, x in small.items() if hlo(x) != usual]

    has_gpu = bool(tf.config.list_logical_devices("GPU"))
    return TimedCalls(partial(run, True), partial(run, False), fixed=fixed)
