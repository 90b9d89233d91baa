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
"""The most rows of a scan that an eager run takes one by one."""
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
"""How JAX says that it has no such op, or no such derivative, for a dtype."""


def unpack(value: Any) -> Container | None:
    """A registered pytree, down to its leaves."""
    leaves, tree = jax.tree.flatten_with_path(value)
    if not leaves or leaves[0][1] is value:
        return None
    return Container({jax.tree_util.keystr(path): leaf for path, leaf in leaves}, tree.unflatten)


def device_on(platform: str) -> Any:
    """In a rehearsal the last CPU device stands in for the GPU."""
    return jax.devices("cpu")[-1] if platform == "gpu" and is_rehearsal() else jax.devices(platform)[0]


def platform_of(device: Any) -> str:
    return "gpu" if is_rehearsal() and device.id and device == device_on("gpu") else str(device.platform)


def arrays_on(platform: str, call: Call, *, as_given: bool = True) -> list[Any]:
    """The call's arrays, with the weak types of the user's own and, if `as_given`, their shardings."""

    def place(array: Array, given: Any) -> Any:
        if dtypes.kind(array.dtype) == "string":
            return array
        # A copy, since a device array can share its memory with NumPy's and then be donated.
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
    """The call with copies of its typed PRNG keys, which the function may donate."""
    keys = [slot for slot in call.arguments.statics if is_key(slot.given)]
    with jax.ensure_compile_time_eval():
        return replace(call, arguments=call.arguments.holding([slot.given.copy() for slot in keys], keys))


def is_wrapped(function: Function) -> bool:
    """True for `jax.jit`, for wrappers of it such as `nnx.jit` and `eqx.filter_jit`, and for their bound methods."""
    return callable(getattr(_unbound(function)[0], "lower", None))


def is_library_wrapper(function: Function) -> bool:
    """Whether it is compiled by something around `jax.jit`, which may copy changes back into its arguments."""
    return is_wrapped(function) and type(_unbound(function)[0]) is not type(jax.jit(abs))


def traceable(function: Function) -> Function:
    """`function`, for calling under a trace. NNX refuses to update a module from outside, so a method gets a copy."""
    inner, first, named = _unbound(function)
    if inner is function or not is_library_wrapper(function):
        return function

    def on_copies(*args: Any, **kwargs: Any) -> Any:
        own, own_named = jax.tree.map(lambda leaf: leaf, (first, named))
        return inner(*own, *args, **own_named | kwargs)

    return on_copies


def under_compiler(call: Call, arrays: Sequence[Any], traced: Sequence[Slot] = ()) -> tuple[Any, Any, Any]:
    """A compiled function, with its `args` and `kwargs`. `traced` are static values to trace all the same."""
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
    """Trace and lower, entering each phase. Some wrappers can only do both at once."""
    inner, first, named = _unbound(function)
    enter(Phase.TRACE)
    if not hasattr(inner, "trace"):
        return inner.lower(*first, *args, **named | kwargs)
    traced = inner.trace(*first, *args, **named | kwargs)
    enter(Phase.LOWER)
    return traced.lower(lowering_platforms=(platform,)) if platform else traced.lower()


def launch(function: Any, args: Sequence[Any], kwargs: Any) -> Any:
    """Compile a function and call it, entering each phase on the way."""
    module = lowered(function, args, kwargs)
    enter(Phase.COMPILE)
    module.compile()
    # The call finds that executable in the cache.
    enter(Phase.RUN)
    return function(*args, **kwargs)


@contextmanager
def long_scans_as_one_op() -> Iterator[None]:
    """A scope in which `jax.lax.scan` keeps a long scan whole under `disable_jit`, as it does in plain eager code.

    Unrolled, it would compile a slice for each of its rows. JAX cannot unroll a scan over a ref at all, so that is
    kept whole too. The body still runs under `disable_jit`.
    """
    own = jax.lax.scan

    @wraps(own)
    def scan(f: Function, init: Any, xs: Any = None, length: int | None = None, *args: Any, **kwargs: Any) -> Any:
        rows = length or max((len(x) for x in jax.tree.leaves(xs) if getattr(x, "ndim", 0)), default=0)
        has_refs = any(isinstance(x, jax.Ref) for x in jax.tree.leaves(xs))
        if not jax.config.jax_disable_jit or (rows <= LONGEST_UNROLLED and not has_refs):
            return own(f, init, xs, length, *args, **kwargs)
        with jax.disable_jit(False):
            return own(lambda *given: jax.disable_jit()(f)(*given), init, xs, length, *args, **kwargs)

    jax.lax.scan = scan
    try:
        yield
    finally:
        jax.lax.scan = own


def throw_errors(result: Any) -> None:
    """Raise what `set_error_if` noted, and any error that a checkified function returned for its caller to throw."""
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
    """The function inside a bound method or a `partial`, with the arguments that are bound to it."""
    if isinstance(function, MethodType):
        return function.__func__, (function.__self__,), {}
    if isinstance(function, partial):
        inner, args, kwargs = _unbound(function.func)
        return inner, (*args, *function.args), kwargs | function.keywords
    return function, (), {}
