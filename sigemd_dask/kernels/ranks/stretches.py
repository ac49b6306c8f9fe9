"""A reference that many small groups share, prepared once for each gene, so that no test walks through all its values.

A stretch is some consecutive distinct values of the reference, with no value of the group among them. The gap between
the sides is largest at one of its ends. Each sum that the Cramér-von Mises test needs is a polynomial in the cells
above a value, so over a stretch it is a difference of running sums.

With r the reference's cells at a value and T its cells above it, these are, for p and q from 0 to 2:

    single[p] = sum of r T^p
    double[p, q] = sum of r_j T_j^p r_k T_k^q over the pairs j <= k, where each pair j < k counts twice
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel

Triple = tuple[float, float, float]


class Reference(NamedTuple):
    """For one gene. Entry i of the last four arrays is about the reference's i-th distinct nonzero value."""

    values_below: np.ndarray  # for each rank among the values of all groups: the reference's distinct values below it
    cells_below: np.ndarray  # its nonzero cells below that value
    stretch_end: np.ndarray  # the value before which a stretch from here must end
    single: np.ndarray  # over this value and all above it
    double: np.ndarray

    @classmethod
    def with_room(cls, ranks: int, summed_values: int) -> "Reference":
        values_below, cells_below, stretch_end = np.empty((3, ranks), np.int64)
        return cls(
            values_below, cells_below, stretch_end, np.empty((summed_values, 3)), np.empty((summed_values, 3, 3))
        )


class Merged(NamedTuple):
    """A comparison's list of values. One place in it may stand for a whole stretch of the reference's."""

    pooled: np.ndarray
    own: np.ndarray
    has_stretches: bool
    reference_starts: np.ndarray  # if so: for each place, the first of the reference's values in it


@inlined_kernel
def is_stretch(merged: Merged, j: int) -> bool:
    return merged.has_stretches and j > 0 and merged.reference_starts[j + 1] - merged.reference_starts[j] > 1


@lean_kernel
def ends_around(merged: Merged, reference: Reference, j: int, position: int) -> tuple[int, int]:
    """The pooled cells up to the last value that ends by `position`, and up to the next. The latter is in place j."""
    if not is_stretch(merged, j):
        return merged.pooled[j - 1], merged.pooled[j]
    low, high, below = merged.reference_starts[j], merged.reference_starts[j + 1], reference.cells_below
    others = merged.pooled[j] - below[high]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if others + below[middle] <= position else (low, middle)
    return others + below[low], others + below[high]


@lean_kernel
def longest_tie(reference: Reference, values: int) -> int:
    longest = 0
    for i in range(values):
        longest = max(longest, reference.cells_below[i + 1] - reference.cells_below[i])
    return longest


@lean_kernel
def list_values(ranks: np.ndarray, n_ranks: int, reference: Reference) -> int:
    """From the ascending ranks of the reference's entries. Returns the number of its distinct values."""
    values_below, cells_below = reference.values_below, reference.cells_below
    for rank in range(n_ranks + 1):
        values_below[rank] = 0
    for rank in ranks:
        values_below[rank + 1] += 1
    values, cells, cells_below[0] = 0, 0, 0
    for rank in range(1, n_ranks + 1):
        cells += values_below[rank]
        values += values_below[rank] > 0
        values_below[rank], cells_below[values] = values, cells
    return values


@lean_kernel
def sum_values(reference: Reference, values: int, most_cells: float) -> None:
    """Fill the running sums. They start at the top, where T is small, so that a rare gene loses no digits."""
    below, single, double = reference.cells_below, reference.single, reference.double
    for p in range(3):
        single[values, p] = 0
        for q in range(3):
            double[values, p, q] = 0
    end = values
    for i in range(values - 1, -1, -1):
        cells, above = float(below[i + 1] - below[i]), float(below[values] - below[i + 1])
        terms = (cells, cells * above, cells * above * above)
        for p in range(3):
            single[i, p] = single[i + 1, p] + terms[p]
            for q in range(3):
                double[i, p, q] = double[i + 1, p, q] + terms[p] * (2 * single[i + 1, q] + terms[q])
        if below[end] - below[i] > most_cells:
            end = i + 1
        reference.stretch_end[i] = end


@inlined_kernel
def single_sums(reference: Reference, start: int, stop: int, shift: float) -> Triple:
    """Over a stretch, with T + shift in the place of T."""
    single = reference.single
    return _shifted(
        (single[start, 0] - single[stop, 0], single[start, 1] - single[stop, 1], single[start, 2] - single[stop, 2]),
        shift,
    )


@inlined_kernel
def double_sums(reference: Reference, start: int, stop: int, shift: float) -> tuple[Triple, Triple]:
    """Over a stretch, with T + shift in the place of T: for each p, those of q = 1 and those of q = 2."""
    by_q = (
        _double_row(reference, start, stop, shift, 0),
        _double_row(reference, start, stop, shift, 1),
        _double_row(reference, start, stop, shift, 2),
    )
    return _shifted((by_q[0][1], by_q[1][1], by_q[2][1]), shift), _shifted((by_q[0][2], by_q[1][2], by_q[2][2]), shift)


@inlined_kernel
def _double_row(reference: Reference, start: int, stop: int, shift: float, p: int) -> Triple:
    """The pairs from `start` on, less those from `stop` on, less those with one value on each side of `stop`."""
    double, beyond = reference.double, reference.single
    inside = 2 * (beyond[start, p] - beyond[stop, p])
    sums = (
        double[start, p, 0] - double[stop, p, 0] - inside * beyond[stop, 0],
        double[start, p, 1] - double[stop, p, 1] - inside * beyond[stop, 1],
        double[start, p, 2] - double[stop, p, 2] - inside * beyond[stop, 2],
    )
    return _shifted(sums, shift)


@inlined_kernel
def _shifted(sums: Triple, shift: float) -> Triple:
    """From the sums of 1, T and T^2 to those of 1, T + shift and (T + shift)^2."""
    return sums[0], sums[1] + shift * sums[0], sums[2] + shift * (2 * sums[1] + shift * sums[0])
