"""What a pass did not see. Each caveat is a name, and one line that says what to do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jitconform.checks.trial import Trial
from jitconform.model import dtypes
from jitconform.model.arguments import Slot
from jitconform.model.case import Caveat, Cell, NativeCase, PortableCase
from jitconform.model.dtypes import Array
from jitconform.model.errors import CaseError
from jitconform.model.generators import Generator
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Arrays, Raised, Returned
from jitconform.model.wording import listed
from jitconform.oracle.arithmetic import Arithmetic
from jitconform.oracle.band import typical
from jitconform.oracle.comparison import Comparison
from jitconform.oracle.evaluation import Evaluation
from jitconform.oracle.verdict import JUDGED_SHARE

COARSE = {
    **dict.fromkeys(("float16", "tf32", "TF32_TF32_F32", "F16_F16_F32", "F16_F16_F16"), 0.1),
    **dict.fromkeys(("bfloat16", "BF16_BF16_F32", "BF16_BF16_BF16"), 0.5),
}
COARSE_OTHERWISE = 1e-3
"""The default `resolution`, by the narrowest dtype in the call. An error of 1e-3 is a bug in float32 and rounding in
16 bits, where an ordinary layer resolves 20 to 60 times the dtype's epsilon."""
_REDRAWS = 3
"""Of the inputs, before an output is said to ignore them. An `argmax` can well be the same twice."""


def noted(trial: Trial, result: Result) -> Result:
    """A verdict on values or gradients, with the caveats that follow from what was compared."""
    if not result.ok or trial.resized or trial.screening or _is_catalogued(trial.cell):
        return result
    if trial.cell.mode and result.outcome is Outcome.UNDEFINED:
        return without_a_derivative(trial.cell, result)
    if result.outcome in (Outcome.UNDEFINED, Outcome.SKIPPED) and result.elements is None:
        return result
    for name, lines in (
        (Caveat.LITTLE_JUDGED, _little_judged(trial, result)),
        (Caveat.COARSE, _coarse(trial)),
        (Caveat.NO_INDEPENDENT_TRUTH, _no_truth(trial, result)),
        (Caveat.GRADIENT_NAN, _nan_gradient(trial)),
        (Caveat.IGNORES_INPUT, _ignored_input(trial)),
        (Caveat.STATE_UNCHECKED, _unchecked_state(trial)),
    ):
        for line in lines:
            result = _with(result, name, line)
    return result


def without_a_derivative(cell: Cell, result: Result, detail: str = "") -> Result:
    line = f"the gradient was not checked{detail}; narrow it with wrt=, or leave it out with checks="
    return result if _is_catalogued(cell) else _with(result, Caveat.GRADIENT_UNCHECKED, line)


def outside_gradient(result: Result, error: str) -> Result:
    line = f"a gradient taken outside the compiled call raises {error}; take it inside, as this check did"
    return _with(result, Caveat.GRADIENT_OUTSIDE, line)


def custom_derivative(result: Result, mismatch: object) -> Result:
    return _with(result, Caveat.CUSTOM_DERIVATIVE, f"{mismatch}; mend the rule, or allow it if it is a surrogate")


def static_numbers(result: Result, numbers: Sequence[Slot], raised: Raised | None) -> Result:
    ending = f"it raises {raised.error}" if raised else "the result changes"
    keys = list(dict.fromkeys(slot.position[0] for slot in numbers))
    needs = [
        f"{option}={own if len(own) > 1 else own[0]!r}"
        for option, kind in (("static_argnums", int), ("static_argnames", str))
        if (own := tuple(key for key in keys if isinstance(key, kind)))
    ]
    line = f"{listed([slot.path for slot in numbers])} stayed static here, but jax.jit would trace it, and then"
    return _with(result, Caveat.STATIC_VALUE, f"{line} {ending}; check jax.jit(f, {', '.join(needs)}) instead")


