"""What a run's results depend on. It names no host and no user."""

import os
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from jitconform.backends import FRAMEWORKS, version
from jitconform.backends.gpus import REHEARSAL, cards
from jitconform.ledger.ledger import Entry, Ledger
from jitconform.model.depth import Depth
from jitconform.model.findings import Severity
from jitconform.model.shard import Shard
from jitconform.reports.scrubbing import scrubbed

_PACKAGES = ("jitconform", "tensorflow", "jax", "jaxlib", "numpy", "scipy", "ml_dtypes")
_FLAGS = (
    *("XLA_FLAGS", "TF_XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS", "TF_DETERMINISTIC_OPS", "NVIDIA_TF32_OVERRIDE"),
    *("JAX_ENABLE_X64", "JAX_DEFAULT_MATMUL_PRECISION", "JAX_DEFAULT_PRNG_IMPL", "JAX_DISABLE_JIT", "JAX_PLATFORMS"),
    REHEARSAL,
)
"""The environment variables that change what is compiled. Only these are recorded, since others may hold secrets."""
_VECTOR_UNITS = ("avx512f", "avx2", "avx", "sve", "asimd")


@dataclass(frozen=True)
class KnownFault:
    """What a reader needs of a ledger entry."""

    name: str
    reason: str
    upstream: str | None = None
    severity: Severity | None = None
    way_round: str | None = None
    versions: str | None = None
    """The releases that have the fault, in words."""
    part_of: str | None = None

    @classmethod
    def of(cls, entry: Entry) -> Self:
        versions = "; ".join(f"{package} {allowed}" for package, allowed in entry.versions.items()) or None
        return cls(entry.name, entry.reason, entry.upstream, entry.severity, entry.way_round, versions, entry.part_of)

    @property
    def link(self) -> str | None:
        return web_address(self.upstream)


def web_address(text: str | None) -> str | None:
    """Return `text` if it is a web address that can stand in Markdown or a page as it is."""
    return text if re.fullmatch(r"https?://[\w./#?=&%+:~-]+", text or "", re.ASCII) else None


@dataclass(frozen=True)
class Environment:
    """The versions, the machine and the options of a run. It names no host and no user."""

    versions: Mapping[str, str | None] = field(default_factory=dict)
    """The versions of jitconform, tensorflow, jax, jaxlib, numpy, scipy and ml_dtypes. A missing one is null."""
    python: str | None = None
    """Python's version."""
    platform: str | None = None
    """The system, and the processor's architecture."""
    cpu: str | None = None
    """The processor's model, and the widest vector instructions that it has."""
    gpu: str | None = None
    """The GPU's model, if the run used one."""
    devices: tuple[str, ...] = ()
    """The devices that the run selected."""
    flags: Mapping[str, str] = field(default_factory=dict)
    """The environment variables that change what is compiled, such as `XLA_FLAGS`, where they are set."""
    seed: int = 0
    """This, `depth` and `no_caveats` are as the options gave them."""
    depth: str = str(Depth.DEFAULT)
    shard: Shard | None = None
    """Null, or the `number` and `count` of `--jit-shard`."""
    ledger: tuple[KnownFault, ...] = ()
    """Each ledger entry that was loaded."""
    no_caveats: bool = False

    @classmethod
    def here(cls, devices: tuple[str, ...], seed: int, depth: Depth, shard: Shard | None, ledger: Ledger) -> Self:
        return cls(
            versions={package: version(package) for package in _PACKAGES},
            python=platform.python_version(),
            platform=f"{platform.system()} {platform.machine()}",
            cpu=_processor(),
            gpu=cards().model if "gpu" in devices else None,
            devices=devices,
            flags={name: scrubbed(os.environ[name]) for name in _FLAGS if os.environ.get(name)},
            seed=seed,
            depth=str(depth),
            shard=shard,
            ledger=tuple(map(KnownFault.of, ledger.entries)),
        )

    def title(self, framework: str) -> str:
        """A framework's name and version, as in `JAX 0.10.2`."""
        return f"{FRAMEWORKS[framework].title} {self.version(framework)}" if framework in FRAMEWORKS else framework

    def version(self, framework: str) -> str:
        return (framework in FRAMEWORKS and self.versions.get(FRAMEWORKS[framework].module)) or "(missing)"

    def facts(self) -> dict[str, str]:
        """Return every setting but the ledger, as its name and its value in words."""
        facts = {**self.versions, "python": self.python, "platform": self.platform, "cpu": self.cpu, "gpu": self.gpu}
        facts |= {"devices": ", ".join(self.devices), **self.flags, "seed": str(self.seed), "depth": self.depth}
        facts |= {"shard": str(self.shard or ""), "no-caveats": "on" if self.no_caveats else ""}
        return {name: words for name, words in facts.items() if words}


def _processor() -> str | None:
    """Return the processor's model and its widest vector instructions, by which XLA chooses its code."""
    source = Path("/proc/cpuinfo")
    text = source.read_text() if source.exists() else ""
    model, words = re.search(r"^model name\s*: (.*)", text, re.MULTILINE), set(text.split())
    unit = next((unit for unit in _VECTOR_UNITS if unit in words), None)
    return ", ".join(filter(None, (model[1] if model else platform.processor(), unit))) or None
