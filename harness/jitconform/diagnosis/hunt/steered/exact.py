"""A generated program together with the only results that a right compiler can give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitconform.backends.protocol import Differentiator
from jitconform.checks.derivative import Derivative
from jitconform.diagnosis.hunt.builder import Generated
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array
from jitconform.model.errors import NoDerivative
from jitconform.model.nests import named_leaves
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.evaluation import Evaluation
from jitconform.program.derivatives import DifferentiatingRecorder
from jitconform.program.program import Program, Var
from jitconform.program.recorder import Recorder


@dataclass(frozen=True)
class Exact:
    generated: Generated
    derivative: Derivative | None
    arguments: Arguments
    """The program's inputs, or for a derivative those and its cotangents."""
    right: Sequence[Array] = ()

    def function(self, differentiator: Differentiator, program: Callable[..., Any]) -> Callable[..., Any]:
        """Return what is compiled, as a function of the flat arrays. `program` takes the differentiator's arrays."""
        function = self.derivative.function(differentiator, program, named_leaves) if self.derivative else program
        return lambda *arrays: list(named_leaves(function(*self.arguments.rebuild(arrays)[0])).values())


def of(generated: Generated) -> Exact | None:
    """Return the program with its results. None if a right compiler may round, or has a choice."""
    program, arguments = generated.program, Arguments.of(list(generated.arrays.values()), {})
    if not (generated.arrays and program.ops) or program.needs_64_bits:
        return None
    exact = _differentiated(generated, arguments) if generated.mode else Exact(generated, None, arguments)
    recorder: Any = DifferentiatingRecorder() if generated.mode else Recorder(for_oracle=True)
    arrays = exact.arguments.arrays
    with np.errstate(all="ignore"):
        try:
            recorded = recorder.record(exact.function(recorder, recorder.native(program)), Arguments.of(arrays, {}))
        except NoDerivative:
            return None
        right = _unrounded_results(recorded, arrays)
    return None if right is None else replace(exact, right=right)


def _differentiated(generated: Generated, primal: Arguments) -> Exact:
    """Return the program's derivative, with small whole numbers as its cotangents."""
    assert generated.mode
    floats = [at for at, array in enumerate(primal.arrays) if dtypes.is_float(array.dtype)]
    results = generated.program.named_outputs
    derivative = Derivative.of(generated.mode, primal, floats, {}, results, np.random.default_rng(0))
    drawn = derivative.arguments.arrays[len(primal.arrays) :]
    cotangents = [np.asarray(np.rint(2 * each), each.dtype) for each in drawn]
    return Exact(generated, derivative, derivative.arguments.holding([*primal.arrays, *cotangents]))


def _unrounded_results(program: Program, arrays: Sequence[Array]) -> list[Array] | None:
    is_exact = True

    def watch(var: Var, value: Array) -> None:
        nonlocal is_exact
        if dtypes.is_float(var.dtype):
            # With room to spare, since the partial sums of a result can be larger than it is.
            is_exact &= bool((np.abs(value) * dtypes.eps(var.dtype) <= 1 / 2).all() and (value * 2 % 1 == 0).all())

    evaluation = Evaluation(program, arrays, Arithmetic(), np.random.default_rng(0), watch)
    if not is_exact or evaluation.open_rules:
        return None
    pairs = zip(evaluation.outputs.values(), program.outputs, strict=True)
    return [np.asarray(value).astype(var.dtype) for value, var in pairs]
