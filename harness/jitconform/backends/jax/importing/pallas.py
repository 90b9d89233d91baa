"""Importing a Pallas kernel in interpret mode.

Its body runs at each grid point in turn, on refs to the arrays' blocks.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.jax import private
from jitconform.backends.jax.importing.refs import Ref, blank, uninitialised
from jitconform.model.dtypes import Array
from jitconform.oracle.importing import Importer, Unmapped
from jitconform.program.namespace import Value

if TYPE_CHECKING:
    from jitconform.backends.jax.importing.interpreter import Interpreter


class _Blocks:
    """An array that is exposed through a ref, one block at a time. A block is written back when the next is loaded."""

    def __init__(self, xp: Importer, array: Any, axes: Sequence[private.BlockAxis]) -> None:
        self._xp, self._array, self._axes = xp, array, axes
        self._indices: Sequence[int] | None = None
        self._places, self._as_read, self._ref = np.zeros(0, int), None, Ref(None)

    def at(self, indices: Sequence[int]) -> Ref:
        if indices != self._indices:
            array, self._indices, self._places = self.whole(), indices, self._places_of(indices)
            self._ref.value = self._as_read = c.picked(self._xp, array, self._places, blank(array.dtype))
        return self._ref

    def whole(self) -> Any:
        if self._ref.value is not self._as_read:
            self._array = c.scattered(self._xp, "update", self._array, self._places, self._ref.value)
            self._as_read = self._ref.value
        return self._array

    def _places_of(self, indices: Sequence[int]) -> Array:
        """Return the flat indices of a block's elements, with -1 for those in the padding.

        The array is padded to whole blocks, and the block is clamped to the padded array.
        """
        places, is_inside = np.zeros((), np.int64), np.ones((), bool)
        for axis, index, length in zip(self._axes, indices, self._array.shape, strict=True):
            padded = -(-(length + sum(axis.padding)) // axis.size) * axis.size
            start = index * axis.step
            at = np.clip(start + padded * (start < 0), 0, padded - axis.size) + np.arange(axis.size) - axis.padding[0]
            places, is_inside = places[..., None] * length + at, is_inside[..., None] & (at >= 0) & (at < length)
        return np.where(is_inside, places, -1).reshape([axis.size for axis in self._axes if not axis.is_squeezed])


def call(
    interpreter: "Interpreter",
    equation: Any,
    operands: list[Any],
    jaxpr: Any,
    grid_mapping: Any,
    input_output_aliases: Sequence[tuple[int, int]],
    interpret: Any,
) -> list[Any]:
    """Run the kernel.

    The operands are the grid's dynamic sizes, the scalars that index maps can read, then the arrays.
    """
    xp, grid, given = interpreter.xp, private.grid(grid_mapping), iter(operands)
    if interpret is not True or grid is None or not all(isinstance(x, Value) for x in operands):
        raise Unmapped
    sizes = [int(xp.known(next(given))) if size is None else size for size in grid.sizes]
    inputs, aliased = list(given), {output: at for at, output in input_output_aliases}
    outputs = [
        inputs[aliased[n]] if n in aliased else uninitialised(xp, v.aval) for n, v in enumerate(equation.outvars)
    ]
    arrays = [_Blocks(xp, *pair) for pair in zip((*inputs[grid.scalars :], *outputs), grid.blocks, strict=True)]
    scalars = list(map(Ref, inputs[: grid.scalars]))
    scratch = [Ref(uninitialised(xp, var.aval)) for var in jaxpr.invars[len(scalars) + len(arrays) :]]
    for point in np.ndindex(*sizes):
        # The kernel does not see the grid axes that `vmap` added.
        interpreter.grid = [
            pair for axis, pair in enumerate(zip(point, sizes, strict=True)) if axis not in grid.vmapped
        ]
        given_to_maps = [*map(xp.asarray, point), *scalars]
        indices = ([int(xp.known(x)) for x in interpreter.run(each, given_to_maps)] for each in grid.index_maps)
        interpreter.run(jaxpr, [*scalars, *map(_Blocks.at, arrays, indices), *scratch])
    return [each.whole() for each in arrays[len(arrays) - len(outputs) :]]


def program_id(interpreter: "Interpreter", equation: Any, operands: list[Any], axis: int) -> list[Any]:
    return [interpreter.xp.asarray(_on_grid(interpreter, axis)[0])]


def num_programs(interpreter: "Interpreter", equation: Any, operands: list[Any], axis: int) -> list[Any]:
    return [interpreter.xp.asarray(_on_grid(interpreter, axis)[1])]


def _on_grid(interpreter: "Interpreter", axis: int) -> tuple[int, int]:
    if axis >= len(interpreter.grid):
        raise Unmapped
    return interpreter.grid[axis]
