"""Where both frameworks are within their rights, and do different things."""

from collections.abc import Sequence

from jitconform.model.result import Outcome, Result
from jitconform.oracle.rules import EAGER_WRONG
from jitconform.reports.document import Finding, grouped, largest_first
from jitconform.reports.wording import in_brief, place, rarity, subject, variant

_Both = tuple[Result, Result]


def settled_differently(pairs: Sequence[_Both]) -> list[Finding]:
    """Each pair is TensorFlow's result and JAX's, and both pass."""
    valued = [(tf, jax) for tf, jax in pairs if tf.input_digest == jax.input_digest and _digest(tf) != _digest(jax)]
    observed = [(tf, jax) for tf, jax in pairs if _behave_differently(tf, jax)]
    findings = []
    for (rules, *_), alike in grouped(valued, lambda p: (_rules(p), bool(p[0].latitude), bool(p[1].latitude))).items():
        findings.append(_finding(alike, f"{rules}: {_example(alike)}"))
    for (tf, jax), alike in grouped(observed, lambda pair: tuple(map(_conduct, pair))).items():
        findings.append(_finding(alike, f"TF: {tf}; JAX: {jax}"))
    return largest_first(findings)


def _finding(pairs: Sequence[_Both], what: str) -> Finding:
    results = [jax if jax.outcome is Outcome.DIFFERS and tf.outcome is not Outcome.DIFFERS else tf for tf, jax in pairs]
    return Finding(in_brief(results), what, results)


def _digest(result: Result) -> str | None:
    return result.latitude.digest if result.latitude else None


def _rules(pair: _Both) -> str:
    return ", ".join(sorted({rule for r in pair if r.latitude for rule in r.rules} - {EAGER_WRONG.name}))


def _behave_differently(tf: Result, jax: Result) -> bool:
    if tf.check != jax.check or (tf.observed and jax.observed):
        return tf.observed != jax.observed
    # A rule that excuses no compiled value is about the eager run, which settles nothing.
    return tf.outcome is not jax.outcome and not (tf.rules or jax.rules)


def _conduct(result: Result) -> str:
    if result.observed or result.outcome is Outcome.DIFFERS:
        return result.observed or result.message or result.outcome
    return "returned" if result.check == "values" else result.outcome


def _example(pairs: Sequence[_Both]) -> str:
    for tf, jax in sorted(pairs, key=lambda pair: rarity(pair[0])):
        ours, theirs = ({(e.array, e.index): e for e in r.latitude.examples} if r.latitude else {} for r in (tf, jax))
        # Examples are the first of their sort, so where one side lacks the earliest, it has the reference's value.
        for key in sorted(ours.keys() | theirs.keys()):
            element = ours.get(key) or theirs[key]
            a, b = (side[key].compiled if key in side else element.right for side in (ours, theirs))
            if a != b:
                name = f"{subject(tf)} ({variant(tf)})" if variant(tf) else subject(tf)
                return f"{name} at {place(element)} is {a} in TF and {b} in JAX"
    return "they depart from the reference on different elements"
