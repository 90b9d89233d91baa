"""Finding a graph's blockers: every op that stops XLA from compiling it, and the ops that XLA silently weakens.

TensorFlow's own error names only the first op that XLA refuses.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.tf import private
from jitconform.backends.tf.graphs import RANDOM_OP
from jitconform.backends.tf.places import TENSORFLOW, Places
from jitconform.model.findings import Blocker
from jitconform.model.place import Place
from jitconform.model.run import Phase, Raised

SILENT_OPS = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2", "TensorListSetItem"})

_SIZES = {
    (0,): "Fill RandomStandardNormal RandomUniform RandomUniformInt StatelessRandomNormalV2 StatelessRandomUniformV2",
    (1,): "All Any ArgMax ArgMin BroadcastTo Cumsum ExpandDims Max Mean Min MirrorPad OneHot Pad PadV2 Prod Reshape "
    "ResizeBilinear ResizeNearestNeighbor SplitV Sum TensorListReserve Tile Transpose",
    (2,): "ScatterNd UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
    (0, 1, 2): "Range",
}
_MUST_BE_CONSTANT = {op: positions for positions, ops in _SIZES.items() for op in ops.split()}
"""The positions of each op's operands that give sizes or axes, which XLA needs as constants.

TensorFlow does not publish this list. Slices are left out, because a slice's size need not be constant.
"""
_OUTSIDE = "do it outside the compiled function"
_WORKAROUNDS = {
    "ImageProjectiveTransformV3": "rotate, zoom and translate images in the tf.data pipeline",
    "LookupTableFindV2": "look the ids up before the compiled function, as in the tf.data pipeline",
    **dict.fromkeys(("ResizeArea", "ResizeBicubic", "ScaleAndTranslate"), 'resize with "bilinear" and no antialias'),
    **dict.fromkeys(("EagerPyFunc", "PyFunc", "PyFuncStateless"), f"write it in TensorFlow ops, or {_OUTSIDE}"),
    **dict.fromkeys(("PrintV2", "StringFormat"), "return the value, and print it outside the compiled function"),
}
_NAMED_NODE = re.compile(r"\{\{node ([^}]+)\}\}|to node `([^`]+)`")
_CHECKING = re.compile(r"assert|check_numerics|verify_", re.IGNORECASE)


class _Known(IntEnum):
    """The stage at which a tensor's value becomes known."""

    ALWAYS = 0
    """TensorFlow folds the value to a constant before XLA sees the graph."""
    AT_THE_CALL = 1
    """The value is known when the function is called, so XLA can compile anew for each value."""
    AS_IT_RUNS = 2


def of_graph(graph: Any, platform: str, refusal: Raised | None) -> list[Blocker]:
    """Return the graph's blockers. Those that stop compilation come first, and are listed only after a `refusal`."""
    search = _Search(graph, platform, refusal)
    search.visit(graph, [], None)
    ordered = sorted(search.found, key=lambda blocker: blocker.compiles)
    return list(dict.fromkeys(blocker for blocker in ordered if refusal or blocker.compiles))


def only_on_a_gpu(graph: Any) -> list[Blocker]:
    """Return the blockers that a graph has on a GPU but not on the CPU."""
    supposed = Raised.of(ValueError(), Phase.COMPILE)
    on_cpu, on_gpu = (of_graph(graph, platform, supposed) for platform in ("cpu", "gpu"))
    return [blocker for blocker in on_gpu if blocker not in on_cpu]


