"""Importing a framework's trace as a program.

The trace is interpreted on the call's own values, and each step is computed as it is recorded. So an importer can read
any shape, index or condition: loops are unrolled, and only the branches that are taken appear. Where such a value
depends on rounding, a run with noise may take another path, so each such run interprets the trace again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial, reduce
from operator import or_
from typing import Any, Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.place import Place
from jitconform.model.precision import Precision
from jitconform.model.time_limit import require_time
from jitconform.ops.imported import IMPORTED
from jitconform.oracle.arithmetic import Arithmetic, Calculator, KeptBudgets, widened
from jitconform.oracle.borrowing import borrowed
from jitconform.oracle.deferring import Outputs
from jitconform.oracle.noting import Held, Machine, Origin, Site, Unimportable
from jitconform.program.namespace import Namespace, Value
from jitconform.program.program import Form, Program, Step, Var

Kernel = Callable[[Sequence[Array], bool], Sequence[Array]]
"""Runs a framework's own op, given its operands and whether to use double precision. Raises `KernelError`."""


class Unmapped(Exception):
    """An importer has no mapping for this use of an op, so the op is borrowed: the framework's kernel computes it."""


class KernelError(Unimportable):
    """A framework's own kernel raised. The message is the class of its exception."""


class Role(Enum):
    """Which of an op's values are meant."""

    OPERANDS = auto()
    RESULTS = auto()
    CARRY = auto()
    """The values that one iteration of a loop passes to the next."""
    CONDITION = auto()


@dataclass(frozen=True)
class Level:
    """A replacement for all random draws: each draw becomes this quantile of its distribution."""

    quantile: float
    of_coins: float
    """The quantile behind a Bernoulli draw. JAX keeps an element if its draw is low, and TensorFlow if it is high."""


@dataclass(frozen=True)
class ImportOptions:
    """Options for importing a trace."""

    by_kernels: bool = False
    """Run every op with the framework's eager kernel, in its own dtype. That executes the trace without XLA."""
    eager_draws: bool = False
    """Each stateless random op draws as it does eagerly. By default it draws as it does under XLA."""
    level: Level | None = None
    with_places: bool = False
    """Give each step its source location. That takes time, so it is done only to locate a fault."""
    most_work: int | None = None
    """A trace whose total `Step.work` exceeds this raises `TooLarge`."""


@dataclass(frozen=True)
class Rule:
    """One call of a framework's op, or of a function with a custom derivative, that can be differentiated alone."""

    site: Site
    operands: Sequence[Value]
    """The float and complex operands."""
    results: Sequence[Value]
    function: Callable[["Importer", Sequence[Value]], Sequence[Value]]
    vjp: Callable[["Importer", Sequence[Value], Sequence[Array]], Sequence[Value]]
    jvp: Callable[["Importer", Sequence[Value], Sequence[Array]], Sequence[Value]]
    line: Callable[[int], Place] | None = None
    """Maps an operand's position to the source line of its derivative. Only custom rules have this."""


Trace = Callable[["Importer", Sequence[Any]], Mapping[str, Any]]
"""A function that interprets a framework's trace with `xp`, on a call's arrays. It returns the results by path."""


