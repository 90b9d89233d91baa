// This file plots the largest error against the input, for a cell and its twin. Each framework has a shape and a colour.

const PLOT = { width: 460, height: 230, left: 44, right: 12, top: 26, bottom: 40 };
const SMALLEST_ERROR = 0.1;
const BINS_PER_SIGN = data.profileEdges.length + 1;
const TICKS = [0, 4, -4, -16, 8, 2, 64, -64, 512]; // These are powers of two. A tick that would crowd an earlier one is dropped.

const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function power(exponent, sign) {
  const size = 2 ** exponent;
  return (sign < 0 ? "−" : "") + (size >= 1 / 16 && size <= 256 ? String(size < 1 ? size.toPrecision(1) : size) : size.toExponential(0).replace("+", ""));
}

// Edge 0 is minus infinity, and edge BINS_PER_SIGN is zero. Bin n lies between edges n and n + 1.
function edgeName(edge) {
  const [sign, outward] = [Math.sign(edge - BINS_PER_SIGN), Math.abs(edge - BINS_PER_SIGN)];
  if (outward === BINS_PER_SIGN) return sign < 0 ? "−∞" : "∞";
  return outward ? power(data.profileEdges[outward - 1], sign) : "0";
}

function plot(cell) {
  const series = [cell, cell.twin].filter((each) => each?.accuracy?.profile.length === 2 * BINS_PER_SIGN);
  // Only a finite error has a height. The line is the budget of the worst one, so a cell that fails has a point above it.
  const inaccurate = cell.faults.filter(({ kind, worst }) => kind === "inaccurate" && worst?.budget_ulp != null);
  if (!series.length || (cell.faults.length && !(inaccurate.length && series[0] === cell))) return null;
  const points = series.map((each) => each.accuracy.profile.flatMap((ulp, bin) => (ulp === null ? [] : [{ bin, ulp: Number(ulp) }])));
  const bins = points.flat().map(({ bin }) => bin);
  const [first, last] = [Math.min(...bins), Math.max(...bins) + 1];
  const budget = inaccurate.length ? Math.min(...inaccurate.map(({ worst }) => Number(worst.budget_ulp))) : Number(series[0].accuracy.budget);
  const highest = Math.max(4, ...[budget, ...points.flat().map(({ ulp }) => ulp)].filter(Number.isFinite));
  const [low, high] = [Math.log10(SMALLEST_ERROR), Math.ceil(Math.log10(highest))];
  const [right, floor] = [PLOT.width - PLOT.right, PLOT.height - PLOT.bottom];
  const x = (edge) => PLOT.left + ((edge - first) / (last - first)) * (right - PLOT.left);
  const y = (ulp) => floor - ((Math.min(Math.log10(Math.max(ulp, SMALLEST_ERROR)), high) - low) / (high - low)) * (floor - PLOT.top);
  const level = (ulp, style) => svg("line", { class: style, x1: PLOT.left, x2: right, y1: y(ulp), y2: y(ulp) });

  const step = Math.ceil((high - low) / 5);
  const decades = Array.from({ length: Math.floor((high - low) / step) + 1 }, (_, n) => high - n * step);
  const levels = decades.map((decade) => [
    level(10 ** decade, "grid"),
    svg("text", { x: PLOT.left - 6, y: y(10 ** decade) + 4, "text-anchor": "end" }, decade > 3 ? `1e${decade}` : decade < 0 ? "≤0.1" : String(10 ** decade)),
  ]);
  const outward = TICKS.map((exponent) => data.profileEdges.indexOf(exponent) + 1);
  const ticks = [];
  const clear = (a, b) => Math.abs(x(a) - x(b)) > 10 + 3.5 * (edgeName(a).length + edgeName(b).length);
  for (const distance of [0, ...outward]) {
    for (const edge of [BINS_PER_SIGN - distance, BINS_PER_SIGN + distance]) {
      if (edge >= first && edge <= last && ticks.every((other) => clear(edge, other))) ticks.push(edge);
    }
  }
  const uprights = ticks.map((edge) => [
    svg("line", { class: "grid", x1: x(edge), x2: x(edge), y1: PLOT.top, y2: floor }),
    svg("text", { x: x(edge), y: floor + 16, "text-anchor": "middle" }, edgeName(edge)),
  ]);

  const curves = series.map((each, nth) => {
    const side = data.frameworks.findIndex(({ name }) => name === each.framework);
    const style = `series-${side}`;
    const joined = points[nth].map(({ bin, ulp }, at, all) => `${all[at - 1]?.bin === bin - 1 ? "L" : "M"}${x(bin + 0.5)} ${y(ulp)}`);
    const dots = points[nth].map(({ bin, ulp }) =>
      dot(style, x(bin + 0.5), y(ulp), `${shortName(each)}: ${figure(ulp)} ULP, from ${edgeName(bin)} to ${edgeName(bin + 1)}`),
    );
    const at = right - 90 + 52 * side;
    const key = [dot(style, at, 10), svg("text", { x: at + 9, y: 14 }, shortName(each))];
    return svg("g", { class: style }, svg("path", { d: joined.join("") }), dots, key);
  });

  const argument = series[0].accuracy.at?.inputs[0]?.split(" = ")[0] ?? "the input";
  const label = `The largest error in ULP against ${argument}`;
  const limit = budget > 0 && [
    level(budget, "budget"),
    svg("text", { x: right - 2, y: y(budget) - 4, "text-anchor": "end" }, `budget ${figure(budget)}`),
  ];
  const titles = [
    svg("text", { x: 4, y: 14 }, "largest error, in units in the last place (ULP)"),
    svg("text", { x: (PLOT.left + right) / 2, y: PLOT.height - 6, "text-anchor": "middle" }, `${argument}, in bins that widen away from 1`),
  ];
  const box = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": label, class: "plot" };
  return svg("svg", box, levels, uprights, limit, curves, titles);
}

function dot(style, x, y, words) {
  const title = words && svg("title", {}, words);
  if (style === "series-0") return svg("circle", { cx: x, cy: y, r: 3.4 }, title);
  return svg("rect", { x: x - 2, y: y - 2, width: 4, height: 4, transform: `rotate(45 ${x} ${y})` }, title);
}