class _Search:
    def __init__(self, graph: Any, platform: str, refusal: Raised | None) -> None:
        self.found: list[Blocker] = []
        self._graph, self._platform, self._refusal, self._places = graph, platform, refusal, Places()
        self._named = {a or b for a, b in _NAMED_NODE.findall(refusal.text if refusal else "")}
        self._tried: dict[str, str | None] = {}

    def visit(self, graph: Any, given: Sequence[_Known], around: Place | None) -> list[_Known]:
        """Check each op that the graph needs, in every branch. Return the stage at which each output is known."""
        known = defaultdict(lambda: _Known.AT_THE_CALL, zip((x.name for x in graph.inputs), given, strict=False))
        for op in _needed(graph):
            place, operands = self._places.of(op).inside(around), [known[x.name] for x in op.inputs]
            if op.type == "Placeholder":
                if graph is self._graph and op.outputs[0].dtype == tf.string:
                    self.found.append(
                        Blocker(
                            "an argument",
                            "XLA has no strings",
                            "string",
                            None,
                            "convert strings to ids before the compiled function",
                        )
                    )
                continue
            results = self._visit_bodies(op, operands, place)
            if results is None:
                results = [_when_known(op, operands)] * len(op.outputs)
                if _Known.ALWAYS not in results or op.type == "EmptyTensorList":
                    self._check_op(op, operands, place)
            known.update(zip((x.name for x in op.outputs), results, strict=False))
        return [known[x.name] for x in graph.outputs]

    def _visit_bodies(self, op: Any, operands: list[_Known], place: Place) -> list[_Known] | None:
        """Visit the bodies of a call, a branch or a loop, and return when its outputs are known.

        Otherwise return None.
        """

        def graph(function: Any) -> Any:
            return private.function_graph(function.name, op.graph, self._graph)

        if op.type.endswith("PartitionedCall"):
            return self.visit(graph(op.get_attr("f")), operands, place)
        if op.type in ("While", "StatelessWhile"):
            body = graph(op.get_attr("body"))
            passed = zip(operands, body.inputs, body.outputs, strict=False)
            carried = [when if _source(end) is start else _Known.AS_IT_RUNS for when, start, end in passed]
            for each in (graph(op.get_attr("cond")), body):
                self.visit(each, carried, place)
            return carried
        if op.type in ("If", "StatelessIf", "Case", "StatelessCase"):
            is_case = "Case" in op.type
            branches = op.get_attr("branches") if is_case else map(op.get_attr, ("then_branch", "else_branch"))
            ends = [self.visit(graph(each), operands[1:], place) for each in branches]
            return [max(operands[0], *each) for each in zip(*ends, strict=False)]
        return None

    def _check_op(self, op: Any, operands: Sequence[_Known], place: Place) -> None:
        if op.type == "EmptyTensorList":
            # A loop's gradient keeps each iteration's values in such a list.
            loop = next((each for each in op.outputs[0].consumers() if "While" in each.type), None)
            if loop and tf.get_static_value(op.inputs[1]) == -1:
                place = replace(self._places.of(loop).inside(place), scope=place.scope, backward=True)
                reason = "the gradient of a loop without a bound needs a list of unknown length"
                workaround = "pass maximum_iterations to tf.while_loop or tf.autograph.experimental.set_loop_options"
                self.found.append(Blocker("While", reason, None, place.if_known(), workaround))
            return
        blocker = _silent_blocker(op) or (self._refusal and self._compile_blocker(op, operands, self._refusal))
        if blocker:
            self.found.append(replace(blocker, place=place.if_known()))

    def _compile_blocker(self, op: Any, operands: Sequence[_Known], refusal: Raised) -> Blocker | None:
        values = [x for x in (*op.inputs, *op.outputs) if x.dtype not in (tf.resource, tf.variant)]
        dtype, kernels = values[0].dtype.name if values else None, _kernels(self._platform).get(op.type)
        prints_a_result = op.type == "PrintV2" and _source(op.inputs[0]).op.type != "Const"
        if dtype == "string" and op.inputs and (kernels or prints_a_result) and op.type not in SILENT_OPS:
            # This op only passes a string on. The op that made the string is at fault.
            return None
        if not kernels:
            has_strings = any(x.dtype == tf.string for x in values)
            workaround = _WORKAROUNDS.get(op.type.removesuffix("Grad"), _OUTSIDE if has_strings else None)
            return Blocker(op.type, "XLA has no kernel for it", dtype, way_round=workaround)
        refused = [_refused_dtype(op, kernel) for kernel in kernels]
        if all(refused) and (first := refused[0]):
            return Blocker(op.type, "XLA has no kernel for this dtype", first[0], way_round=first[1])
        if any(operands[at] is _Known.AS_IT_RUNS for at in _MUST_BE_CONSTANT.get(op.type, ())):
            reason = "its size or axis must be constant, but comes from a loop or a random draw"
            return Blocker(op.type, reason, dtype, way_round="use the largest size, and mask the rest")
        message = self._refused_alone(op) or (refusal.gist if op.name in self._named else None)
        return Blocker(op.type, message, dtype) if message else None

    def _refused_alone(self, op: Any) -> str | None:
        """Lower the op by itself, and return XLA's error or None.

        This finds an op whose kernel refuses its attributes, as a pool's kernel refuses explicit padding.
        """
        attributes = {name: value for name, value in op.node_def.attr.items() if not name.startswith("_")}
        if not any(value.WhichOneof("value") in ("s", "b", "list") for value in attributes.values()):
            return None
        constants = [None if x.dtype.is_floating else tf.get_static_value(x) for x in op.inputs]
        given = [x for x, constant in zip(op.inputs, constants, strict=True) if constant is None]
        if not (given and op.outputs and all(x.dtype.is_floating and x.shape.is_fully_defined() for x in given)):
            return None

        def alone(*tensors: Any) -> Any:
            rest = iter(tensors)
            inputs = [next(rest) if each is None else tf.constant(each) for each in constants]
            return tf.compat.v1.get_default_graph().create_op(op.type, inputs, attrs=attributes).outputs

        shapes, values = [tuple(x.shape) for x in given], [np.asarray(each).tolist() for each in constants]
        if (key := repr((op.type, sorted(attributes.items()), shapes, values))) not in self._tried:
            try:
                function = tf.function(alone, jit_compile=True, autograph=False)
                function.experimental_get_compiler_ir(*(tf.zeros(x.shape, x.dtype) for x in given))(stage="hlo")
                self._tried[key] = None
            except Exception as error:
                self._tried[key] = Raised.of(error, Phase.COMPILE).gist.rpartition("compiler IR: ")[2]
        return self._tried[key]


