"""A document as GitHub's Markdown, in which names and messages stay text whatever they contain."""

import re
from collections.abc import Iterable, Iterator, Sequence

from jitconform.model.wording import counted, shortened, visible
from jitconform.reports.document import Document, Finding, Section
from jitconform.reports.environment import KnownFault

_MOST_FINDINGS, _LONGEST_CELL = 100, 500
"""Unless all is asked for. With these, a job summary stays within GitHub's 1 MiB."""

# An underscore inside a word is plain already. The colon and the dot would make links and emoji.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.")


def text(words: str) -> str:
    plain = visible(words).replace("&", "&amp;").replace("<", "&lt;")
    return _SPECIAL.sub(r"\\\g<0>", plain)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Iterable[int] = ()) -> str:
    """Of cells that are Markdown already. `numeric` are the columns to align to the right."""
    rule = ["--:" if column in numeric else "---" for column in range(len(headings))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def render(document: Document, *, everything: bool = False) -> str:
    blocks = [f"## {text(document.title)}", *map(text, document.notes), *sections(document.sections, everything)]
    return "\n\n".join(blocks) + "\n"


def sections(found: Sequence[Section], everything: bool) -> Iterator[str]:
    for section in (section for section in found if section.findings):
        shown = section.findings if everything else section.findings[:_MOST_FINDINGS]
        yield f"### {text(section.title)}: {counted(section.cells, 'cell')}"
        yield table(("Cells", "Where", "What"), (_row(finding, everything) for finding in shown), numeric=[0])
        if hidden := len(section.findings) - len(shown):
            yield f"And {counted(hidden, 'more line')}, which `--all` shows."


def reason(fault: KnownFault) -> str:
    return text(fault.reason) + (f" [Upstream]({fault.link})" if fault.link else "")


def _row(finding: Finding, everything: bool) -> tuple[str, str, str]:
    where, what = (text(w if everything else shortened(w, _LONGEST_CELL)) for w in (finding.where, finding.what))
    return f"{len(finding.results):,}", where, "<br>".join(filter(None, [what, *map(reason, finding.faults)]))
