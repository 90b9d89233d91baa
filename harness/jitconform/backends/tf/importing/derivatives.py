"""Interpreting a graph as a `GradientTape` sees it, and collecting the gradient function of each op."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform.backends import compositions as c
from jitconform.backends.protocol import attempt
from jitconform.backends.references import is_a_keras_quantiser
from jitconform.backends.tf import private
from jitconform.backends.tf.importing.containers import Variable
from jitconform.backends.tf.importing.interpreter import Interpreter
from jitconform.backends.tf.importing.nodes import Node, Schedule
from jitconform.backends.tf.places import TENSORFLOW, line_of
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.place import Place, among
from jitconform.model.run import Raised
from jitconform.oracle.importing import Importer, Rule
from jitconform.oracle.noting import Site, Unimportable
from jitconform.program.namespace import Value

_SURROGATES = ("FakeQuant", "QuantizeAndDequantize")
"""The prefixes of the ops whose documented gradient is that of the identity."""


class TapeInterpreter(Interpreter):
    """An interpreter that treats variables as a tape does.

    No gradient passes through an assignment, and every read of a variable adds to that variable's gradient.
    """

    def node(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        if node.type.startswith(_SURROGATES):
            raise Unimportable(f"{node.type} has a surrogate gradient by design")
        custom = node.type == "IdentityN" and node.get("_gradient_op_type")
        if custom and (written := _written_at(custom)) and is_a_keras_quantiser(written.file):
            raise Unimportable("a quantised layer has a surrogate gradient by design")
        before = [(x, x.value) for x in operands if isinstance(x, Variable) and not _is_call(node.op)]
        results, stop = super().node(node, operands), self.xp.stop_gradient
        for variable, old in before:
            if variable.value is not old and _is_float(old):
                is_alike = old.shape == variable.value.shape
                variable.value = stop(variable.value) + (old - stop(old) if is_alike else 0)
        return results


class RuleFinder(TapeInterpreter):
    """An interpreter that records the derivative rule of each op, and keeps every value for that purpose.

    It adds ops to the graph, so the graph must not be shared with the user's functions.
    """

    def run(self, schedule: Schedule, values: dict[str, Any]) -> None:
        xp, outside = self.xp, self.xp.site
        assert xp.rules is not None
        for node in schedule.nodes:
            xp.site, operands = (*outside, node), [values[name] for name in node.inputs]
            values.update(zip(node.outputs, self.node(node, operands), strict=False))
            if not any(rule.site[-1] is node for rule in xp.rules) and (rule := self._rule(xp.site, values)):
                xp.rules.append(rule)
        xp.site = outside

    def _rule(self, site: Site, values: dict[str, Any]) -> Rule | None:
        op, custom = site[-1].op, site[-1].type == "IdentityN" and site[-1].get("_gradient_op_type")
        if custom:
            # The op outputs the function's results, which are used, and then its arguments. A graph that has been
            # differentiated returns them all, so being returned counts as a use only if no op consumes any.
            used = [n for n, x in enumerate(op.outputs) if x.consumers()]
            used = used or [n for n, x in enumerate(op.outputs) if any(x is y for y in op.graph.outputs)]
            count = max(used, default=0) + 1
            sources, outputs = list(op.inputs)[count:], list(op.inputs)[:count]
        elif op.op_def.is_stateful or _is_call(op):
            return None
        else:
            sources, outputs = list({x.name: x for x in op.inputs}.values()), op.outputs
        held: dict[str, Any] = {
            x.name: value.value if isinstance(value := values.get(x.name), Variable) else value
            for x in (*sources, *outputs)
        }
        sources = [x for x in sources if _is_float(held[x.name])]
        results = {n: x for n, x in enumerate(outputs) if _is_float(held[x.name]) and held[x.name].size}
        if not (sources and results):
            return None
        alone = _SingleOp(op, sources, results, values, self)
        written = _written_at(custom) if custom else None
        return Rule(
            site,
            [held[x.name] for x in sources],
            [held[x.name] for x in results.values()],
            lambda xp, floats: alone.computed(xp, floats, list(results.values())),
            alone.vjp,
            alone.jvp,
            (lambda position: alone.lines.get(position, written)) if written else None,
        )

    def like(self, xp: Importer) -> Interpreter:
        return TapeInterpreter(xp, self._library, self._draw, self._device)


class _SingleOp:
    """One op and its gradient function, to evaluate at other values of `sources`.

    `results` is keyed by output index.
    """

    def __init__(
        self, op: Any, sources: Sequence[Any], results: Mapping[int, Any], values: Mapping[str, Any], finder: RuleFinder
    ) -> None:
        self._op, self._sources, self._results, self._values, self._finder = op, sources, results, values, finder
        self.lines: dict[int, Place] = {}
        """The user's line that computes each source's gradient, keyed by the source's position."""

    def computed(self, xp: Importer, floats: Sequence[Value], wanted: Sequence[Any]) -> list[Any]:
        """Return the `wanted` tensors.

        Whatever depends on the sources is computed anew, and the rest keeps its value.
        """
        ops, pairs = self._op.graph.get_operations(), zip(self._sources, floats, strict=True)
        given = {x.name: Variable(value) if x.dtype == tf.resource else value for x, value in pairs}
        moved = set(given)
        for each in ops:
            if each.outputs and (each.outputs[0].name not in self._values or any(x.name in moved for x in each.inputs)):
                moved.update(x.name for x in each.outputs)
        again = [each for each in ops if any(x.name in moved and x.name not in given for x in each.outputs)]
        schedule = Schedule.of(again, wanted, given)
        for name in {*(n for node in schedule.nodes for n in node.inputs), *(x.name for x in wanted)} - moved:
            old = self._values[name]
            given[name] = xp.given(old.held.value, old.dtype) if isinstance(old, Value) else old
        self._finder.like(xp).run(schedule, given)
        return [given[x.name] for x in wanted]

    def vjp(self, xp: Importer, floats: Sequence[Value], cotangents: Sequence[Array]) -> list[Value]:
        gradients = self._in_graph(lambda: self._gradients([tf.constant(np.conj(g)) for g in cotangents]))
        self.lines = {n: line for n, g in enumerate(gradients) if g is not None and (line := line_of(g.op)).file}
        return [xp.conj(x) for x in self._dense(xp, floats, gradients, floats)]

    def jvp(self, xp: Importer, floats: Sequence[Value], tangents: Sequence[Array]) -> list[Value]:
        """Compute the JVP as TensorFlow does: differentiate the gradient function with respect to its cotangents."""

        def pushed() -> list[Any]:
            anywhere = [tf.ones_like(y) for y in self._results.values()]
            pairs = [(g, v) for g, v in zip(self._gradients(anywhere), tangents, strict=True) if g is not None]
            along = [tf.constant(v.astype(g.dtype.as_numpy_dtype)) for g, v in pairs]
            return list(tf.gradients([g for g, _ in pairs], anywhere, along)) if pairs else [None] * len(anywhere)

        like = [self._values[y.name] for y in self._results.values()]
        return self._dense(xp, floats, self._in_graph(pushed), like)

    def _gradients(self, cotangents: Sequence[Any]) -> list[Any]:
        op, incoming = self._op, dict(zip(self._results, cotangents, strict=True))
        function = private.gradient_function(op)
        if function is None:
            return [None] * len(self._sources)
        is_custom = op.type == "IdentityN"
        others = (None if is_custom or not y.dtype.is_floating else tf.zeros_like(y) for y in op.outputs)
        grads = function(op, *(incoming.get(n, other) for n, other in enumerate(others)))
        pairs = list(zip(op.inputs, grads if isinstance(grads, list | tuple) else [grads], strict=False))
        by_source = (
            [tf.convert_to_tensor(g) for x, g in pairs if x is source and g is not None] for source in self._sources
        )
        return [reduce(tf.add, terms) if terms else None for terms in by_source]

    def _in_graph(self, build: Callable[[], list[Any]]) -> list[Any]:
        with self._op.graph.as_default():
            if isinstance(tensors := attempt(build, Raised.of), Raised):
                raise Unimportable(f"differentiating it alone raises {tensors}")
            return [x if x is None else tf.convert_to_tensor(x) for x in tensors]

    def _dense(
        self, xp: Importer, floats: Sequence[Value], tensors: Sequence[Any], like: Sequence[Value]
    ) -> list[Value]:
        values = iter(self.computed(xp, floats, [x for x in tensors if x is not None]))
        return [
            c.filled(xp, y.shape, 0, y.dtype) if x is None else next(values) for x, y in zip(tensors, like, strict=True)
        ]


def _is_call(op: Any) -> bool:
    return any("func" in each.type for each in op.op_def.attr)


def _is_float(value: Any) -> bool:
    return isinstance(value, Value) and dtypes.is_inexact(value.dtype)


def _written_at(name: str) -> Place | None:
    """Return where a custom gradient is defined, or None for TensorFlow's own, such as that of `silu`."""
    code = getattr(private.custom_gradient(name), "__code__", None)
    return place if code and (place := among([(code.co_filename, code.co_firstlineno)], TENSORFLOW)).file else None
