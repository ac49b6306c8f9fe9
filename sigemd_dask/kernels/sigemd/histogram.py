"""From a gene's tally to each comparison's histogram: its cells by stratum, level and side."""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.buffers import Recycler
from sigemd_dask.kernels.runtime.compiling import bundle_entry, inlined_kernel, lean_kernel
from sigemd_dask.kernels.runtime.lanes import (
    BUNDLE,
    Lanes,
    aligned_empty,
    aligned_zeros,
    bundles,
    convert,
    count_true,
    fused,
    in_every_lane,
)
from sigemd_dask.kernels.sigemd.tally import SLOT_RANGE, Tally, add_by_level

GROUP, REFERENCE = 0, 1
# The level of the cells that do not detect the gene.
ZEROS = -1
# Those who read a histogram fetch its bars this many ahead.
LOOKAHEAD = 64
_GOLDEN_RATIO = (5**0.5 - 1) / 2

# A side of a stratum is a sum of ranges of slots. `scaling` is the row of Strata.scalings that their levels go through.
SUMMAND = np.dtype([*SLOT_RANGE.descr, ("scaling", np.int32)], align=True)
# Side s has cells[s] cells, in the summands from bounds[s] to bounds[s + 1]. `thinning` is -1 for none.
# A side that many comparisons have in common, as in a screen's control, has a number in `shared`. Others have -1.
STRATUM = np.dtype(
    [(name, np.int32, n) for name, n in (("cells", 2), ("bounds", 3), ("shared", 2))]
    + [("thinned_side", np.int32), ("thinning", np.int32)],
    align=True,
)
# For which bundle a shared side was last added up, and its lowest and highest level there.
_SHARED = np.dtype([(name, np.int64) for name in ("bundle", "low", "high")])
# One bar of a histogram, for each gene of a bundle: the group's cells, and those of both sides.
BAR = np.dtype([("group", np.int32, BUNDLE), ("pooled", np.int32, BUNDLE)], align=True)
_BARS = Recycler()


class Strata(NamedTuple):
    """How every comparison's histogram follows from a tally."""

    starts: np.ndarray  # of each comparison, into `records`
    records: np.ndarray  # of STRATUM
    summands: np.ndarray  # of SUMMAND
    scalings: np.ndarray  # int32, scalings by levels: what a level becomes at its stratum's depth
    thinnings: np.ndarray  # float32, thinnings by levels by levels: the chance that one level becomes another
    lowest: np.ndarray  # int32, thinnings by levels: the lowest level above 0 for which that chance is not negligible


class Histograms(NamedTuple):
    """A stratum starts with its bar of ZEROS. Then come the levels that some gene of the bundle has, ascending."""

    starts: np.ndarray  # into the bars, running by bundle and then by comparison
    levels: np.ndarray  # int32, of each bar
    bars: np.ndarray  # of BAR
    stratum_starts: np.ndarray  # the number of each comparison's first stratum, and of the one after the last

    @property
    def shape(self) -> tuple[int, int]:
        """Comparisons by genes."""
        comparisons = len(self.stratum_starts) - 1
        return comparisons, (len(self.starts) - 1) // comparisons * BUNDLE


class _Space(NamedTuple):
    scaled: np.ndarray  # sides by levels: one stratum's cells
    raw: np.ndarray  # by level: the cells of one depth, before thinning
    expected: np.ndarray  # float32, by level: a side's cells after thinning and scaling
    shared: np.ndarray  # shared sides by levels
    states: np.ndarray  # of _SHARED


def gather_histograms(tally: Tally, strata: Strata, carries: np.ndarray) -> Histograms:
    """The fractions of `carries`, comparisons by genes, should be uniform: rounding to whole cells starts from them."""
    n_bundles, n_comparisons = len(tally.starts), len(strata.starts) - 1
    width = BUNDLE * (int(strata.scalings[:, -1].max()) + 2)
    n_shared = int(strata.records["shared"][strata.starts[0] : strata.starts[-1]].max(initial=0)) + 1
    space = _Space(
        scaled=aligned_zeros((2, width), np.int32),
        raw=aligned_zeros(BUNDLE * strata.scalings.shape[1], np.int32),
        expected=aligned_zeros(width, np.float32),
        shared=aligned_empty((n_shared, width), np.int32),
        states=np.full(n_shared, -1, _SHARED),
    )
    room = _most_bars(tally, strata)
    found = Histograms(
        np.zeros(n_bundles * n_comparisons + 1, np.int64),
        np.empty(room, np.int32),
        _BARS.empty((room,), BAR),
        strata.starts,
    )
    _gather(tally, strata, carries, found, space)
    return found._replace(levels=found.levels[: found.starts[-1]], bars=found.bars[: found.starts[-1]])


def _most_bars(tally: Tally, strata: Strata) -> int:
    """A stratum has no more bars than its bundle has levels, or than it has cells. Room never written costs nothing."""
    cells = strata.records["cells"][strata.starts[0] : strata.starts[-1]].sum(1, dtype=np.int64)
    # Thinning rounds counts to cells, so it may put one at the level of a single count.
    n_levels = strata.scalings[:, np.clip(tally.highest, 1, strata.scalings.shape[1] - 1)].max(0) + 1
    return int((np.minimum(n_levels[:, None], BUNDLE * cells) + 1).sum()) + 1


