"""Results in a few words each."""

from collections.abc import Sequence

from jitconform.model import dtypes
from jitconform.model.result import Element, Kind, Result
from jitconform.reports.document import grouped

_MOST_DTYPES, _MOST_DTYPE_SETS, _MOST_VARIANTS = 4, 3, 3
_ROLES = {"gradients": "{} gradient", "invalid": "{} on invalid input"}


def subject(result: Result) -> str:
    """What a cell is about, as in `exp gradient`."""
    return _ROLES.get(result.check or "", "{}").format(result.case or result.id)


def variant(result: Result) -> str:
    """Empty for a gradient in the usual mode, as for a plain value."""
    return "" if (result.check, result.variant) == ("gradients", "reverse") else result.variant or ""


def in_brief(results: Sequence[Result]) -> str:
    """Cells by op and dtype, as in `asin, acos (float32, float64); gelu (float64)`."""
    subjects = grouped(results, subject)
    alike = grouped(subjects, lambda name: _dtypes(subjects[name]))
    if len(alike) > _MOST_DTYPE_SETS:
        return ", ".join(subjects)
    if len(subjects) == 1:
        variants = sorted(set(map(variant, results)))
        named = ", ".join(variants) if all(variants) and len(variants) <= _MOST_VARIANTS else ""
        alike = {"; ".join(filter(None, (which, named))): names for which, names in alike.items()}
    return "; ".join(", ".join(names) + (f" ({which})" if which else "") for which, names in alike.items())


def dtype_order(name: str | None) -> tuple[int, str]:
    return (dtypes.NAMES.index(name) if name in dtypes.NAMES else len(dtypes.NAMES), name or "")


def _dtypes(results: Sequence[Result]) -> str:
    names = sorted({result.dtype for result in results if result.dtype}, key=dtype_order)
    if names == list(dtypes.FLOATS):
        return "all floats"
    return ", ".join(names) if len(names) <= _MOST_DTYPES else f"{len(names)} dtypes"


def rarity(result: Result) -> tuple[bool, ...]:
    """Least for the cell that a reader is likeliest to meet: a value, in float32, with no variant."""
    return (
        result.check == "gradients",
        result.dtype != "float32",
        "complex" in (result.dtype or ""),
        bool(variant(result)),
    )


def kinds(result: Result) -> tuple[Kind, ...]:
    return tuple(sorted({fault.kind for fault in result.faults}))


def ending(result: Result) -> str:
    """The outcome and its manner, as in `diverges (nan-dropped)` or `unsupported (TypeError at trace)`."""
    raised = result.error and result.error + (f" at {result.phase}" if result.phase else "")
    manner = ", ".join(kinds(result)) or raised or result.observed
    return f"{result.outcome} ({manner})" if manner else str(result.outcome)


def place(element: Element) -> str:
    """An element by its inputs, or failing that by its position."""
    return ", ".join(element.inputs) or element.array + (str(list(element.index)) if element.index else "")


def evidence(result: Result) -> str:
    """The worst element of a failure, or else its message."""
    if not (worst := result.worst):
        return result.message or ""
    size = f" ({result.message})" if " ULP, " in (result.message or "") else ""
    return f"{worst.compiled}, not {worst.right}, at {place(worst)}{size}"
