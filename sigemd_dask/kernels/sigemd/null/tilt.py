"""The null tilted exponentially in L, which both the saddlepoint and the weighted draws start from.

A stratum's smaller side holds a of its cells, the share f. The tilt multiplies a cell's odds of joining that side by
e^u, with u = offset + sign theta (value - mean). The offsets are solved so that each stratum still expects a cells,
and theta so that L expects a target. With the growth g = f (e^u - 1), a cell's chance is f + (1 - f) g / (1 + g).
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.float32 import LARGEST_EXPONENT, ONE, TINY, ZERO, expm1, log, log1p, zeros
from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, count_true, fused, where
from sigemd_dask.kernels.sigemd.null.contingency import Contingency
from sigemd_dask.kernels.sigemd.null.moments import Moments

MOST_STEPS = 60
# A tilt is solved when one more step would add about this share to its divergence. That much is corrected for.
TOLERANCE = 0.004


class Tilt(NamedTuple):
    theta: Lanes
    variance: Lanes  # of L under the tilt
    miss: Lanes  # the target less the L that the tilt expects
    gain: Lanes  # what one more step would add to the divergence


@lean_kernel
def solve_tilt(table: Contingency, wanted: Lanes, tail: Lanes, target: Lanes, null: Moments) -> Tilt:
    """Newton's steps in theta and all offsets at once, until `tail` L expects `target`. `tail` is 1 or -1."""
    strata, standard = table.strata, target / null.deviation
    # The first guess is exact for a Poisson count of equal jumps, whose mean rises as e^(jump theta).
    rise = max(tail * null.skewness * standard, -0.9)
    theta = min(standard / null.deviation * where(abs(rise) > 1e-6, log1p(rise) / rise, ONE), 0.5)
    for index in range(len(strata)):
        stratum = strata[index]
        inverse = 1 / max(stratum.pooled, 1.0)
        stratum.sign = where(stratum.group < stratum.others, tail, where(stratum.group > stratum.others, -tail, ONE))
        stratum.share, stratum.step = min(stratum.group, stratum.others) * inverse, 0
        stratum.offset = max(theta * theta * stratum.squares * inverse * (stratum.share - 0.5), -2.0)

    unsolved, log_step, variance, miss, gain = wanted, zeros(), zeros(), zeros(), zeros()
    for steps in range(MOST_STEPS):
        reached = variance = unbalanced = zeros()
        for index in range(len(strata)):
            own_reached, own_variance, own_unbalanced = _weigh(table.bars, strata[index], theta, unsolved)
            reached, variance, unbalanced = reached + own_reached, variance + own_variance, unbalanced + own_unbalanced
        miss, variance = target - reached, max(variance, 1e-9)
        gain = min(unbalanced + miss * miss / variance, TOLERANCE * theta * target) / 2
        unsolved &= gain >= TOLERANCE * theta * target / 2
        if not count_true(unsolved) or steps == MOST_STEPS - 1:
            break
        # Newton's step on log-log axes suits both an exponential rise and a straight one.
        reached = max(reached, 0.1 * target)
        log_step = _restrained(log(target / reached) * reached / (theta * variance), log_step, 0.02, 1.0)
        change = where(unsolved, theta * expm1(min(log_step, 1.0)), ZERO)
        theta += change
        for index in range(len(strata)):
            stratum = strata[index]
            stratum.offset += where(unsolved, stratum.step - stratum.tilted_mean * change, ZERO)
    return Tilt(theta, variance, miss, gain)


@inlined_kernel
def _restrained(step: Lanes, previous: Lanes, safe: float, first: float) -> Lanes:
    """Newton's steps overshoot where chances are near 0 or 1. One that turns back goes half as far as the last."""
    limit = where(step * previous < 0, max(abs(previous) / 2, safe), max(1.5 * abs(previous), first))
    return min(max(step, -limit), limit)


@inlined_kernel
def log_odds(stratum: np.record, theta: Lanes, value: Lanes) -> Lanes:
    """u"""
    return fused(stratum.sign * theta, value - stratum.mean, stratum.offset)


@inlined_kernel
def log_growth(growth: Lanes, u: Lanes) -> Lanes:
    """log(1 + g), also where e^u was too large to hold."""
    return log1p(growth) + where(growth > 0, max(u - LARGEST_EXPONENT, 0.0), ZERO)


