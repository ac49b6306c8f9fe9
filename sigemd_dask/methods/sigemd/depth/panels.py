"""Recognise a matrix whose row sums are not depth: a panel of markers, or one cut to variable genes.

If a row sum is depth, nearly every gene's count rises in proportion to it. If it is the sum of a few cell types'
markers, their genes rise faster and the others' do not rise at all.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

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


class _RowSums(NamedTuple):
    """What every gene is compared with. d is a cell's sum, and l is log d less its d-weighted mean."""

    terms: np.ndarray  # 1, l, l^2 and d l^2 by cells; zeros for a cell that is left out
    cells: int
    total: float  # of d
    squares: float  # of d
    weighted_squares: float  # the sum of (d l)^2
    mean_log: float  # of l
    are_steady: bool

    @classmethod
    def of(cls, counts: CellCounts) -> "_RowSums":
        sums, terms = counts.totals[counts.used], np.zeros((4, len(counts.used)))
        logs = np.log(sums)
        logs -= np.average(logs, weights=sums)
        for term, values in zip(terms, (1, logs, logs**2, sums * logs**2), strict=True):
            term[counts.used] = values
        squares = (sums**2).sum(), ((sums * logs) ** 2).sum()
        return cls(terms, len(sums), sums.sum(), *squares, logs.mean(), logs.std() <= STEADY_SUMS)


def panel_evidence(job: Job, counts: Delayed, genes: np.ndarray) -> list[Delayed]:
    if not HANDFUL_OF_GENES < job.dataset.n_genes <= MANY_GENES:
        return []
    sums = job.engine.call("row-sums", _RowSums.of, counts)
    return job.engine.map_genes("panel-evidence", _strays_and_dispersions, sums, genes=genes)


def is_panel(evidence: list[np.ndarray], n_genes: int) -> bool:
    strays, dispersions = np.concatenate([np.empty((2, 0)), *evidence], 1)
    if not len(strays):
        return n_genes <= HANDFUL_OF_GENES
    return bool(strays.mean() > STRAY_SHARE and (n_genes < FEW_GENES or np.median(dispersions) > VARIABLE_DISPERSION))


def _strays_and_dispersions(block: GeneBlock, sums: _RowSums) -> np.ndarray:
    """For each gene that is not rare: whether it clearly strays, and its squared variation beyond Poisson's.

    With s = sum x / sum d, slope - 1 = sum x l / (sum x * -mean l), and dispersion = sum x (x - 1) / (s^2 sum d^2) - 1.
    """
    # A product with each term in turn takes a third of the time of one with them all.
    used, logs, log_squares, weighted = sums.terms
    x = sp.csr_array((np.ones(len(block.cells)), block.cells, block.indptr), (len(block.genes), len(used)))
    common = x @ used >= max(10, RAREST_SHARE * sums.cells)
    x.data[:] = block.values
    totals, departure, by_sum = ((x @ term)[common] for term in (used, logs, weighted))
    x.data **= 2
    squares, by_log = ((x @ term)[common] for term in (used, log_squares))
    shares = totals / sums.total
    variance = by_log - 2 * shares * by_sum + shares**2 * sums.weighted_squares
    strays = np.abs(departure) > np.maximum(STRAY_SLOPE * totals * -sums.mean_log, 2 * np.sqrt(variance.clip(0))) + 1e-6
    return np.stack([strays & (not sums.are_steady), (squares - totals) / (shares**2 * sums.squares) - 1])
