"""Finding the first step at which a port differs from its original, given the two aligned programs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, permutations
from typing import Self

import numpy as np

from jitconform.diagnosis.locating.alignment import REARRANGING, Side, is_selecting
from jitconform.model.dtypes import Array
from jitconform.model.findings import Difference
from jitconform.model.wording import SideNames
from jitconform.ops.op import Op
from jitconform.program.program import Step, Var

_AHEAD = 40
"""How many of the original's next steps are searched for the value that a line of the port should have had."""
_MAXIMA = ("max", "maximum", "where")


@dataclass(frozen=True)
class Pair:
    """Two aligned programs: `theirs` is the original, and `own` is the port."""

    names: SideNames
    theirs: Side
    own: Side

    @classmethod
    def of(cls, names: SideNames, theirs: Side, own: Side) -> Self:
        own.align(theirs)
        theirs.align(own)
        return cls(names, theirs, own)

    @property
    def differs(self) -> bool:
        return bool(self._wrong_outputs)

    def first(self, forward: "Pair | None" = None) -> Difference | None:
        """Return the first difference. If this pair holds derivatives, `forward` is the pair of their functions."""
        needed = set(self.own.program.returning(*self._wrong_outputs).steps)
        suspects = [step for step in self.own.frontier if step in needed]
        if forward and (stopped := forward._stopped()):
            return difference(stopped, f"{self.names.other} lets the gradient through", None)
        if not suspects:
            return self._at_the_end()
        step = next((step for step in suspects if not self._is_early(step)), None)
        if step is None and (located := self._repeated(needed)):
            return located
        step = step or suspects[0]
        beside = [candidate for var in step.operands for candidate in self._users_of_matches(var)]
        alike = next((candidate for candidate in beside if self._is_like(step, candidate)), None)
        located = self._rearranged(step, alike) if alike else self._left_out(step)
        other = alike or next(
            iter(sorted(beside, key=lambda candidate: candidate.name != step.name) or self.theirs.frontier), None
        )
        return located or self._described(step, other)

    @cached_property
    def _wrong_outputs(self) -> list[Var]:
        theirs = self.theirs.program.named_outputs
        shared = [(var, theirs[path]) for path, var in self.own.program.named_outputs.items() if path in theirs]
        wrong = [var for var, right in shared if right not in self.own.matches.get(var, ()) or var.shape != right.shape]
        if wrong or not shared:
            return wrong
        # The outputs have the right values, but may have them in the wrong positions.
        got, right = self.own.values([var for var, _ in shared]), self.theirs.values([var for _, var in shared])
        return [var for (var, _), a, b in zip(shared, got, right, strict=True) if not _close(a, b)]

    def _users_of_matches(self, var: Var) -> list[Step]:
        """Return the original's steps that take the same value as `var` and do not agree.

        A constant gives none, since each program has its own constants.
        """
        if not self.own.depths[var]:
            return []
        sources = dict.fromkeys(map(self.theirs.source, self.own.matches.get(self.own.source(var), ())))
        return [step for match in sources for step in self.theirs.users.get(match, ()) if not self.theirs.agrees(step)]

    def _is_early(self, step: Step) -> bool:
        """Return whether the port takes this step before the original could take any step on the same operands.

        That is so if each of the original's steps on them waits for a value that the port lacks. The port then only
        groups its terms in another way, and the bug is in that missing value.
        """
        beside = [each for var in step.operands for each in self._users_of_matches(var)]
        return bool(beside) and not any(self.theirs.agreeing.issuperset(each.operands) for each in beside)

    def _repeated(self, needed: Collection[Step]) -> Difference | None:
        """Find a step that computes a value a second time, where the original computes another from that operand."""
        for other in self.theirs.frontier:
            for var in (var for var in other.operands if self.theirs.depths[var] > 1):
                matches = dict.fromkeys(map(self.own.source, self.theirs.matches.get(self.theirs.source(var), ())))
                users = (step for match in matches for step in self.own.users.get(match, ()) if step in needed)
                alike = sorted(
                    (s for s in users if _family(s) == _family(other)), key=self.own.program.positions.__getitem__
                )
                for earlier, step in combinations(alike, 2):
                    if np.array_equal(
                        self.own.fingerprints[earlier.results[0]], self.own.fingerprints[step.results[0]]
                    ):
                        return difference(step, f"it repeats the value of {earlier.place or 'an earlier step'}", other)
        return None

    def _is_like(self, step: Step, other: Step) -> bool:
        """Return whether the steps are the same op on the same arrays. Their options and scalars may differ."""
        arrays = [x for x in step.operands if self.own.source(x).size > 1]
        return _family(step) == _family(other) and self._takes(other, arrays)

    def _takes(self, other: Step, values: Sequence[Var]) -> bool:
        """Return whether `other`, a step of the original, has each of the port's `values` among its operands."""
        theirs = set(map(self.theirs.source, other.operands))
        matches = (self.own.matches.get(self.own.source(x), ()) for x in values)
        return all(theirs.intersection(map(self.theirs.source, each)) for each in matches)

    def _left_out(self, step: Step) -> Difference | None:
        """Find an elementwise step that the port omits: the original applies it to an operand of `step` first."""
        for var in map(self.own.source, step.operands):
            for first in self._users_of_matches(var):
                later = [each for each in self._after_elementwise(first, var.size) if _family(each) == _family(step)]
                # A sum or a product is too common for its name alone to say that it is the same step.
                if step.name in ("add", "multiply"):
                    rest = [x for x in step.operands if self.own.source(x) is not var]
                    later = [each for each in later if self._takes(each, rest)]
                if later and _family(first) != _family(step):
                    return self._goes_on(self._computing(var) or step, first)
        return None

    def _goes_on(self, step: Step, other: Step) -> Difference:
        return difference(step, f"{self.names.other} goes on with {_name(other)}, and {self.names.own} does not", other)

    def _computing(self, var: Var) -> Step | None:
        """Return the port's step that computed the value, or computed the array that the value is a part of."""
        while (step := self.own.program.makers.get(self.own.source(var))) and is_selecting(step):
            var = step.operands[0]
        return step if step and step.place else None

    def _after_elementwise(self, first: Step, size: int) -> list[Step]:
        """Return the original's steps that use the result of `first`, or of elementwise steps that follow from it.

        Such an elementwise step counts only if all its other operands agree with the port.
        """
        chain, produced = [first], set[Var]()
        for step in islice(chain, _AHEAD):
            new = set(map(self.theirs.source, step.operands)) - self.theirs.agreeing
            if _is_elementwise(step) and step.results[0].size == size and (step is first or new <= produced):
                produced.update(step.results)
                chain += self.theirs.users.get(step.results[0], ())
        return chain[1:]

    def _rearranged(self, step: Step, other: Step) -> Difference | None:
        """Find an earlier line that misplaced the elements, given that the same op on the same values disagrees."""
        for var in step.operands:
            moves = [each for each in self.own.passing(var) if each.name in REARRANGING]
            if misplaced := self._first_misplaced([each for each in moves if _line(each) != _line(step)], other):
                return misplaced
        return None

    def _first_misplaced(self, moves: Sequence[Step], other: Step | None) -> Difference | None:
        """Find the first of `moves` whose result is not a transposition of any array that the original has."""
        if not moves or not (matches := self.own.matches.get(moves[0].operands[0])):
            return None
        layouts = self.theirs.values(matches)
        ends = [
            move
            for move, after in zip(moves, [*moves[1:], None], strict=True)
            if not after or _line(after) != _line(move)
        ]
        for move, value in zip(ends, self.own.values([move.results[0] for move in ends]), strict=True):
            if not any(_is_transposition(value, layout) for layout in layouts):
                theirs = (each for match in matches[::-1] if (each := self.theirs.program.makers.get(match)))
                beside = next((each for each in theirs if each.results[0].shape == value.shape), other)
                return difference(move, f"it has {self.names.other}'s values, at different positions", beside)
        return None

    def _at_the_end(self) -> Difference | None:
        """Explain a wrong output when every step agrees: it is arranged in another way, or is returned too early."""
        if not self._wrong_outputs or not (last := self.own.program.makers.get(var := self._wrong_outputs[0])):
            return None
        if first := next(iter(self._users_of_matches(var)), None):
            return self._goes_on(last, first)
        path = next(path for path, each in self.own.program.named_outputs.items() if each is var)
        other = self.theirs.program.makers.get(right := self.theirs.program.named_outputs[path])
        how = "at different positions" if right in self.own.matches.get(var, ()) else "but not those of this result"
        moves = [each for each in self.own.passing(var) if each.name in REARRANGING]
        misplaced = self._first_misplaced(moves, other)
        return misplaced or difference(last, f"it has {self.names.other}'s values, {how}", other)

    def _stopped(self) -> Step | None:
        """Return the port's last `stop_gradient` that the original lacks. One on a softmax's maximum is harmless."""
        for step in (s for s in reversed(self.own.program.steps) if s.name == "stop_gradient"):
            var = self.own.source(step.operands[0])
            maker, matches = self.own.program.makers.get(var), map(self.theirs.source, self.own.matches.get(var, ()))
            alike = [self.theirs.stopped[match] for match in matches if match in self.theirs.stopped]
            is_lacking = not alike or (self.own.stopped[var] and not any(alike))
            if is_lacking and self.own.depths[var] and not (maker and maker.name in _MAXIMA):
                return step
        return None

    def _added(self, step: Step) -> Difference:
        """Describe a step that is one too many, since the original has nothing left to compute."""
        same = [x for x in step.operands if self.own.depths[x] and x.size == step.results[0].size]
        values = self.own.values([step.results[0], same[0]]) if same else []
        how = values and _relation(values[0], values[1], self.names)
        return difference(step, how or f"{self.names.other} has no such step", None)

    def _over_all_turns(self, var: Var, other: Var) -> str | None:
        """Describe how two values differ, if one program computes in a loop what the other computes at once."""
        parts = [side.turns.get(each, (each,)) for side, each in ((self.own, var), (self.theirs, other))]
        if len(parts[0]) * var.size != len(parts[1]) * other.size:
            return None
        return _relation(np.stack(self.own.values(parts[0])), np.stack(self.theirs.values(parts[1])), self.names)

    def _described(self, step: Step, other: Step | None) -> Difference:
        """Describe how a value on the step's line differs from the nearest value that the original computes next.

        The line's last value is used, unless an earlier one is off by a plain factor or offset. Without such a
        relation no values are quoted, since the nearest value may be another quantity altogether.
        """
        line = [line_step for line_step in _following(self.own, step) if line_step.place == step.place]
        ahead, pairs = _following(self.theirs, other) if other else [], []
        for line_step in line:
            var = line_step.results[0]
            if sized := [x for x in ahead if x.results[0].size == var.size]:
                distances = [
                    np.abs(self.theirs.fingerprints[x.results[0]] - self.own.fingerprints[var]).sum() for x in sized
                ]
                alike = [x for x in sized[:1] if x.name == line_step.name and line_step is step]
                pairs += [(var, x) for x in (*alike, sized[np.argmin(distances)])]
        if not other:
            return self._added(step)
        if not pairs and (how := self._over_all_turns(step.results[0], other.results[0])):
            return difference(step, how, other)
        if not pairs and self._is_like(step, other) and step.results[0].shape != other.results[0].shape:
            theirs = f", and {self.names.other}'s {list(other.results[0].shape)}"
            return difference(step, f"its result has the shape {list(step.results[0].shape)}{theirs}", other)
        if pairs:
            got = self.own.values([var for var, _ in pairs])
            right = self.theirs.values([x.results[0] for _, x in pairs])
            for a, b, (_, nearest) in reversed(list(zip(got, right, pairs, strict=True))):
                if how := _relation(a, b, self.names):
                    return difference(step, how, nearest)
        return difference(step, f"its result matches nothing that {self.names.other} computes", other)


