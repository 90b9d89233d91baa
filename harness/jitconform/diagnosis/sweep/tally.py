"""What a sweep has seen, in a size that does not grow with the number of inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from jitconform.model.faults import Kind


@dataclass(frozen=True)
class Sighting:
    """The error of one result, with its input, the compiled value and the right value."""

    ulp: float
    budget: float | None
    """The budget in ULP. None for an op that is composed of others, whose budget is derived only where it is needed."""
    x: Any
    got: Any
    right: Any


@dataclass(frozen=True)
class Stretch:
    """A range of inputs whose results are over budget, from the first to the last in the order of their bits."""

    first: Any
    last: Any
    count: int
    kinds: frozenset[Kind]
    ulp: float

    def joined(self, after: Self) -> Self:
        kinds, ulp = self.kinds | after.kinds, max(self.ulp, after.ulp)
        return replace(self, last=after.last, count=self.count + after.count, kinds=kinds, ulp=ulp)


@dataclass
class Bin:
    """A summary of the inputs that share their leading bits: for floats, a sign and an exponent."""

    worst: Sighting | None = None
    """The largest error so far, or None while every result is correctly rounded."""
    wrong: Stretch | None = None
    excused: int = 0

    def add(self, after: "Bin") -> None:
        self.worst = max(filter(None, (self.worst, after.worst)), key=lambda each: each.ulp, default=None)
        self.wrong = self.wrong.joined(after.wrong) if self.wrong and after.wrong else self.wrong or after.wrong
        self.excused += after.excused


@dataclass
class Tally:
    bins: dict[int, Bin] = field(default_factory=dict)
    judged: int = 0

    def add(self, other: "Tally") -> None:
        """Merge another tally into this one. The parts of any one bin must be added in order."""
        self.judged += other.judged
        for index, each in other.bins.items():
            self.bins.setdefault(index, Bin()).add(each)

    @property
    def worst(self) -> Sighting | None:
        return max((each.worst for each in self.bins.values() if each.worst), key=lambda w: w.ulp, default=None)

    @property
    def excused(self) -> int:
        return sum(each.excused for each in self.bins.values())

    def stretches(self, half: int) -> Iterator[Stretch]:
        """Yield the over-budget ranges. Neighbouring bins are joined, except at bin `half`, where the sign changes."""
        current = None
        for index in range(2 * half + 1):
            wrong = self.bins[index].wrong if index in self.bins else None
            if current and wrong and index != half:
                current = current.joined(wrong)
                continue
            if current:
                yield current
            current = wrong
