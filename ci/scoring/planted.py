"""Functions with a planted fault. Each takes `bug`, and is right without it."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, sqrt
from typing import Any

import numpy as np

import jitconform as jc


@dataclass(frozen=True)
class Planted:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    check: str = "values"


X, W, V = jc.floats(16, 16), jc.floats(16, 16, scale=0.25), jc.floats(16)
POSITIVE, SPECIAL, LONG = jc.floats(16, 16, low=0), jc.floats(16, 16, special=True), jc.floats(100_000)
IMAGE, KERNEL, IDS = jc.floats(2, 8, 8, 2), jc.floats(2, 2, 2, 3), jc.integers(16, low=1, high=15)


def softmax(xp, x, axis=-1):
    weights = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


def layer_norm(xp, x, epsilon=1e-5, count=16):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred * xp.rsqrt(xp.sum(centred * centred, axis=-1, keepdims=True) / count + epsilon)


def gelu(xp, x, tanh=False):
    return 0.5 * x * (1 + (xp.tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x)) if tanh else xp.erf(x / sqrt(2))))


def through(xp, x, dtype, bug):
    return xp.astype(xp.astype(x, dtype), x.dtype) if bug else x


def at(xp, x, index, value):
    """`x` with one element replaced."""
    return xp.where(np.arange(x.size).reshape(x.shape) == index, value, x)


def gradient_scaled(xp, x, factor):
    """`x`, with its gradient multiplied by `factor`."""
    return xp.stop_gradient(x) + (x - xp.stop_gradient(x)) * factor


def attention(xp, x, w, scale=0.25, diagonal=0):
    return softmax(xp, xp.where(np.tri(16, k=diagonal, dtype=bool), (x @ w) @ x.T * scale, -1e4)) @ x


def recurrence(xp, x, w, leak=0.5):
    return xp.scan(lambda h, row: leak * h + xp.tanh(h @ w + row), xp.zeros_like(x[:1]), x[:, None])


def adam(xp, g, v, beta=0.999, inside=False):
    variance = beta * v + (1 - beta) * g * g
    return g / (xp.sqrt(variance + 1e-4) if inside else xp.sqrt(variance) + 1e-4)


def padded(xp, image, kernel, before):
    return xp.conv2d(xp.pad(image, ((0, 0), (before, 1 - before), (0, 1), (0, 0))), kernel, "VALID")


def values(function, *args):
    return Planted(function, args)


def gradient(function, *args):
    return Planted(function, args, "gradients")


# fmt: off
PLANTED = {
    "swapped subtraction": values(lambda xp, bug, a, b: b - a if bug else a - b, X, X),
    "swapped division": values(lambda xp, bug, a, b: b / a if bug else a / b, POSITIVE, POSITIVE),
    "swapped matmul": values(lambda xp, bug, a, b: b @ a if bug else a @ b, X, W),
    "swapped atan2": values(lambda xp, bug, a, b: xp.atan2(b, a) if bug else xp.atan2(a, b), X, X),
    "swapped branches": values(lambda xp, bug, a, b: xp.where(a > 0, *((b, a) if bug else (a, b))), X, X),
    "transposed weights": values(lambda xp, bug, x, w: xp.tanh(x @ (w.T if bug else w)), X, W),
    "epsilon 1e-3 for 1e-5": values(lambda xp, bug, x: layer_norm(xp, x, 1e-3 if bug else 1e-5), X),
    "epsilon 1e-6 for 1e-5": values(lambda xp, bug, x: layer_norm(xp, x * 0.1, 1e-6 if bug else 1e-5), X),
    "epsilon, before a layer": values(lambda xp, bug, x, w: layer_norm(xp, x, 1e-3 if bug else 1e-5) @ w, X, W),
    "epsilon inside the root": values(lambda xp, bug, g, v: adam(xp, g, v, inside=bug), X, POSITIVE),
    "beta 0.998 for 0.999": values(lambda xp, bug, g, v: adam(xp, g, v, 0.998 if bug else 0.999), X, POSITIVE),
    "unbiased variance": values(lambda xp, bug, x: layer_norm(xp, x, count=16 - bug), X),
    "tanh for erf in GELU": values(lambda xp, bug, x: gelu(xp, x, bug), X),
    "tanh for erf, between layers": values(lambda xp, bug, x, w: gelu(xp, x @ w, bug) @ w, X, W),
    "pi to five digits": values(lambda xp, bug, x: xp.sin(x * (3.1416 if bug else pi) / 4), jc.floats(16, 16, scale=8)),
    "matmul in bfloat16": values(lambda xp, bug, x, w: through(xp, x, xp.bfloat16, bug) @ w, X, W),
    "activation in float16": values(lambda xp, bug, x, w: through(xp, xp.tanh(x @ w), xp.float16, bug) @ w, X, W),
    "padding shifted": values(lambda xp, bug, x, k: padded(xp, x, k, int(bug)), IMAGE, KERNEL),
    "kernel flipped": values(lambda xp, bug, x, k: xp.conv2d(x, k[::-1] if bug else k), IMAGE, KERNEL),
    "pool by stride": values(lambda xp, bug, x: x[:, ::2, ::2] if bug else xp.max_pool(x), IMAGE),
    "one element in 100,000": values(lambda xp, bug, x: at(xp, x * 3, 77_777, x * (3.01 if bug else 3)), LONG),
    "last element not written": values(lambda xp, bug, x: at(xp, xp.exp(x), 99_999, x if bug else xp.exp(x)), LONG),
    "one term left out of a sum": values(lambda xp, bug, x: xp.sum(x[: 256 - bug]), jc.floats(256, low=0.5, high=1)),
    "sign of zero lost": values(lambda xp, bug, x: xp.where(x == 0, 0, -x) if bug else -x, SPECIAL),
    "NaN dropped": values(lambda xp, bug, x: xp.where(xp.isnan(x), 0, x) if bug else x, SPECIAL),
    "NaN invented": values(lambda xp, bug, x: at(xp, x, 100, xp.nan if bug else x), X),
    "infinity clamped": values(lambda xp, bug, x: xp.where(x == xp.inf, 6e4, x) if bug else x, SPECIAL),
    "small normals flushed": values(lambda xp, bug, x: xp.where(abs(x) < 1e-30, x * 0, x) if bug else x, SPECIAL),
    "tail cut off": values(
        lambda xp, bug, x: xp.where(x < -20, 0, xp.exp(x)) if bug else xp.exp(x), jc.floats(16, 16, low=-25, high=0)),
    "exp - 1 for expm1": values(lambda xp, bug, x: xp.exp(x * 1e-4) - 1 if bug else xp.expm1(x * 1e-4), X),
    "softmax on the wrong axis": values(lambda xp, bug, x: softmax(xp, x, 0 if bug else 1), X),
    "softmax that overflows": values(
        lambda xp, bug, x: xp.exp(x) / xp.sum(xp.exp(x), axis=-1, keepdims=True) if bug else softmax(xp, x),
        jc.floats(16, 16, scale=50)),
    "attention scale": values(lambda xp, bug, x, w: attention(xp, x, w, 1 / sqrt(16 + bug)), X, W),
    "mask sees the future": values(lambda xp, bug, x, w: attention(xp, x, w, diagonal=int(bug)), X, W),
    "recurrence leaks": values(lambda xp, bug, x, w: recurrence(xp, x, w * 0.5, 0.501 if bug else 0.5), X, W),
    "bias on the wrong axis": values(lambda xp, bug, x, b: x + (b[:, None] if bug else b), X, V),
    "index off by one": values(lambda xp, bug, x, ids: xp.take(x, ids + int(bug)), X, IDS),
    "exclusive running sum": values(lambda xp, bug, x: xp.cumulative_sum(x) - x * int(bug), X),
    "half rounds up": values(
        lambda xp, bug, x, n: (xp.floor if bug else xp.round)(xp.astype(n, x.dtype) + (1 if bug else 0.5)), V, IDS),
    "division truncates": values(lambda xp, bug, n: -((n) // 4) if bug else -n // 4, IDS),
    "strict comparison": values(lambda xp, bug, n: n > n[0] if bug else n >= n[0], IDS),
    "argmin for argmax": values(lambda xp, bug, x: xp.argmax(-x if bug else x, 1), X),
    "axis kept": values(lambda xp, bug, x: xp.sum(x, keepdims=bug), X),
    "result widened": values(lambda xp, bug, n: xp.astype(n, xp.uint32) if bug else n, IDS),
    "results in the wrong order": values(lambda xp, bug, a, b: (a * 2, b * 2)[:: -1 if bug else 1], X, X),
    "gradient off by 1%": gradient(lambda xp, bug, x: xp.sin(gradient_scaled(xp, x, 1.01 if bug else 1)), X),
    "gradient off by 1%, between layers": gradient(
        lambda xp, bug, x, w: gradient_scaled(xp, xp.tanh(x @ w), 1.01 if bug else 1) @ w, X, W),
    "gradient of one element": gradient(
        lambda xp, bug, x: xp.exp(at(xp, x, 5, gradient_scaled(xp, x, 1.01 if bug else 1))), X),
    "gradient's sign": gradient(lambda xp, bug, x: gradient_scaled(xp, x * x, -1 if bug else 1), X),
    "stop_gradient dropped": gradient(lambda xp, bug, x: x * (x if bug else xp.stop_gradient(x)), X),
    "stop_gradient added": gradient(
        lambda xp, bug, x: x - (xp.stop_gradient if bug else xp.asarray)(xp.mean(x, axis=0)), X),
    "one argument gets no gradient": gradient(lambda xp, bug, x, w: x @ (xp.stop_gradient(w) if bug else w), X, W),
    "gradient of the other GELU": gradient(lambda xp, bug, x: gelu(xp, x, bug), X),
    "gradient leaks through ReLU": gradient(
        lambda xp, bug, x: xp.relu(x) + (x - xp.stop_gradient(x)) * (1e-3 if bug else 0), X),
    "gradient through a wrong epsilon": gradient(lambda xp, bug, x: layer_norm(xp, x, 1e-3 if bug else 1e-5), X),
}
# fmt: on
