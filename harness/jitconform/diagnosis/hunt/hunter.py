"""Running generated programs, and following each failure down to its cause."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

from jitconform.diagnosis import cause as causes
from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.edits import inputs
from jitconform.diagnosis.edits.proposal import edited
from jitconform.diagnosis.failure import Failure
from jitconform.diagnosis.hunt.findings import Finding, Group, Knowledge, grouped
from jitconform.diagnosis.hunt.generator import generate
from jitconform.diagnosis.listing import CONSTANT
from jitconform.diagnosis.shrinking import EVERYTHING, OF_PROGRAMS, Proposer, Shrinker
from jitconform.diagnosis.specimen import Specimen
from jitconform.model.errors import InputError
from jitconform.model.result import FAILURES, Blame, Outcome, Result
from jitconform.ops import CATALOGUE
from jitconform.worker.pool import Worker, WorkerPool

_ATTEMPTS, _SECONDS = 50, 5
"""For each stage of shrinking, in runs and in CPU time. `explain` will take a case file further."""
_DEAR = 500
"""Inputs with more values are cut down first, since the oracle looks at a failure hundreds of times."""


@dataclass
class Hunter:
    """Threads may share it."""

    pool: WorkerPool
    frameworks: Sequence[str]
    knowledge: Knowledge
    programs: int = 0
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    mishaps: dict[int, str] = field(default_factory=dict)
    """By seed, what went wrong in the harness itself. A program that a framework rejects eagerly too is an `error`."""
    _findings: dict[Any, Finding] = field(default_factory=dict)
    """The first of each symptom in each dtype, since a ledger tells dtypes apart."""
    _seeds: dict[Any, list[int]] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    @property
    def groups(self) -> list[Group]:
        with self._lock:
            return grouped((finding, self._seeds[key]) for key, finding in self._findings.items())

    def pursue(self, worker: Worker, seed: int) -> None:
        try:
            generated = worker.call(generate, seed)
            if isinstance(generated, Result):
                raise RuntimeError(f"generating it {generated.outcome}: {generated.message}")
            ops = [CATALOGUE[name] for name in generated.listing.ops if name in CATALOGUE]
            for framework in (name for name in self.frameworks if all(getattr(op, name) for op in ops)):
                specimen = Specimen.portable(generated.listing, generated.arrays, framework, generated.mode)
                self.follow(worker, seed, replace(specimen, screening=True))
        except InputError:
            raise
        except Exception as error:  # A slip of the harness on one odd program must not cost the hunt its findings.
            self.mishaps[seed] = f"{type(error).__name__}: {error}".strip().splitlines()[-1]
        with self._lock:
            self.programs += 1

    def follow(self, worker: Worker, seed: int, specimen: Specimen) -> None:
        """Judge one program in one framework, and note any finding."""

        def judge(specimen: Specimen) -> Result:
            return _labelled(specimen, worker.call(Specimen.judge, specimen))

        result = judge(specimen)
        with self._lock:
            self.outcomes[result.outcome] += 1
        if result.outcome not in FAILURES:
            return

        def shrunk(specimen: Specimen, result: Result, proposers: Sequence[Proposer]) -> tuple[Specimen, Result]:
            shrinker = Shrinker(specimen, result, Failure.of(result), judge, clock=lambda: worker.seconds)
            shrinker.run(proposers, _ATTEMPTS, _SECONDS)
            return shrinker.specimen, shrinker.result

        if sum(array.size for array in specimen.arrays.values()) > _DEAR:
            specimen, result = shrunk(specimen, result, [inputs.smaller])
        for earlier in (_undifferentiated, _at_its_first_fault):
            if (candidate := earlier(specimen, judge)) and (found := judge(candidate)).outcome in FAILURES:
                specimen, result = candidate, found
        first = Finding(seed, *shrunk(specimen, result, OF_PROGRAMS))
        with self._lock:
            self._seeds.setdefault(key := (first.symptom, first.result.dtype), []).append(seed)
            if len(self._seeds[key]) > 1:
                return
            cause = next(
                (each.cause for (symptom, _), each in self._findings.items() if symptom == first.symptom), None
            )
        specimen, result = shrunk(first.specimen, first.result, EVERYTHING)
        # What is wrong in one op alone is told by that op. Which pass expands it is left to `explain`.
        if result.blame is Blame.OP:
            cause = Cause(blame=result.blame)
        finding = Finding(seed, specimen, result, cause or causes.find(self.pool, specimen, result))
        with self._lock:
            self._findings[key] = replace(finding, known=self.knowledge.entries(finding.subject, result))


def _labelled(specimen: Specimen, result: Result) -> Result:
    """Under the dtype that its first op works in, which need not be that of its first input."""
    assert specimen.listing is not None
    steps = [step for step in specimen.listing.all_steps if step.op in CATALOGUE]
    terms = steps[0].operands[CATALOGUE[steps[0].op].data] if steps else specimen.listing.outputs
    return replace(specimen.cell.labelled(result), dtype=terms[0].dtype.name)


def _undifferentiated(specimen: Specimen, _: Any) -> Specimen | None:
    return replace(specimen, cell=replace(specimen.cell, check="values", mode=None)) if specimen.cell.mode else None


def _at_its_first_fault(specimen: Specimen, judge: Any) -> Specimen | None:
    """Up to the first value that is wrong in any way. One fault has many symptoms further on."""
    listing = specimen.listing
    assert listing is not None
    terms = tuple(term for step in listing.steps if step.op != CONSTANT for term in step.results)
    if specimen.cell.mode or len(terms) < 2:
        return None
    wrong = judge(edited(specimen, replace(listing, outputs=terms), specimen.arrays)).wrong_arrays
    first = min((int(path[len("result[") : -1]) for path in wrong), default=len(terms))
    return (
        edited(specimen, replace(listing, outputs=(terms[first],)), specimen.arrays) if first < len(terms) - 1 else None
    )
