"""By how much the genes that did not change seem to, because those that did are part of the depth.

Halve a tenth of the genes and the depth falls by 5%, so every other gene seems 5% higher: with thousands of cells,
significantly. A sample of genes, the yardsticks, measures that common shift, and thinning or scaling takes it out.
"""

import math

import numpy as np
import pandas as pd

from sigemd_dask.io.dataset import Dataset, GeneBlock
from sigemd_dask.kernels.sigemd.depth_sums import subgroup_moments
from sigemd_dask.methods.common.tuning import BEST_DETECTED, CONSENSUS_SPREAD, EVIDENT, YARDSTICKS
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups
from sigemd_dask.methods.sigemd.levels import Levels

FEWEST_YARDSTICKS = 30
FEWEST_DETECTIONS = 10
# Past this many entries, only the matrix's best detected genes are candidates, since each read then counts.
LARGE_MATRIX = 10_000_000
# Tukey's biweight ignores a gene that lies this many deviations from the centre.
BIWEIGHT_CUTOFF = 4.0


def yardstick_genes(dataset: Dataset, most: int = YARDSTICKS, among: int = BEST_DETECTED) -> np.ndarray:
    """Candidates, of which about `most` are among the `among` best detected genes of any comparison.

    They are drawn by their names, so that neither the order of the genes nor other cells in the file leave a trace.
    """
    entries, names = dataset.survey.entries, dataset.var.index.astype(str).to_numpy(object)
    hashes = pd.util.hash_array(names, categorize=False)
    drawn = np.argsort(hashes, kind="stable")[: max(most, math.ceil(dataset.n_genes * most / among))]
    fewest = np.sort(entries)[-among:][0] if entries.sum() > LARGE_MATRIX else 0
    return np.sort(drawn[entries[drawn] >= max(fewest, 1)])


def log_ratios(block: GeneBlock, levels: Levels, subgroups: Subgroups) -> np.ndarray:
    """The log2 ratio of mean normalised values (NaN for a rare gene), its variance, and the detecting cells.

    Each is comparisons by genes.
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
    means = np.where(detected >= FEWEST_DETECTIONS, means, np.nan)
    relative = variances / means**2
    logs = (np.log(means) + relative / 2) / np.log(2)
    return np.stack([logs[0] - logs[1], relative.sum(0) / np.log(2) ** 2 + 1e-12, detected.sum(0)]).astype(np.float32)


def common_shifts(blocks: list[np.ndarray], n_comparisons: int, is_panel: bool) -> np.ndarray:
    """For each comparison, the log2 ratio of group to reference in an unchanged gene, from the `log_ratios`."""
    shifts = np.zeros(n_comparisons)
    # A few comparisons at a time, to keep the sorted copies small.
    for run in np.array_split(np.arange(n_comparisons), n_comparisons // 128 + 1) if blocks else ():
        ratios, variances, detected = np.concatenate([block[:, run] for block in blocks], 2, dtype=np.float64)
        ratios[detected < np.sort(detected)[:, -YARDSTICKS:][:, :1]] = np.nan
        shifts[run] = _biweights(ratios, np.where(np.isnan(ratios), np.nan, variances), is_panel)
    return shifts


def _biweights(ratios: np.ndarray, variances: np.ndarray, is_panel: bool) -> np.ndarray:
    """Tukey's biweight of each row's ratios, with their own variances plus the real spread; 0 unless evident."""
    shifts, known = np.zeros(len(ratios)), np.count_nonzero(~np.isnan(ratios), 1)
    rows = np.flatnonzero(known >= FEWEST_YARDSTICKS)
    if not len(rows):
        return shifts
    # Sorted, so that the order of the genes leaves no trace in the sums. NaN comes last.
    ordered = np.sort(ratios[rows] + 1j * variances[rows])[:, : known.max()]
    ratios, variances = ordered.real, ordered.imag

    def median(values: np.ndarray) -> np.ndarray:
        middle = np.stack([known[rows] - 1, known[rows]], 1) // 2
        return np.take_along_axis(values, middle, 1).mean(1, keepdims=True)

    # No gene counts as more precise than the ninth most precise, so that a few abundant ones cannot decide.
    centre, floor = median(ratios), np.sort(variances)[:, 8:9]
    for _ in range(4):
        # The spread at which half of the genes lie within 0.8 deviations: a null's 0.67, allowing for changed genes.
        spread = median(np.sort(((ratios - centre) / 0.8) ** 2 - variances)).clip(0)
        precisions = 1 / (variances + spread + floor)
        weights = precisions * (1 - (ratios - centre) ** 2 * precisions / BIWEIGHT_CUTOFF**2).clip(0) ** 2
        total = np.nansum(weights, 1, keepdims=True)
        centre = np.nansum(weights * ratios, 1, keepdims=True) / total
    # A panel's genes were chosen because they differ, so their centre is no unchanged gene unless they agree on it.
    faded = centre / (1 + (spread / CONSENSUS_SPREAD**2) ** 2) if is_panel else centre
    shifts[rows] = np.where(centre**2 * total < EVIDENT**2, 0, faded).ravel()
    return shifts
