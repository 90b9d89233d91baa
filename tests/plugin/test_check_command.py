"""`jitconform check` and `check_backends`, on models as Keras and TensorFlow save them."""

import json
import shlex

import numpy as np
import pytest

import jitconform as jc
from jitconform import cli

LAYERS = """
    import keras

    class Forked(keras.layers.Layer):
        def call(self, x):
            if keras.backend.backend() == "jax":
                return keras.ops.leaky_relu(x, 0.3)
            return keras.ops.leaky_relu(x, 0.2)

    class Bicubic(keras.layers.Layer):
        def call(self, x):
            import tensorflow as tf

            return tf.image.resize(x, (5, 5), "bicubic")
"""
SAVE = """
    import keras, layers, shutil, zipfile
    from keras.layers import Dense, Embedding, Lambda

    text = keras.Sequential([keras.Input((None, 3), name="ids"), Embedding(37, 2), Dense(3, "softmax")])
    text.compile("sgd", "sparse_categorical_crossentropy")
    text.save("text.keras")
    text.export("exported")
    scaled = keras.layers.Normalization()
    scaled.adapt(keras.random.normal((9, 4)))
    noisy = keras.Sequential([keras.Input((4,)), scaled, Dense(8), keras.layers.Dropout(0.5), Dense(2)])
    noisy.compile("sgd", "mse")
    noisy.save("noisy.keras")
    with zipfile.ZipFile("noisy.keras") as packed:
        packed.extractall("unzipped")
    shutil.copy("noisy.keras", "NOISY.KERAS")
    words = keras.Input((1,), dtype="string", name="words")
    keras.Model(words, Embedding(3, 2)(keras.layers.StringLookup(vocabulary=["a", "b"])(words))).save("words.keras")
    keras.Sequential([keras.Input((4,)), Dense(4), layers.Forked(), Dense(2)]).save("forked.keras")
    keras.Sequential([keras.Input((4, 4, 1)), layers.Bicubic()]).save("bicubic.keras")
    keras.Sequential([keras.Input((4,)), Lambda(lambda x: open("ran", "w") and x)]).save("lambda.keras")
    with zipfile.ZipFile("old.keras", "w") as old:
        old.writestr("metadata.json", '{"keras_version": "2.15.0"}')
        old.writestr("config.json", '{"module": "tf_keras.src.engine.functional", "class_name": "Functional"}')
"""
FUNCTIONS = """
    import os
    import jax.numpy as jnp

    def masked_root(x, n):
        return jnp.sqrt(x) * (x * n > 1)

    def greedy(x):
        return jnp.sin(jnp.outer(x, x)).sum()

    def dies():
        os.abort()
"""


@pytest.fixture(scope="module")
def models(project):
    made = project({"layers.py": LAYERS, "save.py": SAVE, "functions.py": FUNCTIONS})
    assert made.run("python save.py", KERAS_BACKEND="tensorflow").status == 0
    (made.folder / "ran").unlink()
    return made


def screen(run):
    return run.output.partition("= jitconform =")[2].splitlines()[1:]


def test_an_honest_model_is_safe_under_both_backends_on_valid_ids(models):
    run = models.run("jitconform check text.keras -n 2 --jit-json=r.json --jit-html=r.html")
    assert run.status == 0 and (models.folder / "r.html").exists()
    checks = ("inference[compiled", "inference[values", "inference[gradients", "training[values")
    cells = {name.partition("-cpu")[0]: outcome for name, outcome in run.outcomes.items()}
    assert cells == {f"{check}-{framework}": "conforms" for check in checks for framework in ("tf", "jax")}
    assert screen(run)[:2] == [
        "text.keras: safe under XLA on these inputs",
        "Inputs: ids float32[?, ?, 3] from 0 to 36",
    ]
    assert len(screen(run)) < 24 and "Known faults of its ops" not in run.output
    assert "If `ids` has an unseen id, TensorFlow raises InvalidArgumentError and XLA gives" in run.output
    assert "\nJudged: all " in run.output and "Distance from exact, in inference: TensorFlow" in run.output
    before, _, after = run.output.partition("\nInference values: safe under XLA")
    assert "inference[values-jax" in before and "gradients" not in before and " left" in before and "training[" in after
    # Only a port has two resolutions.
    assert run.results["training[values-jax-cpu-float32]"]["compiled_resolution"]


