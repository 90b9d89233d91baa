"""Judging a decomposition by what its factors must satisfy, since they are not unique."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.run import Arrays
from jitconform.ops.op import Identity, Op
from jitconform.oracle.band import Band
from jitconform.oracle.comparison import Comparison
from jitconform.program.program import Program


def compare(
    program: Program, arrays: Sequence[Array], got: Arrays, eager: Arrays, slack: float = 0
) -> list[Comparison]:
    """Return one comparison for each identity, such as Q R = A. `program` is one call of an op that has `factors`.

    `slack` is the error of the operands themselves, relative to their largest element.
    """
    step = program.steps[0]
    op, dtype = step.op, step.tested
    assert isinstance(op, Op) and op.factors is not None
    identities, given = op.factors.identities, dict(zip(program.inputs, arrays, strict=True))

    def widened(array: Array) -> Array:
        return dtypes.widen(array, extended=dtypes.bits(dtype) == 64)

    def of(results: Arrays) -> Mapping[str, Identity]:
        operands = [widened(given[var]) for var in step.operands]
        return identities(tuple(map(widened, results.values())), *operands, **step.options)

    eagerly = of(eager) if [a.shape for a in eager.values()] == [a.shape for a in got.values()] else {}
    return [_comparison(name, identity, eagerly.get(name), dtype, slack) for name, identity in of(got).items()]


def _comparison(name: str, identity: Identity, eager: Identity | None, tested: DType, slack: float) -> Comparison:
    value = np.asarray(identity.value)
    right = np.broadcast_to(identity.right, value.shape).astype(value.dtype)
    dtype = np.result_type(tested, np.complex64) if value.dtype.kind == "c" else dtypes.real(tested)
    band = Band(right, dtype, identity.epsilons * (dtypes.eps(tested) + slack / 4), signed=False)
    # The right side may contain factors too, as in A V = V diag(w), so an eager run is judged by its own residual.
    eagerly = None if eager is None else np.asarray(eager.value + (right - eager.right))
    comparison = Comparison.of(name, band, value, eagerly)
    # An identity holds by norm, so its zeros, such as those of Q* Q, are judged as sharply as the rest.
    return replace(comparison, unjudged=np.broadcast_to(band.budget > np.abs(right).max(initial=0), right.shape))
