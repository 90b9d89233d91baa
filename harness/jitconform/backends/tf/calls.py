"""Making a call in TensorFlow as its user would: placing the arguments, wrapping the function, and compiling it."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from functools import cache
from traceback import walk_tb
from typing import Any

import tensorflow as tf

from jitconform.backends.gpus import is_rehearsal
from jitconform.backends.protocol import Call
from jitconform.backends.tf import graphs
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.nests import Container
from jitconform.model.run import Phase, Raised

_NO_SUCH_OP = re.compile(
    r"Cast \w+ to \w+ is not supported"
    "|Could not find device for node"
    "|not in (the )?list of allowed values"
    "|No OpKernel was registered to support Op"
    "|is only supported under XLA"
    "|No WhereOp available for"
    "|The input data type is not supported"
    "|cannot compute InTopKV2 as input #0"
    "|RFFT requires tf.float32 or tf.float64"
    "|'tensor' must have dtype float32, float64, complex64, or complex128"
    "|cannot access local variable 'out_dtype'"  # tf.linalg.eig on 16 bits, in TensorFlow 2.20
    "|CPU implementations? (do|does) not yet support dilation rates"
    "|kernel implementation does not support dilations"
    "|only supports dilated rates of 1"
    "|only support(s|ed for)? ?(the )?ND?HWC"
    "|Input dims must be <= 5"  # oneDNN's softmax, which TensorFlow uses on some CPUs
    "|Gradients for grouped convolutions are not supported"
    "|filter_size does not have enough elements"  # Grouped convolutions again, in the filter's gradient
    "|gradient registry has no entry"
    "|Gradient explicitly disabled"
    "|No gradient defined for operation"
)
"""The messages with which TensorFlow says that it lacks an op, or a derivative, for a dtype or a layout."""
_COMPOSITES = (tf.RaggedTensor, tf.SparseTensor, tf.IndexedSlices, tf.experimental.ExtensionType)
_Polymorphic, _Concrete = tf.types.experimental.PolymorphicFunction, tf.types.experimental.ConcreteFunction


def unpack(value: Any) -> Container | None:
    """Split a composite tensor, or any structure of `tf.nest`, into its leaves. Return None for any other value."""
    is_composite = isinstance(value, _COMPOSITES)
    if not (is_composite or tf.nest.is_nested(value)):
        return None
    leaves = tf.nest.flatten(value, expand_composites=is_composite)
    keys = [f".components[{index}]" for index in range(len(leaves))]
    if isinstance(value, Mapping):
        # A Hugging Face output is a dataclass too, so it gets the same paths as the Flax model's output.
        step = ".{}" if dataclasses.is_dataclass(value) else "[{!r}]"
        nested = {key: tf.nest.is_nested(value[key]) for key in sorted(value)}
        counts = {key: range(len(tf.nest.flatten(value[key]))) for key in nested}
        keys = [step.format(key) + f"[{index}]" * nested[key] for key in nested for index in counts[key]]

    def pack(children: Sequence[Any]) -> Any:
        if isinstance(value, tf.RaggedTensor) and value.ragged_rank == 1 and value.uniform_row_length is None:
            # `pack_sequence_as` would insist on the same number of rows.
            return tf.RaggedTensor.from_row_splits(*children, validate=False)
        return tf.nest.pack_sequence_as(value, list(children), expand_composites=is_composite)

    return Container(dict(zip(keys, leaves, strict=True)), pack)


def device_type(platform: str) -> str:
    """Return TensorFlow's device type. In a rehearsal XLA_CPU stands in for the GPU, as it too has its own memory."""
    return "XLA_CPU" if platform == "gpu" and is_rehearsal() else platform.upper()


def platform_of(device: str) -> str:
    kind = str(tf.DeviceSpec.from_string(device).device_type)
    return "gpu" if kind == device_type("gpu") else kind.lower()


def device_of(tensor: Any) -> str:
    """Return the device that holds the tensor's memory.

    TensorFlow keeps int32 in host memory, so for int32 return the device that computed the tensor.
    """
    return str(tensor.device if tensor.dtype == tf.int32 else tensor.backing_device)


