// The results, and the page's state, which lives in the address so that any view can be linked to.

const data = JSON.parse(document.getElementById("data").textContent);
const ledger = new Map(data.ledger);
const rules = new Map(data.rules);
const synonyms = new Map(Object.entries(data.spellings));
const frameworks = new Map(data.frameworks.map((framework) => [framework.name, framework]));

// A cell is its position. Its fields are looked up when they are read, so 50,000 load at once.
class Cell {
  twin = null;
  #words = null;

  constructor(position) {
    this.position = position;
    this.id = data.ids[position];
    this.rerun = data.reruns[position];
  }

  get words() {
    if (this.#words) return this.#words;
    const parts = [this.id, this.family, this.outcome, this.message, this.error, this.observed, ...this.caveats, ...this.caveat_messages];
    const kinds = this.faults.map((fault) => fault.kind);
    const entries = [...this.known, ...this.causes].map((name) => [name, ...Object.values(ledger.get(name) ?? {})]);
    const lines = this.located.map(([words]) => words);
    return (this.#words = [...parts, ...kinds, ...entries.flat(), ...lines, ...this.rules].join(" ").toLowerCase());
  }
}
for (const [name, { values, which }] of Object.entries(data.fields)) {
  Object.defineProperty(Cell.prototype, name, {
    get() {
      return values[which[this.position]];
    },
  });
}

const cells = data.ids.map((_, position) => new Cell(position));
const cellsById = new Map(cells.map((cell) => [cell.id, cell]));
for (const [first, second, disagrees] of data.twins) {
  Object.assign(cells[first], { twin: cells[second], disagrees });
  Object.assign(cells[second], { twin: cells[first], disagrees });
}

const state = () => new URLSearchParams(location.hash.slice(1));

function address(changes) {
  const next = state();
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  return `#${next}`;
}

const FILTERS = {
  group: (cell, name) => cell.family === name || `${cell.suite}/`.startsWith(`${name}/`),
  framework: (cell, name) => cell.framework === name,
  device: (cell, name) => cell.device === name,
  check: (cell, name) => cell.check === name,
  dtype: (cell, name) => cell.dtype === name,
  caveat: (cell, name) => (name === "any" ? cell.caveats.length > 0 : cell.caveats.includes(name)),
  standing: (cell, name) => {
    if (name === "failing") return cell.standing === "known" || cell.standing === "failed";
    return name === "disagree" ? cell.disagrees : cell.standing === name;
  },
};

function selected() {
  const now = state();
  let found = cells;
  for (const [name, accepts] of Object.entries(FILTERS)) {
    const wanted = now.get(name);
    if (wanted) found = found.filter((cell) => accepts(cell, wanted));
  }
  const terms = (now.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  for (const wanted of terms.map(spellings)) found = found.filter((cell) => wanted.some((word) => cell.words.includes(word)));
  return found;
}

// A word that no cell has is tried in other spellings. Those of a dotted name, such as tf.math.cumsum, include its last part.
function spellings(word) {
  if (!synonyms.has(word) && cells.some((cell) => cell.words.includes(word))) return [word];
  const last = word.split(".").at(-1).replace(/^#/, "") || word;
  return [word, last, ...(synonyms.get(last) ?? [])];
}

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    groups.has(name) ? groups.get(name).push(item) : groups.set(name, [item]);
  }
  return groups;
}

// Orders things as `list` does, with those that it lacks at the end.
const asIn = (list) => (a, b) => (list.indexOf(a) >>> 0) - (list.indexOf(b) >>> 0);

// The cell that stands for several: the one most in need of attention, and of those the plainest.
function gravest(some) {
  const weight = (cell) => 2 * data.standings.indexOf(cell.standing) + (cell.variant ? 0 : 1);
  return some.reduce((best, cell) => (weight(cell) > weight(best) ? cell : best));
}
