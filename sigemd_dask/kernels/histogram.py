"""From a gene's tally to each comparison's histogram: its cells by stratum, bin and side."""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_kernel
from sigemd_dask.kernels.elementary import scramble, uniform
from sigemd_dask.kernels.tally import Tally

GROUP, REFERENCE = 0, 1
ZERO_BIN = -1
_FOUND, _LOST = 0, 1
_RAW, _THINNED = 0, 1
_GOLDEN_STEP = (5**0.5 - 1) / 2

# A slot's part in one side of a stratum. "Rest" is the pooled slot, and the group's own slots with sign -1.
TERM = np.dtype([("slot", np.int32), ("sign", np.int32), ("binning", np.int32)], align=True)
# Side s has cells[s] cells, in the terms from bounds[s] to bounds[s + 1]. thinning is -1 for none.
STRATUM = np.dtype(
    [("cells", np.int32, 2), ("bounds", np.int32, 3), ("thinned_side", np.int32), ("thinning", np.int32)], align=True
)
# An occupied bin of a stratum. A stratum's atoms ascend, after one in ZERO_BIN for its cells without the gene.
ATOM = np.dtype([("bin", np.int32), ("group", np.int32), ("pooled", np.int32)], align=True)


class Recipe(NamedTuple):
    """How every comparison's histogram follows from a tally."""

    stratum_starts: np.ndarray  # of each comparison, into `strata`
    strata: np.ndarray
    terms: np.ndarray
    bins: np.ndarray  # int32, binnings by levels
    thinnings: np.ndarray  # float32, thinnings by levels by levels: the chance that one level becomes another


class Histograms(NamedTuple):
    starts: np.ndarray  # of each test, into `atoms`; tests run by gene, then by comparison
    atoms: np.ndarray
    survival: np.ndarray  # tests by sides: the share of nonzero cells that stay so after thinning


def gather_histograms(tally: Tally, recipe: Recipe, seed: int) -> Histograms:
    starts = np.zeros(len(tally.starts) * (len(recipe.stratum_starts) - 1) + 1, np.int64)
    n_bins = int(recipe.bins[:, -1].max()) + 1
    scratch = np.zeros((2, n_bins + 1)), np.zeros((2, recipe.bins.shape[1])), np.zeros((2, 2))
    atoms = np.empty(8 * len(tally.starts) * len(recipe.strata) + n_bins + 1, ATOM)
    survival, done = np.ones((len(starts) - 1, 2)), 0
    while True:
        done = _gather(tally.starts, tally.entries, *recipe, seed, done, starts, atoms, survival, *scratch)
        if done == len(survival):
            return Histograms(starts, atoms[: starts[-1]], survival)
        atoms = np.concatenate([atoms, np.empty_like(atoms)])


