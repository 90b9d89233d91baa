"""The workers that load a target: one for each framework, and more if several of its cells are judged at once."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from threading import Lock

from jitconform.backends import variables
from jitconform.model import memory
from jitconform.model.errors import InputError
from jitconform.targets.jobs import Job
from jitconform.targets.target import KERAS_BACKENDS
from jitconform.worker.cache import CompileCache, folder_for_this_machine
from jitconform.worker.pool import Worker, WorkerPool

TIMEOUT = 1800
"""The default for a cell, in seconds. A real model's gradient takes minutes."""
_MOST_WHEN_IDLE = 4 * memory.GB
"""A worker that has just loaded a model of 100 million weights holds about half of this."""


def most_memory() -> float:
    """Return the default for a cell, in gigabytes: nearly all that is free, since a large model needs it."""
    return max(round(0.9 * memory.available() / memory.GB, 1), 0.1)


@dataclass(frozen=True)
class Limits:
    devices: tuple[str, ...] = ("cpu",)
    timeout: float = TIMEOUT
    memory: float = field(default_factory=most_memory)
    cache: Path | None = None
    at_once: int = 1
    """How many cells are judged at the same time."""


@dataclass(frozen=True)
class ModelWorker:
    supervised: Worker
    pool: WorkerPool
    """Each worker has its own pool, since a framework reads the folder of its compile cache as it is imported."""
    cache: CompileCache | None


class ModelWorkers:
    def __init__(self, limits: Limits, folder: Path) -> None:
        self._limits, self._folder, self._lock = limits, folder, Lock()
        self._all: list[ModelWorker] = []
        self._idle: dict[str, list[ModelWorker]] = defaultdict(list)
        self._is_killed = False

    @contextmanager
    def one_for(self, job: Job) -> Iterator[ModelWorker]:
        """Lend a worker of the job's framework. It is a new one if all are busy."""
        with self._lock:
            if self._is_killed:
                raise InputError("the check was stopped")
            worker = self._idle[job.framework].pop() if self._idle[job.framework] else self._new(job)
        try:
            yield worker
        finally:
            # One that has grown large would keep its memory while the other backend's cell runs.
            worker.supervised.close_if_spent(_MOST_WHEN_IDLE)
            self._idle[job.framework].append(worker)

    def kill(self) -> None:
        """End every process, so that the calls which are under way return."""
        with self._lock:
            self._is_killed = True
        for worker in self._all:
            worker.pool.__exit__()

    def close(self) -> None:
        for worker in self._all:
            worker.supervised.close()

    def _new(self, job: Job) -> ModelWorker:
        limits, cache = self._limits, None
        environment = variables.for_worker(limits.devices, len(self._all) // len(KERAS_BACKENDS))
        environment["KERAS_BACKEND"] = KERAS_BACKENDS[job.framework]
        # With an arena for each thread, glibc cannot give NumPy the gigabytes that a framework's threads have freed.
        environment["MALLOC_ARENA_MAX"] = "1"
        if limits.cache:
            staging = Path(mkdtemp(dir=self._folder))
            cache = CompileCache(folder_for_this_machine(limits.cache), staging)
            environment |= variables.for_caching(staging) | {"JAX_ENABLE_COMPILATION_CACHE": "true"}
        frameworks = dict.fromkeys(["tf", job.framework] if job.is_compared else [job.framework])
        pool = WorkerPool(frameworks, limits.timeout, limits.memory, environment)
        self._all.append(ModelWorker(Worker(pool), pool, cache))
        return self._all[-1]
