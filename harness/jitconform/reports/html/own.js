// The user's own functions and models: the verdict on each, what stands in its way, and whether XLA pays.

function ownView(chosen) {
  const wanted = new Set(chosen);
  const functions = data.own.map((each) => [each, each.cells.map((at) => cells[at]).filter((cell) => wanted.has(cell))]);
  const shown = functions.filter(([, some]) => some.length);
  return shown.length ? pagedTable({ class: "own" }, null, shown, (each) => h("tr", {}, h("td", {}, ownCard(each)))) : [];
}

const distinct = (items, key) => [...grouped(items, key).values()].map(([first]) => first);
const checkName = (cell) => [shortName(cell), cell.check, cell.dtype, cell.variant, cell.device !== "cpu" && cell.device].filter(Boolean).join(" ");

function ownCard([{ suite, name, verdict }, some]) {
  const line = (...words) => h("p", { class: "entry" }, words);
  const failures = some.filter((cell) => cell.evidence && cell.standing !== "not-run");
  const caveats = some.flatMap((cell) => cell.caveats.map((caveat, at) => [caveat, cell.caveat_messages[at]]));
  const order = asIn(data.severities);
  const faults = distinct(some.flatMap((cell) => cell.faults_of_ops), (fault) => fault.name).sort((a, b) => order(a.severity, b.severity));
  const known = (fault) => line(h("code", {}, `${fault.name} (${fault.severity}), in ${fault.op}`), fault.reason, fault.inputs && ` Inputs: ${fault.inputs}.`);
  return h("article", { class: "fault" },
    h("h2", {}, name, " ", h("span", { class: "quiet" }, suite)),
    h("p", { class: "verdict" }, mark(gravest(some).standing), h("strong", {}, verdict)),
    h("p", { class: "chips" }, some.map((cell) => chip(cell, `${checkName(cell)}: ${cell.outcome}`))),
    part("In your code", distinct(some.flatMap((cell) => cell.located), ([words]) => words).map(located)),
    part("Failures", failures.map((cell) => line(h("code", {}, checkName(cell)), cell.evidence))),
    part("Caveats: what a pass did not see", distinct(caveats, String).map(([caveat, words]) => line(h("code", {}, caveat), words))),
    part("Time for a call", speedPlot(some)),
    faults.length > 0 && h("details", {}, h("summary", {}, `${counted(faults.length, "known fault")} of its ops, which these inputs need not set off`), faults.map(known)),
  );
}

// A bar for each median, and a whisker between its quartiles. Each pair has a scale of its own, which starts at zero.
function speedPlot(some) {
  const unit = (seconds) => (seconds >= 1 ? `${figure(seconds)} s` : seconds >= 1e-3 ? `${figure(seconds * 1e3)} ms` : `${figure(seconds * 1e6)} µs`);
  return some.filter((cell) => cell.speed).map((cell) => {
    const { with_xla, without_xla, pays_after, compile } = cell.speed;
    const x = (seconds) => 90 + (280 * seconds) / Math.max(with_xla.high, without_xla.high);
    const bar = ([words, { low, median, high }], row) => svg("g", { class: `series-${row}`, transform: `translate(0 ${22 + 20 * row})` },
      svg("text", { x: 4, y: 11 }, words),
      svg("rect", { x: 90, width: x(median) - 90, height: 14 }),
      svg("line", { class: "spread", x1: x(low), x2: x(high), y1: 7, y2: 7 }),
      svg("text", { x: x(high) + 6, y: 11 }, unit(median)),
    );
    const title = `${checkName(cell)}: compiles in ${unit(compile)}${pays_after ? `, pays after ${counted(pays_after, "call")}` : ""}`;
    const bars = [["with XLA", with_xla], ["without", without_xla]].map(bar);
    return svg("svg", { viewBox: "0 0 460 66", class: "plot speed", role: "img", "aria-label": cell.timed.join("; ") }, svg("text", { x: 4, y: 14 }, title), bars);
  });
}
