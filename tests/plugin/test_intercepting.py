"""`--jit-intercept`, on tests that know nothing of jitconform."""

import pytest

from jitconform import cli

JAX_TESTS = """
    import chex, equinox as eqx, jax, jax.numpy as jnp, numpy as np, pytest
    from flax import nnx

    X, traces, recorded = np.float32([-2, 3]), [], []

    @jax.jit
    def honest(x):
        traces.append(x.shape)
        return jnp.log(1 + x**2)

    def test_honest():
        for x in (X, X, np.float32([1, 2, 3])):
            np.testing.assert_allclose(honest(x), np.log(1 + x**2), 1e-6)

    def test_again():
        honest(X)
        assert len(traces) == len(set(traces))

    def test_passes_over_a_miscompile():
        def masked_root(x, n):
            return jnp.sqrt(x) * (x * n > 1)

        assert jax.jit(masked_root)(X, np.float32(3))[1] > 0

    def test_under_a_trace():
        jax.grad(jax.jit(jnp.sin))(1.0)

    def test_raises():
        with pytest.raises(TypeError):
            jax.jit(jnp.dot)(X, jnp.ones(3))

    def test_side_effect():
        def noisy(x):
            jax.debug.callback(recorded.append, x)

        jax.jit(noisy)(X)
        jax.effects_barrier()

    def test_the_side_effect_happened_once():
        assert len(recorded) <= 1

    def test_donation():
        x = jnp.ones(4)
        assert jax.jit(jnp.cos, donate_argnums=0)(x).shape == (4,) and x.is_deleted()

    def test_nnx():
        @nnx.jit
        def step(norm, x):
            return norm(x)

        norm = nnx.BatchNorm(2, momentum=0.5, rngs=nnx.Rngs(0))
        step(norm, X[None])
        assert norm.mean[...].tolist() == [-1, 1.5]

    def test_equinox():
        @eqx.filter_jit
        def apply(layer, x):
            return layer(x)

        apply(eqx.nn.Linear(2, 3, key=jax.random.key(0)), X)

    class TestChex(chex.TestCase):
        @chex.variants(with_jit=True, without_jit=True)
        def test_variants(self):
            self.variant(jnp.tanh)(X)

    def test_many():
        for size in range(4):
            jax.jit(jnp.exp)(jnp.ones(size + 1))

    def test_large():
        jax.jit(jnp.sqrt)(jnp.ones(400_000))
"""
TF_TESTS = """
    import keras, numpy as np, pytest, tensorflow as tf

    def test_state():
        total = tf.Variable(1.0)

        @tf.function(jit_compile=True)
        def add(x):
            return total.assign_add(x)

        assert [add(tf.constant(x)) for x in (2.0, 4.0)] == [3, 7]
        test_state.total = total

    def test_the_state_is_as_it_was_left():
        assert test_state.total == 7

    def test_passes_over_a_miscompile():
        @tf.function(jit_compile=True)
        def largest(x):
            return tf.reduce_max(x)

        largest(tf.constant([1, np.nan, 2]))

    def test_raises():
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.function(tf.strings.as_string, jit_compile=True)(tf.ones(2))

    def test_keras():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
        model.compile(keras.optimizers.SGD(0.25), "mse", jit_compile=True)
        model.fit(np.ones((4, 2)), np.zeros(4), verbose=0)
        assert model.predict(np.ones((1, 2)), verbose=0) == -1

    def test_plain():
        @tf.function
        def survives(x):
            return x * weight

        @tf.function
        def does_not(x):
            return tf.image.resize(x, (3, 3), "bicubic")

        weight = tf.Variable(2.0)
        survives(tf.ones(2)), does_not(tf.ones((2, 2, 1)))
        weight = None
"""
OPTIONS = "--jit-intercept --jit-intercept-calls=3 --jit-intercept-size=300000 --jit-json=r.json"
FAULT = "test_passes_over_a_miscompile::masked_root[values-jax-cpu-float32-intercepted]"


