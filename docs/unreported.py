"""Serious faults for which we found no upstream report. Each line prints the wrong answer, and names the right one."""

import jax
import keras
import numpy as np
import tensorflow as tf
from jax.scipy import special

f32 = np.float32


def xla(function, *arrays):
    return tf.function(function, jit_compile=True)(*map(tf.constant, arrays)).numpy()


# keras-adam-squares-repeated-rows-apart: an id that occurs twice in a batch. Under JAX the step is -1.
model = keras.Sequential([keras.Input((2,)), keras.layers.Embedding(1, 1, embeddings_initializer="zeros")])
model.compile(keras.optimizers.Adam(1.0), lambda _, prediction: keras.ops.sum(prediction))
model.train_on_batch(np.zeros((1, 2)), np.zeros((1, 2, 1)))
print(model.get_weights()[0])  # -1.414; right: -1

# keras-schedule-free-reads-the-new-momentum: under JAX the second step is right.
weight, optimizer = keras.Variable(1.0), keras.optimizers.ScheduleFreeAdamW(0.125)
for _ in range(2):
    optimizer.apply([tf.constant(0.5)], [weight])
print(weight.numpy())  # 0.8125; right: 0.80625

# tf-weighted-cross-entropy-has-no-slope-at-zero: a layer that starts at zero learns nothing from a positive label.
with tf.GradientTape() as tape:
    tape.watch(logit := tf.constant(0.0))
    loss = tf.nn.weighted_cross_entropy_with_logits(1.0, logit, 3.0)
print(tape.gradient(loss, logit).numpy())  # 0; right: -1.5

# tf-vectorised-roll-misreads-negative-axes: it rolls the batch.
rows = tf.constant([[1, 2, 3], [4, 5, 6]])
print(tf.vectorized_map(lambda row: tf.roll(row, 1, -1), rows)[0].numpy())  # [4, 5, 6]; right: [3, 1, 2]

# tf-int4-results-stay-packed, tf-complex-to-bool-sees-the-imaginary-part
print(xla(lambda i: tf.cast(i, tf.int32), np.array([1, 2, 3, 4], "int4")))  # [1, 0, 2, 0]; right: [1, 2, 3, 4]
print(xla(lambda z: tf.cast(z, tf.bool), np.complex64(1j)))  # True; eagerly: False

# tf-kernels-take-the-bound-for-the-size, tf-negative-index-counts-from-the-bound: after a mask, ops see the padding.
x, keep = f32([1, 2, 3, 4, 5, 6]), np.array([0, 1, 1, 0, 1, 0], bool)
print(xla(lambda x, keep: tf.roll(x[keep], 1, 0), x, keep))  # [5, 1, 1, 1, 0, 0]; right: [5, 2, 3]
print(xla(lambda x, keep: x[keep][-1], x, keep))  # 1; right: 5

# xla-convolution-ignores-padding-that-cancels: the one pixel is cropped, and a zero takes its place.
pixel = np.ones((1, 17, 1, 1), f32)
print(jax.lax.conv_general_dilated(pixel, pixel, (1, 1), [(1, -1), (0, 0)]).item())  # 17; right: 0

# one-hot-classes-wrap: the classes are numbered in the dtype of the indices.
print(np.flatnonzero(xla(lambda i: tf.one_hot(i, 300), np.uint8(3))))  # [3, 259]; right: [3]

# tf-ndtri-loses-the-lower-tail: it is computed from 2 * p - 1.
print(xla(tf.math.ndtri, f32(1e-8)))  # -inf; right: -5.612

# xla-svd-tolerance-is-absolute: elements below 1e-6 count as zero.
print(xla(lambda a: tf.linalg.svd(a)[0], f32([[2, 1], [1, 3]]) * f32(1e-7)))  # [3e-7, 2e-7]; right: [3.6e-7, 1.4e-7]

# jax-hyp1f1-of-a-negative-number, jax-comb-subtracts-lgammas
print(special.hyp1f1(1.5, 2.25, -30.0))  # -5240; right: 0.0057
print(special.comb(1e7, 3))  # 7.0e20; right: 1.667e20

# jax-spence-slope-is-nan, jax-float16-integrals-break-down, xla-igammac-is-one-minus-igamma
print(jax.grad(special.spence)(1.25))  # nan; right: -0.893
print(special.sici(np.float16(8))[0])  # nan; right: 1.574
with jax.enable_x64(True):
    print(special.gammaincc(1e-20, 0.5))  # 1e-15; right: 5.6e-21

# tf-tensordot-compares-only-products-of-sizes: it pairs an axis of 2 with one of 3.
print(tf.tensordot(tf.ones((2, 3)), tf.ones((3, 2)), [[0, 1], [0, 1]]).numpy())  # 6; documented: a ValueError

# tf-complex-product-gradients-lack-a-conjugate
with tf.GradientTape(persistent=True) as tape:
    tape.watch(z := tf.constant([1 + 0j, 2 + 1j]))
    products = tf.math.cumprod(z)[1], z[0] * z[1]
print([tape.gradient(each, z)[0].numpy() for each in products])  # 2 + 1j and 2 - 1j; they should be equal

# tf-transpose-gradient-takes-no-negative-axes, tf-pooled-volume-has-no-eager-gradient: each gradient raises.
for function in (lambda v: tf.transpose(v, (0, 1, 2, -1, -2)), lambda v: tf.nn.avg_pool(v, 2, 2, "VALID")):
    with tf.GradientTape() as tape:
        tape.watch(volume := tf.ones((1, 2, 2, 2, 1)))
        result = function(volume)
    try:
        tape.gradient(result, volume)
    except (tf.errors.InvalidArgumentError, AttributeError) as error:
        print(type(error).__name__)
