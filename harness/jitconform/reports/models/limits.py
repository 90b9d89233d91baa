"""What qualifies a model's verdict: gaps, caveats, invalid inputs, and known faults that no call triggered."""

from collections.abc import Iterable, Iterator, Sequence

from jitconform.model.findings import InvalidInput, rank
from jitconform.model.installed import FRAMEWORKS
from jitconform.model.result import Outcome, Result
from jitconform.model.wording import at_line, caveats_of, counted, listed
from jitconform.reports.environment import web_address
from jitconform.reports.model_verdict import lacks_training, left_out
from jitconform.reports.models import naming
from jitconform.reports.models.failures import known_fault
from jitconform.reports.models.summary import Line, Section
from jitconform.reports.results_file import RunRecord

CAVEATS = "Caveats"


def limits(record: RunRecord, results: Sequence[Result]) -> Iterator[Section]:
    assert record.model is not None
    model = record.model
    unselected = [f"{counted(len(model.unselected), 'check')} that the options left out: {listed(model.unselected)}"]
    caveats = (f"{name}: {text}" for r in results for name, text in caveats_of(r) if name not in r.disallowed)
    excused = (str(result.message) for result in results if result.outcome is Outcome.DIFFERS)
    yield section(record.verdict, record.complaints(everything=True))
    yield section("Compiles, but changes meaning", (str(b) for r in results for b in r.blockers if b.compiles))
    yield section("Not checked", (*_gaps(results), *unselected * bool(model.unselected), *model.other_backends))
    yield section(CAVEATS, caveats)
    yield section("Differences that a rule allows", excused)
    yield section("On invalid inputs, which do not count for the verdict", _on_invalid_inputs(results))
    yield Section("Known faults that these calls did not trigger, but other inputs could", _possible_faults(results))
    yield section("Stale ledger entries", model.stale)


def section(title: str, texts: Iterable[str]) -> Section:
    return Section(title, tuple(map(Line, dict.fromkeys(texts))))


def _gaps(results: Sequence[Result]) -> Iterator[str]:
    """Yield each gap once, with the checks that have it."""
    having: dict[str, list[Result]] = {}
    for result in results:
        for words in dict.fromkeys(left_out(result)):
            having.setdefault(words, []).append(result)
    if waiting := [naming.check(result) for result in results if result.outcome is Outcome.NOT_RUN]:
        yield f"{listed(waiting)}: the run ended first"
    yield from (f"{listed(list(map(naming.check, own)))}: {words}" for words, own in having.items())
    yield from (str(gap) for result in results for gap in result.gaps if lacks_training(gap))


def _possible_faults(results: Sequence[Result]) -> tuple[Line, ...]:
    triggered = {fault.name for result in results for fault in result.explained_by}
    faults = {f.name: f for result in results for f in result.faults_of_ops if f.name not in triggered}
    lines = []
    for fault in sorted(faults.values(), key=lambda fault: rank(fault.severity)):
        link = web_address(fault.upstream) or ""
        rest = f" {fault.way_round or 'No workaround is known.'}" + " No upstream report is known." * (not link)
        lines.append(Line(known_fault(fault) + rest, link=link))
    return tuple(lines)


def _on_invalid_inputs(results: Sequence[Result]) -> Iterator[str]:
    """Yield a line for each input that XLA or JAX treats in another way, and then one for the rest."""
    by_condition: dict[str, list[tuple[Result, InvalidInput]]] = {}
    for result in results:
        for each in result.invalid_inputs:
            by_condition.setdefault(each.condition, []).append((result, each))
    unchanged = []
    for condition, outcomes in by_condition.items():
        if not any(each.is_changed for _, each in outcomes):
            unchanged.append(condition)
            continue
        clauses = [_change(result, each, is_first=not at) for at, (result, each) in enumerate(outcomes)]
        yield f"If {condition}, {'; '.join(dict.fromkeys(clauses))}"
    if unchanged:
        yield f"The runs agree if {', or '.join(unchanged)}"


def _change(result: Result, outcome: InvalidInput, *, is_first: bool) -> str:
    framework = naming.framework(result)
    if outcome.is_of_a_port:
        return f"{FRAMEWORKS['tf'].title} {outcome.plain} and " * is_first + f"{framework} {outcome.compiled}"
    plain = f"{framework} {outcome.plain}"
    if not outcome.is_changed:
        return f"{plain} with and without XLA"
    place = outcome.place
    layer = f", from layer `{place.scope.rpartition('/')[2]}`" if place and place.scope else ""
    line = at_line(place if place and place.file and not place.in_library else None)
    return f"{plain} and XLA {outcome.compiled}{layer or line}"
