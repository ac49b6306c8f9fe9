"""Shrink estimates towards 0, under a prior that is learnt from all of them (after Stephens 2017).

An estimate x is its true value plus normal noise of deviation s. The true values follow a mixture of normal
distributions around 0, with the fixed deviations t_k and the weights w_k that fit the estimates best. So

    L_k = exp(-x^2 / (2 v_k)) / sqrt(v_k), with v_k = s^2 + t_k^2
    posterior mean = x * sum(w_k L_k t_k^2 / v_k) / sum(w_k L_k)

The estimates are counted on a grid of s and |x| / s. That makes the fit cheap, and leaves no trace of their order.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.compiling import lean_entry
from sigemd_dask.kernels.runtime.lanes import BUNDLE, aligned_zeros, bundles, in_every_lane, lane_of

PRIOR_DEVIATIONS = 2.0 ** np.arange(-7, 4)
ROUNDS_OF_FITTING = 64
# The grid's rows are steps of log2 s. Its columns are steps of z / (z + MIDDLE_DEVIATE), for z = |x| / s.
LOWEST_LOG_ERROR, ROWS_PER_DOUBLING, ROWS = -10, 2, 29
MIDDLE_DEVIATE, COLUMNS = 4.0, 64
POINTS, PARTS = ROWS * COLUMNS, len(PRIOR_DEVIATIONS)  # The points fill whole vectors.


def shrink(estimates: np.ndarray, errors: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The posterior means of log2 fold changes. Each row has its own prior, which its `counted` entries decide."""
    sizes, errors = np.abs(estimates), errors.clip(2.0**LOWEST_LOG_ERROR)
    # fmin also keeps a NaN on the grid.
    rows = np.fmin((np.log2(errors) - LOWEST_LOG_ERROR) * ROWS_PER_DOUBLING, ROWS - 1.001)
    columns = np.fmin(sizes / (sizes + MIDDLE_DEVIATE * errors) * COLUMNS, COLUMNS - 1.001)
    shares = np.empty(rows.shape)
    _shares_kept(rows, columns, counted, *_grid(), _Room.empty(), shares)
    return estimates * shares


class _Room(NamedTuple):
    """The kernel's working arrays."""

    counts: np.ndarray  # by point of the grid, and then by occupied point
    likelihoods: np.ndarray  # parts of the prior by occupied points
    factors: np.ndarray  # by occupied point
    weights: np.ndarray  # by part
    on_grid: np.ndarray  # by point

    @classmethod
    def empty(cls) -> "_Room":
        counts, factors, on_grid = aligned_zeros((3, POINTS))
        return cls(counts, aligned_zeros((PARTS, POINTS)), factors, np.empty(PARTS), on_grid)


@cache
def _grid() -> tuple[np.ndarray, np.ndarray]:
    """L_k and L_k t_k^2 / v_k, each as k by the grid's points."""
    row, column = np.indices((ROWS, COLUMNS)).reshape(2, -1, 1)
    errors = 2.0 ** (LOWEST_LOG_ERROR + row / ROWS_PER_DOUBLING)
    sizes, variances = errors * MIDDLE_DEVIATE * column / (COLUMNS - column), errors**2 + PRIOR_DEVIATIONS**2
    logs = -(sizes**2 / variances + np.log(variances)) / 2
    likelihoods = np.exp((logs - logs.max(1, keepdims=True)).clip(-200))
    return likelihoods.T.copy(), (likelihoods * PRIOR_DEVIATIONS**2 / variances).T.copy()


@lean_entry
def _shares_kept(
    rows: np.ndarray,
    columns: np.ndarray,
    counted: np.ndarray,
    likelihoods: np.ndarray,
    kept_by_part: np.ndarray,
    room: _Room,
    shares: np.ndarray,
) -> None:
    """Fill `shares` with the posterior mean over x, for estimates at these places between the grid's points."""
    counts, occupied, weights, on_grid = room.counts, room.likelihoods, room.weights, room.on_grid
    count_lanes, occupied_lanes, factors = bundles(counts), bundles(occupied), bundles(room.factors)
    likelihood_lanes, kept_lanes, grid_lanes = bundles(likelihoods), bundles(kept_by_part), bundles(on_grid)
    for comparison in range(len(rows)):
        for point in range(POINTS):
            counts[point] = 0
        for gene in range(rows.shape[1]):
            point = int(rows[comparison, gene] + 0.5) * COLUMNS + int(columns[comparison, gene] + 0.5)
            counts[point] += counted[comparison, gene]
        # The occupied points move to the front. Those behind them keep a count of 0.
        n_occupied = 0
        for point in range(POINTS):
            count, counts[point] = counts[point], 0
            if count > 0:
                counts[n_occupied] = count
                for part in range(PARTS):
                    occupied[part, n_occupied] = likelihoods[part, point]
                n_occupied += 1
        n_vectors = (n_occupied + BUNDLE - 1) // BUNDLE

        # Expectation maximisation. One more estimate, spread over the parts, keeps each of them possible.
        for part in range(PARTS):
            weights[part] = 1
        for _ in range(ROUNDS_OF_FITTING):
            for vector in range(n_vectors):
                total = in_every_lane(1e-300)
                for part in range(PARTS):
                    total += weights[part] * occupied_lanes[part, vector]
                factors[vector] = count_lanes[vector] / total
            for part in range(PARTS):
                found, in_all_lanes = in_every_lane(0.0), 0.0
                for vector in range(n_vectors):
                    found += factors[vector] * occupied_lanes[part, vector]
                for lane in range(BUNDLE):
                    in_all_lanes += lane_of(found, lane)
                weights[part] = weights[part] * in_all_lanes + 1 / PARTS

        for vector in range(POINTS // BUNDLE):
            total = kept = in_every_lane(0.0)
            for part in range(PARTS):
                total += weights[part] * likelihood_lanes[part, vector]
                kept += weights[part] * kept_lanes[part, vector]
            grid_lanes[vector] = kept / total
        for gene in range(rows.shape[1]):
            row, column = int(rows[comparison, gene]), int(columns[comparison, gene])
            down, along = rows[comparison, gene] - row, columns[comparison, gene] - column
            point = row * COLUMNS + column
            above = (1 - along) * on_grid[point] + along * on_grid[point + 1]
            below = (1 - along) * on_grid[point + COLUMNS] + along * on_grid[point + COLUMNS + 1]
            shares[comparison, gene] = (1 - down) * above + down * below
