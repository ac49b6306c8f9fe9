"""The one pass over a gene's nonzero entries: count its cells by slot and level.

A slot is a set of cells that every comparison treats alike. A level is a count or a bin of expression.
Nothing after this pass depends on the number of cells. From here on genes go in bundles, one in each lane.
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_entry, lean_kernel
from sigemd_dask.kernels.lanes import (
    BUNDLE,
    Lanes,
    aligned_empty,
    aligned_zeros,
    bundles,
    convert,
    count_true,
    in_every_lane,
)

# A cell that is left out has slot -1. `factor` normalises its values, and `covariate` is the zero model's.
CELL = np.dtype([("slot", np.int32), ("factor", np.float32), ("covariate", np.float32)], align=True)

# The dense scratch of levels by slots. A bundle that needs more is swept once for each part of its slots.
SCRATCH_SIZE = 2**20

# Counts from here on share levels, 16 to each doubling: the top bits of a float32.
EXACT_COUNTS = 32
_MANTISSA_SHIFT = 19
_LEVEL_OFFSET = (int(np.float32(EXACT_COUNTS).view(np.int32)) >> _MANTISSA_SHIFT) - EXACT_COUNTS


class Slots(NamedTuple):
    """Slots of cells, followed by pooled slots, each the union of some of the former."""

    population: np.ndarray  # of each slot of cells
    member_starts: np.ndarray  # of each pooled slot, into `members`
    members: np.ndarray

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.population) + len(self.member_starts) - 1


class Sums(NamedTuple):
    """Over the cells that detect a gene: each is populations by genes."""

    detected: np.ndarray
    expression: np.ndarray
    covariate: np.ndarray


class Tally(NamedTuple):
    """A slot's entries are the levels that some gene of the bundle has in it, in ascending order."""

    starts: np.ndarray  # bundles by slots + 1, into the entries
    levels: np.ndarray  # int32, of each entry
    cells: np.ndarray  # int32, entries by lanes
    sums: Sums


def count_levels(counts: np.ndarray) -> np.ndarray:
    levels = np.empty(len(counts), np.uint16)
    _count_levels(counts, levels)
    return levels


@kernel
def _count_levels(counts: np.ndarray, levels: np.ndarray) -> None:
    for entry in range(len(counts)):
        count = np.float32(counts[entry])
        shared = (np.float32(count).view(np.int32) >> _MANTISSA_SHIFT) - _LEVEL_OFFSET
        levels[entry] = np.int32(count) if count < EXACT_COUNTS else shared


def lowest_counts(n_levels: int) -> np.ndarray:
    """The smallest count of each level, and of the one after the last."""
    levels = np.arange(n_levels + 1, dtype=np.int32)
    shared = ((levels + _LEVEL_OFFSET) << _MANTISSA_SHIFT).view(np.float32)
    return np.where(levels < EXACT_COUNTS, levels, shared).astype(np.float64)


def tally_genes(
    spans: np.ndarray,
    cell_of_entry: np.ndarray,
    levels: np.ndarray,
    amounts: np.ndarray,
    cells: np.ndarray,
    slots: Slots,
    n_populations: int,
) -> Tally:
    """Tally whole bundles of genes. `spans` holds each one's first entry and its end; `amounts` are linear values."""
    n_slots, widths = len(slots.population), _widths(spans, levels)
    of_bundle = (spans[:, 1] - spans[:, 0]).reshape(-1, BUNDLE).sum(1)
    room = 2 * int(np.minimum(of_bundle, widths * n_slots).sum()) + 1
    shape = n_populations, len(spans)
    tally = Tally(
        np.empty((len(widths), slots.count + 1), np.int64),
        np.empty(room, np.int32),
        aligned_empty((room, BUNDLE), np.int32),
        Sums(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape)),
    )
    widest = int(widths.max())
    dense = aligned_zeros(BUNDLE * max(widest, min(SCRATCH_SIZE, widest * n_slots)), np.int32)
    scratch = dense, np.zeros((n_slots, 2))
    _tally(spans, cell_of_entry, levels, amounts, widths, cells, *slots, *tally[:3], *tally.sums, *scratch)
    return tally


