"""Serve a dataset as the whole counts that its values were made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from sigemd_dask.errors import InputError
from sigemd_dask.ingestion.rare_genes import (
    amounts_of,
    map_gene_blocks,
    measure_blur,
    rare_genes_refute,
    units_from_rare_genes,
)
from sigemd_dask.io.dataset import Dataset, GeneBlock, Scale, Survey
from sigemd_dask.io.values.scale_choice import spread
from sigemd_dask.io.values.surveying import cell_keys
from sigemd_dask.kernels.common.recovery import (
    FRACTION_TOLERANCE,
    Blur,
    add_to_cells,
    choose_rounding,
    round_amounts,
    whole_multiples,
)
from sigemd_dask.kernels.common.scales import to_linear
from sigemd_dask.kernels.common.units import FEWEST_VALUES, LARGEST_LOW_COUNT, SPREAD_OF_ONES, Fit

# Normalised values are turned back into counts if this share of the cells show a unit.
RECOVERABLE_SHARE = 0.9
# Or if this share have blurred ones. The others are then only a little more blurred, and their guesses will do.
_BLURRED_SHARE = 0.6
# Values given as counts have the unit 1 in every cell, unless this share of the cells show a unit.
_SHOWING_SHARE = 0.25
# If this share of the cells are exact, the few others are not worth a pass over the matrix.
_EXACT_SHARE = 0.99
# More distorted cells than this are no accident.
_DISTORTED_SHARE = 0.1
# Units that spread less than this are one unit, measured with some error.
COMMON_UNIT_SPREAD = 0.15
# Few enough that their linear values stay in the processor's cache.
_CACHED_ENTRIES = 2**16

Reader = Callable[[np.ndarray], GeneBlock]


def with_whole_counts(dataset: Dataset, used: np.ndarray) -> Dataset:
    """The dataset as whole counts with their own survey, or as it is if the used cells never held counts."""
    survey, cells = dataset.survey, used & (dataset.survey.detected > 0)
    exact = survey.fit == Fit.EXACT
    if (dataset.scale == "counts" and exact.all()) or not cells.any():
        return dataset
    _refuse_if_distorted(survey.fit[cells])
    units, blur = _units(dataset), Blur(cells=int(np.count_nonzero(survey.detected)))
    shows_counts = dataset.scale == "counts" or _show_counts(survey, cells)
    if _are_parts_of_counts(dataset, units, cells):
        read, counted = _rounded_counts(dataset, np.ones(dataset.n_cells), blur)
    elif shows_counts and exact[cells].mean() >= _EXACT_SHARE:
        read, counted = _exact_counts(dataset, units)
    else:
        refined = units_from_rare_genes(dataset, units) if np.mean(units == 1) < _EXACT_SHARE else None
        if refined is not None:
            units, blur = refined, measure_blur(dataset, refined, blur)
        elif not shows_counts:
            return dataset
        read, counted = _rounded_counts(dataset, units, blur)
    return replace(dataset, scale="counts", survey=counted, read=read, given=dataset)


def are_scattered(dataset: Dataset) -> bool:
    """Whether its counts were guessed from values too noisy to tell one count from two."""
    return isinstance(dataset.read, RoundedCounts) and dataset.read.blur.is_scattered


def _refuse_if_distorted(fits: np.ndarray) -> None:
    if np.mean(fits == Fit.DISTORTED) > _DISTORTED_SHARE:
        raise InputError(
            "The values were made from counts, but a cell's smallest ones do not stand as 1 : 2 : 3 on any scale that "
            "can be read, as after a square root, a pseudocount other than 1 or coarse rounding. Cells of unequal "
            "depth could not be compared fairly. Use the counts themselves, with layer= if the input holds them."
        )


def _show_counts(survey: Survey, cells: np.ndarray) -> bool:
    """A cell whose values are few, or all equal, has a unit by accident."""
    shown = (survey.fit >= Fit.LOOSE) & (survey.largest > SPREAD_OF_ONES * survey.unit)
    blurred = shown & (survey.fit == Fit.LOOSE)
    enough = shown[cells].mean() >= RECOVERABLE_SHARE or blurred[cells].mean() >= _BLURRED_SHARE
    return bool(enough and np.median(survey.detected[cells]) >= FEWEST_VALUES)


def _units(dataset: Dataset) -> np.ndarray:
    """Each cell's unit. One that shows none takes that of the others if they agree, and else keeps its guess."""
    survey = dataset.survey
    filled = survey.detected > 0
    shown = filled & (survey.fit != Fit.NONE)
    if shown.sum() < _SHOWING_SHARE * filled.sum():
        return np.where(filled & (dataset.scale != "counts"), survey.unit, 1.0)
    agreed = spread(survey.unit[shown]) < COMMON_UNIT_SPREAD
    return np.where(shown if agreed else filled, survey.unit, np.median(survey.unit[shown]))


