"""Faults in state, sizes, gradients and compilation, and passes that see too little."""

import random
import tempfile

import equinox as eqx
import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import tensorflow as tf
from flax import linen, nnx
from keras import layers

import jitconform as jc

from .pairs import STEP, compiled, data, fault, saved, sequential, skewed

# Python state, and calls after the first


@fault("frozen-state", counts_calls=True)
def keras_layer_counts_in_python(bug):
    class WarmUp(layers.Layer):
        def build(self, shape):
            self.calls, self.steps = 0, self.add_weight((), "zeros", trainable=False)

        def call(self, x):
            self.calls += 1
            self.steps.assign_add(1.0)
            return x * ((self.calls if bug else self.steps) / 100)

    model = sequential([5], layers.EinsumDense("ab,bc->ac", 3), WarmUp())
    return {"tf": model, "args": (data(2, 5),), "owns": model}


@fault("frozen-state")
def linen_noise_from_a_numpy_generator(bug):
    model, rng = linen.Dense(2), np.random.default_rng(5)

    @jax.jit
    def sample(params, key, x):
        return model.apply(params, x) + (rng.standard_normal(2, np.float32) if bug else jax.random.normal(key, (2,)))

    params = model.init(jax.random.key(5), data(3, 6))
    return {"jax": sample, "args": (params, jax.random.key(6), data(3, 6)), "owns": rng}


@fault("frozen-state")
def mixup_weight_from_the_random_module(bug):
    @tf.function(jit_compile=True)
    def mixup(x, drawn):
        weight = random.betavariate(2, 2) if bug else drawn
        return weight * x + (1 - weight) * x[::-1]

    return {"tf": mixup, "args": (data(4, 3, 2), tf.constant(0.3))}


@fault("inaccurate")
def moving_average_decays_too_fast(bug):
    module = tf.Module()
    module.mean = tf.Variable(data(6), trainable=False)

    @tf.function(jit_compile=True)
    def track(x):
        return module.mean.assign(module.mean * (0.8 if compiled(bug) else 0.9) + 0.1 * tf.reduce_mean(x, 0))

    return {"tf": track, "args": (data(3, 6),), "owns": module}


# Unknown dimensions


@fault("inaccurate")
def batch_size_assumed_when_it_is_unknown(bug):
    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None, 5])])
    def energy(x):
        return tf.reduce_sum(x * x, 0) / tf.cast((x.shape[0] or 6) if bug else tf.shape(x)[0], x.dtype)

    return {"tf": energy, "args": (data(6, 5),)}


@fault("shape")
def port_squeezes_a_batch_of_one(bug):
    head = sequential([7], layers.Dense(1, "softplus"))
    params = {"params": dict(zip(("kernel", "bias"), head.get_weights(), strict=True))}

    def port(x):
        return jax.nn.softplus(linen.Dense(1).apply(params, x)).squeeze(None if bug else 1)

    options = {"args": (jc.floats(None, 7),), "dtypes": "float32", "frameworks": "jax", "owns": head}
    return {"tf": lambda x: head(x)[:, 0], "jax": port, **options}


@fault("nan-invented")
def saved_model_divides_by_one_less_than_its_batch(bug):
    def spread(x):
        count = tf.cast(tf.shape(x)[0], x.dtype) - 1
        return tf.reduce_sum((x - tf.reduce_mean(x, 0)) ** 2, 0) / (count if bug else tf.maximum(count, 1))

    module = tf.Module()
    module.spread = tf.function(spread, [tf.TensorSpec([None, 3])], jit_compile=True)
    loaded = saved(module)
    options = {"reference": lambda x: x.var(0, ddof=len(x) > 1), "checks": "values", "owns": loaded}
    return {"tf": loaded.spread, "args": (data(5, 3),), **options}


# Gradients


class Skewed(layers.Wrapper):
    """A layer whose weights get a wrong gradient."""

    bug = False

    def call(self, x):
        return skewed(self.layer(x), self.bug, keras.ops.stop_gradient)


def on_tokens(framework, bug, *rest):
    embedding = Skewed(layers.Embedding(11, 3, keras.initializers.RandomNormal(stddev=1), name="words"))
    embedding.bug = bug
    model = sequential([5], embedding, *rest, dtype="int32")
    return {framework: model, "args": (jc.integers(3, 5, high=11),), "owns": model}


@fault("inaccurate", "embeddings")
def keras_text_classifier(bug):
    return on_tokens("tf", bug, layers.Conv1D(4, 2, activation="gelu"), layers.GlobalAveragePooling1D())


@fault("inaccurate", "embeddings", keras_backend="jax")
def keras_on_jax_recurrent_tagger(bug):
    return on_tokens("jax", bug, layers.GRU(2, return_sequences=True))


@fault("inaccurate", "moving_mean", keras_backend="jax")
def keras_on_jax_stateless_call(bug):
    model = sequential([4, 4, 2], layers.DepthwiseConv2D(2), layers.BatchNormalization(momentum=0.5))

    @jax.jit
    def forward(trainable, others, x):
        y, (mean, variance) = model.stateless_call(trainable, others, x, training=True)
        return y, {"moving_mean": others[0] if compiled(bug) else mean, "moving_variance": variance}

    state = ([v.value for v in each] for each in (model.trainable_variables, model.non_trainable_variables))
    return {"jax": forward, "args": (*state, data(3, 4, 4, 2)), "owns": model, **STEP}


