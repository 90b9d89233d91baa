"""A case, which is a function with its inputs, and the cells that it expands to.

A cell is a case under one check, framework, device, dtype and variant, and runs as one pytest item.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import product
from typing import Any, TypeAlias

from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array, DType
from jitconform.model.installed import DEVICES, FRAMEWORKS
from jitconform.model.policy import Policy
from jitconform.model.result import COMPILE_ONLY, Result
from jitconform.model.run import Phase, Raised, Returned
from jitconform.model.usage import Usage

Function: TypeAlias = Callable[..., Any]

CHECKS = ("compiled", "values", "gradients")


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    reason: str


@dataclass(frozen=True)
class ExpectedError:
    """An error that a case expects: a refusal to compile, or a runtime error if `phase` is `Phase.RUN`."""

    error: str
    phase: Phase | None
    match: str = ""
    runs_eagerly: bool = False

    @property
    def check(self) -> str:
        return "errors" if self.phase is Phase.RUN else "refusal"

    def accepts(self, raised: Raised) -> bool:
        in_phase = raised.phase is self.phase if self.phase else raised.phase is not Phase.RUN
        return in_phase and self.error in raised.classes and bool(re.search(self.match, raised.text))

    def __str__(self) -> str:
        phase = f" at {self.phase}" if self.phase else ""
        return self.error + phase + (f" matching {self.match!r}" if self.match else "")


class Contract(Enum):
    """What a framework promises for an invalid input."""

    RAISES = auto()
    DEFINED = auto()
    """The framework returns what the op's reference returns."""
    TOLERATED = auto()
    """The framework promises neither an error nor a value, but elements with valid inputs must still be right."""


@dataclass(frozen=True)
class Presentation:
    """How a function's operands reach the compiler. The right answer is the same, but the compiler's path is not."""

    constants: int = 0
    """How many of the arrays, counting from the last, are compile-time constants."""
    vectorised: bool = False
    """The operands are the middle row of a batch of three, under the framework's vectorising map."""
    neighbours: tuple[Array, ...] = field(default=(), compare=False)
    """The other two rows of that batch. By default they are drawn with the next seed."""
    unknown_shapes: bool = False
    """The function is traced without the sizes of its operands' axes."""
    sharded: int | None = None
    """The axis along which each operand and result is split among the devices, if it has that axis."""
    piece: tuple[int, ...] | None = None
    """An elementwise function is compiled for this shape, and called on each such chunk of its operands in turn."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """The fields that all cases share. Every case is a `PortableCase`, a `NativeCase` or a `PortCase`."""

    name: str
    frameworks: tuple[str, ...]
    """The frameworks whose results are judged."""
    arguments: Arguments
    dtypes: tuple[DType, ...]
    chose_dtypes: bool = False
    """True if the dtypes were chosen, as with `dtypes=`, and are not the default."""
    devices: tuple[str, ...] | None = None
    """The devices to run on. None means the devices of the pytest run."""
    checks: tuple[str, ...] | None = None
    """The checks to make. None means all that apply."""
    gradients: tuple[str, ...] = ("reverse",)
    wrt: tuple[int | str, ...] | None = None
    expect: Mapping[str, ExpectedError] = field(default_factory=dict)
    tolerance: Tolerance | None = None
    resolution: float | None = None
    """The relative error beyond which a pass gets the caveat `coarse`. None means each dtype's default."""
    policy: Policy = field(default_factory=Policy)
    seed: int | None = None
    matmul: str | None = None
    """One of `MATMULS`. None keeps the caller's precision."""
    speed: bool = False
    """If true, the call is also timed with and without XLA."""
    cards: tuple[str, ...] = ()
    """The GPUs that the function is compiled for. If there are any, it is not run."""
    usage: Usage | None = None
    """The other calls that production would make. Only a model that `jitconform check` has loaded has them."""
    family: str | None = None
    variant: str | None = None

    @property
    def callables(self) -> list[Function]:
        """The functions that the user gave for this case."""
        return []

    @property
    def is_catalogued(self) -> bool:
        """True if the case is one op of the catalogue.

        Such a case gets no caveats, because it draws empty inputs, and inputs with unspecified results, on purpose.
        """
        return False

    def has_gradients(self, tested: DType) -> bool:
        return bool(self.differentiated(tested))

    def differentiated(self, tested: DType) -> list[int]:
        """Return the positions in `arguments.arrays` of the arrays that the function is differentiated by."""
        arrays = zip(self.arguments.slots, self.arguments.dtypes_under(tested), strict=True)
        frozen = self.usage.frozen if self.usage else ()
        return [
            position
            for position, (slot, dtype) in enumerate(arrays)
            if dtypes.is_inexact(dtype) and (self.wrt is None or set(slot.argument) & set(self.wrt))
            if slot.argument[0] not in frozen
        ]

    def cells(self, devices: tuple[str, ...]) -> Iterator["Cell"]:
        for dtype, framework in product(self.dtypes, self.frameworks):
            for check, mode in self._checks(framework, dtype):
                if not self.cards:
                    yield from (Cell(self, check, framework, device, dtype, mode) for device in devices)
                elif check in ("values", "gradients") and "gpu" in (self.devices or DEVICES):
                    # Without a GPU, TensorFlow's check is the same for every card, so it gets one cell.
                    cards = self.cards if FRAMEWORKS[framework].lowers_for_cuda else [None]
                    yield from (Cell(self, COMPILE_ONLY, framework, "gpu", dtype, mode, card) for card in cards)

    def _checks(self, framework: str, dtype: DType) -> Iterator[tuple[str, str | None]]:
        if expected := self.expect.get(framework):
            yield expected.check, None
            return
        for check in self.checks or CHECKS:
            if check == "lowering":
                yield from ((check, mode) for mode in self.gradients or (None,))
            elif check != "gradients":
                yield check, None
            elif self.checks or self.has_gradients(dtype):
                yield from ((check, mode) for mode in self.gradients)


