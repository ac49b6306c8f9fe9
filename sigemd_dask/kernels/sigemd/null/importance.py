"""The tail of a lumpy null, from tables drawn under tilts that make it common and weighted back.

A tilt's tables have probability f0 e^(theta L - K), with K = log E0 e^(theta L) known exactly, so the weight of a
table from an even mixture of tilts is 1 / mean e^(theta L - K). The estimate is unbiased whatever the tilts are.

T is also large where the group takes both the lowest and the highest cells, or neither, and L is then small. So there
are tilts in two kinds of L: with a cell's bin as its value, and with that bin's distance from the median bin.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.float32 import INFINITY, ZERO, exp, zeros
from sigemd_dask.kernels.runtime.compiling import lean_kernel
from sigemd_dask.kernels.runtime.lanes import BUNDLE, bundles, convert, count_true, fused, lane_of, sum_of_lanes, where
from sigemd_dask.kernels.sigemd.null.contingency import Contingency, set_stratum
from sigemd_dask.kernels.sigemd.null.draws import BATCH, batch_statistics, batches
from sigemd_dask.kernels.sigemd.null.margins import Margins
from sigemd_dask.kernels.sigemd.null.moments import extremes, moments
from sigemd_dask.kernels.sigemd.null.sampler import Sampler, draw_batch, make_sampler, tabulate
from sigemd_dask.kernels.sigemd.null.tilt import log_partition, solve_tilt

# For each kind and sign of L, one tilt to the observed T, and one short of it for tables whose D changes sign.
TILTS = 8
SHORT_OF = 0.65
# From this coherence on, hardly any D changes sign.
AS_ONE = 0.8
MOST_DRAWS = 4096

# The tilts are solved together, one in each lane.
_TAILS, _SHARES = (np.resize(own, BUNDLE).astype(np.float32) for own in ([1.0, -1.0], [1, 1, SHORT_OF, SHORT_OF]))
_KINDS = np.arange(BUNDLE, dtype=np.int32) // (TILTS // 2)
_OF_BINS, _FROM_MEDIAN = range(2)
_MIXED = np.dtype([("lane", np.int64), ("kind", np.int64), ("theta", np.float32), ("log_norm", np.float32)])


class WeightedSpace(NamedTuple):
    table: Contingency
    sampler: Sampler
    mixture: np.ndarray  # the tilts that are drawn from


def weighted_space(table: Contingency) -> WeightedSpace:
    return WeightedSpace(table, make_sampler(len(table.bars)), np.empty(TILTS, _MIXED))


@lean_kernel
def weighted_log_p(
    margins: Margins,
    threshold: float,
    span: float,
    coherence: float,
    state: int,
    space: WeightedSpace,
    drawn: np.ndarray,
) -> float:
    """log P(T >= threshold), or -inf if no tilt could be tabulated or no draw reached it."""
    median = _median_column(margins.columns)
    mixture, log_scale = _prepare_tilts(margins, median, threshold, span, coherence, space)
    if not len(mixture):
        return -math.inf
    # Far out, a p-value only ranks genes.
    tolerance = 0.125 if log_scale > -3 else 0.1 if log_scale > -15 else 0.25
    sums = sums_of_squares = convert(batches(drawn)[0] * 0, np.float32)
    total, draws = 0.0, 0
    while draws < MOST_DRAWS:
        for source in range(len(mixture)):
            state = draw_batch(margins, space.sampler, mixture[source].lane, state, batches(drawn))
            reached, of_bins, from_median = batch_statistics(margins.columns, batches(drawn), threshold, median)
            density = sums * 0
            for number in range(len(mixture)):
                tilt = mixture[number]
                density += exp(
                    fused(of_bins if tilt.kind == _OF_BINS else from_median, tilt.theta, log_scale - tilt.log_norm)
                )
            weights = where(reached, len(mixture) / max(density, 1e-15), ZERO)
            sums, sums_of_squares, draws = sums + weights, fused(weights, weights, sums_of_squares), draws + BATCH
        total, squares = sum_of_lanes(sums), sum_of_lanes(sums_of_squares)
        if draws >= 2 * BATCH and squares - total * total / draws < (tolerance * total) ** 2:
            break
    return math.log(total / draws) + log_scale if total > 0 else -math.inf


@lean_kernel
def _prepare_tilts(
    margins: Margins, median: int, threshold: float, span: float, coherence: float, space: WeightedSpace
) -> tuple[np.ndarray, float]:
    """The tilts that are worth their draws, and the log of a bound on the heaviest tail."""
    tails, shares, kinds = bundles(_TAILS)[0], bundles(_SHARES)[0], bundles(_KINDS)[0]
    origins = where(kinds == _FROM_MEDIAN, zeros() + margins.columns[median].bin, ZERO)
    table = _in_every_lane(margins, margins.columns[median].bin, space.table)
    null, ends = moments(table), extremes(table)
    reach = where(tails > 0, ends.reach_up, ends.reach_down)
    targets = min(reach, threshold) * shares
    targets = max(min(targets, reach - span / 2), 0.25 * targets)
    wanted = (reach >= SHORT_OF * threshold) & (kinds <= (0 < median < len(margins.columns) - 1))
    in_reach = wanted & (shares == 1) & (reach * (1 + 1e-5) >= threshold)
    if coherence > AS_ONE and count_true(in_reach):
        wanted &= (shares == 1) | (reach < threshold)
    thetas = solve_tilt(table, wanted, tails, targets, null).theta
    log_norms = log_partition(table, thetas)

    # Chernoff's bound on what lies beyond each tilt. A tail that is negligible beside the heaviest is left out.
    log_bounds, full = where(wanted, log_norms - thetas * targets, -INFINITY), wanted & (shares == 1)
    heaviest, log_scale = where(in_reach if count_true(in_reach) else full, log_bounds, -INFINITY), -math.inf
    for lane in range(TILTS):
        log_scale = max(log_scale, lane_of(heaviest, lane))
    wanted &= log_bounds > log_scale - 4

    log_norms = where(
        wanted, log_norms + tabulate(margins, table, wanted, tails, thetas, origins, space.sampler), -INFINITY
    )
    used = 0
    for lane in range(TILTS):
        tilt = space.mixture[used]
        tilt.lane, tilt.kind = lane, _KINDS[lane]
        tilt.theta, tilt.log_norm = lane_of(tails * thetas, lane), lane_of(log_norms, lane)
        used += tilt.log_norm > -math.inf
    return space.mixture[:used], log_scale


@lean_kernel
def _median_column(columns: np.ndarray) -> int:
    median = 0
    while 2 * columns[median].expected < columns[len(columns) - 1].expected * (1 - 1e-9):
        median += 1
    return median


@lean_kernel
def _in_every_lane(margins: Margins, origin: int, room: Contingency) -> Contingency:
    """The table of each tilt's kind, with values that rise within each stratum. `origin` is the median bin."""
    bars, of_bins = margins.bars, bundles(_KINDS)[0] == _OF_BINS
    table = Contingency(
        bundles(room.bars)[: len(bars)], bundles(room.strata)[: len(margins.strata)], bundles(room.columns)
    )
    for index in range(len(margins.strata)):
        source, stratum, value_sum = margins.strata[index], table.strata[index], zeros()
        low, high = source.start, source.stop - 1
        for number in range(source.stop - 1, source.start - 1, -1):
            from_low = abs(bars[low].bin - origin) > abs(bars[high].bin - origin)
            furthest, low, high = bars[where(from_low, low, high)], low + from_low, high - (not from_low)
            bar = table.bars[number]
            bar.value = where(of_bins, zeros() + bars[number].bin, abs(furthest.bin - origin))
            bar.pooled = where(of_bins, zeros() + bars[number].pooled, furthest.pooled)
            value_sum = fused(bar.value, bar.pooled, value_sum)
        stratum.start, stratum.stop, none = source.start, source.stop, bundles(_KINDS)[0] * 0
        set_stratum(stratum, none + source.group, none + source.pooled, value_sum)
    return table
