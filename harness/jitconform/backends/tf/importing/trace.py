"""A concrete function as a trace that can be imported, with its variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import tensorflow as tf

from jitconform.backends.tf import private, resources
from jitconform.backends.tf.cuts import outline
from jitconform.backends.tf.draws import Draws
from jitconform.backends.tf.importing.containers import Variable
from jitconform.backends.tf.importing.derivatives import RuleFinder, TapeInterpreter
from jitconform.backends.tf.importing.interpreter import Interpreter, Library
from jitconform.backends.tf.places import TENSORFLOW
from jitconform.backends.tf.values import array_of
from jitconform.model import dtypes
from jitconform.model.place import Place
from jitconform.model.precision import Precision
from jitconform.oracle.importing import Importer
from jitconform.oracle.noting import Site
from jitconform.oracle.pieces.cuts import Outline
from jitconform.program.namespace import Value


@dataclass(frozen=True)
class TfTrace:
    concrete: Any
    """The concrete function, which takes the call's arrays and returns a list."""
    paths: Sequence[str]
    variables: Mapping[str, Any]
    precision: Precision
    """The matmul precision. A graph does not hold it: it is a process-wide setting that XLA reads as it compiles."""
    device: str
    weights: Sequence[Any] = ()
    """The variables whose values the trace takes as arguments, after the call's arrays."""
    draws: Draws = field(default_factory=Draws)

    @property
    def has_fixed_draws(self) -> bool:
        return bool(self.draws.arrays)

    @property
    def draws_as_eagerly(self) -> bool:
        return self.draws.match_eager_run

    def __call__(self, xp: Importer, arrays: Sequence[Value]) -> tuple[dict[str, Any], dict[str, Any]]:
        kind = RuleFinder if xp.rules is not None else TapeInterpreter if xp.is_differenced else Interpreter
        interpreter, count = kind(xp, self.library, self.draws.start(), self.device), len(arrays) - len(self.weights)
        given, arrays = {id(v.handle): x for v, x in zip(self.weights, arrays[count:], strict=True)}, arrays[:count]
        cells = {
            id(v.handle): Variable(given[id(v.handle)] if id(v.handle) in given else _given(xp, _value(v)))
            for v in resources.variables_of(self.concrete)
        }
        captured = [cells.get(id(x)) or interpreter.imported(_value(x)) for x in self.concrete.captured_inputs]
        with xp.at_precision(self.precision):
            results = dict(zip(self.paths, interpreter.call("", [*arrays, *captured]), strict=False))
        return results, {
            name: cells[id(v.handle)].value if id(v.handle) in cells else _given(xp, _value(v))
            for name, v in self.variables.items()
        }

    @cached_property
    def outline(self) -> Outline:
        return outline(self.library)

    def describe(self, site: Site) -> tuple[str, Place]:
        return site[-1].type, self.library.place_of(site)

    def functions_at(self, site: Site) -> Sequence[str]:
        frames = self.library.places.forward_op(site[-1].op).traceback or ()
        return [frame.name for frame in frames if frame.filename.startswith(TENSORFLOW)]

    @cached_property
    def library(self) -> Library:
        return Library(self.concrete.graph)


def _given(xp: Importer, value: Any) -> Any:
    return value if dtypes.kind(value.dtype) == "string" else xp.given(value)


def _value(tensor: Any) -> Any:
    with private.eager_mode():
        return tensor if tensor.dtype in (tf.resource, tf.variant) else array_of(tensor)
