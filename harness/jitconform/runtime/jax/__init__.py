"""`set_error_if` in JAX. This module implements `jitconform.runtime.api.TracingSupport`.

The first check that is traced patches some of JAX's global rules.

- The batching of `cond_p` and `while_p`, since `vmap` runs both branches and extra iterations, and would keep their
  errors.
- The abstract evaluation of `cond_p`, `while_p`, `scan_p` and `custom_vmap_p`, and the evaluation of `linear_solve_p`,
  to refuse a check that JAX could lose.
- The state discharge of `while_p`, since before 0.12 JAX drops what a condition's last evaluation writes.
- The state discharge of `custom_jvp_call_p`, if JAX has none, since JAX compiles refs only inside `custom_vjp`.
"""

from types import FrameType
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from jitconform.runtime.pending import CallSite

# JAX 0.9 has these only in `jax.core`.
_CORE = jax.extend.core if hasattr(jax.extend.core, "get_opaque_trace_state") else jax.core
get_opaque_trace_state, jaxprs_in_params = _CORE.get_opaque_trace_state, _CORE.jaxprs_in_params

with jax.core.eval_context():
    _EAGER = get_opaque_trace_state()


def is_tracing() -> bool:
    return bool(get_opaque_trace_state() != _EAGER)


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def dtype_name(traced: Any) -> str:
    return str(traced.dtype)


def call_site(caller: FrameType) -> CallSite:
    return CallSite.of(caller)


def stage(pred: Any, code: int) -> None:
    # Imported late: JAX stays exactly as shipped in a process that never traces a check.
    from jitconform.runtime.jax import control_flow, primitive

    if jax.sharding.get_abstract_mesh().manual_axes:
        raise NotImplementedError(
            "set_error_if cannot be used inside shard_map or pmap, where each device would keep its own "
            "error. Return the predicate from the mapped function and check it outside."
        )
    control_flow.patch_jax_rules()
    # The product is NO_ERROR, which is zero, if no element is true. A select would be plainer, but JAX 0.9 cannot batch
    # one over a sharded axis.
    primitive.record(jnp.any(pred).astype(np.uint32) * np.uint32(code))
