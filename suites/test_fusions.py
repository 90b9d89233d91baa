"""Chains of ops that XLA fuses, at high ranks and at large magnitudes."""

import numpy as np
import pytest

import jitconform as jc

from .frameworks import jax, jnp, tf

pytestmark = pytest.mark.jit_depth("default")

# Axes of size 1 are dropped and others merged before code is generated, so each shape has both.
SHAPES = {5: (2, 1, 3, 4, 8), 6: (3, 2, 1, 2, 8, 8), 7: (3, 1, 2, 2, 8, 8, 8), 8: (2, 3, 1, 2, 2, 3, 4, 8)}
OF_ANY_RANK = {
    "sum_of_a_product": lambda xp, a, b: (a * b).sum(axis=3),
    "max_of_a_difference": lambda xp, a, b: xp.max(a - b, axis=(0, 2, -1)),
    "product_with_a_broadcast": lambda xp, a, b: a * b[:1, :, :, :1, ..., :1],
    "sum_of_a_transpose": lambda xp, a, b: xp.permute_dims(a + b, (*range(2, a.ndim), 1, 0)).sum(axis=1),
    "slice_of_a_concat": lambda xp, a, b: xp.concat([a, -b], 3)[::-1, :, :, 1:, ..., ::3],
    "pad_of_a_scan": lambda xp, a, b: xp.pad(xp.cumulative_sum(a * b, axis=-2), [(0, 1)] * 3 + [(0, 0)] * (a.ndim - 3)),
    "softmax_of_a_product": lambda xp, a, b: xp.softmax(a @ b.mT, axis=-2),
}

ranks = {
    (name, rank): pytest.param(
        jc.case(program, args=[jc.floats(*shape)] * 2, dtypes="float32", checks="values"),
        marks=pytest.mark.jit_depth("default" if rank > 6 else "full"),
    )
    for name, program in OF_ANY_RANK.items()
    for rank, shape in SHAPES.items()
}


# A score that is rounded for its maximum, and not for its difference from that, can come out above the maximum.
def attention(module, softmax):
    return lambda q, k, v: softmax(q @ module.transpose(k) / np.float32(np.sqrt(k.shape[-1]))) @ v


attention_at = {
    (name, f"1e{digits}"): jc.case(
        **{name: function},
        args=(jc.floats(14, 14, scale=10.0**digits), jc.floats(14, 14), jc.floats(14, 14)),
        dtypes="float32",
        checks="values",
        # At 1e12 one rounding of a score decides its row, so few values can be judged. A NaN still shows.
        allow="little-judged" if digits == 12 else (),
    )
    for name, function in (
        ("tf", attention(tf, lambda x: tf.nn.softmax(x))),
        ("jax", attention(jnp, lambda x: jax.nn.softmax(x))),
    )
    for digits in (0, 4, 12)
}

CHAINS = {
    "logsumexp_of_a_product": lambda xp, x: xp.logsumexp(x * 0.3, axis=-1),
    "layer_norm": lambda xp, x: (x - xp.mean(x, -1, keepdims=True)) * xp.rsqrt(xp.var(x, -1, keepdims=True) + 1e-5),
    "gated_product": lambda xp, x: xp.sigmoid(x * 0.3) * xp.tanh(x) + xp.softplus(x),
}

at_1e12 = {
    name: jc.case(program, args=(jc.floats(14, 33, scale=1e12),), dtypes="float32", checks="values")
    for name, program in CHAINS.items()
}
