"""How to draw valid operands for each TensorFlow op that has a mapping. `test_tf_properties.py` compares the results.

A recipe takes a `Draw` and returns the op's operands. It sets those attributes that the op's definition does not
enumerate, and may overrule the others.
"""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

from jitconform.backends.tf.importing import containers, interpreter
from jitconform.model import dtypes

NAMES = (*dtypes.NAMES, "float32", "float32", "float64", "int32")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")


@dataclass
class InVariable:
    value: Any


@dataclass
class InList:
    """A TensorList of the array's rows."""

    value: Any


class Draw:
    """One use of an op. Its flags, its enumerated strings and its dtypes are drawn from its definition."""

    def __init__(self, definition, rng):
        self.op, self.rng, self.attributes = definition.name, rng, {}
        for each in definition.attr:
            allowed = each.allowed_values.list
            if each.type == "bool":
                self.attributes[each.name] = self.one(False, True)
            elif each.type == "type":
                own = [name for name in NAMES if not allowed.type or tf.as_dtype(name).as_datatype_enum in allowed.type]
                self.attributes[each.name] = self.one(*own or ["variant"])
            elif allowed.s:
                self.attributes[each.name] = self.one(*allowed.s).decode()
        data = (self.attributes.get(name) for name in ("T", "Tparams", "dtype", "element_dtype", "Tidx"))
        self.dtype = np.dtype(next(filter(None, data), "float32"))

    def __getitem__(self, name):
        return self.attributes[name]

    def set(self, **attributes):
        self.attributes |= attributes
        return self

    def only(self, *names, attribute="T"):
        self.dtype = np.dtype(self.one(*names))
        return self.set(**{attribute: self.dtype.name})

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def int(self, low, high, shape=None):
        """From `low` to `high`, both included."""
        return self.rng.integers(low, np.add(high, 1), shape)

    def shape(self, least=0, most=3, smallest=1):
        return self.int(smallest, 4, self.int(least, most)).tolist()

    def axis(self, rank):
        return int(self.int(-rank, rank - 1))

    def axes(self, rank):
        return [axis - rank * self.one(0, 1) for axis in self.rng.permutation(rank)[: self.int(0, rank)]]

    def x(self, shape, low=-3, high=3):
        """Values of the op's dtype. Half of the integer arrays that have no limits span the dtype's range."""
        if dtypes.kind(self.dtype) == "integer":
            limits = ml_dtypes.iinfo(self.dtype)
            if (low, high) == (-3, 3) and self.one(False, True):
                return self.rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)
            return np.asarray(self.int(max(int(np.ceil(low)), limits.min), int(np.ceil(high)), shape), self.dtype)
        real, imag = self.rng.uniform(low, high, (2, *shape))
        kind = dtypes.kind(self.dtype)
        return np.asarray(real > 0 if kind == "bool" else real + 1j * imag if kind == "complex" else real, self.dtype)

    def distinct(self, shape):
        return (self.rng.permutation(np.prod(shape, dtype=int)) % 128).reshape(shape).astype(self.dtype)

    def broadcastable(self, count):
        shape = self.shape(smallest=self.one(0, 1, 1, 1))
        return [[self.one(n, n, 1) for n in shape[self.int(0, len(shape)) :]] for _ in range(count)]

    def matrix(self, n):
        """Well-conditioned ones, which are positive definite if only one triangle is read."""
        a = self.x([*self.shape(0, 1), n, n], -1, 1)
        return a * (1 - np.eye(n)) + np.diag(2.0 * n + 2 * np.arange(n))


def alike(*limits):
    return lambda d: [d.x(shape, *each) for shape in [d.shape(smallest=d.one(0, 1, 1, 1))] for each in limits]


def broadcast(*limits):
    return lambda d: [d.x(shape, *each) for shape, each in zip(d.broadcastable(len(limits)), limits, strict=True)]


def comparison(d):
    if not d.attributes.get("incompatible_shape_error", True) and d.one(False, True):
        return d.x([2]), d.x([3])
    return [x.real.round() if dtypes.is_inexact(x.dtype) else x for x in broadcast((), ())(d)]


def cast(d):
    d.only(*NAMES, *FLOAT8 * 3, attribute="SrcT").set(DstT=d.one(*NAMES, *FLOAT8 * 3))
    return [d.x(d.shape(), 0, 100)]


