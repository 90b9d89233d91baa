"""The `jitconform` command."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from jitconform.backends import version
from jitconform.plugin.suites import built_in_folder


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jitconform", description="Conformance tests for TF and JAX under XLA.")
    parser.add_argument("--version", action="version", version=f"jitconform {version('jitconform')}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", add_help=False, help="run the built-in suites; takes suites, ids and pytest options")
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser.parse_args(arguments[:1])
    return run(arguments[1:])


def run(arguments: Sequence[str]) -> int:
    """Run the built-in suites, untouched by any pytest configuration in or above the current folder."""
    folder = built_in_folder()
    isolation = [
        *("-c", os.devnull, f"--rootdir={folder}", f"--confcutdir={folder}"),
        *("-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"),
    ]
    # What follows an option may be its value: `-k ops` is an expression, not the suite.
    after = ["", *arguments]
    resolved = [a if before in ("-k", "-m") else _as_node_id(a) for before, a in zip(after, arguments, strict=False)]
    return int(pytest.main([*isolation, *resolved, *([str(folder)] if resolved == list(arguments) else [])]))


def _as_node_id(argument: str) -> str:
    """A suite's name or a result's id as pytest wants it; anything else unchanged."""
    suite, separator, name = argument.partition("::")
    if not re.fullmatch(r"[a-z]\w*(/\w+)*", suite):
        return argument
    path = built_in_folder() / suite
    for candidate in (path.with_name(f"test_{path.name}.py"), path / "__init__.py"):
        if candidate.exists():
            return f"{path if path.is_dir() else candidate}{separator}{name}"
    return argument
