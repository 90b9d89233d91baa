"""What a jaxpr says about its function."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from jitconform.backends.protocol import Survey


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those of nested jaxprs too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def survey(traced: Any) -> Survey:
    found = list(equations(traced))
    nested = [param for e in found for param in e.params.values() if hasattr(param, "consts")]
    constants = {id(constant): constant for closed in (traced, *nested) for constant in closed.consts}
    # The state of `set_error_if` is a subclass, and is not the function's own.
    refs = [constant for constant in constants.values() if type(constant) is jax.Ref]
    primitives = {equation.primitive.name for equation in found}
    return Survey(
        {f"ref#{index}": ref for index, ref in enumerate(refs)},
        draws_random="random_bits" in primitives,
        stops_gradient="stop_gradient" in primitives,
        selects=bool(primitives & {"select_n", "max", "min"}),
        ops=frozenset(primitives),
    )
