"""Replicas in TensorFlow: one compiled call on each device, and `MirroredStrategy` between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import tensorflow as tf

from jitconform import runtime
from jitconform.backends.protocol import Call, Driver
from jitconform.backends.tf import private
from jitconform.devices.plan import Collective, Plan
from jitconform.devices.protocol import Ending, Failed, Finished, Stranded
from jitconform.model.errors import CaseError
from jitconform.model.run import Phase, enter

Tensors: TypeAlias = dict[str, Any]
"""A result's tensors by their paths."""

# XLA compiles a strategy's collective only where every device is a GPU. On CPUs it refuses.
_OUTSIDE_XLA = "the collective ran after the compiled call, outside XLA"


def devices(platform: str) -> list[str]:
    return [_name(device.name) for device in tf.config.list_logical_devices(platform.upper())]


def why_undefined(plan: Plan) -> str | None:
    if plan.assignment.partitions == 1:
        return None
    return "TensorFlow compiles a function for one device: DTensor partitions it, but ignores jit_compile"


def run(driver: Driver, call: Call, plan: Plan) -> Sequence[Ending]:
    # `strategy.run` of a compiled function would put every CPU replica on the first device.
    homes = [device.upper() for (device,) in plan.assignment.devices]
    with private.eager_mode(), private.own_seeds():
        own = [
            _run_on(home, driver, replace(call, arguments=plan.share(call.arguments, rank)))
            for rank, home in enumerate(homes)
        ]
        if plan.collective is None:
            return [each if isinstance(each, Failed) else _finished(driver, each) for each in own]
        arrived = [each for each in own if not isinstance(each, Failed)]
        if len(arrived) < len(own):
            return [each if isinstance(each, Failed) else Stranded() for each in own]
        try:
            return [_finished(driver, each, _OUTSIDE_XLA) for each in _exchange(homes, arrived, plan.collective)]
        except Exception as error:
            return [Failed(error, Phase.RUN)] * len(homes)


def _run_on(device: str, driver: Driver, call: Call) -> Tensors | Failed:
    inlined = driver.inline(call.function)
    function: Any = driver.jit(lambda *tensors: call.on(tensors, inlined), autograph=False)
    with tf.device(device), runtime.isolated():
        tensors = [tf.constant(array) for array in call.arguments.arrays]
        phase = enter(Phase.TRACE)
        try:
            function.get_concrete_function(*tensors)
            # The first call both compiles and runs.
            phase = enter(Phase.COMPILE)
            result = function(*tensors)
            phase = enter(Phase.RUN)
            runtime.raise_if_error()
            return driver.named_leaves(result)
        except CaseError:
            raise
        except Exception as error:
            return Failed(error, Phase.RUN if phase is Phase.COMPILE and _compiles(function, tensors) else phase)


def _compiles(function: Any, tensors: Sequence[Any]) -> bool:
    try:
        return bool(function.experimental_get_compiler_ir(*tensors)(stage="optimized_hlo"))
    except Exception:
        return False


def _exchange(homes: Sequence[str], results: Sequence[Tensors], collective: Collective) -> Sequence[Tensors]:
    def on_replica(own: Tensors) -> Tensors:
        replica = tf.distribute.get_replica_context()
        if collective is Collective.SUM:
            return {path: replica.all_reduce("sum", tensor) for path, tensor in own.items()}
        return {path: replica.all_gather(tensor[tf.newaxis], axis=0) for path, tensor in own.items()}

    # By default each new strategy numbers its collectives from the start, and a clash between two of them
    # aborts every later collective in the process.
    strategy = tf.distribute.MirroredStrategy(homes, tf.distribute.ReductionToOneDevice())
    spread = strategy.experimental_distribute_values_from_function(lambda at: results[at.replica_id_in_sync_group])
    exchanged: Sequence[Tensors] = strategy.experimental_local_results(strategy.run(on_replica, (spread,)))
    return exchanged


def _finished(driver: Driver, tensors: Tensors, caveat: str | None = None) -> Finished:
    # `device` is where the op that made a tensor was placed; `backing_device` is where its memory is.
    homes = {path: [_name(tensor.backing_device)] for path, tensor in tensors.items()}
    return Finished({path: driver.to_numpy(tensor) for path, tensor in tensors.items()}, homes, caveat)


def _name(device: str) -> str:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type.lower()}:{spec.device_index}"
