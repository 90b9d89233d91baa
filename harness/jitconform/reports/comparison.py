"""Compare TensorFlow's results with JAX's, for `jitconform compare` and the page of a run."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from jitconform.backends import FRAMEWORKS
from jitconform.model.faults import Kind
from jitconform.model.findings import rank
from jitconform.model.result import COMPILE_ONLY, DEATHS, FAILURES, ONLY_ON_THE_GPU, PASSES, Outcome, Result
from jitconform.model.wording import counted, ending, figure, place, subject, variant
from jitconform.oracle.rules import EAGER_WRONG
from jitconform.reports import precision
from jitconform.reports.environment import Environment
from jitconform.reports.groups import (
    SHORT_NAMES,
    Both,
    CellGroup,
    Document,
    Section,
    by_cause,
    dtype_order,
    grouped,
    in_brief,
    largest_first,
    named,
)
from jitconform.reports.harm import Harm
from jitconform.reports.known_causes import rarity
from jitconform.reports.results_file import RunRecord
from jitconform.reports.scores import counting

SIDES = ("tf", "jax")
_OTHER = {"tf": "jax", "jax": "tf"}
NO_VERDICT = (Outcome.SKIPPED, Outcome.INCONCLUSIVE, Outcome.NOT_RUN, Outcome.ERROR)
"""These outcomes say nothing about a framework."""

_EXPECTATIONS = ("refusal", "errors")


@dataclass(frozen=True)
class Pair:
    """A cell of TensorFlow's and its counterpart in JAX. At least one of them is there."""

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
    """Return the key that pairs cells. A cell that expects an error pairs with one that expects values."""
    check = "values" if result.check in _EXPECTATIONS else result.check
    variant = result.variant
    if result.card:  # TensorFlow's one cell stands for every card.
        variant = (variant or "").removesuffix(result.card).removesuffix("-") or None
    return result.suite, result.built_in, result.case, check, variant, result.dtype, result.device


def comparison(record: RunRecord, *, each_cell: bool = False) -> Document:
    environment = record.environment
    pairs = paired([result for result in counting(record.results) if result.outcome not in NO_VERDICT])
    both = [(pair.tf, pair.jax) for pair in pairs if pair.tf and pair.jax]
    passing = [(tf, jax) for tf, jax in both if not any(_fails(r) or is_turned_down(r) for r in (tf, jax))]
    refused = [r for r in record.results if r.disallowed and r.fails_the_run and not _fails(r)]
    strictly_failed = [r for r in refused if r.outcome is not Outcome.INCONCLUSIVE]
    titles = {side: FRAMEWORKS[side].title for side in SIDES}
    counterparts = _counterparts(pairs)

    def of_both(title: str, groups: Iterable[CellGroup]) -> Section:
        others = (
            (group, [other for result in group.results for other in counterparts[id(result)]]) for group in groups
        )
        return Section(title, [replace(group, counterparts=cells) for group, cells in others])

    sections = [
        Section("The GPU differs from the CPU", _unlike_the_cpu(record)),
        *(of_both(f"Only {titles[s]} compiles", _only_in(s, pairs, record)) for s in SIDES),
        *(Section(f"{titles[s]} is wrong", _wrong_in(s, pairs, environment)) for s in SIDES),
        Section("Both are wrong", _wrong_in_both(both, environment)),
        Section("No verdict", by_cause([r for r in refused if r.outcome is Outcome.INCONCLUSIVE], environment)),
        Section("Fails only because the check is strict", by_cause(strictly_failed, environment)),
        of_both("Unspecified behaviour that differs", _settled_differently(passing)),
        of_both(f"{titles['tf']} is more accurate", _more_accurate(passing)),
        of_both(f"{titles['jax']} is more accurate", _more_accurate([(jax, tf) for tf, jax in passing])),
    ]
    mentioned = {id(result) for section in sections for group in section.groups for result in group.results}
    alike = sum(id(tf) not in mentioned and id(jax) not in mentioned for tf, jax in both)
    notes = [f"Of {counted(len(both), 'cell')} that both frameworks were judged on, {alike:,} show no difference."]
    notes += [f"The run failed: {line}" for line in record.complaints()]
    if environment.shard:
        notes.append(f"This is shard {environment.shard} alone. Merge the shards to pair every cell.")
    if each_cell:
        sections.append(Section("Each cell", _cell_by_cell(record.results)))
    where = f" on {', '.join(environment.devices)}" if environment.devices else ""
    return Document(" and ".join(map(environment.title, SIDES)) + where, notes, sections)


