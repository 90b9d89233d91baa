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
from jitconform.model.result import Outcome, Result
from jitconform.targets import serving
from jitconform.targets.jobs import Job, Offer
from jitconform.targets.target import KERAS_BACKENDS, Shared, Target
from jitconform.worker.pool import Worker, WorkerPool

TIMEOUT = 1800
"""The default for a cell, in seconds. A real model's gradient takes minutes."""


class Checker(AbstractContextManager["Checker"]):
    def __init__(
        self, target: Target, devices: tuple[str, ...] = ("cpu",), timeout: float = TIMEOUT, memory: float = 8
    ) -> None:
        self.target, self._limits, self._scopes = target, (timeout, memory), ExitStack()
        self._shared = Shared(Path(self._scopes.enter_context(TemporaryDirectory(prefix="jitconform-"))))
        self._devices = devices
        self._workers: dict[str, Worker] = {}
        self._offers: dict[str, Offer] = {}
        self._unsuitable: dict[str, str] = {}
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
        self._shared.value(
            "is-compared",
            lambda: len(wanted) > 1 and not (self.target.is_saved_model or self.target.options.get("compile_for")),
        )
        for framework in wanted:
            progress(f"loading {self.target.name} under {backends.FRAMEWORKS[framework].title}")
            found = self._worker(framework, wanted).call(serving.described, self._job(framework))
            if isinstance(found, Offer):
                self._offers[framework] = found
                if not found.is_keras:
                    return
                continue
            self._unsuitable[framework] = found if isinstance(found, str) else f"{found.outcome}: {found.message}"
            self._workers.pop(framework).close()
            if self.target.is_saved_model:
                break
        if not self._offers:
            raise InputError(self._why_unusable())

    @property
    def notes(self) -> list[str]:
        missing = self._missing if any(offer.is_keras for offer in self._offers.values()) else []
        return [*missing, *dict.fromkeys(note for offer in self._offers.values() for note in offer.notes)]

    def cells(self) -> Iterator[Cell]:
        """Those of a Keras model include a cell for whatever could not be checked, which is skipped with the reason."""
        for framework in KERAS_BACKENDS:
            own = self._offers.get(framework, Offer())
            yield from (cell for case in own.cases for cell in case.cells(self._devices))
            first = next(iter(self._offers.values())).cases[0]
            for name in self._gaps(framework):
                yield from replace(first, name=name, frameworks=(framework,), checks=("values",)).cells(self._devices)

    def judged(self, cell: Cell, seed: int) -> Result:
        if reason := self._gaps(cell.framework).get(cell.case.name):
            return cell.labelled(Result(Outcome.SKIPPED, reason))
        return cell.labelled(self._workers[cell.framework].call(serving.judged, self._job(cell.framework), cell, seed))

    def _gaps(self, framework: str) -> dict[str, str]:
        if framework in self._offers:
            return self._offers[framework].gaps
        names = [case.name for offer in self._offers.values() if offer.is_keras for case in offer.cases]
        why = self._unsuitable.get(framework)
        return dict.fromkeys(names, f"it does not run under this backend: {why}") if why else {}

    def _job(self, framework: str) -> Job:
        return Job(self.target, framework, self._shared)

    def _worker(self, framework: str, wanted: Sequence[str]) -> Worker:
        loaded = wanted[: wanted.index(framework) + 1]
        pool = WorkerPool(
            loaded,
            *self._limits,
            environment=variables.for_worker(self._devices) | {"KERAS_BACKEND": KERAS_BACKENDS[framework]},
        )
        self._workers[framework] = self._scopes.enter_context(Worker(self._scopes.enter_context(pool)))
        return self._workers[framework]

    def _why_unusable(self) -> str:
        reasons = {why: backends.FRAMEWORKS[name].title for name, why in self._unsuitable.items()}
        if len(reasons) == 1:
            return f"{self.target.name}: {next(iter(reasons))}"
        return f"{self.target.name}: " + "; ".join(f"under {title}, {why}" for why, title in reasons.items())
