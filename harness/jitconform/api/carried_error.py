"""A replica's exception in a form that reaches another process."""

import pickle
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self


class UnpicklableError(Exception):
    """Stands in for an exception that did not survive pickling. The message is its class and its message."""


@dataclass(frozen=True)
class CarriedError:
    error: BaseException
    printed: str
    """With its traceback, causes and notes. Pickling drops a traceback, so it is kept as text."""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        return cls(error, "".join(traceback.format_exception(error)).rstrip())

    @property
    def summary(self) -> str:
        """The exception's class and message."""
        if isinstance(self.error, UnpicklableError):
            return str(self.error)
        return "".join(traceback.format_exception_only(self.error)).rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        # The error is pickled apart, so that one that cannot be loaded does not take the others with it.
        try:
            pickled = pickle.dumps(self.error)
        except Exception:
            pickled = None
        return _load, (pickled, self.summary, self.printed)


def _load(pickled: bytes | None, summary: str, printed: str) -> CarriedError:
    # An exception is rebuilt by calling its class with its message. One whose constructor expects
    # something else, as JAX's tracer errors do, raises here or comes back saying something else.
    with suppress(Exception):
        if pickled and (loaded := CarriedError(pickle.loads(pickled), printed)).summary == summary:
            return loaded
    return CarriedError(UnpicklableError(summary), printed)