def bitcast(d):
    d.only("int32", "uint32", "int64").set(type=d.one("uint8", "int16", "int32"))
    return [d.x(d.shape())]


def reduction(d):
    x = d.x(shape := d.shape())
    # The sum of 64-bit integers has no wider dtype to be taken in.
    return x // 64 if d.dtype.name in ("int64", "uint64") else x, d.axes(len(shape))


def along_an_axis(d):
    # The kernel of ArgMax misreads an int16 axis.
    return d.set(Tidx=d.one("int32", "int64")).x(shape := d.shape(1)), d.axis(len(shape))


def bucketize(d):
    x = d.x(d.shape(1))
    return d.set(boundaries=sorted(map(float, d.rng.choice(x.ravel(), 3).astype(np.float32)))) and [x]


def matmul(d):
    flags = [d.attributes.get(name) for name in ("transpose_a", "transpose_b", "adj_x", "adj_y")]
    batches = {"MatMul": [[], []], "BatchMatMul": [d.shape(0, 2)] * 2}.get(d.op) or d.broadcastable(2)
    if d.op == "BatchMatMulV3":
        d.only("float32", "complex64", "int32", "bfloat16", attribute="Ta").set(Tb=d["Ta"], Tout=d["Ta"])
    m, k, n = d.shape(3, 3)
    sizes = [[m, k][:: -1 if any(flags[::2]) else 1], [k, n][:: -1 if any(flags[1::2]) else 1]]
    return [d.x([*batch, *size], -2, 2) for batch, size in zip(batches, sizes, strict=True)]


def einsum(d):
    terms = ["".join(d.rng.choice(list("abcd"), d.int(0, 3))) for _ in range(d.int(1, 2))]
    sizes, batch = dict(zip("abcd", d.shape(4, 4), strict=True)), d.one("", "...")
    output = "".join(letter for letter in d.rng.permutation(sorted({*"".join(terms)})) if d.one(False, True))
    d.set(equation=",".join(batch + term for term in terms) + f"->{batch}{output}")
    return [[d.x([*[2] * bool(batch), *(sizes[letter] for letter in term)], -2, 2) for term in terms]]


def solve(d):
    a = d.matrix(n := d.int(1, 4))
    return a, d.x([*a.shape[:-2], n, d.int(1, 3)])


def rectangular(d):
    """At most one row or column is left over, so that the factors are unique but for their signs."""
    a = d.matrix(d.int(2, 4))
    return [d.one(a, a[..., 1:], a[..., 1:, :])]


def tridiagonal(d):
    batch, n = d.shape(0, 1), d.int(3, 5)
    bands, b = d.x([*batch, 3, n], -1, 1) + np.array([[0], [5], [0]]), d.x([*batch, n, 2])
    if d.op == "TridiagonalMatMul":
        return *np.split(bands, 3, -2), b
    return d.set(perturb_singular=d["perturb_singular"] and d["partial_pivoting"]) and (bands, b)


def fourier(d):
    rank, (real, complex_) = int(d.op[-2]) if d.op[-1] == "D" else 1, d.one(("f4", "c8"), ("f8", "c16"))
    d.set(Treal=np.dtype(real).name).only(np.dtype(complex_).name, attribute="Tcomplex")
    x = d.x(shape := d.shape(rank, rank + 1, smallest=2))
    if "RFFT" not in d.op:
        return [x]
    lengths = [n - d.one(0, 0, 1) for n in shape[-rank:]]
    if d.op.startswith("RFFT"):
        return x.real, lengths
    return np.fft.rfftn(x.real, lengths, range(-rank, 0)), lengths


def of_complex(d):
    d.only("complex64", "complex128").set(Tout=dtypes.real(d.dtype).name)
    return alike(())(d)


