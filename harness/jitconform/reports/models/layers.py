"""The layers of a model's checks, with what can be said of each."""

from collections.abc import Sequence

from jitconform.model.faults import USER_BLAMES
from jitconform.model.findings import LayerError
from jitconform.model.place import Place
from jitconform.model.result import FAILURES, Result
from jitconform.model.wording import counted
from jitconform.reports.models import naming
from jitconform.reports.models.failures import places_at_fault
from jitconform.reports.models.summary import LayerChart, LayerRow, Tone

_IN_PIECES = (
    "Each layer is compared with float64 on the operands that the compiled run gave it, so errors do not carry over. "
    "Both figures are relative. The budget is the error that rounding could explain. A layer without "
    "figures is exact, or was judged together with a later one."
)
_AS_A_WHOLE = (
    "The model was judged as a whole, so only its outputs have figures. Both are relative to float64, and the budget "
    "is the error that rounding could explain."
)
_IN_THE_TRACE = " They show only the compiler's error. This fault is in the model's code, so it has no figure."


def charts(results: Sequence[Result]) -> tuple[LayerChart, ...]:
    """Return a chart for each check that has layers. Failures come first, but only if their chart shows the fault."""
    drawn = [(result, _chart(result)) for result in sorted(results, key=lambda r: r.ok) if result.layers]
    return tuple(c for r, c in drawn if r.outcome not in FAILURES or any(row.tone is Tone.BAD for row in c.rows))


def _chart(result: Result) -> LayerChart:
    layers, at_fault = result.layers, [] if result.ok else places_at_fault(result)
    is_whole = not any(each.name and (each.error is not None or each.wrong) for each in layers)
    last_judged = max((at for at, each in enumerate(layers) if each.error is not None or each.wrong), default=0)
    has_stopped = not is_whole and any(each.wrong for each in layers)
    marked = {_row_of(place, layers) for place in at_fault} - {None}

    def row(at: int, layer: LayerError) -> LayerRow:
        remarks = ["the fault starts here" if len(marked) == 1 else "the fault may start here"] * (at in marked)
        if layer.wrong:
            remarks.append(counted(layer.wrong, "wrong value"))
        elif has_stopped and at > last_judged and not remarks:
            remarks.append("not judged, as it follows the fault")
        tone = Tone.BAD if layer.wrong or at in marked else Tone.UNKNOWN if layer.error is None else Tone.GOOD
        error, budget = ("" if x is None else f"{x:.1e}" if x else "0" for x in (layer.error, layer.budget))
        name = (layer.name or "the outputs") + ", backward" * layer.backward
        return LayerRow(name, error, budget, "; ".join(remarks), tone, layer)

    note = _AS_A_WHOLE if is_whole else _IN_PIECES
    note += _IN_THE_TRACE * (result.blame in USER_BLAMES)
    title = f"Layers of {naming.check(result)}" + f", on {result.variation}" * bool(result.variation)
    return LayerChart(title, note, tuple(row(at, layer) for at, layer in enumerate(layers)))


def _row_of(place: Place, layers: Sequence[LayerError]) -> int | None:
    """Find the innermost layer that holds a place. Prefer the row of its own pass, forward or backward."""
    path = f"{place.scope}/" if place.scope else f"{place.file}:{place.line}/"
    holding = [at for at, each in enumerate(layers) if each.name and path.startswith(f"{each.name}/")]
    return max(holding, key=lambda at: (len(layers[at].name), layers[at].backward == place.backward), default=None)
