"""The ways to check a value inside a compiled function. Each one here objects to an element that is -1."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import jitconform as jc

from .. import private
from ..frameworks import checkify, jnp, tf

MESSAGE = "negative input"


@dataclass(frozen=True)
class Mechanism:
    check: Callable
    """Takes an array, and returns one of the same shape and dtype."""
    alarm: str
    """A regular expression for `Class: message`, when the check fires."""
    watched: Callable = lambda function: function
    """Wraps an outermost function so that calling it raises what its checks found."""
    fresh_state: Callable = nullcontext
    """A scope that starts with no error pending and leaves none."""


def _followed_by(raise_if_error):
    def watched(function):
        def call(x):
            function(x)
            raise_if_error()

        return call

    return watched


def _checkified(errors):
    return lambda function: lambda x: checkify.checkify(function, getattr(checkify, errors))(x)[0].throw()


def _statement(check):
    """For a check that returns nothing."""
    return lambda x: (check(x), x)[1]


def _isolated():
    from jitconform.runtime import isolated

    return isolated()


SET_ERROR_IF = Mechanism(
    _statement(lambda x: jc.set_error_if(x < 0, MESSAGE)),
    f"RuntimeCheckError: {MESSAGE}",
    _followed_by(lambda: jc.raise_if_error()),
    _isolated,
)

ERROR_CHECK = Mechanism(
    _statement(lambda x: private.error_check().set_error_if(x < 0, MESSAGE)),
    f"JaxValueError: {MESSAGE}",
    _followed_by(lambda: private.error_check().raise_if_error()),
    lambda: private.error_check().error_checking_context(),
)

OF_JAX = {
    "error_check": ERROR_CHECK,
    "checkify_user": Mechanism(
        _statement(lambda x: checkify.check(jnp.all(x >= 0), MESSAGE)),
        f"JaxRuntimeError: {MESSAGE}",
        _checkified("user_checks"),
    ),
    "checkify_nan": Mechanism(
        lambda x: jnp.sqrt(x),
        "JaxRuntimeError: nan generated",
        _checkified("nan_checks"),
    ),
    "checkify_division": Mechanism(
        lambda x: 1 / (x + 1),
        "JaxRuntimeError: division by zero",
        _checkified("div_checks"),
    ),
    "checkify_index": Mechanism(
        lambda x: x * jnp.ones(2)[5 * jnp.any(x < 0)],
        "JaxRuntimeError: out-of-bounds indexing",
        _checkified("index_checks"),
    ),
}


def _none_filtered_out(x):
    flat = tf.reshape(x, [-1])
    return x + tf.stop_gradient(tf.reduce_sum(tf.ensure_shape(flat[flat >= 0], flat.shape)))


OF_TF = {
    "Assert": Mechanism(
        _statement(lambda x: tf.debugging.Assert(tf.reduce_all(x >= 0), [MESSAGE])),
        f"InvalidArgumentError: .*assertion failed: .{MESSAGE}",
    ),
    "assert_greater": Mechanism(
        _statement(lambda x: tf.debugging.assert_greater(x, 0.0, MESSAGE)),
        f"InvalidArgumentError: .*assertion failed: .{MESSAGE}",
    ),
    "check_numerics": Mechanism(
        lambda x: tf.debugging.check_numerics(tf.sqrt(x), MESSAGE),
        f"InvalidArgumentError: .*{MESSAGE} : Tensor had NaN",
    ),
    "ensure_shape": Mechanism(
        _none_filtered_out,
        "InvalidArgumentError: .*is not compatible with expected shape",
    ),
}
