"""Converting between pytest's reports and jitconform's results."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from jitconform.api.behaviours import Undefined, take_result
from jitconform.backends import FRAMEWORKS
from jitconform.ledger.files import built_in_folder
from jitconform.model.faults import Kind
from jitconform.model.result import Outcome, Result, divergence
from jitconform.model.run import Phase, Raised
from jitconform.model.wording import caveats_of, describe, led_by, rerun_command
from jitconform.plugin import RESULT, options
from jitconform.plugin.items import CellItem, backend_of, labelled, name_in_file
from jitconform.plugin.settings import Settings
from jitconform.reports import results_file


def result_of(item: pytest.Item, call: pytest.CallInfo[Any], report: pytest.TestReport) -> Result | None:
    """Return the result that an item's setup, call or teardown decides, or None if that phase decides nothing."""
    if isinstance(item, CellItem) and call.when == "call" and item.result:
        return item.result
    backend = backend_of(item)
    passed = take_result(backend) if backend and call.when == "call" else Result(Outcome.CONFORMS)
    if call.excinfo is None:
        return passed if call.when == "call" else None
    error = call.excinfo.value
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        return Result(Outcome.SKIPPED, error.msg)
    failed = _ended_by(error) if call.when == "call" and not isinstance(item, CellItem) else _error(error)
    return replace(failed, observed=passed.observed or failed.observed)


def _ended_by(error: BaseException) -> Result:
    """Return the result of a behaviour that raised `error`."""
    from jitconform.api.immediate import ConformanceError

    if isinstance(error, Undefined):
        return Result(Outcome.UNDEFINED, str(error))
    if isinstance(error, ConformanceError):
        failures = [result for result in error.report.results if not result.ok]
        if not failures and all(result.outcome is Outcome.UNDEFINED for result in error.report.results):
            return Result(Outcome.UNDEFINED, error.report.results[0].message)
        if not failures:
            return Result(Outcome.INCONCLUSIVE, "nothing was judged", disallowed=(Outcome.INCONCLUSIVE.value,))
        if len({(result.outcome, result.error) for result in failures}) == 1:
            faults = tuple(fault for failure in failures for fault in failure.faults)
            disallowed = tuple(dict.fromkeys(name for failure in failures for name in failure.disallowed))
            caveats = dict(caveat for failure in failures for caveat in caveats_of(failure))
            joined = replace(failures[0], faults=faults, disallowed=disallowed, tested_dtype=None)
            return replace(joined, caveats=tuple(caveats), caveat_messages=tuple(caveats.values()))
    if isinstance(error, AssertionError | pytest.fail.Exception):
        first_lines = filter(str.strip, str(error).strip().splitlines()[:3])
        return divergence(Kind.ASSERTION, " ".join(map(str.strip, first_lines))[:300])
    raised = Raised.of(error, Phase.RUN)
    if type(error).__module__.startswith(tuple(framework.module for framework in FRAMEWORKS.values())):
        return replace(divergence(Kind.ERROR_INVENTED, str(raised)), error=raised.error)
    return _error(error)


def _error(error: BaseException) -> Result:
    return Result(Outcome.ERROR, str(Raised.of(error, Phase.RUN)), error=type(error).__name__)


def publish(item: pytest.Item, report: pytest.TestReport, result: Result, settings: Settings) -> None:
    """Attach a result to its report. A failure that the ledger covers becomes an xfail."""
    result = labelled(item, result)
    known, new = settings.ledger.cover(result), settings.ledger.unexplained(result)
    if 0 < len(new) < len(result.faults):
        result = led_by(result, new)
    setattr(report, RESULT, results_file.encode(replace(result, known=tuple(entry.name for entry in known))))

    if result.outcome is Outcome.UNDEFINED and result.ok and report.failed:
        report.outcome, report.longrepr = "passed", None
    elif report.skipped and isinstance(item, CellItem) and isinstance(report.longrepr, tuple):
        # Report the skip at the case's file, not at the harness's.
        report.longrepr = (str(item.path), 1, report.longrepr[2])
    elif known:
        report.outcome, report.longrepr = "skipped", describe(result)
        report.wasxfail = "; ".join(f"{entry.name}: {entry.reason}" for entry in known)
    elif report.failed and not result.ok:
        text = describe(result, _rerun(item, result))
        if not result.disallowed and (others := settings.ledger.naming(result)):
            text += f"\n  the ledger lists this cell, but with a different failure: {', '.join(e.name for e in others)}"
        # Keep a behaviour's traceback, which shows the user's code. A cell has one only if the harness is at fault.
        if report.longrepr is None or (isinstance(item, CellItem) and item.result):
            report.longrepr = text
        else:
            report.sections.append(("jitconform", text))


def _rerun(item: pytest.Item, result: Result) -> str:
    """The command that reruns the item, to be typed in the folder that this run started in."""
    here = item.config.invocation_params.dir
    file = item.path.relative_to(here) if item.path.is_relative_to(here) else item.path
    is_installed_run = item.config.rootpath.resolve() == built_in_folder()
    # `python -m` makes the current folder importable, and the file may rely on it.
    program = ["python", "-m", "pytest"] if Path(sys.argv[0]).name == "__main__.py" else ["pytest"]
    as_typed = replace(result, nodeid=f"{file}::{name_in_file(item)}", built_in=is_installed_run)
    return rerun_command(as_typed, [*getattr(item, "own_options", ()), *options.to_repeat(item.config)], program)
