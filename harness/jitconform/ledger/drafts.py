"""Drafting ledger entries for new failures. A draft lacks only its reason, and is refused until it has one."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import inf, isinf, isnan
from typing import Any

import tomlkit
from packaging.version import Version

from jitconform.ledger.ledger import Ledger, wrong_answer
from jitconform.model import dtypes
from jitconform.model.faults import ELEMENT_KINDS, Fault, Kind, Span
from jitconform.model.installed import FRAMEWORKS
from jitconform.model.result import FAILURES, Outcome, Result

_MOST_RANGES = 8
"""If the wrong elements need more input ranges than this, the fault is taken not to depend on the inputs."""
_MARGIN = 4
"""Another seed draws other inputs, so a draft's ranges and errors go this many times beyond those that were seen."""
_ROUNDING = 1000
"""An error of more ULP than this comes from cancellation, and varies far more in ULP than it does in size."""
_GROSS = 0.5
"""A relative error so large that a bound from here up would also admit zeros and doubled values."""
_FEW = 4
"""So few wrong elements do not show which inputs a fault depends on."""
_EXTREME = 1000
"""An input range that reaches beyond this magnitude is extended to infinity, and one below its reciprocal to zero."""


def draft(results: Iterable[Result], versions: Mapping[str, str | None], ledger: Ledger) -> list[str]:
    """Return a TOML entry for each case, framework and way of failing, except for faults that `ledger` explains."""
    causes: dict[tuple[Any, ...], list[Result]] = defaultdict(list)
    for result in results:
        # No ledger is consulted for a call of `check`.
        is_known = result.known or ledger.cover(result)
        if result.outcome in FAILURES and not is_known and (result.is_intercepted or not result.caller):
            new = replace(result, faults=ledger.unexplained(result))
            how = (new.outcome, new.error, new.phase, new.kinds, _quoted(new))
            causes[new.suite, new.case, new.framework, how].append(new)
    taken, drafts = {entry.name for entry in ledger.entries}, []
    for alike in causes.values():
        stem = re.sub(r"\W+", "-", f"{alike[0].framework} {alike[0].case} {alike[0].outcome}")
        taken.add(name := next(n for n in (f"{stem}-{k}" if k > 1 else stem for k in count(1)) if n not in taken))
        said = " ".join((alike[0].message or "").split())[:110]
        comment = f"# {''.join(filter(str.isprintable, said))}\n" if said else ""
        entry = _entry(name, alike, versions)
        if entry.get("max_error", 0) >= _GROSS:
            comment += "# max_error admits almost any value. Give the case a seed=, and a new draft pins the answer.\n"
        drafts.append(comment + tomlkit.dumps({"fault": [entry]}))
    return drafts


def _entry(name: str, alike: Sequence[Result], versions: Mapping[str, str | None]) -> dict[str, Any]:
    first, faults = alike[0], [fault for result in alike for fault in result.faults]
    since = tomlkit.inline_table()
    if (framework := FRAMEWORKS.get(first.framework or "")) and (version := versions.get(framework.module)):
        since[framework.module] = f">={Version(version).base_version}"
    cells = tomlkit.array()
    # A pattern has no way to write a brace.
    cells.extend(sorted(re.sub("[{}]", "*", result.id or "") for result in alike))
    details = {
        "error": first.error,
        "phase": first.phase and str(first.phase),
        "message": _quoted(first),
        "kind": sorted({str(fault.kind) for fault in faults}),
        **_bounds(alike),
    }
    return {
        "name": name,
        "cells": cells.multiline(len(cells) > 1),
        "versions": since,
        "reason": "",
        "outcome": str(first.outcome),
        **{key: value for key, value in details.items() if value},
    }


def _quoted(result: Result) -> str | None:
    asserts = result.outcome is Outcome.DIVERGES and Kind.ASSERTION in result.kinds
    return (result.message or "")[:60].strip() if asserts else None


