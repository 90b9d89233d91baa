"""Running functions under `jax.jit`, and without it."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive, primitives

from jitconform import runtime
from jitconform.backends import protocol
from jitconform.backends.jax import absent_gpu, blockers, calls, jaxprs, precisions, replicas, weights
from jitconform.backends.jax.importing.trace import JaxTrace
from jitconform.backends.protocol import Call, Contenders, Flat, Survey, attempt, call_op, misplaced
from jitconform.backends.references import Reachable
from jitconform.backends.variables import NEVER
from jitconform.model import dtypes
from jitconform.model.arguments import Slot
from jitconform.model.case import Function
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError, MissingOp, SetupError
from jitconform.model.findings import Blocker
from jitconform.model.installed import is_older
from jitconform.model.nests import Container, named_leaves
from jitconform.model.plan import Plan
from jitconform.model.precision import Precision
from jitconform.model.run import Phase, Raised, Returned, Run, Uncompiled, enter
from jitconform.ops.op import Op
from jitconform.oracle.importing import Unimportable
from jitconform.program.namespace import ScanStep


class JaxDriver:
    module = jax
    compiles_eager_ops = True
    inventory_title = "exported primitives"

    def __init__(self, device: str, matmul: str | None = None) -> None:
        self._platform, self._matmul = device, matmul
        try:
            self._device = calls.device_on(device)
        except RuntimeError:
            raise SetupError(f"JAX sees no {device.upper()}") from None
        self.shards = len(replicas.devices(self._device.platform))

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
        return {found.name for name in dir(primitives) if isinstance(found := getattr(primitives, name), Primitive)}

    @staticmethod
    def unpack(value: Any) -> Container | None:
        return calls.unpack(value)

    @staticmethod
    def home_of(value: Any) -> str | None:
        """JAX moves an array to where it is needed, so none ties a function to a device."""
        return None

    @staticmethod
    def devices(platform: str) -> Sequence[str]:
        return replicas.devices(platform)

    def compiled(self, call: Call, traced: Sequence[Slot] = ()) -> Run | Uncompiled:
        def run() -> Returned | Uncompiled:
            enter(Phase.TRACE)
            function, args, kwargs = calls.under_compiler(call, self._arrays(call), traced)
            result = calls.launch(function, args, kwargs)
            if call.more is not None:
                result = [result, *(function(*arrays) for arrays in call.more)]
            state = self._state(call, args, kwargs) if calls.is_library_wrapper(function) else {}
            return self._misplaced(result) or self._returned(result, state)

        if reason := self.why_not_compiled(call):
            return Uncompiled(reason)
        with self._running(call):
            return attempt(run, calls.raised)

    def eager(self, call: Call) -> Run:
        with self.eagerly(), calls.long_scans_as_one_op():
            # On one device, so that a fault of the partitioner is not in both runs. Some functions need their mesh.
            run = self._run(call, lambda: self._called(call, self._arrays(call, as_given=False)))
            is_placed = any(getattr(slot.given, "committed", False) for slot in call.arguments.slots)
            return self.as_written(call) if isinstance(run, Raised) and is_placed else run

    def as_written(self, call: Call) -> Run:
        return self._run(call, lambda: self._called(call, self._arrays(call)))

    def eager_with_draws(self, call: Call, trace: protocol.Trace) -> Run:
        return self.eager(call)

    def compiled_with_draws(self, call: Call, trace: protocol.Trace) -> Run:
        raise NotImplementedError("JAX's draws do not change with compilation")

    def with_numbers_traced(self, call: Call) -> tuple[Sequence[Slot], Run] | None:
        # An argument that also holds strings or functions cannot go through `jax.jit` unless it is static or filtered.
        statics = [slot for slot in call.arguments.statics if not isinstance(slot.given, jax.Array | jax.Ref)]
        untraceable = {slot.argument for slot in statics if not isinstance(slot.given, int | float | complex)}
        numbers = [slot for slot in statics if slot.argument not in untraceable]
        if not numbers or calls.is_wrapped(call.function):
            return None
        try:
            run = self.compiled(replace(call), numbers)
        except CaseError as error:  # A portable function inside it has met a tracer.
            run = Raised.of(error, Phase.TRACE)
        return None if isinstance(run, Uncompiled) else (numbers, run)

    def replicas(self, call: Call, plan: Plan) -> Sequence[Run | None]:
        with self._at_precision(), self._wide_enough(call):
            return replicas.run(self, call, plan)

    def survey(self, call: Call) -> Survey:
        traced = self._traced(call)
        return Survey() if traced is None else jaxprs.survey(traced)

    def traced(self, call: Call, variables: Mapping[str, Any]) -> JaxTrace:
        names: list[list[str]] = []

        def flat(*arrays: Any) -> list[Any]:
            function, args, kwargs = calls.under_compiler(call, arrays)
            leaves = self.named_leaves(self.inline(function)(*args, **kwargs))
            state = self._state(call, args, kwargs) if calls.is_library_wrapper(function) else {}
            names[:] = list(leaves), list(state)
            return [*leaves.values(), *state.values()]

        with self._running(call):
            made = attempt(lambda: jax.make_jaxpr(flat)(*self._arrays(call)), calls.raised)
        if isinstance(made, Raised):
            raise Unimportable(f"tracing it raises {made}")
        return JaxTrace(made, names[0], names[1], variables, self._device.platform)

    def traced_for_rules(self, call: Call) -> JaxTrace | None:
        with suppress(Unimportable):
            return trace if (trace := self.traced(call, {})).has_custom_rules else None
        return None

    def trace_contents(self, call: Call) -> Sequence[object]:
        with self.eagerly(), calls.long_scans_as_one_op():
            traced = self._traced(call)
        return [] if traced is None else jaxprs.contents(traced)

    def weights(self, call: Call, survey: Survey, found: Reachable) -> Mapping[str, Any]:
        with self._running(call):
            return weights.used_by(lambda: call.on(self._arrays(call), self.inline(call.function)), found)

    def open_axes(self, call: Call) -> Sequence[Sequence[int]]:
        return []

    def is_wrapped(self, function: Function) -> bool:
        return calls.is_wrapped(function)

    def updates_arguments(self, function: Function) -> bool:
        return calls.is_library_wrapper(function)

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        if jax.config.jax_disable_jit:
            return "jax.disable_jit is on"
        if not thorough:
            return None
        with self._running(call):
            executable = calls.lowered(*calls.under_compiler(call, self._arrays(call))).compile()
            # Equinox keeps JAX's executable inside its own.
            text = getattr(executable, "compiled", executable).as_text()
            return None if "HloModule" in text else "XLA made no executable for it"

    def blockers(self, call: Call, survey: Survey, refusal: Raised | None) -> Sequence[Blocker]:
        return blockers.of_refusal(call, refusal) if refusal else []

    @contextmanager
    def contenders(self, call: Call) -> Iterator[Contenders]:
        leaves = partial(self._leaves, call)

        def op_by_op() -> None:
            with jax.disable_jit(calls.is_wrapped(call.function)), calls.long_scans_as_one_op():
                jax.block_until_ready(leaves(*arrays))

        def peak_bytes() -> int | None:
            if not (used := compiled.lower(*arrays).compile().memory_analysis()):
                return None
            return int(used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes)

        with self._running(call):
            arrays, compiled = self._arrays(call), jax.jit(leaves)
            yield Contenders(lambda: jax.block_until_ready(compiled(*arrays)), op_by_op, peak_bytes)

    def traces_without_xla(self, call: Call) -> bool:
        return True

    def refusal_to_lower(self, call: Call, platform: str) -> Raised | None:
        with self._running(call):
            ending = attempt(
                lambda: calls.lowered(*calls.under_compiler(call, self._arrays(call)), platform), calls.raised
            )
        return replace(ending, phase=Phase.LOWER) if isinstance(ending, Raised) else None

    def refusal_on_a_gpu(self, call: Call, card: str | None) -> Raised | None:
        assert card is not None
        with self._running(call):
            function, arrays = partial(self._leaves, call), self._arrays(call, as_given=False)
            return absent_gpu.refusal(function, arrays, card, is_sharded=call.is_sharded)

    def blockers_on_a_gpu(self, call: Call, card: str | None, refusal: Raised) -> Sequence[Blocker]:
        if refusal.phase is Phase.TRACE or card is None or (traced := self._traced(call)) is None:
            return self.blockers(call, Survey(), self.refusal_to_lower(call, "cpu"))
        with self._running(call):
            return absent_gpu.blockers(traced, card)

    def why_undefined(self, plan: Plan) -> str | None:
        return None

    def inline(self, function: Function) -> Function:
        return calls.traceable(function)

    def jit(self, function: Function, **options: Any) -> Function:
        compiled: Function = jax.jit(function, **options)
        return compiled

    def vectorised(self, function: Function) -> Function:
        mapped: Function = jax.vmap(function)
        return mapped

    def sharded(self, function: Function, axis: int) -> Function:
        return replicas.sharded(function, axis, self._device.platform)

    def eagerly(self) -> Any:
        return jax.disable_jit()

    @contextmanager
    def on_device(self) -> Iterator[None]:
        # The default device is part of the key of JAX's caches, so naming it needlessly would hide a stale trace.
        is_default = (jax.config.jax_default_device or jax.local_devices()[0]) == self._device
        with ExitStack() if is_default else jax.default_device(self._device), self._at_precision():
            yield

    def matmul_precision(self) -> Precision:
        with self._at_precision():
            return precisions.of(jax.config.jax_default_matmul_precision)

    def vjp(self, function: Flat, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return list(jax.vjp(*weights.as_arrays(function, primals))[1](list(cotangents))[0])

    def jvp(self, function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        function, arrays = weights.as_arrays(function, primals)
        return list(jax.jvp(function, [arrays], [list(tangents)])[1])

    def constant(self, value: Array) -> Any:
        if jax.dtypes.canonicalize_dtype(value.dtype) != value.dtype:
            raise CaseError(f"JAX would narrow this {value.dtype} array; make it under jax.enable_x64(True)")
        return jax.numpy.asarray(value)

    def describe(self, held: Any) -> tuple[tuple[int, ...], DType]:
        return held.shape, held.dtype

    def apply(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if op.jax_since and is_older("jax", op.jax_since):
            raise MissingOp(f"JAX has {op.name} from {op.jax_since} on")
        return call_op(op, "jax", jax, operands, options)

    def scan(self, step: ScanStep, init: list[Any], xs: list[Any]) -> Any:
        return jax.lax.scan(lambda carry, x: (step(carry, x),) * 2, init, xs)[1]

    def cond(self, condition: Any, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any:
        return jax.lax.cond(condition, if_true, if_false, operands)

    def while_loop(self, condition: Callable[[list[Any]], Any], step: Flat, init: list[Any]) -> Any:
        return jax.lax.while_loop(condition, step, init)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer)

    def variable_identity(self, value: Any) -> int | None:
        return id(value) if type(value) is jax.Ref else None

    def is_unrestorable(self, value: Any) -> bool:
        return False

    def to_numpy(self, value: Any) -> Array:
        if isinstance(value, weights.Weight):
            value = value.array
        if isinstance(value, jax.Ref):
            value = value[...]
        return np.array(jax.random.key_data(value) if jaxprs.is_key(value) else value)

    def assign(self, variable: Any, value: Array) -> None:
        with jax.enable_x64(dtypes.is_64_bit(value.dtype)):
            variable[...] = value

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        leaves = named_leaves(nest, lambda value: None if calls.is_checkify_error(value) else calls.unpack(value))
        # The modules that Equinox returns also have functions among their leaves.
        return {
            path: leaf if hasattr(leaf, "dtype") else jax.numpy.asarray(leaf)
            for path, leaf in leaves.items()
            if isinstance(leaf, int | float | complex) or (hasattr(leaf, "dtype") and hasattr(leaf, "shape"))
        }

    def _at_precision(self) -> Any:
        if self._matmul is None:
            return ExitStack()
        return jax.default_matmul_precision("tensorfloat32" if self._matmul == "tf32" else "highest")

    def _wide_enough(self, call: Call) -> Any:
        return jax.enable_x64(True) if call.needs_64_bits else ExitStack()

    @contextmanager
    def _running(self, call: Call) -> Iterator[None]:
        keras = sys.modules.get("keras")
        # Keras keeps its state in Python, and can make a layer's weights during a trace only in this scope.
        stateless = keras.StatelessScope() if keras and keras.backend.backend() == "jax" else ExitStack()
        with self.on_device(), runtime.isolated(), self._wide_enough(call), stateless:
            yield

    def _arrays(self, call: Call, *, as_given: bool = True) -> list[Any]:
        return calls.arrays_on(self._platform, call, as_given=as_given)

    def _called(self, call: Call, arrays: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        """The result, and the state that the call left in its arguments."""
        args, kwargs = calls.with_own_keys(call).arguments.rebuild(arrays)
        function = self.inline(call.function) if any(map(self.is_traced, arrays)) else call.function
        return function(*args, **kwargs), self._state(call, args, kwargs)

    def _leaves(self, call: Call, *arrays: Any) -> list[Any]:
        result, state = self._called(call, arrays)
        return [*self.named_leaves(result).values(), *state.values()]

    def _state(self, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arrays of the registered pytrees among the arguments, such as NNX modules, as they are after a call."""
        slots = call.arguments.slots
        if not any(slot.in_container for slot in slots):
            return {}
        pairs = zip(slots, call.arguments.arrays_in(args, kwargs, calls.unpack), strict=True)
        found = {slot.path: array for slot, array in pairs if slot.in_container and self.is_array(array)}
        return {path: array for path, array in found.items() if self.is_traced(array) or not array.is_deleted()}

    def _traced(self, call: Call) -> Any:
        def arrays_of_result(*arrays: Any) -> Any:
            return self.named_leaves(self._called(call, arrays)[0])

        with self._running(call):
            arrays = self._arrays(call)
            made = attempt(lambda: jax.make_jaxpr(arrays_of_result)(*arrays), calls.raised)
        return None if isinstance(made, Raised) else made

    def _run(self, call: Call, thunk: Callable[[], tuple[Any, Mapping[str, Any]]]) -> Run:
        enter(Phase.RUN)
        with self._running(call):
            return attempt(lambda: self._returned(*thunk()), calls.raised)

    def _misplaced(self, result: Any) -> Uncompiled | None:
        arrays = ((path, leaf) for path, leaf in self.named_leaves(result).items() if self.is_array(leaf))
        return misplaced(
            {path: calls.platform_of(next(iter(array.devices()))) for path, array in arrays}, self._platform
        )

    def _returned(self, result: Any, state: Mapping[str, Any]) -> Returned:
        arrays = {path: self.to_numpy(leaf) for path, leaf in self.named_leaves(result).items()}
        calls.throw_errors(result)
        return Returned(arrays, {path: self.to_numpy(array) for path, array in state.items()})


DRIVER: type[protocol.Driver] = JaxDriver
