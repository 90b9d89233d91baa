"""A graph run with every float in double precision, whatever dtypes its function asks for."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import tensorflow as tf

from jitconform.backends.tf import private

_WIDER = {narrow.as_datatype_enum: tf.float64.as_datatype_enum for narrow in (tf.float16, tf.bfloat16, tf.float32)}
_WIDER[tf.complex64.as_datatype_enum] = tf.complex128.as_datatype_enum
_FUNCTION_ATTRIBUTES = ("_XlaMustCompile", "api_implements", "api_preferred_device")
_copies = count()


def run(concrete: Any, variables: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The outputs of a concrete function that takes no arguments, and by name the widened copies of its variables.

    It raises if an op has no kernel for double precision.
    """
    originals = {id(variable): variable for variable in concrete.variables}
    copies = {key: tf.Variable(_widened(tf.convert_to_tensor(variable))) for key, variable in originals.items()}
    handles = {id(originals[key].handle): copy.handle for key, copy in copies.items()}
    given = [handles.get(id(tensor), tensor) for tensor in concrete.captured_inputs]
    graph = _widened_graph(concrete.graph.as_graph_def())

    def imported() -> Any:
        inputs = {own.name: _widened(tf.identity(x)) for own, x in zip(concrete.inputs, given, strict=True)}
        return tf.graph_util.import_graph_def(graph, inputs, [output.name for output in concrete.outputs])

    with private.registered(graph.library.function):
        outputs = tf.function(imported, autograph=False).get_concrete_function()() or []
    return outputs, {name: copies[id(variable)] for name, variable in variables.items() if id(variable) in copies}


def _widened(tensor: Any) -> Any:
    wider = _WIDER.get(tensor.dtype.as_datatype_enum)
    return tf.cast(tensor, tf.as_dtype(wider)) if wider else tensor


def _widened_graph(graph: Any) -> Any:
    # The narrow functions are registered under their names already.
    suffix = f"_wide{next(_copies)}"
    names = {function.signature.name: function.signature.name + suffix for function in graph.library.function}
    for function in graph.library.function:
        function.signature.name = names[function.signature.name]
        for argument in (*function.signature.input_arg, *function.signature.output_arg):
            argument.type = _WIDER.get(argument.type, argument.type)
            argument.ClearField("handle_data")
            argument.ClearField("experimental_full_type")
        for name in _FUNCTION_ATTRIBUTES:
            function.attr.pop(name, None)
    for node in (*graph.node, *(node for function in graph.library.function for node in function.node_def)):
        node.op = names.get(node.op, node.op)
        node.ClearField("experimental_type")
        node.attr.pop("_XlaMustCompile", None)
        for attribute in node.attr.values():
            _widen_attribute(attribute, names)
    return graph


def _widen_attribute(attribute: Any, names: Mapping[str, str]) -> None:
    match attribute.WhichOneof("value"):
        case "type":
            attribute.type = _WIDER.get(attribute.type, attribute.type)
        case "tensor" if attribute.tensor.dtype in _WIDER:
            wider = tf.as_dtype(_WIDER[attribute.tensor.dtype]).as_numpy_dtype
            attribute.tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(attribute.tensor).astype(wider)))
        case "func":
            attribute.func.name = names.get(attribute.func.name, attribute.func.name)
        case "list":
            attribute.list.type[:] = [_WIDER.get(each, each) for each in attribute.list.type]
            for function in attribute.list.func:
                function.name = names.get(function.name, function.name)
