"""What the table makes of a method's fold changes: intervals, shrunken values, thresholds and overall distances.

A method gives `log2fc`, `log2fc_se` and `log2fc_df`, the degrees of freedom with which the estimate's error over its
standard error follows Student's t. Where the error is smaller towards 0 than away from it, the method also gives
`log2fc_se_inward` for the 95% interval, and the lower side's own error. Every array is comparisons by genes.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri_exp

from sigemd_dask.kernels.common.shrinkage import shrink
from sigemd_dask.methods.common.base import Columns, with_pvalues
from sigemd_dask.methods.common.tails import LOG_10, NORMAL_QUANTILE, upward_error

FIRST_COLUMNS = ("log2fc", "log2fc_se", "log2fc_lower", "log2fc_upper", "log2fc_shrunk", "mean_expression")
HIDDEN_COLUMNS = ("log2fc_se_inward", "log2fc_se_lower_side", "log2fc_df", "log2fc_span")
# The `change` column: its texts, and their codes.
CHANGES = ("none", "up", "down", "shape")
NONE, UP, DOWN, SHAPE = np.arange(4, dtype=np.int8)

# A p-value that combines several tests understates the evidence about the mean, by about this much in z^2.
COST_OF_COMBINING = 2.0
# A larger standard error belongs to a gene that one side nearly lacks. It tells how far the change may lie beyond the
# estimate, and not how close to 0.
LARGEST_ERROR_TOWARDS_ZERO = 1.0
MOST_DEGREES = 1e9


def with_effects(columns: Columns, tested: np.ndarray, min_log2fc: float) -> Columns:
    """Add the interval, `log2fc_shrunk` and `score` to a method's own columns, and test against the threshold."""
    log2fc, error = columns["log2fc"], columns["log2fc_se"]
    quantile, inward = _student_quantile(columns["log2fc_df"]), columns.get("log2fc_se_inward", error)
    score = scores(columns)
    # A slope is shrunk as the change over its whole range, so that its unit makes no difference.
    span = columns.get("log2fc_span", 1.0)
    cautious = np.maximum(error.clip(max=LARGEST_ERROR_TOWARDS_ZERO / span), np.abs(log2fc) / _evidence(score))
    # A gene that a method's filter left out has p = 1, which says nothing against its change.
    cautious = np.where(tested, cautious, error)
    added = {
        "log2fc_lower": log2fc - quantile * np.where(log2fc > 0, inward, error),
        "log2fc_upper": log2fc + quantile * np.where(log2fc < 0, inward, error),
        "log2fc_shrunk": shrink(log2fc * span, cautious * span, tested) / span,
    }
    if min_log2fc:
        columns = beyond_threshold(columns, min_log2fc)
        score = scores(columns)
    columns = columns | added | {"score": score}
    return {name: columns[name] for name in (*FIRST_COLUMNS, *columns) if name not in HIDDEN_COLUMNS}


def beyond_threshold(columns: Columns, min_log2fc: float) -> Columns:
    """With the p-values of the test that |log2fc| exceeds a threshold, after TREAT (McCarthy and Smyth 2009).

    For the estimate x, its error s and the threshold t, p = P(T > (|x| - t) / s) + P(T > (|x| + t) / s). The error is
    at least that which the ordinary p-value implies, and the result is never below that p-value.
    """
    size, degrees = np.abs(columns["log2fc"]), np.minimum(columns["log2fc_df"], MOST_DEGREES)
    # Wallace (1959): a t of Student is about as rare as the normal deviate factor * sqrt(df ln(1 + t^2 / df)).
    factor = (8 * degrees + 1) / (8 * degrees + 3)
    with np.errstate(over="ignore"):
        ordinary = np.sqrt(degrees * np.expm1((_evidence(scores(columns)) / factor) ** 2 / degrees))
    error = np.maximum(_error_across(columns, size - min_log2fc), size / ordinary).clip(1e-9)
    near, far = (
        log_ndtr(-np.sign(t) * factor * np.sqrt(degrees * np.log1p(t**2 / degrees)))
        for t in ((size - min_log2fc) / error, (size + min_log2fc) / error)
    )
    neg_log10_p = np.minimum(np.logaddexp(near, far) / -LOG_10, columns["neg_log10_p"]).clip(0) + 0.0
    pvalue = np.maximum(with_pvalues({"neg_log10_p": neg_log10_p})["pvalue"], columns["pvalue"])
    return columns | {"neg_log10_p": neg_log10_p, "pvalue": pvalue}


def squared_differences(rows: pd.DataFrame, share: np.ndarray) -> np.ndarray:
    """Each gene's term of `distance`: (log2(1 + group's mean) - log2(1 + reference's mean))^2.

    The means are those that the fold change and `mean_expression` imply, if the group has this share of the cells.
    """
    log2fc, shrunk = rows["log2fc"].to_numpy(), rows["log2fc_shrunk"].to_numpy()
    # Shrinking takes out the noise, but also part of a small group's real changes. So what it took is shrunk by the
    # same factor and added back (Tukey's twicing), which restores a clear change and leaves noise near 0.
    kept = np.divide(shrunk, log2fc, out=np.zeros(len(log2fc)), where=log2fc != 0)
    half = shrunk * (2 - kept) / 2
    above, below = np.exp2(half), np.exp2(-half)
    middle = rows["mean_expression"].to_numpy() / (share * above + (1 - share) * below)
    return np.log2((1 + middle * above) / (1 + middle * below)) ** 2


def scores(rows: Any) -> np.ndarray:
    """The standard normal deviate that has each two-sided p-value, with the sign of the fold change."""
    # A rare gene can have a fold change of exactly 0, and then its detection gives the sign.
    direction = np.where(rows["log2fc"] == 0, rows["pct_group"] - rows["pct_reference"], rows["log2fc"])
    return -ndtri_exp(-LOG_10 * np.asarray(rows["neg_log10_p"]) - np.log(2)) * np.sign(direction) + 0.0


def changes(columns: Columns) -> np.ndarray:
    """The codes of CHANGES, for columns that are corrected and face the way they are shown."""
    up, down = columns["log2fc_lower"] > 0, columns["log2fc_upper"] < 0
    return (UP * up + DOWN * down + SHAPE * ~(up | down)) * columns["significant"]  # NONE is 0


def _error_across(columns: Columns, distance: np.ndarray) -> np.ndarray:
    """The error that holds this far towards 0, where the lower side's part falls with the number of errors."""
    if "log2fc_se_inward" not in columns:
        return columns["log2fc_se"]
    error, lower = columns["log2fc_se_inward"], columns["log2fc_se_lower_side"]
    other = (error**2 - upward_error(lower, NORMAL_QUANTILE) ** 2).clip(0)
    for _ in range(4):  # from above, so that stopping early is cautious
        error = np.sqrt(other + upward_error(lower, (distance / error.clip(1e-9)).clip(NORMAL_QUANTILE)) ** 2)
    return error


def _evidence(score: np.ndarray) -> np.ndarray:
    """The most standard errors by which the test's p-value lets the fold change lie from 0.

    A few counts can give a large ratio and a small standard error by chance, which the p-value allows for.
    """
    return np.sqrt(score**2 + COST_OF_COMBINING)


def _student_quantile(degrees: np.ndarray) -> np.ndarray:
    """Fisher's expansion of t's 97.5% point, within 3% from 2 degrees on. scipy's takes longer than a whole test."""
    z, inverse = NORMAL_QUANTILE, 1 / degrees
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + inverse * (terms[0] + inverse * (terms[1] + inverse * terms[2]))
