"""Runtime checks, the integer codes that stand for them in compiled code, and each thread's pending error.

A pending error is a code in device memory until the host reads it, and a `RuntimeCheck` from then on.
"""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType, FunctionType, TracebackType
from typing import Protocol, Self, TypeVar, cast

NO_ERROR = 0


class RuntimeCheckError(ValueError):
    """Raised by `raise_if_error` when a predicate given to `set_error_if` was true."""


@dataclass(frozen=True)
class CallSite:
    """A line of source. Keeping the real frame would keep its locals alive, and with them a whole trace."""

    filename: str
    line: int
    function: str

    @classmethod
    def of(cls, frame: FrameType) -> Self:
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def as_traceback(self) -> TracebackType:
        # Python has no constructor for frames, so run a function that claims to live at this line.
        code = _own_frame.__code__.replace(co_filename=self.filename, co_name=self.function, co_firstlineno=self.line)
        frame = FunctionType(code, {"sys": sys})()
        # With no instruction offset, a printed traceback shows this line and underlines no columns.
        return TracebackType(None, frame, tb_lasti=-1, tb_lineno=self.line)


@dataclass(frozen=True)
class RuntimeCheck:
    """One `set_error_if` call: its message, and where it was written."""

    message: str
    site: CallSite

    def as_error(self) -> RuntimeCheckError:
        return RuntimeCheckError(self.message).with_traceback(self.site.as_traceback())


def _own_frame() -> FrameType:
    return sys._getframe()


_lock = threading.Lock()
_codes: dict[RuntimeCheck, int] = {}
_checks: dict[int, RuntimeCheck] = {}


def encode(check: RuntimeCheck) -> int:
    """Return a positive code for `check`. Equal checks share a code, so tracing again uses no more memory."""
    with _lock:
        code = _codes.setdefault(check, len(_codes) + 1)
        _checks.setdefault(code, check)
    return code


def _decode(code: int) -> RuntimeCheck | None:
    return None if code == NO_ERROR else _checks[code]


class CodeStore(Protocol):
    """Device memory into which compiled code writes the code of its first failed check."""

    def take(self) -> int:
        """Wait for the calls that write to this store, then return its code and clear it."""


StoreT = TypeVar("StoreT", bound=CodeStore)


class PendingError(threading.local):
    """The first error of the calling thread. The error and its stores are discarded when the thread ends."""

    def __init__(self) -> None:
        self._first: RuntimeCheck | None = None
        self._stores: dict[Hashable, CodeStore] = {}
        self._last_used: CodeStore | None = None

    def store(self, key: Hashable, create: Callable[[], StoreT]) -> StoreT:
        """Return the store for a call that is about to run. `key` tells frameworks and devices apart."""
        if key not in self._stores:
            self._stores[key] = create()
        store = self._stores[key]
        if store is not self._last_used:
            # Nothing records which of two stores was written first, so the others are read before this one is used. A
            # thread that stays with one framework and device never has to wait for that read.
            self._collect()
            self._last_used = store
        return cast(StoreT, store)

    def set(self, check: RuntimeCheck) -> None:
        """Make `check` the pending error, unless an earlier error is already pending."""
        self._collect()
        self._first = self._first or check

    def swap(self, check: RuntimeCheck | None) -> RuntimeCheck | None:
        """Return the pending error, leaving `check` in its place."""
        self._collect()
        previous, self._first = self._first, check
        return previous

    def _collect(self) -> None:
        for store in self._stores.values():
            check = _decode(store.take())
            self._first = self._first or check


pending = PendingError()


def raise_pending() -> None:
    """Raise this thread's error and clear it. Unlike `raise_if_error`, this does not check for tracing."""
    if check := pending.swap(None):
        raise check.as_error()


@contextmanager
def isolated() -> Iterator[None]:
    """Start the block with no pending error; after it, drop its error and restore the earlier one."""
    earlier = pending.swap(None)
    try:
        yield
    finally:
        # Reading a store raises if a call that writes to it failed. That failure belongs to the block, so drop it too.
        with suppress(Exception):
            pending.swap(None)
        pending.swap(earlier)
