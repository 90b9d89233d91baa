"""Reading ledger files, and refusing entries that would cover more than they should."""

import re
import sys
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from math import inf, nan
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jitconform.ledger.ledger import EXPECTED, MAGNITUDES, NAN_IN_ROW, SEEN, Entry
from jitconform.ledger.unsupported import OpsTable
from jitconform.model import dtypes
from jitconform.model.faults import Kind, Span
from jitconform.model.findings import Severity
from jitconform.model.installed import DEVICES, FRAMEWORKS
from jitconform.model.result import FAILURES, Outcome
from jitconform.model.run import Phase
from jitconform.model.wording import suggestion
from jitconform.ops import CATALOGUE

FORMAT = 1

Table = TypeVar("Table", bound=msgspec.Struct)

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


class FaultTable(msgspec.Struct):
    """A `[[fault]]` table, as it is written."""

    name: str = ""
    """Required. Unique among all the ledger files of a run."""
    cells: str | tuple[str, ...] = ()
    """Required. Patterns for the ids of the cells."""
    reason: str = ""
    """Required. What is wrong, and why."""
    outcome: str = ""
    """Required. `diverges`, `unsupported`, `crashed` or `timed-out`. An `error` is the case's fault, and cannot be
    covered."""
    versions: dict[str, str] = msgspec.field(default_factory=dict)
    """A version range for any of `tensorflow`, `jax`, `jaxlib` and `keras`. Outside it the entry is ignored. Where both
    `tensorflow` and `jax` have one, each framework's cells use their own range. A nightly counts as the release that it
    leads to."""
    upstream: str | None = None
    """A link to the upstream report."""
    error: str | None = None
    """The exception's own class, not a base of it; or the signal."""
    phase: str | None = None
    """`trace`, `lower`, `compile` or `run`."""
    message: str | None = None
    """Plain text that the result's `message` must contain."""
    kind: str | tuple[str, ...] = ()
    """One kind of divergence, or a list."""
    inputs: str | tuple[Any, ...] = ()
    """The inputs that the wrong elements are confined to: ranges `[low, high]`, and `"nan"`, `"inf"`, `"-inf"`, `"0"`
    and `"-0"`. Also, for either sign and relative to the cell's dtype: `"subnormal"`; `"barely-normal"`, up to four
    times the smallest normal number; `"tiny"`, up to its square root; and `"huge"`, from the square root of the
    largest. `"nan-in-row"` is any element whose row, along the last axis, has a NaN."""
    max_ulp: float | None = None
    """The largest error of an `inaccurate` element."""
    max_count: Annotated[int, msgspec.Meta(gt=0)] | None = None
    """The most wrong elements in one of the result's `faults`."""
    max_error: Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)] | None = None
    """The largest error of an `inaccurate` element: absolute where the right value is at most 1 or an integer, and else
    relative. It suits a fault that cancels to near zero."""
    max_share: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    """The largest share of a cell's elements, from 0 to 1, that this entry's faults may be together."""
    gives: str | tuple[str, ...] = ()
    """For a cell with fixed inputs, the wrong answer: the worst element and the size of each of the result's `faults`,
    as in `"result[0, 2] = 1.5, 2 wrong"`. Take it from a draft."""
    severity: str | None = None
    """`critical`, `major`, `minor` or `cosmetic`."""
    way_round: str | None = None
    """A workaround for users."""
    part_of: str | None = None
    """The entry with the same cause. This entry inherits its severity, workaround and link, and is listed under it."""
    devices: dict[str, str] = msgspec.field(default_factory=dict)
    """The devices that have the fault, each `seen` or `expected`."""
    only_on: str | None = None
    """In words, the machines that show the fault, where not all do, such as "CPUs without FMA". The entry is then never
    stale."""
    ops: str | tuple[str, ...] = ()
    """The catalogue's ops that have the fault, where `cells` does not name them. `"log(pow)"` is a `log` whose operand
    is a `pow`, `"multiply(exp, exp)"` needs two such operands, and `"pow(8)"` has the constant 8 as its first."""
    operand: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """The position, from 0, of the operand that must be within `inputs` for a user's function to have the fault. By
    default any one will do."""


