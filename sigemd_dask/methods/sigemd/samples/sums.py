"""From a block of genes to the sums over each unit's cells, from which the scores are made."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sigemd_dask.design.terms import Points
from sigemd_dask.engine.passes import cut_into_blocks
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.io.matrix import offsets_of
from sigemd_dask.kernels.samples.sums import (
    SAMPLED_CELL,
    LevelEntries,
    PieceSums,
    add_cells,
    detecting_cells,
    highest_levels,
    set_totals,
)
from sigemd_dask.methods.sigemd.levels import CountLevels, Levels
from sigemd_dask.methods.sigemd.samples.constants import LEAST_COUNT_IN_INTERACTION, SHAPE_MEAN_COUNT
from sigemd_dask.methods.sigemd.samples.units import Pieces, Units

# Genes are added up a few at a time, so that their histograms and sums take about this many bytes.
BYTES_AT_ONCE = 2**25
BYTES_PER_LEVEL, BYTES_PER_GENE = 4, 32


@dataclass(frozen=True)
class Reader:
    """All that the pass over the entries needs to know about the cells."""

    levels: Levels
    cells: np.ndarray  # of SAMPLED_CELL
    pieces: Pieces
    amounts: np.ndarray  # what each level stands for

    @classmethod
    def of(cls, pieces: Pieces, levels: Levels, bin_size: float) -> "Reader":
        cells = np.empty(len(pieces.of_cell), SAMPLED_CELL)
        cells["piece"], cells["factor"] = pieces.of_cell, 1
        if isinstance(levels, CountLevels):
            cells["factor"] = 1 if levels.factors is None else levels.factors
            amounts = levels.typical_counts()
        else:
            amounts = 2 ** ((levels.bins(np.zeros(1), bin_size)[0] + 0.5) * bin_size) - 1
        return cls(levels, cells, pieces, amounts)

    @property
    def are_counts(self) -> bool:
        return isinstance(self.levels, CountLevels)

    def read(self, block: GeneBlock) -> Iterator[PieceSums]:
        """The sums of a few genes at a time. The pools follow the pieces, which `totals` and `squares` have as rows."""
        levels, amounts = self.levels.of(block)
        if not self.are_counts and self.levels.factors is not None:
            amounts = amounts * self.levels.factors[block.cells]
        entries = LevelEntries(block.indptr, block.cells, levels, amounts)
        # A cell that is not compared may lie above the highest level.
        widths = np.minimum(highest_levels(entries) + 1, len(self.amounts))
        n_pools, n_pieces = self.pieces.pools.shape
        sizes = (n_pieces + n_pools) * (BYTES_PER_LEVEL * widths + BYTES_PER_GENE)
        for genes in cut_into_blocks(np.arange(len(widths)), sizes, BYTES_AT_ONCE):
            starts = offsets_of(widths[genes])
            sums = PieceSums(
                starts,
                histograms=np.zeros((n_pieces, starts[-1]), np.float32),
                totals=np.zeros((len(genes), n_pieces)),
                squares=np.zeros((len(genes), n_pieces)),
            )
            add_cells(
                entries._replace(indptr=block.indptr[genes[0] : genes[-1] + 2]), self.cells, self.are_counts, sums
            )
            yield sums._replace(
                histograms=self.pieces.with_pools(sums.histograms),
                totals=self.pieces.with_pools(np.ascontiguousarray(sums.totals.T)),
                squares=self.pieces.with_pools(np.ascontiguousarray(sums.squares.T)),
            )


@dataclass(frozen=True)
class Libraries:
    """What is known of each unit before any gene is read. A cell's depth d is 1 for the median cell."""

    cells: np.ndarray
    sign: np.ndarray  # as in Units
    sides: np.ndarray  # 0, 1...: the sets of units whose mean expression may differ greatly
    margins: list[np.ndarray]  # unions of sides, coded alike. With no effect, a gene's mean is a product over these.
    least_count: float  # a rate that gives a side of average size fewer counts is raised to give this many
    depth: np.ndarray  # the sum of d
    depth_by_batch: np.ndarray  # units by batches
    depth_spread: np.ndarray  # the mean of d^2 over the squared mean of d
    are_counts: bool
    same_donor: sp.csr_array  # units by units: 1 where both are of a donor who has several
    sums: sp.csr_array  # units by pieces
    batch_sums: sp.csr_array  # batches by pieces

    @classmethod
    def of(
        cls, units: Units, points: Points | None, depths: np.ndarray, squared_depths: np.ndarray, are_counts: bool
    ) -> "Libraries":
        """From the sums of d and of d^2 in each piece. `points` are a formula's."""
        sums, by_batch = units.sums, units.by_batch(depths)
        depth = by_batch.sum(1)
        spread = units.cells * (sums @ squared_depths) / depth**2
        sides, margins = units.point, [np.zeros_like(units.point)]
        if points is not None:
            sides = np.unique(points.sides[units.point], return_inverse=True)[1]
            # A point that is not compared has a mean of its own, whether or not there is an effect.
            margins = [np.where(units.sign == 0, -1 - sides, margin[units.point]) for margin in points.margins]
            margins = [np.unique(margin, return_inverse=True)[1] for margin in margins]
        shared = np.flatnonzero(np.bincount(units.sample)[units.sample] > 1)
        donors = sp.csr_array(
            (np.ones(len(shared)), (shared, units.sample[shared])), (len(sides), units.sample.max() + 1)
        )
        return cls(
            cells=units.cells,
            sign=units.sign,
            sides=sides,
            margins=margins,
            least_count=LEAST_COUNT_IN_INTERACTION if points is not None and len(points.values[0]) > 1 else 0,
            depth=depth,
            depth_by_batch=by_batch,
            depth_spread=spread,
            are_counts=are_counts,
            same_donor=donors @ donors.T,
            sums=sums,
            batch_sums=units.batch_sums,
        )

    def side_totals(self, values: np.ndarray) -> np.ndarray:
        return set_totals(values, self.sides)

    def of_both(self, values: np.ndarray) -> np.ndarray:
        """The group's sum and the reference's, along a new first axis, of a value of each unit (the last axis)."""
        return np.array([values.compress(self.sign == sign, -1).sum(-1) for sign in (1, -1)])