@kernel
def _gather(
    entry_starts: np.ndarray,
    entries: np.ndarray,
    stratum_starts: np.ndarray,
    strata: np.ndarray,
    terms: np.ndarray,
    bins: np.ndarray,
    thinnings: np.ndarray,
    seed: int,
    first_test: int,
    starts: np.ndarray,
    atoms: np.ndarray,
    survival: np.ndarray,
    by_bin: np.ndarray,
    by_level: np.ndarray,
    detections: np.ndarray,
) -> int:
    """Fill in tests from `first_test` on, and return the first one for which `atoms` had no room."""
    n_comparisons = len(stratum_starts) - 1
    for test in range(first_test, len(starts) - 1):
        own, comparison = entry_starts[test // n_comparisons], test % n_comparisons
        filled, carry = starts[test], -1.0
        for side in range(2):
            detections[side, _FOUND] = detections[side, _LOST] = 0
        for index in range(stratum_starts[comparison], stratum_starts[comparison + 1]):
            if filled + by_bin.shape[1] > len(atoms):
                return test
            stratum = strata[index]
            low, high = by_bin.shape[1], -1
            for side in range(2):
                thinning = stratum.thinning if side == stratum.thinned_side else -1
                bottom, top, last = bins.shape[1], 0, stratum.bounds[side + 1] - 1
                for number in range(stratum.bounds[side], last + 1):
                    term = terms[number]
                    first, stop = np.uint64(own[term.slot]), np.uint64(own[term.slot + 1])
                    for entry in range(first, stop):
                        by_level[_RAW, np.uint32(entries[entry].level)] += term.sign * entries[entry].cells
                    if stop > first:
                        bottom = min(bottom, entries[first].level)
                        top = max(top, entries[stop - np.uint64(1)].level)
                    # Terms of one depth are neighbours, and are thinned and binned together.
                    if bottom <= top and (number == last or terms[number + 1].binning != term.binning):
                        row = bins[term.binning]
                        low, high = min(low, row[1] if thinning >= 0 else row[bottom]), max(high, row[top])
                        found, lost = _bin_levels(by_level, bottom, top, thinnings, thinning, row, by_bin[side])
                        detections[side, _FOUND] += found
                        detections[side, _LOST] += lost
                        bottom, top = bins.shape[1], 0
            if stratum.thinning >= 0 and high >= 0:
                if carry < 0:
                    last = strata[stratum_starts[comparison + 1] - 1].bounds[2]
                    carry = uniform(_digest(terms[stratum.bounds[0] : last], own, entries, seed))
                # Where every cell has the gene nothing is carried over, and strata must not all round alike.
                carry = (_round(by_bin[stratum.thinned_side], low, high, carry) + _GOLDEN_STEP) % 1
            filled = _append_stratum(by_bin, low, high, stratum.cells[GROUP], stratum.cells[REFERENCE], atoms, filled)
        starts[test + 1] = filled
        for side in range(2):
            if detections[side, _FOUND]:
                survival[test, side] = 1 - detections[side, _LOST] / detections[side, _FOUND]
    return len(starts) - 1


@lean_kernel
def _bin_levels(
    by_level: np.ndarray,
    bottom: int,
    top: int,
    thinnings: np.ndarray,
    thinning: int,
    bins: np.ndarray,
    by_bin: np.ndarray,
) -> tuple[float, float]:
    """Move the cells of these levels to their bins, or to where thinning expects them.

    Returns their number, and how many thinning leaves with no count.
    """
    found, lost, cells = 0.0, 0.0, by_level[_RAW]
    if thinning >= 0:
        raw, cells = cells, by_level[_THINNED]
        for level in range(bottom, top + 1):
            count, raw[level] = raw[level], 0
            if count:
                chances = thinnings[thinning, level]
                for lower in range(level + 1):
                    cells[lower] += count * chances[lower]
        bottom, lost, cells[0] = 1, cells[0], 0
    for level in range(np.uint64(bottom), np.uint64(top + 1)):
        by_bin[np.uint32(bins[level])] += cells[level]
        found += cells[level]
        cells[level] = 0
    return found + lost, lost


@lean_kernel
def _digest(terms: np.ndarray, entry_starts: np.ndarray, entries: np.ndarray, seed: int) -> int:
    """A random state that depends on a gene's values in one comparison, and not on its position."""
    state = seed
    for number in range(len(terms)):
        first, stop = entry_starts[terms[number].slot], entry_starts[terms[number].slot + 1]
        state = state * 1000003 + (entries[first].cells + stop - first if stop > first else 0)
    return scramble(state)


@lean_kernel
def _round(expected: np.ndarray, low: int, high: int, carry: float) -> float:
    """Systematic rounding: from a uniform carry it is unbiased, and no running total is off by a whole cell."""
    for index in range(high, low - 1, -1):
        carry += max(expected[index], 0.0)
        expected[index] = np.floor(carry)
        carry -= expected[index]
    return carry


@lean_kernel
def _append_stratum(
    by_bin: np.ndarray, low: int, high: int, group: int, reference: int, atoms: np.ndarray, filled: int
) -> int:
    zeros = atoms[filled]
    filled += 1
    for index in range(low, high + 1):
        # The chances are rounded, so thinned cells can add up to a hair more than there are.
        of_group = min(int(by_bin[GROUP, index]), group)
        of_reference = min(int(by_bin[REFERENCE, index]), reference)
        by_bin[GROUP, index] = by_bin[REFERENCE, index] = 0
        atom = atoms[filled]
        atom.bin, atom.group, atom.pooled = index, of_group, of_group + of_reference
        filled += of_group + of_reference > 0
        group -= of_group
        reference -= of_reference
    zeros.bin, zeros.group, zeros.pooled = ZERO_BIN, group, group + reference
    return filled
