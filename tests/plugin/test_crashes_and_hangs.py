"""Whatever happens to the runner is the outcome of one item, and the others still run."""

import time

import pytest

from jitconform.worker import whereabouts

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
IN_TENSORFLOW = """
    from pathlib import Path
    import numpy as np
    import tensorflow as tf
    from jitconform import backends
    from jitconform.backends.protocol import Call
    from jitconform.model.arguments import Arguments
    from jitconform.model.run import Phase, phase_listeners
    from jitconform.worker.whereabouts import Trail

    trail = Trail(Path.cwd())
    trail.enter(Phase.COMPILE)
    print("not running yet", flush=True)
    input()
    phase_listeners.append(trail.enter)
    forever = lambda x: tf.while_loop(lambda x: x >= 0, lambda x: [x * x % 7], [x])
    backends.driver("tf", "cpu").compiled(Call(forever, Arguments.of([np.array(3, np.int32)], {})))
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
def test_a_runner_that_cannot_start_stops_the_run_with_one_message(project, workers):
    run = project({"test_it.py": HANGS}).run(f"pytest -n{workers} --jit-json=r.json", XLA_FLAGS="--xla_no_such_flag")
    assert run.says_only("jitconform cannot run")
    assert "--xla_no_such_flag" in run.output
    assert set(run.outcomes.values()) == {"not-run"}


def test_a_broken_install_stops_the_run_with_one_message(project):
    broken = project({"test_it.py": HANGS, "jax/__init__.py": "raise ImportError('libjax.so is missing')"})
    run = broken.run("python -m pytest --jit-json=r.json")
    assert run.says_only("JAX cannot start: ImportError: libjax.so is missing")
    assert set(run.outcomes.values()) == {"not-run"}


def test_a_hang_in_tensorflow_is_placed_after_its_compile(project):
    made = project({"hangs.py": IN_TENSORFLOW})

    def phase():
        (made.folder / "stacks").write_text("")
        process.send_signal(whereabouts.STACK_SIGNAL)
        return whereabouts.of_hang(made.folder, patience=60)[0]

    with made.start("python hangs.py") as process:
        try:
            assert "not running yet\n" in process.stdout
            assert phase() == "compile"
            print(file=process.stdin, flush=True)
            assert any(time.sleep(0.5) or phase() == "run" for _ in range(240))
            assert whereabouts.last_phase(made.folder) == "compile"
        finally:
            process.kill()
