"""The variables behind the resource handles that a trace captures, and the resources that cannot be restored."""

import re
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from jitconform.backends.tf import private
from jitconform.runtime.tf import holds_errors

WRITES = re.compile("Assign.*Variable|Resource(Sparse)?(Apply|Scatter)|.*SliceAssign|RngReadAndSkip")
"""The ops that change a variable."""
IRREVERSIBLE_OPS = {
    "a tf.data iterator": re.compile("(MultiDevice)?IteratorGetNext"),
    "a mutable hash table": re.compile("LookupTable(Insert|Remove|Import)"),
    "a queue": re.compile("Queue(Enqueue|Dequeue|Close)"),
    "a summary or a file": re.compile("Write.*Summary|WriteFile|SaveV2"),
}
"""The ops that change state other than variables, keyed by a description of that state. XLA compiles none of them."""
UNRESTORABLE = (
    tf.data.Iterator,
    tf.lookup.experimental.MutableHashTable,
    tf.lookup.experimental.DenseHashTable,
    tf.queue.QueueBase,
)


@dataclass(frozen=True, eq=False)
class HandleVariable:
    """A variable that a function uses only through its `handle`, as a fused optimizer does with its slots."""

    handle: Any
    dtype: Any
    name: str
    trainable = False

    def numpy(self) -> Any:
        return tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self.dtype).numpy()

    def assign(self, value: Any) -> None:
        tf.raw_ops.AssignVariableOp(resource=self.handle, value=tf.convert_to_tensor(value, self.dtype))


def variable_of(handle: Any, name: str = "handle") -> HandleVariable | None:
    """Return the variable behind a handle, or None for the handle of any other resource, such as a table."""
    with private.eager_mode():
        if (
            handle.dtype != tf.resource
            or tf.is_symbolic_tensor(handle)
            or not tf.raw_ops.VarIsInitializedOp(resource=handle)
        ):
            return None
    dtype = private.dtype_behind(handle)
    return None if dtype is None else HandleVariable(handle, dtype, name)


def variables_of(concrete: Any) -> list[Any]:
    """Return every variable that a concrete function captures. `concrete.variables` lacks any used only by handle."""
    listed = {id(variable.handle) for variable in concrete.variables}
    handles = [tensor for tensor in concrete.graph.external_captures if id(tensor) not in listed]
    handles = [handle for handle in handles if not holds_errors(handle)]
    # `concrete.variables` comes from a set, so its order changes from one process to the next.
    order = {id(tensor): at for at, tensor in enumerate(concrete.captured_inputs)}
    variables = sorted(concrete.variables, key=lambda variable: order.get(id(variable.handle), len(order)))
    return [*variables, *filter(None, map(variable_of, handles))]
