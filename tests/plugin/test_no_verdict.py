"""A run that could not look is not green, and a run does no harm to what it looks at."""

import json
import os
import signal
import time

import numpy as np
import pytest

MODELS = """
    import os, time
    import keras, numpy as np

    def small():
        model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2)])
        model.compile("sgd", "mse")
        return model

    def diverged():
        model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2)])
        model.set_weights([np.full_like(each, np.nan) for each in model.get_weights()])
        return model

    def words():
        return keras.Sequential([keras.Input((3,), dtype="int32", name="ids"), keras.layers.Embedding(9, 2)])

    def slow():
        open("loading", "w").close()
        time.sleep(600)
"""
CHECK = "jitconform check {} --jit-framework=jax -k values".format


@pytest.fixture(scope="module")
def models(project):
    made = project({"models.py": MODELS, "own/operator.py": "def neg(x): return {'own': x + 1}"})
    np.savez(made.folder / "labels.npz", x=np.ones((4, 3)), labels=np.ones((5, 7)))
    np.savez(made.folder / "fractions.npz", ids=np.full((2, 3), 0.5))
    np.savez(made.folder / "text.npz", ids=np.full((2, 3), "a"))
    return made


@pytest.mark.parametrize(
    ("arguments", "why"),
    [("models:small --inputs labels.npz", "training step could not be set up"), ("models:diverged", "weights are NaN")],
)
def test_a_model_that_could_not_be_judged(models, arguments, why):
    run = models.run(CHECK(arguments))
    assert run.status == 1 and "NO VERDICT" in run.output and why in run.output


@pytest.mark.parametrize(("file", "why"), [("fractions", "cannot hold its value 0.5"), ("text", "ids takes int32")])
def test_inputs_that_would_become_other_inputs_are_refused(models, file, why):
    assert models.run(CHECK(f"models:words --inputs {file}.npz")).says_only(why)


def test_a_file_that_is_named_like_a_standard_module_is_the_one_that_is_checked(models):
    run = models.run(CHECK("own/operator.py:neg --shape 3 --jit-json=r.json"))
    # The standard library's `neg` would be exact.
    assert run.status == 0 and all(result["resolution"] for result in run.results.values())


def test_a_stop_while_the_model_loads_leaves_no_green_file(models):
    (models.folder / "last.json").write_text('{"status": 0}')
    process = models.start(CHECK("models:slow --jit-json=last.json"))
    while not (models.folder / "loading").exists() and process.poll() is None:
        time.sleep(0.1)
    process.terminate()
    process.communicate(timeout=120)
    assert process.returncode == 2 and json.loads((models.folder / "last.json").read_text())["status"] != 0


def test_a_signal_ends_the_wait_for_a_pipes_reader(project):
    made = project({"test_it.py": "import jitconform as jc\n@jc.behaviour\ndef nothing(backend): pass"}, False)
    os.mkfifo(made.folder / "pipe")
    process = made.start("pytest --jit-json=r.json --jit-html=pipe")
    while not (made.folder / "r.json").exists() and process.poll() is None:
        time.sleep(0.1)
    for _ in range(300):
        if process.poll() is None:
            process.send_signal(signal.SIGTERM)
            time.sleep(0.2)
    process.kill()
    assert "stopped by SIGTERM" in process.communicate()[0]


CUSTOM = """
    from os import system
    import keras

    class Double(keras.layers.Layer):
        def call(self, x):
            return x * 2
"""
SAVE = """
    import zipfile, keras, custom

    keras.Sequential([keras.Input((3,)), custom.Double(), keras.layers.Activation("tanh")]).save("plain.keras")
    with zipfile.ZipFile("plain.keras") as plain, zipfile.ZipFile("calls.keras", "w") as changed:
        for name in plain.namelist():
            changed.writestr(name, plain.read(name).replace(b'"tanh"', b'"system"'))
"""


def test_a_saved_model_may_not_name_what_a_custom_module_only_imports(project):
    made = project({"custom.py": CUSTOM, "save.py": SAVE})
    made.run("python save.py", KERAS_BACKEND="jax")
    run = made.run(CHECK("calls.keras --custom custom.py"))
    assert run.status == 4 and "system" in run.output and "Could not interpret" in run.output


INTERCEPTED = """
    import copy
    import jax, jax.numpy as jnp, tensorflow as tf

    def test_a_function_with_the_name_of_one_of_keras():
        inner = tf.function(lambda x: x + 3, jit_compile=True)

        @tf.function(jit_compile=True)
        def predict_function(x):
            return inner(x) * 2

        predict_function(tf.ones(2))

    def test_a_graph_is_not_changed():
        inner = tf.function(lambda x: x + 4, jit_compile=True)

        @tf.function
        def train_function(x):
            return inner(x)

        assert "PyFunc" not in str(train_function.get_concrete_function(tf.ones(2)).graph.as_graph_def())

    def test_copies_and_repeats():
        copied = copy.deepcopy(jax.jit(lambda x: x * 1234.5))
        for _ in range(3):
            copied(jnp.float32([0.8765432, 2]))

    def test_with_a_callback():
        jax.jit(lambda x: jax.debug.print("{}", x) or x)(jnp.ones(2))
"""


def test_intercept_counts_every_call_changes_no_graph_and_shares_no_value(project):
    made = project({"test_it.py": INTERCEPTED})
    run = made.run("pytest --jit-intercept --jit-json=r.json --jit-html=r.html -W ignore::DeprecationWarning")
    assert (run.status, run.totals, run.document["repeated_calls"]) == (0, "4 passed", 2)
    judged = {name.partition("::")[0] for name, outcome in run.outcomes.items() if outcome == "conforms"}
    assert judged == {"test_a_function_with_the_name_of_one_of_keras", "test_copies_and_repeats"}
    assert not any("0.87654" in (made.folder / name).read_text() for name in ("r.json", "r.html"))

    run = made.run("pytest --jit-intercept -k callback")
    assert run.status == 5 and "No intercepted call was judged" in run.output