@dataclass(frozen=True, kw_only=True)
class PortableCase(Case):
    """A function written against `xp`. The right answer comes from the program that is recorded from it."""

    function: Function
    single_op: bool = False
    """True if the function is one op of the catalogue, which is then held to that op's own budget."""
    presentation: Presentation | None = None
    contracts: Mapping[str, Contract] = field(default_factory=dict)
    """What each framework promises if the inputs are invalid. A key is a framework, such as `tf`, or a framework on one
    device, such as `tf-gpu`."""
    keeps: Any = None
    """The values that a framework which tolerates the invalid input must still return. See `Invalid.keeps`."""
    for_gpu: Callable[[Array], Array] | None = None
    """A function that converts each drawn array to one that a GPU library accepts. See `Op.for_gpu`."""

    @property
    def is_catalogued(self) -> bool:
        return self.single_op

    @property
    def callables(self) -> list[Function]:
        return [self.function]


@dataclass(frozen=True, kw_only=True)
class NativeCase(Case):
    """A framework's own function, judged against `reference` or else against its imported trace."""

    functions: Mapping[str, Function]
    reference: Function | None = None
    jit_compile: bool = False
    """If true, a `tf.function` is compiled even if it lacks `jit_compile=True`."""

    @property
    def callables(self) -> list[Function]:
        return [*self.functions.values(), *filter(None, [self.reference])]

    def has_gradients(self, tested: DType) -> bool:
        """Return True, since only a trace shows whether the function has weights."""
        return True


@dataclass(frozen=True, kw_only=True)
class PortCase(NativeCase):
    """Two functions that must agree: one in each framework, or a rewrite and its original in the same one."""

    original: str
    """The framework whose function gives the right answer."""
    rewritten: Function | None = None
    """The original function, if that framework's entry in `functions` is a rewrite of it."""

    @property
    def callables(self) -> list[Function]:
        return [*super().callables, *([] if self.rewritten is None else [self.rewritten])]

    def judges_a_port(self, framework: str) -> bool:
        """Return True if this framework's function is compared with the original, and False if it is the original."""
        return self.rewritten is not None or framework != self.original


@dataclass(frozen=True, kw_only=True)
class InterceptedCase(NativeCase):
    """A call that a test has made. Its function replays the trace, so none of the test's Python runs again."""

    run: Callable[[Mapping[str, Any]], Returned] | None
    """A function that returns what the call gave, from the variables by name. None if the call was not compiled."""
    identity: str
    """A key that is equal for two calls with the same trace, even in different processes."""
    result_names: tuple[str, ...] | None = None
    most_work: int | None = None
    """The most `Step.work` that importing the trace may take; see `ImportOptions`."""


@dataclass(frozen=True)
class Cell:
    """One case under one check, framework, device, dtype and variant."""

    case: Case
    check: str
    framework: str
    device: str
    dtype: DType
    mode: str | None = None
    """How a gradient is taken, such as "reverse" or "forward-reverse"."""
    card: str | None = None

    @property
    def runs_on(self) -> str:
        return "cpu" if self.check == COMPILE_ONLY else self.device

    @property
    def frameworks(self) -> tuple[str, ...]:
        """The frameworks that the cell runs: its own, and that of the original if the case is a port."""
        original = None if self.check == COMPILE_ONLY else getattr(self.case, "original", None)
        return tuple(dict.fromkeys((self.framework, original or self.framework)))

    @property
    def variant(self) -> str | None:
        return "-".join(filter(None, (self.case.variant, self.mode, self.card))) or None

    @property
    def name(self) -> str:
        parts = (self.check, self.framework, self.device, dtypes.name(self.dtype), self.variant)
        return f"{self.case.name}[{'-'.join(filter(None, parts))}]"

    def labelled(self, result: Result) -> Result:
        """Return `result` with the fields filled in that identify this cell."""
        return replace(
            result,
            id=self.name,
            case=self.case.name,
            family=self.case.family,
            check=self.check,
            variant=self.variant,
            framework=self.framework,
            device=self.device,
            card=self.card,
            tested_dtype=dtypes.name(self.dtype),
            dtype=next(map(dtypes.name, self.case.arguments.dtypes_under(self.dtype)), None),
        )
