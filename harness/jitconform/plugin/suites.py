"""Where the built-in suites are, and what a file is called as a suite."""

import os
from functools import cache
from pathlib import Path

from jitconform.ledger.files import built_in_folder


@cache
def is_built_in(file: Path) -> bool:
    return _suites_above(file) is not None


@cache
def suite_of(file: Path, root: Path) -> str:
    """The file's path without `test_` and `.py`: from the built-in folder if it is there, else from `root`."""
    relative = Path(os.path.relpath(file.resolve(), _suites_above(file) or root.resolve()))
    return relative.with_name(relative.stem.removeprefix("test_")).as_posix()


def _suites_above(file: Path) -> Path | None:
    """The installed suites, or those of a checkout: after a plain `pip install .` they are two folders."""
    for folder in file.resolve().parents:
        if folder == built_in_folder() or (folder.name == "suites" and (folder.parent / "harness/jitconform").is_dir()):
            return folder
    return None
