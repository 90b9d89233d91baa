"""A target's cells, each judged in a supervised worker. Keras picks its backend once, so each framework has its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from jitconform import backends
from jitconform.backends import variables
from jitconform.model.case import Cell
from jitconform.model.errors import InputError
from jitconform.model.gaps import Caveat, Effect, Gap, Note
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.targets import serving
from jitconform.targets.jobs import Job, Offer
from jitconform.targets.target import KERAS_BACKENDS, Target
from jitconform.worker.pool import Worker, WorkerPool

TIMEOUT = 1800
"""The default for a cell, in seconds. A real model's gradient takes minutes."""


class Checker(AbstractContextManager["Checker"]):
    def __init__(
        self, target: Target, devices: tuple[str, ...] = ("cpu",), timeout: float = TIMEOUT, memory: float = 8
    ) -> None:
        self.target, self._limits, self._scopes = target, (timeout, memory), ExitStack()
        self._folder = Path(self._scopes.enter_context(TemporaryDirectory(prefix="jitconform-")))
        self._devices = devices
        self._workers: dict[str, tuple[Worker, Job]] = {}
        self._offers: dict[str, Offer] = {}
        self._absent: dict[str, Gap] = {}
        """By framework, why the target was not loaded under it."""
        self._missing: list[str] = []

    def __exit__(self, *_: object) -> None:
        self._scopes.close()

    def load(self, frameworks: Sequence[str], progress: Callable[[str], None]) -> None:
        """Raises `InputError` if the target runs in none of them."""
        wanted = [name for name in KERAS_BACKENDS if name in frameworks and not backends.why_missing(name)]
        if self.target.is_saved_model and "tf" not in wanted:
            lack = backends.why_missing("tf")
            raise InputError(f"{self.target.name} is a SavedModel, which needs TensorFlow" + f"; {lack}" * bool(lack))
        if not wanted:
            raise InputError(" and ".join(filter(None, map(backends.why_missing, frameworks))))
        self._missing = [f"Not checked: {why}" for why in map(backends.why_missing, frameworks) if why]
        is_compared = len(wanted) > 1 and not (self.target.is_saved_model or self.target.options.get("compile_for"))
        for framework in wanted[:1] if self.target.is_saved_model else wanted:
            progress(f"loading {self.target.name} under {backends.FRAMEWORKS[framework].title}")
            job = Job(self.target, framework, self._folder, is_compared, not (is_compared and self._offers))
            worker = self._worker(framework, wanted)
            if isinstance(found := _described(worker, job), Gap):
                self._absent[framework] = found
                worker.close()
                continue
            self._workers[framework], self._offers[framework] = (worker, job), found
            if not found.is_keras:
                break
        if not self._offers:
            raise InputError(self._why_unusable())

    @property
    def notes(self) -> list[str]:
        missing = self._missing if any(offer.is_keras for offer in self._offers.values()) else []
        return [*missing, *dict.fromkeys(note for offer in self._offers.values() for note in offer.notes)]

    def cells(self) -> Iterator[Cell]:
        """Plan every cell, with one for each case that could not be made. Its result then says why."""
        first = next(iter(self._offers.values())).cases[0]
        for framework in KERAS_BACKENDS:
            own = self._offers.get(framework, Offer())
            yield from (cell for case in own.cases for cell in case.cells(self._devices))
            for name in self._unmade(framework):
                yield from replace(first, name=name, frameworks=(framework,), checks=("values",)).cells(self._devices)

    def judged(self, cell: Cell, seed: int, policy: Policy) -> Result:
        if gap := self._unmade(cell.framework).get(cell.case.name):
            result = (cell.case.policy | policy).applied_to(Result(Outcome.SKIPPED, gap.why, gaps=(gap,)))
            return cell.labelled(result)
        worker, job = self._workers[cell.framework]
        return cell.labelled(worker.call(serving.judged, job, cell, seed, policy))

    def _unmade(self, framework: str) -> dict[str, Gap]:
        if framework in self._offers:
            return self._offers[framework].unmade
        gap = self._absent.get(framework)
        # A plain function belongs to one framework. But one that died loading may have been its own.
        offers = [each for each in self._offers.values() if each.is_keras or (gap and gap.effect is Effect.NO_VERDICT)]
        return {case.name: gap for offer in offers for case in offer.cases if gap}

    def _worker(self, framework: str, wanted: Sequence[str]) -> Worker:
        loaded = wanted[: wanted.index(framework) + 1]
        pool = WorkerPool(
            loaded,
            *self._limits,
            environment=variables.for_worker(self._devices) | {"KERAS_BACKEND": KERAS_BACKENDS[framework]},
        )
        return self._scopes.enter_context(Worker(self._scopes.enter_context(pool)))

    def _why_unusable(self) -> str:
        reasons = {gap.what[0]: backends.FRAMEWORKS[name].title for name, gap in self._absent.items()}
        if len(reasons) == 1:
            return f"{self.target.name}: {next(iter(reasons))}"
        return f"{self.target.name}: " + "; ".join(f"under {title}, {why}" for why, title in reasons.items())


def _described(worker: Worker, job: Job) -> Offer | Gap:
    """A model need not be written for both backends. But if its worker dies while loading it, nobody knows."""
    found = worker.call(serving.described, job)
    if isinstance(found, Offer):
        return found
    if isinstance(found, str):
        return Gap(Note.NOT_APPLICABLE, Effect.NOTE, f"it does not run under this backend: {found}", what=(found,))
    death = f"{found.outcome}: {(found.message or '').splitlines()[0]}"
    advice = "if it was killed for memory, try a larger machine"
    return Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, f"loading it {death}", advice, (death,))
