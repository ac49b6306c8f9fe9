"""What strata and thinning cannot make up for when the sides differ in depth. A guard only ever raises a p-value."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from sigemd_dask.methods.common.tails import simes
from sigemd_dask.methods.common.tuning import GUARD_WEIGHTS, THINNING_ERROR


def allow_for_thinning(log_p: np.ndarray, log2fc: np.ndarray, error: np.ndarray, thinned_by: np.ndarray) -> np.ndarray:
    """Thinning takes a count to be in proportion to depth, which is only nearly so: UMIs saturate, for one.

    So the fold change has a further error, in proportion to the log2 by which its comparison was thinned. -log p is
    about half of a squared deviate, and the part of it that the fold change explains may not exceed what the fold
    change is worth with that error. Evidence beyond the fold change, as of a change of shape, is kept.
    """
    own, guarded = thinned_by > 0, log_p.copy()
    half_square, variance = log2fc[own] ** 2 / 2, error[own] ** 2 + 1e-100
    explained = np.minimum(-log_p[own], half_square / variance)
    worth = half_square / (variance + (THINNING_ERROR * thinned_by[own, None]) ** 2)
    guarded[own] += (explained - worth).clip(0)
    return guarded


def require_mean_or_shape(
    log_p: np.ndarray, mean_deviate: np.ndarray, of_shape: np.ndarray, unlike: np.ndarray
) -> np.ndarray:
    """For sides whose depths differ in more than location, which strata cannot match. Neither test depends on depth."""
    guarded = log_p.copy()
    guarded[unlike] = simes([_both_tails(mean_deviate[unlike]), of_shape[unlike]], GUARD_WEIGHTS)
    return np.maximum(log_p, guarded)


def beyond_depth(log_p: np.ndarray, depth_deviates: np.ndarray) -> np.ndarray:
    """Where values cannot be thinned exactly, strata set one side's small cells against the other's large ones.

    That moves a gene's deviate by about its correlation with depth, times the deviate of the sides' difference in
    depth, and so by less than the latter. This is the evidence that is left once that much is taken off.
    """
    beyond = _both_tails((-ndtri_exp(log_p - np.log(2)) - depth_deviates[:, None]).clip(0))
    return np.where(depth_deviates[:, None] > 0, np.maximum(log_p, beyond), log_p)


def require_mean_or_more_than_depth(
    log_p: np.ndarray, mean_deviate: np.ndarray, depth_deviates: np.ndarray
) -> np.ndarray:
    """Evidence that depth could explain needs the mean, which does not depend on depth."""
    return np.maximum(log_p, np.minimum(_both_tails(mean_deviate), beyond_depth(log_p, depth_deviates)))


def _both_tails(deviate: np.ndarray) -> np.ndarray:
    return np.log(2) + log_ndtr(-deviate)
