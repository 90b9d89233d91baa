"""Results in words, and the names that users type.

Nothing reads these words back: whatever they say is a field of the result too.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches

from jitconform.model.errors import InputError
from jitconform.model.faults import Blame, Element, Fault, Kind
from jitconform.model.gaps import Note
from jitconform.model.place import Place
from jitconform.model.precision import FULL
from jitconform.model.result import FAILURES, Outcome, Result
from jitconform.model.timings import Quartiles, Speed


@dataclass(frozen=True)
class SideNames:
    """What messages call two functions that must agree."""

    own: str
    """The function that is judged."""
    other: str
    """The function that gives the right answer."""
    blame: str
    """The sentence that says that they differ."""


OF_A_PORT = SideNames("the port", "the original", "the two functions differ, eagerly too")
OF_A_REFERENCE = SideNames(
    "the function", "the reference", "the function differs from its reference; turning XLA off will not help"
)
OF_BACKENDS = SideNames("JAX", "TensorFlow", "TensorFlow and JAX compute different things; XLA is not the cause")
_BLAME = {
    Blame.COMPILATION: "compilation changed the result",
    Blame.TRACING: "tracing changed the function; turning XLA off will not help",
    Blame.OP: "the framework's op is wrong eagerly too",
    Blame.RULE: "the gradient is not the function's derivative; turning XLA off will not help",
}
_KINDS = {
    Kind.ZERO_SIGN: "a zero has the wrong sign",
    Kind.INFINITY: "infinite on one side only",
    Kind.NAN_INVENTED: "NaN where there is a number",
    Kind.NAN_DROPPED: "a number where there is NaN",
}
_SUBJECTS = {"gradients": "{} gradient", "invalid": "{} on invalid input"}
WHY_UNJUDGED = "they are too sensitive to rounding, or the framework does not specify them"
_SYNONYMS = {"tensorflow": "tf"}
SPELLINGS = {
    **{
        f"{short}{bits}": [f"{long}{bits}"]
        for short, long in (("f", "float"), ("fp", "float"), ("i", "int"))
        for bits in (8, 16, 32, 64)
    },
    **{f"reduce_{op}": [op] for op in ("sum", "prod", "max", "min", "mean")},
    "bf16": ["bfloat16"],
    "half": ["float16"],
    "double": ["float64"],
    "c64": ["complex64"],
    "c128": ["complex128"],
    "cumsum": ["cumulative_sum"],
    "cumprod": ["cumulative_prod"],
    "gather": ["::take"],
    "tensorflow": ["tf"],
    "derivative": ["gradient", "slope"],
    "gradient": ["slope"],
    "segfault": ["crashed"],
}
"""What people search for, and what the project calls it."""
_LONGEST_LIST, _GIST_WORDS = 300, 20


def describe(result: Result, rerun: str | None = None) -> str:
    """Return the verdict, the worst element, who is at fault, what was not checked, and the rerun command."""
    name = (result.id or "").removeprefix(f"{result.suite}::")
    verdict = ", ".join(filter(None, (result.outcome, _not_allowed(result))))
    headline = f"{name} {verdict}" + (f": {result.message}" if result.message else _sensitivity(result))
    details = [
        *_details(result),
        *(timed(result.speed) if result.speed else ()),
        *([f"rerun: {rerun}"] if rerun else []),
    ]
    return "\n  ".join(map(_escaped, "\n".join([headline, *details]).split("\n")))


def led_by(result: Result, faults: Sequence[Fault]) -> Result:
    """Return `result` with the message, worst element and blame of the most serious of these faults of its own."""
    arrays = {path: place for place, path in enumerate(result.wrong_arrays)}
    positions = {(arrays.get(each.worst.array, 0), each.worst.index): each for each in faults if each.worst}
    # Among equally serious faults, take the one that comes first in the result.
    fault = max((positions[at] for at in sorted(positions)), key=lambda each: each.severity, default=None)
    if fault is None or fault.worst is None:
        return result
    message = _error_and_budget(fault.worst) or _KINDS.get(fault.kind, "a wrong value")
    return replace(result, message=message, worst=fault.worst, blame=fault.blame)


def side_names(result: Result) -> SideNames:
    return OF_BACKENDS if result.across_backends else OF_A_REFERENCE if result.has_reference else OF_A_PORT


def blamed(result: Result) -> str:
    """Say who is at fault. Return an empty string if nobody is blamed."""
    if result.only_for_xla:
        return "the function takes another branch when it is traced for XLA; turning XLA off helps"
    if result.blame is Blame.PORT:
        return side_names(result).blame
    return _BLAME[result.blame] if result.blame else ""


def subject(result: Result) -> str:
    """What a cell is about, as in `exp gradient`."""
    return _SUBJECTS.get(result.check or "", "{}").format(result.case or result.id)


def variant(result: Result) -> str:
    """The cell's variant, or nothing for the usual ones: a plain value, and a gradient in reverse mode."""
    return "" if (result.check, result.variant) == ("gradients", "reverse") else result.variant or ""