@kernel
def _widths(spans: np.ndarray, levels: np.ndarray) -> np.ndarray:
    widths = np.empty(len(spans) // BUNDLE, np.int64)
    for bundle in range(len(widths)):
        top = np.uint16(0)
        for gene in range(bundle * BUNDLE, (bundle + 1) * BUNDLE):
            own = levels[spans[gene, 0] : spans[gene, 1]]
            for entry in range(len(own)):
                top = max(top, own[entry])
        widths[bundle] = top + 1
    return widths


@lean_entry
def _tally(
    spans: np.ndarray,
    cell_of_entry: np.ndarray,
    levels: np.ndarray,
    amounts: np.ndarray,
    widths: np.ndarray,
    cells: np.ndarray,
    population: np.ndarray,
    member_starts: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    entry_levels: np.ndarray,
    entry_cells: np.ndarray,
    detected: np.ndarray,
    expression: np.ndarray,
    covariate: np.ndarray,
    dense: np.ndarray,
    slot_sums: np.ndarray,
) -> None:
    n_slots, filled = len(population), 0
    rows, entries = bundles(dense), bundles(entry_cells)
    for bundle in range(len(widths)):
        width, own_starts = widths[bundle], starts[bundle]
        reach = len(rows) // width
        for first in range(0, n_slots, reach):
            swept = slot_sums[first : first + reach]
            for lane in range(BUNDLE):
                gene = bundle * BUNDLE + lane
                own = slice(spans[gene, 0], spans[gene, 1])
                _sweep(cell_of_entry[own], levels[own], amounts[own], cells, first, width, dense[lane:], swept)
                for index in range(len(swept)):
                    expression[population[first + index], gene] += swept[index, 0]
                    covariate[population[first + index], gene] += swept[index, 1]
                    swept[index, 0] = swept[index, 1] = 0
            for index in range(len(swept)):
                own_starts[first + index] = filled
                filled, found = _drain(rows[index * width : (index + 1) * width], entry_levels, entries, filled)
                bundles(detected)[population[first + index], bundle] += convert(found, np.int64)
        own_starts[n_slots] = filled
        for pooled in range(len(member_starts) - 1):
            for member in range(member_starts[pooled], member_starts[pooled + 1]):
                for entry in range(own_starts[members[member]], own_starts[members[member] + 1]):
                    rows[entry_levels[entry]] += entries[entry, 0]
            filled, _ = _drain(rows[:width], entry_levels, entries, filled)
            own_starts[n_slots + pooled + 1] = filled


@lean_kernel
def _sweep(
    cell_of_entry: np.ndarray,
    levels: np.ndarray,
    amounts: np.ndarray,
    cells: np.ndarray,
    first: int,
    width: int,
    dense: np.ndarray,
    sums: np.ndarray,
) -> None:
    for entry in range(len(cell_of_entry)):
        cell = cells[cell_of_entry[entry]]
        # Unsigned, so that one test covers both ends and indexing needs no wrap-around.
        slot = np.uint64(cell.slot - first)
        if slot < np.uint64(len(sums)):
            dense[(slot * np.uint64(width) + levels[entry]) * np.uint64(BUNDLE)] += 1
            sums[slot, 0] += np.float64(amounts[entry]) * cell.factor
            sums[slot, 1] += cell.covariate


@lean_kernel
def _drain(row: np.ndarray, levels: np.ndarray, entries: np.ndarray, filled: int) -> tuple[int, Lanes]:
    """Move a dense row to the sparse entries, leaving zeros. Also returns its cells."""
    found = in_every_lane(np.int32(0))
    for level in range(len(row)):
        cells, row[level] = row[level], 0
        levels[filled], entries[filled, 0] = level, cells
        filled += count_true(cells > 0) > 0
        found += cells
    return filled, found
