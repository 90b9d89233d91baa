"""Conversion between dtypes, by value and by bits."""

from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array, DType
from jitconform.ops.budgets import Application, correctly_rounded
from jitconform.ops.elementwise import elementwise
from jitconform.ops.op import ANY, REAL, Op, Open
from jitconform.ops.samples import Sample, invalid, operand, ordinary, sample, with_fields


def _astype(x: Array, dtype: Any) -> Array:
    """Cast `x`. Floats stay wide, since the budget allows for their rounding.

    As in StableHLO, a cast from complex keeps only the real part, even to bool.
    """
    target = dtypes.resolve(dtype)
    if not dtypes.is_inexact(target):
        return x.real.astype(target if target.name not in dtypes.NARROW else np.int64).astype(target)
    wide = x if dtypes.is_inexact(x.dtype) else x.astype(np.longdouble if x.itemsize == 8 else np.float64)
    return wide.real if dtypes.is_float(target) else wide.astype(np.result_type(wide, np.complex128))


def _each_part_rounded(applied: Application) -> Array:
    if dtypes.is_float(applied.dtype):
        return correctly_rounded(applied)
    parts = (applied.result.real, applied.result.imag)
    real, imag = (correctly_rounded(replace(applied, result=part, dtype=dtypes.real(applied.dtype))) for part in parts)
    return np.asarray(np.hypot(real, imag))


def _does_not_fit(x: Array, dtype: Any) -> Any:
    target = dtypes.resolve(dtype)
    if target.name == "float8_e4m3fn":
        # This dtype has no infinity to overflow to.
        return np.abs(x.real.astype(np.float64)) > dtypes.largest(target)
    if not (dtypes.is_inexact(x.dtype) and dtypes.kind(target) == "integer"):
        return False
    limits = ml_dtypes.iinfo(target)
    return ~((np.trunc(x.real) >= limits.min) & (np.trunc(x.real) < float(limits.max + 1)))


def _conversion(to: str) -> list[Sample]:
    differentiable = to in ("bfloat16", "float64", "complex64")
    return with_fields(elementwise(1, dtype=to, variant=f"to_{to}"), every_dtype=True, gradients=differentiable)


def _bitcast(x: Array, dtype: Any, *, tested: DType) -> Array:
    """Reinterpret the bits. A narrower dtype adds a last axis, and a wider dtype removes the last axis."""
    target, exact = dtypes.resolve(dtype), x.astype(tested)
    if target.itemsize > tested.itemsize:
        return np.ascontiguousarray(exact).view(target).squeeze(-1)
    pieces = exact.reshape(-1).view(target)
    return pieces.reshape(
        x.shape if target.itemsize == tested.itemsize else (*x.shape, tested.itemsize // target.itemsize)
    )


def _bits_of(to: str) -> list[Sample]:
    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        values = elementwise(1)[0].operands[0].small(rng, dtype)
        # The oracle widens its operands, which does not keep the bits of a NaN.
        values, joined = values[values == values], np.dtype(to).itemsize // dtype.itemsize
        return np.resize(values, (71, joined) if joined > 1 else 71)

    return sample(operand((), draw), dtype=to, variant=f"to_{to}")


def _reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int, *, tested: DType) -> Array:
    """Round to the nearest even mantissa, then overflow or flush if the exponent is narrower."""
    info = ml_dtypes.finfo(tested)
    step = dtypes.ulp(x, tested) * 2.0 ** max(info.nmant - mantissa_bits, 0)
    rounded, top = np.rint(x / step) * step, 2 ** (min(exponent_bits, info.nexp) - 1)
    flushed = (exponent_bits < info.nexp) & (np.abs(rounded) < 2.0 ** (2 - top))
    return np.where(np.abs(rounded) / 2 >= 2.0 ** (top - 1), x * np.inf, np.where(flushed, x * 0, rounded))


# The first sample also runs in every presentation, from float32. bfloat16 comes first so that it is a real cast.
_TARGETS = dict.fromkeys(("bfloat16", *dtypes.NAMES, *dtypes.NARROW))

# fmt: off
OPS = [
    Op("astype", _astype, tf=lambda tf, x, dtype: tf.cast(x, dtype),
       jax=lambda jax, x, dtype: jax.lax.convert_element_type(x, dtype), kinds=(*ANY, *dtypes.NARROW),
       budget=_each_part_rounded, open=Open("out-of-range-conversion", _does_not_fit),
       pullback=lambda xp, g, x, dtype: xp.astype(g, x.dtype),
       samples=[each for to in _TARGETS for each in _conversion(to)]),
    Op("bitcast", _bitcast, tf=lambda tf, x, dtype: tf.bitcast(x, dtype),
       jax=lambda jax, x, dtype: jax.lax.bitcast_convert_type(x, dtype), kinds=REAL,
       samples=[*_bits_of("uint16"), *_bits_of("int32"),
                *with_fields([*_bits_of("uint8"), *_bits_of("float32"), *_bits_of("float64")],
                             every_dtype=True, depth=Depth.FULL)],
       invalid=invalid("odd_last_axis", ordinary(2, 3), in_dtype="int8", dtype="int32")),
    Op("reduce_precision", _reduce_precision,
       jax=lambda jax, x, exponent_bits, mantissa_bits: jax.lax.reduce_precision(x, exponent_bits, mantissa_bits),
       samples=[*elementwise(1, exponent_bits=4, mantissa_bits=3),
                *elementwise(1, exponent_bits=8, mantissa_bits=7, variant="as_bfloat16"),
                *elementwise(1, exponent_bits=5, mantissa_bits=10, variant="as_float16")]),
]
# fmt: on
