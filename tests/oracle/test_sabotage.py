"""A seeded sample of `ci/score --only sabotage`: for each way in, one spoiled result and one other way to go wrong."""

import random

import pytest
from scoring import sabotage

_RNG = random.Random(0)
SAMPLE = [
    _RNG.choice([t for t in sabotage.TRIALS if t.way == way and (t.sabotage in sabotage.SPOILS) == is_spoiled])
    for way in sabotage.WAYS
    for is_spoiled in (True, False)
]


@pytest.mark.parametrize(
    "trial",
    [*SAMPLE, *sabotage.twins(SAMPLE[::2])],
    ids=lambda t: "-".join([t.way, t.framework, t.program, t.sabotage or "honest"]),
)
def test_only_an_honest_run_is_green(trial):
    ending = sabotage.run(trial)
    assert ending.is_as_due(trial), ending.output
