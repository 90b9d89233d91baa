"""Resizing and colour. Images are (batch, height, width, channels), and pixels are sampled at their centres."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.model.generators import floats
from jitconform.ops.op import MOVES, REAL, Composed, Op
from jitconform.ops.samples import fixed, full_depth, invalid, ordinary, sample, with_fields, with_specials


def _nearest(x: Array, size: tuple[int, int]) -> Array:
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(x.shape[1:3], size, strict=True))
    return x[:, rows[:, None], columns]


def _centres(xp: Any, x: Any, count: int) -> Any:
    """Return the positions of `count` new pixels' centres along the old last axis.

    They are computed in `xp`, so that the budget includes their rounding.
    """
    return (xp.arange(count, dtype=x.dtype) + 0.5) * x.shape[-1] / count - 0.5


def _interpolate(xp: Any, x: Any, count: int) -> Any:
    """Resize the last axis to `count`, interpolating linearly between the two nearest pixels."""
    old = x.shape[-1]
    before = ((2 * np.arange(count) + 1) * old - count) // (2 * count)
    left, right = (xp.take(x, np.clip(before + step, 0, old - 1).astype(np.int32), -1) for step in (0, 1))
    share = _centres(xp, x, count) - xp.asarray(before, x.dtype)
    return left * (1 - share) + right * share


def _interpolate_antialiased(xp: Any, x: Any, count: int) -> Any:
    """Resize the last axis to `count` with a triangular filter, which widens to cover every old pixel."""
    distances = abs(xp.arange(x.shape[-1], dtype=x.dtype)[:, None] - _centres(xp, x, count))
    weights = xp.maximum(1 - distances * min(count, x.shape[-1]) / x.shape[-1], 0)
    return x @ (weights / xp.sum(weights, 0))


def _resized(along_last: Callable[..., Any]) -> Composed:
    def resize(xp: Any, x: Any, size: tuple[int, int]) -> Any:
        taller = along_last(xp, xp.permute_dims(x, (0, 3, 2, 1)), size[0])
        return xp.permute_dims(along_last(xp, taller.mT, size[1]), (0, 2, 3, 1))

    return Composed(resize)


def _jax_resize(method: str, *, antialias: bool = False) -> Callable[..., Any]:
    return lambda jax, x, size: jax.image.resize(x, (len(x), *size, x.shape[-1]), method, antialias)


def _to_hsv(xp: Any, x: Any) -> tuple[Any, Any, Any]:
    red, green, blue = (x[..., channel] for channel in range(3))
    value = xp.max(x, -1)
    chroma = value - xp.min(x, -1)
    sector = xp.where(red == value, 0, xp.where(green == value, xp.full((), 2, x.dtype), 4))
    lean = xp.where(red == value, green - blue, xp.where(green == value, blue - red, red - green))
    hue = (sector + lean / xp.where(chroma > 0, chroma, 1)) / 6
    return xp.where(hue < 0, hue + 1, hue), chroma / xp.where(value > 0, value, 1), value


def _to_rgb(xp: Any, hue: Any, saturation: Any, value: Any) -> Any:
    shares = (abs(6 * hue - 3) - 1, 2 - abs(6 * hue - 2), 2 - abs(6 * hue - 4))
    return xp.stack([(1 - saturation + saturation * xp.clip(share, 0, 1)) * value for share in shares], -1)


def _adjust_hue(xp: Any, x: Any, delta: float) -> Any:
    hue, saturation, value = _to_hsv(xp, x)
    return _to_rgb(xp, hue + delta - xp.floor(hue + delta), saturation, value)


def _adjust_saturation(xp: Any, x: Any, factor: float) -> Any:
    hue, saturation, value = _to_hsv(xp, x)
    return _to_rgb(xp, hue, xp.clip(saturation * factor, 0, 1), value)


def _adjust_contrast(xp: Any, x: Any, factor: float) -> Any:
    mean = xp.mean(x, (-3, -2), keepdims=True)
    return (x - mean) * factor + mean


_IMAGE, _COLOURS = ordinary(2, 5, 7, 2), floats(2, 5, 7, 3, low=0, high=1)
_MORE_SIZES = full_depth(
    sample(_IMAGE, size=(1, 1), variant="one_pixel") + sample(_IMAGE, size=(10, 21), variant="multiple")
)
_SIZES = sample(_IMAGE, size=(8, 3)) + _MORE_SIZES
_ONE_NAN = fixed(np.where(np.arange(25) == 12, np.nan, np.arange(25)).reshape(1, 5, 5, 1))
_CORNERS = with_fields(sample(fixed(np.array(list(np.ndindex(3, 3, 3))) / 2), variant="corners"), gradients=False)
"""Black, greys, and colours in which channels tie."""

# fmt: off
OPS = [
    Op("resize_nearest", _nearest, tf=lambda tf, x, size: tf.image.resize(x, size, "nearest"),
       jax=_jax_resize("nearest"), kinds=REAL, pullback=MOVES,
       samples=sample(with_specials(2, 5, 7, 2), size=(8, 3)) + _MORE_SIZES),
    # TensorFlow documents a float32 result whatever the image's dtype.
    Op("resize_bilinear", _resized(_interpolate), tf="image.resize", jax=_jax_resize("linear"), kinds=("float32",),
       samples=_SIZES + with_fields(sample(_ONE_NAN, size=(10, 10), variant="one_nan"), gradients=False)
       + sample(_IMAGE, size=(10, 14), variant="doubled"),
       invalid=invalid("negative_size", _IMAGE, size=(-1, 3))),
    Op("resize_antialiased", _resized(_interpolate_antialiased), jax=_jax_resize("linear", antialias=True),
       samples=_SIZES),
    Op("rgb_to_hsv", Composed(lambda xp, x: xp.stack(_to_hsv(xp, x), -1)), tf="image.rgb_to_hsv",
       samples=sample(_COLOURS) + _CORNERS, invalid=invalid("four_channels", ordinary(2, 4))),
    # TensorFlow declares that this op has no gradient.
    Op("hsv_to_rgb", Composed(lambda xp, x: _to_rgb(xp, x[..., 0], x[..., 1], x[..., 2])), tf="image.hsv_to_rgb",
       samples=with_fields(sample(_COLOURS), gradients=False) + _CORNERS),
    # The raw ops are called because the functions of tf.image would convert the image to float32 and back.
    Op("adjust_hue", Composed(_adjust_hue), tf=lambda tf, x, delta: tf.raw_ops.AdjustHue(images=x, delta=delta),
       samples=sample(_COLOURS, delta=-0.375)),
    Op("adjust_saturation", Composed(_adjust_saturation),
       tf=lambda tf, x, factor: tf.raw_ops.AdjustSaturation(images=x, scale=factor),
       samples=sample(_COLOURS, factor=1.25)),
    Op("adjust_contrast", Composed(_adjust_contrast),
       tf=lambda tf, x, factor: tf.raw_ops.AdjustContrastv2(images=x, contrast_factor=factor),
       samples=sample(_COLOURS, factor=1.25)),
]
# fmt: on
