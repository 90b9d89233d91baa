"""`jitconform compare`: TensorFlow beside JAX."""

from dataclasses import replace

import pytest
from made_up import cell, element, off_by, raising, run, wrong

from jitconform.model.faults import Excused
from jitconform.model.result import Outcome
from jitconform.model.shard import Shard

KNOWN = ("loses-nan",)
CASE = {"suite": "refusals/shapes", "family": None}


def excused(framework, *examples, **fields):
    latitude = Excused(len(examples), repr(examples), examples)
    return cell("cast", framework, outcome="differs", rules=("conversion",), latitude=latitude, **fields)


def behaviour(framework, outcome="conforms", **fields):
    return cell("mixing", framework, None, outcome, check="behaviour", **CASE, **fields)


LACKING = (("tf", "undefined"), ("jax", "conforms"))
SHARED = element("0", "44", x="nan")
DIFFERENCES = {
    "the compiler refuses": (
        [raising("exp", "tf", known=("table/exp/float32",)), cell()],
        {"Only JAX compiles": "TF fails: unsupported (TypeError at compile), though it runs eagerly"},
    ),
    "a refusal is expected of one": (
        [cell("mask", "tf", **CASE), raising("mask", outcome="conforms", check="refusal", phase="trace", **CASE)],
        {"Only TensorFlow compiles": "mask (float32) | JAX refuses it at trace: TypeError"},
    ),
    "one lacks a dtype": (
        [cell("exp", "tf", "int8", "undefined"), cell("exp", "jax", "int8"), cell("exp", "tf"), cell()],
        {"Only JAX compiles": "exp | TF lacks it for int8, eagerly too"},
    ),
    "one lacks two dtypes alike": (
        [cell("exp", side, dtype, outcome) for side, outcome in LACKING for dtype in ("int8", "uint8")]
        + [cell("exp", "tf"), cell()],
        {"Only JAX compiles": "2 | exp | TF lacks it for int8, uint8, eagerly too"},
    ),
    "one lacks an option of a dtype that it has": (
        [cell("exp", side, outcome=outcome, variant="exclusive") for side, outcome in LACKING] + [cell("exp", "tf")],
        {"Only JAX compiles": "exp (exclusive) | TF lacks the option named, eagerly too"},
    ),
    "one lacks the derivative": (
        [cell("exp", side, outcome=outcome, check="gradients") for side, outcome in LACKING] + [cell("exp", "tf")],
        {"Only JAX compiles": "exp | TF has no such derivative"},
    ),
    "one lacks the op": (
        [cell("exp", "tf"), cell(outcome="undefined")],
        {"Only TensorFlow compiles": "exp | JAX lacks the op"},
    ),
    "one is wrong": (
        [wrong("max", "tf", known=KNOWN), cell("max")],
        {"TensorFlow is wrong": "max (float32) | loses-nan: 2.0, not nan, at x = 0.5"},
    ),
    "one is wrong, by an entry with a slash in its name": (
        [wrong("max", "tf", known=("ours/max/1",)), cell("max")],
        {"TensorFlow is wrong": "max (float32) | ours/max/1: 2.0, not nan, at x = 0.5"},
    ),
    "one crashes": (
        [cell("exp", "tf"), raising(outcome="crashed", error="SIGSEGV", message="SIGSEGV at compile")],
        {"JAX is wrong": "exp (float32) | crashed: SIGSEGV at compile"},
    ),
    "both are wrong alike": (
        [wrong("max", "tf"), wrong("max")],
        {"Both are wrong": "2 | max (float32) | diverges (nan-dropped): 2.0, not nan, at x = 0.5"},
    ),
    "one takes a liberty": (
        [cell("cast", "tf"), excused("jax", element("255", "44", x="300"))],
        {"Unspecified behaviour that differs": "conversion: cast at x = 300 is 44 in TF and 255 in JAX"},
    ),
    "each takes another liberty": (
        [excused("tf", SHARED, element("0", "44", "300", 1)), excused("jax", SHARED, element("255", "44", "300", 1))],
        {"Unspecified behaviour that differs": "conversion: cast at x = 300 is 0 in TF and 255 in JAX"},
    ),
    "they observe different things": (
        [behaviour("tf", observed="copied"), behaviour("jax", "differs", observed="refused")],
        {"Unspecified behaviour that differs": "mixing | TF: copied; JAX: refused"},
    ),
    "one raises, as it should, and the other returns": (
        [cell("take", "tf", check="errors", observed="raised"), cell("take")],
        {"Unspecified behaviour that differs": "TF: raised; JAX: returned"},
    ),
    "one is more accurate": (
        [
            off_by(4.1, "tanh", "tf"),
            off_by(1.2, "tanh"),
            off_by(9, "tanh", "tf", "float64"),
            off_by(1, "tanh", "jax", "float64"),
        ],
        {"JAX is more accurate": "tanh | float32: 1.2 against 4.1 ULP; float64: 1 against 9 ULP"},
    ),
    "both take the same liberty": ([excused("tf", SHARED), excused("jax", SHARED)], {}),
    "liberties on other inputs": ([excused("tf", SHARED, input_digest="other"), cell("cast")], {}),
    "only an eager run is wrong": (
        [cell("exp", "tf", outcome="differs", rules=("rewrite", "eager-wrong")), cell()],
        {},
    ),
    "neither has the dtype": ([cell("exp", "tf", outcome="undefined"), cell(outcome="undefined")], {}),
    "nearly as accurate": ([off_by(1.2, "exp", "tf"), off_by(1.0)], {}),
    "both are correctly rounded": ([off_by(0.5, "exp", "tf"), off_by(0.1)], {}),
    "one unlucky element": ([off_by(4, "exp", "tf", mean=0.2), off_by(1, mean=0.3)], {}),
    "errors far within a cancelling sum's budget": ([off_by(60, "sum", "tf", budget=900.0), off_by(9, "sum")], {}),
    "an op on constants": ([off_by(4, "exp", "tf", variant="constant"), off_by(0.5, variant="constant")], {}),
    "errors on other inputs": ([off_by(4, "exp", "tf", input_digest="other"), off_by(1)], {}),
}


