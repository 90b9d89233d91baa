"""One cell with its inputs drawn: what every check starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jitconform import backends
from jitconform.backends.protocol import Call
from jitconform.checks.presented import Presented
from jitconform.checks.subject import Subject, host_randomness_kept
from jitconform.model.arguments import Arguments
from jitconform.model.case import Case, Cell
from jitconform.model.errors import CaseError, NotApplicable
from jitconform.model.run import Phase, enter
from jitconform.program.derivatives import DifferentiatingRecorder
from jitconform.program.namespace import Namespace, on_machine
from jitconform.program.program import Program


@dataclass(frozen=True)
class Trial:
    cell: Cell
    seed: int
    screening: bool = False
    """Whether to spare an eager run that XLA would compile op by op, unless the compiled result is wrong."""

    @property
    def case(self) -> Case:
        return self.cell.case

    @cached_property
    def arguments(self) -> Arguments:
        return self.case.arguments.draw(self.cell.dtype, self.seed)

    @cached_property
    def rng(self) -> np.random.Generator:
        """For cotangents and the oracle's noise; apart from the streams that draw the inputs."""
        return np.random.default_rng([self.seed, 2**32])

    @cached_property
    def program(self) -> Program:
        """A portable function's ops."""
        recorder, function = DifferentiatingRecorder(), self.case.functions[self.cell.framework]
        return as_case_error(lambda: recorder.record(recorder.native(function), self.arguments))

    @cached_property
    def subject(self) -> Subject:
        return self._subject(self.cell.framework)

    @cached_property
    def original(self) -> Subject | None:
        """The function that this cell's is a port of, where that is what it must agree with."""
        name, expected = self.case.original, self.case.expect.get(self.case.original or "")
        if name in (None, self.cell.framework) or self.case.reference or (expected and not expected.runs_eagerly):
            return None
        assert name is not None
        if reason := backends.why_missing(name):
            raise NotApplicable(f"the port's original cannot run: {reason}")
        self.subject.reports_variables = False
        original = self._subject(name)
        original.reports_variables = False
        return original

    def _subject(self, framework: str) -> Subject:
        driver, function = backends.driver(framework, self.cell.device, self.cell.tf32), self.case.functions[framework]
        if self.case.portable:
            native = on_machine(Namespace(driver), function, driver.is_array)
            # Invalid inputs need not be recordable.
            call = Call(native, self.arguments, not self.case.contracts and self.program.needs_64_bits)
            if how := self.case.presentation:
                neighbours = how.neighbours or self.case.arguments.draw(self.cell.dtype, self.seed + 1).arrays
                return Presented(driver, call, presentation=how, neighbours=neighbours)
            return Subject(driver, call)
        call = Call(function, self.arguments)
        enter(Phase.TRACE)
        with host_randomness_kept():
            return Subject(driver, call, driver.survey(call), reports_variables=True)


def as_case_error(record: Callable[[], Any]) -> Program:
    """Recording runs no framework, so whatever a portable function raises there is its own fault."""
    try:
        program: Program = record()
    except (CaseError, NotApplicable):
        raise
    except Exception as error:
        raise CaseError(f"the function raises {type(error).__name__}: {error}") from error
    return program
