"""The page of a checked model. It draws the model's summary, and has no script."""

import re
from importlib.resources import files
from math import ceil, floor, log10

import jinja2

from jitconform.model.wording import visible
from jitconform.reports.models.summary import LayerChart, ModelSummary

_MOST_TICKS = 4
_IN_BACKTICKS = re.compile("`([^`]+)`")
_MUST_NOT_WRAP = re.compile(r"(\de-\d|--\w)")
"""A browser would break a line after these hyphens, in a number such as 6e-06 or an option such as --custom."""


class _Axis:
    """A logarithmic axis that holds all the errors and budgets of a chart."""

    def __init__(self, chart: LayerChart) -> None:
        powers = [log10(x) for row in chart.rows for x in (row.measured.error, row.measured.budget) if x] or [-7]
        self._low = floor(min(powers)) - 1
        self._step = ceil((ceil(max(powers)) - self._low) / _MOST_TICKS)
        self.intervals = ceil((ceil(max(powers)) - self._low) / self._step)

    @property
    def ticks(self) -> list[float]:
        return [10.0 ** (self._low + at * self._step) for at in range(self.intervals + 1)]

    def percent(self, value: float) -> float:
        return round(100 * (log10(value) - self._low) / (self._step * self.intervals), 1) if value else 0


def text_of(summary: ModelSummary) -> str:
    templates = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["visible"] = visible
    templates.filters["split_at_backticks"] = _IN_BACKTICKS.split
    templates.filters["split_at_hyphens"] = _MUST_NOT_WRAP.split
    names = "model_page.html.jinja", "theme.css", "model_page.css"
    page, theme, styles = ((files(__package__) / name).read_text("utf-8") for name in names)
    return templates.from_string(page).render(summary=summary, styles=theme + styles, axis_of=_Axis)
