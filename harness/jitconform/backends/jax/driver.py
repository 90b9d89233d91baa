"""Running functions under `jax.jit`, and without it."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import jax
from jax.extend.core import Primitive, primitives

from jitconform import runtime
from jitconform.backends import protocol
from jitconform.backends.jax import calls, precisions, private, replicas
from jitconform.backends.jax.cuts import with_cuts
from jitconform.backends.jax.importing.trace import JaxTrace
from jitconform.backends.jax.inspector import JaxInspector
from jitconform.backends.jax.machine import JaxMachine
from jitconform.backends.jax.tracer import JaxTracer
from jitconform.backends.jax.values import JaxValues
from jitconform.backends.protocol import Call, attempt, misplaced
from jitconform.backends.variables import NEVER
from jitconform.model.arguments import Slot
from jitconform.model.case import Function
from jitconform.model.errors import CaseError, SetupError
from jitconform.model.nests import Container
from jitconform.model.plan import Plan
from jitconform.model.precision import Precision
from jitconform.model.run import Phase, Raised, Returned, Run, Uncompiled, enter
from jitconform.oracle.pieces.cuts import Cuts


class JaxDriver(JaxMachine, JaxValues):
    module = jax
    compiles_eager_ops = True
    inventory_title = "exported primitives"

    def __init__(self, device: str, matmul: str | None = None) -> None:
        self.platform, self._matmul = device, matmul
        self.tracer, self.inspector = JaxTracer(self), JaxInspector(self)
        try:
            self.device = calls.device_on(device)
        except RuntimeError:
            raise SetupError(f"JAX sees no {device.upper()}") from None
        self.shards = len(replicas.devices(self.device.platform))

    @staticmethod
    def prepare(cpus: int) -> None:
        # A module that ran an op while it was imported has fixed the devices already.
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cpus)
        # XLA reads its flags as the backend starts, and exits on one that it does not know.
        jax.devices()

    @staticmethod
    @contextmanager
    def caching(cell: str) -> Iterator[None]:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        try:
            yield
        finally:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", NEVER)

    @staticmethod
    def inventory() -> set[str]:
        return {value.name for name in dir(primitives) if isinstance(value := getattr(primitives, name), Primitive)}

    @staticmethod
    def unpack(value: Any) -> Container | None:
        return calls.unpack(value)

    @staticmethod
    def home_of(value: Any) -> str | None:
        """Return "gpu" for an array that is committed to one. JAX moves any other array to where it is needed."""
        is_committed = issubclass(type(value), jax.Array) and value.committed
        return "gpu" if is_committed and set(map(calls.platform_of, value.sharding.device_set)) == {"gpu"} else None

    @staticmethod
    def devices(platform: str) -> Sequence[str]:
        return replicas.devices(platform)

    def compiled(self, call: Call, traced: Sequence[Slot] = ()) -> Run | Uncompiled:
        def run() -> Returned | Uncompiled:
            enter(Phase.TRACE)
            function, args, kwargs = calls.under_compiler(call, self.arrays(call), traced)
            result = calls.launch(function, args, kwargs)
            if call.more is not None:
                result = [result, *(function(*arrays) for arrays in call.more)]
            state = self.state(call, args, kwargs) if calls.is_library_wrapper(function) else {}
            return self._misplaced(result) or self._returned(result, state)

        if reason := self.why_not_compiled(call):
            return Uncompiled(reason)
        with self.running(call):
            return attempt(run, calls.raised)

    def eager(self, call: Call) -> Run:
        with private.eager_shard_maps() as raised:
            run = self._op_by_op(call)
        if not (isinstance(run, Raised) and raised):
            return run
        # JAX cannot run every `shard_map` op by op, such as one that takes a ref or is inside another.
        with private.eager_shard_maps(as_one_op=True):
            again = self._op_by_op(call)
        return run if isinstance(again, Raised) else again

    def _op_by_op(self, call: Call) -> Run:
        with self.eagerly(), calls.long_scans_as_one_op():
            # Run on one device, so that a partitioner fault is not in both runs. If that raises, retry with the user's
            # shardings, since some functions need their mesh.
            run = self._run(call, lambda: self.called(call, self.arrays(call, as_given=False)))
            is_placed = any(getattr(slot.given, "committed", False) for slot in call.arguments.slots)
            run = self.as_written(call) if isinstance(run, Raised) and is_placed else run
            if isinstance(run, Raised) and "jax.set_mesh" in run.text:
                # Outside a mesh's context, JAX 0.10 cannot differentiate an explicitly sharded array op by op.
                run = self._run(call, lambda: self.called(call, jax.device_put(jax.device_get(self.arrays(call)))))
        # A nested jitted function may rely on getting arrays, but under `disable_jit` it gets Python numbers.
        return self.as_written(call) if isinstance(run, Raised) and run.error == "AttributeError" else run

    def as_written(self, call: Call) -> Run:
        return self._run(call, lambda: self.called(call, self.arrays(call)))

    def eager_with_draws(self, call: Call, trace: protocol.Trace) -> Run:
        return self.eager(call)

    def compiled_with_draws(self, call: Call, trace: protocol.Trace) -> Run:
        raise NotImplementedError("JAX's draws do not change with compilation")

    def compiled_with_cuts(self, call: Call, trace: protocol.Trace, cuts: Cuts) -> Run:
        assert isinstance(trace, JaxTrace)

        def run() -> Returned:
            outputs = map(self.to_numpy, calls.launch(function, self.arrays(call), {}))
            results, state = (dict(zip(names, outputs, strict=False)) for names in (trace.paths, trace.state))
            jax.effects_barrier()
            return Returned(results, state)

        with self.running(call), private.host_callbacks():
            function = jax.jit(with_cuts(trace.jaxpr, cuts))
            return attempt(run, calls.raised)

    def with_numbers_traced(self, call: Call) -> tuple[Sequence[Slot], Run] | None:
        # An argument that also holds strings or functions cannot go through `jax.jit` unless it is static or filtered.
        statics = [slot for slot in call.arguments.statics if not isinstance(slot.given, jax.Array | jax.Ref)]
        untraceable = {slot.argument for slot in statics if not isinstance(slot.given, int | float | complex)}
        numbers = [slot for slot in statics if slot.argument not in untraceable]
        if not numbers or calls.is_wrapped(call.function):
            return None
        try:
            run = self.compiled(replace(call), numbers)
        except CaseError as error:  # A portable function that the call uses was given a tracer.
            run = Raised.of(error, Phase.TRACE)
        return None if isinstance(run, Uncompiled) else (numbers, run)

    def replicas(self, call: Call, plan: Plan) -> Sequence[Run | None]:
        with self._at_precision(), self._wide_enough(call):
            return replicas.run(self, call, plan)

    def is_wrapped(self, function: Function) -> bool:
        return calls.is_wrapped(function)

    def updates_arguments(self, function: Function) -> bool:
        return calls.is_library_wrapper(function)

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        if jax.config.jax_disable_jit:
            return "jax.disable_jit is on"
        if not thorough:
            return None
        with self.running(call):
            executable = calls.lowered(*calls.under_compiler(call, self.arrays(call))).compile()
            # Equinox keeps JAX's executable inside its own.
            text = getattr(executable, "compiled", executable).as_text()
            return None if "HloModule" in text else "XLA made no executable for it"

    def why_undefined(self, plan: Plan) -> str | None:
        return None

    def sharded(self, function: Function, axis: int) -> Function:
        return replicas.sharded(function, axis, self.device.platform)

    def eagerly(self) -> Any:
        return jax.disable_jit()

    @contextmanager
    def on_device(self) -> Iterator[None]:
        # The default device is part of JAX's cache keys, so setting it needlessly would hide a stale trace.
        is_default = (jax.config.jax_default_device or jax.local_devices()[0]) == self.device
        with ExitStack() if is_default else jax.default_device(self.device), self._at_precision():
            yield

    def matmul_precision(self) -> Precision:
        with self._at_precision():
            return precisions.of(jax.config.jax_default_matmul_precision)

    def _at_precision(self) -> Any:
        if self._matmul is None:
            return ExitStack()
        return jax.default_matmul_precision("tensorfloat32" if self._matmul == "tf32" else "highest")

    def _wide_enough(self, call: Call) -> Any:
        return jax.enable_x64(True) if call.needs_64_bits else ExitStack()

    @contextmanager
    def running(self, call: Call) -> Iterator[None]:
        keras = sys.modules.get("keras")
        # Keras keeps its state in Python, and can make a layer's weights during a trace only in this scope.
        stateless = keras.StatelessScope() if keras and keras.backend.backend() == "jax" else ExitStack()
        with self.on_device(), runtime.isolated(), self._wide_enough(call), stateless:
            yield

    def arrays(self, call: Call, *, as_given: bool = True) -> list[Any]:
        return calls.arrays_on(self.platform, call, as_given=as_given)

    def called(self, call: Call, arrays: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        """Call the function. Return its result, and the state that it left in its arguments."""
        args, kwargs = calls.with_own_keys(call).arguments.rebuild(arrays)
        function = self.inline(call.function) if any(map(self.is_traced, arrays)) else call.function
        return function(*args, **kwargs), self.state(call, args, kwargs)

    def leaves(self, call: Call, *arrays: Any) -> list[Any]:
        result, state = self.called(call, arrays)
        return [*self.named_leaves(result).values(), *state.values()]

    def state(self, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arrays in the arguments' registered pytrees, such as NNX modules, as they are after a call."""
        slots = call.arguments.slots
        if not any(slot.in_container for slot in slots):
            return {}
        pairs = zip(slots, call.arguments.arrays_in(args, kwargs, calls.unpack), strict=True)
        arrays = {slot.path: array for slot, array in pairs if slot.in_container and self.is_array(array)}
        return {path: array for path, array in arrays.items() if self.is_traced(array) or not array.is_deleted()}

    def _run(self, call: Call, thunk: Callable[[], tuple[Any, Mapping[str, Any]]]) -> Run:
        enter(Phase.RUN)
        with self.running(call):
            return attempt(lambda: self._returned(*thunk()), calls.raised)

    def _misplaced(self, result: Any) -> Uncompiled | None:
        arrays = ((path, leaf) for path, leaf in self.named_leaves(result).items() if self.is_array(leaf))
        # An array's devices share a platform, except in a rehearsal, where only the last stands in for the GPU.
        last = {path: max(array.devices(), key=lambda device: device.id) for path, array in arrays}
        return misplaced({path: calls.platform_of(device) for path, device in last.items()}, self.platform)

    def _returned(self, result: Any, state: Mapping[str, Any]) -> Returned:
        arrays = {path: self.to_numpy(leaf) for path, leaf in self.named_leaves(result).items()}
        calls.throw_errors(result)
        return Returned(arrays, {path: self.to_numpy(array) for path, array in state.items()})


DRIVER: type[protocol.Driver] = JaxDriver
