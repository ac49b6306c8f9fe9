"""From the levels of a tally to the bins of each distance."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sigemd_dask.kernels.sigemd.count_levels import count_levels, middle_counts
from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.methods.sigemd.depth.profiles import STEP, steps_of
from sigemd_dask.methods.sigemd.levels import BinLevels, Levels, bin_of


class Binnings(NamedTuple):
    """The views of one histogram. x is a count at its stratum's depth s, and m is the comparison's median depth."""

    reported: Binning  # log2(1 + x m / s), the scale of the columns `emd` and `shift`
    all_cells: Binning  # log2(1 + x), on which a count in a deep cell weighs no less than one in a shallow cell
    nonzero_cells: Binning  # that plus log2(m / s), so that a gene's modes line up across strata


def level_values(levels: Levels) -> np.ndarray:
    """The linear value in the middle of each level."""
    if isinstance(levels, BinLevels):
        n_levels = int(levels.levels(np.array([np.log2(1 + levels.largest) + levels.bin_size]))[0]) + 1
        return 2.0 ** ((np.arange(n_levels) + 0.5) * levels.width) - 1
    return levels.typical_counts()


def scaled_levels(levels: Levels, factors: np.ndarray) -> np.ndarray:
    """Factors by levels: the level of a count times the factor. For other values, it is the product's bin."""
    values = level_values(levels)
    if isinstance(levels, BinLevels):
        return bin_of(np.log2(1 + np.outer(factors, values)), levels.bin_size).astype(np.int32)
    counts = np.rint(np.outer(factors, values)).clip(1)
    return count_levels(counts.ravel()).reshape(counts.shape).astype(np.int32)


def make_binnings(
    levels: Levels, n_levels: int, stratum_depths: np.ndarray, comparison: np.ndarray, bin_size: float
) -> Binnings:
    """For each stratum, `stratum_depths` holds log2(s / m) and `comparison` that to which it belongs."""
    first_row = np.zeros(len(stratum_depths), np.int32)
    if isinstance(levels, BinLevels):
        as_they_are = Binning(np.arange(n_levels, dtype=np.int32)[None], first_row, True)
        return Binnings(as_they_are, as_they_are, as_they_are._replace(keeps_zeros=False))

    def bins_of(counts: np.ndarray) -> np.ndarray:
        return bin_of(np.log2(1 + counts), bin_size).astype(np.int32)

    steps, row = np.unique(np.append(steps_of(stratum_depths), 0), return_inverse=True)
    counts, own_row, to_median = middle_counts(n_levels)[None], row[:-1].astype(np.int32), -STEP * steps[:, None]
    # Counted from each comparison's deepest stratum, since the bins seed its draws and other comparisons must not.
    moves = pd.Series(np.round(to_median / bin_size).astype(np.int32)[own_row, 0])
    moves, move_row = np.unique(np.append(moves - moves.groupby(comparison).transform("min"), 0), return_inverse=True)
    return Binnings(
        reported=Binning(bins_of(counts * 2.0**to_median), own_row, True),
        all_cells=Binning(bins_of(counts), first_row, True),
        nonzero_cells=Binning(bins_of(counts) + moves[:, None].astype(np.int32), move_row[:-1].astype(np.int32), False),
    )
