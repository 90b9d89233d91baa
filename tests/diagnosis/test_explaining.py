"""Explanations of real faults and of planted ones, each down to a script that fails in the same way."""

import linecache
import re

import numpy as np
import pytest
import specimens

from jitconform.diagnosis.hunt.findings import Knowledge
from jitconform.diagnosis.hunt.hunter import Hunter
from jitconform.diagnosis.hunt.steered.corpus import Corpus
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.model.arguments import Arguments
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
    assert found.confirmed and found.cure is None and str(found.cause) == "it fails eagerly too"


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
    assert [place.line for place in explained(specimens.fault_in_a_while_loop).places] == [line]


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
    assert found.confirmed and found.result.outcome == "unsupported" and "could not be shrunk" in found.shrinking
    assert "before XLA's passes run" in str(found.cause)
    assert "UniqueWithCounts" in (found.folder / "issue.md").read_text()


def test_a_variable_that_is_left_wrong(explained):
    found = explained(specimens.variable_left_wrong, seconds=0)
    assert found.confirmed and "tf.math.maximum(" in found.script.text and not found.script.imports


def test_a_crash_in_a_callback_is_reproduced_with_the_whole_case(explained):
    found = explained(specimens.aborts_on_a_large_value)
    assert found.confirmed and (found.result.outcome, found.result.error) == ("crashed", "SIGABRT")
    assert "the case could not be shrunk" in found.shrinking and found.script.imports == ("jitconform",)


def test_a_fault_deep_in_a_keras_model_is_shrunk_to_its_line(explained):
    found = explained(specimens.deep_in_a_keras_model)
    assert found.confirmed and imports_of(found) == {"numpy", "tensorflow"} and "to 2 ops" in found.shrinking
    assert found.script.text.count("\n") < 25 and "pickle" not in found.script.text
    (place,) = found.places
    assert place.scope.endswith("log_of_a_cube") and "tf.math.log(" in linecache.getline(place.file, place.line)


def test_a_model_that_is_built_at_its_first_call_is_explained_with_its_known_fault(explained):
    found = explained(specimens.built_at_its_first_call)
    assert found.confirmed and not found.script.imports and "known fault tf-fast-min-max" in repr(found)


def test_the_hlo_is_that_of_the_failing_function(explained):
    found = explained(specimens.masked_attention, cause=True, seconds=0)
    assert found.confirmed and found.cause.modules
    assert all("exponential(" in module for module in found.cause.modules.values())


def test_a_function_that_does_not_pickle_is_explained_from_its_program(explained):
    found = explained(specimens.holds_a_lock, True)
    assert found.confirmed and imports_of(found) == {"jax", "numpy"}


def test_without_a_program_or_a_pickle_there_is_no_script(explained):
    found = explained(specimens.holds_a_lock, False)
    assert not found.confirmed and "does not pickle" in (found.folder / "explanation.txt").read_text()


def test_a_port_that_differs_gets_its_line_and_no_upstream_report(explained):
    found = explained(specimens.slipped_port, cause=True, seconds=0)
    assert found.confirmed and str(found.cause) == "the two functions differ, eagerly too"
    assert "the port first differs in" in repr(found) and not (found.folder / "issue.md").exists()


def test_nor_does_a_wrong_custom_gradient_get_one(explained):
    found = explained(specimens.wrong_custom_gradient, seconds=0)
    assert found.confirmed and not (found.folder / "issue.md").exists()


def test_a_hunt_follows_a_real_fault_to_its_pass(pool):
    arrays = {"a": np.float32([[1, -1], [2, 3]]), "b": np.float32([1, 3])}
    program = record(specimens.log_of_a_power, Arguments.of(list(arrays.values()), {}))
    hunter = Hunter(pool, ["tf"], Knowledge(), Corpus(0), searches_passes=True)
    with Worker(pool) as worker:
        hunter.follow(worker, (7,), Reproducer.portable(program, arrays, "tf"))
    (group,) = hunter.groups
    assert (group.seeds, group.example.program.ops, group.example.cause.passes) == (
        [(7,)],
        ["pow", "log"],
        ("algsimp",),
    )
