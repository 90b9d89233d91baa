"""A cell with its inputs drawn, as plain data that can be sent to a runner and shrunk."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Self

import numpy as np

from jitconform import backends, checks
from jitconform.backends.dialect import Dialect, dialect
from jitconform.diagnosis.listing import Listing
from jitconform.diagnosis.native import Source
from jitconform.diagnosis.scripts.syntax import Unwritable
from jitconform.diagnosis.scripts.writer import Writer
from jitconform.model.arguments import Arguments
from jitconform.model.case import Case, Cell
from jitconform.model.dtypes import Array
from jitconform.model.errors import NotApplicable
from jitconform.model.result import Outcome, Result

REFERENCE = "reference"
RESERVED = ("xp", "jc", "self", "compiled", "eager", "got", "result", "results", "found", "row", "carry", "tape")
"""The names that scripts use for themselves."""


@dataclass(frozen=True)
class Specimen:
    cell: Cell
    """Its case has neither functions nor arguments, and has a seed."""
    arrays: Mapping[str, Array]
    """By identifiers."""
    listing: Listing | None = None
    """A portable function."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """A native one by its framework, with its original or its reference."""
    fixed: frozenset[str] = frozenset()
    """The arrays that no gradient is taken for."""
    screening: bool = False

    @classmethod
    def each(cls, cell: Cell, seed: int) -> Iterator[Self]:
        """The cell, in each way that its functions can be written. Raises `Unwritable` if there is none."""
        case, seed = cell.case, seed if cell.case.seed is None else cell.case.seed
        with np.errstate(all="ignore"):
            arguments, others = (case.arguments.draw(cell.dtype, each) for each in (seed, seed + 1))
        names = Writer(dialect(cell.framework), RESERVED)
        arrays = {names.fresh(path): array for path, array in arguments.named.items()}
        differentiated = case.differentiated(cell.dtype)
        fixed = frozenset(name for position, name in enumerate(arrays) if position not in differentiated)

        how = case.presentation
        if how and how.vectorised:
            how = replace(how, neighbours=tuple(others.arrays))
        emptied = replace(case, functions={}, reference=None, arguments=Arguments.of((), {}), seed=seed)
        bare = cls(replace(cell, case=replace(emptied, presentation=how)), arrays, fixed=fixed)
        function, taken = case.functions[cell.framework], [*arrays, *RESERVED]
        if case.portable:
            yield replace(bare, listing=Listing.of(function, arguments, invalid=bool(case.contracts)))
            return

        truths = {}
        if case.reference:
            truths[REFERENCE] = next(Source.each(case.reference, arguments, bare.dialect, taken))
        elif (original := case.original) and original != cell.framework:
            truths[original] = list(Source.each(case.functions[original], arguments, dialect(original), taken))[-1]
        for source in Source.each(function, arguments, bare.dialect, taken):
            yield replace(bare, sources={cell.framework: source, **truths})

    @classmethod
    def portable(cls, listing: Listing, arrays: Mapping[str, Array], framework: str, mode: str | None = None) -> Self:
        """A function that no case declares, on the CPU."""
        dtype, check = listing.outputs[0].dtype, "gradients" if mode else "values"
        case = Case("_of_".join(listing.ops[::-1]), {}, (framework,), Arguments.of((), {}), (dtype,), portable=True)
        return cls(Cell(replace(case, seed=0), check, framework, "cpu", dtype, mode), arrays, listing)

    @property
    def dialect(self) -> Dialect:
        return dialect(self.cell.framework)

    @property
    def frameworks(self) -> list[str]:
        return [name for name in self.sources or [self.cell.framework] if name != REFERENCE]

    @property
    def fingerprint(self) -> bytes:
        """Equal for specimens that edits have made equal."""
        steps = self.listing.all_steps if self.listing else []
        terms = [*(self.listing.inputs if self.listing else ()), *(term for step in steps for term in step.results)]
        number = {term: position for position, term in enumerate(terms)}.get
        program = [(step.op, list(map(number, step.uses)), dict(step.options)) for step in steps]
        outputs = list(map(number, self.listing.outputs if self.listing else ()))
        arrays = [(array.shape, array.dtype.name, array.tobytes()) for array in self.arrays.values()]
        return sha256(pickle.dumps((program, outputs, arrays, self.cell.mode, self.cell.case.presentation))).digest()

    def holding(self, arrays: Sequence[Array]) -> Self:
        return replace(self, arrays=dict(zip(self.arrays, arrays, strict=True)))

    def with_case(self, **changes: object) -> Self:
        return replace(self, cell=replace(self.cell, case=replace(self.cell.case, **changes)))  # type: ignore[arg-type]

    def judge(self) -> Result:
        """In a runner."""
        try:
            return checks.run(self.alive(), 0, screening=self.screening)
        except NotApplicable as reason:
            return Result(Outcome.SKIPPED, str(reason))
        except Unwritable as reason:
            return Result(Outcome.ERROR, str(reason))

    def alive(self) -> Cell:
        """In a runner: the cell, with functions and arguments again."""
        for framework in self.frameworks:
            backends.prepare(framework)
        case, names, arrays = self.cell.case, list(self.arrays), list(self.arrays.values())
        if self.listing:
            functions, arguments = {self.cell.framework: self.listing}, Arguments.of(arrays, {}, names)
            case = replace(case, functions=functions)
        else:
            loaded = {role: source.load(names) for role, source in self.sources.items()}
            arguments = Arguments.of(*loaded[self.cell.framework][1](*arrays))
            # Slots are in the order that they were in, so they can have the arrays' new names.
            slots = (replace(slot, path=n, argument=(n,)) for slot, n in zip(arguments.slots, names, strict=True))
            arguments = replace(arguments, slots=tuple(slots))
            natives = {role: function for role, (function, _) in loaded.items()}
            case = replace(case, reference=natives.pop(REFERENCE, None), functions=natives)
        if case.wrt is not None:
            case = replace(case, wrt=tuple(name for name in names if name not in self.fixed))
        if how := case.presentation:
            case = replace(case, presentation=replace(how, neighbours=tuple(self.neighbours)))
        return replace(self.cell, case=replace(case, arguments=arguments))

    @property
    def neighbours(self) -> list[Array]:
        """The rest of a vectorised batch, cut to the shapes that the arrays have now."""
        how, arrays = self.cell.case.presentation, list(self.arrays.values())
        drawn = how.neighbours if how and how.neighbours else arrays
        return [np.resize(other, own.shape) for other, own in zip(drawn, arrays, strict=True)]
