"""The package as a user gets it: built, installed elsewhere, and run from an empty folder."""

import ast
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
FOLDERS = {"jitconform": "harness/jitconform", "jitconform_suites": "suites"}


def call(*command, **options):
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # From a copy, because setuptools leaves a build folder behind and packs whatever is still in it.
    source = tmp_path_factory.mktemp("source")
    for name in ("harness", "suites"):
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_the_harness_the_suites_and_the_ledger(wheel):
    expected = {
        f"{package}/{file.relative_to(CHECKOUT / folder)}"
        for package, folder in FOLDERS.items()
        for file in (CHECKOUT / folder).rglob("*")
        if file.is_file() and file.suffix != ".pyc"
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_installed_wheel_runs_in_an_empty_folder(wheel, tmp_path):
    prefix, empty = tmp_path / "venv", tmp_path / "empty"
    empty.mkdir()
    venv.create(prefix, symlinks=True)
    call(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", "--no-deps", "--no-index", wheel)
    # The dependencies are borrowed. A path in a .pth file brings none of that folder's own editable installs.
    (next(prefix.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    cell = "ops::abs[values-jax-cpu-float32]"
    output = call(prefix / "bin/jitconform", "run", cell, "-Werror", "--jit-json=r.json", cwd=empty)
    assert f"rootdir: {prefix}" in output
    assert "warning" not in output.lower().splitlines()[-1]
    assert [(r["id"], r["outcome"]) for r in json.loads((empty / "r.json").read_text())["results"]] == [
        (cell, "conforms")
    ]


def test_every_import_is_of_a_dependency():
    files = [file for folder in FOLDERS.values() for file in (CHECKOUT / folder).rglob("*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    third_party = {name.partition(".")[0] for name in imported} - {*sys.stdlib_module_names, *FOLDERS}
    providers = packages_distributions()
    # The frameworks go by several names, and TensorFlow brings Keras.
    needed = {canonicalize_name(providers[name][0]) for name in third_party - {"tensorflow", "jax", "jaxlib", "keras"}}
    assert "numpy" in needed
    assert needed <= DEPENDENCIES


def test_every_requirement_is_pinned_within_its_bounds():
    lines = [line for line in (CHECKOUT / "ci/constraints.txt").read_text().splitlines() if not line.startswith("#")]
    pins = [Requirement(line) for line in lines]
    assert all(not pin.url and str(pin.specifier).startswith("==") for pin in pins)
    for wanted in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]):
        versions = [str(p.specifier)[2:] for p in pins if canonicalize_name(p.name) == canonicalize_name(wanted.name)]
        assert versions and all(version in wanted.specifier for version in versions), wanted


def test_the_model_libraries_import_under_the_installed_jax():
    # They use JAX's internals, so pip accepts pairs of versions that do not work.
    call(sys.executable, "-c", "import equinox, flax.linen, flax.nnx, optax")


def test_the_manual_lists_every_dependency_but_the_frameworks():
    (listed,) = re.findall(
        r"^pip install (.*absl-py.*)", (CHECKOUT / "docs/reference/running.md").read_text(), re.MULTILINE
    )
    assert {canonicalize_name(name) for name in listed.split()} == DEPENDENCIES - {"tensorflow", "jax", "jaxlib"}


def test_the_cuda_extra_asks_both_frameworks_for_one_stack():
    def stacks(requirement):
        (extra,) = requirement.extras
        wanted = map(Requirement, requires(requirement.name))
        names = [each.name for each in wanted if each.marker and each.marker.evaluate({"extra": extra})]
        return {found for name in names for found in re.findall(r"-cu(?:da)?(\d\d)\b", name)}

    if "tensorflow" not in packages_distributions()["tensorflow"]:
        pytest.skip("this build of TensorFlow goes by another name")
    in_jax, in_tensorflow = (stacks(Requirement(line)) for line in PROJECT["optional-dependencies"]["cuda"])
    assert in_jax == in_tensorflow == {"12"}
