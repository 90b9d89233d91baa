"""However a run or a worker is stopped, no process stays behind and no result is lost."""

import fcntl
import json
import os
import signal
import time

import pytest

HOLDS_A_LOCK = """
    import ctypes, fcntl, os, pathlib, signal, subprocess
    import jitconform as jc

    behaviour = jc.behaviour(frameworks=["jax"])

    @behaviour
    def before(backend):
        pass

    @behaviour
    def holds_the_lock(backend):
        # The lock is free again only when this process and the one that it starts are both gone.
        lock = os.open("lock", os.O_RDWR | os.O_CREAT)
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.Popen(["sleep", "300"], pass_fds=[lock])
        pathlib.Path("parent").write_text(str(os.getppid()))
        pathlib.Path("held").touch()
        ctypes.PyDLL(None).sleep(int(os.environ["HANG"]))  # PyDLL keeps the GIL.

    @behaviour
    def after(backend):
        pass
"""
FORKS = """
    import os, signal

    def test_forks():
        if not (child := os.fork()):
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
"""
IN_TERMINAL = """
    import os, pty, time

    child, terminal = pty.fork()
    if not child:
        os.execlp("pytest", "pytest", "--jit-json=r.json")
    while not (os.path.exists("held") and os.path.exists("heard")) and not os.waitpid(child, os.WNOHANG)[0]:
        time.sleep(0.1)
    os.close(terminal)
    os.waitpid(child, 0)
"""
# A shell has its background jobs ignore SIGINT, as nohup has SIGHUP, and they pass that on.
CONFTEST = """
    import pathlib, signal, sys

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

    def pytest_runtest_logfinish():
        if sys.argv[0] != "-c":  # In the process that the user started.
            pathlib.Path("heard").touch()
"""


@pytest.fixture
def made(project):
    return project({"test_it.py": HOLDS_A_LOCK, "conftest.py": CONFTEST}, frameworks=False)


def is_locked(folder):
    with open(folder / "lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def eventually(condition):
    return any(condition() or time.sleep(0.1) for _ in range(3000))


def stopped(made, options, stop):
    """The exit status of a run that is stopped while its second item hangs."""
    with made.start(f"pytest {options} --jit-json=r.json", HANG="300") as process:
        assert eventually(lambda: (made.folder / "held").exists() and (made.folder / "heard").exists())
        assert is_locked(made.folder)
        stop(process)
        print(process.communicate()[0])
    assert eventually(lambda: not is_locked(made.folder))
    return process.returncode


def outcomes(made):
    return {result["case"]: result["outcome"] for result in json.loads((made.folder / "r.json").read_text())["results"]}


def test_nothing_outlives_a_run_and_a_forked_process_still_dies_of_sigterm(made):
    made.write("test_forks.py", FORKS)
    assert made.run("pytest", HANG="0").totals.startswith("4 passed")
    assert eventually(lambda: not is_locked(made.folder))


@pytest.mark.parametrize(("ending", "options"), [("SIGINT", ""), ("SIGHUP", ""), ("SIGTERM", ""), ("SIGTERM", "-n1")])
def test_a_signal_leaves_the_results_so_far(made, ending, options):
    status = stopped(made, options, lambda process: process.send_signal(signal.Signals[ending]))
    assert outcomes(made) == {"before": "conforms", "holds_the_lock": "not-run", "after": "not-run"}
    document = json.loads((made.folder / "r.json").read_text())
    assert status == document["status"] == pytest.ExitCode.INTERRUPTED
    assert [error["kind"] for error in document["errors"]] == ["stopped"]


def test_closing_the_terminal_leaves_the_results_so_far(made):
    made.write("in_terminal.py", IN_TERMINAL)
    assert made.run("python in_terminal.py", HANG="300").document["status"] == pytest.ExitCode.INTERRUPTED
    assert outcomes(made) == {"before": "conforms", "holds_the_lock": "not-run", "after": "not-run"}


def test_a_killed_run_leaves_a_notice_in_each_output_and_the_old_one_beside_it(made):
    for name in ("r.json", "r.html"):
        made.write(name, "the last run's")
    stopped(made, "--jit-html=r.html", lambda process: process.kill())
    for name in ("r.json", "r.html"):
        assert "the run is still in progress, or was killed" in (made.folder / name).read_text()
        assert (made.folder / f".{name}.previous").read_text() == "the last run's"


def test_a_killed_worker_costs_one_item(made):
    status = stopped(made, "-n1", lambda _: os.kill(int((made.folder / "parent").read_text()), signal.SIGKILL))
    assert outcomes(made) == {"before": "conforms", "holds_the_lock": "crashed", "after": "conforms"}
    assert status == pytest.ExitCode.TESTS_FAILED
