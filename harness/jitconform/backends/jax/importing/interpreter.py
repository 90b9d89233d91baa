"""Interpreting a jaxpr, one equation at a time.

A mapping writes a primitive in the catalogue's ops. An equation without a mapping is borrowed, which means that JAX's
own kernel computes it.
"""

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
    SAMPLERS,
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

_SHARED_DRAWS = ("_bernoulli", "_normal", "_truncated_normal", "_uniform")
"""The `jax.random` functions that turn their bits into a quantile, so that two frameworks can share their draws."""


class _NotBorrowable(Unimportable):
    """An equation has no mapping and cannot be borrowed by itself, though an enclosing kernel or `shard_map` may be."""


class Interpreter:
    """Interprets jaxprs with `xp`.

    A value is an array of `xp`, a `Ref`, or anything else, such as a PRNG key, that is left to JAX itself.

    Inside a `shard_map`, `equation` gets one device's values at a time. It gets the `Shards` of all devices only for a
    collective, or for an equation with a collective in its bodies.
    """

    def __init__(self, xp: Importer, platform: str) -> None:
        self._xp, self._platform, self._functions = xp, platform, list[str]()
        self.devices = Devices(xp)
        self.grid: Sequence[tuple[int, int]] = ()
        """The current index and the size of each axis of the grid, inside a Pallas kernel."""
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
                    loc = self._places.get(id(equation)) or self._places.setdefault(id(equation), place_of(equation))
                    xp.move_to(loc.inside(around), equation.primitive.name)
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
            imported = Ref(self._xp.given(np.array(value[...]))) if is_ref else self._imported(value)
            self._constants[id(value)] = value, imported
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
        results: dict[tuple[int, ...], Sequence[Any]] = {}

        def once(local: list[Any]) -> Sequence[Any]:
            # Devices with the same operands share one result, so they round alike and take the same branches.
            if (key := tuple(map(id, local))) not in results or not _is_shared(equation):
                results[key] = self.equation(equation, local)
            return results[key]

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
            if handler := _OWN.get(name):
                with suppress(_NotBorrowable):
                    return handler(self, equation, operands, **taken_by(handler, equation))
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
            raise _NotBorrowable(f"{equation.primitive.name} takes a ref")
        if self.devices.in_step:
            raise _NotBorrowable(f"{equation.primitive.name} needs the other devices")
        name, outputs = equation.primitive.name, list[list[Any]]()
        if name.endswith("callback") and (recorded := self._xp.recorded_results()):
            self._xp.borrowed_ops[name] = False
            unused = (np.zeros(var.aval.shape, var.aval.dtype) for var in equation.outvars)
            return [self._xp.asarray(recorded.get(position, zeros)) for position, zeros in enumerate(unused)]

        def call(is_wide: bool, *arrays: Any) -> list[Any]:
            given = iter(arrays)
            inputs = [jax.numpy.asarray(next(given)) if isinstance(x, Value) else x for x in operands]
            return _kernel(equation, is_wide)(*inputs)

        def kernel(arrays: Sequence[Array], is_wide: bool) -> list[Any]:
            # Neither can be widened: a callback has fixed dtypes, and in a wider dtype a sampler draws other bits.
            if is_wide and (name.endswith("callback") or name in SAMPLERS):
                raise KernelError(name)
            # An equation with an effect runs only once, however often the oracle calls the kernel.
            if not (outputs and equation.effects):
                with jax.enable_x64(is_wide or any(map(is_64_bit, (*equation.invars, *equation.outvars)))):
                    outputs[:] = [by_kernel(lambda: list(map(_to_numpy, call(is_wide, *arrays))))]
            return outputs[0]

        try:
            return self._xp.borrow(name, kernel, [x for x in operands if isinstance(x, Value)])
        except Unimportable as error:
            if isinstance(error.__cause__, KernelError):
                raise _NotBorrowable(error) from error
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
        """Choose the branch of `lax.platform_dependent`. The branch whose platforms are None is the default."""
        here = {"cuda", "gpu"} if self._platform == "gpu" else {"cpu"}
        return [self._xp.asarray(next(at for at, names in enumerate(platforms) if names is None or here & set(names)))]


_DRAWS = {"random_bits": Interpreter._random_bits, **dict.fromkeys(SAMPLERS, Interpreter._sampler)}
"""The random primitives. Each is borrowed with all of its parameters, and its results are marked as draws."""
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
"""The mappings that need the interpreter's state, such as the current device, or that take values other than arrays."""


def _decorated_in(equation: Any) -> str:
    """Return the file of the function that `jax.custom_gradient` decorates, or "" for any other `custom_vjp`."""
    for first in islice(equations(callee(equation)), 1):
        traceback = first.source_info.traceback
        for inner, outer in pairwise(traceback.frames if traceback else ()):
            if outer.function_name.endswith("wrapped_fun") and outer.file_name.endswith("custom_derivatives.py"):
                return str(inner.file_name)
    return ""


@lru_cache(maxsize=4096)
def _is_shared(equation: Any) -> bool:
    """Return whether devices with equal operands can share results.

    An op with a body has cuts on each device, so its results are not shared.
    """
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
    """Return a scope without manual axes, since an equation of a `shard_map` is bound on one device's plain arrays."""
    is_inside = jax.sharding.get_abstract_mesh().manual_axes
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())) if is_inside else ExitStack()


@lru_cache(maxsize=256)
def _kernel(equation: Any, is_wide: bool) -> Callable[..., list[Any]]:
    """Return a cached function that binds the equation's primitive.

    A sampler or an op with a body is jitted, since it would otherwise be compiled anew at each of the oracle's calls.
    """
    params = {key: _doubled(value) if is_wide else value for key, value in equation.params.items()}
    params |= {key: None for key, x in params.items() if isinstance(x, jax.NamedSharding) and x.mesh.manual_axes}

    def alone(*operands: Any) -> list[Any]:
        return bound(equation, operands, params)

    is_costly = equation.primitive.name in SAMPLERS or any(True for _ in jaxprs_in_params(params))
    return jax.jit(alone) if is_costly else alone
