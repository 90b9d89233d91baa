"""Places in the user's code."""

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
"""Every function under test is called from there, so the frames beyond are not the function's."""
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}{sep}"
_LONGEST_LINE = 200
_INSTALLED = f"-packages{sep}"


@dataclass(frozen=True)
class Place:
    file: str
    """In a results file, one outside the working folder keeps only its name."""
    line: int
    scope: str = ""
    """The layer or name scope, such as `encoder/block_3`, where there is one."""
    backward: bool = False
    """Whether the step belongs to the derivative of that line."""
    in_library: bool = False
    """No frame is the user's own, so this is an installed package's line."""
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
        """Return None unless it has a line or a layer. A SavedModel keeps its layers' names, and no lines."""
        return self if self.file or self.scope else None

    def inside(self, call: "Place | None") -> "Place":
        """The place in a function or a loop's body that was called at `call`. A user's line outranks a library's."""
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


def among(frames: Iterable[tuple[str, int]], framework: str) -> Place:
    """The user's innermost line, or failing that a library's. The place has no file if there is neither.

    `frames` start with the innermost, and `framework` is the folder of the one that traced them.
    """
    found = Place("", 0)
    for file, line in frames:
        if file.startswith(_CHECKS):
            break
        if file.startswith((framework, _HARNESS, "<frozen")) or "__autograph_generated" in file:
            continue
        if _INSTALLED not in file and not file.startswith(_STANDARD_LIBRARY):
            own = Place(file.removeprefix(f"{Path.cwd()}{sep}"), line)
            if not found.file or found.in_library:
                found = own
            elif own != found:
                return replace(found, caller=str(own))
        elif _INSTALLED in file and not found.file:
            found = Place(file.rpartition(_INSTALLED)[2], line, in_library=True)
    return found