def test_backends_that_differ_are_named_at_their_line(models):
    run = models.run("jitconform check forked.keras --custom layers.py -k values-jax --jit-json=r.json")
    (result,) = run.results.values()
    assert (run.status, result["blame"], result["first_difference"]["place"]["line"]) == (1, "port", 7)
    assert screen(run)[0].startswith("forked.keras: NOT SAFE across backends")
    assert "At fault: your layer `forked`, which computes different things" in run.output
    assert "JAX first differs in" in run.output and "the port" not in run.output and "the original" not in run.output
    assert "TensorFlow" in result["first_difference"]["how"]
    rerun = shlex.split(run.output.partition("rerun: ")[2].splitlines()[0])
    assert rerun[2:] == ["forked.keras", "-k", "inference[values-jax-cpu-float32]", "--custom", "layers.py"]


def test_blockers_are_listed_and_a_backend_that_cannot_run_it_is_skipped(models):
    run = models.run("jitconform check bicubic.keras --custom layers -k values --jit-json=r.json")
    assert (run.status, [*run.outcomes.values()]) == (1, ["skipped", "unsupported"])
    assert "ResizeBicubic (float32) at layers.py:14" in "".join(screen(run))
    assert "it calls TensorFlow's own ops" in "".join(screen(run))


def test_it_says_whether_a_model_compiles_for_a_gpu_and_that_nothing_ran(models):
    run = models.run("jitconform check text.keras --jit-compile-for=t4 --jit-framework=tf")
    assert run.status == 0 and screen(run)[0].startswith("text.keras: compiles for the GPU; nothing was executed")


def test_a_saved_model_is_checked_by_its_signature_and_timed_on_request(models):
    run = models.run("jitconform check exported -k values --speed --jit-json=r.json")
    (result,) = run.results.values()
    assert (run.status, result["case"]) == (0, "serving_default") and "from 0 to 36" in run.output
    assert result["speed"]["calls"] >= 5 and "pays after" in run.output


