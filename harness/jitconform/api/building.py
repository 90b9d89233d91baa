"""Turn the arguments of `case`, `check` and `assert_conforms` into a `Case`, or raise a clear `CaseError`."""

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf
from typing import Any, TypedDict

import numpy as np

from jitconform.backends import DEVICES, FRAMEWORKS, unpacker
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.cards import CARDS
from jitconform.model.case import (
    CHECKS,
    Case,
    ExpectedError,
    Function,
    NativeCase,
    PortableCase,
    PortCase,
    Presentation,
    Tolerance,
)
from jitconform.model.dtypes import DType
from jitconform.model.errors import CaseError
from jitconform.model.gaps import Caveat
from jitconform.model.generators import Generator
from jitconform.model.installed import why_no_gpu_compiler
from jitconform.model.nests import Unpack
from jitconform.model.policy import Policy
from jitconform.model.precision import MATMULS
from jitconform.model.wording import suggestion

MODES = ("reverse", "forward", "reverse-reverse", "forward-reverse", "reverse-forward", "forward-forward")


class Options(TypedDict, total=False):
    """The keyword arguments of `case`, `check` and `assert_conforms`. The docstring of `check` describes them."""

    tf: Function
    jax: Function
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    reference: Function
    original: str | Function
    checks: Sequence[str]
    dtypes: Sequence[Any]
    frameworks: Sequence[str]
    devices: Sequence[str]
    gradients: Sequence[str]
    wrt: Sequence[int | str]
    expect: ExpectedError | Mapping[str, ExpectedError]
    tolerance: Tolerance
    matmul: str
    seed: int
    jit_compile: bool
    strict: bool
    allow: Sequence[str]
    resolution: float
    timeout: float
    speed: bool
    compile_for: Sequence[str]
    shard_axis: int


def build(portable: Function | None, given: Mapping[str, Any]) -> Case:
    choose("argument", given, Options.__annotations__)
    options = {key: value for key, value in given.items() if value is not None}
    functions = _functions(portable, options)
    first = next(iter(functions.values()))
    arguments = _arguments(first, options, None if portable else unpacker(functions))
    if portable and "reference" in options:
        raise CaseError("a portable function is its own reference; reference= is for tf= and jax=")
    _require(options, "reference", callable, "a function")
    _require(options, "tolerance", lambda t: isinstance(t, Tolerance), "jitconform.tolerance(...)")
    _require(options, "seed", lambda seed: isinstance(seed, int) and seed >= 0, "an integer from 0 up")
    for switch in ("strict", "jit_compile", "speed"):
        _require(options, switch, lambda value: isinstance(value, bool), "True or False")
    for key in ("resolution", "timeout"):
        _require(options, key, lambda limit: type(limit) in (int, float) and 0 < limit < inf, "a positive number")
    _require(options, "matmul", lambda matmul: isinstance(matmul, str), "'highest' or 'tf32'")

    port = _port(portable, functions, options)
    expect = _expect(options.get("expect", {}), functions)
    common: dict[str, Any] = {
        "name": getattr(first, "__name__", type(first).__name__).strip("<>"),
        "frameworks": choose("framework", options.get("frameworks", functions), functions),
        "devices": choose("device", options["devices"], DEVICES) if "devices" in options else None,
        "arguments": arguments,
        "dtypes": _dtypes(arguments, options.get("dtypes"), only_one=bool(expect)),
        "chose_dtypes": "dtypes" in options,
        "checks": choose("check", options["checks"], CHECKS) if "checks" in options else None,
        "gradients": choose("gradient mode", options.get("gradients", "reverse"), MODES),
        "wrt": _wrt(options["wrt"], arguments) if "wrt" in options else None,
        "expect": expect,
        "tolerance": options.get("tolerance"),
        "resolution": options.get("resolution"),
        "policy": Policy(
            options.get("strict", False), _allowed(options.get("allow", ())), seconds=options.get("timeout")
        ),
        "matmul": choose("matmul precision", options["matmul"], MATMULS)[0] if "matmul" in options else None,
        "speed": options.get("speed", False),
        "cards": choose("card", options["compile_for"], CARDS) if "compile_for" in options else (),
        "seed": options.get("seed"),
    }
    if common["cards"] and (reason := why_no_gpu_compiler(common["frameworks"])):
        raise CaseError(reason)
    if "shard_axis" in options:
        return _sharded(portable, options, common)
    if portable is not None:
        return PortableCase(function=portable, **common)
    common |= {
        "functions": functions,
        "reference": options.get("reference"),
        "jit_compile": options.get("jit_compile", False),
    }
    return PortCase(**port, **common) if port else NativeCase(**common)


