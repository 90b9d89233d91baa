"""A model's summary, for made-up results, and that the screen, the Markdown and the page each say all of it."""

import html as markup
import re
from dataclasses import fields, is_dataclass, replace
from enum import Enum

import pytest
from made_up import ENVIRONMENT, MARKUP

from jitconform.diagnosis.cause import Cause
from jitconform.model.faults import Blame, Element, Fault, Kind
from jitconform.model.findings import Blocker, Difference, InvalidInput, KnownFault, LayerError, ModelInputs, PieceOp
from jitconform.model.gaps import Caveat, Effect, Gap, Note
from jitconform.model.place import Place
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.model.shard import Shard
from jitconform.model.timings import Quartiles, Speed, Timings
from jitconform.model.wording import visible
from jitconform.oracle.rules import RANDOM_STREAMS
from jitconform.oracle.verdict import DRAW_OUTSIDE
from jitconform.reports import html, markdown, merging, results_file, terminal
from jitconform.reports.models.building import summarised
from jitconform.reports.models.screen import so_far
from jitconform.reports.models.summary import Tone
from jitconform.reports.results_file import CheckedModel, ErrorKind, RunError, RunRecord
from jitconform.targets import messages

MODEL = CheckedModel("m.keras", (ModelInputs("x float32[?, 4]", ("x",)),), options=("--custom", "my layers.py"))
OWN = Place("layers.py", 7, "net/mine", source=("", "", "    return x * 2", "", ""))
LIBRARY = Place("keras/src/nn.py", 9, "net/dense", in_library=True)
LAYERS = (LayerError("net/dense", error=1e-7, budget=2e-6), LayerError("net/mine", False, 1e-3, 3e-6, 5))
KNOWN = KnownFault("loses-nan", "max", "It selects.", "", "https://example.org/1", LIBRARY, way_round="Use where.")


def check(outcome="conforms", name="values", framework="tf", **own):
    cell = f"m.keras::inference[{name}-{framework}-cpu-float32]"
    labels = {"id": cell, "nodeid": cell, "case": "inference", "check": name, "framework": framework, "device": "cpu"}
    return Policy().applied_to(Result(Outcome(outcome), **labels | {"elements": 8} | own))


def wrong(blame, *identity, **own):
    worst = Element("gradient for w", (3, 0), ("w = 0.5",), "1.5", "2.5", None)
    return check("diverges", *identity, blame=blame, worst=worst, faults=(Fault(Kind.INACCURATE, 5),), **own)


def run(*results, errors=(), **model):
    return RunRecord(ENVIRONMENT, results, 0, errors, model=replace(MODEL, **model))


def screen(record, verbose=True):
    return " ".join(" ".join(terminal.summary(record, (), verbose=verbose)).split())


def everything(name="m.keras"):
    times = Speed(300, Quartiles(1, 2, 3), Quartiles(4, 5, 6), 5, 100, 10**6, ("a new shape",))
    invalid = (InvalidInput("`x` is NaN", "gives NaN", "gives 0", True, place=LIBRARY),)
    gaps = (Gap(Caveat.COARSE, Effect.CAVEAT, "it is coarse"), Gap(Note.NOT_APPLICABLE, Effect.NOTE, "a batch of one"))
    place = replace(OWN, scope=name, file=name, source=(name,) * 5)
    return run(
        check(resolution=1e-6, speed=times, invalid_inputs=invalid, gaps=gaps, timings=Timings(310, 2)),
        wrong(Blame.COMPILATION, "gradients", explained_by=(KNOWN,), layers=(*LAYERS, LayerError(name))),
        check("unsupported", "values", "jax", blockers=(Blocker("Lu", "no kernel", place=place),)),
        check("not-run", "gradients", "jax", faults_of_ops=(replace(KNOWN, name="other", way_round=None),)),
        errors=(RunError(ErrorKind.STOPPED, "SIGTERM"),),
        name=name,
        unselected=("training[values]",),
    )


