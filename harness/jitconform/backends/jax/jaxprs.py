"""Reading facts about a function from its jaxpr."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jitconform.backends.jax import private
from jitconform.backends.protocol import TraceInfo, attempt
from jitconform.model import dtypes
from jitconform.model.place import Place, among
from jitconform.model.run import Raised

JAX = str(Path(jax.__file__).parent)

# JAX 0.9 has it only in `jax.core`.
jaxprs_in_params = getattr(jax.extend.core, "jaxprs_in_params", None) or jax.core.jaxprs_in_params

CALLS = (
    *("call", "checkpoint", "closed_call", "composite", "eval_jaxpr", "jit", "remat2"),
    *("custom_jvp_call", "custom_vjp_call", "custom_vmap_call"),
)
SAMPLERS = ("random_gamma", "random_poisson")
"""The primitives that draw from a key themselves, without `random_bits`."""
_RECORDS_AN_ERROR = "jitconform_record_error"
_OWN_DERIVATIVES = {"cond", "custom_jvp_call", "custom_vjp_call", "scan", "while"}


def equations(jaxpr: Any) -> Iterator[Any]:
    """Yield every equation, including those of nested jaxprs."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)
        if equation.primitive.name == private.HIGH_LEVEL_CALL:
            yield from equations(expansion(equation))


@lru_cache(maxsize=1024)
def expansion(equation: Any) -> Any:
    """Return the jaxpr of a high-level primitive. It is cached, since a loop meets the equation in every iteration."""
    return private.expansion(equation)


@lru_cache(maxsize=4096)
def as_written(equation: Any) -> Any:
    """Return the jaxpr of a library's primitive whose `impl` is written in JAX, as lineax's is, and otherwise None."""
    primitive = equation.primitive
    module = getattr(getattr(primitive.impl, "func", primitive.impl), "__module__", None) or "jax"
    variables = (*equation.invars, *equation.outvars)
    if equation.effects or module.partition(".")[0] == "jax" or not all(map(holds_numbers, variables)):
        return None
    shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in equation.invars]
    with jax.enable_x64(jax.config.jax_enable_x64 or any(map(is_64_bit, variables))):
        traced = attempt(lambda: jax.make_jaxpr(partial(primitive.impl, **equation.params))(*shapes), Raised.of)
    if isinstance(traced, Raised) or traced.effects:
        return None
    actual, expected = _types(traced.jaxpr.outvars), _types(equation.outvars)
    # The primitive may use itself on other operand types, as lineax's GMRES does to solve a smaller system.
    uses = (_types(each.invars) for each in equations(traced) if each.primitive is primitive)
    return traced if actual == expected and _types(equation.invars) not in uses else None


def _types(variables: Sequence[Any]) -> list[Any]:
    return [(var.aval.shape, var.aval.dtype) for var in variables]


def plan(jaxpr: Any) -> list[tuple[Any, list[Any]]]:
    """Return the equations that the outputs need or that write a ref, each with the variables that it uses last."""
    needed, kept = {var for var in jaxpr.outvars if not isinstance(var, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars) or _writes(equation):
            used = {var for var in equation.invars if not isinstance(var, Literal)}
            kept.append((equation, list(used - needed)))
            needed |= used
    return kept[::-1]


def _writes(equation: Any) -> bool:
    """Return whether the equation writes to a ref other than that of `set_error_if`."""
    if not equation.effects or equation.primitive.name == _RECORDS_AN_ERROR:
        return False
    if bodies := list(jaxprs_in_params(equation.params)):
        return any(_writes(each) for body in bodies for each in body.eqns)
    return any(type(effect).__name__ in ("WriteEffect", "AccumEffect") for effect in equation.effects)


def scan_counts(params: Mapping[str, Any]) -> tuple[int, int]:
    """Return how many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].unpack()
    return len(constants), len(carried)


def callee(equation: Any) -> Any:
    return next(equation.params[key] for key in ("call_jaxpr", "jaxpr", "call") if key in equation.params)


def holds_numbers(var: Any) -> bool:
    dtype = getattr(var.aval, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.itemsize > 0 and not hasattr(var.aval, "inner_aval")


def is_64_bit(var: Any) -> bool:
    return holds_numbers(var) and dtypes.is_64_bit(var.aval.dtype)


def place_of(equation: Any) -> Place:
    """Return the equation's source location within its own jaxpr. `Place.inside` adds that of the enclosing call."""
    source = equation.source_info
    frames = ((frame.file_name, frame.line_num) for frame in (source.traceback.frames if source.traceback else ()))
    # The stack reads as `transpose(jvp(encoder))/block_3`. An einsum opens a scope with its subscripts.
    stack = str(source.name_stack)
    scope = (
        name for name in re.sub(r"\w+\(|\)", "", stack).split("/") if name and "," not in name and "->" not in name
    )
    return replace(among(frames, JAX), scope="/".join(scope), backward="transpose(" in stack)


def trace_info(traced: Any) -> TraceInfo:
    # The error ref of `set_error_if` is a subclass of `jax.Ref`. It is left out, since it is not the function's own.
    constants = _constants(traced)
    refs = [constant for constant in constants if type(constant) is jax.Ref]
    primitives = {equation.primitive.name for equation in equations(traced)}
    return TraceInfo(
        True,
        {f"ref#{index}": ref for index, ref in enumerate(refs)},
        constants,
        writes_variables=bool(primitives & {"swap", "addupdate"}),
        draws_random=bool(primitives & {"random_bits", *SAMPLERS}),
        stops_gradient="stop_gradient" in primitives,
        has_own_derivatives=bool(primitives & _OWN_DERIVATIVES),
        ops=frozenset(primitives),
    )


def contents(traced: Any) -> list[object]:
    """Return a trace's primitives with their numeric parameters, and the bytes of its literals and constants."""
    eqns = list(equations(traced))
    operands = [*(var for equation in eqns for var in equation.invars), *traced.jaxpr.outvars]
    values = [*(var.val for var in operands if isinstance(var, Literal)), *_constants(traced)]
    keys = (
        jax.random.key_data(value) if is_key(value) else value for value in values if not isinstance(value, jax.Ref)
    )
    numbers = [[n for n in jax.tree.leaves(e.params) if isinstance(n, int | float)] for e in eqns]
    return [[e.primitive.name for e in eqns], repr(numbers), *(np.asarray(value).tobytes() for value in keys)]


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _constants(traced: Any) -> list[Any]:
    nested = [param for e in equations(traced) for param in e.params.values() if hasattr(param, "consts")]
    return list({id(constant): constant for closed in (traced, *nested) for constant in closed.consts}.values())
