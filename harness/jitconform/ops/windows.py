"""Windows that slide over the spatial axes of (batch, *spatial, channels), for convolution and pooling."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from jitconform.model.dtypes import Array


def per_axis(value: Any, rank: int) -> tuple[int, ...]:
    return tuple(np.broadcast_to(value, rank).tolist())


@dataclass(frozen=True)
class Windows:
    """The geometry of a sliding window. Each field has an entry for each spatial axis."""

    extent: tuple[int, ...]
    """The image's size."""
    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    @classmethod
    def over(cls, shape: tuple[int, ...], size: Any, strides: Any, padding: Any, dilation: Any = 1) -> Self:
        """Return the windows over an image of this shape. `padding` is "SAME", "VALID", or a pair per spatial axis."""
        extent = shape[1:-1]
        size, strides, dilation = (per_axis(value, len(extent)) for value in (size, strides, dilation))
        if min(*size, *strides, *dilation) < 1:
            raise ValueError("a window's size, strides and dilation are positive")
        if padding == "SAME":
            lacking = [(k - 1) * d - (n - 1) % s for n, k, s, d in zip(extent, size, strides, dilation, strict=True)]
            padding = [(max(n, 0) // 2, (max(n, 0) + 1) // 2) for n in lacking]
        elif padding == "VALID":
            padding = [(0, 0)] * len(extent)
        elif isinstance(padding, str):
            raise ValueError(f"padding is 'SAME', 'VALID' or pairs of sizes, not {padding!r}")
        return cls(extent, size, strides, dilation, tuple(map(tuple, padding)))

    @property
    def taps(self) -> int:
        """The number of elements in one window."""
        return prod(self.size)

    @property
    def places(self) -> tuple[int, ...]:
        """The number of windows that fit along each axis."""
        axes = zip(self.extent, self.padding, self.size, self.strides, self.dilation, strict=True)
        return tuple(max((n + sum(pad) - (k - 1) * d - 1) // s + 1, 0) for n, pad, k, s, d in axes)

    def viewed(self, x: Array, fill: Any = 0) -> Array:
        """Return the windows' contents, as a view of the shape (batch, *places, *size, channels)."""
        padded = np.pad(x, [(0, 0), *self.padding, (0, 0)], constant_values=np.asarray(fill, x.dtype))
        batch, *spatial, channel = padded.strides
        steps = (batch, *np.multiply(spatial, self.strides), *np.multiply(spatial, self.dilation), channel)
        shape = (len(x), *self.places, *self.size, x.shape[-1])
        return np.lib.stride_tricks.as_strided(padded, shape, tuple(map(int, steps)), writeable=False)

    def gathered(self, x: Array, fill: Any = 0) -> Array:
        """Return a copy of the windows' contents, of the shape (batch, *places, taps, channels)."""
        return self.viewed(x, fill).copy().reshape(len(x), *self.places, self.taps, x.shape[-1])

    def overlaid(self, contents: Array) -> Array:
        """Apply the transpose of `gathered`: add each window's elements back at their positions in the image."""
        axes = list(zip(self.extent, self.padding, strict=True))
        padded = np.zeros((len(contents), *(n + sum(pad) for n, pad in axes), contents.shape[-1]), contents.dtype)
        for index, tap in enumerate(self._taps()):
            padded[tap] += contents[..., index, :]
        return padded[:, *(slice(before, before + n) for n, (before, _) in axes)]

    def _taps(self) -> Iterator[tuple[slice, ...]]:
        """Yield, for each position in a window, the slice of the padded image that all windows have there."""
        places = self.places
        for tap in np.ndindex(self.size):
            axes = zip(tap, self.dilation, self.strides, places, strict=True)
            yield slice(None), *(slice(k * d, k * d + n * s, s) for k, d, s, n in axes)
