"""A call's nested arguments, seen as a flat list of arrays and the static values around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.generators import Generator
from jitconform.model.nests import Pack, Structure, Unpack, flatten


@dataclass(frozen=True)
class Slot:
    """Where one leaf sits among the arguments."""

    leaf: int
    """The leaf's index in `Arguments.leaves`."""
    path: str
    """The leaf's path as the user would write it, such as `params['w']`."""
    argument: tuple[int | str, ...]
    """The name of the argument that holds the leaf, and then that argument's position or keyword."""
    position: tuple[int | str, str]
    """The argument's position or keyword, and the leaf's path inside that argument."""
    in_container: bool = False
    """True if the leaf is inside a framework's own container, such as a registered pytree or a ragged tensor."""
    given: Any = field(default=None, compare=False)
    """The object that the user passed, or None for a NumPy array or a generator. A framework's array is kept for its
    sharding, device and weak type; the function is never run on it."""


@dataclass(frozen=True)
class Arguments:
    structures: Mapping[int | str, Structure]
    """The pytree structure of each argument, keyed by its position or keyword."""
    leaves: tuple[Any, ...]
    slots: tuple[Slot, ...]
    """The slots of the leaves that are arrays or generators."""
    statics: tuple[Slot, ...]
    """The slots of all other leaves, such as Python numbers and strings."""
    keywords: tuple[str, ...]
    """The names of the keyword arguments, in the order in which they were given."""

    @classmethod
    def of(
        cls, args: Sequence[Any], kwargs: Mapping[str, Any], names: Sequence[str] = (), unpack: Unpack | None = None
    ) -> Self:
        """Flatten a call. `names` are the parameters that the positional arguments fill."""
        structures: dict[int | str, Structure] = {}
        leaves: list[Any] = []
        slots: list[Slot] = []
        statics: list[Slot] = []
        copies: dict[int, tuple[Any, Any]] = {}
        arguments: list[tuple[int | str, Any]] = [*enumerate(args), *((key, kwargs[key]) for key in sorted(kwargs))]
        for key, argument in arguments:
            name = key if isinstance(key, str) else names[key] if key < len(names) else f"args[{key}]"
            argument_leaves, structures[key] = flatten(argument, unpack)
            for leaf in argument_leaves:
                # An array that is passed twice is copied once, so that a backend can tell that both are one array.
                if id(leaf.value) not in copies:
                    copies[id(leaf.value)] = leaf.value, _copied(leaf.value)
                value = copies[id(leaf.value)][1]
                given = None if isinstance(leaf.value, np.ndarray | np.generic | Generator) else leaf.value
                slot = Slot(len(leaves), name + leaf.path, (name, key), (key, leaf.path), leaf.in_container, given)
                (slots if isinstance(value, np.ndarray | Generator) else statics).append(slot)
                leaves.append(value)
        return cls(structures, tuple(leaves), tuple(slots), tuple(statics), tuple(kwargs))

    @property
    def arrays(self) -> list[Any]:
        """The array leaves. Until `draw` has been called, some of them may be generators."""
        return [self.leaves[slot.leaf] for slot in self.slots]

    @property
    def named(self) -> dict[str, Array]:
        return {slot.path: self.leaves[slot.leaf] for slot in self.slots}

    @property
    def needs_64_bits(self) -> bool:
        return any(dtypes.is_64_bit(array.dtype) for array in self.arrays)

    def dtypes_under(self, tested: DType) -> list[DType]:
        """Return the dtype that each array has in a cell that tests the dtype `tested`."""
        return [a.dtype(tested) if isinstance(a, Generator) else a.dtype for a in self.arrays]

    def draw(self, tested: DType, seed: int) -> Self:
        """Replace each generator with an array that depends only on the seed and its position."""
        return self.holding(
            [
                a.sample(np.random.default_rng([seed, position]), a.dtype(tested)) if isinstance(a, Generator) else a
                for position, a in enumerate(self.arrays)
            ]
        )

    def holding(self, values: Sequence[Any], slots: Sequence[Slot] | None = None) -> Self:
        """Return a copy with `values` in `slots`, which default to the slots of the arrays."""
        leaves = list(self.leaves)
        for slot, value in zip(self.slots if slots is None else slots, values, strict=True):
            leaves[slot.leaf] = value
        return replace(self, leaves=tuple(leaves))

    def rebuild(self, arrays: Sequence[Any], pack: Pack | None = None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return new `args` and `kwargs` with `arrays` in the array slots."""
        leaves = iter(self.holding(arrays).leaves)
        rebuilt = {key: structure.unflatten(leaves, pack) for key, structure in self.structures.items()}
        kwargs = {key: rebuilt.pop(key) for key in self.keywords}
        return tuple(rebuilt.values()), kwargs

    def arrays_in(self, args: Sequence[Any], kwargs: Mapping[str, Any], unpack: Unpack | None) -> list[Any]:
        """Return the value at each array slot of a call from `rebuild`, or None where the function has removed it."""
        given: dict[int | str, Any] = dict(enumerate(args))
        given.update(kwargs.items())
        keys = dict.fromkeys(slot.position[0] for slot in self.slots)
        leaves = {(key, leaf.path): leaf.value for key in keys for leaf in flatten(given[key], unpack)[0]}
        return [leaves.get(slot.position) for slot in self.slots]


def _copied(leaf: Any) -> Any:
    """Return a NumPy copy of any framework's array, or any other leaf unchanged.

    TensorFlow's variables and JAX's refs look like arrays, but a copy could not be assigned to, so they are returned
    unchanged too. A typed PRNG key is copied as a key.
    """
    is_array = hasattr(leaf, "__array__") and not isinstance(leaf, type)
    if not is_array or hasattr(leaf, "assign") or hasattr(leaf, "addupdate"):
        return leaf
    if str(getattr(leaf, "dtype", "")).startswith("key<"):
        return leaf.copy()
    return np.array(leaf.numpy() if hasattr(leaf, "numpy") else leaf)
