"""Which of a gene's three parts need an accurate p-value before they are combined. All are natural logarithms."""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.lanes import padded
from sigemd_dask.kernels.sigemd.combination import Weights, combine_parts
from sigemd_dask.kernels.sigemd.detection import Detection
from sigemd_dask.kernels.sigemd.null.rough import PLAINLY_LARGE, least_true_log_p
from sigemd_dask.kernels.sigemd.null.smooth import ACCURATE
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
    parts = _Parts(of_all, detection, nonzero_cells.found.signed, far)

    # The tests whose nonzero cells have only an estimate, repeated to make one row of whole bundles.
    estimated = np.flatnonzero(nonzero_cells.found.quality != ACCURATE)
    estimated = np.resize(estimated, (1, padded(len(estimated))))
    own, estimates = parts.take(estimated), nonzero_cells.log_p.take(estimated)
    at_best, at_worst = own.combined(least_true_log_p(estimates)), own.combined(np.zeros(estimated.shape))
    plainly_large = shortcuts.take(estimated // far.shape[1]) * np.log(2 * PLAINLY_LARGE)
    could_decide = at_best < np.minimum(at_worst - np.log(HARDLY_MATTERS), plainly_large)
    wanted = np.zeros(far.shape, bool)
    # A curve that ends short of the observed table gives p = 0.
    wanted.put(estimated, could_decide | np.isinf(estimates))
    return parts.combined(nonzero_cells.make_accurate(wanted).log_p)


class _Parts(NamedTuple):
    """All that a gene's p-value depends on, but for the p-value of its nonzero cells."""

    of_all: np.ndarray
    detection: Detection
    signed_nonzero: np.ndarray
    far: np.ndarray

    def take(self, tests: np.ndarray) -> "_Parts":
        detection = Detection(*(values.take(tests) for values in self.detection))
        return _Parts(self.of_all.take(tests), detection, self.signed_nonzero.take(tests), self.far.take(tests))

    def combined(self, of_nonzero: np.ndarray) -> np.ndarray:
        log_p = np.empty(of_nonzero.shape)
        combine_parts(self.of_all, self.detection, of_nonzero, self.signed_nonzero, self.far, WEIGHTS, log_p)
        return log_p


def far_from_zero(mean_nonzero: np.ndarray, share_of_zeros: np.ndarray) -> np.ndarray:
    """From 0 to 1: how far a gene has many zeros although its other values are high.

    Such zeros are noise in the distance of all cells, so the nonzero cells deserve a larger weight of their own.
    """
    return _ramp(mean_nonzero, *FAR_FROM_ZERO_COUNTS) * _ramp(share_of_zeros, *FAR_FROM_ZERO_SHARE)


def _ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    return ((values - start) * (1 / (end - start))).clip(0, 1)
