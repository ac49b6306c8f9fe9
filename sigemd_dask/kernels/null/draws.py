"""Drawn permutations. Each stratum's x is multivariate hypergeometric, so tables are drawn and not cells.

A batch is LANES permutations side by side, so that each step is a vector operation.
"""

import math

import numpy as np

from sigemd_dask.kernels.compiling import lean_kernel
from sigemd_dask.kernels.elementary import log_choose, scramble, uniform

LANES = 64
# Costs in vector operations for each lane: a random number, and a hypergeometric variate, which does not vectorise.
RANDOM_COST = 4
VARIATE_COST = 2000


@lean_kernel
def table_digest(atoms: np.ndarray, strata: np.ndarray, seed: int) -> int:
    """A random state that depends on the seed and the table's margins, and so not on a gene's position."""
    state = scramble(seed)
    for index in range(len(atoms)):
        state = scramble(state + (atoms[index].bin << 32) + atoms[index].pooled)
    for index in range(len(strata)):
        state = scramble(state + strata[index].group)
    return state


@lean_kernel
def batch_exceedances(
    atoms: np.ndarray,
    strata: np.ndarray,
    columns: np.ndarray,
    threshold: float,
    state: int,
    lanes: int,
    drawn: np.ndarray,
    urn: np.ndarray,
    totals: np.ndarray,
) -> int:
    """How many of a batch's first `lanes` permutations have T >= threshold. `drawn` and `urn` are columns by LANES."""
    for column in range(len(columns)):
        for lane in range(LANES):
            drawn[column, lane] = 0
    for index in range(len(strata)):
        stratum = strata[index]
        own = atoms[stratum.start : stratum.stop]
        mode = stratum.mode - stratum.start
        by_atom = 0
        for number in range(len(own)):
            by_atom += min(own[number].pooled * (RANDOM_COST + 1), VARIATE_COST) * (number != mode)
        if min(stratum.group, stratum.pooled - stratum.group) * (RANDOM_COST + len(own) - 1) < by_atom:
            state = _pick_cells(own, stratum.group, stratum.pooled, state, drawn, urn)
        else:
            state = _pick_labels(own, mode, stratum.group, stratum.pooled, state, drawn, urn)

    for lane in range(LANES):
        totals[lane] = 0
    for column in range(len(columns) - 1):
        gap, expected = np.float64(columns[column].gap), columns[column].expected
        for lane in range(LANES):
            totals[lane] += gap * abs(drawn[column, lane] - expected)
        for lane in range(LANES):
            drawn[column + 1, lane] += drawn[column, lane]
    exceedances = 0
    for lane in range(lanes):
        exceedances += totals[lane] >= threshold
    return exceedances


@lean_kernel
def _pick_cells(atoms: np.ndarray, group: int, pooled: int, state: int, drawn: np.ndarray, urn: np.ndarray) -> int:
    """Take the smaller side's cells from an urn of the stratum's cells."""
    picks, kinds, below = min(group, pooled - group), len(atoms) - 1, 0
    for kind in range(kinds):
        below += atoms[kind].pooled
        for lane in range(LANES):
            urn[kind, lane] = below
    state = _take(urn, kinds, pooled, picks, state)
    for lane in range(LANES):
        urn[kinds, lane] = pooled - picks
    for kind in range(kinds, -1, -1):
        if kind:
            for lane in range(LANES):
                urn[kind, lane] -= urn[kind - 1, lane]
        column = atoms[kind].column
        base, sign = (atoms[kind].pooled, -1) if picks == group else (0, 1)
        for lane in range(LANES):
            drawn[column, lane] += base + sign * urn[kind, lane]
    return state


@lean_kernel
def _pick_labels(
    atoms: np.ndarray, mode: int, group: int, pooled: int, state: int, drawn: np.ndarray, urn: np.ndarray
) -> int:
    """Give each atom its cells' labels from an urn of labels; the fullest atom takes what is left."""
    for lane in range(LANES):
        urn[0, lane] = group
    for number in range(len(atoms)):
        if number == mode:
            continue
        column, cells = atoms[number].column, atoms[number].pooled
        for lane in range(LANES):
            drawn[column, lane] += urn[0, lane]
        if cells * (RANDOM_COST + 1) < VARIATE_COST:
            state = _take(urn, 1, pooled, cells, state)
        else:
            for lane in range(LANES):
                state = scramble(state)
                urn[0, lane] -= _hypergeometric(urn[0, lane], pooled, cells, uniform(state))
        for lane in range(LANES):
            drawn[column, lane] -= urn[0, lane]
        pooled -= cells
    column = atoms[mode].column
    for lane in range(LANES):
        drawn[column, lane] += urn[0, lane]
    return state


@lean_kernel
def _take(urn: np.ndarray, kinds: int, size: int, picks: int, state: int) -> int:
    """Remove `picks` of `size` balls at random. urn[k] counts those of the kinds up to k; row `kinds` is scratch."""
    for pick in range(picks):
        state = scramble(state)
        key, left = np.uint32(state), np.uint64(np.uint32(size - pick))
        for lane in range(LANES):
            # A 32-bit finaliser of the key and the lane.
            bits = np.uint32(key + np.uint32(lane) * np.uint32(0x9E3779B9))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
            urn[kinds, lane] = np.int32((np.uint64(bits) * left) >> np.uint64(32))
        for kind in range(kinds):
            for lane in range(LANES):
                urn[kind, lane] -= urn[kinds, lane] < urn[kind, lane]
    return state


@lean_kernel
def _hypergeometric(marked: int, size: int, picks: int, chance: float) -> int:
    """Invert the distribution of the marked balls among `picks`, stepping outward from its mode."""
    least, most = max(0, picks + marked - size), min(marked, picks)
    mode = min(max(int((picks + 1) * (marked + 1) / (size + 2)), least), most)
    spare = size - marked - picks
    above = below = math.exp(
        log_choose(marked, mode) + log_choose(size - marked, picks - mode) - log_choose(size, picks)
    )
    chance -= above
    high = low = mode
    while chance > 0 and above + below > 1e-16:
        above *= (marked - high) * (picks - high) / ((high + 1) * (spare + high + 1))
        high += 1
        chance -= above
        if chance <= 0:
            return high
        below *= low * (spare + low) / ((marked - low + 1) * (picks - low + 1))
        low -= 1
        chance -= below
        if chance <= 0:
            return low
    return mode
