"""The environment variables that set the frameworks up in a runner.

They must be in place before the process starts: a test module may import a framework, and run an op, as it loads.
"""

import os
from pathlib import Path

from jitconform.backends.gpus import cards

NEVER = 1e9
"""The compile time, in seconds, from which JAX stores an executable when it is not meant to."""


def for_sharing_gpus(worker: int) -> dict[str, str]:
    """Left alone, each framework takes most of every card's memory as it starts, even to run on the CPU."""
    modest = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    variables = {name: os.environ.get(name, value) for name, value in modest.items()}
    if len(cards().ids) > 1:
        variables["CUDA_VISIBLE_DEVICES"] = cards().for_worker(worker)
    return variables


def for_caching(folder: Path) -> dict[str, str]:
    """Point each framework's persistent compile cache at `folder`."""
    return {
        "TF_XLA_FLAGS": f'{os.environ.get("TF_XLA_FLAGS", "")} --tf_xla_persistent_cache_directory="{folder}"'.strip(),
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": str(NEVER),
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
        # These would put the folder's name in the key.
        "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
    }
