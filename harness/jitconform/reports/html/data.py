"""What the page's scripts are told. Every judgement is made here, and they only filter and draw."""

import shlex
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from jitconform.model import dtypes
from jitconform.model.result import PROFILE_EDGES, Result
from jitconform.model.wording import BLAME
from jitconform.oracle.rules import RULES
from jitconform.reports import codec
from jitconform.reports.causes import new_failures
from jitconform.reports.comparison import comparison
from jitconform.reports.document import Section
from jitconform.reports.environment import Environment
from jitconform.reports.pairs import SHORT_NAMES, SIDES, paired
from jitconform.reports.results_file import RunRecord
from jitconform.reports.standing import Standing, frameworks_of, standing

_FIELDS = [field.name for field in fields(Result) if field.name not in ("id", "nodeid", "built_in")]


def page_data(record: RunRecord) -> dict[str, Any]:
    results, environment = record.results, record.environment
    positions = {id(result): position for position, result in enumerate(results)}
    frameworks = frameworks_of(results)
    twins = [(positions[id(pair.tf)], positions[id(pair.jax)]) for pair in paired(results) if pair.tf and pair.jax]
    differences = comparison(record).sections if set(SIDES) <= set(frameworks) else []
    shared = {name: _shared(getattr(result, name) for result in results) for name in _FIELDS}
    return {
        "ids": list(_distinct(result.id or "" for result in results)),
        "reruns": [_rerun(result, environment) for result in results],
        "fields": shared | {"standing": _shared(map(standing, results))},
        "twins": twins,
        "failures": _section(new_failures(record), positions),
        "differences": [_section(section, positions) for section in differences if section.findings],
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
    return {"values": codec.plain(tuple(distinct)), "which": which}


def _distinct(ids: Iterable[str]) -> Iterator[str]:
    """A user's file may share its ids with a built-in suite, and each cell needs a link of its own."""
    seen: Counter[str] = Counter()
    for name in ids:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _rerun(result: Result, environment: Environment) -> str:
    """With the options that differ from the defaults, and the flags of the run."""
    program = ["jitconform", "run", result.id] if result.built_in else ["pytest", result.nodeid or result.id]
    usual = Environment()
    options = {
        "device": (result.device, "cpu"),
        "depth": (environment.depth, usual.depth),
        "seed": (environment.seed, 0),
    }
    given = [f"--jit-{name}={value}" for name, (value, default) in options.items() if value and value != default]
    flags = [f"{name}={value}" for name, value in environment.flags.items()]
    return shlex.join([*(["env", *flags] if flags else []), *map(str, program), *given])


def _section(section: Section, positions: Mapping[int, int]) -> dict[str, Any]:
    findings: Sequence[dict[str, Any]] = [
        {
            "where": finding.where,
            "what": finding.what,
            "cells": [positions[id(result)] for result in finding.results],
            "known": [fault.name for fault in finding.faults],
        }
        for finding in section.findings
    ]
    return {"title": section.title, "findings": findings}
