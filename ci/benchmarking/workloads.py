"""Large functions and long loops, each as the options of `jc.check`, with the resolution and cost that it aims at."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import keras
import ml_dtypes
import numpy as np
import tensorflow as tf

LENGTH, WIDTH, HEADS = 64, 768, 12
CAUSAL, SPLIT = np.tri(LENGTH, dtype=bool), (LENGTH, 3, HEADS, WIDTH // HEADS)
SHAPES = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}


def tf_model(blocks, x):
    def normalise(x):
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), None, None, 1e-5)

    for block in blocks:
        q, k, v = tf.unstack(tf.reshape(normalise(x) @ block["qkv"], SPLIT), axis=1)
        weights = tf.nn.softmax(tf.where(CAUSAL, tf.einsum("qhd,khd->hqk", q, k) / 8, -1e4))
        x += tf.reshape(tf.einsum("hqk,khd->qhd", weights, v), x.shape) @ block["out"]
        x += tf.nn.gelu(normalise(x) @ block["up"], approximate=True) @ block["down"]
    return x


def jax_model(blocks, x):
    for block in blocks:
        q, k, v = jnp.unstack((jax.nn.standardize(x) @ block["qkv"]).reshape(SPLIT), axis=1)
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ block["out"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ block["up"]) @ block["down"]
    return x


def normal(*shape, scale=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32) * np.float32(scale)


def resnet18(classes: int):
    layers = keras.layers

    def convolved(x, width, size=3, stride=1):
        return layers.BatchNormalization()(layers.Conv2D(width, size, stride, "same", use_bias=False)(x))

    image = keras.Input((224, 224, 3))
    x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(convolved(image, 64, 7, 2)))
    for width, stride in ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        shortcut = x if stride == 1 else convolved(x, width, 1, stride)
        x = layers.ReLU()(convolved(layers.ReLU()(convolved(x, width, 3, stride)), width) + shortcut)
    return keras.Model(image, layers.Dense(classes, activation="softmax")(layers.GlobalAvgPool2D()(x)))


def keras_transformer(classes: int):
    """It has the 42 million weights of DistilGPT-2's six blocks."""
    layers = keras.layers
    x = tokens = keras.Input((LENGTH, WIDTH))
    for _ in range(6):
        normalised = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(normalised, normalised, use_causal_mask=True)
        x += layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(tokens, layers.Dense(classes, activation="softmax")(layers.GlobalAvgPool1D()(x)))


MODELS = {
    "MobileNetV2": (
        lambda classes: keras.applications.MobileNetV2((32, 32, 3), 0.35, weights=None, classes=classes),
        8,
    ),
    "ResNet-18": (resnet18, 2),
    "six transformer blocks": (keras_transformer, 1),
}
"""Each with the size of its batch. The weights are random."""


def keras_model(name: str, policy: str, what: str) -> dict:
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    build, batch = MODELS[name]
    model = build(10)
    x = normal(batch, *model.input_shape[1:])
    if what != "Adam step":
        # With untrained statistics, the activations of inference would fade to nothing.
        return {"tf": lambda x: model(x, training=True), "args": (x,), "checks": what}
    model.compile("adam", "sparse_categorical_crossentropy")
    model.optimizer.build(model.trainable_variables)
    return {
        "tf": lambda x, y: model.train_step((x, y)),
        "args": (x, np.arange(batch, dtype=np.int32)),
        "checks": "values",
    }


def transformer(checks: str, **functions) -> dict:
    shapes = {name: (rows * WIDTH, columns * WIDTH) for name, (rows, columns) in SHAPES.items()}
    weights = [{name: normal(*shape, scale=0.02, seed=n) for name, shape in shapes.items()} for n in range(6)]
    return {**functions, "frameworks": "jax", "args": (weights, normal(LENGTH, WIDTH)), "checks": checks}


def residual_layers(checks: str) -> dict:
    def network(weights, x):
        for w in weights:
            x += jax.nn.relu(x @ w) * 0.3
        return x

    args = [normal(256, 256, scale=0.06, seed=n) for n in range(24)], normal(128, 256)
    return {"jax": network, "args": jax.tree.map(lambda x: x.astype(ml_dtypes.bfloat16), args), "checks": checks}


def long_scan(checks: str) -> dict:
    def recurrence(w, xs):
        return jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, jnp.zeros(16), xs)[1]

    return {"jax": recurrence, "args": (normal(16, 16, scale=0.2), normal(2000, 16)), "checks": checks}


def adaptive_ode() -> dict:
    import diffrax

    def predators_and_prey(rates, start):
        term = diffrax.ODETerm(lambda t, y, k: jnp.stack([k[0] - k[1] * y[1], k[2] * y[0] - k[3]]) * y)
        controller = diffrax.PIDController(rtol=1e-4, atol=1e-6)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 5, 0.1, start, rates, stepsize_controller=controller).ys

    args = np.float32([1.5, 1, 1, 3]), np.float32([1, 1.2])
    return {"jax": predators_and_prey, "args": args, "checks": "gradients"}


def newton() -> dict:
    import optimistix

    def root(target):
        solver = optimistix.Newton(rtol=1e-5, atol=1e-5)
        return optimistix.root_find(lambda y, c: y**3 + jnp.roll(y, 1) - c, solver, jnp.ones(3), target).value

    return {"jax": root, "args": (np.float32([2, 3, 5]),), "checks": "values"}


def nuts_step() -> dict:
    import blackjax

    def step(position):
        sampler = blackjax.nuts(lambda x: -jnp.sum(x**2 / 2 + jnp.cos(x * jnp.roll(x, 1))), 0.1, jnp.ones(8))
        return sampler.step(jax.random.key(0), sampler.init(position))[0].position

    return {"jax": step, "args": (normal(8),), "checks": "values"}


@dataclass(frozen=True)
class Workload:
    options: Callable[[], dict]
    resolution: float
    times_the_floor: float = 3
    or_seconds: float = 0


_CHECKS = ("values", "gradients")
WORKLOADS = {
    **{
        f"{name}, {what}, {policy}": Workload(partial(keras_model, name, policy, what), resolution)
        for policy, resolution in (("float32", 1e-4), ("mixed_bfloat16", 5e-2))
        for name in MODELS
        for what in (*_CHECKS, "Adam step")
    },
    **{f"24 residual layers, {what}, bfloat16": Workload(partial(residual_layers, what), 5e-2) for what in _CHECKS},
    **{f"a scan of 2,000 steps, {what}": Workload(partial(long_scan, what), 1e-3, 5, 10) for what in _CHECKS},
    "diffrax's Tsit5, gradients": Workload(adaptive_ode, 1e-3, 5, 10),
    "optimistix's Newton": Workload(newton, 1e-3, 5, 10),
    "BlackJAX's NUTS step": Workload(nuts_step, 1e-3, 5, 10),
    "six blocks in JAX, values": Workload(partial(transformer, "values", jax=jax_model), 1e-4),
    "those as a port, values": Workload(partial(transformer, "values", tf=tf_model, jax=jax_model), 1e-4),
}
