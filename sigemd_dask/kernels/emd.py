"""The Earth Mover's Distance of a stratified histogram.

With m the pooled cells of stratum s in bin b, x the group's, and N and a their totals:

    D_b = sum_s sum_{b' <= b} (x_sb' - m_sb' a_s / N_s)      T = sum_b |D_b|      L = -sum_b D_b

The distance in bins is T / sum_s [a_s (N_s - a_s) / N_s], and its signed part is L over the same.
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_kernel
from sigemd_dask.kernels.histogram import ZERO_BIN, Histograms

# What a test does with its zeros. The published program leaves one to a side that has nothing else.
SKIP, DROP, KEEP, ONE_FOR_GROUP, ONE_FOR_REFERENCE = range(-1, 4)

# The contingency table of one test, which the null's kernels read. Fields after the blank line are their scratch.
TABLE_ATOM = np.dtype(
    [
        ("bin", np.int64),
        ("column", np.int64),
        ("pooled", np.int64),
        ("group", np.int64),
        #
        ("left", np.int64),
        ("later", np.int64),
        ("drawn", np.int64),
        ("log_weight", np.float64),
    ]
)
TABLE_STRATUM = np.dtype(
    [
        ("start", np.int64),
        ("stop", np.int64),
        ("mode", np.int64),  # its fullest atom
        ("pooled", np.int64),
        ("group", np.int64),
        ("mean", np.float64),  # of its cells' bins
        #
        ("offset", np.float64),
        ("offset_step", np.float64),
        ("tilted_mean", np.float64),
        ("spread", np.float64),
    ]
)
# An occupied bin: the bins from it to the next, and the group's cells that the null expects up to it.
TABLE_COLUMN = np.dtype([("gap", np.int64), ("expected", np.float64), ("drawn", np.int64), ("segment", np.int64)])


class TableSpace(NamedTuple):
    atoms: np.ndarray
    strata: np.ndarray
    columns: np.ndarray
    column_of_bin: np.ndarray


def table_space(histograms: Histograms) -> TableSpace:
    """Room for the largest test's table."""
    n_atoms = int(np.diff(histograms.starts).max(initial=0))
    n_bins = int(histograms.atoms["bin"].max(initial=0)) + 1
    return TableSpace(
        np.empty(n_atoms, TABLE_ATOM),
        np.empty(n_atoms, TABLE_STRATUM),
        np.empty(n_bins, TABLE_COLUMN),
        np.zeros(n_bins, np.int64),
    )


def distances(histograms: Histograms, zeros: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each test's distance and its signed part, in bins."""
    distance, shift = np.zeros((2, len(zeros)))
    _distances(histograms.starts, histograms.atoms, zeros, *table_space(histograms), distance, shift)
    return distance, shift


@kernel
def _distances(
    starts: np.ndarray,
    histograms: np.ndarray,
    zeros: np.ndarray,
    atoms: np.ndarray,
    strata: np.ndarray,
    columns: np.ndarray,
    column_of_bin: np.ndarray,
    distance: np.ndarray,
    shift: np.ndarray,
) -> None:
    for test in range(len(zeros)):
        histogram = histograms[starts[test] : starts[test + 1]]
        _, _, _, total, signed, weight = load_table(histogram, zeros[test], atoms, strata, columns, column_of_bin)
        if weight:
            distance[test], shift[test] = total / weight, signed / weight


@lean_kernel
def load_table(
    histogram: np.ndarray,
    zeros: int,
    atoms: np.ndarray,
    strata: np.ndarray,
    columns: np.ndarray,
    column_of_bin: np.ndarray,
) -> tuple[int, int, int, float, float, float]:
    """Fill the table with the strata in which a permutation can change something.

    Returns its numbers of atoms, strata and columns, then T, L and sum_s a (N - a) / N.
    """
    n_atoms = n_strata = source = 0
    weight, low, high = 0.0, len(column_of_bin), -1
    while source < len(histogram) and zeros != SKIP:
        start = stop = mode = n_atoms
        group, pooled = np.int64(histogram[source].group), np.int64(histogram[source].pooled)
        if zeros != KEEP:
            group, pooled = np.int64(zeros == ONE_FOR_GROUP), np.int64(zeros != DROP)
        bin_sum = 0
        if pooled:
            atoms[stop].bin, atoms[stop].group, atoms[stop].pooled = 0, group, pooled
            stop += 1
        source += 1
        while source < len(histogram) and histogram[source].bin != ZERO_BIN:
            found = histogram[source]
            if stop > start and found.bin == 0:
                atoms[start].group += found.group
                atoms[start].pooled += found.pooled
            else:
                atoms[stop].bin, atoms[stop].group, atoms[stop].pooled = found.bin, found.group, found.pooled
                mode = stop if found.pooled > atoms[mode].pooled else mode
                stop += 1
            group += found.group
            pooled += found.pooled
            bin_sum += np.int64(found.bin) * found.pooled
            source += 1
        if 0 < group < pooled:
            weight += group * (pooled - group) / pooled
            if stop - start > 1:
                stratum = strata[n_strata]
                stratum.start, stratum.stop, stratum.mode = start, stop, mode
                stratum.group, stratum.pooled, stratum.mean = group, pooled, bin_sum / pooled
                n_atoms, n_strata = stop, n_strata + 1
                low, high = min(low, atoms[start].bin), max(high, atoms[stop - 1].bin)

    for index in range(low, high + 1):
        column_of_bin[index] = 0
    for index in range(n_atoms):
        column_of_bin[atoms[index].bin] = 1
    n_columns, previous = 0, low
    for index in range(low, high + 1):
        if column_of_bin[index]:
            if n_columns:
                columns[n_columns - 1].gap = index - previous
            columns[n_columns].gap = columns[n_columns].expected = columns[n_columns].drawn = 0
            column_of_bin[index], previous = n_columns, index
            n_columns += 1
    for index in range(n_strata):
        share = strata[index].group / strata[index].pooled
        for number in range(strata[index].start, strata[index].stop):
            atom = atoms[number]
            atom.column = column_of_bin[atom.bin]
            columns[atom.column].expected += share * atom.pooled
            columns[atom.column].drawn += atom.group
    for index in range(1, n_columns):
        columns[index].expected += columns[index - 1].expected
    total, signed = statistics(columns[:n_columns])
    return n_atoms, n_strata, n_columns, total, signed, weight


@lean_kernel
def statistics(columns: np.ndarray) -> tuple[float, float]:
    """T and L when the group has `drawn` cells in each column."""
    total = signed = 0.0
    drawn = 0
    for index in range(len(columns)):
        drawn += columns[index].drawn
        excess = columns[index].gap * (drawn - columns[index].expected)
        total += abs(excess)
        signed -= excess
    return total, signed
