"""Runners: each has its own flags, a death is an answer, and none outlives its owner."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from jitconform.worker.pool import Worker, WorkerPool


@pytest.fixture(scope="module")
def bare():
    with WorkerPool([]) as made:
        yield made


def test_flags_reach_only_their_own_runner(bare):
    assert bare.once(os.getenv, "XLA_FLAGS", flags="--mine").endswith("--mine")
    assert "--mine" not in bare.once(os.getenv, "XLA_FLAGS")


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


def test_a_runner_dies_with_an_owner_that_is_killed(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, env=environment) as owner:
        worker = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
    deadline = time.monotonic() + 60
    while (alive := _is_alive(worker)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not alive


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
