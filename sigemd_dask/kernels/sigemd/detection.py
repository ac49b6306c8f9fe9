"""The test of detection: the score test of the zero model within strata, which is Cochran, Mantel and Haenszel's.

A stratum is a two-by-two table of side and detection, with N cells. L is the group's detecting cells less those that
the null expects. Its tails come from a saddlepoint. At the tilt theta, a stratum has the table n with its margins
and the odds ratio e^(c theta), where c = N / (N - 1) makes the variance exact. With e the null's table,

    w^2 / 2 = sum n log(n / e) / c      V = sum c / sum(1 / n)      z = w + log(2 sinh(theta / 2) sqrt(V) / w) / w

and the chance of L reaching a value is the normal tail at the z of the tilt that expects half a cell less.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.float32 import INFINITY, TINY, ZERO, exp, expm1, log, log_add, log_normal_tail, zeros
from sigemd_dask.kernels.runtime.compiling import bundle_entry, inlined_kernel, lean_kernel
from sigemd_dask.kernels.runtime.lanes import (
    Lanes,
    aligned_empty,
    bundle_record,
    bundles,
    convert,
    count_true,
    fused,
    in_every_lane,
    where,
)
from sigemd_dask.kernels.sigemd.histogram import ZEROS, Histograms

# The null's table. A tilt adds `shift` to the two `rising` counts, and takes it from the two `falling` ones. The
# first of each pair are the detecting cells. `per_cell` is 1 / N, and `at_rest` is 1 + 2 pi a (N - a) / N, where the
# group has a cells.
_TABLE = bundle_record("rising_1 rising_2 falling_1 falling_2 shift per_cell c at_rest")
MOST_STEPS = 40
# A tilt is solved only to this share of its scale, since what is left is corrected for.
TOLERANCE = 0.1


class Detection(NamedTuple):
    """Each is comparisons by genes."""

    log_p: np.ndarray  # of both tails
    signed: np.ndarray  # L
    variance: np.ndarray  # of L


def compare_detection(histograms: Histograms) -> Detection:
    found = Detection(*np.empty((len(Detection._fields), *histograms.shape)))
    _compare(histograms, found, aligned_empty(int(np.diff(histograms.stratum_starts).max()), _TABLE))
    return found


@bundle_entry
def _compare(histograms: Histograms, found: Detection, room: np.ndarray) -> None:
    levels, bars, n_comparisons = histograms.levels, bundles(histograms.bars), len(histograms.stratum_starts) - 1
    for number in range(len(histograms.starts) - 1):
        comparison, bar = number % n_comparisons, histograms.starts[number]
        tables = bundles(room)[: histograms.stratum_starts[comparison + 1] - histograms.stratum_starts[comparison]]
        signed, variance = in_every_lane(0.0), zeros()
        for index in range(len(tables)):
            undetected = bars[bar]
            in_group = detecting = undetected.group * 0
            bar += 1
            while bar < histograms.starts[number + 1] and levels[bar] != ZEROS:
                in_group, detecting, bar = in_group + bars[bar].group, detecting + bars[bar].pooled, bar + 1
            group, cells = in_group + undetected.group, detecting + undetected.pooled
            # In float64, since the opposite tail must find its whole number.
            x, a, m = convert(in_group, np.float64), convert(group, np.float64), convert(detecting, np.float64)
            signed += (x * convert(cells, np.float64) - a * m) / convert(cells, np.float64)
            variance += _set_table(tables[index], group, cells - group, detecting, undetected.pooled)

        # L moves in whole cells, so the opposite tail starts at the first of its values past -L.
        size, log_p = abs(signed), zeros()
        tested = size > 0.5 + 1e-9
        if count_true(tested):
            log_p, least, turned = log_p - INFINITY, size, signed < 0
            for _ in range(2):
                _turn(tables, turned)
                log_p = log_add(log_p, _log_tail(tables, tested, convert(least, np.float32), variance))
                least, turned = np.floor(2 * size + 1 - 1e-7) - size, tested
            log_p = where(tested, min(log_p, 0.0), ZERO)
        place = comparison, number // n_comparisons
        bundles(found.log_p)[place] = convert(log_p, np.float64)
        bundles(found.signed)[place] = where(size > 1e-9, signed, 0.0)
        bundles(found.variance)[place] = convert(variance, np.float64)


@inlined_kernel
def _set_table(table: np.record, group: Lanes, others: Lanes, detecting: Lanes, undetected: Lanes) -> Lanes:
    """For the upper tail. Returns the stratum's variance."""
    a, b = convert(group, np.float32), convert(others, np.float32)
    m, zero = convert(detecting, np.float32), convert(undetected, np.float32)
    table.per_cell = inverse = 1 / (a + b)
    table.c = 1 + 1 / (a + b - 1)
    table.rising_1, table.rising_2 = a * inverse * m, b * inverse * zero
    table.falling_1, table.falling_2 = b * inverse * m, a * inverse * zero
    table.at_rest = 1 + 2 * math.pi * (a * b * inverse)
    return a * b * inverse * (m * inverse) * (zero * inverse) * table.c


