"""The custom layers of the zoo's generators. This module is their `--custom`."""

import keras
from keras import layers, ops


class Greedy(layers.Layer):
    """Continues each prompt with its likeliest tokens, in a loop with a cache, and gives their log-probabilities.

    Args:
        decoder: It has `call_with_cache`, as keras-hub's causal language models do.
        cache: The numbers of the decoder's layers and heads, and the size of a head.
        steps: How many tokens to add.
    """

    def __init__(self, decoder, cache, steps, **kwargs):
        super().__init__(**kwargs)
        self.decoder, self.cache, self.steps = decoder, tuple(cache), steps

    def build(self, shape):
        if not self.decoder.built:
            self.decoder.build(shape)

    def compute_output_spec(self, prompt):
        shape = (prompt.shape[0], self.steps)
        return {"tokens": keras.KerasTensor(shape, "int32"), "scores": keras.KerasTensor(shape, "float32")}

    def call(self, prompt):
        (batch, length), (depth, *heads) = ops.shape(prompt), self.cache

        def extend(step, ids, start, cache, tokens, scores):
            logits, _, cache = self.decoder.call_with_cache(ids, cache, start)
            chances = ops.log_softmax(ops.cast(logits[:, -1:], "float32"))
            token, is_now = ops.cast(ops.argmax(chances, axis=-1), "int32"), ops.equal(ops.arange(self.steps), step)
            tokens, scores = ops.where(is_now, token, tokens), ops.where(is_now, ops.max(chances, axis=-1), scores)
            return step + 1, token, length + step, cache, tokens, scores

        cache = ops.zeros((batch, depth, 2, length + self.steps, *heads), self.compute_dtype)
        empty = ops.zeros((batch, self.steps), "int32"), ops.zeros((batch, self.steps), "float32")
        first = extend(ops.convert_to_tensor(0, "int32"), prompt, 0, cache, *empty)
        *_, tokens, scores = ops.while_loop(lambda step, *_: step < self.steps, extend, first)
        return {"tokens": tokens, "scores": scores}

    def get_config(self):
        own = {"decoder": keras.saving.serialize_keras_object(self.decoder), "cache": self.cache, "steps": self.steps}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config):
        return cls(**config | {"decoder": keras.saving.deserialize_keras_object(config["decoder"])})


class SmallDecoder(layers.Layer):
    """A language model of one block with one head, which stands in for GPT-2."""

    WORDS, WIDTH = 50, 8

    def build(self, shape):
        self.words = layers.Embedding(self.WORDS, self.WIDTH, "he_normal", name="token_embedding")
        self.project = layers.Dense(3 * self.WIDTH, name="project")
        mlp = [layers.Dense(16, "gelu", name="up"), layers.Dense(self.WIDTH, name="down")]
        self.block, self.head = keras.Sequential(mlp, name="block"), layers.Dense(self.WORDS, name="head")
        for layer in (self.words, self.project, self.block, self.head):
            layer.build((None, None, self.WIDTH))

    def call_with_cache(self, ids, cache, start):
        x = self.words(ids)
        query, key, value = ops.split(self.project(x), 3, axis=-1)
        cache = ops.slice_update(cache, [0, 0, 0, start, 0, 0], ops.stack([key, value], 1)[:, None, :, :, None])
        is_past = ops.arange(ops.shape(cache)[3]) <= start + ops.arange(ops.shape(ids)[1])[:, None]
        scores = ops.where(is_past, ops.einsum("bqd,bkd->bqk", query, cache[:, 0, 0, :, 0]), -1e9)
        x += ops.softmax(scores) @ cache[:, 0, 1, :, 0]
        return self.head(x + self.block(x)), x, cache


def generator(decoder, cache, steps=4):
    prompt = keras.Input((None,), dtype="int32", name="token_ids")
    # It is frozen for serving, since neither framework can differentiate its loop.
    return keras.Model(prompt, Greedy(decoder, cache, steps, name="greedy")(prompt), trainable=False)
