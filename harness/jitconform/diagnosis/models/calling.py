"""The start of a model's script: it loads the model, and makes a trial's call as a function of arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitconform.checks.trial import Trial
from jitconform.diagnosis.scripts.printing import block
from jitconform.diagnosis.scripts.writer import Code, Unwritable, Writer
from jitconform.model import dtypes
from jitconform.model.nests import Container

_VARIABLES = """\
traced = tf.function(function).get_concrete_function(*arrays)
by_handle = {id(each.handle): each for each in traced.variables}
variables = [by_handle[id(each)] for each in traced.captured_inputs if id(each) in by_handle]"""
_TF_GRADIENT = """\
sources = [*(arrays[at] for at in moved), *weights]
with tf.GradientTape() as tape:
    tape.watch(sources)
    results = outputs(*arrays)
found = tape.gradient(results, sources, list(map(tf.constant, COTANGENTS)), unconnected_gradients="zero")
return [tf.convert_to_tensor(each) for each in found]"""
_JAX_GRADIENT = """\
def of_sources(sources):
    given = dict(zip(moved, sources))
    return outputs(*(given.get(at, each) for at, each in enumerate(arrays)))

return jax.vjp(of_sources, [arrays[at] for at in moved])[1](COTANGENTS)[0]"""
_TF_STEP = """\
logs = {call}
return {{"logs": dict(logs), "state": [tf.convert_to_tensor(each.value) for each in state]}}"""
_JAX_STEP = """\
groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables, model.metrics_variables
given = dict(zip(map(id, state), arrays[len(INPUTS) :]))
before = tuple([given.get(id(each), each.value) for each in group] for group in groups)
logs, after = model.train_step(before, {data})
new = {{id(each): value for group, values in zip(groups, after) for each, value in zip(group, values)}}
return {{"logs": dict(logs), "state": [new.get(id(each), each.value) for each in state]}}"""


@dataclass(frozen=True)
class Loading:
    """How a script gets a model, in lines of Python."""

    statements: Sequence[str]
    """The statements that assign `model`."""
    call: str
    """The expression that calls the model, with `{}` for the arguments."""
    is_keras: bool = False
    is_training: bool = False
    weights: Sequence[str] | None = None
    """The names of the weights of a Keras model under JAX, which takes them as arguments. None for any other model.

    In training, the names of the optimizer's variables follow.
    """
    open_axes: Sequence[Sequence[int]] = ()
    """The axes of each input array whose size the model's signature leaves unknown."""
    restoring: Sequence[str] = ()
    """Statements that give a Keras model, once it is built, the weights that it was checked with."""


