"""Checking each pair of `solvers.py` with default options."""

import inspect
import re
import warnings
from dataclasses import dataclass

import jitconform as jc

from .solvers import PAIRS


@dataclass(frozen=True)
class Verdict:
    is_caught: bool
    lines_off: int | None
    """How far after the faulty line the nearest line is that the report names. None if it names no later one."""
    twin_passes: bool
    text: str


def score(name: str) -> Verdict:
    source, first = inspect.getsourcelines(PAIRS[name])
    faulty = first + next(n for n, line in enumerate(source) if line.rstrip().endswith("# fault"))
    with warnings.catch_warnings(action="ignore"):
        fault, twin = (jc.check(**PAIRS[name](bug)) for bug in (True, False))
    named = (int(line) - faulty for line in re.findall(r"solvers\.py:(\d+)", str(fault)))
    is_caught = any(result.outcome == "diverges" for result in fault.results)
    return Verdict(is_caught, min((n for n in named if n >= 0), default=None), twin.ok, str(fault if twin.ok else twin))
