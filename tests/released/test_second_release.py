"""The program, the cases and the results file of commit dae1b96 work as they did."""

from test_released_files import load, lost

PROJECT = "second_project"
VERDICT = [
    "id",
    "outcome",
    "xfail",
    "error",
    "phase",
    "blame",
    "caveats",
    "disallowed",
    "borrowed",
    "caller",
    "input_digest",
]


def test_the_program(python):
    assert "reached the end" in python("program.py")


def test_the_cases_and_calls_end_as_before(python, jitconform):
    python("-m pytest --jit-intercept --jit-depth=smoke --jit-ledger=none --jit-json=now.json", status=1)
    now, before = ([[r[f] for f in VERDICT] for r in load(name)["results"]] for name in ("now.json", "results.json"))
    # As the changelog says, a function that is off its reference is no longer blamed on the framework.
    assert now == [["port" if value == "op" else value for value in result] for result in before]
    jitconform("diff results.json now.json")


def test_every_value_survives_being_read_and_written(jitconform):
    jitconform("merge results.json -o again.json", status=1)
    before = load("results.json")
    assert (
        lost(before | {"environment": before["environment"] | {"shard": None}}, load("again.json")) == []
        and before["errors"]
    )
    for field in ("caveats", "disallowed", "borrowed", "blockers", "first_difference", "speed", "caller", "weaker"):
        assert any(result[field] for result in before["results"]), field


def test_every_reader_opens_it(jitconform):
    assert "ported" in jitconform("report results.json --markdown") and "coarse" in jitconform("compare results.json")
    assert "blocked" in jitconform("ledger results.json")
    jitconform("report results.json")
