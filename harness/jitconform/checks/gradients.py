"""A native function's gradient, held to the derivative of its forward program."""

from jitconform.checks import caveats
from jitconform.checks.trial import Trial
from jitconform.checks.truth import Compared
from jitconform.model.gaps import Caveat, Effect, Gap
from jitconform.model.result import Result


def examined(trial: Trial, result: Result, compared: Compared, *, has_reference: bool) -> Result:
    result = caveats.with_custom_rules(trial, result)
    if trial.reference and not has_reference:
        why = "the reference has no derivative, so the truth was the trace's own"
        return result.with_gaps(Gap(Caveat.NO_INDEPENDENT_TRUTH, Effect.CAVEAT, why, "write it in plain NumPy calls"))
    return result
