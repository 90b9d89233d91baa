"""`pytest.mark.parametrize` on a case. pytest expands that mark only on functions, so this module imitates it."""

import enum
from collections import Counter
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field
from itertools import chain, islice, product
from typing import Any

import pytest

from jitconform.model.errors import CaseError

Param = type(pytest.param())


@dataclass(frozen=True)
class Variant:
    """One set of parameters."""

    id: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    marks: tuple[pytest.Mark | pytest.MarkDecorator, ...] = ()


def variants(node: pytest.Collector, own: Sequence[Any], missing: frozenset[str]) -> Iterator[Variant]:
    """Yield each combination of the parameter sets in a case's `own` marks, or one empty variant if there are none.

    A mark on the case's class or module may be meant for other tests, so it counts only if it fills a `missing`
    parameter.
    """
    inherited = [mark for mark in node.iter_markers("parametrize") if missing.intersection(_given(mark)["argnames"])]
    marks = [*(mark for mark in own if mark.name == "parametrize"), *inherited]
    names = Counter(name for mark in marks for name in _given(mark)["argnames"])
    if twice := [name for name, count in names.items() if count > 1]:
        raise CaseError(f"{twice[0]!r} is parametrized twice")
    combinations = list(product(*(_expand(mark, node.config) for mark in marks)))
    ids = distinct(["-".join(part.id for part in parts if part.id) for parts in combinations])
    for text, parts in zip(ids, combinations, strict=True):
        parameters = {name: value for part in parts for name, value in part.parameters.items()}
        yield Variant(text, parameters, tuple(chain.from_iterable(part.marks for part in parts)))


def label(value: object) -> str | None:
    """Return the text for a value in an id, or None if that text could differ between two processes."""
    if isinstance(value, str | int | float | complex | enum.Enum | None):
        return str(value)
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) else None


def distinct(names: Sequence[str]) -> Iterator[str]:
    """Yield the names, and number any that occur more than once: `f_0`, `f_1`."""
    counts, numbers = Counter(names), Counter[str]()
    for name in names:
        numbered = name
        while counts[name] > 1 and numbered in counts:
            numbered = f"{name}_{numbers[name]}"
            numbers[name] += 1
        yield numbered


def _given(mark: pytest.Mark) -> dict[str, Any]:
    """A `parametrize` mark's arguments by name, with `argnames` as a list."""
    given = dict(zip(("argnames", "argvalues", "indirect", "ids", "scope"), mark.args, strict=False)) | {**mark.kwargs}
    if not {"argnames", "argvalues"} <= given.keys() <= {"argnames", "argvalues", "indirect", "ids", "scope"}:
        raise CaseError("parametrize takes the names of parameters, a list of their values and perhaps ids=")
    if isinstance(names := given["argnames"], str):
        given["argnames"] = [name.strip() for name in names.split(",") if name.strip()]
        given["is_bare"] = "," not in names  # With a single name, each set is a bare value, not a tuple.
    return given


def _expand(mark: pytest.Mark, config: pytest.Config) -> list[Variant]:
    given = _given(mark)
    names, sets, ids = given["argnames"], list(given["argvalues"]), given.get("ids")
    listed = ", ".join(names)
    if given.get("indirect"):
        raise CaseError("a case takes no fixtures, so parametrize cannot be indirect")
    if not sets:
        raise CaseError(f"this case would never run: parametrize has no value for {listed}. Give it at least one")
    if isinstance(ids, Sized) and len(ids) not in (0, len(sets)):
        raise CaseError(f"parametrize needs one id for each set of {listed}: {len(sets)}, not {len(ids)}")
    chosen = dict(enumerate(islice(() if ids is None or callable(ids) else ids, len(sets))))

    def id_of(name: str, value: object, position: int) -> str:
        if callable(ids) and (custom_id := ids(value)) is not None:
            value = custom_id
        elif hooked := config.hook.pytest_make_parametrize_id(config=config, val=value, argname=name):
            value = hooked
        return label(value) or f"{name}{position}"

    expanded = []
    for position, values in enumerate(sets):
        param = values if isinstance(values, Param) else Param((values,) if given.get("is_bare") else values, (), None)
        if not isinstance(param.values, Sized) or len(param.values) != len(names):
            raise CaseError(f"set {position} of parametrize does not have one value for each of {listed}")
        parameters = dict(zip(names, param.values, strict=True))
        explicit = chosen.get(position) if param.id is None else param.id
        text = "-".join(id_of(*pair, position) for pair in parameters.items()) if explicit is None else label(explicit)
        text = "" if explicit is pytest.HIDDEN_PARAM else (text or str(position)).encode("unicode_escape").decode()
        expanded.append(Variant(text, parameters, tuple(param.marks)))
    return expanded
