"""What a worker does with a target: load it, say which cells it has, and judge one."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from jitconform import backends, checks
from jitconform.checks.trial import Sources, Trial
from jitconform.diagnosis import locating
from jitconform.model import dtypes, loading
from jitconform.model.arguments import Arguments
from jitconform.model.case import Case, Cell, Function, NativeCase
from jitconform.model.errors import InputError
from jitconform.model.gaps import Caveat, Effect, Gap
from jitconform.model.nests import named_leaves
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase, Raised, Run, Uncompiled
from jitconform.model.wording import listed
from jitconform.oracle.noting import Unimportable
from jitconform.targets.inputs import Input, Unsuitable
from jitconform.targets.jobs import Job, Offer, saved_models
from jitconform.targets.target import KERAS_2

_offers: dict[Path, Offer] = {}


def described(job: Job) -> Offer | str | Result:
    """What the target offers, with cases that only name their cells. Or else why it does not run in this framework."""
    try:
        offer = _offer(job)
    except Unsuitable as reason:
        return str(reason)
    except OSError as error:
        return Result(Outcome.ERROR, str(error))
    return replace(offer, cases=list(map(_outline, offer.cases)))


def judged(job: Job, outline: Cell, seed: int, policy: Policy) -> Result:
    offer = _offer(job)
    cell = replace(outline, case=next(case for case in offer.cases if case.name == outline.case.name))
    gap = offer.gaps.get(cell.case.name)

    def examine(trial: Trial, run: Run | Uncompiled, judgement: checks.Judgement) -> Result:
        result = locating.examine(trial, run, judgement)
        if cell.check not in ("values", "gradients") or trial.resized or trial.sources is Sources.WEIGHTS:
            return result
        with suppress(Unimportable):
            result = replace(result, faults_of_ops=tuple(locating.known.of_ops(trial, judgement)))
        return result.with_gaps(*filter(None, [gap]), *_nan_weights(trial))

    return checks.run(cell, seed, policy, examine=examine)


def _nan_weights(trial: Trial) -> Iterator[Gap]:
    """NaN spreads to every result, and then agrees with the truth whatever the compiler does."""
    arrays = trial.function.initial_state | {p: a for p, a in trial.arguments.named.items() if p.startswith("weights[")}
    if spoiled := tuple(name for name, a in arrays.items() if dtypes.is_inexact(a.dtype) and np.isnan(a).any()):
        why = f"its weights are NaN in {listed(spoiled)}"
        yield Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, why, "check a model whose training did not diverge", spoiled)


def _outline(case: Case) -> Case:
    """With an empty array for each of its own, and no function."""
    arguments = Arguments.of([np.empty(0, dtype) for dtype in case.arguments.dtypes_under(case.dtypes[0])], {})
    kept = {name: getattr(case, name) for name in ("name", "frameworks", "dtypes", "checks", "policy", "cards")}
    return NativeCase(functions={}, arguments=arguments, **kept)


def _offer(job: Job) -> Offer:
    if job.folder not in _offers:
        for framework in (job.framework, "tf") if job.is_compared else (job.framework,):
            backends.prepare(framework)
        with checks.checking():
            _offers[job.folder] = _loaded(job)
    return _offers[job.folder]


def _loaded(job: Job) -> Offer:
    target, given = job.target, list[Any]()
    if target.is_saved_model:
        value = _made("it does not load", partial(saved_models().load, Path(target.name)))
    elif target.is_keras_file:
        value = _keras_models().load(target)
    elif target.pickled:
        if target.keras_settings:
            _keras_models().apply(target.keras_settings)
        value, *given = cloudpickle.loads(target.pickled)
    else:
        try:
            value = loading.named(target.name)
        except InputError as error:  # It may import under the other backend.
            raise Unsuitable(str(error)) from None
    if (inspect.isfunction(value) or isinstance(value, partial | type) or target.pickled) and not _parameters(value):
        if keras := sys.modules.get("keras"):
            keras.utils.set_random_seed(0)
        value = _made("building the model raises", value)
    if (legacy := sys.modules.get("tf_keras")) and isinstance(value, legacy.layers.Layer):
        raise InputError(f"{target.name} is no Keras 3 model. {KERAS_2}")
    if (keras := sys.modules.get("keras")) and isinstance(value, keras.Layer):
        offer: Offer = _keras_models().offer(job, value, *given)
        return offer
    if target.pickled:
        raise InputError(f"{target.name} returns a {type(value).__name__}, and not a Keras 3 model")
    return _of_functions(job, value)


def _keras_models() -> Any:
    from jitconform.targets import keras_models

    return keras_models


def _made(failure: str, make: Function) -> Any:
    try:
        return make()
    except Exception as error:
        raise Unsuitable(f"{failure}: {Raised.of(error, Phase.RUN)}") from None


def _of_functions(job: Job, value: Any) -> Offer:
    traced = saved_models().entry_points(value) if "tensorflow" in sys.modules else None
    if traced is not None and job.framework != "tf":
        raise Unsuitable("it is a function of TensorFlow's")
    if traced == {} or not (traced or callable(value)):
        raise InputError(f"{job.target.name} has no function to call, nor a signature")
    offer, own_name = Offer(), job.target.name.rpartition(":")[2]
    for name, function in (traced or {"": value}).items():
        args, kwargs, words = job.arguments(
            function if traced else _returning_arrays(job, function), *_signature(function, bool(traced))
        )
        offer.cases.append(job.case(name or own_name, **{job.framework: function}, args=args, kwargs=kwargs))
        offer.notes.append(f"Inputs of {name or own_name}: {words}")
    return offer


def _returning_arrays(job: Job, function: Function) -> Function:
    """Each framework takes some of the other's arrays. What a function returns shows whose it is."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        leaves = named_leaves(result, unpack=backends.unpacker([job.framework])).values()
        if not any(map(backends.driver(job.framework, "cpu").is_array, leaves)):
            raise TypeError(f"it returns no array of {backends.FRAMEWORKS[job.framework].title}'s")
        return result

    return checked


def _signature(function: Function, is_traced: bool) -> tuple[Any, dict[str, Any]]:
    """Its arguments, with an `Input` for each array."""
    if is_traced and (specs := saved_models().signature(function)):
        given = Arguments.of(*specs)
        leaves = [Input(*found) if (found := saved_models().described(leaf)) else leaf for leaf in given.leaves]
        return replace(given, leaves=tuple(leaves)).rebuild([])
    parameters = _parameters(function)
    keywords = {name: Input(name) for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    return [Input(name) for name in parameters if name not in keywords], keywords


def _parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    """Those that a call has to give."""
    every = inspect.signature(function).parameters.values()
    return {p.name: p for p in every if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
