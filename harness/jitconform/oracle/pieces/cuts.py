"""Choosing where to cut a trace. A cut is an intermediate value that a second compile returns. It ends a piece."""

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.oracle.importing import Role
from jitconform.oracle.noting import Site
from jitconform.program.program import CALL_OVERHEAD

_LONGEST_CHAIN = 16
"""The longest chain of rounding ops that a piece may have."""
_MAX_DECISION_SIZE = 64
"""A boolean array up to this size is a decision, and is cut. A larger one is a mask."""


class Kind(Enum):
    """The class of a framework's op, as far as the choice of cuts depends on it."""

    CONSTANT = auto()
    """An op whose results do not depend on its operands' values, such as `shape`."""
    MOVES = auto()
    """An op that copies or converts its operands' elements."""
    UPDATES = auto()
    """An op that writes part of a buffer, such as a cache."""
    ROUNDS = auto()
    POWER = auto()
    """A power. A scalar power is cut, since Adam's `1 - 0.999**step` would magnify its error a thousand times."""
    SUMS = auto()
    PRODUCT = auto()
    """A matmul or a convolution. XLA stores its operands, but may fuse it with what follows."""
    HEAVY = auto()
    """A decomposition, a sort or the like. XLA stores its operands and its results."""
    CALLBACK = auto()
    CALL = auto()
    BRANCH = auto()
    """An op whose first operand chooses among its bodies."""
    LOOP = auto()
    KERNEL = auto()
    """A loop whose body reads its operands and writes its results through refs."""


@dataclass(frozen=True)
class Slot:
    """An operand or a result."""

    name: Hashable
    dtype: DType | None = None
    """The dtype, or None for a value that is unused or cannot be returned, such as a key or a handle."""
    size: int = 1

    @property
    def is_inexact(self) -> bool:
        return self.dtype is not None and dtypes.is_inexact(self.dtype)

    @property
    def is_half(self) -> bool:
        return self.dtype is not None and self.is_inexact and dtypes.bits(self.dtype) <= 16


@dataclass(frozen=True)
class Node:
    handle: Hashable
    """The framework's op, as the importer names it in a `Site`."""
    kind: Kind
    operands: Sequence[Slot]
    results: Sequence[Slot]
    bodies: Sequence["Outline"] = ()
    turns: int | None = 1
    """The number of iterations of a loop. None if it is known only at run time."""


@dataclass(frozen=True)
class Outline:
    """A trace or one of its bodies, with only what matters to the choice of cuts."""

    inputs: Sequence[Hashable]
    """The names of the inputs. They correspond to the last operands of the calling op."""
    nodes: Sequence[Node]
    outputs: Sequence[Slot]
    role: Role | None = None
    """In a loop, this says whether the first `carried` outputs are the carry or the condition."""
    carried: int = 0
    is_closed: bool = False
    """True if only the outputs can be returned, and no value inside the body."""

    @cached_property
    def work(self) -> int:
        """Return the total cost in `Step.work`, counting one iteration for a loop of unknown length."""
        direct = sum(CALL_OVERHEAD + sum(slot.size for slot in node.results) for node in self.nodes)
        return direct + sum((node.turns or 1) * body.work for node in self.nodes for body in node.bodies)

    @cached_property
    def may_go_another_way(self) -> bool:
        """Return whether a run with noise could loop for ever, or call the user's code with made-up values."""
        return any(
            node.kind is Kind.CALLBACK or node.turns is None or any(body.may_go_another_way for body in node.bodies)
            for node in self.nodes
        )


@dataclass(eq=False)
class Cut:
    """Some of the operands or results of one op."""

    positions: Sequence[int]
    is_stored: bool
    """True if XLA stores these values anyway. It may recompute other values for each use, with other rounding."""
    turns: list[Sequence[Array]] = field(default_factory=list)
    """The values that the compiled run had at the cut, for each time that it passed the cut."""
    on_devices: dict[tuple[int, ...], list[Sequence[Array]]] = field(default_factory=dict)
    """The same for a cut that several devices pass with values of their own, by the device's position in the mesh."""

    def turns_on(self, device: tuple[int, ...]) -> list[Sequence[Array]]:
        return self.on_devices.setdefault(device, []) if device else self.turns


Cuts = dict[tuple[Site, Role], Cut]


class Everywhere:
    def __contains__(self, site: object) -> bool:
        return True


def choose(outline: Outline, *, fewest: bool = False, exposed: Container[Site] = ()) -> Cuts:
    """Choose the cuts. `fewest` omits the cuts most likely to change the result's bits. All `exposed` ops are cut."""
    chooser = _Chooser(fewest, exposed)
    chooser.walk(outline, (), [0] * len(outline.inputs))
    return chooser.cuts


def widenings(outline: Outline, around: Site = ()) -> Iterator[Site]:
    """Yield the ops that convert 16-bit floats to wider ones. XLA may give them a value that it never rounded."""
    for node in outline.nodes:
        is_wide = any(x.is_inexact and not x.is_half for x in node.results)
        if node.kind is Kind.MOVES and is_wide and any(x.is_half for x in node.operands):
            yield (*around, node.handle)
        for body in node.bodies:
            yield from widenings(body, (*around, node.handle))


