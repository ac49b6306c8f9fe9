"""How both forms of SigEMD describe their test. Change this with them: users publish these sentences."""

from collections.abc import Iterator, Sequence

from sigemd_dask.errors import examples
from sigemd_dask.methods.common.wording import Recorded, adjusted_for, counted, span
from sigemd_dask.methods.sigemd.cells.imputation.settings import ZEROS_MATTER
from sigemd_dask.methods.sigemd.depth.measuring import DepthSource
from sigemd_dask.methods.sigemd.samples.wording import by_regression, describe_samples

DEPTHS = {
    DepthSource.TOTAL: "its total count",
    DepthSource.COLUMN: "the column {depth!r}",
    DepthSource.NORMALIZATION: "the total by which it had been normalised",
    DepthSource.DETECTED_GENES: "its number of detected genes",
}
DISTANCE = (
    "Earth Mover's Distance (EMD) between histograms of log2(1 + expression) in bins of {bin_size:g}, following SigEMD "
    "(Wang and Nabavi 2018)"
)


def describe_default(result: Recorded) -> Iterator[str]:
    yield from _depth(result)
    if _from_first_release(result):
        yield from _first_release_test(result)
    elif not by_regression(result):
        yield from _test_of_cells(result)
    else:
        yield from describe_samples(result)


def _from_first_release(result: Recorded) -> bool:
    """Release 0.1 had another statistic, and its saved results must still be described truly."""
    return "weighted" not in result.options


def _test_of_cells(result: Recorded) -> Iterator[str]:
    options, distance = result.options, DISTANCE.format(**result.options)
    if options["zeros"] == "auto":
        yield (
            f"Each gene was tested for a difference in detection, and by the {distance}, once for all cells and once "
            "for the nonzero cells. Fisher's method joined detection and the nonzero cells, and a weighted Simes "
            "combination of that and both distances gave the gene's p-value."
        )
    else:
        yield f"Each gene was tested by the {distance}."
        yield _kept_or_dropped(options["zeros"])
    if kind := result.details.get("imputation"):
        chosen = f" whose detection differed (p < {ZEROS_MATTER:g})" * (options["zeros"] == "auto")
        yield (
            f"Genes{chosen} were instead tested on all cells with their zeros imputed by lasso regression on similar "
            f"cells ({kind} fits)."
        )
    yield _null(result, options["covariates"])
    if (unlike := result.comparisons.filter(["unlike_depths"]).any(axis=1)).any():
        where = "As" if unlike.all() else f"In the {counted(int(unlike.sum()), 'comparison')} where"
        yield (
            f"{where} the sides' depths differed in spread or skew, a gene also had to differ in its mean or shape, "
            "by tests that do not depend on depth."
        )
    if result.details.get("rough_depth"):
        yield (
            "Where the sides evidently differed in depth, a gene also had to differ in its mean, unless its evidence "
            "went beyond what that difference could give."
        )
        if options["zeros"] == "auto":
            yield "There, a quasi-Poisson test of the means of all cells gave the p-value if its own was smaller."
    yield (
        "Fold changes were ratios of summed counts over summed depths"
        f"{adjusted_for(options, ', pooled by the Mantel-Haenszel method over strata of ')}. A change of shape was "
        "a difference in the expected share of zeros once both sides were thinned to one mean."
    )


def _kept_or_dropped(zeros: str) -> str:
    return "Zeros were kept." if zeros == "keep" else "Zeros were dropped, unless one side had nothing else."


def _null(result: Recorded, covariates: Sequence[str] = ()) -> str:
    options = result.options
    strata = ["depth"] * (result.details.get("depth") in DEPTHS and options["match_depth"])
    strata += [repr(name) for name in (options["batch"], *covariates) if name]
    null = "permuting the cells' labels" + (f" within strata of {' and '.join(strata)}" if strata else "")
    if options["permutations"] is not None:
        return f"Each distance's p-value was (b + 1) / (K + 1) for b of K = {options['permutations']:,} draws, {null}."
    return (
        f"The null distribution was that of {null}. Its tail was found from its moments, by enumeration, by sampling "
        "or by a saddlepoint approximation."
    )


