"""Putting one function through the oracle, and through `allclose` on the very same runs."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import tensorflow as tf

import jitconform as jc
from jitconform import backends
from jitconform.checks import exceptions
from jitconform.model.result import FAILURES
from jitconform.model.run import Returned

from .honest import FORMULAS, LIBRARY_CALLS
from .library import FUNCTIONS
from .planted import PLANTED, X

TOLERANCES = (1e-6, 1e-3)
"""For `allclose`, as both `rtol` and `atol`."""
UNCOMPILED = "function left uncompiled"
_is_compiling = ContextVar("is_compiling", default=False)
TF, JAX = jc.Backend("tf", "cpu"), jc.Backend("jax", "cpu")


@dataclass(frozen=True)
class Scored:
    name: str
    route: str
    result: object
    allclose: tuple[bool, ...]
    """For each tolerance, whether comparing compiled with eager passes."""


def planted(name: str, dtype: str, seed: int) -> list[Scored]:
    """The cells with the fault. Each must pass without it, or catching it would show nothing."""
    for control in _with_fault(name, dtype, seed, bug=False):
        assert control.result.outcome not in FAILURES, (
            f"{name}, {control.route}: fails without its fault: {control.result}"
        )
    return _with_fault(name, dtype, seed, bug=True)


def _with_fault(name: str, dtype: str, seed: int, *, bug: bool) -> list[Scored]:
    """Planted three ways: by a compiler in a portable and in a native function, and in a port."""
    if name == UNCOMPILED:
        function = tf.function(tf.sin, jit_compile=not bug)
        return _scored(name, "native", tf=function, args=(X,), checks="values", dtypes=dtype, seed=seed)
    fault = PLANTED[name]

    def variant(is_buggy):
        return lambda xp, *args: fault.function(xp, bug and is_buggy(), *args)

    miscompiled = variant(_is_compiling.get)
    good, bad = TF.native(variant(lambda: False)), JAX.native(variant(lambda: True))
    has_floats = any("float" in argument.follows for argument in fault.args)
    options = {"args": fault.args, "checks": fault.check, "dtypes": dtype if has_floats else None, "seed": seed}
    with faulty_compilers():
        compiled = [
            *_scored(name, "portable", miscompiled, frameworks="jax", **options),
            *_scored(name, "native", tf=TF.native(miscompiled), **options),
        ]
    for each in compiled:
        assert each.result.blame in (None, "compilation"), f"{name}, {each.route}: the fault is not only in what ran"
    return [*compiled, *_scored(name, "port", tf=good, jax=bad, frameworks="jax", **options)]


@contextmanager
def faulty_compilers() -> Iterator[None]:
    """A scope in which each compiled run traces its function anew, with `_is_compiling` set.

    A function that goes wrong only then has its fault in the executable alone, and not in the trace that is its truth.
    """

    def faulty(real):
        def compiled(self, call, *args):
            token = _is_compiling.set(True)
            try:
                return real(self, replace(call), *args)
            finally:
                _is_compiling.reset(token)

        return compiled

    with ExitStack() as patches:
        for driver in map(backends.driver_class, backends.FRAMEWORKS):
            patches.enter_context(mock.patch.object(driver, "compiled", faulty(driver.compiled)))
        yield


def honest(name: str, dtype: str, seed: int) -> list[Scored]:
    options = {"checks": ("values", "gradients"), "dtypes": dtype, "seed": seed}
    if name in FORMULAS:
        formula, options["args"] = FORMULAS[name]
        found, pair = _scored(name, "portable", formula, **options), (TF.native(formula), JAX.native(formula))
    else:
        found, (*pair, options["args"]) = [], LIBRARY_CALLS[name]
    return [
        *found,
        *_scored(name, "native", tf=pair[0], **options),
        *_scored(name, "native", jax=pair[1], **options),
        *_scored(name, "port", tf=pair[0], jax=pair[1], frameworks="jax", **options),
    ]


def of_library(name: str) -> tuple[jc.Result, ...]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return jc.check(**FUNCTIONS[name]()).results


def _scored(name: str, route: str, *portable, **options) -> list[Scored]:
    with mock.patch.object(exceptions, "compare", wraps=exceptions.compare) as compare, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = jc.check(*portable, **options).results
    # Every cell passes its compiled run, its eager run and its original's through `compare`.
    runs = {call.args[0].cell.name: call.args[1:] for call in reversed(compare.call_args_list)}
    return [Scored(name, route, r, tuple(_allclose(route, *runs[r.id])) if r.id in runs else ()) for r in results]


def _allclose(route: str, compiled, eager, original) -> Iterator[bool]:
    expected = original if route == "port" else eager
    for tolerance in TOLERANCES:
        if not (isinstance(compiled, Returned) and isinstance(expected, Returned)):
            yield True  # Only a function that was not compiled gets here, and it returns what eager does.
            continue
        pairs = zip(compiled.arrays.values(), expected.arrays.values(), strict=True)
        yield all(np.allclose(a.astype(float), b.astype(float), tolerance, tolerance, equal_nan=True) for a, b in pairs)
