"""A run's results and errors as strict JSON: between processes, and in the file that `--jit-json` writes."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

import msgspec

from jitconform.model.errors import InputError
from jitconform.model.findings import ModelInputs
from jitconform.model.result import Result
from jitconform.model.wording import shortened
from jitconform.reports import outputs
from jitconform.reports.environment import Environment
from jitconform.reports.scrubbing import scrubbed

FORMAT = 1
"""Fields may be added to a format. It changes only when a field goes, or means something else."""
NON_FINITE = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}
"""The strings that stand for the numbers that JSON lacks, by what Python's `json` calls those numbers."""

_LONGEST_ERROR, _MOST_ERRORS = 300, 5


class ErrorKind(StrEnum):
    """What can fail a run, other than a cell."""

    COLLECTION = "collection"
    """A file could not be collected, as when it does not import. `where` is its node id."""
    INTERNAL = "internal"
    """pytest, or a plugin, had an internal error."""
    STOPPED = "stopped"
    """A signal, `-x`, or a framework that cannot be loaded ended the run."""
    UNFINISHED = "unfinished"
    """The run is going on, or was killed."""
    TEST = "test"
    """An ordinary test failed, or an item passed against `xfail(strict=True)`. `where` is its node id."""
    STALE = "stale"
    """A ledger entry is stale, under `--jit-strict`. `where` is its name."""
    NO_CELLS = "no-cells"
    """No cell was selected, or none judged anything. `merge` overlooks this in a shard."""
    STATUS = "status"
    """pytest failed for some other reason, such as a coverage threshold."""


_CUT_SHORT = (ErrorKind.COLLECTION, ErrorKind.INTERNAL, ErrorKind.STOPPED, ErrorKind.UNFINISHED)
_ERROR_WORDS = {
    ErrorKind.COLLECTION: "{} could not be collected: ",
    ErrorKind.INTERNAL: "pytest had an internal error: ",
    ErrorKind.STOPPED: "the run was stopped: ",
    ErrorKind.TEST: "{} failed: ",
    ErrorKind.STALE: "the ledger entry {} is stale, ",
}


@dataclass(frozen=True)
class RunError:
    """A cause of a run's failure that is not a cell's result, such as a test file that does not import."""

    kind: ErrorKind
    message: str
    where: str | None = None

    @property
    def cuts_short(self) -> bool:
        """Whether cells may be missing from the run because of it."""
        return self.kind in _CUT_SHORT

    def __str__(self) -> str:
        return shortened(_ERROR_WORDS.get(self.kind, "").format(self.where) + self.message, _LONGEST_ERROR)


@dataclass(frozen=True)
class CheckedModel:
    """The target of `jitconform check`, and how it was checked."""

    name: str
    """The target as it was typed."""
    inputs: tuple[ModelInputs, ...] = ()
    """What each of its functions was called on."""
    input_file: str | None = None
    """The file of `--inputs`, as it was typed."""
    options: tuple[str, ...] = ()
    """The options that a rerun needs, as they were typed."""
    other_backends: tuple[str, ...] = ()
    """Each backend that was not tried, and why, in words."""
    unselected: tuple[str, ...] = ()
    """The names of the cells that an option such as `-k` left out."""
    stale: tuple[str, ...] = ()
    """The names of the ledger entries whose cells ran and no longer fail that way."""


@dataclass(frozen=True)
class RunRecord:
    """What a results file holds."""

    environment: Environment
    results: tuple[Result, ...]
    """The results, in the order of their ids."""
    status: int | None = None
    """pytest's exit status. None in a file from before statuses and caveats were recorded."""
    errors: tuple[RunError, ...] = ()
    """Whatever failed the run, other than a cell. The first four kinds cut a run short."""
    repeated_calls: int = 0
    """Under `--jit-intercept`, how many calls were not judged because they repeat a trace and its signature."""
    model: CheckedModel | None = None
    """What `jitconform check` was run on. Any other run leaves this out."""

    @property
    def passed(self) -> bool:
        return not (self.status or self.errors or any(result.fails_the_run for result in self.results))

    @property
    def verdict(self) -> str:
        if not self.passed:
            return "The run failed"
        return "No cell failed in a new way" if self.status is None else "The run passed"

    def complaints(self, *, everything: bool = False) -> list[str]:
        """Return the run's errors, one to a line."""
        shown = self.errors if everything else self.errors[:_MOST_ERRORS]
        hidden = len(self.errors) - len(shown)
        return [*map(str, shown), *([f"and {hidden:,} more"] if hidden else [])]

    def shareable(self) -> Self:
        """Return the record in the order of ids, and with messages that are the same on any machine."""
        ordered = sorted(self.results, key=lambda result: (result.id or "", result.nodeid or ""))
        errors = {replace(error, message=scrubbed(error.message)) for error in self.errors}
        in_order = sorted(errors, key=lambda error: (list(ErrorKind).index(error.kind), str(error)))
        return replace(self, results=tuple(map(_scrubbed, ordered)), errors=tuple(in_order))

    def readable(self, beside: Iterable[Result] = ()) -> Self:
        """Return the shareable record, with `suite::` before a case name that two suites share, here or `beside`."""
        record = self.shareable()
        suites = Counter(case for case, _ in {(r.case, r.suite) for r in (*record.results, *beside)})
        named = (
            replace(r, case=f"{r.suite}::{r.case}") if suites[r.case] > 1 and not r.family else r
            for r in record.results
        )
        return replace(record, results=tuple(named))


