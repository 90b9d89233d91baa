"""Running replicas in JAX: one program for each replica, or one for all of them if a collective joins them."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jitconform import runtime
from jitconform.backends.jax import calls
from jitconform.backends.protocol import Call, Driver, attempt
from jitconform.model.case import Function
from jitconform.model.dtypes import Array
from jitconform.model.plan import Collective, Plan
from jitconform.model.run import Raised, Returned, Run

REPLICA, PARTITION = "replica", "partition"

_COLLECTIVES = {Collective.SUM: jax.lax.psum, Collective.GATHER: jax.lax.all_gather}


def devices(platform: str) -> list[str]:
    return list(_by_name(platform))


def run(driver: Driver, call: Call, plan: Plan) -> Sequence[Run]:
    if plan.collective is None:
        return [_alone(driver, call, plan, rank) for rank in plan.ranks]
    return _together(driver, call, plan, _COLLECTIVES[plan.collective])


def sharded(function: Function, axis: int, platform: str) -> Function:
    """Return `function` with sharding constraints that split its arguments and results along `axis`.

    A constraint, unlike an argument's own sharding, may split an axis unevenly. XLA then pads the last shard.
    """
    local = Mesh(np.array(list(_by_name(platform).values())), (PARTITION,))

    def constrained(array: Any, *axes: str | None) -> Any:
        # A compile for absent GPUs sets an abstract mesh of those GPUs.
        mesh = jax.sharding.get_abstract_mesh()
        return jax.lax.with_sharding_constraint(
            array, NamedSharding(local if mesh.empty else mesh, PartitionSpec(*axes))
        )

    def split(array: Any) -> Any:
        axes: list[str | None] = [None] * array.ndim
        if -array.ndim <= axis < array.ndim:
            axes[axis] = PARTITION
        return constrained(array, *axes)

    def gathered(array: Any) -> Any:
        """Split a result and then replicate it, since an uneven split cannot leave a compiled function."""
        return constrained(split(array))

    return lambda *arrays: jax.tree.map(gathered, function(*map(split, arrays)))


def _alone(driver: Driver, call: Call, plan: Plan, rank: int) -> Run:
    mesh = _mesh(plan, [rank])
    arrays = _put(plan.share(call.arguments, rank).arrays, plan, mesh)
    outputs = _launch(driver, lambda *arrays: call.on(arrays), arrays, mesh)
    if isinstance(outputs, Raised):
        return outputs
    homes = {path: _names(array.devices()) for path, array in outputs.items()}
    return Returned({path: driver.to_numpy(array) for path, array in outputs.items()}, devices=homes)


def _together(driver: Driver, call: Call, plan: Plan, collective: Function) -> Sequence[Run]:
    def on_replica(*arrays: Any) -> Any:
        # A new leading axis keeps each replica's copy separate, so that every copy is judged.
        return jax.tree.map(lambda array: collective(array, REPLICA)[None], call.on(arrays))

    mesh, positions = _mesh(plan, plan.ranks), range(len(call.arguments.arrays))
    function = jax.shard_map(
        on_replica,
        mesh=mesh,
        in_specs=tuple(PartitionSpec(REPLICA) if p in plan.sharded else PartitionSpec() for p in positions),
        out_specs=PartitionSpec(REPLICA),
        # Partitions are left to the compiler.
        axis_names={REPLICA} if plan.assignment.partitions > 1 else {REPLICA, PARTITION},
        # The check would refuse functions that are right on one device, such as a scan that starts from zeros.
        check_vma=False,
    )
    outputs = _launch(driver, function, _put(call.arguments.arrays, plan, mesh), mesh)
    if isinstance(outputs, Raised):
        return [outputs for _ in plan.ranks]
    stacked = {path: driver.to_numpy(array) for path, array in outputs.items()}
    return [
        Returned(
            {path: array[rank, ...] for path, array in stacked.items()},
            devices={path: _names(_holders(array, rank)) for path, array in outputs.items()},
        )
        for rank in plan.ranks
    ]


def _launch(driver: Driver, function: Function, arrays: Sequence[Any], mesh: Mesh) -> dict[str, Any] | Raised:
    """Compile and run `function` on the mesh. Return the result's arrays by path, still on their devices."""

    def launch() -> dict[str, Any]:
        calls.throw_errors(result := calls.launch(jax.jit(function), arrays, {}))
        return driver.named_leaves(result)

    # The mesh chooses the devices for a function that has no arguments.
    with jax.set_mesh(mesh), runtime.isolated():
        return attempt(launch, Raised.of)


def _mesh(plan: Plan, ranks: Iterable[int]) -> Mesh:
    by_name = _by_name(plan.assignment.platform)
    return Mesh(np.array([[by_name[name] for name in plan.assignment.devices[r]] for r in ranks]), (REPLICA, PARTITION))


def _put(arrays: Sequence[Array], plan: Plan, mesh: Mesh) -> list[Any]:
    def sharding(position: int) -> NamedSharding:
        axes: list[tuple[str, ...]] = [()] * arrays[position].ndim
        if position in plan.sharded:
            axes[0] += (REPLICA,)
        if position in plan.partitioned:
            axes[-1] += (PARTITION,)
        return NamedSharding(mesh, PartitionSpec(*axes))

    return [jax.device_put(array, sharding(position)) for position, array in enumerate(arrays)]


def _holders(stacked: Any, rank: int) -> list[Any]:
    """Return the devices that hold any part of one rank's row."""
    return [shard.device for shard in stacked.addressable_shards if rank in range(len(stacked))[shard.index[0]]]


def _by_name(platform: str) -> dict[str, Any]:
    try:
        local = jax.local_devices(backend=platform)
    except RuntimeError:
        return {}
    return {f"{platform}:{index}": device for index, device in enumerate(local)}


def _names(holders: Iterable[Any]) -> list[str]:
    return sorted(f"{each.platform}:{jax.local_devices(backend=each.platform).index(each)}" for each in holders)
