"""The page that `jitconform check` writes, in a browser, for real runs on tiny models."""

import os
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

LAYERS = """
import keras

class Traced(keras.layers.Layer):
    def call(self, x):
        return x * (2.0 if hasattr(x, "numpy") else 3.0)

def plain():
    return keras.Sequential([keras.Input((3,), name="x", batch_size=2), keras.layers.Dense(2, name="head")])

def enlarging():
    import tensorflow as tf

    enlarge = keras.layers.Lambda(lambda x: tf.image.resize(x, (5, 5), "bicubic"), name="enlarge")
    return keras.Sequential([keras.Input((4, 4, 1), batch_size=1), enlarge])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, browser):
    """It asks for the browser so that nothing is run where there is none."""
    (made := tmp_path_factory.mktemp("models")).joinpath("layers.py").write_text(LAYERS)
    return made


def started(folder, command):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "200"}
    environment |= {"PYTEST_ADDOPTS": "-p no:hypothesispytest -p no:jaxtyping", "CUDA_VISIBLE_DEVICES": ""}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(shlex.split(command), cwd=folder, env=environment, text=True, **streams)


def finished(folder, command):
    process = started(folder, command)
    output, _ = process.communicate(timeout=600)
    print(output)
    return process.returncode, " ".join(output.split())


def said(page, label):
    return page.locator(f'[data-label="{label}"]').first


def test_a_bug_in_the_users_layer_is_on_the_first_screen_and_its_command_repeats_it(folder, opened):
    mine = runpy.run_path(str(folder / "layers.py"))["Traced"](name="mine")
    keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2), mine], name="net").save(folder / "m.keras")
    np.savez(folder / "real data.npz", x=np.float32([[1, 2, 3]]))
    options = "--custom layers.py --inputs 'real data.npz' --jit-framework=tf"
    status, _ = finished(folder, f"jitconform check m.keras {options} -k values --jit-html=page.html")
    page = opened(folder / "page.html", 1280)
    assert status == 1 and "m.keras: NOT SAFE with or without XLA" in page.title()
    assert said(page, "Inputs").inner_text() == "x float32[1, 3] as given"
    assert said(page, "Data").inner_text() == "read from real data.npz"
    assert said(page, "At fault").inner_text().startswith("your layer mine,")
    assert "layers.py:5" in said(page, "Where").inner_text()
    assert page.locator(".layers .bad th").inner_text().split()[0] == "net/mine"
    box = said(page, "Rerun").bounding_box()
    assert box["y"] + box["height"] < 720
    assert said(page, "Next").locator("code").inner_text().endswith(options)
    assert said(page, "Next").locator(".unbroken").all_inner_texts() == ["--c", "--i", "--j"]
    status, output = finished(folder, said(page, "Rerun").inner_text())
    assert status == 1 and said(page, "Seen").inner_text() in output


def test_a_pass_has_its_gaps_and_timings_beside_it(folder, opened):
    options = "--jit-framework=tf -k values --speed --jit-html=page.html"
    status, output = finished(folder, f"jitconform check layers.py:plain {options}")
    page = opened(folder / "page.html", 1280)
    assert status == 0 and page.locator("header.qualified").count() == 1 and not page.locator(".failure").count()
    assert page.locator(".verdict").inner_text().endswith("for inference in TensorFlow, with the caveats below")
    assert said(page, "Data").inner_text().startswith("drawn at random")
    beside = page.locator("aside li").all_inner_texts()
    assert all(line in output.replace("`", "") for line in beside)
    assert all(any(words in line for line in beside) for words in ("options left out", "no optimizer", "has a NaN"))
    assert "pays after" in page.locator(".speeds").inner_text() and page.locator(".track").count() == 1


def test_a_blocker_is_named_at_its_line(folder, opened):
    finished(folder, "jitconform check layers.py:enlarging --jit-framework=tf -k compiled --jit-html=page.html")
    page = opened(folder / "page.html", 390)
    assert page.locator("header.bad").count() == 1 and said(page, "At fault").inner_text().startswith("XLA")
    assert "ResizeBicubic (float32) at layers.py:14" in said(page, "Stops compilation").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_stopped_run_has_no_verdict(folder, opened):
    process = started(folder, "jitconform check layers.py:plain --jit-framework=jax --jit-html=page.html")
    next(line for line in process.stdout if "PASSED" in line)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=600)
    page = opened(folder / "page.html", 1280)
    assert page.locator("header.unknown .verdict").inner_text().startswith("NO VERDICT, since the run was stopped")
    assert "not run" in page.locator(".checks").inner_text() and not page.locator(".failure").count()
