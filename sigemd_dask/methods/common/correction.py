"""The correction for testing many genes."""

import numpy as np

from sigemd_dask.methods.common.tuning import LEAST_WEIGHT

CORRECTION_READS = ("pvalue", "shape_pvalue", "weight")


def corrected_columns(columns: dict[str, np.ndarray], tested: np.ndarray, weighted: bool) -> dict[str, np.ndarray]:
    """`padj` for each row of tests, and `shape_padj` and the scaled `weight` for a method that gives their inputs.

    Benjamini and Hochberg's procedure on p / w holds the false discovery rate for any weights w that have a mean
    of 1 and use no label (Genovese, Roeder and Wasserman 2006).
    """
    corrected: dict[str, np.ndarray] = {}
    weights: np.ndarray = np.ones(1)
    if "weight" in columns:
        weights = corrected["weight"] = scaled_weights(columns["weight"], tested) if weighted else np.ones(tested.shape)
    corrected["padj"] = benjamini_hochberg(columns["pvalue"] / weights, tested)
    if "shape_pvalue" in columns:
        corrected["shape_padj"] = benjamini_hochberg(columns["shape_pvalue"] / weights, tested)
    return corrected


def scaled_weights(power: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """In proportion to each gene's power, with a floor, and with a mean of 1 over each row's tested genes."""
    # Summed in order of size, so that the order of the genes leaves no trace in the last digits.
    total = np.sort(power * tested).sum(1, keepdims=True)
    relative = np.divide(power * tested.sum(1, keepdims=True), total, out=np.ones(power.shape), where=total > 0)
    return np.where(tested, LEAST_WEIGHT + (1 - LEAST_WEIGHT) * relative, LEAST_WEIGHT)


def benjamini_hochberg(pvalues: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """Adjust each row's tested p-values: the k-th smallest of n becomes the least p_j n / j over j >= k.

    The others become 1 and do not count. scipy's and statsmodels' both import scipy.stats, which adds 0.8 s to every
    command, and scipy's takes several times as long.
    """
    adjusted = np.ones(pvalues.shape)
    for own, is_tested, row in zip(pvalues, tested, adjusted, strict=True):
        # All but the smallest become 1, and need no sorting: p_j n / j is below 1 only if p_j is below j / n.
        n, places = np.count_nonzero(is_tested), np.flatnonzero(is_tested & (own < 1))
        while len(places) and len(fewer := places[own[places] * n < len(places)]) < 0.9 * len(places):
            places = fewer
        places = places[np.argsort(own[places])[::-1]]
        row[places] = np.minimum.accumulate(own[places] * (n / np.arange(len(places), 0, -1))).clip(max=1)
    return adjusted
