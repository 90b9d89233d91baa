"""Explanations of real faults and of planted ones, each down to a script that fails in the same way."""

import re

import numpy as np
import pytest
import specimens

from jitconform.diagnosis.hunt.findings import Knowledge
from jitconform.diagnosis.hunt.hunter import Hunter
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.model.arguments import Arguments
from jitconform.model.errors import InputError
from jitconform.program.recorder import record
from jitconform.worker.pool import Worker

FAST_MIN_MAX = "--xla_cpu_enable_fast_min_max=false"


def imports_of(found):
    return set(re.findall(r"^\s*(?:import|from) (\w+)", found.script.text, re.MULTILINE))


def test_a_lost_nan_is_blamed_on_the_flag_and_the_script_passes_without_it(explained, run):
    found = explained(specimens.catalogued, "maximum[values-tf-cpu-float32]", cause=True)
    assert found.confirmed and found.cure == FAST_MIN_MAX
    assert "to 1 op and 2 values" in found.shrinking
    assert imports_of(found) == {"numpy", "tensorflow"}
    cured = run(found.folder / "reproduce.py", flags=FAST_MIN_MAX)
    assert cured.code == 0 and not cured.shows(found.result)


def test_an_absltest_case_fails_and_passes_as_the_plain_script_does(explained, run):
    found = explained(specimens.catalogued, "minimum[values-tf-cpu-bfloat16-scalar]", absltest=True)
    assert found.confirmed and "absltest.main()" in found.script.text
    assert run(found.folder / "reproduce_test.py", flags=FAST_MIN_MAX).code == 0


def test_a_fault_that_eager_execution_shares_is_said_to_be_there_too(explained):
    found = explained(specimens.catalogued, "gelu[values-tf-cpu-float64]", cause=True)
    assert found.confirmed and found.cure is None and str(found.cause) == "it is there eagerly too"


def test_a_pass_is_blamed_although_the_cured_value_is_too_ill_conditioned_to_judge(explained):
    found = explained(specimens.tiny_number_over_itself, cause=True, seconds=0)
    assert found.cure == "--xla_disable_hlo_passes=algsimp"


def test_a_dropped_error_has_no_cure(explained):
    found = explained(specimens.catalogued, "floor_divide[invalid-tf-cpu-int32-by_zero]", cause=True)
    assert found.confirmed and found.result.faults[0].kind == "error-dropped"
    assert found.cure is None and "no pass or flag cures it" in str(found.cause) and found.cause.experiments > 3


def test_loops_and_branches_are_written_in_the_frameworks_own(explained):
    found = explained(specimens.fault_in_a_loop_in_a_branch, seconds=0)
    assert found.confirmed and "tf.scan(" in found.script.text and "tf.cond(" in found.script.text
    assert "its limit stopped it" in found.shrinking


def test_a_while_loop_is_written_and_then_shrunk_to_the_line_at_fault(explained):
    whole = explained(specimens.fault_in_a_while_loop, seconds=0)
    assert whole.confirmed and "tf.while_loop(" in whole.script.text and "specimens.py:" not in repr(whole)
    line = specimens.fault_in_a_while_loop.__code__.co_firstlineno + 3
    assert re.findall(r"specimens.py:(\d+)", repr(explained(specimens.fault_in_a_while_loop))) == [str(line)]


@pytest.mark.parametrize("cell", [specimens.fault_in_a_pytree, specimens.fault_at_one_size])
def test_a_call_is_reproduced_with_its_containers_and_at_its_failing_size(explained, cell):
    assert explained(cell, seconds=0).confirmed


@pytest.mark.parametrize(
    ("presentation", "text"),
    [("constant_last", "lambda x1: "), ("vectorised", "tf.vectorized_map("), ("unknown_shapes", "TensorSpec([None]")],
)
def test_a_presentation_is_reproduced(explained, presentation, text):
    found = explained(specimens.catalogued, f"maximum[values-tf-cpu-float32-{presentation}]", seconds=0)
    assert found.confirmed and text in found.script.text


def test_a_gradient_is_reproduced_with_its_cotangent(explained):
    found = explained(specimens.guarded_root, seconds=0)
    assert found.confirmed and "tf.GradientTape()" in found.script.text and "cotangent = " in found.script.text


def test_a_wrong_shape(explained):
    found = explained(specimens.squeezed_places, seconds=0)
    assert found.confirmed and "assert got == ()" in found.script.text


def test_a_refusal(explained):
    found = explained(specimens.refused_in_tf, cause=True)
    assert found.confirmed and found.result.outcome == "unsupported" and "to 1 value" in found.shrinking
    assert "before XLA's passes run" in str(found.cause)
    assert "UniqueWithCounts" in (found.folder / "issue.md").read_text()


def test_a_variable_that_is_left_wrong(explained):
    found = explained(specimens.variable_left_wrong, seconds=0)
    assert found.confirmed
    assert "@tf.function(jit_compile=True)" in found.script.text and not found.script.imports


def test_a_crash_is_shrunk_to_the_value_that_causes_it(explained):
    found = explained(specimens.aborts_on_a_large_value)
    assert found.confirmed and (found.result.outcome, found.result.error) == ("crashed", "SIGABRT")
    assert re.search(r"np.array\((8|9|10|11)\.0, np.float32\)", found.script.text)


def test_a_native_function_is_written_out_with_all_that_it_refers_to(explained):
    found = explained(specimens.wrong_custom_gradient, seconds=0)
    assert found.confirmed and not found.script.imports and imports_of(found) == {"collections", "jax", "numpy"}


@pytest.mark.parametrize("where", ["global", "case"])
def test_what_cannot_be_written_out_is_imported_and_named(explained, where):
    found = explained(specimens.holds_a_lock, where, seconds=0)
    assert found.confirmed and found.script.imports == ("specimens",)
    assert "It imports specimens." in repr(found)
    assert "it imports `specimens`" in (found.folder / "issue.md").read_text()


def test_what_cannot_be_imported_either_is_a_clear_error(explained):
    with pytest.raises(InputError, match="cannot be taken to a fresh process: it uses a lock, which"):
        explained(specimens.holds_a_lock, "nowhere")


def test_a_port_that_differs_is_not_blamed_on_the_compiler(explained):
    found = explained(specimens.slipped_port, cause=True, seconds=0)
    assert found.confirmed and str(found.cause) == "the two functions differ, eagerly too"
    assert "tensorflow" not in imports_of(found)


def test_a_hunt_follows_a_real_fault_to_its_pass(pool):
    arrays = {"a": np.float32([[1, -1], [2, 3]]), "b": np.float32([1, 3])}
    program = record(specimens.log_of_a_power, Arguments.of(list(arrays.values()), {}))
    hunter = Hunter(pool, ["tf"], Knowledge())
    with Worker(pool) as worker:
        hunter.follow(worker, 7, Reproducer.portable(program, arrays, "tf"))
    (group,) = hunter.groups
    assert (group.seeds, group.example.program.ops, group.example.cause.passes) == ([7], ["pow", "log"], ("algsimp",))