class Importer(Namespace):
    """The `xp` namespace that importers are written in. It can also read a value, and borrow a framework's kernel."""

    _machine: Machine
    is_differenced = False
    """True for finite differences, for which any op that stops a gradient must be written as `stop_gradient`."""

    def __init__(
        self,
        arithmetic: Arithmetic,
        rng: np.random.Generator,
        options: ImportOptions | None = None,
        machine: type[Machine] = Machine,
    ) -> None:
        super().__init__(machine(Calculator(arithmetic, rng), options.most_work if options else None), IMPORTED)
        self.options, self.inputs = options or ImportOptions(), dict[Var, Array]()
        self.rules: list[Rule] | None = None
        """If this is set to a list, the import appends each `Rule` to it."""
        self.borrowed_ops: dict[str, bool] = {}
        """The borrowed ops by name. True means that the op ran in double precision, or had no need to."""
        self.may_call_back = True
        """A run with noise must not fire a callback that the real run never reached, such as a solver's error."""
        self.read = Origin.NOTHING
        """The combined origin of the values that the importer has read, such as indices and conditions."""

    def given(self, array: Array, dtype: DType | None = None) -> Value:
        """Add an input to the program, such as an argument or a variable. `dtype` defaults to the array's own."""
        self.inputs[var := Var(array.shape, dtype or array.dtype)] = array
        return self.wrap(Held(var, array, Origin.NOTHING))

    def known(self, x: Value) -> Array:
        """Return the value of `x` in its own dtype. The program is then valid only for that value."""
        self.read |= x.held.origin
        return np.asarray(x.held.value).astype(x.dtype, copy=False)

    def cut(self, role: Role, values: Sequence[Any]) -> Sequence[Any]:
        """Return the values to continue with at the current site. Only an importer that judges pieces changes them."""
        return values

    def recorded_results(self) -> Mapping[int, Array] | None:
        """Return, by position, the results that the op at the current site had in the compiled run, if known."""
        return None

    def drawn(self, x: Value, origin: Origin) -> Value:
        """Return `x`, marked as a random draw."""
        return self.wrap(Held(x.held.var, x.held.value, x.held.origin | origin, x.held.variance, x.held.is_blurred))

    def borrow(self, name: str, kernel: Kernel, operands: Sequence[Value]) -> list[Any]:
        """Compute an op with the framework's own kernel. A result that is not a numeric array is returned as it is.

        Raises `Unimportable` if the kernel raises.
        """
        require_time()
        if has_callback([name]) and not self.may_call_back:
            raise Unimportable(f"this run reaches a {name}")
        floats = [x for x in operands if dtypes.is_inexact(x.dtype)]
        fixed = [None if dtypes.is_inexact(x.dtype) else self.known(x) for x in operands]

        def run(is_wide: bool, arrays: Sequence[Array]) -> tuple[Any, ...]:
            pairs = zip(arrays, floats, strict=False)
            cast = (a.astype(dtypes.doubled(x.dtype) if is_wide else x.dtype, copy=False) for a, x in pairs)
            return tuple(kernel([next(cast) if each is None else each for each in fixed], is_wide))

        values = [x.held.value if self.options.by_kernels else widened(x.held.value, x.dtype) for x in floats]
        try:
            narrow = run(False, values)
        except KernelError as error:
            raise Unimportable(f"{name} raises {error} on its own") from error
        is_exact = self.options.by_kernels or not any(is_numeric(x) and dtypes.is_inexact(x.dtype) for x in narrow)
        if not all(map(is_numeric, narrow)) or not narrow or self.options.by_kernels or (is_exact and not floats):
            self.read |= reduce(or_, (x.held.origin for x in floats), Origin.NOTHING)
            if any(map(is_numeric, narrow)):
                self.borrowed_ops.setdefault(name, is_exact)
            return [self.asarray(x) if is_numeric(x) else x for x in narrow]

        wide = _in_double_precision(partial(run, True), values, narrow) if floats else None
        is_narrow = wide is None and any(dtypes.can_widen(x.dtype) for x in narrow)
        self.borrowed_ops[name] = self.borrowed_ops.get(name, True) and not is_narrow
        held = [x.held for x in floats or [self.asarray(0.0)]]
        results = tuple(Var(x.shape, x.dtype) for x in narrow)
        options = {"kernel": partial(run, wide is not None), "is_narrow": is_narrow}
        step = Step(borrowed(name), tuple(x.var for x in held), results, options, several=True)
        return list(map(self.wrap, self._machine.noted(step, held, values or [held[0].value], wide or narrow)))

    def program(self, outputs: Iterable[Value], paths: Iterable[str] = ()) -> Program:
        """Return the program of the recorded steps that these outputs need."""
        variables = tuple(x.held.var for x in outputs)
        return Program(tuple(self.inputs), tuple(self._machine.steps), variables, tuple(paths)).pruned()

    def as_called(self, program: Program) -> Program:
        """Return `program` with each composed op, such as `softmax`, as one step. The variables stay the same."""
        steps: dict[Step, Step | None] = {step: step for step in program.steps}
        known = {*program.inputs, *program.makers}
        for positions, whole in self._machine.wholes:
            parts = [step for at in positions if (step := self._machine.steps[at]).op is not Form.CONSTANT]
            needed, made = [step for step in parts if step in steps], {var for step in parts for var in step.results}
            if needed and made.issuperset(whole.results) and known.issuperset(whole.operands):
                steps |= dict.fromkeys(needed) | {needed[-1]: whole}
        return replace(program, steps=tuple(filter(None, steps.values()))).pruned()

    @property
    def place(self) -> Place | None:
        """Return the source location that new steps get."""
        return self._machine.place

    @property
    def site(self) -> Site:
        return self._machine.site

    @site.setter
    def site(self, site: Site) -> None:
        self._machine.site = site

    def move_to(self, place: Place | None, op: str = "") -> None:
        """Attribute the next steps to this source location and this op of the framework's."""
        self._machine.place, self._machine.traced_as = place, op

    @contextmanager
    def at_precision(self, precision: Precision) -> Iterator[None]:
        """Give this precision to the matmuls and convolutions inside the `with` block."""
        before, self._machine.precision = self._machine.precision, precision
        try:
            yield
        finally:
            self._machine.precision = before

    @property
    def calculator(self) -> Calculator:
        return self._machine.calculator


