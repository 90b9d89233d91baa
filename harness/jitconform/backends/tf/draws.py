"""Making random draws the same in the eager run, the imported program and the compiled run.

XLA may give a random op another stream of numbers than its eager kernel has.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.protocol import by_kernel
from jitconform.backends.tf import private
from jitconform.backends.tf.graphs import RANDOM_OP
from jitconform.model.dtypes import Array

_copies = count()
_compiled_ops: dict[tuple[str, str], Any] = {}
"""A compiled function for each stateless random op and set of attributes."""


class Draws:
    """Fixed values for the draws that no compiled call can repeat.

    Each such op gets one array: the next that the eager run drew with an op of the same type.
    """

    def __init__(self) -> None:
        self.arrays: dict[tuple[str, str], Array] = {}
        """The array of each op, keyed by the name of its function and its own name."""
        self.match_eager_run = True
        """True if these are the eager run's draws. False if an op runs twice, as in a loop, or has no eager match."""
        self._seen: dict[str, deque[Array]] = defaultdict(deque)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Open a scope in which the draws of eager ops are recorded."""

        def note(op: str, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> None:
            if graph is None and RANDOM_OP.match(op):
                self._seen[op].append(np.asarray(outputs[0].numpy()))

        with private.watching_ops(note):
            yield

    def start(self) -> Callable[[str, Any, Callable[[], Array]], Array]:
        """Return a function that gives each op's draw in one pass, from the op's function name, node and kernel."""
        visited: set[tuple[str, str]] = set()

        def draw(function: str, node: Any, kernel: Callable[[], Array]) -> Array:
            key = function, node.op.name
            if key not in self.arrays:
                fresh, seen = kernel(), self._seen[node.type]
                fits = bool(seen) and (seen[0].shape, seen[0].dtype) == (fresh.shape, fresh.dtype)
                self.arrays[key], self.match_eager_run = (
                    seen.popleft() if fits else fresh,
                    self.match_eager_run and (fits or node.type.startswith("Stateless")),
                )
            self.match_eager_run &= key not in visited
            visited.add(key)
            return self.arrays[key]

        return draw


def stateless_under_xla(op: Any, operands: Sequence[Array], device: str) -> Array:
    """Return what a stateless random op draws under XLA, which is the same alone as inside any compiled function.

    The exception is an op whose operands are constants, which TensorFlow folds with its eager kernel. The operands of
    such an op are made constants here too.
    """
    attributes = {name: value for name, value in op.node_def.attr.items() if not name.startswith("_")}
    key = op.type, str(sorted((name, value.SerializeToString()) for name, value in attributes.items()))

    def stateless_draw(*tensors: Any) -> Any:
        return tf.compat.v1.get_default_graph().create_op(key[0], list(tensors), attrs=attributes).outputs[0]

    if is_folded := _has_constant_operands(op):
        function = tf.function(lambda: stateless_draw(*map(tf.constant, operands)), jit_compile=True, autograph=False)
    else:
        function = _compiled_ops.setdefault(key, tf.function(stateless_draw, jit_compile=True, autograph=False))
    with private.eager_mode(), tf.device(device):
        tensors = [] if is_folded else list(map(tf.constant, operands))
        # A concrete function is compiled even while functions are set to run eagerly.
        return by_kernel(lambda: np.asarray(function.get_concrete_function(*tensors)(*tensors).numpy()))


def _has_constant_operands(op: Any) -> bool:
    """Return whether the op's operands can be folded. The default algorithm's key cannot: it depends on the device."""
    pending, seen = [op], {op}
    while pending:
        sources = {tensor.op for tensor in pending.pop().inputs} - seen
        if any(each.type == "Placeholder" or "GetKeyCounter" in each.type for each in sources):
            return False
        seen |= sources
        pending += sources
    return True


@contextmanager
def with_fixed_draws(concrete: Any, draws: Draws) -> Iterator[Callable[..., Any]]:
    """Yield a compiled copy of a concrete function, in which each of these draws is a constant."""
    graph, suffix = concrete.graph.as_graph_def(), f"_fixed{next(_copies)}"
    # The copies need new names, since the original names are already registered.
    names = {function.signature.name: function.signature.name + suffix for function in graph.library.function}
    bodies = {"": graph.node} | {function.signature.name: function.node_def for function in graph.library.function}
    for function in graph.library.function:
        function.signature.name = names[function.signature.name]
    for name, nodes in bodies.items():
        for node in nodes:
            node.op = names.get(node.op, node.op)
            for attribute in node.attr.values():
                _rename(attribute, names)
            if (array := draws.arrays.get((name, node.name))) is not None:
                _make_constant(node, array)

    def copy(*tensors: Any) -> Any:
        given = (*tensors, *concrete.captured_inputs)
        inputs = {old.name: tf.identity(x) for old, x in zip(concrete.inputs, given, strict=True)}
        return tf.graph_util.import_graph_def(graph, inputs, [output.name for output in concrete.outputs]) or []

    with private.registered(graph.library.function):
        yield tf.function(copy, jit_compile=True, autograph=False)


def _rename(attribute: Any, names: Mapping[str, str]) -> None:
    functions: Sequence[Any] = [attribute.func] if attribute.HasField("func") else attribute.list.func
    for function in functions:
        function.name = names.get(function.name, function.name)


def _make_constant(node: Any, array: Array) -> None:
    tensor, node.op = tf.make_tensor_proto(array), "Const"
    node.input[:] = [name for name in node.input if name.startswith("^")]
    node.ClearField("attr")
    node.attr["dtype"].type = tensor.dtype
    node.attr["value"].tensor.CopyFrom(tensor)
