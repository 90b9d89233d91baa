"""The manual's lists are those of the code."""

import re
from importlib import import_module
from pathlib import Path

from jitconform.api.building import Options
from jitconform.model.case import Caveat
from jitconform.oracle.rules import RULES

DOCS = Path(__file__).parents[2] / "docs"


def rows(page):
    """Each table row's first cell, with the rest of the row."""
    return dict(re.findall(r"^\| (.+?) \|(.*)$", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE))


def test_every_argument_and_every_rule_has_a_row():
    assert set(Options.__annotations__) <= set(re.findall(r"`(\w+)`", " ".join(rows("writing-cases.md"))))
    assert {f"`{name}`" for name in RULES} <= rows("oracle.md").keys()
    assert all(f"`{name}`" in (DOCS / "caveats.md").read_text(encoding="utf-8") for name in Caveat)


def test_the_list_of_ops_is_the_generated_one():
    assert (DOCS / "ops.md").read_text(encoding="utf-8") == import_module("documents.ops").page(), "run ci/docs"
