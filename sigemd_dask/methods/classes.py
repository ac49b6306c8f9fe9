"""Comparisons broken down by batch."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sigemd_dask.design import Design


class Part(NamedTuple):
    """One batch of one comparison that holds both sides."""

    comparison: int
    group: int  # a class
    reference: int  # a class, or -1 for the rest of the pool
    pool: int


class Classes:
    """A class is the cells of one population in one batch, and a pool is all classes of one level and batch."""

    def __init__(self, design: Design) -> None:
        self.cells = np.flatnonzero(design.used)
        self.n_comparisons = len(design.comparisons)
        n_groups, n_batches = len(design.group.labels), len(design.batch.labels)
        pool = design.within.codes[self.cells].astype(np.int64) * n_batches + design.batch.codes[self.cells]
        self.of_cell, keys = pd.factorize(pool * n_groups + design.group.codes[self.cells], sort=True)
        self.of_any_cell = np.full(len(design.used), -1, np.int32)
        self.of_any_cell[self.cells] = self.of_cell
        self.pool, pool_keys = pd.factorize(keys // n_groups, sort=True)
        self.population = (pool_keys[self.pool] // n_batches * n_groups + keys % n_groups).astype(np.int32)
        self.sizes = np.bincount(self.of_cell)

        pools = self.pool.tolist()
        class_of = {key: index for index, key in enumerate(zip(pools, (keys % n_groups).tolist(), strict=True))}
        classes_of = pd.Series(self.population).groupby(self.population).indices
        classes_in_pool = np.bincount(self.pool)
        self.parts = [
            Part(index, own, class_of.get((pools[own], reference), -1), pools[own])
            for index, (level, group, reference) in enumerate(design.comparisons)
            for own in classes_of[level * n_groups + group].tolist()
            if (classes_in_pool[pools[own]] > 1 if reference < 0 else (pools[own], reference) in class_of)
        ]
        self._parts = np.array(self.parts, np.int64).reshape(-1, 4).T
        self.comparison_of_part = self._parts[0]

    def side_sums(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums by class (the first axis) into sides by parts."""
        _, group, reference, pool = self._parts
        by_pool = np.add.reduceat(sums, np.flatnonzero(np.diff(self.pool, prepend=-1)))
        rest = (reference < 0).reshape(-1, *[1] * (sums.ndim - 1))
        return np.stack([sums[group], np.where(rest, by_pool[pool] - sums[group], sums[reference])])

    def over_batches(self, values: np.ndarray) -> np.ndarray:
        """Sum values by part (the first axis) into values by comparison."""
        sums = np.zeros((self.n_comparisons, *values.shape[1:]))
        np.add.at(sums, self.comparison_of_part, values)
        return sums
