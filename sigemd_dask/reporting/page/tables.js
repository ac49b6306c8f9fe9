// The tables of comparisons, genes and samples. Only one page of genes is ever in the document.
import { listedComparisons } from "./address.js";
import {
  ALL,
  SIDES,
  comparisonOfRow,
  comparisons,
  content,
  geneIdentifier,
  geneName,
  groupBy,
  marks,
  table,
} from "./data.js";
import { byId, element, redraw } from "./dom.js";
import { cellText, compareNames, counted, intervalText, sideSize, threeDigits, whole } from "./format.js";

export const PAGE_ROWS = 25;
const MOST_LISTED = 500;
// So many columns fit beside the gene's charts on a screen of 1,280 pixels. The others wait in further sets.
const COLUMNS_IN_SET = 9,
  COLUMNS_BESIDE_COMPARISON = 7;
// Names as long as Ensembl's identifiers take the room of two.
const HAS_LONG_NAMES = content.genes.filter((name) => name.length > 13).length > content.genes.length / 2;
const FIRST_COLUMNS = [
  table.has("change") ? "change" : "significant",
  ...[
    "log2fc",
    "log2fc_lower",
    "log2fc_shrunk",
    "padj",
    "shape_padj",
    "significant_network",
    "emd",
    "pct_group",
    "pct_reference",
    "pvalue",
  ],
];
const MEANINGS = new Map(content.legend.map(({ column, meaning }) => [column, meaning]));

// A heading may break after an underscore.
const breakable = (name) => name.split(/(?<=_)/).flatMap((piece, place) => (place ? [element("wbr"), piece] : [piece]));
const cell = (tag, isNumber, ...children) => element(tag, { className: isNumber ? "number" : "" }, ...children);
const headingRow = (texts) => element("tr", {}, ...texts.map((text, place) => cell("th", place > 0, text)));

// A column as the page shows it. The two ends of the interval are one, which sorts by the lower.
function shownColumn(name) {
  if (name === "log2fc_lower")
    return {
      name,
      heading: "95% interval",
      meaning: `${MEANINGS.get(name)} ${MEANINGS.get("log2fc_upper")}`,
      text: intervalText,
    };
  return { name, heading: name, meaning: MEANINGS.get(name), text: (row) => cellText(name, row) };
}

export function columnSets(view) {
  const names = [...new Set([...FIRST_COLUMNS, ...Object.keys(table.columns)])].filter(
    (name) => table.has(name) && name !== "log2fc_upper",
  );
  const size = (view.comparison === ALL ? COLUMNS_BESIDE_COMPARISON : COLUMNS_IN_SET) - (HAS_LONG_NAMES ? 2 : 0);
  return Array.from({ length: Math.ceil(names.length / size) }, (_, set) =>
    names.slice(set * size, (set + 1) * size).map(shownColumn),
  );
}

// `sortBy` takes a column's name, and `open` a row.
export function showGenes({ view, columns, rows, openRow, sortBy, open }) {
  const labels = [{ name: "gene", heading: "gene", meaning: MEANINGS.get("gene") }];
  if (view.comparison === ALL) labels.push({ name: "comparison", heading: "comparison", meaning: "" });
  byId("genes").classList.toggle("long-names", HAS_LONG_NAMES);
  const isNumber = (name) => ["number", "count"].includes(table.columns[name]?.kind);
  redraw(byId("genes").tHead, [
    element(
      "tr",
      {},
      ...[...labels, ...columns].map(({ name, heading, meaning }) => {
        const made = cell(
          "th",
          isNumber(name),
          element("button", { id: `sort-${name}`, title: meaning, onclick: () => sortBy(name) }, ...breakable(heading)),
        );
        if (name === view.sort) made.setAttribute("aria-sort", view.descending ? "descending" : "ascending");
        return made;
      }),
    ),
  ]);

  redraw(
    byId("genes").tBodies[0],
    rows.map((row) => {
      const line = element("tr", { className: row === openRow ? "chosen" : "", onclick: () => open(row) });
      line.append(
        element("td", {}, element("button", { id: `row-${row}`, title: geneIdentifier(row) }, geneName(row))),
      );
      if (view.comparison === ALL)
        line.append(element("td", { className: "label" }, comparisons[comparisonOfRow[row]].name));
      for (const { name, text } of columns) {
        line.append(cell("td", isNumber(name), text(row)));
        line.lastChild.dataset.column = name;
      }
      line.dataset.change = marks.get("change", row);
      return line;
    }),
  );
}

// `choose` takes a comparison's number.
export function listComparisons(choose) {
  const kinds = ["called", "up", "down", ...(table.has("change") ? ["shape"] : [])];
  byId("shape-meaning").hidden = !table.has("change");
  const first =
    comparisons.length > MOST_LISTED
      ? `comparison (the ${MOST_LISTED} with most calls; the menu below has all)`
      : "comparison";
  const sizes = comparisons[0].sideNames ? ["tested in the group", "tested in the reference"] : ["tested"];
  const hasDistance = comparisons.every(({ distance }) => typeof distance === "number");
  byId("distance-meaning").hidden = !hasDistance;
  byId("comparisons").tHead.append(
    headingRow([first, ...sizes, ...kinds, ...(hasDistance ? ["distance"] : [])]),
  );
  byId("comparisons").tBodies[0].append(
    ...listedComparisons.slice(0, MOST_LISTED).map((number) => {
      const comparison = comparisons[number];
      const counts = kinds.map((name) => whole(comparison[name]));
      if (hasDistance) counts.push(threeDigits(comparison.distance));
      // One stop of the Tab key, and not hundreds: the menu of comparisons does the same from the keyboard.
      return element(
        "tr",
        { id: `comparison-${number}`, onclick: () => choose(number) },
        element("td", { className: "label" }, element("button", { tabIndex: -1 }, comparison.name)),
        ...[...comparison.sides.map(sideSize), ...counts].map((text) => cell("td", true, text)),
      );
    }),
  );
}

export function markComparison(number) {
  for (const line of byId("comparisons").tBodies[0].rows)
    line.classList.toggle("chosen", line.id === `comparison-${number}`);
}

function useCell(use) {
  if (!use) return cell("td", true, "–");
  const text = `${counted(use.cells, "cell")}, ${use.used ? "used" : `left out: ${use.reason}`}`;
  return element("td", { className: use.used ? "number" : "number left-out" }, text);
}

// Each sample's cells on each side or, with a formula, at each point of the term, and whether they were used.
export function showSamples(comparison, samples) {
  const sorted = [...samples].sort((a, b) => compareNames(a.sample, b.sample));
  const label = (text) => element("td", { className: "label" }, text);
  const pointRow = (use) => [label(use.sample), cell("td", true, use.point), useCell(use)];
  const sideRow = ([sample, own]) => [
    label(sample),
    ...SIDES.map((side) => useCell(own.find((use) => use.side === side))),
  ];
  const rows = content.term ? sorted.map(pointRow) : [...groupBy(sorted, (use) => use.sample)].map(sideRow);
  const headings = content.term ? [content.settings.groupby, "cells"] : comparison.sideNames;
  byId("samples").tHead.replaceChildren(headingRow(["sample", ...headings]));
  byId("samples").tBodies[0].replaceChildren(...rows.map((cells) => element("tr", {}, ...cells)));
}
