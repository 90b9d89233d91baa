"""Telling whether a file is a built-in suite, and naming the suite that a file holds."""

import os
from functools import cache
from pathlib import Path

from jitconform.ledger.files import built_in_folder


@cache
def is_built_in(file: Path) -> bool:
    return _suites_above(file) is not None


@cache
def suite_of(file: Path, root: Path) -> str:
    """Return the file's path without `test_` and `.py`, relative to the built-in suites' folder or else to `root`."""
    relative = Path(os.path.relpath(file.resolve(), _suites_above(file) or root.resolve()))
    return relative.with_name(relative.stem.removeprefix("test_")).as_posix()


def _suites_above(file: Path) -> Path | None:
    """Return the folder of built-in suites that holds `file`, if any.

    That is either the installed folder or a checkout's, which differ after a plain `pip install .`.
    """
    for folder in file.resolve().parents:
        if folder == built_in_folder() or (folder.name == "suites" and (folder.parent / "harness/jitconform").is_dir()):
            return folder
    return None