@pytest.mark.parametrize(("results", "expected"), DIFFERENCES.values(), ids=DIFFERENCES)
def test_each_difference_is_one_line_under_its_heading(command, results, expected):
    answer = command("compare", run(*results))
    assert (answer.status, list(answer.sections)) == (0, list(expected))
    for title, words in expected.items():
        (line,) = answer.sections[title]
        assert line.endswith(words)


def test_faults_that_differ_are_each_given_their_owner(command):
    answer = command("compare", run(wrong("max", "tf", known=KNOWN), wrong("max", kind="zero-sign")))
    assert [line.split(" | ")[2].partition(":")[0] for line in answer.sections["Both are wrong"]] == [
        "in JAX, diverges (zero-sign)",
        "in TF, loses-nan",
    ]


def test_cases_of_one_name_are_told_apart_by_their_suites(command):
    pairs = [(wrong("ported", "tf", suite=s, family=None), cell("ported", suite=s, family=None)) for s in ("a", "b")]
    lines = command("compare", run(*pairs[0], *pairs[1]), "--op=ported").sections["TensorFlow is wrong"]
    assert [line.split(" | ")[1] for line in lines] == ["a::ported (float32)", "b::ported (float32)"]


MIXED = run(
    *(wrong("max", "tf", family="reductions"), cell("max", family="reductions")),
    *(off_by(1, "exp", "tf"), off_by(3), cell("log", "tf"), cell("log")),
    *(cell("mask", "tf", **CASE), wrong("mask", **CASE)),
    *(cell("sin", "tf", outcome="skipped"), cell("sin")),
)


def test_the_heading_counts_the_cells_that_both_were_judged_on(command):
    assert command("compare", MIXED).output.splitlines()[:2] == [
        "TensorFlow 2.22.0 and JAX 0.10.2 on cpu",
        "Of 4 cells that both frameworks were judged on, 1 show no difference.",
    ]


@pytest.mark.parametrize(
    ("option", "titles"),
    [
        ("--family=reductions", ["TensorFlow is wrong"]),
        ("--family=refusals", ["JAX is wrong"]),
        ("--family=reductions,refusals/shapes", ["TensorFlow is wrong", "JAX is wrong"]),
        ("--op=Exp, log", ["TensorFlow is more accurate", "Each cell"]),
        ("--op=exp", ["TensorFlow is more accurate", "Each cell"]),
    ],
)
def test_it_narrows_to_a_family_a_suite_or_an_op(command, option, titles):
    assert list(command("compare", MIXED, option).sections) == titles


def test_an_op_is_shown_cell_by_cell(command):
    assert command("compare", MIXED, "--op=exp").sections["Each cell"] == [
        "1 | exp float32 | TF conforms, 1 ULP; JAX conforms, 3 ULP"
    ]


def test_a_misspelt_name_is_refused_with_the_nearest(command):
    answer = command("compare", MIXED, "--family=reduction")
    assert answer.status == 2 and answer.complaint.endswith("'reduction'; did you mean 'reductions'?\n")


def test_a_run_of_one_framework_is_refused(command):
    answer = command("compare", run(cell(), replace(cell("exp", "tf"), outcome=Outcome.SKIPPED)))
    assert answer.status == 2 and "no verdict on TensorFlow" in answer.complaint


def test_a_shard_says_that_it_is_one(command):
    assert "This is shard 1/2 alone" in command("compare", run(*MIXED.results, shard=Shard(1, 2))).output


def test_all_adds_the_ledgers_reason_and_the_ids(command):
    assert command("compare", run(wrong("max", "tf", known=KNOWN), cell("max")), "--all").sections == {
        "TensorFlow is wrong": [
            "1 | max (float32) | loses-nan: 2.0, not nan, at x = 0.5",
            "It compares and selects. https://example.org/issues/1",
            "ops::max[values-tf-cpu-float32]",
        ]
    }
