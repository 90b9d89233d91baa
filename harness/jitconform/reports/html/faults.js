// The known faults that the run met, the most serious first.

const SEVERITIES = "Critical: wrong on ordinary inputs, a crash or a hang. Major: many digits lost, an error dropped, or a refusal. " +
  "Minor: only at NaN, infinity or extreme values. Cosmetic: the sign of a zero, subnormals, or the last few bits.";
const MOST_CHIPS = 6;

function faultsView(chosen) {
  const met = grouped(chosen.flatMap((cell) => cell.causes.map((name) => [name, cell])), ([name]) => name);
  // A table of unsupported ops is one cause, and has an entry for each of its rows.
  const faults = [...met].map(([name, pairs]) => {
    const some = pairs.map(([, cell]) => cell);
    const row = { ...ledger.get(some[0].known[0]), reason: "The compiler refuses these ops and dtypes, which run eagerly." };
    return [{ ...(ledger.get(name) ?? row), name }, some];
  });
  const order = asIn(data.severities);
  faults.sort(([a, ours], [b, theirs]) => order(a.severity ?? "major", b.severity ?? "major") || theirs.length - ours.length);
  return faults.length ? [note(`${counted(faults.length, "known fault")}. ${SEVERITIES}`), faults.map(faultCard)] : [];
}

function faultCard([{ name, severity, reason, versions, way_round, link: href }, some]) {
  const example = some.find((cell) => cell.known.length === 1 && !cell.variant) ?? some.find((cell) => cell.known.length === 1) ?? some[0];
  const shown = some.filter((cell, at) => at < MOST_CHIPS || cell.id === state().get("cell"));
  const all = some.length > shown.length && h("a", { href: address({ view: "cells", q: name, fault: null }) }, `all ${count(some.length)}`);
  const title = h("a", { href: `#view=faults&fault=${encodeURIComponent(name.toWellFormed())}` }, name);
  return h("article", { class: `fault${state().get("fault") === name ? " linked" : ""}` },
    h("h2", {}, severity && h("span", { class: `severity ${severity}` }, severity), " ", title),
    h("p", {}, reason),
    facts([
      ["example", `${example.case}${example.dtype ? ` in ${example.dtype}` : ""}: ${example.evidence}`],
      ["versions", versions],
      ["way round", way_round],
      ["report", href && h("a", { href, rel: "noreferrer" }, href)],
      ["cells", h("span", { class: "chips" }, shown.map((cell) => chip(cell, cell.id.split("::").at(-1))), all)],
    ]),
  );
}
