"""`case` and `catalogue`: cases for pytest to collect."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import update_wrapper
from typing import Any, Unpack

from jitconform.api import catalogued
from jitconform.api.building import Options, build, choose
from jitconform.backends import FRAMEWORKS
from jitconform.model.case import Case, Function
from jitconform.model.depth import Depth
from jitconform.model.errors import CaseError
from jitconform.ops import FAMILIES


class Declaration:
    """What stands in a module for pytest to find. Marks apply to it as they do to a test function."""

    __name__ = "case"

    def cases(self, name: str, depth: Depth) -> Iterator[Case]:
        """`name` is what the module calls this object."""
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise CaseError("only a portable case can be called")


class _Single(Declaration):
    def __init__(self, function: Function | None, options: Mapping[str, Any]) -> None:
        self._case = build(function, options)
        self._function = function
        if function is not None:
            update_wrapper(self, function, updated=())
            self.__name__ = self._case.name
            self.pytestmark = list(getattr(function, "pytestmark", ()))

    def cases(self, name: str, depth: Depth) -> Iterator[Case]:
        yield replace(self._case, name=name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A portable case is still its function, so that others can build on it."""
        return (self._function or super().__call__)(*args, **kwargs)


class _Unfinished(Declaration):
    """`case(...)` without a function: a decorator, and an error if it is never applied."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options, self._applied = options, False

    def cases(self, name: str, depth: Depth) -> Iterator[Case]:
        if not self._applied:
            yield build(None, self._options)

    def __call__(self, *args: Any, **kwargs: Any) -> Declaration:
        self._applied = True
        return _Single(args[0], self._options)


class _Catalogue(Declaration):
    def __init__(self, families: tuple[str, ...]) -> None:
        self._families = families

    def cases(self, name: str, depth: Depth) -> Iterator[Case]:
        for family in self._families:
            yield from (replace(case, family=family) for op in FAMILIES[family] for case in catalogued.cases(op, depth))


def case(function: Function | None = None, /, **options: Unpack[Options]) -> Declaration:
    """Declare a function and its inputs. pytest collects one item for each check, framework and dtype.

    As a decorator it takes a portable function, whose first parameter is `xp`. With `tf=` or `jax=` it
    takes native functions, and is assigned to a name; with both, they are a port and must agree.
    """
    if function is None and not FRAMEWORKS.keys() & options.keys():
        return _Unfinished(options)
    return _Single(function, options)


def catalogue(*families: str) -> Declaration:
    """Declare a case for each op of these families of the catalogue, or of all of them."""
    return _Catalogue(choose("family", families or list(FAMILIES), FAMILIES))
