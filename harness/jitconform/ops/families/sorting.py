"""Sorting and searching. NaN sorts last, and equal elements keep their order."""

from typing import Any

import numpy as np

from jitconform.model.dtypes import Array, DType
from jitconform.model.installed import is_older
from jitconform.ops.axes import distinct, float_literals, long_rows, rows
from jitconform.ops.op import REAL, Op, Open
from jitconform.ops.samples import (
    Operand,
    at_lengths,
    fixed,
    full_depth,
    indices,
    invalid,
    operand,
    ordinary,
    sample,
    tied,
    with_fields,
    with_specials,
)


def _argsort(x: Array, axis: int = -1, descending: bool = False) -> Array:
    if descending:
        return np.asarray(x.shape[axis] - 1 - np.flip(_argsort(np.flip(x, axis), axis), axis))
    return np.argsort(x, axis, stable=True).astype(np.int32)


def _sort(x: Array, axis: int = -1, descending: bool = False) -> Array:
    return np.take_along_axis(x, _argsort(x, axis, descending), axis)


def _sort_pullback(xp: Any, g: Any, x: Any, axis: int, descending: bool = False) -> Any:
    return xp.unsort(xp.flip(g, axis) if descending else g, x, axis)


def _jax_argsort(jax: Any, x: Any, axis: int, descending: bool) -> Any:
    if is_older("jax", "0.9.1"):
        # In those releases the indices are int64 whenever 64-bit mode is on.
        return jax.numpy.argsort(x, axis, descending=descending).astype(np.int32)
    return jax.numpy.argsort(x, axis, descending=descending, dtype=np.int32)


def _direction(descending: bool) -> str:
    return "DESCENDING" if descending else "ASCENDING"


def _top_k(x: Array, k: int) -> tuple[Array, Array]:
    if not 0 <= k <= x.shape[-1]:
        raise ValueError(f"a row of {x.shape[-1]} has no top {k}")
    order = _argsort(x, descending=True)[..., :k]
    return np.take_along_axis(x, order, -1), order


def _top_k_pullback(xp: Any, g: Any, x: Any, k: int) -> Any:
    return _sort_pullback(xp, xp.pad(g, [(0, 0)] * (x.ndim - 1) + [(0, x.shape[-1] - k)]), x, -1, descending=True)


def _in_top_k(x: Array, targets: Array, k: int) -> Array:
    """Mask the rows whose target is finite and has fewer than k elements above it."""
    inside = (targets >= 0) & (targets < x.shape[1])
    target = np.take_along_axis(x, np.where(inside, targets, 0)[:, None], 1)
    return np.asarray(inside & np.isfinite(target[:, 0]) & (np.sum(x > target, 1) < k))


def _nan_beside_the_target(x: Array, targets: Array, k: int) -> Array:
    return np.asarray(np.isnan(x).any(1) & _in_top_k(np.where(np.isnan(x), np.nan, 0), targets, 1))


def _from_its_row(top: Array, x: Array, k: int) -> Array:
    """Mask the top values that occur in their row or are NaN, or the indices that are in range."""
    if top.dtype == np.int32:
        return np.asarray((top >= 0) & (top < x.shape[-1]))
    return np.asarray(np.isnan(top) | (top[..., None] == x[..., None, :]).any(-1))


def _numbers_in_order(got: Array, x: Array, axis: int, descending: bool = False) -> Array:
    """Mask the rows that are sorted correctly, apart from the positions of their NaNs."""
    values = np.take_along_axis(x, np.clip(got, 0, x.shape[axis] - 1), axis) if got.dtype == np.int32 else got
    seen, right = (
        np.take_along_axis(each, np.argsort(np.isnan(each), axis, stable=True), axis)
        for each in (values, _sort(x, axis, descending))
    )
    return np.asarray(((seen == right) | (np.isnan(seen) & np.isnan(right))).all(axis, keepdims=True))


