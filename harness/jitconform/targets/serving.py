"""What a worker does with a target: load it, say which cells it has, and judge one."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from jitconform import backends, checks
from jitconform.checks import layers
from jitconform.checks.trial import Trial
from jitconform.diagnosis import locating
from jitconform.diagnosis.locating import invalid_inputs, repeated_ids
from jitconform.model import dtypes, loading
from jitconform.model.case import Case, Cell, Function
from jitconform.model.errors import CouldNotRun, InputError
from jitconform.model.faults import Blame, Kind
from jitconform.model.findings import InvalidInput, LayerError
from jitconform.model.gaps import Caveat, Effect, Gap, Note
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase, Raised, Run, Uncompiled
from jitconform.model.wording import listed
from jitconform.oracle.noting import Unimportable
from jitconform.targets import messages
from jitconform.targets.functions import Functions, required_parameters
from jitconform.targets.inputs import Unsuitable
from jitconform.targets.jobs import Export, Job, Loaded, LoadedTarget, saved_models
from jitconform.targets.target import KERAS_2
from jitconform.worker.cache import CompileCache


@dataclass
class _Held:
    """What this worker keeps between calls. It serves one target."""

    target: Loaded | None = None
    case: Case | None = None
    """Only the latest case is kept, since a case may hold a copy of the weights."""


_held = _Held()
Watch = Callable[[Trial, Run | Uncompiled, checks.Judgement], None]


def described(job: Job) -> LoadedTarget | str | Result:
    """Load the target and return its cases, or else why it does not run in this framework."""
    try:
        return loaded(job).offer
    except Unsuitable as reason:
        return str(reason)
    except OSError as error:
        return Result(Outcome.ERROR, str(error))


def exported(job: Job, name: str) -> Export:
    """Save TensorFlow's graph of a Keras model's case."""
    model: Any = loaded(job)
    with checks.checking():
        found: Export = model.export(job, name)
    return found


def cell_of(job: Job, outline: Cell) -> Cell:
    """Return the cell with its function and its inputs. Raises `InputError` if its case cannot be made."""
    if isinstance(case := _case(job, outline.case.name), Gap):
        raise InputError(str(case))
    return replace(outline, case=case)


def judged(
    job: Job, outline: Cell, policy: Policy, cache: CompileCache | None = None, watch: Watch | None = None
) -> Result:
    """Judge one cell of the target. `watch` is called with each trial that is judged in full."""
    if isinstance(case := _case(job, outline.case.name), Gap):
        return (outline.case.policy | policy).applied_to(Result(Outcome.SKIPPED, case.why, gaps=(case,)))
    cell, gaps = replace(outline, case=case), list(loaded(job).offer.gaps)
    if (export := job.exports.get(case.name)) and export.failure:
        gaps.append(_keras("models").not_compared(f"not compared with TensorFlow: {export.failure}"))

    def examine(trial: Trial, run: Run | Uncompiled, judgement: checks.Judgement) -> Result:
        if watch:
            watch(trial, run, judgement)
        result = locating.examine(trial, run, judgement)
        if (case.name, cell.framework) == ("training", "tf"):
            result = repeated_ids.examined(trial, result)
        elif cell.framework == "tf" and _traces_other_values(result) and loaded(job).offer.is_keras:
            model: Any = loaded(job)
            result = replace(result, wrong_piece=model.changed_by_tracing(trial, for_xla=result.only_for_xla))
        # A wrong derivative rule is only a gap until the policy is applied.
        is_failure = not result.ok or (case.policy | policy).applied_to(result).blame is Blame.RULE
        if judgement.comparisons and (layers.are_shown_for_a_pass(trial) or is_failure):
            with suppress(Unimportable):
                result = replace(result, layers=_layers(job, trial, judgement, result, in_pieces))
        in_pieces.clear()
        if cell.check not in ("values", "gradients") or trial.resized:
            return result
        with suppress(Unimportable):
            result = replace(result, faults_of_ops=tuple(locating.known.of_ops(trial, judgement)))
        return result.with_gaps(*gaps, *_nan_weights(trial))

    with ExitStack() as scopes:
        in_pieces = scopes.enter_context(layers.collecting())
        if cache and cell.check in ("values", "gradients"):
            name = f"{Path(job.target.name).name}::{cell.name}"
            scopes.enter_context(cache.serving(name))
            scopes.enter_context(backends.caching(cell.framework, name))
        result = checks.run(cell, job.seed, policy, examine=examine)
    result = messages.with_advice_for_a_model(result, "inputs=" if job.target.pickled else "--inputs")
    result = (case.policy | policy).applied_to(result)
    if result.blame is Blame.PORT:
        result = replace(result, across_backends=True)
    return result.with_gaps(*_refused(cell, result)).with_places(loaded(job).named)


def _traces_other_values(result: Result) -> bool:
    return result.blame is Blame.TRACING and bool(result.worst or Kind.FROZEN_STATE in result.kinds)


def on_invalid_inputs(job: Job, outline: Cell, passed: Result) -> tuple[InvalidInput, ...]:
    """Measure what XLA changes on invalid inputs, after the cell has passed."""
    cell = cell_of(job, outline)
    with checks.checking(), suppress(CouldNotRun):
        if (first := checks.prepare(cell, job.seed)).function.has_eager_run:
            found = invalid_inputs.measured(first, passed.variations)
            return tuple(replace(each, place=each.place and loaded(job).named(each.place)) for each in found)
    return ()


def _layers(
    job: Job, trial: Trial, judgement: checks.Judgement, result: Result, runs: Sequence[layers.PieceErrors]
) -> tuple[LayerError, ...]:
    """Use the first run in pieces that agrees with the verdict. A NaN in an unselected branch is no failure."""
    is_wrong = not result.ok and any(c.wrong.any() for c in judgement.comparisons)
    fitting = [run for run in runs if run.trial is trial and run.is_wrong == is_wrong]
    is_shown = is_wrong or judgement.compared.cuts or layers.are_shown_for_a_pass(trial)
    run = fitting[0] if fitting and is_shown else None
    return layers.in_order(trial, run, judgement.comparisons, loaded(job).layer_of)


def _refused(cell: Cell, result: Result) -> Iterator[Gap]:
    assert cell.case.usage is not None
    for each in cell.case.usage.valid if result.ok and result.elements and cell.check == "values" else ():
        if not each.is_optional and each.words not in result.variations:
            yield Gap(Note.NOT_APPLICABLE, Effect.NOTE, f"{each.words}, on which it does not run without XLA")


def _nan_weights(trial: Trial) -> Iterator[Gap]:
    """Yield a gap if a weight is NaN. It spreads to every result, which then passes whatever the compiler does."""
    given = {path: array for path, array in trial.arguments.named.items() if path.startswith(("weights[", "frozen["))}
    arrays = trial.function.initial_state | given
    if spoiled := tuple(name for name, a in arrays.items() if dtypes.is_inexact(a.dtype) and np.isnan(a).any()):
        why = f"its weights are NaN in {listed(spoiled)}"
        yield Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, why, "check a model whose training did not diverge", spoiled)


def _case(job: Job, name: str) -> Case | Gap:
    # A case that was made before TensorFlow's graph was saved is not a port.
    is_port = name in job.exports and not job.exports[name].failure
    if not (_held.case and _held.case.name == name and hasattr(_held.case, "original") == is_port):
        _held.case = None
        target = loaded(job)
        with checks.checking():
            if isinstance(made := target.case(job, name), Gap):
                return made
        _held.case = made
    return _held.case


def loaded(job: Job) -> Loaded:
    """Return the target, which is loaded at the first call."""
    if _held.target is None:
        for framework in (job.framework, "tf") if job.is_compared else (job.framework,):
            backends.prepare(framework)
        with checks.checking():
            _held.target = _load(job)
    return _held.target


def _load(job: Job) -> Loaded:
    target, given = job.target, list[Any]()
    # Keras takes the seeds of its initializers and its dropout from Python's generator.
    random.seed(0)
    np.random.seed(0)
    if job.framework == "tf":
        saved_models().seed()
    if target.is_saved_model:
        value = _made("it does not load", partial(saved_models().load, Path(target.name)))
    elif target.is_keras_file:
        value = _keras("files").load(target, job.folder)
    elif target.pickled:
        if target.keras_settings:
            _keras("models").apply(target.keras_settings)
        value, *given = cloudpickle.loads(target.pickled)
    else:
        try:
            value = loading.named(target.name)
        except InputError as error:  # It may import under the other backend.
            raise Unsuitable(str(error)) from None
    if is_a_builder(value) or (target.pickled and not required_parameters(value)):
        value = _made("building the model raises", value)
    if (legacy := sys.modules.get("tf_keras")) and isinstance(value, legacy.layers.Layer):
        raise InputError(f"{target.name} is not a Keras 3 model. {KERAS_2}")
    if (keras := sys.modules.get("keras")) and isinstance(value, keras.Layer):
        model: Loaded = _keras("models").KerasModel(job, value, *given)
        return model
    if target.pickled:
        raise InputError(f"{target.name} returns a {type(value).__name__}, and not a Keras 3 model")
    return Functions(job, value)


def is_a_builder(value: Any) -> bool:
    """Whether it is a function or a class that makes the target, and not the target itself."""
    return (inspect.isfunction(value) or isinstance(value, partial | type)) and not required_parameters(value)


def _keras(part: str) -> Any:
    """Import one of the modules that import Keras, which a target need not use."""
    return import_module(f"jitconform.targets.keras_{part}")


def _made(failure: str, make: Function) -> Any:
    try:
        return make()
    except Exception as error:
        raise Unsuitable(f"{failure}: {Raised.of(error, Phase.RUN)}") from None