def strided(d):
    """The array, its limits, and the shape of the slice."""
    x, key = d.x(d.shape(1, 4)), []
    for n in x.shape:
        ends = [d.one(None, int(d.int(-n - 1, n + 1))) for _ in range(2)]
        key += [None] * d.one(0, 0, 1) + [d.one(d.axis(n), *[slice(*ends, d.one(1, 1, 2, -1))] * 2)]
    if d.one(False, True):
        key[d.one(*(at for at, part in enumerate(key) if part is not None))] = ...
    tests = {
        "begin_mask": lambda part: isinstance(part, slice) and part.start is None,
        "end_mask": lambda part: isinstance(part, slice) and part.stop is None,
        "ellipsis_mask": lambda part: part is ...,
        "new_axis_mask": lambda part: part is None,
        "shrink_axis_mask": lambda part: isinstance(part, int),
    }
    d.set(**{name: sum(holds(part) << n for n, part in enumerate(key)) for name, holds in tests.items()})
    d.set(Index=d.one("int32", "int64"))
    slices = [part if isinstance(part, slice) else slice(part if isinstance(part, int) else 0, 0, 1) for part in key]
    limits = np.transpose([(part.start or 0, part.stop or 0, part.step) for part in slices])
    return x, *limits, x[tuple(key)].shape


def updating(recipe):
    return lambda d: [*(made := recipe(d))[:-1], d.x(made[-1])]


def in_variable(recipe):
    return lambda d: [InVariable((made := recipe(d))[0]), *made[1:]]


def slice_(d):
    shape = np.array(d.shape(1))
    begin = d.int(0, shape)
    return d.x(shape), begin, d.int(-1, shape - begin)


def split(d):
    shape, sizes = d.shape(1), d.shape(2, smallest=0)
    axis, sizes = d.axis(len(shape)), sizes if d.op == "SplitV" else [2] * len(sizes)
    shape[axis] = sum(sizes)
    # With int8 sizes, shape inference aborts the process.
    d.set(num_split=len(sizes), Tlen=d.one("int32", "int64"))
    return (d.x(shape), [d.one(-1, sizes[0]), *sizes[1:]], axis) if d.op == "SplitV" else (axis, d.x(shape))


