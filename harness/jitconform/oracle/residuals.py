"""Judging a decomposition by what its factors must satisfy, since they are not unique."""

from collections.abc import Mapping, Sequence

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.run import Arrays
from jitconform.ops.op import Identity
from jitconform.oracle.band import Band
from jitconform.oracle.comparison import Comparison
from jitconform.program.program import Program


def compare(program: Program, arrays: Sequence[Array], got: Arrays, eager: Arrays) -> list[Comparison]:
    """`program` is one call of an op that has `factors`."""
    step = program.steps[0]
    op, dtype = step.op, step.tested
    assert op is not None and op.factors is not None
    identities, given = op.factors.identities, dict(zip(program.inputs, arrays, strict=True))
    extended = dtypes.bits(dtype) == 64

    def of(results: Arrays) -> Mapping[str, Identity]:
        factors = tuple(dtypes.widen(array, extended=extended) for array in results.values())
        operands = [dtypes.widen(given[node], extended=extended) for node in step.operands]
        return identities(factors, *operands, **step.options)

    eagerly = of(eager) if [a.shape for a in eager.values()] == [a.shape for a in got.values()] else {}
    found = []
    for name, identity in of(got).items():
        value = np.asarray(identity.value)
        right = np.broadcast_to(identity.right, value.shape).astype(value.dtype)
        unit = dtype if value.dtype.kind == "c" else dtypes.real(dtype)
        band = Band(right, unit, identity.epsilons * dtypes.eps(dtype), signed=False)
        found.append(Comparison.of(name, band, value, np.asarray(eagerly[name].value) if eagerly else None))
    return found
