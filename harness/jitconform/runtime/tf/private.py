"""The private TensorFlow API that `set_error_if` needs. tests/runtime fails when any of it moves.

Each private module is imported where it is used, so that if one moves, `raise_if_error` and eager checks still work.
"""

import traceback
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf


def inside_vectorized_map() -> bool:
    from tensorflow.python.ops.parallel_for.control_flow_ops import _pfor_impl

    # The mapped function is traced straight into the enclosing graph, so only the Python stack shows it.
    return any(frame.f_code is _pfor_impl.__code__ for frame, _ in traceback.walk_stack(None))


def inside_loop_condition() -> bool:
    from tensorflow.python.ops.control_flow_v2_func_graphs import WhileCondFuncGraph

    return any(isinstance(graph, WhileCondFuncGraph) for graph in _open_graphs())


def drops_side_effects() -> bool:
    """Return whether the function being traced will run without the writes that no result depends on."""
    graphs = list(_graphs_of_this_function())
    # Keras traces layers in such a graph to learn their shapes, and never runs it.
    if "scratch_graph" in graphs[-1].name:
        return False
    return not all(graph._add_control_dependencies for graph in graphs)


def capture_variable_at_call_time(lookup: Callable[[], Any], contents: Any, unsaveable: str) -> Any:
    """Return a variable's handle, in the function being traced, that is looked up anew at each call.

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
    """Yield the graphs of the open branches and loop bodies, innermost first, and then their function's graph."""
    for graph in _open_graphs():
        yield graph
        if not graph.is_control_flow_graph:
            return


def _open_graphs() -> Iterator[Any]:
    graph = tf.compat.v1.get_default_graph()
    while graph is not None and graph.building_function:
        yield graph
        graph = graph.outer_graph
