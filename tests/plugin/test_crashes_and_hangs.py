"""Whatever happens to the runner is the outcome of one item, and the others still run."""

import fcntl
import json
import signal
import time

import pytest

CRASHES = """
    import ctypes, os, resource, sys
    import jitconform as jc

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    behaviour = jc.behaviour(frameworks=["jax"])

    def calls_back(x):
        import jax
        return jax.pure_callback(lambda x: ctypes.string_at(0), x, x)

    segfaults = jc.case(jax=calls_back, args=(jc.floats(2),), checks=["compiled"], dtypes=["float32"])

    @behaviour
    def aborts(backend):
        print("about to abort")
        os.write(2, b"Check failed: planted\\n")
        os.abort()

    @behaviour
    def exits(backend):
        os._exit(0)

    @behaviour
    def survives(backend):
        with open("survived", "a") as file:
            file.write("once")
"""
LEDGER = """
    [[fault]]
    name = "planted-abort"
    cells = ["aborts[*]", "segfaults[*]"]
    reason = "It is planted."
    outcome = "crashed"
    error = "SIGABRT"
"""
HANGS = """
    import jitconform as jc

    @jc.behaviour(frameworks=["jax"])
    def hangs(backend):
        forever = backend.jit(lambda x: backend.module.lax.while_loop(lambda x: x >= 0, lambda x: x * x % 7, x))
        forever(3).block_until_ready()

    @jc.behaviour(frameworks=["jax"])
    def survives(backend):
        pass
"""
HOLDS_A_LOCK = """
    import ctypes, fcntl, os, pathlib, subprocess
    import jitconform as jc

    @jc.behaviour(frameworks=["jax"])
    def holds_the_lock(backend):
        # The lock is free again only when this process and the one that it starts are both gone.
        lock = os.open("lock", os.O_RDWR | os.O_CREAT)
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.Popen(["sleep", "300"], pass_fds=[lock])
        pathlib.Path("held").touch()
        ctypes.PyDLL(None).sleep(int(os.environ["HANG"]))  # PyDLL keeps the GIL.
"""


@pytest.fixture(scope="module", params=["-n0 --jit-ledger=none", "-n2 --jit-ledger=known.toml"])
def crashes(request, project):
    made = project({"test_it.py": CRASHES, "known.toml": LEDGER})
    return made, made.run(f"pytest {request.param} --jit-json=r.json"), "known.toml" in request.param


def test_each_death_is_an_outcome_that_names_its_cause(crashes):
    _, run, _ = crashes
    assert {name: (result["outcome"], result["error"]) for name, result in run.results.items()} == {
        "segfaults[compiled-jax-cpu-float32]": ("crashed", "SIGSEGV"),
        "aborts[jax-cpu]": ("crashed", "SIGABRT"),
        "exits[jax-cpu]": ("crashed", "exit status 0"),
        "survives[jax-cpu]": ("conforms", None),
    }
    assert run.status == 1


def test_the_other_items_run_exactly_once(crashes):
    made, _, _ = crashes
    assert (made.folder / "survived").read_text() == "once"


def test_a_crash_keeps_its_phase_its_last_words_and_its_line(crashes):
    _, run, _ = crashes
    assert run.results["segfaults[compiled-jax-cpu-float32]"]["phase"] == "run"
    assert run.results["aborts[jax-cpu]"]["message"] == "SIGABRT\nCheck failed: planted"
    assert 'test_it.py", line 10 in <lambda>' in run.output
    assert "/pluggy/" not in run.output


def test_the_ledger_covers_a_crash_only_by_its_signal(crashes):
    _, run, has_ledger = crashes
    assert run.results["aborts[jax-cpu]"]["known"] == ["planted-abort"] * has_ledger
    assert run.results["segfaults[compiled-jax-cpu-float32]"]["known"] == []
    assert run.totals == ("2 failed, 1 passed, 1 xfailed" if has_ledger else "3 failed, 1 passed")
    assert ("about to abort" in run.output) is not has_ledger


@pytest.mark.parametrize("workers", [0, 1])
def test_a_hang_in_compiled_code_times_out(project, workers):
    run = project({"test_it.py": HANGS}).run(f"pytest -n{workers} --jit-timeout=3 --jit-json=r.json")
    assert run.outcomes == {"hangs[jax-cpu]": "timed-out", "survives[jax-cpu]": "conforms"}
    assert "rerun: pytest 'test_it.py::hangs[jax-cpu]' --jit-timeout=3\n" in run.output
    assert run.status == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_runner_that_cannot_start_stops_the_run_with_one_message(project, workers):
    run = project({"test_it.py": HANGS}).run(f"pytest -n{workers} --jit-json=r.json", XLA_FLAGS="--xla_no_such_flag")
    assert run.says_only("jitconform cannot run")
    assert "--xla_no_such_flag" in run.output
    assert set(run.outcomes.values()) == {"not-run"}


def is_locked(folder):
    with open(folder / "lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.1)
    return False


def test_nothing_outlives_a_run(project):
    made = project({"test_it.py": HOLDS_A_LOCK})
    assert made.run("pytest", HANG="0").totals == "1 passed"
    assert eventually(lambda: not is_locked(made.folder))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_nothing_outlives_a_run_that_is_stopped(project, ending):
    made = project({"test_it.py": HOLDS_A_LOCK})
    # A shell has its background jobs ignore SIGINT, and they pass that on.
    made.write("conftest.py", "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)")
    with made.start("pytest --jit-json=r.json", HANG="300") as process:
        assert eventually((made.folder / "held").exists)
        assert is_locked(made.folder)
        process.send_signal(ending)
        process.communicate()
    assert eventually(lambda: not is_locked(made.folder))
    if ending is signal.SIGINT:
        assert [r["outcome"] for r in json.loads((made.folder / "r.json").read_text())["results"]] == ["not-run"]
