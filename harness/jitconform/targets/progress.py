"""How long a model's check has taken, and how long it will still take."""

from collections.abc import Sequence

from jitconform.model.case import Cell
from jitconform.model.result import Result
from jitconform.model.wording import sharpness

_COSTS = {"compiled": 0.3, "values": 1.0, "gradients": 2.5}
_OF_TRAINING = 3.0
"""Each is a cell's time as a multiple of that for the values of inference, as measured on `ci/models`."""


class Progress:
    def __init__(self, cells: Sequence[Cell]) -> None:
        self._waiting = {cell.name: _cost(cell) for cell in cells}
        self._cost, self._seconds = 0.0, 0.0
        self.latest = ""
        """The last cell's resolution and time, and the time that is left, in words."""

    def during(self, seconds: float) -> str:
        """Describe a cell that has been under way for so long."""
        return f"{_clock(seconds)}{self._left(seconds)}"

    def ended(self, cell: Cell, result: Result, seconds: float) -> None:
        cost = self._waiting.pop(cell.name, 0.0)
        if result.timings:
            self._cost, self._seconds = self._cost + cost, self._seconds + seconds
        self.latest = f"{sharpness(result)} in {_clock(seconds)}{self._left(0)}".strip()

    def _left(self, spent: float) -> str:
        if not (self._cost and self._waiting):
            return ""
        current, *later = (cost * self._seconds / self._cost for cost in self._waiting.values())
        # A cell that is overdue is taken to be three quarters done.
        return f"; about {_clock(max(current - spent, spent / 3) + sum(later))} left"


def _cost(cell: Cell) -> float:
    return _COSTS.get(cell.check, 1.0) * (_OF_TRAINING if cell.case.name == "training" else 1)


def _clock(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
