"""What a new user comes to the report for, done in a real browser."""

from dataclasses import replace

import pytest
from made_up import cell, located, off_by, run, wrong
from playwright.sync_api import expect

from jitconform.model.findings import Blocker, Severity
from jitconform.model.place import Place
from jitconform.model.timings import Quartiles, Speed
from jitconform.reports.environment import KnownFault

LEDGER = (
    KnownFault("zero", "A zero loses its sign.", severity=Severity.COSMETIC),
    KnownFault(
        "sum",
        "tf.debugging.Assert is dropped.",
        "https://example.org/issues/4711",
        Severity.CRITICAL,
        "Do not.",
        "jax <9",
    ),
    KnownFault("sum-again", "The same, elsewhere.", severity=Severity.CRITICAL, part_of="sum"),
)
RUN = run(
    *(wrong("softplus", "tf", dtype, known=("zero",)) for dtype in ("float16", "float32", "float64")),
    wrong("cumulative_sum", known=("sum",)),
    wrong("add", known=("sum-again",)),
    *(cell(f"z{n:03}") for n in range(400)),
    ledger=LEDGER,
)


def test_the_first_line_is_the_verdict_and_faults_come_most_serious_first(opened):
    page = opened(RUN, view="faults")
    assert page.locator("body").inner_text().splitlines()[0] == "The run passed: no new failure, 2 known faults"
    expect(page.locator(".fault h2")).to_have_text(["critical sum", "cosmetic zero"])
    for words in ("is dropped", "x = 0.5", "jax <9", "Do not.", "issues/4711", "add[values", "cumulative_sum[values"):
        expect(page.locator(".fault").first).to_contain_text(words)


@pytest.mark.parametrize("status", [0, 1, 2])
def test_the_verdict_is_the_exit_codes(opened, status):
    expect(opened(replace(RUN, status=status)).locator("h1")).to_contain_text("failed" if status else "passed")


@pytest.mark.parametrize(
    ("typed", "found"),
    [("tf.debugging.Assert", 2), ("softplus f16", 1), ("#4711", 2), ("jnp.cumsum", 1), ("critical", 2)],
)
def test_search_finds_what_people_type(opened, typed, found):
    page = opened(RUN, view="cells")
    page.keyboard.press("/")
    page.keyboard.type(typed)
    expect(page.locator(".cells a")).to_have_count(found)


def test_back_undoes_one_step_at_a_time(opened):
    page = opened(RUN, view="cells")
    listed = page.locator(".cells a")
    page.get_by_label("Search").press_sequentially("softplus")
    page.get_by_label("All dtypes").select_option("float16")
    expect(listed).to_have_count(1)
    page.go_back()
    expect(listed).to_have_count(3)
    page.go_back()
    expect(listed).to_have_count(300)
    expect(page.get_by_label("Search")).to_have_value("")


def test_a_shared_link_shows_its_row_and_a_tab_starts_at_the_top(opened):
    page = opened(RUN, cell=cell("z399").id)
    expect(page.locator(".chosen")).to_be_in_viewport()
    page.get_by_role("link", name="Ops", exact=True).click()
    expect(page.locator("h1")).to_be_in_viewport()
    expect(opened(RUN, view="faults", fault="zero").locator(".linked h2")).to_have_text("cosmetic zero")


def test_the_keyboard_goes_to_the_detail_copies_the_command_and_comes_back(opened):
    page = opened(RUN, view="cells")
    (first := page.locator(".cells a").first).press("Enter")
    expect(page.locator("#detail")).to_be_focused()
    page.get_by_role("button", name="Copy the command").press("Enter")
    assert page.evaluate("String(getSelection())").startswith("jitconform run")
    page.keyboard.press("Escape")
    expect(first).to_be_focused()


@pytest.mark.parametrize("view", ["score", "faults", "ops", "cells"])
def test_at_phone_width_nothing_is_off_the_screen(opened, view):
    page = opened(RUN, width=375, view=view)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page = opened(RUN, width=375, view=view, cell=RUN.results[0].id)
    expect(page.locator("#detail h2")).to_be_in_viewport(ratio=1)


def test_a_model_opens_on_its_verdict_its_source_and_its_timings(opened):
    place = Place("model.py", 7, source=("a", "b", "<b>the line</b>", "d", "e"))
    refused = replace(located("model.py"), built_in=False, blockers=(Blocker("Lu", "no kernel", place=place),))
    speed = Speed(1.0, Quartiles(0.9, 1, 1.1), Quartiles(3.5, 4, 4.5), 5, 1)
    page = opened(run(refused, cell("timed", built_in=False, speed=speed, elements=1)))
    expect(page.locator(".own .verdict")).to_contain_text(["NOT SAFE", "safe under XLA"])
    expect(page.locator(".source mark")).to_have_text("7 <b>the line</b>")
    with_xla, without = page.locator(".speed rect").evaluate_all("bars => bars.map(bar => bar.width.baseVal.value)")
    assert without == pytest.approx(4 * with_xla)


def test_a_cell_that_fails_by_nan_is_not_called_exact(opened):
    exact = off_by(0.0, profile=(0.0,) * 56)
    lost = replace(
        wrong(), accuracy=exact.accuracy, faults=tuple(replace(f, kind="nan-dropped") for f in wrong().faults)
    )
    assert "exact" in opened(run(exact), cell=exact.id).locator("#detail").inner_text()
    page = opened(run(lost), cell=lost.id)
    assert "exact" not in page.locator("#detail").inner_text() and not page.locator(".plot").count()
