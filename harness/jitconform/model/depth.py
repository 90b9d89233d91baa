"""How much a run does. Each depth's cells include those of the depths before it."""

from enum import IntEnum


class Depth(IntEnum):
    SMOKE = 1
    DEFAULT = 2
    FULL = 3

    def __str__(self) -> str:
        return self.name.lower()


DEPTHS = {str(depth): depth for depth in Depth}
