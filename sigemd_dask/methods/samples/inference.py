"""From samples' scores to p-values.

Under each covariance of the model a score's contrast is a t statistic, whose variance may stray from the nominal
one by about a rung of the ladder. Its p-value is averaged over the covariances, weighted by their probability given
the gene's residuals and the prior. With equal samples and a scaled chi-squared prior, that is a moderated t-test.
"""

from functools import cached_property

import numpy as np
from scipy.special import digamma, log_ndtr

from sigemd_dask.kernels.histogram import GROUP, REFERENCE
from sigemd_dask.kernels.samples import CENTRE, LEVEL, NO_VARIANCE, SPREAD, Scores, regress
from sigemd_dask.methods.samples.layout import Contrast
from sigemd_dask.methods.samples.prior import Evidence, Prior, signal_classes

# The degrees of freedom behind a nominal variance: it strays by a quarter, which bridges rungs that double.
NOMINAL_DEGREES = 40
# Each score's share of the chance of a false call: level, spread, centre and detection.
WEIGHTS = np.array([0.85, 0.09, 0.02, 0.04])
# A shape that rests on fewer cells than this is not tested.
FEWEST_SHAPE_CELLS = 10
LOWEST_RELATIVE_LEVEL = 0.05
LOG_GUARD = 0.5
# Up to this ratio of the sides' samples, a pooled variance serves whatever each side's is.
BALANCED = 1.3


