"""Everything that stops compilation is listed at once, with its line, and each way round compiles."""

import linecache
from functools import partial

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform.backends.tf.blockers import _MUST_BE_CONSTANT

X = np.float32([1, -2, 3, 4])
IMAGES = np.random.default_rng(0).random((2, 6, 6, 3), np.float32)


def only(function, *args, checks="values", framework="tf", **options):
    return jc.check(**{framework: function}, args=args, checks=checks, **options).results[0]


def source(blocker):
    return linecache.getline(blocker.place.file, blocker.place.line).strip()


class Hosted(keras.layers.Layer):
    def call(self, x):
        return tf.ensure_shape(tf.numpy_function(np.sqrt, [x], x.dtype), x.shape)


class Spelled(keras.layers.Layer):
    def call(self, x):
        text = tf.strings.as_string(x)
        return x * tf.cast(tf.strings.length(text), x.dtype)


class Enlarged(keras.layers.Layer):
    method = "bicubic"

    def call(self, x):
        return tf.image.resize(x, (8, 8), self.method)


def test_three_layers_that_each_stop_compilation_are_all_named():
    layers = [Hosted(name="hosted"), keras.layers.Dense(3), Spelled(name="spelled"), Enlarged(name="enlarged")]
    model = keras.Sequential([keras.Input((6, 6, 3)), *layers], name="net")
    result = only(model, IMAGES)
    assert result.outcome == "unsupported"
    assert [(b.op, b.dtype, b.place.scope.split("/")[-1].removesuffix("_1")) for b in result.blockers] == [
        ("PyFunc", "float32", "hosted"),
        ("AsString", "float32", "spelled"),
        ("StringLength", "string", "spelled"),
        ("ResizeBicubic", "float32", "enlarged"),
    ]
    for blocker, call in zip(result.blockers, ["numpy_function", "as_string", "length", "resize"], strict=True):
        assert f".{call}(" in source(blocker) and str(blocker) in repr(jc.Report((result,)))


def test_a_library_layer_is_placed_at_the_users_call_or_else_in_the_library():
    model = keras.Sequential([keras.Input((6, 6, 3)), keras.layers.Resizing(8, 8, "bicubic", name="enlarged")])
    (alone,) = only(model, IMAGES).blockers
    assert alone.place.in_library and alone.place.file.startswith("keras") and "enlarged" in alone.place.scope
    (called,) = only(lambda x: model(x) + 1, IMAGES).blockers
    assert "model(x) + 1" in source(called) and "enlarged" in called.place.scope


@pytest.mark.parametrize("checks", ["values", "gradients"])
def test_bilinear_is_a_way_round_bicubic(checks):
    (blocker, *_) = only(partial(tf.image.resize, size=(8, 8), method="bicubic"), IMAGES, checks=checks).blockers
    assert '"bilinear"' in blocker.way_round
    result = only(partial(tf.image.resize, size=(8, 8), method="bilinear"), IMAGES, checks=checks)
    assert result.ok and not result.blockers


def test_blockers_are_found_in_loops_and_in_branches_that_are_not_taken():
    def function(x):
        for _ in tf.range(3):
            if x[0] > 100:
                x += tf.cast(tf.unique_with_counts(x).count[0], x.dtype)
            else:
                x = tf.ensure_shape(tf.numpy_function(np.sin, [x], x.dtype), x.shape)
        return x

    found = {blocker.op: source(blocker) for blocker in only(function, X).blockers}
    assert found.keys() == {"UniqueWithCounts", "PyFunc"}
    assert "unique_with_counts" in found["UniqueWithCounts"] and "numpy_function" in found["PyFunc"]


def test_a_blocker_of_the_backward_pass_has_the_forward_line():
    def function(x):
        y = tf.image.resize(x, (8, 8), "nearest")
        return tf.square(y)

    assert only(function, IMAGES).ok
    (blocker,) = only(function, IMAGES, checks="gradients").blockers
    assert blocker.op == "ResizeNearestNeighborGrad" and blocker.place.backward and "nearest" in source(blocker)


def test_a_dtype_without_a_kernel_is_told_from_an_op_without_one():
    def function(x):
        return tf.linalg.lu(tf.reshape(x, (2, 2))).lu, tf.cumsum(tf.cast(x, tf.int16))

    found = {blocker.op: blocker for blocker in only(function, X).blockers}
    assert found["Lu"].reason == "XLA has no kernel for it"
    assert (found["Cumsum"].dtype, found["Cumsum"].way_round) == ("int16", "cast to int32")
    assert only(lambda x: tf.cumsum(tf.cast(x, tf.int32)), X).ok


