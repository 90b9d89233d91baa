"""Find the known faults that a run met, choose an example of each, and rank them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from jitconform.ledger import by_op
from jitconform.ledger.ledger import Entry
from jitconform.model.findings import rank
from jitconform.model.result import Outcome, Result
from jitconform.model.wording import led_by, variant
from jitconform.reports.environment import Environment, KnownFault
from jitconform.reports.harm import GROSS_ERROR, WORDS, Harm, harm, harm_of_fault

RANKING = (
    f"Faults are ordered by severity, and then by the worst harm seen in this run: {'; '.join(WORDS.values())} "
    f"(an error below {GROSS_ERROR:.0%}). Among equals, a fault in a program comes before a fault of a single op. "
    "The number of cells plays no part."
)


@dataclass(frozen=True)
class KnownCause:
    """A known fault, with the results that have it."""

    fault: KnownFault
    results: Sequence[Result]
    example: Result | None
    """One of the results, with only the wrong elements of this fault. None if no element is certainly this fault's."""
    is_table: bool = False
    """Whether it stands for a table of unsupported ops, whose rows are the ledger's entries."""

    @property
    def harm(self) -> Harm:
        return harm(self.example) if self.example else Harm.UNKNOWN


def known_causes(results: Iterable[Result], environment: Environment) -> list[KnownCause]:
    """Return the known faults of the results, in the order that `RANKING` describes."""
    ledger = {fault.name: fault for fault in environment.ledger}
    covered = defaultdict(list)
    for result in results:
        for name in dict.fromkeys(_cause_name(entry, result, ledger) for entry in result.known):
            covered[name].append(result)

    def order(cause: KnownCause) -> tuple[int, Harm, bool, str]:
        is_of_one_op = all(result.family for result in cause.results)
        return rank(cause.fault.severity), cause.harm, is_of_one_op, cause.fault.name

    return sorted((_cause(name, cells, ledger) for name, cells in covered.items()), key=order)


def rarity(result: Result) -> tuple[bool, ...]:
    """Return a sort key that puts first the cell that a reader is likeliest to meet: a plain value in float32."""
    return (
        result.check == "gradients",
        result.dtype != "float32",
        "complex" in (result.dtype or ""),
        bool(variant(result)),
    )


def _cause_name(entry: str, result: Result, ledger: Mapping[str, KnownFault]) -> str:
    """Return the name under which reports list a ledger entry: its own, its `part_of`, or its table's."""
    name = (entry in ledger and ledger[entry].part_of) or entry
    # A table of unsupported ops has an entry for each op and dtype, named `table/op/dtype`.
    return name.partition(f"/{result.case}/")[0] if result.outcome is Outcome.UNSUPPORTED else name


def _cause(name: str, results: Sequence[Result], ledger: Mapping[str, KnownFault]) -> KnownCause:
    shares = filter(None, (_share(name, result, ledger) for result in results))
    example = min(shares, key=lambda share: (harm(share), rarity(share)), default=None)
    row = next((entry for entry in results[0].known if entry.startswith(f"{name}/")), None)
    if row is None or name in ledger:
        return KnownCause(ledger.get(name) or KnownFault(name, ""), results, example)
    reason = "The compiler refuses these ops and dtypes, which run eagerly."
    table = replace(ledger.get(row) or KnownFault(row, ""), name=name, reason=reason)
    return KnownCause(table, results, example, is_table=True)


def _share(name: str, result: Result, ledger: Mapping[str, KnownFault]) -> Result | None:
    """Return the result with only the most harmful of the faults that this cause alone explains, if there are any."""
    if not result.faults:
        return result
    faults = list(result.faults)
    others = [entry for entry in result.known if _cause_name(entry, result, ledger) != name]
    if others:
        entries = {entry: found for entry in result.known if (found := _installed(ledger.get(entry)))}
        if len(entries) < len(result.known):
            return None
        explainers = [{key for key, entry in entries.items() if entry.explains(each, result.dtype)} for each in faults]
        faults = [each for each, keys in zip(faults, explainers, strict=True) if keys and keys.isdisjoint(others)]
    worst = min((harm_of_fault(fault, result) for fault in faults), default=None)
    faults = [fault for fault in faults if harm_of_fault(fault, result) is worst]
    return led_by(replace(result, faults=tuple(faults)), faults) if faults else None


def _installed(fault: KnownFault | None) -> Entry | None:
    """Return the built-in entry that a run recorded. A results file does not say which elements an entry covers."""
    try:
        entry = fault and by_op.named(fault.name)
    except KeyError:
        return None
    # With another reason, it is a user's entry of the same name, or the entry has changed since the run.
    return entry if entry and fault and entry.reason == fault.reason else None
