"""Three scores for each gene and unit: its mean, the shape of its distribution, and how many of its cells detect it.

Each comes with its noise, the variance that sampling cells and counts would give it if all donors were alike.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from sigemd_dask.kernels.samples.sums import set_totals
from sigemd_dask.kernels.samples.zeros import TINY, ThinnedUnits, score_zeros
from sigemd_dask.methods.sigemd.samples.constants import COUNTS_FOR_DONOR, FEWEST_COUNT_PAIRS
from sigemd_dask.methods.sigemd.samples.sums import Libraries, UnitSums

# A set of units with no count is fitted as having this many, so that it has a logarithm and next to no weight.
TRACE_OF_A_COUNT = 0.01
MARGIN_ROUNDS = 3


class Score(NamedTuple):
    values: np.ndarray  # genes by units
    noise: np.ndarray
    test_noise: np.ndarray  # the same, but nearer to what it would be with no change: for the variance of an effect
    dispersion: np.ndarray  # genes by 1, as in Pseudobulk
    testable: np.ndarray  # by gene

    def of_genes(self, flags: np.ndarray) -> "Score":
        return self if flags.all() else Score(*(values[flags] for values in self))


class Pseudobulk(NamedTuple):
    """Genes by units."""

    counts: np.ndarray
    expected: np.ndarray  # if the gene's rate differed between batches only
    cell_variance: np.ndarray  # what the differences among a unit's cells add to the variance of its log count
    dispersion: np.ndarray  # genes by 1: the squared coefficient of variation of the rate among a unit's cells


def pseudobulk(sums: UnitSums, libraries: Libraries, size_factors: np.ndarray) -> Pseudobulk:
    totals, batch_totals, depth = sums.totals, sums.batch_totals, libraries.depth
    total, squares = totals.sum(1, keepdims=True), sums.squares.sum(1, keepdims=True)
    if libraries.are_counts:
        # For rates with the squared coefficient of variation v, sum x (x - 1) / d estimates (1 + v) X (X - 1) / D.
        if_poisson = (totals * (totals - 1) / depth).sum(1, keepdims=True)
        dispersion = (squares / np.maximum(if_poisson, TINY) - 1).clip(0)
    else:
        # Divided by their variance over their mean, values vary as much as Poisson counts do.
        within = squares - (totals**2 / libraries.cells).sum(1, keepdims=True)
        one_count = np.maximum(within, 1e-6 * squares + TINY**2) / np.maximum(total, TINY)
        totals, batch_totals, total = totals / one_count, batch_totals / one_count, total / one_count
        dispersion = np.zeros(total.shape)
    cell_variance = np.log1p(dispersion * libraries.depth_spread / libraries.cells)

    sizes = libraries.depth_by_batch * size_factors[:, None]
    rate = np.maximum(total, TINY) / sizes.sum()
    # One more count at the overall rate, so that no batch expects nothing.
    batch_rates = (batch_totals + 1) / (sizes.sum(0) + 1 / rate)
    return Pseudobulk(totals, np.matmul(batch_rates[:, None], sizes.T)[:, 0], cell_variance, dispersion)


def _poisson_log_moments(means: np.ndarray) -> np.ndarray:
    """For Poisson counts X, the mean of log((X + 1/2) / (mean + 1/2)), plus i times the slope of that of
    log(X + 1/2) in log(mean). As one complex table, the two take one lookup."""
    counts = np.arange(4 * means.max())[:, None]
    chances, logs = np.exp(counts * np.log(means) - means - gammaln(counts + 1)), np.log(counts + 0.5)
    return (chances * logs).sum(0) - np.log(means + 0.5) + 1j * (chances * (counts - means) * logs).sum(0)


_MEANS = np.geomspace(1e-3, 300, 64)
_MOMENTS = _poisson_log_moments(_MEANS)


def mean_score(bulk: Pseudobulk, libraries: Libraries, testable: np.ndarray) -> Score:
    """The natural logarithm of a unit's count over the expected one.

    The logarithm of a small count is biased, by more in a small or shallow unit. So the score is the log of a fitted
    ratio, plus the unit's departure from that fit in log(count + 1/2), less the bias and over the slope that Poisson
    counts would have. For counts above a few this is the plain logarithm, whatever the fit.
    """
    counts, expected, cell_variance, dispersion = bulk
    n_sides, total = libraries.sides.max() + 1, counts.sum(1, keepdims=True)
    least = np.minimum(libraries.least_count * n_sides, total) / expected.sum(1, keepdims=True)
    of_side, if_no_effect = (np.maximum(ratios, least) for ratios in _side_ratios(bulk, libraries))
    is_measured = libraries.side_totals(counts) > least * libraries.side_totals(expected)
    ratio = of_side * _donor_ratios(counts, expected * of_side, libraries)
    fitted = np.maximum(expected * ratio, _MEANS[0])
    moments = np.interp(np.log(fitted), np.log(_MEANS), _MOMENTS)
    departure = (np.log((counts + 0.5) / (fitted + 0.5)) - moments.real) / moments.imag
    # Cells that vary lower the logarithm of their sum by half of its variance.
    correction = cell_variance / 2 * expected / (expected + 1)
    values = np.log(ratio) + departure * is_measured + correction

    noise = 1 / (expected * ratio)
    # With the noise taken a third of the way back to no change, Wald's statistic is close to the likelihood ratio.
    test_noise = noise * np.cbrt(of_side / if_no_effect)
    return Score(values, noise + cell_variance, test_noise + cell_variance, dispersion, testable)


def _side_ratios(bulk: Pseudobulk, libraries: Libraries) -> tuple[np.ndarray, np.ndarray]:
    """The counts over the expected ones, of each unit's side, and as they would be with no effect."""
    side_counts, side_expected = libraries.side_totals(bulk.counts), libraries.side_totals(bulk.expected)
    # One unit may not decide a side's ratio, so it is at most twice that of the geometric means.
    side_units = np.bincount(libraries.sides)[libraries.sides]
    typical, typical_expected = (np.expm1(libraries.side_totals(np.log1p(own)) / side_units) for own in bulk[:2])
    side_counts = np.minimum(side_counts, 2 * side_expected * typical / typical_expected)
    if_no_effect = _fit_margins(side_counts / side_units, bulk.expected, libraries.margins)
    # A side with no count is read as having half of one, or what it would have with no effect if that is less.
    return np.maximum(side_counts, np.minimum(0.5, side_expected * if_no_effect)) / side_expected, if_no_effect


