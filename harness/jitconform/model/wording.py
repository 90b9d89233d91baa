"""Results in words. Nothing reads these words back: whatever they say is a field of the result too."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

from jitconform.model.result import Blame, Fault, Kind, Result

BLAME = {
    Blame.COMPILATION: "compilation changed the result",
    Blame.TRACING: "tracing changed the function; turning XLA off will not help",
    Blame.OP: "the framework's op is wrong eagerly too",
    Blame.PORT: "the two functions differ, eagerly too",
}
_KINDS = {
    Kind.ZERO_SIGN: "a zero has the wrong sign",
    Kind.INFINITY: "infinite on one side only",
    Kind.NAN_INVENTED: "NaN where there is a number",
    Kind.NAN_DROPPED: "a number where there is NaN",
}
_LONGEST_LIST = 300


def describe(result: Result, rerun: str | None = None) -> str:
    """The verdict, the worst element, who is at fault, what was not seen, and how to rerun it."""
    name = (result.id or "").partition("::")[2] or result.id
    headline = f"{name} {result.outcome}" + (f": {result.message}" if result.message else _sensitivity(result))
    details = [*_details(result), *([f"rerun: {rerun}"] if rerun else [])]
    return "\n".join([headline, *details]).replace("\n", "\n  ")


def led_by(result: Result, faults: Sequence[Fault]) -> Result:
    """`result`, with the message, worst element and blame of the most serious of `faults`, which are its own."""
    fault = max((each for each in faults if each.worst), key=lambda each: each.severity, default=None)
    if fault is None or fault.worst is None:
        return result
    message = _KINDS.get(fault.kind, "a wrong value")
    if fault.worst.error_ulp is not None:
        message = f"{figure(fault.worst.error_ulp)} ULP, budget {figure(fault.worst.budget_ulp or 0)}"
    return replace(result, message=message, worst=fault.worst, blame=fault.blame)


def suggestion(given: object, allowed: Collection[str]) -> str:
    """What to say after rejecting a name: the closest one that is allowed, or else all of them."""
    close = get_close_matches(str(given), allowed, n=1) or get_close_matches(str(given).lower(), allowed, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {shortened(', '.join(allowed), _LONGEST_LIST)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(ulps: float) -> str:
    return f"{ulps:,.0f}" if 100 <= ulps < 1e7 else f"{ulps:.3g}"


def visible(text: str) -> str:
    """On one line, and with nothing that a terminal would obey or a reader could not see."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def shortened(text: str, width: int) -> str:
    text = visible(text)
    return text if len(text) <= width else text[: width - 3].rstrip(" ,;") + "..."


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
    for name, message in zip(result.caveats, result.caveat_messages, strict=False):
        yield f"caveat {name}{' (not allowed)' * (name in result.disallowed)}: {message}"
