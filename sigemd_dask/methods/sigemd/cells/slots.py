"""Slots: sets of cells that every comparison treats alike, so that a gene's cells are counted once for all of them.

A slot is the cells of one subgroup at one step of depth. Where a reference is "rest", each pool has slots too.
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.io.cells.labels import pieces_of_cells, sum_by_code
from sigemd_dask.kernels.sigemd.histogram import GROUP, REFERENCE
from sigemd_dask.kernels.sigemd.tally import SLOT_RANGE, Slots
from sigemd_dask.methods.sigemd.depth.profiles import STEP, DepthProfiles, steps_of
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups, expand_ranges


class SlotUses(NamedTuple):
    """A row for each slot on a side of each contrast. "Rest" is the pool's slots, less the group's own."""

    contrast: np.ndarray
    side: np.ndarray
    slot: np.ndarray
    cells: np.ndarray  # negative for a slot that is taken out
    step: np.ndarray  # of depth, once the sides are aligned
    log_depth: np.ndarray  # of its step, as measured

    def as_ranges(self, order: np.ndarray, *keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The SLOT_RANGEs of these rows, which join neighbouring slots whose keys agree, and each one's first row."""
        slot, sign = self.slot[order], np.sign(self.cells[order])
        alike = np.stack([slot - np.arange(len(slot)), sign, *(key[order] for key in keys)])
        firsts = np.flatnonzero(np.diff(alike, prepend=alike[:, :1] - 1).any(0))
        ranges = np.empty(len(firsts), SLOT_RANGE)
        ranges["start"], ranges["sign"] = slot[firsts], sign[firsts]
        ranges["stop"] = slot[firsts] + np.diff(firsts, append=len(slot))
        return ranges, order[firsts]


class SlotGrid(NamedTuple):
    slot_of_cell: np.ndarray  # -1 for a cell that is left out
    slots: Slots
    uses: SlotUses
    fixed_side: np.ndarray  # of each contrast: the side whose depths the other side's are aligned to
    profiles: DepthProfiles


def make_slots(subgroups: Subgroups, log_depth: np.ndarray, offset: np.ndarray) -> SlotGrid:
    """`offset` is by how much each contrast's group must move down in log2 depth to meet its reference."""
    contrasts = subgroups.contrasts
    rest = contrasts.reference < 0
    # The smaller side moves, whichever is the reference. So a shared control stays whole, and exchanging the
    # sides changes nothing.
    of_group, of_reference = subgroups.side_sums(subgroups.sizes)
    group_moves = (
        rest | (of_group < of_reference) | ((of_group == of_reference) & (contrasts.group > contrasts.reference))
    )
    moved = np.where(group_moves, contrasts.group, contrasts.reference)
    fixed = np.where(group_moves, contrasts.reference, contrasts.group)
    moved_by = np.where(group_moves, offset, -offset)

    # A move by part of a step splits the slots of the side that moves.
    cuts = np.unique((moved + moved_by / STEP % 1)[moved_by != 0])
    slot_of_cell, owner, sizes, depths = _own_slots(subgroups, log_depth, cuts)

    # The pools' slots follow those of the subgroups.
    pool, step = subgroups.pool[owner], steps_of(depths)
    members = np.flatnonzero(np.isin(pool, contrasts.pool[rest]))
    members = members[np.lexsort((step[members], pool[members]))]
    is_first = np.ones(len(members), bool)
    is_first[1:] = (np.diff(pool[members]) != 0) | (np.diff(step[members]) != 0)
    pooled_slot = np.cumsum(is_first) - 1
    pooled_sizes = np.bincount(pooled_slot, sizes[members]).astype(np.int64)
    slots = Slots(len(owner), int(owner.max()) + 1, np.append(np.flatnonzero(is_first), len(members)), members)

    def slots_of(owners: np.ndarray, of_slots: np.ndarray) -> np.ndarray:
        return np.searchsorted(of_slots, owners + np.array([[0], [1]]))

    own = slots_of(moved, owner)
    others = np.where(rest, len(owner) + slots_of(contrasts.pool, pool[members[is_first]]), slots_of(fixed, owner))
    which, slot = expand_ranges(*np.concatenate([own, others, own * rest], 1))
    # Three ranges of slots for each contrast: those that move, those that stay, and those taken out of the pool again.
    kind, contrast = np.divmod(which, max(len(moved), 1))
    moves, taken_out = kind == 0, kind == 2
    plain = np.append(step, step[members[is_first]])[slot]
    aligned = steps_of(depths[slot * moves] - moved_by[contrast])
    uses = SlotUses(
        contrast=contrast,
        side=np.where(moves == group_moves[contrast], GROUP, REFERENCE),
        slot=slot,
        cells=np.append(sizes, pooled_sizes)[slot] * np.where(taken_out, -1, 1),
        step=np.where(moves, aligned, plain),
        log_depth=plain * STEP,
    )
    profiles = DepthProfiles.of_sets(subgroups, owner, step, sizes)
    return SlotGrid(slot_of_cell, slots, uses, np.where(group_moves, REFERENCE, GROUP), profiles)


def _own_slots(subgroups: Subgroups, log_depth: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each cell's slot, and each slot's subgroup, cells and mean log depth.

    A cut is a subgroup plus the share of a step at which all its steps are split. Cells are counted in a table with a
    row for each part of a subgroup and a column for each step. Its last row is for the cells that are left out.
    """
    lowest, highest = steps_of(np.array([log_depth.min(), log_depth.max()])).tolist()
    numbers, n_steps = np.arange(len(subgroups.sizes)), highest - lowest + 1
    size = (len(numbers) + len(cuts) + 1) * n_steps
    places = np.empty(len(log_depth), np.int32)
    for piece in pieces_of_cells(len(places)):
        row, step = subgroups.of_cell[piece], steps_of(log_depth[piece])
        if len(cuts):
            row = row + np.searchsorted(cuts, row + (log_depth[piece] / STEP + 0.5 - step), "right")
        places[piece] = row * n_steps + (step - lowest)

    sizes, sums = sum_by_code(places, size), sum_by_code(places, size, log_depth)
    occupied = np.flatnonzero(sizes)
    row, step = np.divmod(occupied, n_steps)
    owner = np.searchsorted(numbers + np.searchsorted(cuts, numbers, "right"), row, "right") - 1
    order = np.lexsort((row, step, owner))
    occupied, slots = occupied[order], np.full(size, -1, np.int32)
    slots[occupied] = np.arange(len(occupied))
    for piece in pieces_of_cells(len(places)):
        places[piece] = slots.take(places[piece])
    return places, owner[order].astype(np.int32), sizes[occupied], sums[occupied] / sizes[occupied]
