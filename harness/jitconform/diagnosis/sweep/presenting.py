"""A sweep's tallies in words, and as a plot of the largest error against the input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from math import ceil, log2
from typing import Any

import jinja2
import numpy as np

from jitconform.backends import FRAMEWORKS, version
from jitconform.diagnosis.scripts.literals import number
from jitconform.diagnosis.sweep.judging import Sweep
from jitconform.diagnosis.sweep.tally import Bin, Sighting, Tally
from jitconform.model import dtypes
from jitconform.model.wording import figure

_WIDTH, _LEFT, _RIGHT, _HEIGHT = 900, 70, 870, 160
_FLOOR = 0.5
"""The plot starts at the error of a correctly rounded result."""


def name_of(framework: str) -> str:
    return f"{FRAMEWORKS[framework].title} {version(FRAMEWORKS[framework].module)}"


def lines(sweep: Sweep, tally: Tally) -> Iterator[str]:
    stretches = list(tally.stretches(sweep.size // sweep.bin_size // 2))
    wrong = sum(stretch.count for stretch in stretches)
    verdict = f"{wrong:,} of {tally.judged:,} inputs are over" if wrong else f"all {tally.judged:,} inputs are within"
    yield f"{verdict} budget"
    if worst := tally.worst:
        yield f"worst error: {_words(worst)}"
    elif not wrong:
        yield "every result is exact or correctly rounded" + ", but for those below" * bool(tally.excused)
    for stretch in stretches:
        low, high = sorted((stretch.first, stretch.last))
        kinds = ", ".join(sorted(stretch.kinds)) + (f", up to {figure(stretch.ulp)} ULP" if stretch.ulp else "")
        yield f"over budget from {_text(low)} to {_text(high)}: {stretch.count:,} inputs ({kinds})"
    if tally.excused:
        yield f"{tally.excused:,} results differ where the answer is unspecified, such as for subnormals"


@dataclass(frozen=True)
class _Bar:
    x: float
    y: float
    budget: float | None
    is_wrong: bool
    words: str


@dataclass(frozen=True)
class _Panel:
    name: str
    levels: list[tuple[float, str]]
    bars: list[_Bar]


def plot(sweep: Sweep, tallies: Mapping[str, Tally]) -> str:
    """Return an SVG with a bar for each sign and exponent, from the most negative inputs to the most positive."""
    count = sweep.size // sweep.bin_size
    with np.errstate(all="ignore"):
        firsts = [sweep.inputs(index * sweep.bin_size, 1)[0] for index in range(count)]
        order = sorted(range(count), key=lambda index: (float(firsts[index]), -index))
    step, worst = (_RIGHT - _LEFT) / count, max((t.worst.ulp for t in tallies.values() if t.worst), default=0)
    octaves = 4 * ceil(log2(max(worst, 8) / _FLOOR) / 4)

    def height(ulp: float) -> float:
        return round(_HEIGHT * (1 - min(log2(max(ulp, _FLOOR) / _FLOOR) / octaves, 1)), 1)

    def bar(position: int, index: int, summary: Bin) -> _Bar:
        words = _words(summary.worst) if summary.worst else f"from {_text(firsts[index])}: at most {_FLOOR} ULP"
        budget = height(summary.worst.budget) if summary.worst and summary.worst.budget is not None else None
        x, y = round(_LEFT + position * step, 2), height(summary.worst.ulp if summary.worst else 0)
        return _Bar(
            x, y, budget, bool(summary.wrong), words + (f"; {summary.wrong.count:,} over" if summary.wrong else "")
        )

    levels = [(height(ulp), figure(ulp)) for ulp in (_FLOOR * 2 ** (octaves * n // 4) for n in range(5))]
    panels = [
        _Panel(name_of(name), levels, [bar(p, i, tally.bins[i]) for p, i in enumerate(order) if i in tally.bins])
        for name, tally in tallies.items()
    ]
    positions = [position - (position > count // 2) for position in range(0, count + 1, count // 8)]
    ticks = [(_LEFT + position * step, f"{float(firsts[order[position]]) + 0:.3g}") for position in positions]
    template = jinja2.Template(files(__package__).joinpath("plot.svg.jinja").read_text("utf-8"), autoescape=True)
    frame = {"width": _WIDTH, "left": _LEFT, "right": _RIGHT, "height": _HEIGHT, "step": round(step, 2)}
    return str(template.render(title=f"{sweep.op} on every {sweep.dtype}", panels=panels, ticks=ticks, **frame))


def _words(worst: Sighting) -> str:
    budget = "" if worst.budget is None else f" (budget {figure(worst.budget)})"
    right = f"{float(worst.right):.{dtypes.bits(worst.got.dtype) // 4 + 2}g}"
    return f"{figure(worst.ulp)} ULP{budget} at {_text(worst.x)}: compiled {_text(worst.got)}, right {right}"


def _text(value: Any) -> str:
    return number(value).replace("np.", "")
