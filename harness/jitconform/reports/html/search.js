// This file finds the cells that have every word of a search, and ranks them.

const synonyms = new Map(Object.entries(data.synonyms));
const texts = new Map();

function textOf(cell) {
  if (!texts.has(cell)) {
    const parts = [cell.family, cell.outcome, cell.message, cell.exception, cell.observed, cell.caveats, cell.caveat_messages, cell.rules];
    const entries = [...cell.known, ...cell.faultNames].map((name) => [name, Object.values(ledger.get(name) ?? {})]);
    const found = [cell.faults.map(({ kind }) => kind), cell.located.map(([words]) => words)];
    texts.set(cell, [parts, entries, found].flat(Infinity).join(" ").toLowerCase());
  }
  return texts.get(cell);
}

// Return a pattern for any of the words at the start of a word, so that "int8" does not find "uint8".
function starting(words) {
  const escaped = (word) => (/^[a-z\d]/.test(word) ? "(?<![a-z\\d])" : "") + word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(words.map(escaped).join("|"), "i");
}

// Return the ways in which a cell can match a word, the best first.
function waysToMatch(typed) {
  const word = typed.replace(/^#(?=\d)/, "");
  // In a name such as tf.math.cumsum or cumsum(), only the function's own name counts.
  const name = /^(?:[a-z_]\w*\.)*([a-z_]\w*)(?:\(\))?$/.exec(word)?.[1] ?? word;
  const others = synonyms.get(name) ?? [];
  const inId = starting([word, name, ...others]);
  // A reason may mention other dtypes than the cell's, so a dtype is looked for in the labels alone.
  if ([name, ...others].some((each) => data.dtypes.includes(each))) return [(cell) => inId.test(`${cell.id} ${cell.dtype}`)];
  const inText = starting(name === word ? [word, ...others] : [word]);
  return [
    (cell) => [word, name].includes(cell.case?.toLowerCase()) || cell.faultNames.includes(word),
    (cell) => others.includes(cell.case),
    (cell) => inId.test(cell.id),
    (cell) => cell.case?.toLowerCase().includes(word),
    (cell) => inText.test(textOf(cell)),
  ];
}

function searched(some, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean).map(waysToMatch);
  const ranked = some.map((cell) => [cell, words.map((ways) => ways.findIndex((matches) => matches(cell)))]);
  const found = ranked.filter(([, ranks]) => !ranks.includes(-1));
  return new Map(found.map(([cell, ranks]) => [cell, ranks.reduce((sum, rank) => sum + rank, 0)]).sort(([, a], [, b]) => a - b));
}