def joined(result: Result, other: Result) -> Result:
    """`result`, with the caveats of another trial of its cell too."""
    for name, line in zip(other.caveats, other.caveat_messages, strict=True):
        result = _with(result, name, line)
    return result


def _with(result: Result, name: str, line: str) -> Result:
    if name in result.caveats:
        return result
    return replace(result, caveats=(*result.caveats, str(name)), caveat_messages=(*result.caveat_messages, line))


def _is_catalogued(cell: Cell) -> bool:
    """The catalogue draws empty and open inputs on purpose."""
    return isinstance(cell.case, PortableCase) and cell.case.single_op


def _little_judged(trial: Trial, result: Result) -> Iterator[str]:
    if not result.elements:
        if result.outcome is not Outcome.CONFORMS or trial.comparisons:
            yield "no value was compared; return what the function computes, and give it inputs that are not empty"
        return
    scale = _largest(trial)
    if thin := [
        c
        for c in trial.comparisons
        if (~c.unjudged).sum() < JUDGED_SHARE * c.got.size and not _is_noise(trial, c, scale)
    ]:
        unjudged, size = sum(int(c.unjudged.sum()) for c in thin), sum(c.got.size for c in thin)
        line = f"{unjudged:,} of the {size:,} values of {listed([c.path for c in thin])} were not judged"
        if "random-streams" in result.rules:
            yield f"{line}, as they depend on random draws that the runs cannot share; pass the noise as an argument"
        else:
            yield f"{line}, as they are ill-conditioned or left open; try other inputs, or a wider dtype"


def _coarse(trial: Trial) -> Iterator[str]:
    if trial.case.tolerance and trial.case.resolution is None:
        return
    scale = _largest(trial)
    resolved = {c.path: found for c in trial.comparisons if (found := c.resolution) and not _is_noise(trial, c, scale)}
    if coarse := [path for path, found in resolved.items() if found > _limit(trial)]:
        rest = max((found for path, found in resolved.items() if path not in coarse), default=None)
        line = f"a relative error of {max(resolved[path] for path in coarse):.1e} could hide in "
        line += listed(sorted(coarse, key=lambda path: -resolved[path])) + (
            f" ({rest:.1e} in the rest)" if rest else ""
        )
        yield f"{line}; try better-conditioned inputs or a wider dtype, or accept it with resolution="


def _limit(trial: Trial) -> float:
    if trial.case.resolution is not None:
        return trial.case.resolution
    used = [*(array.dtype for array in trial.arguments.arrays), *(c.band.dtype for c in trial.comparisons)]
    used += trial.subject.dtypes_inside
    return max(COARSE.get(name, COARSE_OTHERWISE) for name in (*map(dtypes.name, used), trial.matmul or ""))


def _largest(trial: Trial) -> float:
    """The typical size of a gradient's largest array. Other arrays need not share a unit, so there it is the median."""
    sizes = [typical(c.band.right) for c in trial.comparisons if dtypes.is_inexact(c.band.dtype)] or [0.0]
    return float(max(sizes) if trial.cell.mode else np.median(sizes))


def _is_noise(trial: Trial, comparison: Comparison, scale: float) -> bool:
    """Whether an array that is zero but for rounding is held close enough to zero, beside the others.

    So is the gradient for a bias before a normalisation, and the running mean after one.
    """
    band = comparison.band
    if not scale or np.any(band.unsettled) or not band.right.size or not dtypes.is_inexact(band.dtype):
        return False
    budget = np.median(band.budget)
    return bool(typical(band.right) < budget * (1 if trial.cell.mode else 1e-3) and budget <= _limit(trial) * scale)


def _no_truth(trial: Trial, result: Result) -> Iterator[str]:
    if result.weaker and trial.cell.mode and trial.reference:
        yield "the reference has no derivative, so the truth was the trace's own; write it in plain NumPy calls"
    elif result.weaker:
        yield f"{result.weaker}, so an error that eager execution shares would pass; give a reference="


