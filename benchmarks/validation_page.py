"""Lay out docs/validation.md from what benchmarks.validation measured, beside the papers' own figures."""

from functools import partial
from itertools import combinations
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd

from sigemd_dask.evaluation.plots import PLOTS
from sigemd_dask.evaluation.scores import ratio

DEFAULT, PUBLISHED, PUBLISHED_IMPUTED = "sigemd", "sigemd-2018", "sigemd-2018:impute=true"
MORE_PERMUTATIONS = "sigemd-2018:permutations=500"
# The text draws on these pieces. Any other fills only a table, which says so if it is missing.
ESSENTIAL = ("simulator", "accuracy", "rivalry", "few_cells", "positive", "negative", "bulk")
COMPARED = ["scde", "mast", "deseq", "limma", "rots"]

# Wang and Nabavi 2018. Sensitivity, false-positive rate, accuracy and precision: Table 1 and sections 4.3 and 4.6.
ACCURACY = {
    PUBLISHED_IMPUTED: ("0.575", "0.0056", "0.953", "0.920"),
    PUBLISHED: ("0.563", "0.011", None, None),
    MORE_PERMUTATIONS: (None, "0.0041", None, None),
    "mast": ("0.386", "0.0013", "0.937", "0.971"),
    "d3e": ("0.344", "0.0415", "0.897", "0.480"),
    "scde": ("0.335", "0.0002", "0.933", "0.995"),
}
MINUTES = {PUBLISHED: 13.53, MORE_PERMUTATIONS: 68.6, "mast": 1.53, "scde": 9.88, "d3e": 40.56}
# Genes called, gold genes among them, and gene sets enriched: sections 4.4 to 4.6.
POSITIVE = {
    PUBLISHED_IMPUTED: ("3,702", "488", "87"),
    PUBLISHED: (None, "479", None),
    "mast": ("734", "198", "58"),
    "scde": ("2,414", "392", "56"),
    "d3e": ("8,401", "722", "84"),
    f"{PUBLISHED_IMPUTED} + network": ("3,316", "418", None),
    "d3e + network": ("5,925", "589", None),
}
NEGATIVE = {
    PUBLISHED_IMPUTED: "0.006",
    PUBLISHED: "0.012",
    "mast": "0",
    "scde": "0",
    "d3e": "0.022",
    f"{PUBLISHED_IMPUTED} + network": "0.0002",
    "d3e + network": "0.007",
}

# Jaakkola et al. 2017. Pairs are in the order of combinations(COMPARED, 2).
AUC = dict(zip(COMPARED, ("0.70", "0.60", "0.68", "0.54", "0.71"), strict=True))
AUC_TESTS = ["1.1e-12", "0.14", "< 2.2e-16", "0.44", "5.4e-08", "1.0e-05", "1.6e-15", "< 2.2e-16", "0.03", "< 2.2e-16"]
OVERLAPS = {
    "bulk": (27, 39, 9, 47, 55, 1, 67, 5, 62, 3),
    "stem_subsamples": (24, 35, 10, 39, 18, 2, 36, 14, 26, 3),
    "lymphoid_subsamples": (57, 30, 57, 56, 29, 62, 60, 25, 24, 58),
}
PRECISION_AT_70 = {"stem": {"scde": "0.66", "rots": "0.95"}, "lymphoid": {"limma": "0.64", "rots": "0.94"}}
FALSE_PER_REAL_CALL = {
    "stem": {"mast": "0.005", "rots": "0.006"},
    "lymphoid": {"mast": "0.045", "rots": "0.001", "limma": "0.57"},
}


def cell(value, form, published=None):
    text = "none" if pd.isna(value) else format(value, form)
    return text if published is None else f"{text} ({published})"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def code(method):
    name, plus, rest = method.partition(" + ")
    return f"`{name}`{plus}{rest}"


def ahead(values, form=".3f"):
    """The methods whose value is above the default's, best first, in words."""
    better = values[values > values[DEFAULT]].sort_values(ascending=False)
    return ", ".join(f"{code(method)} ({value:{form}})" for method, value in better.items()) or "none"


def means(table):
    return table.groupby("method", sort=False).mean(numeric_only=True)


