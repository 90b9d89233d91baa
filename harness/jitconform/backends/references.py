"""The Python objects that a function can reach: through its closure, its globals, its `self` and their attributes."""

import os
import sys
import sysconfig
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path
from types import (
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from jitconform.model.installed import FRAMEWORKS

MOST_OBJECTS = 200_000
"""The breadth-first search stops at this many objects. MobileNetV2 with its optimizer has a tenth as many."""
_LONGEST = 10_000
"""A list or dict with more entries is taken to be data, not a model, and is not searched."""
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_OPAQUE = {"_pytest", "jitconform", "numpy", "pluggy", "scipy", *sys.stdlib_module_names}
_WRAPPED = ("python_function", "__wrapped__", "fun", "variables", "state")
"""The attributes of a framework's objects that lead to the user's objects. The others lead to graphs and caches."""


@dataclass(frozen=True, eq=False)
class Holder:
    """Something whose entries can be rebound: a dict, a list, a closure's cell, a module, a class or an object."""

    path: str
    owner: Any
    store: Any
    """The dict or list that holds the entries, or None if they are the owner's `__slots__`."""
    keys: Collection[str] | None = None
    """The global names that the function uses, if the holder is a module."""

    @property
    def is_object(self) -> bool:
        return self.owner is not self.store and not isinstance(self.owner, CellType)

    def entries(self) -> dict[Any, Any]:
        if self.store is None:
            values = {}
            for name, slot in _slots(type(self.owner)).items():
                with suppress(AttributeError, ValueError):  # The slot is empty.
                    values[name] = slot.__get__(self.owner)
            return values
        if self.keys is not None:
            return {key: self.store[key] for key in self.keys if key in self.store}
        return dict(enumerate(self.store) if isinstance(self.store, list | deque) else self.store.items())

    def put(self, key: Any, value: Any) -> None:
        if self.store is None:
            _slots(type(self.owner))[key].__set__(self.owner, value)
        elif isinstance(self.owner, type):
            setattr(self.owner, key, value)
        else:
            self.store[key] = value

    def remove(self, key: Any) -> None:
        if self.store is None:
            _slots(type(self.owner))[key].__delete__(self.owner)
        elif isinstance(self.owner, type):
            delattr(self.owner, key)
        else:
            del self.store[key]

    def path_of(self, key: Any) -> str:
        if isinstance(self.owner, CellType):
            return self.path
        if self.keys is not None or self.is_object:
            return f"{self.path}.{key}".lstrip(".")
        return f"{self.path}[{key!r}]"


@dataclass(frozen=True)
class Reachable:
    objects: list[Any] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    iterators: list[tuple[str, Any]] = field(default_factory=list)
    """The Python generators and iterators that the function refers to directly, each with its name there."""


def reachable(roots: Mapping[str, Any]) -> Reachable:
    """Search outward from `roots`, which maps names to objects. None of the user's code is run."""
    result, seen, queue = Reachable(), set(), deque(roots.items())
    while queue and len(result.objects) < MOST_OBJECTS:
        path, value = queue.popleft()
        if type(value) in _ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        result.objects.append(value)
        if path.isidentifier() and (type(value) is GeneratorType or type(value).__name__.endswith("_iterator")):
            result.iterators.append((path, value))
        queue += _fixed_parts(path, value)
        for holder in _holders(path, value):
            result.holders.append(holder)
            queue += ((holder.path_of(key), part) for key, part in holder.entries().items())
    return result


def is_library(module: str | None) -> bool:
    """Return whether a module is an installed library, as opposed to the user's own code or jitconform's."""
    package = (module or "").partition(".")[0]
    if package.startswith(("jitconform", "__main__")):
        return False
    return package in sys.stdlib_module_names or _is_installed(
        getattr(sys.modules.get(package), "__file__", None) or ""
    )


def is_a_keras_quantiser(file: str) -> bool:
    """Return whether a custom gradient in this file is Keras's own. All of Keras's are surrogate gradients."""
    return any(f"keras{os.sep}src{os.sep}{part}{os.sep}" in file for part in ("quantizers", "layers"))


def _holders(path: str, value: Any) -> Iterator[Holder]:
    kind = type(value)
    if kind is FunctionType:
        if _is_user_module(value.__globals__.get("__name__")):
            names = list(_names(value.__code__))
            yield Holder("", value.__globals__, value.__globals__, names)
            for name in names:
                if type(module := value.__globals__.get(name)) is ModuleType and _is_user_module(module.__name__):
                    yield Holder(name, vars(module), vars(module), names)
        return
    if issubclass(kind, type) and _is_user_module(value.__module__):
        yield Holder(value.__name__, value, vars(value))
    if issubclass(kind, dict | list | deque) and len(value) <= _LONGEST:
        yield Holder(path, value, value)
    is_open = kind in (CellType, SimpleNamespace) or not (_package(kind) in _OPAQUE or _is_framework_class(kind))
    if is_open and not issubclass(kind, type | ModuleType):
        with suppress(AttributeError):
            yield Holder(path, value, object.__getattribute__(value, "__dict__"))
        if _slots(kind):
            yield Holder(path, value, None)


def _fixed_parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if kind is FunctionType:
        yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from (
            (path, default) for default in (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        )
    elif kind is MethodType:
        yield from ((path, value.__self__), (path, value.__func__))
    elif issubclass(kind, partial):
        yield from ((path, part) for part in (value.func, *value.args, *value.keywords.values()))
    elif issubclass(kind, tuple):
        yield from ((f"{path}[{index}]", part) for index, part in enumerate(value[:_LONGEST]))
    elif kind in (set, frozenset):
        yield from ((path, part) for part in islice(value, _LONGEST))
    elif kind in (staticmethod, classmethod, property):
        yield path, value.fget if kind is property else value.__func__
    elif _is_framework_class(kind):
        for name in _WRAPPED:
            with suppress(Exception):  # Each is a property of some classes, and may raise anything.
                yield path, getattr(value, name)
    yield from ((path, base) for base in _user_classes(value if issubclass(kind, type) else kind))


def _user_classes(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if _is_user_module(base.__module__)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_framework_class(kind: type) -> bool:
    return _package(kind).removesuffix("lib") in [framework.module for framework in FRAMEWORKS.values()]


def _is_user_module(module: str | None) -> bool:
    return not is_library(module) and not str(module).startswith("jitconform.")


def _slots(kind: type) -> dict[str, Any]:
    if kind is CellType:
        return {"cell_contents": vars(CellType)["cell_contents"]}
    slotted = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return {name: slot for members in slotted for name, slot in members.items() if type(slot) is MemberDescriptorType}


@cache
def _is_installed(file: str) -> bool:
    installed = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    return any(Path(file).is_relative_to(folder) for folder in (sysconfig.get_path("purelib"), *installed))
