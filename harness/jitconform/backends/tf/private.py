"""Every use of TensorFlow's private API. tests/runtime, tests/oracle and tests/plugin fail when one of these moves.

What only `set_error_if` needs is imported where it is used, so that a move in a nightly does not stop every cell.
"""

import random
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from itertools import count
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks, ops


def eager_mode() -> Any:
    """A scope that executes eagerly, even inside the caller's `tf.Graph`."""
    return context.eager_mode()


@contextmanager
def own_seeds() -> Iterator[None]:
    """A scope whose random ops neither use up the caller's op seeds nor change its global seed."""
    current = context.context()
    before = current._seed, getattr(current, "_rng", None)
    current._rng = random.Random()
    try:
        yield
    finally:
        current._seed, current._rng = before


@contextmanager
def numbered_for(name: str) -> Iterator[None]:
    """A scope whose functions get the same names in any process, whatever it has traced before.

    TensorFlow numbers functions from one counter, and the name is part of its persistent cache's key.
    """
    before, ops.uid = ops.uid, _counter(name).__next__
    try:
        yield
    finally:
        ops.uid = before


@cache
def _counter(name: str) -> Iterator[int]:
    """Far from TensorFlow's own, and from that of any other name. One that comes again counts on."""
    return count(1 << 62 | int.from_bytes(sha256(name.encode(errors="replace")).digest()[:8]) >> 3)


@contextmanager
def replacing_outputs(callback: Callable[..., Any]) -> Iterator[None]:
    """A scope in which `callback` may replace the outputs of each op as it is added to a graph."""
    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def kernels() -> Any:
    """Every registered kernel's definition."""
    from tensorflow.python.framework.kernels import get_all_registered_kernels

    return get_all_registered_kernels().kernel


def inside_vectorized_map() -> bool:
    from tensorflow.python.ops.parallel_for.control_flow_ops import _pfor_impl

    # Its body is traced straight into the enclosing graph, so only the Python stack shows it.
    return any(frame.f_code is _pfor_impl.__code__ for frame, _ in traceback.walk_stack(None))


def inside_loop_condition() -> bool:
    from tensorflow.python.ops.control_flow_v2_func_graphs import WhileCondFuncGraph

    return any(isinstance(graph, WhileCondFuncGraph) for graph in _open_graphs())


def drops_side_effects() -> bool:
    """Whether the function being traced will run without the writes that no result depends on."""
    graphs = list(_graphs_of_this_function())
    # Keras traces layers in such a graph to learn their shapes, and never runs it.
    if "scratch_graph" in graphs[-1].name:
        return False
    return not all(graph._add_control_dependencies for graph in graphs)


def capture_variable_at_call_time(lookup: Callable[[], Any], contents: Any, unsaveable: str) -> Any:
    """A variable's handle, in the function being traced, that is looked up anew at each call.

    `capture_call_time_value` does nearly this, but skips `lookup` when the function is called from another
    trace, and then captures in a way that `tf.cond` does not support.

    Args:
        lookup: Returns the handle. Runs at each call, eager or from another trace.
        contents: The `tf.TensorSpec` of the variable.
        unsaveable: What `tf.saved_model.save` says when it refuses the function.
    """
    from tensorflow.python.ops import handle_data_util

    # Branches and loop bodies are never called from Python: they inherit from the function around them.
    *_, graph = _graphs_of_this_function()
    captures = graph.function_captures
    if lookup not in captures.by_ref_internal:
        with graph.as_default(), tf.control_dependencies(None):
            handle = tf.compat.v1.placeholder(tf.resource, shape=[], name="error_state")
        handle_data = handle_data_util.create_handle_data(contents.shape, contents.dtype)
        handle_data_util.set_handle_data(handle, handle_data)
        captures.add_or_replace(lookup, lookup, handle, tf.TensorSpec([], tf.resource), is_by_ref=True)
        graph.mark_as_unsaveable(unsaveable)
    return captures.by_ref_internal[lookup]


def _graphs_of_this_function() -> Iterator[Any]:
    """The open branches and loop bodies, innermost first, and then the function that they belong to."""
    for graph in _open_graphs():
        yield graph
        if not graph.is_control_flow_graph:
            return


def _open_graphs() -> Iterator[Any]:
    graph = tf.compat.v1.get_default_graph()
    while graph is not None and graph.building_function:
        yield graph
        graph = graph.outer_graph
