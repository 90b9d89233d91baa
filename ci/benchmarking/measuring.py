"""Running a command, and watching what it and its descendants use."""

import os
import re
import resource
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic

import psutil


@dataclass(frozen=True)
class Sample:
    seconds: float
    worker: int
    """Its process id."""
    runner_bytes: int
    maps: int
    pytest_bytes: int


@dataclass(frozen=True)
class Measurement:
    wall: float
    cpu: float
    """User and system time of all processes."""
    output: str
    samples: Sequence[Sample]

    def peaks(self, parts: int) -> list[Sample]:
        """For each equal part of the run, the sample in which the worker was largest."""
        size = len(self.samples) / parts
        spans = (self.samples[round(part * size) : round((part + 1) * size)] for part in range(parts))
        return [max(span, key=lambda sample: sample.runner_bytes) for span in spans if span]

    @property
    def workers(self) -> int:
        return len({sample.worker for sample in self.samples})


def measure(command: Sequence[str | Path], folder: Path, *, watch: bool = False, **variables: str) -> Measurement:
    samples: list[Sample] = []
    cpu, start = _cpu(), monotonic()
    with TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log)
        while watch and process.poll() is None:
            with suppress(psutil.Error, OSError):
                samples += _sampled(psutil.Process(process.pid), monotonic() - start)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        process.wait()
        wall = monotonic() - start
        log.seek(0)
        output = log.read()
    # pytest exits with 1 where a framework has a fault that the ledger lacks, which does not spoil a timing.
    if process.returncode and not (process.returncode == 1 and re.search(r"\d+ failed.* in \d", output)):
        raise SystemExit(f"{' '.join(map(str, command))} ended with status {process.returncode}:\n{output[-3000:]}")
    return Measurement(wall, _cpu() - cpu, output, samples)


def _cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _sampled(parent: psutil.Process, seconds: float) -> list[Sample]:
    own = parent.memory_info().rss
    return [Sample(seconds, child.pid, child.memory_info().rss, _maps(child.pid), own) for child in parent.children()]


def _maps(pid: int) -> int:
    return Path(f"/proc/{pid}/maps").read_bytes().count(b"\n")
