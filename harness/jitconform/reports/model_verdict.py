"""The verdict on a model or a function, in one line: safe or not, and within which limits."""

from collections.abc import Iterator, Sequence

from jitconform.model.faults import Blame
from jitconform.model.gaps import Effect, Gap, Note
from jitconform.model.installed import FRAMEWORKS
from jitconform.model.policy import has_evidence
from jitconform.model.result import COMPILE_ONLY, FAILURES, PASSES, Outcome, Result
from jitconform.model.wording import WHY_UNJUDGED, counted
from jitconform.reports.results_file import CheckedModel

_SAFE = "safe under XLA on these inputs"


def verdict(results: Sequence[Result], model: CheckedModel | None = None, *, is_cut_short: bool = False) -> str:
    words = unqualified(results)
    if is_cut_short and not any(result.outcome in FAILURES for result in results):
        return "NO VERDICT, since the run was stopped before it finished"
    if words != _SAFE:
        return words
    scope = ["for inference"] * any(lacks_training(gap) for result in results for gap in result.gaps)
    if model and model.other_backends:
        scope.append(f"in {FRAMEWORKS[str(results[0].framework)].title}")
    return ", ".join(filter(None, (words, " ".join(scope), "with the caveats below" * is_qualified(results, model))))


def unqualified(results: Sequence[Result]) -> str:
    """Return the verdict without saying what a pass left out."""
    if wrong := [result for result in results if result.outcome in FAILURES]:
        known = f", {count} of them known to the ledger" if (count := sum(bool(r.known) for r in wrong)) else ""
        blames = {result.blame for result in wrong}
        needs_xla = any(r.only_for_xla or r.blame in (Blame.COMPILATION, None) for r in wrong)
        what = "NOT SAFE under XLA" if needs_xla else "NOT SAFE with or without XLA"
        what = "NOT SAFE across backends" if blames == {Blame.PORT} else what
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
    return _SAFE if any(result.elements for result in results) else "compiles under XLA; no value was checked"


def is_qualified(results: Sequence[Result], model: CheckedModel | None) -> bool:
    """Whether a pass comes with caveats, or left out more than a training step or a backend."""
    return any(r.caveats or r.blockers or any(left_out(r)) for r in results) or bool(model and model.unselected)


def lacks_training(gap: Gap) -> bool:
    """Whether this is the gap of a model that has no training step."""
    return gap.what == ("training",)


def left_out(result: Result) -> Iterator[str]:
    """Yield what a check left out, apart from its caveats. A failure stands whatever was left out, so it has none."""
    if result.outcome in FAILURES:
        return
    if result.unjudged and result.ok:
        yield f"{result.unjudged:,} of {result.elements:,} values, as {WHY_UNJUDGED}"
    for gap in result.gaps:
        is_shown_elsewhere = gap.name in (Note.UNJUDGED, Note.BORROWED, *result.caveats) or lacks_training(gap)
        if gap.effect is Effect.NOTE and not is_shown_elsewhere:
            yield str(gap)
