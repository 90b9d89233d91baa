"""The gradients of Keras's embeddings, which under TensorFlow have one row for each id in the batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import tensorflow as tf


@contextmanager
def summed(optimizer_class: type[Any]) -> Iterator[list[Any]]:
    """Open a scope in which optimizers get dense gradients, as under JAX. Yield the indices of the sparse gradients."""
    apply, ids = optimizer_class.apply, list[Any]()

    def apply_summed(self: Any, grads: Sequence[Any], trainable_variables: Any = None) -> Any:
        grads = list(grads)
        ids.extend(each.indices for each in grads if isinstance(each, tf.IndexedSlices))
        dense = [tf.convert_to_tensor(each) if isinstance(each, tf.IndexedSlices) else each for each in grads]
        return apply(self, dense, trainable_variables)

    with mock.patch.object(optimizer_class, "apply", tf.autograph.experimental.do_not_convert(apply_summed)):
        yield ids