def texts(value):
    if is_dataclass(value) and not isinstance(value, LayerError):
        value = tuple(getattr(value, field.name) for field in fields(value))
    if isinstance(value, tuple):
        return [text for each in value for text in texts(each)]
    return [visible(value)] if isinstance(value, str) and not isinstance(value, Enum) else []


def words(text):
    return set(re.findall(r"[^\W_]+", text))


def page_text(record):
    body = re.sub(r'(?s)^.*<body>|<div class="ticks">.*?</div>', "", html.text_of(record))
    body = re.sub('<code class="inline">(.*?)</code>', r"`\1`", body)
    body = re.sub('<span class="unbroken">(.*?)</span>', r"\1", body)
    return " ".join(markup.unescape(re.sub("<[^>]*>", " ", body)).split())


def markdown_text(record):
    return " ".join(re.sub(r"\\(.)|</?(details|summary)>", r"\1", markdown.summary(record)).split())


@pytest.mark.parametrize("drawn", [screen, markdown_text, page_text])
def test_each_form_says_all_of_the_summary_and_nothing_else(drawn):
    record = everything()
    said = texts(summarised(record))
    assert [text for text in said if text not in drawn(record)] == []
    assert words(drawn(record)) - words(" ".join(said)) <= {"error", "budget", "Environment"}
    assert any(text not in drawn(replace(record, errors=())) for text in said)


def test_the_page_shows_backticks_as_code_and_markup_as_text():
    page = html.text_of(run(check("diverges", message="<i> in `<b>&` and a lone ` here")))
    assert '&lt;i&gt; in <code class="inline">&lt;b&gt;&amp;</code> and a lone ` here' in page


def test_a_screen_that_is_cut_says_so():
    record = run(check(gaps=tuple(Gap(Note.NOT_APPLICABLE, Effect.NOTE, f"gap {n}") for n in range(6))))
    assert "(4 of 6; -v lists all)" in screen(record, verbose=False) and "-v" not in screen(record)


def test_a_results_file_gives_the_same_summary(tmp_path, command):
    results_file.write(file := tmp_path / "r.json", everything())
    assert summarised(results_file.read(file)) == summarised(everything())
    assert command("report", file, "--markdown").output == markdown.summary(everything())


@pytest.mark.parametrize(
    ("result", "culprit"),
    [
        (wrong(Blame.PORT, first_difference=Difference("mul", "twice", OWN)), "your layer `mine`, which computes"),
        (wrong(Blame.PORT, first_difference=Difference("mul", "twice", LIBRARY)), "the layer `dense`, in the code of"),
        (wrong(Blame.TRACING, wrong_piece=(PieceOp("Mine", OWN),)), "your layer `mine`, which behaves differently"),
        (wrong(Blame.COMPILATION, wrong_piece=(PieceOp("Mul", OWN),)), "XLA, since compilation"),
        (wrong(Blame.OP), "the framework's op"),
        (wrong(None), "not established"),
        (check(gaps=(Gap(Caveat.CUSTOM_DERIVATIVE, Effect.FAILS, "", place=OWN),)), "the gradient of your layer"),
        (check(gaps=(Gap(Caveat.COARSE, Effect.NO_VERDICT, "coarse"),)), "nobody"),
    ],
)
def test_a_failure_starts_with_who_is_at_fault(result, culprit):
    (failure,) = summarised(run(result)).failures
    assert failure.lines[0].text.startswith(culprit)
    assert ("jitconform explain" in screen(run(result))) == (culprit != "nobody")


def test_a_layer_that_differs_in_inference_is_also_blamed_for_the_training_step():
    def differing(place, **own):
        return wrong(Blame.PORT, "values", "jax", first_difference=Difference("mul", "it is larger", place), **own)

    inference, training = differing(OWN), differing(LIBRARY, case="training")
    assert "in the code of keras" in screen(run(training))
    both = screen(run(training, inference, wrong(Blame.OP)))
    assert "in the code of keras" not in both and both.count("your layer `mine`") == 1
    assert "NOT SAFE with or without XLA" in both
    assert "with or without XLA" not in screen(run(inference, wrong(Blame.COMPILATION)))


