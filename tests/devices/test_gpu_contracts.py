"""What is right on a GPU and wrong on the CPU, with results that are made up to be a GPU's."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.fft

from jitconform import backends, checks
from jitconform.api import catalogued
from jitconform.ledger import files
from jitconform.ledger.ledger import Ledger
from jitconform.model.depth import Depth
from jitconform.model.faults import Kind
from jitconform.model.result import Outcome, divergence
from jitconform.model.run import Returned
from jitconform.ops import CATALOGUE

BUILT_IN = files.read([files.built_in_folder() / "ledger"])


@pytest.fixture(autouse=True)
def drivers_on_the_cpu(monkeypatch):
    real = backends.driver
    monkeypatch.setattr(backends, "driver", lambda name, device, matmul=None: real(name, "cpu", matmul))


def trial_of(op, device, labels, *arrays):
    cells = (cell for case in catalogued.cases(CATALOGUE[op], Depth.DEFAULT) for cell in case.cells((device,)))
    trial = checks.prepare(next(cell for cell in cells if cell.name == f"{op}[{labels.format(device)}]"), 0)
    return replace(trial, arguments=trial.arguments.holding(arrays)) if arrays else trial


def on_each(op, labels, result, *arrays):
    with checks.checking():
        trials = (trial_of(op, device, labels, *arrays) for device in ("cpu", "gpu"))
        return [checks.judge(trial, Returned({"result": np.float32(result)})).result.ok for trial in trials]


def test_a_bad_index_must_raise_on_the_cpu_alone():
    assert on_each("gather_nd", "invalid-tf-{}-float32-out_of_range", np.zeros(3)) == [False, True]


@pytest.mark.parametrize(("quotient", "verdicts"), [(0, [False, True]), (3, [False, False])])
def test_a_number_over_itself_may_be_just_under_one(quotient, verdicts):
    x = np.float32([3])
    assert on_each("floor_divide", "values-jax-{}-float32", [quotient], x, x) == verdicts


@pytest.mark.parametrize(("steps", "verdicts"), [(4, [False, True]), (5, [False, False])])
def test_cuda_counts_from_the_rounded_result(steps, verdicts):
    x = np.float32([1])
    rounded = np.float32(np.tan(1.0))
    away = np.sign(float(rounded) - np.tan(1.0)) * np.spacing(rounded)
    assert on_each("tan", "values-jax-{}-float32", [rounded + steps * away], x) == verdicts


@pytest.mark.parametrize(("op", "rank"), [("irfft", 1), ("irfftn", 2)])
def test_a_gpu_gets_the_spectrum_of_a_real_signal(op, rank):
    def is_hermitian(device):
        (x,), axes = trial_of(op, device, "values-jax-{}-complex64").arguments.arrays, range(-rank, 0)
        return np.allclose(scipy.fft.rfftn(scipy.fft.irfftn(x, axes=axes), axes=axes), x, atol=1e-4)

    assert (is_hermitian("cpu"), is_hermitian("gpu")) == (False, True)


def test_every_built_in_entry_says_which_devices_it_reaches():
    assert [entry.name for entry in BUILT_IN if not entry.devices] == []


@pytest.mark.parametrize(
    ("reach", "is_covered", "is_stale"), [("expected", True, False), ("seen", True, True), (None, False, False)]
)
def test_an_expected_entry_covers_a_gpu_and_is_not_stale_there(reach, is_covered, is_stale):
    entry = next(entry for entry in BUILT_IN if entry.name == "jax-zero-quotient-loses-its-sign")
    ledger = Ledger((replace(entry, devices={"cpu": "seen"} | ({"gpu": reach} if reach else {})),))
    labels = {"id": "ops::floor_divide[values-jax-gpu-float32]", "framework": "jax", "device": "gpu"}
    failed = replace(divergence(Kind.ZERO_SIGN, "a zero has the wrong sign"), **labels)
    assert bool(ledger.cover(failed)) == is_covered
    assert bool(ledger.stale([replace(failed, outcome=Outcome.CONFORMS, faults=())])) == is_stale
