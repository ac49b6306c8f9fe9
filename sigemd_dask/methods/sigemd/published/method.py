"""The method "sigemd-2018", step by step."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from sigemd_dask.design import Design
from sigemd_dask.io.dataset import GeneBlock, Survey
from sigemd_dask.kernels.runtime.lanes import BUNDLE
from sigemd_dask.kernels.sigemd.emd import levels_as_bins, measure_distances
from sigemd_dask.kernels.sigemd.histogram import Histograms
from sigemd_dask.methods.common.base import Columns, Job
from sigemd_dask.methods.common.columns import detection
from sigemd_dask.methods.sigemd.cells.graph import CellMethod
from sigemd_dask.methods.sigemd.cells.imputation.settings import ZEROS_MATTER, Imputation
from sigemd_dask.methods.sigemd.cells.permutations import Draw, Request
from sigemd_dask.methods.sigemd.cells.setup import Setup, make_setup
from sigemd_dask.methods.sigemd.depth.measuring import Depth
from sigemd_dask.methods.sigemd.levels import BinLevels
from sigemd_dask.methods.sigemd.published.zero_model import make_zero_model
from sigemd_dask.methods.sigemd.stages import DROPPED, IMPUTED, KEPT
from sigemd_dask.methods.sigemd.tallies import Tallied, is_constant
from sigemd_dask.methods.sigemd.wording import describe_published

PUBLISHED_PERMUTATIONS = 100


@dataclass(frozen=True)
class SigEMD2018(CellMethod):
    bin_size: float = 0.2
    permutations: int | None = PUBLISHED_PERMUTATIONS
    impute: Imputation | bool = False

    published = True
    has_errors = False
    describe = staticmethod(describe_published)

    def __post_init__(self) -> None:
        if self.permutations is None:
            object.__setattr__(self, "permutations", PUBLISHED_PERMUTATIONS)
        super().__post_init__()

    def setup(self, job: Job) -> Delayed:
        return job.engine.call("setup", self._setup, job.shared_design, job.shared_survey, job.dataset.scale, job.seed)

    def _setup(self, design: Design, survey: Survey, scale: str, seed: int) -> Setup:
        levels = BinLevels.normalized_to(1e6, scale, survey.total, survey, self.bin_size)
        setup = make_setup(design, Depth.unmatched(levels, survey.total, design.used), None, self.bin_size, seed)
        findings = replace(setup.findings, details={}, by_comparison={})
        return replace(setup, findings=findings, zero_model=make_zero_model(design, survey.detected))

    def test_genes(self, genes: Tallied, setup: Setup, draw: Draw | None) -> Columns:
        assert draw is not None and self.permutations is not None
        design, sums = setup.design, genes.tally.sums
        in_group, in_reference = of_sides = setup.side_sums(sums.detected)
        detected = in_group + in_reference
        constant = is_constant(design.n_used, sums.total.sum(0), sums.squares.sum(0))
        testable = ~constant & (detected > 0)
        histograms = setup.histograms(genes.tally)
        block = genes.own_block()

        # 1. The zero model decides whether a gene's zeros are kept, or imputed, or else dropped.
        zero_pvalue = setup.zero_model.pvalues(block, of_sides, design)
        zeros = np.where(zero_pvalue < ZEROS_MATTER, KEPT, DROPPED).astype(np.int8)
        if setup.imputer is not None:
            zeros[(zeros == KEPT) & (detected > 0) & (detected < np.add(*design.side_sizes)[:, None])] = IMPUTED

        # 2. Each choice has its own histograms. A side that dropping would leave empty is given one zero.
        one_sided = (zeros == DROPPED) & (np.minimum(in_group, in_reference) == 0)
        padded, raised = _with_one_zero(histograms, one_sided, in_group == 0), _from_smallest_value(block, setup)
        requests = [
            Request(padded, levels_as_bins(padded, True), testable & ((zeros == KEPT) | one_sided)),
            Request(raised, levels_as_bins(raised, False), testable & (zeros == DROPPED) & ~one_sided),
        ]
        if setup.imputer is not None:
            imputed = setup.imputer.histograms(genes, zeros == IMPUTED, histograms)
            requests.append(Request(imputed, levels_as_bins(imputed, True), testable & (zeros == IMPUTED)))

        # 3. The p-value is the share of permutations that reach the distance, and may be 0.
        emd_tested, pvalues = np.zeros(testable.shape), np.ones(testable.shape)
        for request in requests:
            distance, _ = measure_distances(request.histograms, request.binning)
            emd_tested[request.wanted] = distance[request.wanted]
            pvalues[request.wanted] = draw(request)[request.wanted] / self.permutations

        emd, shift = measure_distances(histograms, levels_as_bins(histograms, True))
        summary = _means_and_detection(block, setup)
        summary["log2fc"][:, constant] = 0
        return {
            "emd": np.where(testable, emd, 0) * self.bin_size,
            "shift": np.where(testable, shift, 0) * self.bin_size,
            "emd_tested": emd_tested * self.bin_size,
            **summary,
            "zero_pvalue": zero_pvalue,
            "zeros": zeros,
            "pvalue": pvalues,
            "neg_log10_p": -np.log10(np.maximum(pvalues, 1 / (self.permutations + 1))),
        }


def _means_and_detection(block: GeneBlock, setup: Setup) -> Columns:
    design, factors, values = setup.design, setup.levels.factors, setup.levels.amounts(block)
    normalized = block._replace(values=values if factors is None else values * factors[block.cells])
    matrix, cells = normalized.as_matrix(len(design.used)), np.flatnonzero(design.used)
    adder = sp.csr_array(
        (np.ones(len(cells)), (design.population[cells], cells)), (design.n_populations, len(design.used))
    )
    detected = (adder @ matrix.sign()).toarray()
    return {"log2fc": _log2fc((adder @ matrix).toarray(), detected, design)} | detection(detected, design)


def _log2fc(sums: np.ndarray, detected: np.ndarray, design: Design) -> np.ndarray:
    """From sums of normalised linear expression and counts of nonzero cells, each populations by genes.

    log2fc = log2((m1 + e) / (m2 + e)) for the sides' means, with e = (m1 + m2) (1/400 + 1 / (4 cells detected)):
    free of the units, and below 8.7 for a gene that one side lacks.
    """
    sizes = [size[:, None] for size in design.side_sizes]
    found = design.side_sums(detected)
    # "Rest" is a difference of sums, which can leave a rounding error where it has no nonzero cell.
    group, reference = (
        np.where(cells > 0, total.clip(0), 0) / size
        for total, cells, size in zip(design.side_sums(sums), found, sizes, strict=True)
    )
    both = group + reference
    offset = np.where(both > 0, both * (1 / 400 + 1 / (4 * np.maximum(found[0] + found[1], 1))), 1)
    log2fc = np.log2((group + offset) / (reference + offset))
    log2fc[np.abs(log2fc) < 1e-9] = 0
    return log2fc


def _with_one_zero(histograms: Histograms, chosen: np.ndarray, for_group: np.ndarray) -> Histograms:
    """Replace the chosen tests' zeros by a single one. There is one stratum, so they are a histogram's first bar."""
    comparison, gene = np.nonzero(chosen)
    bars, place = histograms.bars.copy(), (histograms.starts[gene // BUNDLE * len(chosen) + comparison], gene % BUNDLE)
    bars["group"][place], bars["pooled"][place] = for_group[chosen], 1
    return histograms._replace(bars=bars)


def _from_smallest_value(block: GeneBlock, setup: Setup) -> Histograms:
    """The program starts its bins at the floor of the smallest value, which is 0 unless zeros are dropped."""
    levels = setup.levels
    assert isinstance(levels, BinLevels)
    linear = levels.amounts(block)
    values = levels.log2_values(block, linear)
    compared = np.append(np.where(setup.design.used[block.cells], values, np.inf), np.inf)
    origins = np.floor(np.minimum.reduceat(compared, block.indptr[:-1]))
    raised = levels.levels((values - np.repeat(origins, np.diff(block.indptr))).clip(0))
    spans = np.column_stack([block.indptr[:-1], block.indptr[1:]])
    return setup.histograms(setup.tally(spans, block.cells, raised, linear))
