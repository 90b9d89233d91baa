"""Products of matrices and tensors, and norms."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, prod
from string import ascii_letters, ascii_lowercase
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.ops.budgets import Application, accumulated, bilinear
from jitconform.ops.op import INEXACT, LINEAR, NUMBER, Composed, Op
from jitconform.ops.partial_sums import MOST_TERMS, Prefix
from jitconform.ops.samples import at_lengths, full_depth, invalid, ordinary, sample, with_specials


def products(applied: Application, product: Callable[..., Array], count: int) -> Array:
    """Return the budget for sums of `count` products. Each part of a complex result sums twice as many."""
    return bilinear(product, lambda *operands: count * (2 if applied.dtype.kind == "c" else 1))(applied)


def _oriented(x: Any, transpose: bool) -> Any:
    return x.mT if transpose else x


def _jax_matmul(jax: Any, x1: Any, x2: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return _oriented(x1, transpose_a) @ _oriented(x2, transpose_b)


def _matmul(x1: Array, x2: Array, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    a, b = _oriented(x1, transpose_a), _oriented(x2, transpose_b)
    if a.dtype.kind in "iu" and min(a.size, b.size) > 1024 and _largest(a) * _largest(b) * a.shape[-1] < 2**53:
        # NumPy multiplies integers far more slowly than BLAS multiplies floats, and these sums are exact in float64.
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(np.result_type(a, b))
    return a @ b


def _largest(x: Array) -> int:
    return max(int(x.max()), -int(x.min()))


def _matmul_budget(applied: Application) -> Array:
    return products(applied, _matmul, applied.operands[0].shape[-2 if applied.options["transpose_a"] else -1])


def _partial_matmul(prefix: Prefix, a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Any:
    a, b = _oriented(a, transpose_a), _oriented(b, transpose_b)
    return prefix.matmul(prefix.of(np.atleast_2d(a), [-1]), b[:, None] if b.ndim == 1 else b)


def _matmul_pullback(xp: Any, g: Any, a: Any, b: Any, transpose_a: bool, transpose_b: bool) -> tuple[Any, Any]:
    a, b = _oriented(a, transpose_a), _oriented(b, transpose_b)
    if b.ndim == 1:
        by_a, by_b = g[..., None] * b, a * g[..., None]
    elif a.ndim == 1:
        by_a, by_b = (b @ g[..., None])[..., 0], a[:, None] * g[..., None, :]
    else:
        by_a, by_b = g @ b.mT, a.mT @ g
    return _oriented(by_a, transpose_a), _oriented(by_b, transpose_b)


def _tf_matmul(tf: Any, a: Any, b: Any, transpose_a: bool, transpose_b: bool) -> Any:
    """Call `matmul`, or for a vector `tensordot`, since TensorFlow's `matmul` takes none."""
    if min(len(a.shape), len(b.shape)) > 1:
        return tf.linalg.matmul(a, b, transpose_a, transpose_b)
    inner_a, inner_b = len(a.shape) - 1 - transpose_a, max(len(b.shape) - 2, 0) + transpose_b
    return tf.tensordot(a, b, [[inner_a], [inner_b]])


def _einsum(arrays: Sequence[Array], subscripts: str) -> Array:
    return np.asarray(np.einsum(subscripts, *arrays, optimize=len(arrays) > 2))


def _einsum_budget(applied: Application) -> Array:
    """Allow a plain product of two operands a dot product's budget. Others get a sum's, as their steps are rounded."""
    product = partial(_einsum, subscripts=applied.options["subscripts"])
    count = int(product([np.ones(x.shape) for x in applied.operands]).max(initial=1))
    terms, output = spelled_out(applied.options["subscripts"], applied.operands)
    if len(terms) == 2 and set(terms[0]) ^ set(terms[1]) <= set(output):
        return products(applied, lambda *pair, subscripts: product(pair), count)
    return accumulated(lambda a: (product([np.abs(x) for x in a.operands]), count))(applied)


def _partial_einsum(prefix: Prefix, arrays: Sequence[Array], subscripts: str) -> Array:
    terms, output = spelled_out(subscripts, arrays)
    letters = "".join(letter for letter in dict.fromkeys("".join(terms)) if letter not in output)
    kept = [prefix.of(arrays[0], [axis for axis, letter in enumerate(terms[0]) if letter in letters]), *arrays[1:]]
    sizes = {letter: n for term, x in zip(terms, arrays, strict=True) for letter, n in zip(term, x.shape, strict=True)}
    if prod(sizes.values()) > MOST_TERMS:
        return _einsum(kept, subscripts)
    return prefix.sum(_einsum(kept, f"{','.join(terms)}->{letters}{output}"), range(len(letters)))


