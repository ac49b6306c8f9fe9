"""Drawn permutations. Each stratum's x is multivariate hypergeometric, so tables are drawn and not cells.

A batch is one vector of permutations, so that each step is taken for all of them at once.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.elementary import log_choose, scramble, uniform
from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, aligned_empty, convert, count_true, viewer, where
from sigemd_dask.kernels.sigemd.null.margins import Margins

BATCH = 64
# The cost of a batch's hypergeometric variates, which do not vectorise. A random number, or a kind of ball, costs 1.
VARIATE_COST = 4000
# T is summed in float32, and ties must still reach the threshold.
TIES = 1e-5

batches = viewer(BATCH)
# Lane l's random bits are A m_l + B for random A and B. The m differ in their last bits, so lanes are pairwise
# independent. RandomState's stream never changes.
_MULTIPLIERS = (np.random.RandomState(0).randint(2**26, size=BATCH) * BATCH + np.arange(BATCH)).astype(np.uint32)


class DrawSpace(NamedTuple):
    drawn: np.ndarray  # a batch for each column
    urn: np.ndarray


def draw_space(n_columns: int) -> DrawSpace:
    return DrawSpace(*aligned_empty((2, BATCH * (n_columns + 1)), np.int32))


@lean_kernel
def margin_digest(margins: Margins, seed: int) -> int:
    """A random state that depends on the seed and the margins, and so not on a gene's position."""
    state = scramble(seed)
    for index in range(len(margins.bars)):
        state = state * 1000003 + (margins.bars[index].bin << 32) + margins.bars[index].pooled
    for index in range(len(margins.strata)):
        state = state * 1000003 + margins.strata[index].group
    return scramble(state)


@lean_kernel
def batch_exceedances(margins: Margins, threshold: float, state: int, wanted: int, space: DrawSpace) -> int:
    """How many of a batch's first `wanted` permutations have T >= threshold."""
    drawn, columns = batches(space.drawn), margins.columns
    for column in range(len(columns)):
        drawn[column] = 0
    for index in range(len(margins.strata)):
        stratum = margins.strata[index]
        own, mode = margins.bars[stratum.start : stratum.stop], stratum.mode - stratum.start
        by_cell = min(stratum.group, stratum.pooled - stratum.group) * len(own)
        by_label = min((stratum.pooled - own[mode].pooled) * 2, VARIATE_COST * (len(own) - 1))
        if by_cell < by_label:
            state = _pick_cells(own, stratum.group, stratum.pooled, state, drawn, batches(space.urn))
        else:
            state = _pick_labels(own, mode, stratum.group, stratum.pooled, state, drawn, space.urn)

    reached = batch_statistics(columns, drawn, threshold, 0)[0]
    return count_true(reached & (batches(_MULTIPLIERS)[0] & (BATCH - 1) < wanted))


@inlined_kernel
def batch_statistics(
    columns: np.ndarray, drawn: np.ndarray, threshold: float, origin: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Whether each drawn table has T >= threshold, its L, and the L of the distances from the column `origin`."""
    below = drawn[0]
    total = signed = from_origin = convert(below * 0, np.float32)
    for column in range(len(columns) - 1):
        whole = np.floor(columns[column].expected + 0.5)
        excess = (convert(below - whole, np.float32) - (columns[column].expected - whole)) * columns[column].gap
        total, signed, below = total + abs(excess), signed - excess, below + drawn[column + 1]
        from_origin += excess * (1 if column < origin else -1)
    return total >= threshold * (1 - TIES), signed, from_origin


@inlined_kernel
def random_below(size: int, state: int) -> Lanes:
    """A batch of uniform numbers from 0 up to `size`, in float32."""
    key = scramble(state)
    return convert(batches(_MULTIPLIERS)[0] * key + (key >> 32), np.float32) * (size * (2.0**-32 - 2.0**-54))


@lean_kernel
def _pick_cells(bars: np.ndarray, group: int, pooled: int, state: int, drawn: np.ndarray, urn: np.ndarray) -> int:
    """Take the smaller side's cells from an urn of the stratum's cells. urn[k] counts those of the bars up to k."""
    picks, kinds, below = min(group, pooled - group), len(bars) - 1, 0
    for kind in range(kinds):
        below += bars[kind].pooled
        urn[kind] = below
    for pick in range(picks):
        ball = convert(random_below(pooled - pick, state + pick), np.int32)
        for kind in range(kinds):
            urn[kind] = where(ball < urn[kind], urn[kind] - 1, urn[kind])
    urn[kinds] = pooled - picks
    for kind in range(kinds + 1):
        left = urn[kind] - urn[kind - 1] if kind else urn[0]
        drawn[np.uint64(bars[kind].column)] += bars[kind].pooled - left if picks == group else left
    return state + picks


@lean_kernel
def _pick_labels(
    bars: np.ndarray, mode: int, group: int, pooled: int, state: int, drawn: np.ndarray, scratch: np.ndarray
) -> int:
    """Give each bar its cells' labels from an urn of labels; the fullest bar takes what is left."""
    left = drawn[0] * 0 + group
    for number in range(len(bars)):
        if number == mode:
            continue
        cells, before = bars[number].pooled, left
        if cells * 2 < VARIATE_COST:
            for pick in range(cells):
                ball = convert(random_below(pooled - pick, state + pick), np.int32)
                left = where(ball < left, left - 1, left)
            state += cells
        else:
            batches(scratch)[0] = left
            for lane in range(BATCH):
                scratch[lane] -= _hypergeometric(scratch[lane], pooled, cells, uniform(scramble(state + lane)))
            left, state = batches(scratch)[0], state + BATCH
        drawn[np.uint64(bars[number].column)] += before - left
        pooled -= cells
    drawn[np.uint64(bars[mode].column)] += left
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
