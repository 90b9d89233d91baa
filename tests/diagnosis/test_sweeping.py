"""A sweep's screens must come to the oracle's verdict, for right results and for planted wrong ones."""

from xml.etree import ElementTree

import numpy as np
import pytest

from jitconform.diagnosis.sweep import judging, presenting
from jitconform.diagnosis.sweep.judging import Sweep
from jitconform.model import dtypes
from jitconform.oracle.derived import DerivedOracle

FLOAT32 = np.dtype(np.float32)


@pytest.fixture
def swept(monkeypatch):
    """Sweeps a NumPy function in place of the compiled one."""

    def sweep(op, dtype, function, starts=(0,)):
        monkeypatch.setattr(judging, "_compiled", lambda *_: lambda x: [function(x)])
        return (made := Sweep(op, dtypes.resolve(dtype), ("jax",))), judging.tally_chunks(made, starts)["jax"]

    return sweep


def rounded(function):
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def start_of(value):
    return int(np.float32(value).view(np.uint32))


def test_correct_rounding_passes_everywhere(swept):
    sweep, tally = swept("exp", "float16", rounded(np.exp))
    assert list(presenting.lines(sweep, tally)) == [
        "all 65,536 inputs are within budget",
        "every result is exact or correctly rounded",
    ]


@pytest.mark.parametrize(("steps", "is_wrong"), [(3, False), (5, True)])
def test_one_inaccurate_value_in_a_chunk_is_found(swept, steps, is_wrong):
    def exp(x):
        results = rounded(np.exp)(x)
        results.view(np.uint32)[x == 1.015625] += steps
        return results

    _, tally = swept("exp", "float32", exp, [start_of(1)])
    assert tally.worst.x == 1.015625 and abs(tally.worst.ulp - steps) <= 0.5 and tally.worst.budget == 4
    assert [(s.first, s.last, s.count) for s in tally.stretches(256)] == [(1.015625, 1.015625, 1)] * is_wrong


@pytest.mark.parametrize(
    ("op", "function", "found"),
    [
        ("sqrt", lambda x: np.sqrt(np.abs(x)), ("nan-dropped", "zero-sign")),
        ("negative", lambda x: 0 - x, ("zero-sign",)),
        ("exp", lambda x: np.minimum(rounded(np.exp)(x), np.float16(65504)), ("infinity",)),
        ("isnan", lambda x: ~np.isfinite(x), ("inaccurate",)),
    ],
)
def test_wrong_classes_are_found(swept, op, function, found):
    _, tally = swept(op, "float16", function)
    assert sorted({kind for stretch in tally.stretches(32) for kind in stretch.kinds}) == list(found)


def test_flushed_results_are_excused_and_counted(swept):
    _, tally = swept("exp", "float32", lambda x: dtypes.flush(rounded(np.exp)(x), FLOAT32), [start_of(-101)])
    assert tally.excused == judging.CHUNK and tally.worst is None and not list(tally.stretches(256))


@pytest.mark.parametrize(("op", "dtype"), [("exp", "bfloat16"), ("tan", "float16"), ("square", "bfloat16")])
def test_the_screens_agree_with_the_oracle(swept, op, dtype):
    rng, results = np.random.default_rng(0), []

    def noisy(x):
        exact = rounded(getattr(np, op))(x)
        results.append((exact.view(np.int16) + rng.choice(np.int16([0, 0, 1, -1, 2, -9]), x.size)).view(x.dtype))
        return results[0]

    sweep, tally = swept(op, dtype, noisy)
    oracle = DerivedOracle(judging._program(sweep, sweep.size), [sweep.inputs(0, sweep.size)], rng, single_op=True)
    with np.errstate(all="ignore"):
        (comparison,) = oracle.compare({"result": results[0]}, {})
    counts = [each.wrong.count if each.wrong else 0 for _, each in sorted(tally.bins.items())]
    assert counts == comparison.wrong.reshape(-1, sweep.bin_size).sum(axis=1).tolist() and sum(counts) > 1000


def test_a_range_over_budget_is_reported_and_plotted(swept):
    sweep, tally = swept("tanh", "float16", lambda x: np.where(abs(x - 3) <= 1.5, x, rounded(np.tanh)(x)))
    assert "over budget from 1.5 to 4.5: 1,665 inputs (inaccurate" in "\n".join(presenting.lines(sweep, tally))
    bars = ElementTree.fromstring(presenting.plot(sweep, {"jax": tally})).findall(".//{*}g[@fill]")
    assert len(bars) == 64 and sum(bar.get("fill") == "#d55e00" for bar in bars) == 3
