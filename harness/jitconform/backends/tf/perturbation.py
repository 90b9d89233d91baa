"""A graph of a function, not compiled, whose intermediate results can be disturbed at each call."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from typing import Any

import tensorflow as tf

from jitconform.backends.rounding import Rounding, is_round, ulps_of_error
from jitconform.backends.tf import private
from jitconform.backends.tf.graphs import RANDOM_OP
from jitconform.model import dtypes
from jitconform.model.run import Perturbation

_OPS = {
    Rounding.ONCE: "Add AddN AddV2 Cast Mul Square Sub",
    Rounding.FUNCTION: "Acos Asin Atan Atan2 BiasAdd Cos Cosh DivNoNan Elu Erf Erfc Exp Expm1 FusedBatchNormV3 "
    "Log Log1p Pow RealDiv Reciprocal Rsqrt Selu Sigmoid Sin Sinh Softmax Softplus Sqrt "
    "SquaredDifference Tan Tanh",
    Rounding.REDUCTION: "AvgPool BiasAddGrad Mean Prod SegmentSum Sum UnsortedSegmentSum",
    Rounding.SCAN: "Cumprod Cumsum",
    Rounding.CONTRACTION: "BatchMatMulV2 BatchMatMulV3 Conv2D Einsum MatMul",
}
_ROUNDING = {op: rounding for rounding, ops in _OPS.items() for op in ops.split()}
# These kernels work beside 1 inside, so a small result of theirs is only good to an absolute epsilon.
_BESIDE_ONE = ("LogSoftmax", "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
_AUTO_SELECT = tf.random.Algorithm.AUTO_SELECT.value


def perturbable(thunk: Callable[[], Any], tf32: bool) -> Callable[[Perturbation], Any]:
    """Trace `thunk`. Do so under `run_functions_eagerly`, which inlines the functions that it calls."""

    def traced(*switches: Any) -> Any:
        with private.replacing_outputs(_Disturber(tf32, *switches).replace):
            return thunk()

    def switches(p: Perturbation) -> list[Any]:
        draws = -1.0 if p.draws is None else p.draws
        return list(map(tf.constant, (p.seed, p.rounding, p.conversions, draws, p.all_draws)))

    graph = tf.function(traced, autograph=False).get_concrete_function(*switches(Perturbation()))
    return lambda perturbation: graph(*switches(perturbation))


class _Disturber:
    def __init__(self, tf32: bool, seed: Any, rounding: Any, conversions: Any, draws: Any, all_draws: Any) -> None:
        self._seed, self._rounding, self._conversions = seed, rounding, conversions
        self._draws, self._all_draws, self._tf32 = draws, all_draws, tf32
        self._graph, self._streams = tf.compat.v1.get_default_graph(), count()

    def replace(self, op: str, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> Any:
        # Any other graph may be cached beyond this trace, and must not capture its switches.
        while graph is not self._graph and getattr(graph, "is_control_flow_graph", False):
            graph = graph.outer_graph
        if graph is not self._graph or not outputs:
            return None
        first, *rest = outputs
        if RANDOM_OP.match(op):
            return [self._drawn(op, inputs, first), *rest]
        if op == "Cast" and inputs[0].dtype.is_floating and first.dtype.is_integer:
            return [self._converted(inputs[0], first)]
        if op == "Relu" and first.dtype.is_floating:
            return [self._either_zero(first)]
        if op in _BESIDE_ONE:
            return [self._shifted(self._rounded(Rounding.FUNCTION, inputs, output)) for output in outputs]
        if op in _ROUNDING and first.dtype.is_floating:
            return [self._rounded(_ROUNDING[op], inputs, first), *rest]
        return None

    def _uniform(self, like: Any) -> Any:
        return tf.random.stateless_uniform(tf.shape(like), [self._seed, next(self._streams)], -1, 1)

    def _rounded(self, rounding: Rounding, inputs: Sequence[Any], result: Any) -> Any:
        sizes = [x.shape.num_elements() or 1 for x in (*inputs, result)]
        reach = ulps_of_error(rounding, sizes, result.dtype.size, self._tf32) * dtypes.eps(dtypes.resolve(result.dtype))
        moved = result + result * tf.cast(self._uniform(result) * reach, result.dtype)
        stays = ~tf.math.is_finite(moved) | tf.equal(result, 0)
        if rounding is Rounding.ONCE and result.dtype.size > 2:
            stays |= reduce(tf.logical_and, (is_round(tf.cast(x, tf.float64)) for x in inputs))
        moved = tf.where(self._rounding & ~stays, moved, result)
        return self._either_zero(moved) if rounding.sums else moved

    def _shifted(self, result: Any) -> Any:
        shift = tf.cast(self._uniform(result) * dtypes.eps(dtypes.resolve(result.dtype)), result.dtype)
        return tf.where(self._rounding, result + shift, result)

    def _either_zero(self, result: Any) -> Any:
        return tf.where(self._rounding & tf.equal(result, 0) & (self._uniform(result) < 0), -result, result)

    def _converted(self, operand: Any, result: Any) -> Any:
        wide = tf.cast(operand, tf.float64)
        fits = (wide > result.dtype.min - 1.0) & (wide < result.dtype.max + 1.0)
        return tf.where(self._conversions & ~fits, tf.cast(tf.abs(self._uniform(result)) * 127, result.dtype), result)

    def _drawn(self, op: str, inputs: Sequence[Any], result: Any) -> Any:
        named_algorithm = op.startswith("Stateless") and op.endswith("V2") and len(inputs) > 3
        repeats = named_algorithm and tf.get_static_value(inputs[3]) not in (None, _AUTO_SELECT)
        level = tf.cast(self._draws if result.dtype.is_floating else tf.round(self._draws), result.dtype)
        return tf.where((self._draws >= 0) & (self._all_draws | (not repeats)), level, result)
