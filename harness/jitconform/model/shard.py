"""One of the equal parts that a run is split into, for several machines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32


@dataclass(frozen=True, order=True)
class Shard:
    number: int
    """The shard's number, from 1."""
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ValueError(f"a shard is K/N with K from 1 to N, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def share_of(self, names: Sequence[str]) -> list[int]:
        """Return the positions of this shard's names. The same names are chosen whatever order they are given in."""
        # Without the shuffle, one shard could get every float64 cell, or all the cells of one framework.
        shuffled = sorted(range(len(names)), key=lambda at: (crc32(ascii(names[at]).encode()), names[at]))
        return shuffled[self.number - 1 :: self.count]
