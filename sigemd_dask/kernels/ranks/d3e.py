"""The Cramér-von Mises and Kolmogorov-Smirnov tests, with nulls that are conditional on the ties.

A comparison of n and m cells, N in all, is a list of its distinct values, zero first. `pooled[j]` counts the cells
at or below the j-th value and `own[j]` the group's, so that D_j = own_j - pooled_j n / N is n m / N times the
gap between the two cumulative distributions. kernels/ranks/ordering.py explains keys, slots and segments.
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.ranks.cramer_von_mises import LUMP, LUMP_ROOM, cramer_von_mises, describe_ties
from sigemd_dask.kernels.ranks.kolmogorov_smirnov import kolmogorov_smirnov
from sigemd_dask.kernels.ranks.ordering import Segments
from sigemd_dask.kernels.ranks.stretches import Merged, Reference, list_values, longest_tie, sum_values
from sigemd_dask.kernels.runtime.compiling import lean_entry, lean_kernel

# A reference of so many times the group's cells is taken in stretches. Shorter ones would cost more than they save.
LARGE_REFERENCE = 8
# Groups of one size that do not detect a gene have one outcome. It is remembered for so many sizes.
REMEMBERED_SIZES = 256


class Comparisons(NamedTuple):
    """In order of level."""

    first_of_level: np.ndarray  # and at its end, the number of comparisons
    slot: np.ndarray  # the group's
    n: np.ndarray
    m: np.ndarray


class Outcomes(NamedTuple):
    """Each is comparisons by genes."""

    statistic: np.ndarray
    log_p: np.ndarray
    least_log_p: np.ndarray  # a lower bound, from the zeros alone


class _Room(NamedTuple):
    ranks: np.ndarray  # of each entry among the segment's distinct values, slot after slot
    slot_starts: np.ndarray  # in `ranks`
    pooled: np.ndarray
    own: np.ndarray
    reference_starts: np.ndarray
    reference: Reference
    floats: np.ndarray
    last_undetected: np.ndarray  # by the group's size: the segment, and the comparison


def compare_distributions(segments: Segments, comparisons: Comparisons, use_largest_gap: bool) -> Outcomes:
    longest = int(np.diff(segments.bounds).max(initial=0)) + 3
    outcomes = Outcomes(*np.zeros((3, len(comparisons.slot), (len(segments.bounds) - 1) // len(segments.against_rest))))
    in_stretches = comparisons.m >= LARGE_REFERENCE * comparisons.n
    room = _Room(
        ranks=np.empty(longest, np.int64),
        slot_starts=np.empty(2**segments.slot_bits + 1, np.int64),
        pooled=np.empty(longest, np.int64),
        own=np.empty(longest, np.int64),
        reference_starts=np.empty(longest, np.int64),
        reference=Reference.with_room(longest, min(longest, comparisons.m.max(initial=0, where=in_stretches) + 1)),
        floats=np.empty(max(2 * longest, LUMP_ROOM)),
        last_undetected=np.full((REMEMBERED_SIZES, 2), -1),
    )
    _test_segments(segments, comparisons, use_largest_gap, in_stretches, room, outcomes)
    return outcomes


@lean_entry
def _test_segments(
    segments: Segments,
    comparisons: Comparisons,
    use_largest_gap: bool,
    in_stretches: np.ndarray,
    room: _Room,
    outcomes: Outcomes,
) -> None:
    for segment in range(len(segments.bounds) - 1):
        gene, level = divmod(segment, len(segments.against_rest))
        keys = segments.keys[segments.bounds[segment] : segments.bounds[segment + 1]]
        first, stop = comparisons.first_of_level[level], comparisons.first_of_level[level + 1]
        if len(keys) == 0 or first == stop:
            continue
        against_rest, cells = segments.against_rest[level], comparisons.n[first] + comparisons.m[first]
        size = _rank_entries(keys, np.uint64(segments.slot_bits), cells - len(keys), room)
        values = 0 if against_rest else list_values(room.ranks[: room.slot_starts[1]], size, room.reference)
        is_summed, longest = False, 0

        for number in range(first, stop):
            slot, n, m = comparisons.slot[number], comparisons.n[number], comparisons.m[number]
            of_group = room.ranks[room.slot_starts[slot] : room.slot_starts[slot + 1]]
            if len(of_group) == 0:
                last = room.last_undetected[n % REMEMBERED_SIZES]
                if last[0] == segment and comparisons.n[last[1]] == n:
                    for column in outcomes:
                        column[number, gene] = column[last[1], gene]
                    continue
                last[0], last[1] = segment, number
            has_stretches = in_stretches[number] and not against_rest
            if has_stretches and not is_summed:
                sum_values(room.reference, values, m if use_largest_gap else LUMP * m)
                is_summed, longest = True, longest_tie(room.reference, values)
            if against_rest:
                _accumulate(of_group, n, room.own[:size])
            else:
                size = _merge(of_group, values, n, m, has_stretches, room)
            merged = Merged(room.pooled[:size], room.own[:size], has_stretches, room.reference_starts)
            if use_largest_gap:
                statistic, log_p, least = kolmogorov_smirnov(merged, room.reference, longest, room.floats)
            else:
                # Every comparison with the rest pools the same cells.
                if number == first or not against_rest:
                    ties = describe_ties(merged, room.reference, room.floats)
                statistic, log_p, least = cramer_von_mises(merged, room.reference, ties, room.floats)
            outcomes.statistic[number, gene] = statistic
            outcomes.log_p[number, gene], outcomes.least_log_p[number, gene] = log_p, least


@lean_kernel
def _rank_entries(keys: np.ndarray, slot_bits: int, zeros: int, room: _Room) -> int:
    """Rank the distinct values from 1, list each slot's ranks, and fill `pooled` for all slots together.

    Returns the number of ranks, with that of zero.
    """
    ranks, starts, pooled = room.ranks, room.slot_starts, room.pooled
    mask = (np.uint64(1) << slot_bits) - np.uint64(1)
    for slot in range(len(starts)):
        starts[slot] = 0
    for key in keys:
        starts[np.int64(key & mask) + 1] += 1
    before = 0
    for slot in range(1, len(starts)):
        starts[slot], before = before, before + starts[slot]
    rank, pooled[0] = 1, zeros
    for entry in range(len(keys)):
        rank += (keys[entry] ^ keys[max(entry - 1, 0)]) >> slot_bits != 0
        following = np.int64(keys[entry] & mask) + 1
        ranks[starts[following]] = rank
        starts[following] += 1
        pooled[rank] = zeros + entry + 1
    return rank + 1


@lean_kernel
def _accumulate(of_group: np.ndarray, n: int, own: np.ndarray) -> None:
    for rank in range(len(own)):
        own[rank] = 0
    for rank in of_group:
        own[rank] += 1
    total = n - len(of_group)
    for rank in range(len(own)):
        total += own[rank]
        own[rank] = total


@lean_kernel
def _merge(of_group: np.ndarray, values: int, n: int, m: int, has_stretches: bool, room: _Room) -> int:
    """List the group's distinct values and, between them, the reference's `values`. Returns the list's length."""
    pooled, own, starts, reference = room.pooled, room.own, room.reference_starts, room.reference
    own_zeros = n - len(of_group)
    zeros = own_zeros + m - reference.cells_below[values]
    pooled[0], own[0] = zeros, own_zeros
    size, taken, passed = 1, 0, 0  # the group's entries, and the reference's values, that are listed
    while taken < len(of_group) or passed < values:
        starts[size] = passed
        next_of_group = reference.values_below[of_group[taken]] if taken < len(of_group) else values
        if passed < next_of_group:
            passed = min(next_of_group, reference.stretch_end[passed]) if has_stretches else passed + 1
        else:
            rank = of_group[taken]
            while taken < len(of_group) and of_group[taken] == rank:
                taken += 1
            passed = reference.values_below[rank + 1]
        pooled[size], own[size] = zeros + taken + reference.cells_below[passed], own_zeros + taken
        size += 1
    starts[size] = passed
    return size
