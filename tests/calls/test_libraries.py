"""Keras, Flax, optax and Equinox, used as their own guides use them. Each fault has an honest twin."""

import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest
import tensorflow as tf
from flax import linen, nnx

import jitconform as jc

X, Y = (
    np.random.default_rng(seed).normal(size=shape).astype(np.float32) for seed, shape in enumerate([(8, 4), (8, 2)])
)
IDS = np.int32([[1, 4, 4], [0, 7, 2]])


def leaks(x, bug):
    """`x`, with a gradient that is 1% off under `jax.jit` if there is a bug."""
    return x + (x - jax.lax.stop_gradient(x)) * (0.01 * (bug and not jax.config.jax_disable_jit))


def failure(**options):
    (result,) = (result for result in jc.check(**options).results if not result.ok)
    return result


def bits(tree):
    leaves = jax.tree.leaves(tree)
    is_key = [jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in leaves]
    return [np.asarray(jax.random.key_data(x) if key else x).tobytes() for x, key in zip(leaves, is_key, strict=True)]


class Normalised(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear, self.norm = nnx.Linear(4, 2, use_bias=False, rngs=rngs), nnx.BatchNorm(2, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x)))


def nnx_step(bug):
    def step(model, optimizer, x, y):
        loss, gradients = nnx.value_and_grad(lambda model: jnp.mean((leaks(model(x), bug) - y) ** 2))(model)
        optimizer.update(model, gradients)
        return loss

    return step


def test_an_nnx_training_step_is_judged_by_the_state_that_it_leaves_and_the_users_is_untouched():
    model = Normalised()
    optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    before, options = bits((model, optimizer)), {"args": (model, optimizer, X, Y), "checks": ("compiled", "values")}
    jc.assert_conforms(jax=nnx.jit(nnx_step(False), donate_argnums=(0, 1)), **options, strict=True)
    assert "optimizer" in " ".join(failure(jax=nnx.jit(nnx_step(True)), **options).wrong_arrays)
    assert jc.check(jax=nnx_step(False), **options).results[1].caveats == ("state-unchecked",)
    assert bits((model, optimizer)) == before
    nnx.jit(nnx_step(False))(model, optimizer, X, Y)
    assert bits((model, optimizer)) != before


def test_a_step_that_splits_and_merges():
    graph, state = nnx.split(Normalised())

    def apply(state, x):
        model = nnx.merge(graph, state)
        return model(x), nnx.state(model)

    jc.assert_conforms(jax=apply, args=(state, X), strict=True)


def test_a_module_that_jit_refuses_is_put_back():
    model = Normalised()
    before = bits(model)
    assert failure(jax=model, args=(X,), checks="values").error == "TraceContextError"
    assert bits(model) == before and model(X).shape == (8, 2)


def test_the_weights_of_a_closed_over_module_are_differentiated_and_its_own_jit_still_works():
    embed = nnx.Embed(9, 4, rngs=nnx.Rngs(0))
    honest = jax.jit(lambda ids: jnp.tanh(embed(ids)))
    before = honest(IDS)
    assert jc.assert_conforms(jax=honest, args=(IDS,), strict=True).results[2].elements == 36
    assert failure(jax=lambda ids: leaks(embed(ids), True), args=(IDS,)).worst.array.startswith("gradient for variable")
    assert np.array_equal(honest(IDS), before)


def test_weights_that_have_no_derivative_are_a_caveat_and_the_arguments_are_still_checked():
    linear = nnx.Linear(4, 4, rngs=nnx.Rngs(0))

    def served(x, bug):
        table = jax.lax.zeta(abs(linear.kernel[...]) + 2, 1.0)
        return leaks(x, bug) @ table

    (result,) = jc.check(jax=lambda x: served(x, False), args=(X,), checks="gradients").results
    assert (result.outcome, result.caveats, result.elements) == ("conforms", ("gradient-unchecked",), X.size)
    assert failure(jax=lambda x: served(x, True), args=(X,), checks="gradients").outcome == "diverges"


def test_a_linen_model_with_an_optax_state():
    model, adam = linen.Sequential([linen.Dense(5), linen.tanh, linen.Dense(2)]), optax.adam(1e-2)
    params = model.init(jax.random.key(0), X)

    def step(bug):
        def update(params, state, x, y):
            gradients = jax.grad(lambda params: jnp.mean((leaks(model.apply(params, x), bug) - y) ** 2))(params)
            updates, state = adam.update(gradients, state)
            return optax.apply_updates(params, updates), state

        return update

    options = {"args": (params, adam.init(params), X, Y), "checks": "values"}
    jc.assert_conforms(jax=step(False), **options, strict=True)
    assert ".mu" in " ".join(failure(jax=step(True), **options).wrong_arrays)


