"""The page of a run ranks, illustrates, filters and finds its results without saying anything false."""

from dataclasses import replace

import pytest
from made_up import cell, element, off_by, raising, run, wrong
from playwright.sync_api import expect

from jitconform.ledger import by_op
from jitconform.model.faults import Blame, Fault, Kind, Span
from jitconform.model.findings import Severity
from jitconform.model.run import Phase
from jitconform.model.timings import Timings
from jitconform.reports.environment import KnownFault
from jitconform.reports.results_file import ErrorKind, RunError

MINE = {"suite": "mine", "family": None, "built_in": False, "elements": 8}


def inaccurate(*identity, error, blame=Blame.OP, **fields):
    return wrong(*identity, faults=(Fault(Kind.INACCURATE, error=error),), blame=blame, **fields)


def critical(*names):
    return tuple(KnownFault(name, "", severity=Severity.CRITICAL) for name in names)


def fact(card, name):
    return card.locator(f"dt:text-is('{name}') + dd")


def test_faults_are_ranked_by_severity_and_harm_and_not_by_their_number_of_cells(opened):
    record = run(
        *(inaccurate(f"op{n}", error=1e-3, known=("a-digits",)) for n in range(9)),
        raising("lu", known=("b-refusal",)),
        wrong("max", known=("c-nan",)),
        inaccurate("roll", error=0.5, known=("d-op",)),
        inaccurate("program", error=0.5, known=("e-program",), family=None),
        inaccurate("loop", error=0.5, blame=Blame.COMPILATION, known=("f-miscompile",)),
        raising("sum", outcome="crashed", error="SIGSEGV", known=("g-segfault",)),
        raising("pad", outcome="crashed", error="SIGABRT", known=("minor-crash",)),
        ledger=(
            *critical("a-digits", "b-refusal", "c-nan", "d-op", "e-program", "f-miscompile", "g-segfault"),
            KnownFault("minor-crash", "", "https://example.org/1", Severity.MINOR, "Pad by hand."),
        ),
    )
    page = opened(record, view="faults")
    assert page.locator(".fault h2 a").all_inner_texts() == [
        *("g-segfault", "f-miscompile", "e-program", "d-op", "c-nan", "b-refusal", "a-digits", "minor-crash")
    ]
    assert "ordered by severity, and then by the worst harm" in page.locator("#view").inner_text()
    first, last = page.locator(".fault").first, page.locator(".fault").last
    assert [fact(card, name).inner_text() for card in (first, last) for name in ("workaround", "report")] == [
        *("None is known.", "No upstream report is known.", "Pad by hand.", "https://example.org/1")
    ]


def test_a_new_crash_comes_before_many_new_refusals(opened):
    page = opened(run(*(raising(f"op{n}") for n in range(5)), raising("sum", outcome="crashed", error="SIGSEGV")))
    assert page.locator("summary .number").all_inner_texts() == ["1", "5"]


def test_an_example_says_what_was_computed(opened):
    modes = ("reverse", "far-forward", "forward-reverse")
    gradients = [wrong("mish", check="gradients", variant=mode, known=(f"f{n}",)) for n, mode in enumerate(modes)]
    page = opened(run(*gradients, wrong("cumulative_sum", variant="reverse", known=("f3",))), view="faults")
    assert [text.partition(":")[0] for text in fact(page, "example").all_inner_texts()] == [
        "The reverse-mode gradient of mish (JAX, float32, result)",
        "The forward-mode derivative of mish (JAX, float32, far, result)",
        "The second derivative (forward over reverse) of mish (JAX, float32, result)",
        "The value of cumulative_sum (JAX, float32, reverse)",
    ]


def test_an_example_belongs_to_its_own_fault(opened):
    entries = [by_op.named(name) for name in ("jax-poch-divides-two-gammas", "jax-gamma-is-exp-of-lgamma")]
    overflow = Fault(Kind.NAN_INVENTED, inputs=(Span(40, 40),), worst=element("nan", "40.0", x="40"))
    rough = Fault(Kind.INACCURATE, ulp=90, inputs=(Span(9, 9),), worst=element("9.001", "9.0", x="9"), error=1e-4)
    both = wrong("poch", faults=(overflow, rough), worst=overflow.worst, known=tuple(each.name for each in entries))
    ledger = tuple(map(KnownFault.of, entries))
    examples = fact(opened(run(both, ledger=ledger), view="faults"), "example")
    expect(examples).to_contain_text(["nan, not 40.0, at x = 40", "9.001, not 9.0, at x = 9"])
    # A ledger of the user's own does not say which element is whose.
    opened(run(both, ledger=tuple(replace(fault, reason="Mine.") for fault in ledger)), view="faults")
    assert [text[:5] for text in examples.all_inner_texts()] == ["None:", "None:"]


