"""A target's cells, each judged in a supervised worker. Keras picks its backend once, so each framework has its own."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from jitconform import backends
from jitconform.model.case import CHECKS, Cell
from jitconform.model.errors import InputError
from jitconform.model.findings import InvalidInput, ModelInputs
from jitconform.model.gaps import Caveat, Effect, Gap, Note
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.targets import serving
from jitconform.targets.jobs import Export, Job, LoadedTarget
from jitconform.targets.target import KERAS_BACKENDS, Target
from jitconform.targets.workers import Limits, ModelWorker, ModelWorkers
from jitconform.worker.pool import Worker, WorkerPool

_OUT_OF_MEMORY = ("memory limit", "SIGKILL")
"""The errors of a worker that the supervisor or the system has stopped for its memory."""


class Checker(AbstractContextManager["Checker"]):
    def __init__(self, target: Target, limits: Limits | None = None, seed: int = 0) -> None:
        self.target, self._limits, self._seed, self._scopes = target, limits or Limits(), seed, ExitStack()
        self._folder = Path(self._scopes.enter_context(TemporaryDirectory(prefix="jitconform-")))
        self._threads = ThreadPoolExecutor(self._limits.at_once)
        self._workers = ModelWorkers(self._limits, self._folder)
        self._scopes.callback(self._workers.close)
        self._scopes.callback(self._threads.shutdown, cancel_futures=True)
        self._scopes.callback(self._workers.kill)
        self._jobs: dict[str, Job] = {}
        self._offers: dict[str, LoadedTarget] = {}
        self._absent: dict[str, Gap] = {}
        """Why the target was not loaded, for each framework under which it was not."""
        self._missing: list[str] = []
        self._exports: dict[str, Export] = {}
        self._exporting = Lock()
        self._ports: set[str] = set()
        """The names of the cases whose JAX cells will need TensorFlow's saved graph."""

    def __exit__(self, *_: object) -> None:
        self._scopes.close()

    def load(
        self, frameworks: Sequence[str], during: Callable[[str], AbstractContextManager[object]] = nullcontext
    ) -> None:
        """Load the target under each framework, and raise `InputError` if it runs under none.

        Each load happens inside `during(words)`, which can show the words as progress.
        """
        wanted = [name for name in KERAS_BACKENDS if name in frameworks and not backends.why_missing(name)]
        if self.target.is_saved_model and "tf" not in wanted:
            lack = backends.why_missing("tf")
            raise InputError(f"{self.target.name} is a SavedModel, which needs TensorFlow" + f"; {lack}" * bool(lack))
        if not wanted:
            raise InputError(" and ".join(filter(None, map(backends.why_missing, frameworks))))
        for name in (name for name in KERAS_BACKENDS if name not in wanted):
            why = backends.why_missing(name) or "--jit-framework leaves it out"
            self._missing.append(f"{backends.FRAMEWORKS[name].title}: {why}")
        is_compared = len(wanted) > 1 and not (self.target.is_saved_model or self.target.options.get("compile_for"))
        inputs = None
        for framework in wanted[:1] if self.target.is_saved_model else wanted:
            step = f"loading {self.target.name} under {backends.FRAMEWORKS[framework].title}"
            # JAX's model is compared only if TensorFlow's has loaded.
            has_a_partner = is_compared and (framework == "tf" or "tf" in self._offers)
            job = Job(self.target, framework, self._folder, self._seed, has_a_partner, inputs)
            with during(step), self._workers.one_for(job) as worker:
                if isinstance(found := _described(worker, job), Gap):
                    self._absent[framework] = found
                    worker.supervised.close()
                    continue
            inputs = found.inputs
            self._jobs[framework], self._offers[framework] = replace(job, inputs=inputs), found
            if not found.is_keras:
                break
        if not self._offers:
            raise InputError(self._why_unusable())

    @property
    def inputs(self) -> tuple[ModelInputs, ...]:
        return tuple(dict.fromkeys(each for offer in self._offers.values() for each in offer.described_inputs))

    @property
    def left_out(self) -> list[str]:
        """The backends of a Keras model that are not installed or not wanted, each with the reason."""
        return self._missing if any(offer.is_keras for offer in self._offers.values()) else []

    def cells(self) -> list[Cell]:
        """Plan every cell: all the values of inference first, then its gradients, and then the training step."""
        cells = list(self._planned())
        names = list(dict.fromkeys(cell.case.name for cell in cells))
        is_keras = any(offer.is_keras for offer in self._offers.values())

        def order(cell: Cell) -> tuple[int, ...]:
            check = CHECKS.index(cell.check) if cell.check in CHECKS else len(CHECKS)
            case = names.index(cell.case.name)
            return (case, check) if is_keras else (cell.check == "gradients", case, check)

        return sorted(cells, key=order)

    def expect(self, cells: Sequence[Cell]) -> None:
        """Say which cells will be started, so that a worker that has the model loaded saves the graphs they need."""
        self._ports = {cell.case.name for cell in cells if self._is_port(cell)}

    def started(self, cell: Cell, policy: Policy) -> Future[Result]:
        """Judge the cell as soon as fewer than `Limits.at_once` are under way."""

        def judged() -> Result:
            try:
                return cell.labelled(self._judged(cell, policy))
            except InputError as error:
                return cell.labelled(Result(Outcome.ERROR, str(error)))
            except RuntimeError as error:  # It has the traceback of a bug of the harness in a worker.
                message = f"jitconform itself raised {error}".rstrip() + "\nPlease report that"
                return cell.labelled(Result(Outcome.ERROR, message))

        return self._threads.submit(judged)

    def job(self, cell: Cell) -> Job:
        """Return what a worker needs to make the cell. For a port, that saves TensorFlow's graph first."""
        name = cell.case.name
        if self._is_port(cell) or (name in self._ports and cell.check != "compiled"):
            with self._exporting:
                if name not in self._exports:
                    self._exports[name] = self._exported(name)
        job = self._jobs[cell.framework]
        return replace(job, exports={name: self._exports[name]}) if self._is_port(cell) else job

    def handed_over(self, cell: Cell) -> tuple[Job, Worker, WorkerPool]:
        """Return the cell's job, a worker that has loaded the target, and that worker's pool."""
        if gap := self._absent.get(cell.framework):
            raise InputError(f"{self.target.name}: {gap.why}")
        job = self.job(cell)
        with self._workers.one_for(job) as worker:
            return job, worker.supervised, worker.pool

    def _planned(self) -> Iterator[Cell]:
        """A framework under which a Keras model did not load gets one cell for each case, whose result says why."""
        devices, first = self._limits.devices, next(iter(self._offers.values()))
        for framework in KERAS_BACKENDS:
            if framework in self._offers:
                yield from (cell for case in self._offers[framework].cases for cell in case.cells(devices))
            # A plain function belongs to one framework. But one that died loading may have been its own.
            elif (gap := self._absent.get(framework)) and (first.is_keras or gap.effect is Effect.NO_VERDICT):
                for case in first.cases:
                    yield from replace(case, frameworks=(framework,), checks=("values",)).cells(devices)

    def _is_port(self, cell: Cell) -> bool:
        job = self._jobs.get(cell.framework)
        return bool(job and job.is_compared and cell.framework != "tf" and cell.check != "compiled")

    def _exported(self, name: str) -> Export:
        with self._workers.one_for(self._jobs["tf"]) as worker:
            found = worker.supervised.call(serving.exported, self._jobs["tf"], name)
        return found if isinstance(found, Export) else Export(failure=f"saving its graph {_death(found)}")

    def _judged(self, cell: Cell, policy: Policy) -> Result:
        if gap := self._absent.get(cell.framework):
            return _without_a_verdict(cell, policy, gap)
        job = self.job(cell)
        with self._workers.one_for(job) as worker:
            result = worker.supervised.call(serving.judged, job, cell, policy, worker.cache)
            if result.outcome is Outcome.CRASHED and result.error in _OUT_OF_MEMORY:
                advice = "use a smaller batch, a higher --jit-memory or a larger machine"
                why = f"checking it {_death(result)}".replace("crashed: stopped", "was stopped")
                return _without_a_verdict(cell, policy, Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, why, advice))
            if result.ok and result.elements and cell.check == "values" and cell.case.name != "training":
                # This is a separate call, so that a crash on an invalid input does not lose the verdict.
                found = worker.supervised.call(serving.on_invalid_inputs, job, cell, result, follows_on=True)
                if isinstance(found, Result):
                    found = (InvalidInput("an input is invalid", "may raise", _death(found), is_changed=True),)
                result = replace(result, invalid_inputs=found)
        return result

    def _why_unusable(self) -> str:
        reasons = {gap.what[0]: backends.FRAMEWORKS[name].title for name, gap in self._absent.items()}
        if len(reasons) == 1:
            return f"{self.target.name}: {next(iter(reasons))}"
        return f"{self.target.name}: " + "; ".join(f"under {title}, {why}" for why, title in reasons.items())


def _without_a_verdict(cell: Cell, policy: Policy, gap: Gap) -> Result:
    return (cell.case.policy | policy).applied_to(Result(Outcome.SKIPPED, gap.why, gaps=(gap,)))


def _death(result: Result) -> str:
    return f"{result.outcome}: {(result.message or '').splitlines()[0]}"


def _described(worker: ModelWorker, job: Job) -> LoadedTarget | Gap:
    """Load the target. A model need not suit both backends, but a worker that dies loading it leaves no verdict."""
    found = worker.supervised.call(serving.described, job)
    if isinstance(found, LoadedTarget):
        return found
    if isinstance(found, str):
        return Gap(Note.NOT_APPLICABLE, Effect.NOTE, f"it does not run under this backend: {found}", what=(found,))
    advice = "if it was killed for memory, try a larger machine"
    return Gap(Caveat.NOT_CHECKED, Effect.NO_VERDICT, f"loading it {_death(found)}", advice, (_death(found),))
