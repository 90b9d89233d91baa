"""JAX's ops, control flow and transformations, in which portable functions and derivatives are written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jitconform.backends.jax import calls, weights
from jitconform.backends.protocol import Flat, call_op
from jitconform.model.case import Function
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError, MissingOp
from jitconform.model.installed import is_older
from jitconform.ops.op import Op
from jitconform.program.namespace import ScanStep


class JaxMachine:
    def constant(self, value: Array) -> Any:
        if jax.dtypes.canonicalize_dtype(value.dtype) != value.dtype:
            raise CaseError(f"JAX would narrow this {value.dtype} array; make it under jax.enable_x64(True)")
        return jax.numpy.asarray(value)

    def describe(self, held: Any) -> tuple[tuple[int, ...], DType]:
        return held.shape, held.dtype

    def apply(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if op.jax_since and is_older("jax", op.jax_since):
            raise MissingOp(f"JAX has {op.name} from {op.jax_since} on")
        return call_op(op, "jax", jax, operands, options)

    def scan(self, step: ScanStep, init: list[Any], xs: list[Any]) -> Any:
        return jax.lax.scan(lambda carry, x: (step(carry, x),) * 2, init, xs)[1]

    def cond(self, condition: Any, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any:
        return jax.lax.cond(condition, if_true, if_false, operands)

    def while_loop(self, condition: Callable[[list[Any]], Any], step: Flat, init: list[Any]) -> Any:
        return jax.lax.while_loop(condition, step, init)

    def vjp(self, function: Flat, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        results, pullback = jax.vjp(*weights.as_arrays(function, primals))
        return list(pullback([_sharded_as(y, g) for y, g in zip(results, cotangents, strict=True)])[0])

    def jvp(self, function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        function, arrays = weights.as_arrays(function, primals)
        return list(jax.jvp(function, [arrays], [list(tangents)])[1])

    def inline(self, function: Function) -> Function:
        return calls.traceable(function)

    def jit(self, function: Function, **options: Any) -> Function:
        compiled: Function = jax.jit(function, **options)
        return compiled

    def vectorised(self, function: Function) -> Function:
        mapped: Function = jax.vmap(function)
        return mapped

    def name_scope(self, name: str) -> Any:
        return jax.named_scope(name)


def _sharded_as(result: Any, cotangent: Any) -> Any:
    """Return the cotangent with the sharding of its result, which explicit mesh axes require."""
    if not any((sharding := jax.typeof(result).sharding).spec):
        return cotangent
    if isinstance(result, jax.core.Tracer):
        return jax.sharding.reshard(cotangent, sharding)
    return jax.device_put(cotangent, result.sharding)
