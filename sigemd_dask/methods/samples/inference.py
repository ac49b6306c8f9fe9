"""From samples' scores to p-values.

Under each covariance of the model a score's contrast is a t statistic, whose variance may stray from the nominal
one by about a rung of the ladder. Its p-value is averaged over the covariances, weighted by their probability given
the gene's residuals and the prior. With equal samples and a scaled chi-squared prior, that is a moderated t-test.
"""

from functools import cached_property

import numpy as np
from scipy.special import log_ndtr

from sigemd_dask.kernels.samples import CENTRE, NO_VARIANCE, SPREAD, Scores, regress
from sigemd_dask.methods.samples.model import Model
from sigemd_dask.methods.samples.prior import Evidence, signal_classes

# The degrees of freedom behind a nominal variance: it strays by a third, which bridges rungs that double.
NOMINAL_DEGREES = 20
# Each score's share of the chance of a false call: level, spread, centre and detection.
WEIGHTS = np.array([0.75, 0.12, 0.03, 0.1])
# A shape that rests on fewer cells than this is not tested.
FEWEST_SHAPE_CELLS = 10


class Fit:
    """One comparison's regressions for some genes. Arrays are genes by scores, and perhaps by covariances."""

    def __init__(self, scores: Scores, model: Model, exposure: np.ndarray, constant: np.ndarray) -> None:
        """`exposure` is, for each side, its cells' variance summed in units of one unthinned cell's."""
        self.model, moments = model, scores.moments
        self.tested = (moments["sides"].sum(-1) > NO_VARIANCE) & ~constant[:, None]
        shapes = moments[:, [SPREAD, CENTRE]]
        self.tested[:, [SPREAD, CENTRE]] &= shapes["second"] ** 2 >= FEWEST_SHAPE_CELLS * shapes["fourth"]
        self.variance = np.where(self.tested, moments["sides"].sum(-1), 1) / exposure.sum()
        self.side_variances = moments["sides"] / exposure / self.variance[..., None]
        self.z, self.squares = regress(scores.rows / np.sqrt(self.variance)[..., None], model.regression)
        self.scores = scores
        self.classes = signal_classes(scores.signal / moments["second"][:, 0].clip(NO_VARIANCE))

    @cached_property
    def log_likelihoods(self) -> np.ndarray:
        degrees = NOMINAL_DEGREES + self.model.degrees
        logs = -(self.model.log_determinants + degrees * np.log1p(self.squares / NOMINAL_DEGREES)) / 2
        return logs - logs.max(-1, keepdims=True)

    def evidence(self) -> Evidence:
        return Evidence((np.exp(self.log_likelihoods) * self.tested[..., None]).astype(np.float32), self.classes)

    def log_pvalues(self, log_prior: np.ndarray, cells: int) -> np.ndarray:
        degrees, moments = NOMINAL_DEGREES + self.model.degrees, self.scores.moments
        scale = (NOMINAL_DEGREES + self.squares) / degrees
        # As in Welch's test: the side that is measured worse may also be the one whose cells vary more.
        excess = ((self.side_variances - 1)[..., None] * self.model.noise_shares).sum(-2)
        t = self.z / np.sqrt(scale * (1 + excess.clip(0)))
        # As for a gamma variable, a unit's third cumulant is 2 variance^2 / mean; the cells' skew stands for 1 / mean.
        rarity = cells * moments["third"] / moments["second"].clip(NO_VARIANCE) ** 2
        skew = 2 * self.model.lopsidedness * np.sqrt(scale) * (np.sqrt(self.variance) * rarity)[..., None]
        log_p = np.log(2) + log_ndtr(-_normal_deviate(t, skew, degrees))
        posterior = self.log_likelihoods + log_prior[self.classes]
        return np.where(self.tested, _log_sum(posterior + log_p) - _log_sum(posterior), 0).clip(max=0)


def combine(log_p: np.ndarray) -> np.ndarray:
    """Simes's test with weights: the least of each p over the weight of all scores with one as small."""
    weights = ((log_p[..., None, :] <= log_p[..., None]) * WEIGHTS).sum(-1)
    return (log_p - np.log(weights)).min(-1).clip(max=0)


def _normal_deviate(t: np.ndarray, skew: np.ndarray, degrees: int) -> np.ndarray:
    """Where t lies in the long tail, a gamma's deviance replaces t^2. Then z^2 = (d - 1/2) log(1 + t^2 / d)."""
    x = (skew * t / 2).clip(1e-4)
    squared = t**2 * 2 * (x - np.log1p(x)) / x**2
    return np.sqrt((degrees - 0.5) * np.log1p(squared / degrees))


def _log_sum(logs: np.ndarray) -> np.ndarray:
    largest = logs.max(-1)
    return largest + np.log(np.exp(logs - largest[..., None]).sum(-1))
