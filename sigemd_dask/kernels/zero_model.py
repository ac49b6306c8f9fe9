"""The zero model: a logistic regression of whether a cell detects a gene, with a weak prior.

A gene enters only through X'z, for the design X and the detection indicator z. The cells enter only through the
distinct rows of X and their weights, so a fit costs the same for any number of cells.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.compiling import kernel, lean_kernel
from sigemd_dask.kernels.elementary import exp, log1p

MOST_ROUNDS = 100
TOLERANCE = 1e-8


class LogisticModels(NamedTuple):
    """Several models with the same terms, of which the first is the intercept."""

    designs: np.ndarray  # models by terms by rows, padded
    weights: np.ndarray  # models by rows: the cells that a row stands for
    rows: np.ndarray  # of each model, without the padding
    prior_scales: np.ndarray  # models by terms, of priors centred on 0; the intercept's applies at `means`
    means: np.ndarray  # models by terms


class LogisticFits(NamedTuple):
    coefficients: np.ndarray  # ... by terms
    covariances: np.ndarray  # ... by terms by terms
    deviances: np.ndarray


def stack_models(models: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> LogisticModels:
    """Each model is its design (terms by distinct rows), its rows' weights and its terms' prior scales."""
    rows = np.array([len(weights) for _, weights, _ in models], np.int64)
    prior_scales = np.array([scales for _, _, scales in models], np.float64)
    designs, weights = np.zeros((*prior_scales.shape, rows.max())), np.zeros((len(rows), rows.max()))
    for number, (design, own_weights, _) in enumerate(models):
        designs[number, :, : rows[number]], weights[number, : rows[number]] = design, own_weights
    means = np.array([np.average(design, 1, own_weights) for design, own_weights, _ in models])
    return LogisticModels(designs, weights, rows, prior_scales, means)


def fit_models(models: LogisticModels, detections: np.ndarray, cauchy: bool = True) -> LogisticFits:
    """Fit every model to every gene, given X'z as models by genes by terms. The priors are Cauchy or normal."""
    shape, terms = detections.shape[:2], detections.shape[2]
    fits = LogisticFits(np.empty((*shape, terms)), np.empty((*shape, terms, terms)), np.empty(shape))
    scratch = np.empty((4, models.weights.shape[1])), np.empty((2, terms))
    _fit_all(*models, np.ascontiguousarray(detections, np.float64), cauchy, *fits, *scratch)
    return fits


def fit_logistic(
    design: np.ndarray, weights: np.ndarray, detections: np.ndarray, prior_scales: np.ndarray, cauchy: bool = True
) -> LogisticFits:
    """Fit one model to every gene, given X'z as genes by terms."""
    fits = fit_models(stack_models([(design, weights, prior_scales)]), detections[None], cauchy)
    return LogisticFits(*(array[0] for array in fits))


@kernel
def _fit_all(
    designs: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    prior_scales: np.ndarray,
    means: np.ndarray,
    detections: np.ndarray,
    cauchy: bool,
    coefficients: np.ndarray,
    covariances: np.ndarray,
    deviances: np.ndarray,
    by_row: np.ndarray,
    by_term: np.ndarray,
) -> None:
    for model in range(len(rows)):
        for gene in range(detections.shape[1]):
            deviances[model, gene] = _fit(
                designs[model], weights[model, : rows[model]], detections[model, gene], prior_scales[model],
                means[model], cauchy, coefficients[model, gene], covariances[model, gene], by_row, by_term,
            )  # fmt: skip


@lean_kernel
def _fit(
    design: np.ndarray,
    weights: np.ndarray,
    detections: np.ndarray,
    prior_scales: np.ndarray,
    means: np.ndarray,
    cauchy: bool,
    b: np.ndarray,
    covariance: np.ndarray,
    by_row: np.ndarray,
    by_term: np.ndarray,
) -> float:
    """Reweighted least squares, with the Cauchy priors as normal ones whose variances are re-estimated.

    With w = mu (1 - mu) and P the identity whose first row holds the terms' means, each round sets
    V = (X'WX + P' diag(1 / sd^2) P)^-1,  b = V X'(w eta + z - mu),  sd_j^2 = (b_j^2 + V_jj + scale_j^2) / 2.
    """
    terms, rows = len(design), len(weights)
    eta, w, response, work = by_row[0], by_row[1], by_row[2], by_row[3]
    score, prior_variance = by_term[0], by_term[1]
    # The start mu = (z + 1/2) / 2 has w = 3/16 in every cell, and w eta + z - mu = start (2 z - 1).
    start = 3 / 16 * math.log(3) + 1 / 4
    for row in range(rows):
        w[row], response[row] = 3 / 16 * weights[row], -start * weights[row]
    for j in range(terms):
        prior_variance[j] = prior_scales[j] * prior_scales[j]

    deviance = math.inf
    for round_ in range(MOST_ROUNDS):
        for j in range(terms):
            score[j] = detections[j] * (2 * start if round_ == 0 else 1.0) + _dot(design[j], response, rows)
            for row in range(rows):
                work[row] = design[j, row] * w[row]
            for k in range(j + 1):
                total = means[j] * means[k] / prior_variance[0] + _dot(design[k], work, rows)
                covariance[j, k] = covariance[k, j] = total
            if j:
                covariance[j, j] += 1 / prior_variance[j]
        _invert(covariance)

        log_likelihood = 0.0
        for row in range(rows):
            eta[row] = 0
        for j in range(terms):
            total = 0.0
            for k in range(terms):
                total += covariance[j, k] * score[k]
            b[j] = total
            log_likelihood += total * detections[j]
            if cauchy:
                prior_variance[j] = (total * total + covariance[j, j] + prior_scales[j] * prior_scales[j]) / 2
            for row in range(rows):
                eta[row] += total * design[j, row]
        for row in range(rows):
            odds = exp(-abs(eta[row]))
            larger = 1 / (1 + odds)
            w[row] = weights[row] * odds * larger * larger
            response[row] = w[row] * eta[row] - weights[row] * (larger if eta[row] > 0 else odds * larger)
            work[row] = max(eta[row], 0.0) + log1p(odds)
        log_likelihood -= _dot(weights, work, rows)

        previous, deviance = deviance, -2 * log_likelihood
        if abs(deviance - previous) < TOLERANCE * (0.1 + abs(deviance)):
            break
    return deviance


@lean_kernel
def _dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    """In four running sums, which do not wait for each other."""
    s0 = s1 = s2 = s3 = 0.0
    for quarter in range(size // 4):
        at = 4 * quarter
        s0 += a[at] * b[at]
        s1 += a[at + 1] * b[at + 1]
        s2 += a[at + 2] * b[at + 2]
        s3 += a[at + 3] * b[at + 3]
    for at in range(size // 4 * 4, size):
        s0 += a[at] * b[at]
    return (s0 + s1) + (s2 + s3)


@lean_kernel
def _invert(matrix: np.ndarray) -> None:
    """Gauss-Jordan in place. The prior keeps the matrix positive definite, so no pivoting is needed."""
    size = len(matrix)
    for k in range(size):
        pivot = 1 / matrix[k, k]
        matrix[k, k] = 1
        for j in range(size):
            matrix[k, j] *= pivot
        for i in range(size):
            if i != k:
                factor = matrix[i, k]
                matrix[i, k] = 0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
