"""Finding the XLA pass or flag that causes a failure, by disabling each candidate in a fresh process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Self

from jitconform.diagnosis import hlo
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.symptom import Symptom
from jitconform.model.faults import USER_BLAMES, Blame
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase
from jitconform.model.wording import blamed
from jitconform.worker.pool import WorkerPool

_SLOWDOWN, _LEAST_SECONDS = 10, 10
"""An experiment may take this many times as long as the failing run, or this many seconds if that is more."""
_STRICT_MATH_FLAGS = {
    "cpu": ("--xla_cpu_enable_fast_min_max=false", "--xla_allow_excess_precision=false"),
    "gpu": ("--xla_gpu_enable_fast_min_max=false", "--xla_allow_excess_precision=false"),
}
"""Flags that forbid an inexact optimisation. They are tried before the passes, since several passes may use it."""
_CODEGEN_FLAGS = {
    "cpu": (
        "--xla_cpu_experimental_ynn_fusion_type=",
        "--xla_cpu_use_xnnpack=false",
        "--xla_cpu_use_fusion_emitters=false",
        "--xla_backend_optimization_level=0",
        "--xla_cpu_enable_platform_dependent_math=false",
        "--xla_cpu_max_isa=SSE4_2",
    ),
    "gpu": ("--xla_gpu_enable_triton_gemm=false", "--xla_gpu_autotune_level=0", "--xla_backend_optimization_level=0"),
}
"""Flags that change how code is generated from the final HLO. A flag that a release lacks only kills that worker."""


class Effect(Enum):
    CURES = auto()
    NONE = auto()
    BREAKS = auto()
    """The cell fails in another way, as when the function cannot be compiled without a disabled pass."""


@dataclass(frozen=True)
class Cause:
    flag: str | None = None
    passes: tuple[str, ...] = ()
    """The passes to disable to cure the failure. There are several only where each alone is enough to cause it."""
    other_cures: tuple[str, ...] = ()
    """Earlier passes whose removal cures the failure too, usually because the faulty pass needs what they produce."""
    blame: Blame | None = None
    history: hlo.History = field(default_factory=hlo.History)
    experiments: int = 0
    not_sought: str | None = None
    """Why XLA's passes were not tried, as the end of a sentence."""
    blame_in_words: str = ""

    @classmethod
    def without_a_search(cls, result: Result, *, is_open: bool = False) -> Self:
        """`is_open` says that a pass may be at fault, but that each try would take a whole check of a model."""
        why = "since nothing smaller than the model shows the failure" if is_open else None
        return cls(blame=result.blame, not_sought=why, blame_in_words=blamed(result))

    @property
    def cure(self) -> str | None:
        """The value of `XLA_FLAGS` that cures the failure, if there is one."""
        return _disabling(self.passes) if self.passes else self.flag

    @property
    def is_general(self) -> bool:
        """True if the cause is the same whatever the ops. Each of a pass's many rewrites is a separate cause."""
        return any(self.flag in flags for flags in _STRICT_MATH_FLAGS.values())

    @property
    def modules(self) -> dict[str, str]:
        """The HLO modules that are worth reading, keyed by a label such as "before algsimp"."""
        if change := self.history.main_change(self.passes[0]) if self.passes else None:
            return {f"before {change.name}": change.before, f"after {change.name}": change.after}
        return {"after the last pass": self.history.last} if self.history.last else {}

    def __str__(self) -> str:
        eagerly = "; it fails eagerly too, where XLA compiles each op alone" if self.blame is Blame.OP else ""
        if self.passes:
            also = f" (so does disabling {' or '.join(self.other_cures)})" if self.other_cures else ""
            return f"the HLO pass {' and '.join(self.passes)}: {self.cure} cures it{also}{eagerly}"
        if self.flag:
            return f"the XLA flag {self.flag.lstrip('-').partition('=')[0]}: {self.flag} cures it{eagerly}"
        if self.blame in USER_BLAMES:
            return self.blame_in_words
        if self.blame is Blame.OP:
            return "it fails eagerly too" + (", and no pass or flag cures it" if self.experiments else "")
        if self.not_sought:
            return f"XLA's passes were not searched, {self.not_sought}"
        if self.history.last is None:
            return "no pass cures it: it happens before XLA's passes run"
        return "no pass or flag cures it, which leaves the lowering to HLO, the code generator and the runtime"


def find(pool: WorkerPool, reproducer: Reproducer, result: Result, *, only_general: bool = False) -> Cause:
    """Search for the cause. With `only_general`, try only the flags that would cure the same fault in any op."""
    if result.blame in USER_BLAMES or (result.blame is Blame.OP and not reproducer.dialect.compiles_eager_ops):
        return Cause.without_a_search(result)
    if result.phase in (Phase.TRACE, Phase.LOWER):
        return Cause.without_a_search(result)
    failure, folder, start = Symptom.of(result), pool.path(), monotonic()
    pool.once(_judge_dumping, reproducer, folder, flags=hlo.dump_flags(folder))
    # Without a pass that XLA relies on, a loop may never end. Such an experiment must not take the whole time limit.
    timeout = max(_LEAST_SECONDS, _SLOWDOWN * (monotonic() - start))
    history = hlo.History.read(folder)

    @cache
    def effect(flags: str) -> Effect:
        after = pool.once(Reproducer.judge, reproducer, flags=flags, timeout=timeout)
        # Shrinking may leave only an element with a wide tolerance, and a result within that is `inconclusive`.
        if after.outcome in (Outcome.CONFORMS, Outcome.DIFFERS, Outcome.INCONCLUSIVE):
            return Effect.CURES
        return Effect.NONE if failure.recurs_in(after) else Effect.BREAKS

    def first_cure(flags: Sequence[str]) -> str | None:
        return next((flag for flag in flags if history.last and effect(flag) is Effect.CURES), None)

    device, cures = reproducer.cell.device, []
    if not (flag := first_cure(_STRICT_MATH_FLAGS[device])):
        if only_general and history.last:
            return Cause(
                blame=result.blame, history=history, not_sought="to save time; --replay and explain search them"
            )
        cures = bisect(history.passes, lambda passes: effect(_disabling(passes)))
        flag = None if cures else first_cure(_CODEGEN_FLAGS[device])
    other_cures = tuple(name for cure in cures[:-1] if len(cure) == 1 for name in cure)
    passes = cures[-1] if cures else ()
    return Cause(flag, passes, other_cures, result.blame, history, effect.cache_info().misses)


def bisect(passes: Sequence[str], effect: Callable[[Sequence[str]], Effect]) -> list[tuple[str, ...]]:
    """The smallest sets of `passes` whose removal cures a failure, in order."""
    whole = effect(passes) if passes else Effect.NONE
    if whole is Effect.NONE or len(passes) == 1:
        return [tuple(passes)] if whole is Effect.CURES else []
    half = len(passes) // 2
    cures = bisect(passes[:half], effect) + bisect(passes[half:], effect)
    if cures or whole is Effect.BREAKS:
        return cures
    needed = list(passes)
    for name in passes:
        if (rest := [other for other in needed if other != name]) and effect(rest) is Effect.CURES:
            needed = rest
    return [tuple(needed)]


def _disabling(passes: Sequence[str]) -> str:
    return f"--xla_disable_hlo_passes={','.join(passes)}"


def _judge_dumping(reproducer: Reproducer, folder: Path) -> Result:
    with hlo.only_the_function(folder):
        return reproducer.judge()
