"""Running functions under `tf.function(jit_compile=True)`, and without it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import tensorflow as tf

from jitconform import runtime
from jitconform.backends import protocol
from jitconform.backends.gpus import is_rehearsal
from jitconform.backends.protocol import Call, attempt, misplaced
from jitconform.backends.tf import calls, private, replicas
from jitconform.backends.tf.cuts import GraphWithCuts
from jitconform.backends.tf.draws import with_fixed_draws
from jitconform.backends.tf.hidden_errors import hidden_error
from jitconform.backends.tf.importing.trace import TfTrace
from jitconform.backends.tf.inspector import TfInspector
from jitconform.backends.tf.machine import TfMachine
from jitconform.backends.tf.tracer import TfTracer
from jitconform.backends.tf.values import TfValues
from jitconform.model.arguments import Arguments
from jitconform.model.case import Function
from jitconform.model.errors import SetupError
from jitconform.model.nests import Container
from jitconform.model.plan import Plan
from jitconform.model.precision import FULL, TF32, Precision
from jitconform.model.run import Phase, Raised, Returned, Run, Uncompiled, enter
from jitconform.oracle.pieces.cuts import Cuts

T = TypeVar("T")
_LOG_SIZE = 2**23
"""The number of values in the log of cuts. If a function's loops need more, it is compiled again with a larger log."""


