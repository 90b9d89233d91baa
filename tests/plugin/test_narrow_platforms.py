"""A platform whose `longdouble` is no wider than float64, such as Apple silicon, simulated."""

import os
import sys

NARROW = """
    import numpy as np, scipy.fft, scipy.linalg, scipy.special

    np.longdouble, np.clongdouble = np.float64, np.complex128
"""
CASES = """
    import jax.numpy as jnp, numpy as np
    import jitconform as jc
    from jitconform.model import dtypes

    assert not dtypes.HAS_EXTENDED
    ops = jc.catalogue()
    planted = jc.op(jax=lambda x: jnp.sin(x) * (1 + 1e-14), reference=np.sin, ulp=4, dtypes="float64")
"""


def test_honest_cells_pass_and_a_fault_of_a_few_dozen_ulp_is_caught(project):
    made = project({"site/sitecustomize.py": NARROW, "test_it.py": CASES})
    options = "--jit-framework=jax --jit-dtype=float64,complex128 --jit-json=r.json"
    path = os.pathsep.join([str(made.folder / "site"), *sys.path])
    run = made.run(f"pytest {options} -k '(cross or reciprocal or gelu or planted) and not entropy'", PYTHONPATH=path)
    failed = {(r["case"], r["outcome"]) for r in run.results.values() if r["outcome"] not in ("conforms", "differs")}
    assert failed == {("planted", "diverges")} and len(run.results) > 5
