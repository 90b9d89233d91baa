"""The page of a run. Every judgement is made here; the page's scripts only filter and draw."""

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
from jitconform.model.findings import Severity
from jitconform.model.result import Result
from jitconform.model.wording import BLAME, SPELLINGS, counted, evidence, places, rerun_command, timed, way_to_allow
from jitconform.oracle.rules import RULES
from jitconform.reports.comparison import SIDES, comparison, disagree, paired
from jitconform.reports.environment import Environment
from jitconform.reports.groups import SHORT_NAMES, Section, causes, caveats, grouped, new_failures
from jitconform.reports.model_verdict import verdict
from jitconform.reports.results_file import RunRecord, encode
from jitconform.reports.scores import Standing, frameworks_of, scoreboard, standing

_SCRIPTS = (
    "cells.js",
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


def text_of(record: RunRecord) -> str:
    record = record.readable()
    # With no "<" in it, the data cannot end its element, whatever a message says.
    data = json.dumps(_page_data(record), allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.from_string(_source("page.html.jinja")).render(
        record=record,
        environment=record.environment,
        headline=_headline(record),
        board=scoreboard(record),
        data=data,
        styles=_source("page.css"),
        script="\n".join(map(_source, _SCRIPTS)),
    )


def _source(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _page_data(record: RunRecord) -> dict[str, Any]:
    results, environment = record.results, record.environment
    positions = {id(result): position for position, result in enumerate(results)}
    frameworks = frameworks_of(results)
    pairs = [(pair.tf, pair.jax) for pair in paired(results) if pair.tf and pair.jax]
    differences = comparison(record).sections if set(SIDES) <= set(frameworks) else []
    shared = {name: _shared(getattr(result, name) for result in results) for name in _FIELDS}
    parts = {fault.name: fault.part_of for fault in environment.ledger if fault.part_of}
    derived: dict[str, Callable[[Result], Hashable]] = {
        "standing": standing,
        "advice": way_to_allow,
        "timed": lambda result: tuple(timed(result.speed)) if result.speed else (),
        "located": lambda result: tuple(places(result)),
        "evidence": lambda result: None if result.ok else evidence(result),
        "causes": lambda result: tuple(causes(result, parts)),
    }
    return {
        "ids": list(_distinct(result.id or "" for result in results)),
        "reruns": [_rerun(result, environment) for result in results],
        "fields": shared | {name: _shared(map(derive, results)) for name, derive in derived.items()},
        "twins": [(positions[id(tf)], positions[id(jax)], disagree(tf, jax)) for tf, jax in pairs],
        "own": _own(results, positions),
        "spellings": SPELLINGS,
        "severities": list(Severity),
        "attention": [_section(section, positions) for section in (new_failures(record), caveats(record))],
        "differences": [_section(section, positions) for section in differences if section.groups],
        "frameworks": [{"name": f, "short": SHORT_NAMES.get(f, f), "title": environment.title(f)} for f in frameworks],
        "ledger": [[fault.name, {**vars(fault), "upstream": None, "link": fault.link}] for fault in environment.ledger],
        "rules": [[rule.name, {"statement": rule.statement, "source": rule.source}] for rule in RULES.values()],
        "blame": BLAME,
        "standings": list(Standing),
        "dtypes": dtypes.NAMES,
        "profileEdges": PROFILE_EDGES,
    }


def _headline(record: RunRecord) -> str:
    """The verdict, what is new, and how many known faults showed."""
    parts = {fault.name: fault.part_of for fault in record.environment.ledger if fault.part_of}
    known = {name for result in record.results for name in causes(result, parts)}
    failed = sum(standing(result) is Standing.FAILED for result in record.results)
    new = [counted(count, noun) for count, noun in ((failed, "new failure"), (len(record.errors), "error")) if count]
    return f"{record.verdict}: {', '.join(new) or 'no new failure'}, {counted(len(known), 'known fault')}"


def _own(results: Sequence[Result], positions: Mapping[int, int]) -> list[dict[str, Any]]:
    """Each function or model that is not of the built-in suites. Those that fail come first."""
    own = (result for result in results if not result.built_in and result.check != "behaviour")
    functions = sorted(grouped(own, lambda r: (r.suite, r.case)).items(), key=lambda each: all(r.ok for r in each[1]))
    return [
        {"suite": suite, "name": case, "verdict": verdict(cells), "cells": [positions[id(each)] for each in cells]}
        for (suite, case), cells in functions
    ]


def _shared(values: Iterable[Hashable]) -> dict[str, Any]:
    """A field of every result: each distinct value once, and which of them each result has."""
    distinct: dict[Hashable, int] = {}
    which = [distinct.setdefault(value, len(distinct)) for value in values]
    return {"values": encode(tuple(distinct)), "which": which}


def _distinct(ids: Iterable[str]) -> Iterator[str]:
    """The ids, with a count after a repeated one. A user's file may share its ids with a built-in suite."""
    seen: Counter[str] = Counter()
    for name in ids:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _rerun(result: Result, environment: Environment) -> str:
    """The command that reruns a result, with the run's flags and those of its options that are not the defaults."""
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
            "known": [fault.name for fault in group.faults],
        }
        for group in section.groups
    ]
    return {"title": section.title, "findings": groups}
