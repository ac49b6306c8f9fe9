"""The Earth Mover's Distance of a stratified histogram.

With m the pooled cells of stratum s in bin b, x the group's, and N and a their totals:

    D_b = sum_s sum_{b' <= b} (x_sb' - m_sb' a_s / N_s)      T = sum_b |D_b|      L = -sum_b D_b

The distance in bins is T / W, with W = sum_s a_s (N_s - a_s) / N_s, and its signed part is L / W.
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.compiling import bundle_entry
from sigemd_dask.kernels.runtime.lanes import (
    BUNDLE,
    aligned_zeros,
    bundles,
    convert,
    fused,
    in_every_lane,
    where,
)
from sigemd_dask.kernels.sigemd.histogram import ZEROS, Histograms


class Binning(NamedTuple):
    """How the levels of a histogram become the bins of one test. Zeros, if they are kept, lie in bin 0."""

    bins: np.ndarray  # int32, rows by levels; no row ever falls
    row_of_stratum: np.ndarray  # int32, for the strata of all comparisons
    keeps_zeros: bool

    @property
    def n_bins(self) -> int:
        return int(self.bins[:, -1].max()) + 1


class Distances(NamedTuple):
    """In bins. Each is comparisons by genes."""

    distance: np.ndarray  # T / W
    shift: np.ndarray  # L / W


def levels_as_bins(histograms: Histograms, keeps_zeros: bool) -> Binning:
    """For histograms whose levels are bins already."""
    bins = np.arange(int(histograms.levels.max(initial=0)) + 1, dtype=np.int32)
    return Binning(bins[None], np.zeros(histograms.stratum_starts[-1], np.int32), keeps_zeros)


def measure_distances(histograms: Histograms, binning: Binning) -> Distances:
    found = Distances(*np.empty((len(Distances._fields), *histograms.shape)))
    _measure(histograms, binning, found, aligned_zeros(BUNDLE * binning.n_bins))
    return found


@bundle_entry
def _measure(histograms: Histograms, binning: Binning, found: Distances, space: np.ndarray) -> None:
    """D_b is summed from the highest bin down, so that it is exactly 0 above a gene's own highest bin."""
    levels, bars, n_comparisons = histograms.levels, bundles(histograms.bars), len(histograms.stratum_starts) - 1
    excess = bundles(space)  # what each bin adds to -D of all bins below it
    for number in range(len(histograms.starts) - 1):
        comparison, weight = number % n_comparisons, in_every_lane(0.0)
        stop, highest = histograms.starts[number], 0
        for stratum in range(histograms.stratum_starts[comparison], histograms.stratum_starts[comparison + 1]):
            bins, zeros = binning.bins[binning.row_of_stratum[stratum]], stop
            group, pooled = bars[zeros].group * binning.keeps_zeros, bars[zeros].pooled * binning.keeps_zeros
            stop += 1
            while stop < histograms.starts[number + 1] and levels[stop] != ZEROS:
                group, pooled, stop = group + bars[stop].group, pooled + bars[stop].pooled, stop + 1
            share = convert(group, np.float64) / convert(max(pooled, 1), np.float64)
            weight += share * convert(pooled - group, np.float64)
            for bar in range(np.uint64(zeros + 1), np.uint64(stop)):
                own_bin = np.uint32(bins[np.uint32(levels[bar])])
                x, m = convert(bars[bar].group, np.float64), convert(bars[bar].pooled, np.float64)
                excess[own_bin] += fused(m, -share, x)
                highest = max(highest, int(own_bin))

        total = signed = difference = in_every_lane(0.0)
        for index in range(highest, 0, -1):
            difference, excess[index] = difference + excess[index], 0
            beyond_rounding = where(abs(difference) > 1e-12 * weight, difference, 0.0)
            total, signed = total + abs(beyond_rounding), signed + beyond_rounding
        excess[0] = 0
        place, weight = (comparison, number // n_comparisons), max(weight, 1e-300)
        bundles(found.distance)[place], bundles(found.shift)[place] = total / weight, signed / weight
