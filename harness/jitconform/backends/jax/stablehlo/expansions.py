"""The special functions that an export has written out as polynomials, which are right only to the last digits.

Each is read as the function again. The compiled run is then held to the function's true value, as its source is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jitconform.backends.jax.stablehlo.reading import Operation

EXPANDED = ("bessel_i0e", "bessel_i1e", "digamma", "erf_inv", "erfc", "lgamma")


def as_functions(operations: Sequence["Operation"]) -> Iterator["Operation"]:
    """Return the ops, with the last of each expansion replaced by the function of its argument."""
    constants: set[int] = set()
    for op in operations:
        if op.name == "constant" or (op.name.endswith("broadcast_in_dim") and op.operands[0] in constants):
            constants.update(op.results)
    computing = (op for op in operations if not constants.intersection(op.results))
    replaced = {}
    # All ops of an expansion have the location of the one equation that they come from.
    for _, group in groupby(computing, lambda op: op.location):
        run = list(group)
        primitive = run[0].location.partition('"')[2].partition('"')[0].rstrip(":").rpartition("/")[2]
        if primitive not in EXPANDED:
            continue
        made = {number for op in run for number in op.results}
        arguments = {number for op in run for number in op.uses} - made - constants
        names = "".join(f"{op.name} " for op in run)
        # A loop that applies the function to its own result repeats the expansion at one location.
        if len(arguments) == 1 and len(run[-1].results) == 1 and names not in (2 * names)[1:-1]:
            replaced[run[-1]] = replace(run[-1], name=f"chlo.{primitive}", operands=[*arguments], traces={})
    return (replaced.get(op, op) for op in operations)
