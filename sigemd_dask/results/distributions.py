"""Genes' histograms for display: normalised, by group and sample, with zeros apart and nothing thinned or imputed.

A class is the cells of one group, level of `within` and sample. Nothing is counted until a gene is asked for.
"""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from sigemd_dask.cpus import thread_count
from sigemd_dask.design import Design
from sigemd_dask.engine.passes import cut_into_blocks
from sigemd_dask.errors import InputError, examples
from sigemd_dask.ingestion.whole_counts import nearest_counts
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.kernels.common.scales import to_linear
from sigemd_dask.methods.common.base import Job, Normalization
from sigemd_dask.methods.sigemd.levels import bin_of
from sigemd_dask.results.origin import Origin

DEFAULT_BIN_SIZE = 0.2
ZERO_BIN = -1
# `total` is the sum of the bin's values before they were normalised.
COUNT_COLUMNS = {"gene": np.int32, "class": np.int32, "bin": np.int32, "cells": np.int32, "total": np.float32}
BLOCK_ENTRIES = 2_000_000
# In log2 units: the range that values may span, and the part of it that one class usually occupies.
WIDEST_RANGE, USUAL_RANGE = 20, 4
# What is kept with a result unless the user says otherwise: top genes, until reading or holding them costs this much.
KEPT_ENTRIES, KEPT_BINS, FEWEST_KEPT = 50_000_000, 3_000_000, 200


class Cells(NamedTuple):
    classes: pd.DataFrame  # group, perhaps within and sample, and the number of cells
    cell_class: np.ndarray  # -1 for a cell that is left out
    normalization: Normalization

    def depths(self) -> np.ndarray:
        """Of each class: the sum of its cells' depths, as multiples of the depth to which they are normalised."""
        factors, used = self.normalization.factors, self.cell_class >= 0
        depths = np.ones(len(used)) if factors is None else 1 / np.where(factors > 0, factors, np.inf)
        return np.bincount(self.cell_class[used], depths[used], len(self.classes))


def no_counts() -> pd.DataFrame:
    return pd.DataFrame(columns=list(COUNT_COLUMNS)).astype(COUNT_COLUMNS)


