"""Names and messages in Markdown and on a terminal, whatever they contain."""

import pytest
from made_up import MARKUP, cell, raising, run, wrong
from markdown_it import MarkdownIt

from jitconform.reports.environment import KnownFault

SHOWN = MARKUP.replace("\x1b", "\\x1b")
NAMED = {"suite": MARKUP.replace("/", ""), "family": None}
BEFORE = run(cell(MARKUP, "tf", **NAMED), cell(MARKUP, **NAMED), cell("max", "tf"), cell("max"))
AFTER = run(
    *(cell(MARKUP, "tf", **NAMED), raising(MARKUP, message=f"{MARKUP}\n\n# and more", **NAMED)),
    *(wrong("max", "tf", known=("odd",)), cell("max")),
    ledger=(KnownFault("odd", MARKUP, "javascript:alert(1)"),),
    versions={"tensorflow": MARKUP},
)
COMMANDS = {"compare": [AFTER], "diff": [BEFORE, AFTER], "report": [AFTER]}


def inline_tokens(markdown):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    return [child for token in tokens for child in token.children or ()]


@pytest.mark.parametrize("name", COMMANDS)
def test_in_markdown(command, name):
    tokens = inline_tokens(command(name, *COMMANDS[name], "--markdown").output)
    assert any(token.content.endswith(f"{SHOWN} # and more") for token in tokens)
    assert {token.content for token in tokens if token.type == "html_inline"} <= {"<br>"}
    assert {token.type for token in tokens} <= {"text", "html_inline", "strong_open", "strong_close"}


def test_markdown_leaves_plain_names_alone_and_links_upstream(command):
    record = run(wrong("log_softmax", "tf", known=("loses-nan",)), cell("log_softmax"))
    row = "| 1 | log_softmax (float32) | loses-nan: 2.0, not nan, at x = 0.5<br>It compares and selects. "
    assert f"{row}[Upstream](https://example.org/issues/1) |\n" in command("compare", record, "--markdown").output


@pytest.mark.parametrize("name", ["compare", "diff"])
def test_on_a_terminal(command, name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "600")
    output = command(name, *COMMANDS[name]).output
    assert f"{SHOWN} # and more" in output and "\x1b" not in output
