"""Following a jaxpr: its calls, loops, branches, refs and keys."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jitconform.backends import compositions as c
from jitconform.backends.jax import private
from jitconform.backends.jax.importing.primitives import PRIMITIVES
from jitconform.backends.jax.jaxprs import (
    CALLS,
    as_written,
    callee,
    expansion,
    holds_numbers,
    is_key,
    jaxprs_in_params,
    place_of,
    plan,
    scan_counts,
)
from jitconform.backends.protocol import by_kernel
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.place import Place
from jitconform.oracle.importing import Importer, KernelError, Role, Unmapped, is_numeric
from jitconform.oracle.noting import MOST_STEPS, Origin, Unimportable
from jitconform.program.namespace import Value

_SAMPLERS = ("random_gamma", "random_poisson")
"""The primitives that draw by rejection, in a loop of their own."""
_SHARED_DRAWS = ("_bernoulli", "_normal", "_truncated_normal", "_uniform")
"""The functions of `jax.random` whose value is a quantile that their bits choose."""


@dataclass
class Ref:
    value: Any


class Follower:
    """Values are `xp`'s arrays, `Ref`s, or anything else, such as keys, that JAX itself computes with."""

    def __init__(self, xp: Importer, platform: str) -> None:
        self._xp, self._platform, self._functions = xp, platform, list[str]()
        self._constants: dict[int, Any] = {}
        self._plans: dict[int, list[tuple[Any, list[Any]]]] = {}
        self._places: dict[int, Place] = {}

    def run(self, closed: Any, operands: Sequence[Any]) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        given = (*map(self.constant, getattr(closed, "consts", ())), *operands)
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), given, strict=True))

        def read(variables: Sequence[Any]) -> list[Any]:
            return [self._literal(var) if isinstance(var, Literal) else values[var] for var in variables]

        if id(jaxpr) not in self._plans:
            self._plans[id(jaxpr)] = plan(jaxpr)
        xp = self._xp
        around, outside = xp.place, xp.site
        for equation, finished in self._plans[id(jaxpr)]:
            if xp.options.with_places:
                own = self._places.get(id(equation)) or self._places.setdefault(id(equation), place_of(equation))
                xp.move_to(own.inside(around), equation.primitive.name)
            xp.site, own_operands = (*outside, equation), read(equation.invars)
            if (used := xp.cut(Role.OPERANDS, own_operands)) is not own_operands:
                values.update((v, x) for v, x in zip(equation.invars, used, strict=True) if not isinstance(v, Literal))
            results = xp.cut(Role.RESULTS, self.equation(equation, list(used)))
            values.update(zip(equation.outvars, results, strict=True))
            for var in finished:
                del values[var]
        xp.move_to(around)
        xp.site = outside
        return read(jaxpr.outvars)

    def constant(self, value: Any) -> Any:
        if id(value) not in self._constants:
            is_ref = isinstance(value, jax.Ref)
            made = Ref(self._xp.given(np.array(value[...]))) if is_ref else self._imported(value)
            self._constants[id(value)] = value, made
        return self._constants[id(value)][1]

    def _literal(self, literal: Any) -> Any:
        if id(literal) not in self._constants:
            value = literal.val if is_key(literal.val) else np.asarray(literal.val, literal.aval.dtype)
            self._constants[id(literal)] = literal, self._imported(value)
        return self._constants[id(literal)][1]

    def _imported(self, value: Any) -> Any:
        array = _to_numpy(value)
        return self._xp.asarray(array) if is_numeric(array) else value

    def equation(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        name, params = equation.primitive.name, equation.params
        if name in CALLS:
            return self._call(equation, operands)
        if own := _OWN.get(name):
            return own(self, equation, operands, **params)
        is_plain = all(isinstance(x, Value) for x in operands) and all(map(holds_numbers, equation.outvars))
        if is_plain and name in PRIMITIVES and not self._xp.options.by_kernels:
            with suppress(Unmapped):
                results = PRIMITIVES[name](self._xp, *operands, **params)
                pairs = list(zip([results] if isinstance(results, Value) else results, equation.outvars, strict=True))
                assert all(x.shape == var.aval.shape for x, var in pairs), f"{name} is mapped to the wrong shape"
                return [c.cast(self._xp, x, var.aval.dtype) for x, var in pairs]
        if (
            is_plain
            and name not in PRIMITIVES
            and not self._xp.options.by_kernels
            and (written := as_written(equation))
        ):
            return self.run(written, operands)
        return self._borrowed(equation, operands)

    def _call(self, equation: Any, operands: list[Any]) -> list[Any]:
        self._functions.append(equation.params.get("name", ""))
        results = self.run(callee(equation), operands)
        self._functions.pop()
        return results

    def _borrowed(self, equation: Any, operands: Sequence[Any]) -> list[Any]:
        if any(isinstance(x, Ref) for x in operands):
            raise Unimportable(f"{equation.primitive.name} takes a ref")
        name, made = equation.primitive.name, list[list[Any]]()
        if name.endswith("callback") and (recorded := self._xp.recorded_results()):
            self._xp.borrowed_ops[name] = False
            unused = (np.zeros(var.aval.shape, var.aval.dtype) for var in equation.outvars)
            return [self._xp.asarray(recorded.get(position, zeros)) for position, zeros in enumerate(unused)]

        def call(is_wide: bool, *arrays: Any) -> list[Any]:
            given = iter(arrays)
            own = [jax.numpy.asarray(next(given)) if isinstance(x, Value) else x for x in operands]
            return _kernel(equation, is_wide)(*own)

        def kernel(arrays: Sequence[Array], is_wide: bool) -> list[Any]:
            # A callback has the one signature, and in a wider dtype a sampler draws other bits.
            if is_wide and (name.endswith("callback") or name in _SAMPLERS):
                raise KernelError(name)
            # An effect happens once, whatever the oracle tries.
            if not (made and equation.effects):
                with jax.enable_x64(is_wide or any(map(is_64_bit, (*equation.invars, *equation.outvars)))):
                    made[:] = [by_kernel(lambda: list(map(_to_numpy, call(is_wide, *arrays))))]
            return made[0]

        return self._xp.borrow(name, kernel, [x for x in operands if isinstance(x, Value)])

    def _random_bits(self, equation: Any, operands: list[Any], **_: Any) -> list[Any]:
        (bits,), level = self._borrowed(equation, operands), self._xp.options.level
        drawing = [name for name in self._functions if name.startswith("_") and hasattr(jax.random, name[1:])]
        can_be_shared = bool(drawing) and drawing[0] in _SHARED_DRAWS
        if level and can_be_shared:
            quantile = level.of_coins if drawing[0] == "_bernoulli" else level.quantile
            bits = self._xp.asarray(np.full(bits.shape, int(quantile * 256**bits.dtype.itemsize), bits.dtype))
        return [self._xp.drawn(bits, Origin.DRAW if can_be_shared else Origin.OTHER_DRAW)]

    def _sampler(self, equation: Any, operands: list[Any], **_: Any) -> list[Any]:
        return [self._xp.drawn(x, Origin.OTHER_DRAW) for x in self._borrowed(equation, operands)]

    def _platform_index(self, equation: Any, operands: list[Any], platforms: Sequence[Any]) -> list[Any]:
        """Choose the branch of `lax.platform_dependent`. The one whose platforms are None is the default."""
        own = {"cuda", "gpu"} if self._platform == "gpu" else {"cpu"}
        return [self._xp.asarray(next(at for at, names in enumerate(platforms) if names is None or own & set(names)))]

    def _cond(self, equation: Any, operands: list[Any], branches: Any, **_: Any) -> list[Any]:
        return self.run(branches[int(np.clip(self._xp.known(operands[0]), 0, len(branches) - 1))], operands[1:])

    def _while(self, equation: Any, operands: list[Any], cond_nconsts: int, body_nconsts: int, **p: Any) -> list[Any]:
        xp, start = self._xp, cond_nconsts + body_nconsts
        carry = operands[start:]
        for _ in range(MOST_STEPS):
            (goes_on,) = xp.cut(Role.CONDITION, self.run(p["cond_jaxpr"], [*operands[:cond_nconsts], *carry]))
            if not (mask := xp.known(goes_on)).any():
                return carry
            after = list(xp.cut(Role.CARRY, self.run(p["body_jaxpr"], [*operands[cond_nconsts:start], *carry])))
            # Under vmap each row has its own condition.
            carry = after if mask.all() else [self._rows(mask, *pair) for pair in zip(after, carry, strict=True)]
        raise Unimportable("a loop does not end")

    def _rows(self, mask: Array, chosen: Any, other: Any) -> Any:
        where = self._xp.where if isinstance(chosen, Value) else jax.numpy.where
        return where(mask.reshape(mask.shape + (1,) * (chosen.ndim - mask.ndim)), chosen, other)

    def _scan(self, equation: Any, operands: list[Any], jaxpr: Any, length: int, reverse: bool, **p: Any) -> list[Any]:
        constants, count = scan_counts(p)
        carry, xs, rows = operands[constants : constants + count], operands[constants + count :], []
        for index in range(length)[:: -1 if reverse else 1]:
            results = self.run(jaxpr, [*operands[:constants], *carry, *(x[index] for x in xs)])
            results = list(self._xp.cut(Role.CARRY, results))
            carry = results[:count]
            rows.append(results[count:])
        if not rows:
            return [*carry, *(c.filled(self._xp, v.aval.shape, 0, v.aval.dtype) for v in equation.outvars[count:])]
        columns = zip(*rows[:: -1 if reverse else 1], strict=True)
        return [*carry, *((self._xp if isinstance(each[0], Value) else jax.numpy).stack(each) for each in columns)]

    def _linear_solve(self, equation: Any, operands: list[Any], const_lengths: Any, jaxprs: Any) -> list[Any]:
        """The operands are the constants of `matvec`, `vecmat`, `solve` and `transpose_solve`, and then the vectors."""
        start = const_lengths.matvec + const_lengths.vecmat
        constants = operands[start : start + const_lengths.solve]
        return self.run(jaxprs.solve, [*constants, *operands[sum(const_lengths) :]])

    def _access(self, equation: Any, operands: list[Any], **params: Any) -> list[Any]:
        """`get`, `swap` and `addupdate`. JAX's own `get` on a ref of positions says which elements are meant."""
        xp, name, ref = self._xp, equation.primitive.name, operands[0]
        indices = [xp.known(x) for x in operands[1 + (name != "get") :]]
        places = jax.new_ref(jax.numpy.asarray(c.positions(ref.value.shape), np.int32))
        places = np.asarray(_get_primitive().bind(places, *indices, **params))
        before = c.picked(xp, ref.value, places)
        if name != "get":
            ref.value = c.scattered(xp, "update" if name == "swap" else "add", ref.value, places, operands[1])
        return [before][: len(equation.outvars)]


_OWN: dict[str, Callable[..., Sequence[Any]]] = {
    "cond": Follower._cond,
    "while": Follower._while,
    "scan": Follower._scan,
    "custom_linear_solve": Follower._linear_solve,
    "random_bits": Follower._random_bits,
    **dict.fromkeys(_SAMPLERS, Follower._sampler),
    "platform_index": Follower._platform_index,
    private.HIGH_LEVEL_CALL: lambda self, equation, operands, **_: self.run(expansion(equation), operands),
    "empty2": lambda self, equation, operands, dtype, **_: [self._xp.zeros((), dtype)],
    "new_ref": lambda self, equation, operands, **_: [Ref(operands[0])],
    "freeze": lambda self, equation, operands, **_: [operands[0].value],
    **dict.fromkeys(("get", "swap", "addupdate"), Follower._access),
}


@cache
def _get_primitive() -> Any:
    """Return the primitive that reads a ref, which JAX 0.9 does not export."""
    traced = jax.make_jaxpr(lambda x: jax.new_ref(x)[...])(0)
    return next(equation.primitive for equation in traced.eqns if equation.primitive.name == "get")


def is_64_bit(var: Any) -> bool:
    return holds_numbers(var) and dtypes.is_64_bit(var.aval.dtype)


def _to_numpy(value: Any) -> Any:
    return np.asarray(value) if hasattr(value, "dtype") and not is_key(value) else value


def _doubled(parameter: Any) -> Any:
    return dtypes.doubled(parameter) if isinstance(parameter, np.dtype) and parameter.itemsize else parameter


def bound(equation: Any, operands: Sequence[Any], params: Mapping[str, Any]) -> list[Any]:
    primitive = equation.primitive
    named = primitive.get_bind_params(params)
    functions, named = named if isinstance(named, tuple) else ((), named)
    with equation.ctx.manager:
        results = primitive.bind(*functions, *operands, **named)
    return list(results) if primitive.multiple_results else [results]


@lru_cache(maxsize=256)
def _kernel(equation: Any, is_wide: bool) -> Callable[..., list[Any]]:
    """Bound by itself, a sampler or an op with a body would be compiled anew at each of the oracle's calls."""
    params = {key: _doubled(value) if is_wide else value for key, value in equation.params.items()}

    def alone(*operands: Any) -> list[Any]:
        return bound(equation, operands, params)

    is_dear = equation.primitive.name in _SAMPLERS or any(True for _ in jaxprs_in_params(params))
    return jax.jit(alone) if is_dear else alone
