"""Cases in containers and under `parametrize` are collected, and one that would never run is an error."""

import re
from textwrap import dedent

import pytest

HEADER = """\
import functools, unittest
import numpy as np, pytest
import jitconform as jc
ONE = {"args": (jc.floats(2),), "checks": "values", "dtypes": "float32", "frameworks": "jax"}
def double(x): return x + x
def make(function=double, **options): return jc.case(jax=function, **ONE | options)
"""
HELPER = """
    import jitconform as jc

    ONE = {"args": (jc.floats(2),), "checks": "values", "dtypes": "float32", "frameworks": "jax"}
    imported = jc.case(jax=abs, **ONE)
    left_there = jc.case(jax=abs, **ONE)

    def offered():
        return {name: jc.case(jax=abs, **ONE) for name in "ab"}
"""
CONTAINERS = """
    named = make()
    listed = [make(), make(abs), make(lambda x: x), make(), named, 7, (make(abs), [make(abs)])]
    again = listed + [listed, make(abs)]
    again.append(again)
    keyed = {"a b": make(), "a::b": make(), 0: make(), ("up", np.dtype("int8"), 2): make(), object(): make()}
    built = {f.__name__: [make(f, seed=seed) for seed in (1, 2)] for f in (abs,)}
    params = [pytest.param(make(), id="marked", marks=pytest.mark.chosen)]
    deep = [[make()], functools.reduce(lambda nest, _: [nest], range(3000))]

    class Shared:
        inherited = (make(),)

    class TestA(Shared):
        alias = listed

        class TestInner:
            own = {"x": make()}

    class TestB(Shared):
        pass
"""
PARAMETRIZED = """
    @pytest.mark.parametrize("power", [2, 3])
    @jc.case(**ONE)
    @pytest.mark.parametrize("sign, shift", [(1, 0.5), pytest.param(-1, 0, id="down", marks=pytest.mark.chosen)])
    def stacked(xp, x, power, sign, shift):
        return sign * x**power + shift

    def scale(x, by=1):
        return x * by

    sets = [jc.floats(2), np.float32([1, 2]), 2, 2]
    native = pytest.mark.parametrize("by", sets)(make(scale, reference=lambda x, by: x * by))
    with_ids = make(scale, reference=lambda x, by: x)
    pytest.mark.parametrize(["by"], [(1,), (2,)], ids=["one\\n", "t::w[o]"])(with_ids)
    by_function = [pytest.mark.parametrize("by", [1], ids="by{}".format)(make(scale))]

    @pytest.mark.parametrize("x", [jc.floats(3)], ids=["three"])
    @jc.case(dtypes="float16", checks="gradients", wrt="x", frameworks="jax")
    def drawn(xp, x):
        return x * x

    @pytest.mark.parametrize("by", [5])
    class TestMarked:
        takes_it = make(lambda x, by: x * by)
        does_not = make()
"""
VARIANTS = {
    "stacked": ["1-0.5-2", "1-0.5-3", "down-2", "down-3"],
    "native": ["by0", "by1", "2_0", "2_1"],
    "with_ids": ["one\\n", "t::w[o]"],
    "by_function.scale": ["by1"],
    "TestMarked::takes_it": ["5"],
}
FINE = """
    import helper
    from helper import imported

    picked = helper.offered()["a"]
    portable = jc.case(**ONE)

    class Blocks:
        @portable
        def in_a_class(xp, x): return x

    def closed_over():
        @portable
        def inner(xp, x): return -x
        return portable(lambda xp, x: Blocks.in_a_class(xp, inner(xp, x)))

    outer = closed_over()
    partial = portable(functools.partial(portable(lambda xp, x: x)))
    numbers = (n for n in range(3))
    supply = (make() for _ in range(3))
    taken = next(supply)

    def test_builds_on_one():
        assert portable(lambda xp, x: x + 1)(None, 1) == 2
        with pytest.raises(jc.CaseError, match="do not fit the signature"):
            make(lambda x, missing: x)
        import late

    class TestOff:
        __test__ = False
        off = make()

    class TestDeselected:
        one = make()

    class More:
        block = portable(lambda xp, x: x)

    @jc.behaviour(frameworks=["jax"])
    def uses_a_block(backend):
        backend.native(More.block)
"""
NEVER = "this case would never run"
MISTAKES = {
    "jc.case(jax=abs, **ONE)": f"7: {NEVER}. Bind it",
    "make()": f"7: {NEVER}",
    "import helper\nhelper.offered()": f"8: {NEVER}",
    "jc.catalogue('logic')": f"7: {NEVER}",
    "jc.case(**ONE)\ndef f(xp, x): pass": f"7: {NEVER}",
    "@jc.case(**ONE)\ndef f(xp, x): pass\n@jc.case(**ONE)\ndef f(xp, x): pass": f"7: {NEVER}",
    "for f in (abs, double):\n    each = make(f)": f"8: {NEVER}",
    "cases = {jc.case(lambda xp, x: x, **ONE)}": f"7: {NEVER}",
    "cases = {'same': make() for _ in range(2)}": f"7: {NEVER}",
    "cases = (make(f) for f in [abs])": "7: the cases of this generator would never run",
    "class Cases:\n    pass\n    one = make()": f"9: {NEVER}",
    "p = jc.case()\nclass C:\n    a = p(id)\n    b = p(id)\nf = p(lambda xp: C.a(xp))": f"10: {NEVER}",
    "class TestCases(unittest.TestCase):\n    one = jc.case(lambda xp: 0)": f"8: {NEVER}",
    "f = pytest.mark.parametrize('n', [])(make(lambda x, n: x))": f"7: f: {NEVER}: parametrize has no value for n",
    "@jc.case(**ONE)\ndef f(xp, x, n): pass": "7: f: the arguments do not fit the signature (xp, x, n)",
    "f = pytest.mark.parametrize('m', [1])(make(lambda x, n: x))": "7: f: the arguments do not fit the signature",
    "f = pytest.mark.parametrize('n', [1])(make(lambda x, n: x, kwargs={'n': 2}))": "7: f: 'n' is given both",
    "f = pytest.mark.parametrize('n, m', [1])(make())": "7: f: set 0 of parametrize does not have one value",
    "f = pytest.mark.parametrize('n', [1], ids=['a', 'b'])(make())": "7: f: parametrize needs one id for each set",
    "f = pytest.mark.parametrize('n', [1], indirect=True)(make())": "7: f: a case takes no fixtures",
    "f = pytest.mark.parametrize('n, n', [(1, 2)])(make())": "7: f: 'n' is parametrized twice",
    "f = pytest.mark.parametrize('n', [1])(jc.catalogue('logic'))": "7: f: the catalogue's ops have their own inputs",
}
IN_TESTS = """
    @pytest.fixture
    def made():
        return make()

    def test_makes():
        jc.case(jax=abs, **ONE)

    def test_is_given(made):
        pass

    def test_fails_first(made):
        assert 1 == 2

    def test_innocent():
        pass

    @jc.behaviour(frameworks=["jax"])
    def behaves(backend):
        jc.case(lambda xp, x: x, **ONE)
"""
WRONG = """
    class TestOne:
        cases = {"off by": pytest.mark.parametrize("n", [0, 1])(make(lambda x, n: x + n, reference=lambda x, n: x))}

    class TestTwo:
        cases = {"off by": pytest.mark.parametrize("n", [1])(make(lambda x, n: x))}
"""
TOUCHY = """
    def refuse(*_):
        raise SystemExit("the user's code ran")

    class Lazy(list):
        __iter__ = __len__ = __getitem__ = __eq__ = __repr__ = refuse

    class Table(dict):
        __iter__ = items = values = keys = refuse

    class Proxy:
        __class__ = property(refuse)

    data = [Lazy([Proxy()]), Table(a=[(n, str(n)) for n in range(100_000)])]
    cases = [Lazy([Table(a=make(), b=Proxy())])]
"""
MARKS = "[pytest]\nmarkers = chosen"


