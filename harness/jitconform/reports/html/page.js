// This file draws the tabs and the filters, and keeps the page in step with its address.

const VIEWS = new Map([
  ["score", ["Score", (chosen) => findingsView(data.attention, chosen)]],
  ...(data.own.length ? [["own", ["Your code", ownView]]] : []),
  ...(data.faults.length ? [["faults", ["Faults", faultsView]]] : []),
  ["ops", ["Ops", matrixView]],
  ["checks", ["Runtime checks", checksView]],
  ["refusals", ["Refusals", refusalsView]],
  ...(data.differences.length ? [["differences", ["TF and JAX", (chosen) => findingsView(data.differences, chosen)]]] : []),
  ["cells", ["All cells", cellsView]],
]);

const byId = (id) => document.getElementById(id);
const form = byId("filters");
const present = (field) => data.fields[field].values.filter(Boolean);
const option = (value, words = value) => h("option", { value }, words);
// A run that has only a few functions of the user's opens on those.
const FIRST_VIEW = data.own.length && data.own.length <= 5 && !data.fields.built_in.values.includes(true) ? "own" : "score";
const currentView = () => (VIEWS.has(state().get("view")) ? state().get("view") : FIRST_VIEW);

function addFilters() {
  const folders = (suite) => suite.split("/").map((_, end, parts) => parts.slice(0, end + 1).join("/"));
  const group = (label, names) => names.length > 0 && h("optgroup", { label }, [...new Set(names)].sort().map((name) => option(name)));
  const standings = [...MARKS].map(([name, [glyph, words]]) => option(name, `${glyph} ${words}`));
  const caveats = [...new Set(present("caveats").flat())].sort();
  const menus = {
    group: ["All suites", [group("Families of ops", present("family")), group("Suites", present("suite").flatMap(folders))]],
    framework: ["All frameworks", data.frameworks.map(({ name, title }) => option(name, title))],
    device: ["All devices", present("device").map((name) => option(name))],
    check: ["All checks", present("check").sort().map((name) => option(name))],
    dtype: ["All dtypes", present("dtype").sort(asIn(data.dtypes)).map((name) => option(name))],
    caveat: ["Caveats or none", caveats.length ? ["any", ...caveats].map((name) => option(name)) : []],
    standing: ["All outcomes", [option("failing", "any failure"), option("disagree", "the frameworks disagree"), standings]],
  };
  for (const [name, [all, options]] of Object.entries(menus)) {
    form.append(h("select", { name, "aria-label": all, hidden: options.length < 2 }, option("", all), options));
  }
  form.append(h("button", { type: "reset" }, "Clear"));
}

// This is "typing" or "deleting" while a search is being edited, and otherwise null.
let editing = null;

// Each change is one step for Back. Typing on extends the step, and deleting or replacing a search starts the next.
function applyFilters(values, isSearch = false) {
  const [before, after] = [state().get("q") ?? "", values.q];
  const edit = !isSearch ? null : before.startsWith(after) ? "deleting" : "typing";
  const goesOn = edit === "deleting" ? editing === "deleting" : edit && editing && after.startsWith(before);
  // The score is the whole run's, so a filter moves on to the cells themselves.
  const view = currentView() === "score" && Object.values(values).some(Boolean) ? "cells" : state().get("view");
  history[goesOn ? "replaceState" : "pushState"](null, "", address({ ...values, view }));
  editing = edit;
  render();
}

let [drawn, drawnView, opened, clicked] = [null, null, null, null];

function render() {
  const view = currentView();
  const tab = ([name, [title]]) => h("a", { href: address({ view: name, fault: null }), "aria-current": name === view && "page" }, title);
  const wasOnTab = byId("tabs").contains(document.activeElement);
  byId("tabs").replaceChildren(...[...VIEWS].map(tab));
  if (wasOnTab) byId("tabs").querySelector("[aria-current]").focus();
  // Opening a cell does not redraw the view, so the scroll position is kept.
  if (drawn !== address({ cell: null })) {
    drawn = address({ cell: null });
    for (const field of form.elements) {
      const value = state().get(field.name) ?? "";
      if (field.name && field.value !== value) field.value = value;
    }
    const content = VIEWS.get(view)[1](selected());
    const empty = view !== "score" && note("Nothing here matches.");
    byId("view").replaceChildren(h("div", {}, content.length ? content : empty));
    byId("overview").hidden = view !== "score";
    if (drawnView !== view) scrollTo(0, 0);
    drawnView = view;
    document.querySelector(".linked")?.scrollIntoView();
  }
  renderDetail(state().get("cell"));
}

function renderDetail(id) {
  const [panel, cell] = [byId("detail"), cellsById.get(id) ?? null];
  const dismiss = h("a", { href: address({ cell: null }) }, "Close");
  byId("notice").replaceChildren(...(id && !cell ? [`This report has no cell ${id}. `, dismiss] : []));
  panel.hidden = !cell;
  panel.replaceChildren(h("div", {}, cell && detailView(cell)));
  panel.scrollTop = 0;
  for (const old of document.querySelectorAll(".chosen")) old.classList.remove("chosen");
  for (const now of linksTo(cell)) now.classList.add("chosen");
  if (cell === opened) return;
  // A cell may be listed under several faults. Stay at the link that was clicked, and return the focus there.
  const links = linksTo(cell ?? opened);
  const origin = links.includes(clicked) ? clicked : (links.find((each) => each.closest(".linked")) ?? links[0]);
  origin?.scrollIntoView({ block: "nearest" });
  (cell ? panel : origin)?.focus({ preventScroll: true });
  opened = cell;
}

const linksTo = (cell) => [...document.querySelectorAll(`main [data-cell="${cell?.position}"]`)];

addFilters();
form.addEventListener("input", ({ target }) => applyFilters(Object.fromEntries(new FormData(form)), target.name === "q"));
form.addEventListener("change", () => (editing = null));
form.addEventListener("reset", () => applyFilters(Object.fromEntries([...new FormData(form).keys()].map((name) => [name, ""]))));
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", () => {
  editing = null;
  render();
});
addEventListener("click", (event) => {
  const target = event.target.closest("a[data-cell]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  clicked = target;
  location.hash = address({ cell: cells[target.dataset.cell].id });
});
addEventListener("keydown", (event) => {
  if (form.contains(event.target)) return;
  if (event.key === "Escape" && state().has("cell")) location.hash = address({ cell: null });
  if (event.key === "/") {
    event.preventDefault();
    form.elements.q.focus();
  }
});
// A link that names only a cell opens on its function's verdict, or else on the list that has its row.
const linked = cellsById.get(state().get("cell"));
if (linked && !state().has("view")) history.replaceState(null, "", address({ view: functionOf.has(linked) ? "own" : "cells" }));
render();
