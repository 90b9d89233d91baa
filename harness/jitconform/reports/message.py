"""One result in words: the verdict, the worst element, who is at fault, and how to rerun it."""

from collections.abc import Iterator

from jitconform.model.result import Blame, Result

BLAME = {
    Blame.COMPILATION: "compilation changed the result",
    Blame.OP: "the framework's op is wrong eagerly too",
    Blame.PORT: "the two functions differ, eagerly too",
}


def describe(result: Result, rerun: str | None = None) -> str:
    name = (result.id or "").partition("::")[2] or result.id
    headline = f"{name} {result.outcome}" + (f": {result.message}" if result.message else _sensitivity(result))
    details = [*_details(result), *([f"rerun: {rerun}"] if rerun else [])]
    return "\n".join([headline, *details]).replace("\n", "\n  ")


def _sensitivity(result: Result) -> str:
    return f" (to a relative error of {result.resolution:.1e})" if result.resolution else ""


def _details(result: Result) -> Iterator[str]:
    if worst := result.worst:
        place = worst.array + (f"[{', '.join(map(str, worst.index))}]" if worst.index else "")
        share = f"({sum(fault.count for fault in result.faults):,} of {result.elements:,} values)"
        yield f"{place}: " + "   ".join([*worst.inputs, f"compiled {worst.compiled}", f"right {worst.right}", share])
        if len(result.wrong_arrays) > 1:
            yield f"{len(result.wrong_arrays)} arrays are wrong, the first being {result.wrong_arrays[0]}"
        if result.blame:
            yield ("" if worst.eager is None else f"eager gives {worst.eager}: ") + BLAME[result.blame]
    elif result.blame and result.faults:
        yield BLAME[result.blame]
    if result.unjudged and result.elements and result.ok and not result.message:
        yield f"{result.unjudged:,} of {result.elements:,} values are ill-conditioned or at a kink, and not judged"
    if result.weaker:
        yield f"weaker verdict: {result.weaker}"