def simulator_tables(measured):
    rows, inside, shapes = [], [], ["level", "sd", "shift", "distance"]
    for category in ("DU", "DP", "DM", "DB", "EE", "EP"):
        ours, theirs = (measured[name].set_index("category").loc[category, shapes] for name in ("ours", "scdd"))
        rows.append([category, *(cell(ours[name].median(), ".2f", f"{theirs[name].median():.2f}") for name in shapes)])
        inside.append((theirs >= ours.quantile(0.025)) & (theirs <= ours.quantile(0.975)))
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    zeros = [[name, *(f"{q:.2f}" for q in np.quantile(each, levels))] for name, each in measured["zeros"].items()]
    return {
        "shapes": markdown(["category", "mean log value", "its sd", "shift of that mean", "KS distance"], rows),
        "shapes_inside": f"{np.mean(np.concatenate(inside)):.0%}",
        "zeros": markdown(["quantile of the zero fraction", *(f"{level:.0%}" for level in levels)], zeros),
        "median_detected": f"{75 * (1 - np.median(measured['zeros']['simulated'])):.0f}",
    }


def accuracy_tables(measured):
    table = means(measured["accuracy"].accuracy)
    forms = {"sensitivity": ".3f", "false_positive_rate": ".4f", "accuracy": ".3f", "precision": ".3f"}
    rows = [
        [code(method), *map(cell, row[list(forms)], forms.values(), ACCURACY.get(method, [None] * 4))]
        + [f"{row[name]:.3f}" for name in ("f1", "auc")]
        for method, row in table.iterrows()
    ]
    plain = table[[":" not in method for method in table.index]]
    rivals = measured["rivalry"].accuracy.pivot(index="repeat", columns="method", values="true_positives")
    lead = rivals[DEFAULT] - rivals["mast"]
    return {
        "accuracy": markdown(
            ["method", "sensitivity", "false-positive rate", "accuracy", "precision", "F1", "AUC"], rows
        ),
        "more_sensitive": ahead(plain["sensitivity"]),
        "better_ranking": ahead(plain["auc"]),
        "lead_over_mast": f"{lead.mean():+.1f} (standard error {lead.sem():.1f})",
        "seeds_ahead": f"{(lead > 0).sum()} of the {len(lead)}",
    }


def dropout_table(*evaluations):
    tables = [means(evaluation.accuracy) for evaluation in evaluations]
    rows = [
        [code(method), ACCURACY.get(method, [""])[0]]
        + [f"{table.sensitivity[method]:.3f} at {table.precision[method]:.2f}" for table in tables]
        for method in tables[-1].index
    ]
    return markdown(["method", "paper", "all genes", "half of the genes", "no gene"], rows)


def size_table(curve):
    methods = curve["method"].unique()
    rows = [
        [cells, *(f"{row.sensitivity:.2f} at {cell(row.precision, '.2f')}" for row in own.itertuples())]
        for cells, own in curve.groupby("cells")
    ]
    return markdown(["cells", *map(code, methods)], rows)


def time_table(evaluation):
    seconds = {method: f"{60 * minutes:,.0f}" for method, minutes in MINUTES.items()}
    rows = [
        [code(row.method), cell(row.cpu_seconds, ".2f", seconds.get(row.method))]
        for row in evaluation.time.itertuples()
    ]
    return markdown(["method", "CPU seconds"], rows)


def control_tables(positive, negative):
    gold = positive.gold.set_index("method")
    gold["sets"] = positive.enrichment.groupby("method")["significant"].sum()
    counts = ["called", "gold_called", "sets"]
    rows = [
        [code(method), *map(cell, row[counts], [",.0f"] * 3, POSITIVE.get(method, [None] * 3)), f"{row.precision:.3f}"]
        for method, row in gold.iterrows()
    ]
    four = {PUBLISHED_IMPUTED, "mast", "scde", "d3e"}
    by_all = positive.venn["called_by"].map(lambda methods: four <= set(methods.split(" & ")))
    plain, thinned = (means(negative.mock.query("scenario == @name")) for name in ("cells", "thinned"))
    mocks = [
        [
            code(method),
            f"{row.called:.1f}",
            cell(row.false_positive_rate, ".4f", NEGATIVE.get(method)),
            f"{thinned.called[method]:.1f}",
        ]
        for method, row in plain.iterrows()
    ]
    alone = gold[[":" not in method and "+" not in method for method in gold.index]]
    return {
        "positive": markdown(["method", "genes called", "gold genes", "gene sets enriched", "precision"], rows),
        "called_by_four": f"{positive.venn.loc[by_all, 'genes'].sum():,}",
        "more_gold": ahead(alone["gold_called"], ".0f"),
        "more_precise": ahead(alone["precision"]),
        "more_sets": ahead(alone["sets"], ".0f"),
        "negative": markdown(["method", "genes called", "false-positive rate", "called with one half thinned"], mocks),
    }


