"""Checks under each of TensorFlow's constructs: the error fires when it should, and only then."""

import numpy as np
import pytest
import tensorflow as tf

from jitconform.runtime import RuntimeCheckError, isolated, raise_if_error, set_error_if

jit = tf.function(jit_compile=True)


@pytest.fixture(autouse=True)
def no_error_leaks_between_tests():
    with isolated():
        yield


def checked(x):
    set_error_if(x < 0, "negative")
    return x * x * x


compiled_check = jit(checked)


def error_of(function, x):
    function(tf.constant(x))
    try:
        raise_if_error()
    except RuntimeCheckError as error:
        return str(error)
    return None


def grad(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return gradient


def forward_mode(function):
    def tangent(x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    return tangent


def in_cond(x):
    """Checks only below 10 in magnitude."""
    if tf.abs(x) < 10:
        x = checked(x)
    return x


def in_loop(x):
    for _ in tf.range(2):
        x = checked(x)
    return x


def nested_in_cond_in_loop(x):
    for step in tf.range(2):
        if step == 1:
            x = compiled_check(x)
    return x


def in_scan(x):
    return tf.scan(lambda total, element: total + checked(element), tf.stack([1.0, x]))


def in_map_fn(x):
    return tf.map_fn(checked, tf.stack([1.0, x]))


def without_result(x):
    checked(x)


def nested(x):
    return compiled_check(x) + 1


@tf.custom_gradient
def in_custom_gradient(x):
    return checked(x), lambda upstream: upstream


@tf.custom_gradient
def in_backward_pass(x):
    return tf.identity(x), lambda upstream: upstream * checked(x)


def backward_pass_in_cond(x):
    return tf.cond(x < 10, lambda: in_backward_pass(x), lambda: x)


def backward_pass_in_loop(x):
    return tf.while_loop(lambda x: True, lambda x: (in_backward_pass(x),), (x,), maximum_iterations=2)[0]


PLACES = {
    "plain": checked,
    "no-result": without_result,
    "nested": nested,
    "cond": in_cond,
    "loop": in_loop,
    "nested-in-cond-in-loop": nested_in_cond_in_loop,
    "scan": in_scan,
    "map-fn": in_map_fn,
    "grad": grad(checked),
    "grad-of-nested": grad(compiled_check),
    "grad-of-cond": grad(in_cond),
    "grad-of-loop": grad(in_loop),
    "second-order": grad(grad(compiled_check)),
    "forward-mode": forward_mode(checked),
    "custom-gradient": grad(in_custom_gradient),
    "custom-gradient-backward": grad(in_backward_pass),
    "custom-gradient-backward-in-cond": grad(backward_pass_in_cond),
    "custom-gradient-backward-in-loop": grad(backward_pass_in_loop),
    "recompute": grad(tf.recompute_grad(checked)),
}


@pytest.mark.parametrize(
    ("place", "jit_compile"),
    [(place, True) for place in PLACES]
    + [(place, False) for place in ("no-result", "nested-in-cond-in-loop", "second-order")],
)
def test_traced(place, jit_compile):
    function = PLACES[place]
    traced = tf.function(function, jit_compile=jit_compile)
    np.testing.assert_equal(np.asarray(traced(tf.constant(2.0))), np.asarray(function(tf.constant(2.0))))
    assert [error_of(traced, x) for x in (1.0, -1.0, 1.0)] == [None, "negative", None]


@pytest.mark.parametrize(
    ("derivative", "at_two"),
    [
        pytest.param(grad(compiled_check), 12, id="reverse"),
        pytest.param(grad(grad(compiled_check)), 12, id="second-order"),
        pytest.param(forward_mode(compiled_check), 12, id="forward"),
        pytest.param(grad(jit(in_cond)), 12, id="cond"),
    ],
)
def test_differentiated_from_outside(derivative, at_two):
    assert derivative(tf.constant(2.0)) == at_two
    raise_if_error()
    assert error_of(derivative, -2.0) == "negative"


def test_check_in_a_compiled_backward_pass_needs_the_tape_inside_a_function():
    inside = jit(grad(jit(in_backward_pass)))
    assert inside(tf.constant(2.0)) == 8
    assert [error_of(inside, x) for x in (1.0, -1.0)] == [None, "negative"]
    with pytest.raises(NotImplementedError, match="Move the tape inside"):
        grad(jit(in_backward_pass))(tf.constant(2.0))


def test_jacobian():
    @jit
    def jacobian(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = compiled_check(x)
        return tape.jacobian(y, x)

    assert [error_of(jacobian, [1.0, x]) for x in (1.0, -1.0)] == [None, "negative"]


def test_untaken_branch_invents_nothing():
    compiled = jit(in_cond)
    assert [error_of(compiled, x) for x in (-20.0, -2.0)] == [None, "negative"]


def test_run_functions_eagerly():
    tf.config.run_functions_eagerly(True)
    try:
        assert [error_of(jit(in_loop), x) for x in (1.0, -1.0)] == [None, "negative"]
    finally:
        tf.config.run_functions_eagerly(False)


def test_concrete_function_of_unknown_shape():
    concrete = jit(checked).get_concrete_function(tf.TensorSpec(None))
    assert [error_of(concrete, x) for x in ([1.0], [[1.0, -1.0]])] == [None, "negative"]


def test_variable_as_predicate_is_read_at_each_call():
    flag = tf.Variable(False)

    @jit
    def flagged(_):
        set_error_if(flag, "flag")

    assert error_of(flagged, 0) is None
    flag.assign(True)
    assert error_of(flagged, 0) == "flag"


def test_dataset_map_reports_to_the_thread_that_built_it():
    def consume(values):
        return list(tf.data.Dataset.from_tensor_slices(values).map(checked, num_parallel_calls=2))

    assert [error_of(consume, [1.0, x, 1.0]) for x in (1.0, -1.0)] == [None, "negative"]


def test_state_is_int64_and_compiled_code_has_no_host_callback():
    hlo = compiled_check.experimental_get_compiler_ir(tf.constant(1.0))(stage="optimized_hlo")
    assert "(f32[], s64[1]{0})->(f32[], s64[1]{0})" in hlo
    assert not any(op in hlo for op in ("custom-call", "outfeed", "send("))
    # The control: XLA refuses a callback, so no function that it compiled can hold one.
    with pytest.raises(tf.errors.InvalidArgumentError, match="EagerPyFunc"):
        jit(lambda x: tf.py_function(checked, [x], tf.float32))(tf.constant(1.0))


def in_vectorized_map(function):
    def mapped(x):
        def element(x):
            function(x)
            return x

        return tf.vectorized_map(element, tf.stack([1.0, x]))

    return mapped


def in_loop_condition(function):
    return lambda x: tf.while_loop(lambda x: function(x) > 100, lambda x: (x - 1,), (x,))


def in_strategy(function):
    return lambda x: tf.distribute.MirroredStrategy(["CPU:0"]).run(tf.function(function), (x,))


@pytest.mark.parametrize("function", [checked, compiled_check], ids=["direct", "cached-trace"])
@pytest.mark.parametrize(
    ("construct", "named"),
    [
        (in_vectorized_map, "vectorized_map"),
        (lambda function: jit(in_vectorized_map(function)), "vectorized_map"),
        (lambda function: jit(in_loop_condition(function)), "condition"),
        (in_strategy, "tf.distribute"),
        (lambda function: lambda x: tf.compat.v1.wrap_function(function, [x]), "drops side effects"),
    ],
    ids=["vectorized-map", "compiled-vectorized-map", "loop-condition", "strategy", "wrap-function"],
)
def test_refused(construct, named, function):
    compiled_check(tf.constant(1.0))
    with pytest.raises(NotImplementedError, match=f"set_error_if cannot .*{named}"):
        construct(function)(tf.constant(-1.0))


def test_session_graph_is_refused():
    with tf.Graph().as_default(), pytest.raises(NotImplementedError, match="session"):
        checked(tf.constant(1.0))


@pytest.mark.parametrize("function", [checked, nested_in_cond_in_loop])
def test_saved_model_is_refused(function, tmp_path):
    module = tf.Module()
    module.function = tf.function(function, jit_compile=True, input_signature=[tf.TensorSpec([])])
    with pytest.raises(ValueError, match="set_error_if cannot be saved"):
        tf.saved_model.save(module, tmp_path)
