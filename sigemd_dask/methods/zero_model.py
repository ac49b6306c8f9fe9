"""Each comparison's zero model: does the group predict detection, beyond what a cell's detection rate does?"""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfc

from sigemd_dask.design import Design
from sigemd_dask.kernels.zero_model import LogisticModels, fit_models, stack_models

LEVEL = 0.05
INTERCEPT_SCALE, SLOPE_SCALE = 10.0, 2.5
# A side with more distinct detection rates than this is replaced by quadrature nodes.
MOST_EXACT_ROWS = 64
NODES = 16


@dataclass(frozen=True)
class ZeroModel:
    models: LogisticModels
    centres: np.ndarray  # of each comparison's covariate
    spreads: np.ndarray

    def pvalues(self, sums: np.ndarray, design: Design) -> np.ndarray:
        """The Wald test of the group's term, comparisons by genes, from a tally's sums."""
        group, reference = design.side_sums(sums["detected"].T)
        detected = group + reference
        covariate = np.add(*design.side_sums(sums["covariate"].T))
        standardised = (covariate - self.centres[:, None] * detected) / self.spreads[:, None]
        fits = fit_models(self.models, np.stack([detected, group, standardised], -1))
        wald = np.abs(fits.coefficients[..., 1]) / np.sqrt(2 * fits.covariances[..., 1, 1])
        return np.where(detected > 0, np.maximum(erfc(wald), np.finfo(np.float64).tiny), 1)


def make_zero_model(design: Design, covariate: np.ndarray) -> ZeroModel:
    """`covariate` holds a whole number for each cell, such as its detected genes."""
    used = design.used
    lowest = int(covariate[used].min())
    values = (covariate - lowest).astype(np.int64)
    width, n_levels = int(values[used].max()) + 1, len(design.within.labels)
    by_level = np.bincount(design.within.codes[used] * width + values[used], minlength=n_levels * width)

    models, centres, spreads = [], [], []
    references: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
    for level, group, reference in design.comparisons:
        of_group = np.bincount(values[design.cells_of(level, group)], minlength=width)
        if reference < 0:
            other = quadrature(by_level[level * width : (level + 1) * width] - of_group)
        elif (other := references.get((level, reference))) is None:  # type: ignore[assignment]
            other = references[level, reference] = quadrature(np.bincount(values[design.cells_of(level, reference)]))
        own = quadrature(of_group)
        nodes, weights = np.concatenate([own, other], 1)
        centre = np.average(nodes, weights=weights)
        spread = np.sqrt((weights * (nodes - centre) ** 2).sum() / (weights.sum() - 1))
        spread = spread if np.ptp(nodes) else np.inf
        standardised = (nodes - centre) / spread
        rows = np.stack([np.ones(len(nodes)), np.arange(len(nodes)) < len(own[0]), standardised])
        # The prior's scale is 2.5 over the range of a two-valued term, and over twice the deviation of any other.
        extent = np.ptp(standardised) if len(np.unique(nodes)) == 2 else 2
        models.append((rows, weights, np.array([INTERCEPT_SCALE, SLOPE_SCALE, SLOPE_SCALE / extent])))
        centres.append(centre + lowest)
        spreads.append(spread)
    return ZeroModel(stack_models(models), np.array(centres), np.array(spreads))


def quadrature(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights that stand for the cells at 0, 1, 2 and so on.

    Gauss's rule for this distribution, by the Lanczos recurrence: it is exact for polynomials up to degree 31.
    """
    values = np.flatnonzero(counts)
    weights = counts[values].astype(np.float64)
    if len(values) <= MOST_EXACT_ROWS:
        return values.astype(np.float64), weights
    basis, jacobi = np.zeros((NODES + 1, len(values))), np.zeros((NODES + 1, NODES + 1))
    basis[0] = np.sqrt(weights / weights.sum())
    for k in range(NODES):
        vector = values * basis[k]
        jacobi[k, k] = vector @ basis[k]
        # Against every earlier vector, twice: outlying cells soon spoil the three-term recurrence.
        vector -= (basis @ vector) @ basis
        vector -= (basis @ vector) @ basis
        jacobi[k + 1, k] = np.sqrt(vector @ vector)
        basis[k + 1] = vector / jacobi[k + 1, k]
    nodes, vectors = np.linalg.eigh(jacobi[:NODES, :NODES])
    return nodes, weights.sum() * vectors[0] ** 2
