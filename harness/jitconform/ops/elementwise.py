"""The inputs of elementwise ops: all over the range, at its edges, and on branch cuts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from math import log, pi, sqrt
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.generators import special_values
from jitconform.ops.samples import Draw, Operand, Sample, operand

Range = tuple[float, float]

_DRAWN = 1500
"""How many values are drawn near the origin, and as many from all over the range."""
_DRAWS = ("sample", "for_gradients", "small")


def elementwise(arity: int, *within: Range | None, variant: str | None = None, **options: Any) -> list[Sample]:
    """Return an elementwise op's sample: special values in every pairing, the edges of the range, and random values.

    Half of the random values are near the origin, and half come from the dtype's whole range. `within` gives a range
    for each operand, such as (-1, 1) for `asin`. Half of the values near the origin are then drawn from that range
    instead.
    """
    ranges = (*within, *[None] * (arity - len(within)))
    return [Sample(tuple(_operand(p, arity, r) for p, r in enumerate(ranges)), options, variant, elementwise=True)]


def map_operand(
    samples: Sequence[Sample], position: int, change: Callable[[Array], Array], only: str | None = None
) -> list[Sample]:
    """Copy the samples with `change` applied to one operand's values, say to remove zeros from a divisor.

    `only` limits that to one of the operand's draws: "sample", "for_gradients" or "small".
    """

    def through(draw: Draw) -> Draw:
        return lambda rng, dtype: change(draw(rng, dtype)).astype(dtype)

    def moved(x: Any) -> Any:
        draws = {name: through(getattr(x, name)) for name in ([only] if only else _DRAWS)}
        return replace(x, **draws, restrict=x.restrict if only else change)

    return [
        replace(s, operands=tuple(moved(x) if p == position else x for p, x in enumerate(s.operands))) for s in samples
    ]


def _operand(position: int, arity: int, within: Range | None) -> Operand:
    def paired(dtype: DType, most: int) -> Array:
        """Return this operand's values in every pairing of the first special values, up to about `most` pairings."""
        return np.meshgrid(*[_specials(dtype)[: round(most ** (1 / arity))]] * arity)[position].ravel()

    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        if arity == 1 and dtype.itemsize <= 2 and dtypes.kind(dtype) != "bool":
            return _every_value(dtype)
        near, far = _near(rng, dtype, _DRAWN, within), _anywhere(rng, dtype, _DRAWN)
        return np.concatenate([paired(dtype, 1000), rng.permutation(_edges(dtype)), near, far])

    def for_gradients(rng: np.random.Generator, dtype: DType) -> Array:
        exact = np.meshgrid(*[[0, 1, -1, 2]] * arity)[position].ravel()
        # Branch cuts, where there is no derivative, lie on the axes, so complex values are moved off the real axis.
        exact = exact + 0.5j if dtypes.kind(dtype) == "complex" else exact
        return np.concatenate([exact.astype(dtype), _near(rng, dtype, 300, within)])

    def small(rng: np.random.Generator, dtype: DType) -> Array:
        return np.concatenate([paired(dtype, 125), _near(rng, dtype, 40, within), _anywhere(rng, dtype, 10)])

    return operand((), draw, for_gradients, small)


def _every_value(dtype: DType) -> Array:
    return np.arange(16 if dtype.name.endswith("int4") else 256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def from_parts(real: Array, imaginary: Array, dtype: DType) -> Array:
    """Build a complex array. `real + 1j * imaginary` would turn an infinite part into NaN and lose a zero's sign."""
    values = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), dtype)
    values.real, values.imag = real, imaginary
    return values


@cache
def _specials(dtype: DType) -> Array:
    match dtypes.kind(dtype):
        case "bool":
            return np.array([False, True])
        case "complex":
            # Both sides of every branch cut, which lie on the axes, come first.
            cuts = [(a, b) for m in (-9, 2, 0.5, -1, 1, -0.5) for z in (-0.0, 0.0) for a, b in ((m, z), (z, m))]
            parts = special_values(dtypes.real(dtype))
            real, imaginary = np.array(
                [(0, 0), (np.nan, 1), (np.inf, 1), *cuts, *((a, b) for a in parts for b in parts)]
            ).T
            return from_parts(real, imaginary, dtype)
    return special_values(dtype)


@cache
def _edges(dtype: DType) -> Array:
    """Return the values where a function, a square or a cast starts to overflow, underflow or round, and neighbours."""
    match dtypes.kind(dtype):
        case "bool":
            return np.zeros(0, bool)
        case "integer":
            powers = [sign * 2**n + step for n in range(8 * dtype.itemsize) for step in (-1, 0, 1) for sign in (1, -1)]
            return np.array([value % 2**64 for value in powers], np.uint64).astype(dtype)
        case "complex":
            edges = _edges(dtypes.real(dtype))[::5]
            modest = np.full_like(edges, 1.5)
            return np.concatenate([from_parts(edges, modest, dtype), from_parts(modest, edges, dtype)])
    tiny, largest, eps = dtypes.tiny(dtype), dtypes.largest(dtype), dtypes.eps(dtype)
    points = [0.5, 1, 1.5, pi / 2, pi, 1 / eps, 0.5 / eps, eps, sqrt(eps), tiny, 2 * tiny, largest / 2, largest]
    points += [sqrt(tiny), sqrt(largest), 1 / tiny, *(2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64))]
    points += [log(largest), log(largest) + log(2), -log(tiny), -log(tiny) - log(eps), -log(eps)]
    bits = np.array([p for p in points if p <= largest]).astype(dtype).view(f"i{dtype.itemsize}")
    around = np.concatenate([bits + step for step in (-2, -1, 0, 1)]).view(dtype)
    return np.concatenate([around, -around])


def _near(rng: np.random.Generator, dtype: DType, count: int, within: Range | None) -> Array:
    if dtypes.kind(dtype) == "complex":
        return from_parts(
            _near(rng, dtypes.real(dtype), count, within), _near(rng, dtypes.real(dtype), count, None), dtype
        )
    values = rng.normal(0, 1, count) * rng.choice([0.01, 1, 4, 30], count)
    if within:
        values[::2] = rng.uniform(*within, len(values[::2]))
    return np.asarray(values if dtypes.is_float(dtype) else values.astype(np.int64)).astype(dtype)


def _anywhere(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    if dtype.itemsize == 1:
        return rng.choice(np.array([False, True]) if dtypes.kind(dtype) == "bool" else _every_value(dtype), count)
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
