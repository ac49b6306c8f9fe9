"""The contingency table that the null's kernels read: cells by stratum, bin and side, with a gene in each lane.

Exchanging the sides changes only signs in what is computed from it, so it changes no p-value, even by rounding.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sigemd_dask.kernels.common.float32 import ZERO, zeros
from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel, prefetch
from sigemd_dask.kernels.runtime.lanes import (
    Lanes,
    aligned_empty,
    aligned_zeros,
    bundle_record,
    bundles,
    convert,
    fused,
    where,
)
from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.kernels.sigemd.histogram import LOOKAHEAD, ZEROS, Histograms

# One bin of one stratum. `value` is what each of its cells adds to L, which is the bin unless said otherwise.
TABLE_BAR = bundle_record("pooled group others value growth", "bin")
# `mean` and `squares`, about that mean, are those of the cells' values. `weight` turns squares into a variance.
# A bar's `growth`, and the fields from `sign` on, are the tilt's.
TABLE_STRATUM = bundle_record(
    "pooled group others mean squares weight sign share offset step tilted_mean spread", "start stop"
)
# What a bin adds to -D, and to the variance of D, of all bins below it.
TABLE_COLUMN = bundle_record("excess variance")


class Contingency(NamedTuple):
    bars: np.ndarray
    strata: np.ndarray
    columns: np.ndarray  # all 0 between uses


class Observed(NamedTuple):
    total: Lanes  # T
    signed: Lanes  # L
    widest: Lanes  # the largest |D_b|
    deviations: Lanes  # the sum of the null's standard deviations of the D_b
    variances: Lanes  # and of their variances


def table_room(histograms: Histograms, binning: Binning) -> Contingency:
    return Contingency(
        aligned_empty(int(np.diff(histograms.starts).max()) + 1, TABLE_BAR),
        aligned_empty(int(np.diff(histograms.stratum_starts).max()), TABLE_STRATUM),
        aligned_zeros(binning.n_bins, TABLE_COLUMN),
    )


@lean_kernel
def load_table(histograms: Histograms, binning: Binning, number: int, room: Contingency) -> Contingency:
    """The table of one bundle and comparison. Levels that share a bin become one bar."""
    levels, source, comparison = (
        histograms.levels,
        bundles(histograms.bars),
        number % (len(histograms.stratum_starts) - 1),
    )
    rows = binning.row_of_stratum[histograms.stratum_starts[comparison] : histograms.stratum_starts[comparison + 1]]
    bars, strata = bundles(room.bars), bundles(room.strata)[: len(rows)]
    at, stop, filled, highest = histograms.starts[number], histograms.starts[number + 1], 0, 0
    for index in range(len(rows)):
        bins, stratum, start = binning.bins[rows[index]], strata[index], filled
        x = group = source[at].group * binning.keeps_zeros
        m = pooled = source[at].pooled * binning.keeps_zeros
        _set_bar(bars[filled], 0, x, m)
        filled, current, at, value_sum = filled + binning.keeps_zeros, binning.keeps_zeros - 1, at + 1, zeros()
        while at < stop and levels[at] != ZEROS:
            own, own_bin = source[at], bins[np.uint32(levels[at])]
            prefetch(source, at + LOOKAHEAD)
            is_new = own_bin != current
            x, m = (x & (is_new - 1)) + own.group, (m & (is_new - 1)) + own.pooled
            filled, current, at = filled + is_new, own_bin, at + 1
            _set_bar(bars[np.uint64(filled - 1)], own_bin, x, m)
            group, pooled = group + own.group, pooled + own.pooled
            value_sum = fused(convert(own.pooled, np.float32), own_bin, value_sum)
        set_stratum(stratum, group, pooled, value_sum)
        stratum.start, stratum.stop, highest = start, filled, max(highest, current)
    return Contingency(bars[:filled], strata, bundles(room.columns)[: highest + 1])


@inlined_kernel
def _set_bar(bar: Any, own_bin: int, group: Lanes, pooled: Lanes) -> None:
    bar.bin, bar.value, bar.pooled = own_bin, own_bin, convert(pooled, np.float32)
    bar.group, bar.others = convert(group, np.float32), convert(pooled - group, np.float32)


@inlined_kernel
def set_stratum(stratum: Any, group: Lanes, pooled: Lanes, value_sum: Lanes) -> None:
    stratum.group, stratum.others = convert(group, np.float32), convert(pooled - group, np.float32)
    stratum.pooled = cells = convert(pooled, np.float32)
    stratum.mean = value_sum / max(cells, 1.0)
    stratum.weight = stratum.group * stratum.others / max(cells * (cells - 1), 1.0)


@lean_kernel
def observe(table: Contingency) -> Observed:
    """With C cells above a bin, a stratum adds weight C (N - C) / N to the variance of that bin's D."""
    columns = table.columns
    for index in range(len(table.strata)):
        stratum = table.strata[index]
        inverse, below = 1 / max(stratum.pooled, 1.0), zeros()
        share, other_share, per_pair = stratum.group * inverse, stratum.others * inverse, stratum.weight * inverse
        for number in range(np.uint64(stratum.start), np.uint64(stratum.stop)):
            bar = table.bars[number]
            column = columns[np.uint64(bar.bin)]
            column.excess += bar.group * other_share - bar.others * share
            column.variance = fused(per_pair * bar.pooled, 2 * below + bar.pooled - stratum.pooled, column.variance)
            below += bar.pooled

    total = signed = widest = deviations = variances = difference = variance = largest = zeros()
    for index in range(len(columns) - 1, 0, -1):
        column = columns[index]
        difference, variance = difference + column.excess, variance + column.variance
        column.excess = column.variance = 0
        # Where no permutation can change D, both are 0 but for rounding.
        largest = max(largest, variance)
        varies = variance > 1e-5 * largest
        own_difference, own_variance = where(varies, difference, ZERO), where(varies, variance, ZERO)
        total, signed = total + abs(own_difference), signed + own_difference
        widest = max(widest, abs(own_difference))
        deviations, variances = deviations + math.sqrt(own_variance), variances + own_variance
    columns[0].excess = columns[0].variance = 0
    return Observed(total, signed, widest, deviations, variances)
