"""Running `jitconform check` on an entry and on its twin, and holding each results file to what is expected."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jitconform.model.result import FAILURES, Outcome, Result
from jitconform.reports import results_file

from . import building
from .entries import Entry
from .measuring import Cost, run_python


@dataclass(frozen=True)
class Checked:
    status: int
    results: Sequence[Result]
    cost: Cost
    log: Path

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.outcome in FAILURES]

    @property
    def resolution(self) -> float | None:
        """The coarsest of any cell."""
        figures = (each for result in self.results for each in (result.resolution, result.compiled_resolution))
        return max(filter(None, figures), default=None)


@dataclass(frozen=True)
class Verdict:
    is_right: bool
    words: str


def check_honest(entry: Entry, folder: Path, *options: str) -> Checked:
    return _checked(building.honest(entry, folder), entry.custom, *options)


def check_twin(entry: Entry, folder: Path, *options: str) -> Checked:
    path = building.twin(entry, folder)
    options = ("-x", *options)
    if entry.is_saved_model:
        return _checked(path, (), *options)
    building.write_keras_twin(entry, building.honest(entry, folder), path)
    try:
        return _checked(path, (*entry.custom, "zoo.faults"), *options)
    finally:
        path.unlink()


def _checked(target: Path, custom: Sequence[str], *options: str) -> Checked:
    file, log = target.with_suffix(".json"), target.with_suffix(".log")
    file.unlink(missing_ok=True)
    options = (f"--jit-json={file.name}", *(f"--custom={module}" for module in custom), *options)
    status, cost = run_python(["-m", "jitconform", "check", target.name, *options], log)
    return Checked(status, results_file.read(file).results if file.exists() else (), cost, log)


def of_honest(entry: Entry, checked: Checked) -> Verdict:
    """Every cell has to pass, but for those that fail in the way that is expected."""
    expected = [result for result in checked.failures if _is_expected(entry, result)]
    if others := [result for result in checked.results if not result.ok and result not in expected]:
        first = min(others, key=lambda result: result.outcome not in FAILURES)
        return Verdict(False, f"{first.case} {first.check} under {first.framework}: {first.outcome}")
    if entry.refused or entry.known:
        words = f"refused for {entry.refused}" if entry.refused else f"not safe: {entry.known}"
        return Verdict(bool(expected), words if expected else f"should be {words}")
    if checked.status or not any(result.elements for result in checked.results):
        return Verdict(False, f"no verdict, with exit status {checked.status}")
    due = (result for result in checked.results if entry.has_gradient or result.check != "gradients")
    if any(result.outcome is Outcome.SKIPPED for result in due):
        return Verdict(False, "some of it was skipped")
    caveats = sorted({name for result in checked.results for name in result.caveats})
    return Verdict(True, "safe" + f", with caveats: {', '.join(caveats)}" * bool(caveats))


def of_twin(entry: Entry, checked: Checked) -> Verdict:
    """It is caught if the run fails, and a failure has the fault's layer among its places."""
    # TensorFlow numbers a name scope that it opens again.
    layer = re.compile("(^|/)" + r"(_\d+)?/(.*/)?".join(entry.fault.layer.split("/")) + r"(_\d+)?(/|$)")
    if not checked.status or not checked.failures:
        return Verdict(False, "not caught" if checked.results else f"no results, with exit status {checked.status}")
    if not any(layer.search(scope) for result in checked.failures for scope in _scopes(result)):
        return Verdict(False, f"it fails, but {entry.fault.layer} is not named")
    return Verdict(True, f"caught in {entry.fault.layer}")


def _is_expected(entry: Entry, result: Result) -> bool:
    if entry.refused:
        return result.outcome is Outcome.UNSUPPORTED and any(each.op == entry.refused for each in result.blockers)
    return any(fault.name == entry.known for fault in result.explained_by)


def _scopes(result: Result) -> Iterator[str]:
    """Yield the layers that a failure is put on."""
    for finding in (*result.wrong_piece, *result.blockers, result.first_difference):
        if finding and finding.place:
            yield finding.place.scope
    if result.first_difference and result.first_difference.original_place:
        yield result.first_difference.original_place.scope
    yield from (gap.place.scope for gap in result.gaps if gap.place)