def _are_parts_of_counts(dataset: Dataset, units: np.ndarray, cells: np.ndarray) -> bool:
    """Whether units of a half, a third and so on come from molecules that genes share, and one count is really 1.

    If instead whole cells were divided by such numbers, the rare genes bear the units out.
    """
    divisors = np.rint(1 / units[cells])
    are_fractions = (np.abs(divisors * units[cells] - 1) < FRACTION_TOLERANCE) & (divisors <= LARGEST_LOW_COUNT)
    in_doubt = are_fractions.mean() >= RECOVERABLE_SHARE and np.mean(divisors == 1) < _EXACT_SHARE
    return bool(in_doubt) and rare_genes_refute(dataset, units)


def _exact_counts(dataset: Dataset, units: np.ndarray) -> tuple[Reader, Survey]:
    survey = dataset.survey
    total, largest = np.rint(survey.total / units), np.rint(survey.largest / units).astype(np.float32)
    counted = Survey(total, survey.detected, largest, units, survey.fit, survey.entries, survey.dominated)
    return ExactCounts(dataset.read, dataset.scale, units), counted


@dataclass(frozen=True)
class ExactCounts:
    """Reads values that are whole multiples of their cell's unit."""

    read: Reader
    scale: Scale
    units: np.ndarray

    def __call__(self, genes: np.ndarray) -> GeneBlock:
        block = self.read(genes)
        return block._replace(values=nearest_counts(block, self.scale, self.units))


def nearest_counts(block: GeneBlock, scale: str, units: np.ndarray) -> np.ndarray:
    counts = np.empty(len(block.values), np.uint32)
    for start in range(0, len(counts), _CACHED_ENTRIES):
        part = slice(start, start + _CACHED_ENTRIES)
        whole_multiples(to_linear(block.values[part], scale), block.cells[part], units, counts[part])
    return counts


@dataclass(frozen=True)
class RoundedCounts:
    """Reads any other values. A random rounding depends on the gene's name and the cell's content alone."""

    read: Reader
    scale: Scale
    units: np.ndarray
    blur: Blur
    cell_keys: np.ndarray
    gene_keys: np.ndarray
    gene_units: np.ndarray
    at_random: np.ndarray  # bool for each gene

    def __call__(self, genes: np.ndarray) -> GeneBlock:
        block = self.amounts(genes)
        return self.rounded(block, self.gene_units[block.genes], self.at_random[block.genes])

    def amounts(self, genes: np.ndarray) -> GeneBlock:
        return amounts_of(self.read(genes), self.scale, self.units)

    def rounded(self, amounts: GeneBlock, gene_units: np.ndarray, at_random: np.ndarray) -> GeneBlock:
        genes, indptr, cells, values = amounts
        keys = self.gene_keys[genes], self.cell_keys
        return GeneBlock(genes, *round_amounts(indptr, cells, values, gene_units, at_random, *keys))


class _Counted(NamedTuple):
    """What a run of genes tells about its genes, and adds to every cell."""

    gene_units: np.ndarray
    at_random: np.ndarray
    entries: np.ndarray
    total: np.ndarray
    detected: np.ndarray
    largest: np.ndarray


def _rounded_counts(dataset: Dataset, units: np.ndarray, blur: Blur) -> tuple[Reader, Survey]:
    """A pass over all genes chooses how to round each, and surveys the counts that this gives."""
    survey, undecided = dataset.survey, np.empty(0)
    gene_keys = pd.util.hash_array(dataset.var.index.astype(str).to_numpy(object))
    read = RoundedCounts(dataset.read, dataset.scale, units, blur, cell_keys(survey), gene_keys, undecided, undecided)
    log_depths = np.log((survey.total / units).clip(1))
    task = partial(_count_blocks, read, log_depths)
    found = map_gene_blocks(dataset, np.arange(dataset.n_genes), task, _merge)
    counted = Survey(found.total, found.detected, found.largest, units, survey.fit, found.entries, survey.dominated)
    return replace(read, gene_units=found.gene_units, at_random=found.at_random), counted


def _count_blocks(read: RoundedCounts, log_depths: np.ndarray, blocks: Sequence[np.ndarray]) -> _Counted:
    total, detected, largest = (np.zeros(len(log_depths), dtype) for dtype in (np.float64, np.int32, np.float32))
    by_gene = []
    for genes in blocks:
        amounts = read.amounts(genes)
        gene_units, at_random = choose_rounding(amounts.indptr, amounts.cells, amounts.values, log_depths, read.blur)
        counts = read.rounded(amounts, gene_units, at_random)
        add_to_cells(counts.cells, counts.values, total, detected, largest)
        by_gene.append((gene_units, at_random, np.diff(counts.indptr)))
    gene_units, at_random, entries = map(np.concatenate, zip(*by_gene, strict=True))
    return _Counted(gene_units, at_random, entries, total, detected, largest)


def _merge(parts: Sequence[_Counted]) -> _Counted:
    gene_units, at_random, entries, total, detected, largest = zip(*parts, strict=True)
    return _Counted(
        np.concatenate(gene_units),
        np.concatenate(at_random),
        np.concatenate(entries),
        np.sum(total, 0),
        np.array(detected).sum(0).astype(np.int32),
        np.max(largest, 0),
    )
