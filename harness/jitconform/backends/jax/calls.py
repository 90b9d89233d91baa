"""Making a call in JAX as its user would: placing the arguments, wrapping the function, and compiling in stages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from traceback import walk_tb
from types import MethodType
from typing import Any

import jax
from jax.experimental import checkify

from jitconform import runtime
from jitconform.backends.gpus import is_rehearsal
from jitconform.backends.jax.jaxprs import is_key
from jitconform.backends.protocol import Call
from jitconform.model import dtypes
from jitconform.model.arguments import Slot
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.nests import Container
from jitconform.model.run import Phase, Raised, enter

LONGEST_UNROLLED = 32
"""The length of the longest scan that an eager run unrolls."""
_NO_SUCH_OP = re.compile(
    r"is not supported, see docstring|x\.dtype=\w+ is not supported"
    "|does not accept dtype"
    "|Unsupported dtype"
    "|RFFT input must be float32 or float64"
    "|Differentiation rule for .* not implemented"
    "|Reverse-mode differentiation does not work for lax.while_loop"
    "|Linearization failed to produce known values"
    "|set/swap operation with a differentiated value"
    "|No VJP is available"
    "|Transpose rule .* not implemented"
    "|callbacks do not support (JVP|transpose)"
    "|MLIR translation rule for primitive .* not found for platform cuda"
    "|scatter_mul gradients are only implemented"
)
"""The messages with which JAX says that it lacks an op, or a derivative, for a dtype."""


def unpack(value: Any) -> Container | None:
    """Split a registered pytree into its leaves. Return None for a leaf or an empty tree."""
    leaves, tree = jax.tree.flatten_with_path(value)
    if not leaves or leaves[0][1] is value:
        return None
    return Container({jax.tree_util.keystr(path): leaf for path, leaf in leaves}, tree.unflatten)


def device_on(platform: str) -> Any:
    """Return the platform's first device. In a rehearsal the last CPU device stands in for the GPU."""
    return jax.devices("cpu")[-1] if platform == "gpu" and is_rehearsal() else jax.devices(platform)[0]


def platform_of(device: Any) -> str:
    return "gpu" if is_rehearsal() and device.id and device == device_on("gpu") else str(device.platform)


def arrays_on(platform: str, call: Call, *, as_given: bool = True) -> list[Any]:
    """Put the call's arrays on the device. They keep the user's weak types and, if `as_given`, shardings."""

    def place(array: Array, given: Any) -> Any:
        if dtypes.kind(array.dtype) == "string":
            return array
        # Copy first, since a device array can share its memory with the NumPy array and then be donated.
        placed = jax.device_put(array.copy())
        if not isinstance(given, jax.Array):
            return placed
        if given.weak_type and given.dtype == array.dtype:
            placed = jax.lax.full_like(given, placed, shape=array.shape)
        stays = given.committed and all(platform_of(device) == platform for device in given.sharding.device_set)
        # A sharding over explicit axes is part of the array's type, from which `shard_map` infers its blocks.
        is_kept = as_given or bool(jax.typeof(given).sharding.mesh.explicit_axes)
        return jax.device_put(placed, given.sharding) if stays and is_kept else placed

    return call.placed(place)


def with_own_keys(call: Call) -> Call:
    """Return the call with copies of its typed PRNG keys, since the function may donate them."""
    keys = [slot for slot in call.arguments.statics if is_key(slot.given)]
    with jax.ensure_compile_time_eval():
        return replace(call, arguments=call.arguments.holding([slot.given.copy() for slot in keys], keys))


def is_wrapped(function: Function) -> bool:
    """Return True for `jax.jit`, for wrappers such as `nnx.jit` and `eqx.filter_jit`, and for their bound methods."""
    return callable(getattr(_unbound(function)[0], "lower", None))


def is_library_wrapper(function: Function) -> bool:
    """Return whether a wrapper of `jax.jit` compiles the function. It may copy changes back into the arguments."""
    return is_wrapped(function) and type(_unbound(function)[0]) is not type(jax.jit(abs))


def traceable(function: Function) -> Function:
    """Return `function` in a form that can be called under a trace.

    NNX refuses to update a module that was made outside the trace, so a bound method gets a copy of its module.
    """
    inner, first, named = _unbound(function)
    if inner is function or not is_library_wrapper(function):
        return function

    def on_copies(*args: Any, **kwargs: Any) -> Any:
        copies, named_copies = jax.tree.map(lambda leaf: leaf, (first, named))
        return inner(*copies, *args, **named_copies | kwargs)

    return on_copies


