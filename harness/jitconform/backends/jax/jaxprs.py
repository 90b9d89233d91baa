"""What a jaxpr says about its function."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jitconform.backends.protocol import Survey

_CALLS = ("checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "remat2")
_OWN_DERIVATIVES = {"cond", "custom_jvp_call", "custom_vjp_call", "scan", "while"}


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those of nested jaxprs too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def of_arrays(function: Callable[..., Any], arrays: Sequence[Any]) -> tuple[Any, Callable[[Sequence[Any]], Any]]:
    """A jaxpr that returns the arrays of the function's result, and a function that makes that result from them."""
    noted: list[Any] = []

    def arrays_only(*arrays: Any) -> Any:
        leaves, nest = jax.tree.flatten(function(*arrays))
        noted[:] = nest, [None if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
        return [leaf for leaf in leaves if isinstance(leaf, jax.Array)]

    def result(computed: Sequence[Any]) -> Any:
        remaining = iter(computed)
        return noted[0].unflatten(next(remaining) if leaf is None else leaf for leaf in noted[1])

    return jax.make_jaxpr(arrays_only)(*arrays), result


def evaluate(
    closed: Any,
    arguments: Sequence[Any],
    bind: Callable[[Any, Sequence[Any]], Any],
    convert: Callable[[Any, Any], Any] = lambda value, aval: value,
) -> list[Any]:
    """Run a jaxpr and the functions that it calls, with `bind(equation, operands)` for each primitive.

    `convert(value, aval)` is applied to each value as it is read.
    """
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(closed, "consts", ()), *arguments), strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [convert(v.val if isinstance(v, Literal) else values[v], v.aval) for v in variables]

    for equation in jaxpr.eqns:
        params, operands = equation.params, read(equation.invars)
        if equation.primitive.name in _CALLS:
            results = evaluate(params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"], operands, bind, convert)
        else:
            results = bind(equation, operands)
            results = results if equation.primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def survey(traced: Any) -> Survey:
    # The state of `set_error_if` is a subclass, and is not the function's own.
    refs = [constant for constant in _constants(traced) if type(constant) is jax.Ref]
    primitives = {equation.primitive.name for equation in equations(traced)}
    return Survey(
        {f"ref#{index}": ref for index, ref in enumerate(refs)},
        draws_random="random_bits" in primitives,
        stops_gradient="stop_gradient" in primitives,
        selects=bool(primitives & {"select_n", "max", "min"}),
        has_own_derivatives=bool(primitives & _OWN_DERIVATIVES),
        ops=frozenset(primitives),
    )


def contents(traced: Any) -> list[object]:
    """Its primitives with their numeric parameters, and the bytes of its literals and constants."""
    found = list(equations(traced))
    operands = [*(var for equation in found for var in equation.invars), *traced.jaxpr.outvars]
    values = [*(var.val for var in operands if isinstance(var, Literal)), *_constants(traced)]
    keys = (
        jax.random.key_data(value) if is_key(value) else value for value in values if not isinstance(value, jax.Ref)
    )
    numbers = [[n for n in jax.tree.leaves(e.params) if isinstance(n, int | float)] for e in found]
    return [[e.primitive.name for e in found], repr(numbers), *(np.asarray(value).tobytes() for value in keys)]


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _constants(traced: Any) -> list[Any]:
    nested = [param for e in equations(traced) for param in e.params.values() if hasattr(param, "consts")]
    return list({id(constant): constant for closed in (traced, *nested) for constant in closed.consts}.values())
