"""The one pass over a gene's nonzero entries: count its cells by slot and level.

A slot is a set of cells that every comparison treats alike. A level is a count or a bin of expression.
Nothing after this pass depends on the number of cells. From here on genes go in bundles, one in each lane.
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.buffers import Recycler
from sigemd_dask.kernels.runtime.compiling import bundle_entry, inlined_kernel, kernel, lean_kernel, prefetch
from sigemd_dask.kernels.runtime.lanes import (
    BUNDLE,
    aligned_zeros,
    bundles,
    count_true,
    fused,
    lane_of,
    viewer,
)

# A cell that is left out has slot -1. Its `owner` is the row of the Sums that it adds to.
CELL = np.dtype([("slot", np.int32), ("owner", np.uint32), ("depth", np.float32)], align=True)
# The slots from `start` to `stop`, whose rows lie end to end. "Rest" is a pool's, and the group's with the sign -1.
SLOT_RANGE = np.dtype([("start", np.uint32), ("stop", np.uint32), ("sign", np.int32)])

# A gene with this many entries for each slot and level is counted in a dense table. The others' are sorted by slot.
DENSE_ENTRIES = 0.4
# A bundle's genes take turns at so many cells, whose records then stay in the processor's cache.
CELLS_AT_ONCE = 2**17
# A cell's record is fetched this many entries ahead.
LOOKAHEAD = 32
# Entries take turns at so many copies of a sum, so that none waits for the one before it.
COPIES = 2

_ROWS = Recycler()


class Entries(NamedTuple):
    """Whole bundles of genes."""

    spans: np.ndarray  # each gene's first entry, and its end
    widths: np.ndarray  # each gene's highest level, plus 1
    cells: np.ndarray  # of each entry
    levels: np.ndarray
    amounts: np.ndarray  # linear values


class Slots(NamedTuple):
    """Slots of cells, followed by pooled slots, each the union of some of the former."""

    of_cells: int  # how many of the former there are
    owners: int  # the rows of the Sums
    member_starts: np.ndarray  # of each pooled slot, into `members`
    members: np.ndarray

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.of_cells + len(self.member_starts) - 1


class Sums(NamedTuple):
    """Over the cells that detect a gene, with the linear value x and the depth d. Each is owners by genes."""

    detected: np.ndarray  # of 1
    total: np.ndarray  # of x
    squares: np.ndarray  # of x^2
    weighted: np.ndarray  # of x d


# An entry adds to its four sums as one vector.
_fours, _SUM_AXES = viewer(len(Sums._fields)), np.eye(len(Sums._fields)).ravel()


class Tally(NamedTuple):
    """A slot has a row for each level that some gene of the bundle has in it, in ascending order."""

    starts: np.ndarray  # bundles by slots + 1, into the rows
    levels: np.ndarray  # int32, of each row
    cells: np.ndarray  # int32, rows by lanes
    highest: np.ndarray  # the highest level of each bundle
    sums: Sums


class _Space(NamedTuple):
    """Scratch for one bundle. Only `dense_widths` covers them all."""

    dense_widths: np.ndarray  # bundles by lanes: the levels of a gene that is counted in a dense table, or 0
    dense: np.ndarray  # the dense genes' tables of levels by slots, end to end
    dense_places: np.ndarray  # of each of their levels in `row`
    slot_of_entry: np.ndarray  # of the other genes
    places: np.ndarray  # of their entries in `row`, by slot
    ends: np.ndarray  # of each slot's places
    swept: np.ndarray  # by lane: how many entries are done
    sums: np.ndarray  # lanes by owners, COPIES and the four sums
    row: np.ndarray  # one slot's cells by level and lane


def tally_genes(entries: Entries, cells: np.ndarray, slots: Slots) -> Tally:
    n_slots, sizes, widths = (
        slots.of_cells,
        np.diff(entries.spans).reshape(-1, BUNDLE),
        entries.widths.reshape(-1, BUNDLE),
    )
    # A slot has no more rows than its bundle has levels, and all slots no more than it has entries.
    room = int(np.minimum(widths.max(1) * [[n_slots], [slots.count - n_slots]], sizes.sum(1)).sum()) + 1
    tally = Tally(
        starts=np.empty((len(sizes), slots.count + 1), np.int64),
        levels=np.empty(room, np.int32),
        cells=_ROWS.empty((room, BUNDLE), np.int32),
        highest=widths.max(1) - 1,
        sums=Sums(*np.empty((len(Sums._fields), slots.owners, sizes.size))),
    )
    dense_widths = np.where(sizes >= DENSE_ENTRIES * widths * n_slots, widths, 0)
    sorted_entries = int((sizes * (dense_widths == 0)).sum(1).max())
    space = _Space(
        dense_widths=dense_widths,
        dense=np.zeros(n_slots * int(dense_widths.sum(1).max()), np.int32),
        dense_places=np.empty(int(dense_widths.sum(1).max()), np.uint32),
        slot_of_entry=np.empty(sorted_entries, np.int32),
        places=np.empty(sorted_entries, np.uint32),
        ends=np.zeros(n_slots, np.int32),
        swept=np.empty(BUNDLE, np.int64),
        sums=aligned_zeros((BUNDLE, len(tally.sums.total) * COPIES * len(Sums._fields))),
        row=aligned_zeros(BUNDLE * int(widths.max()), np.int32),
    )
    _tally(entries, cells, slots, tally, space)
    return tally


@kernel
def level_widths(spans: np.ndarray, levels: np.ndarray) -> np.ndarray:
    widths = np.empty(len(spans), np.int64)
    for gene in range(len(spans)):
        own, top = levels[spans[gene, 0] : spans[gene, 1]], np.uint16(0)
        for entry in range(len(own)):
            top = max(top, own[entry])
        widths[gene] = top + 1
    return widths


@inlined_kernel
def add_by_level(tally: Tally, bundle: int, slots: np.record, by_level: np.ndarray) -> int:
    """Add the cells of a SLOT_RANGE. Returns their highest level."""
    starts, rows, highest = tally.starts[bundle], bundles(tally.cells), 0
    for row in range(np.uint64(starts[slots.start]), np.uint64(starts[slots.stop])):
        by_level[np.uint32(tally.levels[row])] += rows[row, 0] * slots.sign
        highest = max(highest, tally.levels[row])
    return highest


@bundle_entry
def _tally(source: Entries, cells: np.ndarray, slots: Slots, tally: Tally, space: _Space) -> None:
    n_slots, member_starts, members, filled = slots.of_cells, slots.member_starts, slots.members, 0
    row, rows = bundles(space.row), bundles(tally.cells)
    for bundle in range(len(tally.starts)):
        spans, widths, own_starts = source.spans[bundle * BUNDLE :], space.dense_widths[bundle], tally.starts[bundle]
        _sweep_bundle(source, spans, widths, cells, n_slots, space)
        _take_sums(space.sums, tally.sums, bundle * BUNDLE)
        _sort_by_slot(spans, widths, source.levels, space)
        n_dense = widest = start = 0
        for lane in range(BUNDLE):
            for level in range(widths[lane]):
                space.dense_places[n_dense + level] = level * BUNDLE + lane
            n_dense, widest = n_dense + widths[lane], max(widest, widths[lane])

        for slot in range(n_slots):
            dense, highest = space.dense[slot:], max(widest - 1, 0) * BUNDLE
            for index in range(np.uint64(n_dense)):
                space.row[space.dense_places[index]] = dense[index * np.uint64(n_slots)]
            for index in range(np.uint64(start), np.uint64(space.ends[slot])):
                space.row[space.places[index]] += 1
                highest = max(highest, space.places[index])
            start, space.ends[slot], own_starts[slot] = space.ends[slot], 0, filled
            filled = _drain(row, highest // BUNDLE, tally.levels, rows, filled)
        for index in range(np.uint64(n_dense * n_slots)):
            space.dense[index] = 0
        own_starts[n_slots] = filled

        for pooled in range(len(member_starts) - 1):
            highest = 0
            for member in range(member_starts[pooled], member_starts[pooled + 1]):
                for index in range(np.uint64(own_starts[members[member]]), np.uint64(own_starts[members[member] + 1])):
                    row[np.uint32(tally.levels[index])] += rows[index, 0]
                    highest = max(highest, tally.levels[index])
            filled = _drain(row, highest, tally.levels, rows, filled)
            own_starts[n_slots + pooled + 1] = filled


@lean_kernel
def _sweep_bundle(
    source: Entries, spans: np.ndarray, dense_widths: np.ndarray, cells: np.ndarray, n_slots: int, space: _Space
) -> None:
    """Each gene's entries are taken in their own order. It is quickest if their cells ascend."""
    for limit in range(CELLS_AT_ONCE, len(cells) + CELLS_AT_ONCE, CELLS_AT_ONCE):
        table = listed = 0
        for lane in range(BUNDLE):
            span, done = slice(spans[lane, 0], spans[lane, 1]), space.swept[lane] if limit > CELLS_AT_ONCE else 0
            ahead = source.cells[span.start + (LOOKAHEAD if span.stop + LOOKAHEAD <= len(source.cells) else 0) :]
            own, sums = (source.cells[span], source.levels[span], source.amounts[span], ahead), _fours(space.sums)[lane]
            if dense_widths[lane]:
                done = _sweep(own, done, limit, cells, sums, space.dense[table:], n_slots, space.slot_of_entry)
                table += dense_widths[lane] * n_slots
            else:
                done = _sweep(own, done, limit, cells, sums, space.ends, 0, space.slot_of_entry[listed:])
                listed += len(own[0])
            space.swept[lane] = done


