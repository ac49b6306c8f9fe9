"""What the test of shape needs to know about the cells, and its p-values. The kernel explains the test."""

from dataclasses import dataclass, replace

import numpy as np

from sigemd_dask.kernels.sigemd.fold_change import FoldChanges
from sigemd_dask.kernels.sigemd.shape import LAYER, ShapeTests, Sides, shape_log_pvalues
from sigemd_dask.kernels.sigemd.tally import Tally
from sigemd_dask.methods.common.tuning import MEAN_COUNT_FOR_SHAPE
from sigemd_dask.methods.sigemd.cells.binning import level_values
from sigemd_dask.methods.sigemd.cells.slots import SlotUses
from sigemd_dask.methods.sigemd.cells.strata import Alignment, log_keep_chances
from sigemd_dask.methods.sigemd.depth.profiles import STEP, DepthProfiles
from sigemd_dask.methods.sigemd.levels import CountLevels, Levels

DEEPER_THAN_ANY = 1e9  # times the median depth


@dataclass(frozen=True)
class ShapeTest:
    sides: Sides  # with depths relative to each comparison's median
    are_counts: bool
    deepest_target: np.ndarray  # by comparison
    cells: np.ndarray  # by comparison, on its smaller side

    @classmethod
    def of(
        cls, uses: SlotUses, profiles: DepthProfiles, alignment: Alignment, levels: Levels, unlike: np.ndarray
    ) -> "ShapeTest":
        """`unlike` flags the comparisons whose sides' depths differ in more than location."""
        subgroups, are_counts = profiles.subgroups, isinstance(levels, CountLevels)
        comparison_of, medians = subgroups.contrasts.comparison, profiles.medians()
        sizes = subgroups.side_sums(subgroups.sizes)
        # Both sides weight a batch alike, so that its effect cancels.
        batch_weight = 1 / (1 / sizes).sum(0)
        batch_weight /= subgroups.over_batches(batch_weight)[comparison_of]
        log_kept = log_keep_chances(alignment.deeper_by)
        composition_shift = np.outer([0.5, -0.5], alignment.deeper_by - alignment.offset)
        to_aligned = log_kept + composition_shift - medians[comparison_of]

        half = 2 * comparison_of[uses.contrast] + uses.side
        # A layer is as wide as a stratum. The depths that it leaves unmatched bias far less than chance does.
        position = np.round(uses.log_depth / STEP) // alignment.width[uses.contrast]
        order = np.lexsort((position, uses.contrast, half))
        keys = np.stack([half, uses.contrast, position])[:, order]
        bounds = np.flatnonzero(np.diff(keys, prepend=-1, append=-1).any(0))
        first, layers = order[bounds[:-1]], np.empty(max(len(bounds) - 1, 0), LAYER)
        place = uses.side[first], uses.contrast[first]
        layer_of_use = np.empty(len(order), np.int64)
        layer_of_use[order] = np.repeat(np.arange(len(layers)), np.diff(bounds))
        ranges, firsts = uses.as_ranges(order, layer_of_use)
        layers["start"], layers["stop"] = np.searchsorted(layer_of_use[firsts], np.arange(len(layers)) + np.c_[[0, 1]])
        layers["weight"], layers["kept"] = (batch_weight / sizes)[place], 2.0 ** log_kept[place]
        cells, depths = (
            np.add.reduceat(own[order], bounds[:-1]) for own in (uses.cells, uses.cells * 2.0**uses.log_depth)
        )
        layers["depth"] = np.where((cells > 0) & are_counts, depths / cells.clip(1) * 2.0 ** to_aligned[place], 1)
        starts = np.searchsorted(half[first], 2 * np.arange(subgroups.n_comparisons)[:, None] + np.arange(3))
        weight_squares = np.ascontiguousarray(subgroups.sides_over_batches(batch_weight**2 / sizes).T)

        # Unlike sides can be compared only at a depth that nearly all of their cells reach.
        shallow_end = subgroups.over_batches(batch_weight * (profiles.shallow_ends() + to_aligned).min(0))
        smaller = subgroups.sides_over_batches(sizes).min(0)
        values = level_values(levels).astype(np.float32)
        sides = Sides(starts, weight_squares, np.maximum(smaller - 1.0, 1), layers, ranges, values)
        return cls(sides, are_counts, np.where(unlike, 2.0**shallow_end, DEEPER_THAN_ANY), smaller)

    def narrowed(self, comparisons: range) -> "ShapeTest":
        by_comparison = {
            name: getattr(self.sides, name)[comparisons] for name in ("starts", "weight_squares", "degrees")
        }
        sides = self.sides._replace(**by_comparison)
        return replace(
            self, sides=sides, deepest_target=self.deepest_target[comparisons], cells=self.cells[comparisons]
        )

    def log_pvalues(self, tally: Tally, rates: FoldChanges, detected: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """`detected` holds each side's share of cells that detect a gene."""
        counts_per_value = np.ones(wanted.shape, np.float32)
        if not self.are_counts:
            # A mean count of m leaves at least e^-m zeros, which bounds the value of one count from above.
            mean_count = -np.log(1 - detected.max(0) * (1 - 0.5 / self.cells.clip(1)[:, None]))
            counts_per_value[:] = mean_count / np.maximum(rates.group_mean, rates.reference_mean).clip(1e-30)
        target = MEAN_COUNT_FOR_SHAPE / np.maximum(
            np.minimum(rates.group_mean, rates.reference_mean) * counts_per_value, 1e-30
        )
        target = np.minimum(target, self.deepest_target[:, None], dtype=np.float32) * wanted
        return shape_log_pvalues(tally, self.sides, ShapeTests(target, counts_per_value))
