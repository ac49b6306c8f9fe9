"""How the depths of each side's cells are distributed."""

from dataclasses import dataclass

import numpy as np

from sigemd_dask.methods.common.tuning import UNLIKE
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups

# The finest grid of log2 depth. It is the same for all data, so that other cells in the file do not move it.
STEP = 1 / 8


def steps_of(log_depth: np.ndarray) -> np.ndarray:
    return np.floor(log_depth / STEP + 0.5).astype(np.int64)


@dataclass(frozen=True)
class DepthProfiles:
    """The cells at each step of log2 depth."""

    subgroups: Subgroups
    cells: np.ndarray  # sides by contrasts by steps
    log_depths: np.ndarray  # of each step

    @classmethod
    def of(cls, subgroups: Subgroups, log_depth: np.ndarray) -> "DepthProfiles":
        used = subgroups.of_cell >= 0
        return cls.of_sets(subgroups, subgroups.of_cell[used], steps_of(log_depth[used]))

    @classmethod
    def of_sets(
        cls, subgroups: Subgroups, subgroup: np.ndarray, steps: np.ndarray, sizes: np.ndarray | None = None
    ) -> "DepthProfiles":
        """From sets of cells that each lie in one subgroup and at one step. Without `sizes`, each is one cell."""
        lowest, n_steps = steps.min(), np.ptp(steps) + 1
        cells = np.bincount(subgroup * n_steps + steps - lowest, sizes, len(subgroups.sizes) * n_steps).astype(np.int64)
        return cls(subgroups, subgroups.side_sums(cells.reshape(-1, n_steps)), (lowest + np.arange(n_steps)) * STEP)

    def medians(self) -> np.ndarray:
        """Each comparison's median log2 depth, over both sides."""
        cells = self.subgroups.over_batches(self.cells.sum(0))
        return self._quantiles(cells, cells.sum(-1) / 2)

    def shallow_ends(self) -> np.ndarray:
        """Sides by contrasts: the log2 depth below which sqrt(n) / 2 of a side's n cells lie."""
        return self._quantiles(self.cells, np.sqrt(self.cells.sum(-1)) / 2)

    def differ_in_more_than_location(self) -> np.ndarray:
        """For each comparison, whether its sides' log depths evidently differ in their second or third moment.

        With m_k the pooled central moments, one cell's contribution to m_2 has the variance m_4 - m_2^2, and its
        contribution to m_3 has m_6 - m_3^2 - 6 m_4 m_2 + 9 m_2^3.
        """
        sizes = self.cells.sum(-1)
        centred = self.log_depths - (self.cells @ self.log_depths / sizes)[..., None]
        square, cube = centred * centred, centred * centred * centred  # `**` is slow for a negative base
        powers = {2: square, 3: cube, 4: square * square, 6: cube * cube}
        sums = {power: (self.cells * values).sum(-1) for power, values in powers.items()}
        m2, m3, m4, m6 = (of_sides.sum(0) / sizes.sum(0) for of_sides in sums.values())
        # A side of one cell has no spread, and gives its batch no weight.
        weights = (sizes - 1).prod(0) / sizes.sum(0)
        differ = np.zeros(self.subgroups.n_comparisons, bool)
        for power, variance in ((2, m4 - m2**2), (3, m6 - m3**2 - 6 * m4 * m2 + 9 * m2**3)):
            of_group, of_reference = sums[power] / np.maximum(sizes - 1, 1)
            difference = self.subgroups.over_batches(weights * (of_group - of_reference))
            differ |= difference**2 > UNLIKE**2 * self.subgroups.over_batches(weights * variance) + 1e-9
        return differ

    def _quantiles(self, cells: np.ndarray, below: np.ndarray) -> np.ndarray:
        """The log2 depth with so many cells below it, taking a step's cells as evenly spread over it."""
        before = cells.cumsum(-1) - cells
        steps_passed = np.where(
            cells > 0, (below[..., None] - before) / np.maximum(cells, 1), below[..., None] > before
        )
        return self.log_depths[0] + (steps_passed.clip(0, 1).sum(-1) - 0.5) * STEP
