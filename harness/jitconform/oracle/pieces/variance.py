"""Estimating the rounding error of each value in a piece, in the same pass that computes the value.

A value's variance is the sum of the squares of the errors that each earlier op's budget (its tolerance) could cause in
it. Rounding errors are nearly independent and uniform within their budgets, so `SPREAD` times the square root is over
five standard deviations. This is only a screen: a value outside it is judged by runs with noise, as a whole program is.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.budgets import correctly_rounded
from jitconform.ops.op import MOVES, Op
from jitconform.oracle.arithmetic import Applied, Arithmetic
from jitconform.oracle.band import median
from jitconform.program.program import Step

SPREAD = 3

Variance = Array | None
"""A value's variance, or None if it is exact. A boolean's is above zero where rounding could flip it."""

_MOVING = frozenset(
    [
        "broadcast_to",
        "concat",
        "diagonal_matrix",
        "embed",
        "expand_dims",
        "flip",
        "gathered",
        "getitem",
        "negative",
        "pad",
        "permute_dims",
        "reshape",
        "roll",
        "squeeze",
        "stack",
        "stop_gradient",
        "take",
        "dynamic_slice",
        "tril",
        "triu",
    ]
)
_ADDING = frozenset(
    [
        "add",
        "add_n",
        "cumulative_sum",
        "index_add",
        "overlaid",
        "scatter_add",
        "scatter_nd",
        "segment_sum",
        "sum",
        "sum_pool",
    ]
)
"""For these ops, applying the op to its operands' variances gives the variance of its result."""
_RANKING = frozenset(["approx_top_k", "argmax", "argmin", "argsort", "top_k"])
_NOT_ELEMENTWISE = frozenset(["carried_back", "either_triangle", "resort", "share_of_max", "transposed", "unsort"])
"""These ops are not elementwise. Only the oracle runs them, so they have no samples from which `Op` could tell."""


def of_results(
    step: Step,
    values: Sequence[Array],
    variances: Sequence[Variance],
    results: Sequence[Array],
    arithmetic: Arithmetic,
    rng: np.random.Generator,
) -> list[Variance]:
    """Return the variance of each of the step's results: what it inherits, and its op's own."""
    op = step.op
    assert isinstance(op, Op)
    inherited: Sequence[Variance] = [None] * len(results)
    if any(each is not None for each in variances):
        inherited = _inherited(step, op, values, variances, results, rng)
    totals = []
    for var, value, total in zip(step.results, results, inherited, strict=True):
        if op.budget and dtypes.is_inexact(var.dtype) and not _only_widens(step):
            is_rounded = op.budget is correctly_rounded or op.name == "astype"
            if not (is_rounded and dtypes.is_float(var.dtype)):
                error = Applied(op, step, var, values).budget(value, arithmetic) + _flushing(value, var.dtype)
                total = _sum(np.square(error), total)
            elif total is not None or not _are_counts(value, var.dtype):
                total = _sum(of_rounding(value, var.dtype), total)
        totals.append(total if total is None or total.shape == var.shape else np.broadcast_to(total, var.shape))
    return totals


def of_rounding(value: Array, dtype: DType) -> Array:
    """Return the square of half a unit in the last place. A subnormal may be flushed, and a zero is exact."""
    error = dtypes.ulp(value, dtype)
    error *= 0.501
    np.maximum(error, 0 if dtype == np.float16 else dtypes.tiny(dtype), out=error)
    np.fmin(error, np.abs(value), out=error)
    return np.asarray(np.square(error, out=error))


def budget(variance: Variance) -> Array | float:
    """Return the screen's tolerance. A NaN variance says nothing, so only the exact value passes there."""
    return 0.0 if variance is None else SPREAD * np.sqrt(np.fmax(variance, 0))


