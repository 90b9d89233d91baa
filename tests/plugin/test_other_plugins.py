"""Living with pytest-timeout, pytest-cov, pytest-rerunfailures and pytest-forked."""

import json

import pytest

HEAD = """
    import os, time
    import jitconform as jc
"""


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_a_cell_that_overruns_pytest_timeout_times_out_and_the_run_goes_on(project, method):
    source = """
    @jc.behaviour(frameworks=["jax"])
    def test_slow(backend):
        time.sleep(60)

    @jc.behaviour(frameworks=["jax"])
    def test_quick(backend):
        pass
    """
    run = project({"test_it.py": HEAD + source}, frameworks=False).run(
        f"pytest --timeout=2 --timeout-method={method} --jit-json=r.json"
    )
    assert run.outcomes == {"test_slow[jax-cpu]": "timed-out", "test_quick[jax-cpu]": "conforms"}
    assert run.status == run.document["status"] == 1
    assert "stopped after 2 seconds" in run.output and "INTERNALERROR" not in run.output


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_pytest_cov_counts_what_a_cell_runs(project, workers):
    model = "def used():\n    return 1\n\ndef unused():\n    return 2\n"
    source = """
    import model

    @jc.behaviour(frameworks=["jax"])
    def test_it(backend):
        assert model.used()
    """
    made = project({"test_it.py": HEAD + source, "model.py": model}, frameworks=False)
    assert made.run(f"python -m pytest {workers} --cov=model --cov-report=json").status == 0
    assert json.loads((made.folder / "coverage.json").read_text())["files"]["model.py"]["missing_lines"] == [5]


def test_under_pytest_rerunfailures_the_last_attempt_is_the_result(project):
    source = """
    @jc.behaviour(frameworks=["jax"])
    def test_flaky(backend):
        is_again = os.path.exists("tried")
        open("tried", "w").close()
        assert is_again

    @jc.behaviour(frameworks=["jax"])
    def test_broken(backend):
        assert False
    """
    made = project({"test_it.py": HEAD + source}, frameworks=False)
    flaky, broken = (made.run(f"pytest --reruns=2 -k {name} --jit-json=r.json") for name in ("flaky", "broken"))
    assert (flaky.status, flaky.document["status"], [*flaky.outcomes.values()]) == (0, 0, ["conforms"])
    assert (broken.status, broken.document["status"], [*broken.outcomes.values()]) == (1, 1, ["diverges"])
    assert "1 rerun" in flaky.totals and "2 rerun" in broken.totals


def test_under_pytest_forked_a_cell_compiles_although_its_module_has_run_xla(project):
    source = """
    import jax

    jax.jit(jax.numpy.sin)(1.0).block_until_ready()
    double = jc.case(jax=lambda x: x * 2, args=(jc.floats(4),), dtypes="float32", checks="values")
    """
    run = project({"test_it.py": HEAD + source}).run("pytest --forked --jit-timeout=60 --jit-json=r.json")
    assert (run.status, [*run.outcomes.values()]) == (0, ["conforms"])
