"""Data as Python text, and the names and imports of the script that it is for."""

import builtins
import keyword
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jitconform.backends.scripts import Dialect
from jitconform.diagnosis.scripts.literals import Literals, number
from jitconform.ops.op import Op


class Code(str):
    """Source text, which `Writer.write` emits as it is instead of as a string literal."""


class Unwritable(Exception):
    """No script can be written that would show the failure."""


class Writer:
    def __init__(self, dialect: Dialect, reserved: Iterable[str] = (), *, may_save: bool = False) -> None:
        self.dialect, self.literals = dialect, Literals(dialect.extended_dtype, may_save)
        self.imports: set[str] = set()
        """The import statements that the script needs, besides those for the framework and NumPy."""
        self._taken = {"np", dialect.alias, "base64", "zlib", "Path", *reserved}

    def fresh(self, wanted: str) -> str:
        """An identifier like `wanted` that is not in use."""
        stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_") or "value"
        stem = f"_{stem}" if stem[0].isdigit() else stem
        names = (stem if n == 1 else f"{stem}_{n}" for n in range(1, sys.maxsize))
        name = next(n for n in names if not (n in self._taken or keyword.iskeyword(n) or hasattr(builtins, n)))
        self._taken.add(name)
        return name

    def write(self, value: Any) -> str:
        """An expression for an array, or for an op's option."""
        kind, write = type(value), self.write
        if kind is Code or value is ...:
            return "..." if value is ... else str(value)
        if value is None or kind in (bool, int, str, bytes, range):
            return repr(value)
        if kind in (float, complex):
            return number(value)
        if isinstance(value, np.ndarray | np.generic):
            return self.literals.array(np.asarray(value)) + ("[()]" if isinstance(value, np.generic) else "")
        if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
            return f"np.dtype({self.literals.dtype(np.dtype(value))})"
        if kind is slice:
            return f"slice({write(value.start)}, {write(value.stop)}, {write(value.step)})"
        if kind is dict:
            return "{" + ", ".join(f"{write(key)}: {write(item)}" for key, item in value.items()) + "}"
        if kind in (list, tuple):
            items = ", ".join(map(write, value))
            return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        raise Unwritable(f"a {kind.__name__} cannot be written as code")

    def arguments(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> str:
        return ", ".join([*map(self.write, args), *(f"{key}={self.write(value)}" for key, value in kwargs.items())])

    def catalogued(self, op: Op) -> str:
        """An expression for an op. The script then needs jitconform."""
        self.imports.add("from jitconform.program.program import op_named")
        return f"op_named({op.home or op.name!r})"

    def heading(self, framework: str, body: str) -> str:
        """Return the import statements that `body` needs. `framework` is the statement that imports the framework."""
        standard = [f"import {name}" for name in ("base64", "zlib") if re.search(rf"\b{name}\.\w+\(", body)]
        standard += ["from pathlib import Path"] * bool(self.literals.files)
        groups = [standard, sorted(filter(None, [framework, "import numpy as np"])), sorted(self.imports)]
        return "\n\n".join("\n".join(group) for group in groups if group)
