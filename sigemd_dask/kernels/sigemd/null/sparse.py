"""The null of a sparse gene, whose group has so few cells above the lowest bin that their likely numbers can be listed.

T depends only on the group's cells in each bin, summed over strata. The bins are taken from the highest down. While
the group has no cell above a bin, its x cells in that bin are a sum of hypergeometric counts, one for each stratum.
With k cells above, fewer are left to take, so the chance of x is multiplied by about

    ((1 - k / A) / (1 + k / B))^x

In one stratum, A is the group's size, and B is one more than the lower bins' cells less A. Over several, 1 / A and
1 / B are summed, each times the chance that a cell above and a cell of the bin meet in that stratum.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel
from sigemd_dask.kernels.runtime.lanes import aligned_zeros, fused, viewer
from sigemd_dask.kernels.sigemd.null.margins import Margins

# The group must take fewer cells than this from a bin, and from all above it. So many outcomes are followed at once.
MOST_CELLS, MOST_OUTCOMES = 32, 256
# An outcome that is this much rarer than p is not followed, and all of those may add up to that share of p.
RARE, MOST_LOST = 0.004, 0.15
# The largest k x (1 / A + 1 / B) among the outcomes, for a p above FAR_OUT and below it. Up to there p errs by about
# 3%, against many weighted draws.
MOST_CROWDING, MOST_CROWDING_FAR_OUT, FAR_OUT = 4.0, 1.5, 1e-4
# Where n cells nearly fill their strata, no such factor holds, and p could be off by 5 to 20 times. So this is the most
# for (n + 1)^2 (1 / A + 1 / B). Set on random tables against their exact tails, and confirmed on other seeds.
MOST_FILLING = 4.0

_by_cells = viewer(MOST_CELLS)
# Sums over a bin's strata of its `odds`, which are about the cells expected, times 1, the odds above / A, and that / B.
_COLUMN = np.dtype([(name, np.float64) for name in ("odds", "per_group", "per_other")])
# Of the bins so far: the group's cells in them, their part of T, and the chance of that.
_OUTCOME = np.dtype([("cells", np.int64), ("total", np.float64), ("chance", np.float64)])


class SparseSpace(NamedTuple):
    columns: np.ndarray
    weights: np.ndarray  # by bin: MOST_CELLS zeros, and then numbers in proportion to the chance of each x at k = 0
    chances: np.ndarray  # of the bin in hand, by k and x
    outcomes: np.ndarray  # before and after that bin


def sparse_space(n_columns: int) -> SparseSpace:
    return SparseSpace(
        np.empty(n_columns + 1, _COLUMN),
        aligned_zeros((n_columns + 1, 2 * MOST_CELLS)),
        np.empty((MOST_CELLS, MOST_CELLS)),
        np.empty((2, MOST_OUTCOMES + MOST_CELLS), _OUTCOME),
    )


@inlined_kernel
def sparse_log_p(margins: Margins, threshold: float, estimate: float, space: SparseSpace) -> float:
    """log P(T >= threshold), or -inf if the gene is not sparse enough. `estimate` is a guess at it."""
    observed, expected = 0, margins.columns[len(margins.columns) - 1].expected - margins.columns[0].expected
    if expected > MOST_CELLS / 2:
        return -math.inf
    for index in range(len(margins.strata)):
        lowest = margins.bars[margins.strata[index].start]
        if lowest.column > 0 or lowest.pooled < margins.strata[index].group:
            return -math.inf
        observed += margins.strata[index].group - lowest.group
    rare, n = RARE * math.exp(estimate), max(observed, expected)
    for _ in range(4):
        per_pair = _convolve_strata(margins, rare / 64, space)
        # With one bin above the lowest, k is always 0 and the list is exact.
        if len(margins.columns) > 2 and (n + 1) * (n + 1) * per_pair > MOST_FILLING:
            break
        reached, lost = _follow(margins.columns, threshold, rare, space)
        if lost <= MOST_LOST * reached:
            return math.log(reached + lost / 2) if reached > 0 else -math.inf
        rare = min(rare / 8, RARE * (reached + lost / 64))
    return -math.inf


@lean_kernel
def _convolve_strata(margins: Margins, negligible: float, space: SparseSpace) -> float:
    """Of m cells, a stratum's group takes j + 1 rather than j with the odds (m - j) (A - j) / ((j + 1) (B + j)).

    Returns 1 / A + 1 / B over all strata, for two cells of any bins above the lowest.
    """
    all_odds = per_pair = 0.0
    for index in range(1, len(margins.columns)):
        column = space.columns[index]
        column.odds = column.per_group = column.per_other = 0
        _by_cells(space.weights)[index, 1], space.weights[index, MOST_CELLS] = 0, 1
    for index in range(len(margins.strata)):
        stratum = margins.strata[index]
        group, others, above = float(stratum.group), float(stratum.pooled - stratum.group + 1), 0.0
        for number in range(stratum.stop - 1, stratum.start, -1):
            bar = margins.bars[np.uint64(number)]
            column, weights = space.columns[np.uint64(bar.column)], space.weights[np.uint64(bar.column)]
            others -= bar.pooled
            term = odds = bar.pooled * group / others
            column.odds, column.per_group = column.odds + odds, column.per_group + odds * above / group
            column.per_other, above = column.per_other + odds * above / others, above + odds
            convolved, total = _by_cells(weights)[1], 1.0
            for taken in range(1, MOST_CELLS):
                convolved = fused(_by_cells(weights[MOST_CELLS - taken :])[0], term, convolved)
                total += term
                term *= (bar.pooled - taken) * (group - taken) / ((taken + 1) * (others + taken))
                if term <= negligible * total:
                    break
            _by_cells(weights)[1] = convolved
        all_odds, per_pair = all_odds + above, per_pair + above * above * (group + others) / (group * others)
    return per_pair / (all_odds * all_odds)


@lean_kernel
def _follow(columns: np.ndarray, threshold: float, rare: float, space: SparseSpace) -> tuple[float, float]:
    """The chance of reaching the threshold, and that of the outcomes too rare to follow. Both are 0 if it gives up."""
    before, after = space.outcomes[0], space.outcomes[1]
    before[0].cells, before[0].total, before[0].chance = 0, 0.0, 1.0
    most_crowding = MOST_CROWDING if rare > RARE * FAR_OUT else MOST_CROWDING_FAR_OUT
    count, most, above, reached, lost = 1, 0, 1e-100, 0.0, 0.0
    for index in range(len(columns) - 1, 0, -1):
        gap, expected = columns[index - 1].gap, columns[len(columns) - 1].expected - columns[index - 1].expected
        column, weights = space.columns[index], space.weights[index, MOST_CELLS:]
        length = _worth_listing(weights, rare / 16)
        per_group, per_other = column.per_group / (above * column.odds), column.per_other / (above * column.odds)
        if max(length, most) >= MOST_CELLS or most * (length - 1) * (per_group + per_other) > most_crowding:
            return 0.0, 0.0
        for cells in range(most + 1):
            _tilt(weights[:length], max(1 - cells * per_group, 0.0) / (1 + cells * per_other), space.chances[cells])
        filled, most, above, lost = 0, 0, above + column.odds, lost + rare / 16
        for number in range(count):
            outcome = before[number]
            chances = space.chances[np.uint64(outcome.cells)]
            for cells in range(length):
                new, chance = after[np.uint64(filled)], outcome.chance * chances[np.uint64(cells)]
                new.cells, new.chance = outcome.cells + cells, chance
                new.total = outcome.total + gap * abs(new.cells - expected)
                goes_on = (new.total < threshold) & (index > 1)
                kept = goes_on & (chance >= rare)
                reached, lost = reached + chance * (new.total >= threshold), lost + chance * (goes_on & (not kept))
                filled, most = filled + kept, max(most, new.cells * kept)
            if filled > MOST_OUTCOMES:
                return 0.0, 0.0
        before, after, count = after, before, filled
    return reached, lost


@lean_kernel
def _worth_listing(weights: np.ndarray, negligible: float) -> int:
    length, total = 0, 0.0
    while length < len(weights) and weights[length] > negligible * total:
        length, total = length + 1, total + weights[length]
    return length


@lean_kernel
def _tilt(weights: np.ndarray, factor: float, chances: np.ndarray) -> None:
    """Chances in proportion to weight x factor^x."""
    power, total = 1.0, 0.0
    for cells in range(len(weights)):
        chances[cells] = weights[cells] * power
        power, total = power * factor, total + chances[cells]
    inverse = 1 / total
    for cells in range(len(weights)):
        chances[cells] *= inverse
