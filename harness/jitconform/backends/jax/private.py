"""The importer's use of JAX's private API. tests/importing fails when it moves."""

from functools import partial
from typing import Any

import jax

HIGH_LEVEL_CALL = "call_hi_primitive"


def expansion(equation: Any) -> Any:
    """Return the closed jaxpr that JAX compiles in place of a high-level primitive, such as that of `searchsorted`."""
    with jax.enable_x64(
        any("64" in str(getattr(var.aval, "dtype", "")) for var in (*equation.invars, *equation.outvars))
    ):
        expand = partial(equation.primitive.to_lojax, **equation.params)
        return jax.make_jaxpr(expand)(*(var.aval for var in equation.invars))