def _are_counts(value: Array, dtype: DType) -> bool:
    """Return whether all values are whole numbers that need no rounding, like the positions behind a causal mask."""
    parts = value.flat[:8], value
    return all(((each == np.rint(each)) & (np.abs(each) <= 2 / dtypes.eps(dtype))).all() for each in parts)


def _flushing(value: Array, dtype: DType) -> Array | float:
    return 0.0 if dtype == np.float16 else np.fmin(np.abs(value), dtypes.tiny(dtype))


def _only_widens(step: Step) -> bool:
    if step.name != "astype":
        return False
    before, after = step.operands[0].dtype, step.results[0].dtype
    return dtypes.kind(before) == "bool" or (dtypes.is_inexact(before) and dtypes.bits(after) > dtypes.bits(before))


def _inherited(
    step: Step,
    op: Op,
    values: Sequence[Array],
    variances: Sequence[Variance],
    results: Sequence[Array],
    rng: np.random.Generator,
) -> Sequence[Variance]:
    def evaluate(operands: Sequence[Array], **options: Any) -> list[Array]:
        outputs = op.evaluate(operands, {**step.options, **options}, step.tested)
        return list(map(np.asarray, outputs if step.several else [outputs]))

    name = "" if "kernel" in step.options else op.name
    if (rule := _RULES.get(name)) and dtypes.is_inexact(step.tested) and dtypes.is_inexact(step.results[0].dtype):
        return [rule(*values, *variances)]
    if name == "integer_pow" and list(step.options.values()) == [2] and dtypes.is_inexact(step.tested):
        return [_RULES["square"](*values, *variances)]
    if name in _RANKING and variances[0] is not None and dtypes.is_float(step.tested):
        return _of_ranks(values[0], variances[0], results, step.options.get("axis", -1))
    if name == "take_along_axis" and variances[1] is not None:
        taken = 0.0 if variances[0] is None else evaluate([variances[0], values[1]])[0]
        return [np.where(variances[1] > 0, np.square(np.ptp(values[0].astype(float))), taken)]
    if name in _MOVING or name in _ADDING or op.pullback is MOVES:
        if all(each is None for each in variances[op.data]):
            return [None] * len(results)
        moved = list(values)
        pairs = zip(values[op.data], variances[op.data], strict=True)
        moved[op.data] = [np.broadcast_to(0.0, x.shape) if each is None else each for x, each in pairs]
        constants = {key: 0 for key in ("constant_values", "fill") if key in step.options}
        return variances if name == "negative" else evaluate(moved, **constants)
    if name == "mean":
        return [evaluate([each])[0] * (results[0].size / max(each.size, 1)) for each in variances if each is not None]
    if name in ("max", "min") and (variance := variances[0]) is not None:
        # Only values that could be the extreme count. A score masked to -1e9 has lost its digits, but cannot be the
        # max.
        sign, reach = 1 if name == "max" else -1, budget(variance)
        is_beaten = sign * values[0] + reach < sign * evaluate([values[0] - sign * reach], keepdims=True)[0]
        return [abs(evaluate([sign * np.where(is_beaten, 0, variance)])[0])]
    if op.is_product:
        squares = [
            _squared(x) if any(v is not None for v in _others(variances, at)) else x for at, x in enumerate(values)
        ]
        terms = ([*squares[:at], each, *squares[at + 1 :]] for at, each in enumerate(variances) if each is not None)
        return [reduce(np.add, (evaluate(operands)[0] for operands in terms))]
    if name and op.elementwise and name not in _NOT_ELEMENTWISE:
        return _by_moving_each(op, evaluate, values, variances, results)
    return _by_moving_all(evaluate, values, variances, results, rng)


