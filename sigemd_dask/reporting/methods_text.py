"""A paragraph for a paper, built only from what a result records."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import pandas as pd

from sigemd_dask.design import FEWEST_CELLS_IN_SAMPLE, REST
from sigemd_dask.errors import examples
from sigemd_dask.methods.zero_model import LEVEL
from sigemd_dask.records.record import Record
from sigemd_dask.records.views import reference_names

SCALES = {
    "counts": "counts",
    "normalized": "normalised values",
    "log1p": "log1p-transformed normalised values",
    "log2": "log2(1 + x)-transformed normalised values",
}
DEPTHS = {
    "total": "its total count",
    "column": "the column {depth!r}",
    "normalization": "the total by which it had been normalised",
    "detected genes": "its number of detected genes",
}
# Each is filled in from the run's options.
OTHER_METHODS = {
    "mast": "the hurdle model of MAST (Finak et al. 2015), adjusted for each cell's detection rate, with a "
    "likelihood-ratio test",
    "limma": "limma-voom (Law et al. 2014) on TMM library sizes, with the moderated t-test (Smyth 2004)",
    "deseq": "the negative binomial exact test of DESeq (Anders and Huber 2010), with its size factors and dispersions",
    "rots": "ROTS (Elo et al. 2008) on TMM-normalised counts per million, with {bootstraps:,} rounds of resampling",
    "scde": "SCDE (Kharchenko et al. 2014), with an error model for each cell and {bootstraps:,} bootstrap rounds",
    "d3e": "the {test} test, as in D3E (Delmans and Hemberg 2016)",
    "wilcoxon": "the two-sided Wilcoxon rank-sum test, corrected for ties and continuity",
}
D3E_TESTS = {"cvm": "Cramér-von Mises", "ks": "Kolmogorov-Smirnov"}
# What these scale counts to. The others have their own size factors.
NORMALIZED_TO = {"mast": "counts per million", "d3e": "the median total", "wilcoxon": "the median total"}


def methods_text(result: Record) -> str:
    describe = {"sigemd": _default, "sigemd-2018": _published}.get(result.options["method"], _other)
    return " ".join([*_design(result), *describe(result), *_calls(result)])


def _design(result: Record) -> Iterator[str]:
    options, comparisons = result.options, result.comparisons
    layer = {None: "", "raw": " (from .raw)"}.get(options["layer"], f" (from the layer {options['layer']!r})")
    yield (
        f"Differential expression was tested with sigemd-dask {result.version} (method {options['method']!r}, seed "
        f"{options['seed']}) for {result.summary['genes'].iloc[0]:,} genes, read as {SCALES[result.scale]}{layer}."
    )
    if (cells := options.get("cells")) is not None:
        yield f"Only the cells with {cells} were used." if isinstance(cells, str) else f"{cells:,} cells were selected."
    groups, references = comparisons["group"].unique(), reference_names(comparisons)
    reference = "all other cells" if options["reference"] == REST else repr(options["reference"])
    if len(groups) == 2 and options["reference"] == REST and REST not in references:
        # The second group's comparisons only mirror the first's.
        comparisons, reference, groups = comparisons[comparisons["group"] == groups[0]], repr(groups[1]), groups[:1]
    subject = repr(groups[0]) if len(groups) == 1 else f"each of {len(groups):,} groups"
    within = f", separately in each level of {options['within']!r}" if options["within"] else ""
    yield (
        f"Cells were grouped by {options['groupby']!r}, and {subject} ({_span(comparisons['cells_group'])} cells) "
        f"was compared with {reference} ({_span(comparisons['cells_reference'])} cells){within}."
    )
    if options["exclude"]:
        yield f"Cells labelled {examples(options['exclude'])} were excluded."
    yield from (f"The run l{note[1:]}" for note in result.notes if note.startswith("Left out"))
    if len(result.skipped):
        yield f"Another {_count(len(result.skipped), 'comparison')} could not be tested."
    if options["sample"] is None:
        yield "Cells were treated as independent replicates."
        return
    sizes = ""
    if "samples_group" in comparisons:
        sizes = f", {_span(comparisons['samples_group'])} against {_span(comparisons['samples_reference'])}"
    if (pairs := comparisons.filter(["samples_paired"]).sum(axis=1)).any():
        sizes += f", of which {_span(pairs)} had cells on both sides and were paired"
    enough = f"with at least {FEWEST_CELLS_IN_SAMPLE} cells"
    yield f"The replicates were the samples in {options['sample']!r} {enough}{sizes}."


def _default(result: Record) -> Iterator[str]:
    options = result.options
    yield from _depth(result)
    yield (
        "The difference between the two distributions was measured by the Earth Mover's Distance (EMD) between "
        f"histograms of log2(1 + normalised expression) in bins of {options['bin_size']:g}, following SigEMD "
        "(Wang and Nabavi 2018)."
    )
    if options["sample"] is not None:
        yield (
            "P-values came from moderated tests between samples of four scores of each sample's distribution (level, "
            f"spread, centre and detection), combined into one{_adjusted_for(options, ', adjusted for ')}."
        )
        return
    zeros = result.details.get("zeros", options["zeros"])
    if zeros == "auto" or (zeros == "keep" and options.get("impute")):
        yield from _zeros(result, chosen=zeros == "auto")
    else:
        yield "Zeros were kept." if zeros == "keep" else "Zeros were dropped, unless one side had nothing else."
    strata = ["depth"] * (result.details.get("depth") in DEPTHS and options["match_depth"])
    strata += [repr(options["batch"])] if options["batch"] else []
    null = "permuting the cells' labels" + (f" within strata of {' and '.join(strata)}" if strata else "")
    if options["permutations"] is None:
        yield (
            f"P-values were the tail of the EMD's distribution under {null}, found by enumeration, sampling or a "
            "saddlepoint approximation."
        )
    else:
        yield f"P-values were (b + 1) / (K + 1) for b of K = {options['permutations']:,} draws, {null}."
    if zeros == "auto":
        yield f"To allow for the choice about zeros, each was raised to p + min(p, {LEVEL:g})."


def _depth(result: Record) -> Iterator[str]:
    options, details = result.options, result.details
    if not options["match_depth"]:
        total = "total" if options["depth"] is None else f"of {options['depth']!r}"
        scaled = f"Counts were scaled to the median {total}, and cells" if result.scale == "counts" else "Cells"
        yield f"{scaled} were not matched by depth."
        return
    if details.get("depth") not in DEPTHS:
        yield "The cells' depths could not be told from these genes, so cells were not matched by depth."
        return
    abundant = details.get("left_out_of_depth")
    less = f", less {_count(len(abundant), 'very abundant gene')} ({examples(abundant, 5)})" if abundant else ""
    recovered = result.scale != "counts" and details["depth"] in ("total", "normalization")
    if recovered:
        yield "Counts were recovered from these values."
    depth = DEPTHS[details["depth"]].format(**options)
    yield f"A cell's depth was {depth}{less}, and cells of like depth were compared."
    kept = result.comparisons.filter(like="thinned_to").min(axis=1)
    if (thinned := kept[kept < 1]).size:
        where = "" if len(thinned) == len(kept) else f" in {len(thinned):,} of {len(kept):,} comparisons"
        deeper = "deeper side's" if options["sample"] is None else "deeper samples'"
        composition = " and composition" * (details["depth"] == "total")
        yield (
            f"To even out depth{composition}, the {deeper} counts were binomially thinned{where}, leaving "
            f"{_span((100 * thinned).round())}% of a side's counts."
        )


def _published(result: Record) -> Iterator[str]:
    options = result.options
    values = "log2(1 + counts per million)" if result.scale == "counts" else "log2(1 + expression)"
    yield (
        "The test was SigEMD as published (Wang and Nabavi 2018): the Earth Mover's Distance between histograms of "
        f"{values} in bins of {options['bin_size']:g}, with no matching by depth."
    )
    yield from _zeros(result, chosen=True)
    yield f"P-values were the share of {options['permutations']:,} permutations that reached it, and may be 0."


def _zeros(result: Record, chosen: bool) -> Iterator[str]:
    kind = result.details.get("imputation")
    action = "kept" if kind is None else f"imputed by lasso regression on similar cells ({kind} fits)"
    if not chosen:
        yield f"Zeros were {action}."
        return
    # The default cannot drop the zeros of a side that has nothing else.
    absent = " or one side never detected the gene" * (result.options["method"] == "sigemd")
    covariates = result.options.get("covariates")
    adjusted = f", adjusted for {examples(covariates)}," if covariates else ""
    yield (
        f"A gene's zeros were {action} if a logistic model of detection{adjusted} found a difference between the "
        f"sides (Wald p < {LEVEL:g}){absent}, and were dropped otherwise."
    )


def _other(result: Record) -> Iterator[str]:
    options, method = result.options, result.options["method"]
    if options["sample"] is not None:
        yield "Counts were summed over each sample's cells on each side."
    if result.scale == "counts" and method in NORMALIZED_TO:
        depth = "" if options["depth"] is None else f", taking each cell's total from {options['depth']!r}"
        yield f"Counts were scaled to {NORMALIZED_TO[method]}{depth}."
    if method in OTHER_METHODS:
        test = OTHER_METHODS[method].format(**options | {"test": D3E_TESTS.get(options.get("test", ""))})
        yield f"Each gene was tested by this package's implementation of {test}."
    if terms := _adjusted_for(options, "The model also held "):
        yield f"{terms}."


def _calls(result: Record) -> Iterator[str]:
    options, details = result.options, result.details
    several = len(result.comparisons) > 1
    family = {"all": " of all comparisons together", "comparison": " in each comparison"}[options["correct"]] * several
    yield (
        f"P-values were adjusted by the Benjamini-Hochberg procedure over the detected genes{family}, and genes were "
        f"called at a false discovery rate of {options['fdr']:g} ({_span(result.summary['called'])} genes"
        f"{' a comparison' * several})."
    )
    if "network_edges" in details:
        name, score = PurePath(options["network"]["path"]).name, details["network_min_score"]
        source = (
            "" if name == "a DataFrame" else f" from {name}" + ("" if score is None else f" (scores from {score:g})")
        )
        yield (
            "Separately, each gene was given the call of the majority of its tested neighbours in a network"
            f"{source} of {details['network_edges']:,} edges among {details['network_genes']:,} of the genes; that "
            "vote does not control the false discovery rate."
        )


def _adjusted_for(options: dict[str, Any], opening: str) -> str:
    terms: Iterable[str] = [*([options["batch"]] if options["batch"] else []), *(options.get("covariates") or ())]
    return opening + examples(terms) if terms else ""


def _span(values: pd.Series) -> str:
    low, high = int(values.min()), int(values.max())
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
