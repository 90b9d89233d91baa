"""A model's failures: who is at fault, where, what was seen, and what to do next."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jitconform.model.faults import USER_BLAMES, Blame
from jitconform.model.findings import KnownFault
from jitconform.model.gaps import Effect
from jitconform.model.place import Place
from jitconform.model.result import COMPILE_ONLY, DEATHS, FAILURES, Outcome, Result
from jitconform.model.wording import OF_BACKENDS, at_line, evidence, first_difference, listed, position
from jitconform.reports.environment import web_address
from jitconform.reports.models import naming
from jitconform.reports.models.summary import Line, Section
from jitconform.reports.results_file import RunRecord

_NO_HELP = "turning XLA off will not help"


def failures(record: RunRecord, results: Sequence[Result]) -> tuple[Section, ...]:
    """Return one section for each cause. Checks with the same culprit at the same place share one."""
    by_cause: dict[tuple[Line, ...], list[Result]] = {}
    for result in results:
        if result.outcome is not Outcome.NOT_RUN and not result.ok:
            cause = (Line(_culprit(result, results), "At fault"), *_where(result))
            by_cause.setdefault(cause, []).append(result)
    sections = []
    for cause, own in by_cause.items():
        is_failure = own[0].outcome in FAILURES
        # A blocker's line says more than the compiler's message.
        compiled = [result for result in own if all(blocker.compiles for blocker in result.blockers)]
        are_alike = len({_seen(result, among_others=False) for result in compiled}) == 1
        seen = (_seen(result, among_others=not are_alike) for result in compiled)
        lines = (*cause, *seen, *(line for r in own for line in _remedies(record, r)), *_commands(record, own[0]))
        title = f"{'Failed' if is_failure else 'Did not pass'}: {listed(list(map(naming.check, own)))}"
        sections.append(Section(title, tuple(dict.fromkeys(lines))))
    return tuple(sections)


def places_at_fault(result: Result) -> list[Place]:
    findings = (result.first_difference, *result.wrong_piece, *result.explained_by)
    places = [each.place for each in findings if each]
    places += [each.place for each in result.blockers if not each.compiles]
    places += [gap.place for gap in result.gaps if gap.effect is Effect.FAILS and result.blame is Blame.RULE]
    return [place for place in places if place]


def known_fault(fault: KnownFault) -> str:
    """Say what a fault of the built-in ledger is, and in which op and layer it applies."""
    inputs = f" Inputs: {fault.inputs}." * bool(fault.inputs)
    at = f" at {fault.place}" if fault.place else ""
    rated = f" ({fault.severity})" * bool(fault.severity)
    return f"{fault.name}{rated}, in {fault.op}{at}: {fault.reason}{inputs}"


def _culprit(result: Result, results: Sequence[Result]) -> str:
    framework, code = naming.framework(result), _whose_code(result)
    if result.outcome is Outcome.ERROR:
        return "not established, since the check itself ended in an error"
    if result.outcome not in FAILURES:
        return "nobody: nothing was found to be wrong, but too little was judged for a pass"
    if result.blame is Blame.PORT:
        if any(r.blame is Blame.TRACING and not r.only_for_xla and r.case == result.case for r in results):
            return "TensorFlow's trace of the model, which JAX was compared with. XLA is not the cause"
        return f"{code}, which computes different things under TensorFlow and JAX. XLA is not the cause"
    if result.only_for_xla:
        return f"{code}, which takes another branch when it is traced for XLA. Turning XLA off helps"
    if result.blame is Blame.TRACING:
        return f"{code}, which behaves differently once it is traced. XLA is not the cause, so {_NO_HELP}"
    if result.blame is Blame.RULE:
        return f"the gradient of {code}, which is not the derivative of what it computes; {_NO_HELP}"
    if result.blame is Blame.OP:
        return f"the framework's op: under {framework} it is wrong eagerly too, so {_NO_HELP}"
    if result.outcome is Outcome.UNSUPPORTED:
        return "XLA, which cannot compile this model"
    if result.blame is Blame.COMPILATION:
        return "XLA, since compilation changed the result. The eager result is right"
    if result.outcome in DEATHS:
        ending = "crashed" if result.outcome is Outcome.CRASHED else "reached the time limit"
        return f"not established: the process that ran {framework} {ending}"
    return f"not established: it is XLA or one of {framework}'s ops"


def _whose_code(result: Result) -> str:
    """Name the layer at fault, and say whether its line is the user's own or a library's."""
    first = result.first_difference
    places = [*places_at_fault(result), *([first.original_place] if first and first.original_place else [])]
    if own := next((place for place in places if place.file and not place.in_library), None):
        return f"your layer `{_layer(own)}`" if own.scope else "your code"
    if place := next((place for place in places if place.scope), None):
        library = f", in the code of {place.file.partition('/')[0]}" * place.in_library
        return f"the layer `{_layer(place)}`{library}"
    return "the model"


def _layer(place: Place) -> str:
    """Take the model's own name off the start of a scope."""
    return place.scope.partition("/")[2] or place.scope


