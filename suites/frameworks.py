"""The frameworks under their usual names, imported on first use, so that collecting the suites loads neither."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pytest

needs_tensorflow = pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")
"""For JAX cells that need TensorFlow too: it brings Keras, and runs the original of a port."""


class _Lazy:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        # pytest probes every global of a test module for attributes of its own.
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


tf: Any = _Lazy("tensorflow")
jax: Any = _Lazy("jax")
jnp: Any = _Lazy("jax.numpy")
lax: Any = _Lazy("jax.lax")
checkify: Any = _Lazy("jax.experimental.checkify")
