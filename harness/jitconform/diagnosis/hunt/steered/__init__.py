"""The part of a hunt that is steered by what XLA's passes do. Its programs are exact, so they need no oracle.

Up to 24 programs are compiled as one function. One that is wrong there counts only if it is also wrong alone, and a
batch that crashes is halved until the cause is alone. The time is shared equally among the variants.

A read and a write may share an index, and an index's dtype may be too narrow for its axis. Indices that are out of
range are tried only in JAX. A gradient with a tie or a kink is not exact, and is left out.
"""
