"""What a script imports: libraries by their public names, and whatever else could not be written out."""

import builtins
import io
import pickle
import re
import sys
import sysconfig
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from jitconform.backends.dialect import Dialect
from jitconform.diagnosis.scripts.literals import packed
from jitconform.diagnosis.scripts.syntax import Unwritable

PICKLED = 50_000_000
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

    def last_resort(self, value: Any, name: str, known_as: str, home: Mapping[str, Any] | None) -> str | None:
        """Make `name` hold what cannot be written as code. A pickle is preferred: an import may draw other weights."""
        try:
            data, modules = _pickled(value)
        except Unwritable:
            home = home or vars(sys.modules.get(getattr(value, "__module__", ""), builtins))
            known_as = next((key for key, held in home.items() if held is value), "")
            if not known_as or home["__name__"] not in sys.modules.keys() - {"__main__"}:
                raise
            self.lines.add(f"from {home['__name__']} import {known_as}" + (f" as {name}" if name != known_as else ""))
            self._note(home["__name__"])
            return None
        for module in modules:
            self._note(module)
        return f"{name} = pickle.loads({packed(data)})"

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


def is_library(module: str | None) -> bool:
    """Whether a module is installed, as opposed to being the user's own code or ours."""
    package = (module or "").partition(".")[0]
    if package.startswith("jitconform"):
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names or any(Path(file).is_relative_to(folder) for folder in _sites())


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


@cache
def _sites() -> list[str]:
    installed = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    return [sysconfig.get_path("purelib"), *installed]


def _pickled(value: Any) -> tuple[bytes, set[str]]:
    """With the modules that loading it imports."""
    modules: set[str] = set()

    class Noting(pickle.Pickler):
        def reducer_override(self, held: Any) -> Any:
            if callable(held) and hasattr(held, "__qualname__"):
                modules.add(getattr(held, "__module__", None) or "builtins")
            return NotImplemented

    what = f"a {type(value).__name__}"
    try:
        Noting(buffer := io.BytesIO()).dump(value)
    except Exception as error:
        raise Unwritable(f"{what} can be neither written as code, nor imported, nor pickled ({error})") from None
    if "__main__" in modules:
        raise Unwritable(f"{what} needs code that only the main program has; move it to a module that can be imported")
    if buffer.tell() > PICKLED:
        raise Unwritable(f"{what} is too large to put in a script; move it to a module that can be imported")
    return buffer.getvalue(), modules
