"""What JAX's two automatic checkers notice: public `checkify`, and the private checks inside `jax.numpy`."""

import re

import numpy as np
import pytest

import jitconform as jc

from .. import private
from ..frameworks import checkify, jax, jnp, lax

pytestmark = pytest.mark.jit_depth("default")

X = np.array([-1.0, 0.0, 2.0], np.float32)


def found_by_checkify(function):
    return jax.jit(checkify.checkify(function, checkify.all_checks))(X)[0].get()


def found_by_jax_numpy(function):
    with private.error_checking_behavior(all="raise"):
        jax.jit(lambda x: function(x))(X)
    try:
        private.error_check().raise_if_error()
    except ValueError as error:
        return str(error)
    return None


CHECKERS = {"checkify": found_by_checkify, "jax_numpy": found_by_jax_numpy}
each_checker = pytest.mark.parametrize("checker", CHECKERS)

NAN, DIVISION, INDEX = "nan", "division by zero", "out.of.bounds"

FAULTS = {
    "nan": (lambda x: jnp.log(x), NAN),
    "unused_nan": (lambda x: (jnp.log(x), x)[1], NAN),
    "masked_nan": (lambda x: jnp.where(x > 0, jnp.log(x), 0), NAN),
    "division_by_zero": (lambda x: 1 / x, DIVISION),
    "array_index": (lambda x: x[jnp.array([1, 3])], INDEX),
    "scalar_index": (lambda x: x[x.argmax() + 1], INDEX),
    "take": (lambda x: jnp.take(x, jnp.array([1, 3])), INDEX),
    "scatter": (lambda x: x.at[jnp.array([1, 3])].set(0), INDEX),
}

SOUND = {
    "arithmetic": lambda x: jnp.log(x + 2) / (x + 2),
    "index_in_two_dimensions": lambda x: jnp.zeros((2, 9))[jnp.array([0]), jnp.array([6])],
    "nonzero": lambda x: jnp.nonzero(x[::2] > 0, size=1),
    # Neither promises to look for infinities.
    "overflow": lambda x: jnp.exp(100 * x),
}


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("fault", FAULTS)
@each_checker
def a_fault_is_found(backend, checker, fault):
    function, message = FAULTS[fault]
    found = CHECKERS[checker](function)
    backend.observe("raised" if found else "dropped")
    assert found, "the check is dropped"
    assert re.search(message, found, re.IGNORECASE)


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("code", SOUND)
@each_checker
def sound_code_raises_nothing(backend, checker, code):
    found = CHECKERS[checker](SOUND[code])
    backend.observe("invented" if found else "silent")
    assert not found, f"an error is invented: {found}"


@jc.behaviour(frameworks=["jax"])
def only_checkify_looks_below_jax_numpy(backend):
    assert "nan" in found_by_checkify(lax.log)
    assert found_by_jax_numpy(lax.log) is None


@pytest.fixture
def no_cached_traces():
    """A cached trace of a `jax.numpy` function holds the error state of the scope that it was made in."""
    jax.clear_caches()
    yield
    jax.clear_caches()


@jc.behaviour(frameworks=["jax"])
@pytest.mark.usefixtures("no_cached_traces")
@pytest.mark.parametrize("caches", ["kept", "cleared"])
def a_fault_is_found_in_a_second_scope(backend, caches):
    with private.error_check().error_checking_context():
        assert found_by_jax_numpy(jnp.log)
    if caches == "cleared":
        jax.clear_caches()
    with private.error_check().error_checking_context():
        assert found_by_jax_numpy(jnp.log), "the error went to the earlier scope"
