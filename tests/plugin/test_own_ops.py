"""A user's own op gets the catalogue's inputs, gradients, presentations and sweep."""

import numpy as np
import pytest

import jitconform as jc

OPS = """
    import jax, jax.numpy as jnp, numpy as np
    import jitconform as jc

    def reference(x):
        return np.logaddexp(x, 0)

    @jax.custom_jvp
    def with_a_wrong_slope(x):
        return jax.nn.softplus(x)

    with_a_wrong_slope.defjvps(lambda dx, y, x: dx * jax.nn.sigmoid(x) * 1.001)

    options = {"reference": reference, "ulp": 8, "dtypes": ["bfloat16", "float32"]}
    honest = jc.op(jax=jax.nn.softplus, **options)
    naive = jc.op(jax=lambda x: jnp.log(1 + jnp.exp(x)), **options)
    sloped = jc.op(jax=with_a_wrong_slope, **options)
    hypot = jc.op(jax=jnp.hypot, reference=np.hypot, ulp=4, domain=[(1e-3, 1e3)] * 2, dtypes="float32")
"""


@pytest.fixture(scope="module")
def made(project):
    return project({"test_ops.py": OPS})


def test_the_honest_ones_pass_and_each_fault_shows_in_its_own_check(made):
    run = made.run("pytest --jit-dtype=float32 --jit-json=r.json")
    failed = {(r["case"], r["check"]) for r in run.results.values() if r["outcome"] not in ("conforms", "differs")}
    assert failed == {("naive", "values"), ("naive", "gradients"), ("sloped", "gradients")}
    variants = {result.get("variant") for result in run.results.values() if result["case"] == "hypot"}
    assert {None, "reverse", "constant"} <= variants


@pytest.mark.parametrize(("name", "status"), [("honest", 0), ("naive", 1)])
def test_sweep_takes_it_by_its_file_and_name(made, name, status):
    run = made.run(f"jitconform sweep test_ops.py:{name} --dtype=bfloat16")
    assert run.status == status and (made.folder / f"sweep-{name}-bfloat16.svg").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jax": None}, "must be functions"),
        ({"ulp": 0}, "from 0.5 up"),
        ({"reference": lambda: 1}, "1 to 3 arrays"),
        ({"domain": (1, 0)}, "domain= takes"),
        ({"dtypes": "int32"}, "unknown dtype"),
    ],
)
def test_a_malformed_op_is_refused(options, message):
    with pytest.raises(jc.CaseError, match=message):
        jc.op(**{"jax": abs, "reference": np.abs, "ulp": 1} | options)
