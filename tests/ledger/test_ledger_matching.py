"""A failure is known only if entries name its cell and account for all of how it fails."""

from dataclasses import replace
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from jitconform.ledger.ledger import Entry, Ledger
from jitconform.model.faults import Blame, Fault, Kind, Span
from jitconform.model.result import FAILURES, Outcome, Result
from jitconform.model.run import Phase
from jitconform.oracle.band import Band
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.faults import faults_of
from jitconform.reports import results_file

ID = "ops::exp[values-tf-cpu-float32]"
ROUGH = Entry("rough", (ID,), "Planted.", Outcome.DIVERGES, Path("ours.toml"), kinds=(Kind.INACCURATE,))

seeded = settings(derandomize=True, deadline=None)
numbers = st.floats(allow_nan=False)
spans = st.tuples(numbers, numbers).map(lambda ends: Span(*sorted(ends)))
faults = st.builds(Fault, st.sampled_from(Kind), st.integers(1, 9), st.floats(0, inf), st.tuples(spans))
names = st.text("ab-_.+?()|[]\\ ", min_size=1, max_size=8)


def diverging(*faults):
    return Result(Outcome.DIVERGES, id=ID, faults=faults)


def covers(entry, result):
    return bool(Ledger((entry,)).cover(result))


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("exp[values-tf-cpu-float32]", True),
        ("ops::exp[*]", True),
        ("ops::*", True),
        ("{log,exp}[*-tf-*-float{16,32}]", True),
        ("{log, exp}[*]", True),
        ("exp", False),
        ("xp[*]", False),
        ("other::exp[*]", False),
        ("exp[*-jax-*]", False),
        ("{log,expm1}[*]", False),
    ],
)
def test_patterns(pattern, matches):
    assert replace(ROUGH, cells=(pattern,)).names(diverging()) is matches


def group_of(*elements):
    """A fault of inaccurate elements, each given as its input and its error in ULP."""
    each = [Fault(Kind.INACCURATE, 1, ulp, (Span(x, x),)) for x, ulp in elements]
    inputs, ulps = zip(*elements, strict=True)
    return Fault(Kind.INACCURATE, len(each), max(ulps), (Span(min(inputs), max(inputs)),)).made_of(each)


def test_two_causes_that_meet_in_one_fault_each_account_for_their_own_elements():
    slight, tail = replace(ROUGH, max_ulp=10), replace(ROUGH, name="tail", inputs=(Span(50, 99),), max_count=1)
    ledger, both = Ledger((slight, tail)), [(2, 5), (70, 5), (60, 1e6)]
    assert ledger.cover(diverging(group_of(*both)).blaming(None)) == (slight, tail)
    for another in [(3, 11), (61, 1e6)]:
        assert not ledger.cover(diverging(group_of(*both, another)))


@seeded
@given(st.lists(st.tuples(st.floats(1, 9), st.floats(1, 9)), min_size=1))
def test_a_fault_is_known_exactly_if_each_of_its_elements_is(elements):
    ledger = Ledger((replace(ROUGH, max_ulp=5), replace(ROUGH, name="tail", inputs=(Span(6, 9),))))
    assert bool(ledger.cover(diverging(group_of(*elements)))) == all(ulp <= 5 or x >= 6 for x, ulp in elements)


@seeded
@given(names, names)
def test_an_id_is_a_pattern_for_itself_alone(one, other):
    entry = replace(ROUGH, cells=(f"s::{one}",))
    assert entry.names(Result(Outcome.DIVERGES, id=f"s::{one}"))
    assert entry.names(Result(Outcome.DIVERGES, id=f"s::{other}")) is (one == other)


@pytest.mark.parametrize(
    ("change", "is_covered"),
    [
        ({}, True),
        ({"outcome": Outcome.CRASHED}, False),
        ({"error": "ValueError"}, False),
        ({"phase": Phase.TRACE}, False),
        ({"message": "out of memory"}, False),
        ({"id": "ops::log[values-tf-cpu-float32]"}, False),
    ],
)
def test_a_refusal_is_pinned_to_its_class_phase_and_message(change, is_covered):
    how = {"outcome": Outcome.UNSUPPORTED, "error": "TypeError", "phase": Phase.COMPILE}
    result = Result(id=ID, message="there is no kernel for it", **how)
    assert covers(replace(ROUGH, kinds=(), message="no kernel", **how), replace(result, **change)) is is_covered


@seeded
@given(st.floats(1, 1e30), st.floats(0, inf))
def test_an_error_is_covered_up_to_its_size(limit, ulp):
    assert covers(replace(ROUGH, max_ulp=limit), diverging(Fault(Kind.INACCURATE, ulp=ulp))) is (ulp <= limit)