UNFINISHED = RunRecord(
    Environment(), (), errors=(RunError(ErrorKind.UNFINISHED, "the run is still in progress, or was killed"),)
)
"""What stands in the place of the last run's outputs while a new run is going on."""


def encode(value: Any) -> Any:
    """Convert a result, or any other part of a record, to the types of strict JSON. xdist can send only those."""
    # msgspec's own JSON would turn NaN into null, and refuses the lone surrogates that a message may have.
    builtins = msgspec.to_builtins(value, enc_hook=lambda numpy_scalar: numpy_scalar.item())
    return json.loads(json.dumps(builtins), parse_constant=NON_FINITE.get)


def decode(data: Mapping[str, Any]) -> Result:
    # Without `strict`, the strings of NON_FINITE are read as numbers.
    return msgspec.convert(data, Result, strict=False)


def text_of(record: RunRecord) -> str:
    """Return the file's content. It has one result to a line, for `grep` and for version control."""
    record = record.shareable()

    def line(value: Any) -> str:
        return json.dumps(encode(value), separators=(",", ":"))

    names = ("status", "errors", "repeated_calls", "environment", *["model"] * bool(record.model))
    head = (f'"{name}":{line(getattr(record, name))},\n' for name in names)
    results = ",\n".join(map(line, record.results))
    return f'{{"format":{FORMAT},\n{"".join(head)}"results":[\n{results}\n]}}\n'


def write(path: Path, record: RunRecord) -> None:
    outputs.write(path, text_of(record))


def read(path: Path) -> RunRecord:
    """Read a results file. Raise `InputError` if it is unreadable, damaged, foreign or of a later format."""
    document = _document(path)
    found = document.get("format") if isinstance(document, dict) else None
    if type(found) is not int or found < 1:
        raise InputError(f"{path} is not a jitconform results file: it has no format number. --jit-json writes one")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, which is newer than this jitconform's {FORMAT}. Upgrade it")
    try:
        record = msgspec.convert(document, RunRecord, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path} is not a valid results file: {shortened(str(error), _LONGEST_ERROR)}") from None
    if record.errors == UNFINISHED.errors:
        raise InputError(f"{path} has no results: {record.errors[0]}")
    for index, result in enumerate(record.results):
        if not result.id:
            raise InputError(f"{path} is not a valid results file: results[{index}] has no id")
    return record if record.status is not None else replace(record, results=tuple(map(_migrated, record.results)))


def _document(path: Path) -> Any:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        # Given bytes, json finds the encoding, with or without a byte order mark.
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        if not content.strip():
            raise InputError(f"{path} is empty") from None
        if not re.match(outputs.RESULTS.start, content):
            raise InputError(f"{path} is not a jitconform results file: it is not valid JSON ({error})") from None
        raise InputError(f"{path} is truncated or damaged: {error}") from None


def _migrated(result: Result) -> Result:
    """Fill in two fields that a result of the first release had only as text. Nothing else parses a result."""
    lead = f"{result.suite}::{result.case}[{result.check}-{result.framework}-{result.device}-"
    if not result.tested_dtype and (result.id or "").startswith(lead):
        result = replace(result, tested_dtype=re.split(r"[]-]", str(result.id).removeprefix(lead))[0])
    number = r"(inf|\d[\d,]*(?:\.\d+)?(?:e[+-]\d+)?)"
    if result.worst and (said := re.fullmatch(f"{number} ULP, budget {number}", result.message or "")):
        error, budget = (float(text.replace(",", "")) for text in said.groups())
        result = replace(result, worst=replace(result.worst, error_ulp=error, budget_ulp=budget))
    return result


def _scrubbed(result: Result) -> Result:
    texts = result.message, result.observed, result.caveat_messages
    message, observed = (text and scrubbed(text) for text in texts[:2])
    caveats = tuple(map(scrubbed, result.caveat_messages))
    result = result.with_places(lambda place: replace(place, file=scrubbed(place.file), caller=scrubbed(place.caller)))
    if result.gaps:
        result = replace(result, gaps=tuple(replace(gap, why=scrubbed(gap.why)) for gap in result.gaps))
    if result.blockers:
        result = replace(
            result, blockers=tuple(replace(each, reason=scrubbed(each.reason)) for each in result.blockers)
        )
    unchanged = (message, observed, caveats) == texts
    return result if unchanged else replace(result, message=message, observed=observed, caveat_messages=caveats)