def _where(result: Result) -> Iterator[Line]:
    def at(text: str, place: Place | None, label: str = "Where") -> Line:
        return Line(text, label, place.source[len(place.source) // 2].strip() if place and place.source else "")

    yield from (at(text, place) for text, place in first_difference(result, OF_BACKENDS))
    yield from (at(f"{each.op}{at_line(each.place)}", each.place) for each in result.wrong_piece)
    yield from (at(f"{each.op}{at_line(each.place)}", each.place) for each in result.explained_by if each.place)
    yield from (at(str(each), each.place, "Stops compilation") for each in result.blockers if not each.compiles)
    if result.blame is Blame.RULE and not result.explained_by:
        yield from (at(f"the call{at_line(place)}", place) for place in places_at_fault(result))


def _seen(result: Result, *, among_others: bool) -> Line:
    """Name the worst element with its values. A failure without one has a message."""
    text = evidence(result)
    if worst := result.worst:
        got, right = _rounded(worst.compiled, worst.right)
        if result.across_backends:
            values = f"{got} under JAX and {right} under TensorFlow"
        else:
            values = f"{got} and should be {right}" + f" (eager gives {worst.eager})" * bool(worst.eager)
        allowed = f"; rounding would explain only {worst.budget:.1e}" if worst.budget and worst.error_ulp else ""
        count = f"{sum(fault.count for fault in result.faults):,} of {result.elements or 0:,}"
        how = "differ" if result.across_backends else "are wrong"
        text = f"{position(worst)} is {values}{allowed}. {count} values {how}"
    when = [naming.check(result)] * among_others + [f"on {result.variation}"] * bool(result.variation)
    return Line(f"{', '.join(when)}: " * bool(when) + text, "Seen")


def _rounded(got: str, right: str) -> tuple[str, str]:
    """Cut two float64 values to 7 digits, if they still differ then."""
    with suppress(ValueError):  # They may be complex numbers or strings.
        short = f"{float(got):.7g}", f"{float(right):.7g}"
        if short[0] != short[1] and "." in got and max(len(got), len(right)) > 15:
            return short
    return got, right


def _remedies(record: RunRecord, result: Result) -> Iterator[Line]:
    for fault in result.explained_by:
        yield Line(f"known fault {known_fault(fault)}", "Cause", link=web_address(fault.upstream) or "")
        yield from _report_and_workaround(fault.upstream, fault.way_round)
    for entry in (entry for entry in record.environment.ledger if entry.name in result.known):
        yield Line(f"known fault {entry.name}: {entry.reason}", "In your ledger", link=entry.link or "")
        yield from _report_and_workaround(entry.upstream, entry.way_round)
    is_the_frameworks = result.outcome in FAILURES and result.blame not in USER_BLAMES
    if is_the_frameworks and not (result.explained_by or result.known or any(b.way_round for b in result.blockers)):
        yield Line("no report or workaround is known for this failure", "Workaround")
    refused = [gap for gap in result.gaps if gap.name in result.disallowed]
    yield from (Line(gap.advice, "Advice") for gap in refused if gap.advice)
    if names := ",".join(dict.fromkeys(gap.name for gap in refused)):
        yield Line(f"to accept this, add --jit-allow={names}", "Advice")


def _report_and_workaround(upstream: str | None, workaround: str | None) -> Iterator[Line]:
    if not web_address(upstream):
        yield Line(upstream or "none is known", "Upstream report")
    yield Line(workaround or "none is known", "Workaround")


def _commands(record: RunRecord, result: Result) -> Iterator[Line]:
    assert record.model is not None
    target, cell, options = record.model.name, (result.nodeid or "").rpartition("::")[2], record.model.options
    flags = [f"{name}={value}" for name, value in record.environment.flags.items()]
    program = [*["env"] * bool(flags), *flags, "jitconform"]
    if result.outcome in FAILURES and result.check != COMPILE_ONLY:
        command = shlex.join([*program, "explain", f"{target}::{cell}", *options])
        yield Line("run jitconform explain, which writes a script that reproduces the failure", "Next", command)
    yield Line("", "Rerun", shlex.join([*program, "check", target, "-k", cell, *options]))