def _following(side: Side, first: Step) -> list[Step]:
    """Return the step, and the next few steps that depend on it."""
    steps, produced = [first], set(first.results)
    for step in side.program.steps[side.program.positions[first] + 1 :]:
        if len(steps) <= _AHEAD and produced.intersection(step.operands):
            steps.append(step)
            produced.update(step.results)
    return steps


def difference(step: Step, how: str, other: Step | None) -> Difference:
    return Difference(_name(step), how, step.place, *((_name(other), other.place) if other else (None, None)))


def _family(step: Step) -> str:
    return {"einsum": "matmul", "mean": "sum"}.get(step.name, step.name)


def _name(step: Step) -> str:
    return step.traced_as or step.name


def _line(step: Step) -> tuple[str, int] | None:
    return (step.place.file, step.place.line) if step.place else None


def _is_elementwise(step: Step) -> bool:
    return isinstance(step.op, Op) and (step.op.elementwise or step.name in ("where", "tail"))


def _close(a: Array, b: Array) -> bool:
    return bool(
        np.allclose(a, b, rtol=1e-5, atol=1e-7 * np.abs(b).max(initial=0, where=np.isfinite(b)), equal_nan=True)
    )


def _is_transposition(a: Array, b: Array) -> bool:
    a, b = np.squeeze(a), np.squeeze(b)
    orders = islice(permutations(range(a.ndim)), 720)
    return a.ndim == b.ndim and any(
        (moved := a.transpose(axes)).shape == b.shape and _close(moved, b) for axes in orders
    )


def _relation(a: Array, b: Array, names: SideNames) -> str | None:
    """Describe `a` as `b` with a factor or an offset. Layouts may differ, so values are compared in sorted order."""
    a, b = (np.sort(np.ravel(x).real.astype(float)) for x in (a, b))
    a, b = a[both := np.isfinite(a) & np.isfinite(b)], b[both]
    if len(np.unique(b)) < 3 or _close(a, b):
        return None
    factor, offset, gap = np.median(a[b != 0] / b[b != 0]), np.median(a - b), np.abs(a - b).max()
    if np.allclose(a, b * factor, rtol=0, atol=1e-3 * gap):
        return f"its values are {factor:.7g} times {names.other}'s"
    if np.allclose(a, b + offset, rtol=0, atol=1e-3 * gap):
        return f"its values are {names.other}'s plus {offset:.4g}"
    return None
