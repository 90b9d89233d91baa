"""Checking that a function compiles for a GPU. This needs no GPU, and executes nothing on one."""

from dataclasses import replace

from jitconform.checks import exceptions
from jitconform.checks.trial import Trial
from jitconform.model.cards import CARDS
from jitconform.model.result import ONLY_ON_THE_GPU, Outcome, Result
from jitconform.model.run import Phase, Raised, Returned, Run


def judge_compile(trial: Trial, run: Run) -> Result:
    """Judge a compile for the GPU. If it is refused, the result says whether the CPU compiles the same call."""
    card, subject = trial.cell.card, trial.subject
    if isinstance(run, Returned):
        done = f"compiled for an {CARDS[card].title}" if card else "lowered to HLO with TensorFlow's GPU kernels"
        return Result(Outcome.CONFORMS, f"{done}; nothing was executed")
    on_cpu = subject.run(subject.driver.compiled, trial.presented)
    if not isinstance(on_cpu, Raised) or on_cpu.phase is Phase.RUN:
        result = exceptions.unsupported(run)
        return replace(result, message=f"{result.message} (the CPU compiles it)", observed=ONLY_ON_THE_GPU)
    # Show the CPU's error: without a device, TensorFlow wraps every error for the GPU in a ValueError.
    ended = exceptions.compare(trial, on_cpu, trial.eager_beside(on_cpu), None)
    assert ended is not None
    return replace(ended, message=f"{ended.message} (on the CPU too)")
