"""Running functions under `tf.function(jit_compile=True)`, and without it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from jitconform import runtime
from jitconform.backends.protocol import Call, Flat, Survey, call_op, misplaced
from jitconform.backends.tf import graphs, private
from jitconform.backends.tf.missing import says_missing
from jitconform.backends.tf.perturbation import perturbable
from jitconform.model.arguments import named_leaves
from jitconform.model.case import Function
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError, SetupError
from jitconform.model.run import Perturbation, Phase, Raised, Returned, Run, Uncompiled, enter
from jitconform.ops.op import Op


def prepare(cpus: int) -> None:
    # A module that ran an op while it was imported has fixed the devices already.
    with suppress(RuntimeError):
        virtual = [tf.config.LogicalDeviceConfiguration()] * cpus
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], virtual)
    # XLA reads its flags at the first compile, and exits on one that it does not know.
    with private.eager_mode():
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))


def caching(cell: str) -> Any:
    return private.numbered_for(cell)


class Driver:
    module = tf
    compiles_eager_ops = False

    def __init__(self, device: str, tf32: bool = False) -> None:
        if not tf.config.list_physical_devices(device.upper()):
            raise SetupError(f"TensorFlow sees no {device.upper()}")
        self._platform, self._tf32 = device, tf32

    def compiled(self, call: Call) -> Run | Uncompiled:
        with self._running():
            phase = enter(Phase.TRACE)
            try:
                function, tensors = self._under_compiler(call), self._tensors(call)
                if reason := graphs.why_not_compiled(call.on(tensors, function.get_concrete_function)):
                    return Uncompiled(reason)
                # The first call both compiles and runs.
                phase = enter(Phase.COMPILE)
                result = call.on(tensors, function)
                if call.more is not None:
                    result = [result, *(call.on(list(map(tf.constant, arrays)), function) for arrays in call.more)]
                phase = enter(Phase.RUN)
                return self._misplaced(result) or self._returned(result)
            except Exception as error:
                return _raised(error, Phase.RUN if phase is Phase.COMPILE and self._compiles(call) else phase)

    def eager(self, call: Call) -> Run:
        with self._running(), self.eagerly():
            return self._run(lambda: call.on(self._tensors(call)))

    def perturbed(self, call: Call) -> Callable[[Perturbation], Run]:
        trace = cache(lambda: perturbable(lambda: call.on(self._tensors(call), self.inline(call.function)), self._tf32))

        def run(perturbation: Perturbation) -> Run:
            if perturbation.ideal:
                return Raised.of(NotImplementedError("eager kernels are not XLA's"), Phase.RUN)
            with self._running(), self.eagerly():
                return self._run(lambda: trace()(perturbation))

        return run

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        with self._running():
            concrete = call.on(self._tensors(call), self._under_compiler(call).get_concrete_function)
            reason = graphs.why_not_compiled(concrete)
            return reason or ("XLA made no HLO for it" if thorough and not self._compiles(call) else None)

    def survey(self, call: Call) -> Survey:
        with self._running():
            try:
                traced = self._flat(call).get_concrete_function(*self._tensors(call))
            except Exception:
                return Survey()
            return graphs.survey(traced)

    def inline(self, function: Function) -> Function:
        if _is_portable(function):
            return function
        return lambda *args, **kwargs: (_call if tf.executing_eagerly() else _converted())(function, args, kwargs)

    def jit(self, function: Function, **options: Any) -> Function:
        defaults = {"jit_compile": True, "autograph": not _is_portable(function)}
        compiled: Function = tf.function(function, **defaults | options)
        return compiled

    def vectorised(self, function: Function) -> Function:
        # Like tf.scan, it applies AutoGraph to its body.
        body = tf.autograph.experimental.do_not_convert(lambda row: function(*row))
        return lambda *batches: tf.vectorized_map(body, batches, warn=False)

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
        with tf.device(f"/{self._platform.upper()}:0"), self.at_precision():
            yield

    @contextmanager
    def at_precision(self) -> Iterator[None]:
        before = tf.config.experimental.tensor_float_32_execution_enabled()
        tf.config.experimental.enable_tensor_float_32_execution(self._tf32)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(before)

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

    def scan(self, step: Callable[[list[Any], list[Any]], list[Any]], init: list[Any], xs: list[Any]) -> Any:
        # tf.scan applies AutoGraph to its step whatever the function around it asks for.
        return tf.scan(tf.autograph.experimental.do_not_convert(step), xs, init)

    def cond(self, condition: Any, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any:
        return tf.cond(condition, lambda: if_true(operands), lambda: if_false(operands))

    def is_array(self, value: Any) -> bool:
        return bool(tf.is_tensor(value))

    def to_numpy(self, value: Any) -> Array:
        with private.eager_mode():
            return np.array(tf.convert_to_tensor(value).numpy())

    def assign(self, variable: Any, value: Array) -> None:
        with private.eager_mode():
            variable.assign(value)

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        leaves: dict[str, Any] = {}
        for path, leaf in named_leaves(nest).items():
            if isinstance(leaf, tf.RaggedTensor | tf.SparseTensor | tf.experimental.ExtensionType):
                leaves |= named_leaves(tf.nest.flatten(leaf, expand_composites=True), f"{path}.components")
            else:
                leaves[path] = tf.convert_to_tensor(leaf)
        return leaves

    @contextmanager
    def _running(self) -> Iterator[None]:
        with private.eager_mode(), private.own_seeds(), self.on_device(), runtime.isolated():
            yield

    def _run(self, thunk: Callable[[], Any]) -> Run:
        enter(Phase.RUN)
        try:
            return self._returned(thunk())
        except Exception as error:
            return _raised(error, Phase.RUN)

    def _misplaced(self, result: Any) -> Uncompiled | None:
        """Where TensorFlow cannot use the device that it was asked for, it takes the CPU without a word."""
        tensors = self.named_leaves(result).items()
        return misplaced({path: _platform_of(tensor) for path, tensor in tensors}, self._platform)

    def _returned(self, result: Any) -> Returned:
        runtime.raise_pending()
        return Returned({path: self.to_numpy(leaf) for path, leaf in self.named_leaves(result).items()})

    def _tensors(self, call: Call) -> list[Any]:
        return [tf.constant(array) for array in call.arguments.arrays]

    def _under_compiler(self, call: Call) -> Any:
        function = call.function
        if isinstance(function, tf.types.experimental.ConcreteFunction):
            raise CaseError("a concrete function cannot be run eagerly; pass the tf.function that it came from")
        if isinstance(function, tf.types.experimental.PolymorphicFunction):
            return function
        inlined = self.inline(function)
        arrays = call.arguments.arrays
        signature = [tf.TensorSpec([None] * a.ndim, a.dtype) for a in arrays] if call.unknown_shapes else None
        return tf.function(
            lambda *args, **kwargs: inlined(*args, **kwargs), signature, jit_compile=True, autograph=False
        )

    def _flat(self, call: Call, jit_compile: bool = False) -> Any:
        inlined = self.inline(call.function)
        return tf.function(lambda *tensors: call.on(tensors, inlined), jit_compile=jit_compile, autograph=False)

    def _compiles(self, call: Call) -> bool:
        try:
            ir = self._flat(call, jit_compile=True).experimental_get_compiler_ir(*self._tensors(call))
            return "HloModule" in ir(stage="optimized_hlo")
        except Exception:
            return False


def _platform_of(tensor: Any) -> str:
    # TensorFlow keeps int32 in the host's memory, whichever device computed it.
    device = tensor.device if tensor.dtype == tf.int32 else tensor.backing_device
    return str(tf.DeviceSpec.from_string(device).device_type).lower()


def _is_portable(function: Function) -> bool:
    """Portable functions hold no control flow on tensors, and AutoGraph would rewrite the harness."""
    return (getattr(function, "__module__", None) or "").startswith("jitconform.")


def _call(function: Function, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


@cache
def _converted() -> Any:
    """`_call` under AutoGraph, which converts the function that it calls just as `tf.function` would."""
    return tf.autograph.to_graph(_call)


def _dense(derivatives: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    """TensorFlow writes a zero derivative as None, and that of a gather as `IndexedSlices`."""
    return [tf.zeros_like(x) if d is None else tf.convert_to_tensor(d) for d, x in zip(derivatives, like, strict=True)]


def _conjugate(tensor: Any) -> Any:
    return tf.math.conj(tensor) if tensor.dtype.is_complex else tensor


def _raised(error: Exception, phase: Phase) -> Raised:
    if isinstance(error, CaseError):
        raise error
    return Raised.of(error, phase, missing_op=says_missing(str(error)))
