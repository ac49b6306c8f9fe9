"""Weighted least squares of many genes' scores on one design matrix, with an intercept for each block.

An observation's variance is its noise plus what donors add. The weights take the latter at a typical value. The fit
also says what share of each variance is the donors', so that `moderation` can try other values without fitting again.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sigemd_dask.kernels.samples.least_squares import LeastSquares, fit_genes
from sigemd_dask.methods.sigemd.samples.scores import Score


@dataclass(frozen=True)
class Model:
    """An observation is a unit, or a weighted mean of a donor's units. They are in order of block."""

    observations: sp.csr_array  # observations by units
    block_sizes: np.ndarray  # a block is a donor, a batch, or all observations
    design: np.ndarray  # observations by coefficients: of full rank within the blocks, with the tested ones last
    points: np.ndarray  # the tested columns' values at each point along the term, or on the two sides
    joint: bool  # whether the effect is the largest difference between two points, and not one coefficient
    between_donors: bool  # whether the tested coefficients compare different donors
    variance_groups: np.ndarray  # 0, 1...: the sets of observations whose donors may vary by different amounts

    @property
    def n_tested(self) -> int:
        return self.points.shape[1]

    @cached_property
    def span(self) -> float:
        """The difference that an effect of 1 makes between the two ends of the term."""
        return 1.0 if self.joint else float(np.ptp(self.points))

    @property
    def degrees(self) -> int:
        """Of freedom, in the residuals."""
        return len(self.design) - len(self.block_sizes) - self.design.shape[1]

    @cached_property
    def squared_observations(self) -> sp.csr_array:
        """Turns the units' variances into the observations'."""
        return self.observations.power(2)

    def observe(self, score: Score) -> Score:
        """The score of each observation, for the genes that are testable."""
        matrix, (*arrays, dispersion, testable) = self.observations, score.of_genes(score.testable)
        if matrix.nnz == matrix.shape[0]:
            values, noise, test_noise = (own.take(matrix.indices, 1) for own in arrays)
        else:
            products = zip(arrays, (matrix, self.squared_observations, self.squared_observations), strict=True)
            values, noise, test_noise = (np.ascontiguousarray((weights @ own.T).T) for own, weights in products)
        return Score(values, noise, test_noise, dispersion, testable)


def fit(model: Model, values: np.ndarray, noise: np.ndarray, donor_variance: np.ndarray | float) -> LeastSquares:
    """`values` and `noise` are genes by observations, and each has the weight 1 / (noise + donor_variance)."""
    donor_variance = np.full(noise.shape, donor_variance)
    return fit_genes(model.design, model.block_sizes, model.n_tested, values, noise, donor_variance)


def wald_statistics(effects: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    if effects.shape[1] == 1:
        return effects[:, 0] ** 2 / covariance[:, 0, 0]
    return (np.linalg.solve(covariance, effects[..., None])[..., 0] * effects).sum(1)
