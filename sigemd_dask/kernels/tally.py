"""The one pass over a gene's nonzero entries: count its cells by slot and level.

A slot is a set of cells that every comparison treats alike. A level is a count or a bin of expression.
Nothing after this pass depends on the number of cells.
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_kernel

# A cell that is left out has slot -1. `factor` normalises its values, and `covariate` is the zero model's.
CELL = np.dtype([("slot", np.int32), ("factor", np.float32), ("covariate", np.float32)], align=True)
ENTRY = np.dtype([("level", np.int32), ("cells", np.int32)], align=True)
SUMS = np.dtype([("detected", np.int64), ("expression", np.float64), ("covariate", np.float64)], align=True)

# The dense scratch of slots by levels. A gene that needs more is swept once for each part of its slots.
SCRATCH_CELLS = 2**23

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


class Tally(NamedTuple):
    starts: np.ndarray  # genes by slots + 1, into `entries`
    entries: np.ndarray  # of ENTRY, by ascending level within a slot
    sums: np.ndarray  # of SUMS, genes by populations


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
    indptr: np.ndarray,
    cell_of_entry: np.ndarray,
    levels: np.ndarray,
    amounts: np.ndarray,
    cells: np.ndarray,
    slots: Slots,
    n_populations: int,
) -> Tally:
    """Tally the genes whose entries `indptr` bounds. `amounts` are their values on the linear scale."""
    n_genes, n_slots = len(indptr) - 1, len(slots.population)
    widths = _widths(indptr, levels)
    most_entries = 2 * int(np.minimum(np.diff(indptr), widths * n_slots).sum())
    tally = Tally(
        np.empty((n_genes, slots.count + 1), np.int64),
        np.empty(most_entries, ENTRY),
        np.zeros((n_genes, n_populations), SUMS),
    )
    widest = int(widths.max())
    scratch = np.zeros(max(widest, min(SCRATCH_CELLS, widest * n_slots)), np.int32), np.zeros(n_slots, SUMS)
    _tally(indptr, cell_of_entry, levels, amounts, widths, cells, *slots, *tally, *scratch)
    return tally


@kernel
def _widths(indptr: np.ndarray, levels: np.ndarray) -> np.ndarray:
    widths = np.empty(len(indptr) - 1, np.int64)
    for gene in range(len(widths)):
        own, top = levels[indptr[gene] : indptr[gene + 1]], np.uint16(0)
        for entry in range(len(own)):
            top = max(top, own[entry])
        widths[gene] = top + 1
    return widths


@kernel
def _tally(
    indptr: np.ndarray,
    cell_of_entry: np.ndarray,
    levels: np.ndarray,
    amounts: np.ndarray,
    widths: np.ndarray,
    cells: np.ndarray,
    population: np.ndarray,
    member_starts: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    sums: np.ndarray,
    dense: np.ndarray,
    slot_sums: np.ndarray,
) -> None:
    n_slots, filled = len(population), 0
    for gene in range(len(widths)):
        width = widths[gene]
        own = slice(indptr[gene], indptr[gene + 1])
        span = len(dense) // width
        for first in range(0, n_slots, span):
            swept = slot_sums[first : first + span]
            _sweep(cell_of_entry[own], levels[own], amounts[own], cells, first, width, dense, swept)
            for index in range(len(swept)):
                starts[gene, first + index] = filled
                found = swept[index]
                if found.detected:
                    total = sums[gene, population[first + index]]
                    total.detected += found.detected
                    total.expression += found.expression
                    total.covariate += found.covariate
                    filled = _drain(dense, index * width, found.detected, entries, filled)
                    found.detected = found.expression = found.covariate = 0
        starts[gene, n_slots] = filled
        for pooled in range(len(member_starts) - 1):
            detected = 0
            for member in range(member_starts[pooled], member_starts[pooled + 1]):
                slot = members[member]
                for entry in range(starts[gene, slot], starts[gene, slot + 1]):
                    dense[entries[entry].level] += entries[entry].cells
                    detected += entries[entry].cells
            filled = _drain(dense, 0, detected, entries, filled)
            starts[gene, n_slots + pooled + 1] = filled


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
            dense[slot * np.uint64(width) + levels[entry]] += 1
            found = sums[slot]
            found.detected += 1
            found.expression += np.float64(amounts[entry]) * cell.factor
            found.covariate += cell.covariate


@lean_kernel
def _drain(dense: np.ndarray, start: int, detected: int, entries: np.ndarray, filled: int) -> int:
    """Move a dense row that holds `detected` cells to the sparse entries, leaving zeros."""
    level = 0
    while detected:
        count = dense[start + level]
        dense[start + level] = 0
        entries[filled].level, entries[filled].cells = level, count
        filled += count > 0
        detected -= count
        level += 1
    return filled