def _of_ranks(x: Array, variance: Array, results: Sequence[Array], axis: int) -> list[Variance]:
    """Return the variances for a ranking op, such as `argmax` or `top_k`.

    An index may change wherever two values are within rounding of each other. Runs with noise would miss some.
    """
    *values, indices = results
    reach = np.broadcast_to(budget(variance) / 2, x.shape)
    indexer = np.expand_dims(indices, axis) if indices.ndim < x.ndim else indices
    chosen, chosen_reach = (np.take_along_axis(each, indexer, axis) for each in (x, reach))
    if indices.ndim < x.ndim:
        positions = np.expand_dims(np.arange(x.shape[axis]), tuple(n for n in range(x.ndim) if n != axis % x.ndim))
        is_near = np.abs(x - chosen) < reach + chosen_reach
        return [np.square(np.where(is_near, np.abs(positions - indexer), 0).max(axis) * 1.001 / SPREAD)]
    order = np.argsort(x, axis)
    ordered, reaches = (np.moveaxis(np.take_along_axis(each, order, axis), axis, 0) for each in (x, reach))
    is_close = np.pad(np.diff(ordered, axis=0) < reaches[1:] + reaches[:-1], [(1, 1), *[(0, 0)] * (x.ndim - 1)])
    is_tied = np.empty(x.shape, bool)
    np.put_along_axis(is_tied, order, np.moveaxis(is_close[1:] | is_close[:-1], 0, axis), axis)
    of_indices = np.take_along_axis(is_tied, indexer, axis) * float(x.shape[axis]) ** 2
    return [*(np.take_along_axis(variance, indexer, axis) for _ in values), of_indices]


def _by_moving_each(
    op: Op,
    evaluate: Callable[[Sequence[Array]], list[Array]],
    values: Sequence[Array],
    variances: Sequence[Variance],
    results: Sequence[Array],
) -> list[Variance]:
    """Move each operand of an elementwise op by its budget. That also finds discontinuities, as in a comparison."""
    totals: list[Any] = [0.0] * len(results)
    for at, (x, variance) in enumerate(zip(values, variances, strict=True)):
        if variance is None:
            continue
        # An op that rounds is smooth, so one side tells as much as two.
        sides = (1,) if op.budget and dtypes.is_inexact(results[0].dtype) else (1, -1)
        allowed = budget(variance)
        runs = [evaluate([*values[:at], _moved(x, side * allowed), *values[at + 1 :]]) for side in sides]
        totals = [total + _largest_change(y, each) for total, y, *each in zip(totals, results, *runs, strict=True)]
    if op.name in ("equal", "not_equal") and dtypes.is_inexact(values[0].dtype):
        # Equal values are most often copies of one value, as a maximum is. Nearly equal values may round to the same.
        near = np.abs(values[0] - values[1]) <= budget(_sum(*variances))
        totals = [(near & (values[0] != values[1])) / SPREAD**2]
    elif op.name in ("equal", "not_equal") and values[0].dtype.kind in "iu":
        totals = [(np.abs(values[0].astype(float) - values[1]) < budget(_sum(*variances))) / SPREAD**2]
    return [np.asarray(total) if np.any(total) else None for total in totals]


def _by_moving_all(
    evaluate: Callable[[Sequence[Array]], list[Array]],
    values: Sequence[Array],
    variances: Sequence[Variance],
    results: Sequence[Array],
    rng: np.random.Generator,
) -> list[Variance]:
    """Move all inexact operands at random. Two runs underestimate some elements, so raise those towards the median."""

    def moved() -> list[Array]:
        pairs = zip(values, variances, strict=True)
        return [x + budget(v) * rng.choice([-1, 1], x.shape) if dtypes.is_inexact(x.dtype) else x for x, v in pairs]

    runs = [evaluate(moved()) for _ in range(2)]
    changes = (_largest_change(y, each) for y, *each in zip(results, *runs, strict=True))
    return [np.maximum(each, np.minimum(1e6 * each, median(each))) if each.any() else None for each in changes]


def _moved(x: Array, by: Array | float) -> Array:
    if x.dtype == bool:
        return np.asarray(x ^ (np.asarray(by) != 0))
    return np.asarray(x + by if dtypes.is_inexact(x.dtype) else x + np.rint(by).astype(np.int64).astype(x.dtype))


