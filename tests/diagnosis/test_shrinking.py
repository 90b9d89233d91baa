"""Shrinking and bisection against stand-ins for a compiler, whose faults are known exactly."""

import numpy as np
import pytest

from jitconform.diagnosis.cause import Effect, bisect
from jitconform.diagnosis.hlo import History
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.shrinking import Shrinker
from jitconform.diagnosis.symptom import Symptom
from jitconform.model.arguments import Arguments
from jitconform.model.case import ExpectedError
from jitconform.model.faults import Blame, Fault, Kind
from jitconform.model.result import Outcome, Result, divergence
from jitconform.model.run import Phase
from jitconform.oracle.evaluation import values_of
from jitconform.program.recorder import record

PASSES = Result(Outcome.CONFORMS)
WRONG = divergence(Kind.NAN_DROPPED, "wrong", Blame.COMPILATION)
X = np.random.default_rng(0).normal(size=(7, 50)).astype(np.float32)


def reproducer(function, *arrays):
    named = {f"x{n}": array for n, array in enumerate(arrays, 1)}
    return Reproducer.portable(record(function, Arguments.of(arrays, {})), named, "jax")


def shrunk(start, judge, **options):
    shrinker = Shrinker(start, judge(start), Symptom.of(judge(start)), judge, **options)
    shrinker.run()
    return shrinker.reproducer


def feeds(program, first, second):
    steps = program.all_steps
    return any(a.name == first and b.name == second and set(a.results) & set(b.operands) for a in steps for b in steps)


def inaccurate(ulp):
    return Result(Outcome.DIVERGES, faults=(Fault(Kind.INACCURATE, ulp=ulp),))


def test_a_program_shrinks_to_the_two_ops_that_the_fault_needs():
    def function(xp, a, b):
        return {"sum": xp.sum(xp.tanh(xp.log((a * 2 + b) ** xp.cos(b))), axis=0), "other": a - b}

    end = shrunk(reproducer(function, X, X), lambda s: WRONG if feeds(s.program, "pow", "log") else PASSES)
    assert end.program.ops == ["pow", "log"]
    assert [array.tolist() for array in end.arrays.values()] == [0, 0]


@pytest.mark.parametrize(("needed", "ops"), [(["scan", "add"], ["add", "scan"]), (["add"], ["add"])])
def test_a_loop_stays_only_where_the_fault_needs_it(needed, ops):
    start = reproducer(lambda xp, x: xp.scan(lambda total, row: xp.sin(total) + xp.exp(row), x[0], x), X)
    assert shrunk(start, lambda s: WRONG if set(needed) <= set(s.program.ops) else PASSES).program.ops == ops


def test_no_loop_without_an_end_is_handed_to_the_compiler():
    def counted(xp, x):
        return xp.while_loop(lambda carry: carry[0] < 3, lambda carry: (carry[0] + 1, -carry[1]), (0, x))[1]

    def judge(s):
        values_of(s.program, list(s.arrays.values()))
        return WRONG if "while_loop" in s.program.ops else PASSES

    assert "negative" not in shrunk(reproducer(counted, X), judge).program.ops


def test_a_constant_stays_one_only_where_the_fault_needs_that():
    def judge(s):
        return WRONG if feeds(s.program, "constant", "multiply") and "add" in s.program.ops else PASSES

    end = shrunk(reproducer(lambda xp, x: (x + 1.5) * 7.25, X), judge)
    assert [step.options["value"] for step in end.program.steps if step.name == "constant"] == [0]


def test_a_size_shrinks_to_its_threshold_with_the_option_that_repeats_it():
    start = reproducer(lambda xp, x: xp.reshape(x, (5000, 1)), np.arange(5000, dtype=np.float32))
    end = shrunk(start, lambda s: WRONG if s.program.ops and s.arrays["x1"].size > 4096 else PASSES)
    assert end.arrays["x1"].shape == (4097,) and not end.arrays["x1"].any()


def test_the_one_value_that_matters_is_kept_in_an_array_that_cannot_shrink():
    x = np.where(np.arange(350).reshape(7, 50) == 123, np.nan, X)
    end = shrunk(reproducer(lambda xp, x: -x, x), lambda s: WRONG if _has_nan_among(s, 350) else PASSES)
    assert np.flatnonzero(end.arrays["x1"]).tolist() == [123]


