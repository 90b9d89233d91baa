"""Which values of one program another program has too, whatever their layout and however they were computed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.oracle.arithmetic import Arithmetic, Noise
from jitconform.oracle.evaluation import Evaluation
from jitconform.program.program import Form, Program, Step, Var

REARRANGING = frozenset({"expand_dims", "flip", "permute_dims", "reshape", "roll", "squeeze"})
PASSING_ON = REARRANGING | {"astype", "broadcast_to", "interior_pad", "perturbed", "stop_gradient"}
"""The ops whose result agrees if their operand does."""
_MASKED = 8192
"""Larger values count as this. Ports mask with -1e4, -1e9 or minus infinity, and mean the same."""
_RUNS, _MARGIN, _FLOOR = 4, 8, 1e-11
"""A fingerprint may be off by `_MARGIN` times the most that so many runs with rounded constants move it."""
_CLEAR = 1e-3
_BLOCK = 2**14


def is_selecting(step: Step) -> bool:
    """Whether it takes a part of an array."""
    return step.name in ("dynamic_slice", "getitem", "split", "unstack")


def _fingerprint(value: Array) -> Array:
    """Sums that no layout changes. No element outweighs the rest, since each is first brought into (-1, 1).

    Chebyshev polynomials weigh the elements in unrelated ways, so that a small change cannot cancel in every sum.
    """
    if value.size > _BLOCK:
        return _joined(list(map(_fingerprint, np.array_split(value.ravel("K"), value.size // _BLOCK + 1))))
    x = (value.real + value.imag / 3 if value.dtype.kind == "c" else value).astype(float).ravel()
    if not np.abs(x).max(initial=0) <= _MASKED:
        x = np.clip(np.nan_to_num(x, nan=0.123), -_MASKED, _MASKED)
    x = wave = x / (1 + np.abs(x))
    sums = [np.abs(x).sum(), x.sum(), np.sqrt(x @ x)]
    for _ in range(5):
        sums.append(x @ (wave := 2 * wave * wave - 1))
    return np.array(sums)


def _joined(prints: Sequence[Array]) -> Array:
    """The fingerprint of the array that is made of these. Each sum adds up, but for the third, which is a norm."""
    joined: Array = np.sum(prints, 0)
    joined[2] = np.linalg.norm([each[2] for each in prints])
    return joined


class Side:
    """One of the two programs. After `align`, it knows which of its values agree with the other's."""

    def __init__(self, program: Program, arrays: Sequence[Array], arithmetic: Arithmetic, runs: int = _RUNS) -> None:
        self.program, self._arrays, self._arithmetic = program, arrays, arithmetic
        self.prints: dict[Var, Array] = {}
        self.twins: dict[Var, list[Var]] = {}
        """The other program's variables that have the same fingerprint."""
        self._in_parts: set[Var] = set()
        """The values that one program has whole, and the other a row at a time."""
        self._telling: set[Var] = set()
        self._slack: dict[Var, Array] = {}
        rng = np.random.default_rng(0)
        Evaluation(self.program, self._arrays, arithmetic, rng, self._note)
        for _ in range(runs):
            Evaluation(self.program, self._arrays, replace(arithmetic, noise=Noise.SCATTERED), rng, self._note_noisy)

    def _note(self, var: Var, value: Array) -> None:
        same = self._same_as(var)
        self.prints[var] = self.prints[same] if same else _fingerprint(value)
        self._slack[var] = np.full_like(self.prints[var], _FLOOR * self.prints[var][0])
        # Two masks or two arrays of zeros may be alike by chance, and so are any whose values all count as masked.
        fractions = ((x.real % 1 != 0) & (np.abs(x) < _MASKED) for x in (value.flat[:64], value))
        if dtypes.is_inexact(var.dtype) and any(each.any() for each in fractions):
            self._telling.add(var)

    def _note_noisy(self, var: Var, value: Array) -> None:
        if same := self._same_as(var):
            self._slack[var] = self._slack[same]
        elif var in self.program.makers:
            self._slack[var] = np.maximum(self._slack[var], _MARGIN * np.abs(_fingerprint(value) - self.prints[var]))

    def _same_as(self, var: Var) -> Var | None:
        """The operand that has the very same values, if a step only rearranges them or gives them another dtype."""
        if not (step := self.program.makers.get(var)) or not step.operands:
            return None
        source = step.operands[0]
        is_cast = (
            step.name == "astype" and var.size > _BLOCK and dtypes.is_float(source.dtype) and dtypes.is_float(var.dtype)
        )
        return source if is_cast or (step.name in REARRANGING and source.size == var.size) else None

    def align(self, other: "Side") -> None:
        by_size = defaultdict(list)
        for var in other.prints:
            by_size[var.size].append(var)
        tables = {
            n: [np.array([of[v] for v in vs]) for of in (other.prints, other._slack)] for n, vs in by_size.items()
        }
        for var, own in self.prints.items():
            if var.size in tables:
                prints, slack = tables[var.size]
                close = (np.abs(prints - own) <= slack + self._slack[var]).all(1)
                self.twins[var] = [by_size[var.size][at] for at in np.flatnonzero(close)]
        for parts in (parts for var, parts in self.turns.items() if var is parts[0]):
            own, slack = _joined([self.prints[var] for var in parts]), np.sum([self._slack[var] for var in parts], 0)
            for whole in by_size.get(len(parts) * parts[0].size, ()):
                if (np.abs(other.prints[whole] - own) <= slack + other._slack[whole]).all():
                    self._in_parts.update(parts)
                    other._in_parts.add(whole)

    @cached_property
    def turns(self) -> dict[Var, tuple[Var, ...]]:
        """Map a value that a loop computes to its values in all turns, which a vectorised rewrite has in one array."""
        groups, makers = defaultdict(list), self.program.makers
        for step in (step for step in self.program.steps if step.place):
            fed_by = tuple(makers[var].name if var in makers else "" for var in step.operands)
            groups[step.place, step.name, step.results[0].shape, fed_by].append(step.results[0])
        return {var: parts for parts in map(tuple, groups.values()) if len(parts) > 1 for var in parts}

    @cached_property
    def agreeing(self) -> set[Var]:
        """The values that the other program has, and those that such a value was computed from."""
        # Nor do two values tell anything that are zero but for rounding.
        clear = (var for var in self._telling if self._slack[var][0] < _CLEAR * self.prints[var][0])
        wholly = {var for var in clear if self.twins.get(var) or var in self._in_parts}
        used = set(wholly)
        for step in reversed(self.program.steps):
            # A loop's first turn may agree, and that says nothing of the later ones that are stacked with it.
            is_whole = bool(wholly.intersection(step.results))
            if is_whole and not is_selecting(step):
                wholly.update(step.operands)
            if is_whole or (used.intersection(step.results) and step.name not in ("concat", "stack")):
                used.update(step.operands)
        found = wholly | {var for var, twins in self.twins.items() if twins} | set(self.program.inputs)
        for step in self.program.steps:
            is_passed = step.name in PASSING_ON and step.operands[0] in found
            if step.op is Form.CONSTANT or is_passed or (used & set(step.results) and found.issuperset(step.operands)):
                found.update(step.results)
        return found

    @cached_property
    def depths(self) -> dict[Var, int]:
        """The most steps that compute something, on any way from an input or a weight that the function closes over."""
        depths = dict.fromkeys(self.program.inputs, 1)
        for step in self.program.steps:
            is_weight = step.op is Form.CONSTANT and step.results[0] in self._telling and step.results[0].size > 1
            deepest = max((depths[var] for var in step.operands), default=int(is_weight))
            depths.update(dict.fromkeys(step.results, deepest and deepest + (step.name not in PASSING_ON)))
        return depths

    @cached_property
    def frontier(self) -> list[Step]:
        """The steps that do not agree although their operands do, the deepest first.

        A shallow one is as a rule a mask or a weight that is prepared in another way, for a step beyond the bug.
        """
        found = (s for s in self.program.steps if self.agreeing.issuperset(s.operands) and not self.agrees(s))
        return sorted(found, key=lambda step: -self.depths[step.results[0]])

    @cached_property
    def users(self) -> dict[Var, list[Step]]:
        """By `source`, the steps that compute with a value."""
        found = defaultdict(list)
        for step in (step for step in self.program.steps if step.name not in PASSING_ON):
            for var in dict.fromkeys(map(self.source, step.operands)):
                found[var].append(step)
        return found

    def agrees(self, step: Step) -> bool:
        return bool(self.agreeing.intersection(step.results))

    def passing(self, var: Var) -> list[Step]:
        """The steps that only pass a value on until it is `var`, the first first."""
        steps = []
        while (step := self.program.makers.get(var)) and step.name in PASSING_ON:
            steps.append(step)
            var = step.operands[0]
        return steps[::-1]

    def source(self, var: Var) -> Var:
        return steps[0].operands[0] if (steps := self.passing(var)) else var

    @cached_property
    def stopped(self) -> dict[Var, bool]:
        """By `source`, the values that a `stop_gradient` takes, and whether that is their only use."""
        found = {self.source(step.operands[0]): True for step in self.program.steps if step.name == "stop_gradient"}
        for var in (var for step in self.program.steps if step.name not in PASSING_ON for var in step.operands):
            if self.source(var) in found and not any(each.name == "stop_gradient" for each in self.passing(var)):
                found[self.source(var)] = False
        return found

    def values(self, variables: Sequence[Var]) -> list[Array]:
        program = self.program.returning(*variables)
        return list(Evaluation(program, self._arrays, self._arithmetic, np.random.default_rng(0)).outputs.values())
