"""Flattening nests (pytrees) of arguments and results, including the frameworks' own containers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import optree

from jitconform.model.errors import CaseError

DEEPEST = 200
"""The most levels that a nest may have. The frameworks recurse in Python, whose limit allows few more."""


@dataclass(frozen=True)
class Container:
    """A framework's own container, such as a registered pytree or a ragged tensor, taken apart."""

    children: Mapping[str, Any]
    """Each child, keyed by the text that it appends to the container's path, such as `.kernel`."""
    pack: Callable[[Sequence[Any]], Any]
    """A function that builds a container of the same kind from other children."""


Unpack: TypeAlias = Callable[[Any], Container | None]
"""A function that takes a framework's container apart, or returns None for a leaf."""
Pack: TypeAlias = Callable[[Container, Sequence[Any]], Any]


@dataclass(frozen=True)
class Leaf:
    value: Any
    path: str
    """The path from the top of the nest to the leaf, such as `['w'].value`."""
    in_container: bool = False


@dataclass(frozen=True)
class Structure:
    """A nest without its leaves."""

    plain: optree.PyTreeSpec
    """The dicts, lists and tuples at the top of the nest. A framework's container counts as a leaf here."""
    containers: Mapping[int, tuple[Container, Sequence["Structure"]]]
    """Each framework container with its children's structures, keyed by its position among the leaves of `plain`."""

    def unflatten(self, leaves: Iterator[Any], pack: Pack | None = None) -> Any:
        def packed(container: Container, structures: Sequence[Structure]) -> Any:
            children = [structure.unflatten(leaves, pack) for structure in structures]
            return pack(container, children) if pack else container.pack(children)

        positions = range(self.plain.num_leaves)
        return self.plain.unflatten(
            [packed(*self.containers[n]) if n in self.containers else next(leaves) for n in positions]
        )


def flatten(nest: Any, unpack: Unpack | None = None, depth: int = 0) -> tuple[list[Leaf], Structure]:
    """Return a nest's leaves and structure. Dicts are in the order of their sorted keys, and None is not a leaf."""
    try:
        accessors, values, plain = optree.tree_flatten_with_accessor(nest)
        if depth + max(map(len, accessors), default=0) > DEEPEST:
            raise RecursionError
        leaves, containers = [], {}
        for position, (accessor, value) in enumerate(zip(accessors, values, strict=True)):
            if not (container := unpack and unpack(value)):
                leaves.append(Leaf(value, accessor.codify("")))
                continue
            inner = {
                key: flatten(child, unpack, depth + len(accessor) + 1) for key, child in container.children.items()
            }
            containers[position] = container, [structure for _, structure in inner.values()]
            for key, (child_leaves, _) in inner.items():
                leaves += [Leaf(leaf.value, f"{accessor.codify('')}{key}{leaf.path}", True) for leaf in child_leaves]
    except RecursionError:
        raise CaseError(f"an argument or a result is nested more than {DEEPEST} levels deep, or holds itself") from None
    return leaves, Structure(plain, containers)


def mapped(function: Callable[[Any], Any], nest: Any, unpack: Unpack | None = None) -> Any:
    leaves, structure = flatten(nest, unpack)
    return structure.unflatten(function(leaf.value) for leaf in leaves)


def named_leaves(nest: Any, unpack: Unpack | None = None) -> dict[str, Any]:
    """Return the leaves of a result, keyed by their paths, such as `result['loss']`."""
    return {f"result{leaf.path}": leaf.value for leaf in flatten(nest, unpack)[0]}
