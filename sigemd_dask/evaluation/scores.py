"""How good a list of calls, or a ranking, is against known answers."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtr

BOOTSTRAPS = 2000
CURVE_POINTS = 201


def ratio(part: float, whole: float) -> float:
    """NaN where there is nothing to take a share of, as for the precision of no calls."""
    return float(part / whole) if whole else np.nan


def call_scores(called: np.ndarray, changed: np.ndarray) -> dict[str, float]:
    true, false = int(np.sum(called & changed)), int(np.sum(called & ~changed))
    positives, negatives = int(np.sum(changed)), int(np.sum(~changed))
    return {
        "true_positives": true,
        "false_positives": false,
        "sensitivity": ratio(true, positives),
        "false_positive_rate": ratio(false, negatives),
        "accuracy": ratio(true + negatives - false, positives + negatives),
        "precision": ratio(true, true + false),
        "f1": ratio(2 * true, true + false + positives),
    }


def auc(score: np.ndarray, changed: np.ndarray) -> float:
    """The chance that a changed gene outscores another, with a tie counted as half."""
    level = _levels(score)
    return _auc_of_levels(level[changed], level[~changed], len(level))


def _levels(score: np.ndarray) -> np.ndarray:
    return np.unique(score, return_inverse=True)[1]


def _auc_of_levels(positives: np.ndarray, negatives: np.ndarray, levels: int) -> float:
    # On levels that are found once, a bootstrap round needs no sorting.
    tied = np.bincount(negatives, minlength=levels)
    return ratio((np.cumsum(tied) - tied / 2)[positives].sum(), len(positives) * len(negatives))


def roc_points(score: np.ndarray, changed: np.ndarray) -> pd.DataFrame:
    """The ROC curve at evenly spaced false-positive rates."""
    from sklearn.metrics import roc_curve

    false, true, _ = roc_curve(changed, score)
    rates = np.linspace(0, 1, CURVE_POINTS)
    return pd.DataFrame({"false_positive_rate": rates, "sensitivity": np.interp(rates, false, true)})


def bootstrap_aucs(scores: Mapping[str, np.ndarray], changed: np.ndarray, seed: int) -> pd.DataFrame:
    """A column of AUCs for each method. A round redraws changed and other genes apart, alike for all methods."""
    rng, levels = np.random.default_rng(seed), [_levels(score) for score in scores.values()]
    classes, rounds = (np.flatnonzero(changed), np.flatnonzero(~changed)), []
    for _ in range(BOOTSTRAPS):
        positives, negatives = (rng.choice(genes, len(genes)) for genes in classes)
        rounds.append([_auc_of_levels(level[positives], level[negatives], len(level)) for level in levels])
    return pd.DataFrame(rounds, columns=list(scores))


def auc_tests(aucs: Mapping[str, float], drawn: pd.DataFrame) -> pd.DataFrame:
    """For each pair, the two-sided normal tail of the difference in AUC over its bootstrap sd."""
    rows = []
    for method, other in combinations(aucs, 2):
        difference, sd = aucs[method] - aucs[other], (drawn[method] - drawn[other]).std()
        z = abs(difference) / sd if sd else np.inf if difference else 0.0
        rows.append((method, other, difference, sd, max(2 * ndtr(-z), np.finfo(float).tiny)))
    return pd.DataFrame(rows, columns=["method", "other", "difference", "standard_error", "pvalue"])
