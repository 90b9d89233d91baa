// This view has a row for each op and a column for each check and dtype. Each framework gets half of a square.

const MATRIX_CHECKS = ["values", "gradients", "invalid", "compiled"];

const inMatrix = (cell) => cell.dtype && (cell.family || MATRIX_CHECKS.includes(cell.check));
const shortDtype = (name) => name.replace(/^(bf|f|c|u|i)[a-z]*(?=\d+$)/, "$1").replace(/^float8_(e\dm\d).*/, "$1");

function matrixView(chosen) {
  const shown = [...chosen.keys()].filter(inMatrix);
  if (!shown.length) return [];
  const sides = data.frameworks.filter(({ name }) => shown.some((cell) => cell.framework === name));
  const byCheck = grouped(shown, (cell) => cell.check);
  const checks = [...byCheck.keys()].sort(asIn(MATRIX_CHECKS));
  const dtypes = checks.map((check) => [...new Set(byCheck.get(check).map((cell) => cell.dtype))].sort(asIn(data.dtypes)));
  const columns = checks.flatMap((check, at) => dtypes[at].map((dtype, nth) => ({ check, dtype, first: nth === 0 })));

  const heading = (cell) => cell.family ?? cell.suite ?? "";
  const rowName = (cell) => `${heading(cell)}\n${cell.case}`;
  const rows = [...grouped(shown, rowName).values()];
  rows.sort(([a], [b]) => chosen.get(a) - chosen.get(b) || !a.family - !b.family || heading(a).localeCompare(heading(b)));
  const everyCell = grouped(cells.filter(inMatrix), rowName);

  const head = [
    h("tr", {}, h("td"), checks.map((check, at) => h("th", { colspan: dtypes[at].length, class: "first" }, check))),
    h("tr", {}, h("td"), columns.map(({ dtype, first }) => h("th", { title: dtype, class: first && "first" }, shortDtype(dtype)))),
  ];
  function draw(row, previous) {
    // The filters choose the squares. Each still shows the worst of all its variants, whether or not that one matches.
    const squareName = (cell) => `${cell.check} ${cell.dtype} ${cell.framework}`;
    const wanted = new Set(row.map(squareName));
    const squares = grouped(everyCell.get(rowName(row[0])).filter((cell) => wanted.has(squareName(cell))), squareName);
    const square = ({ check, dtype, first }) =>
      h("td", { class: first && "first" }, halves(sides.map(({ name }) => squares.get(squareName({ check, dtype, framework: name })))));
    const isNew = !previous || heading(previous[0]) !== heading(row[0]);
    const name = h("th", { scope: "row", title: row[0].case }, row[0].case);
    return [isNew && divider(heading(row[0])), h("tr", {}, name, columns.map(square))];
  }
  const which = sides.length === 2 ? `${sides[0].title} is on the left of each square, and ${sides[1].title} on the right. ` : "";
  return [note(which, "A square shows the worst of its variants."), legend(), pagedTable({ id: "matrix" }, head, rows, draw)];
}

function halves(sides) {
  if (!sides.some(Boolean)) return null;
  return sides.map((variants) => {
    if (!variants) return h("span", { class: "mark" });
    const cell = gravest(variants);
    const [glyph, words] = MARKS.get(cell.standing);
    const title = `${cell.id}: ${words}`;
    return link(cell, { class: `mark ${cell.standing}`, title, "aria-label": title }, glyph);
  });
}