@dataclass(repr=False, eq=False)
class Distributions:
    """A gene's number is its row of `genes`."""

    genes: pd.DataFrame  # gene, perhaps symbol, its position in the input and its nonzero entries there
    scale: str
    bin_size: float
    origin: Origin
    load_cells: Callable[[], Cells]
    load_counts: Callable[[], pd.DataFrame] = no_counts
    held: set[int] = field(default_factory=set)  # the genes that have been counted

    @classmethod
    def of_job(
        cls, job: Job, genes: pd.DataFrame, normalization: Normalization | None, bin_size: float | None, origin: Origin
    ) -> "Distributions":
        """Holds a few numbers for each cell, and not the dataset, whose temporary store must be free to go."""
        dataset, positions = job.dataset, job.dataset.selected_genes
        totals = None
        if normalization is None and dataset.scale == "counts":
            totals = dataset.survey.total if job.true_depth is None else job.true_depth
        units = None if dataset.given is None else dataset.survey.unit
        cells = partial(_cells_of, job.design, normalization, units, totals)
        genes = genes.assign(position=positions, entries=dataset.survey.entries[positions])
        return cls(genes, dataset.as_given.scale, bin_size or DEFAULT_BIN_SIZE, origin, cells)

    @cached_property
    def cells(self) -> Cells:
        return self.load_cells()

    @cached_property
    def _counts(self) -> pd.DataFrame:
        return self.load_counts()

    def counts(self, numbers: Iterable[int]) -> pd.DataFrame:
        """The occupied bins of some genes' nonzero values, in order of gene, class and bin."""
        wanted = set(numbers)
        if missing := wanted - self.held:
            counts = pd.concat([self._counts, *self._read(np.array(sorted(missing)))])
            self._counts = counts.sort_values("gene", kind="stable", ignore_index=True)
            self.held |= missing
        return self._counts[self._counts["gene"].isin(wanted)]

    def totals(self, counts: pd.DataFrame) -> pd.Series:
        """Each bin's `total`. Release 0.1.0 saved none, so there its cells are taken to lie at its middle."""
        depth_of_cell = (self.cells.depths() / self.cells.classes["cells"].to_numpy())[counts["class"]]
        middles = 2 ** ((counts["bin"] + 0.5) * self.bin_size) - 1
        return counts["total"].astype(np.float64).fillna(middles * counts["cells"] * depth_of_cell)

    def frame(self, names: Iterable[str]) -> pd.DataFrame:
        """The histograms with labels, and with a row for each class's zeros."""
        counts, sums = self._by_class(names)
        zeros = sums.assign(bin=ZERO_BIN, cells=self.cells.classes["cells"].to_numpy()[sums["class"]] - sums["cells"])
        rows = pd.concat([zeros, counts]).sort_values(["gene", "class", "bin"], ignore_index=True)
        lower, upper = rows["bin"].clip(lower=0) * self.bin_size, (rows["bin"] + 1) * self.bin_size
        return self._labels(rows).assign(bin=rows["bin"], lower=lower, upper=upper, cells=rows["cells"])

    def means(self, names: Iterable[str]) -> pd.DataFrame:
        """Each class's sum of values over its sum of depths. A mean of ratios would let a shallow cell decide."""
        sums = self._by_class(names)[1]
        cells, depths = self.cells.classes["cells"].to_numpy()[sums["class"]], self.cells.depths()[sums["class"]]
        return self._labels(sums).assign(cells=cells, depth=depths, mean=sums["total"] / depths)

    def _by_class(self, names: Iterable[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The genes' occupied bins, and their sums for every gene and class."""
        numbers = sorted({find_gene(name, self.genes) for name in names})
        counts = self.counts(numbers)
        every = pd.MultiIndex.from_product([numbers, range(len(self.cells.classes))], names=["gene", "class"])
        sums = counts.assign(total=self.totals(counts)).groupby(["gene", "class"])[["cells", "total"]].sum()
        return counts, sums.reindex(every, fill_value=0).reset_index()

    def _labels(self, rows: pd.DataFrame) -> pd.DataFrame:
        genes, classes = self.genes.filter(["gene", "symbol"]), self.cells.classes.drop(columns="cells")
        labels = genes.take(rows["gene"]), classes.take(rows["class"])
        return pd.concat([part.reset_index(drop=True) for part in labels], axis=1)

    def keep_top(self, frames: Iterable[pd.DataFrame], most: int | None) -> list[int]:
        """Count the top genes, to go with the result. Unless a number was asked for, those held will do if need be."""
        try:
            self.counts(top := self._top(frames, most))
        except InputError as error:
            if most is not None:
                raise
            if not self.held:
                warnings.warn(f"No gene's histograms could be included. {error}", stacklevel=5)
        return sorted(self.held if most is None else top)

    def _top(self, frames: Iterable[pd.DataFrame], most: int | None) -> list[int]:
        """The best gene of every comparison, then the second best and so on, up to `most` or to the usual cost."""
        places = pd.concat([_best_places(frame) for frame in frames]).sort_values(["rank", "evidence", "gene"])
        numbers = self.genes["gene"].rename_axis("number").reset_index()
        ranked = places.drop_duplicates("gene").merge(numbers, on="gene")["number"].to_numpy()
        if most is None:
            entries = self.genes["entries"].to_numpy()[ranked]
            bins = np.minimum(entries, len(self.cells.classes) * USUAL_RANGE / self.bin_size)
            readable = max(FEWEST_KEPT, int((entries.cumsum() <= KEPT_ENTRIES).sum()))
            most = min(readable, max(1, int((bins.cumsum() <= KEPT_BINS).sum())))
        return ranked[:most].tolist()

    def _read(self, numbers: np.ndarray) -> list[pd.DataFrame]:
        dataset, positions = self.origin.dataset().as_given, self.genes["position"].to_numpy()
        # Kernels do not check their indices, and these may come from a file.
        genes_fit = (np.diff([-1, *positions.tolist(), dataset.n_genes]) > 0).all()
        if not genes_fit or len(self.cells.cell_class) != dataset.n_cells:
            raise InputError("The result is damaged: its cells or genes are not its input's. Copy or save it again.")
        scratch = int(len(self.cells.classes) * WIDEST_RANGE / self.bin_size)
        blocks = cut_into_blocks(numbers, self.genes["entries"].to_numpy()[numbers] + scratch, BLOCK_ENTRIES)

        def count(block: np.ndarray) -> pd.DataFrame:
            return _count(dataset.read(positions[block]), block, self.cells, self.scale, self.bin_size)

        tasks = [dask.delayed(count, pure=False)(block) for block in blocks]
        return list(dask.compute(*tasks, scheduler="threads", num_workers=thread_count()))


def find_gene(name: object, genes: pd.DataFrame) -> int:
    """The row of the one gene with this name or symbol."""
    from difflib import get_close_matches

    labels = genes.filter(["gene", "symbol"])
    for column in labels:
        rows = np.flatnonzero(labels[column] == str(name))
        if len(rows) == 1:
            return int(rows[0])
        if len(rows) and column == "gene":
            raise InputError(f"{len(rows)} genes are named {name!r}. Make the names unique, and run again.")
        if len(rows):
            raise InputError(f"{name!r} is the symbol of {examples(labels['gene'].iloc[rows])}. Name one of them.")
    known = {text.lower(): text for column in labels for text in labels[column]}
    close = [known[text] for text in get_close_matches(str(name).lower(), known, 3)]
    hint = f"Did you mean {examples(close)}?" if close else f"It has genes such as {examples(labels['gene'].head(3))}."
    raise InputError(f"The result has no gene {name!r}. {hint}")


def _best_places(frame: pd.DataFrame) -> pd.DataFrame:
    """Each gene's best rank in a comparison. Genes that no comparison calls come after those that one does."""
    rank = frame.groupby(list(frame.columns.intersection(["group", "within"])), sort=False, observed=True).cumcount()
    places = pd.DataFrame(
        {"gene": frame["gene"], "rank": rank + ~frame["significant"] * 2**31, "evidence": -frame["neg_log10_p"]}
    )
    return places.groupby("gene", sort=False, observed=True).min().reset_index()


def _cells_of(
    design: Design, normalization: Normalization | None, units: np.ndarray | None, totals: np.ndarray | None
) -> Cells:
    if normalization is None:
        factors = None if totals is None else np.median(totals[design.used]) / np.where(design.used, totals, 1)
        normalization = Normalization(None, factors)
    normalization = normalization._replace(units=units)
    factors_by_name: dict[str, Any] = {"group": design.group}
    if design.rows[0].within is not None:
        factors_by_name["within"] = design.within
    if design.sample is not None:
        factors_by_name["sample"] = design.sample
    shape = [len(factor.labels) for factor in factors_by_name.values()]
    keys = np.ravel_multi_index([factor.codes[design.used] for factor in factors_by_name.values()], shape)
    cell_class = np.full(len(design.used), -1, np.int32)
    cell_class[design.used], keys = pd.factorize(keys, sort=True)
    labels = {
        name: [factor.labels[code] for code in codes]
        for (name, factor), codes in zip(factors_by_name.items(), np.unravel_index(keys, shape), strict=True)
    }
    return Cells(pd.DataFrame(labels).assign(cells=np.bincount(cell_class[design.used])), cell_class, normalization)


def _count(block: GeneBlock, numbers: np.ndarray, cells: Cells, scale: str, bin_size: float) -> pd.DataFrame:
    units, factors = cells.normalization
    values = to_linear(block.values, scale) if units is None else nearest_counts(block, scale, units).astype(np.float64)
    normalized = values if factors is None else values * factors[block.cells]
    classes = cells.cell_class[block.cells]
    compared = classes >= 0
    bins = bin_of(np.log2(1 + normalized[compared]), bin_size).astype(np.int64)
    shape = len(numbers), len(cells.classes), int(bins.max(initial=0)) + 1
    genes = np.repeat(np.arange(len(numbers)), np.diff(block.indptr))[compared]
    places = (genes * shape[1] + classes[compared]) * shape[2] + bins
    tally, totals = np.bincount(places), np.bincount(places, values[compared])
    occupied = np.flatnonzero(tally)
    gene, cell_class, bin_number = np.unravel_index(occupied, shape)
    columns = numbers[gene], cell_class, bin_number, tally[occupied], totals[occupied]
    return pd.DataFrame(dict(zip(COUNT_COLUMNS, columns, strict=True))).astype(COUNT_COLUMNS)
