"""Convolution, pooling, normalisation, losses and images, with their gradient ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitconform.backends import compositions as c
from jitconform.backends.tf.importing.maths import same_as
from jitconform.backends.tf.importing.nodes import Mapping, Node, listed
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.windows import Windows
from jitconform.oracle.importing import Unmapped


def _axes(node: Node, rank: int) -> list[int]:
    """Return the permutation of the axes that puts the channels last."""
    if (layout := node.get("data_format", "NHWC")) not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        raise Unmapped
    return [0, *range(2, rank), 1] if layout.startswith("NC") else list(range(rank))


def _channels_last(xp: Any, node: Node, x: Any) -> Any:
    return c.permuted(xp, x, _axes(node, x.ndim))


def _in_node_layout(xp: Any, node: Node, x: Any) -> Any:
    return c.permuted(xp, x, np.argsort(_axes(node, x.ndim)).tolist())


def _windows(node: Node, shape: Sequence[int], size: Sequence[int] | None = None) -> Windows:
    """Return the node's windows over an image of this `shape`, in the node's layout. For a pool, omit `size`."""
    axes = _axes(node, len(shape))

    def spatial(values: Sequence[Any]) -> list[Any]:
        return [values[axis] for axis in axes[1:-1]]

    if size is None and np.prod(size := spatial(node["ksize"])) != np.prod(node["ksize"]):
        raise Unmapped
    padding = node["padding"]
    if padding == "EXPLICIT":
        padding = spatial(np.reshape(node["explicit_paddings"], (-1, 2)).tolist())
    dilation = spatial(node.get("dilations") or node.get("rates") or [1] * len(shape))
    return Windows.over(tuple(shape[axis] for axis in axes), size, spatial(node["strides"]), padding, dilation)


def _grouped(node: Node, image: Sequence[int], kernel: Sequence[int]) -> tuple[tuple[int, ...], Windows, int]:
    """Return the kernel's shape as that of a grouped convolution, the windows, and the number of groups."""
    if node.type.startswith("Depthwise"):
        kernel = (*kernel[:2], 1, kernel[2] * kernel[3])
    return tuple(kernel), _windows(node, image, kernel[:-2]), image[_axes(node, len(image))[-1]] // kernel[-2]


def _convolution(xp: Any, node: Node, x: Any, kernel: Any) -> Any:
    shape, *geometry = _grouped(node, x.shape, kernel.shape)
    return _in_node_layout(
        xp, node, xp.correlated(_channels_last(xp, node, x), c.reshaped(xp, kernel, shape), *geometry)
    )


def _convolution_input_grad(xp: Any, node: Node, image: Any, kernel: Any, g: Any) -> Any:
    shape, *geometry = _grouped(node, listed(xp, image), kernel.shape)
    g, kernel = _channels_last(xp, node, g), c.reshaped(xp, kernel, shape)
    return _in_node_layout(xp, node, xp.correlated_by_image(g, kernel, *geometry))


def _convolution_filter_grad(xp: Any, node: Node, x: Any, kernel: Any, g: Any) -> Any:
    _, *geometry = _grouped(node, x.shape, listed(xp, kernel))
    by_kernel = xp.correlated_by_kernel(_channels_last(xp, node, x), _channels_last(xp, node, g), *geometry)
    return c.reshaped(xp, by_kernel, listed(xp, kernel))


def _pool(name: str) -> Mapping:
    def pooled(xp: Any, node: Node, x: Any) -> Any:
        w = _windows(node, x.shape)
        return _in_node_layout(xp, node, getattr(xp, name)(_channels_last(xp, node, x), w.size, w.strides, w.padding))

    return pooled


def _through_maximum(move: Mapping) -> Mapping:
    def moved(xp: Any, node: Node, x: Any, y: Any, g: Any) -> Any:
        windows = _windows(node, x.shape)
        return _in_node_layout(xp, node, move(xp, _channels_last(xp, node, g), _channels_last(xp, node, x), windows))

    return moved


def _avg_pool_grad(xp: Any, node: Node, shape: Any, g: Any) -> Any:
    windows, g = _windows(node, listed(xp, shape)), _channels_last(xp, node, g)
    share = g / xp.asarray(windows.gathered(np.ones((1, *windows.extent, 1))).sum(-2), g.dtype)
    each_tap = xp.broadcast_to(share[..., None, :], (*g.shape[:-1], windows.taps, g.shape[-1]))
    return _in_node_layout(xp, node, xp.overlaid(each_tap, windows))


