"""In values without counts, a shallower side has fewer and larger values, and so seems to lack sparse genes.

The fold change gives a side a part of a detecting cell, of the size of its own values or else of the other side's. If
the side is ten times shallower, the value that it just missed is ten times as large. Twenty small values on the deep
side against none on the shallow one would then seem a sure change, where only two were to be expected.
"""

import numpy as np
import pandas as pd

from sigemd_dask.kernels.sigemd.fold_change import ADDED_CELL, ADDED_TO_EMPTY_SIDE, TINY
from sigemd_dask.methods.sigemd.depth.measuring import Depth
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups

# No cell counts as shallower than this share of its subgroup, so that a few failed cells cannot decide.
USUAL_SHARE = 0.95


def relative_depths(subgroups: Subgroups, depth: Depth) -> np.ndarray | None:
    """Sides by comparisons: a side's depth over the other's, up to 1. None for counts, whose sums hold their depth.

    Detected genes understate a difference, and the units of such values are only guesses, so the larger one counts.
    """
    if depth.log_depth is None or depth.log_units is None:
        return None
    sizes = subgroups.side_sums(subgroups.sizes)
    weights = 1 / (1 / sizes).sum(0)
    differences = []
    for of_cells in (depth.log_depth, -depth.log_units):
        of_group, of_reference = subgroups.side_sums(subgroups.sum_cells(of_cells)) / sizes
        differences.append(subgroups.over_batches(weights * (of_group - of_reference)))
    deeper_by = np.array(differences) / subgroups.over_batches(weights).clip(TINY)
    return np.exp2([deeper_by.min(0), -deeper_by.max(0)]).clip(max=1)


def unseen_coarseness(subgroups: Subgroups, depth: Depth) -> np.ndarray | None:
    """Sides by comparisons: the part of a side's mean size of a count that a gene may not show, over the other's size.

    In a side of mixed depths, a sparse gene often shows only the deep cells' small values, although the shallow cells'
    rare large ones make up much of its mean. What it shows is the harmonic mean size, so the rest counts as unseen.
    """
    if depth.log_depth is None or depth.log_units is None:
        return None
    cells, unseen = subgroups.over_sides(subgroups.sizes).clip(1), []
    for log_units in (-depth.log_depth, depth.log_units):
        largest = pd.Series(log_units).groupby(subgroups.of_cell).transform("quantile", USUAL_SHARE, "higher")
        units = np.exp2(np.minimum(log_units, largest.to_numpy()))
        mean, inverse = (
            subgroups.over_sides(subgroups.sum_cells(own)).clip(TINY) / cells for own in (units, 1 / units)
        )
        unseen.append((mean - 1 / inverse).clip(0) / mean[::-1])
    return np.max(unseen, 0)


def allow_for_coarseness(
    log2fc: np.ndarray, depths: np.ndarray, cells: np.ndarray, detected: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """The log2 fold change, once the lower side's added cell has the value that is to be expected at its depth.

    At k times the depth, the share f of detecting cells falls to no less than 1 - (1 - f)^k, and their mean value rises
    by as much as their share falls. The other arrays start with the sides.
    """
    lower_first = (np.where(log2fc < 0, own, own[::-1]) for own in (depths, cells, detected, totals))
    depths, cells, detected, totals = lower_first
    values, share = totals / detected.clip(1), detected[1].clip(0.5) / (cells[1] + 0.5)
    expected = values[1] * share / -np.expm1(depths[0] * np.log1p(-share))
    seen = np.where(detected[0] > 0, values[0], values[1]).clip(TINY)
    added = np.where(detected[0] > 0, ADDED_CELL, ADDED_TO_EMPTY_SIDE) * (1 - detected[0] / cells[0])
    # No larger than would close the gap if all of the side's values had it. So a wrong depth moves only sparse genes.
    larger_by = ((expected - values.max(0)) / seen).clip(0, np.exp2(np.abs(log2fc)) - 1)
    gain = np.log2(1 + larger_by * added / (detected[0] + added))
    return log2fc - np.sign(log2fc) * np.minimum(gain, np.abs(log2fc))
