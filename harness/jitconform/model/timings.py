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
    """The call's wall-clock seconds, with and without XLA."""

    compile: float
    """The first compiled call's extra time, which includes tracing."""
    with_xla: Quartiles
    without_xla: Quartiles
    """A plain `tf.function` in TensorFlow; op-by-op execution in JAX."""
    calls: int
    """The number of timed calls of each kind."""
    pays_after: int | None
    """The calls needed to repay compiling. Null unless the quartiles with XLA are wholly below those without."""
    peak_bytes: int | None = None
    recompiles: tuple[str, ...] = ()
    """The changes of arguments that cause another compile, in words."""

    @property
    def is_slower(self) -> bool:
        return self.without_xla.high < self.with_xla.low
