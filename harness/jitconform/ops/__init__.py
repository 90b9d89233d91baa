"""The catalogue: every op that a portable function can use, defined once."""

from jitconform.ops import arithmetic, calculus, indexing, logic, networks, reductions, shapes, transcendental
from jitconform.ops.op import Op

FAMILIES: dict[str, list[Op]] = {
    family.__name__.rpartition(".")[2]: family.OPS
    for family in (arithmetic, transcendental, logic, reductions, shapes, indexing, networks)
}
CATALOGUE = {op.name: op for family in FAMILIES.values() for op in family}
WITH_CALCULUS = CATALOGUE | {op.name: op for op in calculus.OPS}
"""What derivatives are written in: the catalogue, and some ops that only the oracle runs."""
