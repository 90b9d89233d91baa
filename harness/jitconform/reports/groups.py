"""Group cells by what they have in common, so that a report gives each cause one line."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from jitconform.model import dtypes
from jitconform.model.result import Outcome, Result
from jitconform.model.wording import caveats_of, ending, evidence, gist, subject, variant
from jitconform.reports.environment import Environment, KnownFault
from jitconform.reports.harm import Harm, worst_harm
from jitconform.reports.known_causes import KnownCause, known_causes, rarity
from jitconform.reports.results_file import RunRecord

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

Both: TypeAlias = tuple[Result, Result]
"""A cell has two results when two frameworks or two runs are compared."""

SHORT_NAMES = {"tf": "TF", "jax": "JAX"}

_MOST_DTYPES, _MOST_DTYPE_SETS, _MOST_VARIANTS = 4, 3, 3
_TELLING_WORDS = 9
_FEW_CASES = 3
"""If more cases than this have wrong values of one kind, they are taken to share a cause."""


@dataclass(frozen=True)
class CellGroup:
    """One line of a report. `where` names some cells, and `what` says what they have in common."""

    where: str
    what: str
    results: Sequence[Result]
    faults: Sequence[KnownFault] = ()
    """These ledger entries explain the failures."""
    remarks: Sequence[str] = ()
    """There is a remark for each result, or there are none."""
    harm: Harm = Harm.UNKNOWN
    counterparts: Sequence[Result] = ()
    """The line is also about these cells of the other framework, as "TF lacks the op" is about JAX's."""


@dataclass(frozen=True)
class Section:
    title: str
    groups: Sequence[CellGroup]
    """The most important group comes first."""
    urgent: bool = False
    """An urgent section gets space on the screen before the others do."""

    @property
    def cells(self) -> int:
        """Count the distinct cells. A cell may be in several groups."""
        return len({id(result) for group in self.groups for result in group.results})


@dataclass(frozen=True)
class Document:
    """A command's output, which can be rendered for a terminal, as Markdown or on a page."""

    title: str
    notes: Sequence[str]
    sections: Sequence[Section]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def largest_first(groups: Iterable[CellGroup]) -> list[CellGroup]:
    return sorted(groups, key=lambda group: -len(group.results))


def in_brief(results: Sequence[Result]) -> str:
    """Name the cells by op and dtype, as in `asin, acos (float32, float64); gelu (float64)`."""
    subjects = grouped(results, subject)
    alike = grouped(subjects, lambda name: _dtypes(subjects[name]))
    if len(alike) > _MOST_DTYPE_SETS:
        return ", ".join(f"{name} ({which})" if (which := _dtypes(cells)) else name for name, cells in subjects.items())
    if len(subjects) == 1:
        variants = sorted(set(map(variant, results)))
        named = ", ".join(variants) if all(variants) and len(variants) <= _MOST_VARIANTS else ""
        alike = {"; ".join(filter(None, (which, named))): names for which, names in alike.items()}
    return "; ".join(", ".join(names) + (f" ({which})" if which else "") for which, names in alike.items())


def dtype_order(name: str | None) -> tuple[int, str]:
    return (dtypes.NAMES.index(name) if name in dtypes.NAMES else len(dtypes.NAMES), name or "")


def _dtypes(results: Sequence[Result]) -> str:
    names = sorted({result.dtype for result in results if result.dtype}, key=dtype_order)
    if names == list(dtypes.FLOATS):
        return "all floats"
    return ", ".join(names) if len(names) <= _MOST_DTYPES else f"{len(names)} dtypes"


def _worst_first(groups: Iterable[CellGroup]) -> list[CellGroup]:
    return sorted(largest_first(groups), key=lambda group: group.harm)


def by_cause(failures: Sequence[Result], environment: Environment) -> list[CellGroup]:
    """Return a group of failures for each cause: the new ones and then the known ones, each with the worst first."""
    new = _by_likeness([result for result in failures if not result.known])
    return [*_worst_first(new), *map(_known_group, known_causes(failures, environment))]


def named(groups: Iterable[CellGroup], framework: str | None) -> list[CellGroup]:
    """Prefix each group with the framework. Name a lone cell by its id, which `jitconform run` accepts."""
    prefix = f"{SHORT_NAMES.get(framework, framework)}: " if framework else ""
    return [replace(g, where=(len(g.results) == 1 and g.results[0].id) or prefix + g.where) for g in groups]


def new_failures(record: RunRecord) -> Section:
    failed = grouped((r for r in record.results if is_new_failure(r)), lambda result: result.framework)
    groups = (g for name, results in failed.items() for g in named(by_cause(results, record.environment), name))
    return Section("Not in the ledger", _worst_first(groups), urgent=True)


def is_new_failure(result: Result) -> bool:
    return result.fails_the_run and result.outcome is not Outcome.NOT_RUN


def by_caveat(results: Iterable[Result], wanted: Callable[[Result, str], bool] = lambda *_: True) -> list[CellGroup]:
    """Return a group for each caveat that `wanted(result, name)` accepts, with the first cell's message."""
    found = ((name, message, r) for r in results for name, message in caveats_of(r) if wanted(r, name))
    groups = []
    for name, alike in grouped(found, lambda each: each[0]).items():
        cells = [result for *_, result in alike]
        groups.append(CellGroup(in_brief(cells), f"{name}: {alike[0][1]}", cells))
    return largest_first(groups)


def caveats(record: RunRecord) -> Section:
    return Section("Caveats", by_caveat(record.results))


def likeness(result: Result) -> str:
    """Return the part of a message that cells with one cause share. That leaves out the name of the cell's op."""
    return " ".join([word for word in gist(result).split() if word != result.case][:_TELLING_WORDS])


def _known_group(cause: KnownCause) -> CellGroup:
    results, name = cause.results, cause.fault.name
    if cause.is_table:
        return CellGroup(in_brief(results), f"{ending(results[0])}, though it runs eagerly", results, harm=cause.harm)
    what = f"{name}: {_example(cause.example, results)}".removesuffix(": ") if cause.example else name
    return CellGroup(in_brief(results), what, results, [cause.fault], harm=cause.harm)


def _by_likeness(failures: Sequence[Result]) -> Iterator[CellGroup]:
    for alike in grouped(failures, _signature).values():
        cases = grouped(alike, lambda result: result.case)
        for results in cases.values() if alike[0].worst and len(cases) <= _FEW_CASES else [alike]:
            first = results[0]
            # A message that is about an exception names it already.
            names_error = first.error and first.error in (first.message or "") and not first.disallowed
            lead = first.outcome if names_error else ending(first)
            what = f"{lead}: {_example(min(results, key=rarity), results)}".removesuffix(": ")
            yield CellGroup(in_brief(results), what, results, harm=worst_harm(results))


def _signature(result: Result) -> Hashable:
    words = None if result.worst else likeness(result)
    return result.outcome, result.error, result.phase, result.kinds, result.disallowed, words


def _example(chosen: Result, among: Sequence[Result]) -> str:
    several = chosen.worst and len(set(map(subject, among))) > 1
    return (f"{subject(chosen)} gives " if several else "") + evidence(chosen)
