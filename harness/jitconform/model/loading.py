"""Finding what a user names as `module:name` or `file.py:name`."""

import sys
from functools import cache, reduce
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any
from zlib import crc32

from jitconform.model.errors import InputError


@cache
def module_at(place: str) -> Any:
    """Import a module or a `.py` file.

    A module is looked for in the current folder first. A file can import the files beside it.
    """
    path = Path(place).absolute()
    if place.endswith(".py") and not path.is_file():
        raise InputError(f"there is no file {place}")
    folder, name = (path.parent, path.stem) if place.endswith(".py") else (Path.cwd(), place)
    sys.path.insert(0, str(folder))
    try:
        return _from_file(path) if place.endswith(".py") else import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{place} does not import: {type(error).__name__}: {error}".partition("\n")[0]) from None


def _from_file(path: Path) -> Any:
    """Import a file under its own name, or under another if that is taken, as `operator` is by the standard library."""
    name = path.stem
    existing = None if "." in name else sys.modules[name].__spec__ if name in sys.modules else find_spec(name)
    if existing and existing.origin and Path(existing.origin).resolve() == path.resolve():
        return import_module(name)
    spec = spec_from_file_location(f"{name.replace('.', '_')}_{crc32(bytes(path)):x}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def named(text: str) -> Any:
    place, _, name = text.rpartition(":")
    try:
        return reduce(getattr, name.split("."), module_at(place))
    except AttributeError:
        raise InputError(f"{place} has no {name!r}") from None