@lean_kernel
def _sweep(
    entries: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    done: int,
    limit: int,
    cells: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    stride: int,
    slot_of_entry: np.ndarray,
) -> int:
    """Count entries at level x stride + slot, until a cell reaches the limit. With no stride, note their slots too."""
    (cell_of_entry, levels, amounts, cell_ahead), axes = entries, _fours(_SUM_AXES)
    for entry in range(np.uint64(done), np.uint64(len(cell_of_entry))):
        if cell_of_entry[entry] >= limit:
            return int(entry)
        prefetch(cells, cell_ahead[entry])
        cell = cells[cell_of_entry[entry]]
        slot, x, depth = cell.slot, np.float64(amounts[entry]), np.float64(cell.depth)
        place = np.uint64(cell.owner * COPIES) + entry % np.uint64(COPIES)
        if not stride:
            slot_of_entry[entry] = slot
        if slot >= 0:
            counts[np.uint64(levels[entry] * stride + slot)] += 1
            sums[place] += fused(fused(axes[2], x, fused(axes[3], depth, axes[1])), x, axes[0])
    return len(cell_of_entry)


@lean_kernel
def _take_sums(of_bundle: np.ndarray, sums: Sums, first_gene: int) -> None:
    """Leaves zeros."""
    for owner in range(len(sums.total)):
        for lane in range(BUNDLE):
            copies, four = _fours(of_bundle)[lane, owner * COPIES :], _fours(_SUM_AXES)[0] * 0
            for copy in range(COPIES):
                four, copies[copy] = four + copies[copy], 0
            place = owner, np.uint64(first_gene + lane)
            sums.detected[place], sums.total[place] = lane_of(four, 0), lane_of(four, 1)
            sums.squares[place], sums.weighted[place] = lane_of(four, 2), lane_of(four, 3)


@lean_kernel
def _sort_by_slot(spans: np.ndarray, dense_widths: np.ndarray, levels: np.ndarray, space: _Space) -> None:
    """A counting sort, which turns each slot's count in `ends` into its end."""
    total = listed = 0
    for slot in range(len(space.ends)):
        total, space.ends[slot] = total + space.ends[slot], total
    for lane in range(BUNDLE):
        if not dense_widths[lane]:
            own, slots = levels[spans[lane, 0] : spans[lane, 1]], space.slot_of_entry[listed:]
            for entry in range(len(own)):
                slot = slots[entry]
                if slot >= 0:
                    space.places[np.uint32(space.ends[np.uint32(slot)])] = own[entry] * BUNDLE + lane
                    space.ends[np.uint32(slot)] += 1
            listed += len(own)


@inlined_kernel
def _drain(row: np.ndarray, highest: int, levels: np.ndarray, rows: np.ndarray, filled: int) -> int:
    """Move a slot's occupied levels to the tally's rows, leaving zeros."""
    for level in range(np.uint64(highest + 1)):
        cells, row[level] = row[level], 0
        levels[np.uint64(filled)], rows[np.uint64(filled), 0] = level, cells
        filled += count_true(cells > 0) > 0
    return filled
