"""Values that an op cannot take. TensorFlow's ops raise on them; JAX's return something, and say what."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import jnp, lax, tf

TABLE = np.array([1.0, 2.0, 4.0], np.float32)
PAST_THE_END = np.array([3], np.int32)
THREE, ZERO = np.array([3], np.int32), np.array([0], np.int32)

# On a GPU, TensorFlow documents zeros in place of the error. For tf.gather it promises none under XLA.
an_index_out_of_range = jc.case(
    tf=lambda x, i: tf.gather_nd(x, i[:, None]),
    jax=lambda x, i: x[i],
    reference=lambda x, i: np.take(x, i, mode="clip"),
    args=(TABLE, PAST_THE_END),
    checks="values",
    expect={"tf": jc.raises("InvalidArgumentError", match="does not index into")},
    devices="cpu",
)

taking_out_of_range_gives_nan = jc.case(
    jax=lambda x, i: jnp.take(x, i),
    reference=lambda x, i: np.append(x, np.nan)[i],
    args=(TABLE, PAST_THE_END),
    allow="ignores-input",
    checks="values",
)

DIVISION_BY_ZERO = jc.raises("InvalidArgumentError", match="Integer division by zero")

an_integer_quotient_by_zero_raises = jc.case(
    tf=lambda a, b: a // b, args=(THREE, ZERO), expect=DIVISION_BY_ZERO, devices="cpu"
)

an_integer_remainder_by_zero_raises = jc.case(
    tf=lambda a, b: a % b, args=(THREE, ZERO), expect=DIVISION_BY_ZERO, devices="cpu"
)

DIVISIONS = {
    "floor_divide": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "div": lambda a, b: lax.div(a, b),
}


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("name", DIVISIONS)
def an_integer_division_by_zero_spares_the_other_elements(backend, name):
    by_zero, by_one = backend.numpy(backend.jit(DIVISIONS[name])(backend.array([3, 3]), backend.array([0, 1])))
    assert by_one == (0 if name == "remainder" else 3)
    backend.observe(str(by_zero))
    backend.differs("XLA leaves the value of an integer division by zero open")
