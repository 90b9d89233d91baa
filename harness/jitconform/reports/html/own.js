// This view has a card for each of the user's own functions: its verdict, what is wrong with it, and its speed.

function ownView(chosen) {
  const shown = matching(data.own, chosen, (each) => cellsAt(each.cells));
  const table = pagedTable({ class: "own" }, null, shown, (each) => h("tr", {}, h("td", {}, ownCard(each))));
  return [note(share(shown.length, data.own.length, "function")), table];
}

const distinct = (items, key) => [...grouped(items, key).values()].map(([first]) => first);
const checkName = (cell) => [shortName(cell), cell.check, cell.dtype, cell.variant, cell.device !== "cpu" && cell.device].filter(Boolean).join(" ");

function ownCard({ suite, name, verdict, standing, faults_of_ops: faults, cells: positions }) {
  const some = cellsAt(positions);
  const line = (...words) => h("p", { class: "entry" }, words);
  const failures = some.filter((cell) => cell.evidence);
  const caveats = some.flatMap((cell) => cell.caveats.map((caveat, at) => [caveat, cell.caveat_messages[at]]));
  const known = (fault) => line(h("code", {}, `${fault.name} (${fault.severity}), in ${fault.op}`), fault.reason, fault.inputs && ` Inputs: ${fault.inputs}.`);
  return h("article", { class: "fault" },
    h("h2", {}, name, " ", h("span", { class: "quiet" }, suite)),
    h("p", { class: "verdict" }, mark(standing), h("strong", {}, verdict)),
    h("p", { class: "chips" }, some.map((cell) => chip(cell, `${checkName(cell)}: ${cell.outcome}`))),
    part("In your code", distinct(some.flatMap((cell) => cell.located), ([words]) => words).map(located)),
    part("Failures", failures.map((cell) => line(h("code", {}, checkName(cell)), cell.evidence))),
    part("Caveats: what a pass did not see", distinct(caveats, String).map(([caveat, words]) => line(h("code", {}, caveat), words))),
    part("Time for a call", speedPlot(some)),
    faults.length > 0 && h("details", {}, h("summary", {}, `${counted(faults.length, "known fault")} of its ops, which these inputs need not set off`), faults.map(known)),
  );
}

// Draw a bar for each median, and a whisker between its quartiles. Each pair of bars has its own scale, from zero.
function speedPlot(some) {
  return some.filter((cell) => cell.speed).map((cell) => {
    const { with_xla, without_xla, pays_after } = cell.speed;
    const [compiling, ...medians] = cell.durations;
    const x = (seconds) => 90 + (280 * seconds) / Math.max(with_xla.high, without_xla.high);
    const bar = ([words, { low, median, high }], row) => svg("g", { class: `series-${row}`, transform: `translate(0 ${22 + 20 * row})` },
      svg("text", { x: 4, y: 11 }, words),
      svg("rect", { x: 90, width: x(median) - 90, height: 14 }),
      svg("line", { class: "spread", x1: x(low), x2: x(high), y1: 7, y2: 7 }),
      svg("text", { x: x(high) + 6, y: 11 }, medians[row]),
    );
    const title = `${checkName(cell)}: compiles in ${compiling}${pays_after ? `, pays after ${counted(pays_after, "call")}` : ""}`;
    const bars = [["with XLA", with_xla], ["without", without_xla]].map(bar);
    return svg("svg", { viewBox: "0 0 460 66", class: "plot speed", role: "img", "aria-label": cell.timed.join("; ") }, svg("text", { x: 4, y: 14 }, title), bars);
  });
}