def tensors_on(platform: str, call: Call) -> list[Any]:
    """Return the call's arrays as tensors, each on the device of the user's tensor if that is on this platform."""

    def place(array: Array, given: Any) -> Any:
        device = given.device if isinstance(given, tf.Tensor) else ""
        if tf.DeviceSpec.from_string(device).device_type != device_type(platform):
            return tf.constant(array)
        with tf.device(device):
            return tf.constant(array)

    return call.placed(place)


def is_wrapped(function: Function) -> bool:
    return isinstance(function, _Polymorphic | _Concrete)


def under_compiler(call: Call) -> Any:
    """Return the `tf.function` that makes the call."""
    function = call.function
    if is_wrapped(function) and not call.jit_compile:
        return function
    if "tf" not in call.wrapped:
        inlined, arrays = inline(function), call.arguments.arrays
        signature = [tf.TensorSpec([None] * a.ndim, a.dtype) for a in arrays] if call.unknown_shapes else None
        call.wrapped["tf"] = tf.function(
            lambda *args, **kwargs: inlined(*args, **kwargs), signature, jit_compile=True, autograph=False
        )
    return call.wrapped["tf"]


def why_not_compiled(call: Call, tensors: Sequence[Any]) -> str | None:
    """Trace the call, and return why its graph would not be compiled, or None."""
    function = under_compiler(call)
    if not isinstance(function, _Concrete):
        return graphs.why_not_compiled(call.on(tensors, function.get_concrete_function))
    if reason := graphs.why_not_compiled(function):
        return reason
    raise CaseError("a concrete function cannot be run eagerly; pass the tf.function that it came from")


def flat(call: Call, *, jit_compile: bool = False) -> Any:
    """Return the call as a `tf.function` of its tensors alone."""
    inlined = inline(call.function)
    return tf.function(lambda *tensors: call.on(tensors, inlined), jit_compile=jit_compile, autograph=False)


def compiles(call: Call, tensors: Sequence[Any]) -> bool:
    try:
        return "HloModule" in flat(call, jit_compile=True).experimental_get_compiler_ir(*tensors)(stage="optimized_hlo")
    except Exception:
        return False


def open_axes(call: Call, tensors: Sequence[Any]) -> list[list[int]]:
    """Return, for each tensor, the axes whose size is None in the function's signature."""
    function = call.function
    if isinstance(function, _Concrete):
        specs, named = function.structured_input_signature or ((), {})
    elif isinstance(function, _Polymorphic) and function.input_signature:
        specs, named = function.input_signature, {}
    else:
        return []
    args, kwargs = call.arguments.rebuild(tensors)
    if isinstance(function, _Polymorphic):
        args = inspect.signature(function).bind(*args, **kwargs).args
    given, wanted = (
        tf.nest.flatten([list(each[: len(specs)]), [d.get(k) for k in named]])
        for each, d in ((args, kwargs), (specs, named))
    )
    shapes = {
        id(tensor): spec.shape for tensor, spec in zip(given, wanted, strict=False) if isinstance(spec, tf.TensorSpec)
    }
    return [[axis for axis, size in enumerate(shapes.get(id(tensor)) or ()) if size is None] for tensor in tensors]


def inline(function: Function) -> Function:
    if is_portable(function):
        return function
    return lambda *args, **kwargs: (_call if tf.executing_eagerly() else _converted())(function, args, kwargs)


def raised(error: Exception, phase: Phase) -> Raised:
    # Only in eager mode does `tf.custom_gradient` expect gradients for variables that are passed as arguments. Keras's
    # float8 layers do not return those, so they fail eagerly although they train under any `tf.function`.
    frames = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)]
    lacks_an_eager_rule = frames[-1:] == ["actual_grad_fn"] and "values to unpack" in str(error)
    return Raised.of(error, phase, missing_op=lacks_an_eager_rule or bool(_NO_SUCH_OP.search(str(error))))


def is_portable(function: Function) -> bool:
    """Return whether the function is the harness's own, as portable functions are.

    AutoGraph is not applied to these: they have no control flow on tensors, and it would rewrite the harness.
    """
    return (getattr(function, "__module__", None) or "").startswith("jitconform.")


def _call(function: Function, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


@cache
def _converted() -> Any:
    """Return `_call` converted by AutoGraph, so that it converts the function it calls just as `tf.function` would."""
    return tf.autograph.to_graph(_call)
