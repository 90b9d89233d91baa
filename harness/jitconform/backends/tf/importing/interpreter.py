"""Interpreting a graph: its calls, loops and branches, its random draws, and the ops that are borrowed.

A mapping writes an op in the catalogue's ops. An op without a mapping is borrowed, which means that TensorFlow's own
eager kernel computes it.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import scipy
import tensorflow as tf

from jitconform.backends import compositions as c
from jitconform.backends.protocol import by_kernel
from jitconform.backends.tf import private, resources
from jitconform.backends.tf.draws import stateless_under_xla
from jitconform.backends.tf.graphs import RANDOM_OP
from jitconform.backends.tf.importing import arrays, containers, exported, layers, maths
from jitconform.backends.tf.importing.containers import Optional, TensorList, Variable
from jitconform.backends.tf.importing.nodes import Node, Schedule, listed
from jitconform.backends.tf.places import Places
from jitconform.backends.tf.values import array_of, tensor_of
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.place import Place
from jitconform.oracle.importing import Importer, Role, Unmapped, is_numeric
from jitconform.oracle.noting import MOST_STEPS, Origin, Site, Unimportable
from jitconform.program.namespace import Value

OPS = {**maths.OPS, **arrays.OPS, **layers.OPS}
_UNCHANGED = (
    "CheckNumerics CheckNumericsV2 DebugIdentityV2 DeepCopy EnsureShape GuaranteeConst Identity IdentityN "
    "PlaceholderWithDefault PreventGradient Snapshot XlaOptimizationBarrier XlaSharding"
)
_QUANTILES: dict[str, Callable[[float], Any]] = {
    "TruncatedNormal": lambda q: scipy.special.ndtri(scipy.special.ndtr(-2) + q * scipy.special.erf(2**0.5)),
    "Normal": lambda q: scipy.special.ndtri(q),
    "Uniform": lambda q: q,
}

Draw = Callable[[str, Node, Callable[[], Array]], Array]
"""A function that gives a random op's draw, from the name of the op's function, its node and its kernel."""


class Library:
    """The graphs and schedules of a trace's functions, by name. The outermost graph has the empty name."""

    def __init__(self, graph: Any) -> None:
        self._graphs, self._schedules = {"": graph}, dict[str, Schedule]()
        self.places = Places()

    def graph(self, name: str, caller: Node | None = None) -> Any:
        if name not in self._graphs:
            assert caller is not None
            self._graphs[name] = private.function_graph(name, caller.op.graph, self._graphs[""])
        return self._graphs[name]

    def place_of(self, site: Site) -> Place:
        # A gradient's op has a source location only once the graph of its forward op has been read.
        for graph in self._graphs.values():
            for op in graph.get_operations()[:1]:
                self.places.of(op)
        return reduce(lambda call, inner: inner.inside(call), (self.places.of(node.op) for node in site))

    def schedule(self, name: str) -> Schedule:
        if name not in self._schedules:
            self._schedules[name] = self._scheduled(self._graphs[name])
        return self._schedules[name]

    def _scheduled(self, graph: Any) -> Schedule:
        return Schedule.of(graph.get_operations(), graph.outputs, {x.name for x in graph.inputs})


