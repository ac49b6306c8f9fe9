"""A result in a few lines, as text and as HTML."""

from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sigemd_dask.design import REST

if TYPE_CHECKING:
    from sigemd_dask.result import Result

TOP_GENES = 5
SHOWN_COMPARISONS = 20
SHOWN_SKIPPED = 5
PVALUE_BINS = 20


def label_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that tell one comparison from another."""
    return ["group", "within"] if "within" in frame else ["group"]


def comparison_numbers(rows: pd.DataFrame, comparisons: pd.DataFrame) -> np.ndarray:
    """For each row of the table, its row of `comparisons`."""
    labels = label_columns(comparisons)
    return pd.MultiIndex.from_frame(comparisons[labels]).get_indexer(pd.MultiIndex.from_frame(rows[labels]))


def gene_names(rows: pd.DataFrame) -> pd.Series:
    """What a reader is shown: symbols where there are any."""
    return rows["symbol" if "symbol" in rows else "gene"]


def detected(rows: pd.DataFrame) -> pd.DataFrame:
    """The genes that were really tested: the others have p = 1 by definition."""
    return rows[(rows["pct_group"] > 0) | (rows["pct_reference"] > 0)]


def pvalue_counts(rows: pd.DataFrame) -> tuple[np.ndarray, int]:
    """A histogram of the p-values below 1, and the number at 1: rare genes would bury the rest under that bar."""
    pvalues = detected(rows)["pvalue"].to_numpy()
    return np.histogram(pvalues[pvalues < 1], PVALUE_BINS, (0, 1))[0], int((pvalues == 1).sum())


def reference_names(comparisons: pd.DataFrame) -> list[str]:
    """Each comparison's reference, or the other group where two are each other's whole rest."""
    names, groups = comparisons["reference"].tolist(), comparisons["group"].tolist()
    sizes = comparisons[["cells_group", "cells_reference"]].to_numpy()
    levels = comparisons["within"].to_numpy() if "within" in comparisons else np.zeros(len(names))
    for rows in comparisons.groupby(levels).indices.values():
        if len(rows) == 2 and names[rows[0]] == REST and (sizes[rows[0]] == sizes[rows[1], ::-1]).all():
            names[rows[0]], names[rows[1]] = groups[rows[1]], groups[rows[0]]
    return names


def comparison_name(comparison: Mapping[Any, Any]) -> str:
    level = f" in {comparison['within']}" if "within" in comparison else ""
    return f"{comparison['group']} against {comparison['reference']}{level}"


def summarize(result: "Result") -> pd.DataFrame:
    """Reads the table piece by piece, so that one on disk is never held whole."""
    size, n_rows = len(result.comparisons), 0
    called, up, down = np.zeros((3, size), np.int64)
    top_genes: list[list[str]] = [[] for _ in range(size)]
    for frame in result.frames():
        n_rows += len(frame)
        rows = frame[frame["significant"]]
        number, log2fc = comparison_numbers(rows, result.comparisons), rows["log2fc"].to_numpy()
        for total, counted in ((called, number), (up, number[log2fc > 0]), (down, number[log2fc < 0])):
            total += np.bincount(counted, minlength=size)
        leading = pd.Series(gene_names(rows).array, number).groupby(level=0).head(TOP_GENES)
        for row, name in zip(leading.index, leading, strict=True):
            top_genes[row] = [*top_genes[row], name][:TOP_GENES]
    labels = result.comparisons[[name for name in ("group", "reference", "within") if name in result.comparisons]]
    return labels.assign(genes=n_rows // size, called=called, up=up, down=down, top_genes=top_genes)


def headline(result: "Result") -> str:
    options = result.options
    replicates = f"samples ({options['sample']!r})" if options.get("sample") else "cells"
    return (
        f"{options['method']} by {options['groupby']!r}: {result.summary['genes'].iloc[0]:,} genes, read as "
        f"{result.scale}, with {replicates} as replicates, called at FDR {options['fdr']:g}"
    )


def remarks(result: "Result", most_skipped: int = SHOWN_SKIPPED) -> list[str]:
    """The notes, and the comparisons that were skipped."""
    skipped = result.skipped.head(most_skipped).to_dict("records")
    lines = [*result.notes, *(f"Skipped {comparison_name(row)}: {row['reason']}" for row in skipped)]
    if len(result.skipped) > most_skipped:
        lines.append(f"{len(result.skipped) - most_skipped:,} more were skipped; result.skipped lists them.")
    return lines


def side_size(comparison: Mapping[Any, Any], side: str) -> str:
    cells, samples = comparison[f"cells_{side}"], comparison.get(f"samples_{side}")
    if samples is None:
        return f"{cells:,} cells"
    return f"{comparison.get(f'matched_{side}', cells):,} cells in {samples:,} samples"


def as_text(result: "Result") -> str:
    lines = [headline(result)]
    shown, more = _shown(result)
    for row in shown:
        level = f" in {row['within']}" if "within" in row else ""
        found = f" ({row['up']:,} up, {row['down']:,} down), led by {', '.join(row['top_genes'])}"
        lines.append(
            f"  {row['group']} ({side_size(row, 'group')}) against {row['reference']} "
            f"({side_size(row, 'reference')}){level}: {row['called']:,} called{found if row['called'] else ''}"
        )
    return "\n".join([*lines, *more, *remarks(result)])


def as_html(result: "Result") -> str:
    shown, more = _shown(result)

    def line(tag: str, *texts: str) -> str:
        # The counts of genes are the third to fifth columns.
        sides = ("right" if 2 <= column <= 4 else "left" for column in range(len(texts)))
        cells = (
            f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>' for side, text in zip(sides, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = (
        line(
            "td",
            comparison_name(row),
            f"{side_size(row, 'group')} / {side_size(row, 'reference')}",
            *(f"{row[name]:,}" for name in ("called", "up", "down")),
            ", ".join(row["top_genes"]),
        )
        for row in shown
    )
    head = line("th", "comparison", "group / reference", "called", "up", "down", "top genes")
    notes = "".join(f"<p>{escape(text.strip())}</p>" for text in (*more, *remarks(result)))
    # The classes keep Jupyter from typesetting a label with dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(headline(result))}</b></p>'
        f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>{notes}</div>"
    )


def _shown(result: "Result") -> tuple[list[dict[Any, Any]], list[str]]:
    """All comparisons in their order or, of many, those with the most calls; and a line about the others."""
    rows = result.comparisons.assign(**result.summary[["called", "up", "down", "top_genes"]].to_dict("series"))  # type: ignore[arg-type]
    others = len(rows) - SHOWN_COMPARISONS
    if others <= 0:
        return rows.to_dict("records"), []
    more = f"  and {others:,} more comparison(s) with no more calls than these; result.summary lists all"
    return rows.nlargest(SHOWN_COMPARISONS, "called").to_dict("records"), [more]