class TfDriver(TfMachine, TfValues):
    module = tf
    compiles_eager_ops = False
    shards = 1
    inventory_title = "ops with an XLA kernel"

    def __init__(self, device: str, matmul: str | None = None) -> None:
        if not tf.config.list_physical_devices(calls.device_type(device)):
            raise SetupError(f"TensorFlow sees no {device.upper()}")
        self.platform, self._matmul = device, matmul
        self.tracer, self.inspector = TfTracer(self), TfInspector(self)
        self.device = f"/device:{calls.device_type(device)}:0"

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
        with self.running():
            return self._launch(call, lambda result: self._misplaced(result) or self._returned(result))

    def eager(self, call: Call) -> Run:
        run = self._by_eager_kernels(call)
        if not (call.native and isinstance(run, Raised) and run.missing_op):
            return run
        traced = self.tracer.attempted(call, calls.under_compiler(call))
        return (not isinstance(traced, Raised) and hidden_error(traced[0], call.arguments.arrays)) or run

    def as_written(self, call: Call) -> Run:
        return self._run(lambda: call.on(self.tensors(call)))

    def compiled_with_draws(self, call: Call, trace: protocol.Trace) -> Run | Uncompiled:
        assert isinstance(trace, TfTrace)
        with private.eager_mode(), with_fixed_draws(trace.concrete, trace.draws) as function:
            run = self.compiled(Call(function, Arguments.of(call.arguments.arrays, {})))
        return Returned(dict(zip(trace.paths, run.arrays.values(), strict=True))) if isinstance(run, Returned) else run

    def compiled_with_cuts(self, call: Call, trace: protocol.Trace, cuts: Cuts) -> Run | Uncompiled:
        assert isinstance(trace, TfTrace)
        with private.eager_mode():
            graph, log_size = GraphWithCuts(trace.concrete, trace.library, cuts), _LOG_SIZE
        variables = [(each, self.to_numpy(each)) for each in trace.variables.values()] if graph.is_logging else []
        with private.eager_mode(), private.registered(graph.functions):
            while True:
                function = tf.function(partial(graph.call, log_size), jit_compile=True, autograph=False)
                if not isinstance(
                    run := self.compiled(Call(function, Arguments.of(call.arguments.arrays, {}))), Returned
                ):
                    return run
                if (needed := graph.read(list(run.arrays.values()))) <= log_size:
                    return Returned(dict(zip(trace.paths, run.arrays.values(), strict=False)))
                log_size = needed
                for variable, value in variables:
                    self.assign(variable, value)

    def with_numbers_traced(self, call: Call) -> None:
        """Return None, because `tf.function` never traces a Python number."""

    def replicas(self, call: Call, plan: Plan) -> Sequence[Run | Uncompiled | None]:
        def arrays_of(result: Any) -> dict[str, Any]:
            runtime.raise_pending()
            return self.named_leaves(result)

        def run_on(device: str, share: Call) -> Any:
            with tf.device(device), runtime.isolated():
                return self._launch(replace(share, jit_compile=True), arrays_of, in_scope=True)

        with private.eager_mode(), private.own_seeds(), self._at_precision():
            return replicas.run(run_on, call, plan)

    def eager_with_draws(self, call: Call, trace: protocol.Trace) -> Run:
        assert isinstance(trace, TfTrace)
        with trace.draws.watching():
            return self._by_eager_kernels(call)

    def is_wrapped(self, function: Function) -> bool:
        return calls.is_wrapped(function)

    def updates_arguments(self, function: Function) -> bool:
        return False

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        with self.running():
            tensors = self.tensors(call)
            reason = calls.why_not_compiled(call, tensors)
            return reason or ("XLA made no HLO for it" if thorough and not calls.compiles(call, tensors) else None)

    def why_undefined(self, plan: Plan) -> str | None:
        if plan.assignment.partitions == 1:
            return None
        return "TensorFlow compiles a function for one device: DTensor partitions it, but ignores jit_compile"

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
        with tf.device(self.device), self._at_precision():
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

    @contextmanager
    def running(self) -> Iterator[None]:
        with private.eager_mode(), private.own_seeds(), self.on_device(), runtime.isolated():
            yield

    def _launch(self, call: Call, finish: Callable[[Any], T], *, in_scope: bool = False) -> T | Raised | Uncompiled:
        """Compile and run the call, and `finish` its result. `in_scope` puts its arrays on the scope's device."""

        def tensors() -> list[Any]:
            return list(map(tf.constant, call.arguments.arrays)) if in_scope else self.tensors(call)

        def run() -> T | Uncompiled:
            enter(Phase.TRACE)
            function, given = calls.under_compiler(call), tensors()
            if reason := calls.why_not_compiled(call, given):
                return Uncompiled(reason)
            if self._matmul and function is call.function:
                # TensorFlow's cache ignores the matmul precision that was compiled in, so use a new executable.
                function = calls.under_compiler(replace(call, jit_compile=True))
            enter(Phase.COMPILE)
            result = call.on(given, function)
            if call.more is not None:
                result = [result, *(call.on(list(map(tf.constant, arrays)), function) for arrays in call.more)]
            enter(Phase.RUN)
            return finish(result)

        outcome = attempt(run, calls.raised)
        # The first call both compiles and runs. If compiling alone succeeds, the error came from running.
        if isinstance(outcome, Raised) and outcome.phase is Phase.COMPILE and calls.compiles(call, tensors()):
            return replace(outcome, phase=Phase.RUN)
        return outcome

    def _by_eager_kernels(self, call: Call) -> Run:
        # The stand-in for a GPU has only XLA's kernels.
        driver = TfDriver("cpu") if self.platform == "gpu" and is_rehearsal() else self
        with self.eagerly():
            return driver.as_written(call)

    def _run(self, thunk: Callable[[], Any]) -> Run:
        enter(Phase.RUN)
        with self.running():
            return attempt(lambda: self._returned(thunk()), calls.raised)

    def _misplaced(self, result: Any) -> Uncompiled | None:
        """Check the results' devices: TensorFlow silently uses the CPU if it cannot use the requested device."""
        tensors = self.named_leaves(result).items()
        return misplaced({path: calls.platform_of(calls.device_of(tensor)) for path, tensor in tensors}, self.platform)

    def _returned(self, result: Any) -> Returned:
        runtime.raise_pending()
        return Returned({path: self.to_numpy(leaf) for path, leaf in self.named_leaves(result).items()})

    def tensors(self, call: Call) -> list[Any]:
        return calls.tensors_on(self.platform, call)


DRIVER: type[protocol.Driver] = TfDriver


def _compile_something() -> None:
    with private.eager_mode():
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))
