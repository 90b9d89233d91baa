"""The screen that `jitconform check` ends on: safe or not, and why."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import wrap

from jitconform.ledger.ledger import Entry
from jitconform.model.faults import Blame
from jitconform.model.findings import InvalidInput, rank
from jitconform.model.gaps import Effect, Note
from jitconform.model.installed import FRAMEWORKS
from jitconform.model.policy import has_evidence
from jitconform.model.result import COMPILE_ONLY, FAILURES, PASSES, Outcome, Result
from jitconform.model.wording import (
    at_line,
    blamed,
    caveats_of,
    counted,
    duration,
    evidence,
    listed,
    located,
    megabytes,
    sharpness,
    shortened,
    spread,
    visible,
)
from jitconform.reports import screen as terminal
from jitconform.reports.results_file import RunRecord

_MOST, _MOST_LINES = 4, 4
"""Entries in a list, and lines for an entry."""
_TRAINING = ("training",)
"""The `what` of the gap of a model that has no training step."""


@dataclass(frozen=True)
class CheckedModel:
    """What the screen says besides the results."""

    name: str
    notes: Sequence[str]
    other_backends: Sequence[str]
    """In words, each backend that was not tried, and why."""
    unselected: Sequence[str]
    """The names of the cells that an option such as `-k` left out."""

    def screen(self, record: RunRecord, stale: Sequence[Entry], *, verbose: bool = False) -> Iterator[str]:
        results, width = _in_order(record.shareable().results), terminal.size()[0]

        def section(title: str, entries: Iterable[str]) -> Iterator[str]:
            return _section(title, entries, verbose=verbose)

        yield shortened(f"{self.name}: {verdict(results, self)}", width)
        yield from (shortened(note, width) for note in self.notes[:_MOST])
        failed = {result.variation for result in results}
        if tried := dict.fromkeys(words for r in results if r.ok for words in r.variations if words not in failed):
            yield from wrap(f"Also passed on: {', '.join(tried)}", width, subsequent_indent="  ")
        yield from _table(record)
        yield from filter(None, (_judged(results), _distances(results)))
        if used := sorted({f"{r.matmul} on the {str(r.device).upper()}" for r in results if r.matmul}):
            yield f"Matmul precision: {', '.join(used)}"
        yield from _faults(results, verbose=verbose)
        yield from section("Compiles, but changes meaning", (str(b) for r in results for b in r.blockers if b.compiles))
        excused = (str(result.message) for result in results if result.outcome is Outcome.DIFFERS)
        yield from section("Differences that a rule allows", excused)
        unselected = [f"{counted(len(self.unselected), 'check')} that the options left out: {listed(self.unselected)}"]
        yield from section("Not checked", (*_gaps(results), *unselected * bool(self.unselected), *self.other_backends))
        yield from section("Caveats", (f"{name}: {text}" for r in results for name, text in caveats_of(r)))
        yield from section("On invalid inputs, which do not count for the verdict", _on_invalid_inputs(results))
        faults = sorted((f for result in results for f in result.faults_of_ops), key=lambda f: rank(f.severity))
        set_off = {fault.name for result in results for fault in result.explained_by}
        ranked = {f.name: f"{f.severity}: {f}" for f in faults if f.name not in set_off}
        yield from section("Known faults that no call set off, but whose operands can occur", ranked.values())
        yield from _speeds([result for result in results if result.speed])
        again = (each for result in results if result.speed for each in result.speed.recompiles)
        yield from section("It compiles again for", again)
        yield from section("Stale ledger entries", (entry.name for entry in stale))
        yield from section(record.verdict, record.complaints(everything=verbose) if record.errors else ())


def so_far(results: Sequence[Result]) -> Iterator[str]:
    """Yield what the values of inference show, while the other checks are still to come."""
    yield f"Inference: {verdict(results).partition(', for inference')[0].removesuffix(', with the caveats below')}"
    yield from filter(None, [_distances(results)])
    yield from _faults(results, verbose=False)


def verdict(results: Sequence[Result], model: CheckedModel | None = None) -> str:
    if wrong := [result for result in results if result.outcome in FAILURES]:
        known = f", {count} as the ledger knows" if (count := sum(bool(r.known) for r in wrong)) else ""
        what = "NOT SAFE across backends" if all(r.blame is Blame.PORT for r in wrong) else "NOT SAFE under XLA"
        what += ", nor without it" * all(r.blame in (Blame.OP, Blame.RULE, Blame.TRACING) for r in wrong)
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
    scope = ["for inference"] * any(gap.what == _TRAINING for result in results for gap in result.gaps)
    scope += [f"in {_title(results[0])}"] * bool(model and model.other_backends)
    has_gaps = any(r.caveats or r.blockers or any(_gaps_of(r, but=_TRAINING)) for r in results)
    caveats = "with the caveats below" * bool(has_gaps or (model and model.unselected))
    return ", ".join(filter(None, ("safe under XLA on these inputs", " ".join(scope), caveats)))


def _section(title: str, entries: Iterable[str], *, verbose: bool) -> Iterator[str]:
    found = list(dict.fromkeys(entries))
    shown, lines = (found, None) if verbose else (found[:_MOST], _MOST_LINES)
    if found:
        yield f"{title}:" if shown == found else f"{title} ({len(shown)} of {len(found)}; -v lists all):"
    for entry in shown:
        yield from wrap(
            visible(entry),
            terminal.size()[0],
            initial_indent="  ",
            subsequent_indent="    ",
            max_lines=lines,
            break_on_hyphens=False,
        )


def _faults(results: Sequence[Result], *, verbose: bool) -> Iterator[str]:
    blockers = (str(each) for result in results for each in result.blockers if not each.compiles)
    yield from _section("Stops compilation", blockers, verbose=verbose)
    failures = (r for r in results if r.outcome is not Outcome.NOT_RUN and not r.ok)
    yield from _section(
        "Failures", (_failure(r, results) for r in failures if all(b.compiles for b in r.blockers)), verbose=verbose
    )


def _failure(result: Result, results: Sequence[Result]) -> str:
    blame = blamed(result)
    if result.blame is Blame.PORT:
        is_traced_wrongly = any(r.blame is Blame.TRACING and r.case == result.case for r in results)
        blame = (
            "it is TensorFlow's trace that is wrong" if is_traced_wrongly else "the backends compute different things"
        )
    places = [words for words in located(result) if not words.startswith("changes meaning")]
    scopes = (gap.place.scope for gap in result.gaps if gap.place and gap.effect is Effect.FAILS)
    layer = next((f"it is called in {scope}" for scope in scopes if scope and scope not in evidence(result)), "")
    why = "; ".join(part.removesuffix(".") for part in (*(places[:2] or [evidence(result), layer]), blame) if part)
    return f"{_name(result)}{f', on {result.variation}' * bool(result.variation)}: {why}"


def _gaps(results: Sequence[Result]) -> Iterator[str]:
    """Yield each gap once, with the checks that have it."""
    having: dict[str, list[Result]] = {}
    for result in results:
        for words in dict.fromkeys(_gaps_of(result)):
            having.setdefault(words, []).append(result)
    if waiting := [_name(result) for result in results if result.outcome is Outcome.NOT_RUN]:
        yield f"{listed(waiting)}: the run ended first"
    for words, own in having.items():
        is_of_the_model = any(gap.what == _TRAINING and str(gap) == words for gap in own[0].gaps)
        yield words if is_of_the_model else f"{listed(list(map(_name, own)))}: {words}"


def _gaps_of(result: Result, but: tuple[str, ...] | None = None) -> Iterator[str]:
    """Yield what a result left out, apart from its caveats. A failure's verdict stands without the rest."""
    if result.outcome in FAILURES:
        return
    if result.unjudged and result.ok:
        yield f"{result.unjudged:,} of {result.elements:,} values, which are ill-conditioned or left open"
    for gap in result.gaps:
        if (
            gap.effect is Effect.NOTE
            and gap.name not in (Note.UNJUDGED, Note.BORROWED, *result.caveats)
            and gap.what != but
        ):
            yield str(gap)


