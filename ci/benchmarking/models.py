"""What checking a large function costs, beside the floor: tracing, compiling and running it once, and one eager run."""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import keras
import numpy as np
import tensorflow as tf

import jitconform as jc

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


def transformer(blocks: int, checks: str, **functions) -> dict:
    """With six blocks it has the 42 million weights of DistilGPT-2's, at random."""
    shapes = {name: (rows * WIDTH, columns * WIDTH) for name, (rows, columns) in SHAPES.items()}
    weights = [{name: normal(*shape, scale=0.02, seed=n) for name, shape in shapes.items()} for n in range(blocks)]
    return {**functions, "frameworks": "jax", "args": (weights, normal(LENGTH, WIDTH)), "checks": checks}


def adam_step() -> dict:
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2((32, 32, 3), 0.35, weights=None, classes=10)
    model.compile("adam", "sparse_categorical_crossentropy")
    batch = normal(8, 32, 32, 3), np.arange(8, dtype=np.int32)
    model.optimizer.build(model.trainable_variables)
    return {"tf": lambda x, y: model.train_step((x, y)), "args": batch, "checks": "values"}


def long_scan(steps: int, checks: str) -> dict:
    def recurrence(w, xs):
        return jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, jnp.zeros(16), xs)[1]

    return {"jax": recurrence, "args": (normal(16, 16, scale=0.2), normal(steps, 16)), "checks": checks}


WORKLOADS = {
    "MobileNetV2's Adam step": adam_step,
    "a scan of 2,000 steps": partial(long_scan, 2000, "values"),
    "a scan of 4,000 steps": partial(long_scan, 4000, "values"),
    "the gradients of 2,000 steps": partial(long_scan, 2000, "gradients"),
    "three transformer blocks": partial(transformer, 3, "values", jax=jax_model),
    "six transformer blocks": partial(transformer, 6, "values", jax=jax_model),
    "six blocks as a port": partial(transformer, 6, "values", tf=tf_model, jax=jax_model),
    "every gradient of that port": partial(transformer, 6, "gradients", tf=tf_model, jax=jax_model),
}


@dataclass(frozen=True)
class Cost:
    name: str
    seconds: float
    floor: float
    gigabytes: float
    verdict: str


def floor(name: str) -> float:
    """For a port, that includes the original's eager run."""
    options = WORKLOADS[name]()
    start, args, is_gradient = time.process_time(), options["args"], options["checks"] == "gradients"

    def with_tape(*args):
        args = tf.nest.map_structure(tf.constant, args)
        with tf.GradientTape() as tape:
            tape.watch(args)
            result = options["tf"](*args)
        return tape.gradient(result, args)

    if "tf" in options:
        (with_tape if is_gradient else options["tf"])(*tf.nest.map_structure(tf.constant, args))
    if "jax" not in options:
        tf.function(options["tf"], jit_compile=True)(*args)
    else:
        function = jax.grad(lambda *args: options["jax"](*args).sum(), (0, 1)) if is_gradient else options["jax"]
        args = jax.device_put(args)
        jax.block_until_ready((function(*args), jax.jit(function)(*args)))
    return time.process_time() - start


def checked(name: str) -> tuple[float, float, str]:
    options = WORKLOADS[name]()
    start = time.process_time()
    (result,) = jc.check(**options).results
    verdict = f"{result.outcome} to {result.resolution or np.nan:.1e}" + "".join(f", {c}" for c in result.caveats)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, verdict


def measured() -> Iterator[Cost]:
    """Each figure comes from a process of its own."""
    for name in WORKLOADS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            least, (seconds, gigabytes, verdict) = (pool.submit(job, name).result() for job in (floor, checked))
        yield Cost(name, seconds, least, gigabytes, verdict)
