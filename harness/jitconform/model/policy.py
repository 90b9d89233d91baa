"""The policy that turns a result's evidence and gaps into its verdict, however the check was started.

A gap is anything that a check left out or replaced. A caveat is a gap that the user may have to act on, and can accept
by name with `allow=`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from jitconform.model.faults import Blame, Fault, Kind
from jitconform.model.gaps import Caveat, Effect, Note
from jitconform.model.result import PASSES, Outcome, Result

_WEAKENING = (Caveat.NO_INDEPENDENT_TRUTH, Caveat.NOT_COMPARED, Note.OUTSIDE_XLA)


@dataclass(frozen=True)
class Policy:
    strict: bool = False
    """If true, any caveat that `allow` does not name fails a result."""
    allow: tuple[str, ...] = ()
    """The names of the gaps that are accepted."""
    needs_verdict: bool = True
    """If true, a result without a verdict fails. It is false for an intercepted call, which nobody planned to check."""
    seconds: float | None = None
    """How long a cell's check may take before it ends without a verdict. None means the default."""

    def __or__(self, other: Self) -> "Policy":
        """Combine a case's policy with a run's. If both have a time limit, the case's is used."""
        needs_verdict = self.needs_verdict and other.needs_verdict
        return Policy(
            self.strict or other.strict, self.allow + other.allow, needs_verdict, self.seconds or other.seconds
        )

    def applied_to(self, result: Result) -> Result:
        """Return the result with its final outcome, and with the fields that are derived from its gaps."""
        gravest_first = sorted(result.gaps, key=lambda gap: -list(Effect).index(gap.effect))
        names = dict.fromkeys(gap.name for gap in result.gaps if gap.effect is not Effect.NOTE)
        caveats = [next(gap for gap in gravest_first if gap.name == name) for name in names]
        result = replace(
            result,
            caveats=tuple(names),
            caveat_messages=tuple(map(str, caveats)),
            weaker="; ".join(dict.fromkeys(gap.why for gap in result.gaps if gap.name in _WEAKENING)) or None,
            borrowed=tuple(sorted({op for gap in result.gaps if gap.name == Note.BORROWED for op in gap.what})),
            unjudged=None if result.elements is None else sum(g.values for g in result.gaps if g.name == Note.UNJUDGED),
        )
        if result.outcome not in (*PASSES, Outcome.SKIPPED):
            return result
        refused = [g for g in caveats if g.name not in self.allow and (self.strict or g.effect is not Effect.CAVEAT)]
        disallowed = tuple(gap.name for gap in refused)
        if failing := [gap for gap in refused if gap.effect is Effect.FAILS]:
            failure = replace(result, outcome=Outcome.DIVERGES, message=failing[0].why, blame=Blame.RULE)
            return replace(failure, faults=(Fault(Kind.WRONG_DERIVATIVE, blame=Blame.RULE),), disallowed=disallowed)
        if blocking := [gap for gap in refused if gap.effect is Effect.NO_VERDICT]:
            result = replace(result, outcome=Outcome.INCONCLUSIVE, message=blocking[0].why)
            disallowed = (Outcome.INCONCLUSIVE.value, *disallowed) if self.needs_verdict or self.strict else ()
        return replace(result, disallowed=disallowed)


def has_evidence(results: Iterable[Result]) -> bool:
    """Return whether any result judged something. If none did there is no verdict, even though nothing failed."""
    return any(result.outcome in (Outcome.CONFORMS, Outcome.DIFFERS) or result.known for result in results)
