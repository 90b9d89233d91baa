"""The primitive that stores an error code, and the per-thread memory that holds the code.

Plain reads and writes of a ref would be enough, except that `vmap` refuses to write to a ref that is not batched. A
primitive can have a batching rule of its own.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jitconform.runtime.jax import private
from jitconform.runtime.pending import NO_ERROR, pending

CLEAR = np.uint32(NO_ERROR)  # A 32-bit dtype is the same with x64 on and off.


class _ArrayStore:
    """A thread's error code, as a JAX array. Each compiled call replaces `array` with its own result."""

    def __init__(self) -> None:
        with jax.core.eval_context():
            self.array = self._clear = jax.device_put(CLEAR)

    def take(self) -> int:
        # Clear before reading: the result of a failed call raises when read, and would make every later call fail.
        taken, self.array = self.array, self._clear
        return NO_ERROR if taken is self._clear else int(jax.device_get(taken))


STATE = private.LateBoundRef(CLEAR.dtype, lambda: pending.store(_ArrayStore, _ArrayStore))

_record_p = Primitive("jitconform_record_error")
_record_p.multiple_results = True


def record(code: Any, state: Any = STATE) -> None:
    """Store `code`, which may be `NO_ERROR`, unless an error is stored already."""
    _record_p.bind(state, code)


def _run_eagerly(state: Any, code: Any) -> list[Any]:
    state[...] = _keep_first(state[...], code)
    return []


def _keep_first(stored: Any, code: Any) -> Any:
    return jnp.where(stored == CLEAR, code, stored)


def record_batch(axis: Any, args: Any, dims: Any) -> tuple[list[Any], list[Any]]:
    """Apply the primitive under `vmap`. Inside control flow the state is batched too, with a code for each element."""
    (state, code), (state_dim, code_dim) = args, dims
    if state_dim is not None:
        code = jnp.moveaxis(batching.bdim_at_front(code, code_dim, axis.size), 0, state_dim)
    elif code_dim is not None:
        code = _first_along(code_dim, code)
    record(code, state)
    return [], []


def _first_along(dim: int, codes: Any) -> Any:
    """Return the code of the first batch element that has an error."""
    # Use only reductions, because indexing is ambiguous when the batch is sharded explicitly.
    failed = codes != CLEAR
    position = jax.lax.broadcasted_iota(np.int32, codes.shape, dim)
    lowest = jnp.min(position, dim, keepdims=True, where=failed, initial=codes.shape[dim])
    return jnp.max(codes, dim, where=position == lowest, initial=CLEAR)


def _differentiate(primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
    return _record_p.bind(*primals), []


_record_p.def_impl(_run_eagerly)
private.define_ref_update(_record_p, _keep_first)
batching.fancy_primitive_batchers[_record_p] = record_batch
ad.primitive_jvps[_record_p] = _differentiate
