"""Converting an imported program into one that a framework can run again, with the catalogue's public calls."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops import CATALOGUE
from jitconform.oracle.evaluation import values_at
from jitconform.program.program import Form, Program, Step

_LARGEST_CONSTANT = 64
"""A constant with more elements than this, such as a captured weight, becomes an input so that it can be shrunk."""


def replayable(
    whole: Program, called: Program, given: Sequence[Array], framework: str
) -> tuple[Program, list[Array]] | None:
    """Return the replayable program with its inputs, or None if none of its steps can be replayed.

    `whole` is the oracle's program and `given` are its inputs. `called` has each op as it was called. A step that the
    catalogue has no call for is left out. Its results become inputs with their true values, and its operands become
    outputs, so that a fault before it still shows.
    """

    def can_replay(step: Step) -> bool:
        if step.op is Form.CONSTANT:
            return bool(step.options["value"].size <= _LARGEST_CONSTANT)
        op = CATALOGUE.get(step.name)
        return op is not None and bool(getattr(op, framework)) and op.takes(step.tested)

    for name in ("perturbed", "stored"):
        called = called.substituted({s.results[0]: s.operands[0] for s in called.steps if s.name == name})
    kept = set(filter(can_replay, called.steps))
    computed = {var for step in kept if step.op is not Form.CONSTANT for var in step.results}
    needed = [*called.outputs, *(var for step in called.steps if step not in kept for var in step.operands)]
    if not (outputs := [var for var in dict.fromkeys(needed) if var in computed]):
        return None
    program = called.part(kept, outputs)
    arrays = values_at(whole, given, program.inputs) if program.inputs else []
    return program.rewritten(_of_catalogue), list(map(np.array, arrays))


def _of_catalogue(step: Step) -> Step:
    return step if step.op is Form.CONSTANT else replace(step, op=CATALOGUE[step.name])