def by_test(run):
    found = {}
    for name, result in run.results.items():
        is_left_out = result["outcome"] == "skipped"
        found.setdefault(name.split("::")[-2], []).append(result["message"] if is_left_out else result["outcome"])
    return found


@pytest.fixture(scope="module")
def jax_project(project):
    return project({"test_jax.py": JAX_TESTS})


@pytest.fixture(scope="module")
def jax_run(jax_project):
    run = jax_project.run(f"pytest {OPTIONS}")
    (jax_project.folder / "r.json").rename(jax_project.folder / "first.json")
    return run


def test_each_function_and_signature_is_judged_once_and_the_rest_is_counted(jax_run):
    assert by_test(jax_run) == {
        "test_honest": ["conforms", "conforms"],
        "test_passes_over_a_miscompile": ["diverges"],
        "test_under_a_trace": ["it was called under another trace"],
        "test_raises": ["it raised"],
        "test_side_effect": ["it has a callback or another effect, which must not happen twice"],
        "test_donation": ["conforms"],
        "test_nnx": ["conforms"],
        "test_equinox": ["conforms"],
        "test_variants__with_jit": ["conforms"],
        "test_many": ["conforms"] * 3 + ["it is past --jit-intercept-calls"],
        "test_large": ["it is past --jit-intercept-size"],
    }
    assert "1 left out: it raised" in jax_run.output


def test_a_divergence_fails_the_run_and_no_test(jax_run):
    assert (jax_run.status, jax_run.document["status"]) == (1, 1)
    assert jax_run.totals.startswith("14 passed")
    assert jax_run.results[FAULT]["explained_by"][0]["place"]["line"] == 22
    assert "rerun: pytest test_jax.py::test_passes_over_a_miscompile --jit-intercept" in jax_run.output


def test_a_drafted_entry_covers_it_and_workers_give_the_same_results(jax_project, jax_run, capsys):
    draft = jax_project.run("jitconform ledger first.json").output.partition("Drafts:")[0]
    jax_project.write("known.toml", draft.replace('reason = ""', 'reason = "The NaN is lost."'))
    run = jax_project.run(f"pytest -n2 {OPTIONS} --jit-ledger=known.toml")
    assert (run.status, run.outcomes) == (0, jax_run.outcomes)
    assert run.results[FAULT]["known"]
    assert cli.main(["diff", *(str(jax_project.folder / name) for name in ("first.json", "r.json"))]) == 0


def test_explain_runs_the_test_again_and_shrinks_the_call(jax_project):
    run = jax_project.run(f"jitconform explain 'jax::{FAULT}' --seconds=20")
    (script,) = jax_project.folder.glob("explained/*/*.py")
    assert run.status == 0 and "test_jax.py:22" in run.output
    assert "jitconform" not in script.read_text().partition("import")[2]


def test_tensorflow_and_keras_and_the_plain_functions(project):
    run = project({"test_tf.py": TF_TESTS}).run(
        "pytest --jit-intercept-all --jit-json=r.json", KERAS_BACKEND="tensorflow"
    )
    assert run.totals.startswith("6 passed")
    assert by_test(run) == {
        "test_state": ["conforms"],
        "test_passes_over_a_miscompile": ["diverges"],
        "test_raises": ["it raised"],
        "test_keras": ["conforms", "conforms"],
        "test_plain": ["unsupported", "conforms"],
    }
    assert "ResizeBicubic (float32) at test_tf.py:41" in run.output


def test_a_run_with_nothing_to_intercept_says_so_and_a_bad_budget_is_refused(project):
    made = project({"test_it.py": "def test_it(): pass"})
    run = made.run("pytest --jit-intercept")
    assert run.status == 5 and "nothing was intercepted" in run.output
    assert made.run("pytest --jit-intercept --jit-intercept-calls=0").says_only("takes a positive integer")
