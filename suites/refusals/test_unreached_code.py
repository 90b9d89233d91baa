"""An op that cannot compile, where no run would reach it."""

import numpy as np

import jitconform as jc

from ..frameworks import jnp, lax, tf
from ..uncompilable import REFUSED, jax_double, tf_double

X = np.array([1.0, 2.0, -3.0], np.float32)

a_dead_op_is_pruned = jc.case(
    tf=lambda x: (tf_double(x), -x)[1],
    jax=lambda x: (jax_double(x), -x)[1],
    reference=np.negative,
    args=(X,),
    checks="values",
)

dead_code_must_still_trace = jc.case(
    jax=lambda x: (jnp.nonzero(x), -x)[1],
    args=(X,),
    expect=jc.refused("ConcretizationTypeError", phase="trace", match="nonzero"),
)

an_untaken_branch_is_refused = jc.case(
    tf=lambda x, take: tf.cond(take, lambda: tf_double(x), lambda: x),
    jax=lambda x, take: lax.cond(take, jax_double, jnp.positive, x),
    args=(X, np.array(False)),
    expect=REFUSED,
)

a_branch_that_python_skips_is_never_seen = jc.case(
    tf=lambda x, take: tf_double(x) if take else -x,
    jax=lambda x, take: jax_double(x) if take else -x,
    reference=lambda x, take: -x,
    args=(X, False),
    allow="static-value",
    checks="values",
)
