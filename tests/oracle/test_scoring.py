"""A sample of what `ci/score` runs, so that its corpus keeps working."""

import pytest
from scoring import calls, runs
from scoring.planted import PLANTED


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught_by_every_route(fault):
    found = {cell.route: cell.result.outcome for cell in runs.planted(fault, "float32", 0)}
    assert found == {"portable": "diverges", "native": "diverges", "port": "diverges"}


def test_allclose_is_scored_on_the_same_runs():
    assert {cell.allclose for cell in runs.planted("sign of zero lost", "float32", 0)} == {(True, True)}
    assert {cell.allclose for cell in runs.planted("swapped subtraction", "float32", 0)} == {(False, False)}


def test_an_awkward_honest_function_raises_no_alarm():
    cells = runs.honest("naive variance", "float32", 0)
    assert len(cells) == 10 and all(cell.result.ok for cell in cells)


@pytest.mark.parametrize("name", ["nnx_jit_on_a_method", "values_of_a_sparse_tensor", "norm_of_a_padding_row"])
def test_a_fault_in_a_call_of_library_code_is_caught_and_its_twin_passes(name):
    verdict = calls.score(name, 0)
    assert (verdict.missed, verdict.flagged, verdict.damaged) == ("", "", "")
