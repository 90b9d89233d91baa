"""How things are written in a framework, for scripts that stand alone. Using a dialect imports no framework."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Spelling:
    """An expression for an object, and statements that finish it once `{name}` holds it."""

    text: str
    then: str = ""
    is_state: bool = False


@dataclass(frozen=True)
class Form:
    """A project's form for bug reports: the text for each label, over the fields of `diagnosis.issue`."""

    address: str
    fields: Mapping[str, str]


@dataclass(frozen=True)
class Dialect:
    """Its strings are templates for `str.format`."""

    alias: str
    imports: str
    compiler: str
    compiles_eager_ops: bool
    extended_dtype: Callable[[str], str]
    tensor: str
    to_numpy: str
    wide: str
    """Turns 64-bit dtypes on."""
    on_device: str
    jit: str
    signature: str
    """Options of `jit` that hide the sizes of these `specs`."""
    spec: str
    eagerly: str
    """Statements around an indented or plain `call`, which set `eager`."""
    vectorised: str
    scan: str
    cond: str
    derivatives: Mapping[str, str]
    """By mode: statements that return a list, from `function`, its `sources` and their `directions`."""
    conjugate: str
    """Empty unless its complex gradients are the conjugates of those that the oracle has."""
    variable: str | None
    """The variable called `name` among those that `function` uses."""
    spell: Callable[[Any, Callable[[Any], str], str], Spelling | None]
    """`(value, write, name)` for the framework's own objects. `write` gives text for what they hold."""
    unwrap: Callable[[Any], Callable[..., Any] | None]
    """The Python function inside one that is wrapped in the compiler."""
    rewrap: Callable[[Any, Callable[[Any], str]], str]
    form: Form


@cache
def dialect(framework: str) -> Dialect:
    found: Dialect = import_module(f"jitconform.backends.{framework}.dialect").DIALECT
    return found
