"""`case` and `catalogue`: cases for pytest to collect."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import update_wrapper
from typing import Any, Self, Unpack

from jitconform.api import catalogued
from jitconform.api.building import Options, build, choose
from jitconform.backends import FRAMEWORKS
from jitconform.model.case import Case, Function
from jitconform.model.depth import Depth
from jitconform.model.errors import CaseError
from jitconform.ops import FAMILIES

made: dict[int | None, list["Declaration"]] = {}
"""The declarations made under pytest, keyed by the `id` of `Origin.module`. The plugin uses them to find cases that
would never run."""


@dataclass(frozen=True)
class Origin:
    """Where a declaration was made. `call` and `statement` are each a file and a line."""

    call: tuple[str, int]
    statement: tuple[str, int]
    """The statement of a module or a class that led to the call, perhaps through a function that makes cases."""
    module: dict[str, Any] | None
    """The globals of the module that was being imported. None inside a test or a fixture."""

    @classmethod
    def here(cls) -> Self:
        call = statement = None
        frame = inspect.currentframe()
        while (frame := frame and frame.f_back) and not str(frame.f_globals.get("__name__")).startswith("_pytest."):
            code = frame.f_code
            if frame.f_globals is globals():
                continue
            place = code.co_filename, frame.f_lineno
            call = call or place
            if not code.co_flags & inspect.CO_OPTIMIZED:  # Not a function, so the body of a module or a class.
                statement = statement or place
            if code.co_name == "<module>":
                return cls(call, statement or call, frame.f_globals)
        call = call or ("", 0)
        return cls(call, call, None)


class Declaration:
    """The object that pytest collects from a test module. Marks apply to it as they do to a test function."""

    __name__ = "case"
    function_name = ""
    is_portable = False
    missing: frozenset[str] = frozenset()
    """The parameters of the function that have no argument yet, and that only `parametrize` can still fill."""

    def __init__(self) -> None:
        self.origin, self.was_called = Origin.here(), False

    def cases(self, name: str, depth: Depth, parameters: Mapping[str, Any] | None = None) -> Iterator[Case]:
        """Yield the cases. `name` is the declaration's name in its module; `parameters` are more keyword arguments."""
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise CaseError("only a portable case can be called")


class _Single(Declaration):
    def __init__(self, function: Function | None, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._function, self._options, self.is_portable = function, options, function is not None
        first = next((given for given in (function, *map(options.get, FRAMEWORKS)) if given is not None), None)
        self.function_name = getattr(first, "__name__", "").replace("<lambda>", "")
        try:
            self._case: Case | None = build(function, options)
        except CaseError:
            # A `parametrize` mark may still supply the missing arguments. If none does, collection raises again.
            self._case, self.missing = None, _unfilled(first, options, self.is_portable)
            may_be_marked = self.origin.module and "pytest" in sys.modules
            if not (self.missing and may_be_marked and options.keys() <= Options.__annotations__.keys()):
                raise
        if function is not None:
            update_wrapper(self, function, updated=())
            self.__name__ = self.function_name or "lambda"  # pytest puts no mark on what is called "<lambda>".
            self.pytestmark = list(getattr(function, "pytestmark", ()))

    def cases(self, name: str, depth: Depth, parameters: Mapping[str, Any] | None = None) -> Iterator[Case]:
        options = self._options
        if parameters:
            kwargs = options.get("kwargs") or {}
            if twice := sorted(parameters.keys() & kwargs):
                raise CaseError(f"{twice[0]!r} is given both in kwargs= and by parametrize")
            options = {**options, "kwargs": {**kwargs, **parameters}}
        yield replace(build(self._function, options) if parameters or not self._case else self._case, name=name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the portable function, so that other cases can build on this case."""
        self.was_called = True
        return (self._function or super().__call__)(*args, **kwargs)


class _Unfinished(Declaration):
    """The result of `case(...)` without a function. It is a decorator, and an error if it is never applied."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._options = options

    def cases(self, name: str, depth: Depth, parameters: Mapping[str, Any] | None = None) -> Iterator[Case]:
        if not self.was_called:
            yield build(None, self._options)

    def __call__(self, *args: Any, **kwargs: Any) -> Declaration:
        self.was_called = True
        return recorded(_Single(args[0], self._options))


class _Catalogue(Declaration):
    def __init__(self, families: tuple[str, ...]) -> None:
        super().__init__()
        self._families = families

    def cases(self, name: str, depth: Depth, parameters: Mapping[str, Any] | None = None) -> Iterator[Case]:
        if parameters:
            raise CaseError("the catalogue's ops have their own inputs, and cannot be parametrized")
        for family in self._families:
            yield from (replace(case, family=family) for op in FAMILIES[family] for case in catalogued.cases(op, depth))


def case(function: Function | None = None, /, **options: Unpack[Options]) -> Declaration:
    """Declare a function and its inputs. pytest collects one item for each check, framework and dtype.

    As a decorator it takes a portable function, whose first parameter is `xp`. With `tf=` or `jax=` it
    takes native functions; with both, or with a function as `original=`, they are a port and must agree.

    Bind it to a name of the test module or of a test class, alone or in lists, tuples and dicts.
    `pytest.mark.parametrize` passes more keyword arguments to its functions; see docs/reference/cases.md.
    """
    if function is None and not FRAMEWORKS.keys() & options.keys():
        return recorded(_Unfinished(options))
    return recorded(_Single(function, options))


def catalogue(*families: str) -> Declaration:
    """Declare a case for each op of these families of the catalogue, or of all of them."""
    return recorded(_Catalogue(choose("family", families or list(FAMILIES), FAMILIES)))


def recorded(declaration: Declaration) -> Declaration:
    if "pytest" in sys.modules:
        module = declaration.origin.module
        made.setdefault(id(module) if module else None, []).append(declaration)
    return declaration


def _unfilled(function: Any, options: Mapping[str, Any], takes_xp: bool) -> frozenset[str]:
    """Return the required parameters that `args` and `kwargs` do not fill, or none if they do not fit at all."""
    try:
        signature = inspect.signature(function)
        args, kwargs = options.get("args") or (), options.get("kwargs") or {}
        filled = signature.bind_partial(*[None] * takes_xp, *args, **kwargs).arguments
    except (TypeError, ValueError):
        return frozenset()
    by_keyword = (p for p in signature.parameters.values() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return frozenset(p.name for p in by_keyword if p.default is p.empty and p.name not in filled)
