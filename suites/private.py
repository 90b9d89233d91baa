"""Every private API of the frameworks that the suites use."""

from importlib import import_module


def error_check():
    """JAX's own `set_error_if`, `raise_if_error` and `error_checking_context`, which have no public name."""
    return import_module("jax._src.error_check")


def messages_kept_by_error_check():
    return len(error_check()._error_list)


def error_checking_behavior(**categories):
    """A scope in which `jax.numpy` reports NaN, division by zero and bad indices through `error_check`."""
    return import_module("jax._src.numpy.error").error_checking_behavior(**categories)


def ops_with_an_xla_kernel(device):
    """Empty for the CPU until TensorFlow has run an op."""
    kernels = import_module("tensorflow.python.framework.kernels").get_all_registered_kernels().kernel
    return {kernel.op for kernel in kernels if kernel.device_type == f"XLA_{device.upper()}_JIT"}
