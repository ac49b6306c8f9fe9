"""The default's fold change without its test, which the other methods put into their tables.

They reach it through their `Job`, so that no method imports another.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.design import Design
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.kernels.runtime.lanes import padded
from sigemd_dask.kernels.sigemd.fold_change import SUMS, sum_by_subgroup
from sigemd_dask.kernels.sigemd.tally import Sums
from sigemd_dask.methods.common.base import Columns, Job
from sigemd_dask.methods.common.columns import detection
from sigemd_dask.methods.common.covariates import Covariates, read_covariates
from sigemd_dask.methods.common.runs import in_runs
from sigemd_dask.methods.sigemd.cells.adjustment import adjusted_subgroups
from sigemd_dask.methods.sigemd.depth.effects import Exposure, effect_columns
from sigemd_dask.methods.sigemd.depth.measuring import Depth, measure_depth
from sigemd_dask.methods.sigemd.levels import Levels
from sigemd_dask.methods.sigemd.tallies import cell_records, is_constant

# No fold change depends on it.
BIN_SIZE = 0.2
NUMBERS_PER_SUM = 4


def make_estimator(job: Job, covariates: Sequence[str]) -> Delayed:
    """The task that gives an `Estimator`, by the job's replicates."""
    depth, shared = measure_depth(job, True, BIN_SIZE), shared_covariates(job, covariates)
    if job.design.sample is None:
        return job.engine.call("estimator", CellEstimator.of, job.shared_design, depth, shared)
    from sigemd_dask.methods.sigemd.samples.graph import mean_estimator

    return mean_estimator(job, depth, shared, BIN_SIZE)


def shared_covariates(job: Job, names: Sequence[str]) -> Delayed | None:
    """The task that gives these columns as Covariates, if there are any."""
    return job.engine.share("covariates", read_covariates(job.dataset.obs, names, job.design)) if names else None


@dataclass(frozen=True)
class CellEstimator:
    design: Design
    levels: Levels
    cells: np.ndarray  # of CELL, with subgroups for slots
    exposure: Exposure

    @classmethod
    def of(cls, design: Design, depth: Depth, covariates: Covariates | None) -> "CellEstimator":
        subgroups = adjusted_subgroups(design, covariates, depth.subgroups)
        exposure = Exposure.of(subgroups, depth)
        return cls(design, depth.levels, cell_records(subgroups.of_cell, subgroups.of_cell, depth.exposures), exposure)

    @property
    def skipped(self) -> dict[int, str]:
        return {}

    def columns(self, block: GeneBlock) -> Columns:
        subgroups = self.exposure.subgroups
        sums_of_a_gene = len(subgroups.sizes) + 2 * len(subgroups.contrasts.comparison)
        return in_runs(block, self._of_run, NUMBERS_PER_SUM * sums_of_a_gene)

    def _of_run(self, block: GeneBlock) -> Columns:
        design, subgroups = self.design, self.exposure.subgroups
        found = np.zeros((padded(len(block.genes)), len(subgroups.sizes)), SUMS)
        sum_by_subgroup(block.indptr, block.cells, self.levels.amounts(block), self.cells, found)
        sums = Sums(*(np.ascontiguousarray(found[name].T) for name in Sums._fields))
        detected, total, squares = (
            subgroups.by_population(own, design.n_populations) for own in (sums.detected, sums.total, sums.squares)
        )
        cells = np.add(*design.side_sizes)[:, None]
        constant = is_constant(cells, np.add(*design.side_sums(total)), np.add(*design.side_sums(squares)))
        columns = effect_columns(self.exposure.fold_changes(sums, constant)) | detection(detected, design)
        return {name: values[:, : len(block.genes)] for name, values in columns.items()}
