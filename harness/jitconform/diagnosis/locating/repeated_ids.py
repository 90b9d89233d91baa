"""Comparing a Keras training step under TensorFlow with the same step after summing each repeated id's gradients.

An optimizer that squares a sparse gradient's rows before it sums them does so eagerly and in its trace too, so no other
comparison shows the fault.
"""

import sys
from contextlib import AbstractContextManager
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from jitconform.checks.trial import Trial
from jitconform.ledger import by_op
from jitconform.model import dtypes
from jitconform.model.faults import Blame, Fault, Kind
from jitconform.model.findings import KnownFault
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Returned
from jitconform.oracle import empirical

ENTRY = "keras-adam-squares-repeated-rows-apart"
_LOOKUPS = ("ResourceGather", "ResourceGatherNd", "GatherV2", "GatherNd")


def summed() -> AbstractContextManager[list[Any]]:
    """Return a scope in which Keras's optimizers sum the rows of repeated ids first, and so do not have the fault."""
    gradients: Any = import_module("jitconform.backends.tf.sparse_gradients")
    scope: AbstractContextManager[list[Any]] = gradients.summed(sys.modules["keras"].optimizers.Optimizer)
    return scope


def examined(trial: Trial, passed: Result) -> Result:
    """Return the result of a cell that has passed so far, made a failure if summing the rows changes a variable."""
    step, trace_info = trial.function, trial.function.trace_info
    if not (passed.ok and trial.cell.check == "values" and "keras" in sys.modules and trace_info.writes_variables):
        return passed
    if trace_info.ops.isdisjoint(_LOOKUPS) or not step.has_eager_run or trace_info.has_random_state:
        return passed
    with summed() as ids:
        right = step.run(step.driver.eager)
    repeats = any(np.unique(each).size < np.size(each) for each in ids)
    if not (repeats and isinstance(right, Returned) and isinstance(step.eager, Returned)):
        return passed
    changed = step.changed_variables(right, step.eager)
    got, due = step.arrays(step.eager, changed), step.arrays(right, changed)
    differing = (path for path in due if not dtypes.same_bits(got[path], due[path]))
    masks = {path: empirical.of_unknown_conditioning(due[path]).rejects(got[path]) for path in differing}
    if not (wrong := {path: mask for path, mask in masks.items() if mask.any()}):
        return passed
    path, mask = next(iter(wrong.items()))
    index = np.unravel_index(np.argmax(np.where(mask, np.abs(got[path] - due[path]), -1)), mask.shape)
    message = (
        f"{path}{list(map(int, index))} becomes {float(got[path][index]):.6g}, where it is "
        f"{float(due[path][index]):.6g} if the gradients of a repeated id are added first, as they are under JAX"
    )
    entry = by_op.named(ENTRY)
    known = KnownFault(ENTRY, "the optimizer", entry.reason, severity=entry.severity, way_round=entry.way_round)
    return replace(
        passed,
        outcome=Outcome.DIVERGES,
        message=message,
        blame=Blame.OP,
        faults=(Fault(Kind.INACCURATE, sum(map(np.count_nonzero, wrong.values())), blame=Blame.OP),),
        wrong_arrays=tuple(wrong),
        explained_by=() if "tf" in entry.out_of_range else (known,),
        resolution=None,
        distance=None,
    )
