"""The `--jit-*` options. Each is also a key of pytest's configuration: `--jit-seed` is `jit_seed`."""

from collections.abc import Iterator
from typing import Any

import pytest

LISTS = {
    "framework": ("tf|jax", "run only under these frameworks (default: both)"),
    "device": ("cpu|gpu", "run on these devices (default: the CPU, and the GPU if there is one)"),
    "compile-for": ("h100|a100|t4", "compile each cell for these GPUs, which need not be there, and run nothing"),
    "dtype": ("DTYPE", "run only the cells of these dtypes, and no behaviours"),
    "allow": ("GAP", "accept these gaps in every cell and check, as allow= does; such as custom-derivative"),
    "ledger": ("PATH|none", "a ledger file or folder to add to the built-in one; none turns all off"),
}
VALUES = {
    "depth": ("smoke|default|full", "how many dtypes, presentations and gradient modes to run (default: default)"),
    "seed": ("N", "the seed that inputs are drawn from (default: 0)"),
    "timeout": ("SECONDS", "stop a cell after this long (default: 300)"),
    "memory": ("GB", "stop a cell that takes this much memory (default: 8)"),
    "cache": ("DIR", "keep compiled code in this folder, for later runs"),
    "shard": ("K/N", "run the Kth of N equal parts of the selection"),
    "json": ("PATH", "write every result to this file"),
    "html": ("PATH", "write a report to this file, as one HTML page"),
    "intercept-calls": ("N", "intercept at most this many functions and signatures in one test (default: 20)"),
    "intercept-size": ("N", "leave out an intercepted call that computes more values than this (default: 3000000)"),
}
FLAGS = {
    "intercept": "check the calls that ordinary tests make to jax.jit and tf.function(jit_compile=True) functions",
    "intercept-all": "as --jit-intercept, and ask whether each plain tf.function would survive jit_compile=True",
    "strict": "fail the run if a ledger entry is stale",
    "no-caveats": "fail a cell or a check that has a caveat which is not allowed",
}
_TYPES = {"seed": "int", "timeout": "float", "memory": "float", "intercept-calls": "int", "intercept-size": "int"}


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("jitconform")
    for name, (metavar, text) in LISTS.items():
        group.addoption(f"--jit-{name}", action="append", metavar=metavar, help=text)
        parser.addini(_key(name), text, type="linelist")
    for name, (metavar, text) in VALUES.items():
        group.addoption(f"--jit-{name}", metavar=metavar, help=text)
        parser.addini(_key(name), text, type=_TYPES.get(name), default=None)  # type: ignore[arg-type]
    for name, text in FLAGS.items():
        group.addoption(f"--jit-{name}", action="store_true", default=None, help=text)
        parser.addini(_key(name), text, type="bool", default=None)


def on_command_line(config: pytest.Config, name: str) -> Any:
    return config.getoption(_key(name))


def in_configuration(config: pytest.Config, name: str) -> Any:
    try:
        return config.getini(_key(name))
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"{_key(name)} in {config.inipath}: {error}") from None


def value(config: pytest.Config, name: str) -> Any:
    """Return an option from the command line, else from the configuration, else None or an empty list."""
    given = on_command_line(config, name)
    return in_configuration(config, name) if given is None else given


def allowed(config: pytest.Config) -> tuple[str, ...]:
    """The names in `--jit-allow`. `Settings` checks them."""
    given = value(config, "allow")
    return tuple(" ".join([given] if isinstance(given, str) else given or ()).replace(",", " ").lower().split())


def place(config: pytest.Config, name: str) -> str:
    """Return where the option's value comes from, such as `--jit-seed`, for an error message."""
    return f"{_key(name)} in {config.inipath}" if on_command_line(config, name) is None else f"--jit-{name}"


def intercepts(config: pytest.Config) -> bool:
    """Return whether calls are to be intercepted. This works before the command line has been parsed in full."""
    keys = map(_key, ("intercept", "intercept-all"))
    return any(getattr(config.known_args_namespace, key, None) or config.getini(key) for key in keys)


def to_repeat(config: pytest.Config) -> Iterator[str]:
    """Yield the command-line options that a rerun of one cell needs.

    `--jit-framework` and `--jit-dtype` only select cells, so they are repeated only if they override the configuration.
    """
    filters = [name for name in ("framework", "dtype") if in_configuration(config, name)]
    for name in ("device", "compile-for", "depth", "seed", "timeout", "memory", "ledger", "allow", *filters):
        given = on_command_line(config, name) or []
        yield from (f"--jit-{name}={each}" for each in (given if isinstance(given, list) else [given]))
    if on_command_line(config, "no-caveats"):
        yield "--jit-no-caveats"


def any_given(config: pytest.Config) -> bool:
    return any(value(config, name) not in (None, []) for name in (*LISTS, *VALUES, *FLAGS))


def _key(name: str) -> str:
    return f"jit_{name.replace('-', '_')}"