def module(text):
    return HEADER + dedent(text).lstrip("\n")


def collected(run):
    names = [line.partition("::")[2] for line in run.output.splitlines() if line.startswith("test_it.py::")]
    return [name.removesuffix("[values-jax-cpu-float32]") for name in names]


def test_each_case_in_a_container_has_one_id_and_can_be_selected(project):
    made = project({"test_it.py": module(CONTAINERS), "pytest.ini": MARKS})
    assert collected(made.run("pytest --collect-only -q")) == [
        "named",
        *("listed.double_0", "listed.abs", "listed.2", "listed.double_1", "listed.6.abs", "listed.6.1.abs"),
        "again.abs",
        *("keyed.a_b_0", "keyed.a_b_1", "keyed.0", "keyed.up-int8-2", "keyed.4"),
        *("built.abs.abs_0", "built.abs.abs_1", "params.marked", "deep.0.double"),
        *("TestA::inherited.double", "TestA::TestInner::own.x", "TestB::inherited.double"),
    ]
    chosen = made.run("pytest --collect-only -q test_it.py::keyed.0 test_it.py::built.abs.abs_1 -k 'not built.'")
    assert collected(chosen) == ["keyed.0"]
    assert collected(made.run("pytest --collect-only -q -m chosen")) == ["params.marked"]


