"""Reading ledger files: what an entry means, and the message for each way to get one wrong."""

import json
import re
from math import inf
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitconform.ledger import files
from jitconform.ledger.files import built_in_folder
from jitconform.model.faults import Kind, Span
from jitconform.model.result import Outcome
from jitconform.model.run import Phase

GOOD = {
    "name": '"rough"',
    "cells": '["exp[*]"]',
    "reason": '"It is planted."',
    "outcome": '"diverges"',
    "kind": '"inaccurate"',
    "max_ulp": "8",
}
NOT_DIVERGING = {"kind": None, "max_ulp": None}


def entry(**changes):
    return "[[fault]]\n" + "".join(f"{key} = {value}\n" for key, value in (GOOD | changes).items() if value)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("ledger") / "ours.toml"

    def read(content):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return files.read([file])

    return read


def test_every_key_is_read(read):
    (found,) = read(
        entry(
            reason='"""\nTwo\n  lines."""',
            versions='{ jax = ">=0.10" }',
            upstream='"a link"',
            kind='["inaccurate", "error-dropped"]',
            error='"tf.errors.InvalidArgumentError"',
            phase='"run"',
            message='"words"',
            inputs='[[1, inf], "-inf"]',
        )
    )
    assert (found.name, found.cells, found.reason, found.upstream) == ("rough", ("exp[*]",), "Two lines.", "a link")
    assert (found.outcome, found.kinds) == (Outcome.DIVERGES, (Kind.INACCURATE, Kind.ERROR_DROPPED))
    assert (found.error, found.phase, found.message) == ("InvalidArgumentError", Phase.RUN, "words")
    assert (found.inputs, found.max_ulp, found.versions) == ((Span(1, inf), Span(-inf, -inf)), 8, {"jax": ">=0.10"})


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read(entry().replace("\n", "\r\n").encode("utf-8-sig")) == read(entry())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reason": None}, "reason must be given"),
        ({"cells": "[]"}, "cells must be given"),
        ({"cells": '"*[*]"'}, "would cover every cell"),
        ({"cells": '"{exp,log[*]"'}, "do not pair up"),
        ({"cells": '"test_ops.py::exp[*]"'}, "is a node id"),
        ({"max_ulps": "1"}, "unknown key 'max_ulps'; did you mean 'max_ulp'?"),
        ({"outcome": '"error"'}, "unknown outcome 'error'"),
        ({"kind": None}, "say how the cells diverge"),
        ({"max_ulp": None}, "inaccurate needs inputs or max_ulp"),
        ({"max_ulp": "inf"}, "positive, finite"),
        ({"max_ulp": '"8"'}, "Expected `float`, got `str` - at `max_ulp`"),
        ({"max_count": "0"}, "Expected `int` >= 1 - at `max_count`"),
        ({"message": '" "'}, "message must be given"),
        ({"inputs": "[0, 1]"}, "such as [[-1, 1]"),
        ({"inputs": "[[2, 1]]"}, "[2, 1] is neither"),
        ({"inputs": "[[-inf, inf]]"}, "covers every number; give a narrower one"),
        ({"kind": '"error-dropped"'}, "name the exception's class"),
        ({"kind": '"assertion"'}, "quote the failing assertion"),
        ({"outcome": '"timed-out"'}, "only if the outcome is diverges"),
        ({"outcome": '"unsupported"', "error": '"TypeError"', **NOT_DIVERGING}, "give error and phase"),
        ({"outcome": '"crashed"', **NOT_DIVERGING}, "name the signal"),
        ({"versions": '{ tf = ">=2" }'}, "unknown package 'tf'"),
        ({"versions": '{ jax = "0.10" }'}, "write a range"),
    ],
)
def test_a_malformed_entry_names_its_file_itself_and_the_cause(read, changes, cause):
    with pytest.raises(files.LedgerError, match=f"ours.toml: entry 'rough': .*{re.escape(cause)}"):
        read(entry(**changes))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (entry(name="rough"), "line 2"),
        (entry().replace("[[fault]]", "[fault]"), "double brackets"),
        (entry().replace("fault", "faults"), "did you mean 'fault'?"),
        (entry() + entry(), "the name 'rough' is already used"),
        ("format = 2", "a newer jitconform"),
        (entry().encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_malformed_file_names_itself_and_the_cause(read, content, cause):
    with pytest.raises(files.LedgerError, match=f"ours.toml: .*{re.escape(cause)}"):
        read(content)


def test_a_folder_stands_for_its_toml_files_each_read_once(tmp_path):
    for name in ("b.toml", "a.toml", "notes.txt"):
        (tmp_path / name).write_text(entry(name=f'"{name}"'))
    assert [found.name for found in files.read([tmp_path, tmp_path / "a.toml"])] == ["a.toml", "b.toml"]


SCALARS = st.sampled_from(["true", "nan", "-1", "1e400", "9" * 400, "2020-01-01", "{}", "{ jax = 1 }", '"nan"', '""'])
VALUES = st.recursive(
    SCALARS | st.text(st.characters(codec="ascii"), max_size=6).map(json.dumps),
    lambda each: st.lists(each, max_size=3).map(lambda values: f"[{', '.join(values)}]"),
    max_leaves=4,
)
KEYS = st.sampled_from([*GOOD, "versions", "upstream", "error", "phase", "message", "inputs"])


@settings(derandomize=True, deadline=None, max_examples=400)
@given(key=KEYS, value=VALUES)
def test_any_value_gives_an_entry_or_a_message(read, key, value):
    try:
        assert len(read(entry(**{key: value}))) == 1
    except files.LedgerError as error:
        assert "ours.toml: " in str(error)


def test_the_built_in_ledger_and_the_manuals_examples_are_well_formed(read):
    page = (Path(__file__).parents[2] / "docs/reference/ledger.md").read_text()
    examples = re.findall(r"```toml\n(\[\[fault.*?)```", page, re.DOTALL)
    assert len(read("".join(examples))) == page.count("\n[[fault]]") > 0
    assert files.read([built_in_folder() / "ledger"])