def test_what_several_checks_saw_alike_is_said_once():
    frozen = [check("diverges", name, blame=Blame.TRACING, message="it froze") for name in ("values", "gradients")]
    assert screen(run(*frozen)).count("it froze") == 1
    assert screen(run(frozen[0], replace(frozen[1], message="it froze too"))).count("it froze") == 2


def test_a_failing_gradient_names_its_element_and_both_backends():
    found = Difference("mul", "it is twice TensorFlow's", OWN, "Mul")
    result = wrong(Blame.PORT, "gradients", "jax", first_difference=found, across_backends=True)
    said = screen(run(result))
    assert "gradient for w[3, 0] is 1.5 under JAX and 2.5 under TensorFlow" in said and "twice TensorFlow's" in said
    assert not {"port", "original"} & words(said) and "at that step, TensorFlow computes Mul" in said
    cause = Cause.without_a_search(result)
    assert str(cause) == "TensorFlow and JAX compute different things; XLA is not the cause"


def test_a_known_fault_has_its_link_and_workaround_or_says_that_there_is_none():
    def said(*faults):
        return screen(run(wrong(Blame.COMPILATION, explained_by=faults)))

    assert "in net/dense: It selects. https://example.org/1 Workaround: Use where." in said(KNOWN)
    assert "report: none is known Workaround: none is known" in said(replace(KNOWN, upstream=None, way_round=None))
    assert "no report or workaround is known" in said() and "is known" not in said(KNOWN)


def test_commands_repeat_the_options_and_the_flags():
    record = replace(run(wrong(Blame.OP)), environment=replace(ENVIRONMENT, flags={"XLA_FLAGS": "--a --b"}))
    start, cell = "env 'XLA_FLAGS=--a --b' jitconform", "inference[values-tf-cpu-float32]"
    assert f"{start} check m.keras -k '{cell}' --custom 'my layers.py'" in screen(record)
    assert f"{start} explain 'm.keras::{cell}' --custom 'my layers.py'" in screen(record)


@pytest.mark.parametrize(
    ("record", "tone"),
    [
        (run(check()), Tone.GOOD),
        (run(check(), unselected=("training",)), Tone.QUALIFIED),
        (run(check(gaps=(Gap(Note.UNJUDGED, Effect.NOTE, "", values=2),))), Tone.QUALIFIED),
        (run(check(gaps=(Gap(Caveat.COARSE, Effect.CAVEAT, "coarse"),))), Tone.QUALIFIED),
        (run(check(blockers=(Blocker("Assert", "it is dropped", compiles=True),))), Tone.QUALIFIED),
        (run(check(), check("not-run", "gradients")), Tone.UNKNOWN),
        (run(check(), errors=(RunError(ErrorKind.STOPPED, "SIGTERM"),)), Tone.UNKNOWN),
        (run(wrong(Blame.OP, known=("loses-nan",))), Tone.BAD),
    ],
)
def test_only_a_whole_pass_is_green_and_caveats_are_below_it(record, tone):
    summary = summarised(record)
    assert summary.tone is tone and summary.verdict.startswith("safe") == (tone in (Tone.GOOD, Tone.QUALIFIED))
    assert ("with the caveats below" in summary.verdict) == (tone is Tone.QUALIFIED)
    assert bool(summary.limits) == (tone in (Tone.QUALIFIED, Tone.UNKNOWN))


def test_a_check_that_fails_for_its_rule_has_passed_on_no_call():
    assert "Also passed on: zeros" in screen(run(check(variations=("zeros",))))
    assert "passed on" not in screen(run(wrong(Blame.RULE, variations=("zeros",))))


def test_five_minutes_are_minutes():
    assert "Time: 5.17 min for the checks, 2 s of it compiling" in screen(everything())


def test_layers_without_figures_say_why():
    def chart(*layers):
        (drawn,) = summarised(run(wrong(None, layers=layers, wrong_piece=(PieceOp("Mul", OWN),)))).charts
        return drawn.note, [row.remark for row in drawn.rows]

    note, remarks = chart(*LAYERS, LayerError("net/head"))
    assert remarks == ["", "the fault starts here; 5 wrong values", "not judged, as it follows the fault"]
    assert "as a whole" not in note
    note, remarks = chart(LayerError("net/mine"), LayerError("net/head"), LayerError("", False, 1e-3, 1e-6, 5))
    assert "as a whole" in note and remarks == ["the fault starts here", "", "5 wrong values"]


