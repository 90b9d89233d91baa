"""`--jit-shard` splits a run, and `jitconform merge` joins it or says why not."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from jitconform import cli
from jitconform.model.result import Outcome, Result
from jitconform.model.shard import Shard
from jitconform.reports import results_file
from jitconform.reports.environment import Environment, KnownFault
from jitconform.reports.results_file import ErrorKind, RunError, RunRecord

IDS = [f"ops::op{n}[values-{framework}]" for n in range(200) for framework in ("jax", "tf")]
SUITE = """
    import pytest
    import jitconform as jc

    @pytest.mark.skip
    @pytest.mark.parametrize("n", range(5))
    @pytest.mark.parametrize("word", ["taken", "left"])
    @jc.behaviour(frameworks=["jax"])
    def ours(backend, word, n):
        pass

    @pytest.mark.parametrize("n", range(4))
    def test_taken(n):
        print(f"ordinary {n}")
"""


def share(shard, ids):
    return [ids[at] for at in shard.share_of(ids)]


@pytest.mark.parametrize("count", [1, 2, 7, 401])
def test_shards_are_even_complete_and_apart_in_any_order(count):
    shards = [Shard(number + 1, count) for number in range(count)]
    parts = [share(shard, random.Random(shard.number).sample(IDS, len(IDS))) for shard in shards]
    assert sorted(each for part in parts for each in part) == sorted(IDS)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_a_shard_does_not_get_one_framework_alone():
    assert min(Counter(each.endswith("tf]") for each in share(Shard(1, 2), IDS)).values()) in range(80, 101)


@pytest.mark.parametrize("text", ["0/2", "3/2", "1/0", "1", "1/2/3", "-1/2", "a/b", "", f"1/{'9' * 5000}"], ids=len)
def test_a_malformed_shard(text):
    with pytest.raises(ValueError, match="a shard is K/N"):
        Shard.parse(text)


def test_a_sharded_run_merges_into_the_whole(project, monkeypatch):
    made = project({"test_it.py": SUITE})
    runs = [made.run(f"pytest -s -k taken --jit-shard={k}/2 --jit-json={k}.json") for k in (1, 2)]
    assert [run.totals for run in runs] == ["2 passed, 3 skipped, 9 deselected", "2 passed, 2 skipped, 10 deselected"]
    assert all(sum(f"ordinary {n}" in run.output for run in runs) == 1 for n in range(4))
    monkeypatch.chdir(made.folder)
    assert cli.main(["merge", "2.json", "1.json", "-o", "out/whole.json"]) == 0
    whole = results_file.read(made.folder / "out/whole.json")
    assert [result.variant for result in whole.results] == [f"taken-{n}" for n in range(5)]
    assert whole.environment.shard is None


def part(number, count=3, ids=IDS, outcome=Outcome.CONFORMS, known=(), **differences):
    shard = Shard(number, count)
    environment = replace(Environment({"jax": "0.10.2"}, cpu="one", shard=shard), **differences)
    return RunRecord(environment, tuple(Result(outcome, id=each, known=known) for each in share(shard, ids)))


@pytest.fixture
def merge(tmp_path, monkeypatch, capsys):
    def run(*parts, output="whole.json"):
        names = [f"{letter}.json" for letter, _ in zip("abcd", parts, strict=False)]
        for name, record in zip(names, parts, strict=True):
            results_file.write(tmp_path / name, record)
        return cli.main(["merge", *names, "--output", output]), "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([part(1), part(3)], "missing shard 2/3"),
        ([part(2, 10**9)], "missing shards 1/1000000000, 3/1000000000, "),
        ([part(1), part(2), part(3), part(2)], "shard 2/3 is repeated: b.json and d.json"),
        ([part(1, 2), part(2)], "a.json is shard 1/2, but b.json is 2/3"),
        ([part(1, shard=None)], "a.json is not a shard"),
        ([part(1), part(2), part(3, versions={"jax": "0.12.1"})], "different environments: jax (0.10.2 and 0.12.1)"),
        ([part(1), part(2), part(3, seed=4)], "seed (0 and 4)"),
        ([part(1), part(2), part(3, flags={"XLA_FLAGS": "--x"})], "XLA_FLAGS (none and --x)"),
        ([part(1), part(2), part(3, ledger=(KnownFault("ours", "Why."),))], "the ledger (ours)"),
        ([part(1), part(2), part(3, ids=IDS[:100])], "did not select the same"),
        ([part(1), part(2), part(3, ids=[])], "does not hold the cells of shard"),
        ([part(1, 1, ids=[])], "hold no results"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_merge_refuses(merge, tmp_path, parts, message):
    status, said = merge(*parts)
    assert message in said
    assert (status, len(said.splitlines()), (tmp_path / "whole.json").exists()) == (2, 1, False)


def test_merge_does_not_write_over_a_shard(merge, tmp_path):
    assert merge(part(1, 1), output="./a.json")[0] == 2
    assert results_file.read(tmp_path / "a.json").environment.shard == Shard(1, 1)


def test_the_whole_has_the_status_and_errors_of_its_shards(merge, tmp_path):
    broken = RunError(ErrorKind.COLLECTION, "No module named 'gone'", "test_two.py")
    status, said = merge(replace(part(1, 2), status=0), replace(part(2, 2), status=1, errors=(broken,)))
    assert status == 1 and "b.json: test_two.py could not be collected: No module named 'gone'" in said
    whole = results_file.read(tmp_path / "whole.json")
    assert (whole.status, whole.errors) == (1, (broken,))


def test_a_shard_that_was_dealt_no_cell_fails_nothing(merge):
    first, second = (replace(part(number, 2, IDS[:1]), status=0) for number in (1, 2))
    assert merge(first, replace(second, status=5, errors=(RunError(ErrorKind.NO_CELLS, "None."),)))[0] == 0


def test_shards_may_run_on_different_processors(merge, tmp_path):
    assert merge(part(1, 2), part(2, 2, cpu="two")) == (0, "whole.json: 400 results, 400 conforms\n")
    assert results_file.read(tmp_path / "whole.json").environment.cpu == "one; two"


@pytest.mark.parametrize(
    ("outcome", "known", "status"), [("diverges", (), 1), ("not-run", (), 1), ("diverges", ("entry",), 0)]
)
def test_the_status_is_that_of_the_whole_run(merge, tmp_path, outcome, known, status):
    assert merge(part(1, 2), part(2, 2, outcome=Outcome(outcome), known=known))[0] == status
    assert len(results_file.read(tmp_path / "whole.json").results) == len(IDS)
