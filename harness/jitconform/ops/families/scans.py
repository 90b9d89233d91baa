"""Running sums, products and extremes."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.model.errors import MissingOp
from jitconform.ops.axes import Filler, along, distinct, from_front, long_rows, product_terms, rows
from jitconform.ops.budgets import Application, accumulated
from jitconform.ops.families.reductions import extreme, logsumexp_budget, product_budget
from jitconform.ops.op import NUMBER, REAL, Op
from jitconform.ops.partial_sums import Prefix
from jitconform.ops.samples import Sample, at_lengths, fixed, full_depth, ordinary, sample


def _running(combine: np.ufunc) -> Callable[..., Array]:
    def reference(x: Array, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Array:
        if reverse:
            return np.flip(reference(np.flip(x, axis), axis, exclusive), axis)
        result = combine.accumulate(x, axis, x.dtype)
        return _shifted(np, result, axis, 1, combine.identity) if exclusive else result

    return reference


def _running_extreme(pick: np.ufunc) -> Callable[..., Array]:
    return lambda x, axis=0, reverse=False: extreme(pick, lambda f, y: _running(f)(y, axis, reverse=reverse), x)


def _shifted(xp: Any, x: Any, axis: int, by: int, fill: Any = 0) -> Any:
    """Shift `x` towards the end of an axis, or by a negative count towards its start."""
    widths = [(0, 0)] * x.ndim
    widths[axis] = (max(by, 0), max(-by, 0))
    return along(xp.pad(x, widths, constant_values=fill), axis, slice(None, -by) if by > 0 else slice(-by, None))


def _recurrence(name: str, start: float, derivatives: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
    """Return the pullback of the scan y[i] = f(y[i - 1], x[i]).

    `derivatives` gives the two partial derivatives of f from `(xp, y[i - 1], x[i], y[i])`.
    """

    def pullback(xp: Any, g: Any, x: Any, axis: int, exclusive: bool = False, reverse: bool = False) -> Any:
        if reverse:
            return xp.flip(pullback(xp, xp.flip(g, axis), xp.flip(x, axis), axis, exclusive), axis)
        y = getattr(xp, name)(x, axis)
        by_previous, by_x = derivatives(xp, _shifted(xp, y, axis, 1, start), x, y)
        return xp.carried_back(_shifted(xp, g, axis, -1) if exclusive else g, by_previous, axis) * by_x

    return pullback


def _carried_back(g: Array, links: Array, axis: int) -> Array:
    """Run s[i] = g[i] + links[i + 1] * s[i + 1] backwards along the axis."""
    total, links = np.moveaxis(g, axis, 0).copy(), np.moveaxis(links, axis, 0)
    for i in reversed(range(len(total) - 1)):
        total[i] += links[i + 1] * total[i + 1]
    return np.moveaxis(total, 0, axis)


def _carried_back_pullback(xp: Any, h: Any, g: Any, links: Any, axis: int) -> tuple[Any, Any]:
    backwards = xp.flip(h, axis), xp.flip(_shifted(xp, links, axis, -1), axis)
    by_g = xp.flip(xp.carried_back(*backwards, axis), axis)
    return by_g, _shifted(xp, by_g, axis, 1) * xp.carried_back(g, links, axis)


def _lax(name: str) -> Callable[..., Any]:
    def call(jax: Any, x: Any, axis: int, reverse: bool, exclusive: bool = False) -> Any:
        if exclusive:
            raise MissingOp("JAX has no exclusive scans")
        return attrgetter(name)(jax.lax)(x, from_front(axis, x), reverse)

    return call


def _partial_sum(prefix: Prefix, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    kept = np.flip(prefix.of(np.flip(x, axis), [axis]), axis) if reverse else prefix.of(x, [axis])
    return _SUM(kept, axis, exclusive, reverse)


def _length(a: Application) -> int:
    return int(a.operands[0].shape[a.options["axis"]])


def _samples(filler: Filler = ordinary, *, exclusive: bool = True) -> list[Sample]:
    exclusives = sample(rows(filler), axis=1, exclusive=True, variant="exclusive") + full_depth(
        sample(filler(19, 3), exclusive=True, reverse=True, variant="exclusive_reversed")
    )
    return (
        sample(rows(filler), axis=-1)
        + sample(filler(19, 3, 2), reverse=True, variant="reversed")
        + (exclusives if exclusive else [])
        + at_lengths(lambda n: sample(long_rows(n, filler), axis=1), most=4097)
        + full_depth(sample(filler(3, 0), axis=1, variant="empty_axis"))
    )


_SUM = _running(np.add)
_EXTREMES = _samples(exclusive=False) + full_depth(sample(distinct(4, 33), axis=1, variant="distinct"))

# fmt: off
OPS = [
    Op("cumulative_sum", _SUM, tf="math.cumsum", jax=_lax("cumsum"), kinds=NUMBER, signs_zero=False,
       budget=accumulated(lambda a: (_SUM(np.abs(a.operands[0]), **a.options), _length(a))), samples=_samples(),
       partial_sum=_partial_sum,
       pullback=lambda xp, g, x, axis, exclusive, reverse: xp.cumulative_sum(g, axis, exclusive, not reverse)),
    Op("cumulative_prod", _running(np.multiply), tf="math.cumprod", jax=_lax("cumprod"), kinds=NUMBER,
       budget=product_budget(_length), pullback=_recurrence("cumulative_prod", 1, lambda xp, last, x, y: (x, last)),
       samples=_samples(product_terms)
       + full_depth(sample(fixed([[2, 0, 3], [0, 5, 0], [1, 2, 3]]), axis=1, variant="zeros"))),
    Op("cumulative_logsumexp", _running(np.logaddexp), tf="math.cumulative_logsumexp", jax=_lax("cumlogsumexp"),
       budget=logsumexp_budget(_length), signs_zero=False, samples=_samples(),
       pullback=_recurrence("cumulative_logsumexp", -np.inf, lambda xp, last, x, y: (xp.exp(last - y), xp.exp(x - y)))),
    Op("cumulative_max", _running_extreme(np.maximum), jax=_lax("cummax"), kinds=REAL, samples=_EXTREMES,
       pullback=_recurrence("cumulative_max", -np.inf, lambda xp, last, x, y: (xp.step(last - x), xp.step(x - last)))),
    Op("cumulative_min", _running_extreme(np.minimum), jax=_lax("cummin"), kinds=REAL, samples=_EXTREMES,
       pullback=_recurrence("cumulative_min", np.inf, lambda xp, last, x, y: (xp.step(x - last), xp.step(last - x)))),
]
CALCULUS = [
    Op("carried_back", _carried_back, arity=2, signs_zero=False, pullback=_carried_back_pullback,
       budget=accumulated(lambda a: (_carried_back(abs(a.operands[0]), abs(a.operands[1]), **a.options), _length(a)))),
]
# fmt: on
