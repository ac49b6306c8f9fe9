"""The two-sample Kolmogorov-Smirnov test with ties. See kernels/ranks/d3e.py for `pooled`, `own` and D."""

import math

import numpy as np
from scipy.special import log_ndtr

from sigemd_dask.kernels.common.elementary import log_choose
from sigemd_dask.kernels.ranks.hypergeometric import log_both_tails
from sigemd_dask.kernels.ranks.stretches import Merged, Reference, ends_around, is_stretch
from sigemd_dask.kernels.runtime.compiling import lean_kernel

MOST_EXACT_STEPS = 200_000
SERIES_TERMS = 20


@lean_kernel
def kolmogorov_smirnov(
    merged: Merged, reference: Reference, longest_run: int, room: np.ndarray
) -> tuple[float, float, float]:
    """The largest gap, its exact log p-value or else NaN, and the log p-value of so large a gap at zero alone.

    `longest_run` is the most cells that share a value inside the stretches. `room` holds two numbers for each entry.
    """
    pooled, own = merged.pooled, merged.own
    cells, n = pooled[-1], own[-1]
    detected, largest = cells - pooled[0], 0
    for j in range(len(pooled)):
        largest = max(largest, abs(own[j] * cells - pooled[j] * n))
        if not is_stretch(merged, j):
            longest_run = max(longest_run, pooled[j] - pooled[max(j - 1, 0)])
    if largest == 0:
        return 0.0, 0.0, 0.0
    floor = log_both_tails(largest / cells, cells, detected, n)
    log_p = math.nan
    if detected * min(2 * largest // cells + longest_run, n, cells - n, detected) <= MOST_EXACT_STEPS:
        p = math.exp(floor) + _later_crossings(merged, reference, min(n, cells - n), largest, room)
        log_p = min(math.log(p), 0.0) if p > 1e-290 else math.nan
    return largest / (n * (cells - n)), log_p, floor


@lean_kernel
def _later_crossings(merged: Merged, reference: Reference, n: int, largest: int, room: np.ndarray) -> float:
    """P(N |D_j| first reaches `largest` at a nonzero value), for the smaller side's n cells.

    The cells are labelled in order, independently and with the chance n / N, and in the end given that n were.
    `mass[k]` is the chance that n - k are labelled so far and that no gap was so large yet. A gap is so large when k
    leaves two bounds. While these stay the same, only the first value and the last can matter, as k never rises.
    So the steps are as many as the smaller side's cells, however large the other side is.
    """
    pooled, mass, spare = merged.pooled, room[: len(room) // 2], room[len(room) // 2 :]
    cells, j = pooled[-1], 1
    left, odds = cells - pooled[0], n / (cells - n)
    log_odds, log_other = math.log(odds), math.log1p(-n / cells)
    log_all = log_choose(cells, n) + n * log_odds + cells * log_other
    least, most = _bounds(left, n, cells, largest)
    lowest, highest, crossed = max(0, left - (cells - n), least), min(n, left, most), 0.0
    for k in range(lowest, highest + 1):
        mass[k] = math.exp(log_choose(pooled[0], n - k) + (n - k) * log_odds + pooled[0] * log_other)

    while left > 0 and lowest <= highest:
        # With fewer cells left than this, one of the bounds has moved.
        fewest = max(((least - 1) * cells + largest - 1) // n + 1, (most * cells - largest) // n + 1, 1)
        while pooled[j] <= cells - fewest:
            j += 1
        last, following = ends_around(merged, reference, j, cells - fewest)
        step = (last if last > cells - left else following) - (cells - left)
        lowest = _label(mass, lowest, highest, step, odds, math.exp(step * log_other), spare)
        mass, spare, left = spare, mass, left - step
        least, most = _bounds(left, n, cells, largest)
        highest = min(highest, left)
        # The chance that k of the cells left are labelled, over that of n in all.
        for start, stop in ((lowest, min(least, highest + 1)), (max(most + 1, lowest), highest + 1)):
            if start < stop:
                rest = math.exp(log_choose(left, stop - 1) + (stop - 1) * log_odds + left * log_other - log_all)
                for k in range(stop - 1, start - 1, -1):
                    crossed += mass[k] * rest
                    rest *= k / ((left - k + 1) * odds)
        lowest, highest = max(lowest, least), min(highest, most)
    return crossed


@lean_kernel
def _bounds(left: int, n: int, cells: int, largest: int) -> tuple[int, int]:
    """The least and the most of the side's cells among those left, for which N |D| is below `largest`."""
    return (left * n - largest) // cells + 1, (left * n + largest - 1) // cells


@lean_kernel
def _label(mass: np.ndarray, lowest: int, highest: int, step: int, odds: float, chance: float, new: np.ndarray) -> int:
    """Lower each k by a binomial number out of `step` cells, which is 0 with this `chance`. Returns the lowest k."""
    for k in range(np.uint64(lowest), np.uint64(highest + 1)):
        new[k] = mass[k] * chance
    for labelled in range(1, min(step, highest) + 1):
        chance *= odds * (step - labelled + 1) / labelled
        if labelled <= lowest:
            new[lowest - labelled] = 0
        for k in range(np.uint64(max(lowest - labelled, 0)), np.uint64(highest + 1 - labelled)):
            new[k] += mass[k + np.uint64(labelled)] * chance
    return max(lowest - step, 0)


def limiting_log_p(x: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """log P(|B(u)| >= x for some u >= zeros), for a Brownian bridge B. With no zeros this is Kolmogorov's series.

    With h = zeros and s^2 = h (1 - h), it is 2 Phi(-x / s) plus twice the sum over k >= 1 of
    (-1)^(k + 1) exp(-2 k^2 x^2) (Phi((x - 2 k x h) / s) - Phi((-x - 2 k x h) / s)).
    """
    k = np.arange(1, SERIES_TERMS + 1)[:, None]
    z = x / np.sqrt(zeros * (1 - zeros)).clip(1e-12)
    upper, lower = log_ndtr(z * (1 - 2 * k * zeros)), log_ndtr(-z * (1 + 2 * k * zeros))
    terms = np.vstack([log_ndtr(-z), upper + np.log(-np.expm1(lower - upper)) - 2 * (k * x) ** 2])
    # Half the last term stands for the rest of an alternating series.
    weights = np.append(2, -2.0 * (-1) ** k)
    weights[-1] /= 2
    largest = terms.max(0)
    return np.minimum(largest + np.log(weights @ np.exp(terms - largest)), 0)
