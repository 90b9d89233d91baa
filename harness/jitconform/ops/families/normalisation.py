"""Normalisation and losses. Each reference is composed of a few other ops, from which its budget follows."""

from typing import Any

import numpy as np

from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array, DType
from jitconform.model.generators import floats
from jitconform.ops.op import NUMBER, Composed, Op
from jitconform.ops.samples import (
    Operand,
    at_lengths,
    fixed,
    full_depth,
    indices,
    invalid,
    normal,
    operand,
    ordinary,
    sample,
    with_fields,
    with_specials,
)


def _shifted(xp: Any, x: Any, axis: int) -> Any:
    return x - xp.stop_gradient(xp.max(x, axis, keepdims=True))


def _softmax(xp: Any, x: Any, axis: int = -1) -> Any:
    weights = xp.exp(_shifted(xp, x, axis))
    return weights / xp.sum(weights, axis, keepdims=True)


def _log_softmax(xp: Any, x: Any, axis: int = -1) -> Any:
    if x.shape[axis] == 1:
        return x - x  # The logarithm of 1 is exact. Any budget for it would exceed the result, which is 0.
    shifted = _shifted(xp, x, axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis, keepdims=True))


def _l2_normalize(xp: Any, x: Any, axis: int = -1, epsilon: float = 2**-12) -> Any:
    return x * xp.rsqrt(xp.maximum(xp.sum(xp.square(x), axis, keepdims=True), epsilon))


def _standardize(xp: Any, x: Any, axis: Any = -1, epsilon: float = 2**-10) -> Any:
    centred = x - xp.mean(x, axis, keepdims=True)
    return centred * xp.rsqrt(xp.mean(xp.square(centred), axis, keepdims=True) + epsilon)


def _batch_norm(xp: Any, x: Any, scale: Any, offset: Any, epsilon: float = 2**-10) -> Any:
    """Normalise by the batch's own statistics. The scale and the offset are float32 whatever the images are."""
    return _standardize(xp, x, (0, 1, 2), epsilon) * xp.astype(scale, x.dtype) + xp.astype(offset, x.dtype)


def _local_response_norm(xp: Any, x: Any, radius: int = 2, bias: float = 1, alpha: float = 1, beta: float = 0.5) -> Any:
    squares = xp.reshape(xp.square(x), (-1, x.shape[-1], 1))
    return x * (bias + alpha * xp.reshape(xp.sum_pool(squares, 2 * radius + 1, 1, "SAME"), x.shape)) ** -beta


def _sparse_cross_entropy(xp: Any, logits: Any, labels: Any) -> Any:
    return -xp.sum(
        xp.where(labels[..., None] == xp.arange(logits.shape[-1], dtype=labels.dtype), _log_softmax(xp, logits, -1), 0),
        -1,
    )


def _distributions(rng: np.random.Generator, dtype: DType) -> Array:
    return rng.dirichlet(np.ones(5), 40).astype(dtype)


def _far_from_zero(*shape: int) -> Operand:
    """Draw values with a mean of 1,000. bfloat16 gets a mean of 4, since at 1,000 it is too coarse to judge."""
    return operand(shape, lambda rng, dtype: rng.normal(4 if dtype == "bfloat16" else 1000, 1, shape).astype(dtype))


_ROWS = sample(with_specials(40, 5))
_LOGITS = (
    _ROWS
    + sample(normal(7, 3, 4, scale=30, mean=-200), axis=0, variant="far")
    + at_lengths(lambda n: sample(ordinary(2, n)))[::2]
    + with_fields(
        sample(fixed([[-np.inf, -np.inf], [-np.inf, 0]]), variant="masked"), depth=Depth.FULL, gradients=False
    )
)
_CHANNELS = floats(3, dtype="float32")

# fmt: off
OPS = [
    Op("softmax", Composed(_softmax), tf="nn.softmax", jax="nn.softmax", samples=_LOGITS),
    Op("log_softmax", Composed(_log_softmax), tf="nn.log_softmax", jax="nn.log_softmax", samples=_LOGITS),
    Op("l2_normalize", Composed(_l2_normalize), tf="math.l2_normalize",
       samples=_ROWS + sample(normal(3, 20, scale=0.01), axis=0, variant="short")),
    # JAX documents that its default algorithm suffers from cancellation, so the stable one is called.
    Op("standardize", Composed(_standardize),
       jax=lambda jax, x, **options: jax.nn.standardize(x, **options, algorithm="stable"), jax_since="0.10.2",
       samples=_ROWS + sample(_far_from_zero(33, 4), axis=0, variant="far")),
    Op("batch_norm", Composed(_batch_norm), kinds=("float16", "bfloat16", "float32"), arity=3, data=slice(1),
       tf=lambda tf, *operands, epsilon: tf.compat.v1.nn.fused_batch_norm(*operands, epsilon=epsilon)[0],
       samples=sample(ordinary(2, 4, 5, 3), _CHANNELS, _CHANNELS)
       + sample(_far_from_zero(2, 4, 5, 3), _CHANNELS, _CHANNELS, variant="far")),
    Op("local_response_norm", Composed(_local_response_norm),
       tf=lambda tf, x, radius, **options: tf.nn.local_response_normalization(x, radius, **options),
       samples=sample(with_specials(2, 5, 6, 7), bias=2, alpha=0.5, beta=0.75)
       + full_depth(sample(ordinary(1, 2, 3, 2), radius=5, variant="wide"))),
    Op("bias_add", Composed(lambda xp, x, bias: x + bias), tf="nn.bias_add", kinds=NUMBER, arity=2,
       samples=sample(with_specials(4, 5, 3), ordinary(3)), invalid=invalid("bad_shapes", ordinary(4, 3), ordinary(1))),
    Op("l2_loss", Composed(lambda xp, x: xp.sum(xp.square(x)) / 2), tf="nn.l2_loss",
       samples=sample(ordinary(5, 7)) + at_lengths(lambda n: sample(ordinary(n)))[-1:]),
    # TensorFlow's gradient takes it for granted that each row of labels sums to 1.
    Op("softmax_cross_entropy", Composed(lambda xp, logits, labels: -xp.sum(labels * _log_softmax(xp, logits), -1)),
       tf=lambda tf, logits, labels: tf.nn.softmax_cross_entropy_with_logits(labels, logits), arity=2,
       onto_domain=lambda xp, logits, labels: (logits, labels / xp.sum(labels, -1, keepdims=True)),
       samples=sample(with_specials(40, 5), operand((40, 5), _distributions))),
    Op("sparse_softmax_cross_entropy", Composed(_sparse_cross_entropy), arity=2, data=slice(1),
       tf=lambda tf, logits, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
       samples=sample(with_specials(40, 5), indices(40, high=5)),
       invalid=invalid("label_out_of_range", ordinary(4, 5), indices(4, low=5, high=9), tolerated_in=["tf-gpu"])),
    Op("sigmoid_cross_entropy",
       Composed(lambda xp, logits, labels: labels * xp.softplus(-logits) + (1 - labels) * xp.softplus(logits)),
       tf=lambda tf, logits, labels: tf.nn.sigmoid_cross_entropy_with_logits(labels, logits), arity=2,
       samples=sample(fixed(np.arange(-40, 41) ** 3 / 512), floats(81, low=0, high=1))),
]
# fmt: on
