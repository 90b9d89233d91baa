"""How a function's operands reach the compiler. The right answer is the same, but the compiler's path is not."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Presentation:
    constants: int = 0
    """How many of the arrays, counting from the last, are compile-time constants."""
    vectorised: bool = False
    """The operands are the middle row of a batch of three, under the framework's vectorising map."""
    unknown_shapes: bool = False
    """The function is traced without the sizes of its operands' axes."""
    piece: tuple[int, ...] | None = None
    """An elementwise function is compiled for this shape, and called on one piece of its operands after another."""