@cache
def built_in_folder(*, resolved: bool = True) -> Path:
    """Return the folder of the built-in suites. Their ledger is in its subfolder `ledger`."""
    spec = find_spec("jitconform_suites")
    assert spec is not None and spec.origin is not None
    folder = Path(spec.origin).parent
    return folder.resolve() if resolved else folder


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
    return [_with_its_cause(entry, entries) for entry in entries.values()]


def _with_its_cause(entry: Entry, entries: Mapping[str, Entry]) -> Entry:
    if entry.part_of is None:
        return entry
    parents = [name for name, other in entries.items() if not other.part_of]
    if entry.part_of not in parents:
        complaint = f"part_of must name an entry that has no part_of of its own; {suggestion(entry.part_of, parents)}"
        raise LedgerError(f"{entry.file}: entry {entry.name!r}: {complaint}")
    shared = ("severity", "way_round", "upstream")
    return replace(entry, **{key: getattr(entry, key) or getattr(entries[entry.part_of], key) for key in shared})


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
                for fault in [table] if kind == "fault" else _ops_table(table).as_faults():
                    yield _confined(_entry(_typed(fault, FaultTable), file))
            except LedgerError as error:
                raise LedgerError(f"entry {table.get('name') or number!r}: {error}") from None


def _typed(table: Mapping[str, Any], kind: type[Table]) -> Table:
    for key in table:
        _one_of("key", key, kind.__struct_fields__)
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise LedgerError(str(error).replace(" | null", "").replace("`$.", "`")) from None


def _ops_table(written: Mapping[str, Any]) -> OpsTable:
    table = _typed(written, OpsTable)
    _one_of("framework", table.framework, FRAMEWORKS)
    _one_of("device", table.device, DEVICES)
    for key, names in table.ops.items():
        if not re.fullmatch(r"\w+( [\w-]+){0,2}", key):
            raise LedgerError(f'{key!r} is not a valid row; write, for example, cumulative_sum = ["int8"]')
        for name in names:
            _one_of("dtype", name, (*dtypes.NAMES, *dtypes.NARROW))
    return table


def _entry(table: FaultTable, file: Path) -> Entry:
    for key, value in msgspec.structs.asdict(table).items():
        if isinstance(value, str):
            if not value.strip():
                raise LedgerError(f"{key} must be given, as text")
            setattr(table, key, value.strip())
    return Entry(
        name=table.name,
        cells=_patterns(_several(table.cells)),
        reason=" ".join(table.reason.split()),
        outcome=Outcome(_one_of("outcome", table.outcome, list(map(str, FAILURES)))),
        file=file,
        versions=_versions(table.versions),
        upstream=table.upstream,
        error=table.error and table.error.rpartition(".")[2],
        phase=Phase(_one_of("phase", table.phase, list(map(str, Phase)))) if table.phase else None,
        message=table.message,
        kinds=tuple(Kind(_one_of("kind", kind, list(map(str, Kind)))) for kind in _several(table.kind)),
        inputs=tuple(map(_span, _several(table.inputs))),
        max_ulp=table.max_ulp,
        max_count=table.max_count,
        max_error=table.max_error,
        max_share=table.max_share,
        gives=_several(table.gives),
        severity=Severity(_one_of("severity", table.severity, list(map(str, Severity)))) if table.severity else None,
        way_round=table.way_round and " ".join(table.way_round.split()),
        part_of=table.part_of,
        devices={
            _one_of("device", name, DEVICES): _one_of("state", state, (SEEN, EXPECTED))
            for name, state in table.devices.items()
        },
        only_on=table.only_on,
        ops=tuple(map(_nested_ops, _several(table.ops))),
        operand=table.operand,
    )


