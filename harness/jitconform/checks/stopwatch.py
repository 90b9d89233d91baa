"""How long a cell takes, and how much of that is the compiler's."""

from itertools import pairwise
from time import perf_counter
from typing import Self

from jitconform.model.result import Timings
from jitconform.model.run import Phase, phase_listeners


class Stopwatch:
    def __enter__(self) -> Self:
        self._marks: list[tuple[Phase | None, float]] = [(None, perf_counter())]
        phase_listeners.append(self._mark)
        return self

    def __exit__(self, *_: object) -> None:
        phase_listeners.remove(self._mark)
        self._mark(None)

    @property
    def timings(self) -> Timings:
        marks = self._marks
        spans = pairwise(marks)
        compiling = sum(end - start for (phase, start), (_, end) in spans if phase in (Phase.LOWER, Phase.COMPILE))
        return Timings(round(marks[-1][1] - marks[0][1], 4), round(float(compiling), 4))

    def _mark(self, phase: Phase | None) -> None:
        self._marks.append((phase, perf_counter()))
