"""Building a function's derivative as another function, from the `vjp` and `jvp` of a framework or of the recorder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from jitconform.backends.protocol import Differentiator, Flat
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.case import Function
from jitconform.model.errors import NotApplicable
from jitconform.oracle.layout import Shaped


@dataclass(frozen=True)
class Derivative:
    """The definition of a derivative: the differentiated arrays and results, the modes and the random directions."""

    primal: Arguments
    positions: Sequence[int]
    """The positions of the differentiated arrays among the primal arguments."""
    outputs: Sequence[str]
    """The paths of the differentiated results."""
    modes: Sequence[str]
    """The modes of differentiation, "reverse" or "forward", with the innermost first."""
    arguments: Arguments
    """The primal arrays, then for each mode its cotangents or tangents."""
    names: Sequence[str]
    """The names of the derivative's results."""

    @classmethod
    def of(
        cls,
        mode: str,
        primal: Arguments,
        positions: Sequence[int],
        weights: Mapping[str, Shaped],
        results: Mapping[str, Shaped],
        rng: np.random.Generator,
    ) -> Self:
        sources = {primal.slots[p].path: primal.arrays[p] for p in positions}
        sources |= {f"variable {name!r}": weight for name, weight in weights.items()}
        outputs = {p: a for p, a in results.items() if dtypes.is_inexact(a.dtype)}
        if not outputs:
            raise NotApplicable("there is no floating-point result")

        modes, directions, current = mode.split("-")[::-1], [], outputs
        for each in modes:
            along, about = (current, sources) if each == "reverse" else (sources, current)
            directions.append([_direction(like, rng) for like in along.values()])
            current = {f"{'gradient for' if each == 'reverse' else 'tangent of'} {p}": a for p, a in about.items()}
        arguments = Arguments.of((primal.arrays, directions), {})
        # The primal arrays keep the device placement of the user's arrays.
        slots = [replace(slot, given=user.given) for slot, user in zip(arguments.slots, primal.slots, strict=False)]
        arguments = replace(arguments, slots=(*slots, *arguments.slots[len(slots) :]))
        return cls(primal, positions, list(outputs), modes, arguments, list(current))

    def function(
        self,
        differentiator: Differentiator,
        primal: Function,
        leaves: Callable[[Any], Mapping[str, Any]],
        weights: Sequence[Any] = (),
    ) -> Function:
        """Return the derivative of `primal`, as a function of `self.arguments`."""

        def derivative(arrays: list[Any], directions: list[list[Any]]) -> list[Any]:
            def flat(sources: list[Any]) -> list[Any]:
                # The weights come last among the sources. They are not passed, since the function closes over them.
                moved = dict(zip(self.positions, sources, strict=False))
                args, kwargs = self.primal.rebuild([moved.get(p, array) for p, array in enumerate(arrays)])
                results = leaves(primal(*args, **kwargs))
                return [results[path] for path in self.outputs]

            function: Flat = flat
            for mode, direction in zip(self.modes, directions, strict=True):
                push = differentiator.vjp if mode == "reverse" else differentiator.jvp
                function = partial(_along, push, function, direction)
            return function([*(arrays[p] for p in self.positions), *weights])

        return derivative


def _along(push: Callable[..., list[Any]], function: Flat, direction: list[Any], sources: list[Any]) -> list[Any]:
    return push(function, sources, direction)


def _direction(like: Shaped, rng: np.random.Generator) -> Any:
    """Draw a cotangent or a tangent, with random signs and magnitudes from 0.5 to 1.5.

    Errors could cancel under a cotangent of ones, and a small element could hide an error.
    """
    size, sign = rng.uniform(0.5, 1.5, like.shape), rng.choice([-1, 1], like.shape)
    phase = 1 if dtypes.is_float(like.dtype) else np.exp(1j * np.pi * rng.random(like.shape))
    return np.asarray(size * sign * phase).astype(like.dtype)
