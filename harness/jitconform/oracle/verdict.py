"""From the comparisons of a result's arrays to its outcome."""

from dataclasses import replace

from jitconform.model.result import Blame, Outcome, Result
from jitconform.model.run import Arrays
from jitconform.model.wording import led_by
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.faults import faults_of
from jitconform.oracle.measures import accuracy, digest, excused
from jitconform.oracle.rules import RANDOM_STREAMS, REWRITE, RULES

JUDGED_SHARE = 0.25
"""With fewer of its elements judged than this, a cell that shows no fault is inconclusive."""


def verdict(comparisons: list[Comparison], arguments: Arrays, eagerly_too: Blame, *, single_op: bool = False) -> Result:
    """The outcome, with its figures.

    Args:
        eagerly_too: Who is at fault where the eager result is as wrong as the compiled one.
        single_op: It is a catalogue cell, which may be there to record what a framework does where a rule is open.
    """
    elements = sum(c.got.size for c in comparisons)
    unjudged = sum(int((c.unjudged & ~c.wrong).sum()) for c in comparisons)
    applied = tuple(dict.fromkeys(rule for c in comparisons for rule in c.rules))
    result = Result(
        Outcome.CONFORMS,
        rules=applied,
        elements=elements,
        unjudged=unjudged,
        accuracy=accuracy(comparisons, arguments),
        latitude=excused(comparisons, arguments),
        # Where the random stream is open, the bits may change from one run to the next.
        output_digest=None if RANDOM_STREAMS.name in applied else digest(c.got for c in comparisons),
    )

    if wrong := [c for c in comparisons if c.wrong.any()]:
        faults = tuple(fault for c in wrong for fault in faults_of(c, arguments, eagerly_too))
        result = replace(result, outcome=Outcome.DIVERGES, faults=faults, wrong_arrays=tuple(c.path for c in wrong))
        return led_by(result, faults)
    result = replace(result, resolution=max(filter(None, (c.resolution for c in comparisons)), default=None))
    statements = "; ".join(RULES[rule].statement for rule in applied)
    is_meant = applied and (single_op or {RANDOM_STREAMS.name, REWRITE.name} & set(applied))
    if elements - unjudged < JUDGED_SHARE * elements and not is_meant:
        why = f"not judged: {statements}" if applied else "too ill-conditioned to judge"
        return replace(result, outcome=Outcome.INCONCLUSIVE, message=f"{unjudged:,} of {elements:,} values are {why}")
    return replace(result, outcome=Outcome.DIFFERS, message=statements) if applied else result
