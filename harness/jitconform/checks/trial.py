"""A trial is one call of a cell's function, with everything that is needed to judge that call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from math import inf
from typing import Any

import numpy as np

from jitconform import backends
from jitconform.backends import gpus
from jitconform.backends.protocol import Call
from jitconform.checks import presentation
from jitconform.checks.derivative import Derivative
from jitconform.checks.isolation import global_generators_kept
from jitconform.checks.subject import Subject
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.case import (
    Case,
    Cell,
    Function,
    InterceptedCase,
    NativeCase,
    PortableCase,
    PortCase,
    Presentation,
)
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError, CouldNotRun, NotApplicable, WrongDevices
from jitconform.model.nests import named_leaves
from jitconform.model.precision import Precision
from jitconform.model.result import COMPILE_ONLY
from jitconform.model.run import Raised, Returned, Run
from jitconform.model.usage import Variation
from jitconform.model.wording import OF_A_PORT, OF_A_REFERENCE, OF_BACKENDS, SideNames, listed
from jitconform.ops.op import Op
from jitconform.oracle import layout
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.importing import Imported, ImportOptions
from jitconform.oracle.verdict import Demands, default_resolution
from jitconform.program.derivatives import DifferentiatingRecorder
from jitconform.program.namespace import Namespace, on_machine
from jitconform.program.program import Form, Program
from jitconform.program.recorder import Recorder, record


class Sources(Enum):
    """The inputs with respect to which a gradient is taken."""

    EVERYTHING = auto()
    ARGUMENTS = auto()
    """Only the arguments. A reference lacks the function's weights, and so does an original unless it shares them."""
    WEIGHTS = auto()
    PLAIN_ARGUMENTS = auto()
    """Only real arrays outside the framework's containers. They are checked if the rest has no derivative."""