@pytest.mark.parametrize("wrap", [eqx.filter_jit, lambda function: function], ids=["filter_jit", "plain"])
def test_an_equinox_module_is_an_argument_like_any_other(wrap):
    model = eqx.nn.MLP(4, 2, 5, 1, jnp.tanh, key=jax.random.key(0))
    jc.assert_conforms(jax=wrap(lambda model, x: jax.vmap(model)(x)), args=(model, X), strict=True)
    result = failure(jax=wrap(lambda model, x: leaks(jax.vmap(model)(x), True)), args=(model, X), wrt="model")
    assert "gradient for model.layers[0].weight" in result.wrong_arrays


def test_an_equinox_step_may_return_its_module():
    @eqx.filter_jit(donate="all")
    def step(model, x):
        gradients = eqx.filter_grad(lambda model: jax.vmap(model)(x).sum())(model)
        return eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, gradients))

    model = eqx.nn.MLP(4, 2, 5, 1, jnp.tanh, key=jax.random.key(0))
    assert jc.assert_conforms(jax=step, args=(model, X), checks="values", strict=True).results[0].elements == 37
    assert not model.layers[0].weight.is_deleted()


KERAS_ON_TOKENS = """
import keras, numpy as np, jitconform as jc
framework = {"tensorflow": "tf", "jax": "jax"}[keras.backend.backend()]
module = jc.Backend(framework, "cpu").module

class Leaky(keras.Layer):
    bug = False

    def call(self, x):
        is_eager = module.config.functions_run_eagerly() if framework == "tf" else module.config.jax_disable_jit
        return x + (x - keras.ops.stop_gradient(x)) * (0.01 * (self.bug and not is_eager))

keras.utils.set_random_seed(0)
layers = [keras.layers.Embedding(9, 4, "normal"), leaky := Leaky(), keras.layers.LayerNormalization()]
model = keras.Sequential([keras.Input([3], dtype="int32"), *layers, keras.layers.Dense(2)])
before = [weight.numpy().tobytes() for weight in model.weights]
options = {framework: model, "args": (jc.integers(2, 3, high=9),)}
assert jc.assert_conforms(**options, strict=True).results[2].elements == model.count_params()
leaky.bug = True
(wrong,) = jc.check(**options, checks="gradients").results[0].wrong_arrays
assert "embeddings" in wrong and before == [weight.numpy().tobytes() for weight in model.weights]
"""


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_the_weights_of_a_keras_model_on_token_ids_are_differentiated(backend):
    if backend == keras.backend.backend():
        exec(KERAS_ON_TOKENS, {})
        return
    environment = os.environ | {"KERAS_BACKEND": backend}
    run = subprocess.run([sys.executable, "-c", KERAS_ON_TOKENS], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_a_keras_training_step_passes_with_no_caveat():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(3, name="first"), keras.layers.BatchNormalization(), keras.layers.Dense(2)]
    model, optimizer = keras.Sequential([keras.Input([4]), *layers]), keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    def state():
        return [variable.numpy().tobytes() for variable in (*model.variables, *optimizer.variables)]

    before, report = state(), jc.assert_conforms(tf=step, args=(X, Y), checks="values")
    # Normalisation cancels the first bias, so its gradient is rounding error. That counts as judged.
    assert not report.results[0].caveats
    assert state() == before


@pytest.mark.parametrize("framework", ["tf", "jax"])
def test_a_complex_result_is_differentiated(framework):
    rfft, stop = {"tf": (tf.signal.rfft, tf.stop_gradient), "jax": (jnp.fft.rfft, jax.lax.stop_gradient)}[framework]

    def spectrum(x, bug):
        is_eager = tf.config.functions_run_eagerly() or jax.config.jax_disable_jit
        return rfft(x * (stop(x) if bug and not is_eager else x))

    options = {"args": (X,), "checks": "gradients"}
    jc.assert_conforms(**{framework: lambda x: spectrum(x, False)}, **options, strict=True)
    assert failure(**{framework: lambda x: spectrum(x, True)}, **options).outcome == "diverges"


def test_a_ports_own_weights_are_differentiated_too():
    embed = nnx.Embed(9, 4, rngs=nnx.Rngs(0))
    table = tf.constant(embed.embedding[...])
    options = {"tf": lambda ids: tf.gather(table, ids), "args": (IDS,), "frameworks": "jax", "checks": "gradients"}
    assert jc.assert_conforms(jax=embed, **options, strict=True).results[0].elements == 36
    assert failure(jax=lambda ids: leaks(embed(ids), True), **options).blame == "tracing"
