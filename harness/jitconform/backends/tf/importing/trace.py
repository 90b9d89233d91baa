"""A concrete function as a trace that can be imported, with its variables and its custom gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends import compositions as c
from jitconform.backends.protocol import attempt
from jitconform.backends.tf import private, resources
from jitconform.backends.tf.cuts import outline
from jitconform.backends.tf.draws import Draws
from jitconform.backends.tf.importing.containers import Variable
from jitconform.backends.tf.importing.follower import Follower, Library
from jitconform.backends.tf.importing.nodes import Node, Schedule
from jitconform.backends.tf.places import TENSORFLOW, line_of
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.place import Place, among
from jitconform.model.precision import Precision
from jitconform.model.run import Raised
from jitconform.oracle.importing import CustomRule, Importer
from jitconform.oracle.noting import Site, Unimportable
from jitconform.oracle.pieces.cuts import Outline
from jitconform.program.namespace import Value


@dataclass(frozen=True)
class TfTrace:
    concrete: Any
    """It takes the call's arrays, and returns a list."""
    paths: Sequence[str]
    variables: Mapping[str, Any]
    precision: Precision
    """A graph does not hold this. It is a switch of the process, which XLA reads as it compiles."""
    device: str
    draws: Draws = field(default_factory=Draws)

    @property
    def has_fixed_draws(self) -> bool:
        return bool(self.draws.arrays)

    @property
    def draws_as_eagerly(self) -> bool:
        return self.draws.are_eagers

    def __call__(self, xp: Importer, arrays: Sequence[Value]) -> tuple[dict[str, Any], dict[str, Any]]:
        follower = (Follower if xp.custom_rules is None else _RuleFinder)(
            xp, self.library, self.draws.start(), self.device
        )
        cells = {id(v.handle): Variable(_given(xp, _value(v))) for v in resources.variables_of(self.concrete)}
        captured = [cells.get(id(x)) or follower.imported(_value(x)) for x in self.concrete.captured_inputs]
        with xp.at_precision(self.precision):
            results = dict(zip(self.paths, follower.call("", [*arrays, *captured]), strict=False))
        return results, {
            name: cells[id(v.handle)].value if id(v.handle) in cells else _given(xp, _value(v))
            for name, v in self.variables.items()
        }

    @cached_property
    def outline(self) -> Outline:
        return outline(self.library)

    def describe(self, site: Site) -> tuple[str, Place]:
        return site[-1].type, self.library.place_of(site)

    @cached_property
    def library(self) -> Library:
        return Library(self.concrete.graph)


def has_custom_rules(graph: Any) -> bool:
    """Whether a GraphDef has a custom gradient that is not TensorFlow's own, as that of `silu` is."""
    nodes = (node for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes)
    names = {node.attr["_gradient_op_type"].s.decode() for node in nodes if "_gradient_op_type" in node.attr}
    return any(map(_rule_place, names))


def _rule_place(name: str) -> Place | None:
    code = getattr(private.custom_gradient(name), "__code__", None)
    return place if code and (place := among([(code.co_filename, code.co_firstlineno)], TENSORFLOW)).file else None


def _given(xp: Importer, value: Any) -> Any:
    return value if dtypes.kind(value.dtype) == "string" else xp.given(value)


def _value(tensor: Any) -> Any:
    with private.eager_mode():
        return tensor if tensor.dtype in (tf.resource, tf.variant) else np.asarray(tensor.numpy())


class _RuleFinder(Follower):
    """Notes each custom gradient, for which it keeps every value. It adds ops to the graph, which must be its own."""

    _values: dict[str, Any]

    def run(self, schedule: Schedule, values: dict[str, Any]) -> None:
        for node in schedule.nodes:
            operands = [values[name] for name in node.inputs]
            values.update(zip(node.outputs, self.node(node, operands), strict=False))
            place = node.type == "IdentityN" and _rule_place(node.get("_gradient_op_type", ""))
            if place and self.xp.custom_rules is not None and not any(r.site is node for r in self.xp.custom_rules):
                self.xp.custom_rules.append(self._rule(node.op, place, dict(values), node))

    def _rule(self, op: Any, place: Place, values: dict[str, Any], site: Node) -> CustomRule:
        """The op hands on the function's results, which are the tensors that are used, and then its arguments."""
        used = [n for n, x in enumerate(op.outputs) if x.consumers() or any(x is y for y in op.graph.outputs)]
        count, known = max(used, default=0) + 1, self.xp.known

        def is_float(tensor: Any) -> bool:
            value = values[tensor.name]
            return dtypes.is_inexact(value.value.dtype if isinstance(value, Variable) else value.dtype)

        sources = [x for x in list(op.inputs)[count:] if is_float(x)]
        results = [n for n in range(count) if is_float(op.inputs[n])]

        def computed(xp: Importer, floats: Sequence[Value], wanted: Sequence[Any]) -> list[Any]:
            """What depends on the sources is computed anew. The rest has the value that it had."""
            follower, ops = Follower(xp, self._library, self._draw, self._device), op.graph.get_operations()
            pairs = zip(sources, floats, strict=True)
            given = {x.name: Variable(value) if x.dtype == tf.resource else value for x, value in pairs}
            moved = set(given)
            for each in ops:
                if each.outputs and (each.outputs[0].name not in values or any(x.name in moved for x in each.inputs)):
                    moved.update(x.name for x in each.outputs)
            again = [each for each in ops if any(x.name in moved and x.name not in given for x in each.outputs)]
            schedule = Schedule.of(again, wanted, given)
            for name in {*(n for node in schedule.nodes for n in node.inputs), *(x.name for x in wanted)} - moved:
                old = values[name]
                given[name] = xp.asarray(known(old)) if isinstance(old, Value) else old
            follower.run(schedule, given)
            return [given[x.name] for x in wanted]

        def backward(xp: Importer, floats: Sequence[Value], cotangents: Sequence[Array]) -> list[tuple[Any, Place]]:
            with op.graph.as_default():
                incoming: list[Any] = [None] * len(op.outputs)
                for n, cotangent in zip(results, cotangents, strict=True):
                    incoming[n] = tf.constant(np.conj(cotangent))
                gradients = attempt(lambda: private.gradient_function(op)(op, *incoming), Raised.of)
                if isinstance(gradients, Raised):
                    raise Unimportable(f"its rule raises {gradients} on its own")
                made = dict(zip((x.name for x in op.inputs), gradients, strict=False))
                dense = {x.name: tf.convert_to_tensor(made[x.name]) for x in sources if made.get(x.name) is not None}
            found = dict(zip(dense, computed(xp, floats, list(dense.values())), strict=True))
            return [
                (xp.conj(found[x.name]), _line(dense[x.name].op, place))
                if x.name in found
                else (c.filled(xp, value.shape, 0, value.dtype), place)
                for x, value in zip(sources, floats, strict=True)
            ]

        return CustomRule(
            site,
            [x.value if isinstance(x := values[each.name], Variable) else x for each in sources],
            [values[op.inputs[n].name] for n in results],
            lambda xp, floats: computed(xp, floats, [op.inputs[n] for n in results]),
            backward,
        )


def _line(op: Any, otherwise: Place) -> Place:
    return place if (place := line_of(op)).file else otherwise
