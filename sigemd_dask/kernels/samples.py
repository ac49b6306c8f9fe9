"""From a gene's tally to a few scores for each sample, and from those to a weighted regression on the groups.

The Earth Mover's Distance is the largest difference in the mean of any score whose slope stays within 1. Where two
cumulative histograms never cross, that score is the expression u itself; where they cross once, at p, it is |u - p|;
where they cross twice it is u clipped to the two points. With the points taken from the pooled cells the scores
do not depend on the labels, and a sample's mean score is one number whose null is known.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_entry, lean_kernel
from sigemd_dask.kernels.lanes import BUNDLE, Lanes, aligned_zeros, bundles, convert, in_every_lane, where
from sigemd_dask.kernels.tally import Tally

LEVEL, SPREAD, CENTRE, DETECTION = range(4)
SCORES = 4
# The quartiles of a normal distribution, in deviations.
QUARTILE = 0.67
NO_VARIANCE = 1e-9

# A slot's part in a unit (a sample's cells on one side). `cells` is negative where a group is taken out of its pool.
SAMPLE_TERM = np.dtype(
    [
        ("slot", np.int32),
        ("cells", np.int32),
        ("unit", np.int32),
        ("side", np.int16),
        ("thinning", np.int16),  # -1 for none
        ("curve_weight", np.float32),  # of one cell in the difference of the sides' histograms
    ],
    align=True,
)
SAMPLE_STRATUM = np.dtype([("start", np.int32), ("stop", np.int32), ("cells", np.int32), ("binning", np.int32)])
# Sums over the cells of a centred score's powers, and of its squared expectation under thinning on each side.
MOMENTS = np.dtype([("second", np.float64), ("third", np.float64), ("fourth", np.float64), ("sides", np.float64, 2)])
_SECOND, _THIRD, _FOURTH, _SIDES = range(4)


class Scales(NamedTuple):
    """What a level stands for. A place is a level plus `first_place`, so that place 0 holds the zeros alone."""

    values: np.ndarray  # by place: the expression that is scored
    bins: np.ndarray  # binnings by places
    thinnings: np.ndarray  # thinnings by places by places
    first_place: int


class Scores(NamedTuple):
    sums: np.ndarray  # genes by scores by units
    moments: np.ndarray  # genes by scores, of MOMENTS
    total: np.ndarray  # by gene: the cells' summed expression
    distance: np.ndarray  # by gene, in bins
    shift: np.ndarray


class Regression(NamedTuple):
    """A generalised least-squares fit for each of several covariances, which are the last axis.

    A row's only neighbour in a covariance is its partner. The design's last column is the group.
    """

    partners: np.ndarray  # of each row; itself if it has none
    precisions: np.ndarray  # rows by (own, partner's) by covariances
    starts: np.ndarray  # of each row, into the design's nonzero `columns` and `values`
    columns: np.ndarray
    values: np.ndarray
    whiteners: np.ndarray  # columns by columns by covariances: the inverse of the Cholesky factor of X'PX


def score_samples(tally: Tally, terms: np.ndarray, strata: np.ndarray, n_units: int, scales: Scales) -> Scores:
    genes, places = BUNDLE * len(tally.starts), BUNDLE * len(scales.values)
    sums, moments = (
        np.zeros((len(tally.starts), n_units, SCORES * BUNDLE)),
        np.zeros((len(tally.starts), SCORES, 5 * BUNDLE)),
    )
    total, distance, shift = np.zeros((3, genes))
    n_bins = int(scales.bins[:, -1].max()) + 1
    scratch = (
        aligned_zeros((2, places)),
        aligned_zeros((len(scales.values), SCORES * BUNDLE)),
        aligned_zeros(BUNDLE * n_bins),
    )
    _score(*tally[:3], terms, strata, *scales, sums, moments, total, distance, shift, *scratch)
    sums = sums.reshape(-1, n_units, SCORES, BUNDLE).transpose(0, 3, 2, 1).reshape(genes, SCORES, n_units)
    moments = np.ascontiguousarray(np.moveaxis(moments.reshape(-1, SCORES, 5, BUNDLE), 3, 1)).view(MOMENTS)
    return Scores(np.ascontiguousarray(sums), moments.reshape(genes, SCORES), total, distance, shift)


def regress(rows: np.ndarray, regression: Regression) -> tuple[np.ndarray, np.ndarray]:
    """For each response (the last axis holds its rows) and covariance: the group's z, and the residuals' squares."""
    n_columns, _, n_covariances = regression.whiteners.shape
    responses = rows.reshape(-1, rows.shape[-1])
    z, squares = np.zeros((2, len(responses), n_covariances))
    _regress(responses, *regression, z, squares, np.empty((n_columns, n_covariances)))
    return z.reshape(*rows.shape[:-1], -1), squares.reshape(*rows.shape[:-1], -1).clip(0)


@lean_entry
def _score(
    entry_starts: np.ndarray,
    levels: np.ndarray,
    entry_cells: np.ndarray,
    terms: np.ndarray,
    strata: np.ndarray,
    values: np.ndarray,
    bins: np.ndarray,
    thinnings: np.ndarray,
    first_place: int,
    all_sums: np.ndarray,
    all_moments: np.ndarray,
    total: np.ndarray,
    distance: np.ndarray,
    shift: np.ndarray,
    by_place: np.ndarray,
    table_space: np.ndarray,
    bin_space: np.ndarray,
) -> None:
    pooled, difference, table, by_bin = (
        bundles(by_place)[0],
        bundles(by_place)[1],
        bundles(table_space),
        bundles(bin_space),
    )
    for bundle in range(len(entry_starts)):
        entries = entry_starts[bundle], levels, bundles(entry_cells)
        sums, moments, highest_bin = bundles(all_sums)[bundle], bundles(all_moments)[bundle], 0
        for index in range(len(strata)):
            stratum = strata[index]
            own = terms[stratum.start : stratum.stop]
            top = _pool(entries, own, thinnings, first_place, pooled, difference)
            if top:
                pooled[0], difference[0] = stratum.cells, 0
                for place in range(1, top + 1):
                    pooled[0] -= pooled[place]
                    by_bin[bins[stratum.binning, place]] += difference[place]
                    difference[place] = 0
                highest_bin = max(highest_bin, bins[stratum.binning, top])
                bundles(total)[bundle] += stratum.cells * _make_scores(
                    pooled[: top + 1], stratum.cells, values, table, moments
                )
                _add_scores(entries, own, thinnings, first_place, table, sums, moments)
                for place in range(top + 1):
                    pooled[place] = 0
        above = by_bin[0] = in_every_lane(0.0)
        for index in range(highest_bin, 0, -1):
            above += by_bin[index]
            by_bin[index] = 0
            bundles(distance)[bundle] += abs(above)
            bundles(shift)[bundle] += above


@lean_kernel
def _pool(
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    terms: np.ndarray,
    thinnings: np.ndarray,
    first_place: int,
    pooled: np.ndarray,
    difference: np.ndarray,
) -> int:
    """Add a stratum's nonzero cells, as thinning is expected to leave them. Returns the highest place."""
    starts, levels, entry_cells = entries
    top = 0
    for number in range(len(terms)):
        term = terms[number]
        for entry in range(starts[term.slot], starts[term.slot + 1]):
            place = levels[entry] + first_place
            cells = convert(entry_cells[entry, 0], np.float64) * np.sign(term.cells)
            top = max(top, place)
            if term.thinning < 0:
                pooled[place] += cells
                difference[place] += cells * term.curve_weight
            else:
                for lower in range(1, place + 1):
                    expected = cells * thinnings[term.thinning, place, lower]
                    pooled[lower] += expected
                    difference[lower] += expected * term.curve_weight
    return top


