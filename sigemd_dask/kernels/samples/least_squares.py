"""Weighted least squares of many genes on one design matrix, with an intercept for each block of observations.

For the weights w = 1 / (noise + v), Gram and Schmidt's method makes the columns q_j orthogonal, with d_j = sum w q_j^2
and x_l = q_l + sum over j < l of r_jl q_j. Then

    leverage = w / (the block's sum of w) + sum over j of w q_j^2 / d_j
    influence_j = w q_j / d_j - sum over l > j of r_jl influence_l
    effect_j = sum influence_j y
    covariance_jk = (1 / d_j if j = k) - sum over l > j of r_jl covariance_lk, for j <= k
"""

from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.runtime.compiling import lean_entry, lean_kernel


class LeastSquares(NamedTuple):
    """The first axis is the genes. v is the variance that donors add to an observation's noise."""

    effects: np.ndarray  # by tested coefficient
    covariance: np.ndarray  # of the effects, if the weights are right
    residual_squares: np.ndarray  # the weighted sum
    donors_in_effects: np.ndarray  # v's share of that covariance
    donors_in_residuals: np.ndarray  # and of the expected residual squares
    influence: np.ndarray  # tested coefficients by observations: the effects are its product with the values
    residuals: np.ndarray  # by observation
    leverage: np.ndarray


class _Problem(NamedTuple):
    bounds: np.ndarray  # each block's first observation, and then the number of observations
    design: np.ndarray  # coefficients by observations
    values: np.ndarray  # genes by observations, as are the next two
    noise: np.ndarray
    v: np.ndarray


class _Workspace(NamedTuple):
    """For one gene at a time."""

    w: np.ndarray
    q: np.ndarray  # its last row holds the values, and ends as the residuals
    r: np.ndarray  # its diagonal holds d


def fit_genes(
    design: np.ndarray, block_sizes: np.ndarray, n_tested: int, values: np.ndarray, noise: np.ndarray, v: np.ndarray
) -> LeastSquares:
    """`design` is observations by coefficients, with the tested ones last. The last three are genes by observations."""
    (genes, size), width = values.shape, design.shape[1]
    found = LeastSquares(
        effects=np.empty((genes, n_tested)),
        covariance=np.empty((genes, n_tested, n_tested)),
        residual_squares=np.empty(genes),
        donors_in_effects=np.empty(genes),
        donors_in_residuals=np.empty(genes),
        influence=np.empty((genes, n_tested, size)),
        residuals=np.empty((genes, size)),
        leverage=np.empty((genes, size)),
    )
    given = {"design": design.T, "values": values, "noise": noise, "v": v}
    problem = _Problem(
        bounds=np.concatenate([[0], block_sizes.cumsum()]),
        **{name: _plain(own) for name, own in given.items()},
    )
    workspace = _Workspace(w=np.empty(size), q=np.empty((width + 1, size)), r=np.empty((width, width + 1)))
    _fit_genes(problem, workspace, found)
    return found


def _plain(values: np.ndarray) -> np.ndarray:
    """Of the one type that the kernel is compiled for. np.require would take as long as the fit."""
    return np.array(values, np.float64, order="C", copy=None if values.flags.writeable else True)


@lean_entry
def _fit_genes(problem: _Problem, workspace: _Workspace, found: LeastSquares) -> None:
    bounds, design, values, noise, v = problem.bounds, problem.design, problem.values, problem.noise, problem.v
    w, q, r = workspace.w, workspace.q, workspace.r
    (width, size), n_tested = design.shape, found.effects.shape[1]
    first = width - n_tested
    for gene in range(len(values)):
        leverage, influence, covariance = found.leverage[gene], found.influence[gene], found.covariance[gene]
        for i in range(size):
            w[i], q[width, i] = 1 / (noise[gene, i] + v[gene, i]), values[gene, i]
        for j in range(width):
            for i in range(size):
                q[j, i] = design[j, i]
        _centre_blocks(bounds, w, q, leverage)
        _orthogonalize(w, q, r)

        in_effects = squares = in_residuals = 0.0
        for j in range(width - 1, -1, -1):
            inverse = 1 / r[j, j]
            for i in range(size):
                leverage[i] += w[i] * q[j, i] ** 2 * inverse
            if j >= first:
                own, effect = j - first, 0.0
                for i in range(size):
                    influence[own, i] = w[i] * q[j, i] * inverse
                    in_effects += influence[own, i] * q[j, i] * w[i] * v[gene, i]
                for later in range(own + 1, n_tested):
                    _subtract(influence[own], r[j, first + later], influence[later])
                for i in range(size):
                    effect += influence[own, i] * values[gene, i]
                found.effects[gene, own] = effect
                for other in range(n_tested - 1, own - 1, -1):
                    total = inverse if other == own else 0.0
                    for later in range(own + 1, n_tested):
                        total -= r[j, first + later] * covariance[later, other]
                    covariance[own, other] = covariance[other, own] = total
        for i in range(size):
            found.residuals[gene, i] = q[width, i]
            squares += w[i] * q[width, i] ** 2
            in_residuals += (1 - leverage[i]) * w[i] * v[gene, i]
        found.residual_squares[gene], found.donors_in_effects[gene] = squares, in_effects / n_tested
        found.donors_in_residuals[gene] = in_residuals / (size - width - (len(bounds) - 1))


@lean_kernel
def _centre_blocks(bounds: np.ndarray, w: np.ndarray, q: np.ndarray, leverage: np.ndarray) -> None:
    """Taking off each block's weighted means is the same as fitting its intercept."""
    for block in range(len(bounds) - 1):
        start, stop, total = np.uint64(bounds[block]), np.uint64(bounds[block + 1]), 0.0
        for i in range(start, stop):
            total += w[i]
        for i in range(start, stop):
            leverage[i] = w[i] / total
        for j in range(len(q)):
            mean = 0.0
            for i in range(start, stop):
                mean += leverage[i] * q[j, i]
            for i in range(start, stop):
                q[j, i] -= mean


@lean_kernel
def _orthogonalize(w: np.ndarray, q: np.ndarray, r: np.ndarray) -> None:
    for j in range(len(r)):
        for later in range(j, len(q)):
            product = _weighted_product(w, q[j], q[later])
            r[j, later] = share = product if later == j else product / r[j, j]
            if later > j:
                _subtract(q[later], share, q[j])


@lean_kernel
def _subtract(values: np.ndarray, factor: float, others: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] -= factor * others[i]


@lean_kernel
def _weighted_product(w: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """In two sums, so that an addition need not wait for the one before."""
    half = len(w) // 2
    first, second = 0.0, w[-1] * a[-1] * b[-1] * (len(w) % 2)
    for i in range(half):
        first, second = first + w[i] * a[i] * b[i], second + w[half + i] * a[half + i] * b[half + i]
    return first + second
