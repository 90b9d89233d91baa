"""Ops that derivatives are written in. Only the oracle runs them."""

from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, Budget, accumulated, ulps
from jitconform.ops.op import Op, Open
from jitconform.ops.partial_sums import Prefix

TAIL = 2.0**-20
"""A derivative below this value is in its function's tail, where an error of a few float32 epsilons leaves no digit."""


def _from_the_result(epsilons: float) -> Budget:
    """Return the budget of a derivative that is computed from the function's rounded result, as tanh's 1 - y * y is.

    Such a formula has an absolute error of `epsilons` times ε, which is accepted while the derivative is above `TAIL`.
    Below `TAIL` only a relative error is accepted.
    """

    def budget(applied: Application) -> Array:
        absolute = (1 if applied.is_half else epsilons) * dtypes.eps(applied.dtype)
        if not dtypes.is_float(applied.dtype):
            # Near a complex function's poles its result is large, and so is that absolute error.
            absolute = absolute * (1 + 4 * np.abs(applied.result))
        return np.asarray(2 * applied.ulp + np.where(np.abs(applied.result) > TAIL, absolute, 0))

    return budget


def sigmoid(x: Array) -> Array:
    """Compute the logistic function. Unlike `scipy.special.expit`, this also takes complex dtypes."""
    decay = np.exp(np.where(x.real < 0, x, -x))
    return np.asarray(np.where(x.real < 0, decay, 1) / (1 + decay))


def _share_of_max(x: Array, axis: Any) -> Array:
    is_max = x == np.max(x, axis, keepdims=True)
    return np.asarray(is_max / np.sum(is_max, axis, keepdims=True), x.dtype)


def _embed(x: Array, shape: Any, key: Any) -> Array:
    embedded = np.zeros(shape, x.dtype)
    embedded[key] = x
    return embedded


def _scatter_add(x: Array, indices: Array, shape: Any, axis: int) -> Array:
    total = np.zeros(shape, x.dtype)
    key: Any = (slice(None),) * (axis % len(shape)) + (np.clip(indices, 0, shape[axis] - 1),)
    np.add.at(total, key, x)
    return total


def _scattered_terms(a: Application) -> tuple[Array, int]:
    return _scatter_add(np.abs(a.operands[0]), a.operands[1], **a.options), a.operands[1].size


def _partly_scattered(prefix: Prefix, x: Array, indices: Array, shape: Any, axis: int) -> Array:
    is_kept = prefix.of_each(np.ones(indices.size), indices.ravel()) > 0
    later_axes = (1,) * (len(shape) - 1 - axis % len(shape))
    return _scatter_add(np.where(is_kept.reshape(indices.shape + later_axes), x, 0), indices, shape, axis)


def _unsort(x: Array, keys: Array, axis: int) -> Array:
    return np.take_along_axis(x, np.argsort(np.argsort(keys, axis), axis), axis)


def _tied(x: Array, keys: Array, axis: int) -> Array:
    ordered = np.sort(keys, axis)
    return _unsort((ordered == np.roll(ordered, 1, axis)) | (ordered == np.roll(ordered, -1, axis)), keys, axis)


def _no_gradient(xp: Any, g: Any, x: Any, **options: Any) -> None:
    return None


# fmt: off
OPS = [
    # One step of the chain rule. Where the incoming gradient is 0, as from a branch that was not selected, the result
    # is 0 even if the op has no derivative there. Frameworks arrange the factors differently, hence the budget.
    Op("chain", lambda g, derivative: np.where(g == 0, 0, g * derivative), arity=2, budget=ulps(1),
       derivatives=lambda xp, g, derivative: (derivative, g)),
    Op("step", lambda x: np.heaviside(x, 0.5), open=Open("kink", lambda x: x == 0), pullback=_no_gradient),
    Op("share_of_max", _share_of_max, pullback=_no_gradient,
       open=Open("kink", lambda x, axis: _share_of_max(x, axis) % 1 != 0)),
    Op("tail", lambda x: x, budget=_from_the_result(4), pullback=lambda xp, g, x: g),
    Op("tanh_derivative", lambda x: np.cosh(x) ** -2, budget=_from_the_result(8),
       derivatives=lambda xp, x: -2 * xp.tanh(x) * xp.tanh_derivative(x)),
    Op("sigmoid_derivative", lambda x: sigmoid(x) * sigmoid(-x), budget=_from_the_result(2),
       derivatives=lambda xp, x: (1 - 2 * xp.sigmoid(x)) * xp.sigmoid_derivative(x)),
    Op("embed", _embed, pullback=lambda xp, g, x, shape, key: g[key]),
    Op("scatter_add", _scatter_add, arity=2, data=slice(1), budget=accumulated(_scattered_terms),
       partial_sum=_partly_scattered,
       pullback=lambda xp, g, x, indices, shape, axis: (xp.take(g, indices, axis), None)),
    Op("unsort", _unsort, arity=2, open=Open("kink", _tied),
       pullback=lambda xp, g, x, keys, axis: (xp.resort(g, keys, axis), None)),
    Op("resort", lambda x, keys, axis: np.take_along_axis(x, np.argsort(keys, axis), axis), arity=2,
       open=Open("kink", lambda x, keys, axis: np.take_along_axis(_tied(x, keys, axis), np.argsort(keys, axis), axis)),
       pullback=lambda xp, g, x, keys, axis: (xp.unsort(g, keys, axis), None)),
]
# fmt: on
