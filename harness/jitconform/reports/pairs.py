"""Each cell of TensorFlow's with its counterpart in JAX."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from jitconform.model.result import Outcome, Result
from jitconform.reports.document import grouped

SIDES = ("tf", "jax")
OTHER = {"tf": "jax", "jax": "tf"}
SHORT_NAMES = {"tf": "TF", "jax": "JAX"}
NO_VERDICT = (Outcome.SKIPPED, Outcome.INCONCLUSIVE, Outcome.NOT_RUN, Outcome.ERROR)
"""Outcomes that say nothing about a framework."""

_EXPECTATIONS = ("refusal", "errors")


@dataclass(frozen=True)
class Pair:
    """At least one side is there."""

    tf: Result | None
    jax: Result | None

    def __getitem__(self, side: str) -> Result | None:
        return self.tf if side == SIDES[0] else self.jax

    @property
    def results(self) -> list[Result]:
        return [result for result in (self.tf, self.jax) if result]


def paired(results: Sequence[Result]) -> list[Pair]:
    pairs: list[Pair] = []
    for alike in grouped((r for r in results if r.framework in SIDES), _question).values():
        sides = grouped(alike, lambda result: result.framework)
        tf, jax = sides.get("tf", []), sides.get("jax", [])
        pairs += map(Pair, tf, jax)
        pairs += [Pair(result, None) for result in tf[len(jax) :]] + [Pair(None, result) for result in jax[len(tf) :]]
    return pairs


def _question(result: Result) -> Hashable:
    """A case may expect an error of one framework and values of the other. Those cells answer the same question."""
    check = "values" if result.check in _EXPECTATIONS else result.check
    return result.suite, result.built_in, result.case, check, result.variant, result.dtype, result.device
