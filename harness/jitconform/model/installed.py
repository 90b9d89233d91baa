"""The supported frameworks and their installed versions, which are found without importing a framework."""

import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec

from packaging.version import Version

DEVICES = ("cpu", "gpu")


@dataclass(frozen=True)
class Framework:
    title: str
    module: str
    oldest: str
    """The oldest supported version."""
    in_ledger: tuple[str, ...]
    """The releases on which the default depth has been run, and for which the built-in ledger therefore holds."""
    unknown_shapes: bool = False
    """True if the framework can trace a function without the sizes of its arguments."""
    dynamic_sizes: bool = False
    """True if the framework can compile an array whose size depends on the data."""
    lowers_for_cuda: bool = False
    """True if the framework can lower a function for CUDA on a machine without a GPU."""
    shards: bool = False
    """True if the framework can have XLA partition a function among CPUs or GPUs."""


FRAMEWORKS = {
    "tf": Framework(
        "TensorFlow", "tensorflow", "2.20", ("2.20.0", "2.22.0", "2.22.1"), unknown_shapes=True, dynamic_sizes=True
    ),
    "jax": Framework(
        "JAX", "jax", "0.9.0", ("0.9.0", "0.10.2", "0.11.2", "0.12.1", "0.12.2"), lowers_for_cuda=True, shards=True
    ),
}

_OTHER_DISTRIBUTIONS = {"tensorflow": ("tensorflow-cpu", "tf-nightly", "tf-nightly-cpu")}
_COMPILER_PACKAGES = re.compile("tensorflow|tf.nightly|jax|nvidia")


@cache
def why_missing(name: str) -> str | None:
    """Return why a framework cannot be used, or None if it can. A version that is too old counts as missing."""
    framework = FRAMEWORKS[name]
    if not find_spec(framework.module):
        return f"{framework.title} is not installed"
    if is_older(framework.module, framework.oldest):
        return f"{framework.title} {version(framework.module)} is too old; jitconform needs {framework.oldest} or newer"
    return None


def is_older(package: str, release: str) -> bool:
    """Return whether the installed package is older than `release`. A nightly counts as the release it leads to."""
    return bool((installed := version(package)) and Version(Version(installed).base_version) < Version(release))


def imported() -> list[str]:
    """Return the usable frameworks that this process has imported."""
    return [
        name for name, framework in FRAMEWORKS.items() if sys.modules.get(framework.module) and not why_missing(name)
    ]


def why_no_gpu_compiler(frameworks: Collection[str]) -> str | None:
    """Return what to install to compile for a GPU, or None if nothing is missing.

    JAX's GPU compiler comes in separate packages, whereas TensorFlow's is in its wheel.
    """
    has_both = version("jax-cuda12-plugin") and version("nvidia-cuda-nvcc-cu12")
    if has_both or "jax" not in frameworks or why_missing("jax"):
        return None
    return "compiling for a GPU needs JAX's CUDA plugin, though not a GPU: pip install 'jitconform[gpu-compile]'"


@cache
def version(package: str) -> str | None:
    names = (package, *_OTHER_DISTRIBUTIONS.get(package, ()))
    return next((package_info.version for name in names for package_info in metadata.distributions(name=name)), None)


def builds() -> list[str]:
    """Return the versions of the frameworks' packages, and the checksums of their binaries.

    The checksums are needed because a package that is rebuilt from source keeps its version.
    """
    packages = [package for package in metadata.distributions() if _COMPILER_PACKAGES.match(package.name or "")]
    records = (line for package in packages for line in (package.read_text("RECORD") or "").splitlines())
    binaries = (line for line in records if ".so" in line or ".dylib" in line)
    return sorted({*(f"{package.name} {package.version}" for package in packages), *binaries})
