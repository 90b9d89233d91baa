// Views are built of these elements. Text always goes in as text nodes, and never as markup.

const MARKS = new Map([
  ["conforms", ["✓", "conforms"]],
  ["differs", ["≈", "differs, where that is allowed"]],
  ["undefined", ["–", "the framework lacks it"]],
  ["known", ["▲", "known failure"]],
  ["failed", ["✕", "new failure"]],
  ["skipped", ["·", "skipped"]],
  ["expected", ["○", "a failing check in a test that did not fail"]],
  ["not-run", ["?", "not run"]],
]);
const PAGE = 300;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    name.startsWith("on") ? node.addEventListener(name.slice(2), value) : node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const note = (...words) => h("p", { class: "quiet" }, words);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const share = (some, all, noun) => (some === all ? counted(all, noun) : `The filters match ${count(some)} of ${counted(all, noun)}`);
const facts = (pairs) => h("dl", {}, pairs.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]));
const shortName = (cell) => frameworks.get(cell.framework)?.short ?? "";

function figure(value) {
  const number = Number(value);
  if (!Number.isFinite(number)) return String(value);
  return Math.abs(number) >= 1e5 ? number.toExponential(1) : count(Number(number.toPrecision(3)));
}

const mark = (standing) => h("span", { class: `mark ${standing}`, "aria-hidden": "true" }, MARKS.get(standing)[0]);

// The address names only the cell, so that it can be copied and shared. A click keeps the view and the filters.
function link(cell, attributes, ...children) {
  const href = `#cell=${encodeURIComponent(cell.id.toWellFormed())}`;
  return h("a", { href, "data-cell": cell.position, ...attributes }, children);
}

const chip = (cell, ...words) => link(cell, { class: "chip", title: cell.id }, mark(cell.standing), words);

function legend() {
  return h("p", { class: "legend" }, [...MARKS].map(([name, [, words]]) => h("span", {}, mark(name), words)));
}

const severityTag = (severity) => h("span", { class: `severity ${severity ?? ""}` }, severity ?? "unrated");
const missing = (words) => h("span", { class: "quiet" }, words);
const remedies = ({ workaround, report, link: href }) => [
  ["workaround", workaround ?? missing("None is known.")],
  ["report", href ? h("a", { href, rel: "noreferrer" }, href) : (report ?? missing("No upstream report is known."))],
];

function entry(name) {
  const fault = ledger.get(name) ?? {};
  return h("div", { class: "entry" }, h("code", {}, severityTag(fault.severity), " ", name), fault.reason, facts(remedies(fault)));
}

// Draw a remark about a line of the user's code, with the source around that line.
function located([words, place]) {
  const line = (text, at) => h(at === 2 ? "mark" : "span", {}, `${String(place.line + at - 2).padStart(4)}  ${text}\n`);
  const source = place?.source.length > 0 && place.source.map((text, at) => place.line + at > 2 && line(text, at));
  return h("div", { class: "entry" }, words, source && h("pre", { class: "source", tabindex: 0 }, source));
}

function command(text) {
  const shown = h("pre", { class: "command", tabindex: 0 }, text);
  async function copy({ target }) {
    getSelection().selectAllChildren(shown);
    target.textContent = await navigator.clipboard?.writeText(text).then(() => "Copied", () => null) ?? "Selected: press Ctrl+C";
  }
  return [shown, h("button", { type: "button", class: "copy", onclick: copy }, "Copy the command")];
}

// Draw a table a page at a time. `draw` may return several rows for an item.
// The table starts with enough pages to show the cell that the address names.
function pagedTable(attributes, head, items, draw) {
  const body = h("tbody");
  const more = h("button", { type: "button", class: "more", onclick: () => extend() });
  let drawn = 0;
  function extend() {
    filled(body, {}, items.slice(drawn, drawn + PAGE).map((item, index) => draw(item, items[drawn + index - 1])));
    drawn += PAGE;
    more.hidden = drawn >= items.length;
    more.textContent = `Show more (${count(items.length - drawn)} left)`;
  }
  const chosen = cellsById.get(state().get("cell"));
  const needed = chosen ? items.findIndex((item) => item.cells?.includes(chosen.position) ?? [item].flat(2).includes(chosen)) : 0;
  do extend();
  while (drawn <= needed);
  return [h("table", attributes, head && h("thead", {}, head), body), more];
}

const headings = (...names) => h("tr", {}, names.flat().map((name) => h("th", {}, name)));
const divider = (words) => h("tr", { class: "divider" }, h("th", { colspan: 99, scope: "rowgroup" }, words));
