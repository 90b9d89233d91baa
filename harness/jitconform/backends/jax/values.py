"""Reading and writing JAX's arrays and variables."""

from typing import Any

import jax
import numpy as np

from jitconform.backends.jax import calls, jaxprs, weights
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.nests import named_leaves
from jitconform.oracle.blocks import is_large


class JaxValues:
    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer)

    def variable_identity(self, value: Any) -> int | None:
        return id(value) if type(value) is jax.Ref else None

    def is_unrestorable(self, value: Any) -> bool:
        return False

    def to_numpy(self, value: Any) -> Array:
        if isinstance(value, weights.Weight):
            value = value.array
        if isinstance(value, jax.Ref):
            value = value[...]
        value = jax.random.key_data(value) if jaxprs.is_key(value) else value
        # A large array is not copied. That is safe, since JAX does not donate a buffer while NumPy has a view of it.
        return np.asarray(value) if isinstance(value, jax.Array) and is_large(value.size) else np.array(value)

    def assign(self, variable: Any, value: Array) -> None:
        with jax.enable_x64(dtypes.is_64_bit(value.dtype)):
            variable[...] = value

    def buffer_of(self, variable: Any) -> None:
        """Return None, because a ref needs no such protection."""

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        leaves = named_leaves(nest, lambda value: None if calls.is_checkify_error(value) else calls.unpack(value))
        # The modules that Equinox returns also have functions among their leaves.
        return {
            path: leaf if hasattr(leaf, "dtype") else jax.numpy.asarray(leaf)
            for path, leaf in leaves.items()
            if isinstance(leaf, int | float | complex) or (hasattr(leaf, "dtype") and hasattr(leaf, "shape"))
        }
