"""The validated options of one run."""

import os
import pickle
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any, Self, TypeVar

import pytest

from jitconform import backends
from jitconform.backends.gpus import cards, is_rehearsal
from jitconform.ledger import files
from jitconform.ledger.files import built_in_folder
from jitconform.ledger.ledger import EXPECTED, Entry, Ledger
from jitconform.model import dtypes
from jitconform.model.cards import CARDS
from jitconform.model.depth import DEPTHS, Depth
from jitconform.model.errors import InputError
from jitconform.model.gaps import Caveat
from jitconform.model.installed import why_no_gpu_compiler
from jitconform.model.policy import Policy
from jitconform.model.shard import Shard
from jitconform.model.time_limit import DEFAULT_SECONDS
from jitconform.model.wording import chosen
from jitconform.plugin import LEDGER, options
from jitconform.reports import outputs
from jitconform.reports.environment import Environment

Number = TypeVar("Number", int, float)
_SHARE_TO_JUDGE = 0.9
"""The oracle gives up at this fraction of the time limit, so that a worker is killed only if its framework hangs."""


@dataclass(frozen=True)
class Intercepting:
    plain_too: bool
    calls: int
    size: int


@dataclass(frozen=True)
class Settings:
    frameworks: tuple[str, ...]
    devices: tuple[str, ...]
    chose_devices: bool
    cards: tuple[str, ...]
    """The GPU models of `--jit-compile-for`. If there are any, cells are compiled for them and not run."""
    dtypes: tuple[str, ...]
    """The dtypes to run. Empty means all of them."""
    depth: Depth
    seed: int
    timeout: float
    memory: float
    cache: Path | None
    shard: Shard | None
    ledger: Ledger
    strict: bool
    policy: Policy
    json: Path | None
    html: Path | None
    intercept: Intercepting

    @classmethod
    def of(cls, config: pytest.Config) -> Self:
        frameworks = _names(config, "framework", backends.FRAMEWORKS)
        for reason in filter(None, map(backends.why_missing, frameworks)):
            raise pytest.UsageError(f"{options.place(config, 'framework')}: {reason}")
        if all(map(backends.why_missing, backends.FRAMEWORKS)):
            raise pytest.UsageError("jitconform needs TensorFlow or JAX, and neither is installed")
        devices = _names(config, "device", backends.DEVICES)
        compiled_for = _names(config, "compile-for", CARDS)
        if compiled_for and (lack := why_no_gpu_compiler(frameworks or backends.FRAMEWORKS)):
            raise pytest.UsageError(f"{options.place(config, 'compile-for')}: {lack}")
        devices = ("cpu",) if compiled_for else devices
        # Only xdist's controller writes the output files, since an xdist worker may be on another machine.
        written = {} if hasattr(config, "workerinput") else _outputs(config)
        timeout = _number(
            config, "timeout", DEFAULT_SECONDS, lambda limit: 0 < limit < inf, "a positive number of seconds"
        )
        return cls(
            frameworks=frameworks or tuple(backends.FRAMEWORKS),
            devices=devices or (("cpu", "gpu") if cards().ids else ("cpu",)),
            chose_devices=bool(devices),
            cards=compiled_for,
            dtypes=_names(config, "dtype", dtypes.NAMES),
            depth=_depth(config),
            seed=_number(config, "seed", 0, lambda seed: seed >= 0, "an integer from 0 up"),
            timeout=timeout,
            memory=_number(config, "memory", 8.0, lambda limit: 0 < limit < inf, "a positive number of gigabytes"),
            cache=_cache(config),
            shard=_shard(config),
            ledger=Ledger(tuple(entry.under(backends.version) for entry in _ledger(config))),
            strict=bool(options.value(config, "strict")),
            policy=Policy(
                bool(options.value(config, "no-caveats")),
                _names(config, "allow", list(map(str, Caveat))),
                seconds=timeout * _SHARE_TO_JUDGE,
            ),
            json=written.get("json"),
            html=written.get("html"),
            intercept=Intercepting(
                bool(options.value(config, "intercept-all")),
                _number(config, "intercept-calls", 20, lambda limit: limit > 0, "a positive integer"),
                _number(config, "intercept-size", 3_000_000, lambda limit: limit > 0, "a positive integer"),
            ),
        )

    def environment(self) -> Environment:
        """Return the environment (such as versions and seed) that a run's results depend on in this process."""
        here = Environment.here(self.devices, self.seed, self.depth, self.shard, self.ledger)
        return replace(here, no_caveats=self.policy.strict)


