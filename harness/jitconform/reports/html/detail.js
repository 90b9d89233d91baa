// This panel shows everything that is known about one cell.

const MOST_FAULTS = 8;
const MOST_RELATIVES = 60;

const part = (title, ...content) => content.flat(Infinity).some(Boolean) && [h("h3", {}, title), content];

function elementFacts(element) {
  const position = element.array + (element.index.length ? `[${element.index.join(", ")}]` : "");
  const values = [["inputs", element.inputs.join(", ")], ["compiled", element.compiled], ["right", element.right], ["eager", element.eager]];
  return facts([...values, ["position", position]].map(([name, value]) => [name, value && h("code", {}, value)]));
}

function faultList(faults) {
  const number = (value) => (typeof value === "number" ? String(Number(value.toPrecision(4))).replace("e+", "e") : value);
  const span = ({ low, high }) => (low === high ? number(low) : `${number(low)} to ${number(high)}`);
  const row = ({ kind, count: elements, ulp, inputs, worst }) =>
    h("tr", {}, [kind, count(elements), ulp === null || Number(worst?.right) === 0 ? "" : figure(ulp), inputs.map(span).join("; ")].map((words) => h("td", {}, words)));
  const rest = faults.length - MOST_FAULTS;
  const table = h("table", { class: "list" }, headings("kind", "values", "ULP", "inputs"), faults.slice(0, MOST_FAULTS).map(row));
  return [table, rest > 0 && note(`and ${counted(rest, "more group")}`)];
}

function rule(name) {
  const { statement, source } = rules.get(name) ?? {};
  return h("p", { class: "entry" }, h("code", {}, name), " ", statement, source && h("span", { class: "quiet" }, ` (${source})`));
}

const excused = ({ inputs, array, index, compiled, right }) =>
  h("li", {}, h("code", {}, inputs.join(", ") || `${array}[${index.join(", ")}]`), ` gives ${compiled}; the reference, ${right}`);

function relatives(cell) {
  const same = (other) => ["case", "suite", "dtype", "framework"].every((name) => other[name] === cell[name]);
  const others = cells.filter((other) => other.case === cell.case && other !== cell && same(other));
  const name = (other) => [other.check !== "behaviour" && other.check, other.variant, other.device !== cell.device && other.device];
  const chips = others.slice(0, MOST_RELATIVES).map((other) => chip(other, name(other).filter(Boolean).join(" ")));
  return others.length > 0 && h("p", { class: "chips" }, chips);
}

function detailView(cell) {
  const { accuracy, latitude, twin } = cell;
  const own = functionOf.get(cell);
  const subtitle = [frameworks.get(cell.framework)?.title, cell.check, cell.dtype, cell.variant, cell.device];
  const judged = cell.elements !== null && `${count(cell.elements - (cell.unjudged ?? 0))} of ${count(cell.elements)}`;
  return [
    h("a", { href: address({ cell: null }), class: "close", "aria-label": "Close" }, "✕"),
    h("h2", {}, cell.case ?? cell.id),
    note(subtitle.filter(Boolean).join(" · ")),
    h("p", { class: "verdict" }, mark(cell.standing), h("strong", {}, cell.outcome), cell.qualifier && `, ${cell.qualifier}`),
    cell.message && !(cell.outcome === "differs" && cell.rules.length) && h("p", { class: "message" }, cell.message),
    own && note(`The function as a whole: ${own.verdict}.`),
    part("In your code", cell.located.map(located)),
    cell.known.map(entry),
    part("Caveats", cell.caveats.map((name, at) => h("p", { class: "entry" }, h("code", {}, name), " ", cell.caveat_messages[at]))),
    part("Speed", speedPlot([cell]), cell.timed.map((line) => h("p", { class: "entry" }, line))),
    cell.advice && note(cell.advice),
    twin && h("p", { class: "chips" }, chip(twin, `${shortName(twin)}: `, [twin.outcome, twin.error_and_budget].filter(Boolean).join(", "))),
    plot(cell),
    part("Worst wrong value", cell.worst && elementFacts(cell.worst)),
    cell.blamed && note(`Blame: ${cell.blamed}.`),
    part("Least accurate value", !cell.worst && accuracy?.at && elementFacts(accuracy.at)),
    part("Rerun", command(cell.rerun)),
    part("Wrong values", cell.worst && faultList(cell.faults)),
    part("Left open", cell.rules.map(rule), latitude && [note(`${counted(latitude.count, "value")}, such as:`), h("ul", {}, latitude.examples.map(excused))]),
    part("Other checks and variants", relatives(cell)),
    part("Record", facts([
      ["id", h("code", {}, cell.id)],
      ["called by", cell.caller && h("code", {}, cell.caller)],
      ["observed", cell.observed],
      ["exception", cell.exception],
      ["error", cell.error_and_budget],
      ["judged", judged && `${judged} values`],
      ["resolution", cell.resolution && `a relative error of ${Number(cell.resolution).toExponential(1)} would pass`],
      ["weaker", cell.weaker],
      ["borrowed", cell.borrowed.join(", ")],
      ["input digest", cell.input_digest && h("code", {}, cell.input_digest)],
      ["output digest", cell.output_digest && h("code", {}, cell.output_digest)],
      ["time", cell.time_taken],
    ])),
  ];
}