class Fit:
    """One comparison's regressions for some genes. Arrays are genes by scores, and perhaps by covariances."""

    def __init__(self, scores: Scores, contrast: Contrast, constant: np.ndarray) -> None:
        self.scores, self.model, moments, cells = scores, contrast.model, scores.moments, contrast.cells
        self.contrast = contrast
        self.tested = (moments["sides"].sum(-1) > NO_VARIANCE) & ~constant[:, None]
        shapes = moments[:, [SPREAD, CENTRE]]
        self.tested[:, [SPREAD, CENTRE]] &= shapes["second"] ** 2 >= FEWEST_SHAPE_CELLS * shapes["fourth"]
        second, mean = moments["second"].clip(NO_VARIANCE) / cells.sum(), scores.total / cells.sum()
        self.classes = signal_classes(mean**2 / second[:, LEVEL])

        # From here on a score is in deviations of one cell.
        exposure = np.bincount(contrast.side, contrast.noise * cells**2)
        deviation = np.sqrt(np.where(self.tested, moments["sides"].sum(-1), 1) / exposure.sum())
        means = scores.sums / cells / deviation[..., None]
        self.side_variances = moments["sides"] / exposure / deviation[..., None] ** 2
        # As for a gamma variable, a unit's third cumulant is 2 variance^2 / mean. The cells' skew stands for 1 / mean.
        self.skewing = 2 * deviation * moments["third"] / cells.sum() / second**2
        self._take_logs(means[:, LEVEL], np.expm1(mean * np.log(2)) / np.log(2) / deviation[:, LEVEL], contrast)
        self.rows = means[..., GROUP::2] - means[..., REFERENCE::2] if self.model.paired else means
        self.z, self.squares = regress(self.rows, self.model.regression)

    def _take_logs(self, levels: np.ndarray, floor: np.ndarray, contrast: Contrast) -> None:
        """Donors and groups multiply expression, so put levels on a log scale, on which zero lies at -floor.

        The logarithm biases a noisy unit. That is corrected to first order, and the floor is lowered until what
        remains is small beside the error of a mean of all units.
        """
        floor = np.sqrt(floor**2 + LOG_GUARD * len(contrast.noise) * contrast.noise.max())[:, None]
        relative = (1 + levels / floor).clip(LOWEST_RELATIVE_LEVEL)
        levels[:] = floor * np.log(relative) + contrast.noise / (2 * floor)
        for side in (GROUP, REFERENCE):
            own = contrast.side == side
            self.side_variances[:, LEVEL, side] /= np.average(relative[:, own], 1, contrast.cells[own]) ** 2
        skewing = self.skewing[:, LEVEL]
        skewing -= np.minimum(3 / floor[:, 0], skewing.clip(0))

    @cached_property
    def log_likelihoods(self) -> np.ndarray:
        degrees = NOMINAL_DEGREES + self.model.degrees
        logs = -(self.model.log_determinants + degrees * np.log1p(self.squares / NOMINAL_DEGREES)) / 2
        return logs - logs.max(-1, keepdims=True)

    def evidence(self) -> Evidence:
        likelihoods = np.exp(self.log_likelihoods) * self.tested[..., None]
        residuals = np.einsum("gr,pr->gp", self.rows[:, LEVEL], self.model.probes)
        deviates = self._deviates(1)[:, LEVEL]
        return Evidence(
            likelihoods.astype(np.float32), self.classes, deviates.astype(np.float32), residuals, self._imbalances()
        )

    def _imbalances(self) -> np.ndarray:
        """For each gene's level, or NaN: the unbiased log ratio of the group's variance between samples to the
        reference's, and the group's share of the contrast's variance and of the pooled one."""
        degrees = np.bincount(self.contrast.side) - 1
        if degrees.max() + 1 <= BALANCED * (degrees.min() + 1):
            return np.full((len(self.rows), 3), np.nan)
        likeliest = self.log_likelihoods[:, LEVEL].argmax(-1) % len(self.model.ratios)
        precisions = 1 / (self.contrast.noise + self.model.ratios[likeliest, None])
        logs, errors = [], []
        for side, half in zip((GROUP, REFERENCE), degrees / 2, strict=True):
            levels, weights = (values[:, self.contrast.side == side] for values in (self.rows[:, LEVEL], precisions))
            squares = (weights * (levels - np.average(levels, 1, weights)[:, None]) ** 2).sum(1)
            logs.append(np.log(np.where(self.tested[:, LEVEL] & (squares > 1e-6), squares, np.nan)) - digamma(half))
            errors.append(1 / weights.sum(1))
        of_pool = np.full(len(self.rows), degrees[GROUP] / degrees.sum())
        return np.stack([logs[0] - logs[1], errors[0] / (errors[0] + errors[1]), of_pool], 1)

    def log_pvalues(self, prior: Prior) -> np.ndarray:
        log_p = np.log(2) + log_ndtr(-self._deviates(prior.inflation * prior.unevenness[self.classes, None, None]))
        posterior = self.log_likelihoods + prior.log_chances[self.classes]
        return np.where(self.tested, _log_sum(posterior + log_p) - _log_sum(posterior), 0).clip(max=0)

    def _deviates(self, inflation: float | np.ndarray) -> np.ndarray:
        degrees = NOMINAL_DEGREES + self.model.degrees
        scale = (NOMINAL_DEGREES + self.squares) / degrees
        # As in Welch's test: the side that is measured worse may also be the one whose cells vary more.
        excess = ((self.side_variances - 1)[..., None] * self.model.noise_shares).sum(-2)
        t = self.z / np.sqrt(inflation * scale * (1 + excess.clip(0)))
        return _normal_deviate(t, self.model.lopsidedness * np.sqrt(scale) * self.skewing[..., None], degrees)

    def combine(self, log_p: np.ndarray) -> np.ndarray:
        """Simes's test with weights: the least of each p over the weight of all scores with one as small."""
        weights = (WEIGHTS * self.tested).clip(1e-9)
        reached = ((log_p[:, None] <= log_p[..., None]) * weights[:, None]).sum(-1) / weights.sum(-1, keepdims=True)
        return (log_p - np.log(reached)).min(-1).clip(max=0)


def _normal_deviate(t: np.ndarray, skew: np.ndarray, degrees: int) -> np.ndarray:
    """Where t lies in the long tail, a gamma's deviance replaces t^2. Then z^2 = (d - 1/2) log(1 + t^2 / d)."""
    x = (skew * t / 2).clip(1e-4)
    squared = t**2 * 2 * (x - np.log1p(x)) / x**2
    return np.sqrt((degrees - 0.5) * np.log1p(squared / degrees))


def _log_sum(logs: np.ndarray) -> np.ndarray:
    largest = logs.max(-1)
    return largest + np.log(np.exp(logs - largest[..., None]).sum(-1))
