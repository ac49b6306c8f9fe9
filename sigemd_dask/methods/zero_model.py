"""Each comparison's zero model: does the group predict detection, beyond what a cell's detection rate does?"""

from dataclasses import dataclass
from functools import cache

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
    centres: np.ndarray  # sides by comparisons, of the covariate
    spreads: np.ndarray

    def pvalues(self, sums: np.ndarray, design: Design, survival: np.ndarray) -> np.ndarray:
        """The Wald test of the group's term, comparisons by genes.

        `sums` are a tally's, and `survival` is the share of each side's detections that outlast thinning.
        """
        detected = np.stack(design.side_sums(sums["detected"].T))
        centred = np.stack(design.side_sums(sums["covariate"].T)) - self.centres[..., None] * detected
        standardised = (centred * survival).sum(0) / self.spreads[:, None]
        group, reference = detected * survival
        fits = fit_models(self.models, np.stack([group + reference, group, standardised], -1))
        wald = np.abs(fits.coefficients[..., 1]) / np.sqrt(2 * fits.covariances[..., 1, 1])
        return np.where(detected.any(0), np.maximum(erfc(wald), np.finfo(np.float64).tiny), 1)


def make_zero_model(design: Design, covariate: np.ndarray, thinned: np.ndarray | None = None) -> ZeroModel:
    """`covariate` holds a whole number for each cell, such as its detected genes.

    In a `thinned` comparison the sides are equally deep, so the covariate is centred on each side alone.
    """
    used = design.used
    lowest = int(covariate[used].min())
    values = (covariate - lowest).astype(np.int64)
    width, n_levels = int(values[used].max()) + 1, len(design.within.labels)
    by_level = np.bincount(design.within.codes[used] * width + values[used], minlength=n_levels * width)

    @cache
    def reference_rows(level: int, reference: int) -> tuple[np.ndarray, np.ndarray]:
        return quadrature(np.bincount(values[design.cells_of(level, reference)]))

    models, centres, spreads = [], [], []
    for number, (level, group, reference) in enumerate(design.comparisons):
        of_group = np.bincount(values[design.cells_of(level, group)], minlength=width)
        of_rest = by_level[level * width : (level + 1) * width] - of_group
        sides = quadrature(of_group), quadrature(of_rest) if reference < 0 else reference_rows(level, reference)
        nodes, weights = np.concatenate(sides, 1)
        side = np.repeat([0, 1], [len(own_nodes) for own_nodes, _ in sides])
        if thinned is not None and thinned[number]:
            centre = np.bincount(side, nodes * weights) / np.bincount(side, weights)
        else:
            centre = np.full(2, np.average(nodes, weights=weights))
        centred = nodes - centre[side]
        spread = np.sqrt(weights @ centred**2 / (weights.sum() - 1)) if np.ptp(centred) > 1e-6 else np.inf
        rows = np.stack([np.ones(len(nodes)), 1 - side, centred / spread])
        # The prior's scale is 2.5 over the range of a two-valued term, and over twice the deviation of any other.
        extent = np.ptp(rows[2]) if len(np.unique(rows[2])) == 2 else 2
        models.append((rows, weights, np.array([INTERCEPT_SCALE, SLOPE_SCALE, SLOPE_SCALE / extent])))
        centres.append(centre + lowest)
        spreads.append(spread)
    return ZeroModel(stack_models(models), np.array(centres).T, np.array(spreads))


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
