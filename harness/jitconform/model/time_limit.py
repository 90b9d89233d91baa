"""The limit on the time that one cell's check may take. The oracle looks at the clock before each step."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from time import monotonic

DEFAULT_SECONDS = 300.0
_deadline: ContextVar[float] = ContextVar("deadline", default=inf)


class OutOfTime(Exception):
    """The check has reached its limit, and so has no verdict."""


@contextmanager
def limited_to(seconds: float) -> Iterator[None]:
    token = _deadline.set(min(_deadline.get(), monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def require_time() -> None:
    if monotonic() > _deadline.get():
        raise OutOfTime
