"""How long a cell took, and how long its call takes with and without XLA."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timings:
    """Wall-clock seconds."""

    total: float
    compile: float | None = None
    """The part spent lowering and compiling. Null for a behaviour."""


@dataclass(frozen=True)
class Quartiles:
    low: float
    median: float
    high: float


@dataclass(frozen=True)
class Speed:
    """Whether XLA is worth it. Times are wall-clock seconds."""

    compile: float
    """What the first compiled call takes beyond a later one. That includes tracing."""
    with_xla: Quartiles
    without_xla: Quartiles
    """In TensorFlow a plain `tf.function`; in JAX one op after another."""
    calls: int
    """How many of each were timed."""
    pays_after: int | None
    """The number of calls from which XLA has saved time. None unless its quartiles are wholly below the other's."""
    peak_bytes: int | None = None
    recompiles: tuple[str, ...] = ()
    """In words, the changes of its arguments that make it compile again."""

    @property
    def is_slower(self) -> bool:
        return self.without_xla.high < self.with_xla.low
