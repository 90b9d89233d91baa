"""What a runtime check adds to a call of a small JAX function."""

from collections.abc import Iterator
from functools import partial
from timeit import repeat

import jax
import jax.numpy as jnp
from jax.experimental import checkify

import jitconform as jc

CALLS = 300


def doubled(check, arrays):
    check(arrays[0])
    return arrays[0] * 2 + sum(arrays[1:])


def microseconds(count: int) -> Iterator[float]:
    """For a function of so many arrays: with no check, with `checkify`, and with `set_error_if`."""
    arrays = [jnp.ones(4) + n for n in range(count)]
    for function in (
        partial(doubled, lambda x: None),
        checkify.checkify(partial(doubled, lambda x: checkify.check(jnp.all(x > 0), "not positive"))),
        partial(doubled, lambda x: jc.set_error_if(x <= 0, "not positive")),
    ):
        call = partial(lambda compiled: jax.block_until_ready(compiled(arrays)), jax.jit(function))
        yield min(repeat(call, number=CALLS, repeat=7)) / CALLS * 1e6
