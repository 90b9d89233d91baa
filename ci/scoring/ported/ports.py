"""The models of `originals`, as someone might write them in Flax and JAX."""

import jax
import jax.numpy as jnp
from flax import linen as nn


def apply(module, w, layer, x, **names):
    names = names or {"kernel": "kernel", "bias": "bias"}
    return module.apply({"params": {own: w[f"{layer}/{theirs}"] for own, theirs in names.items()}}, x)


def attention(w, x):
    batch, length, _ = x.shape
    fused = jnp.concatenate([w[f"{name}/kernel"].reshape(16, 16) for name in ("query", "key", "value")], 1)
    biases = jnp.concatenate([w[f"{name}/bias"].ravel() for name in ("query", "key", "value")])
    projected = x @ fused + biases
    q, k, v = jnp.split(projected, 3, -1)
    q, k, v = (each.reshape(batch, length, 2, 8).transpose(0, 2, 1, 3) for each in (q, k, v))
    scores = q @ k.mT / 8**0.5
    scores = jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)
    shares = nn.softmax(scores, -1)
    mixed = shares @ v
    mixed = mixed.transpose(0, 2, 1, 3).reshape(batch, length, 16)
    return mixed @ w["attention_output/kernel"].reshape(16, 16) + w["attention_output/bias"]


def encoder(w, x):
    normed = apply(nn.LayerNorm(1e-5), w, "first_norm", x, scale="gamma", bias="beta")
    x = x + attention(w, normed)
    mean = x.mean(-1, keepdims=True)
    variance = x.var(-1, keepdims=True)
    normed = (x - mean) * jax.lax.rsqrt(variance + 1e-3) * w["second_norm/gamma"] + w["second_norm/beta"]
    hidden = apply(nn.Dense(32), w, "up", normed)
    hidden = nn.gelu(hidden, approximate=False)
    x = x + apply(nn.Dense(16), w, "down", hidden)
    pooled = x.mean(1)
    logits = apply(nn.Dense(5), w, "head", pooled)
    return nn.softmax(logits)


def convnet(w, x):
    x = x / 127.5 - 1
    x = apply(nn.Conv(4, (3, 3), 2, "SAME"), w, "stem", x)
    statistics = {"mean": w["norm/moving_mean"], "var": w["norm/moving_variance"]}
    variables = {"params": {"scale": w["norm/gamma"], "bias": w["norm/beta"]}, "batch_stats": statistics}
    x = nn.BatchNorm(use_running_average=True, epsilon=1e-3).apply(variables, x)
    x = nn.leaky_relu(x, 0.3)
    kernel = jnp.asarray(w["depthwise/kernel"]).reshape(3, 3, 1, 4)
    x = nn.Conv(4, (3, 3), feature_group_count=4).apply({"params": {"kernel": kernel, "bias": w["depthwise/bias"]}}, x)
    x = nn.hard_silu(x)
    x = nn.avg_pool(x, (3, 3), (2, 2), "SAME", count_include_pad=False)
    x = x.reshape(len(x), -1)
    return apply(nn.Dense(5), w, "head", x)


def lstm(w, xs):
    def step(carry, given):
        h, c = carry
        z = given + h @ w["lstm_cell/recurrent_kernel"]
        i, f, g, o = jnp.split(z, 4, -1)
        kept = nn.sigmoid(f) * c
        c = kept + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    inputs = xs @ w["lstm_cell/kernel"] + w["lstm_cell/bias"]
    return jax.lax.scan(step, (jnp.zeros((xs.shape[1], 6)),) * 2, inputs)[1]


def gru(w, xs):
    h = jnp.zeros((xs.shape[1], 6))
    for x in xs:
        xz, xr, xh = jnp.split(x @ w["gru_cell/kernel"] + w["gru_cell/bias"][0], 3, -1)
        hz, hr, hh = jnp.split(h @ w["gru_cell/recurrent_kernel"] + w["gru_cell/bias"][1], 3, -1)
        update, reset = nn.sigmoid(xz + hz), nn.sigmoid(xr + hr)
        candidate = jnp.tanh(xh + reset * hh)
        h = update * h + (1 - update) * candidate
    return h


def recurrent(w, x):
    last = gru(w, lstm(w, x.swapaxes(0, 1)))
    scores = apply(nn.Dense(3), w, "head", last)
    return nn.log_softmax(scores)
