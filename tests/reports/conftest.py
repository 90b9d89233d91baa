import re
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from jitconform import cli
from jitconform.reports import html, results_file

PATIENCE = 60_000
"""The time limit in milliseconds. It only bounds a hang."""


@dataclass(frozen=True)
class Answer:
    status: int
    output: str
    complaint: str

    @property
    def sections(self):
        """Return the lines under each heading, with bars between their columns."""
        found = {}
        for line in self.output.splitlines():
            if heading := re.match(r"(\w[^:]*): [\d,]+ cells?\b", line):
                lines = found[heading[1]] = []
            elif line.startswith(" "):
                lines.append(re.sub(" {2,}", " | ", line.strip()))
        return found


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Run `jitconform` in this process, on a wide screen. A run among the arguments is written to a file first."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("LINES", "40")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    numbers = count()

    def word(argument):
        if isinstance(argument, results_file.RunRecord):
            results_file.write(path := tmp_path / f"run{next(numbers)}.json", argument)
            return str(path)
        return str(argument)

    def call(*arguments):
        words = list(map(word, arguments))
        capsys.readouterr()
        return Answer(cli.main(words), *capsys.readouterr())

    return call


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, timeout=PATIENCE)


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_page(offline=True)
    tab.set_default_timeout(PATIENCE)
    return tab


@pytest.fixture
def opened(tab, tmp_path):
    """Open a run's page, or a file that a run wrote. Fail if it throws, opens a dialog or fetches anything."""
    report, troubles = tmp_path / "report.html", []
    listeners = {
        "pageerror": lambda error: troubles.append(error),
        "dialog": lambda dialog: (troubles.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.url.startswith(report.as_uri()) or troubles.append(request.url),
    }

    def open_at(record, width=1400, **state):
        shutil.copy(record, report) if isinstance(record, Path) else html.write(report, record)
        tab.set_viewport_size({"width": width, "height": 900})
        tab.goto("about:blank")  # Or a second page at the same address would not be loaded.
        tab.goto(f"{report.as_uri()}#{urlencode(state)}")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_at
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert troubles == []
