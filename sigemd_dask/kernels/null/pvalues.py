"""Each test's p-value, by the cheapest way that is accurate for its table, or from a set number of permutations."""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_kernel
from sigemd_dask.kernels.elementary import log_choose, scramble
from sigemd_dask.kernels.emd import load_table, table_space
from sigemd_dask.kernels.histogram import Histograms
from sigemd_dask.kernels.null.draws import LANES, batch_exceedances, table_digest
from sigemd_dask.kernels.null.enumeration import enumerated_log_p, tables_at_most
from sigemd_dask.kernels.null.importance import MOST_TILTS, TABLE_SIZE, affordable, weighted_log_p
from sigemd_dask.kernels.null.smooth import POINTS, SEGMENTS, Moments, lattice_span, moments, smooth_log_p
from sigemd_dask.kernels.null.tilt import extreme

# The null is lumpy, and no smooth curve follows it, with fewer effective cells than the first number. Up to the
# second it is so only near the end of L's reach, in strata of a few cells, or with few possible tables.
LUMPY_CELLS, SMOOTH_CELLS = 3, 20
NEAR_THE_END = 0.6
CELLS_IN_SMALL_STRATA = 8
ALWAYS_ENUMERATED = 128
ENUMERATED_IN_TAIL = 4096
# Plain draws stop at this many exceedances. They give way to the tail's methods when they would need too many.
EXCEEDANCES = 48
EXCEEDANCES_IN_TAIL = 100
MOST_DRAWS = 4096
MOST_DRAWS_UNWEIGHTED = 32768
# Past this the saddlepoint's error on a lumpy null, a small factor, no longer matters.
LOG_P_RANKS_ONLY = -50.0


class DrawSpace(NamedTuple):
    drawn: np.ndarray
    urn: np.ndarray
    totals: np.ndarray


def _draw_space(n_columns: int) -> DrawSpace:
    return DrawSpace(np.empty((n_columns, LANES), np.int32), np.empty((n_columns, LANES), np.int32), np.empty(LANES))


def tail_log_pvalues(histograms: Histograms, zeros: np.ndarray, seed: int) -> np.ndarray:
    """The natural logarithm of each test's P(T >= observed) under permutation within strata."""
    log_p, space = np.zeros(len(zeros)), table_space(histograms)
    smooth = np.empty((SEGMENTS + 3, SEGMENTS)), np.empty((SEGMENTS + 3, POINTS))
    weighted = np.empty((MOST_TILTS, TABLE_SIZE)), np.empty((MOST_TILTS, TABLE_SIZE)), np.empty((4, MOST_TILTS))
    scratch = *space, *_draw_space(len(space.columns)), *smooth, *weighted
    _tail_log_pvalues(histograms.starts, histograms.atoms, zeros, seed, *scratch, log_p)
    return log_p


def count_exceedances(histograms: Histograms, zeros: np.ndarray, seed: int, permutations: range) -> np.ndarray:
    """For each test, how many of these permutations have T >= observed. They start at a multiple of LANES."""
    counts, space = np.zeros(len(zeros), np.int64), table_space(histograms)
    bounds, scratch = (permutations.start, permutations.stop), (*space, *_draw_space(len(space.columns)))
    _count_exceedances(histograms.starts, histograms.atoms, zeros, seed, *bounds, *scratch, counts)
    return counts


@kernel
def _count_exceedances(
    starts: np.ndarray,
    histograms: np.ndarray,
    zeros: np.ndarray,
    seed: int,
    first: int,
    stop: int,
    all_atoms: np.ndarray,
    all_strata: np.ndarray,
    all_columns: np.ndarray,
    column_of_bin: np.ndarray,
    drawn: np.ndarray,
    urn: np.ndarray,
    totals: np.ndarray,
    counts: np.ndarray,
) -> None:
    for test in range(len(zeros)):
        n_atoms, n_strata, n_columns, observed, signed, _ = load_table(
            histograms[starts[test] : starts[test + 1]], zeros[test], all_atoms, all_strata, all_columns, column_of_bin
        )
        atoms, strata, columns = all_atoms[:n_atoms], all_strata[:n_strata], all_columns[:n_columns]
        threshold = _with_ties(observed)
        if threshold <= 0:
            counts[test] = stop - first
            continue
        _orient(atoms, strata, columns, signed)
        state = table_digest(atoms, strata, seed)
        for done in range(first, stop, LANES):
            lanes = min(LANES, stop - done)
            counts[test] += batch_exceedances(
                atoms, strata, columns, threshold, scramble(state + done), lanes, drawn, urn, totals
            )


