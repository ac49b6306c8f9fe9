"""The stages that both forms of SigEMD run on a block: zero model, histograms, distance and p-value."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.errors import require_integer, require_number
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.kernels.emd import DROP, KEEP, SKIP, distances
from sigemd_dask.kernels.histogram import Histograms, gather_histograms
from sigemd_dask.kernels.null.draws import LANES
from sigemd_dask.kernels.null.pvalues import count_exceedances, tail_log_pvalues
from sigemd_dask.kernels.tally import Tally
from sigemd_dask.methods.base import Columns, Findings, Graph, Job, Method, Normalization
from sigemd_dask.methods.histograms import Histogrammer
from sigemd_dask.methods.imputation.settings import Imputation, checked_imputation
from sigemd_dask.methods.levels import Levels
from sigemd_dask.methods.stages import column_stage, expression_stage, histogram_stage
from sigemd_dask.methods.summary import summarize
from sigemd_dask.methods.zero_model import LEVEL, ZeroModel

FINEST_BIN, COARSEST_BIN = 0.01, 10
PERMUTATIONS_PER_TASK = 32 * LANES
MOST_PERMUTATION_TASKS = 64
# The codes of the `zeros` column.
DROPPED, KEPT, IMPUTED = range(3)


@dataclass(frozen=True)
class Setup:
    """What every block needs."""

    histogrammer: Histogrammer
    zero_model: ZeroModel
    zeros: str
    bin_size: float
    seed: int
    group_factors: np.ndarray  # for each comparison, on its group's normalised expression
    findings: Findings
    imputer: Any = None  # an Imputer, if zeros are imputed


class Batch:
    """The stages of a few genes, each computed when it is first needed. Arrays are comparisons by genes."""

    def __init__(self, setup: Setup, tally: Tally, constant: np.ndarray) -> None:
        self.setup, self.tally, self.constant = setup, tally, constant
        self.design = setup.histogrammer.design
        self.detected = self.design.side_sums(tally.sums["detected"].T)

    @cached_property
    def zero_pvalue(self) -> np.ndarray:
        survival = np.stack([self.by_comparison(side) for side in self.histograms.survival.T])
        return self.setup.zero_model.pvalues(self.tally.sums, self.design, survival)

    @cached_property
    def zeros(self) -> np.ndarray:
        keep = self.zero_pvalue < LEVEL if self.setup.zeros == "auto" else self.setup.zeros == "keep"
        # Without its zeros, a side that never detects the gene would have nothing to compare.
        return np.where(keep | (np.minimum(*self.detected) == 0), KEPT, DROPPED).astype(np.int8)

    @cached_property
    def histograms(self) -> Histograms:
        return self.gather(self.tally)

    @cached_property
    def tests(self) -> list[tuple[Histograms, np.ndarray]]:
        """The histograms to test, each with what to do with its zeros. A test is SKIP in all but one of them."""
        return [(self.histograms, self.by_test(np.where(self.zeros == KEPT, KEEP, DROP)))]

    @cached_property
    def checks(self) -> list[tuple[Histograms, np.ndarray]]:
        """More histograms to test. The largest p-value counts."""
        return []

    def gather(self, tally: Tally) -> Histograms:
        return gather_histograms(tally, self.setup.histogrammer.recipe, self.setup.seed)

    def by_test(self, zeros: np.ndarray | int) -> np.ndarray:
        """In the histograms' order, skipping genes that are absent or the same in every cell."""
        return np.where(self.constant | (np.add(*self.detected) == 0), SKIP, zeros).astype(np.int8).T.ravel()

    def by_comparison(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.constant), -1).T

    def summary_columns(self) -> Columns:
        sums = self.tally.sums
        columns = summarize(sums["expression"].T, sums["detected"].T, self.design, self.setup.group_factors[:, None])
        columns["log2fc"][:, self.constant] = 0
        return columns

    def zero_columns(self) -> Columns:
        return {"zero_pvalue": self.zero_pvalue, "zeros": self.zeros}

    def distance_columns(self) -> Columns:
        emd, shift = distances(self.histograms, self.by_test(KEEP))
        tested = sum(distances(*test)[0] for test in self.tests)
        in_bins = {"emd": emd, "shift": shift, "emd_tested": tested}
        return {name: self.by_comparison(values * self.setup.bin_size) for name, values in in_bins.items()}  # type: ignore[arg-type]

    def columns(self) -> Columns:
        return self.distance_columns() | self.summary_columns() | self.zero_columns()