def test_advice_is_for_someone_with_a_saved_model():
    gap = Gap(Caveat.LITTLE_JUDGED, Effect.NO_VERDICT, "they are random", DRAW_OUTSIDE)
    for rules, advice in (((RANDOM_STREAMS.name,), "a dropout rate of 0"), ((), "real data with --inputs")):
        reworded = messages.with_advice_for_a_model(check(gaps=(gap,), rules=rules), "--inputs")
        said = screen(run(Policy().applied_to(reworded)))
        assert advice in said and "--jit-allow=little-judged" in said and DRAW_OUTSIDE not in said


def test_other_data_is_not_advised_where_only_the_gradient_of_a_key_bias_is_coarse():
    key, query = (f"gradient for variable 'attention/{name}/bias'" for name in ("key", "query"))
    under_jax = "gradient for weights['attention/key/bias']"
    for paths, is_usual in (((key,), True), ((under_jax,), True), ((key, query), False), ((), False)):
        gap = Gap(Caveat.COARSE, Effect.CAVEAT, "an error could hide", "", paths)
        said = screen(run(Policy().applied_to(messages.with_advice_for_a_model(check(gaps=(gap,)), "--inputs"))))
        assert ("usual in attention" in said) == is_usual and ("try real data" in said) != is_usual


def test_merged_shards_have_left_out_only_what_none_of_them_ran():
    results = [check(), check(name="gradients")]
    parts = []
    for shard in (Shard(1, 2), Shard(2, 2)):
        (at,) = shard.share_of([result.id for result in results])
        part = run(results[at], unselected=(results[1 - at].id.partition("::")[2], "training"))
        parts.append((str(shard), replace(part, environment=replace(ENVIRONMENT, shard=shard))))
    assert merging.merged(parts).model.unselected == ("training",)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_users_text_stays_text(opened, width):
    page = opened(everything(MARKUP), width)
    assert page.locator("h1").inner_text() == visible(MARKUP) and visible(MARKUP) in page.title()
    assert page.locator("img, b, script").count() == 0 and page.locator("a").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == width
    prose = [line for line in markdown.summary(everything(MARKUP)).splitlines() if not line.startswith("      ")]
    assert "<img" not in "".join(prose) and "\x1b" not in screen(everything(MARKUP))


def test_an_error_is_drawn_past_its_budget_only_in_the_wrong_layer(opened):
    page = opened(run(wrong(Blame.COMPILATION, layers=LAYERS)))
    tracks = page.locator(".track").all()
    boxes = [(track.locator(".error").bounding_box(), track.locator(".budget").bounding_box()) for track in tracks]
    assert [error["x"] > budget["x"] + budget["width"] for error, budget in boxes] == [False, True]


@pytest.mark.parametrize(("kind", "causes"), [(Kind.FROZEN_STATE, 1), (Kind.INACCURATE, 2)])
def test_state_that_both_backends_freeze_is_one_cause_in_one_layer(kind, causes):
    own = {"blame": Blame.TRACING, "message": "it differs"}
    in_tf = check("diverges", faults=(Fault(Kind.FROZEN_STATE),), wrong_piece=(PieceOp("Mine", OWN),), **own)
    in_jax = check("diverges", framework="jax", faults=(Fault(kind),), **own)
    sections = summarised(run(in_tf, in_jax)).failures
    assert len(sections) == causes and "your layer `mine`" in sections[0].lines[0].text


def test_the_early_verdict_has_its_caveats():
    assert list(so_far(summarised(run(check())), "safe")) == ["Inference values: safe"]
    coarse = check(gaps=(Gap(Caveat.COARSE, Effect.CAVEAT, "it is coarse"),))
    verdict, *rest = so_far(summarised(run(coarse)), "safe")
    assert verdict == "Inference values: safe, with the caveats below" and "it is coarse" in rest[-1]
