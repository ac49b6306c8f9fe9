"""From a block of genes to their tallies, a run of genes at a time so that these stay small."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sigemd_dask.design import Design
from sigemd_dask.engine.passes import cut_into_blocks
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.io.matrix import offsets_of
from sigemd_dask.kernels.runtime.lanes import BUNDLE, padded
from sigemd_dask.kernels.sigemd.histogram import Strata
from sigemd_dask.kernels.sigemd.tally import CELL, Entries, Slots, Tally, level_widths, tally_genes
from sigemd_dask.methods.sigemd.levels import Levels

# The room that a run may ask for, of which it writes about a quarter. A vector is one number for each gene of a bundle.
VECTORS_IN_RUN, VECTORS_PER_BAR, VECTORS_PER_COMPARISON = 3_000_000, 2, 600


class Tallied(NamedTuple):
    """A run of a block's genes. Empty genes fill its last bundle."""

    block: GeneBlock
    positions: np.ndarray  # in the block, and -1 for the empty genes
    spans: np.ndarray  # each gene's first entry in the block, and its end
    tally: Tally

    def own_block(self) -> GeneBlock:
        """These genes alone, in this order."""
        entries = np.concatenate([np.arange(start, stop) for start, stop in self.spans])
        indptr, block = offsets_of(np.diff(self.spans).ravel()), self.block
        return GeneBlock(block.genes[self.positions], indptr, block.cells[entries], block.values[entries])


@dataclass(frozen=True)
class Tallier:
    """All that the pass over the entries needs to know about the cells."""

    design: Design
    levels: Levels
    cells: np.ndarray  # of CELL
    slots: Slots
    strata: Strata

    def tally(self, spans: np.ndarray, cells: np.ndarray, levels: np.ndarray, amounts: np.ndarray) -> Tally:
        return tally_genes(Entries(spans, level_widths(spans, levels), cells, levels, amounts), self.cells, self.slots)

    def tallies(self, block: GeneBlock) -> Iterator[Tallied]:
        """A bundle has a bar for each level that any of its genes has, so they come in order of their highest."""
        (levels, amounts), n_genes = self.levels.of(block), len(block.genes)
        spans = np.zeros((padded(n_genes), 2), np.int64)
        spans[:n_genes, 0], spans[:n_genes, 1] = block.indptr[:-1], block.indptr[1:]
        widths = level_widths(spans, levels)
        order = np.lexsort((spans[:, 0] - spans[:, 1], -widths))
        positions, spans, widths = np.where(order < n_genes, order, -1), spans[order], widths[order]
        per_level = self.slots.count + VECTORS_PER_BAR * len(self.strata.records)
        costs = widths.reshape(-1, BUNDLE).max(1) * per_level + VECTORS_PER_COMPARISON * len(self.design.comparisons)
        for bundles in cut_into_blocks(np.arange(len(costs)), costs, VECTORS_IN_RUN):
            own = slice(bundles[0] * BUNDLE, (bundles[-1] + 1) * BUNDLE)
            entries = Entries(spans[own], widths[own], block.cells, levels, amounts)
            yield Tallied(block, positions[own], spans[own], tally_genes(entries, self.cells, self.slots))


def is_constant(cells: np.ndarray | int, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Whether so many cells, with this sum of values and of their squares, all hold one value other than 0."""
    return (total > 0) & (cells * squares <= total**2 * (1 + 1e-10))


def cell_records(slot_of_cell: np.ndarray, subgroup_of_cell: np.ndarray, depths: np.ndarray) -> np.ndarray:
    cells = np.empty(len(slot_of_cell), CELL)
    cells["slot"], cells["owner"], cells["depth"] = slot_of_cell, subgroup_of_cell, depths
    return cells
