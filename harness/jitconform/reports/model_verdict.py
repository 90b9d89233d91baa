"""The screen that `jitconform check` ends on: safe or not, and why."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import wrap

from jitconform.ledger.ledger import Entry
from jitconform.model.faults import Blame
from jitconform.model.findings import rank
from jitconform.model.policy import has_evidence
from jitconform.model.result import COMPILE_ONLY, FAILURES, PASSES, Outcome, Result
from jitconform.model.timings import Speed
from jitconform.model.wording import (
    caveats_of,
    counted,
    duration,
    evidence,
    located,
    megabytes,
    shortened,
    spread,
    visible,
)
from jitconform.reports import screen as terminal
from jitconform.reports.results_file import RunRecord

_MOST, _MOST_LINES = 3, 2
"""Entries in a list, and lines for an entry."""


def screen(
    target: str, notes: Sequence[str], record: RunRecord, stale: Sequence[Entry], *, verbose: bool = False
) -> Iterator[str]:
    results, width = record.results, terminal.size()[0]

    def section(title: str, entries: Iterable[str]) -> Iterator[str]:
        found = list(dict.fromkeys(entries))
        shown = found if verbose else found[:_MOST]
        if found:
            yield f"{title}:" if shown == found else f"{title} ({len(shown)} of {len(found)}; -v lists all):"
        for entry in shown:
            lines = None if verbose else _MOST_LINES
            yield from wrap(visible(entry), width, initial_indent="  ", subsequent_indent="    ", max_lines=lines)

    yield shortened(f"{target}: {verdict(results)}", width)
    yield from (shortened(note, width) for note in notes[:_MOST])
    yield from _table(record)
    if used := sorted({f"{r.matmul} on the {str(r.device).upper()}" for r in results if r.matmul}):
        yield f"Matmul precision: {', '.join(used)}"
    blockers = [blocker for result in results for blocker in result.blockers]
    failures = [r for r in results if not r.ok and all(blocker.compiles for blocker in r.blockers)]
    yield from section("Stops compilation", (str(each) for each in blockers if not each.compiles))
    yield from section("Failures", (f"{_name(r)}: {next(located(r), None) or evidence(r)}" for r in failures))
    yield from section("Compiles, but changes meaning", (str(each) for each in blockers if each.compiles))
    yield from section("Not checked", (f"{_name(r)}: {why}" for r in results if (why := _gap(r))))
    yield from section("Caveats", (f"{name}: {text}" for r in results for name, text in caveats_of(r)))
    faults = {fault.name: fault for result in results for fault in result.faults_of_ops}
    ranked = (f"{fault.severity}: {fault}" for fault in sorted(faults.values(), key=lambda fault: rank(fault.severity)))
    yield from section("Known faults of its ops, which these inputs need not set off", ranked)
    yield from _speeds({_name(result): result.speed for result in _in_order(results) if result.speed})
    again = (each for result in results if result.speed for each in result.speed.recompiles)
    yield from section("It compiles again for", again)
    yield from section("Stale ledger entries", (entry.name for entry in stale))
    yield from section(record.verdict, record.complaints(everything=verbose) if record.errors else ())


def verdict(results: Sequence[Result]) -> str:
    if wrong := [result for result in results if result.outcome in FAILURES]:
        known = f", {count} as the ledger knows" if (count := sum(bool(r.known) for r in wrong)) else ""
        what = "NOT SAFE across backends" if all(r.blame is Blame.PORT for r in wrong) else "NOT SAFE under XLA"
        what = "DOES NOT COMPILE for the GPU" if all(r.check == COMPILE_ONLY for r in wrong) else what
        return f"{what}: {len(wrong)} of {counted(len(results), 'check')} failed{known}"
    if any(r.outcome in (Outcome.ERROR, Outcome.NOT_RUN, Outcome.INCONCLUSIVE) for r in results):
        return "NO VERDICT, since not all of it could be judged"
    if any(r.check == COMPILE_ONLY and r.outcome in PASSES for r in results):
        return "compiles for the GPU; nothing was executed, so no value was checked"
    if not has_evidence(results):
        return "NO VERDICT, since nothing was judged"
    if any(result.disallowed for result in results):
        return "NOT ACCEPTED: the check is strict, and has a caveat"
    if not any(result.elements for result in results):
        return "compiles under XLA; no value was checked"
    has_gaps = any(r.caveats or r.blockers or _gap(r) for r in results)
    return "safe under XLA on these inputs" + ", with the caveats below" * has_gaps


def _gap(result: Result) -> str | None:
    if result.caveats:
        return None
    return result.message if result.outcome is Outcome.SKIPPED else result.weaker


def _name(result: Result) -> str:
    device = f" on {result.card or result.device}" * (result.device != "cpu")
    return f"{_row(result)} in {result.framework}{device}"


def _row(result: Result) -> str:
    """The case and the check. A cell that is only compiled goes by the check that would run it."""
    return f"{result.case} {result.id_on_cpu.rpartition('[')[2].partition('-')[0]}"


def _table(record: RunRecord) -> Iterator[str]:
    columns = sorted(set(map(_column, record.results)), reverse=True)
    rows = {"": [f"{record.environment.title(framework)}, {device}" for framework, device in columns]}
    for result in _in_order(record.results):
        row = rows.setdefault(visible(_row(result)), [""] * len(columns))
        sharpness = f" to {result.resolution:.0e}" if result.resolution and result.ok else ""
        row[columns.index(_column(result))] = f"{result.outcome}{sharpness}" + ", known" * bool(result.known)
    yield from _aligned(rows) if columns else ()


def _column(result: Result) -> tuple[str, str]:
    return result.framework or "", result.card or result.device or ""


def _speeds(speeds: Mapping[str, Speed]) -> Iterator[str]:
    rows = {"A call, with its quartiles": ["with XLA", "without", "compiling", "pays after", "memory"]}
    for name, speed in speeds.items():
        pays = counted(speed.pays_after, "call") if speed.pays_after else "never" if speed.is_slower else "unclear"
        times = spread(speed.with_xla), spread(speed.without_xla), duration(speed.compile)
        rows[name] = [*times, pays, megabytes(speed.peak_bytes) if speed.peak_bytes else ""]
    yield from _aligned(rows) if speeds else ()


def _in_order(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda r: (r.case or "", r.check != "compiled", r.check != "values"))


def _aligned(rows: Mapping[str, Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in (rows, *zip(*rows.values(), strict=True))]
    for label, row in rows.items():
        yield "  " + "  ".join(text.ljust(size) for text, size in zip((label, *row), widths, strict=True)).rstrip()
