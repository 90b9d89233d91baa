"""The page "TF and JAX under XLA": the part of `jitconform compare` that matters to someone porting code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitconform.model.result import Result
from jitconform.reports import markdown
from jitconform.reports.changes import Fate, changes
from jitconform.reports.comparison import comparison
from jitconform.reports.document import Finding, Section
from jitconform.reports.pairs import SIDES, paired
from jitconform.reports.results_file import RunRecord
from jitconform.reports.wording import counted, shortened

_MOST_ROWS, _MOST_ACCURACY_ROWS, _LONGEST_LIST = 25, 10, 200

_HEAD = """\
# TF and JAX under XLA

What changes when a function moves between `tf.function(jit_compile=True)` and `jax.jit`, for
{titles} on {cpu}.
{summary}

`ci/docs` generates this page from a run of `ci/conformance --jit-json=results.json` at {depth} depth. It keeps the
cells that both frameworks have, and each section's first rows. [`jitconform compare`](comparing.md) has the rest, and
says how the sections are chosen. Errors are the largest seen, in units in the last place (ULP). The
[runtime checks](suites.md#runtime-checks-compared) have tables of their own.
"""


def page(record: RunRecord, later: RunRecord | None) -> str:
    environment = record.environment
    shared = [result for pair in paired(record.readable().results) if pair.tf and pair.jax for result in pair.results]
    document = comparison(replace(record, results=tuple(shared)))
    titles = " and ".join(map(environment.title, SIDES))
    head = _HEAD.format(
        titles=titles, cpu=f"a CPU ({environment.cpu})", summary=document.notes[0], depth=environment.depth
    )
    fixes = _fixes(record, later) if later else {}
    blocks = [block for section in document.sections if section.findings for block in _section(section, fixes)]
    return "\n\n".join([head.rstrip(), *blocks]) + "\n"


def _fixes(record: RunRecord, later: RunRecord) -> dict[str | None, str]:
    """By id, the later version in which a cell is fixed."""
    fixed = (change.new for change in changes(record, later) if change.fate is Fate.FIXED and change.new)
    return {result.id: later.environment.title(result.framework or "") for result in fixed}


def _section(section: Section, fixes: dict[str | None, str]) -> Iterator[str]:
    most = _MOST_ACCURACY_ROWS if section.title.endswith("accurate") else _MOST_ROWS
    yield f"## {section.title}"
    yield markdown.table(("Where", "What"), (_row(finding, fixes) for finding in section.findings[:most]))
    if rest := section.findings[most:]:
        yield f"And {counted(len(rest), 'more row')}."


def _row(finding: Finding, fixes: dict[str | None, str]) -> tuple[str, str]:
    lines = [markdown.text(finding.what), *map(markdown.reason, finding.faults), _fixed_in(finding.results, fixes)]
    return markdown.text(shortened(finding.where, _LONGEST_LIST)), "<br>".join(filter(None, lines))


def _fixed_in(results: Sequence[Result], fixes: dict[str | None, str]) -> str:
    for side in SIDES:
        own = [result for result in results if result.framework == side]
        if own and all(result.id in fixes for result in own):
            return f"**Fixed in {fixes[own[0].id]}.**"
    return ""
