"""One gene's table, taken out of its bundle for the ways that list or draw tables. The smaller side is the group."""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.elementary import log_choose
from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel, prefetch
from sigemd_dask.kernels.runtime.lanes import BUNDLE, where
from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.kernels.sigemd.histogram import LOOKAHEAD, ZEROS, Histograms

# `group` is the observed number. Fields from `left` on are scratch.
MARGIN_BAR = np.dtype(
    [(name, np.int64) for name in ("bin", "column", "pooled", "group", "left", "later", "drawn")]
    + [("log_weight", np.float64)]
)
# `mode` is its fullest bar.
MARGIN_STRATUM = np.dtype([(name, np.int64) for name in ("start", "stop", "mode", "pooled", "group")])
# An occupied bin, the bins from it to the next, and the group's cells that the null expects up to it.
MARGIN_COLUMN = np.dtype([("bin", np.int64), ("gap", np.int64), ("expected", np.float64), ("drawn", np.int64)])


class Margins(NamedTuple):
    bars: np.ndarray
    strata: np.ndarray
    columns: np.ndarray


class Loader(NamedTuple):
    """The histograms to take tests from, and room for one test's margins."""

    histograms: Histograms
    counts: np.ndarray  # their bars as plain numbers: bars by (group, pooled) by lanes
    binning: Binning
    room: Margins
    column_of_bin: np.ndarray  # all 0 between uses


def make_loader(histograms: Histograms, binning: Binning) -> Loader:
    """With room for one more, since an entry is written before it is known to be wanted."""
    room = Margins(
        np.empty(np.diff(histograms.starts).max() + 1, MARGIN_BAR),
        np.empty(np.diff(histograms.stratum_starts).max() + 1, MARGIN_STRATUM),
        np.empty(binning.n_bins + 1, MARGIN_COLUMN),
    )
    counts = histograms.bars.view(np.int32).reshape(-1, 2, BUNDLE)
    return Loader(histograms, counts, binning, room, np.zeros(binning.n_bins, np.int64))


@inlined_kernel
def load_margins(loader: Loader, comparison: int, gene: int) -> tuple[Margins, float]:
    """A test's margins, and a threshold that a table with the observed T reaches in spite of rounding."""
    bars, strata = _occupied_bars(loader, comparison, gene)
    columns = loader.room.columns[: _number_columns(bars, loader.column_of_bin, loader.room.columns)]
    margins, excess = Margins(bars, strata, columns), 0
    for index in range(len(strata)):
        excess += 2 * strata[index].group - strata[index].pooled
    # With the smaller side as the group, exchanging the labels changes no draw. T stays as it is.
    exchanged = excess > 0
    while True:
        total, signed = _observe(margins, exchanged)
        if excess or signed >= 0 or exchanged:
            return margins, total * (1 - 1e-10) - 1e-7
        exchanged = True


