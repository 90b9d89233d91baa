"""A small form of each kind of model in `ci/models`: the honest one gets its verdict, and its twin is caught."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from zoo import judging
from zoo.entries import ENTRIES, SMALL, Where
from zoo.measuring import Cost, run_python

from jitconform.model.findings import Blocker, KnownFault, PieceOp
from jitconform.model.place import Place
from jitconform.model.result import Outcome, Result

HAS_KERAS_2 = bool(find_spec("tf_keras"))
# The recommender is here in int8, and with its strings.
NAMES = [entry.name for entry in SMALL if entry.name != "recommender"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    log = tmp_path_factory.mktemp("zoo") / "build.log"
    status, _ = run_python(["-m", "zoo.building", *(n for n in NAMES if HAS_KERAS_2 or n != "saved-keras2")], log)
    assert status == 0, log.read_text()
    return log.parent


@pytest.fixture(params=NAMES)
def entry(request):
    if request.param == "saved-keras2" and not HAS_KERAS_2:
        pytest.skip("tf_keras is installed only for ci/models")
    return ENTRIES[request.param]


def test_the_honest_model_gets_its_verdict_under_tensorflow(folder, entry):
    """JAX compiles each eager op for each shape, which takes most of a small model's time. `ci/models` runs both."""
    checked = judging.check_honest(entry, folder, "--jit-framework=tf")
    verdict = judging.of_honest(entry, checked)
    assert verdict.is_right, f"{verdict.words}\n{checked.log.read_text()}"


def test_the_twin_is_caught_with_its_layer(folder, entry):
    where = entry.fault.where
    cells = "training" if entry.is_tuned else "gradients" if where is Where.GRADIENT else "values"
    backends = {Where.TF_XLA: ["tf"], Where.TF: ["tf"], Where.JAX_XLA: ["jax"]}.get(where, [])
    checked = judging.check_twin(entry, folder, "-k", cells, *(f"--jit-framework={each}" for each in backends))
    verdict = judging.of_twin(entry, checked)
    assert verdict.is_right, f"{verdict.words}\n{checked.log.read_text()}"


def checked(*results):
    return judging.Checked(int(not all(each.ok for each in results)), results, Cost(0, 0), Path())


def wrong_in(scope):
    return Result(Outcome.DIVERGES, wrong_piece=(PieceOp("Mul", Place("", 0, scope)),))


PASS = Result(Outcome.CONFORMS, elements=1)
REFUSAL = Result(Outcome.UNSUPPORTED, blockers=(Blocker("LookupTableFindV2", ""),))
KNOWN = Result(Outcome.DIVERGES, case="training", explained_by=(KnownFault(ENTRIES["minilm-adamw"].known, "", ""),))


@pytest.mark.parametrize(
    ("name", "results", "is_right"),
    [
        ("minilm", [PASS], True),
        ("minilm", [], False),
        ("minilm", [PASS, Result(Outcome.INCONCLUSIVE, disallowed=("inconclusive",))], False),
        ("minilm", [PASS, Result(Outcome.SKIPPED)], False),
        ("minilm", [PASS, REFUSAL], False),
        ("recommender-strings", [REFUSAL], True),
        ("recommender-strings", [replace(REFUSAL, blockers=())], False),
        ("minilm-adamw", [PASS, KNOWN], True),
        ("minilm-adamw", [PASS], False),
        ("minilm-adamw", [KNOWN, wrong_in("head")], False),
    ],
)
def test_an_honest_model_must_end_exactly_as_its_entry_says(name, results, is_right):
    assert judging.of_honest(ENTRIES[name], checked(*results)).is_right == is_right


@pytest.mark.parametrize(
    ("result", "is_right"),
    [
        (wrong_in("bert/transformer_layer_3_1/feedforward_output_dense_1"), True),
        (wrong_in("bert/transformer_layer_4/feedforward_output_dense"), False),
        (wrong_in("bert/transformer_layer_3"), False),
        (Result(Outcome.CRASHED), False),
        (PASS, False),
    ],
)
def test_a_twin_that_fails_elsewhere_is_missed(result, is_right):
    assert judging.of_twin(ENTRIES["minilm"], checked(result)).is_right == is_right