def _first_release_test(result: Recorded) -> Iterator[str]:
    options = result.options
    yield f"The difference between the two distributions was measured by the {DISTANCE.format(**options)}."
    if options["sample"] is not None:
        yield (
            "P-values came from moderated tests between samples of four scores of each sample's distribution (level, "
            f"spread, centre and detection), combined into one{adjusted_for(options, ', adjusted for ')}."
        )
        return
    zeros = result.details.get("zeros", options["zeros"])
    if zeros == "auto" or (zeros == "keep" and options.get("impute")):
        yield from _zeros(result, chosen=zeros == "auto", also=" or one side never detected the gene")
    else:
        yield _kept_or_dropped(zeros)
    yield _null(result)
    if zeros == "auto":
        yield f"To allow for the choice about zeros, each p-value was raised to p + min(p, {ZEROS_MATTER:g})."


def _depth(result: Recorded) -> Iterator[str]:
    options, details = result.options, result.details
    if not options["match_depth"]:
        total = "total" if options["depth"] is None else f"of {options['depth']!r}"
        scaled = f"Counts were scaled to the median {total}, and cells" if result.scale == "counts" else "Cells"
        yield f"{scaled} were not matched by depth."
        return
    if details.get("depth") not in DEPTHS:
        yield "The cells' depths could not be told from these genes, so cells were not matched by depth."
        if details.get("panel"):
            yield "A change that most genes shared was taken for a difference in depth, given at least 30 genes."
        return
    abundant = details.get("left_out_of_depth")
    part = "" if _from_first_release(result) else "the excess of "
    less = f", less {part}{counted(len(abundant), 'very abundant gene')} ({examples(abundant, 5)})" if abundant else ""
    recovered = result.scale != "counts" and details["depth"] in (DepthSource.TOTAL, DepthSource.NORMALIZATION)
    if recovered:
        yield "Counts were recovered from these values."
    depth = DEPTHS[details["depth"]].format(**options)
    if by_regression(result) and not _from_first_release(result):  # that test neither matches nor thins
        yield f"A cell's depth was {depth}{less}."
        return
    yield f"A cell's depth was {depth}{less}, and cells of like depth were compared."
    if details["depth"] == DepthSource.DETECTED_GENES and details.get("rough_depth"):
        yield "Where most genes were evidently higher on one side, its values were scaled down by their common ratio."
    kept = result.comparisons.filter(like="thinned_to")
    if count := (kept < 1).any(axis=1).sum():
        thinned = kept.melt()["value"].loc[lambda share: share < 1]
        where = "" if count == len(kept) else f" in {count:,} of {len(kept):,} comparisons"
        deeper = "deeper side's" if options["sample"] is None else "deeper samples'"
        composition = " and composition" * (details["depth"] == DepthSource.TOTAL)
        yield (
            f"To even out depth{composition}, the {deeper} counts were binomially thinned{where}, leaving "
            f"{span((100 * thinned).round())}% of a side's counts."
        )


def describe_published(result: Recorded) -> Iterator[str]:
    options = result.options
    values = "log2(1 + counts per million)" if result.scale == "counts" else "log2(1 + expression)"
    yield (
        "The test was SigEMD as published (Wang and Nabavi 2018): the Earth Mover's Distance between histograms of "
        f"{values} in bins of {options['bin_size']:g}, with no matching by depth."
    )
    yield from _zeros(result, chosen=True)
    yield f"P-values were the share of {options['permutations']:,} permutations that reached it, and may be 0."


def _zeros(result: Recorded, chosen: bool, also: str = "") -> Iterator[str]:
    kind = result.details.get("imputation")
    action = "kept" if kind is None else f"imputed by lasso regression on similar cells ({kind} fits)"
    if not chosen:
        yield f"Zeros were {action}."
        return
    covariates = result.options.get("covariates")
    adjusted = f", adjusted for {examples(covariates)}," if covariates else ""
    yield (
        f"A gene's zeros were {action} if a logistic model of detection{adjusted} found a difference between the "
        f"sides (Wald p < {ZEROS_MATTER:g}){also}, and were dropped otherwise."
    )
