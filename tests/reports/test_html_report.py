"""The HTML report, in a real browser."""

import shlex

from made_up import MARKUP, cell, located, off_by, raising, run, strictly, with_caveat, wrong
from playwright.sync_api import expect

from jitconform.reports import results_file
from jitconform.reports.environment import KnownFault
from jitconform.reports.results_file import ErrorKind, RunError

MAX_IN_TF = "ops::max[values-tf-cpu-float32]"


def profile(*ulps):
    return (None,) * 40 + ulps + (None,) * (16 - len(ulps))


def firing(framework, variant, observed):
    fields = {"suite": "runtime_checks/all", "family": None, "check": "behaviour", "observed": observed}
    return (cell if observed == "raised" else wrong)("fires", framework, None, variant=variant, **fields)


RUN = run(
    *(off_by(3.0, "exp", "tf", profile=profile(0.5, 3.0, 1.0)), off_by(1.0, profile=profile(0.0, 1.0))),
    *(cell("exp", "tf", "float16", "undefined"), cell("exp", "jax", "float16", "differs", rules=("subnormals",))),
    *(
        wrong("max", "tf", known=("loses-nan",), family="reductions"),
        cell("max", "tf", variant="long", family="reductions"),
    ),
    *(cell("max", family="reductions"), raising("max", "jax", "int8", family="reductions", message="a rare message")),
    *(cell("sin", "tf", outcome="skipped"), cell("sin", outcome="not-run")),
    *(
        firing(side, place, word)
        for side, word in (("tf", "dropped"), ("jax", "raised"))
        for place in ("loop", "plain")
    ),
    seed=7,
)


def rows(page, selector):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator(f"{selector} tr").evaluate_all(script)


def test_it_opens_on_the_scores_and_the_new_failures(opened):
    page = opened(RUN)
    expect(page.locator(".card")).to_contain_text(["2 of 5 right, 1 known, 2 new", "5 of 6 right, 1 new, 1 not run"])
    assert [[" ".join(words.split()) for words in row] for row in rows(page, "#scores tbody")] == [
        ["ops", "66.6% 2 / 3", "75% 3 / 4 1 new 1 not run"],
        ["runtime_checks/all", "0% 0 / 2 2 new", "100% 2 / 2"],
    ]
    page.get_by_text("unsupported (TypeError at compile): a rare message").click()
    expect(page.locator("details a")).to_have_text(["✕ops::max[values-jax-cpu-int8]"])


def test_a_cell_shows_the_lines_at_fault(opened):
    result = located("<b>model.py")
    page = opened(run(result), cell=result.id)
    expect(page.locator("body")).to_contain_text("stops compilation: Lu (float32) at <b>model.py:7 in encoder/block_3")
    expect(page.locator("body")).to_contain_text("called from <b>model.py:9: it is twice the original's")


def test_the_verdict_is_the_runs_and_a_run_cut_short_has_no_percentage(opened):
    page = opened(run(cell()))
    expect(page.locator("#verdict")).to_have_text("The run passed: no new failure, 0 known faults")
    expect(page.locator("body")).to_contain_text("100%")
    page = opened(run(cell(), errors=(RunError(ErrorKind.COLLECTION, MARKUP[10:], "test_two.py"),)))
    expect(page.locator("#verdict.not-passed")).to_contain_text("test_two.py could not be collected: img src=x")
    assert "100%" not in page.locator("body").inner_text()


def test_caveats_are_listed_filtered_searched_and_explained(opened):
    strict = strictly(with_caveat(cell("log"), "constant", "it ignores x"))
    page = opened(run(cell("sin"), with_caveat(cell()), strict, no_caveats=True))
    expect(page.locator("#verdict")).to_have_text("The run failed: 1 new failure, 0 known faults")
    expect(page.locator("#view h2")).to_have_text(["Not in the ledger", "Caveats"])
    listed = page.locator(".cells a")
    page.get_by_label("Caveats or none").select_option("any")
    expect(listed).to_have_text([f"✓{cell().id}", f"✕{strict.id}"])
    page.get_by_label("Caveats or none").select_option("coarse")
    expect(listed).to_have_text([f"✓{cell().id}"])
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Search").fill("ignores")
    expect(listed).to_have_text([f"✕{strict.id}"])
    listed.click()
    for words in ("strict does not allow constant", "it ignores x", "allow=('constant',)", "--jit-no-caveats"):
        expect(page.locator("#detail")).to_contain_text(words)


def test_a_check_that_its_test_expects_to_fail_is_shown_and_counts_neither_way(opened):
    call = wrong("test_it::f", caller="mine::test_it", xfail=True, built_in=False, nodeid="test_mine.py::test_it")
    page = opened(run(cell(), call), cell=call.id)
    expect(page.locator("#verdict")).to_contain_text("The run passed")
    expect(page.locator(".card")).to_contain_text("1 of 1 right")
    expect(page.locator("#detail .verdict")).to_have_text("○diverges, in a test that did not fail")
    expect(page.locator(".command")).to_have_text("pytest test_mine.py::test_it")


def test_a_square_has_both_frameworks_and_the_worst_of_its_variants(opened):
    assert rows(opened(RUN, view="ops"), "#matrix")[1:] == [
        ["", "f16", "f32", "i8"],
        ["reductions"],
        ["max", "", "▲✓", "✕"],
        ["transcendental"],
        ["exp", "–≈", "✓✓", ""],  # noqa: RUF001
        ["sin", "", "·?", ""],
    ]


def test_every_standing_can_be_told_without_colour(opened):
    marks = opened(RUN, view="ops").locator("#matrix a.mark")
    pairs = set(map(tuple, marks.evaluate_all("marks => marks.map(mark => [mark.className, mark.textContent])")))
    assert len(pairs) == len({glyph for _, glyph in pairs}) == 7


