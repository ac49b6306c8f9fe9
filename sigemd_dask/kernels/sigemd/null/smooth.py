"""P-values from smooth curves, for a bundle of genes at once, and which nulls are too lumpy for them.

T stands for a size of L, as in rough.py. L's two tails come from its moments or, far out, from a saddlepoint.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.float32 import INFINITY, ONE, ZERO, log_add, log_normal_tail, zeros
from sigemd_dask.kernels.runtime.compiling import bundle_entry, lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, bundles, convert, count_true, where
from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.kernels.sigemd.histogram import Histograms
from sigemd_dask.kernels.sigemd.null.contingency import Contingency, Observed, load_table, observe, table_room
from sigemd_dask.kernels.sigemd.null.moments import Extremes, Moments, extremes, lattice_span, moments, tables_at_most
from sigemd_dask.kernels.sigemd.null.rough import LUMPY_CELLS, equivalent_size, half_step, moments_suffice, rough_log_p
from sigemd_dask.kernels.sigemd.null.tilt import saddlepoint, tilted_cells

# How good a p-value is: final; from a curve that the null does not follow; or final unless the observed table alone is
# likelier.
ACCURATE, LUMPY, NEAR_ITS_FLOOR = np.int32(0), np.int32(1), np.int32(2)
# A null is lumpy if no smooth curve follows it. It always is with fewer than LUMPY_CELLS effective cells, or with very
# few possible tables. Below SMOOTH_CELLS it is so in the tail, if there are few tables, the strata hold only a few
# cells, or T is near the end of L's reach. All were set against enumeration and drawn permutations.
SMOOTH_CELLS, CELLS_IN_SMALL_STRATA, NEAR_THE_END = 20, 8, 0.6
VERY_FEW_TABLES, FEW_TABLES = 128, 4096
# Past this many deviations, in large strata and with one tail in reach, the cells that count are those under the tilt.
FAR_OUT = 2.5
# Past this the saddlepoint's error on a lumpy null, a small factor, no longer matters.
LOG_P_RANKS_ONLY = -50.0
# A tail that is this many factors of e lighter than the other needs no saddlepoint of its own.
LIGHTER_TAIL = 2
_NORMAL_KURTOSIS = 3


class Estimates(NamedTuple):
    """Each is comparisons by genes. The last two are known only for lumpy nulls."""

    log_p: np.ndarray
    quality: np.ndarray  # int32, from ACCURATE on
    signed: np.ndarray  # L
    coherence: np.ndarray  # L's deviation over the sum of those of the D_b, which is 1 where they move as one
    tables: np.ndarray  # at least as many as there are, or FEW_TABLES + 1
    span: np.ndarray  # the step between the values of L


def estimate(histograms: Histograms, binning: Binning, wanted: np.ndarray) -> Estimates:
    """A test that is not wanted gets p = 1."""
    others = np.zeros((len(Estimates._fields) - 2, *wanted.shape), np.float32)
    found = Estimates(np.zeros(wanted.shape), np.full(wanted.shape, ACCURATE), *others)
    _estimate(histograms, binning, np.ascontiguousarray(wanted).view(np.uint8), table_room(histograms, binning), found)
    return found


@bundle_entry
def _estimate(histograms: Histograms, binning: Binning, flags: np.ndarray, room: Contingency, found: Estimates) -> None:
    for number in range(len(histograms.starts) - 1):
        place = number % len(flags), number // len(flags)
        wanted = bundles(flags)[place] > 0
        if not count_true(wanted):
            continue
        table = load_table(histograms, binning, number, room)
        observed, null = observe(table), moments(table)
        log_p, is_large = rough_log_p(observed, null)
        y = equivalent_size(observed, null)
        near = moments_suffice(y, null) | (y < 2)
        doubtful = wanted & ~is_large & ~(near & (null.effective_cells >= SMOOTH_CELLS))
        if count_true(doubtful):
            tables, span = tables_at_most(table, doubtful, FEW_TABLES), lattice_span(table, doubtful)
            log_p, quality = _look_closely(table, doubtful, near, log_p, observed, null, tables, span)
            _keep(found.quality, place, wanted, quality)
            _keep(found.tables, place, wanted, tables)
            _keep(found.span, place, wanted, span)
        _keep(found.log_p, place, wanted, convert(log_p, np.float64))
        _keep(found.signed, place, wanted, where(abs(observed.signed) > 1e-5 * null.deviation, observed.signed, ZERO))
        _keep(found.coherence, place, wanted, null.deviation / observed.deviations)


@lean_kernel
def _keep(column: np.ndarray, place: tuple[int, int], wanted: Lanes, values: Lanes) -> None:
    bundles(column)[place] = where(wanted, values, bundles(column)[place])


@lean_kernel
def _look_closely(
    table: Contingency,
    wanted: Lanes,
    near: Lanes,
    rough: Lanes,
    observed: Observed,
    null: Moments,
    tables: Lanes,
    span: Lanes,
) -> tuple[Lanes, Lanes]:
    """The p-value and its quality, for tests that the moments leave in doubt."""
    ends, standard = extremes(table), observed.total / null.deviation
    to_the_end = observed.total / where(null.skewness >= 0, ends.reach_up, ends.reach_down)
    outliers = (ends.kurtosis > 1.5 * _NORMAL_KURTOSIS) & (ends.shorter_tail > _NORMAL_KURTOSIS / 2)
    irregular = (tables <= FEW_TABLES) | (ends.stratum_cells < CELLS_IN_SMALL_STRATA) | (to_the_end > NEAR_THE_END)
    irregular |= outliers
    lumpy = (null.effective_cells < LUMPY_CELLS) | (tables <= VERY_FEW_TABLES)
    lumpy = wanted & (lumpy | ((null.effective_cells < SMOOTH_CELLS) & (standard >= 2) & irregular))

    # Far out, more of the group's cells take part than the null expects, and they may be enough after all.
    log_p, curved = rough, wanted & ~near & (~lumpy | ((tables > FEW_TABLES) & (standard > FAR_OUT)))
    if count_true(curved):
        one_sided = observed.total > min(ends.reach_up, ends.reach_down)
        doubted = curved & lumpy & ~irregular & one_sided & (ends.stratum_cells >= SMOOTH_CELLS)
        of_curve, cells = _far_log_p(table, curved, doubted, observed, null, ends, span)
        # Tables in which the group takes from both long tails weigh up to as much as those that the curve counts.
        of_curve = min(of_curve + where(outliers, ONE, ZERO) * (math.log(2) / 2), 0.0)
        ranks_only = curved & (of_curve > -math.inf) & (of_curve < LOG_P_RANKS_ONLY)
        lumpy &= ~((doubted & (cells >= LUMPY_CELLS)) | ranks_only)
        log_p = where(curved, of_curve, rough)
    near_its_floor = wanted & ((log_p == -math.inf) | ((log_p < -7) & (to_the_end > 0.5)))
    return log_p, where(lumpy, LUMPY, where(near_its_floor, NEAR_ITS_FLOOR, ACCURATE))


@lean_kernel
def _far_log_p(
    table: Contingency, wanted: Lanes, doubted: Lanes, observed: Observed, null: Moments, ends: Extremes, span: Lanes
) -> tuple[Lanes, Lanes]:
    """log P(T >= observed) and, in the doubted lanes, the effective cells that far out."""
    y, early = equivalent_size(observed, null), half_step(observed, null, span)
    size, tail = y * null.deviation, where(null.skewness >= 0, ONE, -ONE)
    log_p, z, cells = zeros() - INFINITY, zeros() + INFINITY, zeros()
    for side in range(2):
        reach = where(tail > 0, ends.reach_up, ends.reach_down)
        in_reach = size <= reach * (1 + 1e-5)
        solved = wanted & in_reach
        if count_true(solved):
            z = where(solved, saddlepoint(table, solved, tail, min(size - early, reach - span / 2), null, span), z)
            if side == 0 and count_true(solved & doubted):
                cells = where(solved, tilted_cells(table), ZERO)
        log_p = log_add(log_p, where(in_reach & (z < math.inf), log_normal_tail(z), -INFINITY))
        # The other tail is about e^(-skewness y^3 / 3) of this one. That fails where this one nears its end, and
        # matters where they are alike and so far out that the higher odd cumulants count.
        alike = (abs(null.skewness) * y * y * y < 3 * LIGHTER_TAIL) & ~moments_suffice(0.75 * y, null)
        wanted &= (alike & (log_p > LOG_P_RANKS_ONLY)) | (size > reach / 2)
        z, tail = z + abs(null.skewness) * (y * y - 1) / 3, -tail
    return log_p, cells
