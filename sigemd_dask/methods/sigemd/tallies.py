"""From a block of genes to their tallies, a run of genes at a time so that these stay small."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sigemd_dask.design import Design
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.io.matrix import offsets_of
from sigemd_dask.kernels.runtime.lanes import padded
from sigemd_dask.kernels.sigemd.tally import CELL, Entries, Slots, Tally, tally_genes
from sigemd_dask.methods.common.base import Columns, join_columns
from sigemd_dask.methods.sigemd.levels import Levels

# A run's genes times their slots and summands.
RUN_SIZE = 2_500_000
MOST_GENES = 1024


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

    @property
    def genes_in_run(self) -> int:
        """A tally alone is small, so it may hold more genes than one that feeds histograms."""
        return 2 * RUN_SIZE // (self.slots.count + self.design.n_populations)

    def tally(self, spans: np.ndarray, cells: np.ndarray, levels: np.ndarray, amounts: np.ndarray) -> Tally:
        return tally_genes(Entries(spans, cells, levels, amounts), self.cells, self.slots)

    def tallies(self, block: GeneBlock, levels: np.ndarray, amounts: np.ndarray) -> Iterator[Tallied]:
        """The genes of a bundle take as long as the slowest, so they come in order of their entries."""
        run, n_genes = padded(min(MOST_GENES, max(1, self.genes_in_run))), len(block.genes)
        order = np.append(_by_entries(block), np.full(padded(n_genes) - n_genes, -1))
        for first in range(0, len(order), run):
            positions = order[first : first + run]
            spans = block.indptr[positions[:, None] + [0, 1]] * (positions[:, None] >= 0)
            tally = self.tally(spans, block.cells, levels, amounts)
            yield Tallied(block, positions, spans, tally)


def is_constant(cells: np.ndarray | int, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Whether so many cells, with this sum of values and of their squares, all hold one value other than 0."""
    return (total > 0) & (cells * squares <= total**2 * (1 + 1e-10))


def places_in_runs(block: GeneBlock) -> np.ndarray:
    """Where each of a block's genes lies when its runs are put end to end."""
    return np.argsort(_by_entries(block))


def join_runs(runs: Sequence[Columns], places: np.ndarray) -> Columns:
    return {name: values.take(places, 1) for name, values in join_columns(runs, 1).items()}


def _by_entries(block: GeneBlock) -> np.ndarray:
    return np.argsort(-np.diff(block.indptr), kind="stable")


def cell_records(slot_of_cell: np.ndarray, subgroup_of_cell: np.ndarray, depths: np.ndarray) -> np.ndarray:
    cells = np.empty(len(slot_of_cell), CELL)
    cells["slot"], cells["owner"], cells["depth"] = slot_of_cell, subgroup_of_cell, depths
    return cells
