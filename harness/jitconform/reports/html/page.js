// Tabs, filters, and keeping the page in step with its address.

const hasFaults = data.fields.causes.values.some((names) => names.length);
const VIEWS = new Map([
  ["score", ["Score", (chosen) => findingsView(data.attention, chosen)]],
  ...(data.own.length ? [["own", ["Your code", ownView]]] : []),
  ...(hasFaults ? [["faults", ["Faults", faultsView]]] : []),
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
// A run of a model alone opens on that model.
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

let isTyping = false;

// Each change is a step for Back to undo. The letters of one search count as one.
function applyFilters(values, typed = false) {
  // The score is the whole run's, so filtering moves to the cells themselves.
  const view = currentView() === "score" && Object.values(values).some(Boolean) ? "cells" : state().get("view");
  history[typed && isTyping ? "replaceState" : "pushState"](null, "", address({ ...values, view }));
  isTyping = typed;
  render();
}

let [drawn, drawnView, opened] = [null, null, null];

function render() {
  const view = currentView();
  const tab = ([name, [title]]) => h("a", { href: address({ view: name, fault: null }), "aria-current": name === view && "page" }, title);
  const wasOnTab = byId("tabs").contains(document.activeElement);
  byId("tabs").replaceChildren(...[...VIEWS].map(tab));
  if (wasOnTab) byId("tabs").querySelector("[aria-current]").focus();
  // Opening a cell leaves the view, and the place in it, as they are.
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
  const [panel, cell] = [byId("detail"), cellsById.get(id)];
  panel.hidden = !id;
  panel.replaceChildren(h("div", {}, cell ? detailView(cell) : note(`This report has no cell ${id}.`)));
  panel.scrollTop = 0;
  for (const old of document.querySelectorAll(".chosen")) old.classList.remove("chosen");
  for (const now of document.querySelectorAll(`main [data-cell="${cell?.position}"]`)) now.classList.add("chosen");
  if (id === (opened?.id ?? null)) return;
  // The keyboard goes to the detail, and comes back to the link that it left.
  const left = opened && document.querySelector(`main [data-cell="${opened.position}"]`);
  document.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  (id ? panel : left)?.focus({ preventScroll: Boolean(id) });
  opened = cell ?? null;
}

addFilters();
form.addEventListener("input", ({ target }) => applyFilters(Object.fromEntries(new FormData(form)), target.name === "q"));
form.addEventListener("reset", () => applyFilters(Object.fromEntries([...new FormData(form).keys()].map((name) => [name, ""]))));
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", () => {
  isTyping = false;
  render();
});
addEventListener("click", (event) => {
  const target = event.target.closest("a[data-cell]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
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
// A link to a cell alone opens on the list that has its row.
if (state().has("cell") && !state().has("view")) history.replaceState(null, "", address({ view: "cells" }));
render();
