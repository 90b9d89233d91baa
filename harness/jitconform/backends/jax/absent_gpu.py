"""Compiling for a GPU that the machine does not have. XLA's real GPU compiler runs, down to PTX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jax
from jax.experimental import topologies
from jax.extend.core import Literal

from jitconform.backends.jax import calls, jaxprs, replicas
from jitconform.backends.protocol import attempt
from jitconform.model.cards import CARDS, Card
from jitconform.model.errors import NotApplicable
from jitconform.model.findings import Blocker
from jitconform.model.place import Place
from jitconform.model.run import Phase, Raised, enter

_CANNOT_COMPILE_HERE = {
    "cusolverGetVersion": "compiling it needs cuSOLVER, which is not installed",
    "Unknown backend: 'gpu' requested": "JAX needs a real GPU to compile a callback",
}
_NO_TILING = "Couldn't find output tile sizes"


def refusal(
    function: Callable[..., Any], arrays: Sequence[Any], card: str, *, is_sharded: bool = False
) -> Raised | None:
    """Return the error from compiling `function` for the card, or None. Only the arrays' shapes and dtypes are read."""
    mesh = jax.sharding.Mesh(_devices(card), (replicas.PARTITION,))
    sharding = jax.NamedSharding(mesh, jax.P()) if is_sharded else jax.sharding.SingleDeviceSharding(_devices(card)[0])
    specs = [
        jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding, weak_type=getattr(x, "weak_type", False))
        for x in arrays
    ]

    def compile_it(**options: bool) -> None:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh) if is_sharded else nullcontext():
            lowered = calls.lowered(jax.jit(function, out_shardings=sharding), specs, {})
        enter(Phase.COMPILE)
        lowered.compile({"xla_gpu_cuda_data_dir": _cuda_folder(), **options})

    raised = attempt(compile_it, calls.raised)
    if raised and _NO_TILING in raised.text:
        # With a real card, XLA's autotuner would skip such a Triton matmul and use cuBLAS.
        raised = attempt(partial(compile_it, xla_gpu_enable_triton_gemm=False), calls.raised)
    for sign, reason in _CANNOT_COMPILE_HERE.items():
        if raised and sign in raised.text:
            raise NotApplicable(reason)
    return raised


def blockers(traced: Any, card: str) -> list[Blocker]:
    """Return the equations that the compiler refuses when each is compiled alone, since XLA's error names no line."""
    tried: dict[str, Raised | None] = {}
    refused = []
    for equation, place in _leaves(traced.jaxpr, None):
        operands = [var.aval for var in equation.invars if not isinstance(var, Literal)]
        if (key := f"{equation.primitive} {operands} {equation.params}") not in tried:
            tried[key] = refusal(partial(_bind_equation, equation), operands, card)
        if (raised := tried[key]) and raised.phase is not Phase.TRACE:
            dtype = str(operands[0].dtype) if operands else None
            refused.append(Blocker(equation.primitive.name, raised.gist, dtype, place if place.file else None))
    return list(dict.fromkeys(refused))


def _leaves(jaxpr: Any, around: Place | None) -> Iterator[tuple[Any, Place]]:
    for equation in jaxpr.eqns:
        place, inner = jaxprs.place_of(equation).inside(around), list(jaxprs.jaxprs_in_params(equation.params))
        for body in inner:
            yield from _leaves(body, place)
        if not inner and not equation.effects:
            yield equation, place


def _bind_equation(equation: Any, *arrays: Any) -> Any:
    rest = iter(arrays)
    operands = (var.val if isinstance(var, Literal) else next(rest) for var in equation.invars)
    return equation.primitive.bind(*operands, **equation.params)


@cache
def _devices(card: str) -> Any:
    """Return the devices of a described machine with four cards, as many as a worker has CPU devices."""
    describe = partial(
        topologies.get_topology_desc, platform="cuda", topology="1x1x4", target_config=_config(CARDS[card])
    )
    try:
        return describe().devices
    except NotImplementedError:
        # JAX has dropped the plugin because CUDA's libraries are missing. It skips that check for a run on the CPU.
        before = jax.config.jax_platforms
        jax.config.update("jax_platforms", "cpu")
        try:
            import_module("jax_plugins.xla_cuda12").initialize()
        finally:
            jax.config.update("jax_platforms", before)
        return describe().devices


@cache
def _cuda_folder() -> str:
    spec = find_spec("nvidia.cuda_nvcc")
    assert spec and spec.submodule_search_locations
    return next(iter(spec.submodule_search_locations))


def _config(card: Card) -> str:
    """Return XLA's `GpuTargetConfigProto` as text. The limits written as literals are the same on every recent card."""
    major, minor = card.compute_capability
    return f"""
        platform_name: "CUDA"  device_description_str: "{card.title}"
        runtime_version {{ major: 12 minor: 9 }}  dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {major} minor: {minor} }}
            core_count: {card.multiprocessors}  fpus_per_core: {card.float32_units}  clock_rate_ghz: {card.gigahertz}
            threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: {card.threads}
            block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
            registers_per_core_limit: 65536  registers_per_block_limit: 65536
            shared_memory_per_block: 49152  shared_memory_per_block_optin: {card.block_shared_kib << 10}
            shared_memory_per_core: {card.shared_kib << 10}  l2_cache_size: {card.l2_mib << 20}
            device_memory_size: {card.memory_gib << 30}  memory_bandwidth: {card.gigabytes_per_second * 10**9}
        }}"""
