"""Build a model's summary from the record of `jitconform check`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitconform.model.faults import Kind
from jitconform.model.result import FAILURES, Outcome, Result
from jitconform.model.wording import counted, duration, listed, megabytes, sharpness, spread
from jitconform.reports.model_verdict import is_qualified, verdict
from jitconform.reports.models import naming
from jitconform.reports.models.failures import failures
from jitconform.reports.models.layers import charts
from jitconform.reports.models.limits import limits, section
from jitconform.reports.models.summary import Entry, Line, ModelSummary, Table, Tone
from jitconform.reports.results_file import CheckedModel, RunRecord

_OUTCOMES = {
    Outcome.DIFFERS: "passes",
    Outcome.UNDEFINED: "not defined",
    Outcome.DIVERGES: "fails",
    Outcome.UNSUPPORTED: "does not compile",
    Outcome.TIMED_OUT: "timed out",
    Outcome.INCONCLUSIVE: "no verdict",
    Outcome.NOT_RUN: "not run",
}
_FACTS = ("jitconform", "python", "platform", "cpu", "gpu")


def summarised(record: RunRecord) -> ModelSummary:
    record = record.shareable()
    model, results, facts = record.model, _with_first_cause(record.results), record.environment.facts()
    assert model is not None
    timed = [result for result in results if result.speed]
    recompiles = (each for result in results if result.speed for each in result.speed.recompiles)
    on_speed = (
        section("Plain TensorFlow against JAX", _tf_against_jax(timed)),
        section("It compiles again for", recompiles),
    )
    return ModelSummary(
        name=model.name,
        verdict=verdict(results, model, is_cut_short=any(error.cuts_short for error in record.errors)),
        tone=_tone(record, model),
        inputs=tuple(_inputs(model, record.environment.seed)),
        failures=failures(record, results),
        checks=_checks(record, results),
        evidence=tuple(line for line in _evidence(results) if line.text),
        limits=tuple(each for each in (*limits(record, results), *on_speed) if each.lines),
        speeds=_speeds(timed),
        charts=charts(results),
        environment=tuple(Line(facts[name], name) for name in (*_FACTS, *record.environment.flags) if name in facts),
    )


def _with_first_cause(results: Sequence[Result]) -> list[Result]:
    """Sort the results, and put a difference between the backends in the layer where inference already has one.

    Once a layer differs, all that follows does too. A training step may then be located in Keras's own loss.
    """
    ordered = _with_the_frozen_layer(naming.in_order(results))
    first = next((r.first_difference for r in ordered if r.case == "inference" and r.first_difference), None)

    def is_in_a_library(result: Result) -> bool:
        place = result.first_difference and result.first_difference.place
        return bool(place and place.in_library)

    return [replace(r, first_difference=first) if first and is_in_a_library(r) else r for r in ordered]


def _with_the_frozen_layer(results: Sequence[Result]) -> list[Result]:
    """Python state is located only under TensorFlow. Where JAX freezes state in the same case, name that layer too."""
    layers = {r.case: r.wrong_piece for r in results if Kind.FROZEN_STATE in r.kinds and r.wrong_piece}
    return [replace(r, wrong_piece=layers.get(r.case, ())) if Kind.FROZEN_STATE in r.kinds else r for r in results]


def _tone(record: RunRecord, model: CheckedModel) -> Tone:
    results = record.results
    if any(result.outcome in FAILURES for result in results):
        return Tone.BAD
    if record.errors or not all(result.ok for result in results) or not any(result.elements for result in results):
        return Tone.UNKNOWN
    return Tone.QUALIFIED if is_qualified(results, model) else Tone.GOOD


def _inputs(model: CheckedModel, seed: int) -> Iterator[Line]:
    for each in model.inputs:
        yield Line(each.description, "Inputs" + f" of {each.function}" * bool(each.function))
    drawn = list(dict.fromkeys(name for each in model.inputs for name in each.drawn))
    at_random = f"drawn at random, with seed {seed}"
    if model.input_file:
        yield Line(f"read from {model.input_file}" + f"; {listed(drawn)} {at_random}" * bool(drawn), "Data")
    elif drawn:
        yield Line(f"{at_random}; to check real data, pass --inputs FILE.npz", "Data")


def _checks(record: RunRecord, results: Sequence[Result]) -> Table:
    def column(result: Result) -> tuple[str, str]:
        return result.framework or "", result.card or result.device or ""

    columns = sorted(set(map(column, results)), reverse=True)
    rows: dict[str, list[Entry]] = {}
    for result in results:
        words = f"{_OUTCOMES.get(result.outcome, result.outcome)} {sharpness(result)}".strip()
        has_passed = result.ok and result.outcome in (Outcome.CONFORMS, Outcome.DIFFERS)
        tone = Tone.BAD if result.outcome in FAILURES else Tone.GOOD if has_passed else Tone.UNKNOWN
        row = rows.setdefault(naming.subject(result), [Entry()] * len(columns))
        row[columns.index(column(result))] = Entry(words + ", known" * bool(result.known), tone)
    headings = ("", *(f"{record.environment.title(framework)}, {device}" for framework, device in columns))
    return Table(headings, tuple((Entry(name), *row) for name, row in rows.items()))


def _evidence(results: Sequence[Result]) -> Iterator[Line]:
    # A check stops at its first failing call, so after a failure the others do not speak for the model.
    if not any(result.outcome in FAILURES for result in results):
        calls = dict.fromkeys(words for result in results if result.ok for words in result.variations)
        yield Line(", ".join(calls), "Also passed on")
    if counts := [(r.elements, r.unjudged or 0, 1 + len(r.variations)) for r in results if r.elements]:
        values, unjudged, call_count = map(sum, zip(*counts, strict=True))
        share = f"{values - unjudged:,} of" if unjudged else "all"
        yield Line(f"{share} {counted(values, 'value')} of {counted(call_count, 'call')}", "Judged")
    if figures := [max(r.resolution or 0, r.compiled_resolution or 0) for r in results if sharpness(r)]:
        yield Line(f"a relative error of up to {max(figures):.0e} could have gone unseen in a pass", "Resolution")
    yield from _distances(results)
    matmuls = sorted({f"{r.matmul} on the {str(r.device).upper()}" for r in results if r.matmul})
    yield Line(", ".join(matmuls), "Matmul precision")
    if times := [result.timings for result in results if result.timings]:
        total, compiling = sum(each.total for each in times), sum(each.compile or 0 for each in times)
        yield Line(
            f"{duration(total)} for the checks" + f", {duration(compiling)} of it compiling" * bool(compiling), "Time"
        )


def _distances(results: Sequence[Result]) -> Iterator[Line]:
    """Say how far the first case's values are from those of float64."""
    measured = [r for r in results if r.distance and r.check == "values" and r.case != "training"]
    parts = []
    for result in (r for r in measured if r.case == measured[0].case):
        assert result.distance is not None
        plain = "" if result.distance.eager is None else f" and {result.distance.eager:.1e} without"
        # JAX's eager ops are compiled by XLA too, so JAX has no figure without it.
        with_xla = f" with XLA{plain}" * (result.framework == "tf")
        parts.append(f"{naming.backend(result)} {result.distance.compiled:.1e}{with_xla}")
    if parts:
        yield Line("; ".join(parts), f"Distance from exact, in {measured[0].case}")