def under_compiler(call: Call, arrays: Sequence[Any], traced: Sequence[Slot] = ()) -> tuple[Any, Any, Any]:
    """Return a jitted function, its `args` and its `kwargs`. `traced` lists static arguments to trace anyway."""
    if isinstance(call.function, jax.stages.Compiled):
        raise CaseError("an executable cannot be run eagerly; pass the jax.jit function that it came from")
    if is_wrapped(call.function):
        return call.function, *with_own_keys(call).arguments.rebuild(arrays)
    slots = [*(slot for slot in call.arguments.statics if is_key(slot.given)), *traced]

    def flat(*values: Any) -> Any:
        nest = call.arguments.holding(values[len(arrays) :], slots).rebuild(values[: len(arrays)])
        # `jax.jit` rebuilds what it is given, which sorts the keys of each dict.
        args, kwargs = jax.tree.map(lambda leaf: leaf, nest) if call.native else nest
        return call.function(*args, **kwargs)

    return call.wrapped.setdefault("jax", jax.jit(flat)), [*arrays, *(slot.given for slot in slots)], {}


def lowered(function: Any, args: Sequence[Any], kwargs: Any, platform: str | None = None) -> Any:
    """Trace and lower the function, announcing each phase. Some wrappers can only do both at once."""
    inner, first, named = _unbound(function)
    enter(Phase.TRACE)
    if not hasattr(inner, "trace"):
        return inner.lower(*first, *args, **named | kwargs)
    traced = inner.trace(*first, *args, **named | kwargs)
    enter(Phase.LOWER)
    return traced.lower(lowering_platforms=(platform,)) if platform else traced.lower()


def launch(function: Any, args: Sequence[Any], kwargs: Any) -> Any:
    """Compile a function and call it, announcing each phase as it starts."""
    module = lowered(function, args, kwargs)
    enter(Phase.COMPILE)
    module.compile()
    # The call finds that executable in the cache.
    enter(Phase.RUN)
    return function(*args, **kwargs)


@contextmanager
def long_scans_as_one_op() -> Iterator[None]:
    """Open a scope in which `jax.lax.scan` keeps a long scan whole under `disable_jit`, as in plain eager code.

    An unrolled scan would compile a slice for each of its rows. JAX cannot unroll a scan over a ref at all, so such a
    scan is kept whole too. The body still runs under `disable_jit`.
    """
    jax_scan = jax.lax.scan

    @wraps(jax_scan)
    def scan(f: Function, init: Any, xs: Any = None, length: int | None = None, *args: Any, **kwargs: Any) -> Any:
        rows = length or max((len(x) for x in jax.tree.leaves(xs) if getattr(x, "ndim", 0)), default=0)
        has_refs = any(isinstance(x, jax.Ref) for x in jax.tree.leaves(xs))
        if not jax.config.jax_disable_jit or (rows <= LONGEST_UNROLLED and not has_refs):
            return jax_scan(f, init, xs, length, *args, **kwargs)
        with jax.disable_jit(False):
            return jax_scan(lambda *given: jax.disable_jit()(f)(*given), init, xs, length, *args, **kwargs)

    jax.lax.scan = scan
    try:
        yield
    finally:
        jax.lax.scan = jax_scan


def throw_errors(result: Any) -> None:
    """Raise the error that `set_error_if` recorded, or any error that a checkified function returned."""
    jax.block_until_ready(result)
    runtime.raise_pending()
    for error in filter(is_checkify_error, jax.tree.leaves(result, is_leaf=is_checkify_error)):
        error.throw()


def is_checkify_error(value: Any) -> bool:
    return isinstance(value, checkify.Error)


def raised(error: Exception, phase: Phase) -> Raised:
    # Pallas gives no reason for a kernel that it cannot differentiate.
    is_of_a_kernel = any(frame.f_code.co_name == "_pallas_call_jvp_rule" for frame, _ in walk_tb(error.__traceback__))
    return Raised.of(error, phase, missing_op=is_of_a_kernel or bool(_NO_SUCH_OP.search(str(error))))


def _unbound(function: Function) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Return the function inside a bound method or a `partial`, with the arguments that are bound to it."""
    if isinstance(function, MethodType):
        return function.__func__, (function.__self__,), {}
    if isinstance(function, partial):
        inner, args, kwargs = _unbound(function.func)
        return inner, (*args, *function.args), kwargs | function.keywords
    return function, (), {}
