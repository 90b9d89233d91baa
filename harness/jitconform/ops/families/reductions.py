"""Ops that reduce whole axes to one element."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.generators import booleans
from jitconform.ops.axes import Filler, from_front, long_rows, product_terms, rows
from jitconform.ops.budgets import Application, Budget, accumulated
from jitconform.ops.op import ANY, BOOL, INEXACT, INTEGER, NUMBER, REAL, Composed, Op, Open
from jitconform.ops.partial_sums import Prefix
from jitconform.ops.samples import (
    Sample,
    at_lengths,
    fixed,
    full_depth,
    invalid,
    normal,
    operand,
    ordinary,
    sample,
    tied,
    with_fields,
    with_specials,
)

Count = Callable[[Application], int]
"""A function that returns how many elements are reduced into one element of the result."""


def extreme(pick: np.ufunc, fold: Callable[[np.ufunc, Array], Array], x: Array) -> Array:
    """Reduce `x` with `fold(pick, x)`, where `pick` is np.maximum or np.minimum. As in StableHLO, -0 is below +0."""
    result = np.asarray(fold(pick, x))
    return np.copysign(result, fold(pick, np.copysign(1, x))) if dtypes.is_float(x.dtype) else result


def product_budget(count: Count) -> Budget:
    """Return the budget of a product of n factors in any order: a random walk of n relative roundings, so √n steps.

    A sum's budget has slack, because it uses the terms' magnitudes. A product's has none, so each step is a whole ε, or
    2ε if the product is complex.
    """

    def budget(a: Application) -> Array:
        step = dtypes.eps(a.dtype) * (1 if dtypes.is_float(a.dtype) else 2)
        return np.asarray((1 + np.sqrt(count(a))) * step * np.abs(a.result) + a.ulp / 2 * (a.result != 0))

    return budget


def logsumexp_budget(count: Count) -> Budget:
    """Return the budget of logsumexp. The log makes the relative errors of `exp` (4 ULP) and of the sum absolute."""
    return accumulated(lambda a: (4 + np.abs(a.result), count(a)), is_plain=False)


def prod_pullback(xp: Any, g: Any, x: Any, axis: Any, keepdims: bool = False) -> Any:
    """Multiply by the product of all the other elements. There is no division, so it is right at zeros."""
    total, reduced = _sum_pullback(xp, g, x, axis), _reduced(x, axis)
    for done, one_axis in enumerate(reduced):
        part = xp.prod(x, reduced[:done], keepdims=True) if done else x
        before, after = (xp.cumulative_prod(part, one_axis, exclusive=True, reverse=back) for back in (False, True))
        total = total * (before * after)
    return total


def max_pullback(xp: Any, g: Any, x: Any, axis: Any, keepdims: bool = False) -> Any:
    return xp.chain(_sum_pullback(xp, g, x, axis), xp.share_of_max(x, axis))


def min_pullback(xp: Any, g: Any, x: Any, axis: Any, keepdims: bool = False) -> Any:
    return max_pullback(xp, g, -x, axis)


def _reduced(x: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim) if axis is None else (int(each) % x.ndim for each in np.atleast_1d(axis)))


def _sum_pullback(xp: Any, g: Any, x: Any, axis: Any, keepdims: bool = False) -> Any:
    """Repeat a reduction's cotangent along the reduced axes."""
    kept = [1 if index in _reduced(x, axis) else size for index, size in enumerate(x.shape)]
    return xp.broadcast_to(xp.reshape(g, kept), x.shape)