ONE_SIDED = run(
    *(cell("mish", "tf", outcome="undefined"), cell("mish"), cell("mish", "jax", "float16")),
    *(cell("lu", "tf"), cell("lu")),
    *(raising("lu", "tf", dtype, check="gradients", variant="reverse") for dtype in ("float16", "float32")),
    *(cell("lu", "jax", dtype, check="gradients", variant="reverse") for dtype in ("float16", "float32")),
)


@pytest.mark.parametrize("chosen", [{"framework": "jax"}, {"framework": "tf"}, {"dtype": "float16"}], ids=str)
def test_a_filter_keeps_each_line_that_is_about_its_cells_word_for_word(opened, chosen):
    whole = opened(ONE_SIDED, view="differences").locator("summary").all_inner_texts()
    assert "TF lacks the op" in whole[0] and "lu gradient" in whole[1]
    assert opened(ONE_SIDED, view="differences", **chosen).locator("summary").all_inner_texts() == whole


def test_a_section_says_how_many_lines_a_filter_hides(opened):
    page = opened(ONE_SIDED, view="differences", dtype="int8")
    assert page.locator("#view").inner_text().split("\n\n")[:2] == [
        "Only JAX compiles",
        "The filters match 0 of 2 lines.",
    ]


def test_only_an_op_that_is_missing_is_said_to_be(command):
    def lines(*results):
        return command("compare", run(*results)).sections["Only JAX compiles"]

    no_half = (cell("erf", "tf", "float16", "undefined"), cell("erf", "jax", "float16"))
    assert lines(*no_half) == ["1 | erf | TF lacks the op"]
    assert lines(*no_half, cell("erf", "tf", outcome="not-run")) == ["1 | erf | TF lacks it for float16, eagerly too"]
    gradients = [replace(each, check="gradients") for each in no_half]
    assert lines(*gradients) == ["1 | erf | TF has no such derivative"]
    assert lines(*gradients, *no_half, cell("erf", "tf")) == ["2 | erf | TF lacks it for float16, eagerly too"]


@pytest.mark.parametrize("failure", [{}, {"caller": "mine::test_it", "xfail": True}], ids=["new", "expected"])
def test_no_filter_puts_a_tick_beside_a_failure(opened, failure):
    record = run(cell("f", **MINE), wrong("f", variant="long", **MINE, **failure), cell("g", **MINE))
    page = opened(record, view="own", standing="conforms")
    marked = [(text[0], "NOT SAFE" in text) for text in page.locator(".own .verdict").all_text_contents()]
    assert marked == [("○" if failure else "✕", True), ("✓", False)]


def test_a_square_keeps_its_worst_variant_under_a_filter(opened):
    page = opened(run(cell(), wrong(variant="long"), cell("sin"), wrong("tan")), view="ops", standing="conforms")
    assert page.locator("#matrix a").all_inner_texts() == ["✕", "✓"]


def test_a_cell_that_did_not_run_is_no_disagreement(opened):
    results = (cell(), cell("exp", "tf", outcome="not-run"), cell("max"), wrong("max", "tf"))
    page = opened(run(*results, errors=(RunError(ErrorKind.STOPPED, "SIGTERM"),)), view="cells", standing="disagree")
    assert page.locator(".cells a").all_text_contents() == [f"✓{results[2].id}", f"✕{results[3].id}"]


@pytest.mark.parametrize("width", [390, 1400])
def test_a_shared_link_shows_the_verdict(opened, width):
    page = opened(run(*(cell(f"op{n:03}") for n in range(200)), wrong()), width=width, cell=cell("op199").id)
    on_top = "box => document.elementFromPoint(box.x + 20, box.y + box.height / 2)?.tagName"
    assert page.evaluate("scrollY") > 0 and page.evaluate(on_top, page.locator("h1").bounding_box()) == "H1"
    assert page.title() == "jitconform: The run failed: 1 new failure, 0 known faults"