class Interpreter:
    """Interprets graphs with `xp`.

    A value is an array of `xp`, a container from `containers.py`, or anything else, such as a string, that is left to
    TensorFlow itself.
    """

    def __init__(self, xp: Importer, library: Library, draw: Draw, device: str) -> None:
        self.xp, self._library, self._draw, self._device = xp, library, draw, device
        self._functions = [""]
        self._constants: dict[Node, Any] = {}
        self._variables: dict[int, Variable] = {}

    def call(self, name: str, operands: Sequence[Any], caller: Node | None = None) -> list[Any]:
        graph = self._library.graph(name, caller)
        # Taking a function's gradient adds to its graph's outputs, and a loop's to its inputs, after it was called.
        values = dict(zip((x.name for x in graph.inputs), operands, strict=False))
        self._functions.append(name)
        self.run(self._library.schedule(name), values)
        self._functions.pop()
        return [values[x.name] for x in graph.outputs]

    def run(self, schedule: Schedule, values: dict[str, Any]) -> None:
        xp = self.xp
        around, outside = xp.place, xp.site
        for node, finished in zip(schedule.nodes, schedule.finished, strict=True):
            if xp.options.with_places:
                xp.move_to(self._library.places.of(node.op).inside(around), node.type)
            xp.site, operands = (*outside, node), [values[name] for name in node.inputs]
            if (used := xp.cut(Role.OPERANDS, operands)) is not operands:
                values.update(zip(node.inputs, used, strict=True))
            values.update(zip(node.outputs, xp.cut(Role.RESULTS, self.node(node, list(used))), strict=False))
            for name in finished:
                values.pop(name, None)
        xp.move_to(around)
        xp.site = outside

    def node(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        if handler := _OWN.get(node.type):
            results = handler(self, node, operands)
            _require_honoured(node)
            return results
        operands = self._with_variables(node, operands)
        if RANDOM_OP.match(node.type):
            return self._random(node, operands)
        if node.type in ("ZerosLike", "AddN") and isinstance(operands[0], TensorList | Optional):
            is_sum = node.type == "AddN"
            return [containers.added(tuple(operands)) if is_sum else containers.zeros_like(self.xp, operands[0])]
        if node.type in containers.OPS:
            return self._on_containers(node, operands)
        if not self.xp.options.by_kernels:
            with suppress(Unmapped):
                return self._mapped(node, operands)
        return self._borrowed(node, operands)

    def imported(self, value: Any) -> Any:
        return self.xp.asarray(value) if is_numeric(value) else value

    def _mapped(self, node: Node, operands: list[Any]) -> list[Any]:
        """Compute the node with its mapping. Raise `Unmapped` if no mapping applies."""
        has_numbers = all(isinstance(x, Value) for x in operands) and all(each is not None for each in node.dtypes)
        if not (node.type in OPS and has_numbers):
            raise Unmapped
        results = _as_list(OPS[node.type](self.xp, node, *operands))
        if node.ignored():
            raise Unmapped
        if any(isinstance(x, Value) and not node.allows(position, x.shape) for position, x in enumerate(results)):
            self._check_shape_inference(node, operands)
            self._check_shapes(node, results)
        # An op returns empty arrays in place of the results that it was not asked for.
        results += [self.xp.zeros(0) for _ in node.outputs[len(results) :]]
        return [c.cast(self.xp, x, dtype) for x, dtype in zip(results, node.dtypes, strict=True)]

    def _on_containers(self, node: Node, operands: list[Any]) -> list[Any]:
        before = [(x, x.value) for x in operands if isinstance(x, Variable)]
        results = _as_list(containers.OPS[node.type](self.xp, node, *operands))
        if before and node.ignored():
            for variable, value in before:
                variable.value = value
            return self._borrowed(node, operands)
        _require_honoured(node)
        self._check_shapes(node, results)
        return results

    def _check_shape_inference(self, node: Node, operands: list[Any]) -> None:
        """Raise `Unimportable` if the node's own kernel contradicts its static shapes, as a dilated Conv3D's does."""
        for position, x in enumerate(self._borrowed(node, operands)):
            if not node.allows(position, x.shape):
                static = node.op.outputs[position].shape
                raise Unimportable(f"the graph gives {node.type} the shape {static}, but its kernel returns {x.shape}")

    def _check_shapes(self, node: Node, results: Sequence[Any]) -> None:
        for position, x in enumerate(results):
            if isinstance(x, Value) and not node.allows(position, x.shape):
                # Simulated rounding may change a data-dependent size, which the function has fixed with `set_shape`.
                error = AssertionError if self.xp.calculator.arithmetic.is_exact else Unimportable
                raise error(f"{node.type} is mapped to the shape {x.shape}, not {node.op.outputs[position].shape}")

    def _with_variables(self, node: Node, operands: list[Any]) -> list[Any]:
        """Replace each resource handle with a `Variable`, so that no kernel can write to the user's real variable."""
        return [self._variable(node, x) if tf.is_tensor(x) and x.dtype == tf.resource else x for x in operands]

    def _variable(self, node: Node, handle: Any) -> Variable:
        """Return the `Variable` for a handle that is captured only at call time, which the trace does not list."""
        if id(handle) not in self._variables:
            if not (variable := resources.variable_of(handle)):
                raise Unimportable(f"{node.type} takes a resource other than a variable, such as a lookup table")
            with private.eager_mode():
                self._variables[id(handle)] = Variable(self.xp.given(np.asarray(variable.numpy())))
        return self._variables[id(handle)]

    def _constant(self, node: Node, operands: list[Any]) -> list[Any]:
        if node not in self._constants:
            self._constants[node] = self.imported(np.asarray(tf.make_ndarray(node["value"])))
        return [self._constants[node]]

    def _if(self, node: Node, operands: list[Any]) -> list[Any]:
        condition = self.xp.known(operands[0])
        holds = bool(condition.size if condition.ndim else condition)
        return self.call((node["else_branch"], node["then_branch"])[holds].name, operands[1:], node)

    def _case(self, node: Node, operands: list[Any]) -> list[Any]:
        branches, index = node["branches"], listed(self.xp, operands[0])
        return self.call(branches[index if 0 <= index < len(branches) else -1].name, operands[1:], node)

    def _while(self, node: Node, carry: list[Any]) -> list[Any]:
        condition, body = node["cond"].name, node["body"].name
        for _ in range(MOST_STEPS):
            if not self.xp.known(self.xp.cut(Role.CONDITION, self.call(condition, carry, node))[0]):
                return carry
            carry = list(self.xp.cut(Role.CARRY, self.call(body, carry, node)))
        raise Unimportable("a loop ran past the limit of iterations")

    def _random(self, node: Node, operands: list[Any]) -> list[Any]:
        xp, level = self.xp, self.xp.options.level
        quantile = next((f for name, f in _QUANTILES.items() if name in node.type), None)
        if "Parameterized" in node.type or not dtypes.is_float(node.dtypes[0] or np.dtype(bool)):
            quantile = None
        origin = Origin.OPEN_DRAW | (Origin.DRAW if quantile else Origin.OTHER_DRAW)

        def eagerly() -> Array:
            # A generator's variable is copied, so that every import leaves it in the same state.
            return xp.known(self._borrowed(node, [replace(x) if isinstance(x, Variable) else x for x in operands])[0])

        if not node.type.startswith("Stateless") or any(dtypes.is_inexact(x.dtype) for x in operands):
            drawn = xp.asarray(self._draw(self._functions[-1], node, eagerly))
        elif xp.options.eager_draws:
            drawn = xp.asarray(eagerly())
        else:
            drawn = xp.asarray(stateless_under_xla(node.op, list(map(xp.known, operands)), self._device))
            # A normal draw is computed from a uniform one, and may round differently once it is fused.
            drawn = xp.rounded_draw(drawn) if "Normal" in node.type and not xp.options.by_kernels else drawn
        xp.borrowed_ops[node.type] = True
        if level and quantile:
            drawn = c.filled(xp, drawn.shape, quantile(level.quantile), drawn.dtype)
        return [xp.drawn(drawn, origin)]

    def _borrowed(self, node: Node, operands: Sequence[Any]) -> list[Any]:
        """Run the node's eager kernel.

        The kernel gets a copy of each variable, whose final value the `Variable` takes.
        """
        if any(isinstance(x, TensorList | Optional) for x in operands):
            raise Unimportable(f"{node.type} takes a TensorList")
        values = [x.value if isinstance(x, Variable) else x for x in operands]
        others = [None if isinstance(x, Value) else x for x in values]
        variables = {position: x for position, x in enumerate(operands) if isinstance(x, Variable)}
        attributes = {each.name: _for_eager_ops(node.op.get_attr(each.name)) for each in node.op.op_def.attr}

        def kernel(arrays: Sequence[Array], is_wide: bool) -> list[Any]:
            with private.eager_mode(), tf.device("CPU:0"):
                given = iter(arrays)
                inputs = [tf.convert_to_tensor(tensor_of(next(given)) if x is None else x) for x in others]
                copies = {position: tf.Variable(inputs[position]) for position in variables}
                inputs = [copies[position].handle if position in copies else x for position, x in enumerate(inputs)]
                named = tf.nest.map_structure(_doubled, attributes) if is_wide else attributes
                results = [*by_kernel(lambda: private.execute(node.type, len(node.outputs), inputs, named))]
                results += copies.values()
                return [x if x.dtype in (tf.resource, tf.variant) else array_of(x) for x in results]

        results = self.xp.borrow(node.type, kernel, [x for x in values if isinstance(x, Value)])
        for variable, value in zip(variables.values(), results[len(node.outputs) :], strict=True):
            variable.value = value
        return results


def _require_honoured(node: Node) -> None:
    """Raise `Unimportable` for an unread attribute of a call, a loop or a TensorList op, which cannot be borrowed."""
    if ignored := node.ignored():
        raise Unimportable(f"{node.type} has the attribute {ignored[0]}, which its mapping does not know")


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _for_eager_ops(attribute: Any) -> Any:
    """Convert the shapes in an attribute. A graph holds them as protocol buffers, which an eager op does not take."""
    return tf.nest.map_structure(lambda x: tf.TensorShape(x) if hasattr(x, "unknown_rank") else x, attribute)


def _doubled(attribute: Any) -> Any:
    is_inexact = isinstance(attribute, tf.DType) and (attribute.is_floating or attribute.is_complex)
    return (tf.float64 if attribute.is_floating else tf.complex128) if is_inexact else attribute


def _each(names: str, handler: Callable[..., Sequence[Any]]) -> Mapping[str, Callable[..., Sequence[Any]]]:
    return dict.fromkeys(names.split(), handler)


_OWN = {
    "Const": Interpreter._constant,
    "XlaCallModule": exported.call_module,
    **_each(_UNCHANGED, lambda self, node, operands: operands),
    **_each("PartitionedCall StatefulPartitionedCall", lambda self, node, xs: self.call(node["f"].name, xs, node)),
    **_each("If StatelessIf", Interpreter._if),
    **_each("Case StatelessCase", Interpreter._case),
    **_each("While StatelessWhile", Interpreter._while),
    # FakeParam stands in one branch for a value that only the other branch's gradient needs.
    **_each("FakeParam", lambda self, node, operands: [None]),
    **_each("DisableCopyOnRead", lambda self, node, operands: []),
}