def _reference(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x, axis=None, keepdims=False: np.asarray(function(x, axis=axis, keepdims=keepdims)).astype(x.dtype)


def _extreme(pick: np.ufunc) -> Callable[..., Array]:
    return _reference(lambda x, **options: extreme(pick, lambda ufunc, y: ufunc.reduce(y, **options), x))


def _logsumexp(x: Array, axis: Any, keepdims: bool) -> Array:
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    result = np.log(np.sum(np.exp(x - top), axis, keepdims=True)) + top
    return np.asarray(result if keepdims else np.squeeze(result, axis))


def _call(name: str, **fixed: Any) -> Callable[..., Any]:
    return lambda module, x, axis, keepdims: attrgetter(name)(module)(x, axis=axis, keepdims=keepdims, **fixed)


def _count(a: Application) -> int:
    return int(a.operands[0].size // max(a.result.size, 1))


def _summed(function: Callable[..., Any]) -> Budget:
    return accumulated(lambda a: (function(np.abs(a.operands[0]), **a.options), _count(a)))


def _partial_sum(prefix: Prefix, x: Array, axis: Any, keepdims: bool) -> Array:
    return prefix.sum(prefix.of(x, _reduced(x, axis)), _reduced(x, axis))


def _partial_mean(prefix: Prefix, x: Array, axis: Any, keepdims: bool) -> Array:
    total = _partial_sum(prefix, x, axis, keepdims)
    return np.asarray(total / (x.size // total.size))


def _samples(filler: Filler = ordinary, *, most: int = 32769, empty: bool = True) -> list[Sample]:
    """Return samples that reduce the last axis, outer axes and all axes, which are lowered in different ways."""
    return (
        sample(rows(filler), axis=-1)
        + sample(filler(3, 17, 5), axis=(0, 1), keepdims=True, variant="outer_axes")
        + at_lengths(lambda n: sample(long_rows(n, filler), axis=1), most=most)
        + full_depth(sample(filler(4, 1, 6), variant="all_axes"))
        + full_depth(sample(filler(5, 3), axis=(), variant="no_axes"))
        + full_depth(with_fields(sample(filler(3, 0), axis=1, variant="empty_axis") if empty else [], gradients=False))
    )


def _one_axis() -> list[Sample]:
    return (
        sample(rows(), axis=-1)
        + at_lengths(lambda n: sample(long_rows(n, tied), axis=1))
        + full_depth(sample(tied(17, 3, 5), axis=0, variant="outer_axis"))
    )


def _mostly(value: bool) -> Filler:
    """Draw masks that are mostly `value`, so that `any` and `all` give both answers whatever the rows' length."""
    return lambda *shape: operand(shape, booleans(*shape, p=abs(value - 0.7 / max(shape[-1], 20))).sample)


_far_from_zero = partial(normal, mean=100, scale=10)
_LONG = full_depth(sample(ordinary(3, 4099, 2), axis=(0, 1), keepdims=True, variant="long"))
_EXTREMES = _samples(empty=False) + _LONG
_OF_NOTHING = partial(invalid, "empty_axis", ordinary(3, 0), axis=1)
_REPEATED_AXIS = invalid("repeated_axis", ordinary(3, 4), axis=(1, 1))
_HAS_NAN = Open(
    "order-of-nan", lambda x, axis: np.isnan(x).any(axis), lambda at, x, axis: (at >= 0) & (at < x.shape[axis])
)

# fmt: off
OPS = [
    Op("sum", _reference(np.sum), tf=_call("math.reduce_sum"), jax=_call("numpy.sum", promote_integers=False),
       kinds=NUMBER, budget=_summed(np.sum), partial_sum=_partial_sum, signs_zero=False, pullback=_sum_pullback,
       samples=_samples() + _LONG, invalid=_REPEATED_AXIS),
    Op("mean", _reference(np.mean), tf=_call("math.reduce_mean"), jax=_call("numpy.mean"), kinds=INEXACT,
       budget=_summed(np.mean), partial_sum=_partial_mean, signs_zero=False, samples=_samples(empty=False) + _LONG
       + full_depth(sample(_far_from_zero(2, 4097), axis=1, variant="sum_overflows_float16")),
       pullback=lambda xp, g, x, **o: _sum_pullback(xp, g, x, **o) * (prod(g.shape) / max(prod(x.shape), 1))),
    Op("prod", _reference(np.prod), tf=_call("math.reduce_prod"), jax=_call("numpy.prod", promote_integers=False),
       kinds=NUMBER, budget=product_budget(_count), pullback=prod_pullback, samples=_samples(product_terms, most=4097)
       + full_depth(sample(fixed([[2, 0, 3], [0, 5, 0], [1, 2, 3]]), axis=1, variant="zeros"))),
    Op("max", _extreme(np.maximum), tf=_call("math.reduce_max"), jax=_call("numpy.max"), kinds=REAL,
       pullback=max_pullback, samples=_EXTREMES, invalid=_OF_NOTHING(tolerated_in=["tf"], keeps=[-np.inf] * 3)),
    Op("min", _extreme(np.minimum), tf=_call("math.reduce_min"), jax=_call("numpy.min"), kinds=REAL,
       pullback=min_pullback, samples=_EXTREMES, invalid=_OF_NOTHING(tolerated_in=["tf"], keeps=[np.inf] * 3)),
    Op("any", _reference(np.any), tf=_call("math.reduce_any"), jax=_call("numpy.any"), kinds=BOOL,
       samples=_samples(_mostly(False))),
    Op("all", _reference(np.all), tf=_call("math.reduce_all"), jax=_call("numpy.all"), kinds=BOOL,
       samples=_samples(_mostly(True))),
    Op("argmax", lambda x, axis: np.asarray(np.argmax(x, axis), np.int32),
       tf=lambda tf, x, axis: tf.math.argmax(x, axis, output_type=tf.int32),
       jax=lambda jax, x, axis: jax.lax.argmax(x, from_front(axis, x), np.int32), kinds=(*REAL, *BOOL),
       open=_HAS_NAN, samples=_one_axis(), invalid=_OF_NOTHING()),
    Op("argmin", lambda x, axis: np.asarray(np.argmin(x, axis), np.int32),
       tf=lambda tf, x, axis: tf.math.argmin(x, axis, output_type=tf.int32),
       jax=lambda jax, x, axis: jax.lax.argmin(x, from_front(axis, x), np.int32), kinds=(*REAL, *BOOL),
       open=_HAS_NAN, samples=_one_axis(), invalid=_OF_NOTHING()),
    Op("logsumexp", _reference(_logsumexp), tf=_call("math.reduce_logsumexp"), jax=_call("nn.logsumexp"),
       budget=logsumexp_budget(_count), signs_zero=False,
       samples=_samples() + sample(_far_from_zero(8, 9), axis=1, variant="exp_overflows"),
       pullback=lambda xp, g, x, axis, keepdims: _sum_pullback(xp, g, x, axis)
       * xp.exp(x - xp.logsumexp(x, axis, True))),
    # The sample with no axes is left out: the variance is then x - x, which a derived budget cannot judge.
    Op("variance", Composed(lambda xp, x, axis=None, keepdims=False: xp.var(x, axis, keepdims=keepdims)),
       tf=_call("math.reduce_variance"), jax=_call("numpy.var"),
       samples=[each for each in _samples(most=4097, empty=False) if each.variant != "no_axes"]
       + sample(_far_from_zero(8, 33), axis=1, variant="far_from_zero")),
    # The count is int64, since JAX has no option for another dtype.
    Op("count_nonzero", lambda x, axis=None, keepdims=False: np.sum(x != 0, axis, np.int64, keepdims=keepdims),
       tf=_call("math.count_nonzero"), jax=_call("numpy.count_nonzero"), kinds=ANY, samples=_samples(tied)),
    Op("reduce_xor", lambda x, axis: np.bitwise_xor.reduce(x, axis, x.dtype),
       jax=lambda jax, x, axis: jax.lax.reduce_xor(x, [from_front(axis, x)]),
       kinds=(*INTEGER, *BOOL), samples=_one_axis()),
    # JAX does not recognise this reducer, and so lowers the general reduction.
    Op("reduce_or", lambda x, axis: np.bitwise_or.reduce(x, axis, x.dtype),
       jax=lambda jax, x, axis: jax.lax.reduce(x, x.dtype.type(0), jax.lax.bitwise_or, [from_front(axis, x)]),
       kinds=INTEGER, samples=_one_axis()),
    Op("add_n", lambda arrays: reduce(np.add, arrays), tf="math.add_n", kinds=NUMBER, arity=None, signs_zero=False,
       budget=accumulated(lambda a: (reduce(np.add, map(np.abs, a.operands)), len(a.operands))),
       pullback=lambda xp, g, arrays: (g,) * len(arrays),
       samples=sample([with_specials(20, 3), with_specials(20, 3), ordinary(20, 3)])
       + full_depth(sample([ordinary(5)] * 17, variant="many")),
       invalid=invalid("bad_shapes", [ordinary(2, 3), ordinary(3)])),
]
# fmt: on
