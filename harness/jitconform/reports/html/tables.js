// These views are lists: runtime checks, refusals, groups of failures, and every cell.

const PIVOT_FROM = 4;

// Draw one row for a cell and its twin. The twin is shown for comparison, even if it does not pass the filters.
function sideBySide(chosen, words) {
  const rows = [...grouped(chosen, (cell) => Math.min(cell.position, cell.twin?.position ?? Infinity)).values()];
  function draw([cell], previous) {
    const sides = data.frameworks.map(({ name }) => [cell, cell.twin].find((each) => each?.framework === name));
    const how = [cell.check === "gradients" && "gradient", cell.variant, cell.dtype, cell.device !== "cpu" && cell.device];
    const name = [cell.case, " ", h("span", { class: "quiet" }, how.filter(Boolean).join(", "))];
    return [
      previous?.[0].suite !== cell.suite && divider(cell.suite),
      h("tr", {}, h("th", { scope: "row" }, name), sides.map((each) => h("td", {}, each && chip(each, words(each))))),
    ];
  }
  return rows.length ? pagedTable({ class: "list" }, headings("", data.frameworks.map((f) => f.title)), rows, draw) : [];
}

// Draw a behaviour as a grid. Its last parameter names the rows, and its framework and other parameters the columns.
function pivot(some) {
  const split = (cell) => /^(?:(.*)-)?(.*)$/s.exec(cell.variant).slice(1);
  const column = (cell) => [shortName(cell), cell.device !== "cpu" && cell.device, split(cell)[0]].filter(Boolean).join(" ");
  const order = asIn([...frameworks.keys()]);
  const columns = [...grouped(some.toSorted((a, b) => order(a.framework, b.framework)), column).keys()];
  function draw([scenario, row]) {
    const found = grouped(row, column);
    const squares = columns.map((name) => h("td", {}, found.get(name)?.map((cell) => chip(cell, cell.firing))));
    return h("tr", {}, h("th", { scope: "row" }, scenario), squares);
  }
  const rows = [...grouped(some, (cell) => split(cell)[1])];
  return [h("h2", {}, some[0].case), pagedTable({ class: "list pivot" }, headings("", columns), rows, draw)];
}

function checksView(chosen) {
  const shown = [...chosen.keys()].filter((cell) => cell.firing);
  if (!shown.length) return [];
  const observed = shown.filter((cell) => cell.check === "behaviour" && cell.variant && cell.observed);
  const grids = [...grouped(observed, (cell) => `${cell.suite}::${cell.case}`).values()].filter((some) => some.length >= PIVOT_FROM);
  const inGrids = new Set(grids.flat());
  const rest = shown.filter((cell) => !inGrids.has(cell));
  const meaning = "Raised: it fires on a violating input, and only then. Dropped: it never fires. " +
    "Rejected: the bad input is caught before the call runs, which is right. Invented: it fires on a sound input. Refused: it fails with some other error.";
  const others = rest.length > 0 && [h("h2", {}, "Single checks and invalid inputs"), sideBySide(rest, (cell) => cell.firing ?? cell.observed ?? cell.outcome)];
  return [note(meaning), legend(), grids.sort((a, b) => b.length - a.length).map(pivot), others];
}

function refusalsView(chosen) {
  const shown = [...chosen.keys()].filter((cell) => cell.is_refusal || cell.twin?.is_refusal);
  const meaning = "This table says what each compiler refuses, and in which phase. A refusal that the case expects conforms.";
  return shown.length ? [note(meaning), legend(), sideBySide(shown, (cell) => cell.compilation)] : [];
}

function cellList(some) {
  const remarks = (cell) => [...cell.caveats.map((name) => `caveat ${name}`), cell.message ?? cell.observed].filter(Boolean).join("; ");
  const draw = (cell) => h("tr", {}, h("td", {}, chip(cell, cell.id)), h("td", {}, cell.outcome), h("td", { class: "quiet" }, remarks(cell)));
  return pagedTable({ class: "list cells" }, null, some, draw);
}

const cellsView = (chosen) => (chosen.size ? [note(share(chosen.size, cells.length, "cell")), legend(), cellList([...chosen.keys()])] : []);

// A section keeps its heading under any filter, and says how many of its lines are hidden.
function findingsView(sections, chosen) {
  return sections.filter(({ findings }) => findings.length).flatMap(({ title, findings }) => {
    const rows = matching(findings, chosen, (finding) => cellsAt([...finding.cells, ...finding.counterparts]));
    const hidden = rows.length < findings.length && note(`${share(rows.length, findings.length, "line")}.`);
    return [h("h2", {}, title), hidden, pagedTable({ class: "findings" }, null, rows, findingRow)];
  });
}

function findingRow({ where, what, known, cells: positions }) {
  const some = cellsAt(positions);
  const parts = [["number", count(some.length)], ["where", where], ["what", what]];
  const summary = h("summary", {}, parts.map(([name, words]) => h("span", { class: name }, words)));
  function fill({ target }) {
    if (target.children.length === 1) target.append(h("div", {}, known.map(entry), cellList(some)));
  }
  const details = h("details", { ontoggle: fill, open: some.some((cell) => cell.id === state().get("cell")) }, summary);
  if (details.open) fill({ target: details });
  return h("tr", {}, h("td", {}, details));
}
