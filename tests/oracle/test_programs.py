"""The one intermediate form: loops, several results, places, and judging a run that was made elsewhere."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitconform as jc
from jitconform import checks
from jitconform.api.building import build
from jitconform.model.arguments import Arguments
from jitconform.model.run import Returned
from jitconform.ops import CATALOGUE
from jitconform.oracle.evaluation import MOST_ITERATIONS, values_of
from jitconform.program.derivatives import DifferentiatingRecorder
from jitconform.program.recorder import record

X = np.float32([[0.3, -1.2, 2.1], [0.7, 0.1, -0.4]])
ARGUMENTS = Arguments.of([X], {})


def newton(xp, x):
    def step(carry):
        return {"turn": carry["turn"] + 1, "root": (carry["root"] + abs(x) / carry["root"]) / 2}

    return xp.while_loop(lambda carry: carry["turn"] < 3, step, {"turn": 0, "root": xp.ones_like(x)})["root"]


def test_a_while_loop_is_evaluated_pickled_and_replayed():
    root = np.ones_like(X)
    for _ in range(3):
        root = (root + abs(X) / root) / 2
    program = pickle.loads(pickle.dumps(record(newton, ARGUMENTS)))
    assert program.ops[-1] == "while_loop" and program.all_steps[-2].op is CATALOGUE["divide"]
    np.testing.assert_allclose(values_of(program, [X])[0], root, rtol=1e-6)


@pytest.mark.parametrize("framework", ["tf", "jax"])
def test_a_while_loop_is_judged(framework, monkeypatch):
    options = {"args": (X,), "checks": "values", "frameworks": framework}
    jc.assert_conforms(newton, **options, strict=True)
    monkeypatch.setitem(vars(CATALOGUE["less"]), framework, lambda module, a, b: a <= b)
    assert not jc.check(newton, **options).ok


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda xp, x: xp.while_loop(lambda y: y > 0, xp.sin, x), "xp.while_loop takes one boolean"),
        (lambda xp, x: xp.while_loop(lambda y: y[0, 0] > 0, xp.sum, x), "but its step returns"),
        (lambda xp, x: xp.while_loop(lambda n: n <= MOST_ITERATIONS, lambda n: n + 1, 0), "does not end within"),
    ],
)
def test_a_mistake_in_a_loop_is_an_error(function, complaint):
    (result,) = jc.check(function, args=(X,), checks="values", frameworks="jax").results
    assert result.outcome == "error" and complaint in result.message


@settings(max_examples=25)
@given(st.integers(0, 2**16))
def test_loops_and_branches_are_evaluated_as_their_unrolled_forms_are(seed):
    def function(xp, rows):
        def step(carry, row):
            return xp.cond(xp.sum(row) > 0, lambda h: xp.tanh(h + row), lambda h: h * row, carry)

        return xp.scan(step, rows[0], rows)

    arguments, recorder = Arguments.of([jc.floats(5, 3)], {}).draw(X.dtype, seed), DifferentiatingRecorder()
    rolled, unrolled = record(function, arguments), recorder.record(recorder.native(function), arguments)
    assert "scan" in rolled.ops and "scan" not in unrolled.ops
    assert np.array_equal(*(values_of(program, arguments.arrays)[0] for program in (rolled, unrolled)))


def two_lines(xp, x):
    values, _ = xp.top_k(x, 2)
    return xp.softplus(values)


def test_a_step_has_its_results_and_its_line_also_when_it_is_replayed_or_expanded():
    program, first = record(two_lines, ARGUMENTS), two_lines.__code__.co_firstlineno
    assert [(s.name, len(s.results), str(s.place)) for s in program.steps] == [
        ("top_k", 2, f"{__file__}:{first + 1}"),
        ("softplus", 1, f"{__file__}:{first + 2}"),
    ]
    assert {step.place.line for step in record(program, ARGUMENTS, for_oracle=True).steps} == {first + 1, first + 2}


@pytest.mark.parametrize("function", [{"tf": lambda x: x * x}, {"jax": lambda x: x * x}, {}], ids=["tf", "jax", "xp"])
def test_a_run_that_was_made_elsewhere_is_judged(function):
    case = build(None if function else lambda xp, x: x * x, {**function, "args": (X,), "checks": "values"})
    cell = next(case.cells(["cpu"]))
    with checks.checking():
        trial = checks.prepare(cell, seed=0)
        outcomes = [checks.judge(trial, Returned({"result": X * X * factor})).result.outcome for factor in (1, 1.001)]
        assert outcomes == ["conforms", "diverges"] and checks.judge(trial, checks.execute(trial)).result.ok
