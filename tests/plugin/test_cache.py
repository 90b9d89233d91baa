"""`--jit-cache` spares compiles, and changes no result."""

import json
import random

import pytest

from jitconform.backends.gpus import Cards
from jitconform.worker import cache

SUITE = """
    import jitconform as jc

    ONE = {"args": (jc.floats(8),), "dtypes": ["float32"]}

    @jc.case(checks=["values", "compiled"], **ONE)
    def first(xp, x):
        return xp.exp(x)

    @jc.case(checks=["gradients"], frameworks=["tf"], **ONE)
    def branches(xp, x):
        return xp.cond(xp.sum(x) > 0, xp.sin, xp.cos, x)

    @jc.behaviour(frameworks=["jax"])
    def compiles_twice(backend):
        hits = []
        backend.module.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hit" in event))
        for _ in range(2):
            backend.jit(lambda x: x + 1)(1.0)
        assert not any(hits)
"""
WATCHES = """
    import json, os, pathlib
    import pytest

    def pytest_collection_modifyitems(items):
        items[:] = items[:: int(os.environ["STEP"])]

    def entries():
        folder = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
        return {file.name: file.stat().st_mtime_ns for file in folder.iterdir()}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(item):
        before = entries()
        yield
        with open("served", "a") as log:
            print(json.dumps([item.name, bool(before) and entries() == before, bool(before)]), file=log)
"""


def test_a_rerun_in_another_order_compiles_only_where_that_is_the_point(project):
    made = project({"test_it.py": SUITE, "conftest.py": WATCHES})
    cold = made.run("pytest --jit-cache=kept --jit-json=r.json", STEP="1")
    (made.folder / "served").unlink()
    warm = made.run("pytest --jit-cache=kept --jit-json=r.json", STEP="-1")
    assert (cold.totals, warm.results) == ("6 passed", cold.results)

    log = [json.loads(line) for line in (made.folder / "served").read_text().splitlines()]
    cached = {name for name in cold.results if "[values" in name or "[gradients" in name}
    assert {name for name, sufficed, _ in log if sufficed} == {name for name, _, had in log if had} == cached
    assert len(cached) == 3


@pytest.fixture
def compile_once(tmp_path):
    """Plays a framework. Returns the entries that it found."""
    (staging := tmp_path / "staging").mkdir()

    def run(name="cell", folder=tmp_path / "kept"):
        with cache.CompileCache(folder, staging).serving(name):
            found = {file.name: file.read_bytes() for file in staging.iterdir()}
            (staging / "key").write_bytes(b"machine code" * 9)
        assert not list(staging.iterdir())
        return found

    return run


def test_a_cell_finds_its_own_entries_alone(compile_once):
    assert [bool(compile_once(name)) for name in ("cell", None, None, "other", "cell")] == [0, 0, 0, 0, 1]


def test_no_damage_reaches_a_framework_and_the_entry_is_mended(compile_once, tmp_path):
    compile_once()
    (archive,) = (tmp_path / "kept").iterdir()
    whole, entries = archive.read_bytes(), compile_once()
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in (*flipped, *(whole[:at] for at in range(len(whole))), random.Random(0).randbytes(999)):
        archive.write_bytes(damaged)
        assert compile_once() in ({}, entries)
        assert compile_once() == entries


def test_a_cache_that_cannot_be_written_is_harmless(compile_once, tmp_path):
    (tmp_path / "a file").touch()
    assert compile_once(folder=tmp_path / "a file") == compile_once(folder=tmp_path / "a file") == {}


def test_each_build_flag_and_processor_has_its_own_folder(tmp_path, monkeypatch):
    builds, cpuinfo = cache.builds(), tmp_path / "cpuinfo"
    assert any(line.startswith("jaxlib/") and "sha256=" in line for line in builds)
    monkeypatch.setattr(cache, "builds", lambda: builds)
    monkeypatch.setattr(cache, "_CPUINFO", cpuinfo)
    cpuinfo.write_text("model name\t: Some CPU\ncpu MHz\t: 2000\nflags\t: avx avx2\n")
    folders = [cache.folder_for_this_machine(tmp_path)]

    cpuinfo.write_text(cpuinfo.read_text().replace("2000", "3000"))
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    assert cache.folder_for_this_machine(tmp_path) in folders
    for change in (
        lambda: monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX"),
        lambda: monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=2"),
        lambda: cpuinfo.write_text(cpuinfo.read_text().replace(" avx2", "")),
        lambda: builds.append("jaxlib 0.99"),
        lambda: monkeypatch.setattr(cache, "cards", lambda: Cards(model="another")),
    ):
        change()
        folders.append(cache.folder_for_this_machine(tmp_path))
    assert len(set(folders)) == 6