def _counterparts(pairs: Sequence[Pair]) -> dict[int, list[Result]]:
    """Return, by each result's `id()`, the other framework's cells that it is compared with.

    A framework that lacks an op has one cell for it, which stands against all of the other framework's.
    """
    counterparts = {}
    for alike in grouped(pairs, lambda pair: (pair.results[0].suite, pair.results[0].case)).values():
        for side, other in _OTHER.items():
            own = [(result, pair) for pair in alike if (result := pair[side])]
            lacks_the_op = all(result.outcome is Outcome.UNDEFINED for result, _ in own)
            for result, pair in own:
                counterparts[id(result)] = [
                    cell for each in (alike if lacks_the_op else [pair]) if (cell := each[other])
                ]
    return counterparts


def _unlike_the_cpu(record: RunRecord) -> list[CellGroup]:
    """Group the cells that fail on one device alone. A compile-only cell records the CPU's answer itself."""
    on_cpu = {r.id: r for r in record.results if r.device == "cpu" and r.outcome not in NO_VERDICT}

    def change(result: Result) -> str | None:
        if result.observed == ONLY_ON_THE_GPU:
            return f"{ending(result)} on the GPU; the CPU compiles it"
        other = on_cpu.get(result.id_on_cpu)
        if not other or result.outcome in NO_VERDICT or ending(result) == ending(other):
            return None
        is_comparable = result.check != COMPILE_ONLY or other.outcome is not Outcome.DIVERGES
        differs = is_comparable and (_fails(result) or _fails(other))
        return f"{ending(result)} on the GPU; {ending(other)} on the CPU" if differs else None

    groups = grouped((r for r in record.results if r.device == "gpu"), lambda r: (r.framework, change(r)))
    found = (named([CellGroup(in_brief(cells), what, cells)], side) for (side, what), cells in groups.items() if what)
    return largest_first(group for (group,) in found)


def disagree(one: Result, other: Result) -> bool:
    """Return whether two judged cells end differently, as when one rightly refuses what the other compiles."""
    if one.outcome in NO_VERDICT or other.outcome in NO_VERDICT:
        return False
    return one.outcome is not other.outcome or is_turned_down(one) != is_turned_down(other)


def is_turned_down(result: Result) -> bool:
    """Return whether the framework lacks the call or refuses to compile it, rightly or not."""
    refused = result.check == "refusal" and Kind.NOT_REFUSED not in result.kinds and result.outcome not in DEATHS
    return refused or result.outcome in (Outcome.UNDEFINED, Outcome.UNSUPPORTED)


def _is_lacking(pair: Pair, side: str) -> bool:
    """Return whether this side does not compile what the other does."""
    own, other = pair[side], pair[_OTHER[side]]
    return bool(own and other and is_turned_down(own) and not is_turned_down(other) and other.outcome not in DEATHS)