def _judged(results: Sequence[Result]) -> str | None:
    counts = [(r.elements, r.unjudged or 0, 1 + len(r.variations)) for r in results if r.elements]
    if not counts:
        return None
    values, unjudged, calls = map(sum, zip(*counts, strict=True))
    share = f"{values - unjudged:,} of" if unjudged else "all"
    return f"Judged: {share} {counted(values, 'value')} of {counted(calls, 'call')}"


def _distances(results: Sequence[Result]) -> str | None:
    """Say how far the first case's values are from those of float64."""
    measured = [r for r in results if r.distance and r.check == "values" and (r.case,) != _TRAINING]
    parts = []
    for result in (r for r in measured if r.case == measured[0].case):
        assert result.distance is not None
        plain = "" if result.distance.eager is None else f" and {result.distance.eager:.1e} without"
        # JAX's eager ops are compiled by XLA too.
        parts.append(
            f"{_column_title(result)} {result.distance.compiled:.1e}" + f" with XLA{plain}" * (result.framework == "tf")
        )
    return f"Distance from exact, in {measured[0].case}: {'; '.join(parts)}" if parts else None


def _on_invalid_inputs(results: Sequence[Result]) -> Iterator[str]:
    """Yield a line for each input that XLA or JAX treats in another way, and then one for the rest."""
    by_condition: dict[str, list[tuple[Result, InvalidInput]]] = {}
    for result in results:
        for each in result.invalid_inputs:
            by_condition.setdefault(each.condition, []).append((result, each))
    steady = []
    for condition, found in by_condition.items():
        if not any(each.is_changed for _, each in found):
            steady.append(condition)
            continue
        clauses = [_change(result, each, is_first=not at) for at, (result, each) in enumerate(found)]
        yield f"If {condition}, {'; '.join(dict.fromkeys(clauses))}"
    if steady:
        yield f"The runs agree if {', or '.join(steady)}"


