"""Recording the calls of `tf.function`s, including the steps that Keras's `fit`, `evaluate` and `predict` make."""

import re
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from jitconform import backends
from jitconform.backends import intercepting
from jitconform.backends.intercepting import Listener, RecordedCall
from jitconform.backends.tf import graphs, private, resources
from jitconform.model.arguments import Arguments
from jitconform.model.case import InterceptedCase
from jitconform.model.errors import NotApplicable
from jitconform.model.run import Returned

_FEEDING = re.compile("multi_step_on_(iterator|data)|one_step_on_data_distributed|(train|test|predict)_function")
"""The names of Keras's uncompiled feeding functions, which only take batches from an iterator and call the step."""
_KERAS = ("keras", "tf_keras")
_BODY = re.compile(r"(\w+_)?(while_body|cond_true|cond_false)_\d+")
_HANDLES = (tf.resource, tf.variant)


@dataclass
class _Function:
    is_compiled: bool
    seen: set[Hashable] = field(default_factory=set)


def install(listener: Listener) -> Callable[[], None]:
    """Report the calls of traced functions to `listener`. Return a function that stops the reports."""
    known: WeakKeyDictionary[Any, _Function] = WeakKeyDictionary()

    def wrapper(concrete: Any, inputs: Sequence[Any], call: Callable[..., Any]) -> Any:
        __tracebackhide__ = True
        if intercepting.is_paused():
            return call(*inputs)
        function = known.get(concrete) or known.setdefault(concrete, _Function(graphs.must_compile(concrete)))
        if not (function.is_compiled or (listener.plain_too and not _is_plumbing(concrete.graph.name))):
            return call(*inputs)
        intercepted = _Call(listener, concrete, function, call, inputs)
        if tf.executing_eagerly():
            return intercepted.now()
        around = list(_graphs_around())
        functions = [graph.name for graph in around if not _BODY.fullmatch(graph.name)]
        is_fed_by_keras = bool(functions) and _feeding_functions().issuperset(functions)
        return intercepted.in_the_graph() if is_fed_by_keras else intercepted.unrecorded(around)

    return private.around_calls(wrapper)


