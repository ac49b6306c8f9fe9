"""The tail of a lumpy null, from tables drawn under tilts that make it common and weighted back.

A tilt's tables have probability f0 e^(theta L - K), with K = log E0 e^(theta L) known exactly, so the weight of a
table from an even mixture of tilts is 1 / mean e^(theta L - K). The estimate is unbiased whatever the tilts are.
"""

import math

import numpy as np

from sigemd_dask.kernels.compiling import lean_kernel
from sigemd_dask.kernels.elementary import exp, log_choose, scramble, uniform
from sigemd_dask.kernels.emd import statistics
from sigemd_dask.kernels.null.tilt import extreme, log_partition, solve_tilt

# For each sign of L, one tilt to the observed T, and one short of it for tables whose D changes sign.
MOST_TILTS = 4
SHORT_OF = 0.65
TABLE_SIZE = 2**15
MOST_WORK = 400_000
ROUND = 64
MOST_DRAWS = 3072


@lean_kernel
def _most_placed(atoms: np.ndarray, strata: np.ndarray, index: int) -> int:
    """The most of the group's cells that can lie outside the stratum's fullest atom."""
    return min(strata[index].group, strata[index].pooled - atoms[strata[index].mode].pooled)


@lean_kernel
def affordable(atoms: np.ndarray, strata: np.ndarray) -> bool:
    size = work = 0
    for index in range(len(strata)):
        most = _most_placed(atoms, strata, index)
        for number in range(strata[index].start, strata[index].stop):
            size += most + 1
            work += (most + 1) * (1 if number == strata[index].mode else min(atoms[number].pooled, most) + 1)
    return size <= TABLE_SIZE and work <= MOST_WORK


@lean_kernel
def weighted_log_p(
    atoms: np.ndarray,
    strata: np.ndarray,
    columns: np.ndarray,
    threshold: float,
    variance: float,
    span: int,
    state: int,
    chances: np.ndarray,
    completions: np.ndarray,
    tilts: np.ndarray,
) -> float:
    """log P(T >= threshold), or -inf if no draw reached it. The tables are MOST_TILTS by TABLE_SIZE."""
    thetas, log_norms = tilts[0], tilts[1]
    n_tilts, log_scale = 0, -math.inf
    for number in range(MOST_TILTS):
        sign = 1 - 2 * (number % 2)
        reach = extreme(atoms, strata, sign, False)[0]
        target = min(threshold, reach) * (1.0 if number < 2 else SHORT_OF)
        target = max(min(target, reach - span / 2), 0.25 * target)
        if reach < SHORT_OF * threshold:
            continue
        theta = solve_tilt(atoms, strata, sign * target, reach, variance, 0.0)[0]
        log_norm = log_partition(atoms, strata, theta) + _tabulate(
            atoms, strata, theta, chances[n_tilts], completions[n_tilts]
        )
        # Chernoff's bound on what lies beyond this tilt. A negligible tail is not worth its draws.
        log_bound = log_norm - abs(theta) * target
        if number < 2 and threshold <= reach:
            log_scale = max(log_scale, log_bound)
        if math.isfinite(log_norm):
            thetas[n_tilts], log_norms[n_tilts], tilts[2, n_tilts] = theta, log_norm, log_bound
            n_tilts += 1
    if n_tilts == 0:
        return -math.inf
    if log_scale == -math.inf:
        log_scale = tilts[2, 0]
    n_used = 0
    for tilt in range(n_tilts):
        if tilts[2, tilt] > log_scale - 4:
            tilts[3, n_used] = tilt
            n_used += 1

    # Far out, a p-value only ranks genes.
    tolerance = 0.1 if log_scale > -15 else 0.25
    total = squares = 0.0
    draws = 0
    while draws < MOST_DRAWS and (draws < 2 * ROUND or squares - total * total / draws >= (tolerance * total) ** 2):
        for used in range(n_used * (ROUND // n_used)):
            tilt = int(tilts[3, used % n_used])
            state = _draw(atoms, strata, columns, chances[tilt], completions[tilt], state)
            distance, signed = statistics(columns)
            draws += 1
            if distance >= threshold:
                density = 0.0
                for other in range(n_used):
                    tilt = int(tilts[3, other])
                    density += exp(thetas[tilt] * signed - log_norms[tilt] + log_scale)
                total += n_used / density
                squares += (n_used / density) ** 2
    return math.log(total / draws) + log_scale if total > 0 else -math.inf


@lean_kernel
def _tabulate(
    atoms: np.ndarray, strata: np.ndarray, theta: float, chances: np.ndarray, completions: np.ndarray
) -> float:
    """Rows for each atom, the fullest last: its binomial chance of k cells, and Z(c), the chance that it and the
    later atoms complete the group when c cells are placed. Returns sum_s log(Z_first(0) / C(N, a))."""
    start, log_total = 0, 0.0
    for index in range(len(strata)):
        stratum = strata[index]
        width = _most_placed(atoms, strata, index) + 1
        n_rows = stratum.stop - stratum.start
        for row in range(n_rows - 1, -1, -1):
            atom = atoms[_atom_of_row(stratum.start, stratum.mode, row, n_rows)]
            eta = stratum.offset + theta * (atom.bin - stratum.mean)
            log_none = -atom.pooled * (max(eta, 0.0) + math.log1p(math.exp(-abs(eta))))
            at = start + row * width
            if row == n_rows - 1:
                for placed in range(width):
                    k = stratum.group - placed
                    fits = k <= atom.pooled
                    completions[at + placed] = (
                        math.exp(log_choose(atom.pooled, k) + k * eta + log_none) if fits else 0.0
                    )
                continue
            for placed in range(width):
                completions[at + placed] = 0
            for k in range(min(atom.pooled + 1, width)):
                chance = chances[at + k] = math.exp(log_choose(atom.pooled, k) + k * eta + log_none)
                if chance > 1e-30:
                    own, later = completions[at : at + width - k], completions[at + width + k : at + 2 * width]
                    for placed in range(len(own)):
                        own[placed] += chance * later[placed]
                else:
                    chances[at + k] = 0
        log_total += math.log(completions[start]) - log_choose(stratum.pooled, stratum.group)
        start += n_rows * width
    return log_total


@lean_kernel
def _atom_of_row(first: int, mode: int, row: int, n_rows: int) -> int:
    return mode if row == n_rows - 1 else first + row + (first + row >= mode)


@lean_kernel
def _draw(
    atoms: np.ndarray, strata: np.ndarray, columns: np.ndarray, chances: np.ndarray, completions: np.ndarray, state: int
) -> int:
    """One table into the columns: atom by atom, k cells with probability chance(k) Z_next(c + k) / Z(c)."""
    for index in range(len(columns)):
        columns[index].drawn = 0
    at = 0
    for index in range(len(strata)):
        stratum = strata[index]
        width = _most_placed(atoms, strata, index) + 1
        n_rows, placed = stratum.stop - stratum.start, 0
        for row in range(n_rows - 1):
            atom = atoms[_atom_of_row(stratum.start, stratum.mode, row, n_rows)]
            state += 1
            left = uniform(scramble(state)) * completions[at + placed]
            drawn = 0
            for k in range(min(atom.pooled, width - 1 - placed)):
                left -= chances[at + k] * completions[at + width + placed + k]
                drawn += left >= 0
                if k > 3 and left < 0:
                    break
            columns[atom.column].drawn += drawn
            placed += drawn
            at += width
        columns[atoms[stratum.mode].column].drawn += stratum.group - placed
        at += width
    return state