def _change(result: Result, found: InvalidInput, *, is_first: bool) -> str:
    if found.is_of_a_port:
        return f"{FRAMEWORKS['tf'].title} {found.plain} and " * is_first + f"{_title(result)} {found.compiled}"
    plain = f"{_title(result)} {found.plain}"
    if not found.is_changed:
        return f"{plain} with and without XLA"
    compiled = found.compiled.removeprefix("gives ") if found.plain.startswith("gives ") else found.compiled
    place = found.place
    layer = f", from layer `{place.scope.rpartition('/')[2]}`" if place and place.scope else ""
    line = at_line(place if place and place.file and not place.in_library else None)
    return f"{plain} and XLA {compiled}{layer or line}"


def _title(result: Result) -> str:
    return FRAMEWORKS[str(result.framework)].title


def _column_title(result: Result) -> str:
    return _title(result) + f" on the {str(result.device).upper()}" * (result.device != "cpu")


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
        # "Differs" would read as a failure here.
        outcome = "passes" if result.outcome is Outcome.DIFFERS else result.outcome
        row[columns.index(_column(result))] = f"{outcome} {sharpness(result)}".strip() + ", known" * bool(result.known)
    yield from _aligned(rows) if columns else ()


def _column(result: Result) -> tuple[str, str]:
    return result.framework or "", result.card or result.device or ""


def _speeds(timed: Sequence[Result]) -> Iterator[str]:
    rows = {"A call, with its quartiles": ["with XLA", "without", "compiling", "pays after", "memory"]}
    plain, choices = {}, []
    for result in timed:
        speed = result.speed
        assert speed is not None
        pays = counted(speed.pays_after, "call") if speed.pays_after else "never" if speed.is_slower else "unclear"
        times = spread(speed.with_xla), spread(speed.without_xla), duration(speed.compile)
        rows[_name(result)] = [*times, pays, megabytes(speed.peak_bytes) if speed.peak_bytes else ""]
        if result.framework == "tf":
            plain[_row(result), result.device] = speed.without_xla
        elif before := plain.get((_row(result), result.device)):
            after, ratio = speed.with_xla, before.median / speed.with_xla.median
            how = f"{ratio:.2g} times as fast" if after.high < before.low else "within the spread"
            how = f"{1 / ratio:.2g} times as slow" if before.high < after.low else how
            both = f"{duration(before.median)} in plain TensorFlow and {duration(after.median)} in JAX"
            choices.append(f"{_row(result)}: {both}, which is {how}")
    yield from _aligned(rows) if timed else ()
    yield from _section("Plain TensorFlow against JAX", choices, verbose=True)


def _in_order(results: Sequence[Result]) -> list[Result]:
    return sorted(
        results, key=lambda r: (r.case or "", r.check != "compiled", r.check != "values", r.framework != "tf")
    )


def _aligned(rows: Mapping[str, Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in (rows, *zip(*rows.values(), strict=True))]
    for label, row in rows.items():
        yield "  " + "  ".join(text.ljust(size) for text, size in zip((label, *row), widths, strict=True)).rstrip()
