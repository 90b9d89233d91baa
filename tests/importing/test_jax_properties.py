"""Each mapping gives what JAX's eager op gives, for parameters, dtypes and shapes that are drawn from a seed.

A property draws one call, as a function and its arguments. `JITCONFORM_DRAWS=20` makes twenty times as many draws.
"""

import inspect
import os
import zlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl

from jitconform import checks
from jitconform.backends.jax.importing.interpreter import Interpreter
from jitconform.backends.jax.importing.primitives import PRIMITIVES
from jitconform.backends.jax.jaxprs import equations
from jitconform.oracle import factors
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.importing import Imported

FLOATS, COMPLEX, BOOL = ("float32", "float16", "bfloat16", "float64"), ("complex64",), ("bool",)
SIGNED, UNSIGNED = ("int32", "int8", "int64"), ("uint8", "uint32")
INTEGERS, INEXACT = SIGNED + UNSIGNED, FLOATS + COMPLEX
REAL, NUMBERS, ANY = FLOATS + INTEGERS, INEXACT + INTEGERS, INEXACT + INTEGERS + BOOL
PROPERTIES = {}
OPERANDS = {"xp", "x", "a", "b", "operands", "addend", "coefficients"}
"""What mappings without parameters call their arguments."""


class Draw:
    def __init__(self, name, turn):
        self.rng, self.turn = np.random.default_rng([zlib.crc32(name.encode()), turn]), turn

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def in_turn(self, *options):
        """Go through the options in order, so that a few draws meet them all."""
        return options[self.turn % len(options)]

    def flag(self):
        return self.one(False, True)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, count, low=1, high=4):
        return tuple(self.number(low, high) for _ in range(count))

    def shape(self, least=1, most=3):
        return self.numbers(self.number(least, most))

    def order(self, count):
        return tuple(self.rng.permutation(count).tolist())

    def axes(self, rank):
        return tuple(axis for axis in range(rank) if self.flag())

    def array(self, shape, dtype, low=-3, high=3):
        dtype = jnp.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.3)
        if dtype.kind in "iu":
            return np.asarray(self.rng.integers(max(low, 0) if dtype.kind == "u" else low, high + 1, shape), dtype)
        real, imaginary = self.rng.uniform(low, high, (2, *shape))
        return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)

    def operand(self, dtypes=ANY, least=1):
        return self.array(self.shape(least), self.one(*dtypes))


def drawn(count):
    def register(function):
        PROPERTIES[function.__name__] = function, count
        return function

    return register


# Each row has the functions, their number of operands, their dtypes and an interval inside their domain.
_ELEMENTWISE = [
    ("sin cos tan sinh cosh tanh exp exp2 expm1 logistic square asinh atan", 1, INEXACT, -1, 1),
    ("log log1p sqrt rsqrt acosh", 1, INEXACT, 2, 3),
    ("asin acos atanh erf erfc erf_inv cbrt bessel_i0e bessel_i1e", 1, FLOATS, -0.9, 0.9),
    ("lgamma digamma", 1, FLOATS, 3, 6),
    ("floor ceil is_finite stop_gradient", 1, FLOATS, -3, 3),
    ("abs neg sign", 1, INEXACT + SIGNED, -3, 3),
    ("real imag conj", 1, COMPLEX, -3, 3),
    ("clz population_count bitwise_not", 1, INTEGERS, -99, 99),
    ("add sub mul eq ne", 2, NUMBERS, -3, 3),
    ("max min", 2, REAL + COMPLEX, -3, 3),
    ("max min", 2, BOOL, 0, 1),
    ("lt le gt ge", 2, REAL + BOOL, -3, 3),
    ("div rem", 2, REAL, 1, 9),
    ("pow atan2 igamma igammac nextafter", 2, FLOATS, 1, 3),
    ("complex zeta igamma_grad_a", 2, ("float32", "float64"), 2, 3),
    ("bitwise_and bitwise_or bitwise_xor", 2, INTEGERS + BOOL, -99, 99),
    ("shift_left shift_right_logical shift_right_arithmetic", 2, INTEGERS, 0, 7),
    ("clamp", 3, REAL, -3, 3),
    ("betainc", 3, ("float32", "float64"), 0.2, 0.9),
]
_FUNCTIONS = [(name, *rest) for names, *rest in _ELEMENTWISE for name in names.split()]


