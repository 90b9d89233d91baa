"""Runtime error checks that survive XLA, in TensorFlow and in JAX.

A compiled program cannot raise. It can write a number, so `set_error_if` compiles to "store this check's
code unless one is stored already" and `raise_if_error` turns the code back into an exception.

Only `tf/` and `jax/` import a framework, and each is loaded only once the program has imported that framework.
"""

from jitconform.runtime.api import raise_if_error, set_error_if
from jitconform.runtime.pending import RuntimeCheckError, isolated, raise_pending

__all__ = ["RuntimeCheckError", "isolated", "raise_if_error", "raise_pending", "set_error_if"]
