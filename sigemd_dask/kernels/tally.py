"""The one pass over a gene's nonzero entries: count its cells by slot and level.

A slot is a set of cells that every comparison treats alike. A level is a count or a bin of expression.
Nothing after this pass depends on the number of cells. From here on genes go in bundles, one in each lane.
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_entry, lean_kernel, prefetch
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
_SLOT_SUMS = np.dtype([("expression", np.float64), ("covariate", np.float64)], align=True)

# The dense scratch of levels by slots. A bundle that needs more is swept once for each part of its slots.
SCRATCH_SIZE = 2**19
# A cell's record is fetched this many entries ahead.
LOOKAHEAD = 64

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
    sizes = spans[:, 1] - spans[:, 0]
    room = 2 * int(np.minimum(sizes.reshape(-1, BUNDLE).sum(1), widths.reshape(-1, BUNDLE).max(1) * n_slots).sum()) + 1
    shape = n_populations, len(spans)
    tally = Tally(
        np.empty((len(spans) // BUNDLE, slots.count + 1), np.int64),
        np.empty(room, np.int32),
        aligned_empty((room, BUNDLE), np.int32),
        Sums(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape)),
    )
    widest = int(widths.max())
    rows = max(widest, min(SCRATCH_SIZE, widest * n_slots))
    dense, alone = aligned_zeros(BUNDLE * rows, np.int32), np.zeros(min(rows, sizes.max()), np.int32)
    scratch = dense, alone, np.zeros(n_slots, _SLOT_SUMS), np.zeros(n_slots, np.uint16)
    _tally(spans, cell_of_entry, levels, amounts, widths, cells, *slots, *tally[:3], *tally.sums, *scratch)
    return tally


@kernel
def _widths(spans: np.ndarray, levels: np.ndarray) -> np.ndarray:
    widths = np.empty(len(spans), np.int64)
    for gene in range(len(spans)):
        own, top = levels[spans[gene, 0] : spans[gene, 1]], np.uint16(0)
        for entry in range(len(own)):
            top = max(top, own[entry])
        widths[gene] = top + 1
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
    alone: np.ndarray,
    slot_sums: np.ndarray,
    tops: np.ndarray,
) -> None:
    n_slots, filled = len(population), 0
    rows, entries = bundles(dense), bundles(entry_cells)
    for bundle in range(len(starts)):
        genes, own_starts, width = range(bundle * BUNDLE, (bundle + 1) * BUNDLE), starts[bundle], 1
        for gene in genes:
            width = max(width, widths[gene])
        for first in range(0, n_slots, len(rows) // width):
            swept = slot_sums[first : first + len(rows) // width]
            for gene in genes:
                span, lane = slice(spans[gene, 0], spans[gene, 1]), dense[gene % BUNDLE :]
                own = cell_of_entry[span], levels[span], amounts[span]
                # A gene with many entries is first counted alone, which takes a sixteenth of the processor's cache.
                if widths[gene] * len(swept) <= len(own[0]):
                    _sweep(own, cells, first, swept, alone, 1, tops[:0])
                    _move(alone, widths[gene], len(swept), lane, tops)
                else:
                    _sweep(own, cells, first, swept, lane, BUNDLE, tops)
                for index in range(len(swept) * (len(own[0]) > 0)):
                    owner = np.uint32(population[first + index])
                    expression[owner, gene] += swept[index].expression
                    covariate[owner, gene] += swept[index].covariate
                    swept[index].expression = swept[index].covariate = 0
            for index in range(len(swept)):
                own_starts[first + index] = filled
                filled, found = _drain(rows[index:], len(swept), tops[index], entry_levels, entries, filled)
                bundles(detected)[population[first + index], bundle] += convert(found, np.int64)
                tops[index] = 0
        own_starts[n_slots] = filled
        for pooled in range(len(member_starts) - 1):
            for member in range(member_starts[pooled], member_starts[pooled + 1]):
                for entry in range(own_starts[members[member]], own_starts[members[member] + 1]):
                    rows[entry_levels[entry]] += entries[entry, 0]
            filled, _ = _drain(rows, 1, np.uint16(width - 1), entry_levels, entries, filled)
            own_starts[n_slots + pooled + 1] = filled


@lean_kernel
def _sweep(
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    cells: np.ndarray,
    first: int,
    sums: np.ndarray,
    counts: np.ndarray,
    stride: int,
    tops: np.ndarray,
) -> None:
    """Count by level and slot, in every `stride`-th place. Keep each slot's highest level, unless `tops` is empty."""
    (cell_of_entry, levels, amounts), n_slots = entries, np.uint64(len(sums))
    for entry in range(len(cell_of_entry)):
        prefetch(cells, cell_of_entry[np.uint64(min(entry + LOOKAHEAD, len(cell_of_entry) - 1))])
        cell, level = cells[cell_of_entry[entry]], levels[entry]
        # Unsigned, so that one test covers both ends and indexing needs no wrap-around.
        slot = np.uint64(cell.slot - first)
        if slot < n_slots:
            expression, covariate = np.float64(amounts[entry]) * cell.factor, cell.covariate
            counts[(level * n_slots + slot) * np.uint64(stride)] += 1
            sums[slot].expression += expression
            sums[slot].covariate += covariate
            if len(tops):
                tops[slot] = max(tops[slot], level)


@lean_kernel
def _move(alone: np.ndarray, width: int, n_slots: int, lane: np.ndarray, tops: np.ndarray) -> None:
    for level in range(width):
        for slot in range(n_slots):
            place = np.uint64(level * n_slots + slot)
            if alone[place]:
                lane[place * np.uint64(BUNDLE)], alone[place] = alone[place], 0
                tops[slot] = max(tops[slot], level)


@lean_kernel
def _drain(
    rows: np.ndarray, stride: int, top: int, levels: np.ndarray, entries: np.ndarray, filled: int
) -> tuple[int, Lanes]:
    """Move one slot's dense counts to the sparse entries, leaving zeros. Also returns its cells."""
    found = in_every_lane(np.int32(0))
    for level in range(top + 1):
        cells, rows[np.uint64(level * stride)] = rows[np.uint64(level * stride)], 0
        levels[np.uint64(filled)], entries[np.uint64(filled), 0] = level, cells
        filled += count_true(cells > 0) > 0
        found += cells
    return filled, found
