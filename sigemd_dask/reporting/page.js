// The tables and controls. Only one page of rows is ever in the document.

const PAGE_ROWS = 20, ALL = -1, MOST_LISTED = 500;
// The columns that are shown first: a heading and what it means.
const USUAL_COLUMNS = {
  emd: ["EMD", "The Earth Mover's Distance between the two distributions, in log2 units"],
  shift: ["shift", "The signed part of the EMD: much smaller than it when only the shape changes"],
  log2fc: ["log₂FC", "The log2 fold change of mean normalised expression"],
  pct_group: ["in group", "The share of the group's cells that detect the gene"],
  pct_reference: ["in ref.", "The share of the reference's cells that detect the gene"],
  pvalue: ["p", "The p-value"],
  padj: ["adj. p", "The p-value after Benjamini-Hochberg correction"],
  significant: ["called", "Whether the adjusted p-value is within the false discovery rate"],
  significant_network: ["by network", "The call after the vote of the gene's neighbours"],
};

const byId = (id) => document.getElementById(id);
const state = { comparison: 0, sort: "pvalue", descending: false, page: 0, rows: [], open: -1 };
const searchable = [content.genes, content.identifiers ?? []].map((names) => names.map((name) => name.toLowerCase()));
const everyRow = Uint32Array.from(rowGene, (_, row) => row);
const rowsOf = (comparison) => (comparison === ALL ? everyRow : everyRow.filter((row) => rowComparison[row] === comparison));

let alphabetical;
function sortKey(name) {
  if (name === "comparison") return (row) => rowComparison[row];
  if (name === "gene") {
    if (!alphabetical) {
      const { compare } = new Intl.Collator("en", { numeric: true });
      alphabetical = new Uint32Array(content.genes.length);
      [...content.genes.keys()].sort((a, b) => compare(content.genes[a], content.genes[b])).forEach((gene, rank) => (alphabetical[gene] = rank));
    }
    return (row) => alphabetical[rowGene[row]];
  }
  const { values, kind } = columns[name];
  return kind === "probability" ? (row) => -values[row] : (row) => values[row];
}

function selectRows() {
  const terms = byId("search").value.toLowerCase().split(",").map((term) => term.trim()).filter(Boolean);
  // 2 for a gene that is named in full, which goes first, and 1 for one whose name holds a term.
  const match = new Uint8Array(content.genes.length).fill(terms.length ? 0 : 1);
  for (const term of terms)
    for (const names of searchable)
      names.forEach((name, gene) => (match[gene] = Math.max(match[gene], name.includes(term) + (name === term))));
  const calledOnly = byId("called-only").checked, called = columns.significant.values;
  const rows = rowsOf(state.comparison).filter((row) => match[rowGene[row]] && (!calledOnly || called[row]));

  const of = sortKey(state.sort), sign = state.descending ? -1 : 1, keys = new Float64Array(everyRow.length);
  for (const row of rows) keys[row] = Number.isNaN(of(row)) ? Infinity : sign * of(row);
  const byRelevance = terms.length && state.sort === "pvalue" && !state.descending;
  state.rows = Array.from(rows).sort((a, b) => (byRelevance && match[rowGene[b]] - match[rowGene[a]]) || keys[a] - keys[b] || a - b);
  state.page = 0;
  showRows();
}

function showRows() {
  const usual = Object.keys(USUAL_COLUMNS).filter((name) => name in columns);
  const shown = [...new Set([...usual, ...(byId("all-columns").checked ? Object.keys(columns) : [])])];
  const labels = state.comparison === ALL ? ["gene", "comparison"] : ["gene"];
  byId("genes").tHead.replaceChildren(element("tr", {}, ...[...labels, ...shown].map((name) => {
    const [heading, title] = USUAL_COLUMNS[name] ?? [name, ""];
    const cell = element("th", { className: name in columns ? "number" : "", title }, element("button", {}, heading));
    if (name === state.sort) cell.ariaSort = state.descending ? "descending" : "ascending";
    cell.onclick = () => {
      state.descending = name === state.sort ? !state.descending : name in columns && columns[name].kind !== "probability";
      state.sort = name;
      selectRows();
    };
    return cell;
  })));

  const first = state.page * PAGE_ROWS, rows = state.rows.slice(first, first + PAGE_ROWS);
  byId("genes").tBodies[0].replaceChildren(...rows.map((row) => {
    const gene = rowGene[row], name = comparisonName(comparisons[rowComparison[row]]);
    return element("tr", { className: row === state.open ? "chosen" : "", onclick: () => openGene(row, true) },
      element("td", { title: (content.identifiers ?? content.genes)[gene] }, element("button", {}, content.genes[gene])),
      ...(state.comparison === ALL ? [element("td", { title: name }, name)] : []),
      ...shown.map((column) => element("td", { className: "number" }, cellText(column, row))));
  }));
  byId("count").textContent = rows.length ? `${whole(first + 1)} to ${whole(first + rows.length)} of ${whole(state.rows.length)}` : "No gene matches.";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_ROWS >= state.rows.length;
}

