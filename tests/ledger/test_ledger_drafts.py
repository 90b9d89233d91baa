"""`jitconform ledger` writes entries that cover what failed and no more, once they are given a reason."""

import subprocess
import sys
from dataclasses import replace
from math import inf, nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitconform import cli
from jitconform.ledger import drafts, files, unsupported
from jitconform.ledger.ledger import Ledger
from jitconform.model.faults import Fault, Kind, Span
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase
from jitconform.reports import results_file
from jitconform.reports.environment import Environment

VERSIONS = {"tensorflow": "2.22.0", "jax": "0.10.2"}


def cell(outcome, op="mine", dtype="float32", variant=None, check="values", **fields):
    name = "-".join(filter(None, (check, "tf-cpu", dtype, variant)))
    labels = {"suite": "ops", "case": op, "check": check, "variant": variant, "dtype": dtype, "tested_dtype": dtype}
    return Result(outcome, id=f"ops::{op}[{name}]", framework="tf", device="cpu", **labels | fields)


def refused(op, dtype, variant=None, check="values"):
    return cell(Outcome.UNSUPPORTED, op, dtype, variant, check, error="InvalidArgumentError", phase=Phase.COMPILE)


def ledger_of(text, folder, tensorflow="2.22.0"):
    (folder / "ours.toml").write_text(text, encoding="utf-8")
    return Ledger(tuple(e.under({"tensorflow": tensorflow}.get) for e in files.read([folder / "ours.toml"])))


def with_reasons(text):
    return text.replace('reason = ""', 'reason = "Planted."')


ROUGH = cell(Outcome.DIVERGES, faults=(Fault(Kind.INACCURATE, 3, 40.0, (Span(2.0, 5.0),)),), message='4 "ULP"\n[x]')


def test_a_draft_is_refused_until_it_has_a_reason(tmp_path, capsys):
    results = (ROUGH, cell(Outcome.CONFORMS, "fine"), cell(Outcome.CRASHED, "old", known=("listed",)))
    results_file.write(tmp_path / "r.json", results_file.RunRecord(Environment(VERSIONS), results))
    assert cli.main(["ledger", str(tmp_path / "r.json")]) == 0
    text = capsys.readouterr().out
    with pytest.raises(files.LedgerError, match="reason must be given"):
        ledger_of(text, tmp_path)
    (entry,) = ledger_of(with_reasons(text), tmp_path).entries
    assert entry.cells == (ROUGH.id,)

    assert cli.main(["ledger", str(tmp_path / "r.json"), "--jit-ledger", str(tmp_path / "ours.toml")]) == 0
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "other",
    [
        Fault(Kind.INACCURATE, 1, 400.0, (Span(19.0, 19.0),)),
        Fault(Kind.INACCURATE, 1, 40.0, (Span(-3.0, -3.0),)),
        Fault(Kind.NAN_INVENTED, 1, None, (Span(3.0, 3.0),)),
    ],
)
def test_a_draft_covers_no_other_fault_and_a_second_one_covers_only_that(other, tmp_path):
    ledger = ledger_of(with_reasons(*drafts.draft([ROUGH], VERSIONS, Ledger())), tmp_path)
    worse = replace(ROUGH, faults=(*ROUGH.faults, other))
    assert ledger.cover(ROUGH) and not ledger.cover(worse)
    second = ledger_of(with_reasons(*drafts.draft([worse], VERSIONS, ledger)), tmp_path)
    assert second.entries[0].name != ledger.entries[0].name
    assert Ledger(ledger.entries + second.entries).cover(worse) and not second.cover(worse)


def wrong(count, ulp, error, *inputs, kind=Kind.INACCURATE):
    return cell(Outcome.DIVERGES, elements=1000, faults=(Fault(kind, count, ulp, inputs, error=error),))


@pytest.mark.parametrize(
    ("seen", "at_another_seed"),
    [
        (wrong(3, 40, 4e-6, Span(2, 5)), wrong(9, 90, 9e-6, Span(1.2, 11))),
        (wrong(3, 1e5, 1e-4), wrong(5, 3e7, 2e-4)),
        (wrong(10, 1e7, 1), wrong(17, 1e9, 30)),
        (wrong(2, None, None, kind=Kind.NAN_INVENTED), wrong(6, None, None, kind=Kind.NAN_INVENTED)),
        (wrong(2, 9, 1e-6, Span(1e20, 1e22)), wrong(2, 9, 1e-6, Span(1e12, 1e37))),
    ],
)
def test_a_draft_survives_another_seed_and_hides_neither_zeros_nor_nan(seen, at_another_seed, tmp_path):
    ledger = ledger_of(with_reasons(*drafts.draft([seen], VERSIONS, Ledger())), tmp_path)
    assert ledger.cover(at_another_seed)
    assert not ledger.cover(wrong(1000, 2**23, 1, *seen.faults[0].inputs))
    assert not ledger.cover(wrong(1000, None, None, *seen.faults[0].inputs, kind=Kind.NAN_INVENTED))


