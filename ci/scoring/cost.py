"""What checking a port costs at a real size: the six blocks of DistilGPT-2, with random weights."""

import resource
import time

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf

import jitconform as jc

LAYERS, LENGTH, WIDTH, HEADS = 6, 64, 768, 12
CAUSAL, SPLIT = np.tri(LENGTH, dtype=bool), (LENGTH, 3, HEADS, WIDTH // HEADS)
SHAPES = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
BLOCK = {name: jc.floats(rows * WIDTH, columns * WIDTH, scale=0.02) for name, (rows, columns) in SHAPES.items()}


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


def report() -> None:
    port = {"tf": tf_model, "jax": jax_model, "args": ([BLOCK] * LAYERS, jc.floats(LENGTH, WIDTH))}
    for check, wrt in (("values", None), ("gradients", "x"), ("gradients", None)):
        wall, cpu = time.perf_counter(), time.process_time()
        (result,) = jc.check(**port, frameworks="jax", dtypes="float32", checks=check, wrt=wrt).results
        print(
            f"{check}{f' for {wrt}' if wrt else ''}: {result.outcome} to {result.resolution or np.nan:.1e}, "
            f"{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU, "
            f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"
        )
