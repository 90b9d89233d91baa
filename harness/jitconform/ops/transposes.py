"""The pullback (VJP rule) of a linear op, worked out from its reference alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import NoDerivative
from jitconform.ops.budgets import Application, accumulated
from jitconform.ops.op import MOVES, MULTILINEAR, Linearity, Op

LARGEST_MATRIX = 4_000_000
"""The most entries that an op's Jacobian may have and still be written out as a matrix."""


@dataclass(frozen=True, eq=False)
class LinearMap:
    """One call of an op, as a function of one of its operands."""

    op: Op
    linearity: Linearity
    options: Mapping[str, Any]
    part: int | None
    position: int
    dtype: DType
    _matrices: dict[Any, Array] = field(default_factory=dict)

    def vjp(self, g: Array, operands: Sequence[Array], *, magnitudes: bool = False) -> Array:
        """Return `g` times the op's Jacobian; with `magnitudes`, the sums of the products' magnitudes."""
        x = operands[self.position]
        if self.linearity is MOVES:
            sources = self._apply_to(np.arange(1.0, x.size + 1).reshape(x.shape).astype(x.dtype), operands)
            total = np.zeros(x.size + 1, np.abs(g).dtype if magnitudes else g.dtype)
            np.add.at(total, np.rint(sources.real).astype(int), np.abs(g) if magnitudes else g)
            return total[1:].reshape(x.shape)
        matrix = self._matrix(g, operands)
        if magnitudes:
            return np.asarray((np.abs(matrix) @ np.abs(g).ravel()).max(0, initial=0).reshape(x.shape))
        real, *imaginary = (matrix @ g.ravel()).real
        return np.asarray(real - 1j * imaginary[0] if imaginary else real).reshape(x.shape)

    def terms(self, g: Array, operands: Sequence[Array]) -> int:
        """Return the largest number of products in any one sum of `vjp`."""
        if self.linearity is MOVES:
            return int(self.vjp(np.ones(g.shape), operands).max(initial=1))
        return int(np.count_nonzero(self._matrix(g, operands), axis=-1).max(initial=1))

    def _matrix(self, g: Array, operands: Sequence[Array]) -> Array:
        """Return the Jacobian, as the op's result for each unit vector. A complex operand adds the imaginary units."""
        x = operands[self.position]
        if x.size * max(g.size, x.size) > LARGEST_MATRIX:
            raise NoDerivative(f"the derivative of {self.op.name} is not worked out for {x.size:,} elements")
        key = tuple(operand.tobytes() for operand in self._operands_with(np.zeros_like(x), operands))
        if key not in self._matrices:
            self._matrices.clear()
            units = [np.eye(x.size, dtype=x.dtype) * unit for unit in ((1, 1j) if x.dtype.kind == "c" else (1,))]
            images = [[self._apply_to(e.reshape(x.shape), operands).ravel() for e in block] for block in units]
            self._matrices[key] = np.reshape(images, (len(units), x.size, prod(g.shape)))
        return self._matrices[key]

    def _apply_to(self, x: Array, operands: Sequence[Array]) -> Array:
        """Apply the op to `x`, and subtract its result for zero, which holds any constant that it pads with."""
        images = [
            self.op.evaluate(self._operands_with(each, operands), self.options, self.dtype) for each in (x, x * 0)
        ]
        image, origin = images if self.part is None else (each[self.part] for each in images)
        return np.where(image == origin, 0, image - origin)

    def _operands_with(self, x: Array, operands: Sequence[Array]) -> list[Array]:
        """Return the operands with `x` at `self.position`. Unless the op is a product, other data operands are zero."""
        zeroed = range(len(operands))[self.op.data] if self.linearity is not MULTILINEAR else ()
        return [x if p == self.position else np.zeros_like(y) if p in zeroed else y for p, y in enumerate(operands)]


def _terms(applied: Application) -> tuple[Array, int]:
    (g, *operands), of = applied.operands, applied.options["of"]
    return of.vjp(g, operands, magnitudes=True), of.terms(g, operands)


def pull(xp: Any, g: Any, operands: Sequence[Any], of: LinearMap) -> Any:
    """Return the cotangent of one operand of a linear op, written in `xp`, or None for an integer operand."""
    x = operands[of.position]
    return xp.transposed([g, *operands], of, x.dtype) if dtypes.is_inexact(x.dtype) else None


def _pullback(xp: Any, h: Any, arrays: list[Any], of: LinearMap, dtype: DType) -> tuple[Any, ...]:
    """Pull back through `transposed` by applying the original op. A product's other operands get cotangents too."""
    g, *operands = arrays
    data, product = range(len(operands))[of.op.data], of.linearity is MULTILINEAR

    def operands_with(x: Any) -> list[Any]:
        kept = [y if product or p not in data else xp.zeros_like(y) for p, y in enumerate(operands)]
        return [*kept[: of.position], x, *kept[of.position + 1 :]]

    images = [of.op.apply(getattr(xp, of.op.name), operands_with(x), of.options) for x in (h, xp.zeros_like(h))]
    image, origin = images if of.part is None else (each[of.part] for each in images)
    others = (
        pull(xp, g, operands_with(h), LinearMap(of.op, of.linearity, of.options, of.part, p, of.dtype))
        if product and p in data and p != of.position
        else None
        for p in range(len(operands))
    )
    return image - origin, *others


TRANSPOSED = Op(
    "transposed",
    lambda arrays, of, dtype: of.vjp(arrays[0], arrays[1:]),
    kinds=("float", "complex"),
    arity=None,
    data=slice(1),
    budget=accumulated(_terms),
    pullback=_pullback,
    signs_zero=False,
)
