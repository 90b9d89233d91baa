// The views that are lists: runtime checks, refusals, findings, and every cell.

const CHECK_WORDS = ["raised", "dropped", "invented", "refused"];
const PIVOT_FROM = 4;

const isRefusal = (cell) => cell.check === "refusal" || cell.outcome === "unsupported";
const isRuntimeCheck = (cell) =>
  ["errors", "invalid"].includes(cell.check) ||
  cell.faults.some(({ kind }) => kind === "error-dropped" || kind === "error-invented") ||
  (cell.check === "behaviour" && (CHECK_WORDS.includes(cell.observed) || cell.suite?.startsWith("runtime_checks")));

// One row for a cell and its twin, which is shown for comparison even if it was not chosen.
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

// A behaviour's last parameter down the side, and its framework and other parameters across.
function pivot(some) {
  const split = (cell) => /^(?:(.*)-)?(.*)$/s.exec(cell.variant).slice(1);
  const column = (cell) => [shortName(cell), cell.device !== "cpu" && cell.device, split(cell)[0]].filter(Boolean).join(" ");
  const order = asIn([...frameworks.keys()]);
  const columns = [...grouped(some.toSorted((a, b) => order(a.framework, b.framework)), column).keys()];
  function draw([scenario, row]) {
    const found = grouped(row, column);
    const squares = columns.map((name) => h("td", {}, found.get(name)?.map((cell) => chip(cell, checkWord(cell)))));
    return h("tr", {}, h("th", { scope: "row" }, scenario), squares);
  }
  const rows = [...grouped(some, (cell) => split(cell)[1])];
  return [h("h2", {}, some[0].case), pagedTable({ class: "list pivot" }, headings("", columns), rows, draw)];
}

function checkWord(cell) {
  if (cell.observed === "refused" && cell.outcome === "conforms") return "rejected";
  return cell.observed ?? cell.faults[0]?.kind.replace("error-", "") ?? cell.outcome;
}

function checksView(chosen) {
  const shown = chosen.filter(isRuntimeCheck);
  if (!shown.length) return [];
  const observed = shown.filter((cell) => cell.check === "behaviour" && cell.variant && cell.observed);
  const grids = [...grouped(observed, (cell) => `${cell.suite}::${cell.case}`).values()].filter((some) => some.length >= PIVOT_FROM);
  const inGrids = new Set(grids.flat());
  const rest = shown.filter((cell) => !inGrids.has(cell));
  const meaning = "Raised: it fires on a violating input, and only then. Dropped: it never fires. " +
    "Rejected: the bad input is caught before the call runs, which is right. Invented: it fires on a sound input. Refused: it fails with some other error.";
  const others = rest.length > 0 && [h("h2", {}, "Single checks and invalid inputs"), sideBySide(rest, checkWord)];
  return [note(meaning), legend(), grids.sort((a, b) => b.length - a.length).map(pivot), others];
}

function refusalWords(cell) {
  if (cell.error && (isRefusal(cell) || cell.outcome === "undefined")) {
    return [cell.outcome === "undefined" ? "undefined" : `refused at ${cell.phase}`, " ", h("span", { class: "quiet" }, cell.error)];
  }
  if (cell.outcome === "diverges") return "compiles, but diverges";
  return cell.outcome === "conforms" || cell.outcome === "differs" ? "compiles" : cell.outcome;
}

function refusalsView(chosen) {
  const shown = chosen.filter((cell) => isRefusal(cell) || (cell.twin && isRefusal(cell.twin)));
  const meaning = "What a compiler turns down, and when. A refusal that the case expects conforms.";
  return shown.length ? [note(meaning), legend(), sideBySide(shown, refusalWords)] : [];
}

function cellList(some) {
  const remarks = (cell) => [...cell.caveats.map((name) => `caveat ${name}`), cell.message ?? cell.observed].filter(Boolean).join("; ");
  const draw = (cell) => h("tr", {}, h("td", {}, chip(cell, cell.id)), h("td", {}, cell.outcome), h("td", { class: "quiet" }, remarks(cell)));
  return pagedTable({ class: "list cells" }, null, some, draw);
}

const cellsView = (chosen) => (chosen.length ? [note(counted(chosen.length, "cell")), legend(), cellList(chosen)] : []);

function findingsView(sections, chosen) {
  const wanted = new Set(chosen);
  return sections.flatMap(({ title, findings }) => {
    const narrowed = findings.map((finding) => [finding, finding.cells.map((at) => cells[at]).filter((cell) => wanted.has(cell))]);
    const rows = narrowed.filter(([, some]) => some.length);
    return rows.length ? [h("h2", {}, title), pagedTable({ class: "findings" }, null, rows, findingRow)] : [];
  });
}

function findingRow([finding, some]) {
  // The row's own words are about all of its cells, so a filtered row speaks of those that are left.
  const isWhole = some.length === finding.cells.length;
  const where = isWhole ? finding.where : inBrief(some);
  const what = isWhole || !some[0].evidence ? finding.what : [...finding.known, some[0].evidence].join(": ");
  const parts = [["number", count(some.length)], ["where", where], ["what", what]];
  const summary = h("summary", {}, parts.map(([name, words]) => h("span", { class: name }, words)));
  function fill({ target }) {
    if (target.children.length === 1) target.append(h("div", {}, finding.known.map(entry), cellList(some)));
  }
  const details = h("details", { ontoggle: fill, open: some.some((cell) => cell.id === state().get("cell")) }, summary);
  if (details.open) fill({ target: details });
  return h("tr", {}, h("td", {}, details));
}

function inBrief(some) {
  const named = ([name, own]) => [name, ...(own[0].dtype ? [`(${[...new Set(own.map((cell) => cell.dtype))].join(", ")})`] : [])].join(" ");
  return [...grouped(some, (cell) => cell.case)].map(named).join(", ");
}
