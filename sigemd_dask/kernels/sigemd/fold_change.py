"""The two sides' rates of a gene, pooled over batches as Mantel and Haenszel do, and their variances.

With x and D a side's sums of counts and depths in one batch, and 1 and 2 the sides:

    R_1 = sum x_1 D_2 / (D_1 + D_2)      R_2 = sum x_2 D_1 / (D_1 + D_2)      fold change = R_1 / R_2

The variance of log R is the weighted sum of the cells' squared residuals, over R^2.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.elementary import LOG_2, log
from sigemd_dask.kernels.runtime.compiling import bundle_entry, lean_entry, lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, bundles, in_every_lane, where
from sigemd_dask.kernels.sigemd.tally import Sums

# One side in one batch. Its sums are those of the row `added` less, unless that is -1, those of the row `taken_out`.
# `factor` is how many times deeper it is than it seems, `weight` is that of its counts in R, and `residual_weight` that
# of its squared residuals in the variance.
SIDE_IN_BATCH = np.dtype(
    [(name, np.int64) for name in ("added", "taken_out")]
    + [(name, float) for name in ("depth", "depth_squares", "factor", "weight", "residual_weight")]
)
# One side over its batches. `share` is its share of depth times factor, `weight` is its batches' mean, and `to_median`
# turns its total into a mean at the median depth.
WHOLE_SIDE = np.dtype([(name, float) for name in ("cells", "share", "weight", "to_median")])

SUMS = np.dtype([(name, float) for name in Sums._fields])

# A side gains up to this much of a detecting cell, as in Haldane's correction, so that the ratio is finite. A quarter
# leaves the median of a Poisson count nearly where it should be. A side with no count gains more, since no count is
# the likeliest outcome even where half a count is expected. No side gains more than the other side's R.
ADDED_CELL, ADDED_TO_EMPTY_SIDE = 0.25, 0.5
# The residuals of n cells miss the rare large values, which adds up to this over (n + 1)^2 to the variance. It is
# reached where the nonzero values deviate by as much as their mean, as read counts do.
UNSEEN_VARIANCE = 10.0
# In z^2. With a few read counts the score test overstates its evidence. Chosen on the intervals' benchmark.
DOUBT_OF_SCORE_TEST = 4.0
TINY = 1e-150


class FoldChanges(NamedTuple):
    """Each is comparisons by genes. Errors and variances are those of log2."""

    log2fc: np.ndarray
    error: np.ndarray
    degrees: np.ndarray  # of freedom, Welch's
    deviate: np.ndarray  # of the score test of equal rates
    lower_error: np.ndarray  # of the side with the lower rate
    higher_variance: np.ndarray  # of the other
    least_variance: np.ndarray  # with which the change lies no more errors from 0 than the score test supports
    mean: np.ndarray  # of both sides, at the median depth
    group_mean: np.ndarray
    reference_mean: np.ndarray


class _Found(NamedTuple):
    """One side's sums of a gene, over its batches."""

    detected: Lanes
    total: Lanes
    squares: Lanes
    counted: Lanes  # R


class _Noise(NamedTuple):
    """Of one side's log R."""

    variance: Lanes
    whole: Lanes  # with the further variance from large values that so few cells may not have shown
    doubt: Lanes  # the square of the whole, over its degrees of freedom


@lean_entry
def sum_by_subgroup(
    indptr: np.ndarray, cell_of_entry: np.ndarray, values: np.ndarray, cells: np.ndarray, sums: np.ndarray
) -> None:
    """Add each entry to `sums`, genes by subgroups of SUMS."""
    for gene in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[gene]), np.uint64(indptr[gene + 1])):
            cell, value = cells[np.uint64(cell_of_entry[entry])], np.float64(values[entry])
            if cell.slot >= 0:
                own = sums[gene, cell.owner]
                own.detected += 1
                own.total += value
                own.squares += value * value
                own.weighted += value * cell.depth


