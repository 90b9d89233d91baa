"""How precisely a matmul or a convolution multiplies and adds."""

from dataclasses import dataclass

MATMULS = ("highest", "tf32")
"""What `matmul=` can ask for. Without it, a call keeps the precision that its caller has set."""


@dataclass(frozen=True)
class Precision:
    name: str
    operand_bits: int | None = None
    """The significant bits that are kept of each factor. None means all of them."""
    sum_bits: int | None = None
    """The significant bits of the running sum. None means those of float32, or of the dtype if that is wider."""

    def on_device(self, has_tf32: bool) -> "Precision":
        """Return the precision that is really used. TF32 is only a permission, which a CPU or a T4 does not use."""
        return FULL if self == TF32 and not has_tf32 else self


FULL = Precision("highest")
TF32 = Precision("tf32", operand_bits=11)
