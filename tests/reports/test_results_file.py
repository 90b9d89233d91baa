"""The results file: what goes in comes out, and what is not one is refused."""

import json
from dataclasses import replace
from importlib import import_module
from math import inf, isnan, nan
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from made_up import MARKUP, cell, located, off_by, run, wrong

from jitconform.ledger.ledger import Ledger
from jitconform.model.depth import Depth
from jitconform.model.faults import Fault, Kind, Span
from jitconform.model.shard import Shard
from jitconform.reports import results_file
from jitconform.reports.environment import Environment
from jitconform.reports.scrubbing import scrubbed

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "docs/results.schema.json"
FORMAT_1 = Path(__file__).with_name("format-1.json")
"""Part of a real run. Every release has to open it, so it is never written again."""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "results.json"


def test_a_run_reads_back_as_it_was_written(file):
    record = run(off_by(1.5, profile=(None, 0.5)), wrong("log", message=MARKUP[10:] + "\né"), shard=Shard(2, 3))
    results_file.write(file, record)
    assert results_file.read(file) == record


def test_places_are_kept_without_the_machines_folders(file):
    results_file.write(file, run(located("/any/folder/model.py")))
    jsonschema.validate(json.loads(file.read_text()), json.loads(SCHEMA.read_text()))
    assert results_file.read(file) == run(located("model.py"))


def test_numbers_that_json_lacks_are_encoded(file):
    faults = (Fault(Kind.INACCURATE, ulp=inf, inputs=(Span(nan, nan), Span(-inf, -0.0))),)
    results_file.write(file, run(wrong(faults=faults)))
    document = json.loads(file.read_text(), parse_constant=pytest.fail)
    jsonschema.validate(document, json.loads(SCHEMA.read_text()))
    (fault,) = results_file.read(file).results[0].faults
    assert (fault.ulp, isnan(fault.inputs[0].low), str(fault.inputs[1])) == (inf, True, "Span(low=-inf, high=-0.0)")


def test_a_file_of_format_1_still_opens_in_every_command(command, tmp_path):
    results = {result.id: result for result in results_file.read(FORMAT_1).results}
    softplus = results["ops::softplus[values-tf-cpu-float16]"]
    assert (softplus.outcome, softplus.known, softplus.accuracy.ulp) == (
        "diverges",
        ("tf-softplus-16-bit-cutoff",),
        7.17,
    )
    assert "tf-softplus-16-bit-cutoff" in command("compare", FORMAT_1).output
    assert f"{len(results)} unchanged" in command("diff", FORMAT_1, FORMAT_1).output
    assert command("report", FORMAT_1, "-o", tmp_path / "report.html").status == 0


def test_the_schema_accepts_format_1_and_not_a_wrong_outcome():
    validator, document = (
        jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text())),
        json.loads(FORMAT_1.read_text()),
    )
    assert validator.is_valid(document)
    document["results"][0]["outcome"] = "passed"
    assert not validator.is_valid(document)


def test_the_schema_is_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "ci")
    assert SCHEMA.read_text() == import_module("documents.schema").schema(), "run ci/docs"


def test_fields_may_be_added_or_left_out(file):
    result = {"id": "a::b", "outcome": "conforms", "of_a_later_release": 1}
    file.write_text(json.dumps({"format": 1, "environment": {"later": []}, "results": [result]}))
    assert [(r.id, r.known) for r in results_file.read(file).results] == [("a::b", ())]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_reads_the_same(file, encoding):
    file.write_bytes(FORMAT_1.read_text().replace("\n", "\r\n").encode(encoding))
    assert repr(results_file.read(file)) == repr(results_file.read(FORMAT_1))


