"""Runtime error checks that survive XLA, in TensorFlow and in JAX.

A compiled program cannot raise. It can write a number, so `set_error_if` compiles to "store this check's
code unless one is stored already" and `raise_if_error` turns the code back into an exception.

Nothing here imports a framework: see `frameworks` for how the one in use is found.
"""

from jitconform.runtime.api import raise_if_error, set_error_if
from jitconform.runtime.check import RuntimeCheckError
from jitconform.runtime.pending import isolated, raise_pending

__all__ = ["RuntimeCheckError", "isolated", "raise_if_error", "raise_pending", "set_error_if"]
