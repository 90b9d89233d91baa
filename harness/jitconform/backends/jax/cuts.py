"""A jaxpr's outline, and a copy of the jaxpr that hands out its cuts through callbacks.

A cut is an intermediate value at which one piece of a long function ends, so that each piece is judged on its own. The
outline is the summary of the jaxpr from which `oracle/pieces/cuts.py` chooses the cuts.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jitconform.backends.jax import jaxprs, private
from jitconform.oracle.importing import Role
from jitconform.oracle.noting import Site
from jitconform.oracle.pieces.cuts import Cut, Cuts, Kind, Node, Outline, Slot

_KINDS = {
    name: kind
    for kind, names in {
        Kind.MOVES: "broadcast_in_dim concatenate convert_element_type copy dynamic_slice gather name pad reshape rev "
        "sharding_constraint slice split squeeze stack stop_gradient tile transpose unstack "
        "all_gather all_gather_invariant all_to_all ppermute pvary",
        Kind.UPDATES: "dynamic_update_slice masked_swap scatter swap",
        Kind.POWER: "pow",
        Kind.SUMS: "cumsum psum psum_invariant reduce_scatter reduce_sum reduce_window_sum scatter-add",
        # A Cholesky factor's other triangle holds garbage until the next op clears it, so its result must not be cut.
        Kind.PRODUCT: "cholesky conv_general_dilated dot_general",
        Kind.HEAVY: "approx_top_k argmax argmin eig eigh fft lu qr schur select_and_scatter_add sort svd "
        "top_k triangular_solve",
        Kind.CALLBACK: "io_callback pure_callback",
        Kind.CALL: " ".join((*jaxprs.CALLS, "shard_map")),
        Kind.KERNEL: "pallas_call",
        Kind.BRANCH: "cond",
        Kind.LOOP: "custom_linear_solve scan while",
    }.items()
    for name in names.split()
}


def outline(closed: Any, role: Role | None = None, carried: int = 0) -> Outline:
    jaxpr = getattr(closed, "jaxpr", closed)
    plan = jaxprs.plan(jaxpr)
    used = {var for equation, _ in plan for var in _variables(equation.invars)} | set(_variables(jaxpr.outvars))

    def slot(var: Any) -> Slot:
        if isinstance(var, Literal) or var not in used or not jaxprs.holds_numbers(var):
            return Slot(id(var))
        return Slot(var, var.aval.dtype, prod(var.aval.shape))

    def node(equation: Any) -> Node:
        name, bodies = equation.primitive.name, [outline(*body) for body in _bodies(equation)]
        operands, results = list(map(slot, equation.invars)), list(map(slot, equation.outvars))
        if name == "shard_map" and len(_manual_axes(equation)) < len(equation.params["mesh"].axis_names):
            # If some of the mesh's axes are not manual, JAX runs a callback on only one device.
            bodies = [replace(body, is_closed=True) for body in bodies]
        kind = _KINDS.get(name, Kind.CALL if bodies else Kind.ROUNDS)
        return Node(equation, kind, operands, results, bodies, _turns(equation))

    return Outline(jaxpr.invars, [node(each) for each, _ in plan], list(map(slot, jaxpr.outvars)), role, carried)


def _turns(equation: Any) -> int | None:
    name, params = equation.primitive.name, equation.params
    if name == "shard_map":
        return prod(params["mesh"].shape[axis] for axis in _manual_axes(equation))
    if name == "pallas_call" and (grid := private.grid(params["grid_mapping"])):
        return None if None in grid.sizes else prod(size or 0 for size in grid.sizes)
    return None if name == "while" else params["length"] if name == "scan" else 1


def _manual_axes(shard_map: Any) -> Sequence[Any]:
    params = shard_map.params
    return list(params["newly_manual_axes" if "newly_manual_axes" in params else "manual_axes"])


def _variables(atoms: Sequence[Any]) -> Iterator[Any]:
    return (atom for atom in atoms if not isinstance(atom, Literal))


def _bodies(equation: Any) -> list[tuple[Any, Role | None, int]]:
    """Return the jaxprs that the importer interprets, each with the role and the number of its carried outputs."""
    name, params = equation.primitive.name, equation.params
    if name == "scan":
        return [(params["jaxpr"], Role.CARRY, jaxprs.scan_counts(params)[1])]
    if name == "while":
        body = (params["body_jaxpr"], Role.CARRY, len(equation.outvars))
        # Under vmap JAX evaluates the condition twice in each iteration, so nothing in it is handed out.
        return [body] if params["cond_jaxpr"].out_avals[0].shape else [(params["cond_jaxpr"], Role.CONDITION, 1), body]
    if name == "cond":
        return [(branch, None, 0) for branch in params["branches"]]
    if name == "custom_linear_solve":
        return [(params["jaxprs"].solve, None, 0)]
    if name in (*jaxprs.CALLS, "shard_map", "run_scoped") or (name == "pallas_call" and params["interpret"] is True):
        return [(jaxprs.callee(equation), None, 0)]
    # A library's primitive is expanded only if it has a loop, since only a cut can say how many iterations that took.
    # Any other is compiled as it is.
    written = jaxprs.as_written(equation)
    has_loop = written and any(each.primitive.name == "while" for each in jaxprs.equations(written))
    return [(written, None, 0)] if has_loop else []


def with_cuts(closed: Any, cuts: Cuts) -> Callable[..., list[Any]]:
    """Return a function that computes the jaxpr, and appends to each cut the values that it had there."""
    on_the_way = {site[:length] for site, _ in cuts for length in range(len(site) + 1)}

    def copy(closed: Any, role: Role | None, around: Site, is_ordered: bool) -> Any:
        jaxpr, eqns = getattr(closed, "jaxpr", closed), []

        def hand_out(site: Site, role: Role | None, variables: Sequence[Any]) -> None:
            if role and (cut := cuts.get((site, role))):
                mapped = next((outer for outer in around if outer.primitive.name == "shard_map"), None)
                eqns.extend(_callback(cut, [variables[at] for at in cut.positions], is_ordered, mapped))

        for equation in jaxpr.eqns:
            if (site := (*around, equation)) not in on_the_way:
                eqns.append(equation)
                continue
            hand_out(site, Role.OPERANDS, equation.invars)
            # The iterations of an unrolled loop could otherwise call back in any order.
            in_order = is_ordered or equation.params.get("unroll", 1) != 1
            eqns.append(
                _replaced(
                    equation, [(old, copy(old, body_role, site, in_order)) for old, body_role, _ in _bodies(equation)]
                )
            )
            hand_out(site, Role.RESULTS, equation.outvars)
        hand_out(around, role, jaxpr.outvars)
        changed = jaxpr.replace(eqns=eqns, effects={*jaxpr.effects, *_callback_effects(eqns)})
        return changed if jaxpr is closed else closed.replace(jaxpr=changed)

    function: Callable[..., list[Any]] = jax.extend.core.jaxpr_as_fun(copy(closed, None, (), False))
    return function


def _replaced(equation: Any, bodies: Sequence[tuple[Any, Any]]) -> Any:
    """Return the equation with new bodies among its parameters. `bodies` pairs each old jaxpr with its copy."""
    if not bodies:
        return equation
    if jaxprs.as_written(equation):
        equation = _as_call(equation)
        params = {"jaxpr": bodies[0][1]}
    elif equation.primitive.name == "custom_linear_solve":
        params = {"jaxprs": equation.params["jaxprs"]._replace(solve=bodies[0][1])}
    elif equation.primitive.name == "cond":
        params = {"branches": tuple(new for _, new in bodies)}
    else:
        params = {key: new for key, value in equation.params.items() for old, new in bodies if value is old}
    effects = {*equation.effects, *_callback_effects([new for _, new in bodies])}
    return equation.replace(params=equation.params | params, effects=effects)


def _as_call(equation: Any) -> Any:
    """Return a `jit` equation with the operands and the results of `equation`. The caller must set its jaxpr."""
    results = jax.jit(lambda *_: [jax.numpy.zeros(()) for _ in equation.outvars])
    (call,) = jax.make_jaxpr(results)(*(0.0 for _ in equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


def _callback_effects(parts: Sequence[Any]) -> set[Any]:
    """Return only the effects of debug callbacks. A ref's effects name its position, which differs between jaxprs."""
    return {effect for part in parts for effect in part.effects if "Debug" in type(effect).__name__}


