// This view lists the known faults that the run met.

const SEVERITIES = "Critical: wrong on ordinary inputs, a crash or a hang. Major: many digits lost, an error dropped, or a refusal. " +
  "Minor: only at NaN, infinity or extreme values. Cosmetic: the sign of a zero, subnormals, or the last few bits.";
const SCALING = "In an example, a derivative is multiplied by a random cotangent or tangent.";
const NO_EXAMPLE = "None: each of its cells has another fault too, which may explain the same wrong values.";
const MOST_CHIPS = 6;

function faultsView(chosen) {
  const query = state().get("q")?.trim();
  const shown = matching(data.faults, chosen, (fault) => cellsAt(fault.cells)).sort((a, b) => (b.name === query) - (a.name === query));
  const order = query ? `The best matches come first. ${data.ranking}` : data.ranking;
  const cards = shown.map((fault) => faultCard(fault, cellsAt(fault.cells).filter((cell) => chosen.has(cell))));
  return [note(`${share(shown.length, data.faults.length, "known fault")}. ${order}`), note(SEVERITIES, " ", SCALING), cards];
}

function faultCard(fault, some) {
  const { name, severity, harm, reason, example, versions } = fault;
  const shown = some.filter((cell, at) => at < MOST_CHIPS || cell.id === state().get("cell"));
  const everyCell = `#${new URLSearchParams({ view: "cells", q: name })}`;
  const all = fault.cells.length > shown.length && h("a", { href: everyCell }, `all ${count(fault.cells.length)}`);
  const title = h("a", { href: `#${new URLSearchParams({ view: "faults", fault: name })}` }, name);
  return h("article", { class: `fault${state().get("fault") === name ? " linked" : ""}` },
    h("h2", {}, severityTag(severity), " ", title),
    h("p", {}, reason),
    facts([
      ["harm", harm],
      ["example", example ?? missing(NO_EXAMPLE)],
      ["versions", versions],
      ...remedies(fault),
      ["cells", h("span", { class: "chips" }, shown.map((cell) => chip(cell, cell.id.split("::").at(-1))), all)],
    ]),
  );
}
