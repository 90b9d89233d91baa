"""Fourier and cosine transforms, over the last axes."""

from collections.abc import Callable
from math import log2
from typing import Any

import numpy as np
import scipy

from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application
from jitconform.ops.op import COMPLEX, FLOAT, LINEAR, Op
from jitconform.ops.samples import Sample, at_lengths, full_depth, invalid, ordinary, sample, with_fields


def _last(rank: int) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


def _budget(applied: Application) -> Array:
    """Allow for each of an FFT's log n stages, which rounds an element and mixes the others' errors into it."""
    squares, axes = np.abs(applied.result) ** 2, _last(applied.options.get("rank", 1))
    typical = np.sqrt(squares.mean(axes, keepdims=True))
    stages = log2(squares.size // typical.size) if squares.size else 0
    return np.asarray((4 + stages) * dtypes.eps(applied.dtype) * (typical + np.sqrt(squares)))


def _hermitian(x: Array, n: int | None = None, rank: int | None = None) -> Array:
    """Make `x` the spectrum of a real signal, which cuFFT assumes that it is.

    The terms of frequency 0 and n / 2 must equal their own conjugated mirror images.
    """
    x, length = x.copy(), n or 2 * (x.shape[-1] - 1)
    for at in (at for at in (0, length / 2) if at in range(x.shape[-1])):
        column, axes = x[..., int(at)], _last((rank or 1) - 1)
        mirrored = np.roll(np.flip(column, axes), 1, axes) if axes else column
        x[..., int(at)] = (column + mirrored.conj()) / 2
    return x


def _transform(name: str, reference: Callable[..., Array], kinds: tuple[str, ...], **fields: Any) -> Op:
    return Op(name, reference, kinds=kinds, budget=_budget, signs_zero=False, **{"pullback": LINEAR, **fields})


def _tf_by_rank(name: str) -> Callable[..., Any]:
    return lambda tf, x, rank: getattr(tf.signal, f"{name}{rank}d")(x)


def _jax_by_rank(name: str) -> Callable[..., Any]:
    return lambda jax, x, rank: getattr(jax.numpy.fft, name)(x, axes=_last(rank))


def _lengths(shortest: int = 0) -> list[Sample]:
    """Return samples of length 12, a mixed radix, and then of `LENGTHS`, of which 17 and 257 are prime."""
    return sample(ordinary(3, 12)) + at_lengths(lambda n: sample(ordinary(2, n)))[shortest:]


_RANKS = sample(ordinary(2, 5, 6)) + sample(ordinary(3, 4, 5), rank=3, variant="rank_3")
_PADDED = sample(ordinary(3, 4), n=9, variant="padded")
_CROPPED = with_fields(sample(ordinary(3, 12), n=7, variant="cropped"), gradients=False)
"""This sample has no gradient cells: TensorFlow's gradient of a cropped transform raises a shape error, eagerly too."""
_EMPTY = with_fields(sample(ordinary(0, 4), variant="empty"), depth=Depth.FULL, gradients=False)
_WIDE = ("float32", "float64")
"""The dtypes of the cosine transforms. As in SciPy, a narrower input is transformed as its float32 copy."""
_SCALAR = invalid("scalar", ordinary())

# fmt: off
OPS = [
    # The matrix of a complex transform is symmetric, so it is its own pullback.
    _transform("fft", lambda x: scipy.fft.fft(x), COMPLEX, tf="signal.fft", jax="numpy.fft.fft",
               pullback=lambda xp, g, x: xp.fft(g), samples=_lengths() + _EMPTY, invalid=_SCALAR),
    _transform("ifft", lambda x: scipy.fft.ifft(x), COMPLEX, tf="signal.ifft", jax="numpy.fft.ifft",
               pullback=lambda xp, g, x: xp.ifft(g), samples=_lengths(2)),
    _transform("rfft", lambda x, n=None: scipy.fft.rfft(x, n), FLOAT,
               tf=lambda tf, x, n: tf.signal.rfft(x, n and [n]), jax="numpy.fft.rfft",
               samples=_lengths() + _EMPTY + _CROPPED + _PADDED),
    _transform("irfft", lambda x, n=None: scipy.fft.irfft(x, n), COMPLEX,
               tf=lambda tf, x, n: tf.signal.irfft(x, n and [n]), jax="numpy.fft.irfft", for_gpu=_hermitian,
               samples=_lengths(2) + _CROPPED + _PADDED),
    _transform("fftn", lambda x, rank=2: scipy.fft.fftn(x, axes=_last(rank)), COMPLEX, tf=_tf_by_rank("fft"),
               jax=_jax_by_rank("fftn"), pullback=lambda xp, g, x, rank: xp.fftn(g, rank), samples=_RANKS),
    _transform("ifftn", lambda x, rank=2: scipy.fft.ifftn(x, axes=_last(rank)), COMPLEX, tf=_tf_by_rank("ifft"),
               jax=_jax_by_rank("ifftn"), pullback=lambda xp, g, x, rank: xp.ifftn(g, rank), samples=_RANKS),
    _transform("rfftn", lambda x, rank=2: scipy.fft.rfftn(x, axes=_last(rank)), FLOAT, tf=_tf_by_rank("rfft"),
               jax=_jax_by_rank("rfftn"), samples=_RANKS),
    _transform("irfftn", lambda x, rank=2: scipy.fft.irfftn(x, axes=_last(rank)), COMPLEX, tf=_tf_by_rank("irfft"),
               jax=_jax_by_rank("irfftn"), for_gpu=lambda x, rank=2: _hermitian(x, rank=rank), samples=_RANKS),
    _transform("dct", lambda x, norm=None: scipy.fft.dct(x, norm=norm), _WIDE, tf="signal.dct", jax="scipy.fft.dct",
               samples=_lengths(3) + sample(ordinary(3, 7), norm="ortho", variant="ortho")),
    # Unless it is orthonormal, TensorFlow scales the inverse in another way than SciPy does.
    _transform("idct", lambda x: scipy.fft.idct(x, norm="ortho"), _WIDE,
               tf=lambda tf, x: tf.signal.idct(x, norm="ortho"), jax=lambda jax, x: jax.scipy.fft.idct(x, norm="ortho"),
               samples=sample(ordinary(3, 12)) + full_depth(sample(ordinary(3, 7), variant="odd"))),
]
# fmt: on
