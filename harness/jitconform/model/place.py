"""Places in the user's code."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from os import sep
from pathlib import Path
from traceback import walk_stack
from types import FrameType

_HARNESS = f"{Path(__file__).parents[1]}{sep}"


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    scope: str = ""
    """The layer or name scope, such as `encoder/block_3`, where there is one."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f" in {self.scope}" if self.scope else "")


_fixed: ContextVar[tuple[Place | None] | None] = ContextVar("place", default=None)


@contextmanager
def placed_at(place: Place | None) -> Iterator[None]:
    """A scope in which `caller` returns `place`: a step that is replayed or differentiated keeps its line."""
    token = _fixed.set((place,))
    try:
        yield
    finally:
        _fixed.reset(token)


def caller(outermost: FrameType | None) -> Place | None:
    """The innermost line that is not the harness's own, among the frames that `outermost` has called."""
    return fixed[0] if (fixed := _fixed.get()) else _innermost(walk_stack(sys._getframe()), outermost)


def _innermost(frames: Iterable[tuple[FrameType, int]], outermost: FrameType | None) -> Place | None:
    for frame, line in frames:
        if frame is outermost:
            break
        if not frame.f_code.co_filename.startswith(_HARNESS):
            return Place(frame.f_code.co_filename, line)
    return None
