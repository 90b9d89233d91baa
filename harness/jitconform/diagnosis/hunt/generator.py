"""Programs from a seed, of any of the catalogue's ops and on any values. The oracle judges each one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from jitconform.diagnosis.hunt.builder import LARGEST, Builder, Generated
from jitconform.diagnosis.hunt.values import Dice
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.model.generators import Generator, Shape
from jitconform.ops import FAMILIES
from jitconform.ops.op import Composed, Op
from jitconform.oracle.evaluation import values_of
from jitconform.program.namespace import Value
from jitconform.program.program import Program

FEWEST, MOST = 2, 10
_LONG = 2000
"""Longer arrays get only the algebraic ops, whose references are quick. Length changes only the compiled loops."""
_ALGEBRA = (
    *("add", "subtract", "multiply", "divide", "negative", "abs", "square", "sqrt", "rsqrt", "reciprocal", "pow"),
    *("exp", "log", "maximum", "minimum", "less", "greater_equal", "equal", "floor_divide", "remainder"),
)
"""The ops that simplifiers have most rules for. They are drawn as often as all the others together."""
_OPS = tuple(op for name, family in FAMILIES.items() if name not in ("formulas", "integrals", "parts") for op in family)
"""The families that are left out are composed of these, and their references are slow."""
_SHARDED = 0.25
"""The share of the programs that are run sharded too."""
_MODES = {"reverse": 6, "forward": 2, "reverse-reverse": 1}


def generate(seed: int) -> Generated:
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        while True:
            differentiate = rng.random() < 0.22
            builder = _Builder(Dice(rng, ordinary=differentiate or rng.random() < 0.25))
            program = builder.build(int(rng.integers(FEWEST, MOST - 1)))
            if FEWEST <= len(program.ops) <= MOST and (made := builder.finished(program)).arrays:
                mode = builder.dice.weighted(_MODES) if differentiate and made.is_differentiable else None
                sharded = int(rng.choice([0, -1])) if rng.random() < _SHARDED else None
                return replace(made, mode=mode, sharded=sharded)


class _Builder(Builder):
    def __init__(self, dice: Dice) -> None:
        super().__init__(dice)
        self.is_algebra = dice.chance(0.35)
        """In a plain formula, each pair of ops is one that a rewrite may match."""

    def build(self, wanted: int) -> Program:
        moves: dict[Callable[[Value], Value], float] = {
            self.elementwise: 11,
            self.cast: 2,
            self.select: 1,
            self.catalogued: 4,
            self.reduced: 1.5,
            self.sliced: 1.5,
            self.window: 0.7,
            self.padded: 1.2,
            self.rearranged: 2,
            self.branch: 0.5,
            self.loop: 0.5,
        }
        if self.is_algebra:
            moves = {self.elementwise: 12, self.select: 1, self.cast: 0.5}
        x = self.attempt(self.sampled, None) if not self.is_algebra and self.dice.chance(0.3) else None
        if x is None:
            shape = (self.dice.between(200, 400),) if self.is_algebra else self.dice.shape()
            x = self.given(self.dice.array(shape, self.dice.dtype()))
        for _ in range(4 * MOST):
            if len(self.program(x).ops) >= wanted:
                break
            self.pool.append(x)
            # Little can go wrong among booleans, so a program soon finds its way back to numbers.
            is_stuck = dtypes.kind(x.dtype) == "bool" and self.dice.chance(0.7)
            if (made := self.attempt(self.select if is_stuck else self.dice.weighted(moves), x)) is not None:
                x = made
        return self.program(x)

    def partner(self, x: Value, dtype: DType | None = None) -> Value:
        """Return another operand to go with `x`: `x` again, an earlier value, a constant, or a new input."""
        dice, dtype = self.dice, x.dtype if dtype is None else dtype
        earlier = [each for each in self.pool if each.dtype == dtype and each.shape == x.shape]
        match dice.weighted({"same": 1.5 * (dtype == x.dtype), "earlier": 3 * bool(earlier), "constant": 4, "new": 3}):
            case "same":
                return x
            case "earlier":
                return dice.pick(earlier)
            case "constant":
                return self.constant(dice.constant(x.shape, dtype))
        return self.given(dice.array(x.shape if dice.chance(0.75) else x.shape[dice.between(0, x.ndim) :], dtype))

    def elementwise(self, x: Value) -> Value:
        fitting = [op for op in _OPS if op.elementwise and op.takes(x.dtype) and op.data == slice(None)]
        algebra = [op for op in fitting if op.name in _ALGEBRA]
        keeps_to_algebra = self.is_algebra or x.size > _LONG or self.dice.chance(0.6)
        op = self.dice.pick(algebra if algebra and keeps_to_algebra else fitting)
        sample = self.dice.pick(op.samples)
        confined = [self._confined(x, getattr(operand, "restrict", None)) for operand in sample.operands]
        if not (free := [position for position, operand in enumerate(confined) if operand is None]):
            raise CaseError("the op is not specified for all values")
        confined[self.dice.pick(free)] = x
        operands = [self.partner(x) if each is None else each for each in confined]
        if str(op.jax).startswith("lax.") and any(each.ndim not in (0, x.ndim) for each in operands):
            raise CaseError("a function of jax.lax adds no axes to an operand")
        return self._call(op, operands, sample.options)

    def cast(self, x: Value) -> Any:
        dtype = self.dice.dtype()
        if dtype == x.dtype or (dtypes.kind(x.dtype) == "complex") != (dtypes.kind(dtype) == "complex"):
            raise CaseError("not a conversion that keeps the meaning")
        there = self.xp.astype(x, dtype.name)
        return self.xp.astype(there, x.dtype.name) if self.dice.chance(0.5) else there

    def select(self, x: Value) -> Any:
        if dtypes.kind(x.dtype) == "bool":
            other = self.partner(x, self.dice.dtype())
            return self.xp.where(x, other, self.partner(x, other.dtype))
        other = self.partner(x)
        condition = getattr(self.xp, self.dice.pick(("less", "greater_equal", "equal", "not_equal")))(x, other)
        return self.xp.where(condition, *self.dice.pick([(x, other), (other, x), (x, self.partner(x))]))

    def window(self, x: Value) -> Value:
        for _ in range(self.dice.between(1, 2) if x.ndim else 0):
            size = self.dice.between(1, len(x))
            start = np.asarray(self.dice.between(0, len(x) - size + 3 * self.dice.chance(0.2)), np.int32)
            self.is_in_range &= bool(start + size <= len(x))
            x = self.xp.dynamic_slice(x, (self.given if self.dice.chance(0.8) else self.constant)(start), size)
        return x

    def padded(self, x: Value) -> Any:
        widths = tuple((self.dice.between(0, 2), self.dice.between(0, 2)) for _ in x.shape)
        x = self.xp.pad(x, widths) if x.ndim else x
        return self.dice.pick([self.sliced, self.reduced, self.catalogued, self.elementwise])(x)

    def reduced(self, x: Value) -> Value:
        return self.catalogued(x, [op for op in _OPS if "keepdims" in op.signature.parameters])

    def catalogued(self, x: Value, ops: Sequence[Op] = _OPS) -> Value:
        """Call any other op with a sample's options, and with `x` in place of an operand that may hold anything."""
        op = self.dice.pick([op for op in ops if not op.elementwise and op.takes(x.dtype)] or ops)
        sample = self.dice.pick(op.samples)
        given, options = Arguments.of(sample.operands, {}).arrays, dict(sample.options)
        if not all(getattr(each, "replaceable", False) for each in given):
            raise CaseError("the op has a precondition")
        if "axis" in op.signature.parameters and x.ndim and not isinstance(options.get("axis"), tuple):
            options["axis"] = self.dice.between(-x.ndim, x.ndim - 1)
        if "keepdims" in op.signature.parameters:
            options["keepdims"] = self.dice.chance(0.5)
        # An axis of another operand that matched one of the first must match that of `x`.
        sizes = dict(zip(given[0].shape[::-1], x.shape[::-1], strict=False))
        others = (
            tuple(sizes.get(n, n) for n in each.shape) if each.shape != given[0].shape else x.shape
            for each in given[1:]
        )
        operands = [x, *(self.like(x, shape) for shape in others)]
        if x.ndim != len(given[0].shape) and "axis" not in options:
            raise CaseError("the op may need the sample's rank")
        for operand, drawn in zip(operands, given, strict=True):
            self._require_ordinary(op, operand, drawn)
        return self._call(op, operands, options)

    def sampled(self, _: None) -> Value:
        """Call an op on one of the catalogue's samples, so that ops with preconditions start programs too."""
        op = self.dice.pick([op for op in _OPS if not op.elementwise])
        sample, dtype = self.dice.pick(op.samples), self.dice.dtype()

        def drawn(each: Any) -> Value:
            if not isinstance(each, Generator):
                return self.constant(np.asarray(each))
            draw = getattr(each, "for_gradients", None) or each.sample
            return (self.given if self.dice.chance(0.8) else self.constant)(draw(self.dice.rng, each.dtype(dtype)))

        if not op.takes(dtype):
            raise CaseError("not one of the op's dtypes")
        return self._call(op, list(map(drawn, Arguments.of(sample.operands, {}).arrays)), sample.options)

    def branch(self, x: Value) -> Any:
        flag = np.asarray(self.dice.chance(0.5))
        condition = (self.given if self.dice.chance(0.8) else self.constant)(flag)
        return self.xp.cond(condition, self._body, self._body if self.dice.chance(0.7) else lambda y: y, x)

    def loop(self, x: Value) -> Any:
        if x.ndim and len(x) > 12 and len(x) % 2:
            return self._repeated(x)
        if not x.ndim or len(x) > 12:
            raise CaseError("too long a scan for the oracle")
        init = self.like(x, x.shape[1:])
        return self.xp.scan(lambda carry, row: self._body(row, carry), init, x)

    def _repeated(self, x: Value) -> Any:
        """Make a `while_loop` with a counter."""
        turns = (self.given if self.dice.chance(0.8) else self.constant)(np.asarray(self.dice.between(0, 4), np.int32))
        return self.xp.while_loop(lambda c: c[0] < turns, lambda c: (c[0] + 1, self._body(c[1])), (0, x))[1]

    def _body(self, x: Value, *others: Value) -> Value:
        around, self.pool = self.pool, [*others * 4, *self.pool]
        try:
            result = self.elementwise(x)
            return (
                getattr(self.xp, self.dice.pick(("add", "multiply", "maximum")))(result, *others) if others else result
            )
        finally:
            self.pool = around

    def like(self, x: Value, shape: Shape) -> Value:
        if prod(shape) > LARGEST:
            raise CaseError("too large")
        if shape == x.shape and (other := self.partner(x)).shape == shape:
            return other
        array = Dice(self.dice.rng, ordinary=True).array(shape, x.dtype)
        return self.given(array) if self.dice.chance(0.7) else self.constant(array)

    def _confined(self, x: Value, change: Callable[[Array], Array] | None) -> Value | None:
        """Return an operand to go with `x`, for an op whose operand may have only some of the dtype's values."""
        probe = Dice(self.dice.rng, ordinary=False).array((200,), x.dtype)
        if change is None or change(probe).astype(x.dtype).tobytes() == probe.tobytes():
            return None
        is_constant = self.dice.chance(0.5)
        drawn = (self.dice.constant if is_constant else self.dice.array)(x.shape, x.dtype)
        return (self.constant if is_constant else self.given)(
            change(drawn.ravel()).astype(x.dtype).reshape(drawn.shape)
        )

    def _call(self, op: Op, operands: Sequence[Value], options: Mapping[str, Any]) -> Value:
        if op.factors:
            raise CaseError("its results are not unique")
        result = op.apply(getattr(self.xp, op.name), operands, options)
        chosen: Value = self.dice.pick(result) if isinstance(result, tuple) else result
        return chosen

    def _require_ordinary(self, op: Op, operand: Value, drawn: Generator) -> None:
        """An op's budget and conventions hold for values like its sample's: modest, and finite if those are."""
        if dtypes.is_inexact(operand.dtype):
            (values,) = values_of(self.program(operand), list(self.inputs.values()))
            finite, rounds = np.isfinite(values), op.budget or isinstance(op.reference, Composed)
            needs_finite = not finite.all() and np.isfinite(drawn.sample(self.dice.rng, operand.dtype)).all()
            if needs_finite or (rounds and (np.abs(values[finite]) > dtypes.largest(operand.dtype) ** 0.4).any()):
                raise CaseError("the operand is outside of what the op is specified for")
