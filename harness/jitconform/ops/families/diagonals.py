"""Diagonals, triangles and bands of the last two axes."""

from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.model.errors import MissingOp
from jitconform.ops.op import ANY, MOVES, Op
from jitconform.ops.samples import full_depth, invalid, ordinary, sample, with_specials


def _set_diagonal(x: Array, values: Array, offset: int = 0) -> Array:
    result, places = x.copy(), np.arange(np.diagonal(x, offset, -2, -1).shape[-1])
    result[..., places + max(-offset, 0), places + max(offset, 0)] = values
    return result


def _diagonal_matrix(x: Array, offset: int = 0) -> Array:
    size = x.shape[-1] + abs(offset)
    return _set_diagonal(np.zeros((*x.shape[:-1], size, size), x.dtype), x, offset)


def _jax_diagonal_matrix(jax: Any, x: Any, offset: int) -> Any:
    if x.ndim != 1:
        raise MissingOp("jax.numpy.diag takes no batches")
    return jax.numpy.diag(x, offset)


def _band_width(k: int) -> int:
    if k < 0:
        raise MissingOp("tf.linalg.band_part always keeps the main diagonal")
    return k


_WIDE, _TALL = with_specials(5, 4, 6), with_specials(2, 7, 3)

# fmt: off
OPS = [
    Op("tril", lambda x, k=0: np.tril(x, k), tf=lambda tf, x, k: tf.linalg.band_part(x, -1, _band_width(k)),
       jax="numpy.tril", kinds=ANY, pullback=lambda xp, g, x, k: xp.tril(g, k),
       samples=sample(_WIDE) + full_depth(sample(_TALL, k=1, variant="above") + sample(_TALL, k=-2, variant="below"))),
    Op("triu", lambda x, k=0: np.triu(x, k), tf=lambda tf, x, k: tf.linalg.band_part(x, _band_width(-k), -1),
       jax="numpy.triu", kinds=ANY, pullback=lambda xp, g, x, k: xp.triu(g, k),
       samples=sample(_WIDE) + full_depth(sample(_TALL, k=1, variant="above") + sample(_TALL, k=-2, variant="below"))),
    Op("band_part", lambda x, below, above: np.triu(np.tril(x, above), -below),
       tf=lambda tf, x, below, above: tf.linalg.band_part(x, below, above), kinds=ANY, pullback=MOVES,
       samples=sample(_WIDE, below=1, above=2), invalid=invalid("wider_than_the_matrix", _TALL, below=0, above=4)),
    Op("diagonal", lambda x, offset=0: np.diagonal(x, offset, -2, -1),
       tf=lambda tf, x, offset: tf.linalg.diag_part(x, k=offset),
       jax=lambda jax, x, offset: jax.numpy.linalg.diagonal(x, offset=offset), kinds=ANY, pullback=MOVES,
       invalid=invalid("offset_outside", _TALL, offset=4, defined_in=["jax"]),
       samples=sample(_WIDE, offset=1) + sample(with_specials(15, 3, 3), variant="square")
       + full_depth(sample(_TALL, offset=-5, variant="below"))),
    Op("diagonal_matrix", _diagonal_matrix, tf=lambda tf, x, offset: tf.linalg.diag(x, k=offset),
       jax=_jax_diagonal_matrix, kinds=ANY, pullback=lambda xp, g, x, offset: xp.diagonal(g, offset),
       samples=sample(with_specials(7), offset=-1) + sample(with_specials(15, 3), variant="batch")),
    Op("set_diagonal", _set_diagonal, tf=lambda tf, x, values, offset: tf.linalg.set_diag(x, values, k=offset),
       kinds=ANY, arity=2, pullback=MOVES, invalid=invalid("bad_shapes", _TALL, ordinary(2, 4)),
       samples=sample(_WIDE, with_specials(5, 3), offset=-1)
       + full_depth(sample(_TALL, with_specials(2, 3), variant="main"))),
]
# fmt: on
