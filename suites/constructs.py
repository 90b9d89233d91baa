"""Control flow and transformations under one name each, so that a behaviour can be written once.

Each is the framework's own public call, and adds nothing to it. Building a function with one imports no framework.
"""

from .frameworks import jax, lax, tf


class TensorFlow:
    @staticmethod
    def cond(pred, if_true, if_false):
        return tf.cond(pred, if_true, if_false)

    @staticmethod
    def while_loop(condition, body, *state):
        return tf.while_loop(condition, body, state)

    @staticmethod
    def scan(step, initial, xs):
        """The last state."""
        return tf.scan(step, xs, initial)[-1]

    @staticmethod
    def grad(function):
        """Of the sum of the result."""

        def gradient(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x)
            return tape.gradient(y, x, unconnected_gradients="zero")

        return gradient

    @staticmethod
    def vjp(function, x, cotangent):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x, cotangent)

    @staticmethod
    def jvp(function, x, tangent):
        with tf.autodiff.ForwardAccumulator(x, tangent) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    @staticmethod
    def checkpoint(function):
        return tf.recompute_grad(function)

    @staticmethod
    def vectorise(function):
        return lambda xs: tf.vectorized_map(function, xs)


class Jax:
    @staticmethod
    def cond(pred, if_true, if_false):
        return lax.cond(pred, if_true, if_false)

    @staticmethod
    def while_loop(condition, body, *state):
        return lax.while_loop(lambda state: condition(*state), lambda state: body(*state), state)

    @staticmethod
    def scan(step, initial, xs):
        return lax.scan(lambda state, x: (step(state, x), None), initial, xs)[0]

    @staticmethod
    def grad(function):
        return lambda x: jax.grad(lambda x: function(x).sum())(x)

    @staticmethod
    def vjp(function, x, cotangent):
        return jax.vjp(function, x)[1](cotangent)[0]

    @staticmethod
    def jvp(function, x, tangent):
        return jax.jvp(function, (x,), (tangent,))[1]

    @staticmethod
    def checkpoint(function):
        return jax.checkpoint(function)

    @staticmethod
    def vectorise(function):
        return lambda xs: jax.vmap(function)(xs)


def of(backend):
    return backend.pick(tf=TensorFlow, jax=Jax)
