"""What a model's report calls its checks and their frameworks."""

from collections.abc import Iterable

from jitconform.model.installed import FRAMEWORKS
from jitconform.model.result import Result


def framework(result: Result) -> str:
    return FRAMEWORKS[str(result.framework)].title


def backend(result: Result) -> str:
    """Name the framework, and the device unless that is the CPU."""
    return framework(result) + f" on the {result.card or str(result.device).upper()}" * (result.device != "cpu")


def subject(result: Result) -> str:
    """Name the case and the check. A cell that is only compiled goes by the check that would run it."""
    return f"{result.case} {result.id_on_cpu.rpartition('[')[2].partition('-')[0]}"


def check(result: Result) -> str:
    return f"{subject(result)} in {backend(result)}"


def in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(
        results, key=lambda r: (r.case or "", r.check != "compiled", r.check != "values", r.framework != "tf")
    )
