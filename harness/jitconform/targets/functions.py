"""A SavedModel, a `tf.Module` or a plain function, in a worker."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

from jitconform import backends
from jitconform.model.case import Case, Function
from jitconform.model.errors import InputError
from jitconform.model.nests import mapped, named_leaves
from jitconform.model.place import Place
from jitconform.targets import production
from jitconform.targets.inputs import Input, Unsuitable, summarised
from jitconform.targets.jobs import Caller, Job, LoadedTarget, inputs_in, outline, saved_models, values_of


class Functions:
    """Each signature or function of the target is a case."""

    def __init__(self, job: Job, value: Any) -> None:
        traced = saved_models().entry_points(value) if "tensorflow" in sys.modules else None
        if traced is not None and job.framework != "tf":
            raise Unsuitable("it is a TensorFlow function")
        if traced == {} or not (traced or callable(value)):
            raise InputError(f"{job.target.name} has no function to call, nor a signature")
        self._cases: dict[str, Case] = {}
        described = []
        for key, function in (traced or {"": value}).items():
            caller = Caller(job.framework, function if traced else _returning_arrays(job, function))
            nest = job.settled(caller, _signature(function, is_traced=bool(traced)))
            name, inputs, (args, kwargs) = key or job.target.name.rpartition(":")[2], inputs_in(nest), values_of(nest)
            usage = production.for_inference(inputs)
            self._cases[name] = job.case(name, usage, **{job.framework: function}, args=args, kwargs=kwargs)
            described.append(summarised(inputs, name))
        self.offer = LoadedTarget(list(map(outline, self._cases.values())), described)

    def case(self, job: Job, name: str) -> Case:
        return self._cases[name]

    def named(self, place: Place) -> Place:
        return place

    def layer_of(self, place: Place) -> Place:
        return place


def required_parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    every = inspect.signature(function).parameters.values()
    return {p.name: p for p in every if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _returning_arrays(job: Job, function: Function) -> Function:
    """Wrap a function to raise unless it returns this framework's arrays. Each framework accepts the other's."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        leaves = named_leaves(result, unpack=backends.unpacker([job.framework])).values()
        if not any(map(backends.driver(job.framework, "cpu").is_array, leaves)):
            raise TypeError(f"it returns no {backends.FRAMEWORKS[job.framework].title} array")
        return result

    return checked


def _signature(function: Function, *, is_traced: bool) -> Any:
    """Return its positional and its keyword arguments, with an `Input` for each array."""
    if is_traced and (specs := saved_models().signature(function)):
        return mapped(lambda leaf: Input(**vars(leaf)) if isinstance(leaf, saved_models().Declared) else leaf, specs)
    parameters = required_parameters(function)
    keywords = {name: Input(name) for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    return [Input(name) for name in parameters if name not in keywords], keywords
