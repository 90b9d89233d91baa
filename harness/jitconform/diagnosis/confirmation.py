"""Running a reproduction script as a user would, to confirm that it fails as the cell does."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from jitconform.diagnosis.scripts.assertions import DUE, parsed
from jitconform.diagnosis.symptom import worst_kind
from jitconform.model import wording
from jitconform.model.faults import Kind
from jitconform.model.result import Outcome, Result
from jitconform.worker.output import Output
from jitconform.worker.pool import ending

_START_SECONDS = 60
"""The time allowed for importing the framework, which a cell's time limit does not cover."""
_EXCEPTION = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception|Exit)\w*)(?::|$)", re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last)"


@dataclass(frozen=True)
class ScriptRun:
    """How a script ended."""

    code: int | None
    """The exit code, or None if the script timed out."""
    stdout: str = ""
    stderr: str = ""

    @classmethod
    def of(cls, script: Path, timeout: float) -> Self:
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-u", script.name],
                cwd=script.parent,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=timeout + _START_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return cls(None)
        return cls(done.returncode, done.stdout, done.stderr)

    @property
    def log(self) -> str:
        """The script's stdout, then its last exception or last lines of stderr. The frameworks' logging is left out."""
        if self.code is None:
            return "(it does not finish)"
        if not (raised := self._raised):
            end = f"{Output('', self.stderr).last_words}\n({ending(self.code)})".strip()
            return f"{self.stdout}{end}"
        lines = raised.string[raised.start() :].partition("\n\n------")[0].strip().splitlines()
        return self.stdout + "\n".join(line[:400] for line in lines[:20])

    def shows(self, result: Result, *, is_whole: bool = False) -> bool:
        """Return whether the script failed as `result` did. `is_whole` says that the script reruns the cell itself."""
        if result.outcome is Outcome.TIMED_OUT or self.code is None:
            return result.outcome is Outcome.TIMED_OUT and self.code is None
        if result.outcome is Outcome.CRASHED:
            return ending(self.code) == result.error
        if is_whole:
            return f"AssertionError: {wording.ending(result)}" in self.stderr
        error, kind = self.error, worst_kind(result.faults)
        if kind in (Kind.ERROR_DROPPED, Kind.NOT_REFUSED):
            return error == "AssertionError" and DUE in self.log
        if not (result.worst or kind in (Kind.SHAPE, Kind.DTYPE)):
            # The eager call comes first, and must not be what raised.
            return error == result.error and "eager =" not in self.stderr.rpartition(_TRACEBACK)[2]
        printed = re.search(r"^compiled: (.*)", self.stdout, re.MULTILINE)
        if error != "AssertionError" or not printed:
            return False
        return not result.worst or _alike(parsed(printed[1]), parsed(result.worst.compiled))

    @property
    def error(self) -> str | None:
        """The name of the exception class that ended the script, if any."""
        return self._raised[1] if self._raised else None

    @property
    def _raised(self) -> re.Match[str] | None:
        _, has_traceback, last = self.stderr.rpartition(_TRACEBACK)
        return _EXCEPTION.search(last) if has_traceback and self.code == 1 else None


def _alike(printed: complex | str, recorded: complex | str) -> bool:
    if isinstance(printed, str) or isinstance(recorded, str):
        return printed == recorded
    # A `Result` records a 16-bit value with only five digits.
    return bool(np.isclose(complex(printed), complex(recorded), rtol=1e-4, atol=0, equal_nan=True))