def _names(config: pytest.Config, option: str, allowed: Collection[str]) -> tuple[str, ...]:
    given = options.value(config, option)
    try:
        return chosen(option, [given] if isinstance(given, str) else given or (), allowed)
    except InputError as error:
        raise pytest.UsageError(f"{options.place(config, option)}: {error}") from None


def _depth(config: pytest.Config) -> Depth:
    name, *others = _names(config, "depth", DEPTHS) or [str(Depth.DEFAULT)]
    if others:
        raise pytest.UsageError(f"{options.place(config, 'depth')} takes one depth, not several")
    return DEPTHS[name]


def _shard(config: pytest.Config) -> Shard | None:
    given = options.value(config, "shard")
    try:
        return None if given is None else Shard.parse(given)
    except ValueError as error:
        raise pytest.UsageError(f"{options.place(config, 'shard')}: {error}") from None


def _number(
    config: pytest.Config, option: str, default: Number, is_valid: Callable[[Any], bool], wanted: str
) -> Number:
    given = options.value(config, option)
    try:
        if is_valid(number := default if given is None else type(default)(given)):
            return number
    except ValueError:
        pass
    raise pytest.UsageError(f"{options.place(config, option)} takes {wanted}, not {given!r}")


def _path(config: pytest.Config, text: str, *, configured: bool) -> Path:
    """Resolve a path against the configuration file's folder if it was written there, else against the shell's."""
    file = config.inipath
    base = file.parent if configured and file and file.is_file() else config.invocation_params.dir
    return base / Path(text).expanduser()


def _outputs(config: pytest.Config) -> dict[str, Path]:
    """Return the path of each output option. They are checked now, so that a bad path does not waste a whole run."""
    taken = dict.fromkeys(_ledger_paths(config), "a ledger")
    if config.inipath and config.inipath.is_file():
        taken[config.inipath] = "pytest's configuration"
    if junit := config.getoption("xmlpath", None):
        taken[_path(config, junit, configured=False)] = "the output of --junitxml"
    paths = {}
    for option, kind in (("json", outputs.RESULTS), ("html", outputs.PAGE)):
        if (given := options.value(config, option)) is not None:
            paths[option] = path = _path(config, given, configured=options.on_command_line(config, option) is None)
            try:
                outputs.require_usable(path, kind, taken)
            except InputError as error:
                raise pytest.UsageError(f"{options.place(config, option)}: {error}") from None
            taken[path] = f"the output of {options.place(config, option)}"
    return paths


def _cache(config: pytest.Config) -> Path | None:
    """Return the cache's folder. It need not exist, nor be writable: a CI job may only read another job's cache."""
    given = options.value(config, "cache")
    if given is None:
        return None
    path = _path(config, given, configured=options.on_command_line(config, "cache") is None)
    if not given or not next(each for each in (path, *path.parents) if os.path.exists(each)).is_dir():
        raise pytest.UsageError(f"{options.place(config, 'cache')} takes a folder, not {given!r}")
    return path


def _ledger_paths(config: pytest.Config) -> list[Path]:
    """Return the paths of the user's own ledgers, from both the configuration and the command line."""
    configured = [
        _path(config, text, configured=True) for text in options.in_configuration(config, "ledger") if text != "none"
    ]
    return configured + [
        _path(config, text, configured=False) for text in options.on_command_line(config, "ledger") or ()
    ]


def _ledger(config: pytest.Config) -> Sequence[Entry]:
    if sent := getattr(config, "workerinput", {}).get(LEDGER):
        entries: Sequence[Entry] = pickle.loads(sent)
        return entries
    if "none" in options.value(config, "ledger"):
        return ()
    try:
        entries = files.read([built_in_folder() / "ledger", *_ledger_paths(config)])
    except files.LedgerError as error:
        raise pytest.UsageError(f"ledger {error}") from None
    # A rehearsal runs the GPU's cells on the CPU, which has the CPU's faults and none of the GPU's.
    return [replace(e, devices={**e.devices, "gpu": EXPECTED}) if e.devices and is_rehearsal() else e for e in entries]
