"""Ops, activations and losses at the inputs that public reports name, with their neighbours."""

import numpy as np
import pytest
import scipy

import jitconform as jc

from ..frameworks import jax, needs_tensorflow, tf
from .ports import keras_under, port

pytestmark = needs_tensorflow

MATRIX = jc.floats(3, 5)
POINTS = {"at_zero": np.float32([-1.5, 0, 0.75]), "beside_zero": np.float32([-1.5, -0.25, 0.25, 0.75])}
SPECIAL = np.float32([2, np.nan, np.inf, -3, -np.inf])
LABELS = np.eye(5, dtype=np.float32)[[4, 0, 2]]


def case(function, *args, checks="values", **options):
    """A port of `function(keras, *args)`."""
    return port(lambda _: None, lambda keras, _, *args: function(keras, *args), args, checks=checks, **options)


# Each of these is smooth at zero, and is made of pieces that meet there.
SMOOTH = {
    "celu": lambda k, x: k.ops.celu(x, 0.5),
    "logaddexp": lambda k, x: k.ops.logaddexp(x, 0.0),
    "sinc": lambda k, x: k.ops.sinc(x),
    "vander": lambda k, x: k.ops.vander(x, 3),
}
slope = {
    (name, where): case(f, x, checks="gradients", depth="default" if (name, where) == ("celu", "at_zero") else "full")
    for name, f in SMOOTH.items()
    for where, x in POINTS.items()
}

ACTIVATIONS = {
    "sigmoid": (lambda k, x: k.activations.sigmoid(x), lambda x: scipy.special.expit(x)),
    "softmax": (lambda k, x: k.activations.softmax(x), lambda x: scipy.special.softmax(x, -1)),
    "softmax_of_columns": (lambda k, x: k.activations.softmax(x, 0), lambda x: scipy.special.softmax(x, 0)),
}
CROSS_ENTROPIES = {
    "binary": lambda p: -np.mean(LABELS * np.log(p) + (1 - LABELS) * np.log1p(-p), -1),
    "categorical": lambda p: -np.sum(LABELS * np.log(p / p.sum(-1, keepdims=True)), -1),
}


def cross_entropy_of(loss, activation):
    activate, right = ACTIVATIONS[activation]
    return case(
        lambda k, x: getattr(k.losses, f"{loss}_crossentropy")(LABELS, activate(k, x)),
        MATRIX,
        reference=lambda x: CROSS_ENTROPIES[loss](right(x)),
        depth="default" if (loss, activation) == ("categorical", "sigmoid") else "full",
    )


cross_entropy = {(loss, name): cross_entropy_of(loss, name) for loss in CROSS_ENTROPIES for name in ACTIVATIONS}

# Every prediction is wrong, by this logit.
confident_mistake = {
    logit: case(
        lambda k, x: k.losses.binary_crossentropy(np.float32([[1], [0]]), k.activations.sigmoid(x)),
        np.float32([[-logit], [logit]]),
        checks=("values", "gradients"),
    )
    for logit in (3, 30)
}

# A row of zeros is how padding is often labelled, and a row that sums to more carries a class weight.
labels_that_sum_to = {
    total: case(
        lambda k, x, total=total: k.losses.categorical_crossentropy(total * LABELS, x, from_logits=True),
        MATRIX,
        checks="gradients",
        original="jax",
    )
    for total in (0, 1, 2)
}

running_sum = {
    length: case(
        lambda k, x: k.ops.associative_scan(k.ops.add, x),
        jc.floats(length, 2),
        reference=lambda x: np.cumsum(x, 0),
        depth="default" if length == 5 else "full",
    )
    for length in (1, 3, 4, 5, 8)
}

relu_below_zero = {
    name: case(
        lambda k, x, cap=cap: k.activations.relu(x, max_value=cap, threshold=-1.0),
        np.float32([-2, -0.5, 1, 3]),
        reference=lambda x, cap=cap: np.where(x > -1, np.minimum(x, cap or np.inf), 0),
    )
    for name, cap in {"capped": 2.0, "open": None}.items()
}

logaddexp_with_zero = {
    name: case(SMOOTH["logaddexp"], np.float32(x), reference=lambda x: np.logaddexp(x, 0))
    for name, x in {"near": [-1, 0, 2], "far_below": [-12, -20, -50]}.items()
}

ldexp = {
    name: case(lambda k, x, n: k.ops.ldexp(x, n), np.float32([1e-30, 1e30]), np.int32([n, -n]), reference=np.ldexp)
    for name, n in {"within_range": 100, "beyond_range": 160}.items()
}

isclose = {
    dtype: case(
        lambda k, a, b, dtype=dtype: k.ops.isclose(k.ops.cast(a, dtype), k.ops.cast(b, dtype), atol=2),
        np.float32([1, 5, 7]),
        np.float32([2, 9, 7]),
        reference=lambda a, b: np.isclose(a, b, atol=2),
    )
    for dtype in ("int32", "float32")
}


