"""Deferring the elementwise ops on large arrays, so that a chain of them is computed a block at a time.

A block stays in the processor's cache, and no value inside the chain is ever held whole. An optimizer's update is such
a chain, of some 15 ops on every weight.
"""

from collections import UserDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.op import Op
from jitconform.oracle.arithmetic import Arithmetic, Calculator, widened
from jitconform.oracle.band import Index
from jitconform.oracle.blocks import blocks, is_large
from jitconform.oracle.noting import Held, Machine, Origin
from jitconform.program.program import Form, Program, Step, Var

_NAMES = (
    "abs add astype divide erf erfc exp greater greater_equal integer_pow less less_equal log maximum minimum "
    "multiply negative pow reciprocal relu rsqrt sigmoid sign sqrt square squared_difference stop_gradient stored "
    "subtract tanh where"
)
ELEMENTWISE = frozenset(_NAMES.split())
"""The ops that may be deferred."""
_MAX_DEPTH = 40
"""A chain this long is computed and kept, since a value inside a chain is recomputed for each use."""


class Deferred(Held):
    """The result of a step that is not computed yet. Reading `value` or `variance` computes the whole array."""

    def __init__(self, step: Step, operands: Sequence[Held], origin: Origin, machine: "Deferring") -> None:
        self.var, self.origin, self.step, self.operands, self.machine = step.results[0], origin, step, operands, machine
        self.depth: int = 1 + max((x.depth for x in operands if isinstance(x, Deferred) and x.operands), default=0)

    def __getattr__(self, name: str) -> Any:
        if name not in ("value", "variance", "is_blurred"):
            raise AttributeError(name)
        self.compute()
        return getattr(self, name)

    def compute(self) -> None:
        chain, shape, size = Chain([self]), self.var.shape, self.var.size
        value, variance, blurred = None, None, 0
        for block in blocks(size):
            (part,) = chain.at(block)
            value = np.empty(size, part.value.dtype) if value is None else value
            value[block], blurred = part.value, blurred + part.is_blurred * part.value.size
            if part.variance is not None:
                variance = np.zeros(size, part.variance.dtype) if variance is None else variance
                variance[block] = part.variance
        assert value is not None
        self.value, self.variance = value.reshape(shape), None if variance is None else variance.reshape(shape)
        self.is_blurred, self.operands = 2 * blurred > size, ()


class Deferring(Machine):
    """A machine that defers elementwise ops on large arrays. It works only in exact arithmetic, without noise."""

    def apply(self, op: Op, operands: Sequence[Held], options: Mapping[str, Any]) -> Any:
        variables = tuple(x.var for x in operands)
        if not _can_defer(op, variables):
            return super().apply(op, operands, options)
        tested = variables[op.data][0].dtype
        like = np.asarray(op.evaluate([dtypes.widen(np.ones(1, x.dtype)) for x in variables], options, tested))
        result = Var(np.broadcast_shapes(*(x.shape for x in variables)), op.result_dtype(like, tested, options))
        step, origin = self.note(Step(op, variables, (result,), options, precision=self.precision), operands)
        self.calculator.makers[result] = step
        return self.deferred(step, operands, origin)

    def deferred(self, step: Step, operands: Sequence[Held], origin: Origin) -> Deferred:
        held = Deferred(step, operands, origin, self)
        if held.depth >= _MAX_DEPTH:
            held.compute()
        return held

    def carried_out(self, step: Step, operands: Sequence[Held]) -> tuple[Held, ...]:
        return self.computed(step, operands, [widened(x.value, x.var.dtype) for x in operands], None, Origin.NOTHING)


