"""JAX as scripts write it, and its form for bug reports."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitconform.backends.protocol import Dialect, ReportForm, Spelling


def _spell(value: Any, write: Callable[[Any], str], name: str) -> Spelling | None:
    # If the value is JAX's, JAX is loaded.
    if (jax := sys.modules.get("jax")) is None:
        return None
    if isinstance(value, jax.custom_vjp | jax.custom_jvp):
        kind, rules = ("vjp", [value.fwd, value.bwd]) if isinstance(value, jax.custom_vjp) else ("jvp", [value.jvp])
        text = f"jax.custom_{kind}({write(value.fun)}, {tuple(value.nondiff_argnums)})"
        return Spelling(text, f"{name}.def{kind}({', '.join(map(write, rules))})")
    if isinstance(value, jax.Ref):
        return Spelling(f"jax.new_ref({write(value[...])})", is_state=True)
    if not isinstance(value, jax.Array):
        return None
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        data, algorithm = np.asarray(jax.random.key_data(value)), str(jax.random.key_impl(value))
        return Spelling(f"jax.random.wrap_key_data({write(data)}, impl={algorithm!r})")
    return Spelling(f"jax.numpy.asarray({write(np.asarray(value))})")


def _unwrap(value: Any) -> Any:
    jax = sys.modules.get("jax")
    return getattr(value, "__wrapped__", None) if jax and isinstance(value, jax.stages.Wrapped) else None


DIALECT = Dialect(
    alias="jax",
    imports="import jax",
    compiler="jax.jit",
    compiles_eager_ops=True,
    extended_dtype=lambda name: f"jax.numpy.{name}",
    tensor="jax.numpy.asarray({array})",
    to_numpy="np.asarray({tensor})",
    wide='jax.config.update("jax_enable_x64", True)',
    on_device='jax.default_device(jax.devices("{device}")[0])',
    jit="jax.jit({function}{options})",
    signature="",
    spec="",
    eagerly="with jax.disable_jit():\n    eager = {call}",
    vectorised="jax.vmap({function})({batches})",
    scan="jax.lax.scan(lambda carry, x: ({step}(carry, x),) * 2, [{init}], [{xs}])[1]",
    cond="jax.lax.cond({condition}, {if_true}, {if_false}, {operands})",
    while_loop="jax.lax.while_loop({condition}, {step}, [{init}])",
    derivatives={
        "reverse": (
            "_, pullback = jax.vjp(lambda {sources}: {results}, {sources})\nreturn list(pullback([{directions}]))"
        ),
        "forward": "return jax.jvp(lambda {sources}: {results}, [{sources}], [{directions}])[1]",
    },
    conjugate="",
    variable=None,
    spell=_spell,
    unwrap=_unwrap,
    rewrap=lambda value, write: f"jax.jit({write(value.__wrapped__)})",
    form=ReportForm(
        "https://github.com/jax-ml/jax/issues/new/choose",
        {
            "Description": "{behaviour}\n\n{script}\n\nIt ends with:\n\n{log}\n\n{cause}",
            "System info (python version, jaxlib version, accelerator, etc.)": "{system}",
        },
    ),
)
