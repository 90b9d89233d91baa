"""Input past a limit is refused with a plain message, and input within it is not."""

import subprocess
import sys

import numpy as np
import pytest

import jitconform as jc
from jitconform.model import memory
from jitconform.model.nests import DEEPEST

X = np.float32([1, 2])

UNDER_A_CAP = """
import resource, tracemalloc, jitconform as jc
resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)
tracemalloc.start()
(result,) = jc.check(jax=lambda x: x * 2, args=(jc.floats(10**8),), dtypes="float32", checks="values").results
print(result.outcome, result.message, tracemalloc.get_traced_memory()[1] < 2 * 10**8)
"""


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


def only(*portable, **options):
    (result,) = jc.check(*portable, checks="values", frameworks="jax", **options).results
    return result


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_arguments_too_large_for_the_memory_are_refused_before_they_are_drawn():
    run = subprocess.run([sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True, check=True)
    assert run.stdout.startswith("error the arguments have 100,000,000 values") and run.stdout.endswith("True\n")


def test_a_result_too_large_to_judge_is_refused(monkeypatch):
    options = {"jax": lambda x: x[:, None] * np.ones(2**20, np.float32), "args": (X,)}
    monkeypatch.setattr(memory, "available", lambda: 10**8)
    assert only(**options).message.startswith("the results have 2,097,152 values")


def test_running_out_of_memory_is_an_error_with_a_plain_message():
    assert only(jax=lambda x: np.empty(2**60, np.int8), args=(X,)).message == memory.OUT_OF_MEMORY


@pytest.mark.parametrize("depth", [DEEPEST + 1, 2000])
def test_a_nest_past_the_limit_is_refused(depth):
    with pytest.raises(jc.CaseError, match=f"more than {DEEPEST} levels deep"):
        jc.check(jax=lambda x: x, args=(nested(X, depth),))
    for options in ({"jax": lambda x: nested(x, depth)}, {"jax": abs, "reference": lambda x: nested(x, depth)}):
        assert only(**options, args=(X,)).outcome == "error"


def test_a_nest_at_the_limit_is_checked():
    assert only(jax=lambda x: x, args=(nested(X, DEEPEST),)).outcome == "conforms"
    assert only(lambda xp, x: x, args=(nested(X, DEEPEST),)).outcome == "conforms"


def test_a_nest_that_holds_itself_is_refused():
    (loop := [X]).append(loop)
    with pytest.raises(jc.CaseError, match="holds itself"):
        jc.check(jax=lambda x: x, args=(loop,))
