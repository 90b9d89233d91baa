"""Functions with no fault. Many are chosen for being awkward: they cancel, step, saturate or run long."""

import jax
import jax.numpy as jnp
import tensorflow as tf

import jitconform as jc

from .planted import IDS, IMAGE, KERNEL, POSITIVE, V, W, X, adam, attention, gelu, layer_norm, recurrence, softmax

WIDE = jc.floats(16, 16, scale=4)
# Below -11 XLA's float16 sigmoid has a real fault, which is in the ledger. Flagging it is no false alarm.
GATES = jc.floats(16, 16, low=-10, high=10)


def naive_variance(xp, x):
    return xp.mean((x + 10) ** 2, axis=1) - xp.mean(x + 10, axis=1) ** 2


def deep(xp, x, w):
    for _ in range(6):
        x = layer_norm(xp, x + xp.relu(x @ w))
    return x


def distances(xp, a, b):
    return xp.sum(a * a, axis=1)[:, None] + xp.sum(b * b, axis=1) - 2 * a @ b.T


def cross_entropy(xp, x, labels):
    return -xp.sum(xp.where(labels[:, None] == xp.arange(16), xp.log(softmax(xp, x)), 0)) / 16


FORMULAS = {
    "softmax": (softmax, (WIDE,)),
    "layer norm": (layer_norm, (X,)),
    "GELU": (gelu, (WIDE,)),
    "attention": (attention, (X, W)),
    "recurrence": (recurrence, (X, W)),
    "Adam": (adam, (X, POSITIVE)),
    "six residual layers": (deep, (X, W)),
    "cross-entropy": (cross_entropy, (X, IDS)),
    "naive variance": (naive_variance, (X,)),
    "distances": (distances, (X, X)),
    "shift that softmax ignores": (lambda xp, x, b: softmax(xp, x + b[:, None]), (X, V)),
    "polynomial near its roots": (lambda xp, x: ((x - 3) * x + 3) * x - 1, (jc.floats(16, 16, low=0.5, high=1.5),)),
    "quantiser": (lambda xp, x: xp.round(xp.tanh(x) * 127) / 127 + x, (X,)),
    "1 - cos": (lambda xp, x: (1 - xp.cos(x)) / (x * x + 0.01), (X,)),
    "gated": (lambda xp, a, b: xp.sigmoid(a) * xp.tanh(b), (GATES, X)),
    "convolution": (lambda xp, x, k: xp.max_pool(xp.relu(xp.conv2d(x, k))), (IMAGE, KERNEL)),
    "long sums": (lambda xp, x: (xp.mean(x * x), xp.cumulative_sum(x[:512])), (jc.floats(20_000),)),
}
"""Written against `xp`, and also run as native functions and as ports."""

LIBRARY_CALLS = {
    "log_softmax": (tf.nn.log_softmax, jax.nn.log_softmax, (WIDE,)),
    "logsumexp": (lambda x: tf.reduce_logsumexp(x, 1), lambda y: jax.nn.logsumexp(y, 1), (WIDE,)),
    "softplus": (tf.math.softplus, jax.nn.softplus, (X,)),
    "SiLU": (tf.nn.silu, jax.nn.silu, (GATES,)),
    "ELU": (tf.nn.elu, jax.nn.elu, (X,)),
    "standard deviation": (lambda x: tf.math.reduce_std(x, 0), lambda y: jnp.std(y, 0), (X,)),
    "norm": (
        lambda x: tf.math.l2_normalize(x, 1),
        lambda y: y / jnp.linalg.norm(y, axis=1, keepdims=True),
        (X,),
    ),
    "binary cross-entropy": (
        lambda x, p: tf.nn.sigmoid_cross_entropy_with_logits(p, x),
        lambda y, q: -q * jax.nn.log_sigmoid(y) - (1 - q) * jax.nn.log_sigmoid(-y),
        (X, jc.floats(16, 16, low=0, high=1)),
    ),
    "top three": (lambda x: tf.math.top_k(x, 3)[0], lambda y: jax.lax.top_k(y, 3)[0], (X,)),
}
"""The frameworks' own functions, which use different formulas and fused kernels."""
