// The result. Its tables are unpacked part by part, when they are first needed.
import { byId } from "./dom.js";

export const content = JSON.parse(byId("content").textContent);
export const { comparisons, colors } = content;
export const SIDES = ["group", "reference"];
export const ALL = -1; // in place of a comparison's number

async function unpack(part) {
  const text = atob(byId("parts").childNodes[part].data);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  return new Response(new Response(packed).body.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

// From every value's first byte, then every second, and so on, to one value after another.
function byValue(buffer, width) {
  const byByte = new Uint8Array(buffer),
    bytes = new Uint8Array(byByte.length),
    length = bytes.length / width;
  for (let byte = 0; byte < width; byte++)
    for (let i = 0; i < length; i++) bytes[i * width + byte] = byByte[byte * length + i];
  return bytes.buffer;
}

// A table that packing.py packed. A column's `values` hold only the rows that have been loaded.
class Table {
  constructor({ length, partLength, columns }) {
    Object.assign(this, { length, partLength, columns });
    for (const column of Object.values(columns)) {
      column.values = new (column.kind === "number" ? Float64Array : Int32Array)(length);
      column.loading = []; // by part
    }
  }

  has(name) {
    return Object.hasOwn(this.columns, name);
  }

  // Names that the table lacks are passed over, since each method has columns of its own.
  load({ start = 0, stop = this.length } = {}, names = Object.keys(this.columns)) {
    const waits = [];
    for (const name of names.filter((name) => this.has(name)))
      for (let part = Math.floor(start / this.partLength); part * this.partLength < stop; part++)
        waits.push(this.#loadPart(this.columns[name], part));
    return Promise.all(waits);
  }

  #loadPart({ firstPart, byByte, values, loading }, part) {
    return (loading[part] ??= unpack(firstPart + part).then((buffer) => {
      const ordered = byByte ? byValue(buffer, values.BYTES_PER_ELEMENT) : buffer;
      values.set(new values.constructor(ordered), part * this.partLength);
    }));
  }

  get(name, row) {
    const { labels, values } = this.columns[name];
    return labels ? (labels[values[row]] ?? "") : values[row];
  }

  // A few rows, loaded, as objects.
  async records(range) {
    await this.load(range);
    return rowsIn(range).map((row) =>
      Object.fromEntries(Object.keys(this.columns).map((name) => [name, this.get(name, row)])),
    );
  }
}

export const table = new Table(content.rows); // the result's own columns
export const marks = new Table(content.marks); // each row's gene and change, and whether it is tested and reshaped
const sampleTable = content.samples && new Table(content.samples.table);
const histogramGenes = content.histograms && new Table(content.histograms.genes);
const histogramBins = content.histograms && new Table(content.histograms.bins);

export const rangeOf = (number) => (number === ALL ? { start: 0, stop: table.length } : comparisons[number]);
export const rowsIn = ({ start, stop }) => Array.from({ length: stop - start }, (_, offset) => start + offset);

export const comparisonOfRow = new Int32Array(table.length);
comparisons.forEach(({ start, stop }, number) => comparisonOfRow.fill(number, start, stop));

export const geneName = (row) => content.genes[marks.get("gene", row)];
export const geneIdentifier = (row) => (content.identifiers ?? content.genes)[marks.get("gene", row)];

// A comparison's samples, as { sample, side, cells, used, reason }, and with a formula `point`.
// Null if cells were the replicates.
export async function samplesOf(number) {
  return (
    sampleTable &&
    sampleTable.records({ start: content.samples.starts[number], stop: content.samples.starts[number + 1] })
  );
}

// 0 for the group, 1 for the reference and -1 for neither. Without sides, all cells count as the group's.
function sideOfGroup(group, { sideNames, againstRest }) {
  if (!sideNames || group === sideNames[0]) return 0;
  return againstRest || group === sideNames[1] ? 1 : -1;
}

// A row's gene in each class of cells that its comparison tested, as { side, group, sample, cells, depth, total, bins }.
// Null if the report lacks the gene's histograms.
export async function testedClasses(row) {
  if (!content.histograms) return null;
  const gene = marks.get("gene", row);
  const [range] = await histogramGenes.records({ start: gene, stop: gene + 1 });
  if (!range.kept) return null;

  const { group, within, sample, cells, depth } = content.histograms.classes;
  const comparison = comparisons[comparisonOfRow[row]];
  const samples = await samplesOf(comparisonOfRow[row]);
  // A sample counts or not on each side or, with a formula, at each point of the term. The points are the groups.
  const used = new Set(
    samples?.filter((one) => one.used).map((one) => JSON.stringify([one.sample, one.point ?? one.side])),
  );
  const isUsed = (one) => used.has(JSON.stringify([one.sample, content.term ? one.group : SIDES[one.side]]));
  const classes = group.map((label, index) => ({
    side: within?.[index] === comparison.labels.within ? sideOfGroup(label, comparison) : -1,
    group: label,
    sample: sample?.[index],
    cells: cells[index],
    depth: depth[index],
    total: 0,
    bins: [],
  }));
  for (const bin of await histogramBins.records(range)) {
    classes[bin.class].bins.push(bin);
    classes[bin.class].total += bin.total;
  }
  return classes.filter((one) => one.side >= 0 && (!samples || isUsed(one)));
}

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);

// The items with each key, in order of their first appearance.
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
