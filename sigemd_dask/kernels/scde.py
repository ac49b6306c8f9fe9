"""SCDE's posteriors on a grid of magnitudes: of each side's expression, and of the ratio between the sides."""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_kernel
from sigemd_dask.kernels.elementary import exp, log1p

BACKGROUND = 0.1  # the mean count of a gene that dropped out
# Posteriors are held above this, so that their products never become subnormal and slow.
LEAST_LOG_POSTERIOR = -330.0


class CellTables(NamedTuple):
    """Each cell's error model on the grid, cells by grid points but for `size`."""

    size: np.ndarray
    mean: np.ndarray
    log_amplified: np.ndarray
    log_dropout: np.ndarray
    log_amplified_zero: np.ndarray  # log P(amplified, and a count of 0)
    log_ratio: np.ndarray  # log(mean / (mean + size))
    log_zero: np.ndarray  # log P(a count of 0)


def side_posteriors(
    indptr: np.ndarray,
    cells: np.ndarray,
    counts: np.ndarray,
    tables: CellTables,
    draws: np.ndarray,
    all_zero: np.ndarray,
) -> np.ndarray:
    """For each gene, the mean over the bootstrap samples of the normalised product of their cells' likelihoods.

    `draws` is how often each sample holds each cell, and `all_zero` is draws @ tables.log_zero, the log likelihood
    of a gene without counts. Only a gene's nonzero cells add to it.
    """
    posteriors = np.zeros((len(indptr) - 1, all_zero.shape[1]))
    scratch = np.empty((np.diff(indptr).max(initial=0) + 1, all_zero.shape[1]))
    _add_posteriors(
        indptr.astype(np.int64), cells.astype(np.int64), counts, tables, draws, all_zero, scratch, posteriors
    )
    return posteriors / len(draws)


@kernel
def _add_posteriors(
    indptr: np.ndarray,
    cells: np.ndarray,
    counts: np.ndarray,
    tables: CellTables,
    draws: np.ndarray,
    all_zero: np.ndarray,
    scratch: np.ndarray,
    posteriors: np.ndarray,
) -> None:
    joint = scratch[-1]
    for gene in range(len(posteriors)):
        first, detected = indptr[gene], indptr[gene + 1] - indptr[gene]
        for entry in range(detected):
            _log_likelihood_gain(counts[first + entry], cells[first + entry], tables, scratch[entry])
        for sample in range(len(draws)):
            for point in range(len(joint)):
                joint[point] = all_zero[sample, point]
            for entry in range(detected):
                times = draws[sample, cells[first + entry]]
                if times:
                    _add_multiple(joint, times, scratch[entry])
            _add_multiple(posteriors[gene], 1 / _exponentiate(joint), joint)


@lean_kernel
def _log_likelihood_gain(count: float, cell: int, tables: CellTables, gain: np.ndarray) -> None:
    """log P(count) - log P(0) at each grid point, but for a constant."""
    size = tables.size[cell]
    ways = math.lgamma(count + size) - math.lgamma(size)
    for point in range(len(gain)):
        gain[point] = ways + tables.log_amplified_zero[cell, point] + count * tables.log_ratio[cell, point]
    # The last point below the count stands for the count itself, so that a peak between two points is not missed.
    nearest = -1
    for point in range(len(gain)):
        nearest += tables.mean[cell, point] < count
    at_count = -size * math.log1p(count / size) - count * math.log1p(size / count)
    gain[nearest] = ways + tables.log_amplified[cell, nearest] + at_count
    background = count * math.log(BACKGROUND) - BACKGROUND
    for point in range(len(gain)):
        amplified, dropped = gain[point], tables.log_dropout[cell, point] + background
        gain[point] = max(amplified, dropped) + log1p(exp(-min(abs(amplified - dropped), 40.0)))
        gain[point] -= tables.log_zero[cell, point]


@lean_kernel
def _add_multiple(total: np.ndarray, factor: float, values: np.ndarray) -> None:
    for point in range(len(total)):
        total[point] += factor * values[point]


@lean_kernel
def _exponentiate(logs: np.ndarray) -> float:
    """Replace logs by their exponentials relative to the largest, and return the sum."""
    largest, total = -math.inf, 0.0
    for point in range(len(logs)):
        largest = max(largest, logs[point])
    for point in range(len(logs)):
        logs[point] = exp(max(logs[point] - largest, LEAST_LOG_POSTERIOR))
        total += logs[point]
    return total


@kernel
def add_ratio_posteriors(group: np.ndarray, reversed_reference: np.ndarray, ratios: np.ndarray) -> None:
    """Each gene's convolution: entry k of n + n - 1 is the mass at which the group is k - n + 1 steps higher."""
    for gene in range(len(group)):
        for point in range(group.shape[1]):
            _add_multiple(ratios[gene, point : point + group.shape[1]], group[gene, point], reversed_reference[gene])
