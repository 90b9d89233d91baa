"""Ops whose result has a size that depends on the data.

TensorFlow compiles these ops with a dynamic size. JAX and the oracle must be told the size, so each op takes it as an
option.
"""

from collections.abc import Sequence

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.generators import Generator
from jitconform.ops.axes import float_literals
from jitconform.ops.op import ANY, MOVES, REAL, Op
from jitconform.ops.samples import (
    at_lengths,
    fixed,
    full_depth,
    invalid,
    ordinary,
    sample,
    shuffled,
    with_specials,
)


def _sized(found: Array, size: int, deciding: Array) -> Array:
    """Return `found`, or raise unless it has `size` rows.

    `deciding` is the operand that determines the size. The recorder passes zeros for it, and then any size is accepted.
    """
    if len(found) == size:
        return found
    if deciding.any():
        raise CaseError(f"the size is given as {size}, but the data make it {len(found)}")
    return np.zeros((size, *found.shape[1:]), found.dtype)


def _unique_inverse(x: Array, size: int) -> tuple[Array, Array]:
    """Return the unique values in order of first appearance, and each element's index among them."""
    _, first, inverse = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    return _sized(x[np.sort(first)], size, x), np.argsort(np.argsort(first))[inverse].astype(np.int32)


def _partition(x: Array, parts: Array, sizes: Sequence[int]) -> tuple[Array, ...]:
    return tuple(_sized(x[parts == part], size, parts) for part, size in enumerate(sizes))


def _repeated(values: Sequence[float], counts: Sequence[int], dtype: str | None = None) -> Generator:
    """Draw each value as often as `counts` says, in a random order."""
    return shuffled(np.repeat(values, counts), dtype)


def _mask(true: int, false: int) -> Generator:
    return _repeated((1, 0), (true, false), "bool")


_REPEATS = _repeated((0, 1, 5, 7, 100), (3, 1, 6, 2, 5))

# fmt: off
OPS = [
    Op("argwhere", lambda x, size: _sized(np.argwhere(x), size, x), tf=lambda tf, x, size: tf.where(x),
       jax="numpy.argwhere", kinds=ANY,
       samples=sample(fixed([[0, 3, 0], [1, 0, 0], [0, 2, 5], [0, 0, 0]]), size=4)
       + sample(float_literals([0, np.nan, -0.0, -1, np.inf]), size=3, variant="special")
       + full_depth(sample(fixed([0, 0, 0]), size=0, variant="none")
                    + at_lengths(lambda n: sample(_repeated((1, 0), (n - n // 3, n // 3)), size=n - n // 3),
                                 most=257))),
    Op("compress", lambda x, mask, size: _sized(x[mask], size, mask),
       tf=lambda tf, x, mask, size: tf.boolean_mask(x, mask),
       jax=lambda jax, x, mask, size: jax.numpy.compress(mask, x, 0, size=size), kinds=ANY, arity=2, data=slice(1),
       pullback=MOVES, samples=sample(with_specials(20, 3), _mask(13, 7), size=13)
       + full_depth(sample(ordinary(5), _mask(0, 5), size=0, variant="none")
                    + sample(ordinary(5), _mask(5, 0), size=5, variant="all"))),
    Op("partition_rows", _partition, tf=lambda tf, x, parts, sizes: tf.dynamic_partition(x, parts, len(sizes)),
       kinds=ANY, arity=2, data=slice(1), pullback=MOVES,
       samples=sample(with_specials(20, 3), _repeated((0, 2, 3), (7, 12, 1), "int32"), sizes=(7, 0, 12, 1)),
       invalid=invalid("out_of_range", ordinary(3), np.array([0, 2, 1], np.int32), sizes=(1, 1))),
    Op("unique_values", lambda x, size: _sized(np.unique(x, equal_nan=False), size, x), jax="numpy.unique_values",
       kinds=REAL, samples=sample(_REPEATS, size=5)),
    Op("unique_in_order", _unique_inverse, tf=lambda tf, x, size: tuple(tf.unique(x)), kinds=REAL,
       samples=sample(_REPEATS, size=5)
       + full_depth(at_lengths(lambda n: sample(_repeated((3, 9), (n - n // 2, n // 2)), size=min(n, 2)), most=257))),
]
# fmt: on