@seeded
@given(st.lists(st.integers(-9, 9).filter(bool), min_size=1), st.integers(-9, 9), st.integers(1, 9))
def test_inputs_are_covered_only_if_all_are_in_range(seen, low, width):
    fault = Fault(Kind.INACCURATE, inputs=(Span(min(seen), max(seen)),))
    entry = replace(ROUGH, inputs=(Span(low, low + width),))
    assert covers(entry, diverging(fault)) is all(low <= x <= low + width for x in seen)


def test_each_special_input_covers_itself_alone():
    specials = [Span(x, x) for x in (nan, inf, -inf, 0.0, -0.0)]
    for known in specials:
        entry = replace(ROUGH, inputs=(known,))
        covered = [covers(entry, diverging(Fault(Kind.INACCURATE, inputs=(seen,)))) for seen in specials]
        assert covered == [seen is known for seen in specials]


@seeded
@given(st.lists(faults, min_size=1, max_size=4), st.sets(st.sampled_from(Kind), min_size=1))
def test_entries_cover_a_cell_only_if_together_they_explain_every_fault(found, known):
    ledger = Ledger(tuple(replace(ROUGH, name=kind, kinds=(kind,)) for kind in sorted(known)))
    seen = {fault.kind for fault in found}
    assert {entry.name for entry in ledger.cover(diverging(*found))} == (seen if seen <= known else set())


@seeded
@given(st.lists(faults, max_size=3))
def test_faults_survive_the_journey_between_processes(found):
    assert results_file.decode(results_file.encode(diverging(*found))) == diverging(*found)


@pytest.mark.parametrize(
    ("installed", "applies"),
    [("2.20.0", True), ("2.19.1", False), ("2.20.0.dev20250101", True), ("2.23.0rc0", False), (None, False)],
)
def test_versions(installed, applies):
    entry = replace(ROUGH, versions={"tensorflow": SpecifierSet(">=2.20,<2.23")})
    assert entry.under({"tensorflow": installed}.get).out_of_range == (set() if applies else {"tf", "jax"})


@pytest.mark.parametrize(
    ("installed", "covered"),
    [
        ({"tensorflow": "2.22", "jax": "0.10"}, ["tf", "jax"]),
        ({"tensorflow": "2.22", "jax": "0.12"}, ["tf"]),
        ({"jax": "0.10"}, ["jax"]),
    ],
)
def test_each_framework_answers_to_its_own_range(installed, covered):
    versions = {"tensorflow": SpecifierSet(">=2.20"), "jax": SpecifierSet("<0.11")}
    entry = replace(ROUGH, cells=("f[*]",), versions=versions).under(installed.get)
    results = [Result(Outcome.DIVERGES, id="suite::f[values]", framework=name) for name in ("tf", "jax")]
    assert [result.framework for result in results if entry.names(result)] == covered


@seeded
@given(st.lists(st.sampled_from(Outcome), max_size=4), st.booleans())
def test_an_entry_is_stale_if_its_cells_ran_and_none_failed(outcomes, needed):
    results = [Result(outcome, id=ID) for outcome in outcomes] + [Result(Outcome.CRASHED, id="ops::log[other]")]
    results += [replace(diverging(), known=("rough",))] * needed
    passed = {"conforms", "differs", "undefined"} & set(outcomes)
    is_stale = bool(passed) and not needed and not set(FAILURES) & set(outcomes)
    assert Ledger((ROUGH,)).stale(results) == [ROUGH] * is_stale


def test_an_entry_for_some_machines_is_not_stale_on_the_others():
    entries = (ROUGH, replace(ROUGH, name="elsewhere", only_on="CPUs without FMA"))
    assert Ledger(entries).stale([Result(Outcome.CONFORMS, id=ID)]) == [ROUGH]


def test_max_count_confines_an_entry():
    entry = replace(ROUGH, max_count=2)
    assert [covers(entry, diverging(Fault(Kind.INACCURATE, count))) for count in (2, 3)] == [True, False]


def test_an_entry_for_rows_with_a_nan_explains_no_element_of_another_row():
    x = np.float32([[3, np.nan, 1], [6, 5, 4]])
    entry = replace(ROUGH, inputs=("nan-in-row",))

    def wrong_at(*rows):
        wrong = np.zeros(x.shape, bool)
        wrong[rows, 0] = True
        band = Band(np.ones(x.shape), x.dtype)
        comparison = Comparison.of("result", band, np.float32(1 + wrong), None)
        return diverging(*faults_of(comparison, {"x": x}, Blame.OP))

    assert [covers(entry, wrong_at(*rows)) for rows in ([0], [1], [0, 1])] == [True, False, False]
    assert not covers(replace(ROUGH, inputs=(Span(nan, nan),)), wrong_at(0))
