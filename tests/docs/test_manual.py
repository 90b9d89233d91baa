"""The manual's examples run and print what it shows, its links lead somewhere, and its lists are those of the code."""

import doctest
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import jitconform as jc
from jitconform.api.building import Options
from jitconform.model.gaps import Caveat
from jitconform.oracle.rules import RULES

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
WITH_EXAMPLES = [
    page for page in PAGES if page.parent.name != "reference" and page.stem not in ("contributing", "figures")
]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NUMBER = r"(?<![\w:.])-?\d[\d,]*(\.\d+)*(e[-+]\d+)?(?![\w-])"


def text_of(page):
    return page.read_text(encoding="utf-8")


def printed(command, folder):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "200"}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def is_shown(line, output):
    """`...` stands for anything. A number with a point or an exponent stands for any, since machines differ."""
    pattern = re.sub(NUMBER, lambda number: "\0" if re.search("[.e]", number[0]) else number[0], " ".join(line.split()))
    pattern = re.escape(pattern).replace(r"\.\.\.", ".*").replace("\0", r"\S+")
    return bool(re.search(pattern, " ".join(output.split())))


def run_examples(text, folder):
    """A block that starts with a file's name is saved. Other Python is run, and a `text` block is what it printed."""
    output = ""
    for language, block in BLOCK.findall(text):
        shown = []
        if name := re.match(r"# (\w+\.(py|toml))\n", block):
            (folder / name[1]).write_text(block)
        elif language == "python":
            (folder / "example.py").write_text(block)
            output = printed("python example.py", folder)
        elif language == "text":
            shown = [(line, output) for line in block.splitlines()]
        elif language == "console":
            for command, *lines in map(str.splitlines, re.split(r"(?m)^\$ ", block)[1:]):
                output = printed(command, folder)
                shown += [(line, output) for line in lines]
        elif language == "sh":
            assert all(
                (ROOT / line.split()[0]).match("ci/*") and (ROOT / line.split()[0]).exists()
                for line in block.splitlines()
            )
        for line, whole in shown:
            assert is_shown(line, whole), f"{line}\nis not in\n{whole}"


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_print_what_the_page_shows(page, tmp_path):
    run_examples(text_of(page), tmp_path)


def test_the_script_of_unreported_faults_prints_each_answer():
    assert len(printed("python unreported.py", DOCS).splitlines()) >= text_of(DOCS / "unreported.py").count("print(")


@pytest.mark.parametrize("page", ["```console\n$ echo 2 passed\n3 passed\n```", "```python\nprint(unknown)\n```"])
def test_a_wrong_example_is_noticed(page, tmp_path):
    with pytest.raises(AssertionError):
        run_examples(page, tmp_path)


def broken_links(text, page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", text)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", text_of(target))) if anchor and target.exists() else ()
        if not target.exists() or (
            anchor and anchor not in (re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings)
        ):
            yield f"{page.name}: {link}"


def test_every_link_leads_somewhere():
    assert [link for page in PAGES for link in broken_links(text_of(page), page)] == []
    assert len(list(broken_links("[a](gone.md) [b](README.md#gone) [c](README.md#the-manual)", PAGES[0]))) == 2


def test_the_generated_pages_are_up_to_date():
    pages = import_module("documents.reference").pages()
    assert [page.name for page, text in pages.items() if text_of(page) != text] == [], "run ci/docs"


def test_every_argument_rule_and_caveat_is_described():
    assert set(Options.__annotations__) <= set(re.findall(r"(?m)^ +(\w+): ", jc.check.__doc__))
    assert all(f"| `{name}` |" in text_of(DOCS / "reference/oracle.md") for name in RULES)
    assert all(f"| `{name}` |" in text_of(DOCS / "concepts.md") for name in Caveat)


def test_the_example_in_the_help_of_check_runs():
    example = doctest.DocTestParser().get_doctest(jc.check.__doc__, {}, "check", None, None)
    assert doctest.DocTestRunner().run(example) == (0, 2)
