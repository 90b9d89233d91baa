"""Which frameworks there are, and in which versions. Finding out imports none of them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec

from jitconform.model.case import DEVICES as DEVICES


@dataclass(frozen=True)
class Framework:
    title: str
    module: str
    unknown_shapes: bool = False
    """Whether it traces a function without the sizes of its arguments."""
    lowers_for_cuda: bool = False
    """Whether it lowers a function for CUDA on a machine without a GPU."""
    shards: bool = False
    """Whether it has XLA partition a function among CPUs or GPUs."""


FRAMEWORKS = {
    "tf": Framework("TensorFlow", "tensorflow", unknown_shapes=True),
    "jax": Framework("JAX", "jax", lowers_for_cuda=True, shards=True),
}

_OTHER_DISTRIBUTIONS = {"tensorflow": ("tensorflow-cpu", "tf-nightly", "tf-nightly-cpu")}
_COMPILER_PACKAGES = re.compile("tensorflow|tf.nightly|jax|nvidia")


@cache
def why_missing(name: str) -> str | None:
    framework = FRAMEWORKS[name]
    return None if find_spec(framework.module) else f"{framework.title} is not installed"


def why_no_gpu_compiler(frameworks: Collection[str]) -> str | None:
    """JAX's GPU compiler comes in packages of its own. TensorFlow's is in its wheel."""
    has_both = version("jax-cuda12-plugin") and version("nvidia-cuda-nvcc-cu12")
    if has_both or "jax" not in frameworks or why_missing("jax"):
        return None
    return "compiling for a GPU needs JAX's CUDA plugin, but no card: pip install 'jitconform[gpu-compile]'"


@cache
def version(package: str) -> str | None:
    names = (package, *_OTHER_DISTRIBUTIONS.get(package, ()))
    return next((found.version for name in names for found in metadata.distributions(name=name)), None)


def builds() -> list[str]:
    """The frameworks' packages, and the checksums of their binaries: one built from source keeps its version."""
    found = [each for each in metadata.distributions() if _COMPILER_PACKAGES.match(each.name or "")]
    records = (line for each in found for line in (each.read_text("RECORD") or "").splitlines())
    binaries = (line for line in records if ".so" in line or ".dylib" in line)
    return sorted({*(f"{each.name} {each.version}" for each in found), *binaries})
