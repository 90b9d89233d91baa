"""No attribute of a mapped op is ignored, and no result has another shape than its graph says."""

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf

import jitconform as jc
from jitconform.backends.tf.importing import attributes, containers, interpreter
from jitconform.model.gaps import Caveat, Note

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
FLOAT8 = tf.dtypes.experimental.float8_e4m3fn


def checked(function, *args):
    (result,) = jc.check(tf=function, args=args or (X,), checks="values").results
    return result


def gaps(result):
    return {gap.name: gap for gap in result.gaps}


@pytest.fixture
def unknown(monkeypatch):
    """Make an attribute one that nobody has thought about, as a new TensorFlow's would be."""

    def forget(name):
        monkeypatch.setattr(attributes, "INERT", attributes.INERT - {name})
        monkeypatch.setattr(attributes, "_options", {})

    return forget


HONEST = {
    "float8": (lambda x: tf.cast(tf.cast(x, FLOAT8), tf.float32), X),
    "mean_of_uint8": (tf.reduce_mean, np.full((4, 4), 200, np.uint8)),
    "mean_of_int32": (tf.reduce_mean, np.full(4, 2**30, np.int32)),
    "negative_batch_dims": (lambda x, i: tf.gather(x, i, axis=1, batch_dims=-1), X, np.int32([[2, 0]] * 4)),
    "ignored_indices": (
        lambda x, i: tf.raw_ops.GatherNd(params=x, indices=i, bad_indices_policy="IGNORE"),
        X,
        np.int32([[0], [7]]),
    ),
    "bucketized_int64": (lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[16777220.0]), np.int64([16777219])),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_unusual_attribute_or_dtype_raises_no_alarm(name):
    result = checked(*HONEST[name])
    assert result.ok, result
    assert Note.BORROWED not in gaps(result)


def test_an_op_whose_attribute_is_not_honoured_is_borrowed():
    result = checked(lambda x: tf.raw_ops.Cast(x=x, DstT=tf.float16, Truncate=True))
    assert result.ok, result
    assert gaps(result)[Note.BORROWED].what == ("Cast",)


@pytest.mark.parametrize("alpha", [0.2, 0.5])
def test_a_mapping_that_ignores_an_attribute_is_used_only_at_its_default(monkeypatch, alpha):
    monkeypatch.setitem(interpreter.OPS, "LeakyRelu", lambda xp, node, x: xp.leaky_relu(x, 0.2))
    result = checked(lambda x: tf.nn.leaky_relu(x, alpha))
    assert result.ok, result
    assert (Note.BORROWED in gaps(result)) == (alpha != 0.2)


def test_an_update_with_an_unknown_attribute_is_borrowed_and_made_once(unknown):
    unknown("use_locking")
    variable = tf.Variable(X)

    def step(g):
        tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=0.5, delta=g, use_locking=True)
        return variable.read_value()

    result = checked(step)
    assert result.ok, result
    assert gaps(result)[Note.BORROWED].what == ("ResourceApplyGradientDescent",)


@pytest.mark.parametrize("name", ["parallel_iterations", "TensorListStack.num_elements"])
def test_an_unknown_attribute_of_a_loop_or_a_list_makes_a_gap(unknown, name):
    def rows(x):
        return tf.map_fn(tf.sin, x, parallel_iterations=1)

    assert Caveat.NO_INDEPENDENT_TRUTH not in gaps(checked(rows))
    unknown(name)
    assert f"the attribute {name.split('.')[-1]}" in str(gaps(checked(rows))[Caveat.NO_INDEPENDENT_TRUTH])


def test_an_export_is_imported_with_all_its_attributes():
    result = checked(jax2tf.convert(jnp.sin))
    assert result.ok, result
    assert not result.gaps


def test_an_attribute_that_is_listed_for_one_op_is_of_a_mapped_op():
    listed = {name.split(".")[0] for name in attributes.INERT if "." in name}
    assert listed <= {*interpreter.OPS, *containers.OPS, *interpreter._OWN}


@pytest.mark.parametrize(("table", "op"), [(interpreter.OPS, "Sin"), (containers.OPS, "ReadVariableOp")])
def test_a_mapping_to_the_wrong_shape_is_an_error_of_the_harness(monkeypatch, table, op):
    variable, right = tf.Variable(X), table[op]
    monkeypatch.setitem(table, op, lambda *args: right(*args)[:1])
    result = checked(lambda x: tf.sin(x) + variable)
    assert result.outcome == "error"
    assert f"jitconform itself raised AssertionError: {op} is mapped to the shape (1, 3)" in result.message


@pytest.mark.parametrize(("dilations", "is_inferred_wrongly"), [((2, 3), True), ((2, 2), False)])
def test_a_wrong_static_shape_is_not_an_error_of_the_harness(dilations, is_inferred_wrongly):
    """TensorFlow's shape inference for Conv3D swaps the dilations of the height and the width."""
    x, kernel = (np.resize(X, shape) for shape in ((1, 3, 7, 7, 2), (2, 2, 2, 2, 1)))
    result = checked(
        lambda x, kernel: tf.nn.conv3d(x, kernel, [1] * 5, "VALID", dilations=[1, 1, *dilations, 1]), x, kernel
    )
    assert result.outcome != "error"
    assert ("but its kernel returns (1, 2, 5, 4, 1)" in str(result.gaps)) == is_inferred_wrongly
