"""Evaluating a whole program in one `Arithmetic`."""

from collections.abc import Callable, Sequence

import numpy as np

from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.ops.op import Op
from jitconform.oracle.arithmetic import Applied, Arithmetic, Calculator, widened
from jitconform.program.program import Form, Program, Step, Var
from jitconform.program.recorder import record

MOST_ITERATIONS = 10_000
"""The iteration limit of one `while_loop`."""


class Evaluation:
    """One run of a program that was recorded for the oracle. It keeps a value only until its last use.

    `watch` is called with each input and each step's result, but not with the values inside loops and branches.
    """

    def __init__(
        self,
        program: Program,
        arrays: Sequence[Array],
        arithmetic: Arithmetic,
        rng: np.random.Generator,
        watch: Callable[[Var, Array], object] | None = None,
    ) -> None:
        self._arithmetic, self._calculator = arithmetic, Calculator(arithmetic, rng)
        self._values: dict[Var, Array] = dict(zip(program.inputs, arrays, strict=True))
        watch = watch or (lambda var, value: None)
        for var, value in self._values.items():
            watch(var, value)
        for step, finished in zip(program.steps, program.last_uses, strict=True):
            self._step(step)
            for var in step.results:
                watch(var, self._values[var])
            # `applied` needs the operands of a program's last step.
            for var in () if step is program.steps[-1] else finished:
                del self._values[var]
        self.outputs = dict(zip(program.paths, self._read(program.outputs), strict=True))
        self.open_rules, self.left_the_range = self._calculator.open_rules, self._calculator.left_the_range

    def applied(self, result: Var) -> Applied:
        """Return the op call that produced `result`. It must be the program's last step."""
        step = self._calculator.makers[result]
        assert step is not None and isinstance(step.op, Op)
        return Applied(step.op, step, result, self._calculator.operands(step, self._read(step.operands)))

    def _read(self, variables: Sequence[Var]) -> list[Array]:
        """Return the variables' values. An input is widened at its first use, so the weights are never all wide."""
        values = [widened(self._values[var], var.dtype) for var in variables]
        self._values.update(zip(variables, values, strict=True))
        return values

    def _step(self, step: Step) -> None:
        if isinstance(step.op, Op):
            results = self._calculator.results(step, self._read(step.operands))
        elif step.op is Form.CONSTANT:
            results = [self._calculator.constant(step)]
        else:
            results = self._control_flow(step)
            self._calculator.makers.update(dict.fromkeys(step.results, step))
        self._values.update(zip(step.results, results, strict=True))

    def _run(self, body: Program, values: Sequence[Array], sources: Sequence[Var] = ()) -> list[Array]:
        """Run a loop's or a branch's body. `sources` are the variables that its first inputs come from."""
        makers = self._calculator.makers
        self._values.update(zip(body.inputs, values, strict=True))
        makers.update(zip(body.inputs, [makers.get(var) for var in sources], strict=False))
        for step in body.steps:
            self._step(step)
        return self._read(body.outputs)

    def _control_flow(self, step: Step) -> list[Array]:
        operands, count, body = self._read(step.operands), len(step.results), step.bodies[-1]
        if step.op is Form.COND:
            return self._run(step.bodies[0 if operands[0] else 1], operands[1:], step.operands[1:])
        carry, sources = operands[:count], step.operands[:count]
        if step.op is Form.SCAN:
            carries = []
            for index in range(len(operands[count])):
                carry, sources = (
                    self._run(body, [*carry, *(x[index, ...] for x in operands[count:])], sources),
                    body.outputs,
                )
                carries.append(carry)
            return [np.stack(each) for each in zip(*carries, strict=True)]
        for _ in range(MOST_ITERATIONS):
            if not self._run(step.bodies[0], carry)[0]:
                return carry
            carry, sources = self._run(body, carry, sources), body.outputs
        # Noise can keep a loop from converging. Its last carry is then a result that a correct run might return.
        if self._arithmetic.is_exact:
            raise CaseError(f"xp.while_loop does not end within {MOST_ITERATIONS:,} iterations")
        return carry


def values_at(program: Program, arrays: Sequence[Array], variables: Sequence[Var]) -> list[Array]:
    """Return the exact values of some variables of a program recorded for the oracle, rounded to their dtypes."""
    if not variables:
        return []
    outputs = Evaluation(program.returning(*variables), arrays, Arithmetic(), np.random.default_rng(0)).outputs
    return [np.asarray(value).astype(var.dtype) for value, var in zip(outputs.values(), variables, strict=False)]


def values_of(program: Program, arrays: Sequence[Array]) -> list[Array]:
    """Evaluate any program with the ops' NumPy references, and round the outputs to their dtypes."""
    with np.errstate(all="ignore"):
        expanded = record(program, Arguments.of(arrays, {}), for_oracle=True)
        return values_at(expanded, arrays, expanded.outputs)