class UnitSums(NamedTuple):
    """Arrays of genes by units, unless they say otherwise."""

    totals: np.ndarray  # as in PieceSums
    squares: np.ndarray
    batch_totals: np.ndarray  # genes by batches
    common_mean: np.ndarray  # genes by 1: the lowest side's mean count, or SHAPE_MEAN_COUNT if that is less
    detected_at_mean: np.ndarray  # cells that stay nonzero when a unit above the common mean is thinned to it
    detected_at_depth: np.ndarray  # cells that stay nonzero when all units are thinned to one depth
    detected: np.ndarray  # genes by 2: the nonzero cells of the group and of the reference
    varies: np.ndarray  # by gene: whether the cells differ at all


def sum_units(
    pieces: PieceSums, histograms: np.ndarray, libraries: Libraries, amounts: np.ndarray, kept: np.ndarray
) -> UnitSums:
    """`histograms` are the units'. `kept` is the share of each unit's counts that leaves all at one depth."""

    def add_up(matrix: sp.csr_array, sums: np.ndarray) -> np.ndarray:
        return np.maximum((matrix @ sums).T, 0, order="C")

    def detected(log_miss: np.ndarray) -> np.ndarray:
        return detecting_cells(histograms, pieces.starts, amounts, log_miss)

    totals, cells = add_up(libraries.sums, pieces.totals), libraries.cells
    # Cells are whole numbers, so these sums are exact.
    by_sign = (libraries.sign == np.array([[1], [-1], [0]])).astype(np.float32) @ histograms
    fullest_level = np.maximum.reduceat(by_sign.sum(0, np.float64), pieces.starts[:-1])
    means = np.maximum(totals / cells, 1e-100)
    lowest_side = (libraries.side_totals(totals) / libraries.side_totals(cells)).min(1, keepdims=True)
    if libraries.are_counts:
        common_mean = np.minimum(lowest_side, SHAPE_MEAN_COUNT)
        log_miss = _log_miss(common_mean / means)
    else:
        # Values that were never counts are read as the rates of Poisson counts, which can be given any mean.
        common_mean = np.where(lowest_side > 0, SHAPE_MEAN_COUNT, 0)
        log_miss = -common_mean / means
    return UnitSums(
        totals=totals,
        squares=add_up(libraries.sums, pieces.squares),
        batch_totals=add_up(libraries.batch_sums, pieces.totals),
        common_mean=common_mean,
        detected_at_mean=detected(log_miss),
        detected_at_depth=detected(
            np.tile(_log_miss(kept) if libraries.are_counts else -np.inf * kept, (len(means), 1))
        ),
        detected=np.add.reduceat(by_sign[:2].T.astype(np.float64), pieces.starts[:-1]),
        varies=(fullest_level > 0) & (fullest_level < cells.sum()),
    )


def _log_miss(kept: np.ndarray) -> np.ndarray:
    return np.log1p(-np.minimum(kept, 1 - 1e-12))
