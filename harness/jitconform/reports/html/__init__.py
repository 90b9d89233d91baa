"""The report: one page that holds its data, its styles and its scripts, and asks the network for nothing."""

import json
from importlib.resources import files
from pathlib import Path

import jinja2

from jitconform.reports.atomic import replace_text
from jitconform.reports.html.data import page_data
from jitconform.reports.results_file import RunRecord
from jitconform.reports.scoreboard import scoreboard

_SCRIPTS = ("cells.js", "elements.js", "matrix.js", "tables.js", "plot.js", "detail.js", "page.js")


def write(path: Path, record: RunRecord) -> None:
    record = record.readable()
    # With no "<" in it, the data cannot end its element, whatever a message says.
    data = json.dumps(page_data(record), allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    template = jinja2.Template(_source("page.html.jinja"), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = template.render(
        environment=record.environment,
        board=scoreboard(record),
        data=data,
        styles=_source("page.css"),
        script="\n".join(map(_source, _SCRIPTS)),
    )
    replace_text(path, page)


def _source(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")
