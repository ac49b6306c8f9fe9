"""A p-value from the null's moments alone. Most tests are null, and need nothing better.

T is |L| if all D_b have one sign, and larger if they do not. With S their summed deviations, and all in units of L's
deviation, S is 1 where they move as one. A T of t is then as rare as an |L| of

    y = t - 0.44 S (S - 1) / ((t / S)^2 + 0.32)

The numbers were fitted to normal D with the covariances of 450 tables, for t from 0.6 to 9, where p errs by 10%.
"""

import math

import numpy as np

from sigemd_dask.kernels.common.float32 import ONE, ZERO, expm1, log1p, log_add, log_normal_tail
from sigemd_dask.kernels.runtime.compiling import lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, where
from sigemd_dask.kernels.sigemd.null.contingency import Observed
from sigemd_dask.kernels.sigemd.null.moments import Moments

# A rough p-value over the first number is within a factor of 1.5 if enough cells share the variance: LUMPY_CELLS,
# or 1 where L moves in equal steps. Over the second it is enough that the D_b move nearly as one.
PLAINLY_LARGE, NEARLY_ONE = 0.1, 0.7
LUMPY_CELLS = 3.0
_LOG_NEVER = np.float32(-700)


def least_true_log_p(rough: np.ndarray) -> np.ndarray:
    """What a rough p-value may hide: a factor of 1.5, and a fifth of its logarithm, as a gamma's far tail is heavy."""
    return 1.2 * rough - math.log(1.5)


@lean_kernel
def equivalent_size(observed: Observed, null: Moments) -> Lanes:
    """y"""
    t, s = observed.total / null.deviation, max(observed.deviations / null.deviation, 1.0)
    return t - 0.44 * s * (s - 1) / (t * t / (s * s) + 0.32)


@lean_kernel
def half_step(observed: Observed, null: Moments, span: Lanes) -> Lanes:
    """A tail on a lattice starts half a step early. T's excess over L blurs the lattice, and then half of that fits."""
    return max(span - (observed.deviations - null.deviation), span / 2) / 2


@lean_kernel
def moments_suffice(y: Lanes, null: Moments) -> Lanes:
    """Whether the fifth cumulant's term in log p is small, y deviations out."""
    return y * y * y * y * y < 3 * null.effective_cells * math.sqrt(null.effective_cells)


@lean_kernel
def rough_log_p(observed: Observed, null: Moments) -> tuple[Lanes, Lanes]:
    """Also returns where it is accurate enough for being large."""
    # With two occupied bins L moves in equal steps. Each tail then starts half a step before its first value.
    in_steps = observed.deviations < null.deviation * (1 + 1e-4)
    span = where(in_steps, observed.deviations * observed.deviations / observed.variances, ONE)
    step, early = span / null.deviation, half_step(observed, null, span) / null.deviation
    y = equivalent_size(observed, null)
    opposite = where(in_steps, np.floor(2 * y / step + 1 - 1e-3) * step - y, y)
    skewness, trusted = where(observed.signed < 0, -null.skewness, null.skewness), moments_suffice(y, null)
    beyond_gamma = where(trusted, null.excess_kurtosis - 1.5 * skewness * skewness, ZERO)
    log_p = log_add(_log_tail(y - early, skewness, beyond_gamma), _log_tail(opposite - early, -skewness, beyond_gamma))
    # Each D_b moves in whole cells. If all lie within half a cell of 0, no table has a smaller T.
    differs = observed.widest > 0.5 + 1e-4
    log_p = where(differs, min(log_p, 0.0), ZERO)
    smooth = (null.effective_cells >= LUMPY_CELLS) | (in_steps & (null.effective_cells >= 1))
    as_one = (null.deviation > 0.9 * observed.deviations) | ~differs
    return log_p, (as_one & (log_p > math.log(NEARLY_ONE))) | (smooth & (log_p > math.log(PLAINLY_LARGE)))


@lean_kernel
def _log_tail(y: Lanes, skewness: Lanes, beyond_gamma: Lanes) -> Lanes:
    """That of a gamma variable with this skewness, by Wilson and Hilferty's cube root.

    The kurtosis that the gamma lacks enters as in Cornish and Fisher's expansion.
    """
    skewness = where(abs(skewness) > 1e-6, skewness, 1e-6)
    growth = skewness * y / 2  # of the gamma variable, over its mean
    z = 6 / skewness * expm1(log1p(max(growth, -0.999)) / 3) + skewness / 6
    within_range = log_normal_tail(z - beyond_gamma * y * (y * y - 3) / 24)
    return where(growth > -1, within_range, where(y > 0, _LOG_NEVER, ZERO))
