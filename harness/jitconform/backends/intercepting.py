"""The parts of `--jit-intercept` that both frameworks share.

An interceptor records the compiled calls that a test makes. Each backend has one: `install` in its `intercepting.py`.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from jitconform.model.arguments import Arguments
from jitconform.model.case import Function, InterceptedCase
from jitconform.model.policy import Policy

Replay: TypeAlias = Callable[[], AbstractContextManager[InterceptedCase]]
"""Opens a scope in which a recorded call can be judged as it was made. Entering it may raise `NotApplicable`."""

UNDER_A_TRACE, RAISED = "it was called under another trace", "it raised"
_is_paused = ContextVar("is_paused", default=False)


@dataclass
class RecordedCall:
    """A function's first call with one signature. An interceptor sets `replay`, or gives a reason in `left_out`."""

    framework: str
    name: str
    is_compiled: bool = True
    replay: Replay | None = None
    left_out: str = RAISED


class Listener(Protocol):
    plain_too: bool
    """True if the listener also wants the `tf.function`s that do not set `jit_compile=True`."""

    def wants(
        self, recorded: RecordedCall, function: object, signature: Hashable, values: int, seen: set[Hashable]
    ) -> bool:
        """Return whether to record the call. The listener keeps in `seen` what must live as long as the function."""


def is_paused() -> bool:
    return _is_paused.get()


@contextmanager
def not_intercepted() -> Iterator[None]:
    token = _is_paused.set(True)
    try:
        yield
    finally:
        _is_paused.reset(token)


def case_of(
    recorded: RecordedCall, function: Function, arguments: Arguments, device: str, **fields: Any
) -> InterceptedCase:
    return InterceptedCase(
        name=recorded.name,
        frameworks=(recorded.framework,),
        functions={recorded.framework: function},
        arguments=arguments,
        dtypes=(arguments.arrays[0].dtype if arguments.arrays else np.dtype(np.float32),),
        chose_dtypes=True,
        devices=(device,),
        checks=("values",),
        policy=Policy(needs_verdict=False),
        **fields,
    )
