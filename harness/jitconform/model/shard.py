"""One of the equal parts that a run is split into, for several machines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32


@dataclass(frozen=True, order=True)
class Shard:
    number: int
    """From 1."""
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise ValueError(f"a shard is K/N with K from 1 to N, not {text!r}")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def share_of(self, names: Sequence[str]) -> list[int]:
        """The positions of this shard's names. Which names they are does not depend on the order given."""
        # Shuffled before they are dealt, or one shard could get every float64 cell, or all of one framework's.
        shuffled = sorted(range(len(names)), key=lambda at: (crc32(ascii(names[at]).encode()), names[at]))
        return shuffled[self.number - 1 :: self.count]
