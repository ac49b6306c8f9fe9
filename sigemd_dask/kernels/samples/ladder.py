"""What a gene's residuals say about the variance that donors add, which may take each value of a ladder.

Take the value l, as a multiple of the variance that the fit assumed. With the donors' shares a in the residuals and b
in the effects, the residual squares S on f degrees of freedom, and F = LADDER_DEGREES:

    expected = 1 + a (l - 1), and squares = F + S / expected
    likelihood = expected^(-f / 2) squares^(-(F + f) / 2)
    scale = (1 + b (l - 1)) squares / (F + f), the factor on the effects' covariance
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.compiling import lean_entry
from sigemd_dask.kernels.samples.least_squares import LeastSquares

# The values that the donors' variance may take, as multiples of the typical one.
LADDER = 2.0 ** np.arange(-7, 8)
# Around each, the whole variance is uncertain as if estimated with these degrees of freedom: by about a quarter, which
# fills the gaps of the ladder.
LADDER_DEGREES = 30


class Posterior(NamedTuple):
    log_chances: np.ndarray  # genes by values of the ladder, as are the next two
    nominal: np.ndarray  # 1 + b (l - 1)
    correction: np.ndarray  # the rest of the scale: near 1, as the residuals are larger or smaller than l implies
    mean_log_scale: np.ndarray  # by gene
    variance_of_log_scale: np.ndarray


def weigh_ladder(fitted: LeastSquares, degrees: int, log_prior: np.ndarray) -> Posterior:
    genes = len(fitted.effects)
    found = Posterior(*np.empty((3, genes, len(LADDER))), *np.empty((2, genes)))
    _weigh(fitted.residual_squares, fitted.donors_in_residuals, fitted.donors_in_effects, degrees, log_prior, found)
    return found


@lean_entry
def _weigh(
    squares: np.ndarray, a: np.ndarray, b: np.ndarray, degrees: int, log_prior: np.ndarray, found: Posterior
) -> None:
    logs, all_degrees = found.log_chances, LADDER_DEGREES + degrees
    for gene in range(len(squares)):
        largest = -math.inf
        for step in range(len(LADDER)):
            expected = 1 + a[gene] * (LADDER[step] - 1)
            correction = (LADDER_DEGREES + squares[gene] / expected) / all_degrees
            found.nominal[gene, step], found.correction[gene, step] = 1 + b[gene] * (LADDER[step] - 1), correction
            logs[gene, step] = log_prior[step] - (degrees * math.log(expected) + all_degrees * math.log(correction)) / 2
            largest = max(largest, logs[gene, step])
        total = first = second = 0.0
        for step in range(len(LADDER)):
            chance = math.exp(logs[gene, step] - largest)
            log_scale = math.log(found.nominal[gene, step] * found.correction[gene, step])
            total, first, second = total + chance, first + chance * log_scale, second + chance * log_scale * log_scale
        log_total, mean = largest + math.log(total), first / total
        for step in range(len(LADDER)):
            logs[gene, step] -= log_total
        found.mean_log_scale[gene], found.variance_of_log_scale[gene] = mean, second / total - mean * mean
