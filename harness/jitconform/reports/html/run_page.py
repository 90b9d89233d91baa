"""Build the page of a run. Python makes every judgement, and the page's scripts only filter and draw."""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from importlib.resources import files
from typing import Any

import jinja2

from jitconform.model import dtypes
from jitconform.model.faults import PROFILE_EDGES
from jitconform.model.findings import rank
from jitconform.model.result import Outcome, Result
from jitconform.model.wording import blamed, counted, evidence, places, rerun_command, timed, way_to_allow
from jitconform.oracle.rules import RULES
from jitconform.reports.comparison import SIDES, comparison, disagree, paired
from jitconform.reports.environment import Environment, KnownFault
from jitconform.reports.groups import SHORT_NAMES, Section, caveats, grouped, new_failures
from jitconform.reports.harm import WORDS
from jitconform.reports.html import cell_words, search
from jitconform.reports.known_causes import RANKING, KnownCause, known_causes
from jitconform.reports.model_verdict import verdict
from jitconform.reports.results_file import RunRecord, encode
from jitconform.reports.scores import Standing, frameworks_of, scoreboard, standing

_SCRIPTS = (
    "cells.js",
    "search.js",
    "elements.js",
    "matrix.js",
    "tables.js",
    "plot.js",
    "faults.js",
    "own.js",
    "detail.js",
    "page.js",
)
_FIELDS = [field.name for field in fields(Result) if field.name not in ("id", "nodeid")]
_DERIVED: Mapping[str, Callable[[Result], Hashable]] = {
    "standing": standing,
    "qualifier": cell_words.qualifier,
    "evidence": lambda result: None if result.ok or result.outcome is Outcome.NOT_RUN else evidence(result),
    "blamed": blamed,
    "located": lambda result: tuple(places(result)),
    "advice": way_to_allow,
    "error_and_budget": cell_words.error_and_budget,
    "exception": cell_words.exception,
    "time_taken": cell_words.time_taken,
    "timed": lambda result: tuple(timed(result.speed)) if result.speed else (),
    "durations": cell_words.durations,
    "firing": cell_words.firing,
    "is_refusal": cell_words.is_refusal,
    "compilation": cell_words.compilation,
}
"""The scripts read these like fields of a result."""


