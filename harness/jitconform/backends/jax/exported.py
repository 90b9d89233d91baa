"""Importing the call of a `jax.export.Exported` in a jaxpr, through its StableHLO module."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jitconform.backends.jax.jaxprs import holds_numbers, is_key
from jitconform.backends.jax.stablehlo.following import follow
from jitconform.oracle.importing import Importer, Unmapped
from jitconform.program.namespace import Value


def call_exported(interpreter: Any, equation: Any, operands: Sequence[Any], exported: Any) -> list[Any]:
    """Return the results of a `call_exported` equation. Raise `Unmapped` if its module cannot be interpreted."""
    xp, module = interpreter.xp, exported.mlir_module_serialized
    kept = [_as_numbers(xp, operands[position]) for position in exported.module_kept_var_idx]
    results = follow(xp, interpreter.equation, module, exported.platforms, interpreter._platform, kept)
    return [
        x if holds_numbers(var) else _as_key_or_float0(xp, x, var.aval)
        for x, var in zip(results, equation.outvars, strict=True)
    ]


def _as_numbers(xp: Importer, x: Any) -> Value:
    """Return an operand as a module takes it: a PRNG key as its bits, and a `float0` tangent as booleans."""
    if isinstance(x, Value):
        return x
    if is_key(x):
        return xp.asarray(np.asarray(jax.random.key_data(x)))
    if getattr(x, "dtype", None) != jax.dtypes.float0:
        raise Unmapped
    return xp.zeros(x.shape, bool)


def _as_key_or_float0(xp: Importer, x: Value, aval: Any) -> Any:
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, aval.dtype)
    if aval.dtype != jax.random.key(0).dtype:
        raise Unmapped
    return jax.random.wrap_key_data(xp.known(x))
