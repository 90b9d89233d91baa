"""A native function and its arguments as the source of a module, which any process can load.

Functions do not pickle, and a script needs their source anyway.
"""

import ast
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType
from typing import Any, Self

from jitconform.backends.protocol import Dialect
from jitconform.diagnosis.scripts.imports import Imports
from jitconform.diagnosis.scripts.syntax import Unwritable
from jitconform.diagnosis.scripts.writer import Code, Writer
from jitconform.model.arguments import Arguments
from jitconform.model.case import Function
from jitconform.model.nests import Container


@dataclass(frozen=True)
class Source:
    imports: Imports
    framework: str
    """The line that imports it."""
    definitions: str
    function: str
    """An expression."""
    arguments: str
    """As between the parentheses of a call, in variables of the names of the arrays."""
    is_compiled: bool
    has_state: bool

    @classmethod
    def each(cls, function: Function, arguments: Arguments, dialect: Dialect, taken: Sequence[str]) -> Iterator[Self]:
        """Ways to write a function, the most faithful first. `taken` starts with the names of the arrays."""
        inner = dialect.unwrap(function)
        for written in filter(None, (function, inner)):
            writer = Writer(dialect, taken)
            expression = writer.write(written)
            names = list(map(Code, taken[: len(arguments.slots)]))
            call = writer.arguments(*arguments.rebuild(names, partial(_packed, writer)))
            is_compiled = inner is not None and written is function
            yield cls(writer.imports, dialect.imports, writer.text(), expression, call, is_compiled, writer.has_state)

    @property
    def names(self) -> set[str]:
        """The globals that it defines or uses."""
        return {node.id for node in ast.walk(ast.parse(self._text([]))) if isinstance(node, ast.Name)}

    def load(self, names: Sequence[str]) -> tuple[Function, Function]:
        """The function, and one that takes the arrays and returns `args` and `kwargs`."""
        module = _loaded(self._text(names))
        return module.__function__, module.__arguments__

    def _text(self, names: Sequence[str]) -> str:
        body = (
            f"{self.definitions}\n\n__function__ = {self.function}\n"
            f"__arguments__ = lambda {', '.join(names)}: (lambda *args, **kwargs: (args, kwargs))({self.arguments})\n"
        )
        return f"{self.imports.text(self.framework, body)}\n\n{body}"


def _packed(writer: Writer, container: Container, children: Sequence[Any]) -> Code:
    return Code(container.source(writer.write, children))


@cache
def _loaded(text: str) -> Any:
    # AutoGraph reads a function's source, so it must be in a file. A worker's temporary folder goes with it.
    folder = Path(mkdtemp())
    (file := folder / "source.py").write_text(text, encoding="utf-8")
    spec = spec_from_file_location(f"source_{folder.name}", file)
    assert spec is not None and spec.loader is not None
    module: ModuleType = sys.modules.setdefault(spec.name, module_from_spec(spec))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise Unwritable(f"its source does not run on its own: {type(error).__name__}: {error}") from None
    return module
