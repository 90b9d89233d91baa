"""`jitconform run`: the built-in suites, from any folder."""

import argparse
import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import pytest

from jitconform.plugin import options
from jitconform.plugin.suites import built_in_folder

# What follows one of these is its value: `-k ops` is an expression, not the suite.
_TAKE_A_VALUE = {"-k", "-m", "--deselect", "--ignore", *(f"--jit-{name}" for name in options.LISTS | options.VALUES)}


def main(_: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    return int(pytest.main(isolated(arguments)))


def isolated(arguments: Sequence[str]) -> list[str]:
    """pytest's arguments for the built-in suites, untouched by any configuration in or above the current folder."""
    folder = built_in_folder()
    isolation = [
        *("-c", os.devnull, f"--rootdir={folder}", f"--confcutdir={folder}"),
        *("-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"),
    ]
    chosen = [None if before in _TAKE_A_VALUE else _as_node_id(word) for before, word in pairwise(["", *arguments])]
    words = [node_id or word for node_id, word in zip(chosen, arguments, strict=True)]
    return [*isolation, *words, *([] if any(chosen) else [str(folder)])]


def _as_node_id(word: str) -> str | None:
    """A suite's name, a result's id or a printed node id, as pytest wants it. None for anything else."""
    place, separator, name = word.partition("::")
    path = built_in_folder() / place
    if place.endswith(".py"):
        candidates = [path, Path(place)]
    elif re.fullmatch(r"[a-z]\w*(/\w+)*/?", place):
        candidates = [path.with_name(f"test_{path.name}.py"), path]
    else:
        return None
    return next((f"{found}{separator}{name}" for found in candidates if found.exists()), None)
