"""The built-in ledger's entries about values and gradients, by the ops that they are faults of."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import product

from jitconform.ledger import files
from jitconform.ledger.ledger import Entry
from jitconform.model.faults import ELEMENT_KINDS, Kind, Span
from jitconform.model.installed import version

_NOT_A_VARIANT = re.compile(r"\*?|values|gradients|invalid|tf|jax|[cg]pu|[^_]*(float|int|complex|bool)[\d*]*")
_SET_OFF_BY = {
    Kind.NAN_DROPPED: "those whose result is nan",
    Kind.ZERO_SIGN: "those whose result is a zero",
}


@dataclass(frozen=True)
class OpFault:
    """One of an entry's patterns."""

    entry: Entry
    ops: tuple[str, ...]
    """An op, and then the ops or the constant that feed it, if the fault needs those."""
    labels: str
    """A pattern for the check, framework, device and dtype."""
    variant: str
    """A pattern too. Empty where the plain call has the fault."""

    @property
    def feeders(self) -> list[str]:
        return [name for name in self.ops[1:] if not name[0].isdigit()]

    @property
    def constant(self) -> float | None:
        """The value that its first operand must have."""
        return next((float(name) for name in self.ops[1:] if name[0].isdigit()), None)

    def reaches(self, check: str, framework: str, device: str, dtype: str) -> bool:
        reached = self.entry.devices
        devices = [device] if not reached else [device, "cpu"] if device in reached else []
        is_named = any(fnmatchcase(f"{check}-{framework}-{each}-{dtype}", self.labels) for each in devices)
        return is_named and framework not in self.entry.out_of_range


@cache
def _entries() -> dict[str, Entry]:
    return {entry.name: entry.under(version) for entry in files.read([files.built_in_folder() / "ledger"])}


def named(name: str) -> Entry:
    """One of the built-in entries, as it stands for the installed versions."""
    return _entries()[name]


@cache
def built_in() -> dict[str, list[OpFault]]:
    found = defaultdict(list)
    for entry in _entries().values():
        for fault in _of(entry) if set(entry.kinds) & set(ELEMENT_KINDS) else ():
            found[fault.ops[0]].append(fault)
    return dict(found)


def inputs_in_words(entry: Entry) -> str:
    def words(known: Span | str) -> str:
        if isinstance(known, str):
            return known
        return f"{known.low:g} to {known.high:g}" if known.low < known.high else f"{known.low:g}"

    by_result = [_SET_OFF_BY.get(kind) for kind in entry.kinds]
    return ", ".join(map(words, entry.inputs) if entry.inputs or None in by_result else map(str, by_result))


def _of(entry: Entry) -> Iterator[OpFault]:
    for pattern in entry.cells:
        # Splitting leaves what was in braces at the odd places.
        choices = (part.split(",") if at % 2 else [part] for at, part in enumerate(re.split("[{}]", pattern)))
        for cell in map("".join, product(*choices)):
            case, _, inside = cell.removesuffix("]").partition("[")
            labels, variant = inside.split("-"), list[str]()
            while not _NOT_A_VARIANT.fullmatch(labels[-1]):
                variant.insert(0, labels.pop())
            for ops in [(case.removeprefix("ops::"),)] if case.startswith("ops::") else entry.ops:
                yield OpFault(entry, ops, "-".join(labels).removesuffix("-*") + "*", "-".join(variant))
