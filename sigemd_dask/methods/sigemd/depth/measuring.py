"""How deeply each cell was sequenced, in a measure that biology distorts as little as possible.

Two short passes over a few hundred genes come before the tests. The first finds the counts large enough to
distort a total, and whether a total means depth at all. The second finds each comparison's composition.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.design import Design
from sigemd_dask.ingestion.whole_counts import COMMON_UNIT_SPREAD, are_scattered
from sigemd_dask.io.dataset import GeneBlock, Survey
from sigemd_dask.io.values.scale_choice import spread
from sigemd_dask.kernels.common.survey import DOMINANT_MARGIN_COUNTS, DOMINANT_SHARE
from sigemd_dask.kernels.sigemd.depth_sums import entries_over
from sigemd_dask.methods.common.base import Job
from sigemd_dask.methods.common.tuning import FEW_GENES, MANY_GENES
from sigemd_dask.methods.sigemd.depth.composition import common_shifts, side_means, yardstick_genes
from sigemd_dask.methods.sigemd.depth.panels import detect_panel
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups
from sigemd_dask.methods.sigemd.levels import BinLevels, CellCounts, CountLevels, Levels

PANEL_NOTE = (
    "The row sums of these genes follow cell identity more than sequencing depth, as in a panel or a matrix cut to "
    "variable genes, so cells were not normalised or matched by them. "
    "A change that most genes share cannot then be told from depth, and is not called. "
    "If obs holds each cell's true total, name that column with depth."
)


class DepthSource(StrEnum):
    """Where the cells' depths come from. Results keep the value in `details["depth"]`."""

    TOTAL = "total"
    COLUMN = "column"
    NORMALIZATION = "normalization"  # the totals by which a panel's values were normalised before it was cut
    DETECTED_GENES = "detected genes"
    UNKNOWN = "unknown"  # the row sums follow cell identity, or the genes are few and their values were never counts
    UNMATCHED = "unmatched"  # not wanted


@dataclass(frozen=True)
class Depth:
    source: DepthSource
    levels: Levels
    exposures: np.ndarray  # what each cell's values are in proportion to: its depth, or 1 if they are normalised
    log_depth: np.ndarray | None = None  # log2 of each cell's depth over the median; None matches nothing
    median: float = 1.0
    log_units: np.ndarray | None = None  # in matched values without counts: log2 of a guess at one count in each cell
    left_out: tuple[str, ...] = ()  # the genes that some total lacks, in part or whole
    composition: np.ndarray | None = None  # for each comparison, log2 of how much deeper its group is than it seems
    scattered: bool = False  # as in CellCounts
    subgroups: Subgroups | None = None  # the design's, if the composition was measured in them

    @classmethod
    def unmatched(cls, levels: BinLevels, totals: np.ndarray, used: np.ndarray) -> "Depth":
        return cls(
            DepthSource.UNMATCHED, levels, np.where(used, totals, 1) if levels.scale == "counts" else np.ones(len(used))
        )

    def matched_by(self, source: DepthSource, depths: np.ndarray, used: np.ndarray) -> "Depth":
        return self.matched_at(source, depths, used, _median(depths[used]))

    def matched_at(self, source: DepthSource, depths: np.ndarray, used: np.ndarray, median: float) -> "Depth":
        relative = np.divide(depths, median, dtype=np.float64)
        relative[~used] = 1
        return replace(self, source=source, log_depth=np.log2(relative, out=relative), median=median)

    def __sizeof__(self) -> int:
        """Tells a scheduler to run the next task where these arrays lie, and not to move them."""
        arrays = self.exposures, self.log_depth, self.log_units, self.levels.factors
        return sum(array.nbytes for array in arrays if array is not None)

    @property
    def can_thin(self) -> bool:
        return isinstance(self.levels, CountLevels)

    @property
    def is_rough(self) -> bool:
        """Whether the cells' depths are known, but a difference between the sides can be taken out only roughly."""
        return self.log_depth is not None and (self.scattered or not self.can_thin)

    @property
    def is_panel(self) -> bool:
        """Counts whose cells' depths are unknown. Only what most genes share tells how deep a side or a sample is."""
        return self.can_thin and self.source is DepthSource.UNKNOWN

    @property
    def details(self) -> dict[str, Any]:
        left_out = {"left_out_of_depth": list(self.left_out)} if self.source is DepthSource.TOTAL else {}
        flags = {"panel": self.is_panel, "rough_depth": self.is_rough}
        return {"depth": self.source.value, **left_out, **{name: True for name, holds in flags.items() if holds}}

    @property
    def notes(self) -> tuple[str, ...]:
        return (PANEL_NOTE,) if self.is_panel else ()


def measure_depth(job: Job, match_depth: bool, bin_size: float) -> Delayed:
    """The task that gives the Depth."""
    engine, dataset = job.engine, job.dataset
    survey, true_depth = job.shared_survey, engine.share("true-depth", job.true_depth)
    if not (match_depth and dataset.scale == "counts"):
        arguments = job.shared_design, survey, dataset.scale, true_depth, match_depth, bin_size
        depth = engine.call("depth", _depth_of_values, *arguments)
        if not match_depth or job.true_depth is not None or dataset.n_genes < FEW_GENES:
            return depth
        # Without counts, only the number of genes shows that they are no panel.
        return _composed(job, depth, yardstick_genes(dataset), dataset.n_genes <= MANY_GENES)

    counts = engine.call("cell-counts", _cell_counts, job.shared_design, survey, are_scattered(dataset))
    if job.true_depth is not None:
        return engine.call("depth", _given_depth, counts, survey, true_depth, DepthSource.COLUMN)

    suspects = np.flatnonzero(dataset.survey.dominated)
    dominant = engine.map_genes("dominant-genes", _dominant_counts, counts, dataset.n_genes, genes=suspects)
    names = dataset.var.index[suspects].astype(str).to_numpy(object)
    counts = engine.call("remaining-counts", _without_dominant, counts, dominant, suspects, names)
    yardsticks = yardstick_genes(dataset)
    panel = detect_panel(job, counts, yardsticks)
    return _composed(job, engine.call("depth", _depth_of_counts, counts, survey, panel), yardsticks, panel)


