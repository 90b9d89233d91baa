"""What a case can say about its own verdict: an error that it expects, or a tolerance."""

import re
from math import isfinite

from jitconform.model.case import ExpectedError, Tolerance
from jitconform.model.errors import CaseError
from jitconform.model.run import Phase

_REFUSING_PHASES = (Phase.TRACE, Phase.LOWER, Phase.COMPILE)


def refused(
    error: str | type[BaseException], *, phase: str | None = None, match: str = "", runs_eagerly: bool = True
) -> ExpectedError:
    """Expect the compiler to refuse the function.

    Args:
        error: The exception's class or a base class, or its name, which needs no import.
        phase: "trace", "lower" or "compile"; by default any of them.
        match: A regular expression to search the message for.
        runs_eagerly: Whether the function must run without the compiler, which proves who refused.
    """
    if phase is not None and phase not in _REFUSING_PHASES:
        raise CaseError(f"refused: phase is one of {', '.join(_REFUSING_PHASES)}, not {phase!r}")
    return ExpectedError(_class_name(error), Phase(phase) if phase else None, _pattern(match), runs_eagerly)


def raises(error: str | type[BaseException], *, match: str = "") -> ExpectedError:
    """Expect the function to compile, and then to raise on these inputs. The arguments are as for `refused`."""
    return ExpectedError(_class_name(error), Phase.RUN, _pattern(match))


def tolerance(*, rtol: float = 0.0, atol: float = 0.0, reason: str = "") -> Tolerance:
    """Allow each element `atol + rtol * |right|` in place of the oracle's budget. `reason` is required."""
    if not reason.strip():
        raise CaseError("tolerance: give a reason, so that a reader can tell it from a hidden fault")
    if not all(isfinite(bound) and bound >= 0 for bound in (rtol, atol)):
        raise CaseError(f"tolerance: rtol and atol must be finite and not negative, not {rtol} and {atol}")
    return Tolerance(rtol, atol, reason)


def _class_name(error: object) -> str:
    if isinstance(error, type) and issubclass(error, BaseException):
        return error.__name__
    if isinstance(error, str) and error.rpartition(".")[2].isidentifier():
        return error.rpartition(".")[2]
    raise CaseError(f"expected an exception class or its name, not {error!r}")


def _pattern(match: str) -> str:
    try:
        return re.compile(match).pattern
    except re.error as error:
        raise CaseError(f"match={match!r} is not a regular expression: {error}") from None
