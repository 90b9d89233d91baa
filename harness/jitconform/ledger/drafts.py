"""Entries for new failures, complete but for their reasons. The ledger refuses them until those are written."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import isinf, isnan
from typing import Any

import tomlkit
from packaging.version import Version

from jitconform.ledger.ledger import Ledger
from jitconform.model.faults import Fault, Kind, Span
from jitconform.model.installed import FRAMEWORKS
from jitconform.model.result import FAILURES, Outcome, Result

_MOST_RANGES = 8
"""With more, the inputs are no part of the cause."""


def draft(results: Iterable[Result], versions: Mapping[str, str | None], ledger: Ledger) -> list[str]:
    """One entry, as TOML, for each case, framework and way of failing. Faults that `ledger` explains are left out."""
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
        drafts.append(comment + tomlkit.dumps({"fault": [_entry(name, alike, versions)]}))
    return drafts


def _entry(name: str, alike: Sequence[Result], versions: Mapping[str, str | None]) -> dict[str, Any]:
    first, faults = alike[0], [fault for result in alike for fault in result.faults]
    since = tomlkit.inline_table()
    if (framework := FRAMEWORKS.get(first.framework or "")) and (found := versions.get(framework.module)):
        since[framework.module] = f">={Version(found).base_version}"
    cells = tomlkit.array()
    # A pattern has no way to write a brace.
    cells.extend(sorted(re.sub("[{}]", "*", result.id or "") for result in alike))
    errors = [fault.ulp for fault in faults if fault.ulp is not None]
    details = {
        "error": first.error,
        "phase": first.phase and str(first.phase),
        "message": _quoted(first),
        "kind": sorted({str(fault.kind) for fault in faults}),
        "inputs": _inputs(faults),
        "max_ulp": min(float(f"{1.1 * max(*errors, 1):.2g}"), sys.float_info.max) if errors else None,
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


def _inputs(faults: Sequence[Fault]) -> list[Any]:
    """The ranges of whichever argument needs the fewest."""
    by_argument = map(_ranges, zip(*(fault.inputs for fault in faults), strict=False))
    fewest: list[Any] = min(by_argument, key=len, default=[])
    return fewest if len(fewest) <= _MOST_RANGES else []


def _ranges(spans: Sequence[Span]) -> list[Any]:
    named = [s for s in spans if isnan(s.low) or isinf(s.low) or s.low == s.high == 0]
    merged: list[list[float]] = []
    for span in sorted((s for s in spans if s not in named), key=lambda s: s.low):
        if merged and span.low <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], span.high)
        else:
            merged.append([span.low, span.high])
    return [*merged, *sorted({f"{s.low:g}" for s in named})]
