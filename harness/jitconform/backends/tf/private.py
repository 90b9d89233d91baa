"""The driver's uses of TensorFlow's private API. tests/oracle and tests/plugin fail when one of these moves."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from itertools import count
from typing import Any

from tensorflow.python.eager import context
from tensorflow.python.eager import execute as eager_execute
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.framework import dtypes, op_callbacks, ops
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.ops import control_flow_util


def eager_mode() -> Any:
    """Return a scope that executes eagerly, even inside the caller's `tf.Graph`."""
    return context.eager_mode()


@contextmanager
def own_seeds() -> Iterator[None]:
    """Open a scope whose random ops neither use up the caller's op seeds nor change its global seed."""
    current = context.context()
    before = current._seed, getattr(current, "_rng", None)
    current._rng = random.Random()
    try:
        yield
    finally:
        current._seed, current._rng = before


@contextmanager
def numbered_for(name: str) -> Iterator[None]:
    """Open a scope whose functions get the same names in any process, whatever that process has traced before.

    TensorFlow numbers functions from one counter, and the name is part of its persistent cache's key.
    """
    before, ops.uid = ops.uid, _counter(name).__next__
    try:
        yield
    finally:
        ops.uid = before


@cache
def _counter(name: str) -> Iterator[int]:
    """Return a counter that starts far from TensorFlow's and from any other name's. A repeated name counts on."""
    return count(1 << 62 | int.from_bytes(sha256(name.encode(errors="replace")).digest()[:8]) >> 3)


@contextmanager
def watching_ops(callback: Callable[..., None]) -> Iterator[None]:
    """Open a scope in which `callback` sees each op, as it runs eagerly or is added to a graph."""
    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


@contextmanager
def registered(functions: Sequence[Any]) -> Iterator[None]:
    """Open a scope in which the eager context has these FunctionDefs.

    Importing a graph into a trace does not add them.
    """
    for function in functions:
        context.context().add_function_def(function)
    try:
        yield
    finally:
        for function in functions:
            context.context().remove_function(function.signature.name)


def dtype_behind(handle: Any) -> Any:
    """Return the dtype of the variable that a resource handle stands for, or None if the handle does not say."""
    described = getattr(getattr(handle, "_handle_data", None), "shape_and_type", ())
    return dtypes.as_dtype(described[0].dtype) if described else None


def function_graph(name: str, *graphs: Any) -> Any:
    """Return the graph of a function that one of `graphs` calls. Unlike a FunctionDef, it has its ops' tracebacks."""
    for graph in graphs:
        while graph is not None:
            if function := graph._get_function(name):
                if hasattr(function, "graph"):
                    return function.graph
                # A `Defun` of TensorFlow 1, as in tf.nn.ctc_loss, keeps only its FunctionDef.
                with graph.as_default():
                    return function_def_to_graph(function.definition)
            graph = getattr(graph, "outer_graph", None)
    raise KeyError(name)


def execute(op: str, outputs: int, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Sequence[Any]:
    """Run an op's eager kernel.

    `tf.raw_ops` will not do: it lacks custom ops, and its arguments differ from a node's.
    """
    flat = tuple(part for pair in attributes.items() for part in pair)
    return eager_execute.execute(op.encode(), outputs, list(inputs), flat, context.context()) or []


def gradient_function(op: Any) -> Any:
    return ops.get_gradient_function(op)


def gradient_name(op: Any) -> str:
    """Return the name of the op's gradient function, or "" if it has none."""
    try:
        return str(getattr(gradient_function(op), "__name__", ""))
    except LookupError:
        return ""


def custom_gradient(name: str) -> Any:
    """Return the user's function behind a gradient that `tf.custom_gradient` registered, or None for any other name."""
    try:
        registered = ops.gradient_registry.lookup(name)
        return inspect.getclosurevars(inspect.getclosurevars(registered).nonlocals["tape_grad_fn"]).nonlocals["grad_fn"]
    except (LookupError, TypeError):
        return None


def around_calls(wrapper: Callable[[Any, Sequence[Any], Callable[..., Any]], Any]) -> Callable[[], None]:
    """Send each call of a traced function through `wrapper(concrete, inputs, call)`. Return a function to undo that.

    `call(*inputs)` runs the function. At this point, unlike in `tf.function`'s own call, the function has been traced
    and has not run yet.
    """
    original = ConcreteFunction._call_flat

    def call_flat(concrete: Any, tensor_inputs: Sequence[Any], captured_inputs: Sequence[Any]) -> Any:
        return wrapper(concrete, tensor_inputs, lambda *inputs: original(concrete, list(inputs), captured_inputs))

    ConcreteFunction._call_flat = call_flat
    return lambda: setattr(ConcreteFunction, "_call_flat", original)


def is_traced_for_xla(graph: Any) -> bool:
    """Return whether this graph, or a graph around it, belongs to a function with `jit_compile=True`."""
    return bool(control_flow_util.GraphOrParentsInXlaContext(graph))


def kernels() -> Any:
    """Return the definition of every registered kernel."""
    from tensorflow.python.framework.kernels import get_all_registered_kernels

    return get_all_registered_kernels().kernel