ends = st.floats(1e-300, 1e300)
spans = st.one_of(
    st.sampled_from([nan, inf, -inf, 0.0, -0.0]).map(lambda value: Span(value, value)),
    st.tuples(ends, ends, st.sampled_from([1, -1])).map(lambda t: Span(*sorted((t[0] * t[2], t[1] * t[2])))),
)
faults = st.one_of(
    st.builds(Fault, st.just(Kind.INACCURATE), st.just(1), st.floats(0, 1.7e308), st.tuples(spans, spans)),
    st.builds(
        Fault, st.sampled_from([Kind.INFINITY, Kind.SHAPE]), st.just(1), st.none(), st.tuples(spans) | st.just(())
    ),
)
failures = st.one_of(
    st.lists(faults, min_size=1, max_size=4).map(lambda found: cell(Outcome.DIVERGES, faults=tuple(found))),
    st.text("a{}[]\"'\\é", min_size=1).map(
        lambda text: cell(Outcome.DIVERGES, f"x{text}", message=text, faults=(Fault(Kind.ASSERTION),))
    ),
    st.sampled_from([refused("a", "int8"), cell(Outcome.CRASHED, error="SIGSEGV"), cell(Outcome.TIMED_OUT)]),
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(results=st.lists(failures, min_size=1, max_size=4))
def test_drafts_cover_every_failure(results, tmp_path_factory):
    text = with_reasons("".join(drafts.draft(results, VERSIONS, Ledger())))
    assert all(map(ledger_of(text, tmp_path_factory.getbasetemp()).cover, results))


def test_the_table_of_unsupported_ops_follows_the_versions_that_were_run(tmp_path):
    always, mended, new = refused("a", "int8"), refused("b", "int8"), refused("c", "float16", "reverse", "gradients")
    deep = refused("d", "int8", "vectorised")
    old = [always, mended, replace(new, outcome=Outcome.CONFORMS)]
    current = [always, refused("a", "int8", "constant"), replace(mended, outcome=Outcome.CONFORMS), new, deep]
    text = unsupported.generate([({"tensorflow": "2.22.0"}, current), ({"tensorflow": "2.20.0"}, old)])
    assert 'a = ["int8"]' in text and "constant" not in text

    def covered(version):
        ledger = ledger_of(text, tmp_path, version)
        return [bool(ledger.cover(result)) for result in (always, current[1], mended, new, deep)]

    assert covered("2.20.0") == [True, True, True, False, True]
    assert covered("2.23.0") == [True, True, False, True, True]
    ledger = ledger_of(text, tmp_path)
    others = [refused("a", "uint8"), refused("c", "float16"), replace(always, phase=Phase.TRACE)]
    assert not any(map(ledger.cover, others))
    assert [entry.name.partition("/")[2] for entry in ledger.stale([cell(Outcome.CONFORMS, "a", "int8")])] == ["a/int8"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"int8"', '"int7"', "unknown dtype"),
        ("a = ", '"*" = ', "is not a valid row"),
        ('"tf"', '"tg"', "unknown framework"),
    ],
)
def test_a_malformed_table_is_refused(old, new, cause, tmp_path):
    text = unsupported.generate([(VERSIONS, [refused("a", "int8")])])
    with pytest.raises(files.LedgerError, match=cause):
        ledger_of(text.replace(old, new), tmp_path)


def test_a_draft_for_a_few_misplaced_elements_is_not_tied_to_their_inputs(tmp_path):
    def misplaced(at, count=2):
        fault = Fault(Kind.INACCURATE, count, 1e7, (Span(at, at),), error=1.5)
        return cell(Outcome.DIVERGES, faults=(fault,), elements=100)

    (text,) = drafts.draft([misplaced(-0.6)], VERSIONS, Ledger())
    ledger = ledger_of(with_reasons(text), tmp_path)
    assert ledger.cover(misplaced(1.3)) and not ledger.cover(misplaced(1.3, 50)) and "almost any" not in text
    assert "almost any" in drafts.draft([misplaced(-0.6, 100)], VERSIONS, Ledger())[0]


SPOILED = """
import os

import jax.numpy as jnp
import numpy as np

import jitconform as jc

X = np.float32([0, 1, 1, 0.5])
spoil = {"swapped": jnp.flip, "zeros": jnp.zeros_like, "doubled": lambda y: 2 * y, "negated": lambda y: 0 - y}
how = {"jax": lambda x: spoil[os.environ["FAULT"]](x), "reference": lambda x: x, "checks": "values"}
fixed = jc.case(args=(X,), **how)
drawn = jc.case(args=(jc.floats(4),), dtypes="float32", **how)
"""


def test_a_draft_for_fixed_inputs_pins_the_wrong_answer(tmp_path, monkeypatch):
    def results(fault):
        monkeypatch.setenv("FAULT", fault)
        command = [sys.executable, "-m", "pytest", "--jit-json=r.json", "--jit-framework=jax", "--jit-device=cpu"]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 1
        return {result.case: result for result in results_file.read(tmp_path / "r.json").results}

    (tmp_path / "test_spoiled.py").write_text(SPOILED)
    seen = results("swapped")
    assert "gives" not in drafts.draft([seen["drawn"]], VERSIONS, Ledger())[0]
    (tmp_path / "ours.toml").write_text(with_reasons(*drafts.draft([seen["fixed"]], VERSIONS, Ledger())))
    ledger = Ledger(tuple(files.read([tmp_path / "ours.toml"])))
    assert ledger.cover(seen["fixed"])
    assert not any(ledger.cover(results(other)["fixed"]) for other in ("zeros", "doubled", "negated"))
