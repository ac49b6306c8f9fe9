"""Tails of test statistics and their combination, in logarithms, which stay ordered where p would underflow."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betaln, hyp2f1, log_ndtr, ndtri, stdtr

LOG_10 = math.log(10)
NORMAL_QUANTILE = float(ndtri(0.975))  # of a 95% interval
_UNDERFLOW = 1e-290


def normal_neg_log10_p(z: np.ndarray) -> np.ndarray:
    """Both tails."""
    return -(math.log(2) + log_ndtr(-np.abs(z))) / LOG_10


def student_neg_log10_p(t: np.ndarray, df: np.ndarray | float) -> np.ndarray:
    """Both tails: I_x(df/2, 1/2) at x = df / (df + t^2)."""
    p = 2 * stdtr(df, -np.abs(t))
    log_p = np.log(np.maximum(p, _UNDERFLOW))
    # I_x(a, 1/2) = x^a (1 - x)^(-1/2) F(1, 1/2; a + 1; x / (x - 1)) / (a B(a, 1/2))
    far = p < _UNDERFLOW
    a = np.broadcast_to(df, t.shape)[far] / 2
    odds = t[far] ** 2 / (2 * a)
    series = hyp2f1(1, 0.5, a + 1, -1 / odds, out=1 - 0.5 / ((a + 1) * odds), where=a < 100)
    log_p[far] = -a * np.log1p(odds) + np.log1p(1 / odds) / 2 + np.log(series / a) - betaln(a, 0.5)
    return -log_p / LOG_10


def upward_error(error: np.ndarray, z: np.ndarray | float) -> np.ndarray:
    """The error of a count's log2 that holds at z errors upwards.

    A few counts leave a rate's logarithm open far downwards, but not upwards: with the error s in natural logarithms,
    the score interval reaches up by 2 asinh(z s / 2), and not by z s (Newcombe 2001).
    """
    scale = z * math.log(2) / 2
    return np.arcsinh(scale * error) / scale


def simes(log_pvalues: Sequence[np.ndarray], weights: Sequence[np.ndarray | float]) -> np.ndarray:
    """The least of each p-value over the summed weight of all that are as small, in logarithms. Weights sum to 1."""
    combined = np.zeros(log_pvalues[0].shape)
    for own in log_pvalues:
        as_small = sum(weight * (other <= own) for other, weight in zip(log_pvalues, weights, strict=True))
        with np.errstate(divide="ignore"):  # a p-value with no weight cannot decide
            np.minimum(combined, own - np.log(as_small), out=combined)
    return combined
