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


@contextmanager
def eager_shard_maps(*, as_one_op: bool = False) -> Iterator[list[Exception]]:
    """A scope for an eager run, which yields the exceptions that came out of a `shard_map`.

    JAX compiles each op of an eager `shard_map` as a function that it then drops, and so compiles it again at every
    use. Here those functions are kept. With `as_one_op` the body is traced under `disable_jit` and compiled whole.
    """
    evaluator: Any = core.EvalTrace
    own, raised = evaluator.process_shard_map, list[Exception]()

    def process(*args: Any, **params: Any) -> Any:
        # Only a function that has a `shard_map` depends on this module.
        names = vars(import_module("jax._src.shard_map"))
        own_partial = names["HashablePartial"]
        names["HashablePartial"] = lambda *args, **kwargs: _kept(own_partial(*args, **kwargs))
        try:
            return (_as_one_op if as_one_op else own)(*args, **params)
        except Exception as error:
            raised.append(error)
            raise
        finally:
            names["HashablePartial"] = own_partial

    evaluator.process_shard_map = process
    try:
        yield raised
    finally:
        evaluator.process_shard_map = own


@lru_cache(maxsize=512)
def _kept(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _as_one_op(trace: Any, primitive: Any, body: Any, args: Sequence[Any], **params: Any) -> Any:
    """A ref is tied to its device, so its contents go in and come back through the host."""
    made, refs = list[Any](), {at: x for at, x in enumerate(args) if isinstance(x, jax.Ref)}

    def staged(*traced: Any) -> tuple[list[Any], list[Any]]:
        traced = tuple(jax.new_ref(x) if at in refs else x for at, x in enumerate(traced))
        with jax.disable_jit(), core.take_current_trace() as staging:
            made.append(staging.process_shard_map(primitive, body, traced, **params))
        return list(made[0]), [traced[at][...] for at in refs]

    with jax.disable_jit(False), jax.core.eval_context():
        results, contents = jax.jit(staged)(*(jax.device_get(x[...]) if at in refs else x for at, x in enumerate(args)))
        for ref, value in zip(refs.values(), contents, strict=True):
            ref[...] = jax.device_get(value)
    # After JAX 0.9 the results are held in a tree.
    return results if isinstance(made[0], list) else made[0].update(results)


@dataclass(frozen=True, eq=False)
class HostCallback:
    """The `callback` of a `debug_callback` equation that, inside `host_callbacks`, is given NumPy's arrays."""

    function: Callable[..., None]

    def __call__(self, *arrays: Any) -> tuple[()]:
        self.function(*arrays)
        return ()


@contextmanager
def host_callbacks() -> Iterator[None]:
    """A scope in which JAX does not first put the operands of a `HostCallback` on a device.

    That copy needs one of XLA's threads. On a CPU with few cores the other devices can hold all of those while they
    wait for this one in a collective, and XLA then aborts the process.
    """
    primitive: Any = debugging.debug_callback_p
    own = primitive.impl

    def impl(*arrays: Any, callback: Callable[..., Any], **params: Any) -> Any:
        return callback(*arrays) if isinstance(callback, HostCallback) else own(*arrays, callback=callback, **params)

    primitive.impl = impl
    try:
        yield
    finally:
        primitive.impl = own


@dataclass(frozen=True)
class BlockAxis:
    """One axis of a Pallas `BlockSpec`."""

    size: int
    step: int
    """How many elements one step of the index map's result is."""
    padding: tuple[int, int] = (0, 0)
    is_squeezed: bool = False


@dataclass(frozen=True)
class Grid:
    """What a `pallas_call` says of its grid and its blocks."""

    sizes: Sequence[int | None]
    """None for a size that an operand gives."""
    vmapped: Sequence[int]
    scalars: int
    """How many operands the index maps can read."""
    index_maps: Sequence[Any]
    """A jaxpr for each input and output."""
    blocks: Sequence[Sequence[BlockAxis]]


def grid(mapping: Any) -> Grid | None:
    """Read a `GridMapping`. Return None if it has an order of its own, or blocks of another kind."""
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