@bundle_entry
def _gather(tally: Tally, strata: Strata, carries: np.ndarray, histograms: Histograms, space: _Space) -> None:
    bars, scaled, n_comparisons = bundles(histograms.bars), bundles(space.scaled), len(strata.starts) - 1
    for number in range(len(histograms.starts) - 1):
        bundle, comparison = number // n_comparisons, number % n_comparisons
        filled, start = histograms.starts[number], bundles(carries)[comparison, bundle]
        carry = convert(start - np.floor(start), np.float32)
        for index in range(strata.starts[comparison], strata.starts[comparison + 1]):
            stratum = strata.records[index]
            low, high = scaled.shape[1], -1
            for side in range(2):
                summands = strata.summands[stratum.bounds[side] : stratum.bounds[side + 1]]
                if side == stratum.thinned_side and stratum.thinning >= 0:
                    bottom, top = _add_thinned(tally, bundle, summands, strata, stratum.thinning, space)
                    carry = _round(bundles(space.expected), bottom, top, carry - np.floor(carry), scaled[side])
                    # With equal steps, or none, strata that expect the same counts could all round the same way.
                    carry += _GOLDEN_RATIO * (index - strata.starts[comparison] + 1) % 1
                elif stratum.shared[side] >= 0:
                    bottom, top = _copy_shared(
                        tally, bundle, summands, strata, stratum.shared[side], space, scaled[side]
                    )
                else:
                    bottom, top = _add(tally, bundle, summands, strata.scalings, scaled[side])
                low, high = min(low, bottom), max(high, top)
            filled = _append_stratum(scaled, low, high, stratum, histograms.levels, bars, filled)
        histograms.starts[number + 1] = filled


@inlined_kernel
def _add(tally: Tally, bundle: int, summands: np.ndarray, scalings: np.ndarray, scaled: np.ndarray) -> tuple[int, int]:
    """Add the slots' cells to `scaled`. Returns the lowest and highest level that they reach."""
    starts, levels, rows = tally.starts[bundle], tally.levels, bundles(tally.cells)
    low, high = len(scaled), -1
    for number in range(len(summands)):
        summand = summands[number]
        scaling = scalings[np.uint32(summand.scaling)]
        for row in range(np.uint64(starts[summand.start]), np.uint64(starts[summand.stop])):
            level = scaling[np.uint32(levels[row])]
            scaled[np.uint32(level)] += rows[row, 0] * summand.sign
            low, high = min(low, level), max(high, level)
    return low, high


@inlined_kernel
def _copy_shared(
    tally: Tally, bundle: int, summands: np.ndarray, strata: Strata, number: int, space: _Space, scaled: np.ndarray
) -> tuple[int, int]:
    """Like _add, which only the first comparison that has this side calls."""
    state, kept = space.states[number], bundles(space.shared)[number]
    if state.bundle != bundle:
        state.bundle, (state.low, state.high) = bundle, _add(tally, bundle, summands, strata.scalings, scaled)
        for level in range(state.low, state.high + 1):
            kept[level] = scaled[level]
    for level in range(np.uint64(state.low), np.uint64(state.high + 1)):
        scaled[level] = kept[level]
    return state.low, state.high


@lean_kernel
def _add_thinned(
    tally: Tally, bundle: int, summands: np.ndarray, strata: Strata, thinning: int, space: _Space
) -> tuple[int, int]:
    """Like _add, into `expected` and at the levels where thinning expects the cells."""
    raw, expected = bundles(space.raw), bundles(space.expected)
    chances, lowest = strata.thinnings[thinning], strata.lowest[thinning]
    low, high, top = len(expected), -1, 0
    for number in range(len(summands)):
        summand = summands[number]
        top = max(top, add_by_level(tally, bundle, summand, raw))
        # Slots of one depth are neighbours, and are thinned and scaled together.
        if top == 0 or (number + 1 < len(summands) and summands[number + 1].scaling == summand.scaling):
            continue
        scaling, raw[0] = strata.scalings[summand.scaling], 0
        for level in range(np.uint64(1), np.uint64(top + 1)):
            cells, raw[level] = convert(raw[level], np.float32), 0
            if count_true(cells > 0):
                for lower in range(np.uint64(lowest[level]), level + np.uint64(1)):
                    place = np.uint32(scaling[lower])
                    expected[place] = fused(cells, chances[level, lower], expected[place])
        low, high, top = min(low, scaling[1]), max(high, scaling[top]), 0
    return low, high


@lean_kernel
def _round(expected: np.ndarray, low: int, high: int, carry: Lanes, rounded: np.ndarray) -> Lanes:
    """Systematic rounding: from a uniform carry it is unbiased, and no running total is off by a whole cell."""
    for level in range(high, low - 1, -1):
        whole = np.floor(carry + expected[level])
        carry += expected[level] - whole
        rounded[level], expected[level], carry = convert(whole, np.int32), 0, max(carry, 0.0)
    return carry


@inlined_kernel
def _append_stratum(
    scaled: np.ndarray, low: int, high: int, stratum: np.record, levels: np.ndarray, bars: np.ndarray, filled: int
) -> int:
    undetected, levels[filled] = bars[filled], ZEROS
    group, reference = in_every_lane(stratum.cells[GROUP]), in_every_lane(stratum.cells[REFERENCE])
    filled += 1
    for level in range(np.uint64(low), np.uint64(high + 1)):
        # The chances are rounded, so thinned cells can add up to a hair more than there are.
        of_group, of_reference = min(scaled[GROUP, level], group), min(scaled[REFERENCE, level], reference)
        scaled[GROUP, level] = scaled[REFERENCE, level] = 0
        bar, levels[np.uint64(filled)] = bars[np.uint64(filled)], level
        bar.group, bar.pooled = of_group, of_group + of_reference
        filled += count_true(of_group + of_reference > 0) > 0
        group -= of_group
        reference -= of_reference
    undetected.group, undetected.pooled = group, group + reference
    return filled
