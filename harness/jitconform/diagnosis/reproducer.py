"""A cell with its inputs drawn, as plain data that can be sent to a worker and shrunk."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from hashlib import sha256
from typing import Any, Self, TypeAlias

import numpy as np

from jitconform import backends, checks
from jitconform.backends.scripts import Dialect
from jitconform.checks.preparing import at_other_sizes
from jitconform.checks.trial import Trial
from jitconform.diagnosis.replaying import replayable
from jitconform.diagnosis.scripts.writer import Writer
from jitconform.diagnosis.whole import OpaqueCase
from jitconform.model.arguments import Arguments
from jitconform.model.case import Case, Cell, InterceptedCase, PortableCase, PortCase, Presentation
from jitconform.model.dtypes import Array
from jitconform.model.errors import NotApplicable
from jitconform.model.result import Result
from jitconform.oracle.importing import ImportOptions
from jitconform.oracle.noting import Unimportable
from jitconform.program.program import Program
from jitconform.program.recorder import record

RESERVED = ("xp", "jc", "self", "compiled", "eager", "got", "result", "results", "found", "row", "carry", "tape")
"""The names that scripts use for themselves."""
_NO_ARGUMENTS = Arguments.of((), {})


@dataclass(frozen=True)
class Reproducer:
    cell: Cell
    """The cell. Its case has a seed and no arguments, and its function is a `Program` unless `whole` is set."""
    arrays: Mapping[str, Array]
    """The inputs, keyed by the identifiers that a script uses for them."""
    whole: OpaqueCase | None = None
    fixed: frozenset[str] = frozenset()
    """The names of the arrays that no gradient is taken for."""
    screening: bool = False

    @classmethod
    def each(cls, cell: Cell, seed: int) -> Iterator[Self]:
        """Yield a reproducer for each of the cell's programs, at each size that the cell is checked at."""
        with checks.checking():
            first = checks.prepare(cell, seed)
            for trial in (first, *at_other_sizes(first)):
                with suppress(Unimportable, NotApplicable):
                    yield from cls._recorded(trial) if isinstance(cell.case, PortableCase) else cls.imported(trial)

    @classmethod
    def kept(cls, cell: Cell, whole: OpaqueCase) -> Self:
        """Return a reproducer that keeps a native case unchanged, for a failure that none of its programs shows."""
        cleared = {"run": None} if isinstance(cell.case, InterceptedCase) else {}
        cleared |= {"rewritten": None} if isinstance(cell.case, PortCase) else {}
        return cls(cell, {}, whole).with_case(arguments=_NO_ARGUMENTS, functions={}, reference=None, **cleared)

    @classmethod
    def _recorded(cls, trial: Trial) -> Iterator[Self]:
        cell, case, names = trial.cell, trial.case, Writer(backends.dialect(trial.cell.framework), RESERVED)
        assert isinstance(case, PortableCase)
        arrays = {names.fresh(path): array for path, array in trial.arguments.named.items()}
        fixed = frozenset(name for at, name in enumerate(arrays) if at not in case.differentiated(cell.dtype))
        program = record(case.function, trial.arguments, invalid=bool(case.contracts))
        yield cls(cell, arrays, fixed=fixed).with_case(
            function=program.returning(*program.outputs),
            arguments=_NO_ARGUMENTS,
            seed=trial.seed,
            presentation=trial.presentation,
        )

    @classmethod
    def imported(cls, trial: Trial) -> Iterator[Self]:
        """Yield the function's imported program under the cell's check, then for a gradient the gradient's program."""
        cell, function = trial.cell, trial.function
        for is_derivative in (False, True) if cell.mode else (False,):
            subject = trial.subject if is_derivative else function
            imported = subject.imported(
                () if cell.mode else function.trace_info.variables, ImportOptions(with_places=True)
            )
            if replay := replayable(imported.program, imported.as_called, imported.arrays, cell.framework):
                yield cls._replaying(trial, *replay, is_differentiated=bool(cell.mode) and not is_derivative)

    @classmethod
    def of_a_piece(cls, trial: Trial, program: Program, arrays: Sequence[Array]) -> Iterator[Self]:
        """Yield a reproducer for one piece (a short part of the function), on the operands of the compiled run."""
        if replay := replayable(program, program, arrays, trial.cell.framework):
            yield cls._replaying(trial, *replay, is_differentiated=False)

    @classmethod
    def _replaying(cls, trial: Trial, program: Program, arrays: Sequence[Array], *, is_differentiated: bool) -> Self:
        common = {field.name: getattr(trial.case, field.name) for field in fields(Case)}
        common |= {"arguments": _NO_ARGUMENTS, "seed": trial.seed, "wrt": None, "usage": None}
        cell = trial.cell if is_differentiated else replace(trial.cell, check="values", mode=None)
        named = {f"x{n}": array for n, array in enumerate(arrays, 1)}
        return cls(replace(cell, case=PortableCase(**common, function=program)), named)

    @classmethod
    def portable(cls, program: Program, arrays: Mapping[str, Array], framework: str, mode: str | None = None) -> Self:
        """Return a reproducer, on the CPU, for a program that no case declares."""
        dtype, name = program.outputs[0].dtype, "_of_".join(program.ops[::-1])
        case = PortableCase(
            name=name, function=program, frameworks=(framework,), arguments=_NO_ARGUMENTS, dtypes=(dtype,)
        )
        return cls(
            Cell(replace(case, seed=0), "gradients" if mode else "values", framework, "cpu", dtype, mode), arrays
        )

    @property
    def program(self) -> Program | None:
        """The case's function as a `Program`, or None for a case that is kept whole."""
        function = self.cell.case.function if isinstance(self.cell.case, PortableCase) else None
        return function if isinstance(function, Program) else None

    @property
    def presentation(self) -> Presentation | None:
        """How the operands reach the compiler. A vectorised batch's other rows are resized to the current arrays."""
        if not isinstance(self.cell.case, PortableCase) or not (how := self.cell.case.presentation):
            return None
        pairs = zip(how.neighbours or self.arrays.values(), self.arrays.values(), strict=True)
        return replace(how, neighbours=tuple(np.resize(other, array.shape) for other, array in pairs))

    @property
    def has_invalid_input(self) -> bool:
        return self.cell.check == "invalid"

    @property
    def dialect(self) -> Dialect:
        return backends.dialect(self.cell.framework)

    @property
    def frameworks(self) -> list[str]:
        return list(self.cell.frameworks)

    @property
    def fingerprint(self) -> bytes:
        """A hash that is equal for two reproducers which different edits have made the same."""
        program, how = self.program or Program((), (), ()), self.presentation
        number = {var: position for position, var in enumerate(program.all_vars)}.get
        steps = [(step.name, list(map(number, step.uses)), dict(step.options)) for step in program.all_steps]
        arrays = [(array.shape, array.dtype.name, array.tobytes()) for array in self.arrays.values()]
        return sha256(pickle.dumps((steps, list(map(number, program.outputs)), arrays, self.cell.mode, how))).digest()

    def with_case(self, **changes: Any) -> Self:
        return replace(self, cell=replace(self.cell, case=replace(self.cell.case, **changes)))

    def edited(self, program: Program | None, arrays: Mapping[str, Array]) -> Self:
        """Return a copy with `program` recorded again on `arrays`, which type-checks it, and unused arrays dropped."""
        assert program is not None
        program = record(program.pruned(), Arguments.of(list(arrays.values()), {}), invalid=self.has_invalid_input)
        # Any presentation but sharding refers to the arrays by position, so it needs all of them.
        used = set(program.inputs if self.presentation and self.presentation.sharded is None else program.uses)
        kept = {name: array for (name, array), var in zip(arrays.items(), program.inputs, strict=True) if var in used}
        inputs = tuple(var for var in program.inputs if var in used)
        return replace(self.with_case(function=replace(program, inputs=inputs)), arrays=kept)

    def judge(self, examine: checks.Examine | None = None) -> Result:
        """Run the cell and return its result. Called in a worker."""
        return checks.run(self.loaded(), 0, screening=self.screening, resize=bool(self.whole), examine=examine)

    def loaded(self) -> Cell:
        """Return the cell with its functions and arguments restored. Called in a worker."""
        for framework in self.frameworks:
            backends.prepare(framework)
        if self.whole:
            return self.whole.load()
        arguments = Arguments.of(list(self.arrays.values()), {}, list(self.arrays))
        wrt = None if self.cell.case.wrt is None else tuple(name for name in self.arrays if name not in self.fixed)
        return self.with_case(arguments=arguments, presentation=self.presentation, wrt=wrt).cell


Proposal: TypeAlias = Callable[[], Reproducer]
"""A function that builds a smaller or simpler reproducer when it is tried. It raises if that would be ill-typed."""