def _has_nan_among(reproducer, count):
    return any(array.size == count and np.isnan(array).any() for array in reproducer.arrays.values())


def test_a_value_gets_as_few_digits_as_the_fault_allows():
    start = reproducer(lambda xp, x: -x, np.float32([1.5, 88.72839, 3]))
    end = shrunk(start, lambda s: WRONG if (abs(s.arrays["x1"] - 88.72) < 0.03).any() else PASSES)
    assert end.arrays["x1"] == np.float32(88.7)


@pytest.mark.parametrize(
    ("original", "other"),
    [
        (WRONG, divergence(Kind.ZERO_SIGN, "wrong", Blame.COMPILATION)),
        (WRONG, divergence(Kind.NAN_DROPPED, "wrong", Blame.OP)),
        (inaccurate(1e7), inaccurate(5)),
        (Result(Outcome.CRASHED, error="SIGSEGV"), Result(Outcome.CRASHED, error="SIGABRT")),
        (Result(Outcome.UNSUPPORTED, "no kernel", error="E"), Result(Outcome.UNSUPPORTED, "bad rank", error="E")),
    ],
)
def test_it_does_not_slip_into_another_failure(original, other):
    end = shrunk(reproducer(lambda xp, x: -x, X[0]), lambda s: original if s.arrays["x1"].size >= 10 else other)
    assert end.arrays["x1"].size == 10


def test_an_error_is_the_same_one_with_other_shapes_and_names_in_it():
    def refusal(text):
        return Result(Outcome.UNSUPPORTED, text, error="InvalidArgumentError", phase=Phase.COMPILE)

    failure = Symptom.of(refusal("no kernel for f32[7,50] in __inference_f_12"))
    assert failure.recurs_in(refusal("no kernel for f32[] in __inference_f_7431"))


def test_a_new_failure_does_not_shrink_into_a_known_one():
    def judge(s):
        return Result(Outcome.DIVERGES, str(s.arrays["x1"].size), faults=WRONG.faults)

    end = shrunk(reproducer(lambda xp, x: -x, X[0]), judge, is_known=lambda result: int(result.message) < 4)
    assert end.arrays["x1"].size == 4


def test_inputs_are_left_alone_where_only_the_case_says_that_they_are_bad():
    start = reproducer(lambda xp, x: -x, X).with_case(expect={"jax": ExpectedError("ValueError", Phase.RUN)})
    assert shrunk(start, lambda _: divergence(Kind.ERROR_DROPPED, "it returns", Blame.OP)) is start


NAMES = [f"pass{n}" for n in range(32)]


def test_bisection_finds_a_pass_in_few_experiments_beside_one_that_is_needed():
    asked = []

    def effect(disabled):
        asked.append(disabled)
        return Effect.BREAKS if "pass30" in disabled else Effect.CURES if "pass11" in disabled else Effect.NONE

    assert bisect(NAMES, effect) == [("pass11",)]
    assert len(asked) < 20


def test_bisection_finds_two_passes_that_each_cause_it():
    found = bisect(NAMES, lambda disabled: Effect.CURES if {"pass3", "pass20"} <= set(disabled) else Effect.NONE)
    assert found == [("pass3", "pass20")]


@pytest.mark.parametrize("effect", [Effect.NONE, Effect.BREAKS])
def test_bisection_blames_nothing_where_nothing_cures(effect):
    assert bisect(NAMES, lambda _: effect) == []


def test_the_run_of_a_pass_that_is_shown_is_the_one_that_changed_the_arithmetic(tmp_path):
    dumps = {
        "0000.outer.after_pipeline-start.before_inner": "x = f32[] log(a)\ny = f32[] reshape(x)",
        "0001.inner.after_algsimp.before_dce": "x = f32[] log(a)",
        "0002.inner.after_algsimp.before_dce": "x = f32[] multiply(a, b)",
        "0003.outer.after_inner.before_fusion": "x = f32[] multiply(a, b)",
    }
    for name, text in dumps.items():
        (tmp_path / f"module_0004.f.{name}.txt").write_text(text)
    (tmp_path / "module_0005.eager.0001.outer.after_cse.before_dce.txt").write_text("")
    history = History.read(tmp_path)
    assert "multiply" in history.main_change("algsimp").after and "log" in history.main_change("algsimp").before
    # Compilation stopped, so the pass that was about to run is a suspect too.
    assert history.passes == ["algsimp", "fusion"]