@lean_kernel
def _make_scores(pooled: np.ndarray, cells: int, values: np.ndarray, table: np.ndarray, moments: np.ndarray) -> Lanes:
    """Fill in each place's scores, centred on the stratum. Returns the stratum's mean expression.

    The first three are made uncorrelated, so that donors who differ in level do not seem to differ in shape.
    """
    mean = square = in_every_lane(0.0)
    for place in range(len(pooled)):
        mean += pooled[place] * (values[place] / cells)
        square += pooled[place] * (values[place] ** 2 / cells)
    reach = QUARTILE * math.sqrt(max(square - mean * mean, 0.0))
    # A rare gene's shape lies in its lowest counts.
    pivot, low, high = max(mean, values[1]), max(mean - reach, values[1]), max(mean + reach, values[2])
    for place in range(len(pooled)):
        table[place, LEVEL] = values[place]
        table[place, SPREAD] = abs(values[place] - pivot)
        table[place, CENTRE] = min(max(values[place], low), high)
        table[place, DETECTION] = place > 0

    for score in range(SCORES):
        total = in_every_lane(0.0)
        for place in range(len(pooled)):
            total += pooled[place] * table[place, score]
        for place in range(len(pooled)):
            table[place, score] -= total / cells
        for earlier in range(0 if score == DETECTION else score):
            shared = own = in_every_lane(0.0)
            for place in range(len(pooled)):
                shared += pooled[place] * table[place, earlier] * table[place, score]
                own += pooled[place] * table[place, earlier] * table[place, earlier]
            slope = where(own > 0, shared / own, 0.0)
            for place in range(len(pooled)):
                table[place, score] -= slope * table[place, earlier]
        second = third = fourth = in_every_lane(0.0)
        for place in range(len(pooled)):
            value = table[place, score]
            second += pooled[place] * value * value
            third += pooled[place] * value * value * value
            fourth += pooled[place] * value * value * value * value
        varies = second > NO_VARIANCE
        moments[score, _SECOND] += where(varies, second, 0.0)
        moments[score, _THIRD] += where(varies, third, 0.0)
        moments[score, _FOURTH] += where(varies, fourth, 0.0)
        for place in range(len(pooled)):
            table[place, score] = where(varies, table[place, score], 0.0)
    return mean


