"""A test of equal means that needs neither strata nor thinning, for values that cannot be thinned exactly.

A shallower cell's normalised value is noisier, but has the same mean. So this test can use every cell, even where
the sides have few of like depth.
"""

import numpy as np

from sigemd_dask.kernels.sigemd.fold_change import ADDED_CELL, ADDED_TO_EMPTY_SIDE, TINY, FoldChanges
from sigemd_dask.methods.common.tails import LOG_10, student_neg_log10_p


def compare_means(
    rates: FoldChanges,
    cells: np.ndarray,
    detected: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
    unseen_coarseness: np.ndarray | float,
) -> np.ndarray:
    """Natural logarithms of p-values. The sums over cells are sides by comparisons by genes.

    Each side's variance is in proportion to its mean, with a dispersion of its own. With few detecting cells the score
    test overstates a small side's rise, and the likelihood ratio its fall, so the lesser of the two counts.
    """
    means = np.exp2([rates.log2fc / 2, -rates.log2fc / 2])
    variations = (detected * squares / (totals**2).clip(TINY) - 1).clip(0)
    # The dispersion that counting gives a cell is about the size of its nonzero values. It is the other side's that
    # tells how large they are in a side's shallowest cells, which may all have missed the gene.
    of_counting = means * (1 + variations) * (cells - detected) / detected.clip(1)
    least = unseen_coarseness * np.where(detected > 0, of_counting, 0)[::-1] / cells
    variances = np.maximum(_variances_of_log_means(rates, cells, detected, variations), least / means)
    dispersions = variances * means
    score = (means[0] - means[1]) ** 2 / ((cells * means).sum(0) / cells.sum(0) * dispersions.sum(0))
    common_mean = (1 / variances).sum(0) / (1 / dispersions).sum(0)
    deviance = 2 * (np.log(means / common_mean) / variances).sum(0)
    return -LOG_10 * student_neg_log10_p(np.sqrt(np.minimum(score, deviance).clip(0)), rates.degrees)


def _variances_of_log_means(
    rates: FoldChanges, cells: np.ndarray, detected: np.ndarray, variations: np.ndarray
) -> np.ndarray:
    """A side's few nonzero values mostly seem less spread than they are, above all when their mean is low by chance.

    So the variance is at least (1 + c - f) / n, where n cells detect the gene, which are the share f of the side, and
    c is the squared coefficient of variation of the nonzero values, pooled within both sides.
    """
    variation = (detected * variations).sum(0) / (detected - 1).clip(0).sum(0).clip(1)
    # The chance that no cell detects a gene does not depend on how its values vary.
    least = np.where(
        detected > 0, (1 + variation - detected / cells) / (detected + ADDED_CELL), 1 / ADDED_TO_EMPTY_SIDE
    )
    lower_first = np.stack([rates.lower_error**2, rates.higher_variance]) * np.log(2) ** 2
    return np.maximum(np.where(rates.log2fc < 0, lower_first, lower_first[::-1]), least).clip(1e-12)
