"""The null's tail where many cells share the variance.

The cumulative differences are D = -g L + R, with R about normal and independent of L. For a given R,
T = sum |D| is convex in L, so T >= t outside an interval of L. The p-value is L's probability beyond that
interval's ends, averaged over a fixed set of R. L's own tail comes from its skewness, or far out from a saddlepoint.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import lean_kernel
from sigemd_dask.kernels.elementary import exp, log_add, scaled_normal_tail
from sigemd_dask.kernels.null.tilt import extreme, saddlepoint

SEGMENTS = 16
POINTS = 64
# This many deviations out, R hardly ever turns the sign of a D, and T is |L|.
NO_EXCESS = 15


def _normal_points() -> np.ndarray:
    """Points in opposite pairs whose covariance is exactly the identity. RandomState's stream never changes."""
    half = np.linalg.qr(np.random.RandomState(0).standard_normal((POINTS // 2, SEGMENTS)))[0].T * math.sqrt(POINTS / 2)
    return np.ascontiguousarray(np.hstack([half, -half]))


_NORMAL_POINTS = _normal_points()


class Moments(NamedTuple):
    """Of L under the null."""

    variance: float
    skewness: float
    effective_cells: float  # V^2 over the cells' fourth moments: about how many cells share the variance
    stratum_cells: float  # the harmonic mean of the strata's sizes, weighted by their variance


@lean_kernel
def moments(atoms: np.ndarray, strata: np.ndarray) -> Moments:
    variance = third = fourth = per_cell = 0.0
    for index in range(len(strata)):
        stratum = strata[index]
        sum2 = sum3 = sum4 = 0.0
        for number in range(stratum.start, stratum.stop):
            distance = atoms[number].bin - stratum.mean
            square = atoms[number].pooled * distance * distance
            sum2 += square
            sum3 += square * distance
            sum4 += square * distance * distance
        weight = _sampling_weight(stratum.group, stratum.pooled)
        variance += weight * sum2
        third += weight * sum3 * (stratum.pooled - 2 * stratum.group) / max(stratum.pooled - 2, 1)
        fourth += weight * sum4
        per_cell += weight * sum2 / stratum.pooled
    return Moments(
        variance, third / (variance * math.sqrt(variance)), variance * variance / fourth, variance / per_cell
    )


@lean_kernel
def _sampling_weight(group: int, pooled: int) -> float:
    """The variance of a sum over `group` of `pooled` cells, for each unit of their sum of squares."""
    return group * (pooled - group) / (pooled * (pooled - 1.0))


@lean_kernel
def lattice_span(atoms: np.ndarray, strata: np.ndarray) -> int:
    """The step between the values that L can take."""
    span = 0
    for index in range(len(strata)):
        for number in range(strata[index].start + 1, strata[index].stop):
            gap = atoms[number].bin - atoms[number - 1].bin
            while gap:
                span, gap = gap, span % gap
            if span == 1:
                return 1
    return span


@lean_kernel
def smooth_log_p(
    atoms: np.ndarray,
    strata: np.ndarray,
    columns: np.ndarray,
    observed: float,
    null: Moments,
    covariance: np.ndarray,
    by_point: np.ndarray,
) -> float:
    """log P(T >= observed). `covariance` is SEGMENTS + 3 by SEGMENTS, and `by_point` SEGMENTS + 4 by POINTS."""
    ends, z = by_point[SEGMENTS], by_point[SEGMENTS + 1]
    span, deviation = lattice_span(atoms, strata), math.sqrt(null.variance)
    standard = observed / deviation
    if standard > NO_EXCESS and null.effective_cells > standard:
        for point in range(POINTS):
            ends[point] = observed
    else:
        _upper_ends(covariance, _segment_covariance(atoms, strata, columns, covariance), observed, by_point)
    near = standard < 2 or standard**4 < 2 * null.effective_cells

    log_p, sign = -math.inf, 1 if null.skewness >= 0 else -1
    for _ in range(2):
        # The points come in opposite pairs, so the lower ends mirror the upper ones.
        if near:
            bend = sign * null.skewness / 6
            for point in range(POINTS):
                y = (ends[point] - span / 2) / deviation
                z[point] = y - bend * (y * y - 1)
            log_p = log_add(log_p, _log_mean_tail(z, ends))
        else:
            reach, log_extreme = extreme(atoms, strata, sign, False)
            target = min(observed, reach) - span / 2
            at_target, slope = saddlepoint(atoms, strata, sign * target, reach, null.variance, null.skewness, span)
            within_reach = reach * (1 + 1e-9)
            for point in range(POINTS):
                beyond = ends[point] > within_reach
                z[point] = 1e100 if beyond else at_target + slope * (ends[point] - span / 2 - target)
            log_side = _log_mean_tail(z, ends)
            if observed > reach / 2:
                log_extreme = extreme(atoms, strata, sign, True)[1]
                log_side = max(log_side, log_extreme) if observed <= within_reach else log_side
            log_p = log_add(log_p, log_side)
            if observed <= reach / 2 and abs(null.skewness) * standard**3 > 60:
                break  # the lighter tail is about e^(-skewness z^3 / 3) of this one
        sign = -sign
    return log_p


@lean_kernel
def _segment_covariance(atoms: np.ndarray, strata: np.ndarray, columns: np.ndarray, covariance: np.ndarray) -> int:
    """The covariance of D summed over each of a few runs of bins, in the lower triangle. Returns their number.

    With f_k(v) the bins of run k at or above v, w_k their number and A_k = sum m f_k, a stratum adds
    a (N - a) / (N (N - 1)) times A_j (w_k - A_k / N) for j < k, and times sum m f_k^2 - A_k^2 / N for j = k.
    """
    widths, sums, squares = covariance[SEGMENTS], covariance[SEGMENTS + 1], covariance[SEGMENTS + 2]
    n_segments = _cut_segments(columns)
    for k in range(SEGMENTS):
        widths[k] = 0
        for j in range(SEGMENTS):
            covariance[k, j] = 0
    for index in range(len(columns) - 1, -1, -1):
        widths[columns[index].segment] += columns[index].gap
        columns[index].drawn = widths[columns[index].segment]

    for index in range(len(strata)):
        stratum = strata[index]
        weight = _sampling_weight(stratum.group, stratum.pooled)
        first, last = columns[atoms[stratum.start].column].segment, columns[atoms[stratum.stop - 1].column].segment
        number, below = stratum.start, 0
        for k in range(first, last + 1):
            sums[k] = below * widths[k]
            squares[k] = sums[k] * widths[k]
            while number < stratum.stop and columns[atoms[number].column].segment == k:
                bins, cells = columns[atoms[number].column].drawn, atoms[number].pooled
                sums[k] += cells * bins
                squares[k] += cells * bins * bins
                below += cells
                number += 1
            mean = sums[k] / stratum.pooled
            covariance[k, k] += weight * (squares[k] - sums[k] * mean)
            above = weight * (widths[k] - mean)
            for j in range(first, k):
                covariance[k, j] += above * sums[j]
    return n_segments


@lean_kernel
def _cut_segments(columns: np.ndarray) -> int:
    """Give each run of columns about an equal part of T, for which sqrt(F (1 - F)) of the pooled F is a guide."""
    cells = columns[len(columns) - 1].expected
    total = 0.0
    for index in range(len(columns)):
        total += columns[index].gap * math.sqrt(max(columns[index].expected * (cells - columns[index].expected), 0.0))
    segment, passed, previous = -1, 0.0, -1
    for index in range(len(columns)):
        part = index if len(columns) <= SEGMENTS else min(int(SEGMENTS * passed / total), SEGMENTS - 1)
        segment += part != previous
        columns[index].segment, previous = segment, part
        passed += columns[index].gap * math.sqrt(max(columns[index].expected * (cells - columns[index].expected), 0.0))
    return segment + 1


@lean_kernel
def _upper_ends(covariance: np.ndarray, size: int, observed: float, by_point: np.ndarray) -> None:
    """For each point R, the largest l with sum |g l + R| = observed, or -inf if the sum always exceeds it."""
    g = covariance[SEGMENTS]
    variance = 0.0
    for k in range(size):
        g[k] = 0
        for j in range(size):
            g[k] += covariance[max(j, k), min(j, k)]
        variance += g[k]
    for k in range(size):
        g[k] /= variance

    # R = C z for the Cholesky factor C of the covariance given L, which is singular.
    for k in range(size):
        for point in range(POINTS):
            by_point[k, point] = 0
        for j in range(k + 1):
            value = covariance[k, j] - g[k] * g[j] * variance
            for i in range(j):
                value -= covariance[k, i] * covariance[j, i]
            if j < k:
                value = value / covariance[j, j] if covariance[j, j] else 0.0
            else:
                value = math.sqrt(value) if value > 1e-10 * variance else 0.0
            covariance[k, j] = value
            for point in range(POINTS):
                by_point[k, point] += value * _NORMAL_POINTS[j, point]

    # Newton's steps from l = observed descend to the root, since the sum is convex and at least |l|.
    ends, value_at, slope_at = by_point[SEGMENTS], by_point[SEGMENTS + 1], by_point[SEGMENTS + 2]
    for point in range(POINTS):
        ends[point] = observed
    for _ in range(4):
        for point in range(POINTS):
            value_at[point] = slope_at[point] = 0
        for k in range(size):
            share = g[k]
            for point in range(POINTS):
                difference = share * ends[point] + by_point[k, point]
                value_at[point] += abs(difference)
                slope_at[point] += share if difference >= 0 else -share
        for point in range(POINTS):
            end = ends[point] - (value_at[point] - observed) / slope_at[point]
            ends[point] = end if slope_at[point] > 1e-9 and end > -observed else -math.inf


@lean_kernel
def _log_mean_tail(z: np.ndarray, ends: np.ndarray) -> float:
    """log of the mean normal tail at z. A point with no end gives this side one half."""
    least = math.inf
    for point in range(POINTS):
        z[point] = 0.0 if ends[point] == -math.inf else z[point]
        least = min(least, max(z[point], 0.0))
    for point in range(POINTS):
        tail = scaled_normal_tail(abs(z[point])) * exp((least * least - z[point] * z[point]) / 2)
        z[point] = tail if z[point] >= 0 else 1 - tail
    total = 0.0
    for point in range(POINTS):
        total += z[point]
    return math.log(total / POINTS) - least * least / 2 if least < 1e99 else -math.inf