@pytest.mark.parametrize(("sign", "status"), [(1, 0), (-1, 1)])
def test_a_function_is_checked_on_real_inputs(models, sign, status):
    np.savez(models.folder / "real.npz", x=np.float32([2 * sign, 3]), n=np.float32(3))
    run = models.run("jitconform check functions:masked_root --inputs real.npz --jit-framework=jax -k values")
    assert run.status == status and ("NOT SAFE under XLA" in run.output) == bool(status)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("old.keras --jit-framework=jax", "it was saved by Keras 2.15.0. Keras 2 (tf_keras) models are"),
        ("lambda.keras --jit-framework=tf", "pass --unsafe if you trust it"),
        ("forked.keras --jit-framework=jax", "needs the class Forked; pass the module"),
        ("functions:masked_root --jit-framework=jax", "the shape of x is not known"),
        ("functions:dies --jit-framework=jax", "crashed: SIGABRT"),
    ],
)
def test_what_does_not_load_gets_one_line(models, arguments, message):
    run = models.run(f"jitconform check {arguments}")
    assert run.status == 4 and run.says_only(message) and len(run.output.strip().splitlines()) == 1
    assert not (models.folder / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check missing.keras", "does not exist"),
        ("check cut.keras", "is truncated"),
        ("check layers.py", "as layers.py:name"),
        ("check exported/saved_model.pb", "give the SavedModel's folder"),
        ("check exported/variables", "has no saved_model.pb"),
        ("check text.keras --shape 3,a", "a shape is made of"),
        ("check text.keras --range 1,0", "LOW below HIGH"),
        ("check text.keras --inputs layers.py", "cannot be read as an .npz"),
        ("run exported", "try jitconform check exported"),
        ("run text.keras", "try jitconform check text.keras"),
    ],
)
def test_a_mistake_is_refused_before_anything_loads(models, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(models.folder)
    (models.folder / "cut.keras").write_bytes((models.folder / "text.keras").read_bytes()[:2000])
    assert cli.main(arguments.split()) == 4
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_library_gives_both_backends_the_same_weights():
    def build():
        import keras

        scaled, rng = keras.layers.Normalization(), np.random.default_rng()
        scaled.adapt(rng.normal(size=(9, 3)))
        model = keras.Sequential([keras.Input((3,)), scaled, dense := keras.layers.Dense(2)])
        dense.set_weights([rng.normal(size=each.shape) for each in dense.weights])
        # So it is with the position embedding of a Whisper that Keras has loaded.
        dense.bias.trainable = keras.backend.backend() == "jax"
        return model

    report = jc.check_backends(build, inputs=jc.floats(2, 3), checks="values", strict=True)
    assert report.ok and [result.framework for result in report.results] == ["tf", "jax"]
    assert report.results[1].compiled_resolution and not report.known_faults()
    with pytest.raises(jc.CaseError, match="unknown check"):
        jc.check_backends(build, checks="value")


def test_without_keras_one_line_says_what_is_needed(models, monkeypatch, capsys):
    monkeypatch.setattr("jitconform.targets.target.find_spec", lambda name: None)
    assert cli.main(["check", str(models.folder / "text.keras")]) == 4
    assert capsys.readouterr().err.endswith("needs Keras 3, which is not installed: pip install 'keras>=3'\n")


def test_a_saved_model_with_variables_passes_every_check(models):
    run = models.run("jitconform check exported --jit-json=r.json")
    assert run.status == 0 and {result["check"] for result in run.results.values()} >= {"values", "gradients"}


def test_two_runs_give_the_same_bits_from_any_form_of_the_file_and_from_the_cache(models):
    options = "--jit-framework=tf -k training --jit-json=r.json --jit-cache=cache"
    first = models.run(f"jitconform check NOISY.KERAS {options}")
    assert any((models.folder / "cache").rglob("*.zip"))
    again = models.run(f"jitconform check unzipped {options}")
    digests = [[(r["input_digest"], r["accuracy"]) for r in run.results.values()] for run in (first, again)]
    assert first.status == again.status == 0 and digests[0] == digests[1] and digests[0][0][0]
    assert screen(first)[0] == "NOISY.KERAS: safe under XLA on these inputs, in TensorFlow, with the caveats below"
    assert "3 checks that the options left out" in first.output


def test_a_model_of_strings_gets_the_answer_of_tensorflow(models):
    run = models.run("jitconform check words.keras --jit-json=r.json")
    assert run.status == 1 and run.outcomes["inference[values-tf-cpu-string]"] == "unsupported"
    assert "JAX takes no strings" in "".join(screen(run)) and "Traceback" not in run.output


def test_running_out_of_memory_is_no_verdict(models):
    run = models.run("jitconform check functions:greedy --shape 8000 --jit-framework=jax -k values --jit-memory=0.8")
    assert run.status == 1 and "NO VERDICT" in screen(run)[0] and "--jit-memory" in "".join(screen(run))


def test_a_run_that_is_killed_keeps_what_it_has(models):
    process = models.start("jitconform check noisy.keras --jit-framework=jax --jit-json=killed.json")
    next(line for line in process.stdout if line.startswith("Inference values: safe"))
    process.kill()
    process.communicate()
    document = json.loads((models.folder / "killed.json").read_text())
    outcomes = {each["check"]: each["outcome"] for each in document["results"] if each["case"] == "inference"}
    assert document["status"] and outcomes["values"] == "conforms" and document["results"][-1]["outcome"] == "not-run"


def test_plain_tensorflow_is_timed_against_jax(models):
    run = models.run("jitconform check noisy.keras -k 'inference and values' --speed")
    assert run.status == 0 and " in plain TensorFlow and " in run.output