def halving(x, maximum_iterations=None):
    more = lambda y: tf.reduce_max(y) > 1  # noqa: E731
    return tf.while_loop(more, lambda y: [tf.sin(y) + y / 2 - 0.6], [x], maximum_iterations=maximum_iterations)[0]


def test_the_gradient_of_a_loop_needs_a_bound():
    (blocker,) = only(halving, X, checks="gradients").blockers
    assert blocker.op == "While" and "tf.while_loop" in source(blocker) and "maximum_iterations" in blocker.way_round
    assert only(halving, X).ok and only(partial(halving, maximum_iterations=9), X, checks="gradients").ok


M = tf.constant([[1.0, 2], [3, 4]])
SEED = [1, 2]
SIZED = {
    "All": lambda n: tf.reduce_all(M > 0, n),
    "Any": lambda n: tf.reduce_any(M > 0, n),
    "ArgMax": lambda n: tf.argmax(M, n),
    "ArgMin": lambda n: tf.argmin(M, n),
    "Cumsum": lambda n: tf.cumsum(M, n),
    "ExpandDims": lambda n: tf.expand_dims(M, n),
    "Max": lambda n: tf.reduce_max(M, n),
    "Mean": lambda n: tf.reduce_mean(M, n),
    "Min": lambda n: tf.reduce_min(M, n),
    "MirrorPad": lambda n: tf.pad(M, [[n, 0], [0, 0]], "REFLECT"),
    "OneHot": lambda n: tf.one_hot([0], n + 1),
    "Pad": lambda n: tf.pad(M, [[n, 0], [0, 0]]),
    "PadV2": lambda n: tf.pad(M, [[n, 0], [0, 0]], constant_values=2),
    "Prod": lambda n: tf.reduce_prod(M, n),
    "Sum": lambda n: tf.reduce_sum(M, n),
    "Fill": lambda n: tf.fill([n + 1], 2.0),
    "BroadcastTo": lambda n: tf.broadcast_to(2.0, [n + 1]),
    "Range": lambda n: tf.range(n + 1),
    "Reshape": lambda n: tf.reshape(M, [n + 1, -1]),
    "ResizeBilinear": lambda n: tf.image.resize(IMAGES, [n + 1, 2]),
    "ResizeNearestNeighbor": lambda n: tf.image.resize(IMAGES, [n + 1, 2], "nearest"),
    "RandomStandardNormal": lambda n: tf.random.normal([n + 1]),
    "RandomUniform": lambda n: tf.random.uniform([n + 1]),
    "RandomUniformInt": lambda n: tf.random.uniform([n + 1], 0, 3, tf.int32),
    "StatelessRandomNormalV2": lambda n: tf.random.stateless_normal([n + 1], SEED),
    "StatelessRandomUniformV2": lambda n: tf.random.stateless_uniform([n + 1], SEED),
    "ScatterNd": lambda n: tf.scatter_nd([[0]], [1.0], [n + 1]),
    "SplitV": lambda n: tf.split(M, [n, 2 - n])[1],
    "TensorListReserve": lambda n: tf.TensorArray(tf.float32, n + 1, element_shape=()).write(0, 1.0).stack(),
    "Tile": lambda n: tf.tile(M, [n + 1, 1]),
    "Transpose": lambda n: tf.transpose(M, [n, 1 - n]),
    "UnsortedSegmentMax": lambda n: tf.math.unsorted_segment_max(M, [0, 0], n + 1),
    "UnsortedSegmentMin": lambda n: tf.math.unsorted_segment_min(M, [0, 0], n + 1),
    "UnsortedSegmentProd": lambda n: tf.math.unsorted_segment_prod(M, [0, 0], n + 1),
    "UnsortedSegmentSum": lambda n: tf.math.unsorted_segment_sum(M, [0, 0], n + 1),
}


@pytest.mark.parametrize("op", sorted(_MUST_BE_CONSTANT))
def test_a_size_that_must_be_constant(op):
    def function(x):
        for n in tf.range(2):
            x += tf.reduce_sum(tf.cast(SIZED[op](n), x.dtype))
        return x

    result = only(function, X)
    assert result.outcome == "unsupported"
    assert [(b.op, "must be constant" in b.reason) for b in result.blockers] == [(op, True)]


def test_what_would_compile_is_not_listed_beside_a_blocker():
    model = keras.Sequential([keras.Input((6, 18)), keras.layers.GRU(3), keras.layers.Dense(2, "softmax")])

    def function(x, n):
        for at in tf.range(2):
            x += tf.reduce_sum(x[at : at + 1]) + tf.reduce_sum(tf.ones([n]))
        pooled = tf.nn.avg_pool2d(tf.nn.conv2d(x, tf.ones((2, 2, 3, 3)), 1, "SAME"), 2, 1, "SAME")
        return tf.linalg.lu(model(tf.reshape(pooled, (2, 6, 18))) + tf.eye(2)).lu

    assert [blocker.op for blocker in only(function, IMAGES, np.int32(2)).blockers] == ["Lu"]


