"""Does the function lower for CUDA? It needs no GPU, and finds ops that a release can only run on the CPU."""

from typing import cast

from jitconform.backends.protocol import CrossLowerer
from jitconform.checks import endings, gradients
from jitconform.checks.trial import Trial
from jitconform.model.result import Outcome, Result


def check(trial: Trial) -> Result:
    subject = gradients.differentiated(trial)[0] if trial.cell.mode else trial.subject
    driver = cast(CrossLowerer, subject.driver)
    refusal = driver.refusal_to_lower(subject.call, "cuda")
    if refusal is None:
        return Result(Outcome.CONFORMS)
    anywhere = driver.refusal_to_lower(subject.call, "cpu")
    if anywhere is None:
        return endings.unsupported(refusal)
    if anywhere.missing_op:
        return endings.with_error(Result(Outcome.UNDEFINED, str(anywhere)), anywhere)
    # That fault is reported once, by the cell that runs it.
    return Result(Outcome.SKIPPED, f"it does not lower for the CPU either: {anywhere}")