@inlined_kernel
def _weigh(bars: np.ndarray, stratum: np.record, theta: Lanes, unsolved: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Once a stratum's offset has taken its step: its part of L and of L's variance, and twice that step's gain."""
    share, other_share = stratum.share, 1 - stratum.share
    surplus = first = centre = second = spread = zeros()
    for number in range(np.uint64(stratum.start), np.uint64(stratum.stop)):
        bar = bars[number]
        bar.growth = growth = share * expm1(log_odds(stratum, theta, bar.value))
        distance, stays = bar.value - stratum.mean, other_share / (1 + growth)
        gained = bar.pooled * (growth * stays)
        variance = fused(bar.pooled, share, gained) * stays
        surplus, first, spread = surplus + gained, fused(gained, distance, first), spread + variance
        centre, second = fused(variance, distance, centre), fused(variance * distance, distance, second)
    # A stratum that the tilt has decided keeps a trace of spread, so that rounding cannot make its step large.
    inverse = 1 / (max(spread, 0.0) + 1e-4 + 1e-6 * share * stratum.pooled)
    mean, step = centre / max(spread, TINY), -surplus * inverse
    mean = where(spread > 1e-6 * share * stratum.pooled, mean, ZERO)
    stratum.step = where(unsolved, _restrained(step, stratum.step, 0.5, 2.0), stratum.step)
    stratum.tilted_mean = stratum.sign * mean
    stratum.spread = max(spread - surplus * (2 * spread / max(fused(share, stratum.pooled, surplus), TINY) - 1), 0.0)
    return stratum.sign * (first - surplus * mean), max(second - centre * mean, 0.0), -surplus * step


@lean_kernel
def log_partition(table: Contingency, theta: Lanes) -> Lanes:
    """sum_s [sum m log(1 + g) - offset a] of the solved tilt."""
    total = zeros()
    for index in range(len(table.strata)):
        stratum = table.strata[index]
        own = -stratum.offset * stratum.share * stratum.pooled
        for number in range(np.uint64(stratum.start), np.uint64(stratum.stop)):
            bar = table.bars[number]
            own = fused(bar.pooled, log_growth(bar.growth, log_odds(stratum, theta, bar.value)), own)
        total += own
    return total


@lean_kernel
def saddlepoint(table: Contingency, wanted: Lanes, tail: Lanes, target: Lanes, null: Moments, span: Lanes) -> Lanes:
    """Skovgaard's z, for which P(tail L >= target) is the normal tail at z.

    z = w + log(u / w) / w, with w^2 / 2 the tilt's divergence from the null and, for L on a lattice of `span`,
    u = (2 / span) sinh(span theta / 2) sqrt(V prod_s U_s / U_s at theta 0). Each spread U has 1 / (2 pi) added,
    which keeps 1 / sqrt(2 pi U) a probability in a stratum that the tilt has all but decided.
    """
    tilt, log_spreads = solve_tilt(table, wanted, tail, target, null), zeros()
    for index in range(len(table.strata)):
        stratum = table.strata[index]
        at_rest = stratum.share * (1 - stratum.share) * stratum.pooled
        log_spreads += log((1 + 2 * math.pi * stratum.spread) / (1 + 2 * math.pi * at_rest))
    w = math.sqrt(2 * max(tilt.theta * target - log_partition(table, tilt.theta) + tilt.gain, 1e-6))
    theta = min(max(tilt.theta + tilt.miss / tilt.variance, tilt.theta / 2), 2 * tilt.theta)
    log_ratio = span * theta / 2 + log(-expm1(-span * theta) / span * math.sqrt(tilt.variance) / w) + log_spreads / 2
    return w + log_ratio / w


@lean_kernel
def tilted_cells(table: Contingency) -> Lanes:
    """About how many cells share L's variance under the solved tilt, or 0 if most of them move L by one amount."""
    variance = fourth = movers = commonest = zeros()
    for index in range(len(table.strata)):
        stratum, fullest = table.strata[index], zeros()
        for number in range(np.uint64(stratum.start), np.uint64(stratum.stop)):
            fullest = max(fullest, table.bars[number].pooled)
        for number in range(np.uint64(stratum.start), np.uint64(stratum.stop)):
            bar = table.bars[number]
            stays = (1 - stratum.share) / (1 + bar.growth)
            own, distance = (
                bar.pooled * stays * (1 - stays),
                bar.value - stratum.mean - stratum.sign * stratum.tilted_mean,
            )
            variance += own * distance * distance
            fourth += own * distance * distance * distance * distance
            table.columns[bar.bin].excess += where(bar.pooled < fullest, own, ZERO)
    for index in range(len(table.columns)):
        column = table.columns[index]
        movers, commonest, column.excess = movers + column.excess, max(commonest, column.excess), 0
    return where(2 * commonest < movers, variance * variance / fourth, ZERO)
