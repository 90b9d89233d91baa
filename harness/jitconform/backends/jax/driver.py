"""Running functions under `jax.jit`, and without it."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from jitconform import runtime
from jitconform.backends import variables
from jitconform.backends.jax import jaxprs
from jitconform.backends.jax.missing import says_missing
from jitconform.backends.jax.perturbation import perturbable
from jitconform.backends.protocol import Call, Flat, Survey, call_op, misplaced
from jitconform.model import dtypes
from jitconform.model.case import Function
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError, SetupError
from jitconform.model.run import Perturbation, Phase, Raised, Returned, Run, Uncompiled, enter
from jitconform.ops.op import Op


def prepare(cpus: int) -> None:
    # A module that ran an op while it was imported has fixed the devices already.
    with suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", cpus)
    # XLA reads its flags as the backend starts, and exits on one that it does not know.
    jax.devices()


@contextmanager
def caching(_: str) -> Iterator[None]:
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        yield
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", variables.NEVER)


class Driver:
    module = jax
    compiles_eager_ops = True

    def __init__(self, device: str, tf32: bool = False) -> None:
        self._platform, self._tf32 = device, tf32
        try:
            self._device = jax.devices(device)[0]
        except RuntimeError:
            raise SetupError(f"JAX sees no {device.upper()}") from None

    def compiled(self, call: Call) -> Run | Uncompiled:
        if reason := self.why_not_compiled(call):
            return Uncompiled(reason)
        with self._running(call):
            phase = enter(Phase.TRACE)
            try:
                function, args, kwargs = self._under_compiler(call)
                traced = function.trace(*args, **kwargs)
                phase = enter(Phase.LOWER)
                lowered = traced.lower()
                phase = enter(Phase.COMPILE)
                lowered.compile()
                # The call finds that executable in the cache.
                phase = enter(Phase.RUN)
                result = function(*args, **kwargs)
                if call.more is not None:
                    result = [result, *(function(*arrays) for arrays in call.more)]
                return self._misplaced(result) or self._returned(result)
            except Exception as error:
                return _raised(error, phase)

    def refusal_to_lower(self, call: Call, platform: str) -> Raised | None:
        enter(Phase.LOWER)
        with self._running(call):
            try:
                function, args, kwargs = self._under_compiler(call)
                function.trace(*args, **kwargs).lower(lowering_platforms=(platform,))
            except Exception as error:
                return _raised(error, Phase.LOWER)
        return None

    def eager(self, call: Call) -> Run:
        return self._run(call, lambda: call.on(self._arrays(call)))

    def perturbed(self, call: Call) -> Callable[[Perturbation], Run]:
        trace = cache(lambda: perturbable(lambda *arrays: call.on(arrays), self._arrays(call), self._tf32))
        return lambda perturbation: self._run(call, lambda: trace()(perturbation))

    def why_not_compiled(self, call: Call, *, thorough: bool = False) -> str | None:
        if jax.config.jax_disable_jit:
            return "jax.disable_jit is on"
        if not thorough:
            return None
        with self._running(call):
            function, args, kwargs = self._under_compiler(call)
            executable = function.trace(*args, **kwargs).lower().compile()
            return None if "HloModule" in executable.as_text() else "XLA made no executable for it"

    def survey(self, call: Call) -> Survey:
        with self._running(call):
            try:
                traced = jax.make_jaxpr(lambda *arrays: call.on(arrays))(*self._arrays(call))
            except Exception:
                return Survey()
            return jaxprs.survey(traced)

    def inline(self, function: Function) -> Function:
        return function

    def jit(self, function: Function, **options: Any) -> Function:
        compiled: Function = jax.jit(function, **options)
        return compiled

    def vectorised(self, function: Function) -> Function:
        mapped: Function = jax.vmap(function)
        return mapped

    def eagerly(self) -> Any:
        return jax.disable_jit()

    @contextmanager
    def on_device(self) -> Iterator[None]:
        with jax.default_device(self._device), self.at_precision():
            yield

    def at_precision(self) -> Any:
        return jax.default_matmul_precision("tensorfloat32" if self._tf32 else "highest")

    def vjp(self, function: Flat, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return list(jax.vjp(function, list(primals))[1](list(cotangents))[0])

    def jvp(self, function: Flat, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        return list(jax.jvp(function, [list(primals)], [list(tangents)])[1])

    def constant(self, value: Array) -> Any:
        if jax.dtypes.canonicalize_dtype(value.dtype) != value.dtype:
            raise CaseError(f"JAX would narrow this {value.dtype} array; make it under jax.enable_x64(True)")
        return jax.numpy.asarray(value)

    def describe(self, held: Any) -> tuple[tuple[int, ...], DType]:
        return held.shape, held.dtype

    def apply(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return call_op(op, "jax", jax, operands, options)

    def scan(self, step: Callable[[list[Any], list[Any]], list[Any]], init: list[Any], xs: list[Any]) -> Any:
        return jax.lax.scan(lambda carry, x: (step(carry, x),) * 2, init, xs)[1]

    def cond(self, condition: Any, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any:
        return jax.lax.cond(condition, if_true, if_false, operands)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def to_numpy(self, value: Any) -> Array:
        if isinstance(value, jax.Ref):
            value = value[...]
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        return np.array(value)

    def assign(self, variable: Any, value: Array) -> None:
        with jax.enable_x64(dtypes.is_64_bit(value.dtype)):
            variable[...] = value

    def named_leaves(self, nest: Any) -> dict[str, Any]:
        return {
            f"result{jax.tree_util.keystr(path)}": leaf if hasattr(leaf, "dtype") else jax.numpy.asarray(leaf)
            for path, leaf in jax.tree.leaves_with_path(nest, is_leaf=_is_checkify_error)
            if not _is_checkify_error(leaf)
        }

    @contextmanager
    def _running(self, call: Call) -> Iterator[None]:
        with self.on_device(), runtime.isolated(), ExitStack() as scopes:
            if call.needs_64_bits:
                scopes.enter_context(jax.enable_x64(True))
            keras = sys.modules.get("keras")
            if keras and keras.backend.backend() == "jax":
                # Keras keeps its state in Python, where a trace would leave tracers behind.
                scopes.enter_context(keras.StatelessScope())
            yield

    def _run(self, call: Call, thunk: Callable[[], Any]) -> Run:
        enter(Phase.RUN)
        with self._running(call), self.eagerly():
            try:
                return self._returned(thunk())
            except Exception as error:
                return _raised(error, Phase.RUN)

    def _misplaced(self, result: Any) -> Uncompiled | None:
        arrays = ((path, leaf) for path, leaf in self.named_leaves(result).items() if self.is_array(leaf))
        return misplaced({path: next(iter(array.devices())).platform for path, array in arrays}, self._platform)

    def _returned(self, result: Any) -> Returned:
        arrays = {path: self.to_numpy(leaf) for path, leaf in self.named_leaves(result).items()}
        runtime.raise_pending()
        # A checkified function returns its error for the caller to throw.
        for error in filter(_is_checkify_error, jax.tree.leaves(result, is_leaf=_is_checkify_error)):
            error.throw()
        return Returned(arrays)

    def _arrays(self, call: Call) -> list[Any]:
        # Copies, since a device array can share its memory with NumPy's and then be donated.
        return [a if dtypes.kind(a.dtype) == "string" else jax.device_put(a.copy()) for a in call.arguments.arrays]

    def _under_compiler(self, call: Call) -> tuple[Any, Sequence[Any], dict[str, Any]]:
        if isinstance(call.function, jax.stages.Compiled):
            raise CaseError("an executable cannot be run eagerly; pass the jax.jit function that it came from")
        if isinstance(call.function, jax.stages.Wrapped):
            return call.function, *call.arguments.rebuild(self._arrays(call))
        return jax.jit(lambda *arrays: call.on(arrays)), self._arrays(call), {}


def _is_checkify_error(value: Any) -> bool:
    return isinstance(value, checkify.Error)


def _raised(error: Exception, phase: Phase) -> Raised:
    if isinstance(error, CaseError):
        raise error
    return Raised.of(error, phase, missing_op=says_missing(str(error)))
