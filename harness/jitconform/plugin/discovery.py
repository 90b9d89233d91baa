"""Finding the cases that a test module holds in lists, tuples and dicts, and those that it made but would never run.

A module's other objects are the user's. Asking one for its class, an attribute or its elements can run code (a lazy
module would import), so only `type`, the built-in containers' own methods and the garbage collector look at them.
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
    "module or of a Test class that is no TestCase"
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
    """`text` after the file and line that made a declaration."""
    origin = declaration.origin
    statement, call = (_place(*each, config) for each in (origin.statement, origin.call))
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
                found = list(self._take_from(name, obj))
                names = distinct([each.name for each in found])
                self._contents[name, id(obj)] = [replace(each, name=next(names)) for each in found]

    def under(self, name: str, obj: object) -> list[Placed]:
        """The cases that run for this name of the module or of a class."""
        return [Placed(name, obj)] if _is_declaration(obj) else self._contents.get((name, id(obj)), [])

    def never_run(self) -> list[str]:
        """A message for each place at which the module made a case that pytest will not find."""
        config = self._module.config
        made = getattr(sys.modules.get(DECLARATIONS), "made", {}).get(id(self._globals), [])
        lost = [each for each in made if id(each) not in self._collected and not each.was_called]
        # Another file's function may offer several cases, of which this module picks some.
        picked = {each.origin.statement for each in made if id(each) in self._collected}
        lost = [e for e in lost if e.origin.call[0] == e.origin.statement[0] or e.origin.statement not in picked]
        if any(each.is_portable for each in lost):
            used = self._used_by([*self._collected.values(), *(obj for n, obj in self._bound if self._runs(n, obj))])
            lost = [each for each in lost if not (each.is_portable and id(each) in used)]
        messages = [message_at(each, _NOT_COLLECTED, config) for each in lost]
        for code in (obj.gi_code for _, obj in self._bound if type(obj) is GeneratorType and self._makes_cases(obj)):
            messages.append(f"{_place(code.co_filename, code.co_firstlineno, config)}: {_NEVER_MADE}")
        return list(dict.fromkeys(messages))

    def _bindings(self, namespace: Mapping[str, Any], seen: set[int]) -> Iterator[tuple[str, Any]]:
        """The names and values that pytest looks at: a namespace's own, and then those of its test classes."""
        own = [(name, obj) for name, obj in list(namespace.items()) if name != "__builtins__"]
        yield from own
        for name, obj in own:
            if issubclass(type(obj), type) and id(obj) not in seen and self._is_searched(name, obj):
                seen.add(id(obj))
                yield from self._bindings({k: v for base in obj.__mro__[::-1] for k, v in vars(base).items()}, seen)

    def _is_searched(self, name: str, cls: Any) -> bool:
        """pytest takes only the methods of a TestCase, and nothing of a class that has a constructor."""
        is_test = self._module.istestclass(cls, name) and not issubclass(cls, unittest.TestCase)
        return is_test and cls.__init__ is object.__init__

    def _take_from(self, name: str, container: object) -> Iterator[Placed]:
        """The cases in a nest of containers, in order, without those that already run under another name."""
        stack, seen = [Placed(name, container)], set()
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
        """Whether it is a test, a behaviour or a fixture."""
        if type(obj) is FunctionType:
            return self._module.istestfunction(obj, name)
        is_test_case = issubclass(type(obj), type) and issubclass(obj, unittest.TestCase)  # type: ignore[arg-type]
        return is_test_case or type(obj).__module__.startswith("_pytest.")

    def _used_by(self, roots: list[Any]) -> dict[int, object]:
        """By id, all that these objects refer to. A global, or a case in a class, counts if a function names it."""
        found: dict[int, object] = {id(self._globals): self._globals}
        names, in_classes = set[str](), list[tuple[str, object]]()
        while roots := roots or [obj for name, obj in in_classes if {name, "getattr"} & names and id(obj) not in found]:
            if id(obj := roots.pop()) in found or issubclass(type(obj), ModuleType):
                continue
            found[id(obj)] = obj
            if type(obj) is FunctionType:
                roots += obj.__closure__, obj.__defaults__, obj.__kwdefaults__, vars(obj)
                if obj.__globals__ is self._globals:
                    names |= _names_in(obj)
                    roots += _globals_named_by(obj)
            elif issubclass(type(obj), type):
                in_classes += (pair for pair in vars(obj).items() if _is_declaration(pair[1]))
                roots += (each for each in (*obj.__bases__, *vars(obj).values()) if not _is_declaration(each))
            else:
                roots += gc.get_referents(obj)
        return found

    def _makes_cases(self, generator: Any) -> bool:
        """Whether it has not started, and calls `case` itself or through this module's functions."""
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
    """Fail a test that, itself or in a fixture, has made a case and not used it as a function."""
    for each in sys.modules[DECLARATIONS].made.pop(None, ()):
        if not each.was_called:
            message = message_at(each, _IN_TEST, item.config)
            # A behaviour that merely failed would count against the framework.
            raise CaseError(message) if scope_of(item) else pytest.fail.Exception(message, pytrace=False)


def _declaration_class() -> Any:
    # Its module brings the whole catalogue. Until something else has imported it, there are no declarations.
    return getattr(sys.modules.get(DECLARATIONS), "Declaration", ())


def _holds_case(container: object) -> bool:
    """Whether a declaration may be in this nest. Data can be large, so it looks into many containers at a time."""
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
    """A container's elements, each named after it: by its key, or else by its function's name or its position."""
    container = outer.declaration
    kind = next(kind for kind in _CONTAINERS if issubclass(type(container), kind))
    pairs: Iterable[Any] = dict.items(container) if kind is dict else enumerate(kind.__iter__(container))
    for position, (key, obj) in enumerate(pairs):
        marks, own = outer.marks, None
        if type(obj) is Param and len(obj.values) == 1:
            marks, own, obj = (*marks, *obj.marks), obj.id, obj.values[0]
        if _is_declaration(obj) or issubclass(type(obj), _CONTAINERS):
            text = _key_text(key) if kind is dict else label(own or (obj.function_name if _is_declaration(obj) else ""))
            # What is left can stand in `-k`, in a node id and in a ledger's pattern.
            word = re.sub(r"[^\w.+-]+", "_", text or str(position))
            yield Placed(f"{outer.name}.{word}", obj, marks)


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
    """The globals that a function names, and the attributes that it names of those that are modules."""
    names = _names_in(function)
    found = [function.__globals__.get(name) for name in names]
    modules = [each for each in found if type(each) is ModuleType]
    found += [vars(module).get(name) for module in modules for name in names]
    return [*found, jitconform.case] if jitconform in modules and "case" in names else found


def _place(file: str, line: int, config: pytest.Config) -> str:
    return f"{os.path.relpath(file, config.rootpath)}:{line}"
