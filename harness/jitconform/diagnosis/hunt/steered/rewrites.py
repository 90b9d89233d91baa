"""Which rewrites XLA's passes made in each program of a batch, as its dumps show.

XLA does not name its rewrites. So one is known by its pass and by what that did: it removed an op, removed an op along
with an operand, or made an op of some operand.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from jitconform.diagnosis import hlo

SCOPE = "program{}"
"""The name scope of a batch's program, which tells its instructions from those of the others."""
_INSTRUCTION = re.compile(r" +(?:ROOT )?%?(?P<name>\S+) = .*?[\]})] (?P<opcode>[a-z][a-z-]*)\((?P<operands>[^)]*)\)")
_PROGRAM = re.compile(SCOPE.format(r"(\d+)"))
_TIDYING = ("dce", "cse", "call-inliner", "flatten-call-graph", "tuple-simplifier")
"""These passes treat all ops alike, so only their names are noted."""


class Rewrite(NamedTuple):
    by: str
    """The pass."""
    change: str = ""


@dataclass(frozen=True)
class _Instruction:
    opcode: str
    operands: tuple[str, ...]
    program: int | None


_Known: TypeAlias = dict[str, _Instruction]
"""This maps the name of each instruction that a module has had to that instruction."""


def in_dumps(folder: Path) -> dict[int, set[Rewrite]]:
    """Return the rewrites by the number of their program."""
    found: dict[int, set[Rewrite]] = defaultdict(set)
    for module in sorted({file.name.partition(".")[0] for file in folder.glob("module_*.txt")}):
        known: _Known = {}
        before: set[str] = set()
        for name, _, file in hlo.dumps(folder, module):
            after = _read(file.read_text(errors="replace"), known)
            for program, rewrite in _changes(name, before - after, after - before, known) if name and before else ():
                found[program].add(rewrite)
            before = after
    return found


def _read(text: str, known: _Known) -> set[str]:
    """Return the names of a dump's instructions, and add the new ones to `known`."""
    names = set()
    for line in text.splitlines():
        name = line.partition(" = ")[0].rpartition(" ")[2].lstrip("%")
        if name not in known and (match := _INSTRUCTION.match(line)):
            operands = tuple(re.findall(r"%([^\s,]+)", match["operands"]))
            # A pass may leave the scope out of what it makes.
            inherited = (known[each].program for each in operands if each in known and known[each].program is not None)
            own = _PROGRAM.search(line, match.end())
            known[name] = _Instruction(match["opcode"], operands, int(own[1]) if own else next(inherited, None))
        names.add(name)
    return names & known.keys()


def _changes(by: str, removed: set[str], made: set[str], known: _Known) -> Iterator[tuple[int, Rewrite]]:
    for verb, names in (("removes", removed), ("makes", made)):
        for each in map(known.__getitem__, names):
            if each.program is None:
                continue
            yield each.program, Rewrite(by)
            if by not in _TIDYING:
                yield each.program, Rewrite(by, f"{verb} {each.opcode}")
                for operand in names.intersection(each.operands):
                    yield each.program, Rewrite(by, f"{verb} {each.opcode}({known[operand].opcode})")
