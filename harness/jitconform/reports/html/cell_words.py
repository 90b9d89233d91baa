"""Put into words what the page of a run says about one cell."""

from jitconform.model.faults import Kind
from jitconform.model.result import COMPILE_ONLY, Outcome, Result
from jitconform.model.wording import duration, evidence, figure
from jitconform.reports.comparison import is_turned_down
from jitconform.reports.groups import SHORT_NAMES
from jitconform.reports.scores import Standing, standing

_MODES = ("reverse", "forward")
_DIFFERENTIATING = ("gradients", "lowering", COMPILE_ONLY)
_COMPUTED = {
    "values": "the value of",
    "compiled": "the value of",
    "invalid": "an invalid input to",
    "errors": "the runtime check in",
    "behaviour": "the behaviour",
}
_FIRINGS = ("raised", "dropped", "invented", "refused")
_MANY_ULP = 1e4


def example(result: Result) -> str:
    """Say what was computed, under which framework and in which dtype, and what was wrong with it."""
    parts = (result.variant or "").split("-")
    modes = [part for part in parts if part in _MODES and result.check in _DIFFERENTIATING]
    options = "-".join(part for part in parts if part not in modes)
    what = f"{_derivative(modes)} of" if modes else _COMPUTED.get(result.check or "", "compiling")
    framework = SHORT_NAMES.get(result.framework or "", result.framework)
    device = result.device if result.device != "cpu" else None
    # An element that is named by its inputs does not say which argument the gradient is for.
    array = result.worst.array if modes and result.worst and result.worst.inputs else None
    labels = ", ".join(filter(None, (framework, device, result.dtype, options, array)))
    words = f"{what} {result.case or result.id}{f' ({labels})' * bool(labels)}: {evidence(result) or result.outcome}"
    return words[0].upper() + words[1:]


def _derivative(modes: list[str]) -> str:
    if len(modes) > 1:
        return f"the second derivative ({' over '.join(modes)})"
    return "the reverse-mode gradient" if modes == ["reverse"] else "the forward-mode derivative"


def qualifier(result: Result) -> str | None:
    """Say why a failure does or does not fail the run. The words follow the outcome."""
    match standing(result):
        case Standing.KNOWN:
            return "excused by xfail" if result.xfail else "known"
        case Standing.EXPECTED:
            return "in a test that did not fail"
        case Standing.FAILED if result.outcome is Outcome.INCONCLUSIVE:
            return "no verdict"
        case Standing.FAILED if result.disallowed and result.outcome is not Outcome.DIVERGES:
            return f"but strict does not allow {', '.join(result.disallowed)}"
        case Standing.FAILED:
            return "not in the ledger"
    return None


def error_and_budget(result: Result) -> str | None:
    """Describe the largest error of the finite values. That says nothing of a cell that fails in another way."""
    accuracy = result.accuracy
    if not accuracy or (result.faults and Kind.INACCURATE not in result.kinds):
        return None
    if not accuracy.ulp:
        return "exact"
    # An ULP of zero is the smallest subnormal, which would make any error look enormous.
    if (at := accuracy.at) and at.budget is not None and accuracy.ulp > _MANY_ULP and not at.right.strip("-0."):
        return f"{at.compiled} where 0 is right, budget {at.budget:.3g}"
    return f"at most {figure(accuracy.ulp)} ULP (budget {figure(accuracy.budget)}), mean {figure(accuracy.mean_ulp)}"


def exception(result: Result) -> str | None:
    if not result.error:
        return None
    # For a dropped error, `error` names the exception that the call should have raised.
    if Kind.ERROR_DROPPED in result.kinds:
        return "none; the compiled call returned"
    return result.error + f" at {result.phase}" * bool(result.phase)


def time_taken(result: Result) -> str | None:
    if not (timings := result.timings):
        return None
    return duration(timings.total) + (f", of which {duration(timings.compile)} compiling" if timings.compile else "")


def durations(result: Result) -> tuple[str, ...]:
    """Return the labels of the speed plot: the time to compile, and that of a call with XLA and without."""
    speed = result.speed
    return tuple(map(duration, (speed.compile, speed.with_xla.median, speed.without_xla.median))) if speed else ()


def firing(result: Result) -> str | None:
    """Say in a word what a runtime check did. Return None for a cell that tests no runtime check."""
    is_behaviour = result.check == "behaviour"
    observes = is_behaviour and (result.observed in _FIRINGS or (result.suite or "").startswith("runtime_checks"))
    misfires = any(fault.kind in (Kind.ERROR_DROPPED, Kind.ERROR_INVENTED) for fault in result.faults)
    if not (result.check in ("errors", "invalid") or observes or misfires):
        return None
    if result.observed == "refused" and result.outcome is Outcome.CONFORMS:
        return "rejected"
    return result.observed or (result.faults[0].kind.removeprefix("error-") if result.faults else result.outcome)


def is_refusal(result: Result) -> bool:
    return result.check == "refusal" or result.outcome is Outcome.UNSUPPORTED


def compilation(result: Result) -> str:
    """Say whether the cell compiles, for the table of refusals."""
    if result.error and is_turned_down(result) and result.outcome is not Outcome.ERROR:
        ending = "undefined" if result.outcome is Outcome.UNDEFINED else f"refused at {result.phase}"
        return f"{ending}: {result.error}"
    if result.outcome is Outcome.DIVERGES:
        return "compiles, but diverges"
    return "compiles" if result.outcome in (Outcome.CONFORMS, Outcome.DIFFERS) else result.outcome