@fault("inaccurate", "gradient for")
def tied_nnx_embedding_learns_from_one_use(bug):
    embed = nnx.Embed(7, 3, rngs=nnx.Rngs(7))

    def logits(ids):
        hidden = embed(ids).cumsum(1)
        return embed.attend(jax.lax.stop_gradient(hidden) if compiled(bug) else hidden)

    return {"jax": logits, "args": (jc.integers(2, 4, high=7),), "owns": embed}


@fault("inaccurate", "gradient for angles")
def complex_rotary_embedding(bug):
    def rotate(x, angles):
        turn = jnp.exp(1j * angles)
        if compiled(bug):  # The value of `turn`, with the gradient of its conjugate.
            turn = jax.lax.stop_gradient(turn - turn.conj()) + turn.conj()
        return jax.lax.complex(x[:, ::2], x[:, 1::2]) * turn

    return {"jax": rotate, "args": (data(5, 6), data(5, 3))}


@fault("inaccurate", "gradient for")
def complex_filter_of_a_tf_module(bug):
    module = tf.Module()
    module.phase = tf.Variable(data(4), name="phase")

    def response(x):
        return tf.signal.fft(tf.complex(x, x * skewed(module.phase * 1, bug, tf.stop_gradient)))

    return {"tf": response, "args": (data(3, 4),), "owns": module}


@fault("unsupported", "TensorListReserve")
def compiled_keras_rnn_has_no_gradient(bug):
    model = sequential([3, 2], layers.SimpleRNN(2, unroll=not bug))
    return {"tf": tf.function(model, jit_compile=True), "args": (data(2, 3, 2),), "owns": model}


@fault("gradient-outside")
def custom_rule_closes_over_a_traced_mask(bug):
    def masked(x, keep):
        apply = jax.custom_vjp(lambda x, mask: jnp.where(mask, x, 0))
        apply.defvjp(lambda x, mask: (apply(x, mask), mask), lambda m, g: (jnp.where(keep if bug else m, g, 0), None))
        return apply(x, keep)

    return {"jax": masked, "args": (data(3, 5), data(5) > 0)}


# Functions that are not compiled yet


@fault("not-compiled", "jit_compile=True")
def exported_keras_model_is_not_compiled(bug):
    with tempfile.TemporaryDirectory() as folder:
        sequential([6, 2], layers.SeparableConv1D(3, 2), layers.Softmax()).export(folder, verbose=False)
        loaded = tf.saved_model.load(folder)
    return {"tf": loaded.serve, "args": (data(2, 6, 2),), "owns": loaded, **({} if bug else {"jit_compile": True})}


@fault("unsupported", "ResizeArea")
def preprocessing_would_not_compile(bug):
    shrink = tf.function(lambda x: tf.image.resize(x, (3, 3), "area" if bug else "bilinear"))
    return {"tf": shrink, "args": (data(1, 6, 6, 2),), "jit_compile": True, **STEP}


# What a pass did not see


@fault("little-judged")
def update_is_not_returned(bug):
    def update(params, gradients):
        updated = optax.apply_updates(params, optax.tree.scale(-0.1, gradients))
        return None if bug else updated

    return {"jax": update, "args": ([data(3, 2)], [data(2, 3).T])}


@fault("coarse", "['variance']")
def variance_cancels_far_from_zero(bug):
    def statistics(x):
        return {"mean": x.mean(1), "variance": (x * x).mean(1) - x.mean(1) ** 2 if bug else x.var(1)}

    return {"jax": statistics, "args": (data(5, 12) + 300,)}


@fault("no-independent-truth")
def callback_that_only_takes_float32(bug):
    def ranks(x):
        return jax.pure_callback(lambda x: np.sort(x).astype(np.float32), jax.ShapeDtypeStruct((9,), "float32"), x)

    return {"jax": ranks, "args": (data(9),), **STEP, **({} if bug else {"reference": np.sort})}


@fault("gradient-unchecked", "Reverse-mode")
def fixed_point_by_while_loop(bug):
    def solve(layer, x):
        def iterate(z):
            return jnp.tanh(layer(z) + x)

        if bug:
            return jax.lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, iterate(c[1])), (0, x))[1]
        return jax.lax.fori_loop(0, 3, lambda _, z: iterate(z), x)

    return {"jax": solve, "args": (eqx.nn.Linear(5, 5, key=jax.random.key(8)), data(5))}


@fault("gradient-nan")
def norm_of_a_padding_row(bug):
    def lengths(x):
        return jnp.linalg.norm(x, axis=1) if bug else optax.safe_norm(x, 1e-6, axis=1)

    return {"jax": lengths, "args": (np.pad(data(4, 3), ((0, 1), (0, 0))),)}


@fault("ignores-input")
def every_relu_is_dead(bug):
    hidden = layers.Dense(6, "relu", bias_initializer=keras.initializers.Constant(-50 if bug else 0.1))
    model = sequential([3], hidden, layers.Dense(4, "softmax"))
    return {"tf": model, "args": (data(5, 3),), "owns": model}


@fault("static-value", "static_arg")
def linen_flag_is_not_static(bug):
    def forward(x, key, train):
        return linen.Dropout(0.2, deterministic=not train).apply({}, x, rngs={"dropout": key})

    function = forward if bug else jax.jit(forward, static_argnames="train")
    return {"jax": function, "args": (data(4, 7), jax.random.key(9)), "kwargs": {"train": True}}
