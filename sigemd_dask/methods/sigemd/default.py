"""The default method: the Earth Mover's Distance between cells of like depth, and its permutation null's tail."""

from collections.abc import Sequence
from dataclasses import dataclass

from dask.delayed import Delayed

from sigemd_dask.errors import InputError, require_choice, require_flag
from sigemd_dask.methods.common.base import Columns, Graph, Job
from sigemd_dask.methods.common.covariates import covariate_names
from sigemd_dask.methods.sigemd.cells.distances import PermutationNull
from sigemd_dask.methods.sigemd.cells.graph import CellMethod
from sigemd_dask.methods.sigemd.cells.imputation.settings import Imputation
from sigemd_dask.methods.sigemd.cells.permutations import Draw
from sigemd_dask.methods.sigemd.cells.setup import Setup, make_setup
from sigemd_dask.methods.sigemd.cells.steps import test_cells
from sigemd_dask.methods.sigemd.depth.measuring import measure_depth
from sigemd_dask.methods.sigemd.estimator import shared_covariates
from sigemd_dask.methods.sigemd.tallies import Tallied
from sigemd_dask.methods.sigemd.wording import describe_default


@dataclass(frozen=True)
class SigEMD(CellMethod):
    """Options:

    match_depth: compare only cells of like depth. If False, normalised values are tested as they are.
    zeros: "auto" combines all three parts; "keep" tests all cells alone, and "drop" the nonzero ones.
    covariates: obs columns to adjust for.
    impute: replace the zeros of genes whose detection differs by lasso fits; True, or an Imputation.
    bin_size: the histograms' step, in log2 units.
    permutations: draw this many permutations instead of computing the null's tail.
    """

    match_depth: bool = True
    zeros: str = "auto"
    covariates: Sequence[str] = ()
    impute: Imputation | bool = False
    bin_size: float = 0.2
    permutations: int | None = None

    honours = frozenset({"sample", "batch", "depth", "design"})
    describe = staticmethod(describe_default)

    def __post_init__(self) -> None:
        require_flag("match_depth", self.match_depth)
        require_choice("zeros", self.zeros, ("auto", "keep", "drop"))
        object.__setattr__(self, "covariates", covariate_names(self.covariates))
        super().__post_init__()
        if self.impute and self.zeros == "drop":
            raise InputError("zeros='drop' leaves no zeros to impute. Leave out zeros or impute.")

    @property
    def needs_counts(self) -> bool:
        """Only counts can be thinned to a common depth."""
        return self.match_depth

    @property
    def option_for_cells(self) -> str | None:
        given = {"zeros='drop'": self.zeros == "drop", "permutations": self.permutations, "impute": self.impute}
        return next((option for option, value in given.items() if value), None)

    def graph(self, job: Job) -> Graph:
        if job.design.replicates is None:
            return super().graph(job)
        if self.option_for_cells:
            raise InputError(
                f"{self.option_for_cells} belongs to the test of cells. With sample or design, zeros are kept as they "
                "are, and a regression gives the p-value. Leave out one of the two."
            )
        from sigemd_dask.methods.sigemd.samples.graph import sample_graph

        depth = measure_depth(job, self.match_depth, self.bin_size)
        return sample_graph(self, job, depth, shared_covariates(job, self.covariates), self.bin_size)

    def setup(self, job: Job) -> Delayed:
        depth = measure_depth(job, self.match_depth, self.bin_size)
        return job.engine.call(
            "setup",
            make_setup,
            job.shared_design,
            depth,
            shared_covariates(job, self.covariates),
            self.bin_size,
            job.seed,
            self.zeros == "auto",
        )

    def test_genes(self, genes: Tallied, setup: Setup, draw: Draw | None) -> Columns:
        return test_cells(genes, setup, self.zeros, PermutationNull(setup.seed, draw, self.permutations))
