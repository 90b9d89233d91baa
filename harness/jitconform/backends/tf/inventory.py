"""What there is to cover in TensorFlow."""

import tensorflow as tf

from jitconform.backends.tf import private

TITLE = "ops with an XLA kernel"


def names() -> set[str]:
    # XLA's kernels are registered only once something has been compiled.
    tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))
    return {kernel.op for kernel in private.kernels() if kernel.device_type == "XLA_CPU_JIT"}