def _callers() -> Iterator[tuple[str, str]]:
    """Yield the package and the function of each frame on the stack, the innermost first."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        yield str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name


def _feeding_functions() -> set[str]:
    """Return the names of Keras's feeding functions on the stack, except any that a user's function there shares."""
    callers = [(package, name) for package, name in _callers() if _FEEDING.fullmatch(name.removeprefix("tf__"))]
    users = {name.removeprefix("tf__") for package, name in callers if package not in _KERAS}
    return {name.removeprefix("tf__") for _, name in callers} - users


def _is_plumbing(name: str) -> bool:
    """Return whether an uncompiled function of this name is one that Keras or TensorFlow made, and is now calling."""
    if name == "initialize_variables":
        return ("tensorflow", "_initialize_uninitialized_variables") in _callers()
    outside = (package for package, _ in _callers() if package not in ("jitconform", "tensorflow"))
    return bool(_FEEDING.fullmatch(name)) and next(outside, None) in _KERAS


def _graphs_around() -> Iterator[Any]:
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        yield graph
        graph = graph.outer_graph


@dataclass
class _Call:
    listener: Listener
    concrete: Any
    function: _Function
    call: Callable[..., Any]
    inputs: Sequence[Any]
    allows_tf32: bool = field(default_factory=tf.config.experimental.tensor_float_32_execution_enabled)

    def now(self) -> Any:
        __tracebackhide__ = True
        if not (recorded := self._offer_to_listener(self._arrays)):
            return self.call(*self.inputs)
        if tf.distribute.has_strategy():
            recorded.left_out = "it was called under a distribution strategy"
            return self.call(*self.inputs)
        before = self._state()
        result = self.call(*self.inputs)
        recorded.replay = partial(self._replayed, recorded, self._arrays, before, _copied(result), self._state())
        return result

    def in_the_graph(self) -> Any:
        """Add the call to the graph, followed by an op that records it whenever the graph runs."""
        if tf.distribute.has_strategy():
            return self.unrecorded([])
        before = self._state()
        result = self.call(*self.inputs)
        nest = (self._arrays, before, result, self._state())
        flat = tf.nest.flatten(nest, expand_composites=True)

        def record(*tensors: Any) -> None:
            rest = iter(tensors)
            values = [next(rest) if tf.is_tensor(each) else each for each in flat]
            arrays, *others = tf.nest.pack_sequence_as(nest, values, expand_composites=True)
            if recorded := self._offer_to_listener(arrays):
                recorded.replay = partial(self._replayed, recorded, arrays, *others)

        tf.py_function(record, list(filter(tf.is_tensor, flat)), [])
        return result

    def unrecorded(self, around: Sequence[Any]) -> Any:
        """Make the call without recording it. Report it as left out, unless an enclosing function is itself judged."""
        __tracebackhide__ = True
        is_covered = around and (self.listener.plain_too or private.is_traced_for_xla(around[0]))
        if not is_covered and (recorded := self._offer_to_listener(None)):
            recorded.left_out = intercepting.UNDER_A_TRACE
        return self.call(*self.inputs)

    @property
    def _arrays(self) -> list[Any]:
        return list(filter(_is_array, self.inputs))

    @cached_property
    def _variables(self) -> list[Any]:
        """Keep the call's variables alive. A trace holds them weakly, and the test may drop them before the judging."""
        return [*resources.variables_of(self.concrete), *(x for x in self.inputs if isinstance(x, tf.Variable))]

    def _state(self) -> list[Any]:
        """Read the variables.

        The values stay fixed, since TensorFlow copies a buffer that was read before writing to it.
        """
        return [tf.raw_ops.ReadVariableOp(resource=each.handle, dtype=each.dtype) for each in self._variables]

    def _offer_to_listener(self, arrays: Sequence[Any] | None) -> RecordedCall | None:
        recorded = RecordedCall(
            "tf", re.sub(r"_\d+$", "", self.concrete.graph.name).strip("<>"), self.function.is_compiled
        )
        shapes = None if arrays is None else tuple(tuple(x.shape) for x in arrays)
        sized = () if arrays is None else (*arrays, *self.concrete.variables)
        size = sum(x.shape.num_elements() or 0 for x in sized)
        return recorded if self.listener.wants(recorded, self.concrete, shapes, size, self.function.seen) else None

    @contextmanager
    def _replayed(
        self, recorded: RecordedCall, arrays: Sequence[Any], before: Sequence[Any], result: Any, after: Sequence[Any]
    ) -> Iterator[InterceptedCase]:
        if any(tf.is_symbolic_tensor(each) and not _is_array(each) for each in self.inputs):
            raise NotApplicable(intercepting.UNDER_A_TRACE)
        on_gpu = any("GPU" in x.device for x in tf.nest.flatten(result, expand_composites=True) if tf.is_tensor(x))
        driver, variables = backends.driver("tf", device := "gpu" if on_gpu else "cpu"), self._variables

        def function(*tensors: Any) -> Any:
            rest = iter(tensors)
            return self.call(*(next(rest) if _is_array(each) else each for each in self.inputs))

        def run(named: Mapping[str, Any]) -> Returned:
            final = {id(each.handle): driver.to_numpy(value) for each, value in zip(variables, after, strict=True)}
            results = {path: driver.to_numpy(leaf) for path, leaf in driver.named_leaves(result).items()}
            pairs = ((name, final[id(each.handle)], driver.to_numpy(each)) for name, each in named.items())
            return Returned(results, {name: new for name, new, old in pairs if new.tobytes() != old.tobytes()})

        names = [x.op.name for x, each in zip(self.concrete.inputs, self.inputs, strict=False) if _is_array(each)]
        arguments = Arguments.of([np.array(x.numpy()) for x in arrays], {}, names)
        graph = re.sub(rb"_\d+", b"", self.concrete.graph.as_graph_def().SerializeToString(deterministic=True))
        text = f"{recorded.name} {[x.shape for x in arrays]} {self.function.is_compiled}".encode()
        captured = [x.numpy().tobytes() for x in self.concrete.captured_inputs if x.dtype.is_numeric]
        fields = {
            "run": run if self.function.is_compiled else None,
            "matmul": "tf32" if self.allows_tf32 else "highest",
        }
        with _holding(variables, before, self._state()):
            identity = sha256(b"".join([text, graph, *captured])).hexdigest()
            yield intercepting.case_of(recorded, function, arguments, device, identity=identity, **fields)


def _is_array(value: Any) -> bool:
    return not isinstance(value, tf.Variable) and value.dtype not in _HANDLES


def _copied(result: Any) -> Any:
    """Copy the lists and dicts of a result, which the test may change. The tensors in them never change."""
    return tf.nest.map_structure(lambda leaf: leaf, result)


@contextmanager
def _holding(variables: Sequence[Any], values: Sequence[Any], now: Sequence[Any]) -> Iterator[None]:
    try:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        yield
    finally:
        for variable, value in zip(variables, now, strict=True):
            variable.assign(value)
