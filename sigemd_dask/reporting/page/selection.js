// Which rows a view holds, and in which order: the search, the filter and the sorting.
import { comparisonOfRow, content, geneIdentifier, groupBy, marks, rangeOf, rowsIn, table } from "./data.js";
import { compareNames, isProbability } from "./format.js";

const NO_MATCH = 0,
  PART_OF_NAME = 1,
  WHOLE_NAME = 2;

const goes = (sign) => (row) => table.get("significant", row) && Math.sign(table.get("log2fc", row)) === sign;
const isShape = (row) => marks.get("change", row) === "shape";
export const FILTERS = {
  all: { label: "all genes", keeps: () => true },
  called: { label: "called", keeps: (row) => table.get("significant", row) },
  up: { label: "called: up", keeps: goes(1) },
  down: { label: "called: down", keeps: goes(-1) },
};
if (table.has("change")) FILTERS.shape = { label: "called: shape, with no clear direction", keeps: isShape };
if (marks.has("reshaped"))
  FILTERS.reshaped = { label: "reshaped, by shape_padj", keeps: (row) => marks.get("reshaped", row) };
export const filterName = (view) => (Object.hasOwn(FILTERS, view.show) ? view.show : "all");

let genesByName;
function genesNamed() {
  const names = [content.genes, content.identifiers ?? []];
  return (genesByName ??= groupBy(
    names.flatMap((list) => list.map((name, gene) => ({ name, gene }))),
    ({ name }) => name.toLowerCase(),
  ));
}

// Lines, commas and spaces all separate genes, but a name that holds one of them is still found.
function searchTerms(text, separators = [/[\r\n]+/, /[,;\t]+/, /[\s"'[\]]+/]) {
  const term = text.trim();
  if (!term) return [];
  if (!separators.length || genesNamed().has(term.toLowerCase())) return [term];
  return term.split(separators[0]).flatMap((piece) => searchTerms(piece, separators.slice(1)));
}

// How well each gene matches.
function matchGenes(terms, exact) {
  const match = new Uint8Array(content.genes.length).fill(terms.length ? NO_MATCH : WHOLE_NAME);
  if (!terms.length) return match;
  const wanted = new Set(terms.map((term) => term.toLowerCase()));
  const parts = exact ? [] : [...wanted];
  for (const [name, genes] of genesNamed()) {
    const quality = wanted.has(name) ? WHOLE_NAME : parts.some((part) => name.includes(part)) ? PART_OF_NAME : NO_MATCH;
    for (const { gene } of genes) match[gene] = Math.max(match[gene], quality);
  }
  return match;
}

function sortKey(name) {
  if (name === "comparison") return (row) => comparisonOfRow[row];
  if (name === "pvalue") return (row) => -table.get("neg_log10_p", row);
  if (name !== "gene") return (row) => table.columns[name].values[row];
  const places = new Int32Array(content.genes.length);
  [...content.genes.keys()]
    .sort((a, b) => compareNames(content.genes[a], content.genes[b]))
    .forEach((gene, place) => (places[gene] = place));
  return (row) => places[marks.get("gene", row)];
}

// The first click on a heading puts the most interesting rows first.
export const sortsDownFirst = (name) => table.has(name) && !isProbability(name);

export const columnsToSelect = (view) => ["significant", "log2fc", "neg_log10_p", view.sort];

// The view's `rows`, with the searched names that are `absent` from the report or `hidden` from these rows.
export function select(view) {
  const terms = [...new Set(searchTerms(view.search))];
  const match = matchGenes(terms, view.exact);
  const genes = marks.columns.gene.values,
    evidence = table.columns.neg_log10_p.values;
  const { keeps } = FILTERS[filterName(view)];
  const rows = rowsIn(rangeOf(view.comparison)).filter((row) => match[genes[row]] !== NO_MATCH && keeps(row));

  const keyOf = sortKey(view.sort),
    sign = view.descending ? -1 : 1,
    keys = new Float64Array(table.length);
  for (const row of rows) keys[row] = Number.isNaN(keyOf(row)) ? Infinity : sign * keyOf(row);
  rows.sort((a, b) => match[genes[b]] - match[genes[a]] || keys[a] - keys[b] || evidence[b] - evidence[a] || a - b);

  const isNamed = (row) => match[genes[row]] === WHOLE_NAME;
  const named = terms.length ? rows.filter(isNamed) : [];
  const present = new Set(named.map((row) => genes[row]));
  const genesOf = (term) => genesNamed().get(term.toLowerCase());
  return {
    rows,
    named,
    // A gene whose name only holds a term is never opened unasked: CD200 is not CD20.
    leading: rows.length && isNamed(rows[0]) ? rows[0] : undefined,
    absent: terms.filter((term) => !genesOf(term)),
    hidden: terms.filter((term) => genesOf(term)?.every(({ gene }) => !present.has(gene))),
  };
}

// A gene has a row in each comparison, and several if other genes share its name.
const rowsOfGene = (view, identifier) =>
  rowsIn(rangeOf(view.comparison)).filter((row) => geneIdentifier(row) === identifier);

// How the address names a row, and the way back.
export const addressOfRow = (view, row) => ({
  gene: geneIdentifier(row),
  copy: rowsOfGene(view, geneIdentifier(row)).indexOf(row) + 1,
});
export const openRow = (view, selection) =>
  (view.gene ? rowsOfGene(view, view.gene)[view.copy - 1] : undefined) ?? selection.leading;
