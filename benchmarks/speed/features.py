"""The cases of the default's further options and of the exports, through Python and the command, small and large."""

from benchmarks.speed.jobs import ATLAS, CONDITION, DONORS, SMALL, TYPES, ours, sigemd
from benchmarks.speed.terms import Case

OPTIONS = {
    "two conditions": CONDITION,
    "`sample='auto'`": {**CONDITION, "sample": "auto"},
    "`min_log2fc`": {**CONDITION, "min_log2fc": 0.25},
    "`min_log2fc` by sample": {**DONORS, "min_log2fc": 0.25},
    "`design`": {**DONORS, "design": "~ cell_type + condition"},
    "`design`, an interaction": {**DONORS, "design": "~ cell_type * condition"},
    "`design`, a joint test of 20 types": {**DONORS, **TYPES, "design": "~ condition + cell_type"},
    "`min_cells`": {**DONORS, "min_cells": 50},
    "three of `reference`, 20 types": {**TYPES, "reference": ("type0", "type1", "type2")},
    "`pairwise`, 20 types": {**TYPES, "pairwise": True},
    "`pairwise` by sample, 20 types": {**DONORS, **TYPES, "pairwise": True},
}
TABLES = ("csv", "tsv.gz", "parquet", "xlsx")
SEVERAL_OUTPUTS = [word for name in ("result.sigemd", "table.csv", "table.parquet") for word in ("--out", name)]
# The plots that need a result of their own kind. The others are in cases.py.
PLOTS = {"gene_by_sample": DONORS, "gene_along_term": OPTIONS["`design`, a joint test of 20 types"]}


def features():
    for data in (SMALL, ATLAS):
        for name, options in OPTIONS.items():
            yield Case("features", name, ours("run", data, limit=200, **options))
            yield Case("features", f"{name}, by the command", sigemd("run", data, **options, out="table.parquet"))
        job = sigemd("run", data, **TYPES, words=SEVERAL_OUTPUTS)
        yield Case("features", "20 types to .sigemd, .csv and .parquet, by the command", job)
        for kind, options in PLOTS.items():
            yield Case("features", f"`plots.{kind}`", ours("run_and_plot", data, kind=kind, **options))
    # The size of these is that of the table: 274,000 rows for the types, and 490,000 for the guides.
    for kind, form in (("20 types", "cell_type.sigemd"), ("500 guides", "guide.sigemd")):
        for ending in TABLES:
            yield Case("exports", f".{ending}, {kind}", ours("export", SMALL, form, ending=ending))
            job = sigemd("table", SMALL, form, words=[f"table.{ending}"])
            yield Case("exports", f".{ending}, {kind}, by the command", job)
        yield Case("exports", f"`markers`, {kind}", ours("markers", SMALL, form))
        job = sigemd("table", SMALL, form, words=["markers.csv"], markers=20)
        yield Case("exports", f"`markers`, {kind}, by the command", job)
