"""Reading and writing TensorFlow's arrays and variables."""

from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.tf import calls, private, resources
from jitconform.model.dtypes import Array
from jitconform.model.nests import named_leaves
from jitconform.oracle.blocks import is_large


def array_of(value: Any) -> Array:
    """Return a tensor or a variable as a NumPy array.

    A large array is not copied. That is safe, since TensorFlow never writes to a buffer that is in use.
    """
    if isinstance(value, tf.Variable | tf.Tensor) and value.dtype.is_floating:
        tensor = tf.convert_to_tensor(value)
        if is_large(tensor.shape.num_elements()):
            return np.asarray(tensor)
    return np.asarray(value.numpy())


def tensor_of(array: Array) -> Any:
    """Return the tensor whose memory this array views, or the array itself if there is none."""
    tensor = array.base.obj if isinstance(array.base, memoryview) else None
    return tensor if isinstance(tensor, tf.Tensor) and tensor.shape == array.shape else array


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
            return array_of(value if type(value) is resources.HandleVariable else tf.convert_to_tensor(value))

    def assign(self, variable: Any, value: Array) -> None:
        with private.eager_mode():
            variable.assign(tensor_of(value))

    def buffer_of(self, variable: Any) -> Any:
        """Return a tensor that shares the variable's buffer, so that TensorFlow does not donate the buffer to XLA.

        A call that raises after it ran, as one that returns a TensorList does, frees a donated buffer that the variable
        still uses. That corrupts the heap: https://github.com/tensorflow/tensorflow/issues/108080.
        """
        with private.eager_mode():
            # After a gather or a scatter, a read would otherwise return a copy.
            tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
            return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        # A gradient that comes as `IndexedSlices` is judged as the dense array that it stands for.
        leaves = named_leaves(nest, lambda value: None if isinstance(value, tf.IndexedSlices) else calls.unpack(value))
        return {path: tf.convert_to_tensor(leaf) for path, leaf in leaves.items()}
