"""Results as strict JSON: between processes, and in the file that `--jit-json` writes."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from math import isfinite
from pathlib import Path
from typing import Any

from jitconform.backends import version
from jitconform.model.result import Blame, Element, Fault, Kind, Outcome, Result, Span
from jitconform.model.run import Phase

FORMAT = 1


def encode(result: Result) -> dict[str, Any]:
    encoded: dict[str, Any] = _plain(asdict(result))
    return encoded


def decode(data: Mapping[str, Any]) -> Result:
    worst = data["worst"]
    typed: dict[str, Any] = {
        "outcome": Outcome(data["outcome"]),
        "phase": data["phase"] and Phase(data["phase"]),
        "blame": data["blame"] and Blame(data["blame"]),
        "resolution": data["resolution"] and float(data["resolution"]),
        "faults": tuple(map(_fault, data["faults"])),
        "worst": worst and Element(**worst | {"index": tuple(worst["index"]), "inputs": tuple(worst["inputs"])}),
    }
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
    return Result(**fields | typed)


def write(path: Path, results: Sequence[Result], seed: int) -> None:
    """Replace the file atomically, so that a reader never sees half of one."""
    environment = {
        "versions": {p: version(p) for p in ("jitconform", "tensorflow", "jax", "jaxlib", "numpy", "scipy")},
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "seed": seed,
    }
    ordered = sorted(results, key=lambda result: result.id or "")
    document = {"format": FORMAT, "environment": environment, "results": list(map(encode, ordered))}
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinities: they become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    # xdist sends only the built-in types themselves: no enums, and none of NumPy's floats.
    if isinstance(value, float) and isfinite(value):
        return float(value)
    return str(value) if isinstance(value, str | float) else value


def _fault(data: Mapping[str, Any]) -> Fault:
    spans = tuple(Span(float(span["low"]), float(span["high"])) for span in data["inputs"])
    return Fault(Kind(data["kind"]), data["count"], data["ulp"] and float(data["ulp"]), spans)
