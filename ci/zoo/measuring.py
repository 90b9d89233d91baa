"""What a command and all of its descendants cost."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_INTERVAL = 0.25
"""Seconds between samples. A process that is killed loses at most this much of its time on each core."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    """Of CPU time."""
    gigabytes: float
    """The peak of the sum of the processes' proportional set sizes, in which a shared page counts once."""

    def followed_by(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, max(self.gigabytes, other.gigabytes))


def run_python(arguments: Sequence[str | Path], log: Path, **variables: str) -> tuple[int, Cost]:
    """Run Python in the log's folder, with this package on its path. Returns its exit status and its cost."""
    path = os.pathsep.join(filter(None, (str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": path, "KERAS_BACKEND": "tensorflow"} | variables
    seconds: dict[psutil.Process, float] = {}
    peak = highest = 0
    with log.open("w") as stream:
        command = [sys.executable, *map(str, arguments)]
        root = psutil.Popen(command, cwd=log.parent, env=environment, stdout=stream, stderr=subprocess.STDOUT)
        # Workers are killed and not waited for, so their time never reaches `getrusage`.
        while root.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                family = root, *root.children(recursive=True)
                seconds |= {each: sum(each.cpu_times()[:2]) for each in family}
                # Finding the shared pages takes a tenth of a second, so that is done only at a new height.
                if (resident := sum(each.memory_info().rss for each in family)) > 1.01 * highest:
                    peak, highest = max(peak, sum(each.memory_full_info().pss for each in family)), resident
            with suppress(psutil.TimeoutExpired):
                root.wait(_INTERVAL)
    return root.returncode, Cost(sum(seconds.values()), peak / 1e9)
