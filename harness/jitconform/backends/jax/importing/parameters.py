"""Choosing which of an equation's parameters are passed to its mapping.

A mapping honours the parameters that its signature names. Any other must be listed here as having no effect on the
values, or JAX's own kernel is borrowed for the equation. So a parameter that a later JAX adds is never ignored: it
shows as a gap, which is the result's note of something that the check left out or replaced.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from jitconform.backends.jax import private
from jitconform.oracle.importing import Unmapped

_SCATTERS = "scatter scatter-add scatter-sub scatter-mul scatter-max scatter-min"
_PLACEMENT = {"sharding", "out_sharding", "memory_space"}
"""The parameters that only say where a result is stored, whichever primitive has them."""

# fmt: off
_WITHOUT_EFFECT = {
    "they say where the values are kept, or how the op is compiled": {
        "device_put": "copy_semantics devices srcs",
        "reshard": "concrete_mesh dst_sharding reduction_order",
        "sharding_constraint": "context_mesh layout unconstrained_dims",
        "jit": "compiler_options_kvs ctx_mesh donated_invars in_layouts in_shardings inline keep_unused out_layouts "
               "out_shardings",
        "scan": "unroll _split_transpose",
        "polynomial": "unroll",
        "new_ref empty_ref": "kind pin",
        "masked_load masked_swap": "cache_modifier eviction_policy is_volatile",
        "pallas_call": "backend compiler_params cost_estimate debug",
    },
    "they are labels, or serve only checks of types": {
        "name jit call closed_call": "name",
        "composite": "attributes name version",
        "pallas_call": "metadata name",
        "shard_map": "check_vma",
        "pvary preduced reduced_vary_cast reduced_vary_cast_p vary_unreduced_cast vary_unreduced_cast_p": "axes",
    },
    "they serve only derivatives and vmap": {
        "custom_jvp_call": "jvp_jaxpr_fun num_consts symbolic_zeros",
        "custom_vjp_call": "bwd fwd_jaxpr_thunk num_consts out_trees symbolic_zeros",
        "custom_vmap_call": "in_tree out_tree rule",
        "checkpoint remat2": "differentiated policy prevent_cse",
        "scan": "linear",
        "run_state": "which_linear",
        "conj": "input_dtype",
        "eig": "enable_eigvec_derivs",
    },
    "they repeat what the operands, the results' types or the primitive's name say": {
        "argmax argmin": "index_dtype",
        "convert_element_type": "weak_type",
        "cond": "branches_platforms",
        "scan": "ft_out",
        "pallas_call": "out_avals",
        "all_gather all_gather_invariant all_gather_reduced reduce_scatter unreduced_reduce_scatter": "axis_size",
        "all_to_all": "tiled",
        _SCATTERS: "update_consts",
        _SCATTERS.removeprefix("scatter "): "update_jaxpr",
    },
    "they are the caller's promises, which change nothing when they are kept": {
        f"gather {_SCATTERS}": "indices_are_sorted unique_indices",
        "multiple_of": "values",
        "reciprocal": "full_range",
    },
    "they choose among algorithms for one result": {
        "eig": "implementation",
        "eigh svd": "algorithm",
        "qr": "use_magma",
    },
    "its expansion is made from them": {private.HIGH_LEVEL_CALL: "_prim prim"},
}
"""The parameters that change no value, by primitive. They are grouped under the reason why they change none."""
_ONLY_AT = {
    "accuracy": (None, jax.lax.AccuracyMode.DEFAULT, jax.lax.AccuracyMode.HIGHEST),
    "approx": (False,),
    "axis_index_groups": (None,),
    "collective_axes": ((),),
    "compute_left_eigenvectors": (False,),
    "is_stable": (True,),
    "mesh": (None,),
    "perturb_singular": (False,),
    "pivoting": (False,),
    "select_callable": (None,),
    "sort_eig_vals": (False,),
    "sort_eigenvalues": (True,),
    "update_jaxpr": (None,),
}
"""The values of each parameter at which a mapping that does not name the parameter is still right."""
# fmt: on

_IGNORED = {
    (primitive, parameter)
    for table in _WITHOUT_EFFECT.values()
    for primitives, parameters in table.items()
    for primitive in primitives.split()
    for parameter in parameters.split()
}


def taken_by(mapping: Callable[..., Any], equation: Any) -> dict[str, Any]:
    """Return the equation's parameters that the mapping names. Raise `Unmapped` if another may have an effect."""
    named, taken = _named(mapping), {}
    for key, value in equation.params.items():
        if key in named:
            taken[key] = value
        elif not (key in _PLACEMENT or (equation.primitive.name, key) in _IGNORED or value in _ONLY_AT.get(key, ())):
            raise Unmapped
    return taken


@cache
def _named(mapping: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(mapping).parameters.values()
    return frozenset(p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
