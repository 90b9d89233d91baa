"""How a function's operands reach the compiler. The right answer is the same, but the compiler's path is not."""

from dataclasses import dataclass, field

from jitconform.model.dtypes import Array


@dataclass(frozen=True)
class Presentation:
    constants: int = 0
    """How many of the arrays, counting from the last, are compile-time constants."""
    vectorised: bool = False
    """The operands are the middle row of a batch of three, under the framework's vectorising map."""
    neighbours: tuple[Array, ...] = field(default=(), compare=False)
    """The other two rows of that batch. By default they are drawn, with the next seed."""
    unknown_shapes: bool = False
    """The function is traced without the sizes of its operands' axes."""
    piece: tuple[int, ...] | None = None
    """An elementwise function is compiled for this shape, and called on one piece of its operands after another."""