def includes(new, old):
    """Whether `new` is `old`, with fields added at any depth."""
    if isinstance(old, dict):
        return all(includes(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(includes, new, old)) if isinstance(old, list) else repr(new) == repr(old)


def test_a_file_of_the_first_release_loses_nothing_in_being_read_and_written():
    written, original = json.loads(results_file.text_of(results_file.read(FORMAT_1))), json.loads(FORMAT_1.read_text())
    assert includes(written, original) and not includes(written, original | {"format": 2})


def test_what_the_first_release_had_only_as_text_is_recovered(file):
    int8 = wrong("take", dtype="int8", variant="wide-mode", message="1,234 ULP, budget 1.5e+07")
    old = replace(int8, dtype="float32", tested_dtype=None), cell("b", dtype=None, check="behaviour")
    results_file.write(file, replace(run(*old), status=None))
    behaviour, found = results_file.read(file).results
    assert (found.tested_dtype, found.worst.error_ulp, found.worst.budget_ulp) == ("int8", 1234, 1.5e7)
    assert behaviour.tested_dtype is None


def test_a_lone_surrogate_and_numpys_numbers_pass_between_processes():
    result = cell("a\udc80", message="b\ud800", elements=np.int64(3), resolution=np.float32(0.5))
    assert results_file.decode(json.loads(json.dumps(results_file.encode(result)))) == result


def holding(**fields):
    return json.dumps({"format": 1, "environment": {}, "results": [{"id": "a", "outcome": "conforms"} | fields]})


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        pytest.param(FORMAT_1.read_text()[:5000], "is truncated or damaged", id="truncated"),
        pytest.param("[" * 100_000, "is not a jitconform results file", id="bottomless"),
        ("", "is empty"),
        ("<testsuites/>", "is not a jitconform results file: it is not valid JSON"),
        ("\x89PNG\xff", "is not a jitconform results file"),
        ('{"tests": []}', "is not a jitconform results file: it has no format number"),
        ("[1]", "is not a jitconform results file"),
        ('{"format": true}', "is not a jitconform results file"),
        ('{"format": 2, "results": {}}', "has format 2, which is newer"),
        ('{"format": 1, "environment": {}}', "missing required field `results`"),
        (holding(outcome="passed"), "Invalid enum value 'passed' - at `$.results[0].outcome`"),
        (holding(known="a"), "Expected `array`, got `str` - at `$.results[0].known`"),
        (holding(faults=[{"kind": "shape", "ulp": "x"}]), "got `str` - at `$.results[0].faults[0].ulp`"),
        (holding(outcome="\udc80"), "is not a valid results file"),
        (results_file.text_of(results_file.UNFINISHED), "has no results: the run is still in progress, or was killed"),
        (holding(id=None), "results[0] has no id"),
    ],
)
def test_what_is_not_a_results_file_gets_one_line(command, file, content, complaint):
    file.write_bytes(content.encode("latin-1"))
    for arguments in (("compare", file), ("diff", FORMAT_1, file), ("report", file)):
        answer = command(*arguments)
        assert (answer.status, answer.output, answer.complaint.count("\n")) == (2, "", 1)
        assert str(file) in answer.complaint and complaint in answer.complaint


def test_a_file_that_cannot_be_read_is_named(command, file):
    assert f"cannot read {file}: No such file" in command("compare", file).complaint
    assert f"cannot read {file.parent}: Is a directory" in command("compare", file.parent).complaint


@pytest.mark.parametrize(
    ("message", "shared"),
    [
        ("raises (/some/folder/models/test_model.py:12)", "raises (test_model.py:12)"),
        ("from '/opt/env/lib/python3.11/site-packages/jax/api.py'>", "from 'api.py'>"),
        ("see file:///tmp/x/dump.txt and ~/logs/a.log", "see dump.txt and a.log"),
        ("<function f at 0x7f2d33f0a5c0>", "<function f at 0x...>"),
        (
            "graph __inference_<lambda>_47[] in while_body_22_const_0",
            "graph __inference_<lambda>_N[] in while_body_N_const_N",
        ),
        ("SIGABRT\nF0000 00:00:1735.123456   4242 literal.cc:9] Check failed", "SIGABRT\nF literal.cc:9] Check failed"),
        ("SIGSEGV\nWARNING: All log messages before it\nI0000 00:00:17.1 42 a.h:2] Compiled\nend", "SIGSEGV\nend"),
        ("a lone \udc80", "a lone ?"),
    ],
)
def test_a_message_loses_what_belongs_to_one_machine(file, message, shared):
    results_file.write(file, run(cell(message=message)))
    assert results_file.read(file).results[0].message == shared


@pytest.mark.parametrize(
    "message",
    [
        "on /job:localhost/replica:0/task:0/device:CPU:0",
        "see https://docs.jax.dev/en/latest/errors.html",
        "node model/dense_1/MatMul, and (a + b)/c/d",
        "the bits 0x7fc00000",
    ],
)
def test_a_message_keeps_what_only_looks_like_it(message):
    assert scrubbed(message) == message


def test_a_home_folder_with_a_space_goes_too(monkeypatch):
    monkeypatch.setenv("HOME", "/some/spaced folder")
    assert scrubbed("at /some/spaced folder/models/model.py:3") == "at model.py:3"


def test_the_environment_has_the_flags_that_matter_without_their_folders(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX --xla_dump_to=/some/folder/dumps")
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "a-host:1234")
    environment = Environment.here(("cpu",), 3, Depth.FULL, None, Ledger())
    assert environment.flags["XLA_FLAGS"] == "--xla_cpu_max_isa=AVX --xla_dump_to=dumps"
    assert "a-host" not in repr(environment)
    assert (environment.seed, environment.depth, bool(environment.versions["numpy"])) == (3, "full", True)