def _patches(xp: Any, node: Node, x: Any) -> Any:
    contents = xp.gathered(x, _windows(node, x.shape, node["ksizes"][1:-1]), 0)
    return xp.reshape(contents, (*contents.shape[:-2], -1))


def _dilation(xp: Any, node: Node, x: Any, kernel: Any, g: Any = None) -> Any:
    """Compute a greyscale dilation, the largest pixel plus kernel in each window, or with `g` one of its gradients."""
    if not dtypes.is_float(x.dtype):
        raise Unmapped
    windows = _windows(node, x.shape, kernel.shape[:2])
    sums = xp.gathered(x, windows, -np.inf) + xp.reshape(kernel, (windows.taps, -1))
    if g is None:
        return xp.max(sums, -2)
    is_largest = xp.argmax(sums, -2)[..., None, :] == np.arange(windows.taps, dtype=np.int32)[:, None]
    shares = xp.where(is_largest, g[..., None, :], 0)
    if node.type.endswith("Input"):
        return xp.overlaid(shares, windows)
    return xp.reshape(xp.sum(shares, (0, 1, 2)), kernel.shape)


def _by_depth(name: str) -> Mapping:
    return lambda xp, node, x: _in_node_layout(
        xp, node, getattr(xp, name)(_channels_last(xp, node, x), node["block_size"])
    )


def _bias_add_grad(xp: Any, node: Node, g: Any) -> Any:
    return xp.sum(g, tuple(_axes(node, g.ndim)[:-1]))


