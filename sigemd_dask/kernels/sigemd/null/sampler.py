"""Tables drawn exactly from a tilted null. The chances are tabulated with a tilt in each lane.

Under a tilt the bars' counts are independent binomials, given that they add up to the stratum's a. With A_r(n) the
chance that the first r bars hold n of the group's cells, the first r - 1 hold j with the chance
A_(r-1)(j) chance_r(n - j) / A_r(n). So a draw starts from n = a at the last bar and works backwards.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.elementary import log_choose
from sigemd_dask.kernels.common.float32 import TINY, exp, expm1, log, zeros
from sigemd_dask.kernels.runtime.buffers import Recycler
from sigemd_dask.kernels.runtime.compiling import lean_kernel
from sigemd_dask.kernels.runtime.lanes import BUNDLE, Lanes, aligned_empty, bundles, count_true, fused, where
from sigemd_dask.kernels.sigemd.null.contingency import Contingency
from sigemd_dask.kernels.sigemd.null.draws import random_below
from sigemd_dask.kernels.sigemd.null.margins import Margins
from sigemd_dask.kernels.sigemd.null.tilt import log_growth, log_odds

# A count with less than this chance under every tilt is left out.
NEGLIGIBLE = 1e-4
# The most cells of the group in a stratum's lesser bars, and the most tabulated chances.
MOST_CELLS, MOST_CHANCES = 1024, 2**16

# One bar's step. It and those before it hold from `low` to `high` cells, and it alone from `least` to `most`.
# Its cumulative chances begin at `start`.
_ROW = np.dtype([(name, np.int64) for name in ("column", "low", "high", "least", "most", "start")])
_CHANCES = Recycler()


class Sampler(NamedTuple):
    rows: np.ndarray  # one for each bar
    cumulative: np.ndarray  # chances by tilts
    scratch: np.ndarray  # the chances of a bar's counts, then A before and after it


def make_sampler(n_bars: int) -> Sampler:
    chances = _CHANCES.empty((MOST_CHANCES, BUNDLE), np.float32)
    return Sampler(np.empty(n_bars, _ROW), chances, aligned_empty((3, BUNDLE * MOST_CELLS), np.float32))


@lean_kernel
def tabulate(
    margins: Margins, table: Contingency, wanted: Lanes, tails: Lanes, thetas: Lanes, origins: Lanes, sampler: Sampler
) -> Lanes:
    """Prepare the solved tilts of `table`, whose values are the distances of the bins from `origins`.

    Returns the log of how much likelier each tilt makes the strata's totals than the null does, or -inf where the
    chances do not fit or a total is unlikely.
    """
    rows, cumulative, scratch = sampler.rows, bundles(sampler.cumulative), bundles(sampler.scratch)
    log_ratio, filled = zeros(), 0
    for index in range(len(margins.strata)):
        stratum, tilted = margins.strata[index], table.strata[index]
        log_share, log_rest = math.log(stratum.group / stratum.pooled), math.log1p(-stratum.group / stratum.pooled)
        tilts_group, chances, before, after = tilted.sign * tails > 0, scratch[0], scratch[1], scratch[2]
        low, high, before[0] = 0, 0, 1
        for number in range(stratum.start, stratum.stop):
            # The fullest bar comes last, where it needs no chances for any other total.
            is_last = number == stratum.stop - 1
            bar, row = margins.bars[stratum.mode if is_last else number + (number >= stratum.mode)], rows[number]
            u = log_odds(tilted, thetas, abs(origins - bar.bin))
            log_none = -bar.pooled * log_growth(tilted.share * expm1(u), u)

            first = stratum.group - high if is_last else 0
            least, most = bar.pooled + 1, -1
            for cells in range(first, min(bar.pooled, stratum.group - low, first + MOST_CELLS - 1) + 1):
                at_rest = log_choose(bar.pooled, cells) + cells * log_share + (bar.pooled - cells) * log_rest
                taken = where(tilts_group, zeros() + cells, bar.pooled - cells)
                chances[cells - first] = chance = exp(fused(taken, u, log_none) + at_rest)
                if is_last or count_true(wanted & (chance > NEGLIGIBLE)):
                    least, most = min(least, cells), cells
                elif most >= 0 and not count_true(wanted & (chance >= chances[cells - first - 1]) & (chance > 1e-30)):
                    break
            row.column, row.least, row.most, row.start = bar.column, least, most, filled
            row.low, row.high = stratum.group if is_last else low + least, min(high + most, stratum.group)
            if most < 0 or row.low > row.high or row.high - row.low >= MOST_CELLS:
                return zeros() - math.inf
            if filled + (row.high - row.low + 1) * (min(high - low, most - least) + 1) > MOST_CHANCES:
                return zeros() - math.inf

            skipped = 0
            for held in range(row.low, row.high + 1):
                start, total = filled, zeros()
                for earlier in range(max(low, held - most), min(high, held - least) + 1):
                    total = fused(before[np.uint64(earlier - low)], chances[np.uint64(held - earlier - first)], total)
                    cumulative[np.uint64(filled), 0], filled = total, filled + 1
                inverse = 1 / max(total, TINY)
                for entry in range(np.uint64(start), np.uint64(filled)):
                    cumulative[entry, 0] *= inverse
                after[held - row.low - skipped] = total
                if held == row.low + skipped and held < row.high and not count_true(wanted & (total > NEGLIGIBLE)):
                    skipped, filled = skipped + 1, start
            row.low += skipped
            while row.high > row.low and not count_true(wanted & (after[row.high - row.low] > NEGLIGIBLE)):
                row.high -= 1
            low, high, before, after = row.low, row.high, after, before

        at_rest = log_choose(stratum.pooled, stratum.group) + stratum.group * log_share
        at_rest += (stratum.pooled - stratum.group) * log_rest
        log_ratio += where(before[0] > 30 * NEGLIGIBLE * math.exp(at_rest), log(before[0]) - at_rest, -math.inf)
    return log_ratio


@lean_kernel
def draw_batch(margins: Margins, sampler: Sampler, tilt: int, state: int, drawn: np.ndarray) -> int:
    """Fill `drawn`, a batch for each column, from one tilt. Returns the next random state."""
    rows, cumulative = sampler.rows, sampler.cumulative
    for column in range(len(margins.columns)):
        drawn[column] = 0
    for index in range(len(margins.strata)):
        stratum = margins.strata[index]
        held = drawn[0] * 0 + stratum.group
        for number in range(stratum.stop - 1, stratum.start, -1):
            row, before = rows[np.uint64(number)], rows[np.uint64(number - 1)]
            chance, entry, earlier = random_below(1, state + number), row.start, held
            for cells in range(row.low, row.high + 1):
                first, last = max(before.low, cells - row.most), min(before.high, cells - row.least)
                own = held == cells
                if last - first < 4 or count_true(own):
                    chosen = held * 0 + first
                    for passed in range(np.uint64(entry), np.uint64(entry + last - first)):
                        chosen = where(chance >= cumulative[passed, np.uint64(tilt)], chosen + 1, chosen)
                    earlier = where(own, chosen, earlier)
                entry += last - first + 1
            drawn[np.uint64(row.column)] += held - earlier
            held = earlier
        drawn[np.uint64(rows[stratum.start].column)] += held
    return state + len(margins.bars)
