"""Reading ledger files, and refusing entries that would cover more than they should."""

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from math import inf, isnan, nan
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jitconform.backends.installed import DEVICES, FRAMEWORKS
from jitconform.ledger import unsupported
from jitconform.ledger.entry import MAGNITUDES, Entry
from jitconform.model import dtypes
from jitconform.model.result import FAILURES, Kind, Outcome, Span
from jitconform.model.run import Phase

FORMAT = 1

_KEYS = "name cells versions reason upstream outcome error phase message kind inputs max_ulp max_count only_on"
_PACKAGES = ("tensorflow", "jax", "jaxlib", "keras")
_NAMED_INPUTS = {
    "nan": Span(nan, nan),
    "inf": Span(inf, inf),
    "-inf": Span(-inf, -inf),
    "0": Span(0.0, 0.0),
    "-0": Span(-0.0, -0.0),
}
_ERROR_KINDS = {Kind.ERROR_DROPPED, Kind.ERROR_INVENTED, Kind.WRONG_ERROR}


class LedgerError(ValueError):
    """A ledger file is malformed. The message names the file, the entry and the cause."""


def read(paths: Iterable[Path]) -> list[Entry]:
    """The entries of these files, and of the `.toml` files in these folders."""
    files = (file for path in paths for file in (sorted(path.glob("*.toml")) if path.is_dir() else [path]))
    entries: dict[str, Entry] = {}
    for file in dict.fromkeys(file.resolve() for file in files):
        try:
            for entry in _entries(tomllib.loads(file.read_text(encoding="utf-8-sig")), file):
                if entry.name in entries:
                    raise LedgerError(f"the name {entry.name!r} is already used in {entries[entry.name].file}")
                entries[entry.name] = entry
        except OSError as error:
            raise LedgerError(f"{file}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise LedgerError(f"{file}: not UTF-8, which TOML requires") from None
        except (tomllib.TOMLDecodeError, LedgerError) as error:
            raise LedgerError(f"{file}: {error}") from None
    return list(entries.values())


def _entries(document: Mapping[str, Any], file: Path) -> Iterator[Entry]:
    if document.get("format", FORMAT) != FORMAT:
        raise LedgerError(f"format {document['format']!r} is not {FORMAT}; a newer jitconform may read it")
    for key in document:
        _one_of("table", key, ("fault", "unsupported", "format"))
    for kind in ("fault", "unsupported"):
        tables = document.get(kind, [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise LedgerError(f"each entry starts with [[{kind}]], in double brackets")
        for number, table in enumerate(tables, 1):
            try:
                for fault in [table] if kind == "fault" else unsupported.as_faults(_table_of_ops(table)):
                    yield _confined(_entry(fault, file))
            except LedgerError as error:
                raise LedgerError(f"entry {table.get('name') or number!r}: {error}") from None


def _table_of_ops(table: Mapping[str, Any]) -> Mapping[str, Any]:
    for key in table:
        _one_of("key", key, unsupported.KEYS)
    _one_of("framework", table.get("framework"), FRAMEWORKS)
    _one_of("device", table.get("device"), DEVICES)
    if "name" not in table or not isinstance(ops := table.get("ops"), dict):
        raise LedgerError("give a name, and the table [unsupported.ops]")
    for key, names in ops.items():
        if not re.fullmatch(r"\w+( [\w-]+){0,2}", key) or not isinstance(names, list):
            raise LedgerError(f'{key!r} is no row; one reads: cumulative_sum = ["int8"]')
        for name in names:
            _one_of("dtype", name, (*dtypes.NAMES, *dtypes.NARROW))
    return table


def _entry(table: Mapping[str, Any], file: Path) -> Entry:
    for key in table:
        _one_of("key", key, _KEYS.split())

    def text(key: str) -> str:
        if not isinstance(table.get(key), str) or not table[key].strip():
            raise LedgerError(f"{key} must be given, as text")
        return str(table[key].strip())

    def optional(key: str) -> str | None:
        return text(key) if key in table else None

    max_ulp = table.get("max_ulp")
    if max_ulp is not None and not (_is_number(max_ulp) and 0 < max_ulp < inf):
        raise LedgerError(f"max_ulp must be a positive, finite number, not {max_ulp!r}")
    max_count = table.get("max_count")
    if max_count is not None and not (type(max_count) is int and max_count > 0):
        raise LedgerError(f"max_count must be a positive integer, not {max_count!r}")
    return Entry(
        name=text("name"),
        cells=_patterns(_several(table.get("cells", []))),
        reason=" ".join(text("reason").split()),
        outcome=Outcome(_one_of("outcome", text("outcome"), FAILURES)),
        file=file,
        versions=_versions(table.get("versions", {})),
        upstream=optional("upstream"),
        error=text("error").rpartition(".")[2] if "error" in table else None,
        phase=Phase(_one_of("phase", text("phase"), list(Phase))) if "phase" in table else None,
        message=optional("message"),
        kinds=tuple(Kind(_one_of("kind", kind, list(Kind))) for kind in _several(table.get("kind", []))),
        inputs=tuple(map(_span, _several(table.get("inputs", [])))),
        max_ulp=max_ulp,
        max_count=max_count,
        only_on=optional("only_on"),
    )


def _confined(entry: Entry) -> Entry:
    """`entry`, if it says enough about how its cells fail that another fault in them would show."""
    kinds, diverges = set(entry.kinds), entry.outcome is Outcome.DIVERGES
    bounded = entry.inputs or entry.max_ulp or entry.max_count
    demands = (
        (diverges and not kinds, f"say how the cells diverge, with a kind from {', '.join(Kind)}"),
        (not diverges and (kinds or bounded), "kind, inputs, max_ulp and max_count are for diverges"),
        (Kind.INACCURATE in kinds and not bounded, "inaccurate needs inputs or max_ulp, or max_count"),
        (kinds & _ERROR_KINDS and not entry.error, "name the exception's class with error"),
        (Kind.ASSERTION in kinds and not entry.message, "quote the failing assertion with message"),
        (entry.outcome is Outcome.UNSUPPORTED and not (entry.error and entry.phase), "give error and phase"),
        (entry.outcome is Outcome.CRASHED and not entry.error, "name the signal with error, such as 'SIGABRT'"),
    )
    for unmet, advice in demands:
        if unmet:
            raise LedgerError(advice)
    return entry


def _several(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) <= 2**64)


def _one_of(what: str, value: Any, allowed: Collection[str]) -> str:
    if value not in list(allowed):
        close = get_close_matches(str(value).lower(), allowed, n=1)
        hint = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(allowed)}"
        raise LedgerError(f"unknown {what} {value!r}; {hint}")
    return str(value)


def _patterns(patterns: list[Any]) -> tuple[str, ...]:
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise LedgerError("cells must be given, as a list of patterns")
    for pattern in patterns:
        if re.search("[{}]", re.sub(r"\{[^{}]*\}", "", pattern)):
            raise LedgerError(f"the braces of {pattern!r} do not pair up, or are nested")
        if not re.search(r"\w", pattern):
            raise LedgerError(f"{pattern!r} would cover every cell")
        if ".py::" in pattern:
            raise LedgerError(f"{pattern!r} is a node id; a cell's id drops 'test_' and '.py' from its file")
    return tuple(pattern.strip() for pattern in patterns)


def _versions(table: Any) -> dict[str, SpecifierSet]:
    if not isinstance(table, dict) or not all(isinstance(value, str) for value in table.values()):
        raise LedgerError('versions is a table, such as { tensorflow = ">=2.20" }')
    try:
        return {_one_of("package", name, _PACKAGES): SpecifierSet(value) for name, value in table.items()}
    except InvalidSpecifier as error:
        raise LedgerError(f'versions: {error}; write a range such as ">=2.20,<2.23"') from None


def _span(value: Any) -> Span | str:
    if isinstance(value, str):
        return _NAMED_INPUTS.get(_one_of("input", value, [*_NAMED_INPUTS, *MAGNITUDES]), value)
    is_range = isinstance(value, list) and len(value) == 2 and all(_is_number(v) and not isnan(v) for v in value)
    if not is_range or value[0] > value[1]:
        raise LedgerError(f'inputs lists ranges and names, such as [[-1, 1], "nan", "-0"]; {value!r} is neither')
    if value == [-inf, inf]:
        raise LedgerError("the range [-inf, inf] confines nothing")
    return Span(float(value[0]), float(value[1]))
