"""A jaxpr as a trace that can be imported, with its custom derivatives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jitconform.backends.jax.cuts import outline
from jitconform.backends.jax.importing.follower import Follower, Ref, bound, is_64_bit
from jitconform.backends.jax.jaxprs import (
    JAX,
    callee,
    equations,
    is_key,
    place_of,
)
from jitconform.backends.protocol import attempt
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.place import Place, among
from jitconform.model.run import Raised
from jitconform.oracle.importing import CustomRule, Importer
from jitconform.oracle.noting import Site, Unimportable
from jitconform.oracle.pieces.cuts import Outline
from jitconform.program.namespace import Value

_CUSTOM = ("custom_jvp_call", "custom_vjp_call")


@dataclass(frozen=True)
class JaxTrace:
    jaxpr: Any
    """Closed. It takes the call's arrays."""
    paths: Sequence[str]
    """Of the results, which come first among its outputs."""
    state: Sequence[str]
    """The names of the other outputs, which are what the call left in its arguments."""
    refs: Mapping[str, Any]
    platform: str
    """The one that it is compiled for, "cpu" or "gpu"."""
    has_fixed_draws = False
    draws_as_eagerly = True

    def __call__(self, xp: Importer, arrays: Sequence[Value]) -> tuple[dict[str, Any], dict[str, Any]]:
        follower = (Follower if xp.custom_rules is None else _RuleFinder)(xp, self.platform)
        made = (
            xp.asarray(np.array(jax.random.key_data(x))) if is_key(x) else x for x in follower.run(self.jaxpr, arrays)
        )
        results, state = (dict(zip(names, made, strict=False)) for names in (self.paths, self.state))
        return results, state | {name: follower.constant(ref).value for name, ref in self.refs.items()}

    @property
    def has_custom_rules(self) -> bool:
        return any(map(_is_users_rule, equations(self.jaxpr)))

    @cached_property
    def outline(self) -> Outline:
        return outline(self.jaxpr)

    def describe(self, site: Site) -> tuple[str, Place]:
        return site[-1].primitive.name, reduce(lambda call, own: own.inside(call), map(place_of, site))


class _RuleFinder(Follower):
    def equation(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        results, rules = super().equation(equation, operands), self._xp.custom_rules
        if rules is None or not _is_users_rule(equation) or any(rule.site is equation for rule in rules):
            return results
        if all(isinstance(x, Value) for x in results) and not any(isinstance(x, Ref) for x in operands):
            rules.append(_custom_rule(self._xp, self._platform, equation, operands, results))
        return results


def _definition(function: Any) -> Place:
    """The first line of a jaxpr's function, or of a backward rule."""
    info = getattr(function, "jaxpr", function).debug_info
    return among([(info.func_filename or JAX, info.func_lineno or 0)], JAX)


def _is_users_rule(equation: Any) -> bool:
    """JAX's own rules, as for `relu` and `logaddexp`, are the catalogue's business."""
    return equation.primitive.name in _CUSTOM and bool(_definition(callee(equation)).file)


def _custom_rule(
    xp: Importer, platform: str, equation: Any, operands: Sequence[Any], results: Sequence[Value]
) -> CustomRule:
    moves = [isinstance(x, Value) and dtypes.is_inexact(x.dtype) for x in operands]
    fixed = [xp.known(x) if isinstance(x, Value) else x for x in operands]
    returned = [position for position, x in enumerate(results) if dtypes.is_inexact(x.dtype)]

    def with_fixed(floats: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
        given = iter(floats)
        return [next(given) if each else convert(x) for each, x in zip(moves, fixed, strict=True)]

    def forward(xp: Importer, floats: Sequence[Value]) -> list[Value]:
        follower = Follower(xp, platform)
        made = follower.run(callee(equation), with_fixed(floats, follower.constant))
        return [made[position] for position in returned]

    def pulled(cotangents: Sequence[Array], *floats: Any) -> Any:
        def function(*floats: Any) -> list[Any]:
            made = bound(equation, with_fixed(floats, lambda x: x), equation.params)
            return [made[position] for position in returned]

        return jax.vjp(function, *floats)[1](list(cotangents))

    def backward(xp: Importer, floats: Sequence[Value], cotangents: Sequence[Array]) -> list[tuple[Value, Place]]:
        with jax.enable_x64(any(map(is_64_bit, equation.invars))):
            zeros = [np.zeros(x.shape, x.dtype) for x in floats]
            traced = attempt(lambda: jax.make_jaxpr(partial(pulled, cotangents))(*zeros), Raised.of)
        if isinstance(traced, Raised):
            raise Unimportable(f"its rule raises {traced} on its own")
        if any(isinstance(x, jax.core.Tracer) for x in traced.consts):
            raise Unimportable("its rule closes over a traced value")
        makers = {var: each for each in traced.jaxpr.eqns for var in each.outvars}
        lines = [None if isinstance(var, Literal) else _line(makers.get(var)) for var in traced.jaxpr.outvars]
        made = Follower(xp, platform).run(traced, floats)
        # JAX gives the steps of a `custom_vjp` rule the line of its call.
        rule = _definition(equation.params["bwd"]) if "bwd" in equation.params else None
        lines = [rule] * len(lines) if rule and rule.file else lines
        return [(x, line or _definition(callee(equation))) for x, line in zip(made, lines, strict=True)]

    floats = [x for each, x in zip(moves, operands, strict=True) if each]
    return CustomRule(equation, floats, [results[position] for position in returned], forward, backward)


def _line(equation: Any) -> Place | None:
    place = equation and place_of(equation)
    return Place(place.file, place.line) if place and place.file else None
