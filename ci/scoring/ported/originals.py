"""Keras models with random weights, and their inputs."""

import keras
import numpy as np
from keras import layers


def _randomised(model, *args):
    """Biases and scales start at 0 and 1, which would hide a port that forgets them."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        value = np.asarray(weight) + 0.2 * rng.standard_normal(weight.shape)
        weight.assign(np.abs(value) if "variance" in weight.name else value)
    weights = {"/".join(weight.path.split("/")[-2:]): np.asarray(weight) for weight in model.weights}
    return model, weights, args


def _normal(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def encoder():
    given = keras.Input((6, 16))
    normed = layers.LayerNormalization(epsilon=1e-5, name="first_norm")(given)
    x = given + layers.MultiHeadAttention(2, 8, name="attention")(normed, normed, use_causal_mask=True)
    hidden = layers.Dense(32, "gelu", name="up")(layers.LayerNormalization(name="second_norm")(x))
    x = x + layers.Dense(16, name="down")(hidden)
    pooled = layers.GlobalAveragePooling1D(name="pool")(x)
    return _randomised(keras.Model(given, layers.Dense(5, "softmax", name="head")(pooled)), _normal(3, 6, 16))


def convnet():
    stack = [
        keras.Input((12, 12, 3)),
        layers.Rescaling(1 / 127.5, -1),
        layers.Conv2D(4, 3, 2, "same", name="stem"),
        layers.BatchNormalization(name="norm"),
        layers.LeakyReLU(0.3),
        layers.DepthwiseConv2D(3, padding="same", name="depthwise"),
        layers.Activation("hard_silu"),
        layers.AveragePooling2D(3, 2, "same"),
        layers.Flatten(),
        layers.Dense(5, name="head"),
    ]
    return _randomised(keras.Sequential(stack), 127 + 50 * _normal(2, 12, 12, 3))


def recurrent():
    stack = [
        keras.Input((5, 4)),
        layers.LSTM(6, return_sequences=True),
        layers.GRU(6),
        layers.Dense(3, "log_softmax", name="head"),
    ]
    return _randomised(keras.Sequential(stack), _normal(3, 5, 4))
