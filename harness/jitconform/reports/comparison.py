"""TensorFlow beside JAX: what `jitconform compare` says."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitconform.backends import FRAMEWORKS
from jitconform.model.result import DEATHS, FAILURES, Kind, Outcome, Result
from jitconform.model.wording import counted, figure
from jitconform.reports import precision
from jitconform.reports.causes import by_cause
from jitconform.reports.document import Document, Finding, Section, grouped
from jitconform.reports.environment import Environment
from jitconform.reports.open_behaviour import settled_differently
from jitconform.reports.pairs import NO_VERDICT, OTHER, SHORT_NAMES, SIDES, Pair, paired
from jitconform.reports.results_file import RunRecord
from jitconform.reports.wording import dtype_order, ending, in_brief, kinds, subject, variant


def comparison(record: RunRecord, *, each_cell: bool = False) -> Document:
    environment = record.environment
    pairs = paired([result for result in record.results if result.outcome not in NO_VERDICT])
    both = [(pair.tf, pair.jax) for pair in pairs if pair.tf and pair.jax]
    passing = [(tf, jax) for tf, jax in both if all(each.ok and not _is_turned_down(each) for each in (tf, jax))]
    titles = {side: FRAMEWORKS[side].title for side in SIDES}
    sections = [
        *(Section(f"Only {titles[s]} compiles", _only_in(s, pairs, environment)) for s in SIDES),
        *(Section(f"{titles[s]} is wrong", _wrong_in(s, pairs, environment)) for s in SIDES),
        Section("Both are wrong", _wrong_in_both(both, environment)),
        Section("Open behaviour, settled differently", settled_differently(passing)),
        Section(f"{titles['tf']} is more accurate", _more_accurate(passing)),
        Section(f"{titles['jax']} is more accurate", _more_accurate([(jax, tf) for tf, jax in passing])),
    ]
    mentioned = {id(result) for section in sections for finding in section.findings for result in finding.results}
    alike = sum(id(tf) not in mentioned and id(jax) not in mentioned for tf, jax in both)
    notes = [f"Of {counted(len(both), 'cell')} that both frameworks were judged on, {alike:,} show no difference."]
    if environment.shard:
        notes.append(f"This is shard {environment.shard} alone. Merge the shards to pair every cell.")
    if each_cell:
        sections.append(Section("Each cell", _cell_by_cell(record.results)))
    where = f" on {', '.join(environment.devices)}" if environment.devices else ""
    return Document(" and ".join(map(environment.title, SIDES)) + where, notes, sections)


def _is_turned_down(result: Result) -> bool:
    refused = result.check == "refusal" and Kind.NOT_REFUSED not in kinds(result) and result.outcome not in DEATHS
    return refused or result.outcome in (Outcome.UNDEFINED, Outcome.UNSUPPORTED)


def _is_lacking(pair: Pair, side: str) -> bool:
    """Whether this side does not compile what the other does."""
    own, other = pair[side], pair[OTHER[side]]
    return bool(own and other and _is_turned_down(own) and not _is_turned_down(other) and other.outcome not in DEATHS)


def _only_in(side: str, pairs: Sequence[Pair], environment: Environment) -> list[Finding]:
    other = OTHER[side]
    name = SHORT_NAMES[other]
    defined = {(r.case, r.dtype) for pair in pairs if (r := pair[other]) and r.outcome is not Outcome.UNDEFINED}
    present = {case for case, _ in defined}

    def why(result: Result) -> str:
        if result.outcome is not Outcome.UNDEFINED:
            return "refused" if result.ok else "failed"
        if not result.family:
            return "undefined"
        if result.case not in present:
            return "op"
        if result.check == "gradients":
            return "derivative"
        return "option" if (result.case, result.dtype) in defined else "dtype"

    lacking = grouped((result for pair in pairs if _is_lacking(pair, other) and (result := pair[other])), why)
    refused = grouped(lacking.get("refused", []), lambda result: result.phase)
    undefined = grouped(lacking.get("undefined", []), lambda result: result.message)
    options = dict.fromkeys(f"{result.case} ({variant(result)})" for result in lacking.get("option", []))
    findings = [
        _by_name(lacking.get("op", []), f"{name} lacks the op"),
        *(Finding(in_brief(rs), f"{name} refuses it at {phase}: {_errors(rs)}", rs) for phase, rs in refused.items()),
        *(replace(f, what=f"{name} fails: {f.what}") for f in by_cause(lacking.get("failed", []), environment)),
        *_by_dtypes(lacking.get("dtype", []), name),
        Finding(", ".join(options), f"{name} lacks the option named, eagerly too", lacking.get("option", [])),
        _by_name(lacking.get("derivative", []), f"{name} has no such derivative"),
        *(Finding(in_brief(rs), f"undefined in {name}: {message}", rs) for message, rs in undefined.items()),
    ]
    return [finding for finding in findings if finding.results]


def _errors(results: Sequence[Result]) -> str:
    return ", ".join(error for error, _ in Counter(result.error or "" for result in results).most_common())


def _by_name(results: Sequence[Result], what: str) -> Finding:
    return Finding(", ".join(dict.fromkeys(result.case or "" for result in results)), what, results)


def _by_dtypes(results: Sequence[Result], name: str) -> Iterator[Finding]:
    """Dtypes that the same ops lack share a line."""
    by_dtype = grouped(sorted(results, key=lambda result: dtype_order(result.dtype)), lambda result: result.dtype or "")
    for alike in grouped(by_dtype, lambda dtype: frozenset(result.case for result in by_dtype[dtype])).values():
        cells = [result for dtype in alike for result in by_dtype[dtype]]
        yield _by_name(cells, f"{name} lacks it for {', '.join(alike)}, eagerly too")


def _fails(result: Result | None) -> bool:
    return result is not None and result.outcome in FAILURES


def _wrong_in(side: str, pairs: Sequence[Pair], environment: Environment) -> list[Finding]:
    """A fault that the other framework was tested for and is free of comes before one that it has no test for."""
    chosen = [p for p in pairs if _fails(p[side]) and not _fails(p[OTHER[side]]) and not _is_lacking(p, side)]
    answered = {id(pair[side]) for pair in chosen if pair[OTHER[side]]}
    findings = by_cause([result for pair in chosen if (result := pair[side])], environment)
    return sorted(findings, key=lambda f: (bool(f.faults), -sum(id(result) in answered for result in f.results)))


def _wrong_in_both(both: Sequence[tuple[Result, Result]], environment: Environment) -> list[Finding]:
    """A fault that they share is one finding. Where each has its own, each is named."""
    findings = by_cause([result for pair in both if all(map(_fails, pair)) for result in pair], environment)

    def whose(finding: Finding) -> str:
        sides = {result.framework or "" for result in finding.results}
        return f"in {SHORT_NAMES[sides.pop()]}, " if len(sides) == 1 else ""

    return [replace(finding, what=whose(finding) + finding.what) for finding in findings]


def _more_accurate(pairs: Sequence[tuple[Result, Result]]) -> list[Finding]:
    """Where the first of a pair is. An op on constants measures the compiler's evaluator, and not the op."""
    kernels = (pair for pair in pairs if not (pair[0].family and "constant" in variant(pair[0]).split("-")))
    return precision.findings([pair for pair in kernels if precision.is_better(*pair)], "against")


def _cell_by_cell(results: Sequence[Result]) -> list[Finding]:
    def order(result: Result) -> tuple[object, ...]:
        return result.case or "", subject(result), variant(result), dtype_order(result.dtype)

    findings = []
    for pair in sorted(paired(results), key=lambda pair: order(pair.results[0])):
        first = pair.results[0]
        where = " ".join(filter(None, (subject(first), first.dtype, variant(first))))
        what = "; ".join(f"{SHORT_NAMES[side]} {', '.join(_facts(pair[side]))}" for side in SIDES)
        findings.append(Finding(where, what, [first]))
    return findings


def _facts(result: Result | None) -> Iterator[str]:
    yield ending(result) if result else "has no such cell"
    if result and result.accuracy:
        yield f"{figure(result.accuracy.ulp)} ULP" if result.accuracy.ulp else "exact"