def text_of(record: RunRecord) -> str:
    record = record.readable()
    causes = known_causes(record.results, record.environment)
    # JSON without "<" cannot close its script element, whatever a message says.
    data = json.dumps(_page_data(record, causes), allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.from_string(_source("page.html.jinja")).render(
        record=record,
        environment=record.environment,
        headline=_headline(record, causes),
        board=scoreboard(record),
        data=data,
        styles=_source("theme.css") + _source("page.css"),
        script="\n".join(map(_source, _SCRIPTS)),
    )


def _source(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _page_data(record: RunRecord, causes: Sequence[KnownCause]) -> dict[str, Any]:
    results, environment = record.results, record.environment
    positions = {id(result): position for position, result in enumerate(results)}
    frameworks = frameworks_of(results)
    pairs = [(pair.tf, pair.jax) for pair in paired(results) if pair.tf and pair.jax]
    differences = comparison(record).sections if set(SIDES) <= set(frameworks) else []
    shared = {name: _shared(getattr(result, name) for result in results) for name in _FIELDS}
    used = {name for result in results for name in result.known} | {cause.fault.name for cause in causes}
    return {
        "ids": list(_distinct(result.id or "" for result in results)),
        "reruns": [_rerun(result, environment) for result in results],
        "fields": shared | {name: _shared(map(derive, results)) for name, derive in _DERIVED.items()},
        "twins": [(positions[id(tf)], positions[id(jax)], disagree(tf, jax)) for tf, jax in pairs],
        "own": _own(results, positions),
        "faults": [_known_cause(cause, positions) for cause in causes],
        "ranking": RANKING,
        "synonyms": search.synonyms(result.case for result in results if result.family),
        "attention": [_section(section, positions) for section in (new_failures(record), caveats(record))],
        "differences": [_section(section, positions) for section in differences if section.groups],
        "frameworks": [{"name": f, "short": SHORT_NAMES.get(f, f), "title": environment.title(f)} for f in frameworks],
        "ledger": [[fault.name, _entry(fault)] for fault in environment.ledger if fault.name in used],
        "rules": [[rule.name, {"statement": rule.statement, "source": rule.source}] for rule in RULES.values()],
        "standings": list(Standing),
        "dtypes": dtypes.NAMES,
        "profileEdges": PROFILE_EDGES,
    }


def _headline(record: RunRecord, causes: Sequence[KnownCause]) -> str:
    """Return the verdict, with the numbers of new failures, errors, cells that did not run and known faults."""
    tally = Counter(map(standing, record.results))
    counts = ((tally[Standing.FAILED], "new failure"), (len(record.errors), "error"))
    troubles = [counted(count, noun) for count, noun in counts if count]
    troubles += [f"{counted(tally[Standing.NOT_RUN], 'cell')} not run"] * (Standing.NOT_RUN in tally)
    return f"{record.verdict}: {', '.join(troubles) or 'no new failure'}, {counted(len(causes), 'known fault')}"


def _entry(fault: KnownFault) -> dict[str, Any]:
    return {
        "name": fault.name,
        "severity": fault.severity,
        "reason": fault.reason,
        "versions": fault.versions,
        "workaround": fault.way_round,
        "report": fault.upstream,
        "link": fault.link,
    }


def _known_cause(cause: KnownCause, positions: Mapping[int, int]) -> dict[str, Any]:
    return _entry(cause.fault) | {
        "harm": WORDS.get(cause.harm),
        "example": cause.example and cell_words.example(cause.example),
        "cells": [positions[id(result)] for result in cause.results],
    }


def _own(results: Sequence[Result], positions: Mapping[int, int]) -> list[dict[str, Any]]:
    """Describe each function of the user's own. Those that fail come first."""

    def described(cells: Sequence[Result]) -> dict[str, Any]:
        of_ops = {fault.name: fault for result in cells for fault in result.faults_of_ops}
        return {
            "suite": cells[0].suite,
            "name": cells[0].case,
            "verdict": verdict(cells),
            # A failure that its test expected ranks below a pass, but it still decides the verdict.
            "standing": max(map(standing, [r for r in cells if not r.ok] or cells), key=list(Standing).index),
            "faults_of_ops": encode(sorted(of_ops.values(), key=lambda fault: rank(fault.severity))),
            "cells": [positions[id(result)] for result in cells],
        }

    own = (result for result in results if not result.built_in and result.check != "behaviour")
    functions = grouped(own, lambda result: (result.suite, result.case)).values()
    return [described(cells) for cells in sorted(functions, key=lambda cells: all(r.ok for r in cells))]


def _shared(values: Iterable[Hashable]) -> dict[str, Any]:
    """Encode one field of every result as its distinct values, and the index of each result's value among them."""
    distinct: dict[Hashable, int] = {}
    which = [distinct.setdefault(value, len(distinct)) for value in values]
    return {"values": encode(tuple(distinct)), "which": which}


def _distinct(ids: Iterable[str]) -> Iterator[str]:
    """Yield the ids, and number a repeated one. A user's file may share its ids with a built-in suite."""
    seen: Counter[str] = Counter()
    for name in ids:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _rerun(result: Result, environment: Environment) -> str:
    """Return the command that reruns a result, with the run's flags and any option that was not the default."""
    usual = Environment()
    options = {
        "device": (result.device, "cpu"),
        "depth": (environment.depth, usual.depth),
        "seed": (environment.seed, usual.seed),
    }
    given = [f"--jit-{name}={value}" for name, (value, default) in options.items() if value and value != default]
    command = rerun_command(result, given + ["--jit-no-caveats"] * environment.no_caveats)
    flags = [f"{name}={value}" for name, value in environment.flags.items()]
    return f"env {shlex.join(flags)} {command}" if flags else command


def _section(section: Section, positions: Mapping[int, int]) -> dict[str, Any]:
    groups = [
        {
            "where": group.where,
            "what": group.what,
            "cells": [positions[id(result)] for result in group.results],
            "counterparts": [positions[id(result)] for result in group.counterparts],
            "known": [fault.name for fault in group.faults],
        }
        for group in section.groups
    ]
    return {"title": section.title, "findings": groups}
