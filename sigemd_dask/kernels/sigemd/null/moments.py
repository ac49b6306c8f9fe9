"""What a table's margins say about L under the null: its moments, its range and its lattice."""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.float32 import INFINITY, ONE, TINY, ZERO, zeros
from sigemd_dask.kernels.runtime.compiling import lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, count_true, fused, where
from sigemd_dask.kernels.sigemd.null.contingency import Contingency


class Moments(NamedTuple):
    deviation: Lanes
    skewness: Lanes
    excess_kurtosis: Lanes  # as in large strata
    effective_cells: Lanes  # the squared variance over the cells' fourth moments: about how many share the variance


class Extremes(NamedTuple):
    reach_up: Lanes  # the largest possible L
    reach_down: Lanes  # and -L
    stratum_cells: Lanes  # the harmonic mean of the strata's sizes, weighted by their variance
    kurtosis: Lanes  # of the cells' values within strata
    shorter_tail: Lanes  # the same from the cells on one side of the mean, whichever gives less


@lean_kernel
def moments(table: Contingency) -> Moments:
    """Also sets each stratum's `squares`."""
    variance = third = fourth = cumulant = zeros()
    for index in range(len(table.strata)):
        stratum = table.strata[index]
        sum2 = sum3 = sum4 = zeros()
        for number in range(np.uint64(stratum.start), np.uint64(stratum.stop)):
            distance = table.bars[number].value - stratum.mean
            square = table.bars[number].pooled * distance * distance
            sum2, sum3, sum4 = sum2 + square, fused(square, distance, sum3), fused(square * distance, distance, sum4)
        weight, stratum.squares, inverse = stratum.weight, sum2, 1 / max(stratum.pooled, 1.0)
        variance, fourth = variance + weight * sum2, fourth + weight * sum4
        third += weight * sum3 * (stratum.others - stratum.group) / max(stratum.pooled - 2, 1.0)
        balance = stratum.group * stratum.others * inverse * inverse
        cumulant += weight * ((1 - 6 * balance) * sum4 - 3 * (1 - 4 * balance) * sum2 * sum2 * inverse)
    variance = max(variance, TINY)
    deviation, square = math.sqrt(variance), variance * variance
    return Moments(deviation, third / (variance * deviation), cumulant / square, square / max(fourth, TINY))


@lean_kernel
def extremes(table: Contingency) -> Extremes:
    """For a table whose `moments` were taken, and whose values rise within each stratum."""
    variance = fourth = second_above = fourth_above = weights = per_cell = reach_up = reach_down = zeros()
    for index in range(len(table.strata)):
        stratum = table.strata[index]
        # The smaller side's sum is least when it takes the lowest cells, and greatest when it takes the highest.
        smaller = min(stratum.group, stratum.others)
        left, least, most, sum4, above2, above4 = smaller, zeros(), zeros(), zeros(), zeros(), zeros()
        left_at_top, last = smaller, stratum.start + stratum.stop - 1
        for number in range(stratum.start, stratum.stop):
            bar, opposite = table.bars[np.uint64(number)], table.bars[np.uint64(last - number)]
            taken, taken_at_top = min(left, bar.pooled), min(left_at_top, opposite.pooled)
            left, left_at_top, distance = left - taken, left_at_top - taken_at_top, bar.value - stratum.mean
            least, most = fused(taken, -distance, least), fused(taken_at_top, opposite.value - stratum.mean, most)
            square = bar.pooled * distance * distance
            sum4, square = fused(square, distance * distance, sum4), where(distance > 0, square, ZERO)
            above2, above4 = above2 + square, fused(square, distance * distance, above4)
        is_group, weight = stratum.group < stratum.others, stratum.weight
        if_even = stratum.group == stratum.others
        least = where(if_even, most, least)
        reach_up, reach_down = reach_up + where(is_group, most, least), reach_down + where(is_group, least, most)
        variance, fourth = variance + weight * stratum.squares, fourth + weight * sum4
        second_above, fourth_above = second_above + weight * above2, fourth_above + weight * above4
        weights, per_cell = (
            weights + weight * stratum.pooled,
            per_cell + weight * stratum.squares / max(stratum.pooled, 1.0),
        )
    shorter = min(fourth_above / second_above, (fourth - fourth_above) / (variance - second_above))
    return Extremes(
        reach_up=reach_up,
        reach_down=reach_down,
        stratum_cells=variance / per_cell,
        kurtosis=fourth / variance * weights / variance,
        shorter_tail=shorter * weights / variance,
    )


@lean_kernel
def lattice_span(table: Contingency, wanted: Lanes) -> Lanes:
    """The step between the values that L can take: the greatest common divisor of the gaps within strata."""
    span = zeros()
    for index in range(len(table.strata)):
        stratum, previous = table.strata[index], zeros() + INFINITY
        for number in range(stratum.start, stratum.stop):
            bar = table.bars[number]
            counts = wanted & (bar.pooled > 0) & (span != 1) & (stratum.weight > 0)
            gap = where(counts & (bar.value - previous != span), max(bar.value - previous, 0.0), ZERO)
            previous = where(bar.pooled > 0, bar.value, previous)
            while count_true(gap > 0):
                span, gap = where(gap > 0, gap, span), where(gap > 0, span - np.floor(span / gap) * gap, ZERO)
        if not count_true(wanted & (span != 1)):
            break
    return span


@lean_kernel
def tables_at_most(table: Contingency, wanted: Lanes, enough: float) -> Lanes:
    """An upper bound on the number of tables with these margins, or else `enough` + 1."""
    tables = zeros() + 1
    for index in range(len(table.strata)):
        stratum = table.strata[index]
        smaller = min(stratum.group, stratum.others)
        # Every bar but the fullest is free to take some cells, or else each cell to take a bar.
        by_bar = by_cell = fullest = zeros() + 1
        free = zeros() - 1
        for number in range(stratum.start, stratum.stop):
            cells = table.bars[number].pooled
            choices, free = min(cells, smaller) + 1, free + min(cells, 1.0)
            by_bar, fullest = by_bar * choices, max(fullest, choices)
            by_cell *= where((cells > 0) & (free > 0), (smaller + free) / free, ONE)
        tables = min(tables * min(by_bar / fullest, by_cell), enough + 1)
        if not count_true(wanted & (tables <= enough)):
            break
    return tables
