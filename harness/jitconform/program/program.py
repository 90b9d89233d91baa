"""`Program`, the intermediate form: a function as a list of steps, to be evaluated, edited, pickled or printed."""

import copyreg
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property, partial
from math import prod
from typing import Any, Self

from jitconform.model import dtypes
from jitconform.model.dtypes import DType
from jitconform.model.errors import InputError
from jitconform.model.loading import named
from jitconform.model.place import Place, placed_at
from jitconform.model.precision import FULL, Precision
from jitconform.ops import WITH_CALCULUS
from jitconform.ops.op import Op

CALL_OVERHEAD = 1500
"""The fixed cost of one NumPy call, as the number of values that could be computed in that time."""


@dataclass(frozen=True, eq=False)
class Var:
    """An input of a program, or a result of one of its steps."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def size(self) -> int:
        return prod(self.shape)


class Form(StrEnum):
    """The steps that are not ops."""

    CONSTANT = "constant"
    """The constant's array is the option `value`."""
    COND = "cond"
    """The operands are the condition, and then what the two bodies take."""
    SCAN = "scan"
    """The operands are the first carries, and then the scanned arrays. The results are every carry, stacked."""
    WHILE = "while_loop"
    """The operands are the first carries. The bodies are the condition and the step."""


@dataclass(frozen=True, eq=False)
class Step:
    op: Op | Form
    operands: tuple[Var, ...]
    results: tuple[Var, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    bodies: tuple["Program", ...] = ()
    several: bool = False
    """True if the op returns a sequence of results, even if that sequence has one element."""
    place: Place | None = None
    traced_as: str = ""
    """The framework's name for the op that the step was imported from. It is kept only if `place` is."""
    precision: Precision = FULL
    """The precision of a matmul or a convolution. Other ops ignore it."""

    @property
    def name(self) -> str:
        return self.op.name if isinstance(self.op, Op) else self.op.value

    @property
    def work(self) -> int:
        """The cost of evaluating the step, counted in values."""
        return CALL_OVERHEAD + self.results[0].size

    @property
    def tested(self) -> DType:
        """The dtype of an op's data operands."""
        assert isinstance(self.op, Op)
        return self.operands[self.op.data][0].dtype

    @property
    def uses(self) -> Iterator[Var]:
        yield from self.operands
        for body in self.bodies:
            yield from body.uses

    def part(self, result: Var) -> int | None:
        """Return the position of `result` among the step's results, or None if the op returns a single array."""
        return self.results.index(result) if self.several else None

    def replay(self, xp: Any, known: Mapping[Var, Any]) -> Sequence[Any]:
        """Make this step's call on `xp`, with the values in `known`."""
        operands, count = [known[var] for var in self.operands], len(self.results)
        bodies = [partial(body.replay, xp, known) for body in self.bodies]
        with placed_at(self.place):
            if isinstance(self.op, Op):
                result = self.op.apply(xp[self.op], operands, self.options)
            elif self.op is Form.CONSTANT:
                result = xp.asarray(self.options["value"])
            elif self.op is Form.COND:
                result = xp.cond(operands[0], *bodies, *operands[1:])
            elif self.op is Form.SCAN:
                result = xp.scan(lambda carry, x: bodies[0](*carry, *x), operands[:count], operands[count:])
            else:
                result = xp.while_loop(lambda carry: bodies[0](*carry)[0], lambda carry: bodies[1](*carry), operands)
        return list(result) if self.several else [result]


@dataclass(frozen=True, eq=False)
class Program:
    """A list of steps, which can be called as a portable function with one array for each input.

    A program that is the body of a loop or a branch may also use the variables of the enclosing program.
    """

    inputs: tuple[Var, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Var, ...]
    paths: tuple[str, ...] = ()
    """Each output's path in what the recorded function returned, such as `result['loss']`."""

    def __call__(self, xp: Any, *arrays: Any) -> Any:
        results = self.replay(xp, {}, *arrays)
        return results[0] if len(results) == 1 else results

    def replay(self, xp: Any, around: Mapping[Var, Any], *arrays: Any) -> list[Any]:
        known = {**around, **dict(zip(self.inputs, arrays, strict=True))}
        for step in self.steps:
            known.update(zip(step.results, step.replay(xp, known), strict=True))
        return [known[var] for var in self.outputs]

    @property
    def named_outputs(self) -> dict[str, Var]:
        return dict(zip(self.paths, self.outputs, strict=True))

    @property
    def uses(self) -> Iterator[Var]:
        for step in self.steps:
            yield from step.uses
        yield from self.outputs

    @cached_property
    def last_uses(self) -> list[list[Var]]:
        """The variables that can be freed after each step. Outputs and an enclosing program's variables never are."""
        freeable = {*self.inputs, *(var for step in self.steps for var in step.results)}.difference(self.outputs)
        last = {var: position for position, step in enumerate(self.steps) for var in (*step.results, *step.uses)}
        finished: list[list[Var]] = [[] for _ in self.steps]
        for var in freeable.intersection(last):
            finished[last[var]].append(var)
        return finished

    @property
    def all_steps(self) -> list[Step]:
        """The steps, including those of nested bodies. A body's steps come before the step that holds the body."""
        return [each for step in self.steps for each in (*(s for b in step.bodies for s in b.all_steps), step)]

    @property
    def all_vars(self) -> list[Var]:
        return [*self.inputs, *(var for step in self.all_steps for var in step.results)]

    @property
    def computed(self) -> list[Var]:
        """The results of the top-level steps, other than constants."""
        return [var for step in self.steps if step.op is not Form.CONSTANT for var in step.results]

    @property
    def ops(self) -> list[str]:
        return [step.name for step in self.all_steps if step.op is not Form.CONSTANT]

    @property
    def needs_64_bits(self) -> bool:
        return any(dtypes.is_64_bit(var.dtype) for var in self.all_vars)

    def returning(self, *outputs: Var) -> Self:
        """Return the part of the program that computes `outputs`."""
        paths = tuple(f"result[{n}]" for n in range(len(outputs))) if len(outputs) > 1 else ("result",)
        return replace(self, outputs=outputs, paths=paths).pruned()

    @cached_property
    def makers(self) -> dict[Var, Step]:
        return {var: step for step in self.steps for var in step.results}

    @cached_property
    def positions(self) -> dict[Step, int]:
        return {step: position for position, step in enumerate(self.steps)}

    def part(self, steps: Collection[Step], outputs: Sequence[Var]) -> Self:
        """Return `steps` as a program of their own. Every other variable that they use becomes an input."""
        kept = replace(self, steps=tuple(step for step in self.steps if step in steps)).returning(*outputs)
        local = {var for step in kept.all_steps for var in (*step.results, *(v for b in step.bodies for v in b.inputs))}
        return replace(kept, inputs=tuple(var for var in dict.fromkeys(kept.uses) if var not in local))

    def pruned(self) -> Self:
        """Return the program without the steps that no output depends on."""
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if needed.intersection(step.results):
                kept.append(replace(step, bodies=tuple(body.pruned() for body in step.bodies)) if step.bodies else step)
                needed.update(kept[-1].uses)
        return replace(self, steps=tuple(reversed(kept)))

    def rewritten(self, change: Callable[[Step], Step]) -> Self:
        """Return the program with `change` applied to each step, in the bodies too."""
        changed = map(change, self.steps)
        return replace(
            self, steps=tuple(replace(s, bodies=tuple(b.rewritten(change) for b in s.bodies)) for s in changed)
        )

    def at_precision(self, precision: Precision) -> Self:
        """Return the program with each matmul and convolution at this precision."""
        return (
            self.rewritten(lambda step: replace(step, precision=precision)) if self.precisions - {precision} else self
        )

    @property
    def precisions(self) -> set[Precision]:
        """The precisions of the program's matmuls and convolutions of floats. TF32 applies to float32 alone."""
        products = (step for step in self.all_steps if isinstance(step.op, Op) and step.op.is_product)
        return {
            step.precision.on_device(has_tf32=dtypes.bits(step.tested) == 32)
            for step in products
            if dtypes.is_inexact(step.tested)
        }

    def substituted(self, instead: Mapping[Var, Var]) -> Self:
        """Return the program with each use of a key of `instead` replaced by its value."""

        def swap(variables: Sequence[Var]) -> tuple[Var, ...]:
            return tuple(instead.get(var, var) for var in variables)

        steps = [
            replace(step, operands=swap(step.operands), bodies=tuple(body.substituted(instead) for body in step.bodies))
            for step in self.steps
        ]
        return replace(self, steps=tuple(steps), outputs=swap(self.outputs)).pruned()


@cache
def op_named(name: str) -> Op:
    """Return the catalogue's op of this name, or a user's own op if the name is `file.py:name`, as in `Op.home`."""
    if ":" not in name:
        return WITH_CALCULUS[name]
    if not isinstance(op := getattr(named(name), "op_at", lambda _: None)(name), Op):
        raise InputError(f"{name} is not an op that jitconform.op made")
    return op


# An op holds lambdas, which cannot be pickled, so it is sent to a worker by name.
copyreg.pickle(Op, lambda op: (op_named, (op.home or op.name,)))
