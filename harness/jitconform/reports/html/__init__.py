"""The HTML report: one page that holds its data, its styles and its scripts, and asks the network for nothing."""

from pathlib import Path

from jitconform.reports import outputs
from jitconform.reports.html import model_page, run_page
from jitconform.reports.models.building import summarised
from jitconform.reports.results_file import RunRecord


def text_of(record: RunRecord) -> str:
    return model_page.text_of(summarised(record)) if record.model else run_page.text_of(record)


def write(path: Path, record: RunRecord) -> None:
    outputs.write(path, text_of(record))