@lean_kernel
def _add_scores(
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    terms: np.ndarray,
    thinnings: np.ndarray,
    first_place: int,
    table: np.ndarray,
    sums: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add each cell's expected scores to its unit."""
    starts, levels, entry_cells = entries
    for number in range(len(terms)):
        term = terms[number]
        zeros, stop = in_every_lane(np.float64(term.cells)), starts[term.slot + 1]
        for entry in range(starts[term.slot], stop + 1):
            place, cells = 0, zeros
            if entry < stop:
                place = levels[entry] + first_place
                cells = convert(entry_cells[entry, 0], np.float64) * np.sign(term.cells)
                zeros -= cells
            for score in range(SCORES):
                value = table[place, score]
                if term.thinning >= 0 and place:
                    value = in_every_lane(0.0)
                    for lower in range(place + 1):
                        value += thinnings[term.thinning, place, lower] * table[lower, score]
                sums[term.unit, score] += cells * value
                moments[score, _SIDES + term.side] += cells * value * value


@kernel
def _regress(
    responses: np.ndarray,
    partners: np.ndarray,
    precisions: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    whiteners: np.ndarray,
    z: np.ndarray,
    squares: np.ndarray,
    products: np.ndarray,
) -> None:
    """With P a precision and W its whitener, z is the last element of W X'Py, and squares = y'Py - |W X'Py|^2."""
    n_columns, n_covariances = products.shape
    for number in range(len(responses)):
        y, whitened, left = responses[number], z[number], squares[number]
        for column in range(n_columns):
            for k in range(n_covariances):
                products[column, k] = 0
        for row in range(len(y)):
            own, other = y[row], y[partners[row]]
            for k in range(n_covariances):
                whitened[k] = precisions[row, 0, k] * own + precisions[row, 1, k] * other
                left[k] += whitened[k] * own
            for index in range(starts[row], starts[row + 1]):
                product, value = products[columns[index]], values[index]
                for k in range(n_covariances):
                    product[k] += value * whitened[k]
        for column in range(n_columns):
            for k in range(n_covariances):
                whitened[k] = 0
            for earlier in range(column + 1):
                for k in range(n_covariances):
                    whitened[k] += whiteners[column, earlier, k] * products[earlier, k]
            for k in range(n_covariances):
                left[k] -= whitened[k] * whitened[k]