def test_a_cell_has_a_link_to_its_inputs_its_reason_and_its_command(opened):
    page = opened(RUN, view="ops")
    page.get_by_label(f"{MAX_IN_TF}: known failure").click()
    detail = page.locator("#detail")
    expect(detail).to_be_visible()
    page.reload()
    for words in ("x = 0.5", "It compares and selects.", f"jitconform run '{MAX_IN_TF}' --jit-seed=7"):
        expect(detail).to_contain_text(words)
    expect(detail.get_by_role("link", name="example.org")).to_have_attribute("href", "https://example.org/issues/1")
    detail.get_by_text("JAX: conforms").click()
    expect(detail).to_contain_text("JAX 0.10.2 · values · float32")
    page.keyboard.press("Escape")
    expect(detail).to_be_hidden()


def test_the_plot_puts_larger_errors_higher_and_larger_inputs_further_right(opened):
    page = opened(RUN, cell="ops::exp[values-tf-cpu-float32]")
    titled = page.locator(".plot :is(circle, rect):has(title)")
    points = dict(titled.evaluate_all("dots => dots.map(dot => [dot.textContent, dot.getBoundingClientRect()])"))
    bins = ("0.5 ULP, from 0.5 to 1", "3 ULP, from 1 to 2", "1 ULP, from 2 to 4")
    low, high, middle = (points[f"TF: {words}"] for words in bins)
    assert low["x"] < high["x"] < middle["x"] and high["y"] < middle["y"] < low["y"]
    assert [name for name in points if name.startswith("JAX")] == [
        "JAX: 0 ULP, from 0.5 to 1",
        "JAX: 1 ULP, from 1 to 2",
    ]


def test_runtime_checks_refusals_and_differences_have_their_tables(opened):
    page = opened(RUN, view="checks")
    assert rows(page, ".pivot") == [
        ["", "TF", "JAX"],
        ["loop", "✕dropped", "✓raised"],
        ["plain", "✕dropped", "✓raised"],
    ]
    page.get_by_role("link", name="Refusals").click()
    expect(page.locator(".list td")).to_have_text(["", "✕refused at compile: TypeError"])
    page.get_by_role("link", name="TF and JAX").click()
    expect(page.locator("#view h2")).to_have_text(
        ["Only JAX compiles", "TensorFlow is wrong", "JAX is wrong", "JAX is more accurate"]
    )


def test_filters_and_search_narrow_the_view_and_stay_in_the_address(opened):
    page = opened(RUN)
    listed = page.locator(".cells a")
    page.get_by_label("Search").fill("RARE max")
    expect(listed).to_contain_text(["ops::max[values-jax-cpu-int8]"])
    expect(listed).to_have_count(1)
    page.get_by_role("button", name="Clear").click()
    expect(listed).to_have_count(len(RUN.results))
    page.get_by_label("All suites").select_option("reductions")
    page.get_by_label("All frameworks").select_option("tf")
    expect(listed).to_have_count(2)
    page.get_by_label("All outcomes").select_option("failing")
    page.reload()
    expect(listed).to_have_text([f"▲{MAX_IN_TF}"])
    page.get_by_label("All dtypes").select_option("int8")
    expect(page.get_by_text("Nothing here matches.")).to_be_visible()


def test_names_and_messages_stay_text(opened):
    name = f"{MARKUP} <!-- {{{{ 7 * 7 }}}} '\"%#&"
    fields = {"suite": name, "family": name, "variant": name, "message": name, "built_in": False, "observed": name}
    odd = wrong(name, "tf", name, known=("__proto__",), **fields)
    ledger = (KnownFault("__proto__", name, "javascript:alert(1)"),)
    page = opened(run(odd, raising(name, "jax", name, **fields), ledger=ledger, versions={"jax": name}, cpu=name))
    for title in ("Score", "Your code", "Faults", "Ops", "Refusals", "TF and JAX", "All cells"):
        page.get_by_role("link", name=title, exact=True).click()
        expect(page.locator("[aria-current]")).to_have_text(title)
        assert "<img src=x onerror=alert(1)> <b>*a*" in page.locator("main").text_content()
    page.locator(".cells a").last.click()
    assert page.locator("#detail h2").text_content() == page.locator("#detail .message").text_content() == name
    assert shlex.split(page.locator(".command").text_content()) == ["pytest", odd.nodeid]
    assert page.locator("img, b, a[href^=javascript]").count() == 0


def test_a_run_with_no_results_says_so(opened):
    page = opened(run())
    expect(page.locator("body")).to_contain_text("The run has no results.")


def test_of_50_000_cells_a_page_is_drawn_at_a_time_and_any_can_be_found(opened):
    dtypes = ("float16", "float32", "float64", "int8", "int32")
    many = [cell(f"op{n}", side, dtype) for n in range(5000) for side in ("tf", "jax") for dtype in dtypes]
    page = opened(run(*many), view="ops")
    squares = page.locator("#matrix a")
    assert squares.count() == 3000
    page.locator(".more").click()
    assert squares.count() == 6000
    page.locator("[name=q]").fill("op4999[")
    expect(squares).to_have_count(10)


def test_the_command_writes_the_page_beside_the_results_and_never_over_them(command, tmp_path):
    results_file.write(file := tmp_path / "run.json", RUN)
    assert command("report", file).status == command("report", file, "-o", tmp_path / "new/page.html").status == 0
    assert (tmp_path / "run.html").read_text() == (tmp_path / "new/page.html").read_text()
    for output, complaint in ((file, "would replace"), (tmp_path, "is a folder"), (file / "page.html", "cannot write")):
        assert complaint in command("report", file, "-o", output).complaint
    assert results_file.read(file) == RUN.shareable()
