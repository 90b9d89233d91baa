"""Finding which values of one program another program has too, whatever their layout and however they were computed.

The two programs are a port and its original. Values are matched by fingerprints, which are sums over their elements.
"""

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
"""The ops whose result agrees with the other program if their operand does."""
_MASKED = 8192
"""Larger magnitudes are clipped to this one. Ports mask with -1e4, -1e9 or minus infinity, and mean the same."""
_RUNS, _MARGIN, _FLOOR = 4, 8, 1e-11
"""A fingerprint may be off by `_MARGIN` times the most that it moves in `_RUNS` runs with rounded constants."""
_CLEAR = 1e-3
_BLOCK = 2**14


def is_selecting(step: Step) -> bool:
    """Return whether the step takes a part of an array."""
    return step.name in ("dynamic_slice", "getitem", "split", "unstack")


def _fingerprint(value: Array) -> Array:
    """Return sums that do not depend on the layout. Each element is first mapped into (-1, 1), so that none dominates.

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


def _joined(fingerprints: Sequence[Array]) -> Array:
    """Return an array's fingerprint, given those of its parts. Each sum adds up, except the third, which is a norm."""
    joined: Array = np.sum(fingerprints, 0)
    joined[2] = np.linalg.norm([each[2] for each in fingerprints])
    return joined