def ending(result: Result) -> str:
    """The outcome and its manner, as in `diverges (nan-dropped)` or `unsupported (TypeError at trace)`."""
    raised = result.error and result.error + (f" at {result.phase}" if result.phase else "")
    manner = ", ".join(result.kinds) or raised or result.observed
    return ", ".join(filter(None, (result.outcome + (f" ({manner})" if manner else ""), _not_allowed(result))))


def evidence(result: Result) -> str:
    """Why a result fails, in one line: its worst element, or the caveat that is not allowed, or else its message."""
    if worst := result.worst:
        size = _error_and_budget(worst)
        return f"{worst.compiled}, not {worst.right}, at {place(worst)}" + (size and f" ({size})")
    caveats = (message for name, message in caveats_of(result) if name in result.disallowed)
    return (result.outcome not in FAILURES and next(caveats, None)) or result.message or ""


def sharpness(result: Result) -> str:
    """Say to what relative error a pass holds. A port has two such figures, of which this is the coarser."""
    resolution = max(result.resolution or 0, result.compiled_resolution or 0)
    return f"to {resolution:.0e}" if resolution and result.ok else ""


def caveats_of(result: Result) -> list[tuple[str, str]]:
    """Each caveat's name and message."""
    return list(zip(result.caveats, result.caveat_messages, strict=False))


def located(result: Result) -> Iterator[str]:
    """Yield the lines of a report that name source locations in the user's code."""
    return (words for words, _ in places(result))


def first_difference(result: Result, names: SideNames) -> Iterator[tuple[str, Place | None]]:
    """Yield a line for the op that first differs, and one for its counterpart, each with its source location."""
    if first := result.first_difference:
        yield f"{names.own} first differs in {first.op}{at_line(first.place)}: {first.how}", first.place
        if first.original_op:
            counterpart = f"{first.original_op}{at_line(first.original_place)}"
            yield f"at that step, {names.other} computes {counterpart}", first.original_place


def places(result: Result) -> Iterator[tuple[str, Place | None]]:
    yield from first_difference(result, side_names(result))
    for at, each in enumerate(result.wrong_piece):
        yield f"{'and' if at else 'the first wrong values come from'} {each.op}{at_line(each.place)}", each.place
    for blocker in result.blockers:
        yield f"{'changes meaning' if blocker.compiles else 'stops compilation'}: {blocker}", blocker.place
    for fault in result.explained_by:
        yield f"known fault {fault}", fault.place


def at_line(line: Place | None) -> str:
    """Return " at file.py:LINE" with the line's caller, or nothing if there is no line."""
    return f" at {line}" + f", called from {line.caller}" * bool(line.caller) if line else ""


def timed(speed: Speed) -> Iterator[str]:
    worth = "it is slower" if speed.is_slower else "the difference is within the spread"
    worth = f"it pays after {counted(speed.pays_after, 'call')}" if speed.pays_after else worth
    yield f"a call takes {spread(speed.with_xla)} with XLA and {spread(speed.without_xla)} without: {worth}"
    memory = f", and a call {megabytes(speed.peak_bytes)}" if speed.peak_bytes else ""
    again = f"; it compiles again for {' and '.join(speed.recompiles)}" if speed.recompiles else ""
    yield f"compiling takes {duration(speed.compile)}{memory}{again}"


