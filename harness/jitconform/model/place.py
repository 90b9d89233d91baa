"""Source locations in the user's code. A `Place` is a file and a line, with the layer or name scope if known."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from os import sep
from pathlib import Path
from traceback import walk_stack
from types import FrameType

_HARNESS = f"{Path(__file__).parents[1]}{sep}"
_CHECKS = f"{_HARNESS}checks{sep}"
"""Every function under test is called from this folder, so frames further out do not belong to the function."""
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}{sep}"
_LONGEST_LINE = 200
_INSTALLED = f"-packages{sep}"


@dataclass(frozen=True)
class Place:
    file: str
    """A results file keeps only the name of a file outside the working folder."""
    line: int
    scope: str = ""
    """The layer or name scope, such as `encoder/block_3`, where there is one."""
    backward: bool = False
    """True if the step belongs to that line's derivative."""
    in_library: bool = False
    """True if no frame is the user's, so this is a library's line."""
    caller: str = ""
    """The user's line that called this one, as `file:line`, where there is one."""
    source: tuple[str, ...] = field(default=(), compare=False)
    """In a result, the text of the user's line, with two lines on either side."""

    def with_source(self) -> "Place":
        lines = (linecache.getline(os.path.abspath(self.file), self.line + offset) for offset in range(-2, 3))
        source = () if self.in_library else tuple(line.rstrip()[:_LONGEST_LINE] for line in lines)
        return replace(self, source=source) if any(source) else self

    def __str__(self) -> str:
        parts = (f"{self.file}:{self.line}" * bool(self.file), self.scope)
        return " in ".join(filter(None, parts)) + ", backward" * self.backward

    def if_known(self) -> "Place | None":
        """Return this location, or None if it has no line and no layer. A SavedModel has layers' names only."""
        return self if self.file or self.scope else None

    def inside(self, call: "Place | None") -> "Place":
        """Combine this location, inside a function or a loop's body, with `call`, the location that called it.

        A line of the user's is preferred to a library's.
        """
        if call is None:
            return self
        line = self if self.file and (not self.in_library or call.in_library or not call.file) else call
        scope = self.scope if self.scope.startswith(call.scope) else "/".join(filter(None, (call.scope, self.scope)))
        if line is self and not self.caller and call.file and not call.in_library and call.line != self.line:
            line = replace(line, caller=f"{call.file}:{call.line}")
        return replace(line, scope=scope, backward=self.backward or call.backward)


_fixed: ContextVar[tuple[Place | None] | None] = ContextVar("place", default=None)


@contextmanager
def placed_at(place: Place | None) -> Iterator[None]:
    """Make `caller` return `place` in this scope, so that a replayed or differentiated step keeps its line."""
    token = _fixed.set((place,))
    try:
        yield
    finally:
        _fixed.reset(token)


def caller(outermost: FrameType | None) -> Place | None:
    """Return the innermost line outside the harness, among the frames that `outermost` has called."""
    return fixed[0] if (fixed := _fixed.get()) else _innermost(walk_stack(sys._getframe()), outermost)


def _innermost(frames: Iterable[tuple[FrameType, int]], outermost: FrameType | None) -> Place | None:
    for frame, line in frames:
        if frame is outermost:
            break
        if not frame.f_code.co_filename.startswith(_HARNESS):
            return Place(frame.f_code.co_filename, line)
    return None


def among(frames: Iterable[tuple[str, int]], framework: str) -> Place:
    """Return the user's innermost line, or else a library's. If there is neither, the location's `file` is empty.

    `frames` start with the innermost. `framework` is the folder of the framework that traced them.
    """
    innermost = Place("", 0)
    for file, line in frames:
        if file.startswith(_CHECKS):
            break
        if file.startswith((framework, _HARNESS, "<frozen")) or "__autograph_generated" in file:
            continue
        if _INSTALLED not in file and not file.startswith(_STANDARD_LIBRARY):
            users_line = Place(file.removeprefix(f"{Path.cwd()}{sep}"), line)
            if not innermost.file or innermost.in_library:
                innermost = users_line
            elif users_line != innermost:
                return replace(innermost, caller=str(users_line))
        elif _INSTALLED in file and not innermost.file:
            innermost = Place(file.rpartition(_INSTALLED)[2], line, in_library=True)
    return innermost