def has_callback(ops: Iterable[str]) -> bool:
    """Return whether any of these borrowed ops calls back into the user's Python."""
    return any(name.endswith("callback") for name in ops)


def is_numeric(value: Any) -> bool:
    """Return whether `value` is a NumPy array of numbers or booleans, and not of strings, keys or handles."""
    return isinstance(value, np.ndarray) and dtypes.kind(value.dtype) != "string" and value.dtype.itemsize > 0


def _in_double_precision(
    run: Callable[[Sequence[Array]], tuple[Array, ...]], values: Sequence[Array], narrow: Sequence[Array]
) -> tuple[Array, ...] | None:
    """Return the op's results in double precision, or None if it has no such kernel or returns a narrower dtype."""
    try:
        wide = run(values)
    except KernelError:
        return None
    pairs = zip(wide, narrow, strict=True)
    return wide if all((a.shape, a.dtype) == (b.shape, dtypes.doubled(b.dtype)) for a, b in pairs) else None


@dataclass(frozen=True)
class Imported:
    """A trace as a program, with the values that it has in one arithmetic."""

    trace: Trace
    options: ImportOptions
    count: int
    """The number of the program's inputs that are the call's arrays. The rest are variables."""
    program: Program
    arrays: Sequence[Array]
    outputs: MutableMapping[str, Array]
    open_rules: set[str]
    left_the_range: bool
    origins: Mapping[str, Origin] = field(repr=False)
    """The rounding and the random draws that each output depends on, by path."""
    borrowed: Mapping[str, bool]
    """The borrowed ops by name, as in `Importer.borrowed_ops`."""
    depends_on_rounding: bool
    """True if an index or a condition depends on rounding, so that a run with noise might give another program."""
    as_called: Program = field(repr=False)
    """See `Importer.as_called`. Without source locations this is the same as `program`."""
    kept_budgets: KeptBudgets = field(default_factory=dict, repr=False)
    calls: Sequence[tuple[Step, Site]] = field(default=(), repr=False)
    """See `Machine.calls`. It includes the steps that no output needs."""

    @classmethod
    def of(cls, trace: Trace, arrays: Sequence[Array], options: ImportOptions | None = None) -> Self:
        """Import a trace in exact arithmetic. Raises `Unimportable`."""
        xp = Importer(Arithmetic(), np.random.default_rng(0), options)
        results = trace(xp, list(map(xp.given, arrays)))
        return cls.after(trace, xp, len(arrays), results)

    @classmethod
    def after(cls, trace: Trace, xp: Importer, count: int, results: Mapping[str, Any]) -> Self:
        """Collect the program and its values from `xp`, which has already interpreted the trace."""
        numbers = {path: x for path, x in results.items() if isinstance(x, Value)}
        # A draw that an index or a branch depends on may reach any result.
        draws = xp.read & ~Origin.ROUNDING
        program = xp.program(numbers.values(), numbers)
        return cls(
            trace,
            xp.options,
            count,
            program,
            list(xp.inputs.values()),
            Outputs({path: x.held for path, x in numbers.items()}),
            xp.calculator.open_rules,
            xp.calculator.left_the_range,
            {path: x.held.origin | draws for path, x in numbers.items()},
            xp.borrowed_ops,
            Origin.ROUNDING in xp.read,
            xp.as_called(program) if xp.options.with_places else program,
            calls=xp._machine.calls,
        )

    @property
    def results(self) -> dict[str, Array]:
        """Return the outputs, rounded to their dtypes."""
        return {path: self.outputs[path].astype(var.dtype) for path, var in self.program.named_outputs.items()}

    @property
    def follows_its_run(self) -> bool:
        """Return whether the program may take an index, a condition or a quantised value from the compiled run."""
        return any(not dtypes.is_inexact(var.dtype) for var in self.program.inputs[self.count :])

    @property
    def is_quantised(self) -> bool:
        return any(var.dtype == np.int8 for var in self.program.inputs[self.count :])

    @property
    def drawn(self) -> set[str]:
        """Return the paths of the outputs that depend on a random draw whose stream compilation changes."""
        return {path for path, origin in self.origins.items() if Origin.OPEN_DRAW in origin}

    def again(self, arrays: Sequence[Array], arithmetic: Arithmetic, rng: np.random.Generator) -> Self:
        """Interpret the trace again. A run that fails, as by indexing past the end of a list, has no outputs."""
        xp = Importer(arithmetic, rng, self.options)
        xp.may_call_back = has_callback(self.borrowed)
        given = [
            xp.given(array, var.dtype) for array, var in zip(arrays[: self.count], self.program.inputs, strict=False)
        ]
        try:
            return self.after(self.trace, xp, self.count, self.trace(xp, given))
        except (Unimportable, IndexError):
            return replace(self, outputs={})