def blurred(image, sigmas):
    down, across = (scipy.special.softmax(-0.5 * (np.arange(-1, 2) / sigma) ** 2) for sigma in sigmas)
    return scipy.ndimage.correlate(image, np.outer(down, across)[..., None], mode="constant")


# Keras 3.16 has these right: the function, its reference and its arguments.
FIXED = {
    "blur": (
        lambda k, x: k.ops.image.gaussian_blur(x, (3, 3), (0.5, 2)),
        lambda x: blurred(x, (0.5, 2)),
        jc.floats(5, 6, 1),
    ),
    "correlate": (
        lambda k, a, b: k.ops.correlate(a, b, "same"),
        lambda a, b: np.correlate(a, b, "same"),
        jc.floats(5),
        jc.floats(2),
    ),
    "heaviside": (lambda k, x: k.ops.heaviside(x, 0.25), lambda x: np.heaviside(x, 0.25), SPECIAL),
    "hypot": (lambda k, x: k.ops.hypot(x, -x), lambda x: np.hypot(x, x), SPECIAL),
    "isclose": (lambda k, x: k.ops.isclose(x, x), lambda x: np.isclose(x, x), SPECIAL),
    "label_smoothing": (
        lambda k, x: k.losses.categorical_crossentropy(LABELS.T, x, from_logits=True, label_smoothing=0.5, axis=0),
        lambda x: -np.sum((LABELS.T.astype(float) / 2 + 0.1) * scipy.special.log_softmax(x, 0), 0),
        jc.floats(5, 3),
    ),
    "map_coordinates": (
        lambda k, x: k.ops.image.map_coordinates(x, np.float32([[-3, 1, 2], [0, 2, 9]]), 0, "constant", 7.0),
        lambda x: np.array([7, x[1, 2], 7]),
        MATRIX,
    ),
    "nancumsum": (lambda k, x: k.ops.nancumsum(x), np.nancumsum, SPECIAL[:4]),
    "rot90": (lambda k, x: k.ops.rot90(x, 2), lambda x: np.rot90(x, 2), MATRIX),
    "soft_shrink": (
        lambda k, x: k.ops.soft_shrink(k.ops.cast(x, "int32")),
        lambda x: x - np.sign(x) / 2,
        np.float32([-2, 0, 1, 5]),
    ),
    "sparsemax": (lambda k, x: k.ops.sparsemax(x), lambda x: np.maximum(x - 0.25, 0), np.float32([0.5, -3, 1, 0])),
}
fixed = {name: case(f, *args, reference=right) for name, (f, right, *args) in FIXED.items()}


def pulled_back(backend, function, x):
    """The gradient of the sum of `function(x)`, without the compiler."""
    if backend.name == "jax":
        return jax.grad(lambda x: function(x).sum())(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


@jc.behaviour
@pytest.mark.jit_depth("full")
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 1), (2, 0), (0.25, 0.125)], ids=["shift", "shrink", "enlarge"])
def an_affine_transform_gives_each_pixel_its_share_of_the_gradient(backend, interpolation, scale, shift):
    """It is linear in the image. TensorFlow cannot compile it, so a case would stop at the refusal."""
    pixels = np.eye(6, dtype=np.float32).reshape(6, 1, 6, 1)
    transform = np.float32([scale, 0, shift, 0, 1, 0, 0, 0])
    with keras_under(backend.pick(tf="tensorflow", jax="jax")) as keras:

        def warp(image):
            return keras.ops.image.affine_transform(image, transform, interpolation)

        shares = [np.sum(warp(pixel)) for pixel in pixels]
        gradient = backend.numpy(pulled_back(backend, warp, backend.array(pixels[0], "float32")))
    assert np.allclose(gradient.ravel(), shares), "the gradient is not the transpose of the transform"


@jc.behaviour(frameworks=["tf"])
@pytest.mark.jit_depth("default")
@pytest.mark.parametrize("logit", [3, 30])
def compiling_does_not_change_the_loss_of_a_native_sigmoid(backend, logit):
    with keras_under("tensorflow") as keras:

        def loss(x):
            return keras.losses.binary_crossentropy(tf.ones_like(x), tf.sigmoid(x))

        x = backend.array([-logit], "float32")
        eager, compiled = loss(x), backend.jit(tf.autograph.experimental.do_not_convert(loss))(x)
    assert np.allclose(compiled, eager), "only the eager loss is clipped"


@jc.behaviour
@pytest.mark.jit_depth("full")
def a_random_crop_has_its_size_in_inference(backend):
    with keras_under(backend.pick(tf="tensorflow", jax="jax")) as keras:
        crop = keras.layers.RandomCrop(5, 3)
        got = backend.jit(lambda x: crop(x, training=False))(np.ones((1, 9, 9, 2), np.float32))
    assert tuple(got.shape) == (1, 5, 3, 2), f"the result has the shape {tuple(got.shape)}"
