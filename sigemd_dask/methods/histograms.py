"""From a block of genes to its tallies and histograms, a few genes at a time so that they stay small."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sigemd_dask.design import Design
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.kernels.histogram import Recipe
from sigemd_dask.kernels.tally import CELL, Slots, Tally, tally_genes
from sigemd_dask.methods.levels import Levels
from sigemd_dask.methods.matching import Matching

# Genes times their slots and terms in one batch.
BATCH_SIZE = 400_000
MOST_GENES = 256


@dataclass(frozen=True)
class Tallier:
    """All that the pass over the entries needs to know about the cells."""

    design: Design
    levels: Levels
    cells: np.ndarray  # of CELL
    slots: Slots

    @property
    def batch(self) -> int:
        """The genes in one tally. Alone it is small, so it may hold more than one that feeds histograms."""
        return min(MOST_GENES, max(1, 8 * BATCH_SIZE // (self.slots.count + self.design.n_populations)))

    def tallies(self, block: GeneBlock, levels: np.ndarray, amounts: np.ndarray) -> Iterator[tuple[Tally, np.ndarray]]:
        """Each batch's tally, and which of its genes have one nonzero value in every cell."""
        n_populations, batch = self.design.n_populations, self.batch
        for first in range(0, len(block.genes), batch):
            indptr = block.indptr[first : first + batch + 1]
            tally = tally_genes(indptr, block.cells, levels, amounts, self.cells, self.slots, n_populations)
            constant = tally.sums["detected"].sum(1) == self.design.n_used
            for gene in np.flatnonzero(constant):
                own = slice(*indptr[gene : gene + 2])
                constant[gene] = not np.ptp(amounts[own][self.design.used[block.cells[own]]])
            yield tally, constant


@dataclass(frozen=True)
class Histogrammer(Tallier):
    recipe: Recipe

    @classmethod
    def of(
        cls, design: Design, levels: Levels, matching: Matching, covariate: np.ndarray, bin_size: float
    ) -> "Histogrammer":
        bins, thinnings = levels.bins(matching.binning_depths, bin_size), levels.thinnings(matching.keep_chances)
        recipe = Recipe(matching.stratum_starts, matching.strata, matching.terms, bins, thinnings)
        return cls(design, levels, cell_records(matching.slot_of_cell, levels, covariate), matching.slots, recipe)

    @property
    def batch(self) -> int:
        return max(1, BATCH_SIZE // (self.slots.count + len(self.recipe.terms) + self.design.n_populations))


def cell_records(slot_of_cell: np.ndarray, levels: Levels, covariate: np.ndarray) -> np.ndarray:
    cells = np.empty(len(slot_of_cell), CELL)
    cells["slot"], cells["covariate"] = slot_of_cell, covariate
    cells["factor"] = 1 if levels.factors is None else levels.factors
    return cells
