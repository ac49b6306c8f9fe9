"""The fold change between two sides' cells, with its error. The kernel states the formula.

It is a ratio of sums of counts over sums of depths. A mean of count / depth would let a few very shallow cells decide.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sigemd_dask.kernels.sigemd.fold_change import SIDE_IN_BATCH, TINY, WHOLE_SIDE, FoldChanges, compare_rates
from sigemd_dask.kernels.sigemd.tally import Sums
from sigemd_dask.methods.common.base import Columns
from sigemd_dask.methods.common.tails import NORMAL_QUANTILE, upward_error
from sigemd_dask.methods.sigemd.depth.coarseness import allow_for_coarseness, relative_depths, unseen_coarseness
from sigemd_dask.methods.sigemd.depth.means import compare_means
from sigemd_dask.methods.sigemd.depth.measuring import Depth
from sigemd_dask.methods.sigemd.depth.profiles import DepthProfiles
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups


def effect_columns(found: FoldChanges) -> Columns:
    """The inward error says how close to 0 the change may be, which depends on how high the lower side may be."""
    inward = found.higher_variance + upward_error(found.lower_error, NORMAL_QUANTILE) ** 2
    return {
        "log2fc": found.log2fc,
        "log2fc_se": found.error,
        "log2fc_se_inward": np.sqrt(np.maximum(inward, found.least_variance)),
        "log2fc_se_lower_side": found.lower_error,
        "log2fc_df": found.degrees,
        "mean_expression": found.mean,
    }


@dataclass(frozen=True)
class Exposure:
    """The cells' depths, summed. A cell whose values are normalised already has the depth 1."""

    subgroups: Subgroups
    depth: np.ndarray  # by subgroup
    depth_squares: np.ndarray
    median: np.ndarray  # by comparison
    composition: np.ndarray  # by comparison: how many times deeper its group is than it seems
    relative_depths: np.ndarray | None  # sides by comparisons, for values without counts
    unseen_coarseness: np.ndarray | None  # likewise

    @classmethod
    def of(cls, subgroups: Subgroups, depth: Depth, profiles: DepthProfiles | None = None) -> "Exposure":
        """`profiles` are those of the exposures, if they are at hand."""
        median = 2.0 ** (profiles or DepthProfiles.of(subgroups, np.log2(depth.exposures))).medians()
        factors = np.ones(len(median)) if depth.composition is None else 2.0**depth.composition
        sums, squares = (subgroups.sum_cells(depth.exposures, power) for power in (1, 2))
        without_counts = relative_depths(subgroups, depth), unseen_coarseness(subgroups, depth)
        return cls(subgroups, sums, squares, median, factors, *without_counts)

    def narrowed(self, comparisons: range) -> "Exposure":
        return replace(
            self,
            subgroups=self.subgroups.narrowed(comparisons),
            median=self.median[comparisons],
            composition=self.composition[comparisons],
            relative_depths=None if self.relative_depths is None else self.relative_depths[:, comparisons],
            unseen_coarseness=None if self.unseen_coarseness is None else self.unseen_coarseness[:, comparisons],
        )

    def fold_changes(self, sums: Sums, constant: np.ndarray) -> FoldChanges:
        """From the sums by subgroup of whole bundles of genes. `constant` flags those with one value in every cell."""
        subgroups, found = self.subgroups, FoldChanges(*np.empty((len(FoldChanges._fields), *constant.shape)))
        with_pools = sums
        if (subgroups.contrasts.reference < 0).any():
            with_pools = Sums(*(np.concatenate([own, subgroups.by_pool(own)]) for own in sums))
        starts = np.searchsorted(subgroups.contrasts.comparison, np.arange(subgroups.n_comparisons + 1))
        compare_rates(with_pools, np.ascontiguousarray(constant).view(np.uint8), starts, *self._sides, found)
        if self.relative_depths is not None:
            by_subgroup = subgroups.sizes[:, None], sums.detected, sums.total
            cells, detected, totals = map(subgroups.over_sides, by_subgroup)
            depths = self.relative_depths[..., None]
            found.log2fc[:] = allow_for_coarseness(found.log2fc, depths, cells.clip(1), detected, totals)
        return found

    def compare_means(self, rates: FoldChanges, sums: Sums) -> np.ndarray:
        """The test of means. Like the fold changes, it leaves out a batch that holds only one side."""
        by_subgroup = self.subgroups.sizes[:, None], sums.detected, sums.total, sums.squares
        cells, detected, totals, squares = map(self.subgroups.over_sides, by_subgroup)
        coarseness = 0.0 if self.unseen_coarseness is None else self.unseen_coarseness[..., None]
        return compare_means(rates, cells.clip(1), detected, totals, squares, coarseness)

    @cached_property
    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Contrasts by sides of SIDE_IN_BATCH, and comparisons by sides of WHOLE_SIDE."""
        subgroups, (comparison, group, reference, pool) = self.subgroups, self.subgroups.contrasts
        over_batches = subgroups.sides_over_batches
        in_batch, sides = np.ones((2, len(comparison)), SIDE_IN_BATCH), np.empty((2, len(self.median)), WHOLE_SIDE)
        # The pools' rows follow the subgroups'.
        in_batch["added"] = group, np.where(reference < 0, len(subgroups.sizes) + pool, reference)
        in_batch["taken_out"] = np.full(len(group), -1), np.where(reference < 0, group, -1)
        in_batch["depth"] = depth = subgroups.side_sums(self.depth)
        in_batch["depth_squares"] = depth_squares = subgroups.side_sums(self.depth_squares)
        in_batch["factor"][0] = self.composition[comparison]
        exposure = depth * in_batch["factor"]
        in_batch["weight"] = weights = exposure[::-1] / exposure.sum(0)

        side_exposure = over_batches(exposure).clip(TINY)
        sides["share"] = side_exposure / side_exposure.sum(0)
        sides["cells"] = over_batches(subgroups.side_sums(subgroups.sizes)).clip(1)
        sides["weight"] = over_batches(weights * exposure) / side_exposure
        sides["to_median"] = self.median / over_batches(depth).clip(TINY)
        # Fitting a rate makes the residuals smaller, by the share that a cell has in the fit.
        leverage = depth_squares / depth**2 * exposure * (weights / side_exposure[:, comparison] + 1 / exposure.sum(0))
        in_batch["residual_weight"] = weights**2 / (1 - leverage).clip(0.1)
        return in_batch.T.copy(), sides.T.copy()