def _needed(graph: Any) -> list[Any]:
    """Return the ops that the outputs depend on, and the ops with effects. TensorFlow prunes the rest."""
    ops = graph.get_operations()
    stack, needed = [*(x.op for x in graph.outputs), *(op for op in ops if op.op_def.is_stateful)], set()
    while stack:
        if (op := stack.pop()) not in needed:
            needed.add(op)
            stack += [*(x.op for x in op.inputs), *op.control_inputs]
    return [op for op in ops if op in needed]


def _when_known(op: Any, operands: Sequence[_Known]) -> _Known:
    if op.type in ("Rank", "Shape", "ShapeN", "Size"):
        return _Known.ALWAYS if all(x.shape.is_fully_defined() for x in op.inputs) else _Known.AT_THE_CALL
    if RANDOM_OP.match(op.type) and op.op_def.is_stateful:
        return _Known.AS_IT_RUNS
    return max([_Known.AT_THE_CALL if op.op_def.is_stateful else _Known.ALWAYS, *operands])


def _source(tensor: Any) -> Any:
    return _source(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor


@cache
def _kernels(platform: str) -> dict[str, list[Any]]:
    """Return XLA's kernels for each op. They are registered by the first compile, and the refused call was one."""
    by_op = defaultdict(list)
    for kernel in private.kernels():
        if kernel.device_type == f"XLA_{platform.upper()}_JIT":
            by_op[kernel.op].append(kernel)
    return dict(by_op)


def _refused_dtype(op: Any, kernel: Any) -> tuple[str, str | None] | None:
    """Return the op's dtype that the kernel does not take, with a workaround if there is one. Otherwise return None."""
    for constraint in kernel.constraint:
        allowed = constraint.allowed_values.list.type
        for dtype in tf.nest.flatten(op.get_attr(constraint.name)):
            if dtype.as_datatype_enum not in allowed:
                wider = (tf.int32, tf.int64) if dtype.is_integer else (tf.float32,) if dtype.is_floating else ()
                fits = (each for each in wider if each.size >= dtype.size and each.as_datatype_enum in allowed)
                return dtype.name, next((f"cast to {each.name}" for each in fits), None)
    return None


def _silent_blocker(op: Any) -> Blocker | None:
    if op.type == "TensorListSetItem" and op.get_attr("resize_if_index_out_of_bounds"):
        reason = "under XLA a TensorArray does not grow, and a write past its size lands on its last element"
        return Blocker(op.type, reason, way_round="give it its final size, without dynamic_size", compiles=True)
    if op.type in SILENT_OPS - {"TensorListSetItem"} and _is_asked_for(op):
        return Blocker(op.type, "XLA drops the check", way_round="use jitconform.set_error_if", compiles=True)
    return None


def _is_asked_for(op: Any) -> bool:
    """Return whether the user called this check, as opposed to a TensorFlow function that validates its arguments."""
    called = ""
    for frame in reversed(op.traceback or ()):
        if not frame.filename.startswith(TENSORFLOW):
            break
        if "/ops/" in frame.filename.replace("\\", "/"):
            called = frame.name
    return bool(_CHECKING.search(called))
