"""Running generated programs, and following each failure down to its cause."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

from jitconform.backends import FRAMEWORKS
from jitconform.diagnosis import cause as causes
from jitconform.diagnosis import hlo
from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.edits import inputs
from jitconform.diagnosis.hunt.findings import Finding, Group, Knowledge, grouped
from jitconform.diagnosis.hunt.seeds import Seed, generated_from
from jitconform.diagnosis.hunt.steered import batches
from jitconform.diagnosis.hunt.steered.batches import Screened
from jitconform.diagnosis.hunt.steered.corpus import Corpus
from jitconform.diagnosis.hunt.steered.recipes import Recipe
from jitconform.diagnosis.hunt.steered.variants import VARIANTS, Variant
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.shrinking import EVERYTHING, OF_PROGRAMS, Proposer, Shrinker
from jitconform.diagnosis.symptom import Symptom
from jitconform.model.case import Presentation
from jitconform.model.errors import InputError
from jitconform.model.faults import Blame
from jitconform.model.result import FAILURES, Outcome, Result
from jitconform.ops.op import Op
from jitconform.worker.pool import Worker, WorkerPool

_ATTEMPTS, _SECONDS = 50, 5
"""The limits of each stage of shrinking, in runs and in CPU seconds. `explain` shrinks a case file further."""
_BATCH_SECONDS = 30
"""A batch takes about a second. One that hangs is halved five times, so it must not wait for the usual time limit."""
_LARGE_INPUT = 500
"""Inputs with more values are cut down first, since the oracle looks at a failure hundreds of times."""


@dataclass
class Hunter:
    """A hunt's counts and findings, and the methods that add to them. It is safe to use from several threads."""

    pool: WorkerPool
    frameworks: Sequence[str]
    knowledge: Knowledge
    corpus: Corpus
    searches_passes: bool = False
    """Whether to find the pass that causes a new finding. Each search costs as much as hundreds of programs."""
    programs: int = 0
    """How many the oracle has judged."""
    exact: int = 0
    """How many others gave their exact results in a batch."""
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    mishaps: dict[Seed, str] = field(default_factory=dict)
    """This maps a program's seed to what kept it from being judged, such as an error in the harness."""
    has_slipped: bool = False
    """Whether one of those was an exception in the harness."""
    unfinished: set[Seed] = field(default_factory=set)
    """The programs that failed, and whose cause has not been found yet. Ctrl-C can leave some."""
    _findings: dict[Any, Finding] = field(default_factory=dict)
    """The first finding is kept for each symptom in each dtype, since a ledger tells dtypes apart."""
    _seeds: dict[Any, list[Seed]] = field(default_factory=dict)
    _seconds: dict[tuple[str, Variant], float] = field(default_factory=lambda: defaultdict(float))
    _lock: Lock = field(default_factory=Lock)

    @property
    def groups(self) -> list[Group]:
        with self._lock:
            return grouped((finding, self._seeds[key]) for key, finding in self._findings.items())

    def pursue(self, worker: Worker, seed: Seed, frameworks: Sequence[str] = ()) -> bool:
        """Judge one program by the oracle, in these frameworks or else in all. Returns whether it passed in each."""
        passes = []
        try:
            generated = worker.call(generated_from, seed)
            if isinstance(generated, Result):
                raise RuntimeError(f"generating it {generated.outcome}: {generated.message}")
            for framework in filter(generated.runs_in, frameworks or self.frameworks):
                reproducer = Reproducer.portable(generated.program, generated.arrays, framework, generated.mode)
                passes.append(self.follow(worker, seed, reproducer := replace(reproducer, screening=True)))
                if passes[-1] and generated.sharded is not None and FRAMEWORKS[framework].shards:
                    how = Presentation(sharded=generated.sharded)
                    passes.append(self.follow(worker, seed, reproducer.with_case(presentation=how)))
        except InputError:
            raise
        except Exception as error:
            self._note_slip(seed, error)
        with self._lock:
            self.programs += 1
        return all(passes)

    def steer(self, worker: Worker, framework: str, goes_on: Callable[[], bool]) -> None:
        """Run batches of exact programs while `goes_on()`, and pursue each program that is wrong in its batch."""
        dumps, variants = self.pool.path(), [each for each in VARIANTS if each.suits(framework)]

        def screen(batch: Sequence[Recipe], variant: Variant) -> None:
            try:
                screened = dumping.call(batches.screen, batch, framework, dumps, timeout=_BATCH_SECONDS)
            except RuntimeError as error:
                if len(batch) == 1:
                    self._note_slip(batch[0], error)
                    return
                screened = Result(Outcome.ERROR)
            if screened is None and variant.is_selected:
                return
            if not isinstance(screened, list):  # One of them raises, crashes or hangs.
                if len(batch) > 1:
                    screen(batch[: len(batch) // 2], variant)
                    screen(batch[len(batch) // 2 :], variant)
                    return
                screened = [Screened(batch[0], is_right=False)]
            self.corpus.note(screened)
            with self._lock:
                self.exact += sum(each.is_right for each in screened)
            for each in screened:
                if not each.is_right and self.pursue(worker, each.recipe, [framework]):
                    self.mishaps.setdefault(each.recipe, f"under {framework} it differs in a batch, and passes alone")

        with Worker(self.pool, hlo.dump_flags(dumps, with_metadata=True)) as dumping:
            while goes_on():
                # Each variant gets the same time, or one that often fails would use it all up.
                variant = min(variants, key=lambda each: self._seconds[framework, each])
                start = dumping.seconds + worker.seconds
                screen(self.corpus.batch(variant.batch, variant), variant)
                self._seconds[framework, variant] += dumping.seconds + worker.seconds - start
        shutil.rmtree(dumps, ignore_errors=True)

    def follow(self, worker: Worker, seed: Seed, reproducer: Reproducer) -> bool:
        """Judge one program in one framework, and note any finding. Returns whether it passed."""
        result = _labelled(reproducer, worker.call(Reproducer.judge, reproducer))
        with self._lock:
            self.outcomes[result.outcome] += 1
        if result.outcome is Outcome.ERROR:
            self.mishaps[seed] = str(result.message)
        if result.outcome in FAILURES:
            self.unfinished.add(seed)
            self._note(worker, seed, reproducer, result)
            self.unfinished.discard(seed)
        return result.ok or result.outcome is Outcome.INCONCLUSIVE

    def _note_slip(self, seed: Seed, error: Exception) -> None:
        """Record an exception in the harness. One odd program must not cost the hunt its findings."""
        self.mishaps[seed] = f"{type(error).__name__}: {error}".strip().splitlines()[-1]
        self.has_slipped = True

    def _note(self, worker: Worker, seed: Seed, reproducer: Reproducer, result: Result) -> None:
        def judge(reproducer: Reproducer) -> Result:
            return _labelled(reproducer, worker.call(Reproducer.judge, reproducer))

        def shrunk(reproducer: Reproducer, result: Result, proposers: Sequence[Proposer]) -> tuple[Reproducer, Result]:
            shrinker = Shrinker(reproducer, result, Symptom.of(result), judge, clock=lambda: worker.seconds)
            shrinker.run(proposers, _ATTEMPTS, _SECONDS)
            return shrinker.reproducer, shrinker.result

        if sum(array.size for array in reproducer.arrays.values()) > _LARGE_INPUT:
            reproducer, result = shrunk(reproducer, result, [inputs.smaller])
        for earlier in (_undifferentiated, _at_its_first_fault):
            if (candidate := earlier(reproducer, judge)) and (found := judge(candidate)).outcome in FAILURES:
                reproducer, result = candidate, found
        first = Finding(seed, *shrunk(reproducer, result, OF_PROGRAMS))
        with self._lock:
            self._seeds.setdefault(key := (first.symptom, first.result.dtype), []).append(seed)
            if len(self._seeds[key]) > 1:
                return
        finding = self._looked_up(first)
        if not finding.known:
            finding = self._looked_up(Finding(seed, *shrunk(first.reproducer, first.result, EVERYTHING)))
        finding = replace(finding, cause=self._cause(finding, first.symptom))
        with self._lock:
            self._findings[key] = finding

    def _looked_up(self, finding: Finding) -> Finding:
        return replace(finding, known=self.knowledge.entries(finding.topic, finding.result))

    def _cause(self, finding: Finding, symptom: Any) -> Cause:
        # What is wrong in one op alone is told by that op. Which pass expands it is left to `explain`.
        if finding.result.blame is Blame.OP:
            return Cause(blame=finding.result.blame)
        with self._lock:
            alike = [each for (seen, _), each in self._findings.items() if seen == symptom]
        if earlier := next((each for each in alike if finding.known or not each.known), None):
            return earlier.cause
        # A general cause is always sought, since it makes the same fault known in other ops too.
        only_general = bool(finding.known) or not self.searches_passes
        return causes.find(self.pool, finding.reproducer, finding.result, only_general=only_general)


def _labelled(reproducer: Reproducer, result: Result) -> Result:
    """Label the result with the dtype of the program's first op, which need not be that of its first input."""
    assert reproducer.program is not None
    steps = [step for step in reproducer.program.all_steps if isinstance(step.op, Op)]
    dtype = steps[0].tested if steps else reproducer.program.outputs[0].dtype
    return replace(reproducer.cell.labelled(result), dtype=dtype.name)


def _undifferentiated(reproducer: Reproducer, _: Any) -> Reproducer | None:
    return (
        replace(reproducer, cell=replace(reproducer.cell, check="values", mode=None)) if reproducer.cell.mode else None
    )


def _at_its_first_fault(reproducer: Reproducer, judge: Any) -> Reproducer | None:
    """Cut the program after its first wrong value, since one fault has many symptoms further on."""
    program = reproducer.program
    assert program is not None
    if reproducer.cell.mode or len(program.computed) < 2:
        return None
    exposed = program.returning(*program.computed)
    wrong = judge(reproducer.edited(exposed, reproducer.arrays)).wrong_arrays
    first = next((var for path, var in exposed.named_outputs.items() if path in wrong), exposed.outputs[-1])
    return None if first is exposed.outputs[-1] else reproducer.edited(program.returning(first), reproducer.arrays)