def test_looking_for_cases_runs_none_of_the_users_code(project):
    assert collected(project({"test_it.py": module(TOUCHY)}).run("pytest --collect-only -q")) == ["cases.0.0.a"]


def test_each_set_of_parameters_has_its_cells(project):
    made = project({"test_it.py": module(PARAMETRIZED), "pytest.ini": MARKS})
    run = made.run("pytest -n1 --jit-json=r.json")
    expected = [f"{name}[values-jax-cpu-float32-{each}]" for name, variants in VARIANTS.items() for each in variants]
    expected += ["drawn[gradients-jax-cpu-float16-three-reverse]", "TestMarked::does_not[values-jax-cpu-float32]"]
    wrong = "with_ids[values-jax-cpu-float32-t::w[o]]"
    assert run.outcomes == dict.fromkeys(expected, "conforms") | {wrong: "diverges"}
    assert run.results["stacked[values-jax-cpu-float32-down-2]"]["variant"] == "down-2"
    assert collected(made.run("pytest --collect-only -q --lf")) == [wrong]
    assert collected(made.run("pytest --collect-only -q -m chosen")) == expected[2:4]


def test_a_failure_among_many_can_be_rerun_and_explained(project):
    made, wrong = project({"test_it.py": module(WRONG)}), "TestOne::cases.off_by[values-jax-cpu-float32-1]"
    run = made.run("pytest --jit-json=r.json")
    assert run.totals == "1 failed, 2 passed"
    again = made.run(re.search("rerun: (.*)", run.output)[1] + " --jit-json=r.json")
    assert again.outcomes == {wrong: "diverges"}
    assert made.run(f"jitconform explain '{run.results[wrong]['id']}' --seconds=1 --absltest").status == 0


def test_a_case_that_would_never_run_is_an_error_at_its_line(project):
    files = {f"test_{n}.py": module(source) for n, source in enumerate(MISTAKES)}
    alone = "import jitconform as jc\ncases = (jc.case(jax=f) for f in [abs])"
    run = project(files | {"helper.py": HELPER, "a/test_alone.py": alone}).run("pytest -rN")
    for n, message in enumerate(MISTAKES.values()):
        assert run.says_only(f"test_{n}.py:{message}")
    assert run.output.count("would never run") == sum("would never" in text for text in MISTAKES.values()) + 1
    assert run.says_only("a/test_alone.py:2: the cases of this generator")
    assert "(made at test_1.py:6)" in run.output


def test_a_case_made_in_a_test_or_a_fixture_fails_that_test(project):
    run = project({"test_it.py": module(IN_TESTS)}, frameworks=False).run("pytest --jit-json=r.json")
    assert (run.totals, run.outcomes) == ("3 failed, 1 passed, 1 error", {"behaves[jax-cpu]": "error"})
    assert set(re.findall(rf"test_it.py:(\d+): {NEVER}", run.output)) == {"6", "12", "25"}
    assert "assert 1 == 2" in run.output


def test_building_blocks_helper_modules_and_deselected_cases_are_no_error(project):
    made = project({"test_it.py": module(FINE), "helper.py": HELPER, "late.py": HELPER})
    assert collected(made.run("pytest --collect-only -q")) == [
        *("imported", "picked", "outer", "partial", "taken", "test_builds_on_one"),
        *("TestDeselected::one", "uses_a_block[jax-cpu]"),
    ]
    assert made.run("pytest test_it.py::test_builds_on_one").totals == "1 passed"


@pytest.mark.parametrize(("function", "status"), [("lambda x: x", 0), ("lambda x, missing: x", 1)])
def test_a_plain_script_may_drop_a_case_and_hears_at_once_of_a_wrong_signature(project, function, status):
    made = project({"script.py": f"import jitconform as jc\njc.case(jax={function}, args=(1,))"})
    assert made.run("python script.py").status == status
