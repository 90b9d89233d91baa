"""The numbers that stand for checks inside compiled code."""

import threading

from jitconform.runtime.check import Check

NO_ERROR = 0

_lock = threading.Lock()
_codes: dict[Check, int] = {}
_checks: dict[int, Check] = {}


def encode(check: Check) -> int:
    """A positive number, the same for equal checks, so that tracing a function again stores nothing."""
    with _lock:
        code = _codes.setdefault(check, len(_codes) + 1)
        _checks.setdefault(code, check)
    return code


def decode(code: int) -> Check | None:
    return None if code == NO_ERROR else _checks[code]
