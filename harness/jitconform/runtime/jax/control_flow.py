"""Runtime checks inside control flow, where JAX's own handling of refs would lose, invent or refuse errors.

Each rule here wraps JAX's own rule, and calls it unchanged for control flow that holds no check. The rewrites use local
refs rather than JAX's discharging of refs, which drops custom derivatives.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun, primitives
from jax.interpreters import batching

from jitconform.runtime.jax import jaxprs_in_params, private
from jitconform.runtime.jax.primitive import CLEAR, STATE, record_batch

_IN_CUSTOM_DERIVATIVE = (
    "set_error_if cannot be used in a custom_jvp or custom_vjp function, or its rules, inside this cond or "
    "loop. Move the check out of that function, to just before its call."
)
_IN_A_SOLVE = (
    "set_error_if cannot be used in a function that is given to lax.custom_linear_solve, or to a solver that uses it, "
    "such as jax.scipy.sparse.linalg.cg. Check the solver's operands or its result instead."
)


@cache
def patch_jax_rules() -> None:
    """Wrap JAX's rules for control flow, once, for the rest of the process."""
    rules = batching.fancy_primitive_batchers
    rules[primitives.cond_p] = partial(_batch, rules[primitives.cond_p], _cond_returning_its_code)
    rules[primitives.while_p] = partial(_batch, rules[primitives.while_p], _loop_returning_its_code)
    for primitive in (primitives.cond_p, primitives.while_p, primitives.scan_p):
        primitive.abstract_eval = partial(_refuse_hidden_state, primitive.abstract_eval)
    # JAX cannot compile a write to a ref inside a linear solve, and from 0.12 on it loses such a write in eager mode.
    solve = primitives.linear_solve_p
    solve.abstract_eval = partial(_refuse_checks, _IN_A_SOLVE, solve.abstract_eval)
    solve.impl = partial(_refuse_checks, _IN_A_SOLVE, solve.impl)
    for primitive in private.calls_that_take_no_ref():
        primitive.abstract_eval = partial(_refuse_checks, private.IN_A_SEALED_BODY, primitive.abstract_eval)
    private.rewrite_loops_that_write_in_their_condition(_loop_carrying_its_predicate)
    private.allow_late_bound_refs_in_custom_jvp()


def _refuse_hidden_state(jax_rule: Callable[..., Any], *avals: Any, **params: Any) -> Any:
    """Call the abstract evaluation rule `jax_rule`, but refuse control flow in which the error ref is a constant.

    Custom derivative rules are traced too late for the ref to become an operand of the control flow. The ref ends up as
    a constant instead, whose writes JAX does not see and may remove as dead code.
    """
    for jaxpr in (*params.get("branches", ()), *params.values()):
        if any(const is STATE for const in getattr(jaxpr, "consts", ())):
            raise NotImplementedError(_IN_CUSTOM_DERIVATIVE)
    return jax_rule(*avals, **params)


def _refuse_checks(message: str, jax_rule: Callable[..., Any], *args: Any, **params: Any) -> Any:
    if any(map(_checks, jaxprs_in_params(params))):
        raise NotImplementedError(message)
    return jax_rule(*args, **params)


def _checks(jaxpr: Any) -> bool:
    return any(
        any(private.is_late_bound(x.aval) for x in eqn.invars) or any(map(_checks, jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )


def _batch(
    jax_rule: Callable[..., Any],
    rewritten: Callable[..., Any],
    axis: Any,
    args: Any,
    dims: Any,
    **params: Any,
) -> Any:
    """Batch a cond or a while loop, giving each batch element its own error code as one more result.

    Under `vmap` every element runs both branches, and keeps looping until the slowest is done. JAX throws away the
    results of that extra work but would keep its writes.
    """
    state = next((i for i, arg in enumerate(args) if _is_state(arg)), None)
    if state is None:
        return jax_rule(axis, args, dims, **params)
    if axis.explicit_mesh_axis:
        raise NotImplementedError(
            "set_error_if cannot be used in a cond or while_loop under a vmap whose batch is sharded over an "
            "explicit mesh axis. Make the axis automatic, or move the check out of the branch or loop."
        )

    (codes, *results), (codes_dim, *result_dims) = private.run_batched(partial(rewritten, **params), axis, args, dims)
    record_batch(axis, (args[state], codes), (dims[state], codes_dim))
    return results, result_dims


def _cond_returning_its_code(index: Any, *args: Any, branches: Any, **hints: Any) -> Any:
    return jax.lax.switch(index, [partial(_run, branch, args, CLEAR) for branch in branches])


def _loop_returning_its_code(*args: Any, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int) -> Any:
    consts = cond_nconsts + body_nconsts

    def test(code: Any, *carry: Any) -> list[Any]:
        code, go_on = _run(cond_jaxpr, [*args[:cond_nconsts], *carry], code)
        return [go_on, code, *carry]

    def step(loop: list[Any]) -> list[Any]:
        _, code, *carry = loop
        return test(*_run(body_jaxpr, [*args[cond_nconsts:consts], *carry], code))

    return jax.lax.while_loop(lambda loop: loop[0], step, test(CLEAR, *args[consts:]))[1:]


def _run(jaxpr: Any, args: Sequence[Any], code: Any) -> list[Any]:
    """Run `jaxpr` with its checks writing to a local ref that starts at `code`. Return the new code and the results."""
    if _checks_in_custom_derivative(jaxpr.jaxpr):
        # The custom rules are traced later, and would write to the thread's ref instead of the local one.
        raise NotImplementedError(_IN_CUSTOM_DERIVATIVE)
    local = private.local_ref(code)
    results = jaxpr_as_fun(jaxpr)(*(local if _is_state(arg) else arg for arg in args))
    return [local[...], *results]


def _checks_in_custom_derivative(jaxpr: Any) -> bool:
    custom = (primitives.custom_jvp_call_p, primitives.custom_vjp_call_p)
    return any(
        eqn.primitive in custom or any(map(_checks_in_custom_derivative, jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
        if any(private.is_late_bound(operand.aval) for operand in eqn.invars)
    )


def _is_state(value: Any) -> bool:
    return private.is_late_bound(jax.typeof(value))


def _loop_carrying_its_predicate(
    *args: Any, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
) -> Any:
    """Run an equivalent loop, whose condition is evaluated once before the loop and then at the end of its body."""
    consts = cond_nconsts + body_nconsts
    condition = partial(jaxpr_as_fun(cond_jaxpr), *args[:cond_nconsts])
    body = partial(jaxpr_as_fun(body_jaxpr), *args[cond_nconsts:consts])

    def tested(carry: Sequence[Any]) -> tuple[Any, list[Any]]:
        (go_on,) = condition(*carry)
        return go_on, list(carry)

    _, carry = jax.lax.while_loop(lambda loop: loop[0], lambda loop: tested(body(*loop[1])), tested(args[consts:]))
    return carry
