"""Finding the cases that a test module holds in lists, tuples and dicts, and the cases that would never run.

A module's other objects are the user's. Asking such an object for its class, an attribute or its elements can run code
(a lazy module would import), so they are inspected only with `type`, the built-in containers' own methods and `gc`.
"""

import gc
import inspect
import os
import re
import sys
import unittest
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pytest

import jitconform
from jitconform.model.errors import CaseError
from jitconform.plugin import DECLARATIONS
from jitconform.plugin.items import scope_of
from jitconform.plugin.parameters import Param, distinct, label

if TYPE_CHECKING:
    from jitconform.api.declarations import Declaration

_CONTAINERS = (list, tuple, dict)
_NOT_COLLECTED = (
    "this case would never run. Bind it to a name of its own, or put it in a list, tuple or dict, at the top of the "
    "module or of a Test class that is not a TestCase"
)
_IN_TEST = (
    "this case would never run, since pytest collects before it runs a test or a fixture. Move it to the top of the "
    "module, or call jitconform.assert_conforms here"
)
_NEVER_MADE = "the cases of this generator would never run. Make a list of them"


@dataclass(frozen=True)
class Placed:
    """A declaration with the name that it runs under, and the marks of a `pytest.param` around it."""

    name: str
    declaration: Any
    marks: tuple[pytest.Mark | pytest.MarkDecorator, ...] = ()


def _is_declaration(obj: object) -> bool:
    return issubclass(type(obj), _declaration_class())


def message_at(declaration: "Declaration", text: str, config: pytest.Config) -> str:
    """Return `text`, prefixed with the file and line that made the declaration."""
    origin = declaration.origin
    statement, call = (_source_location(*location, config) for location in (origin.statement, origin.call))
    return f"{statement}: {text}" + (f" (made at {call})" if call != statement else "")


class ModuleCases:
    """The cases of one test module and of its test classes, whichever of those this run selects."""

    def __init__(self, module: pytest.Module) -> None:
        self._module, self._globals = module, vars(module.obj)
        self._bound = list(self._bindings(self._globals, set()))
        self._collected = {id(obj): obj for _, obj in self._bound if _is_declaration(obj)}
        self._contents: dict[tuple[str, int], list[Placed]] = {}
        for name, obj in self._bound:
            if issubclass(type(obj), _CONTAINERS) and (name, id(obj)) not in self._contents and _holds_case(obj):
                cases = list(self._take_from(name, obj))
                names = distinct([placed.name for placed in cases])
                self._contents[name, id(obj)] = [replace(placed, name=next(names)) for placed in cases]

    def under(self, name: str, obj: object) -> list[Placed]:
        """The cases that run for this name of the module or of a class."""
        return [Placed(name, obj)] if _is_declaration(obj) else self._contents.get((name, id(obj)), [])

    def never_run(self) -> list[str]:
        """Return a message for each source location at which the module made a case that pytest will not find."""
        config = self._module.config
        declared = getattr(sys.modules.get(DECLARATIONS), "made", {}).get(id(self._globals), [])
        lost = [case for case in declared if id(case) not in self._collected and not case.was_called]
        # Another file's function may offer several cases, of which this module picks some.
        picked = {case.origin.statement for case in declared if id(case) in self._collected}
        lost = [e for e in lost if e.origin.call[0] == e.origin.statement[0] or e.origin.statement not in picked]
        if any(case.is_portable for case in lost):
            used = self._used_by([*self._collected.values(), *(obj for n, obj in self._bound if self._runs(n, obj))])
            lost = [case for case in lost if not (case.is_portable and id(case) in used)]
        messages = [message_at(case, _NOT_COLLECTED, config) for case in lost]
        for code in (obj.gi_code for _, obj in self._bound if type(obj) is GeneratorType and self._makes_cases(obj)):
            messages.append(f"{_source_location(code.co_filename, code.co_firstlineno, config)}: {_NEVER_MADE}")
        return list(dict.fromkeys(messages))

    def _bindings(self, namespace: Mapping[str, Any], seen: set[int]) -> Iterator[tuple[str, Any]]:
        """Yield the names and values that pytest looks at: first the namespace's, then those of its test classes."""
        bindings = [(name, obj) for name, obj in list(namespace.items()) if name != "__builtins__"]
        yield from bindings
        for name, obj in bindings:
            if issubclass(type(obj), type) and id(obj) not in seen and self._is_searched(name, obj):
                seen.add(id(obj))
                yield from self._bindings({k: v for base in obj.__mro__[::-1] for k, v in vars(base).items()}, seen)

    def _is_searched(self, name: str, cls: Any) -> bool:
        """Return whether pytest collects cases from a class. It does not from a TestCase or a class with `__init__`."""
        is_test = self._module.istestclass(cls, name) and not issubclass(cls, unittest.TestCase)
        return is_test and cls.__init__ is object.__init__

    def _take_from(self, name: str, container: object) -> Iterator[Placed]:
        """Yield the cases in nested containers, in order, except any that already runs under another name."""
        container, marks, _ = _unwrapped(container)
        stack, seen = [Placed(name, container, marks)], set()
        while stack:
            placed = stack.pop()
            if _is_declaration(obj := placed.declaration):
                if id(obj) not in self._collected:
                    self._collected[id(obj)] = obj
                    yield placed
            elif issubclass(type(obj), _CONTAINERS) and id(obj) not in seen:
                seen.add(id(obj))
                stack += list(_elements(placed))[::-1]

    def _runs(self, name: str, obj: object) -> bool:
        """Return whether `obj` is a test, a behaviour or a fixture."""
        if type(obj) is FunctionType:
            return self._module.istestfunction(obj, name)
        is_test_case = issubclass(type(obj), type) and issubclass(obj, unittest.TestCase)  # type: ignore[arg-type]
        return is_test_case or type(obj).__module__.startswith("_pytest.")

    def _used_by(self, roots: list[Any]) -> dict[int, object]:
        """Return every object that is reachable from `roots`, keyed by its `id`.

        A global, or a case that is an attribute of a class, counts only if a reachable function uses its name.
        """
        used: dict[int, object] = {id(self._globals): self._globals}
        names, in_classes = set[str](), list[tuple[str, object]]()
        while roots := roots or [obj for name, obj in in_classes if {name, "getattr"} & names and id(obj) not in used]:
            if id(obj := roots.pop()) in used or issubclass(type(obj), ModuleType):
                continue
            used[id(obj)] = obj
            if type(obj) is FunctionType:
                roots += obj.__closure__, obj.__defaults__, obj.__kwdefaults__, vars(obj)
                if obj.__globals__ is self._globals:
                    names |= _names_in(obj)
                    roots += _globals_named_by(obj)
            elif issubclass(type(obj), type):
                in_classes += (pair for pair in vars(obj).items() if _is_declaration(pair[1]))
                roots += (member for member in (*obj.__bases__, *vars(obj).values()) if not _is_declaration(member))
            else:
                roots += gc.get_referents(obj)
        return used

    def _makes_cases(self, generator: Any) -> bool:
        """Return whether the generator has not started, and calls `case` directly or via this module's functions."""
        stack = gc.get_referents(generator) if inspect.getgeneratorstate(generator) == inspect.GEN_CREATED else []
        seen = set()
        while stack:
            if type(function := stack.pop()) is FunctionType and function not in seen:
                seen.add(function)
                named = _globals_named_by(function)
                if any(type(each) is FunctionType and each.__module__ == DECLARATIONS for each in named):
                    return True
                stack += named if function.__globals__ is self._globals else ()
        return False