def _largest_change(result: Array, runs: Sequence[Array]) -> Array:
    """Return the largest change in the runs, as a variance. A run that left the op's domain is ignored."""
    wide = result if dtypes.is_inexact(result.dtype) else result.astype(float)
    changes = [_squared(run - wide) if run.shape == result.shape else np.zeros(result.shape) for run in runs]
    return np.asarray(np.fmax(changes[0], changes[-1] if len(runs) > 1 else 0) / SPREAD**2)


def _squared(x: Array) -> Array:
    return np.asarray(np.square(np.abs(x) if x.dtype.kind == "c" else x))


def _others(variances: Sequence[Variance], position: int) -> list[Variance]:
    return [*variances[:position], *variances[position + 1 :]]


def _sum(one: Variance, other: Variance) -> Variance:
    return other if one is None else one if other is None else one + other


def _scaled(variance: Variance, factor: Array) -> Variance:
    return None if variance is None else variance * _squared(factor)


def _of_where(condition: Array, a: Array, b: Array, of_condition: Variance, of_a: Variance, of_b: Variance) -> Variance:
    chosen = None
    if of_a is not None or of_b is not None:
        chosen = np.where(condition, 0.0 if of_a is None else of_a, 0.0 if of_b is None else of_b)
    if of_condition is None:
        return chosen
    # Allow twice the jump between the branches, since several such jumps may add up in one sum.
    either = np.square(2 * np.abs(a - b) + budget(_sum(of_a, of_b))) / SPREAD**2
    return np.where(of_condition > 0, np.where(either < np.inf, either, 0), 0.0 if chosen is None else chosen)


_RULES: dict[str, Callable[..., Variance]] = {
    "add": lambda a, b, of_a, of_b: _sum(of_a, of_b),
    "subtract": lambda a, b, of_a, of_b: _sum(of_a, of_b),
    "multiply": lambda a, b, of_a, of_b: _sum(_scaled(of_a, b), _scaled(of_b, a)),
    "astype": lambda x, of_x: of_x,
    "abs": lambda x, of_x: of_x,
    # For a value below its budget, only a move away from zero shows how much its square can change.
    "square": lambda x, of_x: _scaled(of_x, 2 * np.abs(x) + budget(of_x)),
    "where": _of_where,
}
"""Closed forms for the commonest ops, which spare an evaluation. Each takes the operands, then their variances."""


def may_amplify(step: Step) -> bool:
    """Return whether the step rounds and is no sum or product. Sums and products lose digits only by cancellation."""
    op = step.op
    assert isinstance(op, Op)
    is_arithmetic = op.is_product or op.name in _RULES or op.name in _ADDING or op.name in ("mean", "divide")
    return bool(op.budget) and not is_arithmetic and dtypes.is_inexact(step.results[0].dtype)


_BLIND_TO_SIGNS = {
    *("equal", "greater", "greater_equal", "less", "less_equal", "not_equal", "max", "maximum", "min", "minimum"),
    *("erf", "erfc", "exp", "log", "mean", "relu", "round", "sigmoid", "sqrt", "tanh"),
    *(*_MOVING, *_ADDING, *_RULES),
}
"""The sign of a real zero among these ops' operands can change at most the sign of a zero in their result."""


def may_read_a_sign(step: Step, values: Sequence[Array]) -> bool:
    """Return whether the sign of a zero operand could change the value of the step's result, as it does in `1 / x`."""
    op = step.op
    assert isinstance(op, Op)
    is_blind = op.name in _BLIND_TO_SIGNS or op.is_product or op.pullback is MOVES
    if is_blind and "kernel" not in step.options and all(var.dtype.kind != "c" for var in step.results):
        return False
    read = (x for x in (values[1:] if op.name == "divide" else values) if dtypes.is_inexact(x.dtype))
    return any(x.dtype.kind == "c" or not x.all() for x in read)