class _Chooser:
    """Places the cuts. A value's depth is the longest chain of rounding ops between it and the cuts before it."""

    def __init__(self, fewest: bool, exposed: Container[Site]) -> None:
        self._fewest, self._exposed = fewest, exposed
        self.cuts: Cuts = {}

    def walk(self, outline: Outline, around: Site, given: Sequence[int]) -> list[int]:
        """Return the depths of the outputs."""
        depths = dict(zip(reversed(outline.inputs), reversed(given), strict=False))
        for node in outline.nodes:
            site = (*around, node.handle)
            if outline.is_closed:
                depth = any(x.is_inexact or depths.get(x.name) for x in node.operands)
                depths.update((x.name, int(depth)) for x in node.results)
                continue
            is_stored = node.kind in (Kind.CALLBACK, Kind.BRANCH, Kind.LOOP, Kind.KERNEL)
            self._cut(site, Role.OPERANDS, node.operands, self._operands(node), depths, is_stored=is_stored)
            depths.update(zip((x.name for x in node.results), self._depths(node, site, depths), strict=False))
            # In 16 bits a few more roundings would hide a fault in a product, so its result is cut too.
            is_wanted = node.kind is Kind.SUMS or (
                node.kind is Kind.PRODUCT and any(x.is_half for x in node.operands[1:])
            )
            is_stored = node.kind in (Kind.HEAVY, Kind.CALLBACK, Kind.KERNEL) or (is_wanted and not self._fewest)
            wanted = [at for at, x in enumerate(node.results) if is_stored or self._ends_a_piece(node, site, x, depths)]
            self._cut(site, Role.RESULTS, node.results, wanted, depths, is_stored=is_stored)
        if outline.role:
            self._cut(around, outline.role, outline.outputs, range(outline.carried), depths, is_stored=True)
        return [depths.get(x.name, 0) for x in outline.outputs]

    def _operands(self, node: Node) -> Sequence[int]:
        if node.kind is Kind.BRANCH:
            return [0]
        if node.kind is Kind.UPDATES and not self._fewest:
            # Cut the update and not the buffer, which then holds only judged values and need not be returned each time.
            return range(1, len(node.operands))
        is_cut = node.kind in (Kind.CALLBACK, Kind.LOOP, Kind.KERNEL, Kind.PRODUCT, Kind.HEAVY)
        return range(len(node.operands) if is_cut else 0)

    def _depths(self, node: Node, site: Site, depths: dict[Hashable, int]) -> Iterator[int]:
        given = [depths.get(x.name, 0) for x in node.operands]
        if node.kind is Kind.CONSTANT:
            return (0 for _ in node.results)
        if node.kind is Kind.KERNEL:
            for body in node.bodies:
                self.walk(body, site, [])
            return (1 for _ in node.results)
        if node.bodies:
            of_bodies = [self.walk(body, site, [] if node.kind is Kind.LOOP else given) for body in node.bodies]
            return map(max, zip(*of_bodies[-1 if node.kind is Kind.LOOP else 0 :], strict=False))
        rounds = node.kind not in (Kind.MOVES, Kind.UPDATES) and any(x.is_inexact for x in node.operands)
        rounds = rounds or site in self._exposed or (node.kind is Kind.MOVES and _narrows(node))
        # A conversion to integers depends on rounding, and a callback's results are never computed again.
        is_read = any(x.is_inexact for x in node.operands) and not any(x.is_inexact for x in node.results)
        depth = max(given, default=0) + (rounds or is_read or node.kind is Kind.CALLBACK)
        return (depth for _ in node.results)

    def _ends_a_piece(self, node: Node, site: Site, result: Slot, depths: dict[Hashable, int]) -> bool:
        if result.dtype is None or node.bodies:
            return False
        if site in self._exposed:
            return True
        if not result.is_inexact:
            # An importer may read an integer as an index, so it needs the value that the compiled run had.
            return result.dtype != bool or result.size <= _MAX_DECISION_SIZE
        if node.kind is Kind.POWER and result.size == 1:
            return True
        return depths[result.name] >= _LONGEST_CHAIN and not self._fewest

    def _cut(
        self,
        site: Site,
        role: Role,
        slots: Sequence[Slot],
        wanted: Sequence[int],
        depths: dict[Hashable, int],
        *,
        is_stored: bool,
    ) -> None:
        """Cut the `wanted` slots. A value of depth 0 is a copy of inputs and earlier cuts, so it is skipped."""
        positions = [at for at in wanted if slots[at].dtype is not None and depths.get(slots[at].name)]
        if positions:
            self.cuts[site, role] = Cut(positions, is_stored)
            depths.update((slots[at].name, 0) for at in positions)


def _narrows(node: Node) -> bool:
    before, after = (
        [dtypes.bits(x.dtype) for x in each if x.dtype is not None and x.is_inexact]
        for each in (node.operands, node.results)
    )
    return bool(before and after) and min(after) < min(before)
