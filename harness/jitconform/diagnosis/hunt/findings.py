"""Failures that a hunt has met, grouped by cause, and what the ledger knows of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.hunt.seeds import Seed
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.symptom import Symptom
from jitconform.ledger.ledger import Ledger
from jitconform.model.faults import Kind
from jitconform.model.result import Result
from jitconform.program.program import Program

ANY_DTYPE = "*"
"""Stands for every dtype. A rewrite is the same in each, though a suite may show it in one. An op's kernels are not."""


@dataclass(frozen=True)
class Topic:
    """What a cell or a finding is about, whatever its inputs."""

    framework: str
    ops: frozenset[str]
    is_gradient: bool


@dataclass(frozen=True)
class Knowledge:
    """Decides whether a finding is known. A ledger names cells, so it is asked about each cell with the same ops."""

    ledger: Ledger = field(default_factory=Ledger)
    cells: Mapping[Topic, Sequence[Mapping[str, str]]] = field(default_factory=dict)
    """For each cell, the id that it has or would have in each dtype."""

    def entries(self, topic: Topic, result: Result) -> tuple[str, ...]:
        if all(fault.kind is not Kind.INACCURATE for fault in result.faults):
            # Shrinking leaves only the wrong elements, so their share says nothing.
            result = replace(result, elements=None)
        for ids in self.cells.get(topic, ()):
            for name in filter(None, (ids.get(result.dtype or ""), ids.get(ANY_DTYPE))):
                if covering := self.ledger.cover(replace(result, id=name)):
                    return tuple(entry.name for entry in covering)
        return ()


@dataclass(frozen=True)
class Finding:
    seed: Seed
    reproducer: Reproducer
    result: Result
    cause: Cause = field(default_factory=Cause)
    known: tuple[str, ...] = ()

    @property
    def program(self) -> Program:
        assert self.reproducer.program is not None
        return self.reproducer.program

    @property
    def topic(self) -> Topic:
        return Topic(self.reproducer.cell.framework, frozenset(self.program.ops), bool(self.reproducer.cell.mode))

    @property
    def symptom(self) -> tuple[Any, ...]:
        """Return a key that is equal for findings that look alike. The cause is sought only for the first of them."""
        return self.topic, replace(Symptom.of(self.result), least_ulp=0)

    @property
    def origin(self) -> tuple[Any, ...]:
        """Return a key that is equal for findings with one cause, also across frameworks and dtypes."""
        if self.cause.is_general:
            return (self.cause.cure,)
        return self.cause.cure, self.topic.ops, self.topic.is_gradient, self.result.outcome, self.result.error


@dataclass(frozen=True)
class Group:
    findings: Sequence[Finding]
    """One for each symptom and dtype: those that the ledger does not cover first, and then the smallest."""
    seeds: Sequence[Seed]
    """Of all the programs that led to them."""

    @property
    def example(self) -> Finding:
        return self.findings[0]

    @property
    def known(self) -> tuple[str, ...]:
        """Return the entries that cover the group, or none if any of its findings is new.

        A fault that one general flag cures is the same in every op, so then one known finding is enough.
        """
        if not (self.example.known or self.example.cause.is_general):
            return ()
        return tuple(dict.fromkeys(name for finding in self.findings for name in finding.known))


def grouped(findings: Iterable[tuple[Finding, Sequence[Seed]]]) -> list[Group]:
    """Group the findings by cause, with the cause that most programs met first."""
    origins: dict[tuple[Any, ...], list[tuple[Finding, Sequence[Seed]]]] = {}
    for finding, seeds in findings:
        origins.setdefault(finding.origin, []).append((finding, seeds))
    groups = [
        Group(
            sorted((finding for finding, _ in members), key=_plainness),
            sorted(seed for _, seeds in members for seed in seeds),
        )
        for members in origins.values()
    ]
    return sorted(groups, key=lambda group: (-len(group.seeds), group.seeds))


def _plainness(finding: Finding) -> tuple[Any, ...]:
    values = sum(array.size for array in finding.reproducer.arrays.values())
    return bool(finding.known), len(finding.program.ops), finding.result.dtype != "float32", values, finding.seed
