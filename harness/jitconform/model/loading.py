"""Finding what a user names as `module:name` or `file.py:name`."""

import sys
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from jitconform.model.errors import InputError


@cache
def module_at(place: str) -> Any:
    """A module is looked for in the current folder first. A file can import its neighbours."""
    path = Path(place).absolute()
    if place.endswith(".py") and not path.is_file():
        raise InputError(f"there is no file {place}")
    folder, name = (path.parent, path.stem) if place.endswith(".py") else (Path.cwd(), place)
    sys.path.insert(0, str(folder))
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{place} does not import: {type(error).__name__}: {error}".partition("\n")[0]) from None


def named(text: str) -> Any:
    place, _, name = text.rpartition(":")
    try:
        return reduce(getattr, name.split("."), module_at(place))
    except AttributeError:
        raise InputError(f"{place} has no {name!r}") from None
