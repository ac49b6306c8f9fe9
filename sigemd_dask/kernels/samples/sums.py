"""What the test between samples adds up: histograms of a gene's nonzero cells, and sums over those histograms.

The histograms of several genes lie side by side. Gene g has the columns starts[g] to starts[g + 1], one for each level
(a count, or a bin of expression) up to its highest.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.compiling import kernel, lean_entry, prefetch

# `piece` is -1 for a cell that is left out. `factor` is the median depth over the cell's.
SAMPLED_CELL = np.dtype([("piece", np.int32), ("factor", np.float64)], align=True)
# A cell's record is fetched this many entries ahead.
LOOKAHEAD = 32


class LevelEntries(NamedTuple):
    """The nonzero values of some genes."""

    indptr: np.ndarray
    cells: np.ndarray
    levels: np.ndarray
    amounts: np.ndarray  # counts, or linear values


class PieceSums(NamedTuple):
    """A piece is the cells of one sample in one population and batch. x is a cell's amount, and d its depth."""

    starts: np.ndarray
    histograms: np.ndarray  # pieces by columns
    totals: np.ndarray  # genes by pieces: the sum of x
    squares: np.ndarray  # genes by pieces: the sum of x (x - 1) / d for counts, and otherwise of x^2


class Thinning(NamedTuple):
    """From the levels of samples of several depths to bins of expression at one depth."""

    chances: np.ndarray  # thinnings by levels by levels: the probability that the first level becomes the second
    chosen: np.ndarray  # the thinning of each row of histograms, or -1 for none
    bins: np.ndarray  # of each level


@kernel
def highest_levels(entries: LevelEntries) -> np.ndarray:
    highest = np.empty(len(entries.indptr) - 1, np.int64)
    for gene in range(len(highest)):
        own, top = entries.levels[entries.indptr[gene] : entries.indptr[gene + 1]], np.uint16(0)
        for entry in range(len(own)):
            top = max(top, own[entry])
        highest[gene] = top
    return highest


@kernel
def add_cells(entries: LevelEntries, cells: np.ndarray, are_counts: bool, sums: PieceSums) -> None:
    """Add every entry to `sums`, which start at zero."""
    indptr, cell_of_entry, levels, amounts = entries
    one, last = 1.0 if are_counts else 0.0, len(cell_of_entry) - 1
    for gene in range(len(indptr) - 1):
        histograms, start = sums.histograms, sums.starts[gene]
        totals, squares = sums.totals[gene], sums.squares[gene]
        for entry in range(np.uint64(indptr[gene]), np.uint64(indptr[gene + 1])):
            prefetch(cells, cell_of_entry[np.uint64(min(int(np.int64(entry)) + LOOKAHEAD, last))])
            cell, amount = cells[np.uint64(cell_of_entry[entry])], np.float64(amounts[entry])
            piece, normalized = cell.piece, amount * cell.factor
            if piece >= 0:
                histograms[np.uint32(piece), np.uint64(start + levels[entry])] += np.float32(1)
                totals[np.uint32(piece)] += amount
                squares[np.uint32(piece)] += normalized * (amount - one)


@kernel
def detecting_cells(
    histograms: np.ndarray, starts: np.ndarray, amounts: np.ndarray, log_miss: np.ndarray
) -> np.ndarray:
    """Genes by rows: the cells expected to stay nonzero, if each count is lost with probability exp(log_miss).

    That is the sum over cells of 1 - exp(x log_miss). `amounts` holds the x of each level.
    """
    detecting = np.empty(log_miss.shape)
    for row in range(len(histograms)):
        for gene in range(len(starts) - 1):
            own, total = histograms[row, starts[gene] : starts[gene + 1]], 0.0
            miss, miss_one = 1.0, math.exp(log_miss[gene, row])
            for level in range(len(own)):
                if amounts[level] == level:  # as for all low counts, which then need no exponential
                    total += own[level] * (1 - miss)
                elif own[level]:
                    total += own[level] * (1 - math.exp(amounts[level] * log_miss[gene, row]))
                miss *= miss_one
            detecting[gene, row] = total
    return detecting


def set_totals(values: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Replace each unit's value (the last axis) by the sum over its set. The sets are numbered from 0."""
    rows = np.array(values, np.float64, order="C", ndmin=2)
    _set_totals(rows, sets, np.empty(len(sets)))
    return rows.reshape(values.shape)


@lean_entry
def _set_totals(rows: np.ndarray, sets: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(rows)):
        for unit in range(len(sets)):
            totals[unit] = 0
        total = 0.0  # While the set stays the same, no addition waits for the memory that the last one wrote.
        for unit in range(len(sets)):
            if unit and sets[unit] != sets[unit - 1]:
                total = totals[np.uint64(sets[unit])]
            total += rows[row, unit]
            totals[np.uint64(sets[unit])] = total
        for unit in range(len(sets)):
            rows[row, unit] = totals[np.uint64(sets[unit])]


def earth_movers(differences: np.ndarray, starts: np.ndarray, thinning: Thinning) -> np.ndarray:
    """The distance and the shift of each gene, in bins. The rows of `differences`, once thinned, add up to the
    difference of two histograms. With T(b) its sum from bin b upwards, they are the sums of |T| and of T over b > 0."""
    found = np.zeros((2, len(starts) - 1))
    by_level, by_bin = np.zeros(len(thinning.bins)), np.zeros(thinning.bins.max() + 1)
    _move_earth(differences, starts, thinning, by_level, by_bin, found)
    return found


@lean_entry
def _move_earth(
    differences: np.ndarray,
    starts: np.ndarray,
    thinning: Thinning,
    by_level: np.ndarray,
    by_bin: np.ndarray,
    found: np.ndarray,
) -> None:
    for gene in range(len(starts) - 1):
        width = starts[gene + 1] - starts[gene]
        for row in range(len(differences)):
            for level in range(width):
                share = differences[row, starts[gene] + level]
                if thinning.chosen[row] < 0:
                    by_level[level] += share
                elif share:
                    chances = thinning.chances[thinning.chosen[row], level]
                    for lower in range(level + 1):
                        by_level[lower] += share * chances[lower]
        for level in range(width):
            by_bin[thinning.bins[level]] += by_level[level]
            by_level[level] = 0
        above = 0.0
        for number in range(thinning.bins[width - 1], 0, -1):
            above += by_bin[number]
            by_bin[number] = 0
            found[0, gene] += abs(above)
            found[1, gene] += above