@dataclass
class Caller:
    """Writes the script's `prepared()`, which returns the `function` to compile, its `arrays` and TF's `variables`."""

    trial: Trial
    loading: Loading
    writer: Writer
    frameworks: Sequence[str]
    """The frameworks that the script uses: both, if it compares Keras's backends."""
    inputs: list[Any] = field(init=False)

    def __post_init__(self) -> None:
        pairs = zip(self.trial.arguments.slots, self.trial.arguments.arrays, strict=True)
        self.inputs = [array for slot, array in pairs if self.loading.weights is None or slot.position[0] == 0]

    @property
    def constants(self) -> Iterator[str]:
        yield f"INPUTS = {self.writer.write(self.inputs)}"
        if self.trial.cell.mode:
            cotangents = self.trial.derivative.arguments.arrays[len(self.trial.arguments.arrays) :]
            yield f"COTANGENTS = {self.writer.write(cotangents)}"

    @property
    def prepared(self) -> str:
        loading, is_pure = self.loading, self.loading.weights is not None
        lines = ['"""Load the model, so that each run starts from the same state."""', *loading.statements]
        lines += [*self._building, *loading.restoring]
        if is_pure:
            state = "[*model.weights, *model.optimizer.variables]" if loading.is_training else "model.weights"
            lines += [f"state = {state}", "given = [*INPUTS, *map(keras.ops.convert_to_numpy, state)]"]
        convert = "keras.ops.convert_to_tensor" if is_pure else self.writer.dialect.tensor.partition("(")[0]
        lines.append(f"arrays = [{convert}(each) for each in {'given' if is_pure else 'INPUTS'}]")
        lines += ["", block("def function(*arrays)", self._body), ""]
        has_variables = self.frameworks == ["tf"] and self.trial.function.trace_info.variables
        lines.append(_VARIABLES if has_variables else "variables = []")
        if not self.trial.cell.mode:
            return block("def prepared()", [*lines, "return function, arrays, variables"])
        return block("def prepared()", [*lines, *self._derivative])

    def array_at(self, path: str) -> str | None:
        """Return an expression in `result` and `variables` for one of the trial's results. None if there is none."""
        trial, names = self.trial, self.loading.weights
        if trial.cell.mode:
            order = [f"gradient for {each}" for each in self._sources]
            return f"result[{order.index(path)}]" if path in order else None
        if (variable := self._variables.get(path)) is not None:
            return f"variables[{variable}]"
        if names and (state := [f"result['state'][{name!r}]" for name in names]) and path in state:
            return f"result['state'][{state.index(path)}]"
        return _outside_containers(path) if path.startswith("result") else None

    @property
    def _variables(self) -> dict[str, int]:
        """Map each TensorFlow variable's path in a result to its position. Variables are in the order of their use."""
        return {f"variable {name!r}": at for at, name in enumerate(self.trial.function.trace_info.variables)}

    @property
    def _moved(self) -> dict[int, str]:
        """Map the position among the script's arrays to the path, for each array that a gradient is taken for."""
        slots, count = self.trial.arguments.slots, len(self.inputs)
        weights = {f"[{name!r}]": count + at for at, name in enumerate(self.loading.weights or ())}
        positions = self.trial.derivative.positions
        return {at if at < count else weights[slots[at].position[1]]: slots[at].path for at in positions}

    @property
    def _sources(self) -> list[str]:
        return [*self._moved.values(), *(f"variable {name!r}" for name in self.trial.weights)]

    @property
    def _building(self) -> Iterator[str]:
        """Statements that make a Keras model's variables, which a compiled call cannot."""
        if not (self.loading.restoring or self.loading.is_training):
            return
        data = self._arguments("INPUTS")[0][0]
        has_labels = self.loading.is_training and isinstance(data, tuple) and len(data) == 2
        x = self.writer.write(data[0] if has_labels else data)
        if self.loading.restoring:
            yield block("if not model.built", [f"model({x})"])
        if has_labels and "jax" in self.frameworks:
            yield f"batch = keras.tree.map_structure(keras.ops.convert_to_tensor, {self.writer.write(data)})"
            yield "batch = *batch, model(batch[0])"
            yield from ("model.compute_loss(*batch)", "model.compute_metrics(*batch)", "model.reset_metrics()")
        if self.loading.is_training:
            yield block("if not model.optimizer.built", ["model.optimizer.build(model.trainable_variables)"])

    def _arguments(self, name: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the call's args and kwargs, with each array replaced by the code `name[i]`."""
        arguments = self.trial.arguments
        return arguments.rebuild([Code(f"{name}[{at}]") for at in range(len(arguments.arrays))], self._packed)

    @property
    def _body(self) -> list[str]:
        args, kwargs = self._arguments("arrays")
        if self.loading.weights is None:
            return [f"return {self.loading.call.format(self.writer.arguments(args, kwargs))}"]
        call = self.loading.call.format(data := self.writer.write(args[0]))
        if self.loading.is_training:
            return self._for_each_backend(_TF_STEP.format(call=call), _JAX_STEP.format(data=data))
        return [block("with keras.StatelessScope(list(zip(state, arrays[len(INPUTS) :])))", [f"return {call}"])]

    @property
    def _derivative(self) -> list[str]:
        if self.trial.cell.mode != "reverse":
            raise Unwritable("a model's script takes only a first derivative, in reverse mode")
        if any(dtypes.kind(each.dtype) == "complex" for each in self.trial.derivative.arguments.arrays):
            raise Unwritable("a model's script takes no complex derivative")
        outputs = ", ".join(map(_outside_containers, self.trial.derivative.outputs))
        weights = [self._variables[f"variable {name!r}"] for name in self.trial.weights]
        return [
            f"moved, weights = {list(self._moved)}, [variables[at] for at in {weights}]",
            "",
            block("def outputs(*arrays)", ["result = function(*arrays)", f"return [{outputs}]"]),
            "",
            block("def gradient(*arrays)", self._for_each_backend(_TF_GRADIENT, _JAX_GRADIENT)),
            "",
            "gradient.outputs, gradient.moved = outputs, moved",
            "return gradient, arrays, weights",
        ]

    def _for_each_backend(self, tf: str, jax: str) -> list[str]:
        if len(self.frameworks) == 1:
            return [tf if self.frameworks == ["tf"] else jax]
        return [block('if keras.backend.backend() == "tensorflow"', [tf]), "", jax]

    def _packed(self, container: Container, children: Sequence[Any]) -> Code:
        if list(container.children) != [".components[0]", ".components[1]"]:
            raise Unwritable("of a framework's own containers, only a ragged tensor can be written as code")
        return Code(f"tf.RaggedTensor.from_row_splits({self.writer.arguments(children, {})}, validate=False)")


def _outside_containers(path: str) -> str:
    """Return an expression for `path`. No attribute holds a composite tensor's components, so it is flattened."""
    nest, is_composite, index = path.partition(".components")
    return f"tf.nest.flatten({nest}, expand_composites=True){index}" if is_composite else path
