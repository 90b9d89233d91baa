"""Uses of the ops and primitives that the catalogue's cells do not reach. Each names its modes of differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax
from jax.ad_checkpoint import checkpoint_name

raw = tf.raw_ops
REVERSE, FORWARD, TWICE = "reverse", "forward", "reverse-reverse"


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


X, Y, IMAGE, VOLUME = data(4, 3), data(3, 4).T.copy(), data(2, 5, 6, 4), data(1, 4, 3, 4, 2)
POSITIVE, SQUARE, IDS = abs(X) + 0.5, data(2, 3, 3) + 3 * np.eye(3, dtype=np.float32), np.int32([2, 0, 2])
COMPLEX = (X + 1j * Y).astype(np.complex64)
TABLE = tf.Variable(data(4, 3), name="table")


def activations(x):
    names = ("relu", "relu6", "leaky_relu", "elu", "selu", "softplus", "softsign", "tanh", "sigmoid")
    return [getattr(tf.nn, name)(x * 4) for name in names]


def old_names(a, b):
    return [
        *(op(x=a, y=b) for op in (raw.Add, raw.Div, raw.Mod, raw.TruncateDiv, raw.ApproximateEqual, raw.MulNoNan)),
        *(op(x=a[None], y=b[None], adj_y=True) for op in (raw.BatchMatMul, raw.BatchMatMulV2)),
        raw.BatchMatMulV3(x=a[None], y=b[None], Tout=a.dtype, adj_x=True),
        *(raw.Rint(x=a), raw.EluGrad(gradients=b, outputs=a), raw.SeluGrad(gradients=b, outputs=a)),
        raw.InvGrad(y=raw.Inv(x=a), dy=b),
        raw.Gather(params=a, indices=IDS),
        raw.Select(condition=a[:, 0] > 0, x=a, y=b),
    ]


def shapes(x):
    size = raw.Shape(input=x)
    return [
        raw.BroadcastArgs(s0=size, s1=[2, 1, 1]),
        raw.BroadcastGradientArgs(s0=size, s1=[2, 1, 1]),
        raw.ConcatOffset(concat_dim=1, shape=[size, size]),
        raw.ShapeN(input=[x, x[0]]),
        raw.ListDiff(x=tf.range(4), y=IDS),
        *(raw.Size(input=x), raw.Rank(input=x), raw.InvertPermutation(x=[2, 0, 1])),
        *(raw.Fill(dims=size, value=x[0, 0]), raw.Empty(shape=size, dtype=x.dtype, init=True)),
        *(raw.ZerosLike(x=x), raw.OnesLike(x=x), tf.range(x[0, 0], 3, 0.7)),
        *(tf.reduce_mean(size), raw.Bincount(arr=IDS, size=4, weights=x[0])),
    ]


def diagonals(x):
    v2 = {"k": 1, "padding_value": 7.0}
    return [
        *(raw.Diag(diagonal=x), raw.DiagPart(input=x[:3]), raw.MatrixDiag(diagonal=x), raw.MatrixDiagPart(input=x)),
        *(raw.MatrixDiagV2(diagonal=x, num_rows=3, num_cols=6, **v2), raw.MatrixDiagPartV2(input=x, **v2)),
        *(raw.MatrixSetDiag(input=x, diagonal=x[0]), raw.MatrixSetDiagV2(input=x, diagonal=x[0], k=-1)),
    ]


def segments(x):
    given = {"data": x, "segment_ids": [0, 0, 2, 2]}
    names = [f"Segment{name}" for name in ("Sum", "Prod", "Max", "Min")]
    # The second version has no eager kernel. With no segment empty, it means what the first does.
    version, count = ("", {}) if tf.executing_eagerly() else ("V2", {"num_segments": 2})
    full = [getattr(raw, name + version)(data=x, segment_ids=[0, 1, 1, 1], **count) for name in names]
    return full, [getattr(raw, name)(**given) for name in names]


def moves(x):
    return [
        tf.split(x, 2),
        x[::-2, None, 1],
        tf.pad(x, [[2, 1], [0, 2]], "reflect"),
        tf.tensor_scatter_nd_sub(x, IDS[:, None], x[:3]),
        tf.gather(x[None], np.stack([IDS, IDS])[None], axis=2, batch_dims=1),
        tf.nn.bias_add(x, x[0]),
    ]


def batch_norms(x, scale, is_training):
    given = {"x": x, "scale": scale, "offset": -scale, "mean": tf.ones(4), "variance": tf.fill([4], 2.0)}
    ops = (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)
    return [op(**given, is_training=is_training)[0] for op in ops]


def changes(x):
    at, rows = IDS[:2], x[:2]
    before = [TABLE.sparse_read(IDS), TABLE.gather_nd([[1, 2]]), raw.VariableShape(input=TABLE.handle)]
    TABLE.assign(TABLE + x), TABLE.assign_add(x), TABLE.assign_sub(x * x), TABLE[1:3, 0].assign(x[0, :2])
    for name in ("Update", "Add", "Sub", "Mul", "Max", "Min"):
        getattr(raw, f"ResourceScatter{name}")(resource=TABLE.handle, indices=at, updates=rows + len(name))
        before.append(TABLE + 0)
    for name in ("Update", "Add", "Sub", "Max", "Min"):
        getattr(raw, f"ResourceScatterNd{name}")(ref=TABLE.handle, indices=at[:, None], updates=rows * len(name))
        before.append(TABLE + 0)
    raw.ResourceApplyGradientDescent(var=TABLE.handle, alpha=0.1, delta=x)
    return before, raw.VarIsInitializedOp(resource=TABLE.handle)


def lists(x):
    kind = {"element_dtype": x.dtype, "element_shape": [3]}
    array = tf.TensorArray(x.dtype, 6, element_shape=[3]).scatter([4, 1, 0, 2], x).write(5, x[0] * 2)
    own = raw.TensorListScatterV2(tensor=x, indices=[1, 0, 3, 2], element_shape=[3], num_elements=5)
    own = raw.TensorListResize(input_handle=own, size=3)
    pieces = raw.TensorListSplit(tensor=x, element_shape=[-1, 3], lengths=[1, 3])
    return [
        *(array.stack(), array.gather([5, 3]), raw.TensorListStack(input_handle=own, **kind)),
        raw.TensorListLength(input_handle=raw.TensorListScatter(tensor=x[:1], indices=[2], element_shape=[3])),
        raw.TensorListElementShape(input_handle=own, shape_type=tf.int32),
        raw.TensorListConcatV2(input_handle=pieces, element_shape=[-1, 3], leading_dims=[], element_dtype=x.dtype),
    ]


def optionals(x):
    some, none = raw.OptionalFromValue(components=[x]), raw.OptionalNone()
    value = raw.OptionalGetValue(optional=some, output_types=[x.dtype], output_shapes=[x.shape])
    return value, raw.OptionalHasValue(optional=some), raw.OptionalHasValue(optional=none)


def tf_nested_loops(x):
    def outer(h, row):
        inner = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, tf.sin(h) * row), (0, h), maximum_iterations=2)
        return tf.cond(row[0] > 0, lambda: inner[1] * h, lambda: tf.exp(inner[1]))

    return tf.scan(outer, x, x[0]), tf.switch_case(tf.constant(5), [lambda: x, lambda: x * x])


def jax_nested_loops(x):
    def outer(h, row):
        inner = lax.fori_loop(0, 2, lambda i, h: jnp.sin(h) * row, h)
        return lax.cond(row[0] > 0, lambda: inner * h, lambda: jnp.exp(inner)), h

    return lax.scan(outer, x[0], x, reverse=True), lax.switch(5, [jnp.sin, jnp.square], x)


def refs(x):
    ref = jax.new_ref(x)
    ref[1:3, 0] = x[0, :2]
    ref[IDS[:2]] += 1
    return ref[2], ref[...]


def untouched(x):
    one = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    y = lax.with_sharding_constraint(jax.device_put(checkpoint_name(lax.optimization_barrier(x), "x"), one), one)
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,))
    return y, lax.empty((2,), x.dtype).at[:].set(1), jax.sharding.reshard(x, jax.NamedSharding(mesh, jax.P("rows")))


def jax_convolutions(x, kernel):
    layouts = ("NHWC", "HWIO", "NCHW")
    return [
        lax.conv_general_dilated(x, kernel, (2, 1), ((1, -1), (0, 2)), (2, 3), (1, 2), layouts, feature_group_count=2),
        lax.conv_general_dilated(x[..., :2], kernel, (1, 1), "SAME", None, None, layouts, batch_group_count=2),
    ]


def jax_triangles(a, b):
    ways = [(left, lower, transposed) for left in (0, 1) for lower in (0, 1) for transposed in (0, 1)]
    options = [dict(zip(("left_side", "lower", "transpose_a"), map(bool, way), strict=True)) for way in ways]
    return [lax.linalg.triangular_solve(a, b, **each, unit_diagonal=n % 3 == 0) for n, each in enumerate(options)]


def jax_pool(x, combine, start):
    return lax.reduce_window(x, start, combine, (1, 3, 2, 1), (1, 2, 1, 1), "SAME")


NEWER_FUNCTIONS = {
    **dict.fromkeys(("log2", "log2p1", "exp2m1", "sinpi", "cospi", "tanpi", "asinpi", "acospi", "atanpi"), 1),
    "atan2pi": 2,
    "fma": 3,
    "fmuladd": 3,
    "polynomial": 4,
}
"""The functions of `lax` that are primitives only in newer releases, with their numbers of operands."""


def newer_functions(x):
    made = [x + x]
    for name, count in NEWER_FUNCTIONS.items():
        first, *others = (x / (n + 1) for n in range(count))
        if function := getattr(lax, name, None):
            made.append(function(first, others) if name == "polynomial" else function(first, *others))
    return made


# fmt: off
SNIPPETS = {
    "activations": ("tf", activations, (X,), REVERSE),
    "roots": ("tf", lambda x: (tf.sqrt(x), tf.math.rsqrt(x), tf.math.reciprocal(x)), (POSITIVE,), REVERSE),
    "complex": ("tf", lambda z: (tf.abs(z), tf.tanh(z), tf.sqrt(z), tf.linalg.adjoint(z), tf.sigmoid(z),
                                 tf.math.squared_difference(z, z * z)), (COMPLEX,), REVERSE),
    "igamma": ("tf", tf.math.igamma, (POSITIVE, POSITIVE[::-1]), REVERSE),
    "old names": ("tf", old_names, (X, Y)),
    "shapes": ("tf", shapes, (X,)),
    "diagonals": ("tf", diagonals, (X,)),
    "segments": ("tf", segments, (X,)),
    "moves": ("tf", moves, (X,), REVERSE),
    "sparse": ("tf", lambda x: (raw.SparseToDense(sparse_indices=[[0, 1], [2, 0]], output_shape=[3, 2],
                                                  sparse_values=x[0, :2], default_value=x[1, 1]),
                                raw.ParallelDynamicStitch(indices=[[2, 0], [1, 3]], data=[x[:2], x[2:]])), (X,)),
    "convolution": ("tf", lambda x, k: (tf.nn.conv2d(x, k, 2, "SAME"), tf.nn.depthwise_conv2d(x, k, [1] * 4, "VALID"),
                                        tf.nn.atrous_conv2d(x, k, 2, "SAME")), (IMAGE, data(2, 3, 4, 2)), REVERSE),
    "dilation": ("tf", lambda x, k: tf.nn.dilation2d(x, k, [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
                 (data(2, 5, 6, 3), data(2, 2, 3)), REVERSE),
    "volume": ("tf", lambda x, k: tf.nn.conv3d(x, k, [1, 2, 1, 1, 1], "SAME"), (VOLUME, data(2, 2, 3, 2, 3)), REVERSE),
    "pools": ("tf", lambda x, v: [pool(each, 2, 1, "SAME", layout) ** 2 for pool in (tf.nn.max_pool, tf.nn.avg_pool)
                                  for each, layout in ((x, "NHWC"), (v, "NDHWC"))], (IMAGE, VOLUME), REVERSE, TWICE),
    "batch norm": ("tf", batch_norms, (IMAGE, data(4), True), REVERSE),
    "frozen batch norm": ("tf", batch_norms, (IMAGE, data(4), False), REVERSE),
    "losses": ("tf", lambda x: (tf.nn.sparse_softmax_cross_entropy_with_logits(IDS, x[:3]),
                                tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(x * x), x)), (X,), REVERSE),
    "resizing": ("tf", lambda x: [op(images=x, size=(8, 4), align_corners=corners, half_pixel_centers=centres)
                                  for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor)
                                  for corners, centres in ((False, False), (True, False), (False, True))],
                 (IMAGE,), REVERSE),
    "linear algebra": ("tf", lambda a: (tf.linalg.solve(a, a * a, True), tf.linalg.inv(a, True), tf.linalg.expm(a / 4),
                                        tf.linalg.svd(a, compute_uv=False), tf.linalg.eigvalsh(a)), (SQUARE,)),
    "variables": ("tf", changes, (X,)),
    "lists": ("tf", lists, (X,)),
    "optionals": ("tf", optionals, (X,)),
    "loops in TensorFlow": ("tf", tf_nested_loops, (X,), REVERSE),

    "loops in JAX": ("jax", jax_nested_loops, (X,), REVERSE, FORWARD),
    "rows that stop apart": ("jax", jax.vmap(lambda x: lax.while_loop(lambda y: y.sum() < 9, lambda y: y * 2, x)),
                             (POSITIVE,), FORWARD),
    "newer functions": ("jax", newer_functions, (np.tanh(X) * 0.99,), REVERSE),
    "whole turns": ("jax", lambda x: (jnp.sinc(x), jnp.floor(jnp.log2(abs(x) + 8))), (np.float32([0.5, 1.5, -24.25]),)),
    "refs": ("jax", refs, (X,)),
    "untouched": ("jax", untouched, (X,)),
    "gammainc": ("jax", lax.igamma, (POSITIVE, POSITIVE[::-1]), REVERSE),
    "indexing": ("jax", lambda x: (x.at[IDS, 1:].subtract(x[:3, :2]), x.at[IDS + 2].get(mode="fill", fill_value=3),
                                   jax.vmap(lambda row, i: lax.dynamic_slice(row, [i], [2]))(x[:3], IDS)),
                 (X,), REVERSE),
    "orders": ("jax", lambda x: (lax.sort((jnp.round(x), x, x * x), 0, num_keys=2), jnp.searchsorted(jnp.sort(x[0]), x),
                                 jnp.unique(x, size=3)), (X,)),
    "convolutions": ("jax", jax_convolutions, (IMAGE, data(2, 3, 2, 4)), REVERSE),
    "windows": ("jax",
        lambda x: (jax_pool(x, lax.max, -np.inf), jax_pool(x, lax.min, np.inf), jax_pool(x, lax.add, 0.)),
                (IMAGE,), REVERSE, FORWARD),
    "triangles": ("jax", jax_triangles, (SQUARE, data(2, 3, 3))),
    "solving": ("jax", lambda a: (jnp.linalg.solve(a, a * a), jnp.linalg.slogdet(a)[1], jnp.linalg.pinv(a)),
                (SQUARE,), REVERSE),
}
# fmt: on
