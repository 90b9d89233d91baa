"""The report: one page that holds its data, its styles and its scripts, and asks the network for nothing.

Every judgement is made here. The page's scripts only filter and draw.
"""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from jitconform.model import dtypes
from jitconform.model.result import PROFILE_EDGES, Result
from jitconform.model.wording import BLAME, located, rerun_command, timed, way_to_allow
from jitconform.oracle.rules import RULES
from jitconform.reports import outputs
from jitconform.reports.comparison import SIDES, comparison, paired
from jitconform.reports.environment import Environment
from jitconform.reports.groups import SHORT_NAMES, Section, caveats, new_failures
from jitconform.reports.results_file import RunRecord, encode
from jitconform.reports.scores import Standing, frameworks_of, scoreboard, standing

_SCRIPTS = ("cells.js", "elements.js", "matrix.js", "tables.js", "plot.js", "detail.js", "page.js")
_FIELDS = [field.name for field in fields(Result) if field.name not in ("id", "nodeid", "built_in")]


def text_of(record: RunRecord) -> str:
    record = record.readable()
    # With no "<" in it, the data cannot end its element, whatever a message says.
    data = json.dumps(_page_data(record), allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.from_string(_source("page.html.jinja")).render(
        record=record,
        environment=record.environment,
        board=scoreboard(record),
        data=data,
        styles=_source("page.css"),
        script="\n".join(map(_source, _SCRIPTS)),
    )


def write(path: Path, record: RunRecord) -> None:
    outputs.write(path, text_of(record))


def _source(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")


def _page_data(record: RunRecord) -> dict[str, Any]:
    results, environment = record.results, record.environment
    positions = {id(result): position for position, result in enumerate(results)}
    frameworks = frameworks_of(results)
    twins = [(positions[id(pair.tf)], positions[id(pair.jax)]) for pair in paired(results) if pair.tf and pair.jax]
    differences = comparison(record).sections if set(SIDES) <= set(frameworks) else []
    shared = {name: _shared(getattr(result, name) for result in results) for name in _FIELDS}
    derived: dict[str, Callable[[Result], Hashable]] = {
        "standing": standing,
        "advice": way_to_allow,
        "timed": lambda result: tuple(timed(result.speed)) if result.speed else (),
        "located": lambda result: tuple(located(result)),
    }
    return {
        "ids": list(_distinct(result.id or "" for result in results)),
        "reruns": [_rerun(result, environment) for result in results],
        "fields": shared | {name: _shared(map(derive, results)) for name, derive in derived.items()},
        "twins": twins,
        "attention": [_section(section, positions) for section in (new_failures(record), caveats(record))],
        "differences": [_section(section, positions) for section in differences if section.groups],
        "frameworks": [{"name": f, "short": SHORT_NAMES.get(f, f), "title": environment.title(f)} for f in frameworks],
        "ledger": [[fault.name, {"reason": fault.reason, "link": fault.link}] for fault in environment.ledger],
        "rules": [[rule.name, {"statement": rule.statement, "source": rule.source}] for rule in RULES.values()],
        "blame": BLAME,
        "standings": list(Standing),
        "dtypes": dtypes.NAMES,
        "profileEdges": PROFILE_EDGES,
    }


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
