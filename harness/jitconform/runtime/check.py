"""One `set_error_if` call as plain data, and the exception that it becomes."""

import sys
from dataclasses import dataclass
from types import FrameType, FunctionType, TracebackType
from typing import Self


class RuntimeCheckError(ValueError):
    """A predicate given to `set_error_if` was true."""


@dataclass(frozen=True)
class CallSite:
    """A line of source. A real frame would keep its locals alive, and with them a whole trace."""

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
        # With no instruction to point at, printers trust the line and underline no columns.
        return TracebackType(None, frame, tb_lasti=-1, tb_lineno=self.line)


@dataclass(frozen=True)
class Check:
    """What a failed check says, and where it was written."""

    message: str
    site: CallSite

    def as_error(self) -> RuntimeCheckError:
        return RuntimeCheckError(self.message).with_traceback(self.site.as_traceback())


def _own_frame() -> FrameType:
    return sys._getframe()
