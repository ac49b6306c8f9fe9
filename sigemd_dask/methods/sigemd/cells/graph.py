"""The options and the graph that the default and the published form share when cells are the replicates."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from dask.delayed import Delayed

from sigemd_dask.engine.running import compile_ahead_if_here
from sigemd_dask.errors import require_integer, require_number
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.kernels.runtime.lanes import BUNDLE
from sigemd_dask.kernels.sigemd.histogram import ZEROS
from sigemd_dask.limits import PERMUTATIONS
from sigemd_dask.methods.common.base import Columns, Graph, Job, Method
from sigemd_dask.methods.sigemd.cells.imputation.settings import Imputation, checked_imputation
from sigemd_dask.methods.sigemd.cells.permutations import Draw, Request, permutation_tasks
from sigemd_dask.methods.sigemd.cells.setup import Setup
from sigemd_dask.methods.sigemd.stages import ZEROS_LABELS, column_stage, expression_stage, histogram_stage
from sigemd_dask.methods.sigemd.tallies import Tallied

FINEST_BIN, COARSEST_BIN = 0.01, 10


class CellMethod(Method):
    signed = frozenset({"shift"})
    effect = "emd"
    labels: ClassVar = {"zeros": ZEROS_LABELS}
    published: ClassVar[bool] = False  # whether it follows the published program

    bin_size: float
    permutations: int | None
    impute: Imputation | bool

    def __post_init__(self) -> None:
        require_number("bin_size", self.bin_size, FINEST_BIN * 0.999, COARSEST_BIN)
        if self.permutations is not None:
            require_integer("permutations", self.permutations, 1)
            remedy = "Leave permutations out: the default's computed tail reaches any p-value."
            PERMUTATIONS.require(self.permutations, "The options ask for", remedy)
        object.__setattr__(self, "impute", checked_imputation(self.impute))

    @abstractmethod
    def setup(self, job: Job) -> Delayed:
        """The task that gives the Setup."""

    @abstractmethod
    def test_genes(self, genes: Tallied, setup: Setup, draw: Draw | None) -> Columns:
        """The columns of a few genes. Without `draw`, the null's tail is computed."""

    def graph(self, job: Job) -> Graph:
        setup, engine = self.setup(job), job.engine
        imputed: dict[str, Callable[[], Any]] = {}
        if isinstance(self.impute, Imputation):
            from sigemd_dask.methods.sigemd.cells.imputation.stage import imputed_stage, with_imputation

            setup = with_imputation(job, setup, self.impute, self.published)
            imputed["imputed"] = partial(imputed_stage, job, setup)
        if self.permutations is None:
            compile_ahead_if_here()
            blocks = engine.map_genes("test", self._test_block, setup, None)
        else:
            blocks = permutation_tasks(job, self._test_block, setup, self.permutations)

        def before_the_null(name: str, *columns: str) -> Any:
            draw = None if self.permutations is None else _draw_nothing
            return column_stage(job, self, name, engine.map_genes(name, self._test_block, setup, draw), columns)

        stages: dict[str, Callable[[], Any]] = {
            "expression": partial(expression_stage, job),
            "zero_model": partial(before_the_null, "zero-model", "zero_pvalue", "zeros"),
            **imputed,
            "histograms": partial(histogram_stage, job, _occupied_bins, setup),
            "emd": partial(before_the_null, "emd", "emd", "shift", "emd_tested"),
            "pvalues": partial(column_stage, job, self, "pvalues", blocks, ["pvalue", "neg_log10_p"]),
        }
        return Graph(blocks, engine.call("findings", getattr, setup, "findings"), stages)

    def _test_block(self, block: GeneBlock, setup: Setup, draw: Draw | None) -> Columns:
        return setup.in_small_runs(block, partial(self.test_genes, draw=draw))


def _draw_nothing(request: Request) -> np.ndarray:
    return np.zeros(request.wanted.shape, np.int64)


def _occupied_bins(block: GeneBlock, setup: Setup) -> pd.DataFrame:
    """A row for each gene's occupied bins, with the gene's position in the block."""
    frames, binning = [], setup.binnings.reported
    for genes in setup.tallies(block):
        histograms = setup.histograms(genes.tally)
        number = np.repeat(np.arange(len(histograms.starts) - 1), np.diff(histograms.starts))
        comparison, stratum = number % histograms.shape[0], np.cumsum(histograms.levels == ZEROS)
        stratum -= stratum[histograms.starts[number]]
        rows = binning.row_of_stratum[histograms.stratum_starts[comparison] + stratum]
        bins = np.where(histograms.levels == ZEROS, ZEROS, binning.bins[rows, histograms.levels])
        bar, lane = np.nonzero(histograms.bars["pooled"])
        group, pooled = (histograms.bars[name][bar, lane] for name in ("group", "pooled"))
        columns = {
            "gene": genes.positions.reshape(-1, BUNDLE)[number[bar] // histograms.shape[0], lane],
            "comparison": comparison[bar],
            "stratum": stratum[bar],
            "bin": bins[bar],
            "cells_group": group,
            "cells_reference": pooled - group,
        }
        frames.append(pd.DataFrame(columns).query("gene >= 0"))
    return pd.concat(frames).groupby(["gene", "comparison", "stratum", "bin"], as_index=False).sum()
