"""Lowering for a GPU that the machine does not have, with the kernels of `XLA_GPU_JIT`. The HLO suits any card."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from jitconform.backends.tf import blockers


def lower(concrete: Any, tensors: Sequence[Any]) -> None:
    """Lower a concrete function for a GPU, and let TensorFlow's error propagate.

    TensorFlow lowers a function with variables only for a device that it sees. Such a function is lowered for the CPU
    instead, and each of its ops is looked up among the GPU's kernels.
    """
    function = tf.function(lambda *given: concrete(*given), jit_compile=True, autograph=False)
    if not any(each.dtype == tf.resource for each in concrete.captured_inputs):
        function.experimental_get_compiler_ir(*tensors)(stage="hlo", platform_name="GPU")
        return
    function.experimental_get_compiler_ir(*tensors)(stage="hlo")
    if lacking := blockers.only_on_a_gpu(concrete.graph):
        raise ValueError(f"XLA_GPU_JIT has no kernel for {lacking[0].op} in {lacking[0].dtype}")
