"""Write the schema and the list of ops; and from a whole run, the page on TF and JAX and the screenshot."""

import argparse
from pathlib import Path

from documents import ops, porting, screenshot
from documents.schema import schema
from jitconform.model.errors import InputError
from jitconform.reports import results_file

DOCS = Path(__file__).parents[2] / "docs"

parser = argparse.ArgumentParser(prog="ci/docs", description=__doc__)
parser.add_argument("results", nargs="?", type=Path, help="of ci/conformance --jit-json, under both frameworks")
parser.add_argument("later", nargs="?", type=Path, help="of a later JAX or TensorFlow, to say what it has fixed")
options = parser.parse_args()
try:
    record, later = (path and results_file.read(path) for path in (options.results, options.later))
except InputError as error:
    parser.error(str(error))

(DOCS / "results.schema.json").write_text(schema())
(DOCS / "ops.md").write_text(ops.page())
if record:
    (DOCS / "tf-and-jax.md").write_text(porting.page(record, later))
    screenshot.take(record, DOCS / "report.png")
