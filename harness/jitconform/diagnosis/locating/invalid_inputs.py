"""Finding what XLA changes when a model gets invalid inputs, and in which layer. No verdict depends on this."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from jitconform.checks.trial import Trial
from jitconform.checks.variations import Rerun, trial_of
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.findings import InvalidInput
from jitconform.model.place import Place
from jitconform.model.run import Arrays, Raised, Returned, Run, Uncompiled
from jitconform.model.usage import Variation
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.importing import ImportOptions
from jitconform.oracle.noting import Unimportable
from jitconform.oracle.pieces.cuts import Cuts, Everywhere, choose
from jitconform.oracle.pieces.forcing import Forced, Where
from jitconform.oracle.spreads import Allowance, relative_differences
from jitconform.program.namespace import Value

_MOST_LOCATED = 6
"""The most changes that are located. Each costs a compile, and a table of features has many similar inputs."""
_BEYOND_ROUNDING = 0.25
"""A relative difference larger than any that rounding causes in the result of one op."""


def measured(first: Trial, judged: Collection[str]) -> Iterator[InvalidInput]:
    """Yield what XLA changes for each invalid variation of the inputs, and each valid one that the model raises on.

    The latter are the required variations that are not among the `judged`.
    """
    assert first.case.usage is not None
    rerun, usage, located = Rerun(first), first.case.usage, 0
    refused = (each for each in usage.valid if each.words not in judged and not each.is_optional)
    for variation in (*(replace(each, words=f"it gets {each.words}") for each in refused), *usage.invalid):
        compiled, plain = rerun.runs(variation)
        if isinstance(compiled, Uncompiled) or isinstance(plain, Uncompiled):
            continue
        if isinstance(plain, Raised) and plain.missing_op:
            continue
        finding = _compared(rerun, variation.words, compiled, plain)
        if finding.is_changed and not first.original and (located := located + 1) <= _MOST_LOCATED:
            finding = replace(finding, place=_first_change(first, variation, is_error=isinstance(plain, Raised)))
        yield replace(finding, is_of_a_port=bool(first.original))


def _compared(rerun: Rerun, condition: str, compiled: Run, plain: Run) -> InvalidInput:
    if isinstance(compiled, Returned) and isinstance(plain, Returned):
        if values := _most_changed(*rerun.arrays(compiled, plain), rerun.allowance):
            return InvalidInput(condition, f"gives {values[0]}", f"gives {values[1]}", is_changed=True)
        return InvalidInput(condition, _ending(plain), _ending(plain))
    return InvalidInput(condition, _ending(plain), _ending(compiled), is_changed=type(plain) is not type(compiled))


def _ending(run: Run) -> str:
    """Describe a run by its error, else by its first value that is not finite, else by its first value."""
    if isinstance(run, Raised):
        return f"raises {run.error}"
    floats = [array for array in run.arrays.values() if dtypes.is_inexact(array.dtype)]
    values = (*(array[~np.isfinite(array)] for array in floats), *run.arrays.values())
    return next((f"gives {_number(each.flat[0])}" for each in values if each.size), "returns")


def _most_changed(got: Arrays, plain: Arrays, allowance: Allowance | None) -> tuple[str, str] | None:
    """Return the value without XLA and with XLA of the element that is furthest beyond the allowance, if any."""
    worst, values = 0.0, None
    for path in (path for path in got if path in plain and got[path].size):
        if got[path].shape != plain[path].shape:
            return f"the shape {list(plain[path].shape)}", f"the shape {list(got[path].shape)}"
        allowed = allowance.spreads[path].largest if allowance and path in allowance.spreads else _BEYOND_ROUNDING
        differences = relative_differences(got[path], plain[path])
        if (largest := differences.max()) > max(worst, min(allowed, _BEYOND_ROUNDING)):
            worst, values = largest, [arrays[path].flat[differences.argmax()] for arrays in (plain, got)]
    if values is None:
        return None
    pairs = [(_number(values[0], digits), _number(values[1], digits)) for digits in (3, 5, 8)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[-1])


def _number(value: np.generic, digits: int = 3) -> str:
    if not dtypes.is_inexact(np.asarray(value).dtype):
        return str(value)
    return "NaN" if np.isnan(value) else f"{dtypes.widen(np.asarray(value)).item():.{digits}g}"


class _Changed(Unimportable):
    """An op's eager kernel does not give what it gave under XLA."""


class _Comparing(Forced):
    def _reached(self, pairs: Mapping[Where, tuple[Value, Array]]) -> None:
        if any((relative_differences(got, self.known(x)) > _BEYOND_ROUNDING).any() for x, got in pairs.values()):
            raise _Changed


def _first_change(first: Trial, variation: Variation, *, is_error: bool) -> Place | None:
    """Return the source location of the first op whose eager kernel raises, or differs from the compiled run.

    The trace is run op by op, and each kernel is given the operands that its op had under XLA.
    """
    subject = trial_of(first, variation).subject
    with suppress(Unimportable):
        cuts: Cuts = {} if is_error else choose(subject.trace.outline, exposed=Everywhere())
        with_cuts = partial(subject.driver.compiled_with_cuts, trace=subject.trace, cuts=cuts)
        if cuts and not isinstance(subject.run(with_cuts), Returned):
            return None
        xp = _Comparing(cuts, Arithmetic(), first.rng, ImportOptions(by_kernels=True))
        try:
            with subject.kept():
                subject.interpreter(())(xp, list(map(xp.given, subject.call.arguments.arrays)))
        except Unimportable as stop:
            if xp.site and is_error != isinstance(stop, _Changed):
                return subject.trace.describe(xp.site)[1]
    return None