def _bounds(alike: Sequence[Result]) -> dict[str, Any]:
    """Return the keys that bound the wrong elements: by their inputs, and by their error or else by their share."""
    faults = [fault for result in alike for fault in result.faults]
    bounds: dict[str, Any] = {"inputs": _inputs(faults)}
    sized = [(fault, result.dtype) for result in alike for fault in result.faults if fault.ulp is not None]
    ulp = _MARGIN * max((max(fault.ulp or 0, 1) for fault, _ in sized), default=0)
    error = _MARGIN * max((inf if fault.error is None else fault.error for fault, _ in sized), default=0)
    floats = (dtype for dtype in (dtypes.resolve(name) for _, name in sized if name) if dtypes.is_inexact(dtype))
    if ulp <= _ROUNDING and ulp * max(map(dtypes.eps, floats), default=0) < _GROSS:
        bounds["max_ulp"] = _rounded(ulp)
    elif 0 < error < _GROSS:
        bounds["max_error"] = _rounded(error)
    is_small = len(bounds) > 1
    # No bound tells one gross error from another. Where the inputs never change, the wrong answer itself does.
    if not is_small and all(result.has_fixed_inputs for result in alike) and all(fault.worst for fault in faults):
        return {"gives": list(dict.fromkeys(map(wrong_answer, faults)))}
    if not is_small or (not bounds["inputs"] and any(f.kind in ELEMENT_KINDS and f.ulp is None for f in faults)):
        # Allow four more elements, since a small count can double by chance.
        shares = ((2 * sum(fault.count for fault in r.faults) + 4) / (r.elements or 1) for r in alike)
        if (share := _rounded(max(shares))) < 1:
            bounds["max_share"] = share
            if not is_small and _are_few_and_ordinary(faults):
                del bounds["inputs"]
        elif not is_small:
            bounds["max_error" if 0 < error < inf else "max_ulp"] = _rounded(error if 0 < error < inf else ulp)
    return bounds


def _are_few_and_ordinary(faults: Sequence[Fault]) -> bool:
    """Return whether the elements may be wrong for their position, as misplaced ones are, and not for their inputs."""
    ends = [abs(end) for fault in faults for span in fault.inputs for end in (span.low, span.high)]
    return sum(fault.count for fault in faults) <= _FEW and all(1 / _EXTREME < end < _EXTREME for end in ends)


def _rounded(number: float) -> float:
    return min(float(f"{number:.2g}"), sys.float_info.max)


def _inputs(faults: Sequence[Fault]) -> list[Any]:
    """Return the input ranges of whichever argument needs the fewest.

    The list is empty if every argument needs too many, or has wrong elements at ordinary numbers of both signs.
    """
    by_argument = filter(None, map(_ranges, zip(*(fault.inputs for fault in faults), strict=False)))
    fewest: list[Any] = min(by_argument, key=len, default=[])
    return fewest if len(fewest) <= _MOST_RANGES else []


def _ranges(spans: Sequence[Span]) -> list[Any]:
    named = [s for s in spans if isnan(s.low) or isinf(s.low) or s.low == s.high == 0]
    merged: list[list[float]] = []
    for span in sorted((_widened(s) for s in spans if s not in named), key=lambda s: s.low):
        if merged and span.low <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], span.high)
        else:
            merged.append([span.low, span.high])
    if all(any(low <= one <= high for low, high in merged) for one in (-1, 1)):
        return []
    return [*merged, *sorted({f"{s.low:g}" for s in named})]


def _widened(span: Span) -> Span:
    least, most = sorted((abs(span.low), abs(span.high)))
    least = 0.0 if least < 1 / _EXTREME else _rounded(min(least, _EXTREME**2) / _MARGIN)
    most = inf if most > _EXTREME else _rounded(max(most, _EXTREME**-2) * _MARGIN)
    return Span(least, most) if span.low > 0 else Span(-most, -least)