@kernel
def _tail_log_pvalues(
    starts: np.ndarray,
    histograms: np.ndarray,
    zeros: np.ndarray,
    seed: int,
    all_atoms: np.ndarray,
    all_strata: np.ndarray,
    all_columns: np.ndarray,
    column_of_bin: np.ndarray,
    drawn: np.ndarray,
    urn: np.ndarray,
    totals: np.ndarray,
    covariance: np.ndarray,
    by_point: np.ndarray,
    chances: np.ndarray,
    completions: np.ndarray,
    tilts: np.ndarray,
    log_p: np.ndarray,
) -> None:
    for test in range(len(zeros)):
        n_atoms, n_strata, n_columns, observed, signed, _ = load_table(
            histograms[starts[test] : starts[test + 1]], zeros[test], all_atoms, all_strata, all_columns, column_of_bin
        )
        atoms, strata, columns = all_atoms[:n_atoms], all_strata[:n_strata], all_columns[:n_columns]
        threshold = _with_ties(observed)
        if threshold <= 0:
            continue
        _orient(atoms, strata, columns, signed)
        tables, null = tables_at_most(atoms, strata, ENUMERATED_IN_TAIL), moments(atoms, strata)
        lumpy = _is_lumpy(atoms, strata, observed, null, tables)

        hits = draws = state = 0
        can_weight = False
        if lumpy and tables > ALWAYS_ENUMERATED:
            # Its own stream, apart from that of a run with permutations.
            state, can_weight = ~table_digest(atoms, strata, seed), affordable(atoms, strata)
            most = MOST_DRAWS if can_weight else MOST_DRAWS_UNWEIGHTED
            while hits < _wanted(hits, draws) and (hits + 3) * most > EXCEEDANCES * draws and draws < most:
                hits += batch_exceedances(
                    atoms, strata, columns, threshold, scramble(state + draws), LANES, drawn, urn, totals
                )
                draws += LANES
                if hits == 0 and can_weight and observed * observed > 25 * null.variance:
                    break

        if hits >= (EXCEEDANCES if can_weight else EXCEEDANCES // 3):
            value = math.log((hits + 1) / (draws + 1))
        elif tables <= (ENUMERATED_IN_TAIL if lumpy else ALWAYS_ENUMERATED):
            value = enumerated_log_p(atoms, strata, columns, threshold)
        else:
            value = smooth_log_p(atoms, strata, columns, observed, null, covariance, by_point)
            if can_weight and not -math.inf < value < LOG_P_RANKS_ONLY:
                span = lattice_span(atoms, strata)
                weighted = weighted_log_p(
                    atoms, strata, columns, threshold, null.variance, span, state, chances, completions, tilts
                )
                value = weighted if weighted > -math.inf else value
            elif hits > 2:
                value = max(value, math.log((hits - 2) / draws))
            if value == -math.inf or (lumpy and value < -7):
                value = max(value, _log_p_of_observed(atoms, strata))
        log_p[test] = min(value, 0.0)


@lean_kernel
def _with_ties(observed: float) -> float:
    """A threshold that a table with the observed T reaches in spite of rounding."""
    return observed * (1 - 1e-10) - 1e-7


@lean_kernel
def _is_lumpy(atoms: np.ndarray, strata: np.ndarray, observed: float, null: Moments, tables: float) -> bool:
    if not LUMPY_CELLS <= null.effective_cells < SMOOTH_CELLS:
        return null.effective_cells < LUMPY_CELLS
    if observed * observed < 4 * null.variance:
        return False
    return (
        tables <= ENUMERATED_IN_TAIL
        or null.stratum_cells < CELLS_IN_SMALL_STRATA
        or observed > NEAR_THE_END * extreme(atoms, strata, 1 if null.skewness >= 0 else -1, False)[0]
    )


@lean_kernel
def _wanted(hits: int, draws: int) -> int:
    """More exceedances, and so less noise, where a p-value may decide a call."""
    return EXCEEDANCES if hits * 16 > draws else EXCEEDANCES_IN_TAIL


@lean_kernel
def _orient(atoms: np.ndarray, strata: np.ndarray, columns: np.ndarray, signed: float) -> None:
    """Make the smaller side the group. T stays as it is, and exchanging the labels then changes no draw."""
    excess = 0
    for index in range(len(strata)):
        excess += 2 * strata[index].group - strata[index].pooled
    if excess < 0 or (excess == 0 and signed >= 0):
        return
    for index in range(len(strata)):
        strata[index].group = strata[index].pooled - strata[index].group
    for index in range(len(columns)):
        columns[index].drawn = 0
    for index in range(len(atoms)):
        atoms[index].group = atoms[index].pooled - atoms[index].group
        columns[atoms[index].column].drawn += atoms[index].pooled
    below = 0
    for index in range(len(columns)):
        below += columns[index].drawn
        columns[index].expected = below - columns[index].expected


@lean_kernel
def _log_p_of_observed(atoms: np.ndarray, strata: np.ndarray) -> float:
    """The observed table's own probability, below which no p-value can lie."""
    log_p = 0.0
    for index in range(len(atoms)):
        log_p += log_choose(atoms[index].pooled, atoms[index].group)
    for index in range(len(strata)):
        log_p -= log_choose(strata[index].pooled, strata[index].group)
    return log_p