def refuse_cases_made_in(item: pytest.Item) -> None:
    """Fail a test if it, or one of its fixtures, declared a case and never called that case as a function."""
    for declaration in sys.modules[DECLARATIONS].made.pop(None, ()):
        if not declaration.was_called:
            message = message_at(declaration, _IN_TEST, item.config)
            # In a behaviour, a plain failure would be counted as a fault of the framework.
            raise CaseError(message) if scope_of(item) else pytest.fail.Exception(message, pytrace=False)


def _declaration_class() -> Any:
    # Importing the class would import the whole op catalogue. Until something else has done so, no declaration exists.
    return getattr(sys.modules.get(DECLARATIONS), "Declaration", ())


def _holds_case(container: object) -> bool:
    """Return whether nested containers may hold a declaration. They can be large, so they are searched in batches."""
    batches, seen = [[container]], set[int]()
    while batches and DECLARATIONS in sys.modules:
        batch = {id(each): each for each in batches.pop() if id(each) not in seen}
        elements = gc.get_referents(*batch.values())
        kinds = set(map(type, elements))
        if any(issubclass(kind, _declaration_class()) for kind in kinds):
            return True
        if nested := {kind for kind in kinds if issubclass(kind, _CONTAINERS)}:
            seen.update(batch)
            inner = list(compress(elements, map(nested.__contains__, map(type, elements))))
            batches += (inner[start : start + 1000] for start in range(0, len(inner), 1000))
    return False


def _elements(outer: Placed) -> Iterator[Placed]:
    """Yield the cases and containers in a container, each named by its dict key, its function or its position."""
    container = outer.declaration
    kind = next(kind for kind in _CONTAINERS if issubclass(type(container), kind))
    pairs: Iterable[Any] = dict.items(container) if kind is dict else enumerate(kind.__iter__(container))
    for position, (key, obj) in enumerate(pairs):
        obj, marks, param_id = _unwrapped(obj)
        if _is_declaration(obj) or issubclass(type(obj), _CONTAINERS):
            text = (
                _key_text(key)
                if kind is dict
                else label(param_id or (obj.function_name if _is_declaration(obj) else ""))
            )
            # Keep only the characters that are valid in `-k`, in a node id and in a ledger's pattern.
            word = re.sub(r"[^\w.+-]+", "_", text or str(position))
            yield Placed(f"{outer.name}.{word}", obj, (*outer.marks, *marks))


def _unwrapped(obj: Any) -> tuple[Any, tuple[pytest.Mark | pytest.MarkDecorator, ...], Any]:
    """Return the value, marks and id of a `pytest.param` of one value. Anything else has no marks and no id."""
    is_param = type(obj) is Param and len(obj.values) == 1
    return (obj.values[0], tuple(obj.marks), obj.id) if is_param else (obj, (), None)


def _key_text(key: object) -> str | None:
    if isinstance(key, tuple):
        parts = list(map(_key_text, key))
        return "-".join(filter(None, parts)) if all(parts) else None
    return key.name if isinstance(key, np.dtype) else label(key)


def _names_in(function: FunctionType) -> set[str]:
    """The names of the globals and attributes that a function, or one inside it, uses."""
    codes = [function.__code__]
    for code in codes:
        codes += (constant for constant in code.co_consts if type(constant) is CodeType)
    return {name for code in codes for name in code.co_names}


def _globals_named_by(function: FunctionType) -> list[Any]:
    """Return the globals that a function uses by name, and the attributes that it may use of any that is a module."""
    names = _names_in(function)
    values = [function.__globals__.get(name) for name in names]
    modules = [value for value in values if type(value) is ModuleType]
    values += [vars(module).get(name) for module in modules for name in names]
    return [*values, jitconform.case] if jitconform in modules and "case" in names else values


def _source_location(file: str, line: int, config: pytest.Config) -> str:
    return f"{os.path.relpath(file, config.rootpath)}:{line}"
