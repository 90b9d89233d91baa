"""Building a well-typed program by random moves.

Each move extends the newest value. It may try anything: the recorder rejects what is ill-typed, and it is undone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jitconform.diagnosis.hunt.values import Dice
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.generators import Shape
from jitconform.ops.op import Op
from jitconform.program.namespace import Namespace, Value
from jitconform.program.program import Form, Program, Var
from jitconform.program.recorder import Recorder

LARGEST = 70_000
"""Elements in a value. The oracle evaluates each at least eight times."""


@dataclass(frozen=True)
class Generated:
    program: Program
    arrays: Mapping[str, Array]
    mode: str | None = None
    """How it is to be differentiated, if it is."""
    sharded: int | None = None
    """The axis along which it is also run sharded, if it is."""
    only_in: str | None = None
    """The one framework that defines its result, as JAX does for an index that is out of range."""

    @property
    def is_differentiable(self) -> bool:
        def any_inexact(variables: Sequence[Var]) -> bool:
            return any(dtypes.is_inexact(var.dtype) for var in variables)

        program = self.program
        passing = [step.op for step in program.all_steps if any_inexact(step.operands) and any_inexact(step.results)]
        has_rules = all(op.differentiable if isinstance(op, Op) else op is not Form.WHILE for op in passing)
        return any_inexact(program.inputs) and any_inexact(program.outputs) and has_rules

    def runs_in(self, framework: str) -> bool:
        ops = (step.op for step in self.program.all_steps if isinstance(step.op, Op))
        return self.only_in in (None, framework) and all(getattr(op, framework) for op in ops)


class Builder(ABC):
    """The program so far, and the moves that every kind of program has."""

    def __init__(self, dice: Dice) -> None:
        self.dice, self.recorder = dice, Recorder()
        self.xp: Any = Namespace(self.recorder)
        self.inputs: dict[Var, Array] = {}
        self.pool: list[Value] = []
        """The earlier values that a move may use again."""
        self.is_in_range = True
        """Whether every index is in range. TensorFlow raises for one that is not."""

    @abstractmethod
    def like(self, x: Value, shape: Shape) -> Value:
        """Return another operand, with the dtype of `x` and this shape."""

    def program(self, *outputs: Value) -> Program:
        return Program(tuple(self.inputs), tuple(self.recorder.steps), ()).returning(*(x.held for x in outputs))

    def finished(self, program: Program) -> Generated:
        """Return the program with the inputs that it uses, and their arrays."""
        uses = set(program.uses)
        used = tuple(var for var in program.inputs if var in uses)
        arrays = {f"x{n}": self.inputs[var] for n, var in enumerate(used, 1)}
        return Generated(replace(program, inputs=used), arrays, only_in=None if self.is_in_range else "jax")

    def given(self, array: Array) -> Value:
        self.inputs[var := Var(array.shape, array.dtype)] = array
        made: Value = self.xp.wrap(var)
        return made

    def constant(self, array: Array) -> Value:
        made: Value = self.xp.asarray(array)
        return made

    def attempt(self, move: Callable[[Any], Value], x: Value | None) -> Value | None:
        """Return the move's result, or undo it and return None."""
        steps = len(self.recorder.steps)
        try:
            made = move(x)
            if 0 < made.size <= LARGEST and made.dtype.name not in dtypes.NARROW:
                return made
        except (CaseError, IndexError, ValueError):  # A composed op does not check its operands' ranks.
            pass
        del self.recorder.steps[steps:]
        return None

    def sliced(self, x: Value) -> Any:
        for _ in range(self.dice.between(1, 2) if x.ndim else 0):
            x = x[tuple(self._slice(size) if self.dice.chance(0.7) else slice(None) for size in x.shape)]
        return x

    def rearranged(self, x: Value) -> Any:
        xp, dice, axis = self.xp, self.dice, self.dice.between(0, max(x.ndim - 1, 0))
        divisor = dice.pick([n for n in range(1, 10) if x.size % n == 0])
        ways: list[Callable[[], Any]] = [
            lambda: xp.reshape(x, dice.pick([(-1,), (divisor, -1), (-1, divisor), (1, -1, divisor)])),
            lambda: xp.permute_dims(x, tuple(dice.rng.permutation(x.ndim).tolist())),
            lambda: xp.flip(x, axis),
            lambda: xp.broadcast_to(x, (dice.between(1, 4), *x.shape)),
            lambda: xp.concat([x, self.like(x, x.shape), x][dice.between(0, 1) :], axis),
            lambda: xp.stack([x, self.like(x, x.shape)], axis),
        ]
        return dice.pick(ways)()

    def _slice(self, size: int) -> slice:
        start, step = self.dice.between(0, max(size // 2 - 1, 0)), self.dice.pick((1, 1, 1, 2, 3, -1, -2))
        stop = self.dice.between(max(start + 1, size // 2), size)
        return slice(start, stop, step) if step > 0 else slice(stop - 1, start - 1 if start else None, step)
