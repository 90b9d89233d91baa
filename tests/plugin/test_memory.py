"""Memory: the limit on one item, replacing a worker that has grown, and the number of xdist workers."""

import re

import pytest

from jitconform.model import memory

WEARS = """
    import mmap, os, signal, sys, time
    import pytest
    import jitconform as jc

    behaviour = jc.behaviour(frameworks=["jax"])
    kept = []

    @pytest.fixture(autouse=True, scope="module")
    def shared():
        yield
        with open("torn down", "a") as file:
            print(os.getpid(), file=file)

    @pytest.fixture(autouse=True)
    def says_its_process(backend):
        backend.observe(str(os.getpid()))

    @behaviour
    def first(backend):
        kept.append(b"x" * 150_000_000)

    @behaviour
    def leaks(backend):
        kept.append(b"x" * 150_000_000)

    @behaviour
    def after_the_leak(backend):
        pass

    @behaviour
    def is_killed_afterwards(backend):
        with open("victim", "w") as file:
            file.write(str(os.getpid()))

    def test_kills_the_idle_worker():
        os.kill(victim := int(open("victim").read()), signal.SIGKILL)
        os.waitid(os.P_PID, victim, os.WEXITED | os.WNOWAIT)

    @behaviour
    def runs_away(backend):
        sys.stdout.write("chatter " * 400_000)
        kept.append(b"x" * 400_000_000)
        time.sleep(300)

    @behaviour
    def last(backend):
        pass
"""
CONFTEST = """
    import os, signal
    from jitconform.model import memory

    memory.MOST_GROWTH = 100_000_000

    def killed_the_first_time(name):
        if not os.path.exists("started"):
            os.mkdir("started")
            signal.raise_signal(signal.SIGKILL)

    backends.prepare = killed_the_first_time
"""
SIZED = """
    import pytest
    from jitconform.model import memory

    memory.available = lambda: 3.5 * memory.PER_XDIST_WORKER

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_auto_num_workers():
        return 16

    def pytest_configure(config):
        pytest.exit(f"{config.option.numprocesses} workers")
"""


@pytest.fixture(scope="module")
def worn(project):
    made = project({"test_it.py": WEARS, "conftest.py": CONFTEST}, frameworks=False)
    run = made.run("pytest --jit-memory=0.3 --jit-json=r.json")
    return made, run, {result["case"]: result for result in run.results.values()}


def test_an_item_past_the_memory_limit_is_stopped_and_no_other_suffers(worn):
    """Nor does one whose worker was killed as it started, or while it was idle."""
    _, run, results = worn
    assert {case for case, result in results.items() if result["outcome"] != "conforms"} == {"runs_away"}
    assert (results["runs_away"]["outcome"], results["runs_away"]["error"]) == ("crashed", "memory limit")
    assert "rerun: pytest 'test_it.py::runs_away[jax-cpu]' --jit-memory=0.3\n" in run.output


def test_a_worker_that_has_grown_is_replaced_in_good_order(worn):
    made, _, results = worn
    first, leaks, after = (results[case]["observed"] for case in ("first", "leaks", "after_the_leak"))
    assert first == leaks != after == results["is_killed_afterwards"]["observed"]
    assert first in (made.folder / "torn down").read_text().split()


def test_only_the_end_of_a_flood_of_output_is_kept(worn):
    _, run, _ = worn
    assert "[2,200,000 earlier bytes are left out]" in run.output


def files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(("maps", "is_short"), [(50, False), (51, True)])
def test_a_worker_may_use_half_of_the_maps(tmp_path, maps, is_short):
    root = files(tmp_path, {"proc/sys/vm/max_map_count": "100\n", "proc/7/maps": "a map\n" * maps})
    assert memory.is_short_of_maps(7, root) is is_short


@pytest.mark.parametrize(
    "contents",
    [
        {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "1000\n"},
        {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "max", "sys/fs/cgroup/a/memory.max": "1000"},
        {"proc/self/cgroup": "5:cpu:/\n4:memory:/a\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n"},
    ],
)
def test_a_containers_limit_counts(tmp_path, contents):
    assert memory.available(tmp_path) > 1000
    assert memory.available(files(tmp_path, contents)) == 1000


@pytest.mark.parametrize(
    ("command", "workers"), [("pytest ours", "3"), ("jitconform run", "3"), ("pytest theirs", "16")]
)
def test_auto_starts_the_workers_that_memory_holds_and_leaves_other_projects_alone(project, command, workers):
    made = project({"sized.py": SIZED, "ours/a/test_it.py": "import jitconform", "theirs/test_it.py": "import os"})
    run = made.run(f"python -m {command} -n auto -p sized")
    assert re.findall(r"(\S+) workers", run.output) == [workers]
