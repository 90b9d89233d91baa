"""Running replicas in TensorFlow: one compiled call on each device, and `MirroredStrategy` for the collective."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from jitconform.backends.protocol import Call
from jitconform.backends.tf.calls import device_of
from jitconform.model.plan import Collective, Plan
from jitconform.model.run import Phase, Raised, Returned, Run, Uncompiled

Tensors: TypeAlias = dict[str, Any]
"""A result's tensors by their paths."""

# XLA compiles a strategy's collective only where every device is a GPU. On CPUs it refuses.
_OUTSIDE_XLA = "the collective ran after the compiled call, outside XLA"


def devices(platform: str) -> list[str]:
    return [_name(device.name) for device in tf.config.list_logical_devices(platform.upper())]


def run(run_on: Callable[[str, Call], Any], call: Call, plan: Plan) -> Sequence[Run | Uncompiled | None]:
    """Run each replica. `run_on` compiles and runs a call on one device, and returns its tensors or its failure."""
    # `strategy.run` of a compiled function would put every CPU replica on the first device.
    homes = [device.upper() for (device,) in plan.assignment.devices]
    results = [
        run_on(home, replace(call, arguments=plan.share(call.arguments, rank))) for rank, home in enumerate(homes)
    ]
    if plan.collective is None:
        return [_returned(result) if isinstance(result, dict) else result for result in results]
    if not all(isinstance(result, dict) for result in results):
        return [None if isinstance(result, dict) else result for result in results]
    try:
        return [_returned(result, _OUTSIDE_XLA) for result in _exchange(homes, results, plan.collective)]
    except Exception as error:
        return [Raised.of(error, Phase.RUN)] * len(homes)


def _exchange(homes: Sequence[str], results: Sequence[Tensors], collective: Collective) -> Sequence[Tensors]:
    def on_replica(tensors: Tensors) -> Tensors:
        replica = tf.distribute.get_replica_context()
        if collective is Collective.SUM:
            return {path: replica.all_reduce("sum", tensor) for path, tensor in tensors.items()}
        return {path: replica.all_gather(tensor[tf.newaxis], axis=0) for path, tensor in tensors.items()}

    # By default each new strategy numbers its collectives from the start, and a clash between two of them
    # aborts every later collective in the process.
    strategy = tf.distribute.MirroredStrategy(homes, tf.distribute.ReductionToOneDevice())
    spread = strategy.experimental_distribute_values_from_function(lambda at: results[at.replica_id_in_sync_group])
    exchanged: Sequence[Tensors] = strategy.experimental_local_results(strategy.run(on_replica, (spread,)))
    return exchanged


def _returned(tensors: Tensors, outside_xla: str | None = None) -> Returned:
    homes = {path: [_name(device_of(tensor))] for path, tensor in tensors.items()}
    return Returned({path: np.array(tensor.numpy()) for path, tensor in tensors.items()}, {}, homes, outside_xla)


def _name(device: str) -> str:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type.lower()}:{spec.device_index}"
