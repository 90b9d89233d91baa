"""Joining the shards of a run, and refusing what would not add up to that run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from jitconform.model.errors import InputError
from jitconform.model.policy import has_evidence
from jitconform.model.shard import Shard
from jitconform.reports.environment import Environment
from jitconform.reports.groups import grouped
from jitconform.reports.results_file import ErrorKind, RunRecord

_MAY_DIFFER = ("cpu", "shard")
"""A CI service hands out whichever processors it has."""


def difference(one: Environment, other: Environment) -> str | None:
    """Say why two environments' results cannot share a file, as in `jax (0.10.2 and 0.12.1)`. None if they can."""
    left, right = one.facts(), other.facts()
    names = [name for name in left | right if name not in _MAY_DIFFER and left.get(name) != right.get(name)]
    found = [f"{name} ({left.get(name, 'none')} and {right.get(name, 'none')})" for name in names]
    if entries := sorted({entry.name for entry in set(one.ledger) ^ set(other.ledger)}):
        found.append(f"the ledger ({entries[0]}{' and more' * (len(entries) > 1)})")
    return ", ".join(found) or None


def merged(parts: Sequence[tuple[str, RunRecord]]) -> RunRecord:
    """Join the shards, each given with its file's name. Raise `InputError` unless they make up one whole run."""
    shards = _by_shard(parts)
    first_name, first = parts[0]
    for name, part in parts:
        if found := difference(first.environment, part.environment):
            raise InputError(f"{first_name} and {name} are from different environments: {found}")

    # Calls of `check` go with their tests, and are not sharded. Those in a shared fixture may be in every shard.
    calls = grouped((r for _, part in parts for r in part.results if r.caller), lambda result: result.id)
    results = tuple(result for _, part in parts for result in part.results if not result.caller)
    if not results and not calls:
        raise InputError("the shards hold no results")
    for (repeated, _), count in Counter((result.id, result.nodeid) for result in results).items():
        if count > 1:
            raise InputError(f"{repeated} is in more than one shard: they did not select the same cells")
    ids = [result.id or "" for result in results]
    for shard, (name, part) in shards.items():
        if sorted(ids[at] for at in shard.share_of(ids)) != sorted(r.id or "" for r in part.results if not r.caller):
            raise InputError(f"{name} does not hold the cells of shard {shard}: the shards did not select the same")

    processors = "; ".join(sorted({part.environment.cpu for _, part in parts if part.environment.cpu}))
    results += tuple(max(alike, key=lambda result: result.fails_the_run) for alike in calls.values())
    # With more shards than cells, some are empty, and that is no fault of the whole.
    runs = [part for _, part in parts if all(error.kind is not ErrorKind.NO_CELLS for error in part.errors)]
    runs = runs if has_evidence(results) else [part for _, part in parts]
    statuses = [run.status for run in runs if run.status is not None]
    errors = tuple(dict.fromkeys(error for run in runs for error in run.errors))
    environment = replace(first.environment, cpu=processors or None, shard=None)
    repeated_calls, model = sum(part.repeated_calls for _, part in parts), first.model
    if model:  # Each shard counts the other shards' cells as left out.
        ran = {(result.nodeid or "").rpartition("::")[2] for result in results}
        model = replace(model, unselected=tuple(name for name in model.unselected if name not in ran))
    return RunRecord(environment, results, max(statuses, default=None), errors, repeated_calls, model)


def _by_shard(parts: Sequence[tuple[str, RunRecord]]) -> dict[Shard, tuple[str, RunRecord]]:
    shards: dict[Shard, tuple[str, RunRecord]] = {}
    for name, part in parts:
        shard = part.environment.shard
        if shard is None or not 1 <= shard.number <= shard.count:
            raise InputError(f"{name} is not a shard; --jit-shard=K/N makes one")
        if shard in shards:
            raise InputError(f"shard {shard} is repeated: {shards[shard][0]} and {name}")
        first = next(iter(shards), shard)
        if shard.count != first.count:
            raise InputError(f"{shards[first][0]} is shard {first}, but {name} is {shard}")
        shards[shard] = name, part
    if absent := first.count - len(shards):
        every = (Shard(number, first.count) for number in range(1, first.count + 1))
        named = ", ".join(map(str, islice((shard for shard in every if shard not in shards), 5)))
        raise InputError(f"missing shard{'s' * (absent > 1)} {named}{f' and {absent - 5:,} more' * (absent > 5)}")
    return shards
