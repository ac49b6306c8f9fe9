"""The Earth Mover's Distance between the sides' mean histograms, at one depth. No p-value rests on it."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sigemd_dask.kernels.samples.sums import Thinning, earth_movers
from sigemd_dask.methods.sigemd.samples.fitting.models import unit_precisions
from sigemd_dask.methods.sigemd.samples.fitting.regression import Model, fit
from sigemd_dask.methods.sigemd.samples.sums import Libraries

# Units whose depths agree to within one such step of log2 depth are thinned together.
THINNING_STEP = 1 / 16
# In a joint test, at most this many points, evenly spaced, are compared with the first.
MOST_POINTS = 20


class CommonDepth(NamedTuple):
    """The depth to which a comparison's units are thinned."""

    log_depth: float  # log2 of that of a mean cell, over the median cell's
    kept: np.ndarray  # the share of each unit's counts that is left

    @property
    def steps(self) -> np.ndarray:
        return np.rint(-np.log2(self.kept) / THINNING_STEP).astype(np.int64)


class Contrast(NamedTuple):
    """Turns the units' histograms into the difference between the sides."""

    weights: sp.csr_array  # steps of thinning by units
    thinning: Thinning


def common_depth(libraries: Libraries, size_factors: np.ndarray, can_thin: bool) -> CommonDepth:
    """That of the shallowest unit, but at least half of the shallower side's median, so that one cannot drag all."""
    if not can_thin:
        return CommonDepth(0.0, np.ones(len(size_factors)))
    depths = libraries.depth * size_factors / libraries.cells
    shallower = min(np.median(depths[libraries.sides == side]) for side in np.unique(libraries.sides))
    target = max(depths.min(), shallower / 2)
    return CommonDepth(float(np.log2(target)), np.minimum(target / depths, 1))


def contrast_weights(models: list[Model], cells: np.ndarray) -> np.ndarray:
    """Each unit's weight in the adjusted difference between the sides, the same for all genes.

    It has one row, or for a joint test one for the difference of each point from the first.
    """
    total, precision = np.zeros((1, len(cells))), 0.0
    for model in models:
        variances = (model.squared_observations @ (1 / unit_precisions(cells)))[None]
        fitted = fit(model, np.zeros(variances.shape), variances, 0.0)
        weights = fitted.influence[0] @ model.observations
        if model.joint:
            later = np.unique(np.linspace(1, len(model.points) - 1, MOST_POINTS).round().astype(np.int64))
            return (model.points[later] - model.points[0]) @ weights
        total += weights / fitted.covariance.item()
        precision += 1 / fitted.covariance.item()
    return total / precision


def make_contrast(
    cell_weights: np.ndarray, steps: np.ndarray, all_steps: np.ndarray, chances: np.ndarray, bins: np.ndarray
) -> Contrast:
    """`chances` holds the thinning of each of `all_steps`, which lacks the step 0."""
    own_steps, row = np.unique(steps, return_inverse=True)
    chosen = np.where(own_steps > 0, np.searchsorted(all_steps, own_steps), -1)
    weights = sp.csr_array((cell_weights.astype(np.float32), (row, np.arange(len(row)))))
    return Contrast(weights, Thinning(chances, chosen, bins))


def distance_and_shift(histograms: np.ndarray, starts: np.ndarray, contrasts: list[Contrast]) -> np.ndarray:
    """Both in bins, for each gene, of the contrast that has its largest distance."""
    found = [earth_movers(own.weights @ histograms, starts, own.thinning) for own in contrasts]
    return reduce(lambda best, other: np.where(other[0] > best[0], other, best), found)
