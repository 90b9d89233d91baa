"""How JAX says that it has no such op, or no such derivative, for a dtype."""

import re

_WORDINGS = (
    "is not supported, see docstring",
    "does not accept dtype",
    "Unsupported dtype",
    "RFFT input must be float32 or float64",
    "Differentiation rule for .* not implemented",
    "scatter_mul gradients are only implemented",
)


def says_missing(message: str) -> bool:
    return bool(re.search("|".join(_WORDINGS), message))
