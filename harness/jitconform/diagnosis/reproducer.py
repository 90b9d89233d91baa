"""A cell with its inputs drawn, as plain data that can be sent to a worker and shrunk."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Self, TypeAlias

import numpy as np

from jitconform import backends, checks
from jitconform.backends.protocol import Dialect
from jitconform.checks.trial import Trial, at_other_sizes
from jitconform.diagnosis.native import Source
from jitconform.diagnosis.scripts.syntax import Unwritable
from jitconform.diagnosis.scripts.writer import Writer
from jitconform.model.arguments import Arguments
from jitconform.model.case import Cell, NativeCase, PortableCase, Presentation
from jitconform.model.dtypes import Array
from jitconform.model.errors import NotApplicable
from jitconform.model.result import Outcome, Result
from jitconform.program.program import Program
from jitconform.program.recorder import record

REFERENCE = "reference"
RESERVED = ("xp", "jc", "self", "compiled", "eager", "got", "result", "results", "found", "row", "carry", "tape")
"""The names that scripts use for themselves."""
_NO_ARGUMENTS = Arguments.of((), {})


@dataclass(frozen=True)
class Reproducer:
    cell: Cell
    """Its case has a seed and no arguments. A portable one's function is a `Program`; a native one has none."""
    arrays: Mapping[str, Array]
    """By identifiers."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """A native function by its framework, with its original or its reference."""
    fixed: frozenset[str] = frozenset()
    """The arrays that no gradient is taken for."""
    screening: bool = False

    @classmethod
    def each(cls, cell: Cell, seed: int) -> Iterator[Self]:
        """The cell at each of its sizes, in each way that it can be written. Raises `Unwritable` if there is none."""
        with checks.checking():
            first = checks.prepare(cell, seed)
            trials = [first, *at_other_sizes(first)]
        for trial in trials:
            yield from cls._of(trial)

    @classmethod
    def _of(cls, trial: Trial) -> Iterator[Self]:
        cell, case, arguments, dialect = trial.cell, trial.case, trial.arguments, backends.dialect(trial.cell.framework)
        names, differentiated = Writer(dialect, RESERVED), case.differentiated(cell.dtype)
        arrays = {names.fresh(path): array for path, array in arguments.named.items()}
        fixed = frozenset(name for position, name in enumerate(arrays) if position not in differentiated)
        bare = cls(cell, arrays, fixed=fixed).with_case(arguments=_NO_ARGUMENTS, seed=trial.seed)
        if isinstance(case, PortableCase):
            program = record(case.function, arguments, invalid=bool(case.contracts))
            yield bare.with_case(function=program.returning(*program.outputs), presentation=trial.presentation)
            return

        assert isinstance(case, NativeCase)
        bare, taken, truths = bare.with_case(functions={}, reference=None), [*arrays, *RESERVED], {}
        if case.reference:
            truths[REFERENCE] = next(Source.each(case.reference, arguments, dialect, taken))
        for original in () if case.reference else cell.frameworks[1:]:
            *_, truths[original] = Source.each(case.functions[original], arguments, backends.dialect(original), taken)
        for source in Source.each(case.functions[cell.framework], arguments, dialect, taken):
            written = replace(bare, sources={cell.framework: source, **truths})
            if cell.mode and dialect.variable is None and case.wrt is None and differentiated:
                # A script cannot name this framework's weights, so the gradient for the arguments is tried first.
                yield written.with_case(wrt=())
            yield written

    @classmethod
    def portable(cls, program: Program, arrays: Mapping[str, Array], framework: str, mode: str | None = None) -> Self:
        """A function that no case declares, on the CPU."""
        dtype, name = program.outputs[0].dtype, "_of_".join(program.ops[::-1])
        case = PortableCase(
            name=name, function=program, frameworks=(framework,), arguments=_NO_ARGUMENTS, dtypes=(dtype,)
        )
        return cls(
            Cell(replace(case, seed=0), "gradients" if mode else "values", framework, "cpu", dtype, mode), arrays
        )

    @property
    def program(self) -> Program | None:
        """None for a native function."""
        function = self.cell.case.function if isinstance(self.cell.case, PortableCase) else None
        return function if isinstance(function, Program) else None

    @property
    def presentation(self) -> Presentation | None:
        """With the rest of a vectorised batch cut to the shapes that the arrays have now."""
        if not isinstance(self.cell.case, PortableCase) or not (how := self.cell.case.presentation):
            return None
        pairs = zip(how.neighbours or self.arrays.values(), self.arrays.values(), strict=True)
        return replace(how, neighbours=tuple(np.resize(other, own.shape) for other, own in pairs))

    @property
    def has_invalid_input(self) -> bool:
        return self.cell.check == "invalid"

    @property
    def dialect(self) -> Dialect:
        return backends.dialect(self.cell.framework)

    @property
    def frameworks(self) -> list[str]:
        return [name for name in self.sources or [self.cell.framework] if name != REFERENCE]

    @property
    def fingerprint(self) -> bytes:
        """Equal for reproducers that edits have made equal."""
        program, how = self.program or Program((), (), ()), self.presentation
        number = {var: position for position, var in enumerate(program.all_vars)}.get
        steps = [(step.name, list(map(number, step.uses)), dict(step.options)) for step in program.all_steps]
        arrays = [(array.shape, array.dtype.name, array.tobytes()) for array in self.arrays.values()]
        return sha256(pickle.dumps((steps, list(map(number, program.outputs)), arrays, self.cell.mode, how))).digest()

    def with_case(self, **changes: Any) -> Self:
        return replace(self, cell=replace(self.cell, case=replace(self.cell.case, **changes)))

    def edited(self, program: Program | None, arrays: Mapping[str, Array]) -> Self:
        """With `program` recorded anew on these arrays, which checks it, and without those that it leaves unused."""
        if program is None:
            return replace(self, arrays=arrays)
        program = record(program.pruned(), Arguments.of(list(arrays.values()), {}), invalid=self.has_invalid_input)
        # A presentation counts on the arrays that there are.
        used = set(program.inputs if self.presentation else program.uses)
        kept = {name: array for (name, array), var in zip(arrays.items(), program.inputs, strict=True) if var in used}
        inputs = tuple(var for var in program.inputs if var in used)
        return replace(self.with_case(function=replace(program, inputs=inputs)), arrays=kept)

    def judge(self) -> Result:
        """Run the cell and return its result. Called in a worker."""
        try:
            return checks.run(self.loaded(), 0, screening=self.screening, resize=False)
        except NotApplicable as reason:
            return Result(Outcome.SKIPPED, str(reason))
        except Unwritable as reason:
            return Result(Outcome.ERROR, str(reason))

    def loaded(self) -> Cell:
        """The cell, with its functions and arguments again. Called in a worker."""
        for framework in self.frameworks:
            backends.prepare(framework)
        names, arrays = list(self.arrays), list(self.arrays.values())
        wrt = None if self.cell.case.wrt is None else tuple(name for name in names if name not in self.fixed)
        if self.program:
            arguments = Arguments.of(arrays, {}, names)
            return self.with_case(arguments=arguments, presentation=self.presentation, wrt=wrt).cell
        functions = {role: source.load(names)[0] for role, source in self.sources.items()}
        args, kwargs = self.sources[self.cell.framework].load(names)[1](*arrays)
        arguments = Arguments.of(args, kwargs, (), backends.unpacker(self.frameworks))
        # Slots are in the order that they were in, so they can have the arrays' new names.
        slots = tuple(replace(slot, path=n, argument=(n,)) for slot, n in zip(arguments.slots, names, strict=True))
        reference = functions.pop(REFERENCE, None)
        return self.with_case(
            functions=functions, reference=reference, arguments=replace(arguments, slots=slots), wrt=wrt
        ).cell


Proposal: TypeAlias = Callable[[], Reproducer]
"""A smaller or plainer reproducer, made only when it is tried. It raises if it is ill-typed."""
