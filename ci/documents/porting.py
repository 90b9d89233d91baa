"""The page "TF and JAX under XLA": the part of `jitconform compare` that matters to someone porting code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitconform.model.result import Result
from jitconform.model.wording import counted, shortened
from jitconform.reports import markdown
from jitconform.reports.changes import Fate, changes
from jitconform.reports.comparison import SIDES, comparison, paired
from jitconform.reports.groups import CellGroup, Section
from jitconform.reports.results_file import RunRecord

_MOST_ROWS, _LONGEST_LIST, _LONGEST_EXAMPLE = 12, 320, 130
_LEFT_OUT = ("devices/assignments", "devices/replicas", "models", "must_compile")
"""Suites about the frameworks' own machinery, or about whole models, which a port does not meet op by op."""

_HEAD = """\
# TF and JAX under XLA

What changes when a function moves between `tf.function(jit_compile=True)` and `jax.jit`, for
{titles} on {cpu}.
{summary}

`ci/docs` generates this page from a run of `ci/conformance --jit-json=results.json` at {depth} depth. It keeps the
cells that both frameworks have, leaves out whole models, replicas and the signs of compilation, and shows at most
{rows} rows of a section. Faults of runtime checks and those reported upstream come first, then those that touch
the most ops in a real dtype. [`jitconform compare`](comparing.md) has the rest, and says how the sections are chosen.
Errors are the largest seen, in units in the last place (ULP). The [runtime checks](suites.md#runtime-checks-compared)
have tables of their own.
"""


def page(record: RunRecord, later: RunRecord | None) -> str:
    environment = record.environment
    shared = [result for pair in paired(record.readable().results) if pair.tf and pair.jax for result in pair.results]
    document = comparison(replace(record, results=tuple(r for r in shared if not r.suite.startswith(_LEFT_OUT))))
    titles = " and ".join(map(environment.title, SIDES))
    head = _HEAD.format(
        titles=titles,
        cpu=f"a CPU ({environment.cpu})",
        summary=document.notes[0],
        depth=environment.depth,
        rows=_MOST_ROWS,
    )
    fixes = _fixes(record, later) if later else {}
    blocks = [block for section in document.sections if section.groups for block in _section(section, fixes)]
    return "\n\n".join([head.rstrip(), *blocks]) + "\n"


def _fixes(record: RunRecord, later: RunRecord) -> dict[str | None, str]:
    """By id, the later version in which a cell is fixed."""
    fixed = (change.new for change in changes(record, later) if change.fate is Fate.FIXED and change.new)
    return {result.id: later.environment.title(result.framework or "") for result in fixed}


def _section(section: Section, fixes: dict[str | None, str]) -> Iterator[str]:
    groups = sorted(section.groups, key=_reach, reverse=True) if "wrong" in section.title else section.groups
    yield f"## {section.title}"
    yield markdown.table(("Where", "What"), (_row(group, fixes) for group in groups[:_MOST_ROWS]))
    if rest := groups[_MOST_ROWS:]:
        yield f"And {counted(len(rest), 'more row')}."


def _reach(group: CellGroup) -> tuple[bool, int]:
    real = {result.case for result in group.results if "complex" not in (result.dtype or "")}
    silent = any(result.suite.startswith("runtime_checks") for result in group.results)
    return silent or any(fault.link for fault in group.faults), len(real)


def _row(group: CellGroup, fixes: dict[str | None, str]) -> tuple[str, str]:
    """Where the ledger gives a reason, a long example can go."""
    what = group.what
    if group.faults and len(what) > _LONGEST_EXAMPLE:
        name = group.faults[0].name
        what = what[: what.index(name)] + name
    lines = [markdown.text(what), *map(markdown.reason, group.faults), _fixed_in(group.results, fixes)]
    return markdown.text(shortened(group.where, _LONGEST_LIST)), "<br>".join(filter(None, lines))


def _fixed_in(results: Sequence[Result], fixes: dict[str | None, str]) -> str:
    """The later run shows that a fault is gone, and not which release removed it."""
    sides = ([result.id for result in results if result.framework == side] for side in SIDES)
    versions = [fixes[cells[0]] for cells in sides if cells and all(cell in fixes for cell in cells)]
    return f"**Fixed as of {' and '.join(versions)}.**" if versions else ""
