"""The p-values of a gene's three parts become one, by Fisher's and Simes's tests. All are natural logarithms."""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.elementary import exp, log
from sigemd_dask.kernels.runtime.compiling import bundle_entry, lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, bundles, convert, where
from sigemd_dask.kernels.sigemd.detection import Detection


class Weights(NamedTuple):
    """Simes's weights of all cells, of detection with the nonzero cells, and of the nonzero cells alone."""

    near: tuple[float, float, float]
    far: tuple[float, float, float]
    opposite: float  # of detection and the nonzero cells moving apart, out of 2 for that and their moving together


@bundle_entry
def combine_parts(
    of_all: np.ndarray,
    detection: Detection,
    of_nonzero: np.ndarray,
    signed_nonzero: np.ndarray,
    far: np.ndarray,
    weights: Weights,
    combined: np.ndarray,
) -> None:
    """Each array is comparisons by genes. `far` is how far each test's weights lie from `near` towards `far`."""
    for comparison in range(len(combined)):
        for bundle in range(bundles(combined).shape[1]):
            place = comparison, bundle
            all_cells, nonzero, share = bundles(of_all)[place], bundles(of_nonzero)[place], bundles(far)[place]
            signed = bundles(detection.signed)[place]
            # Detection counts whole cells, so it enters with half the chance of the observed number left out: its
            # mid-p-value. Each further cell makes the tail about e^(-L / variance) times as heavy.
            next_share = exp(-abs(signed) / max(bundles(detection.variance)[place], 1e-9))
            product = bundles(detection.log_p)[place] + log((1 + next_share) / 2) + nonzero
            # Given the margins the two are independent, so their product q has p = q (1 - log q). Where both move the
            # same way, the distance of all cells sees that too, so more of the weight goes to their moving apart.
            apart = signed * convert(bundles(signed_nonzero)[place], np.float64) < -1e-9
            log_weight = where(apart, math.log(weights.opposite), math.log(2 - weights.opposite))
            both = min(product + log(1 - product) - log_weight, 0.0)

            a = weights.near[0] + share * (weights.far[0] - weights.near[0])
            b = weights.near[1] + share * (weights.far[1] - weights.near[1])
            c = weights.near[2] + share * (weights.far[2] - weights.near[2])
            least = min(_simes(all_cells, a, both, b, nonzero, c), _simes(both, b, all_cells, a, nonzero, c))
            least = min(least, _simes(nonzero, c, all_cells, a, both, b))
            bundles(combined)[place] = where(least < -1e-12, least, 0.0)


@lean_kernel
def _simes(own: Lanes, weight: Lanes, second: Lanes, second_weight: Lanes, third: Lanes, third_weight: Lanes) -> Lanes:
    """A p-value over the summed weight of all that are as small."""
    return own - log(weight + where(second <= own, second_weight, 0.0) + where(third <= own, third_weight, 0.0))
