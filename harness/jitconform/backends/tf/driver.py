"""Running functions under `tf.function(jit_compile=True)`, and without it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from jitconform import runtime
from jitconform.backends import protocol
from jitconform.backends.gpus import is_rehearsal
from jitconform.backends.protocol import Call, Contenders, Flat, Survey, attempt, call_op, misplaced
from jitconform.backends.references import Reachable
from jitconform.backends.tf import absent_gpu, blockers, calls, graphs, places, private, replicas, resources, speed
from jitconform.backends.tf.draws import with_fixed_draws
from jitconform.backends.tf.importing.trace import TfTrace, has_custom_rules
from jitconform.model.arguments import Arguments
from jitconform.model.case import Function
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import NotApplicable, SetupError
from jitconform.model.findings import Blocker
from jitconform.model.nests import Container, named_leaves
from jitconform.model.plan import Plan
from jitconform.model.precision import FULL, TF32, Precision
from jitconform.model.run import Phase, Raised, Returned, Run, Uncompiled, enter
from jitconform.ops.op import Op
from jitconform.oracle.importing import Unimportable
from jitconform.program.namespace import ScanStep

T = TypeVar("T")


class TfDriver:
    module = tf
    compiles_eager_ops = False
    shards = 1
    inventory_title = "ops with an XLA kernel"

    def __init__(self, device: str, matmul: str | None = None) -> None:
        if not tf.config.list_physical_devices(calls.device_type(device)):
            raise SetupError(f"TensorFlow sees no {device.upper()}")
        self._platform, self._matmul = device, matmul
        self._device = f"/device:{calls.device_type(device)}:0"

    @staticmethod
    def prepare(cpus: int) -> None:
        # A module that ran an op while it was imported has fixed the devices already.
        with suppress(RuntimeError):
            virtual = [tf.config.LogicalDeviceConfiguration()] * cpus
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], virtual)
        # XLA reads its flags at the first compile, and exits on one that it does not know.
        _compile_something()

    @staticmethod
    def caching(cell: str) -> Any:
        return private.numbered_for(cell)

    @staticmethod
    def inventory() -> set[str]:
        # XLA's kernels are registered only once something has been compiled.
        _compile_something()
        return {kernel.op for kernel in private.kernels() if kernel.device_type == "XLA_CPU_JIT"}

    @staticmethod
    def unpack(value: Any) -> Container | None:
        return calls.unpack(value)

    @staticmethod
    def home_of(value: Any) -> str | None:
        # Some integer variables stay on the host, whatever their model's device.
        is_tied = issubclass(type(value), tf.Variable) and value.dtype.is_floating and value.device
        return calls.platform_of(value.device) if is_tied else None

    @staticmethod
    def devices(platform: str) -> Sequence[str]:
        return replicas.devices(platform)

    def compiled(self, call: Call) -> Run | Uncompiled:
        with self._running():
            return self._launch(call, lambda result: self._misplaced(result) or self._returned(result))

    def eager(self, call: Call) -> Run:
        # The stand-in for a GPU has only XLA's kernels.
        driver = TfDriver("cpu") if self._platform == "gpu" and is_rehearsal() else self
        with self.eagerly():
            return driver.as_written(call)

    def as_written(self, call: Call) -> Run:
        return self._run(lambda: call.on(self._tensors(call)))

    def compiled_with_draws(self, call: Call, trace: protocol.Trace) -> Run | Uncompiled:
        assert isinstance(trace, TfTrace)
        with private.eager_mode(), with_fixed_draws(trace.concrete, trace.draws) as function:
            run = self.compiled(Call(function, Arguments.of(call.arguments.arrays, {})))
        return Returned(dict(zip(trace.paths, run.arrays.values(), strict=True))) if isinstance(run, Returned) else run

    def with_numbers_traced(self, call: Call) -> None:
        """`tf.function` never traces a Python number."""

    def replicas(self, call: Call, plan: Plan) -> Sequence[Run | Uncompiled | None]:
        def arrays_of(result: Any) -> dict[str, Any]:
            runtime.raise_pending()
            return self.named_leaves(result)

        def run_on(device: str, share: Call) -> Any:
            with tf.device(device), runtime.isolated():
                return self._launch(replace(share, jit_compile=True), arrays_of, in_scope=True)

        with private.eager_mode(), private.own_seeds(), self._at_precision():
            return replicas.run(run_on, call, plan)

    def survey(self, call: Call) -> Survey:
        made = self._traced(call, calls.under_compiler(call))
        return Survey() if isinstance(made, Raised) else graphs.survey(made[0])

    def traced(self, call: Call, variables: Mapping[str, Any]) -> TfTrace:
        if isinstance(made := self._traced(call, calls.under_compiler(call)), Raised):
            raise Unimportable(f"tracing it raises {made}")
        return TfTrace(*made, variables, self.matmul_precision(), self._device)

    def traced_for_rules(self, call: Call) -> TfTrace | None:
        made = self._traced(call, calls.under_compiler(call))
        if isinstance(made, Raised) or not has_custom_rules(made[0].graph.as_graph_def()):
            return None
        # With every function inlined, the graph is not one that the user's functions keep.
        with self.eagerly():
            if isinstance(made := self._traced(call, self.inline(call.function)), Raised):
                raise Unimportable(f"tracing it raises {made}")
        return TfTrace(*made, {}, FULL, self._device)

    def eager_with_draws(self, call: Call, trace: protocol.Trace) -> Run:
        assert isinstance(trace, TfTrace)
        with trace.draws.watching():
            return self.eager(call)

    def trace_contents(self, call: Call) -> Sequence[object]:
        with self.eagerly():
            made = self._traced(call, self.inline(call.function))
        return [] if isinstance(made, Raised) else graphs.contents(made[0])

    def weights(self, call: Call, survey: Survey, found: Reachable) -> Mapping[str, Any]:
        return {
            n: v for n, v in survey.variables.items() if v.trainable and (v.dtype.is_floating or v.dtype.is_complex)
        }

    def open_axes(self, call: Call) -> Sequence[Sequence[int]]:
        with self._running():
            return calls.open_axes(call, self._tensors(call)) if calls.is_wrapped(call.function) else []

    def is_wrapped(self, function: Function) -> bool:
        return calls.is_wrapped(function)

    def updates_arguments(self, function: Function) -> bool:
        return False

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        with self._running():
            tensors = self._tensors(call)
            reason = calls.why_not_compiled(call, tensors)
            return reason or ("XLA made no HLO for it" if thorough and not calls.compiles(call, tensors) else None)

    def blockers(self, call: Call, survey: Survey, refusal: Raised | None) -> Sequence[Blocker]:
        if refusal and refusal.phase is Phase.TRACE:
            return [Blocker("the call", refusal.gist, place=place)] if (place := places.of_error(refusal)).file else []
        if not (refusal or survey.ops & blockers.SILENT_OPS):
            return []
        with self._running():
            return blockers.of_graph(self._concrete(call, calls.under_compiler(call))[0].graph, self._platform, refusal)

    @contextmanager
    def contenders(self, call: Call) -> Iterator[Contenders]:
        with self._running():
            yield speed.contenders(call, self._tensors(call), self.eagerly)

    def traces_without_xla(self, call: Call) -> bool:
        def trace() -> Any:
            function = getattr(call.function, "python_function", call.function)
            return calls.flat(replace(call, function=function)).get_concrete_function(*self._tensors(call))

        with self._running():
            return not isinstance(attempt(trace, calls.raised), Raised)

    def refusal_to_lower(self, call: Call, platform: str) -> Raised | None:
        raise NotImplementedError("TensorFlow lowers a function only for a device that it sees")

    def refusal_on_a_gpu(self, call: Call, card: str | None) -> Raised | None:
        def lower() -> None:
            enter(Phase.TRACE)
            concrete, _ = self._concrete(call, calls.under_compiler(call))
            enter(Phase.COMPILE)
            absent_gpu.lower(concrete, self._tensors(call))

        if not tf.test.is_built_with_cuda():
            raise NotApplicable("this build of TensorFlow has no GPU kernels; install tensorflow, not tensorflow-cpu")
        with self._running():
            return attempt(lower, calls.raised)

    def blockers_on_a_gpu(self, call: Call, card: str | None, refusal: Raised) -> Sequence[Blocker]:
        if refusal.phase is Phase.TRACE:
            return self.blockers(call, Survey(), refusal)
        with self._running():
            return blockers.of_graph(self._concrete(call, calls.under_compiler(call))[0].graph, "gpu", refusal)

    def why_undefined(self, plan: Plan) -> str | None:
        if plan.assignment.partitions == 1:
            return None
        return "TensorFlow compiles a function for one device: DTensor partitions it, but ignores jit_compile"

    def inline(self, function: Function) -> Function:
        return calls.inline(function)

    def jit(self, function: Function, **options: Any) -> Function:
        defaults = {"jit_compile": True, "autograph": not calls.is_portable(function)}
        compiled: Function = tf.function(function, **defaults | options)
        return compiled

    def vectorised(self, function: Function) -> Function:
        # Like tf.scan, it applies AutoGraph to its body.
        body = tf.autograph.experimental.do_not_convert(lambda row: function(*row))
        return lambda *batches: tf.vectorized_map(body, batches, warn=False)

    def sharded(self, function: Function, axis: int) -> Function:
        raise NotImplementedError("tf.function has XLA partition a program only for TPUs")

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        try:
            yield
        finally:
            tf.config.run_functions_eagerly(before)

    @contextmanager
    def on_device(self) -> Iterator[None]:
        with tf.device(self._device), self._at_precision():
            yield

    @contextmanager
    def _at_precision(self) -> Iterator[None]:
        before = tf.config.experimental.tensor_float_32_execution_enabled()
        tf.config.experimental.enable_tensor_float_32_execution(self.matmul_precision() == TF32)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(before)

    def matmul_precision(self) -> Precision:
        is_allowed = tf.config.experimental.tensor_float_32_execution_enabled()
        return TF32 if (self._matmul == "tf32" if self._matmul else is_allowed) else FULL

    def vjp(self, function: Flat, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(primals))
            results = function(list(primals))
        # TensorFlow's complex gradients are the conjugates of JAX's, whose convention the oracle has.
        gradients = _dense(tape.gradient(results, list(primals), list(map(_conjugate, cotangents))), primals)
        return list(map(_conjugate, gradients))

    def jvp(self, function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        with tf.autodiff.ForwardAccumulator(list(primals), list(tangents)) as accumulator:
            results = function(list(primals))
        return _dense(accumulator.jvp(results), results)

    def constant(self, value: Array) -> Any:
        return tf.constant(value)

    def describe(self, held: Any) -> tuple[tuple[int, ...], DType]:
        # Traced without sizes, an op's result may have no rank either.
        return tuple(held.shape or ()), np.dtype(held.dtype.as_numpy_dtype)

    def apply(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return call_op(op, "tf", tf, operands, options)

    def scan(self, step: ScanStep, init: list[Any], xs: list[Any]) -> Any:
        # tf.scan applies AutoGraph to its step whatever the function around it asks for.
        return tf.scan(tf.autograph.experimental.do_not_convert(step), xs, init)

    def cond(self, condition: Any, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any:
        return tf.cond(condition, lambda: if_true(operands), lambda: if_false(operands))

    def while_loop(self, condition: Callable[[list[Any]], Any], step: Flat, init: list[Any]) -> Any:
        return tf.while_loop(lambda *carry: condition(list(carry)), lambda *carry: step(list(carry)), init)

    def is_array(self, value: Any) -> bool:
        return bool(tf.is_tensor(value))

    def is_traced(self, value: Any) -> bool:
        return bool(tf.is_symbolic_tensor(value))

    def variable_identity(self, value: Any) -> int | None:
        return id(value.handle) if issubclass(type(value), tf.Variable | resources.HandleVariable) else None

    def is_unrestorable(self, value: Any) -> bool:
        return issubclass(type(value), resources.UNRESTORABLE)

    def to_numpy(self, value: Any) -> Array:
        with private.eager_mode():
            return np.array((value if type(value) is resources.HandleVariable else tf.convert_to_tensor(value)).numpy())

    def assign(self, variable: Any, value: Array) -> None:
        with private.eager_mode():
            variable.assign(value)

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        # A gradient that comes as slices is judged as the array that it stands for.
        leaves = named_leaves(nest, lambda value: None if isinstance(value, tf.IndexedSlices) else calls.unpack(value))
        return {path: tf.convert_to_tensor(leaf) for path, leaf in leaves.items()}

    @contextmanager
    def _running(self) -> Iterator[None]:
        with private.eager_mode(), private.own_seeds(), self.on_device(), runtime.isolated():
            yield

    def _launch(self, call: Call, finish: Callable[[Any], T], *, in_scope: bool = False) -> T | Raised | Uncompiled:
        """Compile and run the call, and `finish` its result. `in_scope` puts its arrays on the scope's device."""

        def tensors() -> list[Any]:
            return list(map(tf.constant, call.arguments.arrays)) if in_scope else self._tensors(call)

        def run() -> T | Uncompiled:
            enter(Phase.TRACE)
            function, given = calls.under_compiler(call), tensors()
            if reason := calls.why_not_compiled(call, given):
                return Uncompiled(reason)
            if self._matmul and function is call.function:
                # TensorFlow compiles the precision in, but its cache ignores it, so this call needs its own executable.
                function = calls.under_compiler(replace(call, jit_compile=True))
            enter(Phase.COMPILE)
            result = call.on(given, function)
            if call.more is not None:
                result = [result, *(call.on(list(map(tf.constant, arrays)), function) for arrays in call.more)]
            enter(Phase.RUN)
            return finish(result)

        ending = attempt(run, calls.raised)
        # The first call both compiles and runs.
        if isinstance(ending, Raised) and ending.phase is Phase.COMPILE and calls.compiles(call, tensors()):
            return replace(ending, phase=Phase.RUN)
        return ending

    def _traced(self, call: Call, function: Function) -> tuple[Any, list[str]] | Raised:
        with self._running():
            return attempt(lambda: self._concrete(call, function), calls.raised)

    def _concrete(self, call: Call, function: Function) -> tuple[Any, list[str]]:
        """A concrete function that calls `function` on the call's tensors and returns a list, and that list's paths."""
        paths: list[str] = []

        def flat(*tensors: Any) -> list[Any]:
            leaves = self.named_leaves(call.on(tensors, function))
            paths[:] = leaves
            return list(leaves.values())

        return tf.function(flat, autograph=False).get_concrete_function(
            *map(tf.TensorSpec.from_tensor, self._tensors(call))
        ), paths

    def _run(self, thunk: Callable[[], Any]) -> Run:
        enter(Phase.RUN)
        with self._running():
            return attempt(lambda: self._returned(thunk()), calls.raised)

    def _misplaced(self, result: Any) -> Uncompiled | None:
        """Where TensorFlow cannot use the device that it was asked for, it takes the CPU without a word."""
        tensors = self.named_leaves(result).items()
        return misplaced({path: calls.platform_of(calls.device_of(tensor)) for path, tensor in tensors}, self._platform)

    def _returned(self, result: Any) -> Returned:
        runtime.raise_pending()
        return Returned({path: self.to_numpy(leaf) for path, leaf in self.named_leaves(result).items()})

    def _tensors(self, call: Call) -> list[Any]:
        return calls.tensors_on(self._platform, call)


DRIVER: type[protocol.Driver] = TfDriver


def _compile_something() -> None:
    with private.eager_mode():
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))


def _dense(derivatives: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    """TensorFlow writes a zero derivative as None, and that of a gather as `IndexedSlices`."""
    return [tf.zeros_like(x) if d is None else tf.convert_to_tensor(d) for d, x in zip(derivatives, like, strict=True)]


def _conjugate(tensor: Any) -> Any:
    return tf.math.conj(tensor) if tensor.dtype.is_complex else tensor
