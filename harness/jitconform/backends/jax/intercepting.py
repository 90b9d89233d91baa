"""Recording the calls of functions that are made with `jax.jit`. Flax, Equinox, chex and Keras all use that."""

import inspect
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial, update_wrapper, wraps
from hashlib import sha256
from types import MethodType
from typing import Any, NoReturn

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jitconform.backends import intercepting
from jitconform.backends.intercepting import Listener, RecordedCall
from jitconform.backends.jax import jaxprs
from jitconform.backends.jax.driver import JaxDriver
from jitconform.model.arguments import Arguments
from jitconform.model.case import Function, InterceptedCase
from jitconform.model.errors import NotApplicable
from jitconform.model.run import Returned


def install(listener: Listener) -> Callable[[], None]:
    """Replace `jax.jit` with a version that reports calls to `listener`. Return a function that restores it."""
    jax_jit = jax.jit

    @wraps(jax_jit)
    def jit(*function: Function, **options: Any) -> Any:
        caller = sys._getframe(1)
        # A function that a behaviour passes to `backend.jit` is the user's, although the caller is the harness.
        is_for_the_user = caller.f_code is JaxDriver.jit.__code__
        if caller.f_globals.get("__name__", "").startswith(("jax.", "jitconform.")) and not is_for_the_user:
            return jax_jit(*function, **options)

        def decorate(*function: Function) -> _Jitted:
            return _Jitted(jax_jit(*function, **options), function[0], options, listener)

        return decorate(*function) if function else decorate

    jax.jit = jit
    return partial(setattr, jax, "jit", jax_jit)


class _Jitted:
    """A proxy for the function that `jax.jit` returned, which records its calls."""

    __slots__ = ("__dict__", "__weakref__", "_compiled", "_function", "_listener", "_options", "_seen")

    def __init__(self, compiled: Any, function: Function, options: Mapping[str, Any], listener: Listener) -> None:
        self._compiled, self._function, self._options, self._listener = compiled, function, options, listener
        self._seen: set[Hashable] = set()
        update_wrapper(self, compiled).__wrapped__ = function

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._compiled)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __copy__(self) -> "_Jitted":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Jitted":
        # JAX's own copy could be called, but not traced.
        function = deepcopy(self._function, memo)
        return _Jitted(jax.jit(function, **self._options), function, self._options, self._listener)

    def __reduce__(self) -> Any:
        return tuple.__getitem__, ((self._compiled,), 0)

    def __repr__(self) -> str:
        return repr(self._compiled)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if intercepting.is_paused() or jax.config.jax_disable_jit:
            return self._compiled(*args, **kwargs)
        recorded, given = None, None
        # Arguments that JAX will refuse may raise anything here. The real call below then reports the error.
        with suppress(Exception):
            recorded, leaves = self._offer_to_listener(args, kwargs)
            given = _copies(leaves) if recorded else None
        with intercepting.not_intercepted():
            result = self._compiled(*args, **kwargs)
            if recorded:
                self._record(recorded, given, result, args, kwargs)
        return result

    def _offer_to_listener(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[RecordedCall | None, list[Any]]:
        every: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        keys = [key if isinstance(key, str) else key % len(args) for key in self._static_keys() if args or key in every]
        statics = tuple((key, every.pop(key)) for key in keys if key in every)
        named = {key: every.pop(key) for key in kwargs if key in every}
        leaves, tree = jax.tree.flatten((list(every.values()), named))
        signature: Any = (
            tree,
            statics,
            tuple((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves),
        )
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        size, recorded = sum(getattr(leaf, "size", 1) for leaf in leaves), RecordedCall("jax", _name(self._function))
        is_wanted = self._listener.wants(recorded, self._function, is_traced or signature, size, self._seen)
        return recorded if is_wanted else None, leaves

    def _static_keys(self) -> Iterable[int | str]:
        """Return the static arguments' positions and names.

        Given only one kind, JAX infers the other from the signature.
        """
        given = [each for option in ("nums", "names") if (each := self._options.get(f"static_arg{option}")) is not None]
        keys = [key for each in given for key in ([each] if isinstance(each, int | str) else each)]
        if len(given) == 1:
            with suppress(TypeError, ValueError):
                pairs = enumerate(inspect.signature(self._function).parameters.values())
                either = [(at, each.name) for at, each in pairs if each.kind is each.POSITIONAL_OR_KEYWORD]
                keys += [key for pair in either if set(pair) & set(keys) for key in pair]
        return dict.fromkeys(keys)

    def _record(self, recorded: RecordedCall, given: list[Any] | None, result: Any, args: Any, kwargs: Any) -> None:
        try:
            if given is None or (results := _copies(jax.tree.leaves(result))) is None:
                recorded.left_out = intercepting.UNDER_A_TRACE
                return
            # The call has just left this trace in JAX's cache, so the function does not run.
            closed = self._compiled.trace(*args, **kwargs).jaxpr
            recorded.replay = partial(_replayed, recorded, closed, given, results, jax.config.jax_enable_x64)
        except Exception as error:  # The test must not see this error, so it is raised when the call is judged.
            recorded.replay = partial(_raise, error)


def _raise(error: Exception) -> NoReturn:
    raise error


def _name(function: Any) -> str:
    while not hasattr(function, "__name__") and isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _copies(leaves: Sequence[Any]) -> list[Any] | None:
    """Return copies of the leaves, or None under a trace.

    The copies stay on the device, because an array that NumPy has viewed can no longer be donated.
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return None
    with jax.transfer_guard("allow"), jax.ensure_compile_time_eval():
        return [
            jax.device_put(x, may_alias=False) if isinstance(x, jax.Array) else x.copy() if type(x) is np.ndarray else x
            for x in leaves
        ]


@contextmanager
def _replayed(
    recorded: RecordedCall, closed: Any, given: list[Any], results: list[Any], x64: bool
) -> Iterator[InterceptedCase]:
    ops = {equation.primitive.name for equation in jaxprs.equations(closed)}
    if closed.effects or any("callback" in op for op in ops):
        raise NotApplicable("it has a callback or another effect, which must not happen twice")
    if (len(given), len(results)) != (len(closed.in_avals), len(closed.out_avals)):
        raise NotApplicable("its trace's arguments differ from the call's")
    with jax.enable_x64(x64):
        pairs = zip(given, closed.in_avals, strict=True)
        arrays = [x if jaxprs.is_key(x) else np.asarray(x).astype(aval.dtype) for x, aval in pairs]
        info = closed.jaxpr.debug_info
        names = _distinct(info.result_paths, len(results), "result")
        run = Returned(dict(zip(names, map(_to_numpy, results), strict=True)))
        text = re.sub("0x[0-9a-f]+", "", f"{recorded.name} {closed}")
        identity = sha256(b"".join([text.encode(), *(_to_numpy(each).tobytes() for each in closed.consts)])).hexdigest()
        device = next((each.platform for x in results if isinstance(x, jax.Array) for each in x.devices()), "cpu")
        arguments = Arguments.of(arrays, {}, _distinct(info.arg_names, len(arrays), "args"))
        yield intercepting.case_of(
            recorded, jaxpr_as_fun(closed), arguments, device, run=lambda _: run, identity=identity, result_names=names
        )


def _distinct(names: Any, count: int, stem: str) -> tuple[str, ...]:
    are_usable = isinstance(names, tuple) and len(set(names) - {""}) == count
    return tuple(names) if are_usable else tuple(f"{stem}[{at}]" for at in range(count))


def _to_numpy(value: Any) -> Any:
    return np.array(jax.random.key_data(value) if jaxprs.is_key(value) else value)
