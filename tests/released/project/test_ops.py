"""The suite `ops`, which is the one that a ledger's table of unsupported ops covers."""

import jitconform as jc

ops = jc.catalogue("bitwise")

branching = jc.case(
    jax=lambda x: x if x > 0 else -x, args=(jc.floats(),), dtypes=["float16", "float32"], checks="values"
)
branching_too = jc.case(
    jax=lambda x: x if x > 0 else -x, args=(jc.floats(),), dtypes="float32", checks=["compiled", "values"]
)
