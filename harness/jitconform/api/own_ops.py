"""`op`, which gives a user's elementwise function the same checks as an op of the catalogue."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from jitconform.api import catalogued
from jitconform.api.building import choose, several
from jitconform.api.declarations import Declaration, recorded
from jitconform.model import dtypes as known_dtypes
from jitconform.model.case import Case, Function
from jitconform.model.depth import Depth
from jitconform.model.errors import CaseError
from jitconform.ops.op import Op, usual_names
from jitconform.ops.own import own_op

_MOST_OPERANDS = 3


class _OwnOp(Declaration):
    def __init__(self, *parts: Any) -> None:
        super().__init__()
        self._parts = parts

    def op_at(self, home: str) -> Op:
        return own_op(home, *self._parts)

    def cases(self, name: str, depth: Depth, parameters: Mapping[str, Any] | None = None) -> Iterator[Case]:
        if parameters:
            raise CaseError("an op has the catalogue's inputs, and cannot be parametrized")
        users_op = self.op_at(f"{self.origin.statement[0]}:{name}")
        for case in catalogued.cases(users_op, depth):
            frameworks = tuple(framework for framework in case.frameworks if getattr(users_op, framework))
            # Only the first derivative is known, so second-order modes such as "reverse-reverse" are dropped.
            yield replace(case, frameworks=frameworks, gradients=tuple(m for m in case.gradients if "-" not in m))


def op(
    *,
    reference: Function,
    ulp: float,
    tf: Function | None = None,
    jax: Function | None = None,
    domain: Sequence[Any] | None = None,
    dtypes: Sequence[Any] = known_dtypes.FLOATS,
) -> Declaration:
    """Declare an elementwise function of one to three float arrays. Bind it to a name of a test module.

    pytest then checks it as it does an op of the catalogue: on special values and all over the range, as a constant
    and a scalar, and its gradient. `jitconform sweep file.py:name` tries a unary function on every value.

    Args:
        reference: The function in NumPy. It is called with float64 arrays, and differentiated by differences.
        ulp: How many units in the last place a result may be off, in any dtype.
        tf: The function in TensorFlow.
        jax: The function in JAX. Give either or both.
        domain: `(low, high)`, or one such pair or None for each operand. Outside it any result is accepted.
        dtypes: The float dtypes to check it in.
    """
    functions = {name: function for name, function in (("tf", tf), ("jax", jax)) if function is not None}
    if not functions or not all(map(callable, (reference, *functions.values()))):
        raise CaseError("op: reference=, and tf= or jax= or both, must be functions")
    if isinstance(ulp, bool) or not isinstance(ulp, int | float) or not 0.5 <= ulp < inf:
        raise CaseError(f"op: ulp= takes a number from 0.5 up, which is correct rounding, not {ulp!r}")
    if not 0 < len(names := _operands(reference)) <= _MOST_OPERANDS:
        raise CaseError(f"op: the reference must take 1 to {_MOST_OPERANDS} arrays, not {len(names)}")
    ranges = [] if domain is None else [domain] if np.isscalar(next(iter(several(domain)), 0)) else list(domain)
    are_pairs = all(bounds is None or (np.shape(bounds) == (2,) and bounds[0] < bounds[1]) for bounds in ranges)
    if not are_pairs or len(ranges) > len(names):
        raise CaseError(f"op: domain= takes (low, high), or that or None for each operand, not {domain!r}")
    kinds = choose("dtype", [known_dtypes.name(known_dtypes.resolve(d)) for d in several(dtypes)], known_dtypes.FLOATS)
    return recorded(_OwnOp(reference, names, functions, ulp, ranges, kinds))


def _operands(reference: Function) -> list[str]:
    if isinstance(reference, np.ufunc):
        return usual_names(reference.nin)
    parameters = inspect.signature(reference).parameters.values()
    return [p.name for p in parameters if p.kind < p.VAR_POSITIONAL and p.default is p.empty]
