"""Failures, grouped so that one cause reads as one line."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from jitconform.model.result import Result
from jitconform.reports.document import Finding, Section, grouped, largest_first
from jitconform.reports.environment import Environment, KnownFault
from jitconform.reports.pairs import SHORT_NAMES
from jitconform.reports.results_file import RunRecord
from jitconform.reports.standing import Standing, standing
from jitconform.reports.wording import ending, evidence, in_brief, kinds, rarity, subject

_FEW_CASES = 3
"""Wrong values in no more cases than this are taken to have a cause each, and in more to share one."""
_TELLING_LENGTH = 60


def by_cause(failures: Sequence[Result], environment: Environment) -> list[Finding]:
    """Those that the ledger does not know come first."""
    new = _by_likeness([result for result in failures if not result.known])
    return largest_first(new) + largest_first(_by_entry(failures, environment))


def named(findings: Iterable[Finding], framework: str | None) -> list[Finding]:
    """With the framework in front of the cells. A lone cell goes by its id, which `jitconform run` takes."""
    prefix = f"{SHORT_NAMES.get(framework, framework)}: " if framework else ""
    return [replace(f, where=(len(f.results) == 1 and f.results[0].id) or prefix + f.where) for f in findings]


def new_failures(record: RunRecord) -> Section:
    failed = grouped((r for r in record.results if standing(r) is Standing.FAILED), lambda result: result.framework)
    findings = (f for name, results in failed.items() for f in named(by_cause(results, record.environment), name))
    return Section("Not in the ledger", largest_first(findings), urgent=True)


def gist(result: Result) -> str:
    """The start of a message, without the names, dtypes and numbers that vary among cells with one cause."""
    text = (result.message or "").replace(result.case or "\0", "")
    return re.sub(r"\w*\d[\w.]*|\b(half|float|double|bool)\b", "", text)[:_TELLING_LENGTH]


def _by_entry(failures: Sequence[Result], environment: Environment) -> Iterator[Finding]:
    ledger = {fault.name: fault for fault in environment.ledger}
    # A table of unsupported ops has an entry for each cell, named "table/op/dtype".
    covered = ((name.partition("/")[0], result) for result in failures for name in result.known)
    for name, pairs in grouped(covered, lambda each: each[0]).items():
        results = [result for _, result in pairs]
        if name not in results[0].known:
            yield Finding(in_brief(results), f"{ending(results[0])}, though it runs eagerly", results)
            continue
        # Where a cell has several faults, its worst element may belong to another.
        alone = [result for result in results if len(result.known) == 1]
        what = f"{name}: {_example(alone, results)}".removesuffix(": ") if alone else name
        yield Finding(in_brief(results), what, results, [ledger.get(name) or KnownFault(name, "")])


def _by_likeness(failures: Sequence[Result]) -> Iterator[Finding]:
    for alike in grouped(failures, _signature).values():
        cases = grouped(alike, lambda result: result.case)
        for results in cases.values() if alike[0].worst and len(cases) <= _FEW_CASES else [alike]:
            first = results[0]
            # A message that is about an exception names it already.
            lead = first.outcome if first.error and first.error in (first.message or "") else ending(first)
            what = f"{lead}: {_example(results, results)}".removesuffix(": ")
            yield Finding(in_brief(results), what, results)


def _signature(result: Result) -> Hashable:
    return result.outcome, result.error, result.phase, kinds(result), None if result.worst else gist(result)


def _example(candidates: Sequence[Result], among: Sequence[Result]) -> str:
    chosen = min(candidates, key=rarity)
    several = chosen.worst and len(set(map(subject, among))) > 1
    return (f"{subject(chosen)} gives " if several else "") + evidence(chosen)
