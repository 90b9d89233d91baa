"""The moves of an exact program that have a body: branches, loops, and edits in place."""

import operator
from typing import Any

import numpy as np

from jitconform.diagnosis.hunt.steered.moves import Moves
from jitconform.model.errors import CaseError
from jitconform.program.namespace import Value

_MOST_TURNS = 24
_TESTS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "not_equal": "ne"}
_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}


class ControlFlow(Moves):
    def branched(self, x: Value) -> Any:
        flag = self.passed(np.asarray(self.dice.chance(0.5)))
        return self.xp.cond(flag, self._body, self._body if self.dice.chance(0.6) else lambda y: y, x)

    def scanned(self, x: Value) -> Any:
        if len(x) > _MOST_TURNS:
            raise CaseError("too long a scan")
        combine = self._op("add", "subtract", "maximum")
        return self.xp.scan(lambda carry, row: combine(self._body(carry), row), self.like(x, x.shape[1:]), x)

    def looped(self, x: Value) -> Any:
        """Make a counted loop. Compilers work out its number of turns, to unroll it or to drop it."""
        dice, stride = self.dice, self.dice.pick((1, 1, 1, 2, 3, 4, -1, -1, -2, -3))
        ends = sorted(dice.between(0, len(x) - 1) if dice.chance(0.6) else dice.between(-7, 12) for _ in range(2))
        start, bound = ends if (stride > 0) == dice.chance(0.9) else ends[::-1]
        test = dice.pick((*(("less", "less_equal") if stride > 0 else ("greater", "greater_equal")) * 2, "not_equal"))
        counts = [start]
        while getattr(operator, _TESTS[test])(counts[-1], bound):
            counts.append(counts[-1] + stride)
            if len(counts) > _MOST_TURNS:
                raise CaseError("too long a loop")
        are_rows = all(0 <= count < len(x) for count in counts[:-1])
        first, last = (
            (self.given if dice.chance(0.2) else self.constant)(np.asarray(n, np.int32)) for n in (start, bound)
        )
        is_mirrored, counts_first = dice.chance(0.3), dice.chance(0.2) and not are_rows

        def condition(carry: Any) -> Any:
            operands = (last, carry[0]) if is_mirrored else (carry[0], last)
            return getattr(self.xp, _MIRRORED.get(test, test) if is_mirrored else test)(*operands)

        def step(carry: Any) -> Any:
            count, y = carry
            after = count + stride if stride > 0 or dice.chance(0.5) else count - -stride
            return after, self._turn(x, y, after if counts_first else count, is_a_row=are_rows)

        count, y = self.xp.while_loop(condition, step, (first, x if dice.chance(0.6) else self.like(x, x.shape)))
        return y + count.astype(y.dtype.name) if dice.chance(0.3) else y

    def looped_in_pairs(self, x: Value) -> Any:
        """Make a loop whose two carries feed each other. XLA must copy one before it overwrites the other."""
        turns = self.passed(np.asarray(self.dice.between(1, 5), np.int32))

        def step(carry: Any) -> Any:
            count, one, other = carry
            made = [one, other, self._turn(other, one, count, is_a_row=False), self._body(one) - other]
            return count + 1, self.dice.pick(made[1:]), self.dice.pick([*made[:1], *made[2:]])

        first = (self.constant(np.asarray(0, np.int32)), x, self.like(x, x.shape))
        _, one, other = self.xp.while_loop(lambda carry: carry[0] < turns, step, first)
        return self._one_of(lambda: one, lambda: one - other, lambda: self.xp.stack([one, other]))

    def edited(self, x: Value) -> Any:
        """Read some rows, change them and write them back. Compilers match a read and a write that share an index."""
        size = self._window_size(x)
        if self.dice.chance(0.7):
            start = self.start(len(x) - size)
            return self.xp.dynamic_update_slice(x, start, self._body(self.xp.dynamic_slice(x, start, size)))
        rows = self.indices(size, len(x), are_distinct=True)
        return self._op("index_update", "index_add")(x, rows, self._body(self.xp.take(x, rows, 0)))

    def _turn(self, outside: Value, y: Value, count: Value, *, is_a_row: bool) -> Any:
        """Return what one turn makes of the carry `y`. It may use the counter as a number or as an index."""
        dice, xp = self.dice, self.xp
        if dice.chance(0.25):
            return self._body(y)
        if dice.chance(0.25):
            return self._body(y) + count.astype(y.dtype.name)
        at = count
        if not is_a_row and dice.chance(0.7):
            at = count % len(y)
        else:
            self.is_in_range &= is_a_row
        row = xp.dynamic_slice(dice.pick((y, outside)), at if dice.chance(0.7) else (count + 1) % len(y), 1)
        return self._one_of(
            lambda: y + row,
            lambda: xp.dynamic_update_slice(y, at, self._body(row)),
            lambda: xp.dynamic_update_slice(y, at, self._body(row)),
            lambda: self._op("index_update", "index_add")(y, at[None], self._body(row)),
        )

    def _body(self, x: Value) -> Value:
        """Return a function of `x` with its shape and its dtype."""
        moves = (self.unary, self.binary, self.binary, self.selected, self.updated, self.joined, self.rearranged)
        return self.fitted(self.dice.pick(moves if x.ndim else moves[:4])(x), x.shape)
