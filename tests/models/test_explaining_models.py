"""`explain` on a model's cells. All but the command's own test judge the cell and run its script in this process."""

import os
import re
import runpy
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import jitconform as jc
from jitconform import cli
from jitconform.checks import pieces
from jitconform.commands.explaining_models import names_a_model
from jitconform.diagnosis.locating import repeated_ids
from jitconform.diagnosis.models import failure as failures
from jitconform.diagnosis.models import pickling
from jitconform.diagnosis.scripts import literals
from jitconform.diagnosis.scripts import script as scripts
from jitconform.model import loading
from jitconform.model.policy import Policy
from jitconform.targets import explaining, serving
from jitconform.targets.jobs import Job
from jitconform.targets.target import Target

LAYERS = """
import os
import keras

def planted():
    return "MENDED" not in os.environ

class Forked(keras.layers.Layer):
    def call(self, x):
        return keras.ops.leaky_relu(x, 0.3 if keras.backend.backend() == "jax" else 0.2)

class Length(keras.layers.Layer):
    def call(self, x):
        return keras.ops.sum(x, 1) / (x.shape[1] or 128) if planted() else keras.ops.mean(x, 1)

class Doubled(keras.layers.Layer):
    def call(self, x):
        return keras.ops.custom_gradient(lambda x: (2 * x, lambda g: (1.95 if planted() else 2) * g))(x)

class Counting(keras.layers.Layer):
    calls = 0

    def call(self, x):
        Counting.calls += planted()
        return x * (1 + 1e-4 * Counting.calls)

def counting():
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(3), Counting(), keras.layers.ReLU()])

def averaging():
    return keras.Sequential([keras.Input((None, 2)), Length()])

def surrogate():
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "tanh"), Doubled()])

def forked():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), Forked()])
    model.compile("sgd", "mse")
    return model
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("models")).joinpath("explained_layers.py").write_text(LAYERS)
    yield folder
    sys.modules.pop("explained_layers", None)
    loading.module_at.cache_clear()


@pytest.fixture
def failed(home, tmp_path, monkeypatch):
    """Judges a cell under TensorFlow as the command's worker does. What a script changes is put back afterwards."""
    monkeypatch.chdir(home)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(keras.optimizers.Optimizer, "apply", keras.optimizers.Optimizer.apply)

    def judge(target, name="inference", check="values"):
        monkeypatch.setattr(serving, "_held", serving._Held())
        job = Job(Target(str(target)), "tf", tmp_path)
        (tmp_path / "model.keras").unlink(missing_ok=True)
        cells = (cell for case in serving.described(job).cases for cell in case.cells(("cpu",)))
        cell = next(cell for cell in cells if (cell.case.name, cell.check) == (name, check))
        return explaining._judged(job, cell, Policy(), tmp_path, False)

    return judge


def run(failure):
    assert not re.search(r"(import|from) jitconform", failure.script.script.text)
    runpy.run_path(str(failure.script.script.saved_as(failure.script.folder / "reproduce.py")))


@pytest.mark.parametrize(
    ("model", "check"), [("averaging", "values"), ("surrogate", "gradients"), ("counting", "values")]
)
def test_a_script_fails_until_the_model_is_mended(failed, model, check):
    """The first fails only in its trace with unknown dimensions, which is not its first call."""
    failure = failed(f"explained_layers:{model}", check=check)
    with pytest.raises(AssertionError):
        run(failure)
    os.environ["MENDED"] = "1"
    run(failure)


def test_frozen_state_is_put_in_its_layer(failed):
    result = failed("explained_layers:counting").result
    (first,) = result.wrong_piece
    assert result.kinds == ("frozen-state",) and first.op == "Counting"
    assert first.place.file.endswith("explained_layers.py") and "counting" in first.place.scope


@pytest.mark.parametrize(("optimizer", "has_the_fault"), [("adam", True), ("rmsprop", True), ("sgd", False)])
def test_an_optimizer_that_squares_repeated_rows_apart_is_named(failed, tmp_path, optimizer, has_the_fault):
    model = keras.Sequential([keras.Input((4,), dtype="int32"), layers.Embedding(9, 2), layers.Flatten()])
    model.compile(optimizer, "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "ids.keras")
    failure = failed(tmp_path / "ids.keras", "training")
    assert failure.result.ok != has_the_fault
    if has_the_fault:
        assert [fault.name for fault in failure.result.explained_by] == [repeated_ids.ENTRY]
        with pytest.raises(AssertionError):
            run(failure)


def test_a_saved_models_refusal_makes_the_call(failed, tmp_path, capsys):
    module = tf.Module()
    module.enlarged = tf.function(lambda x: tf.image.resize(x, (5, 5), "bicubic"), [tf.TensorSpec((1, 4, 4, 1))])
    tf.saved_model.save(module, str(tmp_path / "saved"))
    failure = failed(tmp_path / "saved", "serving_default")
    with pytest.raises(tf.errors.InvalidArgumentError, match="ResizeBicubic"):
        run(failure)
    assert "without XLA it returns" in capsys.readouterr().out


def test_of_a_large_model_only_the_wrong_piece_is_shrunk_and_its_operands_are_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(failures, "_MOST_VALUES", 0)
    monkeypatch.setattr(pieces, "are_needed", lambda trial: True)
    monkeypatch.setattr(literals, "_CARRIED", 16)
    cube = layers.Lambda(lambda x: tf.math.log(x ** tf.round(x / x * 3)))
    model = keras.Sequential([keras.Input((4,)), layers.Dense(9), cube, layers.Dense(2)])
    report = jc.check(tf=model, args=(jc.floats(3, 4),), checks="values", dtypes="float32")
    (piece,) = pickling.failure(report._cells[0], report.results[0], tmp_path, False).reproducers
    assert piece.program.ops.count("matmul") <= 1 and "pow" in piece.program.ops
    script = scripts.write(piece, piece.judge(), "title", False)
    assert script.files
    with pytest.raises(AssertionError):
        runpy.run_path(str(script.saved_as(tmp_path / "reproduce.py")))


def test_a_model_that_was_given_to_check_gets_a_script_that_needs_no_harness(tmp_path):
    class Traced(layers.Layer):
        def call(self, x):
            return x * (1 if tf.executing_eagerly() else 2)

    model = keras.Sequential([keras.Input((3,)), layers.Dense(2), Traced()])
    found = jc.check(tf=model, args=(np.ones((2, 3), np.float32),), checks="values").explain(output=tmp_path)
    assert found.confirmed and b"jitconform." not in (found.folder / "model.pickle").read_bytes()


def test_the_command_shows_a_training_step_that_differs_between_the_backends(home, monkeypatch, capsys):
    monkeypatch.chdir(home)
    assert cli.main(["explain", "explained_layers.py:forked::training[values-jax-cpu-float32]"]) == 0
    assert "The script ran and fails in the same way" in capsys.readouterr().out


def test_an_id_says_whether_it_is_a_models():
    assert all(map(names_a_model, ["a/b.KERAS::inference[values]", "net.py:build::f[values]", "net:build::f[values]"]))
    assert not any(map(names_a_model, ["ops::exp[values]", "test_a.py::TestB::f[a::b:c]", "exp[values]"]))
