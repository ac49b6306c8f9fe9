"""Which cells each comparison may exchange: strata of like depth and batch, with the deeper side thinned.

Depth is a cell's size times how well it was sequenced. If one side was sequenced more deeply, cells of equal depth
are not alike: its small cells meet the other side's large ones. So the sides are aligned at their mean log depth,
strata are cut there, and the deeper side's counts are thinned by the difference.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sigemd_dask.kernels.sigemd.histogram import GROUP, REFERENCE, STRATUM, SUMMAND, Strata
from sigemd_dask.methods.common.tuning import EVIDENT, ORDINARY_SPREAD, STRATUM_WIDTH
from sigemd_dask.methods.sigemd.cells.binning import scaled_levels
from sigemd_dask.methods.sigemd.cells.slots import SlotGrid
from sigemd_dask.methods.sigemd.depth.profiles import STEP
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups
from sigemd_dask.methods.sigemd.levels import BinLevels, Levels

# Fewer cells than this are one stratum, since several would leave hardly a permutation.
FEWEST_CELLS_FOR_STRATA = 16
# Thinning leaves out outcomes that are rarer than this, which is the precision of its chances.
NEGLIGIBLE_CHANCE = 1e-7
# A side of a stratum that so many comparisons have in common is added up once for all of them.
WORTH_SHARING = 8


class Alignment(NamedTuple):
    """For each contrast. Depths are in log2."""

    deeper_by: np.ndarray  # by how much the group is deeper than the reference; the deeper side is thinned by this
    offset: np.ndarray  # by how much the group's measured depths exceed those of like cells of the reference
    higher_by: np.ndarray  # the composition of values that cannot be thinned; the higher side is scaled down by this
    width: np.ndarray  # of a stratum, in steps
    deviate: np.ndarray  # for each comparison: the evident part of its difference in depth, in standard errors


@dataclass(frozen=True)
class Matching:
    strata: Strata
    comparison: np.ndarray  # of each stratum
    log_depths: np.ndarray  # of each stratum, after thinning
    matched: np.ndarray  # comparisons by sides: cells in strata that hold both sides
    kept: np.ndarray  # comparisons by sides: the share of counts left after thinning


def align(subgroups: Subgroups, log_depth: np.ndarray, can_thin: bool, composition: np.ndarray | None) -> Alignment:
    """A batch takes its comparison's common difference in depth, unless it evidently has another.

    Args:
        composition: for each comparison, log2 of how much deeper its group is than its depths say.
    """
    comparison = subgroups.contrasts.comparison
    sizes = subgroups.side_sums(subgroups.sizes)
    sums, squares = (subgroups.side_sums(subgroups.sum_cells(log_depth, power)) for power in (1, 2))
    means = sums / sizes
    variance = (squares - sums * means).sum(0).clip(0) / np.maximum(sizes.sum(0) - 2, 1)

    composition_shift = np.zeros(len(variance)) if composition is None else composition[comparison]
    difference, weight = means[GROUP] - means[REFERENCE] + composition_shift * can_thin, 1 / (1 / sizes).sum(0)
    total_weight = subgroups.over_batches(weight)[comparison]
    common = subgroups.over_batches(weight * difference)[comparison] / total_weight
    common_variance = subgroups.over_batches(weight * variance)[comparison] / total_weight
    error, none = np.sqrt(common_variance / total_weight), np.zeros(len(variance))
    deeper_by, deviate = _evident(common, error), np.zeros(subgroups.n_comparisons)
    deviate[comparison] = np.abs(deeper_by) / error.clip(1e-9)
    if not can_thin:
        # The strata alone must then take out any difference in depth, so they are half as wide.
        return Alignment(none, none, composition_shift, _widths(np.sqrt(variance) / 2, sizes), deviate)

    deeper_by += _evident(difference - deeper_by, np.sqrt(np.maximum(variance, common_variance) / weight))
    # Rounded well within what a gene could detect, so that a screen's many comparisons share a few thinnings.
    precision = 2.0 ** np.floor(np.log2(np.clip(0.1 / np.sqrt(total_weight), 2**-12, 2**-6)))
    deeper_by = np.round(deeper_by / precision) * precision
    widths = _widths(np.sqrt(variance).clip(ORDINARY_SPREAD), sizes)
    return Alignment(deeper_by, deeper_by - composition_shift, none, widths, deviate)


def _widths(spread: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """In steps of depth, for the smaller side: narrow enough to match, and wide enough to hold both sides."""
    widths = np.round(STRATUM_WIDTH * spread * sizes.min(0) ** (-1 / 3) / STEP).clip(1).astype(np.int64)
    return np.where(sizes.sum(0) < FEWEST_CELLS_FOR_STRATA, 2**20, widths)


def _evident(difference: np.ndarray, error: np.ndarray) -> np.ndarray:
    """0 within EVIDENT standard errors, and else less one of them. Thinning costs counts, and strata do the rest."""
    return np.where(np.abs(difference) > EVIDENT * error + 1e-9, difference - np.sign(difference) * error, 0)


def cut_strata(subgroups: Subgroups, alignment: Alignment, grid: SlotGrid, levels: Levels) -> Matching:
    """Cut each contrast's aligned slots into strata, and keep those that hold both sides."""
    uses, n_comparisons = grid.uses, subgroups.n_comparisons
    width = alignment.width[uses.contrast]
    position = (uses.step + width // 2) // width
    position -= position.min(initial=0)
    per_contrast = position.max(initial=0) + 1
    keys, stratum = np.unique(uses.contrast * per_contrast + position, return_inverse=True)
    half = 2 * stratum + uses.side
    cells = np.bincount(half, uses.cells, 2 * len(keys)).reshape(-1, 2)
    two_sided = np.flatnonzero(cells.min(1) > 0)
    centre = np.round(np.bincount(stratum, uses.cells * uses.step) / cells.sum(1).clip(1)).astype(np.int64)

    # Each slot's counts are scaled from its own depth to that of its stratum's centre. Other values follow no depth.
    order = np.lexsort((uses.step, half))
    order = order[cells.min(1)[stratum[order]] > 0]
    ranges, order = uses.as_ranges(order, half, uses.step)
    summands = np.empty(len(order), SUMMAND)
    summands[["start", "stop", "sign"]] = ranges
    if isinstance(levels, BinLevels):
        lowered_by = -log_keep_chances(alignment.higher_by)[uses.side, uses.contrast]
    else:
        lowered_by = STEP * (uses.step - centre[stratum])
    lowerings, summands["scaling"] = np.unique(lowered_by[order], return_inverse=True)
    scalings = scaled_levels(levels, 2.0 ** -np.append(lowerings, 0))

    contrast = keys[two_sided] // per_contrast
    deeper_by, comparison = alignment.deeper_by[contrast], subgroups.contrasts.comparison[contrast]
    amounts = np.unique(np.abs(deeper_by[deeper_by != 0]))
    records = np.zeros(len(two_sided), STRATUM)
    records["cells"] = cells[two_sided]
    records["bounds"] = np.searchsorted(half[order], 2 * two_sided[:, None] + np.arange(3))
    records["thinned_side"] = np.where(deeper_by > 0, GROUP, REFERENCE)
    records["thinning"] = np.where(deeper_by, np.searchsorted(amounts, np.abs(deeper_by)), -1)
    records["shared"] = _number_shared(summands, records["bounds"])
    thinnings = levels.thinnings(2.0**-amounts)
    lowest = ((thinnings.cumsum(2) < NEGLIGIBLE_CHANCE).sum(2, np.int32)).clip(1)
    starts = np.searchsorted(comparison, np.arange(n_comparisons + 1))

    log_keep = log_keep_chances(deeper_by)
    matched, kept = np.zeros((n_comparisons, 2), np.int64), np.zeros((n_comparisons, 2))
    np.add.at(matched, comparison, records["cells"])
    np.add.at(kept, comparison, records["cells"] * 2.0**log_keep.T)
    return Matching(
        strata=Strata(starts, records, summands, scalings, thinnings, lowest),
        comparison=comparison,
        log_depths=centre[two_sided] * STEP + log_keep[grid.fixed_side[contrast], np.arange(len(contrast))],
        matched=matched,
        kept=np.divide(kept, matched, out=np.ones(kept.shape), where=matched > 0),
    )


def _number_shared(summands: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Strata by sides: one number for sides that many comparisons have in common, and -1 for the others."""
    content, starts = summands.tobytes(), bounds.astype(np.int64) * summands.itemsize
    sides = [
        content[start:stop]
        for start, stop in zip(starts[:, :2].ravel().tolist(), starts[:, 1:].ravel().tolist(), strict=True)
    ]
    numbers = pd.factorize(np.array(sides, object))[0].reshape(-1, 2)
    is_common = np.bincount(numbers.ravel()) >= WORTH_SHARING
    return np.where(is_common, is_common.cumsum() - 1, -1)[numbers]


def log_keep_chances(deeper_by: np.ndarray) -> np.ndarray:
    """For each side, log2 of the chance that thinning keeps a count."""
    return np.minimum(np.stack([-deeper_by, deeper_by]), 0)
