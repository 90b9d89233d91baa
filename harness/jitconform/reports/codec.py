"""Frozen dataclasses to strict JSON and back, led by their annotations."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import StrEnum
from functools import cache
from math import isfinite
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

NON_FINITE = ("nan", "inf", "-inf")
"""How the numbers that JSON lacks are written."""

_PLAIN = frozenset((type(None), str, int, bool))
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


class Mismatch(ValueError):
    """A JSON value is not of the type that belongs in its place."""

    def __init__(self, complaint: str) -> None:
        self.place, self.complaint = "", complaint

    def __str__(self) -> str:
        return f"{self.place.lstrip('.')} {self.complaint}"


def plain(value: Any) -> Any:
    """`value` in the built-in types themselves, which are all that xdist sends: no enums, none of NumPy's floats."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float):
        return float(value) if isfinite(value) else str(value)
    if isinstance(value, tuple):
        return list(map(plain, value))
    if isinstance(value, str):
        return str(value)
    items = (value if isinstance(value, dict) else vars(value)).items()
    # Most fields are plain already, and a large run has millions.
    return {key: each if type(each) in _PLAIN else plain(each) for key, each in items}


@cache
def reader(kind: Any) -> Callable[[Any], Any]:
    """The function that makes a `kind` of a JSON value, or raises `Mismatch`."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        present = reader(parts[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        item = reader(parts[0])
        return lambda value: tuple(_at(index, item, each) for index, each in enumerate(_of(list, value, "a list")))
    if origin is Mapping:
        item = reader(parts[1])
        return lambda value: {key: _at(key, item, each) for key, each in _of(dict, value, "an object").items()}
    if is_dataclass(kind):
        return _record_reader(kind)
    if issubclass(kind, StrEnum):
        return lambda value: _member(kind, value)
    if kind is float:
        return _number
    return lambda value: _of(kind, value, _WORDS[kind])


def required(kind: Any) -> list[str]:
    """The fields of a dataclass that have no default."""
    return [field.name for field in fields(kind) if field.default is MISSING and field.default_factory is MISSING]


def _record_reader(kind: Any) -> Callable[[Any], Any]:
    """Unknown fields are ignored and absent ones take their defaults, so that a format can gain fields."""
    hints = get_type_hints(kind)
    readers = {name: reader(hint) for name, hint in hints.items()}
    nullable = {name: None for name in required(kind) if get_origin(hints[name]) is UnionType}
    needed = [name for name in required(kind) if name not in nullable]
    simple = {name: each for name, hint in hints.items() for each in (str, int, bool) if hint in (each, each | None)}

    def read(value: Any) -> Any:
        given = {
            name: each if type(each) is simple.get(name) else _at(name, readers[name], each)
            for name, each in _of(dict, value, "an object").items()
            if each is not None and name in readers
        }
        for name in needed:
            if name not in given:
                raise Mismatch(f"has no {name}")
        return kind(**nullable | given)

    return read


def _at(key: str | int, read: Callable[[Any], Any], value: Any) -> Any:
    try:
        return read(value)
    except Mismatch as mismatch:
        mismatch.place = (f"[{key}]" if isinstance(key, int) else f".{key}") + mismatch.place
        raise


def _of(kind: type, value: Any, wanted: str) -> Any:
    if type(value) is not kind:
        raise Mismatch(f"is {value!r:.40}, and should be {wanted}")
    return value


def _number(value: Any) -> float:
    if type(value) is float:
        return value
    # By way of text, an integer too large for a float becomes infinity.
    return float(str(value) if type(value) is int or value in NON_FINITE else _of(float, value, _WORDS[float]))


def _member(kind: type[StrEnum], value: Any) -> StrEnum:
    try:
        return kind(value)
    except ValueError:
        raise Mismatch(f"is {value!r:.40}, and should be one of {', '.join(kind)}") from None
