"""`-n auto`: no more xdist workers than memory can hold."""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import pytest

from jitconform.plugin import options


def within_memory(workers: int, config: pytest.Config) -> int:
    if workers <= 1 or "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return workers
    # Nothing is collected yet, so search the tests' text. A project that does not use jitconform keeps its number of
    # workers, and nothing more is imported.
    if not (options.any_given(config) or any("jitconform" in text for text in _arguments_and_their_tests(config))):
        return workers
    from jitconform.model import memory

    return min(workers, max(int(memory.available() / memory.PER_XDIST_WORKER), 1))


def _arguments_and_their_tests(config: pytest.Config) -> Iterator[str]:
    patterns, left_out = [*config.getini("python_files"), "conftest.py"], config.getini("norecursedirs")
    for argument in config.args:
        path = config.invocation_params.dir / argument.partition("::")[0]
        if not os.path.exists(path):
            yield argument  # A module's name, under --pyargs.
        files = [path]
        for folder, below, names in os.walk(path):
            below[:] = [name for name in below if not _fits(name, left_out) and not _is_venv(Path(folder, name))]
            files += [Path(folder, name) for name in names if _fits(name, patterns)]
        readable = (file for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
        yield from (file.read_text(errors="replace") for file in readable)


def _fits(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _is_venv(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg")