@lean_kernel
def _turn(tables: np.ndarray, chosen: Lanes) -> None:
    """To the other tail."""
    for index in range(len(tables)):
        table = tables[index]
        rising_1, rising_2, falling_1, falling_2 = table.rising_1, table.rising_2, table.falling_1, table.falling_2
        table.rising_1, table.rising_2 = where(chosen, falling_1, rising_1), where(chosen, falling_2, rising_2)
        table.falling_1, table.falling_2 = where(chosen, rising_1, falling_1), where(chosen, rising_2, falling_2)


@lean_kernel
def _log_tail(tables: np.ndarray, wanted: Lanes, least: Lanes, variance: Lanes) -> Lanes:
    """log P(L >= least), for a value that L can take."""
    up = down = zeros()
    for index in range(len(tables)):
        table = tables[index]
        up, down = up + min(table.falling_1, table.falling_2), down + min(table.rising_1, table.rising_2)
    wanted &= least < up * (1 + 1e-6) + 0.5
    if not count_true(wanted):
        return zeros() - INFINITY
    # z is 0 / 0 at the centre.
    target = max(min(least - 0.5, up * (1 - 1e-6)), min(0.01 * math.sqrt(variance), up / 4))

    # Newton's steps on the log odds of L's place in its range, which are linear in theta for a binomial L.
    theta = _odds_to_go(target, up - target, down, up) / (variance * (1 / down + 1 / up))
    low, high, unsolved, reached, slope = zeros(), zeros() + INFINITY, wanted, zeros(), zeros()
    for steps in range(MOST_STEPS):
        reached, slope = _tilt(tables, theta)
        unsolved &= abs(reached - target) > TOLERANCE * min(min(math.sqrt(slope), up - target), target) + 1e-6 * target
        if not count_true(unsolved) or steps == MOST_STEPS - 1:
            break
        low, high = where(reached < target, theta, low), where(reached < target, high, theta)
        above, below = max(up - reached, TINY), down + reached
        stepped = theta + _odds_to_go(target - reached, up - target, below, above) / (slope * (1 / below + 1 / above))
        stepped = where((low < stepped) & (stepped < min(high, 2 * theta)), stepped, min((low + high) / 2, 2 * theta))
        theta = where(unsolved, stepped, theta)

    w = math.sqrt(2 * max(_divergence(tables), TINY))
    z = w + (theta / 2 + log(-expm1(-theta) * math.sqrt(max(slope, TINY)) / w) + theta * (target - reached)) / w
    return where(wanted, log_normal_tail(z), -INFINITY)


@inlined_kernel
def _odds_to_go(miss: Lanes, above_target: Lanes, below: Lanes, above: Lanes) -> Lanes:
    return log((1 + miss / below) * above / above_target)


@lean_kernel
def _tilt(tables: np.ndarray, theta: Lanes) -> tuple[Lanes, Lanes]:
    """Set each stratum's `shift`, a root of a quadratic. Returns the mean of L and its variance."""
    mean = variance = zeros()
    for index in range(len(tables)):
        table = tables[index]
        rising, falling = table.rising_1 + table.rising_2, table.falling_1 + table.falling_2
        twice_product = table.rising_1 * table.rising_2 + table.falling_1 * table.falling_2
        odds, fall = exp(-table.c * theta), -expm1(-table.c * theta)
        uneven, spare = table.falling_1 - table.falling_2, odds * (table.rising_1 - table.rising_2)
        root = math.sqrt(fused(2 * odds, fused(rising, falling, 2 * twice_product), uneven * uneven + spare * spare))
        table.shift = shift = fall * twice_product / max(fused(odds, rising, falling) + root, TINY)
        mean += shift
        # At the root, 1 / sum(1 / n) is the product of the two rising counts, times odds / root.
        variance += table.c * ((table.rising_1 + shift) * (table.rising_2 + shift)) * odds / max(root, TINY)
    return mean, variance


@lean_kernel
def _divergence(tables: np.ndarray) -> Lanes:
    total = zeros()
    for index in range(len(tables)):
        table = tables[index]
        shift = table.shift
        terms = _term(table.rising_1, shift) + _term(table.rising_2, shift)
        terms += _term(table.falling_1, -shift) + _term(table.falling_2, -shift)
        # In a stratum that the tilt has all but decided, Stirling's formula gives the larger and better correction.
        spread = _spread(table.rising_1, table.falling_1, shift) + _spread(table.rising_2, table.falling_2, shift)
        stirling = log((1 + 2 * math.pi * spread) / table.at_rest) / 2
        total += terms + min(-terms * table.per_cell, stirling + 1e-6)
    return total


@inlined_kernel
def _spread(rising: Lanes, falling: Lanes, shift: Lanes) -> Lanes:
    return (rising + shift) * max(falling - shift, 0.0) / max(rising + falling, 0.5)


@inlined_kernel
def _term(expected: Lanes, shift: Lanes) -> Lanes:
    """n log(n / e) - (n - e), whose last parts cancel over a table. For n near e it needs its series."""
    x = shift / max(expected, TINY)
    series = x * fused(fused(fused(-1 / 20, x, 1 / 12), x, -1 / 6), x, 1 / 2)
    return where(abs(x) < 0.1, shift * series, fused(expected + shift, log(max(1 + x, TINY)), -shift))
