"""One step of Adam on a softmax classifier: the loss, its gradient and the update, compiled together."""

import pytest

import jitconform as jc

from ..frameworks import jax, jnp, needs_tensorflow, tf

pytestmark = [pytest.mark.jit_depth("default"), pytest.mark.jit_depth("full", dtypes=("float16", "float64"))]

BATCH, FEATURES, CLASSES = 16, 8, 5
RATE, BETA1, BETA2, EPSILON, STEP = 0.05, 0.9, 0.99, 1e-4, 10

STATE = {
    "weights": jc.floats(FEATURES, CLASSES, scale=0.3),
    "mean": jc.floats(FEATURES, CLASSES, scale=0.1),
    "variance": jc.floats(FEATURES, CLASSES, low=0.001, high=0.02),
}
ARGS = (STATE, jc.floats(BATCH, FEATURES), jc.integers(BATCH, high=CLASSES))


def updated(state, gradient, sqrt):
    mean = BETA1 * state["mean"] + (1 - BETA1) * gradient
    variance = BETA2 * state["variance"] + (1 - BETA2) * gradient * gradient
    step = RATE * (mean / (1 - BETA1**STEP)) / (sqrt(variance / (1 - BETA2**STEP)) + EPSILON)
    return {"weights": state["weights"] - step, "mean": mean, "variance": variance}


@jc.case(args=ARGS)
def written_once(xp, state, x, labels):
    logits = x @ state["weights"]
    log_probabilities = logits - xp.log(xp.sum(xp.exp(logits), axis=1, keepdims=True))
    targets = xp.astype(labels[:, None] == xp.arange(CLASSES), x.dtype)
    gradient = x.T @ (xp.exp(log_probabilities) - targets) / BATCH
    return -xp.sum(targets * log_probabilities) / BATCH, updated(state, gradient, xp.sqrt)


def tf_step(state, x, labels):
    with tf.GradientTape() as tape:
        tape.watch(state["weights"])
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x @ state["weights"]))
    return loss, updated(state, tape.gradient(loss, state["weights"]), tf.sqrt)


def jax_step(state, x, labels):
    def loss_at(weights):
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ weights), labels[:, None], 1).mean()

    loss, gradient = jax.value_and_grad(loss_at)(state["weights"])
    return loss, updated(state, gradient, jnp.sqrt)


ported = pytest.param(
    jc.case(tf=tf_step, jax=jax_step, args=ARGS, checks=("values", "gradients")), marks=needs_tensorflow
)
