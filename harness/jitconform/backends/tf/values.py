"""Reading and writing TensorFlow's arrays and variables."""

from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.tf import calls, private, resources
from jitconform.model.dtypes import Array
from jitconform.model.nests import named_leaves


class TfValues:
    def is_array(self, value: Any) -> bool:
        return bool(tf.is_tensor(value))

    def is_traced(self, value: Any) -> bool:
        return bool(tf.is_symbolic_tensor(value))

    def variable_identity(self, value: Any) -> int | None:
        return id(value.handle) if issubclass(type(value), tf.Variable | resources.HandleVariable) else None

    def is_unrestorable(self, value: Any) -> bool:
        return issubclass(type(value), resources.UNRESTORABLE)

    def to_numpy(self, value: Any) -> Array:
        with private.eager_mode():
            tensor = value if type(value) is resources.HandleVariable else tf.convert_to_tensor(value)
            return np.asarray(tensor.numpy())

    def assign(self, variable: Any, value: Array) -> None:
        with private.eager_mode():
            variable.assign(value)

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        # A gradient that comes as slices is judged as the array that it stands for.
        leaves = named_leaves(nest, lambda value: None if isinstance(value, tf.IndexedSlices) else calls.unpack(value))
        return {path: tf.convert_to_tensor(leaf) for path, leaf in leaves.items()}