def _only_in(side: str, pairs: Sequence[Pair], record: RunRecord) -> list[CellGroup]:
    other, environment = _OTHER[side], record.environment
    name = SHORT_NAMES[other]
    defined = {(r.case, r.dtype) for pair in pairs if (r := pair[other]) and r.outcome is not Outcome.UNDEFINED}
    valueless = {(r.case, r.dtype) for pair in pairs if (r := pair[other]) and r.check != "gradients"} - defined
    # A cell that did not run counts too, since a framework that lacks an op has no second cell for it.
    waiting = {r.case for r in record.results if r.framework == other and r.outcome is Outcome.NOT_RUN}
    present = {case for case, _ in defined} | waiting

    def why(result: Result) -> str:
        if result.outcome is not Outcome.UNDEFINED:
            return "refused" if result.outcome in PASSES else "failed"
        if not result.family:
            return "undefined"
        if result.check == "gradients" and (result.case, result.dtype) not in valueless:
            return "derivative"
        if result.case not in present:
            return "op"
        return "option" if (result.case, result.dtype) in defined else "dtype"

    lacking = grouped((result for pair in pairs if _is_lacking(pair, other) and (result := pair[other])), why)
    refused = grouped(lacking.get("refused", []), lambda result: result.phase)
    undefined = grouped(lacking.get("undefined", []), lambda result: result.message)
    options = dict.fromkeys(f"{result.case} ({variant(result)})" for result in lacking.get("option", []))
    groups = [
        _by_name(lacking.get("op", []), f"{name} lacks the op"),
        *(CellGroup(in_brief(rs), f"{name} refuses it at {phase}: {_errors(rs)}", rs) for phase, rs in refused.items()),
        *(replace(f, what=f"{name} fails: {f.what}") for f in by_cause(lacking.get("failed", []), environment)),
        *_by_dtypes(lacking.get("dtype", []), name),
        CellGroup(", ".join(options), f"{name} lacks the option named, eagerly too", lacking.get("option", [])),
        _by_name(lacking.get("derivative", []), f"{name} has no such derivative"),
        *(CellGroup(in_brief(rs), f"undefined in {name}: {message}", rs) for message, rs in undefined.items()),
    ]
    return [group for group in groups if group.results]


def _errors(results: Sequence[Result]) -> str:
    return ", ".join(error for error, _ in Counter(result.error or "" for result in results).most_common())


def _by_name(results: Sequence[Result], what: str) -> CellGroup:
    return CellGroup(", ".join(dict.fromkeys(result.case or "" for result in results)), what, results)


def _by_dtypes(results: Sequence[Result], name: str) -> Iterator[CellGroup]:
    """Yield one group for each set of dtypes that the same ops lack."""
    by_dtype = grouped(sorted(results, key=lambda result: dtype_order(result.dtype)), lambda result: result.dtype or "")
    for alike in grouped(by_dtype, lambda dtype: frozenset(result.case for result in by_dtype[dtype])).values():
        cells = [result for dtype in alike for result in by_dtype[dtype]]
        yield _by_name(cells, f"{name} lacks it for {', '.join(alike)}, eagerly too")


def _fails(result: Result | None) -> bool:
    return result is not None and result.outcome in FAILURES


def _wrong_in(side: str, pairs: Sequence[Pair], environment: Environment) -> list[CellGroup]:
    """Group one side's failures: new ones first, then by severity, harm, and how many cells the other side passes."""
    chosen = [p for p in pairs if _fails(p[side]) and not _fails(p[_OTHER[side]]) and not _is_lacking(p, side)]
    answered = {id(pair[side]) for pair in chosen if pair[_OTHER[side]]}
    groups = by_cause([result for pair in chosen if (result := pair[side])], environment)

    def order(group: CellGroup) -> tuple[bool, int, Harm, int]:
        is_known, severity = bool(group.results[0].known), group.faults[0].severity if group.faults else None
        return is_known, rank(severity), group.harm, -sum(id(result) in answered for result in group.results)

    return sorted(groups, key=order)


def _wrong_in_both(both: Sequence[Both], environment: Environment) -> list[CellGroup]:
    """Group the cells that both frameworks fail. A fault that only one of them has is labelled with its name."""
    groups = by_cause([result for pair in both if all(map(_fails, pair)) for result in pair], environment)

    def whose(group: CellGroup) -> str:
        sides = {result.framework or "" for result in group.results}
        return f"in {SHORT_NAMES[sides.pop()]}, " if len(sides) == 1 else ""

    return [replace(group, what=whose(group) + group.what) for group in groups]


