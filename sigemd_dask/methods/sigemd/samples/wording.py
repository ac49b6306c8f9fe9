"""How the test between samples describes itself. Change this with the test: users publish these sentences."""

from collections.abc import Iterator

from sigemd_dask.design.terms import Kind
from sigemd_dask.methods.common.wording import Recorded, adjusted_for, counted

TESTS = {
    Kind.LEVELS: "each label's difference from the reference was tested",
    Kind.COEFFICIENT: "each coefficient of {term!r} was tested",
    Kind.JOINT: "the coefficients of {term!r} were tested together",
}
# The floor of the saved results that do not record theirs.
UNRECORDED_LEAST_COUNT = 3


def by_regression(result: Recorded) -> bool:
    """Whether the default method used this test, and not that of cells."""
    return result.options["sample"] is not None or result.options.get("design") is not None


def describe_samples(result: Recorded) -> Iterator[str]:
    """Follows the sentences that say which samples took part, and what a cell's depth was."""
    options = result.options
    kind = None if options.get("design") is None else Kind(result.details["term"]["kind"])
    unit = "sample" if options["sample"] is not None else "set"
    if options["sample"] is None:
        yield "Cells with like values of the design's columns were dealt to small sets, whose spread stood for theirs."
    sized = result.details["size_factors"]
    yield (
        f"In each {unit}, every gene was scored for its mean (the logarithm of its pseudobulk sum"
        f"{', with a size factor that takes most genes to be unchanged' * sized}) and for its shape (the excess of "
        "zeros at a common mean)."
    )
    model = "the group" if kind is None else "the formula's terms"
    tested = "" if kind is None else f", and {TESTS[kind].format(term=options['groupby'])}"
    yield (
        f"Each score was regressed on {model} by weighted least squares{adjusted_for(options, ', adjusted for ')}, "
        f"with the variance between {unit}s moderated by empirical Bayes over the genes{tested}."
    )
    if result.details.get("rough_depth"):
        yield f"The shape was adjusted for the {unit}s' depths where these followed what was tested."
    if options["sample"] is not None and kind in (None, Kind.LEVELS):
        yield from _pairing(result)
    elif options["sample"] is not None:
        yield "What differed among a sample's cells was compared within samples, and all else between them."
    if kind is not None and len(result.details["term"]["variables"]) > 1:
        least = result.details.get("least_count_in_interaction", UNRECORDED_LEAST_COUNT)
        yield (
            "An interaction was a difference between fold changes above a floor: expression too low to give "
            f"{least:g} counts in all the cells of an average group was raised to that level. So a change below it "
            "counted as no response, and equal fold changes from a nearly silent level could be called."
        )
    effect = "the fold change and 95% interval"
    if kind is Kind.JOINT:
        effect = "the fold change between the two points that differed most surely, with Scheffe's 95% interval"
    combined = "A weighted Simes combination of the two tests gave the gene's p-value, and the"
    yield f"{'The' if options.get('min_log2fc') else combined} regression of the mean gave {effect}."


def _pairing(result: Recorded) -> Iterator[str]:
    comparisons = result.comparisons
    paired = comparisons["samples_paired"] > 1
    mixed = paired & (comparisons[["samples_group", "samples_reference"]].max(axis=1) > comparisons["samples_paired"])
    if paired.any():
        where = "" if paired.all() else f" in {paired.sum():,} of {counted(len(paired), 'comparison')}"
        others = ", and unpaired samples entered by a second regression between samples where it could be fitted"
        yield f"Paired samples were compared within themselves{where}{others * bool(mixed.any())}."
