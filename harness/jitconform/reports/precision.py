"""Decide which of two results for the same inputs is more accurate."""

from collections.abc import Sequence

from jitconform.model.faults import Accuracy
from jitconform.model.result import Result
from jitconform.model.wording import figure, subject, variant
from jitconform.reports.groups import Both, CellGroup, dtype_order, grouped

FACTOR = 1.5
"""A result counts as less accurate only if its largest error is this many times the other's."""
SHARE = 0.1
"""The difference must also be this share of the budget. Where terms cancel, a smaller difference is chance."""
ROUNDING = 0.5
"""A correctly rounded result can be off by this many ULP, so a smaller error is luck."""

_ALARMING = 16
"""An error above this many ULP that is within its budget is due to cancellation, and is shown with the budget."""
_EXACT = Accuracy(0, 0, 0)


def is_better(ours: Result, theirs: Result) -> bool:
    """Return whether `ours` is clearly more accurate. The mean must agree, as the largest error may be an outlier."""
    a, b = ours.accuracy, theirs.accuracy
    if not a or not b or ours.input_digest != theirs.input_digest:
        return False
    return b.ulp > FACTOR * max(a.ulp, ROUNDING) and b.ulp - a.ulp >= SHARE * b.budget and b.mean_ulp > a.mean_ulp


def by_op(pairs: Sequence[Both], between: str) -> list[CellGroup]:
    """Return a group for each op, with both errors in each dtype. Plain values and larger differences come first."""
    found = []
    for name, alike in grouped(sorted(pairs, key=_weight, reverse=True), lambda pair: subject(pair[0])).items():
        by_dtype = grouped(alike, lambda pair: pair[0].dtype)
        figures = [_figures(by_dtype[dtype][0], between) for dtype in sorted(by_dtype, key=dtype_order)]
        found.append(CellGroup(name, "; ".join(figures), [first for first, _ in alike]))
    return found


def _figures(pair: Both, between: str) -> str:
    first, second = (figure((result.accuracy or _EXACT).ulp) for result in pair)
    worse = max((result.accuracy or _EXACT for result in pair), key=lambda accuracy: accuracy.ulp)
    allowed = f" of {figure(worse.budget)} allowed" if _ALARMING < worse.ulp <= worse.budget else ""
    return f"{' '.join(filter(None, (pair[0].dtype, variant(pair[0]))))}: {first} {between} {second} ULP{allowed}"


def _weight(pair: Both) -> tuple[bool, bool, float]:
    better, worse = sorted((result.accuracy or _EXACT for result in pair), key=lambda accuracy: accuracy.ulp)
    return not variant(pair[0]), pair[0].check != "gradients", (worse.ulp - better.ulp) / max(worse.budget, ROUNDING)
