"""What there is to cover in JAX."""

from jax.extend.core import Primitive, primitives

TITLE = "exported primitives"


def names() -> set[str]:
    return {found.name for name in dir(primitives) if isinstance(found := getattr(primitives, name), Primitive)}
