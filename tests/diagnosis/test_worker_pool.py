"""A pool's workers: each has its own flags, a death is an answer, and none outlives its owner."""

import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from jitconform.model import memory
from jitconform.model.run import Phase, enter
from jitconform.worker.pool import Worker, WorkerPool

KEPT = []


@pytest.fixture(scope="module")
def bare():
    with WorkerPool([]) as made:
        yield made


def test_flags_reach_only_their_own_worker(bare):
    assert bare.once(os.getenv, "XLA_FLAGS", flags="--mine").endswith("--mine")
    assert "--mine" not in bare.once(os.getenv, "XLA_FLAGS", "")


def test_a_death_is_an_answer_and_the_next_call_gets_a_new_process(bare):
    with Worker(bare) as worker:
        first = worker.call(os.getpid)
        assert (worker.call(os.getpid), worker.call(os.abort).error) == (first, "SIGABRT")
        assert worker.call(os._exit, 3).error == "exit status 3"
        assert worker.call(os.getpid) != first


def test_a_hang_is_stopped(bare, monkeypatch):
    with Worker(bare) as worker:
        pid = worker.call(os.getpid)
        monkeypatch.setattr(bare, "timeout", 0.1)
        assert worker.call(time.sleep, 1000).outcome == "timed-out" and not psutil.pid_exists(pid)


def _keeps(size, seconds=0):
    enter(Phase.LOWER)
    KEPT.append(b"x" * size)
    time.sleep(seconds)
    return os.getpid()


def test_a_call_past_the_memory_limit_is_stopped(bare, monkeypatch):
    monkeypatch.setattr(bare, "memory", 0.2)
    assert isinstance(bare.once(_keeps, 50_000_000, 0.3), int)
    result = bare.once(_keeps, 300_000_000, 1000)
    assert (result.outcome, result.error, result.phase) == ("crashed", "memory limit", "lower")


def test_a_worker_that_has_grown_is_replaced(bare, monkeypatch):
    monkeypatch.setattr(memory, "MOST_GROWTH", 50_000_000)
    with Worker(bare) as worker:
        first, *others, last = (worker.call(_keeps, size) for size in (80_000_000, 0, 80_000_000, 0))
    assert others == [first, first] and last != first


@pytest.mark.parametrize("size", [0, 200_000_000])
def test_an_idle_worker_is_ended_if_its_first_call_left_it_large(bare, size):
    with Worker(bare) as worker:
        pid = worker.call(_keeps, size)
        worker.close_if_spent(200_000_000)
        assert psutil.pid_exists(pid) == (not size)


def _aborts():
    enter(Phase.COMPILE)
    os.write(2, b"Check failed: planted\n")
    os.abort()


def test_a_crash_keeps_its_phase_and_last_words_and_none_of_an_earlier_call(bare):
    with Worker(bare) as worker:
        assert worker.call(_aborts).message == "SIGABRT at compile\nCheck failed: planted"
        worker.call(_keeps, 0), worker.call(os.write, 2, b"earlier")
        assert worker.call(os.abort).message == "SIGABRT"


def _loops_in_tensorflow(start):
    import tensorflow as tf

    def loops(x):
        return tf.while_loop(lambda x: x >= 0, lambda x: [x * x % 7], [x])

    enter(Phase.COMPILE)
    return int(tf.function(loops, jit_compile=True)(np.int32(start))[0])


def _sleeps_while_compiling():
    enter(Phase.COMPILE)
    time.sleep(1000)


def test_a_hang_in_tensorflow_is_placed_after_its_compile(pool, monkeypatch):
    def stopped(seconds, *call):
        with Worker(pool) as worker:
            monkeypatch.setattr(pool, "timeout", 300)
            assert worker.call(_loops_in_tensorflow, -1) == -1
            monkeypatch.setattr(pool, "timeout", seconds)
            return worker.call(*call).phase

    # A busy machine may need longer to get as far as the loop.
    assert any(stopped(seconds, _loops_in_tensorflow, 3) == "run" for seconds in (1, 8, 60))
    assert stopped(1, _sleeps_while_compiling) == "compile"


def _forks():
    return os.waitpid(pid, 0)[1] if (pid := os.fork()) else "the copy"


def test_a_forked_copy_does_not_answer(bare):
    with Worker(bare) as worker:
        assert (worker.call(_forks), worker.call(abs, -1)) == (0, 1)


def _starts_a_process():
    return subprocess.Popen(["sleep", "300"]).pid


def test_what_a_worker_started_ends_with_it(bare):
    with Worker(bare) as worker:
        started = psutil.Process(worker.call(_starts_a_process))
    assert _ends(started)


def test_shared_jobs_are_each_done_once_however_many_die(bare):
    done = []
    bare.share(range(9), lambda worker, job: done.append((job, worker.call(os._exit, job).error)), workers=3)
    assert sorted(done) == [(job, f"exit status {job}") for job in range(9)]


OWNER = """
import os, time
from jitconform.worker.pool import WorkerPool, Worker
worker = Worker(WorkerPool([]))
print(worker.call(os.getpid), flush=True)
worker.call(time.sleep, 1000)
"""


def test_a_worker_dies_with_an_owner_that_is_killed(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, env=environment) as owner:
        worker = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
    assert _ends(worker)


def _ends(process):
    try:
        return any(process.status() == psutil.STATUS_ZOMBIE or time.sleep(0.05) for _ in range(1200))
    except psutil.NoSuchProcess:
        return True
