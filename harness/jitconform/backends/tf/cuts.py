"""A graph's outline, and a copy of the graph that hands out its cuts.

A cut is an intermediate value at which one piece of a long function ends, so that each piece is judged on its own. The
outline is the summary of the graph from which `oracle/pieces/cuts.py` chooses the cuts.

XLA cannot compile TensorFlow's callbacks, so a cut becomes an extra result of each function around it. A cut in a loop
or a branch is instead appended to a log: a flat buffer that those functions pass on, with the position of its end.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends.tf.importing import nodes
from jitconform.backends.tf.importing.interpreter import Library
from jitconform.model.dtypes import Array
from jitconform.oracle.importing import Role
from jitconform.oracle.noting import Site
from jitconform.oracle.pieces.cuts import Cuts, Kind, Node, Outline, Slot

_KINDS = {
    name: kind
    for kind, names in {
        Kind.MOVES: "BroadcastTo Cast ConcatV2 EnsureShape ExpandDims Fill GatherV2 Identity IdentityN Pack Pad PadV2 "
        "ReadVariableOp Reshape ResourceGather Slice Split SplitV Squeeze StopGradient StridedSlice Tile Transpose "
        "Unpack TensorListFromTensor TensorListGetItem TensorListPopBack TensorListPushBack TensorListSetItem "
        "TensorListStack",
        Kind.CONSTANT: "Const OnesLike Rank Shape ShapeN Size ZerosLike",
        Kind.UPDATES: "AssignVariableOp TensorScatterUpdate XlaDynamicUpdateSlice",
        Kind.POWER: "Pow",
        Kind.SUMS: "AvgPool BiasAddGrad Cumsum Mean Sum UnsortedSegmentSum",
        Kind.PRODUCT: "BatchMatMul BatchMatMulV2 BatchMatMulV3 Conv Conv2D Conv2DBackpropFilter Conv2DBackpropInput "
        "Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter "
        "DepthwiseConv2dNativeBackpropInput Einsum MatMul",
        Kind.HEAVY: "ArgMax ArgMin Cholesky MatrixInverse MatrixSolve MatrixTriangularSolve MaxPoolGrad Qr "
        "SelfAdjointEigV2 Svd TopKV2",
        Kind.CALL: "PartitionedCall StatefulPartitionedCall",
        Kind.BRANCH: "Case If StatelessCase StatelessIf",
        Kind.LOOP: "StatelessWhile While",
    }.items()
    for name in names.split()
}
_LOG = (tf.float64, tf.int64)
"""The dtypes of the log and of the position of its end. A float64 holds any narrower number exactly."""
_HEADER = 2
"""The length of a log entry's header, which holds the number that identifies the value, and the value's size."""
_copies = count()


def outline(library: Library, name: str = "", role: Role | None = None, *, in_loop: bool = False) -> Outline:
    graph, schedule = library.graph(name), library.schedule(name)
    used = {x for node in schedule.nodes for x in node.inputs} | {x.name for x in graph.outputs}

    def slot(tensor: Any) -> Slot:
        dtype = nodes.numpy_dtype(tensor.dtype)
        is_wanted = tensor.name in used and dtype is not None and dtype.kind != "c" and not tensor.dtype.is_quantized
        return Slot(tensor.name, dtype if is_wanted else None, tensor.shape.num_elements() or 1)

    def node(each: nodes.Node) -> Node:
        kind, bodies = _KINDS.get(each.type, Kind.ROUNDS), []
        # In a branch XLA may copy the whole log. That is too slow in every iteration of a loop, so it gets no cuts.
        for function, body_role in () if kind is Kind.BRANCH and in_loop else _functions(each.op.node_def, kind):
            library.graph(function.name, each)
            bodies.append(outline(library, function.name, body_role, in_loop=in_loop or kind is Kind.LOOP))
        operands, results = list(map(slot, each.op.inputs)), list(map(slot, each.op.outputs))
        return Node(each, kind, operands, results, bodies, None if kind is Kind.LOOP else 1)

    outputs = list(map(slot, graph.outputs))
    inputs, is_closed = [x.name for x in graph.inputs], role is Role.CONDITION
    return Outline(inputs, list(map(node, schedule.nodes)), outputs, role, len(outputs), is_closed)


def _functions(node: Any, kind: Kind | None) -> list[tuple[Any, Role | None]]:
    """Return the attributes that name a NodeDef's functions, each with the role of that function's outputs."""
    if kind is Kind.CALL:
        return [(node.attr["f"].func, None)]
    if kind is Kind.LOOP:
        return [(node.attr["cond"].func, Role.CONDITION), (node.attr["body"].func, Role.CARRY)]
    if kind is Kind.BRANCH and node.op.endswith("If"):
        return [(node.attr[branch].func, None) for branch in ("then_branch", "else_branch")]
    return [(function, None) for function in node.attr["branches"].list.func] if kind is Kind.BRANCH else []


@dataclass
class _Body:
    """A FunctionDef that is being changed."""

    function: Any
    log: list[str] = field(default_factory=list)
    """The current tensor names of the log and of its end. The list is empty if the function takes no log."""
    handed_out: list[tuple[int, Any]] = field(default_factory=list)
    """The identifying number and the dtype of each extra result."""

    def add_output(self, source: str, dtype: Any) -> None:
        name = f"cut_{len(self.function.signature.output_arg)}"
        self.function.signature.output_arg.add(name=name, type=dtype.as_datatype_enum)
        self.function.ret[name] = source

    def constant(self, value: Any) -> str:
        tensor = tf.make_tensor_proto(value)
        node = self.function.node_def.add(name=f"cut_constant_{len(self.function.node_def)}", op="Const")
        node.attr["dtype"].type = tensor.dtype
        node.attr["value"].tensor.CopyFrom(tensor)
        return f"{node.name}:output:0"

    def append(self, number: int, source: str, dtype: Any) -> None:
        inputs = [*self.log, self.constant(np.float64(number)), source]
        name = f"cut_entry_{len(self.function.node_def)}"
        node = self.function.node_def.add(name=name, op="PartitionedCall", input=inputs)
        node.attr["f"].func.name = _appending(dtype).function_def.signature.name
        node.attr["Tin"].list.type.extend(_enums([*_LOG, tf.float64, dtype]))
        node.attr["Tout"].list.type.extend(_enums(_LOG))
        self.log = [f"{name}:output:{at}" for at in range(len(_LOG))]


class GraphWithCuts:
    """Copies of a concrete function and of its callees that hand out the cuts. Register `functions` before a call."""

    def __init__(self, concrete: Any, library: Library, cuts: Cuts) -> None:
        self._concrete, self._library, self._cuts = concrete, library, cuts
        self._suffix = f"_cut{next(_copies)}"
        self._inside: dict[Site, dict[Any, None]] = defaultdict(dict)
        """For each site, the nodes in its functions that have a cut or lead to a cut, in order."""
        self._logging: set[Site] = set()
        for site, role in cuts:
            for length, node in enumerate(site):
                self._inside[site[:length]][node] = None
            around = site[:-1] if role in (Role.OPERANDS, Role.RESULTS) else site
            if _is_logged(around):
                self._logging.update(around[:length] for length in range(len(around) + 1))
        functions = [*concrete.graph.as_graph_def().library.function, concrete.function_def]
        self._originals = {function.signature.name: function for function in functions}
        self._numbers = {
            (cut, at): n for n, (cut, at) in enumerate((c, at) for c in cuts.values() for at in c.positions)
        }
        self._dtypes: dict[int, Any] = {}
        self.functions: list[Any] = []
        self._main = self._copy(concrete.function_def.signature.name, concrete.graph, (), None)

    @property
    def is_logging(self) -> bool:
        return bool(self._main.log)

    def call(self, log_size: int, *tensors: Any) -> list[Any]:
        """Call the copy, inside a function that is being traced."""
        inputs = [tf.identity(x) for x in (*tensors, *self._concrete.captured_inputs)]
        inputs += [tf.zeros([log_size], _LOG[0]), tf.zeros([], _LOG[1])] if self._main.log else []
        signature = self._main.function.signature
        types = [tf.as_dtype(each.type) for each in signature.output_arg]
        function = tf.compat.v1.NameAttrList(name=signature.name)
        return list(tf.raw_ops.StatefulPartitionedCall(args=inputs, Tout=types, f=function)) if types else []

    def read(self, arrays: Sequence[Array]) -> int:
        """Give each cut its values from the call's results. Return the log size that is needed to hold them all."""
        values: dict[int, list[Array]] = defaultdict(list)
        for (number, _), array in zip(self._main.handed_out, arrays[len(self._concrete.outputs) :], strict=False):
            values[number].append(array)
        log, end = (arrays[-2], int(arrays[-1])) if self._main.log else (np.zeros(0), 0)
        at = 0
        while at < end <= log.size:
            number, start, at = int(log[at]), at + _HEADER, at + _HEADER + int(log[at + 1])
            values[number].append(log[start:at].astype(self._dtypes[number].as_numpy_dtype))
        for cut in self._cuts.values():
            cut.turns[:] = zip(*(values[self._numbers[cut, position]] for position in cut.positions), strict=True)
        return end

    def _copy(self, name: str, graph: Any, around: Site, role: Role | None) -> _Body:
        body = _Body(function := deepcopy(self._originals[name]))
        function.signature.name = f"{name}{self._suffix}_{len(self.functions)}"
        self.functions.append(function)
        if around in self._logging:
            function.attr.pop("_input_shapes", None)
            add = function.signature.input_arg.add
            body.log = [add(name=f"cut_log_{at}", type=dtype).name for at, dtype in enumerate(_enums(_LOG))]
        if role is Role.CONDITION:
            return body
        by_name, outputs = {node.name: node for node in function.node_def}, function.signature.output_arg
        for node in (node for node in self._inside[around] if node.op.graph is graph):
            self._change(body, (*around, node), by_name[node.op.name])
        if role:
            self._hand_out(body, around, role, [function.ret[each.name] for each in outputs], graph.outputs)
            self._note_condition(body, around, goes_on=True)
        for source, dtype in zip(body.log, _LOG, strict=False):
            body.add_output(source, dtype)
        return body

    def _change(self, body: _Body, site: Site, definition: Any) -> None:
        op = site[-1].op
        self._hand_out(body, site, Role.OPERANDS, list(definition.input), op.inputs)
        if self._inside[site] or site in self._logging:
            self._call_copies(body, site, definition)
            self._note_condition(body, site, goes_on=False)
        names = [each.name for each in op.op_def.output_arg]
        names = [f"{names[0]}:{at}" for at in range(len(op.outputs))] if len(names) == 1 else [f"{n}:0" for n in names]
        self._hand_out(body, site, Role.RESULTS, [f"{op.name}:{name}" for name in names], op.outputs)

    def _call_copies(self, body: _Body, site: Site, definition: Any) -> None:
        """Make a call, a branch or a loop use copies of its functions, and pass on what the copies hand out."""
        op, kind = site[-1].op, _KINDS[definition.op]
        # Taking a gradient points the op at a function with more outputs, after its own FunctionDef has been written.
        for (function, role), (now, _) in zip(*(_functions(x, kind) for x in (definition, op.node_def)), strict=True):
            copy = self._copy(function.name, self._library.graph(now.name), site, role)
            function.name = copy.function.signature.name
        types = definition.attr["T" if kind is Kind.LOOP else "Tout"].list.type
        sources = (f"{op.name}:output:{at}" for at in count(len(types)))
        for (number, dtype), source in zip(copy.handed_out, sources, strict=False):
            types.append(dtype.as_datatype_enum)
            body.handed_out.append((number, dtype))
            body.add_output(source, dtype)
        if copy.log:
            data, controls = list(definition.input[: len(op.inputs)]), list(definition.input[len(op.inputs) :])
            definition.input[:] = [*data, *body.log, *controls]
            body.log = [next(sources) for _ in _LOG]
            types.extend(_enums(_LOG))
            if kind is not Kind.LOOP:
                definition.attr["Tin"].list.type.extend(_enums(_LOG))
        for attribute in ("output_shapes", "_output_shapes"):
            definition.attr.pop(attribute, None)

    def _hand_out(self, body: _Body, site: Site, role: Role, sources: Sequence[str], tensors: Sequence[Any]) -> None:
        if not (cut := self._cuts.get((site, role))):
            return
        for at in cut.positions:
            number, dtype = self._numbers[cut, at], tensors[at].dtype
            self._dtypes[number] = dtype
            if _is_logged(site if role is Role.CARRY else site[:-1]):
                body.append(number, sources[at], dtype)
            else:
                body.handed_out.append((number, dtype))
                body.add_output(sources[at], dtype)

    def _note_condition(self, body: _Body, loop: Site, *, goes_on: bool) -> None:
        """Log the value of a loop's condition.

        A condition function can have only one result, so it cannot pass the log on. True is logged in each iteration
        instead, and False after the loop.
        """
        if cut := self._cuts.get((loop, Role.CONDITION)):
            self._dtypes[self._numbers[cut, 0]] = tf.bool
            body.append(self._numbers[cut, 0], body.constant(goes_on), tf.bool)


def _is_logged(around: Site) -> bool:
    return any(_KINDS.get(node.type) is not Kind.CALL for node in around)


def _enums(types: Sequence[Any]) -> list[int]:
    return [each.as_datatype_enum for each in types]


@cache
def _appending(dtype: Any) -> Any:
    """Return the function that appends an entry to the log. If the log overflows, only its end position is right."""

    def append(log: Any, end: Any, number: Any, value: Any) -> tuple[Any, Any]:
        header = [number, tf.cast(tf.size(value), log.dtype)]
        entry = tf.concat([header, tf.cast(tf.reshape(value, [-1]), log.dtype)], 0)
        update = tf.compat.v1.get_default_graph().create_op(
            "XlaDynamicUpdateSlice", [log, entry, end[None]], attrs=types
        )
        return update.outputs[0], end + tf.size(entry, end.dtype)

    types = {key: tf.compat.v1.AttrValue(type=each) for key, each in zip(("T", "Tindices"), _enums(_LOG), strict=True)}
    specs = tf.TensorSpec([None], _LOG[0]), tf.TensorSpec([], _LOG[1]), tf.TensorSpec([], _LOG[0])
    return tf.function(append, autograph=False).get_concrete_function(*specs, tf.TensorSpec(None, dtype))
