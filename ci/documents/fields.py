"""Read the fields of a dataclass, or the values of an enum, with the docstring that follows each in the source."""

import ast
import inspect
import typing
from collections.abc import Iterator
from dataclasses import is_dataclass
from enum import Enum
from itertools import zip_longest


def types_in(kind: type) -> list[type]:
    """Return `kind` and every dataclass and enum that its fields hold, at any depth."""
    kinds = [kind]
    for each in kinds:
        hints = () if issubclass(each, Enum) else typing.get_type_hints(each).values()
        kinds += dict.fromkeys(inner for hint in hints for inner in _named_by(hint) if inner not in kinds)
    return kinds


def summary(kind: type) -> str:
    """Return the docstring that the source gives the class, on one line. `__doc__` may be generated or inherited."""
    return " ".join((ast.get_docstring(_definition(kind)) or "").split())


def descriptions(kind: type) -> dict[str, str]:
    """Map each field's name, or each enum member's value, to its docstring on one line."""
    owners = [kind, *reversed(kind.__bases__)] if is_dataclass(kind) else [kind]
    bodies = [_definition(owner).body for owner in owners if owner is not object]
    described = {}
    for node, after in (pair for body in bodies for pair in zip_longest(body, body[1:])):
        if isinstance(node, ast.AnnAssign | ast.Assign):
            name = node.target.id if isinstance(node, ast.AnnAssign) else kind[node.targets[0].id].value
            described[name] = " ".join(after.value.value.split()) if isinstance(after, ast.Expr) else ""
    return described


def _named_by(hint: typing.Any) -> Iterator[type]:
    if is_dataclass(hint) or (inspect.isclass(hint) and not typing.get_args(hint) and issubclass(hint, Enum)):
        yield hint
    for argument in typing.get_args(hint):
        yield from _named_by(argument)


def _definition(kind: type) -> typing.Any:
    """Parse the class, and return its node."""
    return ast.parse(inspect.getsource(kind)).body[0]
