"""Interpreting a jaxpr while collecting each op's derivative rule, so that a wrong gradient can be traced to one op."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import getfile
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jitconform.backends.jax import private
from jitconform.backends.jax.importing.interpreter import Interpreter, bound
from jitconform.backends.jax.importing.refs import Ref
from jitconform.backends.jax.jaxprs import (
    CALLS,
    JAX,
    callee,
    equations,
    expansion,
    is_64_bit,
    jaxprs_in_params,
    place_of,
)
from jitconform.backends.protocol import attempt
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.place import Place, among
from jitconform.model.run import Raised
from jitconform.oracle.importing import Importer, Rule
from jitconform.oracle.noting import Unimportable
from jitconform.program.namespace import Value

_CUSTOM = ("custom_jvp_call", "custom_vjp_call")


class RuleFinder(Interpreter):
    """An interpreter that records each equation's rule. The rules inside a call come before the call's own."""

    def equation(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        site, rules = self._xp.site, self._xp.rules
        results = super().equation(equation, operands)
        assert rules is not None
        is_plain = not any(isinstance(x, Ref) for x in (*operands, *results))
        if is_plain and _has_a_rule(equation) and not any(rule.site[-1] is equation for rule in rules):
            alone = _SingleEquation(equation, operands, results, self._platform)
            line = alone.line if _is_custom(equation) else None
            floats = [[x for x in each if _is_float(x)] for each in (operands, results)]
            rules.append(Rule(site, floats[0], floats[1], alone.function, alone.vjp, alone.jvp, line))
        return results


class _SingleEquation:
    """One equation as a function of its float and complex operands, with its VJP and JVP."""

    def __init__(self, equation: Any, operands: Sequence[Any], results: Sequence[Any], platform: str) -> None:
        self._equation, self._operands, self._platform = equation, operands, platform
        self._returned = [position for position, x in enumerate(results) if _is_float(x)]
        self._zeros = [np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in operands if _is_float(x)]
        self._traces: dict[bool, Any] = {}

    def function(self, xp: Importer, floats: Sequence[Value]) -> list[Value]:
        interpreter = Interpreter(xp, self._platform)
        outputs = interpreter.equation(self._equation, self._with_fixed(floats, interpreter.constant))
        return [outputs[position] for position in self._returned]

    def vjp(self, xp: Importer, floats: Sequence[Value], cotangents: Sequence[Array]) -> list[Value]:
        given = [xp.given(g) for g in cotangents]
        return Interpreter(xp, self._platform).run(self._traced(is_reverse=True), [*floats, *given])

    def jvp(self, xp: Importer, floats: Sequence[Value], tangents: Sequence[Array]) -> list[Value]:
        given = [xp.given(v, x.dtype) for v, x in zip(tangents, floats, strict=True)]
        return Interpreter(xp, self._platform).run(self._traced(is_reverse=False), [*floats, *given])

    def line(self, position: int) -> Place:
        """Return the source location of the rule for the operand at `position`. Call `vjp` or `jvp` first."""
        equation, ((is_reverse, traced), *_) = self._equation, self._traces.items()
        # JAX gives the steps of a `custom_vjp` rule the line of its call.
        if "bwd" in equation.params and (rule := _definition(equation.params["bwd"])).file:
            return rule
        if equation.primitive.name in _CUSTOM and (function := _definition(callee(equation))).file:
            makers = {var: each for each in traced.jaxpr.eqns for var in each.outvars}
            var = traced.jaxpr.outvars[position if is_reverse else 0]
            return _line(None if isinstance(var, Literal) else makers.get(var)) or function
        # A solver's derivative is made of the user's functions. Take the last line that only the derivative has.
        bodies = jaxprs_in_params(equation.params)
        if solves := equation.params.get("jaxprs"):
            bodies = (solves.matvec, solves.vecmat, solves.solve)
        elif equation.primitive.name == private.HIGH_LEVEL_CALL:
            bodies = (expansion(equation),)
        call = _line(equation)
        in_both = {call, *(_line(each) for body in bodies for each in equations(body))}
        lines = [line for each in equations(traced) if (line := _line(each)) and line not in in_both]
        return replace(lines[-1], caller=str(call or "")) if lines else call or Place("", 0)

    def _with_fixed(self, floats: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
        given = iter(floats)
        fixed = (np.asarray(x.held.value, x.dtype) if isinstance(x, Value) else x for x in self._operands)
        return [next(given) if _is_float(x) else convert(value) for x, value in zip(self._operands, fixed, strict=True)]

    def _traced(self, *, is_reverse: bool) -> Any:
        equation = self._equation

        def function(*floats: Any) -> list[Any]:
            outputs = bound(equation, self._with_fixed(floats, lambda x: x), equation.params)
            return [outputs[position] for position in self._returned]

        def derivative(floats: list[Any], directions: list[Any]) -> Any:
            return jax.vjp(function, *floats)[1](directions) if is_reverse else jax.jvp(function, floats, directions)[1]

        if is_reverse not in self._traces:
            avals = (equation.outvars[position].aval for position in self._returned)
            directions = [np.zeros(x.shape, x.dtype) for x in avals] if is_reverse else self._zeros
            with jax.enable_x64(any(map(is_64_bit, (*equation.invars, *equation.outvars)))):
                traced = attempt(lambda: jax.make_jaxpr(derivative)(self._zeros, directions), Raised.of)
            if isinstance(traced, Raised):
                raise Unimportable(f"differentiating it alone raises {traced}")
            if any(isinstance(x, jax.core.Tracer) for x in traced.consts):
                raise Unimportable("its rule closes over a traced value")
            self._traces[is_reverse] = traced
        return self._traces[is_reverse]


def _is_float(value: Any) -> bool:
    return isinstance(value, Value) and dtypes.is_inexact(value.dtype)


def _has_a_rule(equation: Any) -> bool:
    """Return False for a plain call, a branch or a loop, whose derivative is just that of the ops inside."""
    name = equation.primitive.name
    return name in _CUSTOM or name not in (*CALLS, "cond", "scan", "while")


def _is_custom(equation: Any) -> bool:
    """Return whether a user or a library wrote the rule or part of it, such as the `tangent_solve` of `custom_root`."""
    primitive = equation.primitive
    if primitive.name in _CUSTOM:
        info = getattr(callee(equation), "jaxpr", callee(equation)).debug_info
        # `custom_root`, and the `custom_gradient` that Keras calls, wrap the user's function in one of JAX's.
        is_hidden = "custom_root" in (info.func_name or "") or info.func_filename == getfile(jax.custom_gradient)
        return bool(_definition(callee(equation)).file) or is_hidden
    if primitive.name == private.HIGH_LEVEL_CALL:
        return private.has_users_rule(equation)
    if primitive.name == "custom_linear_solve":
        return any(_definition(each).file for each in equation.params["jaxprs"] if each)
    implementation = getattr(primitive.impl, "func", primitive.impl)
    return (getattr(implementation, "__module__", None) or "jax").partition(".")[0] != "jax"


def _definition(function: Any) -> Place:
    """Return the location of the first line of a jaxpr's function, or of a backward rule."""
    info = getattr(function, "jaxpr", function).debug_info
    return among([(info.func_filename or JAX, info.func_lineno or 0)], JAX)


def _line(equation: Any) -> Place | None:
    place = equation and place_of(equation)
    return Place(place.file, place.line) if place and place.file else None
