"""Classify a failure by the harm that it does to a user, so that reports can put the worst first."""

from collections.abc import Iterable
from enum import IntEnum, auto

from jitconform.model.faults import Blame, Fault, Kind
from jitconform.model.result import DEATHS, Outcome, Result


class Harm(IntEnum):
    """The kinds of harm, the worst first. A silent fault comes before one that a user would notice."""

    CRASH = auto()
    MISCOMPILE = auto()
    WRONG = auto()
    NON_FINITE = auto()
    EXCEPTION = auto()
    DIGITS = auto()
    UNKNOWN = auto()
    """The result has no verdict, or its wrong elements cannot be divided among its known faults."""


WORDS = {
    Harm.CRASH: "a crash or a hang",
    Harm.MISCOMPILE: "a silently wrong result that is right eagerly",
    Harm.WRONG: "a silently wrong result",
    Harm.NON_FINITE: "a NaN or an infinity, invented or lost",
    Harm.EXCEPTION: "an exception or a refusal",
    Harm.DIGITS: "lost digits",
}
GROSS_ERROR = 0.1
"""A value whose `Fault.error` is at least this is wrong. A value with a smaller error has only lost digits."""

_BY_KIND = {
    **dict.fromkeys((Kind.NAN_DROPPED, Kind.NAN_INVENTED, Kind.INFINITY), Harm.NON_FINITE),
    **dict.fromkeys((Kind.ERROR_INVENTED, Kind.WRONG_ERROR), Harm.EXCEPTION),
    Kind.ZERO_SIGN: Harm.DIGITS,
}


def worst_harm(results: Iterable[Result]) -> Harm:
    return min(map(harm, results), default=Harm.UNKNOWN)


def harm(result: Result) -> Harm:
    if result.outcome in DEATHS:
        return Harm.CRASH
    if result.outcome is Outcome.UNSUPPORTED:
        return Harm.EXCEPTION
    return min((harm_of_fault(fault, result) for fault in result.faults), default=Harm.UNKNOWN)


def harm_of_fault(fault: Fault, result: Result) -> Harm:
    """Return the harm of one of the result's faults."""
    if fault.kind is Kind.INACCURATE and fault.error is not None and fault.error < GROSS_ERROR:
        return Harm.DIGITS
    is_right_eagerly = (fault.blame or result.blame) in (Blame.COMPILATION, Blame.TRACING)
    return _BY_KIND.get(fault.kind, Harm.MISCOMPILE if is_right_eagerly else Harm.WRONG)
