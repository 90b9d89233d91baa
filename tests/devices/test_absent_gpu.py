"""Compiling for a GPU that is not there. JAX's tests need the extra, so `ci/gpu-compile` runs this file too."""

from dataclasses import replace
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform.reports.comparison import comparison
from jitconform.reports.environment import Environment
from jitconform.reports.results_file import RunRecord

HAS_EXTRA = bool(find_spec("jax_cuda12_plugin"))
needs_extra = pytest.mark.skipif(not HAS_EXTRA, reason="needs the extra gpu-compile")
IMAGE, KERNEL = np.ones((1, 4, 4, 1)), np.ones((2, 2, 1, 1))


def tf_filter(x, kernel):
    doubled = x * 2
    return tf.nn.conv2d(doubled, kernel, 1, "SAME")


def jax_filter(x, kernel):
    doubled = x * 2
    return jax.lax.conv_general_dilated(doubled, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


FILTERS = [pytest.param("tf", tf_filter), pytest.param("jax", jax_filter, marks=needs_extra)]


def filtered(framework, function, dtype, **options):
    return jc.check(**{framework: function}, args=(IMAGE.astype(dtype), KERNEL.astype(dtype)), **options)


@pytest.mark.parametrize(("framework", "function"), FILTERS)
def test_what_compiles_says_that_nothing_was_executed(framework, function):
    report = filtered(framework, function, np.float32, compile_for=["h100", "t4"])
    variants = {"tf": [None, "reverse"], "jax": ["h100", "t4", "reverse-h100", "reverse-t4"]}[framework]
    assert [(r.outcome, r.device, r.variant) for r in report.results] == [("conforms", "gpu", v) for v in variants]
    assert all("nothing was executed" in r.message and r.elements is None for r in report.results)


@pytest.mark.parametrize(("framework", "function"), FILTERS)
def test_an_integer_convolution_is_refused_at_its_line_and_on_the_gpu_alone(framework, function):
    assert filtered(framework, function, np.int32, checks="values").ok
    (result,) = filtered(framework, function, np.int32, checks="values", compile_for="h100").results
    assert (result.outcome, result.phase) == ("unsupported", "compile") and "the CPU compiles it" in result.message
    assert [blocker.place.line for blocker in result.blockers] == [function.__code__.co_firstlineno + 2]
    first, *_ = comparison(RunRecord(Environment(), (replace(result, suite="own"),))).sections
    assert (first.title, first.cells) == ("The GPU differs from the CPU", 1)


def test_a_training_step_is_lowered_with_its_variables_and_does_not_train():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), keras.layers.BatchNormalization()])
    model.compile("adam", "mse")
    before, data = model.get_weights(), (np.ones((4, 3), np.float32), np.ones((4, 2), np.float32))
    report = jc.check(tf=model.train_step, args=(data,), checks="values", compile_for="t4")
    assert [result.outcome for result in report.results] == ["conforms"]
    assert all(map(np.array_equal, before, model.get_weights()))


def test_a_function_with_variables_is_refused_for_the_kernel_that_it_lacks():
    kernel = tf.Variable(KERNEL.astype(np.int32))
    options = {"args": (IMAGE.astype(np.int32),), "checks": "values", "compile_for": "t4"}
    (result,) = jc.check(tf=lambda x: tf_filter(x, kernel), **options).results
    assert (result.outcome, [blocker.op for blocker in result.blockers]) == ("unsupported", ["Conv2D"])


def test_what_the_cpu_refuses_too_says_so():
    options = {"args": (IMAGE.astype(np.float32),), "checks": "values", "compile_for": "t4"}
    (result,) = jc.check(tf=lambda x: tf.image.resize(x, (3, 3), "bicubic"), **options).results
    assert (result.outcome, result.error, result.observed) == ("unsupported", "InvalidArgumentError", None)
    assert [blocker.op for blocker in result.blockers] == ["ResizeBicubic"]


@needs_extra
def test_jax_reaches_ptx_for_the_card(tmp_path, monkeypatch):
    own = jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda it, given: own(it, given | {"xla_dump_to": str(tmp_path)})
    )
    assert jc.check(jax=jnp.tanh, args=(np.ones(3, np.float32),), checks="values", compile_for="t4").ok
    assert any(".target sm_75" in file.read_text() for file in tmp_path.glob("*.ptx"))


@pytest.mark.skipif(HAS_EXTRA, reason="needs an environment without the extra")
def test_without_the_extra_it_says_how_to_install_it():
    with pytest.raises(jc.CaseError, match=r"pip install 'jitconform\[gpu-compile\]'"):
        jc.check(jax=jnp.tanh, args=(jc.floats(3),), compile_for="h100")


def test_an_unknown_card_is_refused():
    with pytest.raises(jc.CaseError, match="did you mean 'h100'"):
        jc.check(tf=tf.tanh, args=(jc.floats(3),), compile_for="h200")


@needs_extra
def test_a_sharded_jax_function_is_compiled_for_several_cards():
    report = jc.check(lambda xp, x: x @ x.mT, args=(jc.floats(6, 5),), dtypes="float32", shard_axis=0, compile_for="t4")
    assert {result.outcome for result in report.results} == {"conforms"}
