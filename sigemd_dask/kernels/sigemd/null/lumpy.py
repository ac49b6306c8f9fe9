"""The p-values that no smooth curve gives, one test at a time: by listing tables, or by drawing them."""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.elementary import scramble
from sigemd_dask.kernels.runtime.compiling import bundle_entry, inlined_kernel, lean_kernel
from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.kernels.sigemd.histogram import Histograms
from sigemd_dask.kernels.sigemd.null.contingency import table_room
from sigemd_dask.kernels.sigemd.null.draws import BATCH, DrawSpace, batch_exceedances, draw_space, margin_digest
from sigemd_dask.kernels.sigemd.null.enumeration import enumerated_log_p
from sigemd_dask.kernels.sigemd.null.importance import WeightedSpace, weighted_log_p, weighted_space
from sigemd_dask.kernels.sigemd.null.margins import (
    Loader,
    Margins,
    load_margins,
    log_p_of_observed,
    make_loader,
    tests_in_order,
)
from sigemd_dask.kernels.sigemd.null.smooth import ACCURATE, FEW_TABLES, LUMPY, VERY_FEW_TABLES, Estimates
from sigemd_dask.kernels.sigemd.null.sparse import SparseSpace, sparse_log_p, sparse_space

# Plain draws stop when the variance of log p, (1 - p) / exceedances, is one over this.
EXCEEDANCES = 48
# Above this p-value, plain draws are quicker than weighted ones, and than a sparse gene's list of over FEW_BINS bins.
COMMON, FEW_BINS = 0.1, 4
# So many plain draws are the last resort for a table that is too large to weight.
MOST_PLAIN_DRAWS = 2**15


class _Space(NamedTuple):
    draws: DrawSpace
    weighted: WeightedSpace
    sparse: SparseSpace


def settle_lumpy(histograms: Histograms, binning: Binning, wanted: np.ndarray, seed: int, found: Estimates) -> None:
    """Make these tests ACCURATE."""
    comparisons, genes = tests_in_order(wanted)
    n_bins = binning.n_bins
    space = _Space(draw_space(n_bins), weighted_space(table_room(histograms, binning)), sparse_space(n_bins))
    _settle(make_loader(histograms, binning), comparisons, genes, seed, space, found)


@bundle_entry
def _settle(
    loader: Loader, comparisons: np.ndarray, genes: np.ndarray, seed: int, space: _Space, found: Estimates
) -> None:
    for test in range(len(genes)):
        place = comparisons[test], genes[test]
        (margins, threshold), log_p = load_margins(loader, *place), found.log_p[place]
        if threshold <= 0:
            log_p = 0.0
        elif found.quality[place] == LUMPY:
            log_p = _lumpy_log_p(margins, threshold, found, place, seed, space)
        if log_p < -7:
            log_p = max(log_p, log_p_of_observed(margins))
        found.log_p[place], found.quality[place] = min(log_p, 0.0), ACCURATE


@inlined_kernel
def _lumpy_log_p(
    margins: Margins, threshold: float, found: Estimates, place: tuple[int, int], seed: int, space: _Space
) -> float:
    """By the quickest way that works."""
    estimate, tables, span, coherence = (
        found.log_p[place],
        found.tables[place],
        found.span[place],
        found.coherence[place],
    )
    is_common = estimate > math.log(COMMON)
    if tables > VERY_FEW_TABLES and not (is_common and len(margins.columns) > FEW_BINS):
        listed = sparse_log_p(margins, threshold, estimate, space.sparse)
        if listed > -math.inf:
            return listed
    # Its own stream, apart from that of a run with permutations.
    state, hits, draws = ~margin_digest(margins, seed), 0, 0
    if tables > VERY_FEW_TABLES:
        if is_common:
            hits, draws = _draw_plainly(margins, threshold, state, int(EXCEEDANCES / COMMON), space.draws)
            if _are_enough(hits, draws):
                return math.log((hits + 1) / (draws + 1))
        weighted = weighted_log_p(
            margins, threshold, span, coherence, scramble(state), space.weighted, space.draws.drawn
        )
        if weighted > -math.inf:
            return weighted
    if tables <= FEW_TABLES:
        return enumerated_log_p(margins, threshold)
    hits, draws = _draw_plainly(margins, threshold, state, MOST_PLAIN_DRAWS, space.draws)
    if hits >= EXCEEDANCES // 3:
        return math.log((hits + 1) / (draws + 1))
    return max(estimate, math.log((hits - 2) / draws)) if hits > 2 else estimate


@lean_kernel
def _draw_plainly(margins: Margins, threshold: float, state: int, most: int, space: DrawSpace) -> tuple[int, int]:
    """Exceedances and draws. It gives up once there is no hope of enough."""
    hits = draws = 0
    while (hits + 3) * most > EXCEEDANCES * draws and draws < most and not _are_enough(hits, draws):
        hits += batch_exceedances(margins, threshold, scramble(state + draws), BATCH, space)
        draws += BATCH
    return hits, draws


@lean_kernel
def _are_enough(hits: int, draws: int) -> bool:
    return hits * draws > EXCEEDANCES * (draws - hits)