class Chain:
    """The deferred steps that compute `ends`, which are values of one size, from the computed values in `leaves`."""

    def __init__(self, ends: Sequence[Held]) -> None:
        self.ends, self.links, self.leaves = ends, dict[Deferred, None](), dict[Held, Held]()
        for end in ends:
            self._add(end)
        self._programs: dict[int, Program] = {}

    def at(self, index: Index) -> list[Held]:
        """Compute the ends at these flat positions."""
        given = self.leaves_at(index)
        program = self.program(max(x.value.size for x in given))
        known = {var: replace(x, var=var) for var, x in zip(program.inputs, given, strict=True)}
        for link, step, finished in zip(self.links, program.steps, program.last_uses, strict=True):
            (known[step.results[0]],) = link.machine.carried_out(step, [known[var] for var in step.operands])
            for var in finished:
                del known[var]
        return [known[var] for var in program.outputs]

    def leaves_at(self, index: Index) -> list[Held]:
        def part(x: Held) -> Held:
            value, variance = widened(x.value[index], x.var.dtype), None if x.variance is None else x.variance[index]
            return Held(x.var, value, x.origin, variance, x.is_blurred)

        return [x if x.var.size == 1 else part(x) for x in self.leaves.values()]

    def program(self, size: int) -> Program:
        """Return the chain as a program on flat arrays of `size` elements, with an input for each leaf."""
        if size not in self._programs:
            new = {x: Var((size,) * (x.var.size > 1), x.var.dtype) for x in (*self.leaves, *self.links)}
            steps = [replace(x.step, operands=tuple(new[y] for y in x.operands), results=(new[x],)) for x in self.links]
            inputs, outputs = (tuple(new[x] for x in each) for each in (self.leaves, self.ends))
            self._programs[size] = Program(inputs, tuple(steps), outputs)
        return self._programs[size]

    def _add(self, x: Held) -> None:
        if x in self.links or x in self.leaves:
            return
        if isinstance(x, Deferred) and x.operands:
            for operand in x.operands:
                self._add(operand)
            self.links[x] = None
        else:
            shape = () if x.var.size == 1 else -1
            variance = None if x.variance is None else np.reshape(x.variance, shape)
            self.leaves[x] = Held(x.var, np.reshape(x.value, shape), x.origin, variance, x.is_blurred)


def groups(ends: Mapping[str, Held]) -> Iterator[dict[str, Held]]:
    """Yield the values in groups that share steps or inputs, as a weight does with its optimizer's moments."""

    def behind(x: Held) -> set[Held]:
        if x not in ancestors:
            ancestors[x] = {x}.union(
                *(behind(y) for y in (x.operands if isinstance(x, Deferred) else ()) if y.var.size > 1)
            )
        return ancestors[x]

    ancestors: dict[Held, set[Held]] = {}
    remaining = sorted(ends, key=lambda path: -len(behind(ends[path])))
    while remaining:
        group = {
            path: ends[path]
            for path in remaining
            if not ancestors[ends[path]].isdisjoint(ancestors[ends[remaining[0]]])
        }
        remaining = [path for path in remaining if path not in group]
        yield group


class Outputs(UserDict[str, Any]):
    """A program's results by path. A deferred result is recomputed each time that it is read."""

    def __getitem__(self, path: str) -> Array:
        x = self.data[path]
        if isinstance(x, Deferred) and x.operands:
            x = Deferred(x.step, x.operands, x.origin, x.machine)
        return widened(x.value, x.var.dtype) if isinstance(x, Held) else np.asarray(x)


def exact_results(program: Program, arrays: Sequence[Array]) -> dict[str, Held]:
    """Evaluate an imported program, except for the elementwise steps that end in a large result."""
    machine = Deferring(Calculator(Arithmetic(), np.random.default_rng(0)), None)
    known = {var: Held(var, array, Origin.NOTHING) for var, array in zip(program.inputs, arrays, strict=True)}
    for step, finished in zip(program.steps, program.last_uses, strict=True):
        operands = [known[var] for var in step.operands]
        results: Sequence[Held]
        if step.op is Form.CONSTANT:
            results = [Held(step.results[0], step.options["value"], Origin.NOTHING)]
        elif isinstance(step.op, Op) and _can_defer(step.op, step.operands) and "kernel" not in step.options:
            results = [machine.deferred(step, operands, Origin.NOTHING)]
        else:
            results = machine.carried_out(step, operands)
        known.update(zip(step.results, results, strict=True))
        for var in finished:
            del known[var]
    return {path: known[var] for path, var in program.named_outputs.items()}


def _can_defer(op: Op, operands: Sequence[Var]) -> bool:
    """Return whether the op can be deferred: its operands must be large and of one shape, or else scalars."""
    if op.name not in ELEMENTWISE or not callable(op.reference):
        return False
    large = {x.shape for x in operands if x.size != 1}
    return len(large) == 1 and any(is_large(x.size) for x in operands) and dtypes.is_float(operands[op.data][0].dtype)
