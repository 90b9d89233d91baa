"""Keras 3 models with random weights: the recommenders, and a small stand-in for each pretrained kind.

Each is built under the global dtype policy.
"""

import keras
from keras import layers, ops

from . import layers as custom

_WIDTH, _WORDS = 8, 5000
"""With so many words, ids drawn at random seldom repeat, and seldom include the last."""


def convnet():
    image = keras.Input((8, 8, 3), name="image")
    x = skip = layers.Conv2D(_WIDTH, 3, strides=2, activation="relu", name="conv_0")(image)
    x = layers.BatchNormalization()(layers.Conv2D(_WIDTH, 3, padding="same", name="conv_1")(x))
    x = layers.GlobalAveragePooling2D()(layers.MaxPooling2D()(layers.ReLU()(x + skip)))
    return keras.Model(image, layers.Dense(4)(x))


def encoder():
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ("token_ids", "padding_mask")}
    x = _embedded(inputs["token_ids"], _WORDS)
    x = _block("block_0", x, x, attention_mask=ops.cast(ops.expand_dims(inputs["padding_mask"], 1), "bool"))
    return keras.Model(inputs, {"pooled_output": layers.Dense(_WIDTH, "tanh")(x[:, 0])})


def encoder_decoder():
    sound, ids = keras.Input((None, 4), name="sound"), keras.Input((None,), dtype="int32", name="token_ids")
    heard = layers.Conv1D(_WIDTH, 3, padding="same")(sound)
    x = _block("decoder", _embedded(ids, 50), heard + _mlp("encoder")(heard))
    return keras.Model({"sound": sound, "token_ids": ids}, x)


def generator():
    return custom.generator(custom.SmallDecoder(name="decoder"), (1, 1, custom.SmallDecoder.WIDTH), steps=3)


def recommender():
    """The part that comes after the lookups, which is what can be compiled."""
    user, history = keras.Input((), dtype="int32", name="user"), keras.Input((None,), dtype="int32", name="token_ids")
    age = keras.Input((1,), name="age")
    return keras.Model({"user": user, "token_ids": history, "age": age}, _score(user, history, age))


def recommender_of_strings():
    user, history = keras.Input((), dtype="string", name="user"), keras.Input((None,), dtype="string", name="titles")
    age, titles = keras.Input((1,), name="age"), layers.StringLookup(vocabulary=[f"film {n}" for n in range(99)])
    score = _score(layers.Hashing(1000)(user), titles(history), age)
    return keras.Model({"user": user, "titles": history, "age": age}, score)


def _score(user, history, age):
    taste = layers.GlobalAveragePooling1D()(_embedded(history, _WORDS))
    age = layers.Normalization(mean=0.5, variance=2.0)(age)
    x = layers.Concatenate()([layers.Embedding(1000, _WIDTH, "he_normal", name="user_embedding")(user), taste, age])
    for n, width in enumerate((32, 16)):
        x = layers.Dense(width, "relu", name=f"tower_{n}")(x)
    return layers.Dense(1, "sigmoid")(x)


def _embedded(ids, words):
    return layers.Embedding(words, _WIDTH, keras.initializers.RandomNormal(stddev=1.0), name="token_embedding")(ids)


def _block(name, x, context, **masks):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, context, **masks))
    return x + _mlp(name)(x)


def _mlp(name):
    return keras.Sequential([layers.Dense(16, "gelu", name="up"), layers.Dense(_WIDTH, name="down")], name=name)
