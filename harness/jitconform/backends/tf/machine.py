"""TensorFlow's ops, control flow and transformations, in which portable functions and derivatives are written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.protocol import Flat, call_op
from jitconform.backends.tf import calls
from jitconform.model.case import Function
from jitconform.model.dtypes import Array, DType
from jitconform.ops.op import Op
from jitconform.program.namespace import ScanStep


class TfMachine:
    def constant(self, value: Array) -> Any:
        return tf.constant(value)

    def describe(self, held: Any) -> tuple[tuple[int, ...], DType]:
        # In a trace with unknown sizes, an op's result may have an unknown rank too.
        return tuple(held.shape or ()), np.dtype(held.dtype.as_numpy_dtype)

    def apply(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return call_op(op, "tf", tf, operands, options)

    def scan(self, step: ScanStep, init: list[Any], xs: list[Any]) -> Any:
        # tf.scan applies AutoGraph to its step whatever the function around it asks for.
        return tf.scan(tf.autograph.experimental.do_not_convert(step), xs, init)

    def cond(self, condition: Any, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any:
        return tf.cond(condition, lambda: if_true(operands), lambda: if_false(operands))

    def while_loop(self, condition: Callable[[list[Any]], Any], step: Flat, init: list[Any]) -> Any:
        return tf.while_loop(lambda *carry: condition(list(carry)), lambda *carry: step(list(carry)), init)

    def vjp(self, function: Flat, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(primals))
            results = function(list(primals))
        # TensorFlow's complex gradients are the conjugates of JAX's, and the oracle uses JAX's convention.
        incoming = [_sized_like(result, _conjugate(each)) for result, each in zip(results, cotangents, strict=True)]
        gradients = _dense(tape.gradient(results, list(primals), incoming), primals)
        return list(map(_conjugate, gradients))

    def jvp(self, function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        with tf.autodiff.ForwardAccumulator(list(primals), list(tangents)) as accumulator:
            results = function(list(primals))
        return _dense(accumulator.jvp(results), results)

    def inline(self, function: Function) -> Function:
        return calls.inline(function)

    def jit(self, function: Function, **options: Any) -> Function:
        defaults = {"jit_compile": True, "autograph": not calls.is_portable(function)}
        compiled: Function = tf.function(function, **defaults | options)
        return compiled

    def vectorised(self, function: Function) -> Function:
        # Like tf.scan, tf.vectorized_map applies AutoGraph to its body.
        body = tf.autograph.experimental.do_not_convert(lambda row: function(*row))
        return lambda *batches: tf.vectorized_map(body, batches, warn=False)

    def name_scope(self, name: str) -> Any:
        return tf.name_scope(name)

    def sharded(self, function: Function, axis: int) -> Function:
        raise NotImplementedError("tf.function has XLA partition a program only for TPUs")


def _dense(derivatives: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    """Return dense tensors. TensorFlow gives a zero derivative as None, and a gather's gradient as `IndexedSlices`."""
    return [tf.zeros_like(x) if d is None else tf.convert_to_tensor(d) for d, x in zip(derivatives, like, strict=True)]


def _sized_like(result: Any, cotangent: Any) -> Any:
    """Return the cotangent with the dynamic sizes of `result`, as it would have if it came from a user's loss.

    XLA pads a data-dependent size to its upper bound, and cannot combine such an array with a static one, even of the
    same actual size. A gather takes its size from its indices, so gathering pads the cotangent in the same way.
    """
    if result.shape.is_fully_defined():
        return cotangent
    if cotangent.shape.num_elements() == 0:
        return tf.zeros_like(result)
    for axis in range(cotangent.shape.rank):
        if (result.shape.rank is None or result.shape[axis] is None) and cotangent.shape[axis] is not None:
            cotangent = tf.gather(cotangent, tf.range(tf.shape(result)[axis]), axis=axis)
    return cotangent


def _conjugate(tensor: Any) -> Any:
    return tf.math.conj(tensor) if tensor.dtype.is_complex else tensor