def _fit_margins(counts: np.ndarray, expected: np.ndarray, margins: list[np.ndarray]) -> np.ndarray:
    """Iterative proportional fitting: the factors on `expected` that give each margin's sets their counts.

    They stay a product over the margins, however small, so that `least_count` is the only floor.
    """
    ratios = np.maximum(counts.sum(1, keepdims=True) / expected.sum(1, keepdims=True), TINY)
    for sets in [sets for sets in margins if sets.any()] * MARGIN_ROUNDS:
        ratios = ratios * set_totals(counts, sets).clip(TRACE_OF_A_COUNT) / set_totals(expected * ratios, sets)
    return ratios


def _donor_ratios(counts: np.ndarray, fitted: np.ndarray, libraries: Libraries) -> np.ndarray | float:
    """For the units of a donor who has several: that donor's counts over the fitted ones, shrunk towards 1."""
    if not libraries.same_donor.nnz:
        return 1.0
    found, expected = (np.ascontiguousarray(own @ libraries.same_donor) for own in (counts, fitted))
    return (found + COUNTS_FOR_DONOR) / (expected + COUNTS_FOR_DONOR)


_PRODUCTS = np.geomspace(1e-4, 1e6, 200)


def shape_score(sums: UnitSums, libraries: Libraries) -> Score:
    """A unit's excess of zeros once it is thinned to the common mean, as the variance in log rate that would cause it.

    Thinning undoes any factor on the rate, so neither depth nor a change of the mean alone moves this score. The gene's
    negative binomial curve, P(0) = (1 + k m)^(-1 / k) for the mean m, gives the noise, and serves the units that lie
    below the common mean.
    """
    cells, common = libraries.cells, np.maximum(sums.common_mean, TINY)
    zeros = 1 - sums.detected_at_mean / cells
    if libraries.are_counts:
        side_rate = libraries.side_totals(sums.totals) / libraries.side_totals(libraries.depth)
        unthinned = np.maximum(side_rate * libraries.depth / cells, TINY)
        mean, expected = np.minimum(sums.totals / cells, common), np.minimum(unthinned, common)
        kept = expected / unthinned
    else:
        mean, expected, kept = common * (sums.totals > 0), common * np.ones(len(cells)), np.zeros(zeros.shape)

    # The pooled cells give k, since m / -log P(0) = k m / log(1 + k m).
    pooled_mean, pooled_zeros = ((values * cells).sum(1, keepdims=True) / cells.sum() for values in (mean, zeros))
    excess = pooled_mean / -np.log(pooled_zeros.clip(TINY, 1 - TINY))
    k = np.interp(excess, _PRODUCTS / np.log1p(_PRODUCTS), _PRODUCTS) / np.maximum(pooled_mean, TINY)

    count_pairs = libraries.side_totals(cells * expected**2).min(1) * (1 + k[:, 0]) / 2
    testable = sums.varies & (count_pairs >= FEWEST_COUNT_PAIRS)
    score = Score(np.zeros(zeros.shape), noise := np.ones(zeros.shape), noise, k, testable)
    units = ThinnedUnits(zeros=zeros, mean=mean, expected=expected, kept=kept)
    score_zeros(units, cells.astype(np.float64), k[:, 0], testable, score.values, score.noise)
    return score


def detection_score(sums: UnitSums, bulk: Pseudobulk, libraries: Libraries) -> Score:
    """The share of a unit's cells that detect the gene at the common depth, over that of all units."""
    detected, cells = sums.detected_at_depth, libraries.cells
    overall = (detected.sum(1, keepdims=True) + 0.5) / (cells.sum() + 1)
    # As for the mean, this point between the null and the fit brings the statistic close to the likelihood ratio.
    share = (libraries.side_totals(detected) / libraries.side_totals(cells) + 2 * overall) / 3
    noise = share * (1 - share) / (cells * overall**2)
    return Score(detected / (cells * overall), noise, noise, bulk.dispersion, sums.varies)
