"""The ops that cells really trace."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from jitconform.checks import gradients
from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.case import Cell
from jitconform.model.errors import CaseError, NotApplicable


def reached(cells: Iterable[Cell]) -> set[str]:
    """Of cells that are meant to compile. Those that differ only in the width of their dtype are traced once."""
    found: set[str] = set()
    traced = set()
    for cell in cells:
        key = (id(cell.case), cell.framework, cell.mode, dtypes.kind(cell.dtype))
        if key in traced or cell.check not in ("values", "gradients") or cell.case.presentation:
            continue
        with suppress(CaseError, NotApplicable), np.errstate(all="ignore"):
            trial = Trial(cell, seed=0)
            # Differentiating a native function takes an eager run, which would compile.
            subject = gradients.differentiated(trial)[0] if cell.mode and cell.case.portable else trial.subject
            if ops := subject.driver.survey(subject.call).ops:
                found |= ops
                traced.add(key)
    return found
