"""A custom derivative, held to the derivative of its own forward program."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.place import Place
from jitconform.oracle.arithmetic import Arithmetic, fingerprint, widened
from jitconform.oracle.band import typical
from jitconform.oracle.importing import CustomRule, Importer
from jitconform.oracle.noting import Unimportable
from jitconform.program.namespace import Value
from jitconform.program.program import Form, Var

_AWAY = 2.0**-10
"""The operands are moved by this share, off the exact zeros and ties at which a rule may follow any convention."""
_STEP = 2.0**-20
"""Of a central difference in double precision, relative to the operand. It leaves an error of about 1e-10."""
_LEAST = 1e-4
"""The relative difference that counts. A forward function that iterates is only as good as its stopping rule."""


@dataclass(frozen=True)
class Mismatch:
    place: Place
    by_rule: complex
    by_forward: complex

    def __str__(self) -> str:
        by_rule, by_forward = (f"{x if x.imag else x.real:.6g}" for x in (self.by_rule, self.by_forward))
        return f"the custom derivative at {self.place} gives {by_rule} where its forward function's is {by_forward}"


def mismatches(
    trace: Callable[[Importer, Sequence[Value]], tuple[Mapping[str, Any], object]],
    given: Sequence[Array],
    differentiated: Collection[int],
    weights: Sequence[Array],
    rng: np.random.Generator,
) -> list[Mismatch]:
    """Find each rule of the user's that the gradient passes through, and that is not its function's derivative.

    Raises `Unimportable` if a rule cannot be compared.
    """
    xp = Importer(Arithmetic(), rng)
    xp.custom_rules = []
    arrays = [xp.given(array) for array in given]
    results = [x for x in trace(xp, arrays)[0].values() if isinstance(x, Value)]
    fixed = {x.held.var for position, x in enumerate(arrays) if position not in differentiated}
    moving = _depending_on(xp, set(xp.inputs) - fixed, set(map(fingerprint, weights)), results)
    rules = [rule for rule in xp.custom_rules if any(x.held.var in moving for x in rule.results)]
    found = (each for rule in rules for each in _of_rule(rule, moving, rng))
    return list({each.place: each for each in reversed(list(found))}.values())[::-1]


def _depending_on(xp: Importer, sources: set[Var], weights: set[tuple[int, str]], results: Sequence[Value]) -> set[Var]:
    """The variables that move with the sources, and that the results need. In JAX a weight is a constant."""
    moving = {var for var in sources if dtypes.is_inexact(var.dtype)}
    for step in xp.program(results).steps:
        is_weight = step.op is Form.CONSTANT and bool(weights) and fingerprint(step.options["value"]) in weights
        if is_weight or moving.intersection(step.operands):
            moving.update(step.results)
    return moving


def _of_rule(rule: CustomRule, moving: set[Var], rng: np.random.Generator) -> Iterator[Mismatch]:
    point = [widened(x.held.value, x.dtype) for x in rule.operands]
    scales = [np.where(x == 0, typical(x) or 1, np.abs(x)) for x in point]
    point = [x + _AWAY * scale * rng.uniform(-1, 1, x.shape) for x, scale in zip(point, scales, strict=True)]
    cotangents = [(rng.uniform(0.5, 1.5, y.shape) * rng.choice([-1, 1], y.shape)).astype(y.dtype) for y in rule.results]
    if all(y.dtype.kind != "c" and y.size == 1 for y in rule.results):
        cotangents = list(map(np.ones_like, cotangents))

    def started(arrays: Sequence[Array]) -> tuple[Importer, list[Value]]:
        xp = Importer(Arithmetic(bounded=False), rng)
        return xp, [xp.given(np.asarray(a), x.dtype) for a, x in zip(arrays, rule.operands, strict=True)]

    def slopes(position: int, direction: Array) -> tuple[float, float]:
        """The derivative along a direction by the forward program, and how far its two sides are apart."""
        runs = []
        for step in (-_STEP, 0, _STEP):
            xp, operands = started([x + step * direction if p == position else x for p, x in enumerate(point)])
            runs.append([widened(y.held.value, y.dtype) for y in rule.forward(xp, operands)])
        if not all(xp.borrowed_ops.values()):
            raise Unimportable("it has no double precision to take differences in")
        left, right = (
            sum(np.nansum(g * (b - a)).real for g, a, b in zip(cotangents, *runs[k : k + 2], strict=True)) / _STEP
            for k in (0, 1)
        )
        return float(left + right) / 2, abs(float(left - right))

    pulled = rule.backward(*started(point), cotangents)
    eps = max(dtypes.eps(x.dtype) for x in (*rule.operands, *rule.results))
    for position, (x, (gradient, place)) in enumerate(zip(rule.operands, pulled, strict=True)):
        if x.held.var not in moving or not x.size:
            continue
        by_rule = np.nan_to_num(np.broadcast_to(widened(gradient.held.value, x.dtype), x.shape)).ravel()
        direction = scales[position].ravel() * rng.uniform(0.5, 1.5, x.size) * rng.choice([-1, 1], x.size)

        def gap(
            among: Array, position: int = position, g: Array = by_rule, v: Array = direction
        ) -> tuple[float, float]:
            """How far the rule is beyond its allowance for these elements, and the forward program's slope."""
            own = np.zeros_like(v)
            own[among] = v[among]
            slope, spread = slopes(position, own.reshape(point[position].shape))
            allowed = max(_LEAST, 4 * eps) * (np.linalg.norm(g * own) + typical(g * v)) + spread + 1e-8 * abs(slope)
            return abs(slope - float(np.sum(g * own).real)) - float(allowed), slope

        among = np.arange(x.size)
        while (found := gap(among))[0] > 0 and among.size > 1:
            among = max(np.array_split(among, 2), key=lambda half: gap(half)[0])
        if found[0] > 0:
            (at,) = among
            yield Mismatch(place, complex(by_rule[at].real), complex(found[1] / direction[at]))