def _confined(entry: Entry) -> Entry:
    """Return `entry`, or raise `LedgerError` if it is so vague that it would hide another fault in its cells."""
    kinds, diverges = set(entry.kinds), entry.outcome is Outcome.DIVERGES
    bounded = any((entry.inputs, entry.gives, entry.max_ulp, entry.max_count, entry.max_share, entry.max_error))
    demands = (
        (entry.max_ulp is not None and not 0 < entry.max_ulp < inf, "max_ulp must be a positive, finite number"),
        (diverges and not kinds, f"say how the cells diverge, with a kind from {', '.join(Kind)}"),
        (
            not diverges and (kinds or bounded),
            "kind, inputs, gives and the max_ keys apply only if the outcome is diverges",
        ),
        (Kind.INACCURATE in kinds and not bounded, "inaccurate needs inputs or max_ulp, or another max_ key"),
        (kinds & _ERROR_KINDS and not entry.error, "name the exception's class with error"),
        (Kind.ASSERTION in kinds and not entry.message, "quote the failing assertion with message"),
        (entry.outcome is Outcome.UNSUPPORTED and not (entry.error and entry.phase), "give error and phase"),
        (entry.outcome is Outcome.CRASHED and not entry.error, "name the signal with error, such as 'SIGABRT'"),
    )
    for unmet, advice in demands:
        if unmet:
            raise LedgerError(advice)
    return entry


def _several(value: str | tuple[Any, ...]) -> tuple[Any, ...]:
    return (value,) if isinstance(value, str) else value


def _one_of(what: str, value: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise LedgerError(f"unknown {what} {value!r}; {suggestion(value, allowed)}")
    return value


def _patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns:
        raise LedgerError("cells must be given, as a list of patterns")
    for pattern in patterns:
        if re.search("[{}]", re.sub(r"\{[^{}]*\}", "", pattern)):
            raise LedgerError(f"the braces of {pattern!r} do not pair up, or are nested")
        if not re.search(r"\w", pattern):
            raise LedgerError(f"{pattern!r} would cover every cell")
        if ".py::" in pattern:
            raise LedgerError(f"{pattern!r} is a node id; a cell's id drops 'test_' and '.py' from its file")
    return tuple(pattern.strip() for pattern in patterns)


def _nested_ops(text: str) -> tuple[str, ...]:
    if not re.fullmatch(r"\w+(\((\w+(, \w+)?|\d+\.\d+)\))?", text):
        raise LedgerError(f'ops lists ops or nested ops, such as ["max", "log(pow)"]; {text!r} is neither')
    op, *operands = re.findall(r"[\w.]+", text)
    named = (each if re.fullmatch(r"[\d.]+", each) else _one_of("op", each, CATALOGUE) for each in operands)
    return _one_of("op", op, CATALOGUE), *named


def _versions(table: Mapping[str, str]) -> dict[str, SpecifierSet]:
    try:
        return {_one_of("package", name, _PACKAGES): SpecifierSet(value) for name, value in table.items()}
    except InvalidSpecifier as error:
        raise LedgerError(f'versions: {error}; write a range such as ">=2.20,<2.23"') from None


def _span(value: Any) -> Span | str:
    if isinstance(value, str):
        return _NAMED_INPUTS.get(_one_of("input", value, [*_NAMED_INPUTS, *MAGNITUDES, NAN_IN_ROW]), value)
    try:
        low, high = msgspec.convert(value, tuple[float, float])
    except msgspec.ValidationError:
        low = high = nan
    if not low <= high:
        raise LedgerError(f'inputs lists ranges and names, such as [[-1, 1], "nan", "-0"]; {value!r} is neither')
    if (low, high) == (-inf, inf):
        raise LedgerError("the range [-inf, inf] covers every number; give a narrower one")
    return Span(low, high)
