"""The line at which a function loses digits, where its formula is right in exact arithmetic."""

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.faults import Element
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.evaluation import Evaluation
from jitconform.oracle.importing import Imported
from jitconform.program.program import Step, Var

_MUCH = 16
"""A sum that is this many times smaller than its terms has lost more than a digit."""


def cancelling(own: Imported, at: Element | None) -> tuple[Step, float] | None:
    """Return the sum whose rounded terms cancel the most, and how many times smaller it is than its terms.

    That ratio is taken at the wrong element if the sum has the result's shape, and is otherwise the median.
    """
    output = own.program.named_outputs.get(at.array) if at else None
    program = own.program.returning(output) if output else own.program
    rounded, sums = set[Var](), []
    for step in program.steps:
        if step.name in ("add", "subtract") and rounded.intersection(step.operands) and step.place:
            sums.append(step)
        if rounded.intersection(step.operands) or (getattr(step.op, "budget", None) and step.name != "astype"):
            rounded.update(var for var in step.results if dtypes.is_inexact(var.dtype))
    wanted, values = {var for step in sums for var in (*step.operands, *step.results)}, dict[Var, Array]()

    def keep(var: Var, value: Array) -> None:
        if var in wanted:
            values[var] = np.abs(value)

    def loss(step: Step) -> float:
        result = values[step.results[0]]
        ratios = np.nan_to_num(np.maximum(*(values[var] for var in step.operands)) / result, posinf=0)
        is_aligned = at and output and result.shape == output.shape
        return float(ratios[at.index] if at and is_aligned else np.median(ratios) if ratios.size else 0)

    Evaluation(program, own.arrays, Arithmetic(bounded=False), np.random.default_rng(0), keep)
    worst = max(sums, key=loss, default=None)
    return (worst, loss(worst)) if worst and loss(worst) > _MUCH else None