@drawn(len(_FUNCTIONS))
def elementwise(draw):
    name, arity, dtypes, low, high = draw.in_turn(*_FUNCTIONS)
    shape, dtype = draw.shape(0), draw.one(*dtypes)
    shapes = [draw.one(shape, shape, ()), shape, draw.one(shape, ())][:arity]
    return getattr(lax, name), [draw.array(each, dtype, low, high) for each in shapes]


@drawn(16)
def elementwise_with_parameters(draw):
    x, halves = draw.operand(FLOATS), (draw.array((9,), "int32") / 2).astype(draw.one(*FLOATS))
    cases, bits = draw.number(1, 4), draw.one(*INTEGERS)
    return draw.in_turn(
        (partial(lax.round, rounding_method=draw.one(*lax.RoundingMethod)), [halves]),
        (partial(lax.integer_pow, y=draw.number(-3, 4)), [x]),
        (partial(lax.convert_element_type, new_dtype=draw.one(*ANY)), [abs(draw.operand())]),
        (partial(lax.bitcast_convert_type, new_dtype=bits), [draw.array((2, 8 // jnp.dtype(bits).itemsize), bits)]),
        (partial(lax.reduce_precision, exponent_bits=draw.number(3, 8), mantissa_bits=draw.number(3, 9)), [x]),
        (
            lax.select_n,
            [draw.array(x.shape, "int32", 0, cases - 1), *(draw.array(x.shape, bits) for _ in range(cases))],
        ),
        (lax.polygamma, [abs(draw.array(x.shape, "int32")).astype(x.dtype), abs(x) + x.dtype.type(1)]),
        (lax.pow, [abs(x), draw.array(x.shape, "int32")]),
    )


@drawn(26)
def shapes(draw):
    x = draw.operand()
    axis, order = draw.number(0, x.ndim - 1), draw.order(x.ndim)
    starts = [draw.number(0, n - 1) for n in x.shape]
    sizes, padding = [draw.number(1, n) for n in x.shape], [draw.numbers(3, 0, 2) for _ in x.shape]
    padding[axis] = (-1, *padding[axis][1:])
    far, wider = list(draw.array((x.ndim,), "int32", -6, 6)), (*x.shape[:axis], 2, *x.shape[axis:])
    kept = [n for n in range(x.ndim + 1) if n != axis]
    return draw.in_turn(
        (partial(lax.reshape, new_sizes=(x.size,), dimensions=draw.one(None, order)), [x]),
        (partial(lax.transpose, permutation=order), [x]),
        (partial(lax.rev, dimensions=draw.axes(x.ndim)), [x]),
        (partial(lax.broadcast_in_dim, shape=wider, broadcast_dimensions=kept), [x]),
        (partial(lax.squeeze, dimensions=[axis]), [np.expand_dims(x, axis)]),
        (lambda *both: (lax.concatenate(both, axis), jnp.stack(both, axis)), [x, draw.array(x.shape, x.dtype)]),
        (lambda x: (lax.split(x, (starts[axis], x.shape[axis] - starts[axis]), axis), jnp.unstack(x, axis=axis)), [x]),
        (partial(jnp.tile, reps=draw.numbers(x.ndim, 1, 2)), [x]),
        (partial(lax.pad, padding_config=padding), [x, draw.array((), x.dtype)]),
        (partial(lax.slice, start_indices=starts, limit_indices=x.shape, strides=draw.numbers(x.ndim, 1, 2)), [x]),
        (partial(lax.dynamic_slice, slice_sizes=sizes), [x, far]),
        (lax.dynamic_update_slice, [x, draw.array(sizes, x.dtype), far]),
        (partial(lax.broadcasted_iota, draw.one(*NUMBERS), x.shape, axis), []),
    )


@drawn(26)
def reductions(draw):
    name, dtypes = draw.in_turn(
        *((f"reduce_{name}", NUMBERS) for name in ("sum", "prod")),
        *((f"reduce_{name}", ANY) for name in ("max", "min")),
        *((f"reduce_{name}", BOOL) for name in ("and", "or")),
        *((f"cum{name}", NUMBERS) for name in ("sum", "prod", "max", "min")),
        ("cumlogsumexp", FLOATS),
        *((name, REAL + BOOL) for name in ("argmax", "argmin")),
    )
    x = draw.operand(dtypes)
    if name.startswith("reduce"):
        return partial(getattr(lax, name), axes=draw.axes(x.ndim)), [x]
    other = {"reverse": draw.flag()} if name.startswith("cum") else {"index_dtype": draw.one(*INTEGERS)}
    return partial(getattr(lax, name), axis=draw.number(0, x.ndim - 1), **other), [x]


@drawn(10)
def sorts(draw):
    shape, count = draw.one((40,), (2, 33), (20, 2)), draw.number(1, 3)
    tied = [draw.array(shape, "int32").astype(draw.one(*REAL, *BOOL)) for _ in range(count)]
    if draw.turn % 5 == 4:
        return partial(lax.top_k, k=draw.number(0, 2), axis=draw.number(0, len(shape) - 1)), tied[:1]
    options = {"dimension": int(np.argmax(shape)), "is_stable": draw.in_turn(True, False)}
    return partial(lax.sort, num_keys=draw.number(1, count), **options), [(*tied, draw.array(shape, "float32"))]


def _derived(draw, function, operands, *modes):
    """Return the call, or its derivative in one of the modes. Some primitives occur only in derivatives."""
    mode = draw.one(*modes) if all(jnp.issubdtype(x.dtype, jnp.floating) for x in operands) else None
    if mode == "forward":
        return partial(jax.jvp, function), [operands, [draw.array(x.shape, x.dtype) for x in operands]]
    if mode == "reverse":
        like = jax.eval_shape(function, *operands)
        return lambda g, *xs: jax.vjp(function, *xs)[1](g), [draw.array(like.shape, like.dtype), *operands]
    return function, operands


@drawn(24)
def products(draw):
    dtype, other, preferred, precision = draw.in_turn(
        *[(dtype := draw.one(*NUMBERS), dtype, None, draw.one(None, "default", "high", "highest"))] * 2,
        *[(draw.one(*FLOATS), draw.one(*FLOATS), draw.one(*FLOATS), None)] * 2,
        ("float32", "float32", draw.one("bfloat16", "float16"), None),
        ("float16", "float16", "bfloat16", None),
        ("bfloat16", "bfloat16", "float16", None),
        ("int8", draw.one("int8", "int32"), draw.one("int32", "float32"), None),
    )
    batch, summed = draw.shape(0, 1), draw.numbers(draw.number(0, 2), 2, 6)
    sizes = [(*batch, *summed, *draw.shape(0, 2)) for _ in range(2)]
    orders = [draw.order(len(each)) for each in sizes]
    operands = [draw.array(s, d).transpose(o) for s, d, o in zip(sizes, (dtype, other), orders, strict=True)]
    parts = range(len(batch), len(batch + summed)), range(len(batch))
    numbers = tuple(tuple([order.index(axis) for axis in part] for order in orders) for part in parts)
    options = {"dimension_numbers": numbers, "precision": precision, "preferred_element_type": preferred}
    return _derived(draw, partial(lax.dot_general, **options), operands, None, "reverse")


@drawn(6)
def dot_algorithms(draw):
    """These are the ones that a CPU has, and only for products of matrices."""
    name = draw.in_turn("F16_F16_F16", "F32_F32_F32", "F64_F64_F64", *(f"BF16_BF16_F32{n}" for n in ("", "_X3", "_X6")))
    rows, summed, columns = draw.numbers(3, 8, 130)
    operands = [draw.array(shape, "float32") for shape in ((rows, summed), (summed, columns))]
    return partial(jnp.dot, precision=name), operands


@drawn(10)
def convolutions(draw):
    rank, dtype = draw.number(1, 2), draw.one(*INEXACT, "int32")
    features, batches = draw.in_turn((1, 1), (2, 1), (1, 2))
    image, kernel = (2, 2 * features, *draw.numbers(rank, 5, 7)), (4, 2, *draw.numbers(rank, 1, 2))
    orders = [draw.order(rank + 2) for _ in range(3)]
    function = partial(
        lax.conv_general_dilated,
        window_strides=draw.numbers(rank, 1, 3),
        padding=[draw.numbers(2, -1, 2) for _ in range(rank)],
        lhs_dilation=draw.numbers(rank, 1, 2),
        rhs_dilation=draw.numbers(rank, 1, 2),
        dimension_numbers=lax.ConvDimensionNumbers(*orders),
        feature_group_count=features,
        batch_group_count=batches,
        precision=draw.one(None, "highest"),
        preferred_element_type=draw.one(None, "float32") if dtype in FLOATS[:3] else None,
    )
    return function, [draw.array(s, dtype).transpose(np.argsort(o)) for s, o in zip((image, kernel), orders)]  # noqa: B905


@drawn(12)
def transposed_convolutions(draw):
    rank, dtype = draw.number(1, 2), draw.one("float32", "int32")
    function = partial(
        lax.conv_general_dilated,
        window_strides=(1,) * rank,
        padding=[draw.numbers(2, -1, 3) for _ in range(rank)],
        lhs_dilation=draw.numbers(rank, 2, 3),
        rhs_dilation=draw.numbers(rank, 1, 2),
    )
    shapes = (2, 3, *draw.numbers(rank, 5, 7)), (4, 3, *draw.numbers(rank, 2, 4))
    return function, [draw.array(shape, dtype) for shape in shapes]


@drawn(24)
def windows(draw):
    combine, rank = draw.one(lax.max, lax.min, lax.add), draw.number(1, 2)
    dtype, mode = draw.in_turn(
        (draw.one(*REAL), None),
        ("int32" if combine is lax.add else "bool", None),
        ("float32", "forward"),
        ("float32", "reverse"),
    )
    x = draw.array(draw.numbers(rank, 6, 8), dtype)
    ends = (False, True) if dtype == "bool" else (-np.inf, np.inf)
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in INTEGERS else ends
    # JAX has no reverse derivative of a dilated maximum.
    most = 1 if mode == "reverse" and combine is not lax.add else draw.number(1, 3)
    sizes = draw.numbers(rank, 1, 2)
    # XLA aborts the process on a window of one element with negative padding.
    least = 0 if mode == "reverse" or max(sizes) == 1 else -1
    function = partial(
        lax.reduce_window,
        init_value=np.asarray(0 if combine is lax.add else ends[combine is lax.min], x.dtype),
        computation=combine,
        window_dimensions=sizes,
        window_strides=draw.numbers(rank, 1, 3),
        padding=[draw.numbers(2, draw.one(0, least), 2) for _ in range(rank)],
        base_dilation=draw.numbers(rank, 1, most),
        window_dilation=draw.numbers(rank, 1, most),
    )
    return _derived(draw, function, [x], mode)


@drawn(21)
def gathers_and_scatters(draw):
    name = draw.in_turn("gather", "scatter", *(f"scatter_{how}" for how in ("add", "sub", "mul", "min", "max")))
    x = draw.array(draw.numbers(3, 3, 5), draw.one(*(ANY if name in ("gather", "scatter") else REAL)))
    first, second, batching = draw.order(3)
    is_batched, collapses = draw.flag(), name == "scatter" or draw.flag()
    indexed, collapsed = draw.one((first,), (first, second)), (first,) * collapses
    gone = (*collapsed, *[batching] * is_batched)
    sizes = [1 if axis in gone else draw.number(1, n) for axis, n in enumerate(x.shape)]
    rows = x.shape[batching] if is_batched else 3
    indices = draw.array((rows, len(indexed)), draw.one(*INTEGERS), -1, 5)
    mode = draw.one("clip", "fill")
    if name == "scatter":
        # Which of two updates to one element wins is open, so none may meet.
        indices[:, 0], mode = draw.order(rows), "fill"
    kept, row_axis = [n for axis, n in enumerate(sizes) if axis not in gone], draw.number(0, 3 - len(gone))
    window = tuple(axis for axis in range(len(kept) + 1) if axis != row_axis)
    numbers = window, collapsed, indexed, (batching,) * is_batched, (0,) * is_batched
    if name == "gather":
        options = {"slice_sizes": sizes, "mode": mode, "fill_value": draw.one(None, 1)}
        return partial(lax.gather, dimension_numbers=lax.GatherDimensionNumbers(*numbers), **options), [x, indices]
    updates = draw.array((*kept[:row_axis], rows, *kept[row_axis:]), x.dtype)
    function = partial(getattr(lax, name), dimension_numbers=lax.ScatterDimensionNumbers(*numbers), mode=mode)
    return function, [x, indices, updates]


@drawn(8)
def transforms(draw):
    kind, lengths = draw.in_turn("FFT", "IFFT", "RFFT", "IRFFT"), draw.numbers(draw.number(1, 3), 2, 5)
    x = draw.array((*draw.shape(0, 1), *lengths), "float32" if "R" in kind else "complex64")
    if kind == "IRFFT":
        x = np.fft.rfftn(x, axes=range(-len(lengths), 0)).astype("complex64")
    return partial(lax.fft, fft_type=kind, fft_lengths=lengths), [x]


@drawn(22)
def linear_algebra(draw):
    dtype, batch, n = draw.one("float32", "float64", "complex64"), draw.shape(0, 1), draw.number(2, 4)
    a, b = draw.array((*batch, n, n), dtype) + 9 * np.eye(n, dtype=dtype), draw.array((*batch, n, n), dtype)
    oblong, linalg = draw.array((*batch, n, draw.number(2, 4)), dtype), lax.linalg
    sides = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    diagonals = [b[..., 0] * (np.arange(n) > 0), b[..., 1] + 9, a[..., 0] * (np.arange(n) < n - 1) / 9]
    return draw.in_turn(
        (partial(linalg.triangular_solve, **{name: draw.flag() for name in sides}), [a, b]),
        (partial(linalg.cholesky, symmetrize_input=draw.flag()), [a @ a.conj().mT]),
        (linalg.lu, [oblong]),
        (partial(linalg.qr, full_matrices=draw.flag()), [oblong]),
        (partial(linalg.svd, full_matrices=draw.flag(), compute_uv=draw.flag()), [oblong]),
        (partial(linalg.eigh, lower=draw.flag(), symmetrize_input=draw.flag()), [a]),
        (partial(linalg.eig, compute_left_eigenvectors=False), [a]),
        (linalg.schur, [a]),
        (linalg.householder_product, [b / 4, b[..., 0, : draw.number(1, n)] / 4]),
        (linalg.tridiagonal_solve, [*diagonals, b]),
        (partial(linalg.lu_pivots_to_permutation, permutation_size=n), [draw.array((*batch, n), "int32", 0, n - 1)]),
    )


@drawn(6)
def reflectors(draw):
    a = draw.array((*draw.shape(0, 1), *draw.numbers(2, 2, 5)), draw.one("float32", "float64", "complex64"))
    if not hasattr(lax.linalg, "ormqr") or draw.in_turn(True, False):
        return partial(jnp.linalg.qr, mode="raw"), [a]
    (packed, scales), left = np.linalg.qr(a, "raw"), draw.flag()
    b = draw.array((*a.shape[:-1], 3), a.dtype)
    return partial(lax.linalg.ormqr, left=left, transpose=draw.flag()), [packed.mT, scales, b if left else b.mT]


@drawn(18)
def refs(draw):
    x, how = draw.array(draw.numbers(3, 4, 5), draw.one(*NUMBERS)), draw.in_turn("get", "swap", "addupdate")
    start, rows = draw.array((), "int32", -1, 5), np.int32(draw.order(4)[:2])
    kinds = [draw.number(0, 5) for _ in range(draw.number(1, 3))]

    def access(x, start, rows):
        ref = jax.new_ref(x)
        key = tuple((slice(None), slice(1, 4, 2), np.int32(1), start, pl.ds(start, 2), rows)[kind] for kind in kinds)
        if how == "get":
            return ref[key]
        return getattr(jax.ref, how)(ref, key, jnp.ones_like(ref[key])), ref[...]

    return jax.jit(access), [x, start, rows]


def wrong(function, args):
    """Return the import of a call, and by path its values that JAX's own run of the call contradicts."""
    arrays, tree = jax.tree.flatten(args)
    arrays, rng = list(map(np.asarray, arrays)), np.random.default_rng(0)

    def flat(*arrays):
        return {str(at): x for at, x in enumerate(jax.tree.leaves(function(*tree.unflatten(arrays))))}

    got = {path: np.asarray(x) for path, x in flat(*map(jnp.asarray, arrays)).items()}
    traced = jax.make_jaxpr(lambda *arrays: list(flat(*arrays).values()))(*arrays)
    with checks.checking():
        imported = Imported.of(
            lambda xp, xs: dict(zip(got, Interpreter(xp, "cpu").run(traced, xs), strict=True)), arrays
        )
        found = factors.compare(DerivedOracle.of(imported, rng, signs=dict.fromkeys(got, False)), got, {})
    assert not any(c.got.size for c in found) or not all(c.unjudged.all() for c in found), traced
    return imported, {c.path: (traced, c.got[c.wrong][:3], c.band.right[c.wrong][:3]) for c in found if c.wrong.any()}


def wrong_in(name, turn):
    with jax.enable_x64(True):
        return wrong(*PROPERTIES[name][0](Draw(name, turn)))


_TIMES = int(os.environ.get("JITCONFORM_DRAWS", "1"))
MAY_BORROW = {"sorts": {"sort"}, "transforms": {"fft"}}
"""The order of an unstable sort's ties, and an inverse real transform of several axes whose last has an odd length."""


@pytest.mark.parametrize(
    ("name", "turn"), [(name, n) for name, (_, k) in PROPERTIES.items() for n in range(k * _TIMES)]
)
def test_a_drawn_call_imports_as_jax_computes_it(name, turn):
    imported, found = wrong_in(name, turn)
    assert not found
    assert imported.borrowed.keys() <= MAY_BORROW.get(name, set())


def test_every_mapping_that_takes_a_parameter_is_drawn():
    def primitives(name, turn):
        function, args = PROPERTIES[name][0](Draw(name, turn))
        return {each.primitive.name for each in equations(jax.make_jaxpr(function)(*args))}

    def has_parameters(mapping):
        return inspect.signature(mapping).parameters.keys() - OPERANDS

    with jax.enable_x64(True):
        met = {each for name, (_, count) in PROPERTIES.items() for n in range(count) for each in primitives(name, n)}
    missing = {name for name, mapping in PRIMITIVES.items() if has_parameters(mapping)} - met
    # The first has no value to compare, and only some releases have the others.
    assert "sort" in met and missing <= {"empty", "broadcast_to", "ormqr", "stack", "tile", "unstack"}


@pytest.mark.parametrize(
    ("name", "primitive", "ignored"),
    [("windows", "reduce_window_sum", "padding"), ("sorts", "sort", "is_stable"), ("shapes", "rev", "dimensions")],
)
def test_the_draws_find_a_mapping_that_ignores_a_parameter(monkeypatch, name, primitive, ignored):
    def careless(*operands, **params):
        given = params[ignored]
        instead = {"is_stable": lambda: True, "dimensions": tuple, "padding": lambda: [pair[::-1] for pair in given]}
        return real(*operands, **params | {ignored: instead[ignored]()})

    careless.__wrapped__ = real = PRIMITIVES[primitive]
    monkeypatch.setitem(PRIMITIVES, primitive, careless)
    assert any(wrong_in(name, turn)[1] for turn in range(PROPERTIES[name][1]))