def test_an_attribute_that_the_kernel_refuses_is_found_behind_another_blocker():
    def function(x):
        scale = tf.linalg.lu(x[0, :3, 0]).lu[0]
        return tf.nn.max_pool2d(x * scale, 2, 2, [[0, 0], [1, 0], [1, 0], [0, 0]])

    assert [blocker.op for blocker in only(function, IMAGES).blockers] == ["Lu", "MaxPool"]


@pytest.mark.parametrize("sizes", [(2, 4), (4, 2)])
def test_an_op_that_is_refused_at_one_shape_is_named_only_there(sizes):
    def function(x):
        def padded():
            first = tf.pad(x[: sizes[0]], [[2, 2]], "REFLECT")
            second = tf.pad(x[: sizes[1]], [[2, 2]], "REFLECT")
            return first[0] + second[0]

        return tf.linalg.lu(x[None, :1]).lu[0] + tf.cond(x[0] > 9, padded, lambda: x[0])

    pads = [source(blocker) for blocker in only(function, X).blockers if blocker.op == "MirrorPad"]
    assert len(pads) == 1 and f"sizes[{sizes.index(2)}]" in pads[0]


def test_a_dropped_assertion_is_listed_on_a_pass_and_its_way_round_fires():
    def asserting(x):
        tf.debugging.assert_less(x, 10.0)
        return x * 2

    def checking(x):
        jc.set_error_if(x >= 10, "too large")
        return x * 2

    result = only(asserting, X)
    (blocker,) = result.blockers
    assert result.ok and blocker.compiles and "assert_less" in source(blocker) and "set_error_if" in blocker.way_round
    assert "changes meaning: Assert" in repr(jc.Report((result,)))
    assert only(asserting, X * 10).faults[0].kind == "error-dropped"
    tf.function(checking, jit_compile=True)(tf.constant(X * 10))
    with pytest.raises(jc.RuntimeCheckError, match="too large"):
        jc.raise_if_error()


def test_a_tensor_array_that_should_grow():
    def function(x, size):
        rows = tf.TensorArray(x.dtype, size, dynamic_size=size < 4, element_shape=())
        for at in tf.range(4):
            rows = rows.write(at, x[at])
        return rows.stack()

    result = only(partial(function, size=2), X)
    assert not result.ok and "does not grow" in result.blockers[0].reason and ".write(" in source(result.blockers[0])
    assert tf.function(partial(function, size=2), jit_compile=True)(X).numpy().tolist() == [X[0], X[-1]]
    assert (result := only(partial(function, size=4), X)).ok and not result.blockers


def test_jax_names_the_line_that_concretised_a_tracer_and_its_argument():
    def inner(x, limit):
        return x if limit > 0 else -x

    def function(x, config):
        return inner(jnp.sin(x), config["limit"] * 2)

    (blocker,) = only(function, X, {"limit": np.float32(1)}, framework="jax").blockers
    assert "if limit > 0" in source(blocker) and "config['limit']" in blocker.reason
    assert only(lambda x, limit: jnp.where(limit > 0, x, -x), X, np.float32(1), framework="jax").ok


def test_jax_names_the_line_of_any_other_refusal():
    def function(x):
        return jax.nn.relu(x[x > 0])

    (blocker,) = only(function, X, framework="jax").blockers
    assert "x[x > 0]" in source(blocker)


def test_an_error_is_shown_with_its_reason():
    embedding = keras.Sequential([keras.Input((2,), dtype="int32"), keras.layers.Embedding(4, 3)])
    assert "is not in [0, 4)" in only(embedding, np.int32([[1, 7]])).message
    text = only(lambda text: tf.strings.length(text), np.array([b"ab"], object))
    assert text.outcome == "unsupported" and "string" in repr(jc.Report((text,))).lower()


def test_when_both_runs_raise_both_errors_are_shown():
    def function(x, n):
        return tf.reshape(x, [n, -1])

    result = only(function, X, np.int32(3))
    assert result.outcome == "error" and "eagerly too" in result.message and "compiled, it raises" in result.message


def test_what_plain_tf_function_refuses_too_is_not_blamed_on_compilation():
    result = only(lambda x, seed: tf.nn.dropout(x, 0.5, seed=seed), X, np.int32(3))
    assert result.blame == "tracing" and "plain tf.function" in result.message
