"""Finding which wrong elements are explained by flushed subnormals, a rewrite or another rule in `rules.py`."""

from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.oracle import rules
from jitconform.oracle.band import differ
from jitconform.oracle.comparison import Comparison
from jitconform.program.program import Step

KINK = "kink"
_TESTS_FOR_EQUALITY = ("equal", "not_equal", "sign", "remainder", "truncate_remainder")
"""The remainder of two large floats is zero if they are equal, and large on either side of that."""


def flushes_to(value: Array, comparison: Comparison) -> Mask:
    return ~changed(dtypes.flush(value, comparison.band.dtype), comparison.got.astype(value.dtype))


def turns_on_a_sign_of_zero(c: Comparison) -> Mask:
    """Return a mask of the zeros where a zero is right, and of the infinities where no finite number is."""
    return np.asarray(((c.got == 0) & (c.band.right == 0)) | (np.isinf(c.got) & ~np.isfinite(c.band.right)))


def changed(value: Array, right: Array) -> Mask:
    """Return a mask of the elements that differ, even if only in the sign of a zero."""
    if value.dtype.kind != "f":
        return differ(value, right)
    return np.asarray(differ(value, right) | ((right == 0) & (np.signbit(value) != np.signbit(right))))


def is_slight(value: Array, right: Array, c: Comparison) -> Mask:
    """Return a mask of the elements where `value` differs from `right` by under 1/1000 of the compiled error."""
    if not dtypes.is_inexact(c.band.dtype):
        return np.zeros((), bool)
    return np.asarray(1000 * np.abs(value - right) < np.nan_to_num(c.band.error(c.got), posinf=0))


def only_compiled_is_not_finite(c: Comparison) -> Mask:
    """Return a mask of the unsettled elements that are finite exactly and eagerly, but not when compiled."""
    if c.eager is None or not dtypes.is_inexact(c.band.dtype) or not np.any(c.band.unsettled):
        return np.zeros((), bool)
    return np.asarray(c.band.unsettled & np.isfinite(c.band.right) & np.isfinite(c.eager) & ~np.isfinite(c.got))


def nan_eagerly_too(comparison: Comparison) -> Mask:
    # The eager run is skipped where it would only repeat the compiled one.
    eager = comparison.got if comparison.eager is None else comparison.eager
    return np.asarray(np.isnan(comparison.got) & np.isnan(eager))


def excuse_open(comparison: Comparison, left_open: dict[str, dict[str, Mask]]) -> Comparison:
    for rule, masks in left_open.items():
        elements = masks[comparison.path]
        if rule == KINK:
            comparison = comparison.leaving_open(elements)
            continue
        for answer in (a for a in (comparison.got, comparison.eager) if a is not None):
            comparison = comparison.noting(rules.RULES[rule], elements & comparison.band.rejects(answer))
        comparison = replace(comparison.leaving_out(elements), left_open=comparison.left_open | elements)
    return comparison


def eager_wrong(comparison: Comparison, left_open: dict[str, dict[str, Mask]]) -> Mask:
    """Return a mask of the elements that are right when compiled and wrong eagerly."""
    band, eager = comparison.band, comparison.eager
    if eager is None or not comparison.eager_differs:
        return np.zeros((), bool)
    wrong = band.rejects(eager) & ~band.rejects(comparison.got)
    if wrong.any() and dtypes.is_inexact(band.dtype):
        # Eager execution may flush subnormals too.
        wrong = wrong & ((eager != 0) | (band.right == 0) | (dtypes.flush(band.right, band.dtype) != 0))
    for masks in left_open.values():
        wrong = wrong & ~masks[comparison.path]
    return np.asarray(wrong)


def could_be_a_coincidence(c: Comparison) -> bool:
    """Return whether a wrong element is not finite, or is a number where NaN is right, also eagerly.

    The first follows a division by a difference that rounds to zero, and the second a negative number to a power that
    rounds to a whole number. More noise makes such a coincidence rarer, so only more runs can find it.
    """
    if not dtypes.is_inexact(c.band.dtype):
        return False
    lost_nan = np.isnan(c.band.right) & (c.eager is None or np.isfinite(c.eager))
    return bool((c.wrong & (~np.isfinite(c.got) | lost_nan)).any())


def tests_for_equality(step: Step) -> bool:
    """Return whether the step, or a step in its bodies, tells equal floats from floats that are merely close."""
    is_test = step.name in _TESTS_FOR_EQUALITY or (step.name == "astype" and step.results[0].dtype == bool)
    inner = (each for body in step.bodies for each in body.steps)
    return (is_test and dtypes.is_inexact(step.tested)) or any(map(tests_for_equality, inner))
