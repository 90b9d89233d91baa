"""Public functions of other people's libraries, called in an ordinary way. None has a planted fault.

Every third one is held out: it was first run when the oracle was finished.
"""

from collections.abc import Callable
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.scipy as jsp
import keras
import numpy as np
import optax
import tensorflow as tf
from flax import linen, nnx
from keras import layers

from .pairs import data, sequential

X, Y, ROW, SIGNAL = data(6, 8), data(8, 6).T.copy(), data(8), data(2, 64)
POSITIVE, UNIT, LABELS = abs(X) + 0.2, 1 / (1 + np.exp(-X)), np.int32([3, 0, 7, 1, 1, 4])
PROBABILITIES = np.exp(Y) / np.exp(Y).sum(1, keepdims=True)
SQUARE, TALL = data(5, 5) + 2 * np.eye(5, dtype=np.float32), data(7, 4)
DEFINITE = SQUARE @ SQUARE.T + np.eye(5, dtype=np.float32)
SEQUENCE, IMAGE, TOKENS = data(3, 7, 8), 1 / (1 + np.exp(-data(2, 12, 12, 3))), np.int32(abs(data(3, 7)) * 6) % 20
KEY = jax.random.key(0)


def call(framework: str, function: Callable, *args, gradients: bool = True, **kwargs) -> Callable[[], dict]:
    checks = ("values", "gradients") if gradients else ("values",)
    return lambda: {framework: partial(function, **kwargs) if kwargs else function, "args": args, "checks": checks}


in_tf, in_jax = partial(call, "tf"), partial(call, "jax")


def layer(make: Callable, *args, **kwargs) -> Callable[[], dict]:
    def options() -> dict:
        built = make()
        built(*args, **kwargs)
        return in_tf(lambda *args: built(*args, **kwargs), *args)()

    return options


def keras_step(optimizer: str, *stack: Callable, x=X, policy: str = "float32") -> Callable[[], dict]:
    def options() -> dict:
        keras.config.set_dtype_policy(policy)
        hidden = [make() for make in stack] or [layers.Dense(8, "tanh")]
        model = sequential(x.shape[1:], *hidden, layers.Dense(8, dtype="float32"), dtype=x.dtype.name)
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        keras.config.set_dtype_policy("float32")
        model.train_step((x, LABELS[: len(x)]))
        return in_tf(lambda x, y: model.train_step((x, y)), x, LABELS[: len(x)], gradients=False)()

    return options


def application(make: Callable, size: int = 32, **options) -> Callable[[], dict]:
    def built() -> dict:
        model = make(weights=None, include_top=False, input_shape=(size, size, 3), **options)
        return in_tf(lambda x: model(x, training=True), data(8, size, size, 3), gradients=False)()

    return built


def in_linen(module: linen.Module, *args, **kwargs) -> Callable[[], dict]:
    def options() -> dict:
        rngs = {"params": KEY, "dropout": KEY}
        return in_jax(partial(module.apply, rngs=rngs, **kwargs), module.init(rngs, *args), *args)()

    return options


def module(make: Callable, *args, **kwargs) -> Callable[[], dict]:
    return lambda: in_jax(lambda module, *args: module(*args, **kwargs), make(), *args)()


def optax_step(optimizer: optax.GradientTransformation) -> Callable[[], dict]:
    def step(params, state, gradients):
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    def options() -> dict:
        params, gradients = {"w": X, "b": ROW}, {"w": Y, "b": X[0]}
        return in_jax(step, *step(params, optimizer.init(params), params), gradients, gradients=False)()

    return options


def rngs() -> nnx.Rngs:
    return nnx.Rngs(0)


