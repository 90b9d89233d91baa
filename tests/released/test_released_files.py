"""Results files and a ledger of the released version open whole, in every command that reads them."""

import json
import tomllib
from pathlib import Path

import pytest

SHARDS = ("shard-1.json", "shard-2.json")


def load(name):
    return json.loads(Path(name).read_text(encoding="utf-8"), parse_constant=pytest.fail)


def lost(old, new, path=""):
    """The paths of the values of `old` that `new` lacks or has changed. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [found for key in old for found in lost(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [found for at, each in enumerate(old) for found in lost(each, new[at], f"{path}[{at}]")]
    return [] if repr(old) == repr(new) else [path]  # By repr, which tells the zeros apart.


@pytest.fixture
def merged(jitconform):
    jitconform("merge shard-2.json shard-1.json --output all.json", status=1)
    return load("all.json")


def test_a_lost_value_is_noticed():
    old = {"kept": 1, "gone": None, "zero": [{"low": -0.0}], "short": [1, 2]}
    new = {"kept": 1, "added": 2, "zero": [{"low": 0.0}], "short": [1]}
    assert lost(old, new) == [".gone", ".zero[0].low", ".short"]


def test_the_files_have_every_outcome_and_every_field(project):
    results = [result for name in (*SHARDS, "stopped.json") for result in load(name)["results"]]
    assert len({result["outcome"] for result in results}) == 11
    assert [field for field in results[0] if not any(result[field] for result in results)] == []
    ends = {str(span["low"]) for result in results for fault in result["faults"] for span in fault["inputs"]}
    assert {"nan", "inf", "-inf", "0.0", "-0.0"} <= ends


@pytest.mark.parametrize("names", [SHARDS, ("stopped.json",)], ids=["shards", "stopped"])
def test_every_value_survives_being_read_and_written(names, jitconform):
    jitconform(f"merge {' '.join(names)} -o again.json", status=1)
    parts = list(map(load, names))
    results = sorted((result for part in parts for result in part["results"]), key=lambda result: result["id"])
    whole = {"format": 1, "environment": parts[0]["environment"] | {"shard": None}, "results": results}
    assert lost(whole, load("again.json")) == []


def test_report(merged, jitconform):
    jitconform("report all.json")
    jitconform("report all.json --output a.html")
    jitconform("report all.json -o b.html")
    assert all("out_of_range" in Path(name).read_text(encoding="utf-8") for name in ("all.html", "a.html", "b.html"))
    assert "far" in jitconform("report all.json --markdown")


def test_compare(merged, jitconform):
    assert "branching" in jitconform("compare all.json --all --markdown")
    one_suite, one_case = jitconform("compare all.json --family model --all"), jitconform("compare all.json --op port")
    assert "port" in one_suite and "branching" not in one_suite
    assert "port" in one_case and "crashes" not in one_case


def test_diff(merged, jitconform):
    jitconform("diff all.json all.json --all --markdown")
    jitconform("diff all.json all.json --devices cpu cpu")
    # One shard lacks the other's cells, which fails the diff.
    in_first = {result["case"] for result in load(SHARDS[0])["results"]}
    only_in_second = min({result["case"] for result in load(SHARDS[1])["results"]} - in_first - {"TestClassic"})
    selection = f"--framework jax --family model --op {only_in_second}"
    assert only_in_second in jitconform(f"diff all.json {SHARDS[0]} {selection}", status=1)


def test_ledger_drafts_an_entry_for_just_the_failures_that_are_not_covered(merged, jitconform):
    drafts = tomllib.loads(jitconform("ledger all.json --jit-ledger ledger.toml"))["fault"]
    failed = ("diverges", "unsupported", "crashed", "timed-out")
    new = [r for r in merged["results"] if r["outcome"] in failed and not r["known"]]
    assert {cell for draft in drafts for cell in draft["cells"]} == {result["id"] for result in new}


def test_ledger_tabulates_the_unsupported_ops(merged, jitconform):
    (table,) = tomllib.loads(jitconform("ledger --unsupported all.json stopped.json"))["unsupported"]
    assert table["ops"] == {"branching": ["float16", "float32"], "branching_too": ["float32"]}
