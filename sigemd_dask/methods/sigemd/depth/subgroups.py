"""Comparisons broken down by batch.

A subgroup is the cells of one group in one batch. A pool is all subgroups of one batch, inside one level of `within`.
A contrast is one comparison inside one batch that holds both of its sides.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sigemd_dask.design import Design
from sigemd_dask.io.cells.labels import sum_by_code


class Contrasts(NamedTuple):
    """In order of comparison."""

    comparison: np.ndarray
    group: np.ndarray  # a subgroup
    reference: np.ndarray  # a subgroup, or -1 for the rest of the pool
    pool: np.ndarray


@dataclass(frozen=True)
class Subgroups:
    of_cell: np.ndarray  # int32; -1 for a cell that is left out
    sizes: np.ndarray
    pool: np.ndarray  # of each subgroup, ascending
    population: np.ndarray  # of each subgroup
    contrasts: Contrasts
    n_comparisons: int

    @classmethod
    def of(cls, design: Design) -> "Subgroups":
        n_groups, n_batches = len(design.group.labels), len(design.batch.labels)
        of_cell, keys, sizes = _number_subgroups(design)
        pool, pool_keys = pd.factorize(keys // n_groups, sort=True)
        population = pool_keys[pool] // n_batches * n_groups + keys % n_groups

        level, group, reference = np.array(design.comparisons).T
        by_population = np.argsort(population, kind="stable")
        first, stop = np.searchsorted(population[by_population], level * n_groups + group + [[0], [1]])
        comparison, own = expand_ranges(first, stop)
        own, reference = by_population[own], reference[comparison]
        other = np.where(reference < 0, -1, pd.Index(keys).get_indexer(keys[own] - group[comparison] + reference))
        two_sided = np.where(reference < 0, np.bincount(pool)[pool[own]] > 1, other >= 0)
        contrasts = Contrasts(*(column[two_sided] for column in (comparison, own, other, pool[own])))
        return cls(of_cell, sizes, pool, population, contrasts, len(design.comparisons))

    def sum_cells(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """Sum a power of each cell's value by subgroup."""
        return sum_by_code(self.of_cell, len(self.sizes), values, power)

    def side_sums(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums by subgroup (the first axis) into sides by contrasts."""
        _, group, reference, pool = self.contrasts
        sides, rest = sums[np.stack([group, reference])], reference < 0
        if rest.any():
            sides[1, rest] = self.by_pool(sums)[pool[rest]] - sides[0, rest]
        return sides

    def by_pool(self, sums: np.ndarray) -> np.ndarray:
        return np.add.reduceat(sums, np.flatnonzero(np.diff(self.pool, prepend=-1)))

    def over_batches(self, values: np.ndarray) -> np.ndarray:
        """Sum values by contrast (the first axis) into values by comparison."""
        return values if self._to_comparisons is None else self._to_comparisons @ values

    def sides_over_batches(self, values: np.ndarray) -> np.ndarray:
        """The same for sides by contrasts."""
        return values if self._to_comparisons is None else np.stack([self.over_batches(side) for side in values])

    def over_sides(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums by subgroup into sides by comparisons, over the batches that hold both sides."""
        return self.sides_over_batches(self.side_sums(sums))

    def by_population(self, sums: np.ndarray, n_populations: int) -> np.ndarray:
        if np.array_equal(self.population, np.arange(n_populations)):
            return sums
        return _adder(self.population, n_populations) @ sums

    def narrowed(self, comparisons: range) -> "Subgroups":
        """With only these comparisons, numbered from 0."""
        own = slice(*np.searchsorted(self.contrasts.comparison, [comparisons.start, comparisons.stop]))
        contrasts = Contrasts(*(column[own] for column in self.contrasts))
        contrasts = contrasts._replace(comparison=contrasts.comparison - comparisons.start)
        return replace(self, contrasts=contrasts, n_comparisons=len(comparisons))

    @cached_property
    def _to_comparisons(self) -> sp.csr_array | None:
        """None where each comparison is one contrast."""
        if np.array_equal(self.contrasts.comparison, np.arange(self.n_comparisons)):
            return None
        return _adder(self.contrasts.comparison, self.n_comparisons)


def _number_subgroups(design: Design) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's subgroup, and each subgroup's key, (level * batches + batch) * groups + group, and size."""
    if len(design.within.labels) == len(design.batch.labels) == 1:
        codes, keys = design.group.codes, np.arange(len(design.group.labels))
    else:
        key_of_cell = design.within.codes.astype(np.int64)
        for factor in (design.batch, design.group):  # in place, since an atlas waits for this one task
            key_of_cell *= len(factor.labels)
            key_of_cell += factor.codes
        key_of_cell[~design.used] = -1
        codes, keys = pd.factorize(key_of_cell, size_hint=1)
    sizes, order = sum_by_code(codes, len(keys)), np.argsort(keys)
    order = order[(keys[order] >= 0) & (sizes[order] > 0)]
    numbers = np.full(len(keys) + 1, -1, np.int32)
    numbers[order] = np.arange(len(order))
    return numbers[codes], keys[order], sizes[order]


def expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every number of these ranges: which range it is in, and the number."""
    lengths = stops - starts
    which = np.repeat(np.arange(len(lengths)), lengths)
    return which, np.arange(len(which)) + (stops - lengths.cumsum())[which]


def _adder(targets: np.ndarray, n_targets: int) -> sp.csr_array:
    """The matrix that adds each row of what it multiplies to its target."""
    return sp.csr_array((np.ones(len(targets)), (targets, np.arange(len(targets)))), (n_targets, len(targets)))
