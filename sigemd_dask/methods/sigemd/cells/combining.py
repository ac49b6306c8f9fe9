"""Which of a gene's three parts need an accurate p-value before they are combined. All are natural logarithms."""

import numpy as np

from sigemd_dask.kernels.sigemd.combination import Weights, combine_parts
from sigemd_dask.kernels.sigemd.detection import Detection
from sigemd_dask.kernels.sigemd.null.rough import PLAINLY_LARGE, least_true_log_p
from sigemd_dask.methods.common.tuning import (
    FAR_FROM_ZERO_COUNTS,
    FAR_FROM_ZERO_SHARE,
    OPPOSITE_WEIGHT,
    WEIGHTS_FAR_FROM_ZERO,
    WEIGHTS_NEAR_ZERO,
)
from sigemd_dask.methods.sigemd.cells.distances import DistanceTest

# In comparisons of this many cells, shortcuts to large p-values err by a factor of 1.4 in about 1 gene of 300, and in
# those of under 100 cells in 1 of 30. Measured on the cases of benchmarks/null_accuracy.py.
CELLS_FOR_SHORTCUTS = 500
# A part that can lower a gene's p-value by no more than this factor keeps its estimate.
HARDLY_MATTERS = 1.3
WEIGHTS = Weights(WEIGHTS_NEAR_ZERO, WEIGHTS_FAR_FROM_ZERO, OPPOSITE_WEIGHT)


def combine(
    all_cells: DistanceTest, detection: Detection, nonzero_cells: DistanceTest, far: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """Simes's test of all cells, of detection with the nonzero cells, and of these alone.

    `far` is from far_from_zero, and `cells` holds each comparison's number. The nonzero cells' p-value is made accurate
    only for the genes whose result it could decide.
    """
    shortcuts = cells >= CELLS_FOR_SHORTCUTS
    of_all = all_cells.settle_by(detection.log_p, shortcuts).make_accurate().log_p

    def combined(of_nonzero: np.ndarray) -> np.ndarray:
        log_p = np.empty(of_all.shape)
        combine_parts(of_all, detection, of_nonzero, nonzero_cells.found.signed, far, WEIGHTS, log_p)
        return log_p

    at_best, at_worst = combined(least_true_log_p(nonzero_cells.log_p)), combined(np.zeros(of_all.shape))
    decides = at_best < np.minimum(at_worst - np.log(HARDLY_MATTERS), shortcuts * np.log(2 * PLAINLY_LARGE))
    # A curve that ends short of the observed table gives p = 0.
    return combined(nonzero_cells.make_accurate(decides | np.isinf(nonzero_cells.log_p)).log_p)


def far_from_zero(mean_nonzero: np.ndarray, share_of_zeros: np.ndarray) -> np.ndarray:
    """From 0 to 1: how far a gene has many zeros although its other values are high.

    Such zeros are noise in the distance of all cells, so the nonzero cells deserve a larger weight of their own.
    """
    return _ramp(mean_nonzero, *FAR_FROM_ZERO_COUNTS) * _ramp(share_of_zeros, *FAR_FROM_ZERO_SHARE)


def _ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    return ((values - start) * (1 / (end - start))).clip(0, 1)