def tests_in_order(wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flagged tests' comparisons and genes, in the order of their histograms, so that each is fetched once."""
    number, lane = np.divmod(np.flatnonzero(wanted.reshape(len(wanted), -1, BUNDLE).transpose(1, 0, 2)), BUNDLE)
    return number % len(wanted), number // len(wanted) * BUNDLE + lane


@lean_kernel
def _occupied_bars(loader: Loader, comparison: int, gene: int) -> tuple[np.ndarray, np.ndarray]:
    """The bars and strata in which a permutation can change something.

    Which bars are occupied cannot be predicted, so nothing here branches on it.
    """
    histograms, counts, binning, lane = loader.histograms, loader.counts, loader.binning, np.uint64(gene % BUNDLE)
    bars, strata, levels = loader.room.bars, loader.room.strata, histograms.levels
    number = gene // BUNDLE * (len(histograms.stratum_starts) - 1) + comparison
    at, stop, n_bars, n_strata = histograms.starts[number], histograms.starts[number + 1], 0, 0
    for index in range(histograms.stratum_starts[comparison], histograms.stratum_starts[comparison + 1]):
        bins, stratum, start = binning.bins[binning.row_of_stratum[index]], strata[n_strata], n_bars
        x = group = counts[at, 0, lane] * binning.keeps_zeros
        m = pooled = counts[at, 1, lane] * binning.keeps_zeros
        current, at = 0, at + 1
        while True:
            bar = bars[np.uint64(n_bars)]
            bar.bin, bar.group, bar.pooled = current, x, m
            if at == stop or levels[np.uint64(at)] == ZEROS:
                break
            prefetch(histograms.bars, at + LOOKAHEAD)
            own_bin = int(bins[np.uint32(levels[np.uint64(at)])])
            own_x, own_m, is_new = counts[np.uint64(at), 0, lane], counts[np.uint64(at), 1, lane], own_bin != current
            n_bars += is_new & (m > 0)
            x, m, current = (x & (is_new - 1)) + own_x, (m & (is_new - 1)) + own_m, own_bin
            group, pooled, at = group + own_x, pooled + own_m, at + 1
        n_bars += m > 0
        stratum.start, stratum.stop, stratum.group, stratum.pooled = start, n_bars, group, pooled
        varies = (group > 0) & (group < pooled) & (n_bars > start + 1)
        n_bars, n_strata = where(varies, n_bars, start), n_strata + varies
    return bars[:n_bars], strata[:n_strata]


@lean_kernel
def _number_columns(bars: np.ndarray, column_of_bin: np.ndarray, room: np.ndarray) -> int:
    """Give each occupied bin a column. Returns how many there are."""
    low, high, n_columns = len(column_of_bin), -1, 0
    for number in range(len(bars)):
        column_of_bin[np.uint64(bars[number].bin)] = 1
        low, high = min(low, bars[number].bin), max(high, bars[number].bin)
    for index in range(low, high + 1):
        occupied, column_of_bin[np.uint64(index)] = column_of_bin[np.uint64(index)], n_columns
        room[np.uint64(n_columns)].bin, n_columns = index, n_columns + occupied
    for number in range(len(bars)):
        bars[number].column = column_of_bin[np.uint64(bars[number].bin)]
    for index in range(low, high + 1):
        column_of_bin[np.uint64(index)] = 0
    for index in range(n_columns):
        room[index].gap = room[min(index + 1, n_columns - 1)].bin - room[index].bin
    return n_columns


@lean_kernel
def _observe(margins: Margins, exchanged: bool) -> tuple[float, float]:
    """Exchange the sides if asked, and find the modes and what the columns expect. Returns T and L."""
    bars, strata, columns = margins
    for index in range(len(columns)):
        columns[index].expected, columns[index].drawn = 0, 0
    for index in range(len(strata)):
        stratum, fullest = strata[index], 0
        stratum.group = where(exchanged, stratum.pooled - stratum.group, stratum.group)
        share, mode = stratum.group / stratum.pooled, 0
        for number in range(stratum.start, stratum.stop):
            bar = bars[np.uint64(number)]
            bar.group, column = where(exchanged, bar.pooled - bar.group, bar.group), columns[np.uint64(bar.column)]
            column.expected, column.drawn = column.expected + share * bar.pooled, column.drawn + bar.group
            mode, fullest = where(bar.pooled >= fullest, number, mode), max(fullest, bar.pooled)
        stratum.mode = mode
    for index in range(1, len(columns)):
        columns[index].expected += columns[index - 1].expected
    return statistics(columns)


@lean_kernel
def statistics(columns: np.ndarray) -> tuple[float, float]:
    """T and L when the group has `drawn` cells in each column."""
    total = signed = 0.0
    drawn = 0
    for index in range(len(columns)):
        drawn += columns[index].drawn
        excess = columns[index].gap * (drawn - columns[index].expected)
        total, signed = total + abs(excess), signed - excess
    return total, signed


@lean_kernel
def log_p_of_observed(margins: Margins) -> float:
    """The observed table's own probability, below which no p-value can lie."""
    log_p = 0.0
    for index in range(len(margins.bars)):
        log_p += log_choose(margins.bars[index].pooled, margins.bars[index].group)
    for index in range(len(margins.strata)):
        log_p -= log_choose(margins.strata[index].pooled, margins.strata[index].group)
    return log_p
