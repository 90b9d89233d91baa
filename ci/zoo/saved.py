"""The models with random weights that are not of Keras 3, and so can only be checked as SavedModels."""

import numpy as np
import tensorflow as tf


def keras2():
    """A text classifier with convolutions. It has no LSTM, since XLA refuses the gradient of a saved one's loop."""
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    layers = tf_keras.layers
    return tf_keras.Sequential(
        [
            tf_keras.Input((None,), dtype="int32", name="token_ids"),
            layers.Embedding(1000, 16, tf_keras.initializers.RandomNormal(stddev=1.0)),
            *(layers.Conv1D(16, 3, padding="same", activation="relu", name=f"conv_{n}") for n in range(2)),
            layers.BatchNormalization(),
            layers.GlobalAveragePooling1D(),
            layers.Dropout(0.2),
            layers.Dense(3, "softmax"),
        ]
    )


class _Block(tf.Module):
    def __init__(self, rng, name):
        super().__init__(name)
        self.kernel = tf.Variable(rng.normal(size=(16, 16)).astype(np.float32) / 4)

    def call(self, x):
        return tf.tanh(x @ self.kernel)


class _Network(tf.Module):
    def __init__(self):
        super().__init__()
        self.blocks = [_Block(np.random.default_rng(n), f"block_{n}") for n in range(3)]

    def call(self, x):
        for block in self.blocks:
            with tf.name_scope(block.name):
                x += block.call(x)
        return x

    @tf.function(input_signature=[tf.TensorSpec((None, 16))])
    def __call__(self, x):
        return self.call(x)


def module():
    return _Network()