# fmt: off
FUNCTIONS = {
    "jax.nn.gelu": in_jax(jax.nn.gelu, X),
    "jax.nn.mish": in_jax(jax.nn.mish, X),
    "jax.nn.hard_silu": in_jax(jax.nn.hard_silu, X * 3),
    "jax.nn.glu": in_jax(jax.nn.glu, X),
    "jax.nn.standardize": in_jax(jax.nn.standardize, X),
    "jax.nn.dot_product_attention": in_jax(
        jax.nn.dot_product_attention, *[data(2, 5, 2, n)[..., :4] for n in (4, 5, 6)],
                                           is_causal=True),
    "jnp.quantile": in_jax(jnp.quantile, X, q=0.3, axis=1),
    "jnp.interp": in_jax(jnp.interp, X, np.sort(ROW), Y[0]),
    "jnp.corrcoef": in_jax(jnp.corrcoef, X),
    "jnp.histogram": in_jax(jnp.histogram, X, bins=5, range=(-3, 3), gradients=False),
    "jnp.polyfit": in_jax(jnp.polyfit, ROW, Y[0], deg=2),
    "jnp.gradient": in_jax(jnp.gradient, X),
    "jnp.convolve": in_jax(jnp.convolve, SIGNAL[0], ROW),
    "jnp.unwrap": in_jax(jnp.unwrap, X * 4),
    "jnp.sinc": in_jax(jnp.sinc, X),
    "jnp.nanstd": in_jax(jnp.nanstd, X, axis=0),
    "jnp.kron": in_jax(jnp.kron, TALL, SQUARE),
    "jnp.fft.rfft2": in_jax(jnp.fft.rfft2, X),
    "jnp.linalg.lstsq": in_jax(lambda a, b: jnp.linalg.lstsq(a, b)[0], TALL, data(7, 2)),
    "jnp.linalg.inv": in_jax(jnp.linalg.inv, SQUARE),
    "jnp.linalg.det": in_jax(jnp.linalg.det, SQUARE),
    "jnp.linalg.eigh": in_jax(jnp.linalg.eigh, DEFINITE, gradients=False),
    "jnp.linalg.qr": in_jax(jnp.linalg.qr, TALL, gradients=False),
    "jnp.linalg.svd": in_jax(jnp.linalg.svd, TALL, full_matrices=False, gradients=False),
    "jnp.linalg.matrix_power": in_jax(jnp.linalg.matrix_power, SQUARE, n=5),
    "jnp.linalg.norm": in_jax(jnp.linalg.norm, TALL, ord="nuc"),
    "jnp.linalg.cond": in_jax(jnp.linalg.cond, SQUARE),
    "jax.scipy.linalg.expm": in_jax(jsp.linalg.expm, SQUARE / 3),
    "jax.scipy.linalg.cho_solve": in_jax(
        lambda a, b: jsp.linalg.cho_solve(jsp.linalg.cho_factor(a), b), DEFINITE, SQUARE),
    "jax.scipy.linalg.lu": in_jax(jsp.linalg.lu, SQUARE),
    "jax.scipy.linalg.polar": in_jax(jsp.linalg.polar, TALL, method="svd"),
    "jax.scipy.linalg.toeplitz": in_jax(jsp.linalg.toeplitz, ROW),
    "jax.scipy.sparse.linalg.cg": in_jax(lambda a, b: jsp.sparse.linalg.cg(a, b)[0], DEFINITE, SQUARE[0]),
    "jax.scipy.special.logsumexp": in_jax(jsp.special.logsumexp, X, axis=1),
    "jax.scipy.special.log_ndtr": in_jax(jsp.special.log_ndtr, X * 3),
    "jax.scipy.special.betaln": in_jax(jsp.special.betaln, POSITIVE, POSITIVE[::-1] * 9),
    "jax.scipy.special.digamma": in_jax(jsp.special.digamma, POSITIVE + 0.3),
    "jax.scipy.special.gammainc": in_jax(jsp.special.gammainc, POSITIVE, POSITIVE[::-1]),
    "jax.scipy.special.i0": in_jax(jsp.special.i0, X),
    "jax.scipy.special.logit": in_jax(jsp.special.logit, UNIT),
    "jax.scipy.special.entr": in_jax(jsp.special.entr, UNIT),
    "jax.scipy.special.exp1": in_jax(jsp.special.exp1, POSITIVE[0]),
    "jax.scipy.special.spence": in_jax(jsp.special.spence, POSITIVE),
    "jax.scipy.special.ndtri": in_jax(jsp.special.ndtri, UNIT),
    "jax.scipy.stats.t.logpdf": in_jax(jsp.stats.t.logpdf, X, POSITIVE + 2),
    "jax.scipy.stats.multivariate_normal.logpdf": in_jax(
        jsp.stats.multivariate_normal.logpdf, X[:, :5], ROW[:5], DEFINITE),
    "jax.scipy.stats.dirichlet.logpdf": in_jax(jsp.stats.dirichlet.logpdf, PROBABILITIES[0], POSITIVE[0]),
    "jax.scipy.stats.gaussian_kde": in_jax(lambda x, at: jsp.stats.gaussian_kde(x)(at), SIGNAL, X[:2]),
    "jax.scipy.stats.rankdata": in_jax(jsp.stats.rankdata, ROW, gradients=False),
    "jax.scipy.signal.convolve2d": in_jax(jsp.signal.convolve2d, X, TALL[:3]),
    "jax.scipy.signal.welch": in_jax(jsp.signal.welch, SIGNAL, nperseg=16),
    "jax.scipy.signal.fftconvolve": in_jax(jsp.signal.fftconvolve, SIGNAL[0], ROW),
    "jax.scipy.fft.dctn": in_jax(jsp.fft.dctn, X),
    "jax.scipy.ndimage.map_coordinates": in_jax(
        lambda x, at: jsp.ndimage.map_coordinates(x, list(at), 1), X, UNIT[:2] * 5),
    "jax.scipy.integrate.trapezoid": in_jax(jsp.integrate.trapezoid, X),
    "jax.image.resize": in_jax(jax.image.resize, IMAGE, shape=(2, 7, 17, 3), method="cubic"),
    "jax.lax.associative_scan": in_jax(partial(jax.lax.associative_scan, jnp.matmul), data(6, 3, 3)),
    "jax.random.categorical": in_jax(jax.random.categorical, KEY, X, gradients=False),
    "jax.random.multivariate_normal": in_jax(jax.random.multivariate_normal, KEY, ROW[:5], DEFINITE),
    "jax.random.truncated_normal": in_jax(jax.random.truncated_normal, KEY, -POSITIVE, POSITIVE[::-1]),

    "optax.adam": optax_step(optax.adam(1e-2)),
    "optax.adamw": optax_step(optax.adamw(optax.warmup_cosine_decay_schedule(1e-3, 1e-2, 1, 10))),
    "optax.adafactor": optax_step(optax.adafactor(1e-2, min_dim_size_to_factor=4)),
    "optax.lamb": optax_step(optax.lamb(1e-2)),
    "optax.lion": optax_step(optax.lion(1e-2)),
    "optax.rmsprop": optax_step(optax.rmsprop(1e-2, centered=True, momentum=0.9)),
    "optax.radam": optax_step(optax.radam(1e-2)),
    "optax.noisy_sgd": optax_step(optax.noisy_sgd(1e-2, key=0)),
    "optax.MultiSteps": optax_step(optax.MultiSteps(optax.adagrad(1e-2), 2).gradient_transformation()),
    "optax.contrib.muon": optax_step(optax.contrib.muon(1e-2)),
    "optax.softmax_cross_entropy_with_integer_labels": in_jax(
        optax.softmax_cross_entropy_with_integer_labels, X, LABELS),
    "optax.ctc_loss": in_jax(lambda x, labels: optax.ctc_loss(x, jnp.zeros((3, 7)), labels, jnp.zeros((3, 2))),
                             SEQUENCE, 1 + TOKENS[:, :2] % 7),
    "optax.cosine_distance": in_jax(optax.cosine_distance, X, Y),
    "optax.sigmoid_focal_loss": in_jax(optax.sigmoid_focal_loss, X, UNIT[::-1]),
    "optax.projections.projection_simplex": in_jax(optax.projections.projection_simplex, ROW),

    "linen.MultiHeadDotProductAttention": in_linen(linen.MultiHeadDotProductAttention(2, dropout_rate=0.2,
                                                                                      deterministic=False), SEQUENCE),
    "linen.LayerNorm": in_linen(linen.LayerNorm(), SEQUENCE),
    "linen.BatchNorm": in_linen(linen.BatchNorm(use_running_average=False), SEQUENCE, mutable=["batch_stats"]),
    "linen.GroupNorm": in_linen(linen.GroupNorm(2), SEQUENCE),
    "linen.ConvTranspose": in_linen(linen.ConvTranspose(4, (3, 3), 2), IMAGE),
    "linen.Conv": in_linen(linen.Conv(6, (3, 3), padding="CIRCULAR", feature_group_count=3), IMAGE),
    "linen.OptimizedLSTMCell": in_linen(linen.RNN(linen.OptimizedLSTMCell(4)), SEQUENCE),
    "linen.Dense in bfloat16": in_linen(linen.Dense(5, dtype=jnp.bfloat16), X),
    "linen.max_pool": in_jax(linen.max_pool, IMAGE, window_shape=(3, 3), strides=(2, 2)),
    "nnx.MultiHeadAttention": module(lambda: nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs()), SEQUENCE),
    "nnx.RMSNorm": module(lambda: nnx.RMSNorm(8, rngs=rngs()), SEQUENCE),
    "nnx.Embed": module(lambda: nnx.Embed(20, 4, rngs=rngs()), TOKENS),
    "eqx.nn.MLP": module(lambda: eqx.nn.MLP(8, 3, 16, 3, key=KEY), ROW),
    "eqx.nn.MultiheadAttention": module(lambda: eqx.nn.MultiheadAttention(2, 8, key=KEY), X, Y, Y),
    "eqx.nn.RotaryPositionalEmbedding": module(lambda: eqx.nn.RotaryPositionalEmbedding(8), X),

    "tf.nn.gelu": in_tf(tf.nn.gelu, X),
    "tf.nn.moments": in_tf(tf.nn.moments, X, axes=[0]),
    "tf.nn.log_poisson_loss": in_tf(tf.nn.log_poisson_loss, POSITIVE + 1, Y, compute_full_loss=True),
    "tf.nn.weighted_cross_entropy_with_logits": in_tf(
        tf.nn.weighted_cross_entropy_with_logits, UNIT, Y, pos_weight=2.0),
    "tf.nn.dropout": in_tf(tf.nn.dropout, X, rate=0.3),
    "tf.nn.separable_conv2d": in_tf(tf.nn.separable_conv2d, IMAGE, data(3, 3, 3, 2), data(1, 1, 6, 4), strides=[1] * 4,
                                    padding="SAME"),
    "tf.math.cumulative_logsumexp": in_tf(tf.math.cumulative_logsumexp, X),
    "tf.math.lbeta": in_tf(tf.math.lbeta, POSITIVE),
    "tf.math.reduce_prod": in_tf(tf.math.reduce_prod, X, axis=1),
    "tf.math.unsorted_segment_mean": in_tf(tf.math.unsorted_segment_mean, X, LABELS, num_segments=8),
    "tf.math.confusion_matrix": in_tf(tf.math.confusion_matrix, LABELS, LABELS[::-1], num_classes=8, gradients=False),
    "tf.sort": in_tf(tf.sort, X),
    "tf.linalg.eigh": in_tf(tf.linalg.eigh, DEFINITE, gradients=False),
    "tf.linalg.svd": in_tf(tf.linalg.svd, SQUARE, gradients=False),
    "tf.linalg.qr": in_tf(tf.linalg.qr, TALL, gradients=False),
    "tf.linalg.pinv": in_tf(tf.linalg.pinv, TALL),
    "tf.linalg.lstsq": in_tf(tf.linalg.lstsq, TALL, data(7, 2)),
    "tf.linalg.logdet": in_tf(tf.linalg.logdet, DEFINITE),
    "tf.linalg.cholesky_solve": in_tf(
        lambda a, b: tf.linalg.cholesky_solve(tf.linalg.cholesky(a), b), DEFINITE, SQUARE),
    "tf.linalg.expm": in_tf(tf.linalg.expm, SQUARE / 3, gradients=False),
    "tf.linalg.normalize": in_tf(tf.linalg.normalize, X, axis=1),
    "tf.linalg.matrix_rank": in_tf(tf.linalg.matrix_rank, TALL, gradients=False),
    "tf.linalg.LinearOperatorToeplitz": in_tf(lambda c, x: tf.linalg.LinearOperatorToeplitz(c, c).matvec(x), ROW, X),
    "tf.signal.stft": in_tf(tf.signal.stft, SIGNAL, frame_length=16, frame_step=8),
    "tf.signal.dct": in_tf(tf.signal.dct, X),
    "tf.signal.mdct": in_tf(tf.signal.mdct, SIGNAL, frame_length=16),
    "tf.signal.mfccs_from_log_mel_spectrograms": in_tf(tf.signal.mfccs_from_log_mel_spectrograms, X),
    "tf.signal.overlap_and_add": in_tf(tf.signal.overlap_and_add, SEQUENCE, frame_step=3),
    "tf.signal.linear_to_mel_weight_matrix": in_tf(lambda x: x @ tf.signal.linear_to_mel_weight_matrix(5, 64), SIGNAL),
    "tf.image.adjust_contrast": in_tf(tf.image.adjust_contrast, IMAGE, contrast_factor=1.5, gradients=False),
    "tf.image.adjust_hue": in_tf(tf.image.adjust_hue, IMAGE, delta=0.2, gradients=False),
    "tf.image.adjust_gamma": in_tf(tf.image.adjust_gamma, IMAGE, gamma=0.7),
    "tf.image.ssim": in_tf(tf.image.ssim, IMAGE, IMAGE * 0.8 + IMAGE[::-1] * 0.2, max_val=1.0),
    "tf.image.psnr": in_tf(tf.image.psnr, IMAGE, IMAGE[::-1], max_val=1.0),
    "tf.image.sobel_edges": in_tf(tf.image.sobel_edges, IMAGE),
    "tf.image.resize": in_tf(tf.image.resize, IMAGE, size=(7, 17)),
    "tf.image.rgb_to_yuv": in_tf(tf.image.rgb_to_yuv, IMAGE),
    "tf.image.per_image_standardization": in_tf(tf.image.per_image_standardization, IMAGE),
    "tf.image.total_variation": in_tf(tf.image.total_variation, IMAGE),

    "keras.losses.categorical_crossentropy": in_tf(
        keras.losses.categorical_crossentropy, PROBABILITIES[::-1], PROBABILITIES),
    "keras.losses.binary_focal_crossentropy": in_tf(keras.losses.binary_focal_crossentropy, UNIT[::-1], UNIT),
    "keras.losses.log_cosh": in_tf(keras.losses.log_cosh, X, Y),
    "keras.losses.huber": in_tf(keras.losses.huber, X, Y),
    "keras.LSTM": layer(lambda: layers.LSTM(4, return_sequences=True), SEQUENCE),
    "keras.GRU": layer(lambda: layers.GRU(4), SEQUENCE, mask=TOKENS > 1),
    "keras.Bidirectional": layer(lambda: layers.Bidirectional(layers.SimpleRNN(4)), SEQUENCE),
    "keras.ConvLSTM1D": layer(lambda: layers.ConvLSTM1D(2, 3), IMAGE[:, :3]),
    "keras.MultiHeadAttention": layer(lambda: layers.MultiHeadAttention(2, 4, dropout=0.1), SEQUENCE, SEQUENCE[::-1],
                                      use_causal_mask=True, training=True),
    "keras.GroupQueryAttention": layer(lambda: layers.GroupQueryAttention(4, 4, 2), SEQUENCE, SEQUENCE[::-1]),
    "keras.AdditiveAttention": layer(layers.AdditiveAttention, [SEQUENCE, SEQUENCE[::-1]]),
    "keras.BatchNormalization": layer(layers.BatchNormalization, IMAGE, training=True),
    "keras.LayerNormalization": layer(layers.LayerNormalization, SEQUENCE),
    "keras.GroupNormalization": layer(lambda: layers.GroupNormalization(2), SEQUENCE),
    "keras.SpectralNormalization": layer(lambda: layers.SpectralNormalization(layers.Dense(4)), X),
    "keras.Conv2DTranspose": layer(lambda: layers.Conv2DTranspose(4, 3, 2), IMAGE),
    "keras.SeparableConv2D": layer(lambda: layers.SeparableConv2D(4, 3, dilation_rate=2), IMAGE),
    "keras.AveragePooling2D": layer(lambda: layers.AveragePooling2D(3, 2, "same"), IMAGE),
    "keras.UpSampling2D": layer(lambda: layers.UpSampling2D(interpolation="bilinear"), IMAGE),
    "keras.Embedding": layer(lambda: layers.Embedding(20, 4), TOKENS),
    "keras.PReLU": layer(layers.PReLU, X),
    "keras.GaussianNoise": layer(lambda: layers.GaussianNoise(0.1), X, training=True),
    "keras.AlphaDropout": layer(lambda: layers.AlphaDropout(0.2), X, training=True),
    "keras.Adam step": keras_step("adam", lambda: layers.Dense(8, "gelu"), lambda: layers.Dropout(0.2)),
    "keras.AdamW step": keras_step("adamw", lambda: layers.Embedding(20, 4), lambda: layers.LSTM(4), x=TOKENS),
    "keras.RMSprop step": keras_step("rmsprop", lambda: layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D,
                                     layers.Flatten, x=IMAGE),
    "keras.SGD step": keras_step("sgd", lambda: layers.Dense(8), layers.BatchNormalization),
    "keras.Nadam step": keras_step("nadam"),
    "keras.Adafactor step": keras_step("adafactor"),
    "keras.Adam step in mixed_float16": keras_step("adam", policy="mixed_float16"),
    "keras.SGD step in mixed_bfloat16": keras_step("sgd", policy="mixed_bfloat16"),
    "keras.Ftrl step": keras_step("ftrl"),
    "keras.applications.MobileNet": application(keras.applications.MobileNet, alpha=0.25),
    "keras.applications.MobileNetV3Small": application(keras.applications.MobileNetV3Small, alpha=0.5),
    "keras.applications.MobileNetV2": application(keras.applications.MobileNetV2, alpha=0.35),
}
# fmt: on

HELD_OUT = list(FUNCTIONS)[2::3]
