"""What comes before the pass over all genes: each comparison's units and models, and a short pass that learns."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from dask.delayed import Delayed
from threadpoolctl import threadpool_limits

from sigemd_dask.design import Design, refuse_if_nothing_is_left
from sigemd_dask.engine.passes import cut_into_blocks
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.methods.common.base import Columns, Job
from sigemd_dask.methods.common.covariates import Covariates, Terms
from sigemd_dask.methods.common.sample_use import SampleUse, Untestable
from sigemd_dask.methods.sigemd.depth.composition import yardstick_genes
from sigemd_dask.methods.sigemd.depth.measuring import Depth, DepthSource
from sigemd_dask.methods.sigemd.samples.composition import FEWEST_GENES
from sigemd_dask.methods.sigemd.samples.distance import common_depth
from sigemd_dask.methods.sigemd.samples.fitting.models import Regressors, make_models, models_of_distribution
from sigemd_dask.methods.sigemd.samples.steps import Learnt, SampleComparison
from sigemd_dask.methods.sigemd.samples.sums import Libraries, Reader, UnitSums, sum_units
from sigemd_dask.methods.sigemd.samples.units import Sampling, find_units

# The short pass reads this many genes, spread over the best detected ones, whatever `genes` selects. So a gene's
# p-value does not depend on that option. Many samples need less help from other genes.
SHORT_PASS_GENES, BEST_DETECTED = 1500, 8000
MANY_SAMPLES, SHORT_PASS_GENES_FOR_MANY = 200, 500
# One short pass serves as many comparisons as have this many units times genes. Their sums take 160 MB, as a block may.
SUMS_IN_SHORT_PASS = 5_000_000
# Its comparisons are learnt in up to so many tasks, since all else waits for them.
LEARNING_TASKS = 4

Learner = Callable[[UnitSums, SampleComparison, float], Learnt]


@dataclass(frozen=True)
class SampleSetup:
    """The dictionaries are by the number of a comparison."""

    design: Design
    reader: Reader
    studies: dict[int, SampleComparison]
    uses: dict[int, SampleUse]
    skipped: dict[int, str]
    can_thin: bool
    bin_size: float

    def stacked(self, tested: dict[int, Columns]) -> Columns:
        """Comparisons by genes, from the columns of each comparison that was tested."""
        # A skipped comparison's rows are never shown, so any other can fill them.
        rows = [tested.get(number) or next(iter(tested.values())) for number in range(len(self.design.comparisons))]
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        if not any(len(study.pairs[0]) for study in self.studies.values()):
            del columns["pairs_up"], columns["pairs_down"]
        if self.design.term is None:
            del columns["log2fc_span"]
        return columns


def set_up_and_learn(
    job: Job, depth: Delayed, covariates: Delayed | None, bin_size: float, learn: Learner
) -> tuple[Delayed, Delayed]:
    """The tasks that give the SampleSetup, and what `learn` makes of the short pass for each comparison."""
    engine, design = job.engine, job.design
    sampling = find_units(design)
    _refuse_if_all_are_skipped(design, sampling.skipped)
    shared = engine.share("sampling", sampling)
    setup = engine.call("setup", _set_up, job.shared_design, shared, depth, covariates, bin_size, job.dataset.n_genes)

    many = len(np.unique(np.asarray(design.replicates)[design.used])) > MANY_SAMPLES
    most = SHORT_PASS_GENES_FOR_MANY if many else SHORT_PASS_GENES
    genes = yardstick_genes(job.dataset, most, BEST_DETECTED)
    # Learning asks only the most precise genes, and sparse ones tie. Their names decide, and not the input's order.
    by_name = np.argsort(job.dataset.var.index[genes].astype(str).to_numpy(object), kind="stable")
    share = min(most / min(job.dataset.n_genes, BEST_DETECTED), 1)
    sizes = np.array([len(units.cells) * len(genes) for units in sampling.units.values()])
    learnt: list[Delayed] = []
    for part, numbers in enumerate(cut_into_blocks(np.array(list(sampling.units)), sizes, SUMS_IN_SHORT_PASS)):
        sums = engine.map_genes(f"short-pass{part}", _sum_block, setup, numbers.tolist(), genes=genes)
        for own in np.array_split(numbers, min(len(numbers), LEARNING_TASKS)):
            task = engine.call("learn", _learn, sums, by_name, own.tolist(), setup, learn, share, part=len(learnt))
            learnt.append(task)
    return setup, engine.call("learnt", _merged, learnt)


def _refuse_if_all_are_skipped(design: Design, skipped: dict[int, str]) -> None:
    if len(skipped) == len(design.comparisons):
        refuse_if_nothing_is_left([], [(row, skipped[row.comparison]) for row in design.rows])


@threadpool_limits.wrap(1)  # threads only slow down matrices this small
def _set_up(
    design: Design, sampling: Sampling, depth: Depth, covariates: Covariates | None, bin_size: float, n_genes: int
) -> SampleSetup:
    pieces, term = sampling.pieces, design.term
    reader = Reader.of(pieces, depth.levels, bin_size)
    cells, depths, squared_depths = (pieces.add_up(reader.cells["factor"] ** -power) for power in (0, 1, 2))
    columns, covariate_sums = _sum_covariates(covariates, design, sampling)
    rough_depths = pieces.add_up(np.asarray(depth.log_depth))[:, None] if depth.is_rough else np.empty((len(cells), 0))
    # A true total is trusted, as in the test of cells.
    from_genes = depth.is_panel or depth.source in (DepthSource.TOTAL, DepthSource.DETECTED_GENES)
    learn_sizes, learn_shapes = from_genes and n_genes >= FEWEST_GENES, from_genes or depth.log_depth is not None

    studies, skipped = {}, dict(sampling.skipped)
    for number, units in sampling.units.items():
        means = Terms((units.sums @ covariate_sums).T / units.cells, columns)
        if term is None:
            regressors = Regressors.of_two_groups(units, units.by_batch(cells), means)
        else:
            regressors = Regressors.of_term(units, units.by_batch(cells), means, term, number)
        try:
            models = make_models(units, regressors)
        except Untestable as reason:
            skipped[number] = str(reason)
            continue
        libraries = Libraries.of(
            units, None if term is None else term.points, depths, squared_depths, reader.are_counts
        )
        studies[number] = SampleComparison(
            libraries,
            models,
            models_of_distribution(units, regressors, models, (units.sums @ rough_depths).T / units.cells),
            units.pairs(),
            learn_sizes,
            learn_shapes,
        )
    _refuse_if_all_are_skipped(design, skipped)
    return SampleSetup(design, reader, studies, sampling.uses, skipped, depth.can_thin, bin_size)


def _sum_covariates(
    covariates: Covariates | None, design: Design, sampling: Sampling
) -> tuple[tuple[str, ...], np.ndarray]:
    """The name behind each column of the design matrix, and the latter's sums as pieces by columns."""
    cells, term = np.flatnonzero(design.used), design.term
    further = (covariates or Covariates({})).terms(cells)
    names = (() if term is None else term.column_terms) + further.columns
    of_formula = () if term is None else (column[term.row_of_cell] for column in term.matrix.T)
    sums, values = np.empty((sum(sampling.pieces.pools.shape), len(names))), np.zeros(len(design.used))
    for column, of_cells in enumerate(chain(of_formula, further.values)):
        values[cells] = of_cells
        sums[:, column] = sampling.pieces.add_up(values)
    return names, sums


