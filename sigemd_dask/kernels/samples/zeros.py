"""A unit's excess of zeros over its gene's negative binomial curve, P(0) = (1 + k m)^(-1 / k) for the mean m.

The score is that excess over the curve's slope in the variance of the log rate, P(0) (1 + k) (m / (1 + k m))^2 / 2.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_entry

TINY = 1e-12


class ThinnedUnits(NamedTuple):
    """Genes by units, after thinning to each gene's common mean."""

    zeros: np.ndarray  # the share of the cells
    mean: np.ndarray  # the unit's own mean count
    expected: np.ndarray  # that which its side's rate gives
    kept: np.ndarray  # the share of the counts that thinning left


@lean_entry
def score_zeros(
    units: ThinnedUnits, cells: np.ndarray, ks: np.ndarray, testable: np.ndarray, values: np.ndarray, noise: np.ndarray
) -> None:
    """Fill `values` and `noise` for the genes that are testable."""
    for gene in range(len(ks)):
        k = ks[gene]
        for unit in range(len(cells) * testable[gene]):
            mean, expected, kept = units.mean[gene, unit], units.expected[gene, unit], units.kept[gene, unit]
            zero, damping = _chance_of_zero(k, expected), 1 / (1 + k * expected) ** 2
            slope = max(zero * (1 + k) * expected * expected * damping / 2, TINY)
            # A unit's own mean takes up some of its variation, as when a variance is divided by n and not n - 1.
            bias = zero * (1 + k) * mean * (kept + k * mean) * damping / (2 * cells[unit])
            # The variance of a cell's chance of becoming zero, less what its count explains.
            explained = zero * zero * (1 + expected * (kept + k * expected) * damping)
            variance = _chance_of_zero(k, expected * (2 - kept)) - explained
            noise[gene, unit] = max(variance, TINY * TINY) / (cells[unit] * slope * slope)
            own_zero = zero if mean == expected else _chance_of_zero(k, mean)
            values[gene, unit] = (units.zeros[gene, unit] - own_zero + bias) / slope


@inlined_kernel
def _chance_of_zero(k: float, mean: float) -> float:
    return math.exp(math.log1p(k * mean) / -k)
