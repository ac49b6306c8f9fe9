"""Recognise a matrix whose row sums are not depth: a panel of markers, or one cut to variable genes.

If a row sum is depth, nearly every gene's count rises in proportion to it. If it is the sum of a few cell types'
markers, their genes rise faster and the others' do not rise at all.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.io.cells.labels import pieces_of_cells
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.methods.common.base import Job
from sigemd_dask.methods.common.tuning import (
    FEW_GENES,
    HANDFUL_OF_GENES,
    MANY_GENES,
    STEADY_SUMS,
    STRAY_SHARE,
    STRAY_SLOPE,
    VARIABLE_DISPERSION,
)
from sigemd_dask.methods.sigemd.levels import CellCounts

# A gene that fewer cells than this share detect tells nothing about its slope.
RAREST_SHARE = 0.05
ENTRIES_IN_CACHE = 2**15


class _RowSums(NamedTuple):
    """What every gene is compared with. d is a cell's sum, and l is log d less its d-weighted mean."""

    of_cell: np.ndarray  # d; 0 for a cell that is left out
    centre: float  # log d - l
    cells: int
    total: float  # of d
    squares: float  # of d
    weighted_squares: float  # the sum of (d l)^2
    mean_log: float  # of l
    are_steady: bool

    @classmethod
    def of(cls, counts: CellCounts) -> "_RowSums":
        moments = np.zeros((3, 3))  # the sums of d^i (log d)^j
        for piece in pieces_of_cells(len(counts.used)):
            sums = counts.totals[piece][counts.used[piece]]
            logs, ones = np.log(sums), np.ones(len(sums))
            moments += np.inner([ones, sums, sums**2], [ones, logs, logs**2])
        (cells, of_logs, of_squared_logs), (total, weighted, _), squares = moments
        centre, mean = weighted / total, of_logs / cells
        are_steady = of_squared_logs / cells - mean**2 <= STEADY_SUMS**2
        facts = int(cells), total, squares[0], squares @ [centre**2, -2 * centre, 1], mean - centre, are_steady
        return cls(counts.totals if cells == len(counts.used) else counts.totals * counts.used, centre, *facts)

    def products(self, block: GeneBlock) -> np.ndarray:
        """Genes by 6: the sums of 1, x, x l, x d l^2, x^2 and x^2 l^2 over each gene's counts x in the used cells."""
        found = np.zeros((len(block.genes), 6))
        for gene, (first, stop) in enumerate(pairwise(block.indptr.tolist())):
            for start in range(first, stop, ENTRIES_IN_CACHE):
                entries = slice(start, min(start + ENTRIES_IN_CACHE, stop))
                # An array from another worker may be unaligned, and `take` would then copy all of it each time.
                d = self.of_cell[block.cells[entries].astype(np.intp)]
                d, x = d[d > 0], block.values[entries][d > 0].astype(np.float64)
                logs = np.log(d) - self.centre
                xl = x * logs
                found[gene] += len(x), x.sum(), xl.sum(), (xl * d * logs).sum(), (x * x).sum(), (xl * xl).sum()
        return found


def detect_panel(job: Job, counts: Delayed, genes: np.ndarray) -> Delayed | bool:
    """Whether the matrix is a panel, or the task that tells where the number of its genes does not."""
    engine, n_genes = job.engine, job.dataset.n_genes
    if not HANDFUL_OF_GENES < n_genes <= MANY_GENES:
        return n_genes <= HANDFUL_OF_GENES
    sums = engine.call("row-sums", _RowSums.of, counts)
    evidence = engine.map_genes("panel-evidence", _strays_and_dispersions, sums, genes=genes)
    return engine.call("panel", _is_panel, evidence, n_genes)


def _is_panel(evidence: list[np.ndarray], n_genes: int) -> bool:
    strays, dispersions = np.concatenate([np.empty((2, 0)), *evidence], 1)
    if not len(strays):
        return False
    return bool(strays.mean() > STRAY_SHARE and (n_genes < FEW_GENES or np.median(dispersions) > VARIABLE_DISPERSION))


def _strays_and_dispersions(block: GeneBlock, sums: _RowSums) -> np.ndarray:
    """For each gene that is not rare: whether it clearly strays, and its squared variation beyond Poisson's.

    With s = sum x / sum d, slope - 1 = sum x l / (sum x * -mean l), and dispersion = sum x (x - 1) / (s^2 sum d^2) - 1.
    """
    products = sums.products(block)
    common = products[:, 0] >= max(10, RAREST_SHARE * sums.cells)
    _, totals, departure, by_sum, squares, by_log = products[common].T
    shares = totals / sums.total
    variance = by_log - 2 * shares * by_sum + shares**2 * sums.weighted_squares
    strays = np.abs(departure) > np.maximum(STRAY_SLOPE * totals * -sums.mean_log, 2 * np.sqrt(variance.clip(0))) + 1e-6
    return np.stack([strays & (not sums.are_steady), (squares - totals) / (shares**2 * sums.squares) - 1])
