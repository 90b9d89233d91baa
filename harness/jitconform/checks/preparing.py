"""Preparing a cell's trials, each of which is one call of its function, and executing the compiled run of each."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from jitconform import backends
from jitconform.backends.protocol import Call
from jitconform.checks import presentation, variations
from jitconform.checks.trial import Sources, Trial
from jitconform.model import memory
from jitconform.model.case import (
    Cell,
    InterceptedCase,
    NativeCase,
    PortableCase,
    PortCase,
)
from jitconform.model.dtypes import Array
from jitconform.model.result import COMPILE_ONLY
from jitconform.model.run import Returned, Run, Uncompiled


def prepare(cell: Cell, seed: int, *, screening: bool = False) -> Trial:
    """Return the cell's first trial, at the case's own sizes. The case's seed, if it has one, overrides `seed`."""
    case, seed = cell.case, seed if cell.case.seed is None else cell.case.seed
    if cell.check in ("values", "gradients"):
        memory.require_room((array.shape for array in case.arguments.arrays), "arguments")
    arguments = case.arguments.draw(cell.dtype, seed)
    if cell.device == "gpu" and isinstance(case, PortableCase) and case.for_gpu:
        arguments = arguments.holding([case.for_gpu(array) for array in arguments.arrays])
    trial = Trial(cell, seed, arguments, screening)
    is_port = isinstance(case, PortCase) and case.judges_a_port(cell.framework)
    has_other_truth = isinstance(case, NativeCase) and (case.reference or is_port)
    return replace(trial, sources=Sources.ARGUMENTS) if has_other_truth and cell.check != COMPILE_ONLY else trial


def trials(cell: Cell, seed: int, *, screening: bool = False, resize: bool = True) -> Iterator[Trial]:
    """Yield a cell's trials: the first, one for the weights if the first leaves them out, and any on other inputs."""
    yield (first := prepare(cell, seed, screening=screening))
    if cell.case.usage:
        # A model's port takes all of its weights as arguments.
        yield from variations.trials(first) if resize and first.function.has_eager_run else ()
        return
    if cell.mode and first.sources is Sources.ARGUMENTS:
        of_weights = replace(first, sources=Sources.WEIGHTS)
        of_weights.function = first.function
        yield of_weights
    if resize and cell.check in ("values", "gradients"):
        for trial in at_other_sizes(first):
            functions = (trial.function, trial.original) if isinstance(cell.case, NativeCase) else ()
            # Skip a size at which a native function raises eagerly, since the function does not support it.
            if all(each.has_eager_run and isinstance(each.any_run, Returned) for each in functions if each):
                yield trial


def at_other_sizes(first: Trial) -> Iterator[Trial]:
    """Yield the trial with each dynamic axis cut to 1, and then to about half. Sizes that were equal stay equal."""
    case, cell, arrays = first.case, first.cell, first.arguments.arrays
    axes = [set(getattr(each, "open_axes", ())) for each in case.arguments.arrays]
    if isinstance(case, NativeCase):
        call = Call(case.functions[cell.framework], first.arguments)
        tracer = backends.driver(cell.framework, cell.device).tracer
        for open_axes, unknown in zip(axes, tracer.open_axes(call), strict=False):
            open_axes.update(unknown)
    sizes: tuple[Callable[[int], int], ...] = (lambda _: 1, lambda size: size // 2 | 1 if size > 3 else size + 2)
    for size in sizes if any(axes) else ():
        resized = [_resized(array, open_axes, size) for array, open_axes in zip(arrays, axes, strict=True)]
        if [array.shape for array in resized] != [array.shape for array in arrays]:
            yield replace(first, arguments=first.arguments.holding(resized), resized=True)


def execute(trial: Trial) -> Run | Uncompiled:
    """Compile the trial's subject and run it. A cell that is only lowered or compiled returns no arrays."""
    case, cell = trial.case, trial.cell
    if isinstance(case, InterceptedCase):
        if case.run:
            return case.run(trial.function.trace_info.variables)
    elif trial.eager_run:
        (trial.original or trial.function).eager = trial.eager_run
    elif isinstance(case, NativeCase) and cell.check in ("values", "gradients") and trial.function.has_eager_run:
        # Run it eagerly first, before the compiler has had any chance to damage the function's state.
        _ = trial.function.eager_twice
    subject = trial.subject
    if cell.check == "lowering":
        return subject.driver.inspector.refusal_to_lower(subject.call, "cuda") or Returned({})
    if cell.check == COMPILE_ONLY:
        return subject.run(
            partial(subject.driver.inspector.refusal_on_a_gpu, card=cell.card), trial.presented
        ) or Returned({})
    if trial.is_portable and cell.mode:
        # Record the derivative first. If the oracle has none, this raises, and nothing needs to be compiled.
        _ = trial.derivative_program
    if how := trial.presentation:
        return subject.run(partial(presentation.compiled, subject.driver, how=how))
    return subject.run(subject.driver.compiled)


def _resized(array: Array, axes: set[int], size: Callable[[int], int]) -> Array:
    for axis in axes:
        if length := array.shape[axis]:
            array = np.take(array, np.arange(size(length)) % length, axis)
    return array