class Side:
    """One of the two programs. After `align`, it knows which of its values agree with the other program's."""

    def __init__(self, program: Program, arrays: Sequence[Array], arithmetic: Arithmetic, runs: int = _RUNS) -> None:
        self.program, self._arrays, self._arithmetic = program, arrays, arithmetic
        self.fingerprints: dict[Var, Array] = {}
        self.matches: dict[Var, list[Var]] = {}
        """Maps each variable to the other program's variables that have the same fingerprint."""
        self._in_parts: set[Var] = set()
        """The values that one program has whole, and the other a row at a time."""
        self._distinctive: set[Var] = set()
        self._slack: dict[Var, Array] = {}
        rng = np.random.default_rng(0)
        Evaluation(self.program, self._arrays, arithmetic, rng, self._note)
        for _ in range(runs):
            Evaluation(self.program, self._arrays, replace(arithmetic, noise=Noise.SCATTERED), rng, self._note_noisy)

    def _note(self, var: Var, value: Array) -> None:
        same = self._same_as(var)
        self.fingerprints[var] = self.fingerprints[same] if same else _fingerprint(value)
        self._slack[var] = np.full_like(self.fingerprints[var], _FLOOR * self.fingerprints[var][0])
        # Two masks or two arrays of zeros may match by chance, and any two arrays that are wholly clipped do. So a
        # value is distinctive only if it has an unclipped element that is not a whole number.
        fractions = ((x.real % 1 != 0) & (np.abs(x) < _MASKED) for x in (value.flat[:64], value))
        if dtypes.is_inexact(var.dtype) and any(each.any() for each in fractions):
            self._distinctive.add(var)

    def _note_noisy(self, var: Var, value: Array) -> None:
        if same := self._same_as(var):
            self._slack[var] = self._slack[same]
        elif var in self.program.makers:
            self._slack[var] = np.maximum(
                self._slack[var], _MARGIN * np.abs(_fingerprint(value) - self.fingerprints[var])
            )

    def _same_as(self, var: Var) -> Var | None:
        """Return the operand with the very same values as `var`, if its step only rearranges them or casts them."""
        if not (step := self.program.makers.get(var)) or not step.operands:
            return None
        source = step.operands[0]
        is_cast = (
            step.name == "astype" and var.size > _BLOCK and dtypes.is_float(source.dtype) and dtypes.is_float(var.dtype)
        )
        return source if is_cast or (step.name in REARRANGING and source.size == var.size) else None

    def align(self, other: "Side") -> None:
        by_size = defaultdict(list)
        for var in other.fingerprints:
            by_size[var.size].append(var)
        tables = {
            n: [np.array([of[v] for v in vs]) for of in (other.fingerprints, other._slack)] for n, vs in by_size.items()
        }
        for var, fingerprint in self.fingerprints.items():
            if var.size in tables:
                fingerprints, slack = tables[var.size]
                close = (np.abs(fingerprints - fingerprint) <= slack + self._slack[var]).all(1)
                self.matches[var] = [by_size[var.size][at] for at in np.flatnonzero(close)]
        for parts in (parts for var, parts in self.turns.items() if var is parts[0]):
            fingerprint, slack = (
                _joined([self.fingerprints[var] for var in parts]),
                np.sum([self._slack[var] for var in parts], 0),
            )
            for whole in by_size.get(len(parts) * parts[0].size, ()):
                if (np.abs(other.fingerprints[whole] - fingerprint) <= slack + other._slack[whole]).all():
                    self._in_parts.update(parts)
                    other._in_parts.add(whole)

    @cached_property
    def turns(self) -> dict[Var, tuple[Var, ...]]:
        """Map a value in a loop to its values in all iterations, which a vectorised rewrite has in one array."""
        groups, makers = defaultdict(list), self.program.makers
        for step in (step for step in self.program.steps if step.place):
            fed_by = tuple(makers[var].name if var in makers else "" for var in step.operands)
            groups[step.place, step.name, step.results[0].shape, fed_by].append(step.results[0])
        return {var: parts for parts in map(tuple, groups.values()) if len(parts) > 1 for var in parts}

    @cached_property
    def agreeing(self) -> set[Var]:
        """The values that the other program has too, and the values that those were computed from."""
        # A match between two values that are zero apart from rounding says nothing either.
        clear = (var for var in self._distinctive if self._slack[var][0] < _CLEAR * self.fingerprints[var][0])
        wholly = {var for var in clear if self.matches.get(var) or var in self._in_parts}
        used = set(wholly)
        for step in reversed(self.program.steps):
            # A loop's first iteration may agree, which says nothing of the later ones that are stacked with it.
            is_whole = bool(wholly.intersection(step.results))
            if is_whole and not is_selecting(step):
                wholly.update(step.operands)
            if is_whole or (used.intersection(step.results) and step.name not in ("concat", "stack")):
                used.update(step.operands)
        agreeing = wholly | {var for var, matches in self.matches.items() if matches} | set(self.program.inputs)
        for step in self.program.steps:
            is_passed = step.name in PASSING_ON and step.operands[0] in agreeing
            if (
                step.op is Form.CONSTANT
                or is_passed
                or (used & set(step.results) and agreeing.issuperset(step.operands))
            ):
                agreeing.update(step.results)
        return agreeing

    @cached_property
    def depths(self) -> dict[Var, int]:
        """Map each value to the most computing steps on any path to it from an input or a captured weight.

        Inputs and weights have a depth of 1, and a value that is computed from other constants alone has 0.
        """
        depths = dict.fromkeys(self.program.inputs, 1)
        for step in self.program.steps:
            is_weight = step.op is Form.CONSTANT and step.results[0] in self._distinctive and step.results[0].size > 1
            deepest = max((depths[var] for var in step.operands), default=int(is_weight))
            depths.update(dict.fromkeys(step.results, deepest and deepest + (step.name not in PASSING_ON)))
        return depths

    @cached_property
    def frontier(self) -> list[Step]:
        """The steps that do not agree although their operands do, the deepest first.

        A shallow step is usually a mask or a weight that is prepared in another way, for a step that comes after the
        bug.
        """
        steps = (s for s in self.program.steps if self.agreeing.issuperset(s.operands) and not self.agrees(s))
        return sorted(steps, key=lambda step: -self.depths[step.results[0]])

    @cached_property
    def users(self) -> dict[Var, list[Step]]:
        """Map a value's `source` to the steps that compute with the value."""
        users = defaultdict(list)
        for step in (step for step in self.program.steps if step.name not in PASSING_ON):
            for var in dict.fromkeys(map(self.source, step.operands)):
                users[var].append(step)
        return users

    def agrees(self, step: Step) -> bool:
        return bool(self.agreeing.intersection(step.results))

    def passing(self, var: Var) -> list[Step]:
        """Return the chain of steps that only pass a value on until it becomes `var`, in program order."""
        steps = []
        while (step := self.program.makers.get(var)) and step.name in PASSING_ON:
            steps.append(step)
            var = step.operands[0]
        return steps[::-1]

    def source(self, var: Var) -> Var:
        """Return the value that `var` comes from, looking back through the steps that only pass a value on."""
        return steps[0].operands[0] if (steps := self.passing(var)) else var

    @cached_property
    def stopped(self) -> dict[Var, bool]:
        """Map the `source` of each value that a `stop_gradient` takes to whether that is the value's only use."""
        is_only_use = {
            self.source(step.operands[0]): True for step in self.program.steps if step.name == "stop_gradient"
        }
        for var in (var for step in self.program.steps if step.name not in PASSING_ON for var in step.operands):
            if self.source(var) in is_only_use and not any(each.name == "stop_gradient" for each in self.passing(var)):
                is_only_use[self.source(var)] = False
        return is_only_use

    def values(self, variables: Sequence[Var]) -> list[Array]:
        program = self.program.returning(*variables)
        return list(Evaluation(program, self._arrays, self._arithmetic, np.random.default_rng(0)).outputs.values())