def concat(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    shapes = [np.where(np.arange(len(shape)) == axis % len(shape), n, shape) for n in d.shape(2, smallest=0)]
    return ([d.x(each) for each in shapes], axis) if d.op == "ConcatV2" else (axis, shapes)


def pad(d):
    shape = np.array(d.shape(1))
    widths = d.int(0, shape[:, None] - 1, (len(shape), 2))
    x = d.x(shape + widths.sum(1) if d.op == "MirrorPadGrad" else shape, -2, 2)
    return x, widths, *[d.x([])] * (d.op == "PadV2")


def in_blocks(d):
    blocks = np.array(d.shape(1, 2))
    counts, widths, rest = d.int(3, 4, len(blocks)), d.int(0, 1, (len(blocks), 2)), d.shape(0, 1)
    shape = [2, *counts * blocks - widths.sum(1)] if d.op == "SpaceToBatchND" else [2 * blocks.prod(), *counts]
    return d.x([*shape, *rest]), blocks, widths


def by_depth(d):
    d.set(block_size=(n := d.one(2, 3)), data_format=d.one("NHWC", "NHWC", "NCHW"))
    return [d.x(laid_out(d, [2, n, 2 * n, 2] if d.op == "SpaceToDepth" else [2, 1, 2, 2 * n * n]))]


def gather(d):
    shape = d.shape(1, 4)
    batch = 0 if d.op == "Gather" else int(d.int(0, len(shape) - 1))
    axis, rest = int(d.int(batch, len(shape) - 1)) if d.op == "GatherV2" else batch, d.shape(0, 2)
    indices = d.int(0, shape[axis] - 1, [*shape[:batch], *rest])
    if d.op != "Gather":
        d.set(batch_dims=d.one(batch, -len(rest) or batch) if d.op == "GatherV2" else batch)
    return d.x(shape), indices, *[d.one(axis, axis - len(shape))] * (d.op == "GatherV2")


def coordinates(d):
    """The array, distinct coordinates in it, and the shape of the slices there."""
    if d.dtype == bool and "Gather" not in d.op and "Update" not in d.op:
        d.only("float32")
    shape = d.shape(1)
    outer = shape[: d.int(1, len(shape))]
    indices = d.rng.permutation(np.argwhere(np.ones(outer)))[: d.int(1, 4)]
    if d.op != "ResourceGatherNd":
        d.set(bad_indices_policy=d.one("", "DEFAULT", "ERROR", "IGNORE", "IGNORE"))
        indices[0, 0] += d.one(9, -9) * (d["bad_indices_policy"] == "IGNORE")
    if "Update" not in d.op:
        indices = indices[d.int(0, len(indices) - 1, d.shape(1, 2))]
    d.set(Tindices=d.one("int32", "int64"))
    return d.x(shape), indices, [*indices.shape[:-1], *shape[len(outer) :]]


def rows(d):
    x = d.x(d.shape(1))
    indices = d.rng.permutation(len(x))[:2] if "Update" in d.op else d.int(0, len(x) - 1, d.shape(0, 1))
    return InVariable(x), indices, d.x(d.one([], *[[*np.shape(indices), *x.shape[1:]]] * 3))


def segments(d):
    x = d.x(d.shape(1))
    if "Unsorted" in d.op:
        return x, d.set(Tindices=d.one("int32", "int64")).int(-1, 3, x.shape[: d.int(1, x.ndim)]), 5
    return x, np.sort(d.int(0, 3, len(x))), *[5] * d.op.endswith("V2")


def bincount(d):
    x = d.int(0, 5, d.shape(1, 2 if d.op == "DenseBincount" else 1))
    return x, d.int(1, 7), d.x(d.one(x.shape, [0]), -2, 2)


def stitch(d):
    indices, rest = np.split(d.rng.permutation(6), [2]), d.shape(0, 1)
    return [indices[0], indices[1].reshape(2, 2)], [d.x([2, *rest]), d.x([2, 2, *rest])]


def diagonal(d):
    shape = d.shape(2, smallest=2)
    x, k = d.x(shape), int(d.int(1 - shape[-2], shape[-1] - 1)) * ("V" in d.op)
    values, fill = d.x(np.diagonal(x, k, -2, -1).shape), d.x([])
    sizes = d.one(shape[-2:], [-1, -1], [shape[-2], -1], [-1, shape[-1]])
    operands = {
        "MatrixDiag": [values, k, *sizes, fill],
        "MatrixDiagPart": [x, k, fill],
        "MatrixSetDiag": [x, values, k],
    }
    return operands[d.op[:-2]] if "V" in d.op else operands[d.op][: 1 + ("Set" in d.op)]


def reverse_sequence(d):
    shape = d.shape(2, 4)
    along, batch = map(int, d.rng.permutation(len(shape))[:2])
    return d.set(seq_dim=along, batch_dim=batch).x(shape), d.int(0, shape[along], shape[batch])


def laid_out(d, values):
    """Values for the batch, the spatial axes and the channels, in the order of the op's layout."""
    first, *spatial, last = values
    return [first, last, *spatial] if d.attributes.get("data_format", "").startswith("NC") else list(values)


def windows(d, channels, features, *, dilates=True):
    """Set the strides and the padding. Return the image's and the result's shape, the size and the dilation."""
    rank = 3 if "3D" in d.op else 2
    size, strides = d.int(1, 3, rank), d.int(1, 2, 1 if "Depthwise" in d.op else rank) + np.zeros(rank, int)
    dilation = d.int(1, d.one(1, 2) if dilates else 1, rank)
    if d.op == "Conv3D":  # Its shape inference swaps the dilations of the height and the width.
        dilation[2] = dilation[1]
    span = (size - 1) * dilation + 1
    extent = span + d.int(0, 3, rank)
    widths = d.int(0, size[:, None] - 1, (rank, 2)) * (d["padding"] == "EXPLICIT")
    if d["padding"] == "EXPLICIT":
        d.set(explicit_paddings=np.ravel(laid_out(d, [[0, 0], *widths, [0, 0]])).tolist())
    places = -(-(extent if d["padding"] == "SAME" else extent + widths.sum(1) - span + 1) // strides)
    d.set(strides=laid_out(d, [1, *strides.tolist(), 1]))
    image, result = laid_out(d, [2, *extent, channels]), laid_out(d, [2, *places, features])
    return image, result, *(laid_out(d, [1, *each.tolist(), 1]) for each in (size, dilation)), size


def convolution(d):
    groups, own, features = d.one(1, 1, 2) if d.op.startswith("Conv2D") else 1, d.int(1, 3), d.int(1, 2)
    is_depthwise = "Depthwise" in d.op
    # Conv3D's shape inference reads the dilations as if the channels were last.
    dilates, outputs = (d.op, d["data_format"]) != ("Conv3D", "NCDHW"), features * (own if is_depthwise else groups)
    image, result, _, dilation, size = windows(d, groups * own, outputs, dilates=dilates)
    kernel = [*size, own, features * groups]
    x, k, g = (d.set(dilations=dilation).x(shape, -1, 1) for shape in (image, kernel, result))
    return (image, k, g) if "Input" in d.op else (x, kernel, g) if "Filter" in d.op else (x, k)


def pool(d):
    if d["data_format"] == "NCHW_VECT_C":
        d.set(data_format="NHWC")
    image, result, size, *_ = windows(d, 2, 2, dilates=False)
    x = d.set(ksize=size).only("float32", "float32", "float64", "bfloat16").x(image)
    if "Grad" not in d.op:
        return [x]
    if "Avg" in d.op:
        return image, d.x(result)
    x, y = d.set(TInput="float32").only("float32").x(image), np.zeros(result)
    if d["data_format"].endswith("C") and d["padding"] != "EXPLICIT":
        # Some of the eager kernels find the maxima from the pool's result.
        y = tf.nn.max_pool(x, size, d["strides"], d["padding"])
    return x, y, d.x(image if "GradGrad" in d.op else result)


def patches(d):
    image, result, size, rates, taps = windows(d, 2, 2)
    if d.op == "ExtractImagePatches":
        return [d.set(ksizes=size, rates=rates).x(image)]
    d.set(rates=rates).only("float32", "float64")
    return d.x(image), d.x([*taps, 2]), *[d.x(result)] * ("Backprop" in d.op)


def batch_norm(d):
    shape = laid_out(d, [*d.int(2, 3, len(d["data_format"]) - 1), 3])
    d.set(epsilon=d.one(1e-3, 0.5), U="float32").only("float32", "float32", *["float16", "bfloat16"] * ("V" in d.op))
    x, (scale, offset, mean, variance) = d.x(shape), d.rng.uniform(0.5, 2, (4, 3))
    if "Grad" not in d.op:
        return d.set(exponential_avg_factor=d.one(1, 0.25)) and (x, scale, offset, mean, variance)
    if d["is_training"]:
        channels = np.moveaxis(x.astype(float), d["data_format"].index("C"), 0).reshape(3, -1)
        mean, variance = channels.mean(1), channels.var(1)
    return d.x(shape), x, scale, mean, variance, *[0] * d.op.endswith("V3")


def bias_add(d):
    shape = d.shape(3, 5)
    return [d.x(laid_out(d, shape), -2, 2), d.x(shape[-1:])][: 1 + (d.op == "BiasAdd")]


def resize(d):
    d.set(align_corners=d["align_corners"] and not d["half_pixel_centers"])
    x, size = d.x([2, *d.int(1, 5, 2), 2], -2, 2), d.int(1, 7, 2)
    return (x, np.zeros([2, *size, 2])) if d.op == "ResizeBilinearGrad" else (x, size)


def colours(*amounts):
    return lambda d: [d.only("float32").x([*d.shape(2), 3], 0.05, 0.95), *(d.x([], *each) for each in amounts)]


def listed(*operands):
    """An op on a list of 4 vectors of 3. Its further operands are functions of the draw, or constants."""
    return lambda d: [InList(d.x([4, 3])), *(each(d) if callable(each) else each for each in operands)]


def each(names, recipe):
    return dict.fromkeys(names.split(), recipe)


def suffixed(prefix, suffixes, recipe):
    return {prefix + suffix.strip("-"): recipe for suffix in suffixes.split()}


ANY, POSITIVE, UNIT = (), (0.2, 3), (0.05, 0.95)
# fmt: off
RECIPES = {
    **each("Abs Asinh Atan BesselI0 BesselI0e BesselI1 BesselI1e Ceil Cos Cosh Dawsn Elu Erf Erfc Exp Expm1 Floor "
           "FresnelCos FresnelSin Invert IsFinite IsInf IsNan L2Loss Neg OnesLike PopulationCount Rank Relu Relu6 Rint "
           "Round Selu Shape Sigmoid Sign Sin Sinh Size Softplus Softsign Square StopGradient Tan Tanh ZerosLike",
           alike(ANY)),
    **each("Digamma Expint Inv Lgamma Log Log1p Reciprocal Rsqrt Spence Sqrt", alike(POSITIVE)),
    **each("Acos Asin Atanh Erfinv Ndtri", alike(UNIT)),
    **each("Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Maximum Minimum Mul MulNoNan NextAfter SquaredDifference "
           "Sub", broadcast(ANY, ANY)),
    **each("Div DivNoNan FloorDiv FloorMod Mod RealDiv TruncateDiv TruncateMod Xdivy Xlog1py Xlogy",
           broadcast(ANY, POSITIVE)),
    **each("Igamma IgammaGradA Igammac LeftShift Pow RightShift", broadcast(POSITIVE, POSITIVE)),
    **each("Equal Greater GreaterEqual Less LessEqual NotEqual", comparison),
    **each("EluGrad InvGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad "
           "SqrtGrad TanhGrad", alike((-1, 7), (-1, 7))),
    **each("Angle ComplexAbs Imag Real", of_complex),
    **each("LogicalAnd LogicalOr", lambda d: broadcast(ANY, ANY)(d.only("bool"))),
    "LogicalNot": lambda d: alike(ANY)(d.only("bool")),
    "Conj": lambda d: alike(ANY)(d.only("complex64", "complex128")),
    "Complex": lambda d: broadcast(ANY, ANY)(d.set(Tout="complex64" if d["T"] == "float32" else "complex128")),
    "Acosh": alike((1.1, 3)), "Zeta": broadcast((1.5, 4), POSITIVE), "Betainc": alike(POSITIVE, POSITIVE, UNIT),
    "Polygamma": lambda d: (d.int(0, 3, 3), d.x([3], 0.5, 3)),
    "Cross": lambda d: (d.x([2, 3]), d.x([2, 3])),
    "ClipByValue": lambda d: (d.x([3, 2]), *d.one((d.x([], -2, 0), d.x([], 1, 2)), d.x([2, 3, 2], 0, 1).cumsum(0))),
    "AddN": lambda d: [alike(*[ANY] * d.int(1, 4))(d)],
    "Select": lambda d: (d.int(0, 1, d.one([], [3], [3, 2])), d.x([3, 2]), d.x([3, 2])),
    "SelectV2": lambda d: [(made := broadcast(ANY, ANY, ANY)(d))[0].real > 1, *made[1:]],
    "LeakyRelu": lambda d: alike(ANY)(d.set(alpha=d.one(0.2, -0.5, 3))),
    "LeakyReluGrad": lambda d: alike(ANY, ANY)(d.set(alpha=d.one(0.2, -0.5, 3))),
    "ApproximateEqual": lambda d: alike(ANY, ANY)(d.only("float32", "float64").set(tolerance=d.one(1e-5, 2))),
    "Cast": cast, "Bitcast": bitcast, "Bucketize": bucketize, "Einsum": einsum,

    **each("Max Mean Min Prod Sum", reduction), **each("All Any", lambda d: reduction(d.only("bool"))),
    **each("ArgMax ArgMin Cumprod Cumsum CumulativeLogsumexp", along_an_axis),
    "TopKV2": lambda d: (d.distinct(shape := d.shape(1)), d.int(0, shape[-1])),
    "InTopKV2": lambda d: (d.int(0, 3, (5, 4)), d.int(0, 3, 5), d.int(1, 4)),
    **each("LowerBound UpperBound", lambda d: (np.sort(d.int(0, 5, (2, 4))), d.int(0, 6, (2, 3)))),
    **each("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", matmul),
    **each("Cholesky LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse SelfAdjointEigV2",
           lambda d: [d.matrix(d.int(1, 4))]),
    **each("MatrixSolve MatrixTriangularSolve", solve), **each("Qr Svd", rectangular),
    **each("TridiagonalMatMul TridiagonalSolve", tridiagonal),
    **{kind + rank: fourier for kind in ("FFT", "IFFT", "RFFT", "IRFFT") for rank in ("", "2D", "3D")},

    "ShapeN": lambda d: [[d.x(d.shape()), d.x(d.shape())]],
    **each("BroadcastArgs BroadcastGradientArgs", lambda d: d.broadcastable(2)),
    "InvertPermutation": lambda d: [d.rng.permutation(5)],
    "ListDiff": lambda d: (d.int(0, 5, 6), d.int(0, 5, 3)),
    "Where": lambda d: [d.int(0, 1, d.shape(1))], "Unique": lambda d: [d.int(0, 3, 6)],
    "Range": lambda d: d.only("float32", "float64", "int32", "int64", attribute="Tidx").one(
        (d.x([], 0, 1), d.x([], 4, 9), d.x([], 1, 2)), (3, -4, -2), (1, 1, 1)),
    "OneHot": lambda d: (d.int(0, 4, shape := d.shape()), 3, *d.set(axis=int(d.int(-1, len(shape)))).x([2])),
    "Fill": lambda d: (d.shape(), d.x([])), "Empty": lambda d: d.set(init=True) and [d.shape()],
    "Reshape": lambda d: (d.x(shape := d.shape(1)), [-1, *shape[:0:-1]]),
    "ExpandDims": lambda d: (d.x(shape := d.shape()), d.axis(len(shape) + 1)),
    "Squeeze": lambda d: [d.set(squeeze_dims=d.one([], [0], [-2], [2, 0])).x([1, 3, 1, 2])],
    "BroadcastTo": lambda d: (d.x((shapes := d.broadcastable(2))[0]), np.broadcast_shapes(*shapes)),
    **each("ConjugateTranspose Transpose", lambda d: (d.x(shape := d.shape()), d.rng.permutation(len(shape)))),
    "ReverseV2": lambda d: (d.x(shape := d.shape()), d.axes(len(shape))),
    "Roll": lambda d: (d.x(shape := d.shape(1)), d.int(-5, 5, 2), [d.axis(len(shape)), d.axis(len(shape))]),
    "Tile": lambda d: (d.x(shape := d.shape()), d.int(0, 3, len(shape))),
    "Pack": lambda d: [list(d.x(shape := d.shape(1))), d.set(axis=d.axis(len(shape)))][:1],
    "Unpack": lambda d: [d.set(axis=(axis := d.axis(3)), num=[2, 3, 4][axis]).x([2, 3, 4])],
    **each("ConcatOffset ConcatV2", concat), **each("Split SplitV", split), "Slice": slice_,
    "StridedSlice": lambda d: strided(d)[:-1], "TensorStridedSliceUpdate": updating(strided),
    "XlaDynamicUpdateSlice": lambda d: (d.x([3, 4]), d.x(d.int(1, [3, 4])), d.int(0, 4, 2)),
    "StridedSliceGrad": lambda d: [(made := updating(strided)(d))[0].shape, *made[1:]],
    **each("MirrorPad MirrorPadGrad Pad PadV2", pad), "ReverseSequence": reverse_sequence,
    **each("BatchToSpaceND SpaceToBatchND", in_blocks), **each("DepthToSpace SpaceToDepth", by_depth),
    **each("Gather GatherV2", gather), "GatherNd": lambda d: coordinates(d)[:-1],
    **suffixed("TensorScatter", "Add Max Min Sub Update", updating(coordinates)),
    "ScatterNd": lambda d: [*(made := updating(coordinates)(d))[1:], made[0].shape],
    "SparseToDense": lambda d: ([[0, 1], [2, 0]], [3, d.int(2, 4)], d.x(d.one([], [2])), d.x([])),
    **{f"{kind}Segment{name}{version}": segments for name in ("Max", "Min", "Prod", "Sum")
       for kind, version in (("Unsorted", ""), ("", ""), ("", "V2"))},
    **each("Bincount DenseBincount", bincount), **each("DynamicStitch ParallelDynamicStitch", stitch),
    "DynamicPartition": lambda d: (d.set(num_partitions=3).x(shape := d.shape(1)), d.int(0, 2, shape[: d.int(0, 2)])),
    "MatrixBandPart": lambda d: (d.x(shape := d.shape(2)), d.int(-1, shape[-2]), d.int(-1, shape[-1])),
    "Diag": lambda d: [d.x(d.shape(1, 2))], "DiagPart": lambda d: [d.x(d.shape(1, 2) * 2)],
    **{f"Matrix{name}{v}": diagonal for name in ("Diag", "DiagPart", "SetDiag") for v in ("", "V2", "V3")},

    **suffixed("Conv2D", "- BackpropFilter BackpropInput", convolution),
    **suffixed("Conv3D", "- BackpropFilterV2 BackpropInputV2", convolution),
    **suffixed("DepthwiseConv2dNative", "- BackpropFilter BackpropInput", convolution),
    **suffixed("MaxPool", "- Grad GradGrad 3D 3DGrad 3DGradGrad", pool),
    **suffixed("AvgPool", "- Grad 3D 3DGrad", pool),
    "ExtractImagePatches": patches, **suffixed("Dilation2D", "- BackpropFilter BackpropInput", patches),
    **suffixed("FusedBatchNorm", "- V2 V3 Grad GradV2 GradV3", batch_norm), **each("BiasAdd BiasAddGrad", bias_add),
    "LRN": lambda d: [d.set(depth_radius=d.one(0, 1, 5), bias=d.one(1, 2), alpha=d.one(1, 0.25), beta=d.one(0.5, 0.75))
                      .x([1, 2, 2, 4])],
    **each("LogSoftmax Softmax", lambda d: [d.x(d.shape(1))]),
    "SoftmaxCrossEntropyWithLogits": lambda d: (d.x([3, 4]), d.x([d.one(1, 3), 4], 0, 1)),
    "SparseSoftmaxCrossEntropyWithLogits": lambda d: (d.x([3, 4]), d.int(0, 3, 3)),
    **suffixed("Resize", "Bilinear BilinearGrad NearestNeighbor NearestNeighborGrad", resize),
    **each("HSVToRGB RGBToHSV", colours()), "AdjustHue": colours((-1, 1)),
    **each("AdjustContrastv2 AdjustSaturation", colours((0, 2))),

    **each("ReadVariableOp VariableShape VarIsInitializedOp", in_variable(alike(ANY))),
    **each("AssignAddVariableOp AssignSubVariableOp AssignVariableOp", in_variable(alike(ANY, ANY))),
    "ResourceGather": in_variable(gather), "ResourceGatherNd": in_variable(lambda d: coordinates(d)[:-1]),
    "ResourceStridedSliceAssign": in_variable(updating(strided)),
    "ResourceApplyGradientDescent": lambda d: (InVariable(d.x([3])), d.x([]), d.x([3])),
    **suffixed("ResourceScatter", "Add Max Min Mul Sub Update", rows),
    **suffixed("ResourceScatterNd", "Add Max Min Sub Update", in_variable(updating(coordinates))),
    "EmptyTensorList": lambda d: ([3], d.one(-1, 4)), "TensorListReserve": lambda d: ([3], d.int(0, 3)),
    "TensorListFromTensor": lambda d: (d.x([d.int(0, 3), 3]), d.one([3], [-1], -1)),
    "TensorListSplit": lambda d: (d.x([6]), [-1], [3, 3]),
    "TensorListScatter": lambda d: (d.x([2, 3]), d.rng.permutation(4)[:2], [3]),
    "TensorListScatterV2": lambda d: (d.x([2, 3]), d.rng.permutation(4)[:2], [3], d.one(-1, 5)),
    "TensorListScatterIntoExistingList": listed(lambda d: d.x([2, 3]), lambda d: d.rng.permutation(5)[:2]),
    **each("TensorListElementShape TensorListLength", listed()),
    "TensorListResize": listed(lambda d: d.int(0, 6)), "TensorListGetItem": listed(lambda d: d.int(0, 3), [3]),
    "TensorListSetItem": listed(lambda d: d.int(0, 3 + 3 * d["resize_if_index_out_of_bounds"]), lambda d: d.x([3])),
    "TensorListPushBack": listed(lambda d: d.x([3])), "TensorListPopBack": listed([3]),
    "TensorListStack": lambda d: listed([3])(d.set(num_elements=d.one(-1, 4))),
    "TensorListGather": listed(lambda d: d.int(0, 3, d.int(0, 3)), [3]), "TensorListConcatV2": listed([-1], []),
}
# fmt: on
WITHOUT_A_RECIPE = {"OptionalFromValue", "OptionalGetValue", "OptionalHasValue", "OptionalNone"}
"""They only hand values on, in the gradient of a branch."""


def test_every_mapping_has_a_recipe():
    assert {*interpreter.OPS, *containers.OPS} - WITHOUT_A_RECIPE == set(RECIPES)
