"""What people expect of pytest still holds for cells and behaviours, though they run in another process."""

import re
from xml.etree import ElementTree

import pytest

MIXED = """
    import gc, os, warnings
    import pytest
    from absl.testing import absltest, parameterized
    import jitconform as jc

    behaviour = jc.behaviour(frameworks=["jax"])
    ONE = {"args": (jc.floats(2),), "checks": ["values"], "dtypes": ["float32"], "frameworks": ["jax"]}

    def test_ordinary_before(shared):
        pass

    @jc.case(**ONE)
    def doubles(xp, x):
        return x + x

    @pytest.mark.skip(reason="above")
    @jc.case(**ONE)
    def skipped_above(xp, x):
        raise RuntimeError

    @jc.case(**ONE)
    @pytest.mark.skipif(True, reason="below")
    def skipped_below(xp, x):
        raise RuntimeError

    @pytest.mark.skipif(False, reason="never")
    @pytest.mark.chosen
    @jc.case(**ONE)
    def marked_above(xp, x):
        return -x

    @jc.case(**ONE)
    @pytest.mark.chosen
    def marked_below(xp, x):
        return -x

    wrong = jc.case(jax=lambda x: x + 1, reference=lambda x: x, **ONE)
    excused = pytest.mark.xfail(reason="planted")(jc.case(jax=lambda x: x + 1, reference=lambda x: x, **ONE))

    @jc.case(**ONE)
    def mistyped(xp, x):
        return xp.no_such_op(x)

    @pytest.mark.parametrize("n", [1, 2])
    @behaviour
    def counts(backend, n, shared, tmp_path):
        print("printed by Python")
        os.write(2, b"written natively\\n")
        assert [n] == [1]

    def test_ordinary_between():
        assert gc.isenabled() and gc.get_freeze_count() < 10_000

    @behaviour
    @pytest.mark.chosen
    def captures(backend, capfd, shared):
        os.write(1, b"mine")
        assert capfd.readouterr().out == "mine"
        warnings.warn("from the worker")
        backend.observe("seen")
        backend.differs("by a rule")

    @behaviour
    def lacks_it(backend):
        backend.undefined("no such notion")

    @behaviour
    def needs_a_broken_fixture(backend, broken):
        pass

    @behaviour
    def stops_to_debug(backend):
        breakpoint()

    @behaviour
    class Absl(parameterized.TestCase):
        @parameterized.named_parameters(("even", 2), ("odd", 3))
        def test_parity(self, n):
            self.create_tempfile()
            self.assertEqual(n % 2, 0)

        def test_parts(self):
            for n in (0, 1, 0):
                with self.subTest(n=n):
                    self.assertEqual(n, 0)

        @absltest.skip("by unittest")
        def test_skipped(self):
            raise RuntimeError
"""
CONFTEST = """
    import os, pytest

    def pytest_configure(config):
        config.addinivalue_line("markers", "chosen: a custom mark")

    def log(event):
        with open("events", "a") as file:
            print(os.getpid(), event, file=file)

    @pytest.fixture(scope="module")
    def shared():
        log("up")
        yield
        log("down")

    @pytest.fixture
    def broken():
        raise OSError("planted")
"""
OUTCOMES = {
    "doubles[values-jax-cpu-float32]": "conforms",
    "skipped_above[values-jax-cpu-float32]": "skipped",
    "skipped_below[values-jax-cpu-float32]": "skipped",
    "marked_above[values-jax-cpu-float32]": "conforms",
    "marked_below[values-jax-cpu-float32]": "conforms",
    "wrong[values-jax-cpu-float32]": "diverges",
    "excused[values-jax-cpu-float32]": "diverges",
    "mistyped[values-jax-cpu-float32]": "error",
    "counts[jax-cpu-1]": "conforms",
    "counts[jax-cpu-2]": "diverges",
    "captures[jax-cpu]": "differs",
    "lacks_it[jax-cpu]": "undefined",
    "needs_a_broken_fixture[jax-cpu]": "error",
    "stops_to_debug[jax-cpu]": "error",
    "Absl::test_parity_even": "conforms",
    "Absl::test_parity_odd": "diverges",
    "Absl::test_parts": "diverges",
    "Absl::test_skipped": "skipped",
}
FILES = {"test_mixed.py": MIXED, "conftest.py": CONFTEST}


@pytest.fixture(scope="module", params=["", "-n2 --import-mode=importlib"])
def whole(request, project):
    made = project(FILES)
    return made, made.run(f"pytest {request.param} --strict-markers -ra --junitxml=junit.xml --jit-json=r.json")


@pytest.fixture(scope="module")
def mixed(project):
    return project(FILES)


def collected(run):
    return [line.partition("::")[2] for line in run.output.splitlines() if line.startswith("test_mixed.py::")]


def test_every_item_has_its_outcome(whole):
    _, run = whole
    assert run.outcomes == OUTCOMES
    assert run.status == 1


