"""Write the reference pages and the schema; and from a whole run, the screenshot."""

import argparse
from pathlib import Path

from documents import reference, screenshot
from documents.schema import schema
from jitconform.model.errors import InputError
from jitconform.reports import results_file

DOCS = Path(__file__).parents[2] / "docs"

parser = argparse.ArgumentParser(prog="ci/docs", description=__doc__)
parser.add_argument("results", nargs="?", type=Path, help="of ci/conformance --jit-json, under both frameworks")
options = parser.parse_args()
try:
    record = options.results and results_file.read(options.results)
except InputError as error:
    parser.error(str(error))

(DOCS / "results.schema.json").write_text(schema())
for page, text in reference.pages().items():
    page.write_text(text, encoding="utf-8")
if record:
    screenshot.take(record, DOCS / "report.png")
