"""Workers on other machines, played by socket servers on loopback that each have a folder of their own."""

import pytest

SERVER = """
    import execnet.script.socketserver as server
    from execnet.gateway_base import get_execmodel

    server.execmodel = get_execmodel("main_thread_only")
    listening = server.bind_and_listen(("127.0.0.1", 0), server.execmodel)
    print(listening.getsockname()[1], flush=True)
    server.startserver(listening)
"""
SUITE = """
    import os, resource
    import pytest
    import jitconform as jc

    @pytest.mark.parametrize("n", range(4))
    @jc.behaviour(frameworks=["jax"])
    def runs(backend, n):
        backend.observe(os.environ["MACHINE"])

    @jc.behaviour(frameworks=["jax"])
    def aborts(backend):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
"""
LEDGER = '[[fault]]\nname = "ours"\ncells = ["aborts[*]"]\nreason = "Planted."\noutcome = "crashed"\nerror = "SIGABRT"'


@pytest.fixture
def serve():
    """Starts a server in a project, and returns the option that makes it a worker there."""
    started = []

    def start(machine, **variables):
        machine.write("server.py", SERVER)
        started.append(machine.start("python server.py", **variables))
        return f"--tx socket=127.0.0.1:{int(started[-1].stdout.readline())}//chdir=."

    yield start
    for server in started:
        server.kill()
        server.communicate()


def test_the_ledger_and_the_results_are_the_controllers_alone(project, serve):
    machines = {name: project({"test_it.py": SUITE}, frameworks=False) for name in "ab"}
    workers = " ".join(serve(machine, MACHINE=name, JAX_PLATFORMS="cpu") for name, machine in machines.items())
    controller = project({"known.toml": LEDGER})
    run = controller.run(f"pytest --dist=worksteal {workers} --jit-ledger=known.toml --jit-json=out/../r.json")
    assert run.totals.startswith("4 passed, 1 xfailed")
    assert {result["observed"] for result in run.results.values()} == {"a", "b", None}
    assert run.document["environment"]["flags"]["JAX_PLATFORMS"] == "cpu"
    assert not any((machine.folder / "out").exists() for machine in machines.values())


def test_each_worker_runs_the_built_in_suites_from_its_own_install(project, serve):
    # The package beside the server stands in for the built-in suites.
    skipped = "import pytest, jitconform as jc\n@pytest.mark.skip\n@jc.behaviour\ndef theirs(backend): pass"
    machine = project({"jitconform_suites/__init__.py": "", "jitconform_suites/test_ops.py": skipped})
    run = project({}).run(f"jitconform run ops -d {serve(machine)} --jit-framework=jax --jit-json=r.json")
    assert [(r["id"], r["outcome"]) for r in run.document["results"]] == [("ops::theirs[jax-cpu]", "skipped")]


def test_workers_that_differ_are_refused(project, serve):
    workers = [serve(project({"test_it.py": SUITE}), JAX_ENABLE_X64=setting) for setting in "01"]
    run = project({}).run(f"pytest -d {' '.join(workers)}")
    assert run.says_only("differ in JAX_ENABLE_X64")
    assert run.status == pytest.ExitCode.USAGE_ERROR
