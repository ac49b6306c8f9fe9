"""How much donors differ, learnt from many genes, since a few samples say little about one.

Donors who differ by a given fold add a ratio in proportion to a gene's signal, its squared mean over its variance.
So the distribution of log2(ratio / signal) is nearly the same for all genes. It is estimated without a formula,
by smoothed expectation-maximisation, first for all genes and then for those of like signal.
"""

from typing import NamedTuple

import numpy as np

# Classes of log2 signal. Genes beyond either end join the nearest.
LOWEST_CLASS, CLASSES = -9, 14
CLASS_WIDTH = 1.5
# Genes' worth of belief that any ratio is possible, which keeps the tails heavy...
OPEN_MIND = 1.0
# ...and that a class is like all genes.
LIKE_ALL = 30.0
SMOOTHING = 0.1
SHARE_ROUNDS, COMMON_ROUNDS, CLASS_ROUNDS = 10, 40, 15


class Evidence(NamedTuple):
    likelihoods: np.ndarray  # genes by scores by covariances, relative to their largest; 0 for a score not tested
    classes: np.ndarray  # of each gene


def signal_classes(signal: np.ndarray) -> np.ndarray:
    return (np.round(np.log2(signal.clip(2.0**LOWEST_CLASS))) - LOWEST_CLASS).clip(max=CLASSES - 1).astype(np.int64)


def fit_prior(evidence: Evidence, n_ratios: int) -> np.ndarray:
    """Classes by scores by covariances: the logarithm of each covariance's probability."""
    priors = []
    for likelihoods in evidence.likelihoods.swapaxes(0, 1):
        tested = likelihoods.any(1)
        by_share = likelihoods[tested].astype(np.float64).reshape(-1, likelihoods.shape[1] // n_ratios, n_ratios)
        priors.append(_fit(by_share, evidence.classes[tested]))
    return np.log(np.stack(priors, 1))


def _fit(likelihoods: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """From genes by shares by ratios, to classes by covariances. A fold is a step of log2(ratio / signal)."""
    _, n_shares, n_ratios = likelihoods.shape
    folds = np.arange(n_ratios + CLASSES - 1)
    ratio_of_fold = (folds + np.arange(CLASSES)[:, None] - (CLASSES - 1)).clip(0, n_ratios - 1)
    to_ratios = ratio_of_fold[..., None] == np.arange(n_ratios)
    smoother = np.where(np.abs(folds - folds[:, None]) == 1, SMOOTHING, 0.0)
    smoother += np.diag(1 - smoother.sum(1))
    flat = np.full(len(folds), 1 / len(folds))

    def by_fold(shares: np.ndarray) -> np.ndarray:
        return np.take_along_axis(np.einsum("gsr,s->gr", likelihoods, shares), ratio_of_fold[classes], 1)

    def improved(prior: np.ndarray, of_genes: np.ndarray) -> np.ndarray:
        return _normalized(_normalized(of_genes * prior).sum(0) @ smoother + OPEN_MIND * flat)

    common, shares = flat, np.full(n_shares, 1 / n_shares)
    for _ in range(SHARE_ROUNDS if n_shares > 1 else 0):
        common = improved(common, by_fold(shares))
        of_shares = np.einsum("gsr,gr->gs", likelihoods, (common @ to_ratios)[classes])
        shares = _normalized(_normalized(of_shares * shares).sum(0) + OPEN_MIND)
    of_genes = by_fold(shares)
    for _ in range(COMMON_ROUNDS):
        common = improved(common, of_genes)

    nearness = np.exp(-(((np.arange(CLASSES)[:, None] - classes) / CLASS_WIDTH) ** 2) / 2)
    priors = np.tile(common, (CLASSES, 1))
    for _ in range(CLASS_ROUNDS):
        priors = _normalized(nearness @ _normalized(of_genes * priors[classes]) @ smoother + LIKE_ALL * common)
    return np.einsum("cf,cfr,s->csr", priors, to_ratios, shares).reshape(CLASSES, -1)


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(-1, keepdims=True)