def _batch_norm(xp: Any, node: Node, x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> list[Any]:
    """Return the normalised `x`, the running statistics, and then the statistics that the gradient op needs."""
    x, running = c.cast(xp, _channels_last(xp, node, x), scale.dtype), [mean, variance]
    share = node["exponential_avg_factor"]
    if node["is_training"]:
        axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
        mean = xp.mean(x, axes)
        variance = xp.mean(xp.square(x - mean), axes)
        pairs = zip(running, (mean, variance * (count / max(count - 1, 1))), strict=True)
        running = [new if share == 1 else (1 - share) * old + share * new for old, new in pairs]
    factor = xp.rsqrt(variance + node["epsilon"]) * scale
    # In inference the statistics are folded into one shift for each channel, which is rounded too.
    y = (x - mean) * factor + offset if node["is_training"] else x * factor + (offset - mean * factor)
    return [_in_node_layout(xp, node, y), *running, mean, variance, xp.asarray(0.0)][: len(node.outputs)]


def _batch_norm_grad(xp: Any, node: Node, g: Any, x: Any, scale: Any, mean: Any, variance: Any, *_: Any) -> list[Any]:
    g, x = (c.cast(xp, _channels_last(xp, node, each), scale.dtype) for each in (g, x))
    axes, inverse = tuple(range(x.ndim - 1)), xp.rsqrt(variance + node["epsilon"])
    x_hat = (x - mean) * inverse
    dx = g - xp.mean(g, axes) - x_hat * xp.mean(g * x_hat, axes) if node["is_training"] else g
    return [_in_node_layout(xp, node, dx * (scale * inverse)), xp.sum(g * x_hat, axes), xp.sum(g, axes)]


def _local_response(xp: Any, node: Node, x: Any) -> Any:
    return xp.local_response_norm(x, *(node[name] for name in ("depth_radius", "bias", "alpha", "beta")))


def _sparse_cross_entropy(xp: Any, node: Node, logits: Any, labels: Any) -> list[Any]:
    hot = xp.one_hot(labels, logits.shape[-1], -1, logits.dtype)
    return [xp.sparse_softmax_cross_entropy(logits, labels), xp.softmax(logits) - hot]


def _sources(xp: Any, node: Node, old: int, new: int) -> Any:
    """Return the position of each new pixel of an axis among the old pixels, in float32 as the kernels compute it."""
    ends = int(node["align_corners"] and new > 1)
    shift = 0.5 * node["half_pixel_centers"]
    return (xp.arange(new, dtype="float32") + shift) * (xp.asarray(float(old - ends)) / (new - ends)) - shift


def _bilinear(xp: Any, node: Node, x: Any, size: Any) -> Any:
    x = c.cast(xp, x, np.dtype(np.float32))
    for axis, new in enumerate(listed(xp, size), 1):
        last = x.shape[axis] - 1
        source = xp.clip(_sources(xp, node, x.shape[axis], new), 0, last)
        before = xp.astype(source, "int32")
        share = xp.reshape(source - xp.astype(before, "float32"), (new, *[1] * (3 - axis)))
        left, right = xp.take(x, before, axis), xp.take(x, xp.minimum(before + 1, last), axis)
        x = left * (1 - share) + right * share
    return x


def _bilinear_grad(xp: Any, node: Node, g: Any, x: Any) -> Any:
    for axis in (1, 2):
        source = xp.clip(_sources(xp, node, x.shape[axis], g.shape[axis]), 0, x.shape[axis] - 1)
        weights = xp.maximum(1 - abs(source[:, None] - xp.arange(x.shape[axis], dtype="float32")), 0)
        g = c.contracted(xp, g, weights, ([axis], [0]), ([], []))
        g = xp.permute_dims(g, (0, 3, 1, 2) if axis == 1 else (0, 1, 3, 2))
    return g


def _nearest_places(node: Node, shape: Sequence[int], size: Sequence[int]) -> Array:
    """Return the flat index of each new pixel's source.

    It is computed in float32, as in the kernels, since that rounding decides a pixel that lies between two others.
    """
    places = c.positions(shape)
    for axis, new in enumerate(size, 1):
        ends = int(node["align_corners"] and new > 1)
        scale = np.float32(shape[axis] - ends) / np.float32(new - ends)
        source = (np.arange(new, dtype=np.float32) + np.float32(0.5 * node["half_pixel_centers"])) * scale
        places = np.take(places, np.floor(source + 0.5 * node["align_corners"]).astype(int), axis, mode="clip")
    return places


def _nearest_grad(xp: Any, node: Node, g: Any, size: Any) -> Any:
    shape = (len(g), *listed(xp, size), g.shape[-1])
    return c.scattered(xp, "add", c.filled(xp, shape, 0, g.dtype), _nearest_places(node, shape, g.shape[1:3]), g)


def _adjusted(name: str) -> Mapping:
    return lambda xp, node, x, amount: getattr(xp, name)(x, c.cast(xp, amount, x.dtype))


# fmt: off
OPS: dict[str, Mapping] = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), _convolution),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"),
                    _convolution_input_grad),
    **dict.fromkeys(("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter"),
                    _convolution_filter_grad),
    **dict.fromkeys(("MaxPool", "MaxPool3D"), _pool("max_pool")),
    **dict.fromkeys(("AvgPool", "AvgPool3D"), _pool("avg_pool")),
    **dict.fromkeys(("MaxPoolGrad", "MaxPool3DGrad"), _through_maximum(c.to_first_maximum)),
    **dict.fromkeys(("MaxPoolGradGrad", "MaxPool3DGradGrad"), _through_maximum(c.at_first_maximum)),
    **dict.fromkeys(("AvgPoolGrad", "AvgPool3DGrad"), _avg_pool_grad),
    **dict.fromkeys(("Dilation2D", "Dilation2DBackpropFilter", "Dilation2DBackpropInput"), _dilation),
    "ExtractImagePatches": _patches,
    "SpaceToDepth": _by_depth("space_to_depth"), "DepthToSpace": _by_depth("depth_to_space"),

    "BiasAdd": lambda xp, node, x, bias: _in_node_layout(xp, node, _channels_last(xp, node, x) + bias),
    "BiasAddGrad": _bias_add_grad,
    **{f"FusedBatchNorm{v}": _batch_norm for v in ("", "V2", "V3")},
    **{f"FusedBatchNormGrad{v}": _batch_norm_grad for v in ("", "V2", "V3")},
    "LRN": _local_response,
    "Softmax": same_as("softmax"), "LogSoftmax": same_as("log_softmax"),
    "SoftmaxCrossEntropyWithLogits": lambda xp, node, logits, labels: [
        xp.softmax_cross_entropy(logits, labels), xp.softmax(logits) - labels],
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,

    "ResizeBilinear": _bilinear, "ResizeBilinearGrad": _bilinear_grad, "ResizeNearestNeighborGrad": _nearest_grad,
    "ResizeNearestNeighbor": lambda xp, node, x, size: c.picked(
        xp, x, _nearest_places(node, x.shape, listed(xp, size))),
    "RGBToHSV": same_as("rgb_to_hsv"), "HSVToRGB": same_as("hsv_to_rgb"),
    "AdjustHue": _adjusted("adjust_hue"), "AdjustSaturation": _adjusted("adjust_saturation"),
    "AdjustContrastv2": _adjusted("adjust_contrast"),
}
# fmt: on
