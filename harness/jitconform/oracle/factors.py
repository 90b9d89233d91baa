"""Judging a program with decompositions, such as `qr` or `svd`, whose factors are not unique."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.model.run import Arrays
from jitconform.ops.op import Op
from jitconform.oracle import residuals
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.derived import DerivedOracle
from jitconform.program.program import Program, Step, Var

_UNDONE: dict[str, Callable[[Array, Step], Array]] = {
    "permute_dims": lambda x, step: x.transpose(np.argsort(step.options["axes"])),
    "reshape": lambda x, step: x.reshape(step.operands[0].shape),
    "conj": lambda x, step: x.conj(),
    "astype": lambda x, step: x if step.operands[0].dtype.kind == "c" else x.real,
}
"""The ops that a framework puts between a factor and the result, each with its inverse."""


def compare(oracle: DerivedOracle, got: Arrays, eager: Arrays) -> list[Comparison]:
    """Compare a program's results, allowing for any decompositions in it.

    A decomposition whose factors are all returned is judged by its residuals. Any other result that depends on the
    factors' signs is judged by its absolute values.
    """
    program, by_residual, rest = oracle.program, [], dict(got)
    decompositions = [step for step in program.steps if _decomposes(step)]
    if not decompositions:
        return oracle.compare(got, eager)
    factors, eager_factors = _undone(program, got), _undone(program, eager)
    for step in decompositions:
        if not oracle.adjusted and all(var in factors for var in step.results):
            by_residual += _by_residual(oracle, step, factors, eager_factors)
            rest = {path: array for path, array in rest.items() if all(path != factors[v][0] for v in step.results)}
    plain = oracle.compare(rest, eager) if rest else []
    signed = frozenset(
        c.path
        for c in plain
        if c.unjudged.any() and c.band.dtype.kind in "fc" and not oracle.adjusted
        if any(map(_decomposes, program.returning(program.named_outputs[c.path]).steps))
    )
    sizes = ({path: np.abs(arrays[path]) for path in signed & arrays.keys()} for arrays in (got, eager))
    in_magnitude = {c.path: c for c in replace(oracle, in_magnitude=signed).compare(*sizes)} if signed else {}

    def sharper(c: Comparison) -> Comparison:
        other = in_magnitude.get(c.path)
        is_sharper = other and not c.wrong.any() and other.unjudged.sum() < c.unjudged.sum()
        return replace(other, path=f"abs({c.path})", is_indirect=True) if other and is_sharper else c

    return [*by_residual, *map(sharper, plain)]


def has_any(program: Program) -> bool:
    return any(map(_decomposes, program.steps))


def _decomposes(step: Step) -> bool:
    return isinstance(step.op, Op) and step.op.factors is not None


def _undone(program: Program, arrays: Arrays) -> dict[Var, tuple[str, Array]]:
    """Undo the transposes, reshapes, conjugates and casts before each result.

    Return, for each variable that is reached, the result's path and the value that the variable had.
    """
    makers, origins = {var: step for step in program.steps for var in step.results}, {}
    for path, var in program.named_outputs.items():
        if (array := arrays.get(path)) is not None and array.shape == var.shape:
            while (step := makers.get(var)) and step.name in _UNDONE:
                array, var = _UNDONE[step.name](array, step), step.operands[0]
            origins[var] = path, array
    return origins


def _by_residual(oracle: DerivedOracle, step: Step, *runs: Mapping[Var, tuple[str, Array]]) -> list[Comparison]:
    """Judge one decomposition by its residuals.

    The function may have computed the matrix, so the matrix's own budget is added to the budget of each identity.
    """
    (matrix,) = next(
        DerivedOracle(oracle.program.returning(*step.operands), oracle.arrays, oracle.rng).bands()
    ).values()
    got, eager = (dict(run[var] for var in step.results if var in run) for run in runs)
    one_call = Program(step.operands, (step,), step.results)
    slack = float(np.max(matrix.budget, initial=0) / max(np.abs(matrix.right).max(initial=0), 1e-300))
    compared = residuals.compare(one_call, [matrix.right], got, eager, slack)
    return [replace(c, path=f"{c.path}, from {step.name}", is_indirect=True) for c in compared]
