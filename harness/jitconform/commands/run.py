"""`jitconform run`: the built-in suites, from any folder."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from jitconform.ledger.files import built_in_folder
from jitconform.plugin import options
from jitconform.targets.target import model_in

# What follows one of these is its value: `-k ops` is an expression, not the suite.
_TAKE_A_VALUE = {"-k", "-m", "--deselect", "--ignore", *(f"--jit-{name}" for name in options.LISTS | options.VALUES)}
_PACKAGE = "jitconform_suites"
_ROOT = "JITCONFORM_SUITES"
# Importing the suites to find them would keep pytest from rewriting their assertions.
_FIND_ROOT = f"""
import importlib.util, os
os.environ[{_ROOT!r}] = os.path.dirname(importlib.util.find_spec({_PACKAGE!r}).origin)
"""


class _RemoteRoots:
    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        gateway.remote_exec(_FIND_ROOT).waitclose()


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    words = (word for before, word in pairwise(["", *arguments]) if before not in _TAKE_A_VALUE and word[:1] != "-")
    for model in filter(None, (model_in(Path(word)) for word in words if word)):
        print(
            f"{parser.prog}: {model} is a model; try {shlex.join(['jitconform', 'check', str(model)])}", file=sys.stderr
        )
        return pytest.ExitCode.USAGE_ERROR
    return int(pytest.main(isolated(arguments), plugins=[_RemoteRoots()]))


def isolated(arguments: Sequence[str]) -> list[str]:
    """Return pytest's arguments for the built-in suites, ignoring any configuration in or above the current folder."""
    # xdist gives a remote worker these same arguments, and its suites may be installed elsewhere. So they
    # are named as modules, and their folder by a variable, which pytest expands on each machine.
    os.environ[_ROOT] = str(built_in_folder(resolved=False))
    isolation = [
        *(f"--config-file={os.devnull}", f"--rootdir=${_ROOT}", "--noconftest", "--pyargs"),
        *("-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"),
    ]
    chosen = [None if before in _TAKE_A_VALUE else _as_node_id(word) for before, word in pairwise(["", *arguments])]
    words = [node_id or word for node_id, word in zip(chosen, arguments, strict=True)]
    return [*isolation, *words, *([] if any(chosen) else [_PACKAGE])]


def _as_node_id(word: str) -> str | None:
    """Convert a suite's name, a result's id or a printed node id to pytest's argument. Otherwise return None."""
    place, separator, name = word.partition("::")
    path = built_in_folder() / place
    if place.endswith(".py"):
        candidates = [path, Path(place)]
    elif re.fullmatch(r"[a-z]\w*(/\w+)*/?", place):
        candidates = [path.with_name(f"test_{path.name}.py"), path]
    else:
        return None
    return next((f"{_as_argument(file.resolve())}{separator}{name}" for file in candidates if file.exists()), None)


def _as_argument(path: Path) -> str:
    if not path.is_relative_to(built_in_folder()):
        return str(path)
    return ".".join([_PACKAGE, *path.relative_to(built_in_folder()).parts]).removesuffix(".py")
