"""What checking a large function costs, beside the floor: tracing, compiling and running it once, and one eager run."""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import jax
import tensorflow as tf

import jitconform as jc

from .workloads import WORKLOADS


@dataclass(frozen=True)
class Cost:
    seconds: float
    """Of CPU time."""
    gibibytes: float
    """The process's peak."""

    @classmethod
    def since(cls, start: float) -> "Cost":
        return cls(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def floor(name: str) -> Cost:
    """For a port, that includes the original's eager run."""
    options = WORKLOADS[name].options()
    start, args, is_gradient = time.process_time(), options["args"], options["checks"] == "gradients"

    def with_tape(*args):
        with tf.GradientTape() as tape:
            tape.watch(args)
            result = options["tf"](*args)
        return tape.gradient(result, [args, tape.watched_variables()])

    if "tf" in options:
        function, tensors = with_tape if is_gradient else options["tf"], tf.nest.map_structure(tf.constant, args)
        function(*tensors)
    if "jax" not in options:
        tf.function(function, jit_compile=True)(*tensors)
    else:
        gradient = jax.grad(lambda *args: options["jax"](*args).sum(), range(len(args)))
        function, args = gradient if is_gradient else options["jax"], jax.device_put(args)
        jax.block_until_ready((function(*args), jax.jit(function)(*args)))
    return Cost.since(start)


def checked(name: str) -> tuple[Cost, jc.Result]:
    options = WORKLOADS[name].options()
    start = time.process_time()
    (result,) = jc.check(**options).results
    return Cost.since(start), result


def measured() -> Iterator[tuple[str, Cost, Cost, jc.Result]]:
    """Yield each workload's name, floor, cost and result. Each cost comes from a process of its own."""
    for name in WORKLOADS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            least, (cost, result) = (pool.submit(job, name).result() for job in (floor, checked))
        yield name, least, cost, result
