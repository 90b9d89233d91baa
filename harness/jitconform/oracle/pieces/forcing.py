"""Interpreting a trace, with the compiled run's own values substituted at the cuts (the intermediates it returned)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jitconform.model.dtypes import Array
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.importing import Importer, ImportOptions, Role
from jitconform.oracle.noting import Machine, Site, Unimportable
from jitconform.oracle.pieces.cuts import Cut, Cuts
from jitconform.program.namespace import Value


@dataclass(frozen=True)
class Where:
    """One value of one cut, in one loop iteration."""

    site: Site
    role: Role
    position: int
    turn: int
    device: tuple[int, ...] = ()


class Forced(Importer):
    """An importer that continues from each cut with the compiled run's values."""

    def __init__(
        self,
        cuts: Cuts,
        arithmetic: Arithmetic,
        rng: np.random.Generator,
        options: ImportOptions,
        machine: type[Machine] = Machine,
    ) -> None:
        super().__init__(arithmetic, rng, options, machine)
        self._cuts, self._turns = cuts, Counter[tuple[Cut, tuple[int, ...]]]()
        self.device: tuple[int, ...] = ()
        """The mesh position of the device that is being interpreted, inside a function that is mapped over devices."""

    def cut(self, role: Role, values: Sequence[Any]) -> Sequence[Any]:
        if not (cut := self._cuts.get((self.site, role))):
            return values
        turn, values = self._turns[cut, self.device], list(values)
        got = {at: array for at, array in self._at_this_turn(cut).items() if isinstance(values[at], Value)}
        self._turns[cut, self.device] += 1
        if any(array.size != values[at].size for at, array in got.items()):
            raise Unimportable("its compiled run has an array of another size")
        here = partial(Where, self.site, role, turn=turn, device=self.device)
        pairs = {here(at): (values[at], x.reshape(values[at].shape)) for at, x in got.items()}
        self._reached(pairs)
        for where, (x, array) in pairs.items():
            values[where.position] = self._forced(x, array, cut, role)
        return values

    def recorded_results(self) -> Mapping[int, Array] | None:
        cut = self._cuts.get((self.site, Role.RESULTS))
        return self._at_this_turn(cut) if cut else None

    @property
    def took_every_turn(self) -> bool:
        """Return whether the importer has passed each cut as often as the compiled run did."""
        places = ((cut, device) for cut in self._cuts.values() for device in ((), *cut.on_devices))
        return all(self._turns[cut, device] == len(cut.turns_on(device)) for cut, device in places)

    def _at_this_turn(self, cut: Cut) -> dict[int, Array]:
        if (turn := self._turns[cut, self.device]) >= len(turns := cut.turns_on(self.device)):
            raise Unimportable("its compiled run took another path")
        return dict(zip(cut.positions, turns[turn], strict=True))

    def _reached(self, pairs: Mapping[Where, tuple[Value, Array]]) -> None:
        """Let a subclass see a cut. `pairs` has each value as computed here, and as the compiled run had it."""

    def _forced(self, x: Value, array: Array, cut: Cut, role: Role) -> Value:
        return self.asarray(array)


@dataclass(eq=False)
class Reached(Exception):
    value: Array


class Seeking(Forced):
    """An importer that stops at the `wanted` value of a cut, by raising `Reached` with what it computed there."""

    def __init__(self, cuts: Cuts, wanted: Where | None, options: ImportOptions) -> None:
        super().__init__(cuts, Arithmetic(), np.random.default_rng(0), options)
        self._wanted = wanted

    def _reached(self, pairs: Mapping[Where, tuple[Value, Array]]) -> None:
        if self._wanted and self._wanted in pairs:
            raise Reached(self.known(pairs[self._wanted][0]))
