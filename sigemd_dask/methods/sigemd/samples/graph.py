"""The test between samples as tasks: a short pass that learns how the samples differ, then one over all genes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.engine.running import compile_ahead_if_here
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.kernels.runtime.ahead import KernelList
from sigemd_dask.kernels.samples.sums import PieceSums
from sigemd_dask.methods.common.base import Columns, Findings, Graph, Job, Method, join_columns
from sigemd_dask.methods.common.sample_use import sample_counts
from sigemd_dask.methods.sigemd.depth.measuring import Depth
from sigemd_dask.methods.sigemd.samples import distance
from sigemd_dask.methods.sigemd.samples.constants import LEAST_COUNT_IN_INTERACTION
from sigemd_dask.methods.sigemd.samples.joining import joined_sums, map_blocks
from sigemd_dask.methods.sigemd.samples.setup import SampleSetup, set_up_and_learn
from sigemd_dask.methods.sigemd.samples.steps import Learnt, estimate_mean, learn, learn_mean, test_samples
from sigemd_dask.methods.sigemd.samples.sums import sum_units
from sigemd_dask.methods.sigemd.stages import KEPT, column_stage, expression_stage, with_normalization

STAGES = {
    "zero_model": ["zero_pvalue", "zeros"],
    "emd": ["emd", "shift", "emd_tested"],
    "pvalues": ["pvalue", "neg_log10_p"],
}


@dataclass(frozen=True)
class Prepared:
    """What the pass over all genes needs for one comparison, besides its SampleComparison."""

    learnt: Learnt
    kept: np.ndarray  # the share of each unit's counts that leaves all at one depth
    contrasts: list[distance.Contrast]


@dataclass(frozen=True)
class MeanEstimator:
    """Gives this test's fold changes to a method that has a test of its own."""

    setup: SampleSetup
    learnt: dict[int, Learnt]

    @property
    def skipped(self) -> dict[int, str]:
        return self.setup.skipped

    def columns(self, block: GeneBlock) -> Columns:
        return join_columns([self._of_genes(pieces) for pieces in self.setup.reader.read(block)], 1)

    def _of_genes(self, pieces: PieceSums) -> Columns:
        setup, estimates = self.setup, {}
        for number, study in setup.studies.items():
            histograms, kept = study.libraries.sums @ pieces.histograms, np.ones(len(study.libraries.cells))
            sums = sum_units(pieces, histograms, study.libraries, setup.reader.amounts, kept)
            estimates[number] = estimate_mean(sums, study, self.learnt[number])
        return setup.stacked(estimates)


def mean_estimator(job: Job, depth: Delayed, covariates: Delayed | None, bin_size: float) -> Delayed:
    """The task that gives a MeanEstimator."""
    return job.engine.call("estimator", MeanEstimator, *set_up_and_learn(job, depth, covariates, bin_size, learn_mean))


def sample_graph(method: Method, job: Job, depth: Delayed, covariates: Delayed | None, bin_size: float) -> Graph:
    compile_ahead_if_here(KernelList.SAMPLES)
    engine = job.engine
    setup, learnt = set_up_and_learn(job, depth, covariates, bin_size, learn)
    prepared = engine.call("prepare", _prepare, learnt, setup)
    blocks = map_blocks(engine, len(job.design.comparisons), "test", _test_blocks, setup, prepared)

    stages = {name: partial(column_stage, job, method, name, blocks, columns) for name, columns in STAGES.items()}
    findings = engine.call("findings", _findings, setup, prepared, depth)
    return Graph(blocks, findings, {"expression": partial(expression_stage, job), **stages})


def _prepare(learnt: dict[int, Learnt], setup: SampleSetup) -> dict[int, Prepared]:
    depths = {
        number: distance.common_depth(setup.studies[number].libraries, own.size_factors, setup.can_thin)
        for number, own in learnt.items()
    }
    steps = np.setdiff1d(np.concatenate([depth.steps for depth in depths.values()]), [0])
    levels, prepared = setup.reader.levels, {}
    chances = levels.thinnings(2.0 ** (-steps * distance.THINNING_STEP))
    for number, depth in depths.items():
        models, cells = setup.studies[number].models, setup.studies[number].libraries.cells
        bins = levels.bins(np.array([depth.log_depth]), setup.bin_size)[0]
        weights = distance.contrast_weights(models, cells) / cells
        contrasts = [distance.make_contrast(own, depth.steps, steps, chances, bins) for own in weights]
        prepared[number] = Prepared(learnt[number], depth.kept, contrasts)
    return prepared


def _test_blocks(blocks: Iterable[GeneBlock], setup: SampleSetup, prepared: dict[int, Prepared]) -> Columns:
    runs = joined_sums(chain.from_iterable(map(setup.reader.read, blocks)))
    return join_columns([_test_genes(pieces, setup, prepared) for pieces in runs], 1)


def _test_genes(pieces: PieceSums, setup: SampleSetup, prepared: dict[int, Prepared]) -> Columns:
    columns = setup.stacked(dict(_test_comparisons(pieces, setup, prepared)))
    zeros = np.full(columns["emd"].shape, KEPT, np.int8)
    return columns | {"zeros": zeros}


def _test_comparisons(
    pieces: PieceSums, setup: SampleSetup, prepared: dict[int, Prepared]
) -> Iterator[tuple[int, Columns]]:
    for number, study in setup.studies.items():
        own, histograms = prepared[number], study.libraries.sums @ pieces.histograms
        sums = sum_units(pieces, histograms, study.libraries, setup.reader.amounts, own.kept)
        emd, shift = distance.distance_and_shift(histograms, pieces.starts, own.contrasts)
        emd, shift = (bins * setup.bin_size * sums.varies for bins in (emd, shift))
        yield number, {"emd": emd, "shift": shift + 0.0, "emd_tested": emd} | test_samples(sums, study, own.learnt)


def _findings(setup: SampleSetup, prepared: dict[int, Prepared], depth: Depth) -> Findings:
    design, counts = setup.design, [sample_counts(use) for use in setup.uses.values()]
    facts = {} if design.sample is None else {name: np.array([own[name] for own in counts]) for name in counts[0]}
    cells, kept = np.zeros((2, len(counts)), np.int64), np.ones((2, len(counts)))
    for number, study in setup.studies.items():
        own = study.libraries
        cells[:, number] = own.of_both(own.cells)
        kept[:, number] = own.of_both(own.cells * prepared[number].kept) / cells[:, number]
    facts |= {"matched_group": cells[0], "matched_reference": cells[1]}
    facts |= {"thinned_to_group": kept[0], "thinned_to_reference": kept[1]}
    sized = any(study.learn_sizes for study in setup.studies.values())
    details = depth.details | {"size_factors": sized}
    if design.term is not None:
        details |= design.term.details | {"least_count_in_interaction": LEAST_COUNT_IN_INTERACTION}
    findings = Findings(depth.notes, setup.skipped, details, facts, samples=setup.uses)
    return with_normalization(findings, depth.levels)
