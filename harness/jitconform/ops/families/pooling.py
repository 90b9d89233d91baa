"""Reductions over sliding windows. Images are (batch, *spatial, channels); strides default to the window's size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.ops.budgets import Application, accumulated
from jitconform.ops.op import ANY, BOOL, INTEGER, MOVES, NUMBER, REAL, Composed, Op
from jitconform.ops.partial_sums import Prefix
from jitconform.ops.samples import (
    Operand,
    at_lengths,
    full_depth,
    invalid,
    normal,
    operand,
    ordinary,
    sample,
    tied,
    with_specials,
)
from jitconform.ops.windows import Windows, per_axis


def _lowest(dtype: DType) -> Any:
    return -np.inf if dtypes.is_float(dtype) else dtype.type(np.iinfo(dtype).min)


def _highest(dtype: DType) -> Any:
    return np.inf if dtypes.is_float(dtype) else dtype.type(np.iinfo(dtype).max)


def _zero(dtype: DType) -> Any:
    return dtype.type(0)


def _windows(x: Any, size: Any, strides: Any, padding: str) -> Windows:
    return Windows.over(x.shape, size, strides or size, padding)


def _pooled(reduce: Callable[..., Array], fill: Callable[[DType], Any]) -> Callable[..., Array]:
    def reference(x: Array, size: Any = 2, strides: Any = None, padding: str = "VALID") -> Array:
        return reduce(_windows(x, size, strides, padding).gathered(x, fill(x.dtype)), -2).astype(x.dtype)

    return reference


_sum_pool = _pooled(np.sum, _zero)


def _sum_terms(a: Application) -> tuple[Array, int]:
    return _sum_pool(np.abs(a.operands[0]), **a.options), _windows(a.operands[0], **a.options).taps


def _partial_sum(prefix: Prefix, x: Array, **options: Any) -> Array:
    return prefix.sum(prefix.of(_windows(x, **options).gathered(x), [-2]), [-2])


def _sum_pullback(xp: Any, g: Any, x: Any, **options: Any) -> Any:
    windows = _windows(x, **options)
    return xp.overlaid(xp.broadcast_to(g[..., None, :], (*g.shape[:-1], windows.taps, g.shape[-1])), windows)


def _max_pullback(xp: Any, g: Any, x: Any, **options: Any) -> Any:
    windows = _windows(x, **options)
    return xp.overlaid(xp.chain(g[..., None, :], xp.share_of_max(xp.gathered(x, windows, -np.inf), -2)), windows)


def _avg_pool(xp: Any, x: Any, size: Any = 2, strides: Any = None, padding: str = "VALID") -> Any:
    """Average each window, not counting padding."""
    counts = _sum_pool(np.ones((1, *x.shape[1:-1], 1)), size, strides, padding)
    return xp.sum_pool(x, size, strides, padding) / xp.asarray(counts, x.dtype)


def _patches(x: Array, size: Any = 2, strides: Any = None, padding: str = "VALID") -> Array:
    contents = _windows(x, size, strides, padding).gathered(x)
    return contents.reshape(*contents.shape[:-2], contents.shape[-2] * contents.shape[-1])


def _overlaid_terms(a: Application) -> tuple[Array, int]:
    return a.options["windows"].overlaid(np.abs(a.operands[0])), a.options["windows"].taps


def _on_every_axis(x: Any, value: Any) -> tuple[int, ...]:
    return 1, *per_axis(value, len(x.shape) - 2), 1


def _tf_pool(name: str) -> Callable[..., Any]:
    def call(tf: Any, x: Any, size: Any, strides: Any, padding: str) -> Any:
        # The layout is given because its default is None, for which the eager gradient of a 3D pool raises.
        layout = f"N{'DHW'[2 - len(x.shape) :]}C"
        return getattr(tf.nn, name)(x, size, strides or size, padding, layout)

    return call


def _tf_patches(tf: Any, x: Any, size: Any, strides: Any, padding: str) -> Any:
    return tf.image.extract_patches(x, _on_every_axis(x, size), _on_every_axis(x, strides or size), [1] * 4, padding)


def _jax_pool(name: str, fill: Callable[[DType], Any]) -> Callable[..., Any]:
    def call(jax: Any, x: Any, size: Any, strides: Any, padding: str) -> Any:
        window, steps = _on_every_axis(x, size), _on_every_axis(x, strides or size)
        return jax.lax.reduce_window(x, fill(x.dtype), getattr(jax.lax, name), window, steps, padding)

    return call


def _sparse(*shape: int) -> Operand:
    def draw(rng: np.random.Generator, dtype: DType) -> Array:
        return np.asarray(ordinary(*shape).sample(rng, dtype) * (rng.random(shape) < 0.3))

    return operand(shape, draw)


_OVERLAPPING = sample(with_specials(3, 7, 6, 2), size=(3, 2), strides=(2, 1), padding="SAME")
"""The special values fill the first rows of one image, so that they occur at every position in a window."""
_TILED = sample(with_specials(2, 7, 9, 3), variant="tiled")
_VOLUME = sample(ordinary(2, 4, 5, 3, 2), size=2, strides=(1, 2, 1), padding="SAME", variant="volume")
# Terms around 0 would cancel, and leave a 16-bit sum no digit to judge.
_LONG = full_depth(at_lengths(lambda n: sample(normal(1, n + 2, 2, mean=1), size=n, strides=1), "window", 4097)[-2:])
_NO_STRIDE = invalid("zero_stride", ordinary(1, 4, 4, 1), strides=(0, 0))

# fmt: off
OPS = [
    Op("max_pool", _pooled(np.max, _lowest), tf=_tf_pool("max_pool"), jax=_jax_pool("max", _lowest), kinds=REAL,
       signs_zero=False, pullback=_max_pullback, invalid=_NO_STRIDE,
       samples=_OVERLAPPING + _TILED + _VOLUME + _LONG
       + full_depth(sample(tied(1, 5, 5, 2), size=2, strides=3, variant="gaps"))),
    Op("min_pool", _pooled(np.min, _highest), jax=_jax_pool("min", _highest), kinds=REAL, signs_zero=False,
       pullback=lambda xp, g, x, **options: _max_pullback(xp, g, -x, **options), samples=_OVERLAPPING),
    Op("sum_pool", _sum_pool, jax=_jax_pool("add", _zero), kinds=NUMBER, budget=accumulated(_sum_terms),
       partial_sum=_partial_sum, signs_zero=False, pullback=_sum_pullback, samples=_OVERLAPPING + _TILED + _LONG),
    Op("avg_pool", Composed(_avg_pool), tf=_tf_pool("avg_pool"), invalid=_NO_STRIDE,
       samples=_OVERLAPPING + _TILED + _VOLUME + _LONG),
    Op("or_pool", _pooled(np.bitwise_or.reduce, _zero), jax=_jax_pool("bitwise_or", _zero), kinds=BOOL + INTEGER,
       samples=sample(_sparse(2, 7, 6, 2), size=(3, 2), strides=(2, 1), padding="SAME")),
    Op("extract_patches", _patches, tf=_tf_patches, kinds=ANY, pullback=MOVES, samples=_OVERLAPPING),
]
CALCULUS = [
    Op("gathered", lambda x, windows, fill: windows.gathered(x, fill),
       pullback=lambda xp, g, x, windows, fill: xp.overlaid(g, windows)),
    Op("overlaid", lambda x, windows: windows.overlaid(x), budget=accumulated(_overlaid_terms), signs_zero=False,
       pullback=lambda xp, g, x, windows: xp.gathered(g, windows, 0)),
]
# fmt: on