def spread(times: Quartiles) -> str:
    factor, _ = _unit(times.median)
    return f"{duration(times.median)} ({figure(times.low * factor)} to {figure(times.high * factor)})"


def duration(seconds: float) -> str:
    factor, unit = _unit(seconds)
    return f"{figure(seconds * factor)} {unit}"


def _unit(seconds: float) -> tuple[float, str]:
    if seconds >= 120:
        return 1 / 60, "min"
    return (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")


def megabytes(count: int) -> str:
    return f"{figure(count / 1e6)} MB"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def way_to_allow(result: Result) -> str | None:
    """Say which option would accept the gaps that keep the result from passing."""
    caveats = tuple(name for name in result.disallowed if name in result.caveats)
    return f"to accept it, pass allow={caveats!r}, or --jit-allow={','.join(caveats)}" if caveats else None


def place(element: Element) -> str:
    """Name an element by its inputs, or by its position if it has none."""
    return ", ".join(element.inputs) or position(element)


def gist(result: Result) -> str:
    """The start of a message, without the names, dtypes and numbers that vary among failures with one cause."""
    message = result.message or ""
    if result.outcome is Outcome.CRASHED:
        # Only a failed C++ CHECK prints the same line each time. Any other crash ends on whatever was logged last.
        return "".join(re.findall(r"\w+\.(?:cc|h|cpp):\d+\]", message)[-1:])
    words = re.findall(r"[A-Za-z]+", re.sub(r"\[[^\]]*\]|\([^)]*\)|\{[^}]*\}|\S*[\d_/]\S*", " ", message))
    return " ".join([word for word in words if word not in ("half", "float", "double", "bool")][:_GIST_WORDS])


def rerun_command(result: Result, options: Iterable[str], pytest: Sequence[str] = ("pytest",)) -> str:
    """The shell command that runs the item of this result again. `pytest` is how a user's own tests are started."""
    if result.is_intercepted:
        options = ["--jit-intercept-all" if "plain" in (result.variant or "") else "--jit-intercept", *options]
    target, _, cell = (result.nodeid or "").partition("::")
    if cell and not target.endswith(".py") and not result.built_in:
        return shlex.join(["jitconform", "check", target, "-k", cell, *options])
    built_in = ["jitconform", "run", result.caller or result.id]
    return shlex.join([*map(str, built_in if result.built_in else [*pytest, result.nodeid or result.id]), *options])


def chosen(what: str, typed: Iterable[str], allowed: Collection[str]) -> tuple[str, ...]:
    """The names in the values of an option, as `allowed` spells them. Raises `InputError` for any other.

    A value may list several, with commas or spaces. Capitals do not matter, and `tensorflow` is `tf`.
    """
    spellings = {name.lower(): name for name in allowed}
    spellings |= {long: short for long, short in _SYNONYMS.items() if short in allowed}
    names = []
    for text in typed:
        for word in [text] if text in allowed else text.replace(",", " ").split() or [text]:
            if not (name := word if word in allowed else spellings.get(word.lower())):
                raise InputError(f"unknown {what} {word!r}; {suggestion(word, allowed)}")
            names.append(name)
    return tuple(dict.fromkeys(names))


def searched(texts: Mapping[str, str], typed: Iterable[str]) -> list[str]:
    """The keys of the texts that have each word. A word that no text has is tried in its other spellings.

    Those of a dotted name, such as `tf.math.cumsum`, include its last part.
    """

    def spellings(word: str) -> Iterator[str]:
        last = word.rpartition(".")[2].lstrip("#") or word
        yield from (word, last, *SPELLINGS.get(last, ()))

    found = list(texts)
    for word in (word for each in typed for word in each.lower().split()):
        wanted = (
            [word]
            if any(word in text.lower() for text in texts.values()) and word not in SPELLINGS
            else [*spellings(word)]
        )
        found = [key for key in found if any(each in texts[key].lower() for each in wanted)]
    return found


def suggestion(given: object, allowed: Collection[str]) -> str:
    """What to say after rejecting a name: the closest one that is allowed, or else all of them."""
    close = get_close_matches(str(given), allowed, n=1) or get_close_matches(str(given).lower(), allowed, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {shortened(', '.join(allowed), _LONGEST_LIST)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(number: float) -> str:
    """Format a number to about three digits."""
    return f"{number:,.0f}" if 100 <= number < 1e7 else f"{number:.3g}"


def visible(text: str) -> str:
    """Return `text` on one line, with an escape for whatever a terminal would obey or a reader could not see."""
    return _escaped(" ".join(text.split()))


def _escaped(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(text: str, width: int) -> str:
    text = visible(text)
    return text if len(text) <= width else text[: width - 3].rstrip(" ,;") + "..."


def _not_allowed(result: Result) -> str:
    is_only_strict = result.disallowed and result.outcome not in (Outcome.DIVERGES, Outcome.INCONCLUSIVE)
    return f"but strict does not allow {', '.join(result.disallowed)}" if is_only_strict else ""


def _error_and_budget(element: Element) -> str:
    if element.error_ulp is None:
        return ""
    # An ULP of zero is the smallest subnormal, which would make any error look enormous.
    with suppress(ValueError):
        if complex(element.right) == 0:
            return f"off by {abs(complex(element.compiled)):.3g}, budget {element.budget or 0:.3g}"
    return f"{figure(element.error_ulp)} ULP, budget {figure(element.budget_ulp or 0)}"


def position(element: Element) -> str:
    """Name an element by its array and its index, as in `result[0, 3]`."""
    return element.array + (str(list(element.index)) if element.index else "")


def _sensitivity(result: Result) -> str:
    compiled = f"; its compiled values to {result.compiled_resolution:.1e}" if result.compiled_resolution else ""
    return f" (to a relative error of {result.resolution:.1e}{compiled})" if result.resolution else ""


def _details(result: Result) -> Iterator[str]:
    if worst := result.worst:
        share = f"({sum(fault.count for fault in result.faults):,} of {result.elements:,} values)"
        # Without an eager value, these are the values of the two programs in double precision.
        is_of_programs = result.blame is Blame.PORT and worst.eager is None and not result.has_reference
        got, right = ("port", "original") if is_of_programs else ("compiled", "right")
        got, right = (OF_BACKENDS.own, OF_BACKENDS.other) if result.across_backends else (got, right)
        values = [*worst.inputs, f"{got} {worst.compiled}", f"{right} {worst.right}", share]
        yield f"{position(worst)}: {'   '.join(values)}"
        if len(result.wrong_arrays) > 1:
            yield f"{len(result.wrong_arrays)} arrays are wrong, the first being {result.wrong_arrays[0]}"
        if result.blame:
            yield ("" if worst.eager is None else f"eager gives {worst.eager}: ") + blamed(result)
    elif result.blame and result.faults:
        yield blamed(result)
    yield from located(result)
    if result.unjudged and result.elements and result.ok and not result.message:
        yield f"{result.unjudged:,} of {result.elements:,} values were not judged, as {WHY_UNJUDGED}"
    if (far := result.distance) and result.ok and (far.compiled or far.eager):
        eagerly = "" if far.eager is None else f", and {far.eager:.1e} eagerly"
        yield f"distance from exact: {far.compiled:.1e} with XLA{eagerly}"
    if result.matmul and (result.matmul != FULL.name or result.device != "cpu"):
        yield f"matmul precision: {result.matmul}"
    if result.borrowed:
        yield f"the expected values were computed with the framework's own {', '.join(result.borrowed)}"
    yield from (str(gap) for gap in result.gaps if gap.name in (Note.SUBSTITUTED_RUN, Note.NO_EAGER_RUN))
    if result.weaker:
        yield f"weaker verdict: {result.weaker}"
    for name, message in caveats_of(result):
        # The headline has said why.
        message = message.removeprefix(f"{result.message}; ")
        yield f"caveat {name}{' (not allowed)' * (name in result.disallowed)}: {message}"
    if way := way_to_allow(result):
        yield way
