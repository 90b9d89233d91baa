"""The call that is checked is the one that the user makes: its containers, placement, aliasing and sizes."""

import dataclasses
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc

f32 = np.float32
X = f32([[0.3, -1.2, 2.1], [0.7, 0.1, -0.4]])


def under_jit():
    return not jax.config.jax_disable_jit


def under_xla():
    return not tf.config.functions_run_eagerly()


def only(**options):
    (result,) = jc.check(**{"checks": "values", **options}).results
    return result


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Affine:
    weight: jax.Array
    bias: jax.Array


@pytest.mark.parametrize("weight", [jnp.asarray(X), jc.floats(2, 3)], ids=["literal", "generator"])
def test_the_arrays_of_a_registered_pytree_are_differentiated(weight):
    def apply(layer, x, *, bug):
        return jnp.tanh((jax.lax.stop_gradient(layer.weight) if bug and under_jit() else layer.weight) * x + layer.bias)

    options = {"args": (Affine(weight, jnp.ones(3)), jc.floats(3)), "dtypes": "float32"}
    jc.assert_conforms(jax=lambda layer, x: apply(layer, x, bug=False), **options, strict=True)
    result = only(jax=lambda layer, x: apply(layer, x, bug=True), **options, checks="gradients")
    assert (result.outcome, result.worst.array) == ("diverges", "gradient for layer.weight")


def test_a_reference_gets_the_pytree_with_wide_arrays():
    options = {"jax": lambda layer: layer.weight * layer.bias, "args": (Affine(jnp.asarray(X), jnp.ones(3) / 3),)}
    jc.assert_conforms(**options, reference=lambda layer: layer.weight * layer.bias, strict=True)
    assert only(**options, reference=lambda layer: layer.weight).outcome == "diverges"


def test_a_dict_reaches_the_function_in_the_order_that_jit_gives_it():
    def joined(parts):
        return jnp.concatenate(list(parts.values()))

    assert only(jax=joined, args=({"a": X[0], "b": X[1]},)).outcome == "conforms"
    assert only(jax=joined, args=({"b": X[0], "a": X[1]},)).outcome == "diverges"


class Masked(tf.experimental.ExtensionType):
    values: tf.Tensor
    mask: tf.Tensor


COMPOSITES = {
    "ragged": (tf.ragged.constant([[0.3, 1.7], [], [2.2]]), lambda ragged: ragged.flat_values),
    "sparse": (tf.sparse.from_dense(X), lambda sparse: sparse.values),
    "extension type": (Masked(X, X > 0), lambda masked: masked.values),
}


@pytest.mark.parametrize(("composite", "values_of"), COMPOSITES.values(), ids=COMPOSITES)
def test_the_values_of_a_composite_tensor_are_traced_and_differentiated(composite, values_of):
    def squares(given, *, bug):
        values = values_of(given)
        assert tf.executing_eagerly() or tf.get_static_value(values) is None
        return values * (tf.stop_gradient(values) if bug and under_xla() else values), given

    jc.assert_conforms(tf=squares, args=(composite,), kwargs={"bug": False}, strict=True)
    assert only(tf=squares, args=(composite,), kwargs={"bug": True}, checks="gradients").outcome == "diverges"


@dataclasses.dataclass(init=False)
class Output(OrderedDict):
    """A mapping and a dataclass at once, as the outputs of Hugging Face's models are."""

    logits: tf.Tensor
    states: tuple


def test_a_mapping_of_the_users_own_is_looked_into():
    def model(x, *, bug):
        return Output(logits=x * 2, states=(x, x + bug * under_xla()))

    assert only(tf=model, args=(X,), kwargs={"bug": 0}).elements == 18
    assert only(tf=model, args=(X,), kwargs={"bug": 1}).worst.array == "result.states[1]"


def test_an_argument_keeps_its_weak_type():
    def dtype_of_product(scale):
        seen = []
        only(jax=lambda x, scale: seen.append((x * scale).dtype) or x, args=(X.astype(np.float16), scale))
        return seen[0]

    assert (dtype_of_product(jnp.asarray(0.3)), dtype_of_product(jnp.float32(0.3))) == (np.float16, np.float32)


