"""What a worker prints. It goes to files, so that compiled code's output is caught and a crash loses none."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_LAST_LINES = 5
_MOST_BYTES = 1_000_000
_STACK_DUMPS = ("Fatal Python error", "*** Check failure stack trace")
_OWN_FRAMES = re.compile(
    r'^(  File "(<string>|.*/(_pytest|pluggy|jitconform)/.*)", line \d+ in |Extension modules: ).*\n?', re.MULTILINE
)


@dataclass(frozen=True)
class Output:
    stdout: str = ""
    stderr: str = ""

    @property
    def last_words(self) -> str:
        """The last lines of stderr before any stack dump, which say why a process died. Each starts with a newline."""
        text = self.stderr
        for dump in _STACK_DUMPS:
            text = text.partition(dump)[0]
        return "".join(f"\n{line[:300]}" for line in text.strip().splitlines()[-_LAST_LINES:])


def without_own_frames(stack: str) -> str:
    return _OWN_FRAMES.sub("", stack)


class Capture:
    """The two files that a worker writes to."""

    def __init__(self, folder: Path) -> None:
        # In append mode, so that the worker's writes follow a truncation.
        self.files = tuple((folder / name).open("a+b", buffering=0) for name in ("stdout", "stderr"))

    def take(self) -> Output:
        """What was printed since the last call."""
        stdout, stderr = map(_drain, self.files)
        before, fatal, stack = stderr.partition(_STACK_DUMPS[0])
        return Output(stdout, before + fatal + without_own_frames(stack))

    def close(self) -> None:
        for file in self.files:
            file.close()


def _drain(file: BinaryIO) -> str:
    """Return the end of the file, and empty it. A loop that prints until it times out can write gigabytes."""
    if not (size := file.seek(0, os.SEEK_END)):
        return ""
    skipped = file.seek(max(size - _MOST_BYTES, 0))
    text = file.read(_MOST_BYTES).decode(errors="replace")
    file.truncate(0)
    return f"[{skipped:,} earlier bytes are left out]\n{text}" if skipped else text
