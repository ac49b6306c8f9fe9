"""Who is compared with whom, in integer codes. This is all that a method knows of the cells' labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sigemd_dask.design.terms import TestedTerm
from sigemd_dask.errors import InputError
from sigemd_dask.io.cells.labels import Factor, sum_by_code

REST = "rest"
FEWEST_CELLS = 2
FEWEST_CELLS_IN_SAMPLE = 10
FEWEST_SAMPLES = 2  # on each side


class Comparison(NamedTuple):
    """One test of every gene, in codes. With a formula, the term's `signs` give its sides instead."""

    level: int  # of `within`
    group: int
    reference: int  # -1 for every other group


class Row(NamedTuple):
    """A comparison as the table reports it. A mirrored one is its comparison with the sides exchanged."""

    within: str | None
    group: str
    reference: str
    comparison: int
    mirrored: bool
    has_sides: bool = True  # False for a formula's slope, interaction or joint test

    def __str__(self) -> str:
        against = f" against {self.reference!r}" * self.has_sides
        return f"{self.group!r}{against}" + ("" if self.within is None else f" in {self.within!r}")


@dataclass(frozen=True)
class Design:
    """Who is compared with whom. A population is the cells of one group in one level of `within`."""

    group: Factor  # code -1 for every cell that is left out
    within: Factor  # one level when the option is not given, as for batch
    batch: Factor
    sample: Factor | None
    comparisons: tuple[Comparison, ...]
    rows: tuple[Row, ...]
    skipped: tuple[tuple[Row, str], ...]
    notes: tuple[str, ...]
    min_cells: int = FEWEST_CELLS_IN_SAMPLE  # that make a sample count on a side
    reference_labels: tuple[str, ...] = ()  # that were made into the one reference group, if there is one
    term: TestedTerm | None = None  # of a formula

    @property
    def replicates(self) -> np.ndarray | None:
        """Each cell's sample, or the set of cells that stands in for it under a formula. None for a test of cells."""
        if self.sample is not None:
            return self.sample.codes
        return None if self.term is None else self.term.cell_sets

    @cached_property
    def used(self) -> np.ndarray:
        return self.group.codes >= 0

    @cached_property
    def n_used(self) -> int:
        return int(np.count_nonzero(self.used))

    @cached_property
    def population(self) -> np.ndarray:
        """For each cell, level * groups + group, or -1 if it is left out."""
        if len(self.within.labels) == 1:
            return self.group.codes.astype(np.int32, copy=False)
        return np.where(self.used, self.within.codes * len(self.group.labels) + self.group.codes, -1).astype(np.int32)

    @property
    def n_populations(self) -> int:
        return len(self.within.labels) * len(self.group.labels)

    def population_sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """Sum a value of each cell, or count the cells, by population."""
        return sum_by_code(self.population, self.n_populations, values)

    def side_sums(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn sums by population (the first axis) into sums by comparison, for the group and the reference."""
        sums = sums.reshape(len(self.within.labels), len(self.group.labels), *sums.shape[1:])
        level, group, reference = self._comparison_codes
        if self.term is not None:
            sides = (np.einsum("cg,cg...->c...", self.term.signs == sign, sums[level]) for sign in (1, -1))
            return next(sides), next(sides)
        of_group, of_reference = sums[level, group], sums[level, reference]
        rest = reference < 0
        if rest.any():
            of_reference[rest] = sums.sum(1)[level[rest]] - of_group[rest]
        return of_group, of_reference

    @cached_property
    def side_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.side_sums(self.population_sums())

    def narrowed(self, comparisons: slice) -> "Design":
        """With only these comparisons, for sums by side. It shares the arrays of cells, and has no rows."""
        narrow = replace(self, comparisons=self.comparisons[comparisons], rows=())
        vars(narrow)["side_sizes"] = tuple(sizes[comparisons] for sizes in self.side_sizes)
        return narrow

    def split_by_reference(self) -> list[tuple[np.ndarray, "Design"]]:
        """Designs with one reference in each level, and the numbers that their comparisons have in this one."""
        level, group, reference = self._comparison_codes
        turn = pd.Series(reference).groupby(level).rank("dense").to_numpy()
        if turn.max() == 1:
            return [(np.arange(len(turn)), self)]
        parts = []
        for numbers in (np.flatnonzero(turn == own) for own in np.unique(turn)):
            compared = np.isin(self.group.codes, [group[numbers], reference[numbers]])
            groups = self.group._replace(codes=np.where(compared, self.group.codes, -1))
            comparisons = tuple(self.comparisons[number] for number in numbers)
            parts.append((numbers, replace(self, group=groups, comparisons=comparisons, rows=())))
        return parts

    def compared_cells(self) -> np.ndarray:
        """Flags the cells that are on a side of some comparison."""
        level, group, reference = self._comparison_codes
        compared = np.zeros((len(self.within.labels), len(self.group.labels)), bool)
        compared[level, group] = compared[level, reference] = compared[level[reference < 0]] = True
        return self.used & compared.ravel()[self.population]

    def side_cells(self, comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the group's cells and of the reference's."""
        group = self.cells_of(comparison.level, comparison.group)
        if comparison.reference >= 0:
            return group, self.cells_of(comparison.level, comparison.reference)
        others = self.used & (self.within.codes == comparison.level) & (self.group.codes != comparison.group)
        return group, np.flatnonzero(others)

    def cells_of(self, level: int, group: int) -> np.ndarray:
        order, starts = self._by_population
        population = level * len(self.group.labels) + group
        return order[starts[population] : starts[population + 1]]

    @cached_property
    def _comparison_codes(self) -> np.ndarray:
        return np.array(self.comparisons).T

    @cached_property
    def _by_population(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.population, kind="stable")
        return order, np.searchsorted(self.population[order], np.arange(self.n_populations + 1))


class NothingToCompare(InputError):
    """Every comparison had to be skipped."""


def refuse_if_nothing_is_left(
    rows: Iterable[Row], skipped: Iterable[tuple[Row, str]], notes: Iterable[str] = ()
) -> None:
    if not list(rows):
        reasons = [f"{row}: {reason}" for row, reason in skipped]
        more = [f"{len(reasons) - 3:,} more were skipped."] if len(reasons) > 3 else []
        raise NothingToCompare(" ".join(["No comparison can be tested.", *reasons[:3], *more, *notes]))