@dataclass
class Trial:
    """One call to judge. Each property is computed on first use, so a check pays only for what it reads."""

    cell: Cell
    seed: int
    arguments: Arguments
    """The function's arguments, with each generator sampled to an array."""
    screening: bool = False
    resized: bool = False
    """True if the arguments are truncated or repeated from the case's own, or come from a `variation`."""
    variation: Variation | None = None
    sources: Sources = Sources.EVERYTHING
    eager_run: Run | None = None
    """The eager run of the model, or of its original, if choosing the `variation` has made one already."""

    @property
    def case(self) -> Case:
        return self.cell.case

    @property
    def is_portable(self) -> bool:
        """Return whether the program is recorded from calls of `xp`, and not imported from a framework's trace."""
        return isinstance(self.case, PortableCase)

    @cached_property
    def rng(self) -> np.random.Generator:
        """Return the generator for cotangents and the oracle's noise. It is independent of those for the inputs."""
        return np.random.default_rng([self.seed, 2**32])

    @cached_property
    def function(self) -> Subject:
        """Return the case's function in the cell's framework."""
        return self._function_in(self.cell.framework)

    @cached_property
    def subject(self) -> Subject:
        """Return what is compiled: the function, or in a gradient cell its derivative."""
        return self.differentiated(self.function) if self.cell.mode else self.function

    @cached_property
    def original(self) -> Subject | None:
        """Return the original that this cell's function is a port of, or None if the trial is not compared with one."""
        case = self.case
        if not (isinstance(case, PortCase) and case.judges_a_port(self.cell.framework)):
            return None
        if self.cell.check == COMPILE_ONLY or (self.sources is Sources.WEIGHTS and case.rewritten is None):
            return None
        if case.reference or ((expected := case.expect.get(case.original)) and not expected.runs_eagerly):
            return None
        if reason := backends.why_missing(case.original):
            raise CouldNotRun(f"{self.side_names.other} cannot run: {reason}")
        original = self._function_in(case.original, case.rewritten)
        if self.sources is not Sources.WEIGHTS:
            return original
        # Gradients for weights are comparable only if the original uses the same variable objects.
        weight_ids = set(map(id, self.weights.values()))
        return original if weight_ids and weight_ids <= set(map(id, _weights_of(original).values())) else None

    @property
    def reference(self) -> Function | None:
        return (
            self.case.reference if isinstance(self.case, NativeCase) and self.sources is not Sources.WEIGHTS else None
        )

    @property
    def side_names(self) -> SideNames:
        """Return what to call the function and the one that it is compared with. A model is compared with itself."""
        return OF_A_REFERENCE if self.reference else OF_BACKENDS if self.case.usage else OF_A_PORT

    @property
    def presentation(self) -> Presentation | None:
        """Return the case's presentation. For a vectorised one, draw the other rows of the batch."""
        how = self.case.presentation if isinstance(self.case, PortableCase) else None
        if not how or not how.vectorised or how.neighbours:
            return how
        return replace(how, neighbours=tuple(self.case.arguments.draw(self.cell.dtype, self.seed + 1).arrays))

    @property
    def presented(self) -> Call:
        """Return the subject's call as the compiler gets it."""
        subject, how = self.subject, self.presentation
        return presentation.presented(subject.driver, subject.call, how) if how else subject.call

    @cached_property
    def program(self) -> Program:
        """Record the program of a portable function."""
        case = self.case
        assert isinstance(case, PortableCase)
        return _recorded(lambda: record(case.function, self.arguments, for_oracle=True)).at_precision(self._precision)

    @cached_property
    def weights(self) -> Mapping[str, Any]:
        """Return the function's weights that this trial differentiates, by name."""
        wanted = self.sources in (Sources.EVERYTHING, Sources.WEIGHTS) and self.case.wrt is None
        return _weights_of(self.function) if wanted and not self.is_portable else {}

    @cached_property
    def derivative(self) -> Derivative:
        assert self.cell.mode is not None
        positions = [] if self.sources is Sources.WEIGHTS else self.case.differentiated(self.cell.dtype)
        is_plain = self.sources is Sources.PLAIN_ARGUMENTS
        if is_plain:
            slots, arrays = self.arguments.slots, self.arguments.arrays
            positions = [p for p in positions if dtypes.is_float(arrays[p].dtype) and not slots[p].in_container]
        if not positions and not self.weights:
            raise NotApplicable("there is no floating-point argument, and no trainable weight")
        results: Mapping[str, layout.Shaped]
        results = self.program.named_outputs if self.is_portable else self._eager_results()
        results = {path: array for path, array in results.items() if dtypes.is_float(array.dtype) or not is_plain}
        weights = {name: self.function.driver.to_numpy(weight) for name, weight in self.weights.items()}
        return Derivative.of(self.cell.mode, self.arguments, positions, weights, results, self.rng)

    def differentiated(self, function: Subject, primal: Function | None = None) -> Subject:
        """Return the derivative of `function` as a subject. If `primal` is given, it is differentiated instead."""
        driver, derivative = function.driver, self.derivative
        weights = list(self.weights.values()) if function is self.function or function is self.original else []
        taken = derivative.function(
            driver, primal or driver.inline(function.call.function), driver.named_leaves, weights
        )
        call = Call(taken, derivative.arguments, wide=function.call.wide)
        return Subject(driver, call, function.trace_info, function.found, derivative.names)

    @cached_property
    def derivative_program(self) -> Program:
        assert isinstance(self.case, PortableCase)
        return self.recorded_derivative(self.case.function)

    def recorded_derivative(self, portable: Function) -> Program:
        """Record the program of a portable function's derivative, with this trial's modes and directions."""
        derivative, recorder = self.derivative, DifferentiatingRecorder()
        unpack = None if self.is_portable else backends.unpacker(self.cell.frameworks)
        function = derivative.function(
            recorder, recorder.native(portable, unpack), partial(named_leaves, unpack=unpack)
        )
        program = _recorded(lambda: recorder.record(function, derivative.arguments))
        return replace(program, paths=tuple(derivative.names)).at_precision(self._precision)

    def recorded_reference(self) -> tuple[Program, Sequence[Array]] | None:
        """Return the reference's program and its inputs, or None if it makes a NumPy call that the catalogue lacks."""
        reference, unpack = self.reference, backends.unpacker(self.cell.frameworks)
        assert reference is not None
        # A program never promotes dtypes, so the reference's constants decide whether it needs the widened arrays.
        for arrays in (self.arguments.arrays, [dtypes.widen(array) for array in self.arguments.arrays]):
            recorder = Recorder(for_oracle=True)
            function = recorder.native(lambda xp, *args, **kwargs: reference(*args, **kwargs), unpack)
            with suppress(CaseError), self.function.kept():
                return _recorded(partial(recorder.record, function, self.arguments.holding(arrays))), arrays
        return None

    @property
    def truth(self) -> Program:
        """Return the recorded program of a portable function, or in a gradient cell the program of its derivative."""
        return self.derivative_program if self.cell.mode else self.program

    def oracle(self, imported: Imported | None = None, **options: Any) -> DerivedOracle:
        """Make the oracle for an imported program, or by default for the recorded program `truth`."""
        case, cell = self.case, self.cell
        if imported:
            return self.oracle_of(imported.program, imported.arrays, imported=imported, **options)
        is_one_call = case.is_catalogued and not cell.mode and len(self.program.steps) == 1
        arguments = self.derivative.arguments if cell.mode else self.arguments
        return self.oracle_of(self.truth, arguments.arrays, single_op=is_one_call, **options)

    def oracle_of(self, program: Program, arrays: Sequence[Array], **options: Any) -> DerivedOracle:
        case, arithmetic = self.case, self.arithmetic
        options |= {"gradient": bool(self.cell.mode), "tolerance": case.tolerance, "catalogued": case.is_catalogued}
        return DerivedOracle(
            program, arrays, self.rng, has_tf32=arithmetic.has_tf32, on_gpu=arithmetic.on_gpu, **options
        )

    @property
    def arithmetic(self) -> Arithmetic:
        """Return the exact arithmetic, with the budgets of the cell's device."""
        return Arithmetic(has_tf32=gpus.has_tf32(self.cell.device), on_gpu=self.cell.device == "gpu")

    def eager_beside(self, compiled: Run) -> Run | None:
        """Return the subject's eager run. None if it has none, or if XLA would only compile the same ops one by one."""
        is_spared = (self.case.is_catalogued and self.is_portable) or self.screening
        repeats = is_spared and self.subject.driver.compiles_eager_ops and isinstance(compiled, Returned)
        return self.subject.eager if self.function.has_eager_run and not repeats else None

    @property
    def demands(self) -> Demands:
        """Return the evidence that a pass needs. It depends on the program's dtypes, so call this after the import."""
        case = self.case
        # The gradient for an empty argument is empty too, and may pass. The values check is then the evidence.
        demands = Demands(case.resolution or inf, case.is_catalogued, case.is_catalogued or self._is_default_gradient)
        if case.resolution or case.tolerance or case.is_catalogued:
            return demands
        used = {var.dtype for program in self._programs for var in (*program.inputs, *program.computed)}
        used |= {array.dtype for array in self.arguments.arrays}
        return replace(demands, resolution=default_resolution([*map(dtypes.name, used), self.matmul or ""]))

    @property
    def _is_default_gradient(self) -> bool:
        return bool(self.cell.mode) and self.case.checks is None

    @property
    def is_elementwise(self) -> bool:
        """Return whether the function is elementwise, so that a profile of its error by input value means something."""
        steps = self.program.steps if self.is_portable else ()
        return bool(steps) and all(s.op.elementwise if isinstance(s.op, Op) else s.op is Form.CONSTANT for s in steps)

    @property
    def _programs(self) -> list[Program]:
        return [self.truth] if self.is_portable else self.subject.programs

    @property
    def matmul(self) -> str | None:
        """Return the name of the coarsest precision among the judged matmuls, or None if there were none."""
        has_tf32 = gpus.has_tf32(self.cell.device)
        used = {each.on_device(has_tf32) for program in self._programs for each in program.precisions}
        return (
            min(used, key=lambda each: (each.operand_bits or inf, each.sum_bits or inf, each.name)).name
            if used
            else None
        )

    @property
    def _precision(self) -> Precision:
        return backends.driver(self.cell.framework, self.cell.runs_on, self.case.matmul).matmul_precision()

    def _eager_results(self) -> Mapping[str, Array]:
        for each in filter(None, (self.function, self.original)):
            if each.unrestorable:
                raise NotApplicable(f"an eager run would change {listed(each.unrestorable)}, which cannot be restored")
            if isinstance(each.any_run, Raised):
                raise NotApplicable(f"the function raises, so it has no derivative: {each.any_run}")
        results = self.function.arrays(self.function.any_run)
        return layout.in_common(results, self.original.arrays(self.original.any_run))[0] if self.original else results

    def _function_in(self, framework: str, native: Function | None = None) -> Subject:
        """Return the case's function in `framework`, or `native` in its place if that is given."""
        case, driver = self.case, backends.driver(framework, self.cell.runs_on, self.case.matmul)
        if isinstance(case, InterceptedCase):
            call, options = Call(case.functions[framework], self.arguments), ImportOptions(most_work=case.most_work)
            return Subject(
                driver, call, driver.tracer.trace_info(call), names=case.result_names, options=options, is_replayed=True
            )
        if isinstance(case, NativeCase):
            native = case.functions[framework] if native is None else native
            call = Call(native, self.arguments, native=True, jit_compile=case.jit_compile)
            subject = Subject.native(driver, call.sharing(case.usage.wrapped) if case.usage else call)
            # A port runs where TensorFlow's variables are. If JAX's side were skipped there, nothing would judge it.
            constants = subject.trace_info.constants if len(case.functions) == 1 else ()
            home = backends.home_of(framework, [*subject.trace_info.variables.values(), *constants])
            if home and home != self.cell.runs_on == self.cell.device:
                raise WrongDevices(f"its weights are on the {home.upper()}")
            return subject
        assert isinstance(case, PortableCase)
        # Invalid inputs need not be recordable.
        wide = not case.contracts and self.program.needs_64_bits
        return Subject(
            driver, Call(on_machine(Namespace(driver), case.function, driver.is_array), self.arguments, wide=wide)
        )


def _weights_of(function: Subject) -> Mapping[str, Any]:
    return function.run(lambda call: function.driver.tracer.weights(call, function.trace_info, function.found))


def _recorded(recording: Callable[[], Program]) -> Program:
    """Record a program. Recording runs no framework, so an exception is the function's fault, and a `CaseError`."""
    try:
        with global_generators_kept():
            return recording()
    except (CaseError, NotApplicable, MemoryError):
        raise
    except Exception as error:
        raise CaseError(f"the function raises {type(error).__name__}: {error}") from error
