"""What the report's page is given."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sigemd_dask.design.terms import Kind
from sigemd_dask.errors import InputError
from sigemd_dask.methods.common.columns import gene_names, is_tested, label_columns
from sigemd_dask.reporting.file_names import shown_options, without_folders
from sigemd_dask.reporting.methods_text import methods_text
from sigemd_dask.reporting.packing import Packer
from sigemd_dask.results import colors
from sigemd_dask.results.display.changes import change_of, effect_column, is_reshaped
from sigemd_dask.results.display.pvalues import pvalue_counts, tested_pvalues
from sigemd_dask.results.display.sides import comparisons_of, has_sides, sample_use, side_sizes
from sigemd_dask.results.display.term import term_axis
from sigemd_dask.results.effects import CHANGES, SHAPE
from sigemd_dask.results.legend import legend
from sigemd_dask.results.output import FORMULA_START, NUMBER
from sigemd_dask.results.record import Record, comparison_numbers
from sigemd_dask.results.saving.writing import plain
from sigemd_dask.results.views import headline, remarks

# Past this, each comparison shows only its most significant genes. A row takes about 140 bytes of the file.
MOST_ROWS = 500_000
MOST_SKIPPED = 200
# These travel once for each gene or comparison, and not for each row.
LABEL_COLUMNS = ["gene", "symbol", "group", "reference", "within"]
# For a formula's term that has no two sides.
MEANINGS_OF_LOG2FC = {
    Kind.COEFFICIENT: "Here log2fc is the term's coefficient: a change per unit, or a difference between changes.",
    Kind.JOINT: "Here log2fc is the largest fitted difference between two points of the term: later less earlier.",
}
PARTS_OF_TERM = "The columns that end in _group and _reference describe the upper and the lower part of the term."


def page_content(result: Record, histograms: int | None) -> dict[str, Any]:
    each = max(1, MOST_ROWS // len(result.comparisons))
    table, comparison, tallies = _top_rows(result, each)
    gene = table.groupby(list(table.filter(["gene", "symbol"])), sort=False, observed=True).ngroup().to_numpy()
    genes = table.iloc[np.unique(gene, return_index=True)[1]]
    marks = {"gene": gene, "change": change_of(table), "tested": is_tested(table)}
    if "shape_padj" in table:
        marks["reshaped"] = is_reshaped(table, result.options["fdr"])

    packer, notes = Packer(), [without_folders(remark, result.inputs) for remark in remarks(result, MOST_SKIPPED)]
    if not has_sides(result):
        notes.append(f"{MEANINGS_OF_LOG2FC[result.details['term']['kind']]} {PARTS_OF_TERM}")
    if each < result.summary["genes"].iloc[0]:
        notes.append(f"The table, its downloads and the scatter plots hold the top {each:,} genes of each comparison.")
    content = {
        "title": f"Genes that differ by {result.options['groupby']}",
        "headline": headline(result),
        "remarks": notes,
        "methods": methods_text(result),
        "settings": {**shown_options(result), **result.details, "scale": result.scale, "version": result.version},
        "colors": {name: getattr(colors, name.upper()) for name in ("group", "reference", "sky", "grey", "palette")},
        "changeColors": colors.OF_CHANGE,
        "legend": legend(table.columns).to_dict("records"),
        "effect": effect_column(table),
        "spreadsheet": {"formula": FORMULA_START, "number": NUMBER},
        "comparisons": list(_comparisons(result, comparison, tallies)),
        "genes": gene_names(genes).tolist(),
        "identifiers": genes["gene"].tolist() if "symbol" in genes else None,
        "rows": packer.pack(table.drop(columns=LABEL_COLUMNS, errors="ignore")),
        "marks": packer.pack(pd.DataFrame(marks)),
        "samples": _samples(result, packer),
        "histograms": _histograms(result, genes["gene"], histograms, packer),
        "term": _term(result),
    }
    return plain(content) | {"parts": packer.parts}


def _top_rows(result: Record, each: int) -> tuple[pd.DataFrame, np.ndarray, dict[Any, dict[str, Any]]]:
    """Each comparison's first rows, their comparisons' numbers, and what is counted over all of its rows."""
    pieces, numbers, tallies = [], [], {}
    for frame in result.frames():
        number = comparison_numbers(frame, result.comparisons)
        in_shape = (change_of(frame) == CHANGES[SHAPE]).to_numpy()
        pvalues = tested_pvalues(frame)
        for one, places in frame.groupby(number).indices.items():
            counts, ones = pvalue_counts(pvalues[places])
            tallies[one] = {
                "pvalues": counts,
                "ones": ones,
                "tested": counts.sum() + ones,
                "shape": in_shape[places].sum(),
            }
        kept = frame.groupby(number).cumcount().to_numpy() < each
        pieces.append(frame[kept])
        numbers.append(number[kept])
    if tallies.keys() != set(range(len(result.comparisons))):
        raise InputError("result.table lacks a comparison. Run or load the result again, and filter only a copy.")
    order = np.argsort(number := np.concatenate(numbers), kind="stable")
    return pd.concat(pieces).take(order).reset_index(drop=True), number[order], tallies


def _comparisons(result: Record, of_rows: np.ndarray, tallies: Mapping[int, Any]) -> Iterator[dict[str, Any]]:
    labels = result.comparisons[label_columns(result.comparisons)].to_dict("records")
    sides, starts = [side.to_dict("records") for side in side_sizes(result)], _starts(of_rows, result)
    for comparison, summary in zip(comparisons_of(result), result.summary.to_dict("records"), strict=True):
        yield tallies[comparison.number] | {
            "name": comparison.name(),
            "labels": labels[comparison.number],
            "sideNames": [comparison.group, comparison.reference] if comparison.has_sides else None,
            "againstRest": comparison.against_rest,
            "sides": [side[comparison.number] for side in sides],
            **{name: summary[name] for name in ("called", "up", "down")},
            "distance": summary.get("distance"),
            "start": starts[comparison.number],
            "stop": starts[comparison.number + 1],
        }


def _starts(numbers: Any, result: Record) -> np.ndarray:
    """Where each comparison's rows begin in a table that is sorted by these numbers, and where the last end."""
    return np.searchsorted(numbers, np.arange(len(result.comparisons) + 1))