def of_pair(table, pair, column):
    return table.loc[table["method"].isin(pair) & table["other"].isin(pair), column].iloc[0]


def auc_tables(bulk):
    rows = [
        [
            code(row.method),
            cell(row.auc, ".3f", AUC.get(row.method)),
            f"{row.auc_lower:.3f} to {row.auc_upper:.3f}",
            "" if row.method == DEFAULT else f"{of_pair(bulk.auc_tests, (DEFAULT, row.method), 'pvalue'):.2g}",
        ]
        for row in bulk.gold.itertuples()
    ]
    plain = bulk.gold[~bulk.gold["method"].str.contains(":")].set_index("method")
    return {
        "aucs": markdown(["method", "AUC", "95% interval", "p against the default"], rows),
        "higher_auc": ahead(plain["auc"]),
    }


def pair_table(bulk, *stand_ins):
    rows = []
    for place, pair in enumerate([*combinations(COMPARED, 2), *((DEFAULT, method) for method in COMPARED)]):
        known = place < len(AUC_TESTS)
        test = cell(of_pair(bulk.auc_tests, pair, "pvalue"), ".2g", AUC_TESTS[place] if known else None)
        overlaps = [
            cell(100 * of_pair(ours.overlap, pair, "top_overlap"), ".0f", theirs[place] if known else None)
            for ours, theirs in zip((bulk, *stand_ins), OVERLAPS.values(), strict=True)
        ]
        rows.append([", ".join(map(code, pair)), test, *overlaps])
    return markdown(["pair", "p of the AUCs", "overlap, Islam", "overlap, T cells", "overlap, CD8 and NK"], rows)


def stand_in_table(name, subsamples, mocks):
    medians, rows = subsamples.subsample.groupby(["method", "cells"]).median(), []
    for method, false in mocks.mock.groupby("method", sort=False)["called"].median().items():
        large, small = (medians.reindex([(method, cells)]).iloc[0] for cells in (70, 10))
        rows.append(
            [
                code(method),
                *(cell(count, ",.0f") for count in (large.called_in_all, large.called, small.called)),
                cell(large.precision, ".2f", PRECISION_AT_70[name].get(method)),
                cell(large.recall, ".2f"),
                f"{false:,.0f}",
                cell(ratio(false, large.called), ".3f", FALSE_PER_REAL_CALL[name].get(method)),
            ]
        )
    header = [
        "method",
        "calls, all cells",
        "70 cells",
        "10 cells",
        "precision",
        "recall",
        "mock calls",
        "per real call",
    ]
    return markdown(header, rows)


def write_page(measured, docs):
    def table(make, *pieces):
        if missing := [piece for piece in pieces if piece not in measured]:
            return f"*Not measured: `python -m benchmarks.validation {' '.join(missing)}` fills this in.*"
        return make(*(measured[piece] for piece in pieces))

    simulated, methods = measured["accuracy"], measured["few_cells"].methods
    curve = pd.concat([measured[name].accuracy for name in ("few_cells", "many_cells") if name in measured])
    plain = [method for method in simulated.methods if ":" not in method]
    figures = {
        "sizes": PLOTS["accuracy"](curve, methods),
        "categories": PLOTS["categories"](simulated.categories, methods),
        "roc": PLOTS["roc"](pd.concat([simulated.roc, measured["bulk"].roc]), plain),
    }
    (docs / "images").mkdir(exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(docs / "images" / f"validation-{name}.png", dpi=90)
    text = Template(Path(__file__).with_name("validation_template.md").read_text(encoding="utf-8")).substitute(
        **simulator_tables(measured["simulator"]),
        **accuracy_tables(measured),
        **control_tables(measured["positive"], measured["negative"]),
        **auc_tables(measured["bulk"]),
        dropout=table(dropout_table, "accuracy", "half_dropout", "no_dropout"),
        sizes=size_table(curve),
        pairs=table(pair_table, *OVERLAPS),
        stem=table(partial(stand_in_table, "stem"), "stem_subsamples", "stem_mocks"),
        lymphoid=table(partial(stand_in_table, "lymphoid"), "lymphoid_subsamples", "lymphoid_mocks"),
        time=table(time_table, "time"),
    )
    (docs / "validation.md").write_text(text, encoding="utf-8")
