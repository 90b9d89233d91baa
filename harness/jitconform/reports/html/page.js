// Tabs, filters, and keeping the page in step with its address.

const VIEWS = new Map([
  ["score", ["Score", (chosen) => findingsView(data.attention, chosen)]],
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
const currentView = () => (VIEWS.has(state().get("view")) ? state().get("view") : "score");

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

function applyFilters(values) {
  // The score is the whole run's, so filtering moves to the cells themselves.
  const view = currentView() === "score" && Object.values(values).some(Boolean) ? "cells" : state().get("view");
  history.replaceState(null, "", address({ ...values, view }));
  render();
}

let drawn = null;

function render() {
  const view = currentView();
  const tab = ([name, [title]]) => h("a", { href: address({ view: name }), "aria-current": name === view && "page" }, title);
  byId("tabs").replaceChildren(...[...VIEWS].map(tab));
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
}

addFilters();
form.addEventListener("input", () => applyFilters(Object.fromEntries(new FormData(form))));
form.addEventListener("reset", () => applyFilters(Object.fromEntries([...new FormData(form).keys()].map((name) => [name, ""]))));
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", render);
addEventListener("click", (event) => {
  const target = event.target.closest("a[data-cell]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  location.hash = address({ cell: cells[target.dataset.cell].id });
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && state().has("cell") && !form.contains(event.target)) location.hash = address({ cell: null });
});
render();
document.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
