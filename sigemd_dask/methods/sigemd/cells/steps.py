"""The default's test of cells, step by step. docs/method.md explains it, and tests/support/plain_test.py redoes it."""

import numpy as np
from scipy.special import ndtr

from sigemd_dask.kernels.sigemd.detection import compare_detection
from sigemd_dask.kernels.sigemd.emd import levels_as_bins, measure_distances
from sigemd_dask.methods.common.base import Columns
from sigemd_dask.methods.common.tuning import DEVIATE_OF_A_CALL
from sigemd_dask.methods.sigemd.cells.combining import combine, far_from_zero
from sigemd_dask.methods.sigemd.cells.distances import PermutationNull
from sigemd_dask.methods.sigemd.cells.guards import (
    allow_for_thinning,
    beyond_depth,
    require_mean_or_more_than_depth,
    require_mean_or_shape,
)
from sigemd_dask.methods.sigemd.cells.imputation.settings import ZEROS_MATTER
from sigemd_dask.methods.sigemd.cells.setup import Setup
from sigemd_dask.methods.sigemd.depth.effects import effect_columns
from sigemd_dask.methods.sigemd.stages import DROPPED, IMPUTED, KEPT
from sigemd_dask.methods.sigemd.tallies import Tallied, is_constant

# Only a gene with a p-value below this is tested for shape. Any other has shape_pvalue = 1.
WORTH_A_TEST_OF_SHAPE = 0.01


def test_cells(genes: Tallied, setup: Setup, zeros: str, null: PermutationNull) -> Columns:
    """The columns of a few tallied genes. Arrays are comparisons by genes, and p-values are natural logarithms."""
    sums, binnings = genes.tally.sums, setup.binnings
    cells, detected = np.stack(setup.design.side_sizes)[..., None], setup.side_sums(sums.detected)
    compared, detecting, total = cells.sum(0), detected.sum(0), setup.compared_sums(sums.total)
    constant = is_constant(compared, total, setup.compared_sums(sums.squares))
    testable = (detecting > 0) & ~constant

    # 1. Count each comparison's cells by stratum, count and side, with the deeper side thinned.
    histograms = setup.histograms(genes.tally)
    to_log2 = testable * setup.bin_size
    emd, shift = (in_bins * to_log2 + 0.0 for in_bins in measure_distances(histograms, binnings.reported))

    # 2. Three tests under one null, which permutes the labels within strata: detection, and two distances.
    dropped = detected.min(0) > 0 if zeros == "drop" else np.zeros_like(testable)
    detection = compare_detection(histograms)
    detection.log_p[~testable] = 0
    all_cells = null.test(histograms, binnings.all_cells, testable & ~dropped)
    nonzero_cells = null.test(histograms, binnings.nonzero_cells, testable & (dropped | (zeros == "auto")))

    # 3. Combine them, with weights that use no label.
    if zeros == "auto":
        far = far_from_zero(total / np.maximum(detecting, 1), 1 - detecting / compared)
        log_p = combine(all_cells, detection, nonzero_cells, far, compared)
    else:
        log_p = np.where(dropped, nonzero_cells.make_accurate().log_p, all_cells.make_accurate().log_p)
    zeros_column, emd_tested = np.full(emd.shape, KEPT, np.int8), emd.copy()
    if zeros == "drop":
        without_zeros = measure_distances(histograms, binnings.reported._replace(keeps_zeros=False)).distance
        zeros_column[dropped], emd_tested[dropped] = DROPPED, (without_zeros * to_log2)[dropped]

    # 4. If asked, genes whose zeros matter are tested on imputed values instead.
    if setup.imputer is not None:
        zeros_matter = (detection.log_p < np.log(ZEROS_MATTER)) | (zeros == "keep")
        chosen = testable & zeros_matter & (detecting < compared)
        filled_in = setup.imputer.histograms(genes, chosen, histograms)
        imputed = null.test(filled_in, levels_as_bins(filled_in, keeps_zeros=True), chosen).make_accurate()
        # Depth alone can set imputed sides apart, so between uneven ones the thinned counts must differ as well.
        least = np.where(setup.imputer.uneven[:, None], all_cells.log_p, -np.inf)
        of_imputed = np.maximum(imputed.log_p, least)
        if zeros == "auto":  # the labels chose these genes, which costs a union bound: p + min(p, 0.05)
            of_imputed = np.logaddexp(of_imputed, np.minimum(of_imputed, np.log(ZEROS_MATTER))).clip(max=0)
        log_p = np.where(chosen, of_imputed, log_p)
        of_filled_in = measure_distances(filled_in, imputed.binning).distance
        zeros_column[chosen], emd_tested[chosen] = IMPUTED, (of_filled_in * to_log2)[chosen]

    # 5. The fold change, and whether the sides differ beyond it.
    rates = setup.exposure.fold_changes(sums, constant)
    effects, promising = effect_columns(rates), log_p < np.log(WORTH_A_TEST_OF_SHAPE)
    shares = detected / cells
    of_shape = setup.shape.log_pvalues(genes.tally, rates, shares, promising)

    # 6. Where the sides differ in depth, allow for what strata and thinning cannot make up for.
    if setup.unmatched_depth.any():
        log_p = require_mean_or_more_than_depth(log_p, rates.deviate, setup.unmatched_depth)
        of_shape = beyond_depth(of_shape, setup.unmatched_depth)
        if zeros == "auto":  # strata may have matched few cells, and the mean needs none
            of_mean = setup.exposure.compare_means(rates, sums)
            log_p = np.where(setup.unmatched_depth[:, None] > 0, np.minimum(log_p, of_mean), log_p)
    if setup.thinned_by.any():
        log_p = allow_for_thinning(log_p, effects["log2fc"], effects["log2fc_se"], setup.thinned_by)
    if setup.unlike_depths.any():
        log_p = require_mean_or_shape(log_p, rates.deviate, of_shape, setup.unlike_depths)

    smallest = np.log(np.finfo(np.float64).tiny)
    return {
        "emd": emd,
        "shift": shift,
        "emd_tested": emd_tested,
        **effects,
        "pct_group": shares[0],
        "pct_reference": shares[1],
        "zero_pvalue": np.exp(detection.log_p.clip(smallest)),
        "zeros": zeros_column,
        "shape_pvalue": np.exp(of_shape.clip(smallest)),
        "weight": _power(detecting, cells),
        "neg_log10_p": 0.0 - log_p / np.log(10),
    }


def _power(detected: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """A gene's chance of being called after a twofold change, from its detecting cells and each side's cells.

    A side's n detecting cells, a share f of its cells, give its log mean the variance (1 - f) / n. The 0.05 that is
    added to 1 - f stands for the spread of the nonzero values.
    """
    share = cells[0] / cells.sum(0)
    information = detected * share * (1 - share) / (1.05 - detected / cells.sum(0))
    return ndtr(np.log(2) * np.sqrt(information) - DEVIATE_OF_A_CALL)