@bundle_entry
def compare_rates(
    sums: Sums, constant: np.ndarray, starts: np.ndarray, in_batch: np.ndarray, sides: np.ndarray, found: FoldChanges
) -> None:
    """Fill `found`, for whole bundles of genes. One that is flagged `constant` has no change, whatever the depths.

    `in_batch` is contrasts by sides, and `sides` is comparisons by sides. A comparison's contrasts begin at `starts`.
    """
    for comparison in range(len(sides)):
        batches, of_1, of_2 = (
            in_batch[starts[comparison] : starts[comparison + 1]],
            sides[comparison, 0],
            sides[comparison, 1],
        )
        for bundle in range(bundles(constant).shape[1]):
            place, one, two = (comparison, bundle), _add_up(sums, batches, 0, bundle), _add_up(sums, batches, 1, bundle)
            total = one.total + two.total
            mean_value = total / max(one.detected + two.detected, 1.0)
            spread = min(max((one.squares + two.squares) / max(mean_value * total, TINY) - 1, 0.0), 1.0)
            added_1, added_2 = _added(one, of_1, mean_value), _added(two, of_2, mean_value)
            r_1 = one.counted + min(added_1, two.counted + added_2) + TINY
            r_2 = two.counted + min(added_2, one.counted + added_1) + TINY

            varies, tail = bundles(constant)[place] == 0, UNSEEN_VARIANCE * spread * spread
            noise_1 = _noise(
                one, of_1, _residual_squares(sums, batches, 0, bundle, r_1, r_2) / (r_1 * r_1), tail, varies
            )
            noise_2 = _noise(
                two, of_2, _residual_squares(sums, batches, 1, bundle, r_2, r_1) / (r_2 * r_2), tail, varies
            )
            log_ratio, variance = log(r_1) - log(r_2), noise_1.whole + noise_2.whole
            log_ratio = where(varies & (abs(log_ratio) >= 1e-9 * LOG_2), log_ratio, 0.0)
            bundles(found.log2fc)[place], bundles(found.error)[place] = log_ratio / LOG_2, math.sqrt(variance) / LOG_2
            bundles(found.degrees)[place] = max(variance * variance / (noise_1.doubt + noise_2.doubt + TINY), 1.0)

            # In the score test each side keeps its own dispersion, at the rate of both.
            scale = where(varies, (r_1 - r_2) * (r_1 - r_2) / (of_1.share * r_1 + of_2.share * r_2), 0.0)
            bundles(found.deviate)[place] = math.sqrt(scale / (noise_1.variance * r_1 + noise_2.variance * r_2 + TINY))
            support = max(scale / (noise_1.whole * r_1 + noise_2.whole * r_2 + TINY) - DOUBT_OF_SCORE_TEST, 1e-9)
            bundles(found.least_variance)[place] = min(log_ratio * log_ratio / support, variance) / LOG_2**2

            # A side with no count has no unseen values of its own, since it borrows the other side's.
            own_1, own_2 = (
                where(one.total > 0, noise_1.whole, noise_1.variance),
                where(two.total > 0, noise_2.whole, noise_2.variance),
            )
            bundles(found.lower_error)[place] = math.sqrt(where(log_ratio < 0, own_1, own_2)) / LOG_2
            bundles(found.higher_variance)[place] = where(log_ratio < 0, noise_2.whole, noise_1.whole) / LOG_2**2
            mean_1, mean_2 = one.total * of_1.to_median, two.total * of_2.to_median
            bundles(found.group_mean)[place], bundles(found.reference_mean)[place] = mean_1, mean_2
            bundles(found.mean)[place] = of_1.share * mean_1 + of_2.share * mean_2


@lean_kernel
def _sum_of(by_row: np.ndarray, side: np.record, bundle: int) -> Lanes:
    added = bundles(by_row)[side.added, bundle]
    return added if side.taken_out < 0 else added - bundles(by_row)[side.taken_out, bundle]


@lean_kernel
def _total_of(sums: Sums, side: np.record, bundle: int) -> Lanes:
    """The rest's sum is a difference, which can leave a rounding error in place of 0."""
    return where(_sum_of(sums.detected, side, bundle) > 0, max(_sum_of(sums.total, side, bundle), 0.0), 0.0)


@lean_kernel
def _add_up(sums: Sums, batches: np.ndarray, side: int, bundle: int) -> _Found:
    detected = total = squares = counted = in_every_lane(0.0)
    for batch in range(len(batches)):
        own = batches[batch, side]
        detected, squares = detected + _sum_of(sums.detected, own, bundle), squares + _sum_of(sums.squares, own, bundle)
        total, counted = total + _total_of(sums, own, bundle), counted + own.weight * _total_of(sums, own, bundle)
    return _Found(detected, total, squares, counted)


@lean_kernel
def _added(found: _Found, side: np.record, mean_value: Lanes) -> Lanes:
    """What a side's R gains. A gene that all of its cells detect needs nothing."""
    value = where(found.detected > 0, ADDED_CELL * found.total / found.detected, ADDED_TO_EMPTY_SIDE * mean_value)
    return value * side.weight * (1 - found.detected / side.cells)


@lean_kernel
def _noise(found: _Found, side: np.record, of_residuals: Lanes, tail: Lanes, varies: Lanes) -> _Noise:
    undetected, detects = 1 - found.detected / side.cells, found.detected > 0
    # A few detecting cells say little about their own spread, but their number varies at least binomially.
    least = undetected / (found.detected + where(detects, ADDED_CELL, ADDED_TO_EMPTY_SIDE))
    variance = max(of_residuals, least)
    whole = variance + tail * undetected / ((found.detected + 1) * (found.detected + 1))
    # Where one cell holds nearly all counts, the variance beyond the least has one degree of freedom. A side's squares
    # over its squared total are about that cell's share, and 1 / n for n like cells.
    of_one_cell = where(detects, (variance - least) * found.squares / max(found.total * found.total, TINY), 0.0)
    doubt = max(whole * whole / max(side.cells - 1, 1.0), of_one_cell * of_one_cell)
    return _Noise(where(varies, variance, 0.0), where(varies, whole, 0.0), doubt)


@lean_kernel
def _residual_squares(sums: Sums, batches: np.ndarray, side: int, bundle: int, r_own: Lanes, r_other: Lanes) -> Lanes:
    """A cell's residual is x - rate d, at the rates that the common ratio gives to its batch."""
    squares = in_every_lane(0.0)
    for batch in range(len(batches)):
        own, other = batches[batch, side], batches[batch, 1 - side]
        relative, total = r_own * own.factor, _total_of(sums, own, bundle) + _total_of(sums, other, bundle)
        rate = total * relative / (relative * own.depth + r_other * other.factor * other.depth)
        explained = rate * (2 * _sum_of(sums.weighted, own, bundle) - rate * own.depth_squares)
        squares += own.residual_weight * max(_sum_of(sums.squares, own, bundle) - explained, 0.0)
    return squares
