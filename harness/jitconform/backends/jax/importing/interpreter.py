"""Following a jaxpr. Each equation goes to its mapping, or is borrowed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from itertools import islice, pairwise
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jitconform.backends import compositions as c
from jitconform.backends.jax.exported import call_exported
from jitconform.backends.jax.importing import pallas, refs, sharding
from jitconform.backends.jax.importing.control_flow import FLOWS
from jitconform.backends.jax.importing.devices import Devices
from jitconform.backends.jax.importing.parameters import taken_by
from jitconform.backends.jax.importing.primitives import PRIMITIVES
from jitconform.backends.jax.importing.refs import Ref
from jitconform.backends.jax.jaxprs import (
    as_written,
    callee,
    equations,
    holds_numbers,
    is_64_bit,
    is_key,
    jaxprs_in_params,
    place_of,
    plan,
)
from jitconform.backends.protocol import by_kernel
from jitconform.backends.references import is_a_keras_quantiser
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.place import Place
from jitconform.oracle.importing import Importer, KernelError, Role, Unmapped, is_numeric
from jitconform.oracle.noting import Origin, Unimportable
from jitconform.program.namespace import Value

_SAMPLERS = ("random_gamma", "random_poisson")
"""The primitives that draw by rejection, in a loop of their own."""
_SHARED_DRAWS = ("_bernoulli", "_normal", "_truncated_normal", "_uniform")
"""The functions of `jax.random` whose value is a quantile that their bits choose."""


class _NotAlone(Unimportable):
    """An equation has no mapping and cannot be borrowed by itself. A kernel or a `shard_map` around it may be."""


class Interpreter:
    """Values are `xp`'s arrays, `Ref`s, or anything else, such as keys, that JAX itself computes with.

    Inside a `shard_map`, `equation` gets one device's values at a time. Only for a collective, or an equation with one
    in its bodies, does it get the `Shards` of all.
    """

    def __init__(self, xp: Importer, platform: str) -> None:
        self._xp, self._platform, self._functions = xp, platform, list[str]()
        self.devices = Devices(xp)
        self.grid: Sequence[tuple[int, int]] = ()
        """Inside a Pallas kernel, its index along each axis of the grid, and that axis's size."""
        self._constants: dict[int, Any] = {}
        self._plans: dict[int, list[tuple[Any, list[Any]]]] = {}
        self._places: dict[int, Place] = {}

    @property
    def xp(self) -> Importer:
        return self._xp

    def run(self, closed: Any, operands: Sequence[Any]) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        inputs = (*jaxpr.constvars, *jaxpr.invars)
        # The operands of `run_scoped` stand for its body's constants too.
        constants = closed.consts if len(operands) < len(inputs) else ()
        values = dict(zip(inputs, (*map(self.constant, constants), *operands), strict=True))

        def read(variables: Sequence[Any]) -> list[Any]:
            return [self._literal(var) if isinstance(var, Literal) else values[var] for var in variables]

        if id(jaxpr) not in self._plans:
            self._plans[id(jaxpr)] = plan(jaxpr)
        xp = self._xp
        around, outside = xp.place, xp.site
        try:
            for equation, finished in self._plans[id(jaxpr)]:
                if xp.options.with_places:
                    own = self._places.get(id(equation)) or self._places.setdefault(id(equation), place_of(equation))
                    xp.move_to(own.inside(around), equation.primitive.name)
                xp.site, taken = (*outside, equation), read(equation.invars)
                if (used := self._cut(Role.OPERANDS, taken)) is not taken:
                    values.update(p for p in zip(equation.invars, used, strict=True) if not isinstance(p[0], Literal))
                results = self._cut(Role.RESULTS, self._on_each_device(equation, list(used)))
                values.update(zip(equation.outvars, results, strict=True))
                for var in finished:
                    del values[var]
        finally:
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

    def _cut(self, role: Role, values: Sequence[Any]) -> Sequence[Any]:
        if self.devices.in_step:
            return self.devices.each(partial(self._xp.cut, role), values)
        return self._xp.cut(role, values)

    def _on_each_device(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        if not self.devices.in_step or sharding.communicates(equation):
            return self.equation(equation, operands)
        made: dict[tuple[int, ...], Sequence[Any]] = {}

        def once(own: list[Any]) -> Sequence[Any]:
            # Devices that have the same operands round alike, and so go on to take the same branches.
            if (key := tuple(map(id, own))) not in made or not _is_shared(equation):
                made[key] = self.equation(equation, own)
            return made[key]

        return self.devices.each(once, operands)

    def equation(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        name, xp = equation.primitive.name, self._xp
        if xp.is_differenced and name == "custom_vjp_call" and is_a_keras_quantiser(_decorated_in(equation)):
            raise Unimportable("a quantised layer has a surrogate gradient by design")
        with suppress(Unmapped):
            if flow := FLOWS.get(name):
                return self._flow(equation, partial(flow, xp, equation, **taken_by(flow, equation)), operands)
            if name in _DRAWS:
                return _DRAWS[name](self, equation, operands)
            if access := refs.PRIMITIVES.get(name):
                return access(xp, *operands, **taken_by(access, equation))
            if own := _OWN.get(name):
                with suppress(_NotAlone):
                    return own(self, equation, operands, **taken_by(own, equation))
            elif not xp.options.by_kernels and all(isinstance(x, Value) for x in operands):
                return self._mapped(equation, operands)
        return self._borrowed(equation, operands)

    def _flow(self, equation: Any, start: Callable[..., Any], operands: list[Any]) -> list[Any]:
        self._functions.append(equation.params.get("name", ""))
        try:
            return self.devices.follow(start, operands, self.run)
        finally:
            self._functions.pop()

    def _mapped(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, mapping = equation.primitive.name, PRIMITIVES.get(equation.primitive.name)
        if not all(map(holds_numbers, equation.outvars)):
            raise Unmapped
        if mapping is None:
            if written := as_written(equation):
                return self.run(written, operands)
            raise Unmapped
        results = mapping(self._xp, *operands, **taken_by(mapping, equation))
        pairs = list(zip([results] if isinstance(results, Value) else results, equation.outvars, strict=True))
        assert all(x.shape == var.aval.shape for x, var in pairs), f"{name} is mapped to the wrong shape"
        return [c.cast(self._xp, x, var.aval.dtype) for x, var in pairs]

    def _borrowed(self, equation: Any, operands: Sequence[Any]) -> list[Any]:
        if any(isinstance(x, Ref) for x in operands):
            raise _NotAlone(f"{equation.primitive.name} takes a ref")
        if self.devices.in_step:
            raise _NotAlone(f"{equation.primitive.name} needs the other devices")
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

        try:
            return self._xp.borrow(name, kernel, [x for x in operands if isinstance(x, Value)])
        except Unimportable as error:
            if isinstance(error.__cause__, KernelError):
                raise _NotAlone(error) from error
            raise

    def _random_bits(self, equation: Any, operands: list[Any]) -> list[Any]:
        (bits,), level = self._borrowed(equation, operands), self._xp.options.level
        drawing = [name for name in self._functions if name.startswith("_") and hasattr(jax.random, name[1:])]
        can_be_shared = bool(drawing) and drawing[0] in _SHARED_DRAWS
        if level and can_be_shared:
            quantile = level.of_coins if drawing[0] == "_bernoulli" else level.quantile
            bits = self._xp.asarray(np.full(bits.shape, int(quantile * 256**bits.dtype.itemsize), bits.dtype))
        return [self._xp.drawn(bits, Origin.DRAW if can_be_shared else Origin.OTHER_DRAW)]

    def _sampler(self, equation: Any, operands: list[Any]) -> list[Any]:
        return [self._xp.drawn(x, Origin.OTHER_DRAW) for x in self._borrowed(equation, operands)]

    def _platform_index(self, equation: Any, operands: list[Any], platforms: Sequence[Any]) -> list[Any]:
        """Choose the branch of `lax.platform_dependent`. The one whose platforms are None is the default."""
        own = {"cuda", "gpu"} if self._platform == "gpu" else {"cpu"}
        return [self._xp.asarray(next(at for at, names in enumerate(platforms) if names is None or own & set(names)))]


_DRAWS = {"random_bits": Interpreter._random_bits, **dict.fromkeys(_SAMPLERS, Interpreter._sampler)}
"""These are borrowed with all of their parameters, and are then marked as draws."""
_OWN: dict[str, Callable[..., Sequence[Any]]] = {
    "platform_index": Interpreter._platform_index,
    "empty2": lambda interpreter, equation, operands, dtype: [interpreter.xp.zeros((), dtype)],
    "pallas_call": pallas.call,
    "call_exported": call_exported,
    "program_id": pallas.program_id,
    "num_programs": pallas.num_programs,
    "shard_map": sharding.shard_map,
    "axis_index": sharding.axis_index,
    **sharding.COLLECTIVES,
    **dict.fromkeys((*sharding.CASTS, "accum_grad_in_ref", "multiple_of"), lambda interpreter, equation, xs: xs),
}
"""The mappings that need to know where the interpreter is, or that take any kind of value."""


def _decorated_in(equation: Any) -> str:
    """The file of the function that `jax.custom_gradient` decorates. Empty for any other `custom_vjp`."""
    for each in islice(equations(callee(equation)), 1):
        traceback = each.source_info.traceback
        for inner, outer in pairwise(traceback.frames if traceback else ()):
            if outer.function_name.endswith("wrapped_fun") and outer.file_name.endswith("custom_derivatives.py"):
                return str(inner.file_name)
    return ""


@lru_cache(maxsize=4096)
def _is_shared(equation: Any) -> bool:
    """Whether one device's results serve all that have its operands. A body has cuts on each device."""
    has_bodies = equation.primitive.name in FLOWS or any(True for _ in jaxprs_in_params(equation.params))
    return not (equation.effects or has_bodies or as_written(equation))


def _to_numpy(value: Any) -> Any:
    return np.asarray(value) if hasattr(value, "dtype") and not is_key(value) else value


def _doubled(parameter: Any) -> Any:
    return dtypes.doubled(parameter) if isinstance(parameter, np.dtype) and parameter.itemsize else parameter


def bound(equation: Any, operands: Sequence[Any], params: Mapping[str, Any]) -> list[Any]:
    primitive = equation.primitive
    named = primitive.get_bind_params(params)
    functions, named = named if isinstance(named, tuple) else ((), named)
    with equation.ctx.manager, _outside_the_mesh():
        results = primitive.bind(*functions, *operands, **named)
    return list(results) if primitive.multiple_results else [results]


def _outside_the_mesh() -> Any:
    """An equation of a `shard_map` is bound on one device's values, which are plain arrays."""
    is_inside = jax.sharding.get_abstract_mesh().manual_axes
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())) if is_inside else ExitStack()


@lru_cache(maxsize=256)
def _kernel(equation: Any, is_wide: bool) -> Callable[..., list[Any]]:
    """Bound by itself, a sampler or an op with a body would be compiled anew at each of the oracle's calls."""
    params = {key: _doubled(value) if is_wide else value for key, value in equation.params.items()}
    params |= {key: None for key, x in params.items() if isinstance(x, jax.NamedSharding) and x.mesh.manual_axes}

    def alone(*operands: Any) -> list[Any]:
        return bound(equation, operands, params)

    is_dear = equation.primitive.name in _SAMPLERS or any(True for _ in jaxprs_in_params(params))
    return jax.jit(alone) if is_dear else alone