class DistributionTest(Method):
    signed = frozenset({"shift"})
    effect = "emd"
    labels: ClassVar = {"zeros": ("dropped", "kept", "imputed")}
    published: ClassVar[bool] = False  # whether it follows the published program

    bin_size: float
    permutations: int | None
    impute: Imputation | bool

    def __post_init__(self) -> None:
        require_number("bin_size", self.bin_size, FINEST_BIN * 0.999, COARSEST_BIN)
        if self.permutations is not None:
            require_integer("permutations", self.permutations, 1)
        object.__setattr__(self, "impute", checked_imputation(self.impute))

    @abstractmethod
    def setup(self, job: Job) -> Delayed:
        """The task that gives the Setup."""

    @abstractmethod
    def drawn_pvalues(self, exceedances: np.ndarray, setup: Setup) -> Columns:
        """The p-value's columns, from how many of the permutations reached each test's distance."""

    def tail_pvalues(self, log_p: np.ndarray, setup: Setup) -> Columns:
        return {"neg_log10_p": log_p / -np.log(10)}

    def batches(self, block: GeneBlock, setup: Setup) -> Iterator[Batch]:
        tallies = setup.histogrammer.tallies(block, *setup.histogrammer.levels.of(block))
        for tally, constant in setup.zero_model.with_terms(block, tallies):
            yield Batch(setup, tally, constant)

    def graph(self, job: Job) -> Graph:
        setup, engine = self.setup(job), job.engine
        imputed: dict[str, Callable[[], Any]] = {}
        if isinstance(self.impute, Imputation):
            from sigemd_dask.methods.imputation.testing import imputed_stage, with_imputation

            setup = with_imputation(job, setup, self.impute, self.published)
            imputed["imputed"] = partial(imputed_stage, job, setup)
        if self.permutations is None:
            blocks = engine.map_genes("test", self._test, setup)
        else:
            blocks = self._permutation_tasks(job, setup, self.permutations)

        def stage(name: str, columns: Callable[[Batch], Columns], *names: str) -> Callable[[], Any]:
            return lambda: column_stage(job, self, name, engine.map_genes(name, self._stage, setup, columns), names)

        stages: dict[str, Callable[[], Any]] = {
            "expression": partial(expression_stage, job),
            "zero_model": stage("zero-model", Batch.zero_columns, "zero_pvalue", "zeros"),
            **imputed,
            "histograms": partial(histogram_stage, job, self._histograms, setup),
            "emd": stage("emd", Batch.distance_columns, "emd", "shift", "emd_tested"),
            "pvalues": partial(column_stage, job, self, "pvalues", blocks, ["pvalue", "neg_log10_p"]),
        }
        return Graph(blocks, engine.call("findings", _findings, setup), stages)

    def _tested_batches(self, block: GeneBlock, setup: Setup) -> Iterator[Batch]:
        observed = self.batches(block, setup)
        return observed if setup.imputer is None else setup.imputer.batches(block, observed)

    def _stage(self, block: GeneBlock, setup: Setup, columns: Callable[[Batch], Columns]) -> Columns:
        return join_columns([columns(batch) for batch in self._tested_batches(block, setup)])

    def _histograms(self, block: GeneBlock, setup: Setup) -> list[Histograms]:
        return [batch.histograms for batch in self.batches(block, setup)]

    def _test(self, block: GeneBlock, setup: Setup) -> Columns:
        def columns(batch: Batch) -> Columns:
            log_p = _largest(batch.tests + batch.checks, tail_log_pvalues, setup.seed)
            return batch.columns() | self.tail_pvalues(batch.by_comparison(log_p), setup)  # type: ignore[arg-type]

        return self._stage(block, setup, columns)

    def _permutation_tasks(self, job: Job, setup: Delayed, permutations: int) -> list[Delayed]:
        """A block's histograms are built once, and tasks that each draw some of the permutations share them."""
        tasks = min(-(-permutations // PERMUTATIONS_PER_TASK), MOST_PERMUTATION_TASKS)
        step = -(-permutations // (tasks * LANES)) * LANES
        shares = [(first, min(first + step, permutations)) for first in range(0, permutations, step)]
        call, blocks = job.engine.call, []
        for part, prepared in enumerate(job.engine.map_genes("prepare", self._prepare, setup)):
            counts = [
                call("permute", _permute, prepared, job.seed, *share, part=part * len(shares) + number)
                for number, share in enumerate(shares)
            ]
            blocks.append(call("count", self._count, prepared, counts, setup, part=part))
        return blocks

    def _prepare(self, block: GeneBlock, setup: Setup) -> "_Prepared":
        batches = [(batch.columns(), batch.tests + batch.checks) for batch in self._tested_batches(block, setup)]
        return join_columns([columns for columns, _ in batches]), [tests for _, tests in batches]

    def _count(self, prepared: "_Prepared", counts: list[np.ndarray], setup: Setup) -> Columns:
        columns = prepared[0]
        return columns | self.drawn_pvalues(np.sum(counts, 0).reshape(-1, len(columns["emd"])).T, setup)


_Prepared = tuple[Columns, list[list[tuple[Histograms, np.ndarray]]]]


def _findings(setup: Setup) -> Findings:
    return with_normalization(setup.findings, setup.histogrammer.levels)


def with_normalization(findings: Findings, levels: Levels) -> Findings:
    return replace(findings, normalization=Normalization(getattr(levels, "units", None), levels.factors))


def _permute(prepared: _Prepared, seed: int, first: int, stop: int) -> np.ndarray:
    counts = [_largest(tests, count_exceedances, seed, range(first, stop)) for tests in prepared[1]]
    return np.concatenate(counts)


def _largest(tests: list[tuple[Histograms, np.ndarray]], measure: Callable[..., Any], *options: Any) -> np.ndarray:
    """Each test's largest measure of p among the histograms in which it is run. Where it is skipped, p is 1."""
    found = np.array([measure(*test, *options) for test in tests])
    return np.where([zeros == SKIP for _, zeros in tests], found.min(0), found).max(0)


def join_columns(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts], 1) for name in parts[0]}
