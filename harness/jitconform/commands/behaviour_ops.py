"""Finding the ops that behaviours compile. Only a run shows them, so this module is also a plugin for that run."""

import os
import subprocess
import sys
from collections.abc import Generator, Hashable, Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from jitconform import backends
from jitconform.backends.intercepting import RecordedCall
from jitconform.model.errors import InputError, NotApplicable
from jitconform.plugin.items import runs_on, scope_of

_FILE = "JITCONFORM_OPS_FILE"


def compiled_by_behaviours(arguments: Sequence[str]) -> dict[str, set[str]]:
    """Run the behaviours that these pytest arguments select, and return the ops that each framework compiled.

    Only compiled calls that return are counted.
    """
    compiled: dict[str, set[str]] = {name: set() for name in backends.FRAMEWORKS}
    with TemporaryDirectory() as folder:
        (file := Path(folder, "ops")).touch()
        command = [sys.executable, "-m", "pytest", "-p", __name__, "-n", "auto", *arguments]
        run = subprocess.run(command, env=os.environ | {_FILE: str(file)}, capture_output=True, text=True)
        # A behaviour that fails has compiled its ops all the same.
        if run.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise InputError(f"pytest could not run the behaviours:\n{(run.stdout + run.stderr)[-2000:]}")
        for framework, *ops in map(str.split, file.read_text().splitlines()):
            compiled[framework].update(ops)
    return compiled


class _Listener:
    plain_too = False

    def __init__(self) -> None:
        self.calls: list[RecordedCall] = []

    def wants(
        self, recorded: RecordedCall, function: object, signature: Hashable, values: int, seen: set[Hashable]
    ) -> bool:
        if is_new := signature not in seen:
            seen.add(signature)
            self.calls.append(recorded)
        return is_new


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = filter(scope_of, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Append the ops that a behaviour compiles to the shared file. Called in the worker."""
    target, listener = runs_on(item), _Listener()
    assert target is not None
    uninstall = import_module(f"jitconform.backends.{target.framework}.intercepting").install(listener)
    try:
        yield
    finally:
        uninstall()
        with open(os.environ[_FILE], "a") as file:
            file.writelines(f"{target.framework} {' '.join(_ops(recorded))}\n" for recorded in listener.calls)


def _ops(recorded: RecordedCall) -> frozenset[str]:
    from jitconform import checks

    if recorded.replay is None:
        return frozenset()
    try:
        with recorded.replay() as case, checks.checking():
            (cell,) = case.cells(case.devices or ())
            return checks.prepare(cell, seed=0).function.trace_info.ops
    except NotApplicable:
        return frozenset()
