"""By how much the genes that did not change seem to, because those that did are part of the depth.

Halve a tenth of the genes and the depth falls by 5%, so every other gene seems 5% higher: with thousands of cells,
significantly. A sample of genes, the yardsticks, measures that common shift, and thinning or scaling takes it out.
"""

import math

import numpy as np
import pandas as pd

from sigemd_dask.io.dataset import Dataset, GeneBlock
from sigemd_dask.kernels.sigemd.depth_sums import subgroup_moments
from sigemd_dask.methods.common.tuning import (
    BEST_DETECTED,
    CONSENSUS_SPREAD,
    EVIDENT,
    FEWEST_EXPECTED,
    LEAST_MEASURABLE,
    YARDSTICKS,
)
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups
from sigemd_dask.methods.sigemd.levels import Levels

FEWEST_YARDSTICKS = 30
# Past this many entries, only the matrix's best detected genes are candidates, since each read then counts.
LARGE_MATRIX = 10_000_000
# Tukey's biweight ignores a gene that lies this many deviations from the centre.
BIWEIGHT_CUTOFF = 4.0
COMPARISONS_AT_ONCE = 64


def yardstick_genes(dataset: Dataset, most: int = YARDSTICKS, among: int = BEST_DETECTED) -> np.ndarray:
    """Candidates, of which about `most` are among the `among` best detected genes of any comparison.

    They are drawn by their names, so that neither the order of the genes nor other cells in the file leave a trace.
    """
    entries, names = dataset.survey.entries, dataset.var.index.astype(str).to_numpy(object)
    hashes = pd.util.hash_array(names, categorize=False)
    drawn = np.argsort(hashes, kind="stable")[: max(most, math.ceil(dataset.n_genes * most / among))]
    fewest = np.sort(entries)[-among:][0] if entries.sum() > LARGE_MATRIX else 0
    return np.sort(drawn[entries[drawn] >= max(fewest, 1)])


def side_means(block: GeneBlock, levels: Levels, subgroups: Subgroups) -> np.ndarray:
    """The log2 of the mean normalised value, centred over the sides, its variance, and the detecting cells.

    Each is sides by comparisons by genes. The first is NaN where a side lacks the gene.
    """
    factors = np.ones(len(subgroups.of_cell)) if levels.factors is None else levels.factors
    moments = subgroup_moments(
        block.indptr, block.cells, levels.amounts(block), factors, subgroups.of_cell, len(subgroups.sizes)
    )
    detected, sums, squares = np.moveaxis(subgroups.side_sums(moments), -1, 0)
    sizes = subgroups.side_sums(subgroups.sizes)[..., None]
    weights = 1 / (1 / sizes).sum(0)  # both sides weight a batch alike, so its effect cancels
    spreads = (squares - sums**2 / sizes).clip(0) / np.maximum(sizes - 1, 1)
    means, variances, detected = map(
        subgroups.sides_over_batches, (weights * sums / sizes, weights**2 * spreads / sizes, detected)
    )
    means = np.where(detected > 0, means, np.nan)
    relative = variances / means**2
    # The logarithm of a noisy mean is too low by half of the relative variance.
    logs = np.log2(means * (1 + relative / 2))
    return np.stack([logs - logs.mean(0), relative / np.log(2) ** 2, detected], dtype=np.float32)


def common_shifts(blocks: list[np.ndarray], subgroups: Subgroups, is_panel: bool) -> np.ndarray:
    """For each comparison, the log2 ratio of group to reference in an unchanged gene, from the `side_means`."""
    shifts = np.zeros(subgroups.n_comparisons)
    cells = subgroups.sides_over_batches(subgroups.side_sums(subgroups.sizes))[..., None]
    # A few comparisons at a time, to keep the copies small.
    for first in range(0, len(shifts), COMPARISONS_AT_ONCE) if blocks else ():
        run = slice(first, first + COMPARISONS_AT_ONCE)
        logs, variances, detected = np.concatenate([block[:, :, run] for block in blocks], 3, dtype=np.float64)
        shifts[run] = _biweights(_ratios(logs, variances, detected, cells[:, run]), is_panel)
    # Rounded, so that the order in which the genes were summed leaves no trace.
    return shifts.astype(np.float32).astype(np.float64)


def _ratios(logs: np.ndarray, variances: np.ndarray, detected: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each gene's log2 ratio, its variance, and the variance of an unchanged gene that is as well detected.

    Genes are chosen and weighted by what both sides show together. A side's own count would favour the genes that are
    high in the smaller or shallower side, and so make the result depend on the number of cells. The others are NaN.
    """
    together, of_sides = detected.sum(0), detected.sum(2, keepdims=True)
    expected = together * of_sides / of_sides.sum(0).clip(1)
    best = together >= np.sort(together)[:, -YARDSTICKS:][:, :1].clip(1)
    chosen = best & (expected.min(0) >= FEWEST_EXPECTED)
    chosen &= chosen.sum(1, keepdims=True) >= LEAST_MEASURABLE * best.sum(1, keepdims=True)
    # The variance of a log mean is that of one detecting cell, over their number.
    of_one_cell = (variances * detected * cells).sum(0) / cells.sum(0).clip(1)
    if_unchanged = of_one_cell * (1 / expected.clip(FEWEST_EXPECTED)).sum(0) + 1e-12
    return np.where(chosen, [logs[0] - logs[1], variances.sum(0), if_unchanged], np.nan)


def _biweights(genes: np.ndarray, is_panel: bool) -> np.ndarray:
    """Tukey's biweight of each comparison's `_ratios`, allowing for their real spread; 0 unless evident."""
    is_missing = np.isnan(genes[0])
    shifts, known = np.zeros(len(is_missing)), np.count_nonzero(~is_missing, 1)
    rows = np.flatnonzero(known >= FEWEST_YARDSTICKS)
    if not len(rows):
        return shifts
    columns = np.argsort(is_missing[rows], kind="stable")[:, : known.max()]
    ratios, variances, if_unchanged = genes[:, rows[:, None], columns]

    def median(values: np.ndarray) -> np.ndarray:
        middle = np.stack([known[rows] - 1, known[rows]], 1) // 2
        return np.take_along_axis(np.sort(values), middle, 1).mean(1, keepdims=True)  # NaN comes last

    # No gene counts as more precise than the ninth most precise, so that a few abundant ones cannot decide.
    centre, floor = median(ratios), np.sort(if_unchanged)[:, 8:9]
    for _ in range(4):
        # The spread at which half of the genes lie within 0.8 deviations: a null's 0.67, allowing for changed genes.
        spread = median(((ratios - centre) / 0.8) ** 2 - variances).clip(0)
        precisions = 1 / (if_unchanged + spread + floor)
        weights = precisions * (1 - (ratios - centre) ** 2 * precisions / BIWEIGHT_CUTOFF**2).clip(0) ** 2
        total = np.nansum(weights, 1, keepdims=True)
        centre = np.nansum(weights * ratios, 1, keepdims=True) / total
    # A panel's genes were chosen because they differ, so their centre is no unchanged gene unless they agree on it.
    faded = centre / (1 + (spread / CONSENSUS_SPREAD**2) ** 2) if is_panel else centre
    shifts[rows] = np.where(centre**2 * total < EVIDENT**2, 0, faded).ravel()
    return shifts