def _ascending(length: int) -> Operand:
    """Draw sorted values with ties, and with the infinities or the ends of the integer range."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        ends = with_specials(5, 1).sample(rng, dtype).ravel()
        values = np.append(ends[ends == ends], tied(length).sample(rng, dtype))[:length]
        return np.asarray(values[np.argsort(values.astype(np.longdouble))])

    return operand((length,), draw)


def _queries(count: int) -> Operand:
    """Draw NaN and other special values, values that `_ascending` has too, and values between those."""

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        return np.concatenate([x.sample(rng, dtype).ravel() for x in (with_specials(count, 1), tied(count))])

    return operand((2 * count,), draw)


# Signed zeros and signed NaNs tie although their bits differ. Each has a sample of its own, because a wrong index has
# no kind of fault, such as `zero-sign`, that would tell them apart.
_ROWS, _ZEROS = rows(both_zeros=False), fixed([[0.0, -0.0, 0.0, -0.0], [-0.0, 0.0, 1, -0.0]])
_NEGATIVE_NAN = float_literals([2, -np.nan, 1, np.nan, 3])
_ORDERS = (
    sample(_ROWS, axis=-1)
    + sample(_ROWS, descending=True, variant="descending")
    + with_fields(sample(_ZEROS, variant="both_zeros") + sample(_NEGATIVE_NAN, variant="negative_nan"), gradients=False)
    + at_lengths(lambda n: sample(long_rows(n, tied)), most=4097)
    + full_depth(sample(distinct(17, 3, 2), axis=0, variant="outer_axis"))
    # TensorFlow's gradient raises for an empty axis even eagerly, which leaves nothing to judge.
    + full_depth(with_fields(sample(ordinary(3, 0), variant="empty_axis"), gradients=False))
)
_ROW_HAS_NAN = Open("order-of-nan", lambda x, k: np.isnan(x).any(-1, keepdims=True), _from_its_row)
# tf.sort says nothing of NaN, and orders it by its sign bit.
_SIGNED_NAN = Open(
    "order-of-nan", lambda x, axis, **_: (np.isnan(x) & np.signbit(x)).any(axis, keepdims=True), _numbers_in_order
)

# fmt: off
OPS = [
    # -0 and +0 tie, so they may come in either order.
    Op("sort", _sort, tf=lambda tf, x, axis, descending: tf.sort(x, axis, _direction(descending)), jax="numpy.sort",
       kinds=REAL, signs_zero=False, pullback=_sort_pullback, samples=_ORDERS, open=_SIGNED_NAN),
    Op("argsort", _argsort,
       tf=lambda tf, x, axis, descending: tf.argsort(x, axis, _direction(descending), stable=True),
       jax=_jax_argsort,
       kinds=REAL, samples=_ORDERS, open=_SIGNED_NAN),
    Op("top_k", _top_k, tf=lambda tf, x, k: tuple(tf.math.top_k(x, k)), jax="lax.top_k", kinds=REAL,
       signs_zero=False, open=_ROW_HAS_NAN, pullback=(_top_k_pullback, None),
       invalid=invalid("too_many", ordinary(2, 3), k=4),
       samples=sample(_ROWS, k=4) + with_fields(sample(_ZEROS, k=2, variant="both_zeros"), gradients=False)
       + at_lengths(lambda n: sample(long_rows(n, tied), k=min(n, 17)))
       + full_depth(sample(distinct(5, 9), k=1, variant="one") + sample(distinct(5, 9), k=9, variant="all")
                    + sample(distinct(5, 9), k=0, variant="none"))),
    # With a recall of 1 this op is exact. It promises nothing about ties, so its samples have none.
    Op("approx_top_k", _top_k, tf=lambda tf, x, k: tuple(tf.math.approx_max_k(x, k, recall_target=1.0)),
       jax=lambda jax, x, k: jax.lax.approx_max_k(x, k, recall_target=1.0), signs_zero=False, open=_ROW_HAS_NAN,
       pullback=(_top_k_pullback, None), samples=sample(distinct(7, 33), k=4)),
    Op("in_top_k", _in_top_k, tf=lambda tf, x, targets, k: tf.math.in_top_k(targets, x, k), arity=2, data=slice(1),
       open=Open("order-of-nan", _nan_beside_the_target),
       samples=sample(tied(64, 9), indices(64, high=9), k=3)
       + sample(rows(), np.zeros(72, np.int32), k=3, variant="not_finite"),
       invalid=invalid("out_of_range", fixed([[1, 2]] * 3), np.array([5, 1, 0], np.int32), k=1,
                       tolerated_in=["tf"], keeps=[None, True, False])),
    # A search for NaN from the left may find that no element is below it, so its result is open. A search from the
    # right finds no element above NaN whether NaN sorts last or is unordered.
    Op("searchsorted", lambda x, values, side="left": np.searchsorted(x, values, side).astype(np.int32),
       tf="searchsorted", jax="numpy.searchsorted", kinds=REAL, arity=2,
       open=Open("order-of-nan", lambda x, values, side: np.isnan(values) & (side == "left"),
                 lambda at, x, values, side: (at >= 0) & (at <= len(x))),
       samples=sample(_ascending(17), _queries(20))
       + sample(_ascending(17), _queries(20), side="right", variant="right")
       + full_depth(sample(_ascending(0), _queries(5), variant="empty")
                    + at_lengths(lambda n: sample(_ascending(n), _queries(20))))),
    Op("bucketize", lambda x, boundaries: np.searchsorted(boundaries, x, "right").astype(np.int32),
       tf=lambda tf, x, boundaries: tf.raw_ops.Bucketize(input=x, boundaries=boundaries),
       jax=lambda jax, x, boundaries: jax.numpy.digitize(x, np.asarray(boundaries, x.dtype)), kinds=REAL,
       samples=sample(_queries(30), boundaries=(0, 1, 1, 3, 8)),
       invalid=invalid("unsorted", fixed([-1, 1.5, 4]), boundaries=(0, 2, 1), tolerated_in=["jax"],
                       keeps=[0, None, 3])),
]
# fmt: on
