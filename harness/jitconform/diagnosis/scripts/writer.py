"""Python objects as the source of a module that makes them again, with as few imports as can be."""

import ast
import builtins
import dataclasses
import inspect
import keyword
import re
import sys
import textwrap
from collections.abc import Iterable, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from jitconform.backends.protocol import Dialect, Spelling
from jitconform.backends.references import is_library
from jitconform.diagnosis.scripts import imports, syntax
from jitconform.diagnosis.scripts.imports import Imports
from jitconform.diagnosis.scripts.literals import Literals, number
from jitconform.diagnosis.scripts.syntax import Unwritable


class Code(str):
    """Text that stands for itself among the values to write."""


class Writer:
    """`write` returns an expression. What that needs is gathered in `imports` and `blocks`."""

    def __init__(self, dialect: Dialect, reserved: Iterable[str] = ()) -> None:
        self.dialect, self.literals, self.imports = dialect, Literals(dialect.extended_dtype), Imports()
        self.blocks: list[str] = []
        self.has_state = False
        self._taken = {"np", dialect.alias, "base64", "pickle", "sys", "zlib", *reserved}
        self._names: dict[int, str] = {}
        self._alive: list[Any] = []

    def fresh(self, wanted: str) -> str:
        """An identifier like `wanted` that is not in use."""
        stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_") or "value"
        stem = f"_{stem}" if stem[0].isdigit() else stem
        names = (stem if n == 1 else f"{stem}_{n}" for n in range(1, sys.maxsize))
        name = next(n for n in names if not (n in self._taken or keyword.iskeyword(n) or hasattr(builtins, n)))
        self._taken.add(name)
        return name

    def write(self, value: Any) -> str:
        if id(value) in self._names:
            return self._names[id(value)]
        return self._plain(value) or self.bind(value, getattr(value, "__name__", type(value).__name__.lower()))

    def arguments(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> str:
        named = (f"{k}={self.write(v)}" if k.isidentifier() else f"**{self.write({k: v})}" for k, v in kwargs.items())
        return ", ".join([*map(self.write, args), *named])

    def bind(self, value: Any, wanted: str, home: Mapping[str, Any] | None = None) -> str:
        """The name of a global that holds `value`. `home` is the namespace of the module that uses it."""
        if isinstance(value, ModuleType) and value.__name__ in ("numpy", self.dialect.imports.split()[1]):
            return "np" if value is np else self.dialect.alias
        if id(value) in self._names:
            return self._names[id(value)]
        name, blocks = self.fresh("function" if wanted == "<lambda>" else wanted), len(self.blocks)
        if not isinstance(value, int | float | str | None):
            self._names[id(value)] = name
            self._alive.append(value)
        names = dict(self._names)
        try:
            block = self._definition(value, name)
        except Unwritable as reason:
            del self.blocks[blocks:]
            self._names = names
            if (block := self.imports.last_resort(value, name, home)) is None:
                raise reason from None
            self.has_state |= not inspect.isroutine(value)
        self.blocks += filter(None, [block])
        return name

    def text(self) -> str:
        return "\n\n\n".join(self.blocks)

    def _plain(self, value: Any) -> str | None:
        """An expression, for data and for whatever has a public name."""
        kind, write = type(value), self.write
        if kind is Code or value is ...:
            return "..." if value is ... else str(value)
        if value is None or kind in (bool, int, str, bytes, range):
            return repr(value)
        if kind in (float, complex):
            return number(value)
        if isinstance(value, np.ndarray | np.generic):
            return self.literals.array(np.asarray(value)) + ("[()]" if isinstance(value, np.generic) else "")
        if isinstance(value, np.dtype):
            return f"np.dtype({self.literals.dtype(value)})"
        if kind is slice:
            return f"slice({write(value.start)}, {write(value.stop)}, {write(value.step)})"
        if kind is dict:
            return "{" + ", ".join(f"{write(key)}: {write(item)}" for key, item in value.items()) + "}"
        if kind in (list, tuple, set, frozenset):
            items = ", ".join(map(write, value))
            spelled: dict[type, str] = {list: f"[{items}]", tuple: f"({items}{',' * (len(value) == 1)})"}
            return spelled.get(kind, f"{kind.__name__}([{items}])")
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return f"{write(kind)}({self.arguments(value, {})})"
        if path := imports.public_path(value):
            return self.imports.through(path, self.dialect)
        if kind is partial:
            return f"{write(partial)}({self.arguments((value.func, *value.args), value.keywords)})"
        return f"{write(value.__self__)}.{value.__name__}" if kind is MethodType else None

    def _definition(self, value: Any, name: str) -> str | None:
        if isinstance(value, ModuleType):
            self.imports.add(value, name)
            return None
        if isinstance(value, np.ndarray):
            return self.literals.assignment(name, value)
        if text := self._plain(value):
            return f"{name} = {text}"
        if spelling := self.dialect.spell(value, self.write, name) or self._instance(value):
            self.has_state |= spelling.is_state
            return f"{name} = {spelling.text}\n{spelling.then}".strip()
        if isinstance(value, type):
            return self._class(value, name)
        inner = inspect.unwrap(self.dialect.unwrap(value) or value)
        if isinstance(inner, FunctionType) and not is_library(inner.__globals__.get("__name__")):
            node = syntax.definition(inner)
            if inner is value:
                node.decorator_list = []
            if inner is value or node.decorator_list:
                return self._function(inner, node, name)
        if self.dialect.unwrap(value):
            return f"{name} = {self.dialect.rewrap(value, self.write)}"
        raise Unwritable(
            f"it uses a {type(value).__name__}, which can be neither written as code, pickled nor imported"
        )

    def _instance(self, value: Any) -> Spelling | None:
        if isinstance(value, type) or not dataclasses.is_dataclass(value):
            return None
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        if list(inspect.signature(type(value).__init__).parameters)[1:] != list(fields):
            return None  # It has a constructor of its own, as Equinox's layers do.
        return Spelling(f"{self.write(type(value))}({self.arguments((), fields)})")

    def _function(self, function: FunctionType, node: ast.FunctionDef, name: str) -> str:
        used, arguments = syntax.referents(function), node.args
        used |= {n: function.__globals__[n] for n in syntax.names_in(*node.decorator_list) if n in function.__globals__}
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        self._resolve(node, used, function.__globals__)

        # A default was evaluated where the function was defined, so its value is written, not its text.
        def default(value: Any) -> ast.expr:
            return ast.parse(self.write(value), mode="eval").body

        given = function.__kwdefaults__ or {}
        arguments.defaults = list(map(default, function.__defaults__ or ()))
        arguments.kw_defaults = [default(given[a.arg]) if a.arg in given else None for a in arguments.kwonlyargs]
        node.name = name
        node.body = [ast.Global(each.names) if isinstance(each, ast.Nonlocal) else each for each in node.body]
        return ast.unparse(node)

    def _class(self, kind: Any, name: str) -> str:
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            self.imports.lines.add("from collections import namedtuple")
            return f"{name} = namedtuple({kind.__name__!r}, {list(kind._fields)})"
        try:
            node: Any = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
        except (OSError, TypeError, SyntaxError):
            raise Unwritable(f"the source of {kind.__qualname__} is not available") from None
        syntax.drop_annotations(node)
        for each in node.body:
            if isinstance(each, ast.AnnAssign):
                each.annotation = ast.Name("object")
        home = vars(sys.modules[kind.__module__])
        used = {n: home[n] for n in syntax.names_in(node) if n in home}
        for method in filter(inspect.isfunction, vars(kind).values()):
            used |= syntax.referents(method)
        self._resolve(node, used, home)
        node.name = name
        return ast.unparse(node)

    def _resolve(self, node: ast.AST, used: Mapping[str, Any], home: Mapping[str, Any]) -> None:
        """Bind what `node` refers to, and make it use the names that those got."""
        used = dict(used)
        # What is taken from a module that is not a library is written out too, as if it had been imported by name.
        for old, module in list(used.items()):
            if isinstance(module, ModuleType) and imports.is_own(module):
                for attribute in sorted(syntax.attributes_of(old, node) & vars(module).keys()):
                    used[syntax.flatten(node, old, attribute)] = vars(module)[attribute]
        names, mentioned = {}, syntax.names_in(node)
        # A global must not be renamed to what is a local here.
        own = {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)} | set(mentioned) - used.keys()
        for old in (name for name in mentioned if name in used):
            value = imports.seen_through(used[old], syntax.attributes_of(old, node))
            names[old] = self.bind(value, old, home)
        clashes = own & {new for old, new in names.items() if new != old}
        syntax.rename(node, names | {name: self.fresh(name) for name in sorted(clashes)})
