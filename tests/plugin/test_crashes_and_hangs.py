"""Whatever happens to the worker is the outcome of one item, and the others still run."""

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
FORKS = """
    import ctypes, multiprocessing, os, sys, unittest
    import pytest
    import jitconform as jc

    behaviour = jc.behaviour(frameworks=["jax"])

    def log(event):
        with open("events", "a") as file:
            print(os.getpid(), event, file=file)

    def forked(fork=os.fork):
        "None in the copy; in the original, the copy's exit code."
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) if (pid := fork()) else None

    if sys.argv[0] == "-c":  # In the worker.
        forked()

    @pytest.fixture
    def logs():
        yield
        log("fixture")

    @pytest.fixture
    def forks():
        in_setup = forked()
        yield in_setup
        assert not forked()

    @behaviour
    def original_fails(backend, logs):
        assert forked() is None

    @behaviour
    def copy_fails(backend, logs):
        assert forked() == 1

    @behaviour
    def copy_exits(backend, logs):
        assert (forked() or sys.exit(3)) == 3

    @behaviour
    def fixture_forks(backend, logs, forks):
        log("test")
        assert forks == 0

    @behaviour
    def native_code_forks(backend):
        assert forked(ctypes.PyDLL(None).fork) is None

    @behaviour
    def uses_multiprocessing(backend):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]

    @behaviour
    class Unit(unittest.TestCase):
        def tearDown(self):
            log("tearDown")

        def test_original_fails(self):
            self.assertIsNone(forked())

    def wrong_in_the_original(x):
        log("function")
        return x if forked() is None else x + 1

    ONE = {"args": (jc.floats(2),), "checks": "values", "dtypes": "float32"}
    cell = jc.case(jax=wrong_in_the_original, reference=lambda x: x, **ONE)
"""


@pytest.fixture(scope="module", params=["-n0 --jit-ledger=none", "-n2 --dist=loadgroup --jit-ledger=known.toml"])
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


def test_a_hang_in_compiled_code_times_out(project):
    run = project({"test_it.py": HANGS}).run("pytest -n1 --jit-timeout=3 --jit-json=r.json")
    assert run.outcomes == {"hangs[jax-cpu]": "timed-out", "survives[jax-cpu]": "conforms"}
    assert "rerun: pytest 'test_it.py::hangs[jax-cpu]' --jit-timeout=3\n" in run.output
    assert 'test_it.py", line 7 in hangs' in run.output
    assert run.status == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_worker_that_cannot_start_stops_the_run_with_one_message(project, workers):
    run = project({"test_it.py": HANGS}).run(f"pytest -n{workers} --jit-json=r.json", XLA_FLAGS="--xla_no_such_flag")
    assert run.says_only("jitconform cannot run")
    assert "--xla_no_such_flag" in run.output
    assert set(run.outcomes.values()) == {"not-run"}


def test_a_broken_install_stops_the_run_with_one_message(project):
    broken = project({"test_it.py": HANGS, "jax/__init__.py": "raise ImportError('libjax.so is missing')"})
    run = broken.run("python -m pytest --jit-json=r.json")
    assert run.says_only("JAX cannot start: ImportError: libjax.so is missing")
    assert set(run.outcomes.values()) == {"not-run"}


def test_a_forked_copy_of_the_worker_neither_answers_nor_runs_on(project):
    made = project({"test_it.py": FORKS})
    run = made.run("pytest --jit-timeout=100 --jit-json=r.json")
    assert run.outcomes == {
        "original_fails[jax-cpu]": "diverges",
        "copy_fails[jax-cpu]": "conforms",
        "copy_exits[jax-cpu]": "conforms",
        "fixture_forks[jax-cpu]": "conforms",
        "native_code_forks[jax-cpu]": "diverges",
        "uses_multiprocessing[jax-cpu]": "conforms",
        "Unit::test_original_fails": "diverges",
        "cell[values-jax-cpu-float32]": "diverges",
    }
    processes, events = zip(*map(str.split, (made.folder / "events").read_text().splitlines()), strict=True)
    assert len(set(processes)) == 1 and set(events) == {"fixture", "test", "tearDown", "function"}
