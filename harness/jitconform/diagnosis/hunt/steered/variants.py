"""The ways in which an exact program reaches the compiler. Each sends the same ops through other passes."""

from dataclasses import dataclass

from jitconform.backends import FRAMEWORKS


@dataclass(frozen=True)
class Variant:
    is_large: bool = False
    """Its input has thousands of values along several axes, so XLA tiles it, or hands it to a library."""
    is_folded: bool = False
    """Its operands are constants, so XLA's evaluator computes it."""
    is_selected: bool = False
    """It starts from the rows that a mask selects, so under TensorFlow it has a size that depends on the data.

    XLA refuses about half of such programs. That misleads nobody, so it is not a finding.
    """
    is_differentiated: bool = False
    """Its gradient is compiled. That has scatters, dilated convolutions and pads that nobody writes by hand."""
    sharded: int | None = None
    """The axis along which its arguments and results are split among the devices."""

    @property
    def batch(self) -> int:
        """How many programs are compiled as one function. One refusal spoils them all."""
        return 1 if self.is_selected else 24

    def suits(self, framework: str) -> bool:
        if self.is_selected:
            return FRAMEWORKS[framework].dynamic_sizes
        return self.sharded is None or FRAMEWORKS[framework].shards


VARIANTS = (
    Variant(),
    Variant(is_large=True),
    Variant(is_folded=True),
    Variant(is_selected=True),
    Variant(is_differentiated=True),
    Variant(is_differentiated=True, is_large=True),
    Variant(is_differentiated=True, sharded=0),
    Variant(sharded=0),
    Variant(sharded=1),
    Variant(sharded=-1),
)
