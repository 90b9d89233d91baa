"""How `check` hands its results to the pytest run that it is called in.

pytest imports this module in every project, so it imports nothing heavy.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jitconform.model.policy import Policy
    from jitconform.model.result import Result


@dataclass
class Inbox:
    """Where one pytest run receives results, until the current test ends."""

    strict: bool
    """True if the run has `--jit-no-caveats`."""
    allow: tuple[str, ...]
    """The names that the run's `--jit-allow` accepts."""
    in_order: list["Result"] = field(default_factory=list)
    from_threads: list["Result"] = field(default_factory=list)
    read: set[int] = field(default_factory=set)
    """The `id` of each result whose report has been read."""
    thread: int = field(default_factory=threading.get_ident)
    """The thread that runs the tests."""

    def take(self) -> list["Result"]:
        """Remove and return the results. Other threads' results come last, sorted so that timing has no effect."""
        others = sorted(self.from_threads, key=lambda r: (r.input_digest or "", r.output_digest or "", r.outcome))
        taken, self.in_order, self.from_threads = self.in_order + others, [], []
        read, self.read = self.read, set()
        return [replace(result, was_read=True) if id(result) in read and not result.ok else result for result in taken]


inboxes: list[Inbox] = []
"""The inbox of each pytest run in this process. Where runs are nested, the innermost is last."""


def policy_of_the_run() -> "Policy":
    """Return what `--jit-no-caveats` and `--jit-allow` ask for, or the default policy outside pytest."""
    from jitconform.model.policy import Policy

    return Policy(inboxes[-1].strict, inboxes[-1].allow) if inboxes else Policy()


def recorded(result: "Result") -> "Result":
    """Give a cell's result to the pytest run, if there is one, and return it."""
    if inboxes:
        inbox = inboxes[-1]
        (inbox.in_order if threading.get_ident() == inbox.thread else inbox.from_threads).append(result)
    return result


def note_as_read(results: "Sequence[Result]") -> None:
    """Tell the pytest run that the test has seen these results, so that a failure among them is not overlooked."""
    if inboxes:
        inboxes[-1].read.update(map(id, results))