def _port(portable: Function | None, functions: Mapping[str, Function], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a `PortCase`, or an empty dict if there is no second function to compare with."""
    framework, *others = functions
    _require(options, "original", lambda given: isinstance(given, str) or callable(given), "a function, 'tf' or 'jax'")
    if isinstance(original := options.get("original", framework), str):
        choose("original", original, functions)
        return {"original": original} if others else {}
    if portable is not None:
        raise CaseError("a portable function has no original; give the new function as tf= or jax=")
    if others:
        raise CaseError(
            "original= is a function, so give only one of tf= and jax=; with both, it must be 'tf' or 'jax'"
        )
    if "reference" in options:
        raise CaseError("give either original= or reference=, since each says what the right answer is")
    try:
        _arguments(original, options, unpacker(functions))
    except CaseError as error:
        raise CaseError(f"for original=, {error}") from None
    return {"original": framework, "rewritten": original}


def _sharded(portable: Function | None, options: Mapping[str, Any], common: Mapping[str, Any]) -> PortableCase:
    if portable is None:
        raise CaseError("shard_axis= is for a portable function; give a JAX function arrays that are sharded")
    _require(options, "shard_axis", lambda axis: type(axis) is int, "an axis, such as 0")
    can_shard = [name for name, framework in FRAMEWORKS.items() if framework.shards]
    overrides = {
        "frameworks": choose("framework that shards", options.get("frameworks", can_shard), can_shard),
        "checks": common["checks"] or ("values", "gradients"),
    }
    return PortableCase(
        function=portable, presentation=Presentation(sharded=options["shard_axis"]), **{**common, **overrides}
    )


def _allowed(given: Any) -> tuple[str, ...]:
    return choose("caveat", given, list(map(str, Caveat))) if several(given) else ()


def choose(what: str, given: Any, allowed: Collection[str]) -> tuple[str, ...]:
    """Return `given`, which is one name or several, as a tuple. Raise `CaseError` if a name is not in `allowed`."""
    names = several(given)
    for name in names:
        if name not in list(allowed):
            raise CaseError(f"unknown {what} {name!r}; {suggestion(name, allowed)}")
    if not names and not isinstance(given, Mapping):
        raise CaseError(f"choose at least one {what}, from {', '.join(allowed)}")
    return tuple(dict.fromkeys(names))


def several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _require(options: Mapping[str, Any], key: str, is_valid: Function, wanted: str) -> None:
    if key in options and not is_valid(options[key]):
        raise CaseError(f"{key}= takes {wanted}, not {_in_a_word(options[key])}")


def _in_a_word(value: Any) -> str:
    if isinstance(value, Generator) or hasattr(value, "__array__"):
        return "one array"
    return repr(value) if isinstance(value, str | int | float) else f"a {type(value).__name__}"


def _functions(portable: Function | None, options: Mapping[str, Any]) -> dict[str, Function]:
    native = {name: options[name] for name in FRAMEWORKS if name in options}
    if (portable is None) == (not native):
        raise CaseError("give either a portable function, whose first parameter is xp, or tf= and/or jax=")
    for name in native:
        _require(options, name, callable, "a function")
    if portable is not None and not callable(portable):
        raise CaseError(f"the portable function is {_in_a_word(portable)}, which cannot be called")
    return native if portable is None else dict.fromkeys(FRAMEWORKS, portable)


def _arguments(function: Function, options: Mapping[str, Any], unpack: Unpack | None) -> Arguments:
    """Check the arguments against the function's signature, and flatten them.

    `unpack` is None for a portable function, whose first parameter is `xp`.
    """
    takes_xp = unpack is None
    _require(options, "args", lambda args: isinstance(args, tuple | list), "a tuple, such as args=(x,)")
    _require(options, "kwargs", lambda kwargs: isinstance(kwargs, Mapping), "a dict")
    args, kwargs = options.get("args", ()), options.get("kwargs", {})
    try:
        signature = inspect.signature(function)
    except ValueError:  # Built-in functions may have none.
        return Arguments.of(args, kwargs, (), unpack)
    try:
        signature.bind(*[None] * takes_xp, *args, **kwargs)
    except TypeError as error:
        hint = "; a portable function takes xp first" if takes_xp else ""
        raise CaseError(f"the arguments do not fit the signature {signature}: {error}{hint}") from None
    positional = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    return Arguments.of(args, kwargs, positional[takes_xp:], unpack)


def _dtypes(arguments: Arguments, chosen: Any, *, only_one: bool) -> tuple[DType, ...]:
    followed = {kind for a in arguments.arrays if isinstance(a, Generator) for kind in a.follows}
    all_dtypes = arguments.dtypes_under(np.dtype(np.float32))
    # A cell is named after a plain array's dtype, not a container's: a sparse tensor's first array is its indices.
    plain_dtypes = [dtype for slot, dtype in zip(arguments.slots, all_dtypes, strict=True) if not slot.in_container]
    if chosen is None:
        if "float" in followed:
            return tuple(map(dtypes.resolve, ["float32"] if only_one else dtypes.FLOATS))
        return (plain_dtypes[0] if plain_dtypes else np.dtype(np.float32),)
    resolved = tuple(dict.fromkeys(map(dtypes.resolve, several(chosen))))
    if not resolved:
        raise CaseError("choose at least one dtype")
    for dtype in resolved:
        if dtypes.kind(dtype) not in followed and [dtype] not in (plain_dtypes[:1], all_dtypes[:1]):
            raise CaseError(f"no argument can be drawn as {dtype}; literal arrays keep their own dtype")
    return resolved


def _wrt(given: Any, arguments: Arguments) -> tuple[int | str, ...]:
    arrays = zip(arguments.slots, arguments.dtypes_under(np.dtype(np.float32)), strict=True)
    allowed = [key for slot, dtype in arrays if dtypes.is_inexact(dtype) for key in slot.argument]
    for key in several(given):
        if key not in allowed:
            names = ", ".join(dict.fromkeys(k for k in allowed if isinstance(k, str))) or "none"
            raise CaseError(f"wrt={key!r} names no argument that holds floats; choose from: {names}")
    return several(given)


def _expect(given: Any, functions: Mapping[str, Function]) -> dict[str, ExpectedError]:
    by_framework = given if isinstance(given, Mapping) else dict.fromkeys(functions, given)
    choose("framework in expect=", by_framework, functions)
    for expected in by_framework.values():
        if expected is not None and not isinstance(expected, ExpectedError):
            raise CaseError(f"expect= takes jitconform.refused(...) or raises(...), not {_in_a_word(expected)}")
    return {name: expected for name, expected in by_framework.items() if expected is not None}