def _speeds(timed: Sequence[Result]) -> Table:
    rows = []
    for result in timed:
        speed = result.speed
        assert speed is not None
        pays = counted(speed.pays_after, "call") if speed.pays_after else "never" if speed.is_slower else "unclear"
        times = spread(speed.with_xla), spread(speed.without_xla), duration(speed.compile)
        memory = megabytes(speed.peak_bytes) if speed.peak_bytes else ""
        rows.append(tuple(map(Entry, (naming.check(result), *times, pays, memory))))
    return Table(
        ("A call, with its quartiles", "with XLA", "without", "compiling", "pays after", "memory"), tuple(rows)
    )


def _tf_against_jax(timed: Sequence[Result]) -> Iterator[str]:
    plain = {(naming.subject(r), r.device): r.speed.without_xla for r in timed if r.speed and r.framework == "tf"}
    for result in timed:
        if result.speed and result.framework == "jax" and (tf := plain.get((naming.subject(result), result.device))):
            jax, ratio = result.speed.with_xla, tf.median / result.speed.with_xla.median
            how = f"{ratio:,.1f} times as fast" if jax.high < tf.low else "within the spread"
            how = f"{1 / ratio:,.1f} times as slow" if tf.high < jax.low else how
            both = f"{duration(tf.median)} in plain TensorFlow and {duration(jax.median)} in JAX"
            yield f"{naming.subject(result)}: {both}, which is {how}"
