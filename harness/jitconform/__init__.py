"""Conformance tests for `tf.function(jit_compile=True)` and `jax.jit`."""
