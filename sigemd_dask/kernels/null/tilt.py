"""The null tilted exponentially in L, which both the saddlepoint and the weighted draws start from.

A cell of stratum s in bin v joins the group with p = logistic(offset_s + theta (v - mean_s)), each offset
solved so that the stratum expects its a cells.
"""

import math

import numpy as np

from sigemd_dask.kernels.compiling import lean_kernel
from sigemd_dask.kernels.elementary import exp, log1p, log_choose

MOST_STEPS = 60


@lean_kernel
def extreme(atoms: np.ndarray, strata: np.ndarray, sign: int, with_probability: bool) -> tuple[float, float]:
    """The largest possible sign * L, and the log probability of the one table that reaches it."""
    reach = log_p = 0.0
    for index in range(len(strata)):
        stratum = strata[index]
        number, left = stratum.stop - 1 if sign > 0 else stratum.start, stratum.group
        while left > atoms[number].pooled:
            reach += atoms[number].pooled * (atoms[number].bin - stratum.mean)
            left -= atoms[number].pooled
            number -= sign
        reach += left * (atoms[number].bin - stratum.mean)
        if with_probability:
            log_p += log_choose(atoms[number].pooled, left) - log_choose(stratum.pooled, stratum.group)
    return sign * reach, log_p


@lean_kernel
def solve_tilt(
    atoms: np.ndarray, strata: np.ndarray, target: float, reach: float, variance: float, skewness: float
) -> tuple[float, float, float]:
    """Find the theta at which L expects about `target`, leaving each stratum's offset and spread for it.

    Returns theta, the L that it expects, and that expectation's slope, which is L's tilted variance.
    """
    for index in range(len(strata)):
        stratum = strata[index]
        stratum.offset = math.log(stratum.group / (stratum.pooled - stratum.group))
        stratum.offset_step = stratum.tilted_mean = 0
    sign, size = math.copysign(1, target), abs(target)
    room = min(size, reach - size)
    # The first guess is exact for a Poisson count of equal jumps, whose mean rises as e^(jump theta).
    jump = sign * skewness * math.sqrt(variance)
    growth = max(jump * size / variance, -0.9)
    theta = min(size / variance * (math.log1p(growth) / growth if growth else 1.0), 0.5)
    low, high, previous = 0.0, math.inf, 0.0
    expected = slope = 0.0
    for _ in range(MOST_STEPS):
        expected = slope = 0.0
        for index in range(len(strata)):
            stratum = strata[index]
            stratum.offset += stratum.offset_step - stratum.tilted_mean * sign * (theta - previous)
            own_expected, own_slope = _balance(atoms, strata, index, sign * theta)
            expected += own_expected
            slope += own_slope
        previous, reached = theta, sign * expected
        if abs(reached - size) < max(0.05 * math.sqrt(slope), 0.01 * room):
            break
        low, high = (theta, high) if reached < size else (low, theta)
        # Newton's step on log-log axes suits both an exponential rise and a straight one.
        step = math.log(size / max(reached, 1e-300)) * reached / (theta * slope + 1e-300)
        theta *= math.exp(min(max(step, -1.5), 1.0))
        if not low < theta < high:
            theta = (low + high) / 2 if high < math.inf else 2 * low
    return sign * previous, expected, slope


@lean_kernel
def _balance(atoms: np.ndarray, strata: np.ndarray, index: int, theta: float) -> tuple[float, float]:
    """Solve one stratum's offset. With u = m p (1 - p), return sum m p d and sum u (d - mean_u d)^2, d = v - mean."""
    stratum = strata[index]
    low, high, stride = -math.inf, math.inf, 2.0
    first = missing = second = centre = 0.0
    for _ in range(MOST_STEPS):
        missing, first, spread, centre, second = np.float64(stratum.group), 0.0, 1e-300, 0.0, 0.0
        for number in range(stratum.start, stratum.stop):
            distance = atoms[number].bin - stratum.mean
            odds = exp(-stratum.offset - theta * distance)
            p = 1 / (1 + odds)
            cells = atoms[number].pooled * p
            u = cells * (odds * p)
            missing -= cells
            first += cells * distance
            spread += u
            centre += u * distance
            second += u * distance * distance
        step = missing / spread
        stratum.spread, stratum.tilted_mean = spread, centre / spread
        if abs(step) < 0.03 or abs(missing) < 1e-4:
            stratum.offset_step = min(max(step, -0.03), 0.03)
            break
        low, high = (stratum.offset, high) if step > 0 else (low, stratum.offset)
        stratum.offset += min(max(step, -stride), stride)
        stride *= 2
        if not low < stratum.offset < high:
            stratum.offset = (low + high) / 2
    return first + missing * stratum.tilted_mean, max(second - centre * stratum.tilted_mean, 0.0)


@lean_kernel
def log_partition(atoms: np.ndarray, strata: np.ndarray, theta: float) -> float:
    """sum_s [sum m log(1 + e^(offset + theta (v - mean))) - offset a]"""
    total = 0.0
    for index in range(len(strata)):
        stratum = strata[index]
        total -= stratum.offset * stratum.group
        for number in range(stratum.start, stratum.stop):
            eta = stratum.offset + theta * (atoms[number].bin - stratum.mean)
            total += atoms[number].pooled * (max(eta, 0.0) + log1p(exp(-abs(eta))))
    return total


@lean_kernel
def saddlepoint(
    atoms: np.ndarray, strata: np.ndarray, target: float, reach: float, variance: float, skewness: float, span: int
) -> tuple[float, float]:
    """Skovgaard's z, for which P(L beyond target) is the normal tail at z, and its slope in |target|.

    z = w + log(u / w) / w, with w^2 / 2 the tilt's divergence from the null and, for L on a lattice of `span`,
    u = (2 / span) sinh(span theta / 2) sqrt(V prod_s U_s / U_s at theta 0). Each U has 1 / (2 pi) added,
    which keeps 1 / sqrt(2 pi U) a probability in a stratum that the tilt has all but decided.
    """
    theta, expected, slope = solve_tilt(atoms, strata, target, reach, variance, skewness)
    slope = max(slope, 1e-9)
    divergence = theta * target - log_partition(atoms, strata, theta) + (target - expected) ** 2 / (2 * slope)
    log_spreads = 0.0
    for index in range(len(strata)):
        stratum = strata[index]
        share = stratum.group / stratum.pooled
        divergence -= stratum.group * math.log(share) + (stratum.pooled - stratum.group) * math.log1p(-share)
        divergence += stratum.spread * stratum.offset_step**2 / 2
        log_spreads += math.log((1 + 2 * math.pi * stratum.spread) / (1 + 2 * math.pi * stratum.group * (1 - share)))
    theta = max(abs(theta + (target - expected) / slope), 1e-9)
    w = math.sqrt(2 * max(divergence, 1e-6))
    log_u = math.log(2 / span * math.sinh(min(span * theta / 2, 700)) * math.sqrt(slope)) + log_spreads / 2
    return w + (log_u - math.log(w)) / w, theta / w
