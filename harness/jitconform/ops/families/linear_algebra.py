"""Matrix products."""

from typing import Any

import numpy as np

from jitconform.ops.budgets import bilinear
from jitconform.ops.op import NUMBER, Op
from jitconform.ops.samples import ordinary, sample, seasoned


def _matmul_pullback(xp: Any, g: Any, a: Any, b: Any) -> tuple[Any, Any]:
    if b.ndim == 1:
        return g[..., None] * b, a * g[..., None]
    if a.ndim == 1:
        return (b @ g[..., None])[..., 0], a[:, None] * g[..., None, :]
    return g @ b.mT, a.mT @ g


def _tf_matmul(tf: Any, a: Any, b: Any) -> Any:
    """TensorFlow's matmul takes no vectors."""
    if min(len(a.shape), len(b.shape)) > 1:
        return tf.linalg.matmul(a, b)
    return tf.tensordot(a, b, [[len(a.shape) - 1], [max(len(b.shape) - 2, 0)]])


# fmt: off
OPS = [
    Op("matmul", np.matmul, tf=_tf_matmul, jax="numpy.matmul", kinds=NUMBER, arity=2,
       budget=bilinear(np.matmul, lambda a, b: a.shape[-1]), signs_zero=False, pullback=_matmul_pullback,
       samples=sample(seasoned(2, 30, 9), ordinary(9, 17))
       + sample(seasoned(2, 30, 9), ordinary(9), variant="by_vector")
       + sample(ordinary(9), ordinary(2, 9, 17), variant="of_vector")),
]
# fmt: on
