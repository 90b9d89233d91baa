"""The environment variables that set the frameworks up in a worker.

They must be in place before the process starts: a test module may import a framework, and run an op, as it loads.
"""

import os
from collections.abc import Collection
from pathlib import Path

from jitconform.backends.gpus import cards

NEVER = 1e9
"""The compile time, in seconds, from which JAX stores an executable when it is not meant to."""


def share_gpus() -> None:
    """Left alone, each framework takes most of every card's memory as it starts, even to run on the CPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def for_worker(devices: Collection[str], number: int = 0) -> dict[str, str]:
    """A run on the CPU alone opens no card, so a broken one cannot stop it.

    Otherwise another card comes first for each worker. The rest stay visible, for tests of several.
    """
    if "gpu" not in devices:
        return {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    # An autotuner picks kernels by their timings, so that no run would repeat another. A later flag of the user's wins.
    found = {"XLA_FLAGS": f"--xla_gpu_autotune_level=0 {os.environ.get('XLA_FLAGS', '')}".strip()}
    found["TF_CUDNN_USE_AUTOTUNE"] = os.environ.get("TF_CUDNN_USE_AUTOTUNE", "0")
    if len(ids := cards().ids) > 1:
        first = number % len(ids)
        found["CUDA_VISIBLE_DEVICES"] = ",".join(ids[first:] + ids[:first])
    return found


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
