// This file loads the results and filters them. The page's state is kept in its address, so any view can be linked to.

const data = JSON.parse(document.getElementById("data").textContent);
const ledger = new Map(data.ledger);
const rules = new Map(data.rules);
const frameworks = new Map(data.frameworks.map((framework) => [framework.name, framework]));

// A cell is its position. Its fields are looked up only when they are read, so that 50,000 cells load quickly.
class Cell {
  twin = null;
  faultNames = [];

  constructor(position) {
    this.position = position;
    this.id = data.ids[position];
    this.rerun = data.reruns[position];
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
for (const { name, cells: positions } of data.faults) for (const at of positions) cells[at].faultNames.push(name);
const cellsAt = (positions) => positions.map((at) => cells[at]);
const functionOf = new Map(data.own.flatMap((each) => each.cells.map((at) => [cells[at], each])));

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

// Return a map from each cell that passes the filters to its rank in the search. The best rank is the lowest.
function selected() {
  const now = state();
  const filters = Object.entries(FILTERS).filter(([name]) => now.get(name));
  return searched(cells.filter((cell) => filters.every(([name, accepts]) => accepts(cell, now.get(name)))), now.get("q") ?? "");
}

// Return the items that have a chosen cell, the best match first. A filter chooses among items and never alters one.
function matching(items, chosen, cellsOf) {
  const rank = (item) => cellsOf(item).reduce((best, cell) => Math.min(best, chosen.get(cell) ?? Infinity), Infinity);
  return items.map((item) => [rank(item), item]).filter(([best]) => best < Infinity).sort(([a], [b]) => a - b).map(([, item]) => item);
}

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    groups.has(name) ? groups.get(name).push(item) : groups.set(name, [item]);
  }
  return groups;
}

// Return a comparator that follows the order of `list`. Anything that is not in the list goes last.
const asIn = (list) => (a, b) => (list.indexOf(a) >>> 0) - (list.indexOf(b) >>> 0);

// Return the cell that most needs attention. Among equals, prefer the one with no variant.
function gravest(some) {
  const weight = (cell) => 2 * data.standings.indexOf(cell.standing) + (cell.variant ? 0 : 1);
  return some.reduce((best, cell) => (weight(cell) > weight(best) ? cell : best));
}
