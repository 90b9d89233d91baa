"""The built-in ledger's entries about values and gradients, indexed by the op that has the fault."""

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
_TRIGGERING_INPUTS = {
    Kind.NAN_DROPPED: "those whose result is nan",
    Kind.ZERO_SIGN: "those whose result is a zero",
}


@dataclass(frozen=True)
class OpFault:
    """One cell pattern of a ledger entry, split into its ops, its labels and its variant."""

    entry: Entry
    ops: tuple[str, ...]
    """The op that has the fault, and then any ops or constant that must feed it, such as `("log", "pow")`."""
    labels: str
    """A pattern for the check, framework, device and dtype."""
    variant: str
    """A pattern for the cell's variant. Empty where the plain call has the fault."""

    @property
    def feeders(self) -> list[str]:
        return [name for name in self.ops[1:] if not name[0].isdigit()]

    @property
    def constant(self) -> float | None:
        """The value that the op's first operand must have, if the fault needs a constant."""
        return next((float(name) for name in self.ops[1:] if name[0].isdigit()), None)

    def reaches(self, check: str, framework: str, device: str, dtype: str) -> bool:
        reached = self.entry.devices
        devices = [device] if not reached else [device, "cpu"] if device in reached else []
        is_named = any(fnmatchcase(f"{check}-{framework}-{name}-{dtype}", self.labels) for name in devices)
        return is_named and framework not in self.entry.out_of_range


@cache
def _entries() -> dict[str, Entry]:
    return {entry.name: entry.under(version) for entry in files.read([files.built_in_folder() / "ledger"])}


def named(name: str) -> Entry:
    """Return the built-in entry of this name, as it applies to the installed versions."""
    return _entries()[name]


@cache
def built_in() -> dict[str, list[OpFault]]:
    faults = defaultdict(list)
    for entry in _entries().values():
        for fault in _of(entry) if set(entry.kinds) & set(ELEMENT_KINDS) else ():
            faults[fault.ops[0]].append(fault)
    return dict(faults)


def inputs_in_words(entry: Entry) -> str:
    def words(known: Span | str) -> str:
        if isinstance(known, str):
            return known
        return f"{known.low:g} to {known.high:g}" if known.low < known.high else f"{known.low:g}"

    by_result = [_TRIGGERING_INPUTS.get(kind) for kind in entry.kinds]
    return ", ".join(map(words, entry.inputs) if entry.inputs or None in by_result else map(str, by_result))


def _of(entry: Entry) -> Iterator[OpFault]:
    for pattern in entry.cells:
        # After the split, the text that was in braces is at the odd indices.
        choices = (part.split(",") if at % 2 else [part] for at, part in enumerate(re.split("[{}]", pattern)))
        for cell in map("".join, product(*choices)):
            case, _, inside = cell.removesuffix("]").partition("[")
            labels, variant = inside.split("-"), list[str]()
            while not _NOT_A_VARIANT.fullmatch(labels[-1]):
                variant.insert(0, labels.pop())
            for ops in [(case.removeprefix("ops::"),)] if case.startswith("ops::") else entry.ops:
                yield OpFault(entry, ops, "-".join(labels).removesuffix("-*") + "*", "-".join(variant))
