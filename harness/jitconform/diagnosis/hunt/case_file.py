"""A finding as a file that pytest collects."""

import textwrap
from dataclasses import replace

from jitconform.diagnosis import issue
from jitconform.diagnosis.hunt.findings import Finding
from jitconform.diagnosis.hunt.seeds import written
from jitconform.diagnosis.reproducer import RESERVED
from jitconform.diagnosis.scripts.printing import Printer
from jitconform.diagnosis.scripts.writer import Writer
from jitconform.model import dtypes
from jitconform.model.case import Cell


def name(finding: Finding) -> str:
    ops = "_of_".join(finding.program.ops[::-1][:4]) or "identity"
    return f"derivative_of_{ops}" if finding.reproducer.cell.mode else ops


def title(finding: Finding) -> str:
    return issue.title(
        finding.reproducer.with_case(name=f"a program of {len(finding.program.ops)} ops"), finding.result
    )


def cell(finding: Finding) -> Cell:
    """Return the cell of the finding's case file that fails."""
    reproducer = finding.reproducer
    dtype = next((array.dtype for array in reproducer.arrays.values()), dtypes.resolve("float32"))
    return replace(reproducer.with_case(name=name(finding)).cell, dtype=dtype)


def text(finding: Finding) -> str:
    reproducer, cell = finding.reproducer, finding.reproducer.cell
    writer = Writer(replace(reproducer.dialect, extended_dtype="ml_dtypes.{}".format), [*reproducer.arrays, *RESERVED])
    function = Printer(writer, None).function(finding.program, name(finding), list(reproducer.arrays))
    arrays = [writer.literals.assignment(key.upper(), array) for key, array in reproducer.arrays.items()]
    options = [f"args=({', '.join(key.upper() for key in reproducer.arrays)}{',' * (len(arrays) == 1)})"]
    options += [f'checks="{cell.check}"', *([f'gradients="{cell.mode}"'] if cell.mode else [])]
    options += [f"shard_axis={reproducer.presentation.sharded}"] if reproducer.presentation else []
    body = "\n".join([*arrays, "", "", f"@jc.case({', '.join(options)}, seed=0)", function])

    story = f"{title(finding)}. Cause: {finding.cause}."
    comments = [
        *textwrap.wrap(story, 118, break_on_hyphens=False),
        f"Found by: jitconform hunt --replay {written(finding.seed)}",
    ]
    imports = writer.heading("import ml_dtypes" if "ml_dtypes." in body else "", body)
    return "\n".join(f"# {line}" for line in comments) + f"\n\n{imports}\n\nimport jitconform as jc\n\n{body}\n"
