"""A replica's exception, in a form that can be pickled and sent to another process."""

import pickle
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self


class UnpicklableError(Exception):
    """A stand-in for an exception that did not survive pickling. Its message has that exception's class and message."""


@dataclass(frozen=True)
class CarriedError:
    error: BaseException
    printed: str
    """The exception as Python prints it, with traceback, causes and notes. Pickling would drop the traceback."""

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
        # Each error is pickled separately, so that an error that cannot be loaded does not lose the other replicas'.
        try:
            pickled = pickle.dumps(self.error)
        except Exception:
            pickled = None
        return _load, (pickled, self.summary, self.printed)


def _load(pickled: bytes | None, summary: str, printed: str) -> CarriedError:
    # Unpickling calls the exception's class with its message. If the constructor expects something else, as those of
    # JAX's tracer errors do, that either raises or gives an exception with another message.
    with suppress(Exception):
        if pickled and (loaded := CarriedError(pickle.loads(pickled), printed)).summary == summary:
            return loaded
    return CarriedError(UnpicklableError(summary), printed)