function openGene(row, reveal) {
  const gene = rowGene[row], comparison = comparisons[rowComparison[row]];
  state.open = row;
  [...byId("genes").tBodies[0].rows].forEach((line, index) => line.classList.toggle("chosen", state.rows[state.page * PAGE_ROWS + index] === row));
  byId("gene-title").textContent = `${content.genes[gene]}: ${comparisonName(comparison)}`;
  const facts = ["emd", "shift", "log2fc", "padj", "zeros"].filter((name) => name in columns)
    .map((name) => `${USUAL_COLUMNS[name]?.[0] ?? name} ${cellText(name, row)}`);
  byId("gene-facts").textContent = [...(content.identifiers ? [content.identifiers[gene]] : []), ...facts].join(" · ");
  const absent = "This report lacks this gene's distributions. It holds those of the top genes whose names are unique; " +
    "write it again with a larger --histograms for more.";
  byId("gene-charts").replaceChildren(...(histograms?.kept.values[gene] ? geneCharts(sidesOf(gene, comparison), comparison) : [element("p", {}, absent)]));
  if (reveal) byId("gene-title").scrollIntoView({ block: "nearest" });
}

function showDiagnostics(number) {
  const comparison = comparisons[number], open = (row) => openGene(row, true);
  const rows = rowsOf(number).filter((row) => columns.pct_group.values[row] || columns.pct_reference.values[row]);
  byId("diagnosed").textContent = comparisonName(comparison);
  byId("diagnostics").replaceChildren(pvalueChart(comparison), volcanoChart(rows, open), ...("emd" in columns ? [shapeChart(rows, open)] : []));
  const facts = [`${whole(comparison.tested)} genes were detected in a compared cell, and ${whole(comparison.called)} were called.`];
  for (const side of ["group", "reference"]) {
    const used = comparison[`matched_${side}`], cells = comparison[`cells_${side}`], kept = comparison[`thinned_to_${side}`];
    if (used < cells) facts.push(`${whole(used)} of the ${side}'s ${whole(cells)} cells were tested; the others ${histograms?.classes.sample ? "are in samples that are too small" : "had no match on the other side"}.`);
    if (kept < 1) facts.push(`The ${side}'s counts were thinned to ${percent(kept)}, to even out depth.`);
  }
  byId("diagnostic-facts").textContent = facts.join(" ");
}

function chooseComparison(number) {
  state.comparison = number;
  byId("comparison").value = number;
  for (const line of byId("comparisons").tBodies[0].rows) line.classList.toggle("chosen", line.comparison === number);
  selectRows();
  if (state.rows.length) openGene(state.rows[0], false);
  if (number !== ALL) showDiagnostics(number);
}

// In their own order, or by calls if they are too many to read through.
function listComparisons() {
  const numbers = [...comparisons.keys()];
  if (numbers.length > 50) numbers.sort((a, b) => comparisons[b].called - comparisons[a].called);
  const cells = (tag, texts) => texts.map((text, index) => element(tag, { className: index ? "number" : "" }, text));
  const heading = numbers.length > MOST_LISTED ? `comparison (the ${MOST_LISTED} with most calls; the menu below has all)` : "comparison";
  byId("comparisons").tHead.append(element("tr", {}, ...cells("th", [heading, "group", "reference", "called", "higher", "lower"])));
  byId("comparisons").tBodies[0].append(...numbers.slice(0, MOST_LISTED).map((number) => {
    const row = comparisons[number], counts = [row.called, row.up, row.down].map(whole);
    return element("tr", { comparison: number, title: comparisonName(row), onclick: () => chooseComparison(number) },
      ...cells("td", [element("button", {}, comparisonName(row)), row.size_group, row.size_reference, ...counts]));
  }));
  if (numbers.length > 1) byId("comparison").append(new Option("all comparisons", ALL));
  comparisons.forEach((row, number) => byId("comparison").append(new Option(comparisonName(row), number)));
  return numbers[0];
}

document.title = byId("title").textContent = content.title;
byId("headline").textContent = content.headline;
byId("methods").textContent = content.methods;
byId("remarks").append(...content.remarks.map((remark) => element("li", {}, remark)));
byId("settings").tBodies[0].append(...Object.entries(content.settings).map(([name, value]) =>
  element("tr", {}, element("th", {}, name), element("td", {}, JSON.stringify(value)))));

byId("comparison").onchange = (event) => chooseComparison(Number(event.target.value));
byId("search").oninput = byId("called-only").onchange = selectRows;
byId("search").onkeydown = (event) => void (event.key === "Enter" && state.rows.length && openGene(state.rows[0], true));
byId("all-columns").onchange = showRows;
byId("previous").onclick = () => (state.page--, showRows());
byId("next").onclick = () => (state.page++, showRows());
chooseComparison(listComparisons());
document.body.dataset.ready = "yes";