def test_a_panel_has_the_budget_the_severity_a_natural_time_and_only_a_raised_exception(opened):
    passing = off_by(9.5e8, budget=2e9, timings=Timings(310.0, 0.02))
    raised = raising("lu", error="InvalidArgumentError", known=("refused",))
    dropped = wrong("take", kind="error-dropped", worst=None, error="InvalidArgumentError", phase=Phase.RUN)
    record = run(passing, raised, dropped, ledger=critical("refused"))
    panel = opened(record, cell=passing.id).locator("#detail")
    assert fact(panel, "error").inner_text().startswith("at most 9.5e+08 ULP (budget 2e+09)")
    assert fact(panel, "time").inner_text() == "5.17 min, of which 20 ms compiling"
    opened(record, cell=raised.id)
    assert fact(panel, "exception").inner_text() == "InvalidArgumentError at compile"
    assert panel.locator(".severity").all_inner_texts() == ["critical"]
    opened(record, cell=dropped.id)
    assert fact(panel, "exception").inner_text() == "none; the compiled call returned"


SEARCHED = run(
    *(cell(op) for op in ("argwhere", "astype", "broadcast_to", "cumulative_max", "max", "sum", "softmax", "where")),
    *(cell("exp", "jax", "float16"), cell("expm1", "jax", "bfloat16", message="As in float16.")),
    wrong("add", message="It is what tf.cast gives."),
    cell("scan_runs_backwards", suite="control_flow", family=None),
)


@pytest.mark.parametrize(
    ("typed", "cases"),
    [
        ("tf.cast", ["astype", "add"]),
        ("jax.lax.convert_element_type", ["astype"]),
        ("jnp.where", ["where", "argwhere"]),
        ("tf.math.reduce_sum", ["sum"]),
        ("lax.cummax()", ["cumulative_max"]),
        ("lax.scan", ["scan_runs_backwards"]),
        ("max", ["max", "cumulative_max", "softmax"]),
        ("float16", ["exp"]),
        ("bf16", ["expm1"]),
        ("(*", []),
    ],
)
def test_search_knows_the_frameworks_names_and_puts_exact_matches_first(opened, typed, cases):
    listed = opened(SEARCHED, view="cells", q=typed).locator(".cells a").all_inner_texts()
    assert [text.partition("::")[2].partition("[")[0] for text in listed] == cases


def test_the_matrix_puts_exact_matches_first(opened):
    rows = opened(SEARCHED, view="ops", q="where").locator("#matrix th[scope=row]")
    assert rows.all_inner_texts() == ["where", "argwhere"]


def test_back_returns_to_each_search(opened):
    page = opened(SEARCHED, view="cells")
    search = page.get_by_label("Search")
    search.press_sequentially("max")
    search.press("Control+a")
    search.press_sequentially("sum")
    for key in ("Backspace", "Backspace", "Backspace", *"exp"):
        search.press(key)
    for earlier in ("sum", "max", ""):
        page.go_back()
        expect(search).to_have_value(earlier)


def test_a_chip_stays_at_its_own_fault(opened):
    names = [f"fault{n:02}" for n in range(12)]
    shared = wrong("max", known=(names[0], names[-1]), faults=())
    record = run(shared, *(wrong(name, known=(name,)) for name in names), ledger=critical(*names))
    page = opened(record, view="faults")
    chips = page.locator(".fault").get_by_title(shared.id)
    chips.last.click()
    expect(page.locator("#detail")).to_be_focused()
    assert chips.first.bounding_box()["y"] < 0 < chips.last.bounding_box()["y"] < 900
    page.keyboard.press("Escape")
    expect(chips.last).to_be_focused()


def test_a_link_to_a_missing_cell_leaves_the_focus_alone_and_can_be_closed(opened):
    page = opened(SEARCHED, width=390, cell="gone")
    page.get_by_label("Search").press_sequentially("sum")
    assert page.get_by_label("Search").input_value() == "sum"
    expect(notice := page.get_by_role("status")).to_contain_text("This report has no cell gone.")
    notice.get_by_role("link", name="Close").click()
    expect(notice).to_be_empty()


def test_on_a_phone_both_frameworks_scores_are_on_the_screen(opened):
    suite = "reported/data_dependent_sizes"
    page = opened(run(*(each("exp", side, suite=suite) for side in ("tf", "jax") for each in (cell, wrong))), width=390)
    edges = page.locator("#scores td *").evaluate_all("parts => parts.map(part => part.getBoundingClientRect().right)")
    assert page.locator("#scores strong").all_inner_texts() == ["50%", "50%"] and max(edges) <= 390