def _sum_block(block: GeneBlock, setup: SampleSetup, numbers: list[int]) -> dict[int, list[UnitSums]]:
    found: dict[int, list[UnitSums]] = {number: [] for number in numbers if number in setup.studies}
    all_libraries = {number: setup.studies[number].libraries for number in found}
    # The size factors are not known yet. That affects only the prior of the detection score, and little.
    kept = {
        number: common_depth(own, np.ones(len(own.cells)), setup.can_thin).kept for number, own in all_libraries.items()
    }
    for pieces in setup.reader.read(block):
        for number, libraries in all_libraries.items():
            histograms = libraries.sums @ pieces.histograms
            found[number].append(sum_units(pieces, histograms, libraries, setup.reader.amounts, kept[number]))
    return found


def _learn(
    blocks: list[dict[int, list[UnitSums]]],
    order: np.ndarray,
    numbers: list[int],
    setup: SampleSetup,
    learn: Learner,
    share_of_genes: float,
) -> dict[int, Learnt]:
    learnt = {}
    for number in filter(setup.studies.__contains__, numbers):
        runs = [sums for block in blocks for sums in block[number]]
        sums = UnitSums(*(np.concatenate(parts)[order] for parts in zip(*runs, strict=True)))
        learnt[number] = learn(sums, setup.studies[number], share_of_genes)
    return learnt


def _merged(parts: list[dict[int, Learnt]]) -> dict[int, Learnt]:
    return {number: own for part in parts for number, own in part.items()}
