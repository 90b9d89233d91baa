"""What a script imports: libraries by their public names, and whatever else could not be written out."""

import builtins
import inspect
import io
import pickle
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from jitconform.backends.protocol import Dialect
from jitconform.backends.references import is_library
from jitconform.diagnosis.scripts.literals import packed

_DEEPEST = 4
_LARGEST = 50_000_000
"""The most bytes of one object that a script will carry."""


@dataclass
class Imports:
    lines: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    """Where the user's own modules are."""

    def add(self, module: ModuleType, name: str) -> None:
        # Frameworks put their public modules together from private ones, whose names the modules keep.
        path = min((p for p, m in list(sys.modules.items()) if m is module), key=_obscurity, default=module.__name__)
        path = re.sub(r"\._api\.v2", "", path)
        package, _, last = path.rpartition(".")
        line = f"from {package} import {last}" if package else f"import {path}"
        self.lines.add(line if name == last else f"{line} as {name}")
        self._note(path)

    def through(self, path: str, dialect: Dialect) -> str:
        """An expression for a public name."""
        module, _, name = path.rpartition(".")
        package, dot, rest = path.partition(".")
        if module == "builtins":
            return name
        if package in ("numpy", dialect.imports.split()[1]) and module.count(".") < 2:
            return f"{'np' if package == 'numpy' else dialect.alias}{dot}{rest}"
        self.lines.add(f"import {module}")
        self._note(module)
        return path

    def last_resort(self, value: Any, name: str, home: Mapping[str, Any] | None) -> str | None:
        """A statement that makes `name` hold what cannot be written as code, if there is one.

        A pickle is preferred, since importing a model's module may draw other weights.
        """
        if pickled := _pickled(value):
            for module in pickled[1]:
                self._note(module)
            return f"{name} = pickle.loads({packed(pickled[0])})"
        home = home or vars(sys.modules.get(getattr(value, "__module__", ""), builtins))
        module = home.get("__name__", "__main__")
        if module == "__main__" or module not in sys.modules or not (route := _route(home, value)):
            return None
        self.lines.add("from importlib import import_module")
        self._note(module)
        return f"{name} = import_module({module!r}){route}"

    def beyond(self, dialect: Dialect) -> tuple[str, ...]:
        """The packages that are not the framework, NumPy or Python's own."""
        return tuple(sorted(self.packages - {"numpy", dialect.imports.split()[1], *sys.stdlib_module_names}))

    def text(self, framework: str, body: str) -> str:
        """The lines for the top of a module that goes on with `body`."""
        standard = [f"import {name}" for name in ("base64", "pickle", "zlib") if re.search(rf"\b{name}\.\w+\(", body)]
        groups = [standard, sorted(filter(None, [framework, "import numpy as np"])), sorted(self.lines)]
        if self.folders:
            standard.append("import sys")
            groups.insert(2, [f"sys.path[:0] = {sorted(self.folders)!r}"])
        return "\n\n".join("\n".join(group) for group in groups if group)

    def _note(self, module: str) -> None:
        package = module.partition(".")[0]
        self.packages.add(package)
        if not is_library(package) and (file := getattr(sys.modules.get(package), "__file__", None)):
            self.folders.add(str(Path(file).parents[Path(file).stem == "__init__"]))


def is_own(module: ModuleType) -> bool:
    """Whether a module's source may be copied. The package `jitconform` itself has a public API, and is imported."""
    return not is_library(module.__name__) and module.__name__ != "jitconform"


def public_path(value: Any) -> str | None:
    """The dotted name that a library's user would write for one of its functions or classes."""
    if not callable(value) or not isinstance(name := getattr(value, "__name__", None), str):
        return None
    owner = getattr(value, "__module__", None) or type(value).__module__
    if not is_library(owner):
        return None
    package = owner.partition(".")[0]
    paths = [
        re.sub(r"\._api\.v2", "", f"{path}.{key}")
        for path, module in list(sys.modules.items())
        if path.partition(".")[0] in (package, package.lstrip("_")) and isinstance(module, ModuleType)
        for key, held in list(vars(module).items())
        if held is value
    ]
    best = min(paths, key=lambda path: (*_obscurity(path), not path.endswith(name)), default=None)
    return best if best and "._" not in best else None


def seen_through(value: Any, attributes: Collection[str]) -> Any:
    """The module that `value` stands in for, judging by these attributes, as a lazy import does; or else `value`."""
    if not attributes or isinstance(value, ModuleType) or "__getattr__" not in vars(type(value)):
        return value
    wanted = {name: getattr(value, name, None) for name in attributes}
    found = [
        path
        for path, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and all(vars(module).get(name, ...) is held for name, held in wanted.items())
    ]
    return sys.modules[min(found, key=_obscurity)] if found else value


def _obscurity(path: str) -> tuple[int, int]:
    path = re.sub(r"\._api\.v2", "", path)
    return len(re.findall(r"(?:^|\.)(?:_|(?:python|src|compat|experimental)\b)", path)), path.count(".")


def _route(home: Mapping[str, Any], value: Any) -> str | None:
    """The attributes and keys that lead from a module to `value`, as from a case to its function."""
    level = {f".{name}": held for name, held in home.items() if not name.startswith("__") and name.isidentifier()}
    for _ in range(_DEEPEST):
        if found := next((route for route, held in level.items() if held is value), None):
            return found
        level = {route + step: part for route, held in level.items() for step, part in _parts(held)}
    return None


def _parts(holder: Any) -> list[tuple[str, Any]]:
    if type(holder) is dict:
        return [(f"[{key!r}]", part) for key, part in holder.items() if type(key) is str]
    if type(holder) is ModuleType or is_library(type(holder).__module__):
        return []
    return [(f".{key}", part) for key, part in getattr(holder, "__dict__", {}).items()]


def _pickled(value: Any) -> tuple[bytes, set[str]] | None:
    """With the modules that loading it imports."""
    modules: set[str] = set()

    class Noting(pickle.Pickler):
        def reducer_override(self, held: Any) -> Any:
            if callable(held) and hasattr(held, "__qualname__"):
                modules.add(getattr(held, "__module__", None) or "builtins")
            return NotImplemented

    try:
        Noting(buffer := io.BytesIO()).dump(value)
    except Exception:
        return None
    is_usable = "__main__" not in modules and buffer.tell() <= _LARGEST and not inspect.isfunction(value)
    return (buffer.getvalue(), modules) if is_usable else None
