"""The picture of the report in the README."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from jitconform.reports import html
from jitconform.reports.results_file import RunRecord

_SHOWN = {"view": "faults", "cell": "ops::sinh[values-jax-cpu-float32]"}


def take(record: RunRecord, picture: Path) -> None:
    if not (chromium := shutil.which("chromium")):
        raise SystemExit("The screenshot needs chromium on PATH.")
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder, "report.html")
        html.write(report, record)
        page = playwright.chromium.launch(executable_path=chromium, timeout=0).new_page(
            viewport={"width": 1400, "height": 760}
        )
        page.set_default_timeout(0)
        page.goto(f"{report.as_uri()}#{urlencode(_SHOWN)}")
        if not page.locator(".plot").count():
            raise SystemExit(f"The screenshot needs a run that has {_SHOWN['cell']}, with its profile.")
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=picture)
