"""The p-values of a gene's three parts become one. All are natural logarithms."""

from collections.abc import Callable

import numpy as np

from sigemd_dask.kernels.sigemd.detection import Detection
from sigemd_dask.kernels.sigemd.null.rough import PLAINLY_LARGE, least_true_log_p
from sigemd_dask.kernels.sigemd.null.smooth import LOG_P_RANKS_ONLY
from sigemd_dask.methods.common.tails import simes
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


def combine(
    all_cells: DistanceTest, detection: Detection, nonzero_cells: DistanceTest, far: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """Simes's test of all cells, of detection with the nonzero cells, and of these alone.

    `far` is from far_from_zero, and `cells` holds each comparison's number. The nonzero cells' p-value is made accurate
    only for the genes whose result it could decide.
    """
    shortcuts = cells >= CELLS_FOR_SHORTCUTS
    weights = [
        near + far * (other - near) for near, other in zip(WEIGHTS_NEAR_ZERO, WEIGHTS_FAR_FROM_ZERO, strict=True)
    ]
    of_all = all_cells.settle_by(detection.log_p, shortcuts).make_accurate().log_p
    fisher = _fisher(detection, nonzero_cells.found.signed)

    def combined(of_nonzero: np.ndarray) -> np.ndarray:
        return simes([of_all, fisher(of_nonzero), of_nonzero], weights)

    at_best = combined(least_true_log_p(nonzero_cells.log_p))
    decides = at_best < np.minimum(of_all - np.log(weights[0]), shortcuts * np.log(3 * PLAINLY_LARGE)) - 1e-9
    ranks_only = np.minimum(of_all, detection.log_p) < LOG_P_RANKS_ONLY
    return combined(nonzero_cells.make_accurate(decides, lumpy=~ranks_only).log_p)


def far_from_zero(mean_nonzero: np.ndarray, share_of_zeros: np.ndarray) -> np.ndarray:
    """From 0 to 1: how far a gene has many zeros although its other values are high.

    Such zeros are noise in the distance of all cells, so the nonzero cells deserve a larger weight of their own.
    """
    high = np.interp(mean_nonzero, FAR_FROM_ZERO_COUNTS, [0, 1])
    return high * np.interp(share_of_zeros, FAR_FROM_ZERO_SHARE, [0, 1])


def _fisher(detection: Detection, signed_nonzero: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The function that joins detection with a p-value of the nonzero cells.

    Given the margins the two are independent, so their product q has p = q (1 - log q). Detection counts whole cells,
    so it enters with half the chance of the observed number left out: its mid-p-value. Where both parts move the same
    way, the distance of all cells sees that too. So more of the weight goes to the outcomes in which they move apart.
    """
    # Each further cell makes the tail about e^(-L / variance) times as heavy.
    next_share = np.exp(-np.abs(detection.signed) / detection.variance.clip(1e-9))
    mid_log_p = detection.log_p + np.log((1 + next_share) / 2)
    apart = detection.signed * signed_nonzero < -1e-9
    log_weight = np.where(apart, np.log(OPPOSITE_WEIGHT), np.log(2 - OPPOSITE_WEIGHT))

    def joined(of_nonzero: np.ndarray) -> np.ndarray:
        log_product = mid_log_p + of_nonzero
        return np.minimum(log_product + np.log(1 - log_product) - log_weight, 0)

    return joined
