"""Importing calls, branches and loops.

Each mapping is a generator that yields a body with its operands, and is sent the body's results. That lets each device
of a mesh decide which body comes next, while the devices that choose the same body still run it together.
"""

from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.jax import private
from jitconform.backends.jax.importing.refs import Ref, uninitialised
from jitconform.backends.jax.jaxprs import CALLS, expansion, scan_counts
from jitconform.model.dtypes import Array
from jitconform.oracle.importing import Importer, Role, Unmapped
from jitconform.oracle.noting import MOST_STEPS, Unimportable
from jitconform.program.namespace import Value

Flow = Generator[tuple[Any, list[Any]], Any, list[Any]]


def _call(
    xp: Importer, equation: Any, operands: list[Any], jaxpr: Any = None, call_jaxpr: Any = None, call: Any = None
) -> Flow:
    return list((yield call_jaxpr or jaxpr or call, operands))


def _expanded(xp: Importer, equation: Any, operands: list[Any]) -> Flow:
    return list((yield expansion(equation), operands))


def _cond(xp: Importer, equation: Any, operands: list[Any], branches: Any) -> Flow:
    return list((yield branches[int(np.clip(xp.known(operands[0]), 0, len(branches) - 1))], operands[1:]))


def _while(
    xp: Importer,
    equation: Any,
    operands: list[Any],
    cond_jaxpr: Any,
    cond_nconsts: int,
    body_jaxpr: Any,
    body_nconsts: int,
) -> Flow:
    start = cond_nconsts + body_nconsts
    carry = operands[start:]
    for _ in range(MOST_STEPS):
        (goes_on,) = xp.cut(Role.CONDITION, (yield cond_jaxpr, [*operands[:cond_nconsts], *carry]))
        if not (mask := xp.known(goes_on)).any():
            return carry
        after = list(xp.cut(Role.CARRY, (yield body_jaxpr, [*operands[cond_nconsts:start], *carry])))
        # Under vmap each row has its own condition.
        carry = after if mask.all() else [_rows(xp, mask, *pair) for pair in zip(after, carry, strict=True)]
    raise Unimportable("a loop ran past the limit of iterations")


def _rows(xp: Importer, mask: Array, chosen: Any, other: Any) -> Any:
    where = xp.where if isinstance(chosen, Value) else jax.numpy.where
    return where(mask.reshape(mask.shape + (1,) * (chosen.ndim - mask.ndim)), chosen, other)


def _scan(
    xp: Importer,
    equation: Any,
    operands: list[Any],
    jaxpr: Any,
    length: int,
    reverse: bool,
    num_consts: int = 0,
    num_carry: int = 0,
    ft_in: Any = None,
) -> Flow:
    constants, count = scan_counts({"ft_in": ft_in}) if ft_in is not None else (num_consts, num_carry)
    carry, xs, rows = operands[constants : constants + count], operands[constants + count :], []
    for index in range(length)[:: -1 if reverse else 1]:
        slices = [Ref(x.value[index]) if isinstance(x, Ref) else x[index] for x in xs]
        results = list(xp.cut(Role.CARRY, (yield jaxpr, [*operands[:constants], *carry, *slices])))
        for ref, row in zip(xs, slices, strict=True):
            if isinstance(ref, Ref):
                ref.value = c.scattered(xp, "update", ref.value, c.positions(ref.value.shape)[index, ...], row.value)
        carry = results[:count]
        rows.append(results[count:])
    if not rows:
        return [*carry, *(c.filled(xp, v.aval.shape, 0, v.aval.dtype) for v in equation.outvars[count:])]
    columns = zip(*rows[:: -1 if reverse else 1], strict=True)
    return [*carry, *((xp if isinstance(column[0], Value) else jax.numpy).stack(column) for column in columns)]


def _linear_solve(xp: Importer, equation: Any, operands: list[Any], const_lengths: Any, jaxprs: Any) -> Flow:
    """Run `solve`.

    The operands are the constants of `matvec`, `vecmat`, `solve` and `transpose_solve`, then the vectors.
    """
    start = const_lengths.matvec + const_lengths.vecmat
    constants = operands[start : start + const_lengths.solve]
    return list((yield jaxprs.solve, [*constants, *operands[sum(const_lengths) :]]))


def _run_scoped(xp: Importer, equation: Any, operands: list[Any], jaxpr: Any, ref_transforms: Any = None) -> Flow:
    """Run the body on the operands, followed by new uninitialised refs."""
    if any(ref_transforms or ()):
        raise Unmapped
    new = (*jaxpr.constvars, *jaxpr.invars)[len(operands) :]
    return list((yield jaxpr, [*operands, *(Ref(uninitialised(xp, var.aval)) for var in new)]))


def _run_state(xp: Importer, equation: Any, operands: list[Any], jaxpr: Any, is_initialized: Any) -> Flow:
    if not all(is_initialized) or any(isinstance(x, Ref) for x in operands):
        raise Unmapped
    refs = list(map(Ref, operands))
    yield jaxpr, refs
    return [ref.value for ref in refs]


FLOWS: dict[str, Callable[..., Flow]] = {
    **dict.fromkeys(CALLS, _call),
    private.HIGH_LEVEL_CALL: _expanded,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
    "custom_linear_solve": _linear_solve,
    "run_scoped": _run_scoped,
    "run_state": _run_state,
}
"""The generator for each primitive. It takes `xp`, the equation, its operands and its parameters."""
