"""What the test of cells works out before it reads any gene, and how it takes a block a few genes at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from sigemd_dask.design import FEWEST_CELLS, Design
from sigemd_dask.errors import examples
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.kernels.runtime.lanes import padded
from sigemd_dask.kernels.sigemd.histogram import GROUP, REFERENCE, Histograms, gather_histograms
from sigemd_dask.kernels.sigemd.tally import Tally
from sigemd_dask.methods.common.base import Columns, Findings
from sigemd_dask.methods.common.covariates import Covariates
from sigemd_dask.methods.common.wording import counted
from sigemd_dask.methods.sigemd.cells.adjustment import adjusted_subgroups
from sigemd_dask.methods.sigemd.cells.binning import Binnings, make_binnings
from sigemd_dask.methods.sigemd.cells.shape import ShapeTest
from sigemd_dask.methods.sigemd.cells.slots import make_slots
from sigemd_dask.methods.sigemd.cells.strata import Matching, align, cut_strata
from sigemd_dask.methods.sigemd.depth.effects import Exposure
from sigemd_dask.methods.sigemd.depth.measuring import Depth
from sigemd_dask.methods.sigemd.stages import with_normalization
from sigemd_dask.methods.sigemd.tallies import Tallied, Tallier, cell_records

# A bundle's histograms take up to 25 kB for each comparison.
COMPARISONS_AT_ONCE = 1024

MEANS_ALONE_NOTE = (
    "In {} the sides have almost no cells of like depth, and these values cannot be thinned. There the p-value rests "
    "on the means alone, and emd, shift, zero_pvalue and shape_pvalue tell nothing: see matched_group and "
    "matched_reference in result.comparisons. Test the counts if you have them."
)
NEEDS_MEANS = (
    "too few of its cells meet a cell of the other side at their depth, and these values cannot be thinned. "
    'Test the counts, or set zeros to "auto", which compares the means, since they do not depend on depth.'
)


@dataclass(frozen=True)
class Setup(Tallier):
    """What every block needs."""

    binnings: Binnings
    exposure: Exposure
    shape: ShapeTest
    thinned_by: np.ndarray  # for each comparison, log2 of how much deeper its thinned side was
    unlike_depths: np.ndarray  # for each comparison, whether its sides' depths differ in more than location
    unmatched_depth: np.ndarray  # for each comparison, the standard errors of depth that may show in a gene's test
    bin_size: float
    seed: int
    findings: Findings
    imputer: Any = None  # an Imputer, if zeros are imputed
    zero_model: Any = None  # the published program's fitted one

    def in_small_runs(self, block: GeneBlock, function: Callable[[Tallied, "Setup"], Columns]) -> Columns:
        """Apply a function to a few genes and comparisons at a time, so that their histograms stay small."""
        columns, shape = Columns(), (len(self.design.comparisons), padded(len(block.genes)))
        # Where each gene's results lie. The genes that only fill up a bundle have position -1, and share the last.
        places, run = np.empty(len(block.genes) + 1, np.intp), slice(0, 0)
        for genes in self.tallies(block):
            run = slice(run.stop, run.stop + len(genes.positions))
            places[genes.positions] = np.arange(run.start, run.stop)
            for first, setup in zip(count(0, COMPARISONS_AT_ONCE), self._few_comparisons):
                for name, values in function(genes, setup).items():
                    if name not in columns:
                        columns[name] = np.empty(shape, values.dtype)
                    columns[name][first : first + len(values), run] = values
            del genes  # The next tally can then have its memory.
        return {name: columns.pop(name).take(places[:-1], 1) for name in list(columns)}

    def side_sums(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums by subgroup into sides by comparisons, over all of a side's cells."""
        return np.stack(self._sides(sums))

    def compared_sums(self, sums: np.ndarray) -> np.ndarray:
        """The same, over both sides."""
        return np.add(*self._sides(sums))

    def histograms(self, tally: Tally) -> Histograms:
        # Thinned cells are rounded from a carry that depends on the seed and the gene's counts, not on its position.
        carries = np.zeros((len(self.strata.starts) - 1, tally.sums.total.shape[1]))
        if len(self.strata.thinnings):
            carries += self.compared_sums(tally.sums.total) * np.sqrt(2) + np.random.default_rng(self.seed).random()
        return gather_histograms(tally, self.strata, carries)

    def _sides(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.design.side_sums(self.exposure.subgroups.by_population(sums, self.design.n_populations))

    @cached_property
    def _few_comparisons(self) -> list["Setup"]:
        everything = range(len(self.design.comparisons))
        if self.imputer is not None:  # each run of comparisons would impute the genes again
            return [self]
        return [self._narrowed(everything[first:][:COMPARISONS_AT_ONCE]) for first in everything[::COMPARISONS_AT_ONCE]]

    def _narrowed(self, comparisons: range) -> "Setup":
        own = slice(comparisons.start, comparisons.stop)
        return replace(
            self,
            design=self.design.narrowed(own),
            strata=self.strata._replace(starts=self.strata.starts[own.start : own.stop + 1]),
            exposure=self.exposure.narrowed(comparisons),
            shape=self.shape.narrowed(comparisons),
            thinned_by=self.thinned_by[own],
            unlike_depths=self.unlike_depths[own],
            unmatched_depth=self.unmatched_depth[own],
            zero_model=None if self.zero_model is None else self.zero_model.narrowed(own),
        )


def make_setup(
    design: Design, depth: Depth, covariates: Covariates | None, bin_size: float, seed: int, tests_means: bool = False
) -> Setup:
    """`tests_means` says whether the test has the part that needs no strata."""
    subgroups = adjusted_subgroups(design, covariates, depth.subgroups)
    log_depth = np.zeros(len(design.used)) if depth.log_depth is None else depth.log_depth + np.log2(depth.median)
    alignment = align(subgroups, log_depth, depth.can_thin, depth.composition)
    grid = make_slots(subgroups, log_depth, alignment.offset)
    profiles = grid.profiles
    unlike_depths = profiles.differ_in_more_than_location() & depth.can_thin
    matching = cut_strata(subgroups, alignment, grid, depth.levels)
    stratum_depths = matching.log_depths - profiles.medians()[matching.comparison]
    unmatched_depth = alignment.deviate * depth.is_rough
    # The test of means needs only cells of both sides in one batch.
    averaged = subgroups.over_sides(subgroups.sizes).astype(np.int64) * (unmatched_depth > 0)
    findings = _findings(matching, depth, covariates, unlike_depths, averaged, tests_means)
    return Setup(
        design=design,
        levels=depth.levels,
        cells=cell_records(grid.slot_of_cell, subgroups.of_cell, depth.exposures),
        slots=grid.slots,
        strata=matching.strata,
        binnings=make_binnings(
            depth.levels, int(matching.strata.scalings.max()) + 1, stratum_depths, matching.comparison, bin_size
        ),
        exposure=Exposure.of(subgroups, depth, profiles if depth.can_thin else None),
        shape=ShapeTest.of(grid.uses, profiles, alignment, depth.levels, unlike_depths),
        thinned_by=np.abs(np.log2(matching.kept[:, GROUP] / matching.kept[:, REFERENCE])),
        unlike_depths=unlike_depths,
        unmatched_depth=unmatched_depth,
        bin_size=bin_size,
        seed=seed,
        findings=with_normalization(findings, depth.levels),
    )


def _findings(
    matching: Matching,
    depth: Depth,
    covariates: Covariates | None,
    unlike_depths: np.ndarray,
    averaged: np.ndarray,
    tests_means: bool,
) -> Findings:
    """`averaged` is sides by comparisons: the cells that a test of means would use."""
    unmatched, has_means = matching.matched.min(1) < FEWEST_CELLS, averaged.min(0) >= FEWEST_CELLS
    of_means = {"averaged_group": averaged[GROUP], "averaged_reference": averaged[REFERENCE]}
    skipped = dict.fromkeys(np.flatnonzero(unmatched & ~has_means).tolist(), _why_unmatched(depth, covariates))
    notes, by_means = depth.notes, np.flatnonzero(unmatched & has_means).tolist()
    if not tests_means:
        skipped |= dict.fromkeys(by_means, NEEDS_MEANS)
    elif by_means:
        notes += (MEANS_ALONE_NOTE.format(counted(len(by_means), "comparison")),)
    return Findings(
        notes=notes,
        skipped=skipped,
        details=depth.details,
        by_comparison={
            "matched_group": matching.matched[:, GROUP],
            "matched_reference": matching.matched[:, REFERENCE],
            **(of_means if tests_means and depth.is_rough else {}),
            "thinned_to_group": matching.kept[:, GROUP],
            "thinned_to_reference": matching.kept[:, REFERENCE],
            "unlike_depths": unlike_depths,
        },
    )


def _why_unmatched(depth: Depth, covariates: Covariates | None) -> str:
    reason = "too few of its cells meet a cell of the other side"
    if covariates is not None:
        return (
            f"{reason} with like values of {examples(covariates.columns)}, "
            "so the groups are wholly confounded with that. Leave it out of the model."
        )
    if depth.log_depth is None:
        return f"{reason} in their batch."
    remedy = "Test the counts, or give the batch's column as within." if depth.is_rough else "It needs more cells."
    return f"{reason} at their depth and in their batch, so a change cannot be told from depth. {remedy}"
