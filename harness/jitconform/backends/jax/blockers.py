"""Finding the line at which JAX refused a function, and the arguments that a tracer came from."""

import re
from traceback import walk_tb

from jitconform.backends.jax.jaxprs import JAX
from jitconform.backends.protocol import Call
from jitconform.model.findings import Blocker
from jitconform.model.place import among
from jitconform.model.run import Raised

_ARGUMENTS = re.compile(r"depends on the values? of the arguments? (.*)\.$", re.MULTILINE)
"""JAX names the arguments that a tracer depends on only in the text of its error."""


def of_refusal(call: Call, refusal: Raised) -> list[Blocker]:
    """Return at most one blocker. JAX stops at the first, since it cannot trace further without the missing value."""
    frames = walk_tb(refusal.exception.__traceback__ if refusal.exception else None)
    place = among(reversed([(frame.f_code.co_filename, line) for frame, line in frames]), JAX)
    if not (named := _ARGUMENTS.search(refusal.text)):
        return [Blocker("the call", refusal.gist, place=place)] if place.file else []
    # The wrapper in `calls.under_compiler` takes the arrays as `values`.
    paths = list(call.arguments.named)
    arguments = re.sub(r"values\[(\d+)\]", lambda at: paths[n] if (n := int(at[1])) < len(paths) else "a key", named[1])
    workaround = "make that argument static, or use jnp.where or jax.lax.cond"
    return [
        Blocker(
            "a tracer",
            f"Python needs its value, which comes from {arguments}",
            None,
            place if place.file else None,
            workaround,
        )
    ]