def test_junit_agrees(whole):
    made, _ = whole
    cases = ElementTree.parse(made.folder / "junit.xml").iter("testcase")
    verdicts = {case.get("name").partition("[")[0]: [part.tag for part in case] for case in cases}
    assert verdicts["doubles"] == verdicts["lacks_it"] == verdicts["test_ordinary_between"] == []
    assert verdicts["wrong"] == verdicts["test_parity_odd"] == ["failure"]
    assert verdicts["excused"] == verdicts["skipped_below"] == ["skipped"]
    assert verdicts["needs_a_broken_fixture"] == ["error"]


def test_assertions_output_and_warnings_come_back(whole):
    _, run = whole
    assert "assert [2] == [1]" in run.output
    assert run.output.count("\nprinted by Python\n") == run.output.count("\nwritten natively\n") == 1
    assert re.search(r"test_mixed.py:\d+: UserWarning: from the worker", run.output)


def test_a_fault_of_the_case_is_an_error(whole):
    _, run = whole
    assert "ERROR test_mixed.py::mistyped[" in run.output
    assert "breakpoint() needs --pdb" in run.results["stops_to_debug[jax-cpu]"]["message"]


def test_a_behaviour_records_what_it_saw(whole):
    _, run = whole
    result = run.results["captures[jax-cpu]"]
    assert (result["observed"], result["message"], result["check"]) == ("seen", "by a rule", "behaviour")
    assert run.results["counts[jax-cpu-2]"]["variant"] == "2"


def test_the_summary_lists_what_fails_the_run_and_not_what_a_mark_excuses(whole):
    _, run = whole
    causes = run.output.partition("Not in the ledger")[2]
    assert "wrong" in causes and "diverges (inaccurate)" in causes
    assert "excused" not in causes


def test_each_process_sets_a_module_fixture_up_once_and_tears_it_down(whole):
    made, _ = whole
    events = [line.split() for line in (made.folder / "events").read_text().splitlines()]
    processes = {pid for pid, _ in events}
    assert len(processes) >= 2
    assert all([event for each, event in events if each == pid] == ["up", "down"] for pid in processes)


@pytest.mark.parametrize(
    ("selection", "names"),
    [
        ("-k 'doubles and float32'", ["doubles[values-jax-cpu-float32]"]),
        ("-m chosen", [name for name in OUTCOMES if name.startswith(("marked", "captures"))]),
        (
            "test_mixed.py::counts test_mixed.py::doubles 'test_mixed.py::wrong[values-jax-cpu-float32]'",
            [
                "counts[jax-cpu-1]",
                "counts[jax-cpu-2]",
                "doubles[values-jax-cpu-float32]",
                "wrong[values-jax-cpu-float32]",
            ],
        ),
    ],
)
def test_selection(mixed, selection, names):
    assert collected(mixed.run(f"pytest --collect-only -q {selection}")) == names


def test_x_leaves_the_rest_not_run_and_lf_reruns_the_failure(project):
    made = project(FILES)
    stopped = made.run("pytest -x -k 'doubles or wrong or counts' --jit-json=r.json")
    assert stopped.outcomes == {
        "doubles[values-jax-cpu-float32]": "conforms",
        "wrong[values-jax-cpu-float32]": "diverges",
        "counts[jax-cpu-1]": "not-run",
        "counts[jax-cpu-2]": "not-run",
    }
    assert made.run("pytest --lf --jit-json=r.json").outcomes == {"wrong[values-jax-cpu-float32]": "diverges"}


def test_s_shows_the_output_of_a_passing_item(mixed):
    run = mixed.run("pytest -s 'test_mixed.py::counts[jax-cpu-1]'")
    assert run.output.count("printed by Python") == run.output.count("written natively") == 1
    assert run.totals == "1 passed"


def test_pdb_stops_inside_a_case_and_after_a_failure(project):
    source = """
        import jitconform as jc

        def wrong(x):
            answer = 6 * 7
            breakpoint()
            return x + 1

        port = jc.case(jax=wrong, reference=lambda x: x, args=(jc.floats(2),), checks=["values"], dtypes=["float32"])
    """
    typed = "p answer * 100\n" + "import sys; sys.breakpointhook = lambda: None\nc\n" + "p self.result.outcome\nc\n"
    run = project({"test_it.py": source}).run("pytest --pdb --jit-json=r.json", typed)
    assert "4200" in run.output
    assert "(Pdb) 'diverges'" in run.output
    assert run.outcomes == {"port[values-jax-cpu-float32]": "diverges"}


def test_ordinary_fixtures_end_before_a_cell_in_another_file(project):
    ordinary = "def test_ordinary(shared): pass"
    between = """
        import jitconform as jc

        def test_ordinary(shared):
            pass

        @jc.behaviour(frameworks=["jax"])
        def last_in_its_file(backend):
            pass
    """
    made = project({"conftest.py": CONFTEST, "test_a.py": between, "test_b.py": ordinary})
    assert made.run("pytest").totals == "3 passed"
    assert (made.folder / "events").read_text().split()[1::2] == ["up", "down", "up", "down"]
