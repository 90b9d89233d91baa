"""Results as strict JSON: between processes, and in the file that `--jit-json` writes."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from jitconform.model.errors import InputError
from jitconform.model.result import Result
from jitconform.reports import codec
from jitconform.reports.atomic import replace_text
from jitconform.reports.environment import Environment
from jitconform.reports.scrubbing import scrubbed

FORMAT = 1
"""Fields may be added to a format. It changes only when a field goes, or means something else."""

_dumps = partial(json.dumps, allow_nan=False, separators=(",", ":"))


@dataclass(frozen=True)
class RunRecord:
    """What a results file holds."""

    environment: Environment
    results: tuple[Result, ...]

    def shareable(self) -> "RunRecord":
        """In the order of ids, and with messages that are the same on any machine."""
        ordered = sorted(self.results, key=lambda result: (result.id or "", result.nodeid or ""))
        return replace(self, results=tuple(map(_scrubbed, ordered)))

    def readable(self) -> "RunRecord":
        """Shareable, and a case whose name is also another suite's is called by its suite too."""
        results = self.shareable().results
        suites = Counter(case for case, _ in {(result.case, result.suite) for result in results})
        named = (replace(r, case=f"{r.suite}::{r.case}") if suites[r.case] > 1 and not r.family else r for r in results)
        return replace(self, results=tuple(named))


def encode(result: Result) -> dict[str, Any]:
    encoded: dict[str, Any] = codec.plain(result)
    return encoded


def decode(data: Mapping[str, Any]) -> Result:
    result: Result = codec.reader(Result)(data)
    return result


def write(path: Path, record: RunRecord) -> None:
    """One result to a line, for `grep` and for version control."""
    environment = _dumps(codec.plain(record.environment))
    results = ",\n".join(_dumps(encode(result)) for result in record.shareable().results)
    replace_text(path, f'{{"format":{FORMAT},\n"environment":{environment},\n"results":[\n{results}\n]}}\n')


def read(path: Path) -> RunRecord:
    """Raises `InputError` for a file that is unreadable, cut short, damaged, foreign or of a later format."""
    document = _document(path)
    found = document.get("format") if isinstance(document, dict) else None
    if type(found) is not int or found < 1:
        raise InputError(f"{path} is not a jitconform results file: it has no format number. --jit-json writes one")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, which is newer than this jitconform's {FORMAT}. Upgrade it")
    try:
        record: RunRecord = codec.reader(RunRecord)(document)
    except codec.Mismatch as mismatch:
        raise InputError(f"{path} is not a valid results file: {str(mismatch).strip()}") from None
    for index, result in enumerate(record.results):
        if not result.id:
            raise InputError(f"{path} is not a valid results file: results[{index}] has no id")
    return record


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
        if not re.match(rb'\W*"format"', content):
            raise InputError(f"{path} is not a jitconform results file: it is not valid JSON ({error})") from None
        raise InputError(f"{path} is truncated or damaged: {error}") from None


def _scrubbed(result: Result) -> Result:
    texts = result.message, result.observed
    message, observed = (text and scrubbed(text) for text in texts)
    return result if (message, observed) == texts else replace(result, message=message, observed=observed)