def _samples(result: Record, packer: Packer) -> dict[str, Any] | None:
    if (samples := sample_use(result)) is None:
        return None
    samples = samples.sort_values("comparison", kind="stable")
    table = packer.pack(samples.filter(["sample", "side", "point", "cells", "used", "reason"]))
    return {"starts": _starts(samples["comparison"], result), "table": table}


def _histograms(result: Record, names: pd.Series, most: int | None, packer: Packer) -> dict[str, Any] | None:
    if (distributions := result.distributions) is None:
        return None
    kept = distributions.keep_top(result.frames(), most)
    # A name that several genes share cannot say which of them a row is.
    single = distributions.genes["gene"].drop_duplicates(keep=False)
    single = single[single.index.isin(kept)]
    numbers = np.append(single.index, -1)[pd.Index(single).get_indexer(pd.Index(names))]
    counts, classes = distributions.counts(numbers[numbers >= 0].tolist()), distributions.cells.classes
    bins = counts[["class", "bin", "cells"]]
    if "sample" in classes or "term" in result.details:
        bins = bins.assign(total=distributions.totals(counts))
    start, stop = (np.searchsorted(counts["gene"], numbers, end) for end in ("left", "right"))
    return {
        "binSize": distributions.bin_size,
        "classes": classes.assign(depth=distributions.cells.depths()).to_dict("list"),
        "genes": packer.pack(pd.DataFrame({"kept": numbers >= 0, "start": start, "stop": stop})),
        "bins": packer.pack(bins),
    }


def _term(result: Record) -> dict[str, Any] | None:
    if (term := term_axis(result)) is None:
        return None
    return {
        "variable": term.variable,
        "ticks": term.ticks,
        "isSlope": term.is_slope,
        "points": term.points.to_dict("records"),
    }