def test_an_array_that_is_passed_twice_and_donated_once_raises_as_the_call_does():
    add, x = jax.jit(jnp.add, donate_argnums=0), jnp.asarray(X)
    result = only(jax=add, args=(x, x))
    assert result.outcome == "diverges" and "donat" in result.message
    assert only(jax=add, args=(x, x + 0)).outcome == "conforms"
    assert np.array_equal(x, X)


def test_a_donated_key_is_still_the_users():
    key = jax.random.key(3)
    draw = jax.jit(lambda key, x: (jax.random.split(key)[0], x + jax.random.normal(key, x.shape)), donate_argnums=0)
    assert only(jax=draw, args=(key, X)).ok and not key.is_deleted()


def test_a_key_is_traced():
    seen = set()
    only(
        jax=lambda key, x: seen.add(isinstance(key, jax.core.Tracer) and under_jit()) or x, args=(jax.random.key(0), X)
    )
    assert True in seen


def test_a_ref_is_passed_as_itself_and_put_back():
    total = jax.new_ref(jnp.ones(3))

    def accumulate(total, x):
        total[...] += x.astype(f32)
        return total[...]

    assert only(jax=accumulate, args=(total, X[0])).outcome == "conforms" and total[...].tolist() == [1, 1, 1]


def wrong_for_one_row(x):
    return x * tf.where(tf.equal(tf.shape(x)[0], 1) & under_xla(), 3.0, 2.0)


@pytest.mark.parametrize("x", [X, jc.floats(6, 3)], ids=["literal", "generator"])
def test_a_signature_with_an_unknown_size_is_called_at_size_one(x):
    def compiled(function, rows):
        return tf.function(function, jit_compile=True, input_signature=[tf.TensorSpec([rows, 3])])

    result = only(tf=compiled(wrong_for_one_row, None), args=(x,), dtypes="float32")
    assert result.outcome == "diverges" and result.message.endswith("(at the shapes x [1, 3])")
    assert only(tf=compiled(wrong_for_one_row, x.shape[0]), args=(x,), dtypes="float32").outcome == "conforms"
    jc.assert_conforms(tf=compiled(lambda x: x * 2, None), args=(x,), dtypes="float32", strict=True)


def test_a_generator_can_leave_a_size_open():
    seen = set()

    def masked(xp, x, mask):
        seen.add((x.shape, mask.shape))
        return xp.where(mask[:, None], x, 0)

    jc.assert_conforms(masked, args=(jc.floats(None, 3), jc.booleans(None)), dtypes="float32", strict=True)
    assert seen == {((rows, 3), (rows,)) for rows in (8, 1, 5)}
    squeezed = {"jax": lambda x: jnp.squeeze(x) if under_jit() else x, "dtypes": "float32"}
    assert [only(**squeezed, args=(jc.floats(rows, 3),)).outcome for rows in (8, None)] == ["conforms", "diverges"]


def test_a_size_that_does_not_suit_the_function_is_left_out():
    assert only(tf=lambda x: x[1] * 2, args=(jc.floats(None, 3),), dtypes="float32").outcome == "conforms"


def test_a_function_that_is_not_compiled_says_how_to_ask(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    module.serve = tf.function(lambda x: tf.tanh(x * module.scale), input_signature=[tf.TensorSpec([None, 3])])
    module.count = tf.function(lambda x: tf.unique_with_counts(x).count, input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(module, tmp_path, signatures=module.serve)
    loaded = tf.saved_model.load(tmp_path)

    for function in (module.serve, loaded.serve, loaded.signatures["serving_default"]):
        report = jc.check(tf=function, kwargs={"x": X}, checks="values")
        assert not report.ok and "pass jit_compile=True" in str(report) and "compilation changed" not in str(report)
        report = jc.assert_conforms(tf=function, kwargs={"x": X}, jit_compile=True)
        assert [result.outcome for result in report.results] == ["conforms"] * 3
    assert only(tf=loaded.count, args=(X[0],), jit_compile=True).outcome == "unsupported"
