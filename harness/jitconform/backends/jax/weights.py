"""The weights that a JAX function closes over. They are differentiated by putting tracers in their place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import jax

from jitconform.backends.protocol import Flat, attempt
from jitconform.backends.references import Holder, Reachable
from jitconform.model.run import Raised

_swaps = count(1)


@dataclass(frozen=True, eq=False)
class Weight:
    holder: Holder
    key: Any

    @property
    def array(self) -> Any:
        return self.holder.entries()[self.key]


def used_by(function: Callable[[], Any], found: Reachable) -> dict[str, Weight]:
    """Return, by name, the weights among the reachable objects that a trace of `function` reads."""
    weights: dict[str, Weight] = {}
    for holder in found.holders:
        for key, name in _declared(holder):
            weights[f"{name}#{len(weights)}" if name in weights else name] = Weight(holder, key)
    if not weights:
        return {}
    traced, arrays = as_arrays(
        lambda _: [leaf for leaf in jax.tree.leaves(function()) if isinstance(leaf, jax.Array)], list(weights.values())
    )
    if isinstance(jaxpr := attempt(lambda: jax.make_jaxpr(traced)(arrays).jaxpr, Raised.of), Raised):
        return weights  # Differentiating them will raise too, and that error is reported.
    read = {id(var) for var in (*jaxpr.outvars, *(var for equation in jaxpr.eqns for var in equation.invars))}
    return {name: weight for (name, weight), var in zip(weights.items(), jaxpr.invars, strict=True) if id(var) in read}


def as_arrays(function: Flat, primals: Sequence[Any]) -> tuple[Flat, list[Any]]:
    """Turn a function of arrays and `Weight`s into a function of arrays alone. Return it with its arguments."""
    weights = {position: primal for position, primal in enumerate(primals) if isinstance(primal, Weight)}
    if not weights:
        return function, list(primals)

    def of_arrays(arrays: list[Any]) -> list[Any]:
        with _swapped({weight: arrays[position] for position, weight in weights.items()}):
            return function([weights.get(position, array) for position, array in enumerate(arrays)])

    return of_arrays, [primal.array if isinstance(primal, Weight) else primal for primal in primals]


def _declared(holder: Holder) -> Iterator[tuple[Any, str]]:
    """Yield the key and name of each array that Keras, Flax NNX or Equinox calls trainable. Others may be masks."""
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in type(holder.owner).__mro__}
    for key, value in holder.entries().items() if holder.is_object else ():
        if not (isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.numpy.inexact)):
            continue
        if ("keras", "Variable") in classes and holder.owner.trainable:
            yield key, holder.owner.path
        elif ("flax", "Param") in classes:
            yield key, holder.path
        elif ("equinox", "Module") in classes:
            yield key, holder.path_of(key)


@contextmanager
def _swapped(values: dict[Weight, Any]) -> Iterator[None]:
    before = {weight: weight.array for weight in values}
    # A `jax.jit` inside the function must neither reuse a trace with the old weights, nor cache a trace with the new.
    # Under `disable_jit` it caches no trace, so all such runs share one context, which avoids compiling each op again.
    try:
        with _context()(0) if jax.config.jax_disable_jit else fresh_traces():
            for weight, value in values.items():
                weight.holder.put(weight.key, value)
            yield
    finally:
        for weight, value in before.items():
            weight.holder.put(weight.key, value)


def fresh_traces() -> Any:
    """Return a scope in which no `jax.jit` shares a trace with the calls outside the scope."""
    return _context()(next(_swaps))


@cache
def _context() -> Any:
    return jax.make_user_context()