def spelled_out(subscripts: str, arrays: Sequence[Any]) -> tuple[list[str], str]:
    """Expand the subscripts to a letter for every axis of each operand, and of the result."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms, spare = inputs.split(","), "".join(c for c in ascii_letters if c not in inputs)
    dots = [spare[: x.ndim - len(term.replace("...", ""))][::-1] for x, term in zip(arrays, terms, strict=True)]
    spelled = [term.replace("...", letters) for term, letters in zip(terms, dots, strict=True)]
    return spelled, output.replace("...", max(dots, key=len))


def _einsum_pullback(xp: Any, g: Any, arrays: list[Any], subscripts: str) -> tuple[Any, ...]:
    """Return each operand's cotangent, which is the einsum with `g` in place of that operand.

    The result is broadcast along the axes that only that operand has, and is zero off the diagonal of a repeated
    subscript.
    """
    terms, output = spelled_out(subscripts, arrays)
    pulled = []
    for at, (x, term) in enumerate(zip(arrays, terms, strict=True)):
        others = ",".join([output, *terms[:at], *terms[at + 1 :]])
        shared = "".join(c for c in dict.fromkeys(term) if c in others)
        total = xp.einsum([g, *arrays[:at], *arrays[at + 1 :]], f"{others}->{shared}")
        key = tuple(slice(None) if c in shared and term.index(c) == axis else None for axis, c in enumerate(term))
        index = np.indices(x.shape)
        pulled.append(xp.where((index == index[[term.index(c) for c in term]]).all(0), total[key], 0))
    return tuple(pulled)


def _tensordot(xp: Any, x1: Any, x2: Any, axes: Any = 2) -> Any:
    first, second = list(ascii_lowercase[: x1.ndim]), list(ascii_lowercase[x1.ndim : x1.ndim + x2.ndim])
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    for one, other in zip(*pairs, strict=True):
        second[other] = first[one]
    return xp.einsum([x1, x2], f"{''.join(first)},{''.join(second)}")


def _cross(xp: Any, x1: Any, x2: Any) -> Any:
    following = [(1, 2), (2, 0), (0, 1)]
    return xp.stack([x1[..., j] * x2[..., k] - x1[..., k] * x2[..., j] for j, k in following], -1)


def _trace(x: Array) -> Array:
    return np.asarray(np.linalg.trace(x, dtype=x.dtype))


def _vector_norm(xp: Any, x: Any, axis: int = -1, ord: float = 2) -> Any:
    if ord == 2:
        return xp.sqrt(xp.sum(xp.square(abs(x)), axis))
    return xp.max(abs(x), axis) if ord == inf else xp.sum(abs(x) ** ord, axis) ** (1 / ord)


def _tf_vector_norm(tf: Any, x: Any, axis: int, ord: float) -> Any:
    """Call `tf.norm`, and take the real part: it returns the norm of complex numbers in their dtype."""
    return tf.math.real(tf.norm(x, ord, axis))


# fmt: off
OPS = [
    Op("matmul", _matmul, tf=_tf_matmul, jax=_jax_matmul, is_product=True, partial_sum=_partial_matmul,
       kinds=NUMBER, arity=2, budget=_matmul_budget, signs_zero=False, pullback=_matmul_pullback,
       samples=sample(with_specials(2, 30, 9), ordinary(9, 17))
       + sample(with_specials(2, 30, 9), ordinary(9), variant="by_vector")
       + sample(ordinary(9, 5), with_specials(17, 9), transpose_a=True, transpose_b=True, variant="transposed")
       + at_lengths(lambda n: sample(ordinary(3, n), ordinary(n, 2)), "inner")
       + at_lengths(lambda n: sample(ordinary(n, 3), ordinary(3, 2)), "rows")[-1:]
       + full_depth(sample(ordinary(9), ordinary(2, 9, 17), variant="of_vector")
                    + sample(ordinary(2, 1, 3, 4), ordinary(5, 2, 4), transpose_b=True, variant="broadcast")
                    + sample(ordinary(3, 0), ordinary(0, 2), variant="empty")),
       invalid=invalid("bad_shapes", ordinary(2, 3), ordinary(4, 2))
       + invalid("inner_1", ordinary(2, 1), ordinary(4, 2))),
    Op("einsum", _einsum, tf=lambda tf, arrays, subscripts: tf.einsum(subscripts, *arrays), is_product=True,
       jax=lambda jax, arrays, subscripts: jax.numpy.einsum(subscripts, *arrays), kinds=NUMBER, arity=None,
       budget=_einsum_budget, partial_sum=_partial_einsum, signs_zero=False, pullback=_einsum_pullback,
       samples=sample([with_specials(2, 9, 2, 3), ordinary(2, 4, 2, 3)], subscripts="bqhd,bkhd->bhqk")
       + sample([with_specials(6, 3, 3)], subscripts="...ii->...i", variant="diagonal")
       + full_depth(sample([ordinary(3, 4), ordinary(4, 2), ordinary(2, 5)], subscripts="ij,jk,kl->li", variant="chain")
                    + sample([ordinary(3, 4), ordinary(5)], subscripts="ij,k->ki", variant="outer"))),
    Op("tensordot", Composed(_tensordot), tf="tensordot", jax="numpy.tensordot", kinds=NUMBER, arity=2,
       samples=sample(ordinary(3, 4, 5), ordinary(5, 2, 3), axes=((0, -1), (2, 0))),
       invalid=invalid("bad_shapes", ordinary(2, 3), ordinary(3, 2), axes=2)),
    Op("cross", Composed(_cross), tf="linalg.cross", jax="numpy.linalg.cross", kinds=NUMBER, arity=2,
       samples=sample(with_specials(30, 3), ordinary(30, 3)), invalid=invalid("length_4", ordinary(4), ordinary(4))),
    Op("trace", _trace, tf="linalg.trace", jax=lambda jax, x: jax.numpy.linalg.trace(x, dtype=x.dtype), kinds=NUMBER,
       budget=accumulated(lambda a: (_trace(np.abs(a.operands[0])), min(a.operands[0].shape[-2:]))),
       signs_zero=False, pullback=LINEAR, samples=sample(with_specials(12, 3, 4))),
    Op("vector_norm", Composed(_vector_norm), tf=_tf_vector_norm, jax="numpy.linalg.vector_norm", kinds=INEXACT,
       samples=sample(with_specials(40, 5)) + sample(with_specials(40, 5), ord=inf, variant="largest")
       + full_depth(sample(ordinary(9, 4), axis=0, ord=3, variant="cubic"))),
]
# fmt: on