def _nan_gradient(trial: Trial) -> Iterator[str]:
    nan = [c.path for c in trial.comparisons if trial.cell.mode and np.isnan(c.got).any()]
    if nan and not any(np.isnan(a).any() for a in trial.arguments.arrays if dtypes.is_inexact(a.dtype)):
        line = f"the {listed(nan)} has NaN, eagerly too, and is not judged there"
        yield f"{line}; keep each op's input in its domain, also in a branch that `where` does not select"


def _ignored_input(trial: Trial) -> Iterator[str]:
    if trial.cell.mode or not trial.comparisons or trial.function.is_replayed:
        return
    steady, rng = (
        [c for c in trial.comparisons if not (c.unjudged.all() or c.is_indirect)],
        np.random.default_rng([trial.seed, 2**33]),
    )
    count, has_changed = len(steady) + sum(c.is_indirect for c in trial.comparisons), False
    for _ in range(_REDRAWS if steady else 0):
        pairs = zip(trial.case.arguments.arrays, trial.arguments.arrays, strict=True)
        arrays = [_redrawn(given, drawn, rng) for given, drawn in pairs]
        if all(new.tobytes() == old.tobytes() for new, old in zip(arrays, trial.arguments.arrays, strict=True)):
            continue
        has_changed, other = True, _outputs(trial, arrays)
        steady = [c for c in steady if _fits(c, other.get(c.path))]
        if len(steady) < count:
            # Beside outputs that move, a step count, a learning rate or a state of zeros is ordinary.
            steady = [c for c in steady if dtypes.is_inexact(c.band.dtype) and c.got.size > 1 and c.got.any()]
        if not steady:
            return
    if has_changed:
        line = f"other inputs leave {listed([c.path for c in steady])} within the budget"
        yield f"{line}, so a constant would pass; use trained weights or larger inputs, or return an earlier layer"


def _redrawn(given: Array | Generator, drawn: Array, rng: np.random.Generator) -> Array:
    """Other values like these. A literal's own are drawn from again, so that ids and domains stay valid."""
    if isinstance(given, Generator):
        return given.sample(rng, drawn.dtype)
    again = np.asarray(rng.choice(drawn.ravel(), drawn.shape), drawn.dtype) if drawn.size else drawn
    if not dtypes.is_inexact(drawn.dtype):
        return again
    return np.asarray(dtypes.widen(again) * rng.uniform(0.5, 1, drawn.shape)).astype(drawn.dtype)


def _outputs(trial: Trial, arrays: Sequence[Array]) -> Arrays:
    if isinstance(trial.case, PortableCase):
        try:
            return Evaluation(trial.program, arrays, Arithmetic(bounded=False), trial.rng).outputs
        except CaseError:  # A size that the function states no longer fits the data.
            return {}
    standard = trial.original or trial.function
    return standard.arrays(standard.eager_on(arrays))


def _fits(comparison: Comparison, other: Array | None) -> bool:
    if other is None or other.shape != comparison.got.shape:
        return False
    return not (comparison.band.rejects(other) & ~comparison.unjudged).any()


def _unchecked_state(trial: Trial) -> Iterator[str]:
    if trial.cell.mode or not isinstance(trial.case, NativeCase) or trial.function.is_replayed:
        return
    if not isinstance(eager := trial.function.eager, Returned):
        return
    function, returned = trial.function, {array.tobytes() for array in eager.arrays.values()}
    judged = () if trial.original else function.changed_variables(eager)
    floats = {name: array for name, array in eager.variables.items() if dtypes.is_inexact(array.dtype)}
    lost = [name for name, array in floats.items() if name not in judged and array.tobytes() not in returned]
    if paths := [*function.unjudged_state, *lost]:
        yield f"the function changes {listed(paths)}, which was put back but not judged; return the new state too"
