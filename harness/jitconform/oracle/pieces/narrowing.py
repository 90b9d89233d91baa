"""Narrowing a piece's program to the steps and elements that some elements of its result depend on.

Among millions of correct values, a few fall outside the variance screen. Runs with noise then need to compute only
these few.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops.op import Op
from jitconform.oracle.band import part
from jitconform.oracle.deferring import ELEMENTWISE
from jitconform.program.program import Form, Program, Step, Var

_PICKED = Op("picked", lambda x, positions: x.reshape(-1)[positions])


def narrowed(program: Program, arrays: Sequence[Array], positions: Array) -> tuple[Program, list[Array]]:
    """Return the program that computes the one output at these flat positions, and its inputs."""
    narrower = _Narrower(program, arrays)
    output = narrower.at(program.outputs[0], positions)
    pruned = Program(tuple(narrower.inputs), (*program.steps, *narrower.steps), (output,), program.paths).pruned()
    return pruned, list(narrower.inputs.values())


class _Narrower:
    def __init__(self, program: Program, arrays: Sequence[Array]) -> None:
        self._makers, self.inputs = program.makers, dict(zip(program.inputs, arrays, strict=True))
        self.steps: list[Step] = []
        self._made: dict[tuple[Var, tuple[int, ...], bytes], Var] = {}

    def at(self, var: Var, positions: Array, depth: int = 0) -> Var:
        """Return a variable with the shape of `positions` that holds the elements of `var` at these flat positions."""
        if (key := (var, positions.shape, positions.tobytes())) not in self._made:
            self._made[key] = self._new(var, positions, depth + 1)
        return self._made[key]

    def _new(self, var: Var, positions: Array, depth: int) -> Var:
        result, step = Var(positions.shape, var.dtype), self._makers.get(var)
        if step is None:
            self.inputs[result] = part(np.atleast_1d(self.inputs[var]), positions)
            return result
        if step.op is Form.CONSTANT:
            value = part(np.atleast_1d(step.options["value"]), positions)
            self.steps.append(Step(Form.CONSTANT, (), (result,), {"value": value}))
            return result
        is_worth_it = positions.size < var.size and depth < 100 and "kernel" not in step.options
        if is_worth_it and step.name in ("broadcast_to", "expand_dims", "permute_dims", "reshape", "squeeze"):
            return self.at(step.operands[0], _before_a_move(step, positions), depth)
        if is_worth_it and step.name == "matmul" and _has_one_matrix(step):
            var, positions = self._of_rows_and_columns(step, positions, depth)
        elif is_worth_it and (needed := _operands_at(step, positions)):
            operands = tuple(
                x if each is None else self.at(x, each, depth) for x, each in zip(step.operands, needed[0], strict=True)
            )
            if step.name != "matmul":
                self.steps.append(replace(step, operands=operands, results=(result,), options=needed[1]))
                return result
            var, positions = (
                Var((*positions.shape, 1, 1), var.dtype),
                np.arange(positions.size).reshape(positions.shape),
            )
            self.steps.append(replace(step, operands=operands, results=(var,), options=needed[1]))
        self.steps.append(Step(_PICKED, (var,), (result,), {"positions": positions}))
        return result

    def _of_rows_and_columns(self, step: Step, positions: Array, depth: int) -> tuple[Var, Array]:
        """Multiply only the rows and columns that hold these positions. Return the product and the new positions."""
        (left, right), (whole,), options = step.operands, step.results, dict(step.options)
        (rows, row), (columns, column) = (
            np.unique(each, return_inverse=True) for each in np.divmod(positions, whole.shape[-1])
        )
        orders = [-1 if options[key] else 1 for key in ("transpose_a", "transpose_b")]
        terms, outer = np.arange(left.shape[-2:][:: orders[0]][1]), whole.shape[:-1]
        if rows.size * whole.shape[-1] < whole.size:
            *batch, row_index = np.unravel_index(rows[:, None], outer)
            left = self.at(left, _flat([*batch, *[row_index, terms][:: orders[0]]], left.shape), depth)
            options["transpose_a"], outer = False, (*right.shape[:-2], rows.size)
        if columns.size < whole.shape[-1]:
            within = _flat([terms[:, None], columns][:: orders[1]], right.shape[-2:])
            right = self.at(right, within.reshape(*right.shape[:-2], *within.shape), depth)
            options["transpose_b"] = False
        product = Var((*outer, columns.size), whole.dtype)
        self.steps.append(replace(step, operands=(left, right), results=(product,), options=options))
        return product, (row * columns.size + column).reshape(positions.shape)


def _has_one_matrix(matmul: Step) -> bool:
    """Return whether all rows are multiplied by the same matrix, as in a dense layer."""
    left, right = (x.shape for x in matmul.operands)
    return min(len(left), len(right)) >= 2 and prod(right[:-2]) == 1


def _before_a_move(step: Step, positions: Array) -> Array:
    (operand,), index = step.operands, np.unravel_index(positions, step.results[0].shape)
    if step.name == "permute_dims":
        axes = np.asarray(step.options["axes"]) % len(index)
        return _flat([index[axis] for axis in np.argsort(axes)], operand.shape)
    return _flat(index, operand.shape) if step.name == "broadcast_to" else positions


def _operands_at(step: Step, positions: Array) -> tuple[list[Array | None], dict[str, Any]] | None:
    """Return the positions needed from each operand (None for a scalar) and the narrowed step's options, or None."""
    index, shapes = np.unravel_index(positions, step.results[0].shape), [x.shape for x in step.operands]
    if step.name in ELEMENTWISE:
        return [_flat(index, shape) if shape else None for shape in shapes], dict(step.options)
    if step.name == "matmul" and min(map(len, shapes)) >= 2:
        *batch, row, column = (each[..., None] for each in index)
        orders = [-1 if step.options[key] else 1 for key in ("transpose_a", "transpose_b")]
        terms = np.arange(shapes[0][-2:][:: orders[0]][1])
        if positions.size * terms.size > max(step.results[0].size, *(x.size for x in step.operands)):
            return None
        left = _flat([*batch, *[row, terms][:: orders[0]]], shapes[0])[..., None, :]
        right = _flat([*batch, *[terms, column][:: orders[1]]], shapes[1])[..., None]
        return [left, right], {"transpose_a": False, "transpose_b": False}
    if step.name in ("mean", "sum") and step.options["axis"] is not None:
        axes = sorted(int(axis) % len(shapes[0]) for axis in np.ravel(step.options["axis"]))
        terms = np.moveaxis(np.arange(step.operands[0].size).reshape(shapes[0]), axes, range(-len(axes), 0))
        return [terms.reshape(step.results[0].size, -1)[positions]], {**step.options, "axis": -1, "keepdims": False}
    return None


def _flat(index: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Return the flat positions in an operand of `shape`, for an `index` into the array that it is broadcast to."""
    positions = np.zeros(np.broadcast_shapes(*(each.shape for each in index)), np.intp)
    for each, size in zip(index[len(index) - len(shape) :], shape, strict=True):
        positions = positions * size + each * (size > 1)
    return positions
