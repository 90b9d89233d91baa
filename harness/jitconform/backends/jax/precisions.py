"""Translating JAX's matmul precisions and dot algorithms to the `Precision` that sets the oracle's tolerance."""

import re
from typing import Any

import jax

from jitconform.model.precision import FULL, TF32, Precision

_BITS = {"BF16": 8, "F16": 11, "TF32": 11, "F32": 24, "F64": 53}
_PRESET = re.compile(r"(B?F16|T?F32|F64)_\1_(B?F16|F32|F64)(?:_X(\d))?")


def of(precision: Any) -> Precision:
    """Translate an equation's `precision`, or the value of `jax_default_matmul_precision`."""
    if isinstance(precision, jax.lax.DotAlgorithm):
        operand, total = (_bits(each) for each in (precision.lhs_precision_type, precision.accumulation_type))
        return _algorithm("custom", operand, total, precision.num_primitive_operations)
    if isinstance(precision, tuple):
        return FULL if all(of(each) == FULL for each in precision) else TF32
    name = str(getattr(precision, "name", precision))
    if preset := _PRESET.fullmatch(name):
        return _algorithm(name, _BITS[preset[1]], _BITS[preset[2]], int(preset[3] or 1))
    if name.startswith("ANY_F8"):
        # The operands are float8 already. Tensor cores that accumulate fast keep about 14 bits of a partial sum.
        return Precision(name, sum_bits=14 if "FAST" in name else 24 if "F32" in name else 8)
    return FULL if name.lower() in ("highest", "float32") else TF32


def is_algorithm(precision: Any) -> bool:
    return isinstance(precision, jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset)


def _algorithm(name: str, operand_bits: int, sum_bits: int, passes: int) -> Precision:
    """Return the precision of a dot algorithm that makes `passes` products.

    Three passes split each factor in two parts, and six or nine split it in three. Each drops the smallest terms.
    """
    kept = {1: operand_bits, 3: 2 * operand_bits - 1}.get(passes, 3 * operand_bits - 1)
    return Precision(name, kept, sum_bits)


def _bits(dtype: Any) -> int:
    return int(jax.numpy.finfo(dtype).nmant) + 1