def _composed(job: Job, depth: Delayed, yardsticks: np.ndarray, panel: Delayed | bool) -> Delayed:
    if job.design.replicates is not None:  # the test between samples measures each sample's composition itself
        return depth
    engine = job.engine
    levels = engine.call("levels", getattr, depth, "levels")
    subgroups = engine.call("subgroups", Subgroups.of, job.shared_design)
    means = engine.map_genes("yardsticks", side_means, levels, subgroups, genes=yardsticks)
    return engine.call("composition", _with_composition, depth, subgroups, means, panel)


def _cell_counts(design: Design, survey: Survey, scattered: bool) -> CellCounts:
    return CellCounts(survey.total, design.used, scattered)


def _dominant_counts(block: GeneBlock, counts: CellCounts, n_genes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The genes that take a large share of some compared cell, then such cells, and what to take off their totals.

    What a count exceeds the limit by is taken off twice, so a count of twice the limit adds nothing to the depth.
    The rule looks at one cell at a time, and so other cells in the file do not change a cell's depth.
    """
    values = block.values
    # Among few genes a large share is ordinary.
    limits = max(DOMINANT_SHARE, 10 / n_genes) * counts.totals + DOMINANT_MARGIN_COUNTS
    limits[~counts.used] = np.inf
    entries = np.flatnonzero(entries_over(block.cells, values, limits))
    cells, values = block.cells[entries], values[entries].astype(np.float64)
    genes = block.genes[np.unique(np.searchsorted(block.indptr, entries, "right") - 1)]
    return genes, cells, np.minimum(np.rint(2 * (values - limits[cells])), values)


def _without_dominant(
    counts: CellCounts, dominant: list[tuple[np.ndarray, ...]], suspects: np.ndarray, names: np.ndarray
) -> CellCounts:
    if not dominant:
        return replace(counts, totals=counts.totals.clip(1))
    genes, cells, amounts = map(np.concatenate, zip(*dominant, strict=True))
    totals = counts.totals - np.bincount(cells, amounts, len(counts.totals))
    left_out = sorted(names[np.searchsorted(suspects, genes)])
    return replace(counts, totals=np.maximum(totals, 1, out=totals), left_out=tuple(left_out))


def _depth_of_counts(counts: CellCounts, survey: Survey, panel: bool) -> Depth:
    if not panel:
        return replace(_given_depth(counts, survey, counts.totals, DepthSource.TOTAL), left_out=counts.left_out)
    units = survey.unit[counts.used]
    if spread(units) > COMMON_UNIT_SPREAD and _varies(survey.total[counts.used] * units):
        # The genes were chosen after normalising, so the value of one count still tells the true total.
        return _given_depth(counts, survey, 1 / survey.unit, DepthSource.NORMALIZATION)
    as_they_are = _given_depth(counts, survey, np.ones(len(counts.used)), DepthSource.UNKNOWN)
    return replace(as_they_are, log_depth=None)


def _given_depth(counts: CellCounts, survey: Survey, totals: np.ndarray, source: DepthSource) -> Depth:
    used = counts.used
    totals, median = totals if used.all() else np.where(used, totals, 1), _median(totals[used])
    levels = CountLevels(median / totals, float(survey.largest.max(where=used, initial=0)))
    return Depth(source, levels, totals, scattered=counts.scattered).matched_at(source, totals, used, median)


def _median(values: np.ndarray) -> float:
    """Reorders the values. NumPy's own selects three ranks, which takes several times as long as one."""
    middle = len(values) // 2
    values.partition(middle)
    return (float(values[middle]) + float(values[: len(values) - middle].max())) / 2


def _with_composition(depth: Depth, subgroups: Subgroups, means: list[np.ndarray], panel: bool) -> Depth:
    # A true total is trusted, since the genes at hand cannot tell whether they all rose or the others fell.
    if depth.source is DepthSource.NORMALIZATION:
        return depth
    levels = depth.levels.finely_divided() if isinstance(depth.levels, BinLevels) else depth.levels
    composition = common_shifts(means, subgroups, panel)
    return replace(depth, levels=levels, composition=composition, subgroups=subgroups)


def _depth_of_values(
    design: Design, survey: Survey, scale: str, true_depth: np.ndarray | None, match_depth: bool, bin_size: float
) -> Depth:
    """For values that are tested as they are: those that were never counts, and any without matching."""
    totals = survey.total if true_depth is None else np.where(design.used, true_depth, 0)
    levels = BinLevels.normalized_to(float(np.median(totals[design.used])), scale, totals, survey, bin_size)
    depth = Depth.unmatched(levels, totals, design.used)
    if not match_depth:
        return depth if true_depth is None else replace(depth, source=DepthSource.COLUMN)
    depth = replace(depth, log_units=np.log2(np.where(design.used & (survey.unit > 0), survey.unit, 1)))
    if true_depth is not None:
        return depth.matched_by(DepthSource.COLUMN, true_depth, design.used)
    if len(survey.entries) >= FEW_GENES:
        return depth.matched_by(DepthSource.DETECTED_GENES, survey.detected, design.used)
    return replace(depth, source=DepthSource.UNKNOWN)


def _varies(values: np.ndarray) -> bool:
    return bool(values.std() > 0.01 * values.mean())
