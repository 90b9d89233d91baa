"""The environment variables that set the frameworks up in a worker.

They must be in place before the process starts: a test module may import a framework, and run an op, as it loads.
"""

import os
from collections.abc import Collection
from pathlib import Path

from jitconform.backends.gpus import cards

NEVER = 1e9
"""A minimum compile time, in seconds, so long that JAX's persistent cache stores nothing."""


def share_gpus() -> None:
    """Stop each framework from taking most of every card's memory as it starts, which it does even for a CPU run."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def for_worker(devices: Collection[str], number: int = 0) -> dict[str, str]:
    """Return the environment variables for the worker with this number.

    A run on the CPU alone opens no card, so that a broken card cannot stop it. In a GPU run the workers take turns in
    which card they list first. The other cards stay visible, for tests that need several.
    """
    if "gpu" not in devices:
        return {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    # An autotuner picks kernels by timing them, so runs would not repeat. The user's flags come last and win.
    env = {"XLA_FLAGS": f"--xla_gpu_autotune_level=0 {os.environ.get('XLA_FLAGS', '')}".strip()}
    env["TF_CUDNN_USE_AUTOTUNE"] = os.environ.get("TF_CUDNN_USE_AUTOTUNE", "0")
    if len(ids := cards().ids) > 1:
        first = number % len(ids)
        env["CUDA_VISIBLE_DEVICES"] = ",".join(ids[first:] + ids[:first])
    return env


def for_caching(folder: Path) -> dict[str, str]:
    """Point each framework's persistent compile cache at `folder`."""
    return {
        "TF_XLA_FLAGS": f'{os.environ.get("TF_XLA_FLAGS", "")} --tf_xla_persistent_cache_directory="{folder}"'.strip(),
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": str(NEVER),
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
        # XLA's own caches would put the folder's name in the cache key.
        "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
    }
