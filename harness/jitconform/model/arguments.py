"""A call's nested arguments, seen as a flat list of arrays and the static values around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import optree

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, DType
from jitconform.model.generators import Generator


@dataclass(frozen=True)
class Slot:
    """Where one array sits among the arguments."""

    leaf: int
    path: str
    """As the user would write it: `params['w']`."""
    argument: tuple[int | str, ...]
    """The name, and the position if it has one, of the argument that holds it."""


@dataclass(frozen=True)
class Arguments:
    structure: optree.PyTreeSpec
    leaves: tuple[Any, ...]
    slots: tuple[Slot, ...]

    @classmethod
    def of(cls, args: Sequence[Any], kwargs: Mapping[str, Any], names: Sequence[str] = ()) -> Self:
        """Flatten a call. `names` are the parameters that the positional arguments fill."""
        nest: Any = (tuple(args), dict(kwargs))
        accessors, found, structure = optree.tree_flatten_with_accessor(nest)
        leaves = tuple(map(_literal, found))
        slots = []
        for leaf, accessor in enumerate(accessors):
            if isinstance(leaves[leaf], np.ndarray | Generator):
                key = name = accessor.path[1]
                if isinstance(key, int):
                    name = names[key] if key < len(names) else f"args[{key}]"
                slots.append(Slot(leaf, accessor[2:].codify(name), (name, key)))
        return cls(structure, leaves, tuple(slots))

    @property
    def arrays(self) -> list[Any]:
        """Arrays, or before `draw` also generators."""
        return [self.leaves[slot.leaf] for slot in self.slots]

    @property
    def named(self) -> dict[str, Array]:
        return {slot.path: self.leaves[slot.leaf] for slot in self.slots}

    @property
    def needs_64_bits(self) -> bool:
        return any(dtypes.is_64_bit(array.dtype) for array in self.arrays)

    def dtypes_under(self, tested: DType) -> list[DType]:
        """Each array's dtype in a cell that tests `tested`."""
        return [a.dtype(tested) if isinstance(a, Generator) else a.dtype for a in self.arrays]

    def draw(self, tested: DType, seed: int) -> Self:
        """Replace each generator with an array that depends only on the seed and its position."""
        return self.holding(
            [
                a.sample(np.random.default_rng([seed, position]), a.dtype(tested)) if isinstance(a, Generator) else a
                for position, a in enumerate(self.arrays)
            ]
        )

    def holding(self, arrays: Sequence[Any]) -> Self:
        leaves = list(self.leaves)
        for slot, array in zip(self.slots, arrays, strict=True):
            leaves[slot.leaf] = array
        return replace(self, leaves=tuple(leaves))

    def rebuild(self, arrays: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Fresh `args` and `kwargs` with `arrays` in the slots."""
        nest: Any = self.structure.unflatten(self.holding(arrays).leaves)
        return nest[0], nest[1]


def named_leaves(nest: Any, root: str = "result") -> dict[str, Any]:
    """The leaves of a nest by their paths, such as `result['loss']`."""
    accessors, leaves, _ = optree.tree_flatten_with_accessor(nest)
    return {accessor.codify(root): leaf for accessor, leaf in zip(accessors, leaves, strict=True)}


def _literal(leaf: Any) -> Any:
    """A private NumPy copy of anyone's array; any other leaf as it is.

    Variables and typed PRNG keys look like arrays, but only work as themselves.
    """
    is_array = hasattr(leaf, "__array__") and not isinstance(leaf, type)
    if not is_array or hasattr(leaf, "assign") or str(getattr(leaf, "dtype", "")).startswith("key<"):
        return leaf
    return np.array(leaf.numpy() if hasattr(leaf, "numpy") else leaf)
