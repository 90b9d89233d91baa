"""What only XLA can run on a CPU is judged against the truth alone, and still may not drop an error."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scoring.deep import marked_ops_are_identities, miscompiled

import jitconform as jc
from jitconform.model.faults import Kind
from jitconform.model.gaps import Note

RNG = np.random.default_rng(0)
IMAGE, KERNEL = (RNG.normal(size=shape).astype(np.float32) for shape in ((2, 4, 5, 6), (2, 2, 4, 3)))


def convolved(x):
    return tf.nn.conv2d(x, KERNEL, 1, "SAME", "NCHW")


def has_eager_kernels():
    try:
        convolved(IMAGE)
    except tf.errors.OpError:
        return False
    return True


WITHOUT_ONEDNN = pytest.mark.skipif("has_eager_kernels()", reason="on this CPU, oneDNN has channels-first kernels")


def values(function, *others):
    (result,) = jc.check(tf=function, args=(IMAGE, *others), checks="values").results
    return result


CHANNELS_FIRST = {
    "convolution": convolved,
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, KERNEL, [1] * 4, "SAME", "NCHW"),
    "max_pool": lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME", "NCHW"),
    "avg_pool": lambda x: tf.nn.avg_pool2d(x, 2, 2, "SAME", "NCHW"),
    "depth_to_space": lambda x: tf.nn.depth_to_space(x, 2, "NCHW"),
}


@WITHOUT_ONEDNN
@pytest.mark.parametrize("name", CHANNELS_FIRST)
def test_channels_first_conforms_with_a_note(name):
    assert_conforms_with_a_note(CHANNELS_FIRST[name])


def assert_conforms_with_a_note(function):
    for result in jc.check(tf=function, args=(IMAGE,), checks=("values", "gradients")).results:
        assert result.outcome == "conforms", result
        assert [gap.name for gap in result.gaps] == [Note.NO_EAGER_RUN]


def test_a_channels_first_keras_model_conforms():
    keras.utils.set_random_seed(0)
    convolution = keras.layers.Conv2D(3, 2, activation="tanh", data_format="channels_first")
    pool = keras.layers.MaxPooling2D(data_format="channels_first")
    model = keras.Sequential([keras.Input(IMAGE.shape[1:]), convolution, keras.layers.BatchNormalization(1), pool])
    for result in jc.check(tf=model, args=(IMAGE,), checks=("values", "gradients")).results:
        assert result.outcome == "conforms", result


@WITHOUT_ONEDNN
def test_a_batch_norm_has_its_gradient_judged():
    scale, offset, mean, variance = RNG.uniform(1, 2, (4, 4)).astype(np.float32)

    def normalised(x):
        return tf.compat.v1.nn.fused_batch_norm(
            tf.nn.avg_pool2d(x, 2, 1, "SAME", "NCHW"), scale, offset, mean, variance, 1e-3, "NCHW", False
        )[0]

    assert_conforms_with_a_note(normalised)


@WITHOUT_ONEDNN
@pytest.mark.parametrize("check", ["values", "gradients"])
def test_a_wrong_value_is_caught_and_no_eager_kernel_is_blamed(check):
    with marked_ops_are_identities():
        report = jc.check(tf=lambda x: miscompiled(convolved(x), np.float32(1.001)) ** 2, args=(IMAGE,), checks=check)
    assert [(result.outcome, result.blame) for result in report.results] == [("diverges", None)]


def asserting(x, i):
    y = convolved(x)
    tf.debugging.assert_less(i, 2)
    return y


def in_a_training_step(x, i):
    y = tf.nn.dropout(tf.ensure_shape(convolved(x), (2, 3, None, 6)), 0.1)
    with tf.GradientTape() as tape:
        tape.watch(y)
        z = tf.while_loop(lambda n, y: n < 2, lambda n, y: (n + 1, tf.sin(y)), (0, y), maximum_iterations=2)[1]
    jc.set_error_if(i < 0, "negative")
    return tf.gather(tape.gradient(z, y), i)


def with_a_variable():
    table = tf.Variable([1.0, 2.0])
    return lambda x, i: convolved(x) * tf.gather(table, i)


FAILING = {
    "assertion": lambda: asserting,
    "index": lambda: lambda x, i: tf.gather(convolved(x), i),
    "index_in_a_training_step": lambda: in_a_training_step,
    "index_of_a_variable": with_a_variable,
    "numerics": lambda: lambda x, i: tf.debugging.check_numerics(convolved(x) / tf.cast(7 - i, tf.float32), "no"),
}


@pytest.mark.parametrize("name", FAILING)
def test_an_error_behind_a_missing_kernel_is_still_dropped(name):
    assert values(FAILING[name](), np.int32(1)).ok
    result = values(FAILING[name](), np.int32(7))
    assert (result.outcome, result.kinds, result.error) == ("diverges", (Kind.ERROR_DROPPED,), "InvalidArgumentError")


def test_a_refusal_is_not_put_down_to_the_missing_kernel():
    result = values(lambda x: tf.strings.length(tf.strings.as_string(convolved(x))))
    assert result.outcome == "unsupported"
    assert "AsString" in result.message


@pytest.mark.parametrize("scale", [1, 2])
def test_an_original_without_an_eager_kernel_still_holds_its_rewrite(scale):
    def original(x, kernel):
        return tf.nn.conv2d(x, kernel, 1, "SAME", data_format="NCHW")

    def rewrite(x, kernel):
        return scale * tf.transpose(tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), kernel, 1, "SAME"), [0, 3, 1, 2])

    args = jc.floats(1, 2, 4, 4), jc.floats(3, 3, 2, 2)
    report = jc.check(tf=rewrite, original=original, args=args, dtypes="float32", checks=("values", "gradients"))
    assert [result.outcome for result in report.results] == ["conforms" if scale == 1 else "diverges"] * 2
