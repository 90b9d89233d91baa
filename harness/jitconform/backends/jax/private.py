"""The driver's and the importer's use of JAX's private API. tests/importing fails when it moves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import jax
from jax._src import core, debugging

HIGH_LEVEL_CALL = "call_hi_primitive"


def expansion(equation: Any) -> Any:
    """Return the closed jaxpr that JAX compiles in place of a high-level primitive, such as that of `searchsorted`."""
    with jax.enable_x64(
        any("64" in str(getattr(var.aval, "dtype", "")) for var in (*equation.invars, *equation.outvars))
    ):
        expand = partial(equation.primitive.to_lojax, **equation.params)
        return jax.make_jaxpr(expand)(*(var.aval for var in equation.invars))


def has_users_rule(equation: Any) -> bool:
    """Return whether a high-level primitive is differentiated by the user's code, as that of `custom_root` is."""
    kind = type(equation.params.get("_prim") or equation.params["prim"])
    return kind.__name__ == "CustomRoot" or kind.__module__.partition(".")[0] != "jax"


@contextmanager
def eager_shard_maps(*, as_one_op: bool = False) -> Iterator[list[Exception]]:
    """Open a scope for an eager run, and yield a list that collects the exceptions raised by any `shard_map`.

    JAX compiles each op of an eager `shard_map` as a function that it then drops, and so compiles it again at every
    use. Here those functions are cached. With `as_one_op` the body is traced under `disable_jit` and compiled whole.
    """
    evaluator: Any = core.EvalTrace
    jax_process, raised = evaluator.process_shard_map, list[Exception]()

    def process(*args: Any, **params: Any) -> Any:
        # Import it here, so that only a function with a `shard_map` depends on this private module.
        names = vars(import_module("jax._src.shard_map"))
        jax_partial = names["HashablePartial"]
        names["HashablePartial"] = lambda *args, **kwargs: _interned(jax_partial(*args, **kwargs))
        try:
            return (_as_one_op if as_one_op else jax_process)(*args, **params)
        except Exception as error:
            raised.append(error)
            raise
        finally:
            names["HashablePartial"] = jax_partial

    evaluator.process_shard_map = process
    try:
        yield raised
    finally:
        evaluator.process_shard_map = jax_process


@lru_cache(maxsize=512)
def _interned(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _as_one_op(trace: Any, primitive: Any, body: Any, args: Sequence[Any], **params: Any) -> Any:
    """Compile and run a `shard_map` whole. A ref is tied to its device, so its contents pass through the host."""
    outputs, refs = list[Any](), {at: x for at, x in enumerate(args) if isinstance(x, jax.Ref)}

    def staged(*traced: Any) -> tuple[list[Any], list[Any]]:
        traced = tuple(jax.new_ref(x) if at in refs else x for at, x in enumerate(traced))
        with jax.disable_jit(), core.take_current_trace() as staging:
            outputs.append(staging.process_shard_map(primitive, body, traced, **params))
        return list(outputs[0]), [traced[at][...] for at in refs]

    with jax.disable_jit(False), jax.core.eval_context():
        results, contents = jax.jit(staged)(*(jax.device_get(x[...]) if at in refs else x for at, x in enumerate(args)))
        for ref, value in zip(refs.values(), contents, strict=True):
            ref[...] = jax.device_get(value)
    # After JAX 0.9 the results are held in a tree.
    return results if isinstance(outputs[0], list) else outputs[0].update(results)


@dataclass(frozen=True, eq=False)
class HostCallback:
    """The `callback` of a `debug_callback` equation. Inside `host_callbacks` it receives NumPy arrays."""

    function: Callable[..., None]

    def __call__(self, *arrays: Any) -> tuple[()]:
        self.function(*arrays)
        return ()


@contextmanager
def host_callbacks() -> Iterator[None]:
    """Open a scope in which JAX does not first copy the operands of a `HostCallback` to a device.

    That copy needs one of XLA's threads. On a CPU with few cores the other devices can hold all the threads while they
    wait for this device in a collective, and XLA then aborts the process.
    """
    primitive: Any = debugging.debug_callback_p
    jax_impl = primitive.impl

    def impl(*arrays: Any, callback: Callable[..., Any], **params: Any) -> Any:
        return (
            callback(*arrays) if isinstance(callback, HostCallback) else jax_impl(*arrays, callback=callback, **params)
        )

    primitive.impl = impl
    try:
        yield
    finally:
        primitive.impl = jax_impl


@dataclass(frozen=True)
class BlockAxis:
    """One axis of a Pallas `BlockSpec`."""

    size: int
    step: int
    """The number of elements that the block moves when the index map's result grows by 1."""
    padding: tuple[int, int] = (0, 0)
    is_squeezed: bool = False


@dataclass(frozen=True)
class Grid:
    """The grid and the blocks of a `pallas_call`."""

    sizes: Sequence[int | None]
    """The size of each axis, or None where an operand gives the size."""
    vmapped: Sequence[int]
    scalars: int
    """The number of operands that the index maps can read."""
    index_maps: Sequence[Any]
    """A jaxpr for each input and output."""
    blocks: Sequence[Sequence[BlockAxis]]


def grid(mapping: Any) -> Grid | None:
    """Read a `GridMapping`. Return None if it has a custom iteration order, or blocks of an unsupported kind."""
    blocks = []
    for block in mapping.block_mappings:
        axes = [axis for axis in map(_block_axis, block.block_shape) if axis]
        if getattr(block, "transforms", ()) or len(axes) < len(block.block_shape):
            return None
        blocks.append(axes)
    if mapping.local_grid_env or mapping.get_grid_indices:
        return None
    sizes = [size if isinstance(size, int) else None for size in mapping.grid]
    index_maps = [block.index_map_jaxpr for block in mapping.block_mappings]
    return Grid(sizes, mapping.vmapped_dims, mapping.num_index_operands, index_maps, blocks)


def _block_axis(axis: Any) -> BlockAxis | None:
    match type(axis).__name__:
        case "Blocked":
            return BlockAxis(axis.block_size, axis.block_size)
        case "Element":
            return BlockAxis(axis.block_size, 1, axis.padding)
        case "Squeezed":
            return BlockAxis(1, 1, is_squeezed=True)
    return None
