"""Each thread's pending error: on the host once it is known, in a slot on a device until then."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar, cast

from jitconform.runtime.check import Check
from jitconform.runtime.codes import decode


class Slot(Protocol):
    """Device memory into which compiled code writes the code of its first failed check."""

    def take(self) -> int:
        """Wait for the calls that write here, return the code and clear it."""


SlotT = TypeVar("SlotT", bound=Slot)


class PendingError(threading.local):
    """The first error of the calling thread. It dies with the thread, and so do its slots."""

    def __init__(self) -> None:
        self._first: Check | None = None
        self._slots: dict[Hashable, Slot] = {}
        self._last_lent: Slot | None = None

    def lend(self, key: Hashable, create: Callable[[], SlotT]) -> SlotT:
        """The slot for a call that is about to run. `key` tells frameworks and devices apart."""
        if key not in self._slots:
            self._slots[key] = create()
        slot = self._slots[key]
        if slot is not self._last_lent:
            # Slots share no clock. Emptying the others first is what keeps errors in order, and a
            # thread that stays with one framework and device never has to wait for it.
            self._collect()
            self._last_lent = slot
        return cast(SlotT, slot)

    def set(self, check: Check) -> None:
        """Make `check` the pending error, unless an earlier one is."""
        self._collect()
        self._first = self._first or check

    def swap(self, check: Check | None) -> Check | None:
        """Return the pending error, leaving `check` in its place."""
        self._collect()
        previous, self._first = self._first, check
        return previous

    def _collect(self) -> None:
        for slot in self._slots.values():
            found = decode(slot.take())
            self._first = self._first or found


pending = PendingError()


def raise_pending() -> None:
    """Raise this thread's error and clear it. Unlike `raise_if_error`, this never loads a framework's half."""
    if check := pending.swap(None):
        raise check.as_error()


@contextmanager
def isolated() -> Iterator[None]:
    """Start the block with no pending error; after it, drop its error and restore the earlier one."""
    earlier = pending.swap(None)
    try:
        yield
    finally:
        # Reading a slot fails if a call that writes to it did, and that failure is the block's to drop.
        with suppress(Exception):
            pending.swap(None)
        pending.swap(earlier)