def _callback(cut: Cut, variables: Sequence[Any], is_ordered: bool, shard_map: Any) -> list[Any]:
    """Return the equations that hand out these variables. Inside a `shard_map` each device also passes its index."""
    mesh = shard_map.params["mesh"] if shard_map else None

    def keep(*arrays: Any) -> None:
        device, values = arrays[: -len(variables)], arrays[-len(variables) :]
        cut.turns_on(tuple(map(int, device))).append([np.array(array) for array in values])

    def hand_out(*arrays: Any) -> None:
        device = [jax.lax.axis_index(axis) for axis in (mesh.axis_names if mesh else ())]
        jax.debug.callback(keep, *device, *arrays, ordered=is_ordered)

    shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in variables]
    if mesh:
        mapped = jax.shard_map(hand_out, mesh=mesh, in_specs=jax.P(), out_specs=None, check_vma=False)
        traced = jax.make_jaxpr(mapped)(*shapes).eqns[-1].params["jaxpr"]
    else:
        traced = jax.make_jaxpr(hand_out)(*shapes)
    *before, callback = traced.eqns
    operands = [*callback.invars[: -len(variables)], *variables]
    return [
        *before,
        callback.replace(invars=operands, params=callback.params | {"callback": private.HostCallback(keep)}),
    ]
