"""A bug report in Markdown, with the fields of the framework's own form."""

import re
from collections.abc import Iterator

from jitconform.backends import FRAMEWORKS, dialect
from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.scripts.script import Script
from jitconform.diagnosis.symptom import worst_kind
from jitconform.ledger.ledger import Ledger
from jitconform.model.case import Cell
from jitconform.model.depth import Depth
from jitconform.model.faults import Blame, Kind
from jitconform.model.result import Outcome, Result
from jitconform.model.wording import side_names
from jitconform.reports.environment import Environment
from jitconform.reports.scrubbing import scrubbed

_HLO_LINES = 60
"""An HLO module with this many lines or more is left out of the report. It is still written to its own file."""
_HAPPENS = {
    Kind.INACCURATE: "returns a wrong value",
    Kind.NAN_DROPPED: "returns a number in place of NaN",
    Kind.NAN_INVENTED: "returns NaN in place of a number",
    Kind.INFINITY: "is wrong about an infinity",
    Kind.ZERO_SIGN: "returns a zero of the wrong sign",
    Kind.WRONG_DERIVATIVE: "is wrong",
    Kind.SHAPE: "returns the wrong shape",
    Kind.DTYPE: "returns the wrong dtype",
    Kind.NOT_REFUSED: "is not refused",
    Kind.ERROR_DROPPED: "returns where it should raise",
    Kind.ERROR_INVENTED: "raises where it should return",
    Kind.WRONG_ERROR: "raises the wrong error",
    Outcome.UNSUPPORTED: "does not compile",
    Outcome.CRASHED: "crashes the process",
    Outcome.TIMED_OUT: "does not finish",
}


def title(reproducer: Reproducer, result: Result) -> str:
    ops = reproducer.program.ops if reproducer.program else []
    what = " of ".join(reversed(ops)) if 0 < len(ops) <= 3 else reproducer.cell.case.name
    if reproducer.presentation and reproducer.presentation.sharded is not None:
        what = f"{what}, when sharded,"
    return title_of(what, reproducer.cell, result)


def title_of(what: str, cell: Cell, result: Result) -> str:
    what, compiler = f"the derivative of {what}" if cell.mode else what, dialect(cell.framework).compiler
    happens = _HAPPENS.get(worst_kind(result.faults) or result.outcome, "diverges")
    setting = ", ".join(filter(None, (result.dtype, cell.device.upper())))
    if result.blame is Blame.PORT:
        names = side_names(result)
        return f"{what}: {names.own} differs from {names.other} ({setting})"
    if result.blame in (Blame.OP, Blame.RULE):
        return f"{what} {happens}, with or without {compiler} ({setting})"
    return f"{what} {happens} under {compiler} ({setting})"


def markdown(reproducer: Reproducer, result: Result, cause: Cause, script: Script, log: str) -> str:
    framework, device, form = reproducer.cell.framework, reproducer.cell.device, reproducer.dialect.form
    here = Environment.here((device,), 0, Depth.DEFAULT, None, Ledger())
    version, others = here.versions[FRAMEWORKS[framework].module] or "", {f.module for f in FRAMEWORKS.values()}
    irrelevant = {"seed", "depth", *others - {FRAMEWORKS[framework].module}}
    facts = "\n".join(f"{name}: {words}" for name, words in here.facts().items() if name not in irrelevant)
    fields = {
        "nightly": "Yes" if "dev" in version else "No",
        "version": version,
        "platform": f"{here.platform}; {here.cpu}",
        "python": here.python,
        "accelerator": "None: it ran on the CPU" if device == "cpu" else "(add the output of `nvidia-smi`)",
        "system": _fenced(facts),
        "behaviour": "\n\n".join(_behaviour(result, script, here)),
        "cause": "\n\n".join(_cause(cause)),
        "script": _fenced(scrubbed(script.text) if reproducer.whole else script.text, "python"),
        "log": _fenced(scrubbed(log)),
    }
    sections = [f"### {label}\n\n{text.format(**fields)}" for label, text in form.fields.items()]
    heading = re.sub(r"([\\`*<\[\]])", r"\\\1", title(reproducer, result))
    return "\n\n".join([f"# {heading}", f"<!-- For {form.address} -->", *sections]) + "\n"


def _behaviour(result: Result, script: Script, here: Environment) -> Iterator[str]:
    if worst := result.worst:
        given = f"At {', '.join(f'`{each}`' for each in worst.inputs)}, the" if worst.inputs else "The"
        error = f" ({result.message})" if worst_kind(result.faults) is Kind.INACCURATE else ""
        eager = "" if worst.eager is None else f" Without the compiler it returns `{worst.eager}`."
        yield f"{given} compiled function returns `{worst.compiled}`. Expected: `{worst.right}`{error}.{eager}"
    else:
        expected = "to finish" if result.outcome in (Outcome.CRASHED, Outcome.TIMED_OUT) else "to end as it should"
        same = ", as it does without the compiler" if result.blame is Blame.COMPILATION else ""
        yield f"The compiled function was expected {expected}{same}. Instead:"
        yield _fenced(scrubbed(result.message or ""))
    if here.flags:
        yield "It ran with:\n\n" + _fenced("\n".join(f"{name}={value}" for name, value in here.flags.items()))
    if script.imports:
        yield f"The script does not stand alone: it imports {', '.join(f'`{name}`' for name in script.imports)}."


def _cause(cause: Cause) -> Iterator[str]:
    yield "Cause: " + re.sub(r"--xla\S*", r"`XLA_FLAGS=\g<0>`", str(cause)) + "."
    for label, text in cause.modules.items():
        if text.count("\n") < _HLO_LINES:
            yield f"<details><summary>HLO {label}</summary>\n\n{_fenced(text)}\n\n</details>"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"