def _more_accurate(pairs: Sequence[Both]) -> list[CellGroup]:
    """Group the ops for which the first of a pair is more accurate.

    An op on constants is left out, since it measures constant folding and not the op's kernel.
    """
    kernels = (pair for pair in pairs if not (pair[0].family and "constant" in variant(pair[0]).split("-")))
    return precision.by_op([pair for pair in kernels if precision.is_better(*pair)], "against")


def _cell_by_cell(results: Sequence[Result]) -> list[CellGroup]:
    def order(result: Result) -> tuple[object, ...]:
        return result.case or "", subject(result), variant(result), dtype_order(result.dtype)

    groups = []
    for pair in sorted(paired(results), key=lambda pair: order(pair.results[0])):
        first = pair.results[0]
        where = " ".join(filter(None, (subject(first), first.dtype, variant(first))))
        what = "; ".join(f"{SHORT_NAMES[side]} {', '.join(_facts(pair[side]))}" for side in SIDES)
        groups.append(CellGroup(where, what, [first]))
    return groups


def _facts(result: Result | None) -> Iterator[str]:
    yield ending(result) if result else "has no such cell"
    if result and result.accuracy:
        yield f"{figure(result.accuracy.ulp)} ULP" if result.accuracy.ulp else "exact"


def _settled_differently(pairs: Sequence[Both]) -> list[CellGroup]:
    """Group the pairs that both pass and yet behave differently. Each pair is TensorFlow's result and then JAX's."""
    valued = [(tf, jax) for tf, jax in pairs if tf.input_digest == jax.input_digest and _digest(tf) != _digest(jax)]
    observed = [(tf, jax) for tf, jax in pairs if _behave_differently(tf, jax)]
    groups = []
    for (rules, *_), alike in grouped(valued, lambda p: (_rules(p), bool(p[0].latitude), bool(p[1].latitude))).items():
        groups.append(_open_group(alike, f"{rules}: {_open_example(alike)}"))
    for (tf, jax), alike in grouped(observed, lambda pair: tuple(map(_behaviour, pair))).items():
        groups.append(_open_group(alike, f"TF: {tf}; JAX: {jax}"))
    return largest_first(groups)


def _open_group(pairs: Sequence[Both], what: str) -> CellGroup:
    results = [jax if jax.outcome is Outcome.DIFFERS and tf.outcome is not Outcome.DIFFERS else tf for tf, jax in pairs]
    return CellGroup(in_brief(results), what, results)


def _digest(result: Result) -> str | None:
    return result.latitude.digest if result.latitude else None


def _rules(pair: Both) -> str:
    return ", ".join(sorted({rule for r in pair if r.latitude for rule in r.rules} - {EAGER_WRONG.name}))


def _behave_differently(tf: Result, jax: Result) -> bool:
    if tf.check != jax.check or (tf.observed and jax.observed):
        return tf.observed != jax.observed
    # A rule that excuses no compiled value concerns only the eager run, so it is no difference between compilers.
    return tf.outcome is not jax.outcome and not (tf.rules or jax.rules)


def _behaviour(result: Result) -> str:
    if result.observed or result.outcome is Outcome.DIFFERS:
        return result.observed or result.message or result.outcome
    return "returned" if result.check == "values" else result.outcome


def _open_example(pairs: Sequence[Both]) -> str:
    for tf, jax in sorted(pairs, key=lambda pair: rarity(pair[0])):
        ours, theirs = ({(e.array, e.index): e for e in r.latitude.examples} if r.latitude else {} for r in (tf, jax))
        # Each side records its first excused elements. A side that lacks the earliest one has the right value there.
        for key in sorted(ours.keys() | theirs.keys()):
            element = ours.get(key) or theirs[key]
            a, b = (side[key].compiled if key in side else element.right for side in (ours, theirs))
            if a != b:
                name = f"{subject(tf)} ({variant(tf)})" if variant(tf) else subject(tf)
                return f"{name} at {place(element)} is {a} in TF and {b} in JAX"
    return "they depart from the reference on different elements"
