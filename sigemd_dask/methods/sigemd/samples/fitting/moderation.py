"""P-values and standard errors that borrow from all genes, since a few samples say little about one gene's variance.

Only the variance that donors add is unknown: the noise is known from the cells. Its distribution over genes is learnt
with no formula, as the chances of a ladder of values. A gene's p-value is the mean of those that the values give,
weighted by their chances given its residuals. With equal samples and a scaled inverse chi-squared distribution of
variances, this is limma's moderated test.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, digamma, gammaln, log_ndtr, ndtri_exp

from sigemd_dask.kernels.samples.ladder import LADDER, LADDER_DEGREES, Posterior, weigh_ladder
from sigemd_dask.methods.sigemd.samples import constants
from sigemd_dask.methods.sigemd.samples.composition import common_value
from sigemd_dask.methods.sigemd.samples.fitting.differences import largest_difference
from sigemd_dask.methods.sigemd.samples.fitting.regression import Model, fit, wald_statistics
from sigemd_dask.methods.sigemd.samples.scores import Score

EM_ROUNDS, SIDE_ROUNDS = 60, 5
FEWEST_GENES_FOR_SIDES = 30


class Prior(NamedTuple):
    """What many genes tell about one score in one model."""

    donor_variance: np.ndarray  # the typical one, for each observation
    dispersion: float  # that of the gene for which it is typical
    log_chances: np.ndarray  # of the ladder's values
    centre: np.ndarray  # the effects of an unchanged gene
    centre_variance: np.ndarray  # how far that may be from the truth
    effective_genes: float  # how many genes share the correction, counted by their weights


class Estimate(NamedTuple):
    """By gene."""

    effect: np.ndarray
    error: np.ndarray  # its standard error
    degrees: np.ndarray  # of the t distribution that an effect's error over its standard error follows
    log_p: np.ndarray  # the natural logarithm of the p-value of all tested coefficients

    @classmethod
    def of_nothing(cls, n_genes: int) -> "Estimate":
        return cls(*np.array([[0], [np.inf], [np.inf], [0]]).repeat(n_genes, 1))


def learn_prior(model: Model, score: Score, typical_variance: float, centred: bool, effective_genes: float) -> Prior:
    """If `centred`, most genes are taken to be unchanged, and what their effects have in common is no effect."""
    values, noise, _, dispersions, _ = model.observe(score)
    precise = np.argsort(noise.mean(1), kind="stable")[: len(noise) // 2 + 1]
    dispersion = max(float(np.median(dispersions[precise])) if len(noise) else 0.0, constants.LEAST_DISPERSION)
    typical_variance *= 1 if model.between_donors else constants.WITHIN_DONOR_SHARE
    donor_variance = typical_variance * _variance_factors(model, values, noise, typical_variance)
    fitted = fit(model, values, noise, donor_variance * _variability(dispersions, dispersion))
    ladder = weigh_ladder(fitted, model.degrees, np.zeros(len(LADDER)))
    likelihoods = np.exp(ladder.log_chances)
    chances = np.full(len(LADDER), 1 / len(LADDER))
    for _ in range(EM_ROUNDS):
        # One more gene, spread over the ladder, keeps every value possible.
        chances = chances * ((1 / (likelihoods @ chances)) @ likelihoods) + 1 / len(LADDER)
        chances /= chances.sum()
    if model.between_donors:
        chances = _widened(chances, model.degrees)

    centre = np.zeros(model.n_tested)
    if centred:
        posterior = likelihoods * chances
        scale = (posterior * ladder.nominal).sum(1) / posterior.sum(1)
        spans = np.ptp(model.points, axis=0)  # so that a slope's unit makes no difference
        variances = np.diagonal(fitted.covariance, 0, 1, 2) * scale[:, None]
        centre = common_value((fitted.effects * spans).T, (variances * spans**2).T) / spans
    return Prior(donor_variance, dispersion, np.log(chances), centre, np.zeros(model.n_tested), effective_genes)


def moderated_test(model: Model, score: Score, prior: Prior) -> Estimate:
    """A gene that is not testable has no effect, and p = 1."""
    observed = model.observe(score)
    donor_variance = prior.donor_variance * _variability(observed.dispersion, prior.dispersion)
    fitted = fit(model, observed.values, observed.noise, donor_variance)
    posterior = weigh_ladder(fitted, model.degrees, prior.log_chances)

    effects, variances = fitted.effects - prior.centre, np.diagonal(fitted.covariance, 0, 1, 2)
    added = np.full(variances.shape, prior.centre_variance)
    if score.test_noise is not score.noise:
        added += (fitted.influence**2 @ (observed.test_noise - observed.noise)[..., None])[..., 0]
    scales = (posterior.nominal + (added / variances).sum(1, keepdims=True) / model.n_tested) * posterior.correction
    degrees, wald = LADDER_DEGREES + model.degrees, wald_statistics(effects, fitted.covariance)
    # Bartlett's transformation of an F statistic to a chi-squared one, which is accurate at these degrees of freedom.
    chi_squared = (degrees + model.n_tested / 2 - 1) * np.log1p(wald[:, None] / (scales * degrees))
    log_p = _log_sum(posterior.log_chances + _log_chi_squared_tail(chi_squared, model.n_tested))
    scale, t_degrees = _nearest_t(posterior, degrees)
    effect, variance = effects[:, 0], variances[:, 0] * scale
    if model.joint:
        effect, variance = largest_difference(
            model.points, effects, fitted.covariance * scale[:, None, None], t_degrees
        )
    if model.between_donors:
        log_p = np.maximum(log_p, _log_chance_of_two_states(effect * model.span, model.degrees, prior.effective_genes))

    estimate = Estimate.of_nothing(len(score.testable))
    for column, values in zip(estimate, (effect, np.sqrt(variance), t_degrees, np.minimum(log_p, 0)), strict=True):
        column[score.testable] = values
    return estimate


def combine(estimates: list[Estimate], joint: bool) -> Estimate:
    """One estimate from independent ones.

    Of one coefficient, the weights are the inverse variances, the degrees of freedom Satterthwaite's, and the p-value
    Stouffer's. Joint tests see different differences, so the p-value is Fisher's, and the surest gives the effect.
    """
    if len(estimates) == 1:
        return estimates[0]
    effects, errors, degrees, log_p = (np.column_stack(values) for values in zip(*estimates, strict=True))
    if joint:
        surest = np.arange(len(log_p)), log_p.argmin(1)
        fisher = _log_chi_squared_tail(-2 * log_p.sum(1), 2 * len(estimates))
        return Estimate(effects[surest], errors[surest], degrees[surest], fisher)
    precisions = np.maximum(errors**-2.0, 1e-300)
    shares = precisions / precisions.sum(1, keepdims=True)
    deviate = (np.sqrt(shares) * np.sign(effects) * ndtri_exp(log_p - np.log(2))).sum(1)
    with np.errstate(divide="ignore"):
        return Estimate(
            effect=(shares * effects).sum(1),
            error=(errors**-2.0).sum(1) ** -0.5,
            degrees=1 / (shares**2 / degrees).sum(1),
            log_p=np.minimum(_log_chi_squared_tail(deviate**2, 1), 0),
        )


def _variability(dispersions: np.ndarray, typical: float) -> np.ndarray:
    """A factor on the donors' variance. They differ in their mix of cell states, so in genes that vary by cell."""
    return (1 + dispersions / typical) / 2


def _widened(chances: np.ndarray, degrees: int) -> np.ndarray:
    """Allow for an error that all genes share. They move in programmes, which a few donors can split by chance.

    Each value of the ladder is spread as a variance is when it was estimated with a few degrees of freedom.
    """
    log_ratios = np.log(LADDER[:, None] / LADDER)
    shared_degrees = constants.PRIOR_DEGREES + constants.PRIOR_DEGREES_PER_RESIDUAL * degrees
    spread = np.exp(-shared_degrees / 2 * (log_ratios + np.exp(-log_ratios) - 1))
    return (spread / spread.sum(0)) @ chances


def _nearest_t(posterior: Posterior, degrees: int) -> tuple[np.ndarray, np.ndarray]:
    """The squared scale and the degrees of the t distribution that is nearest to each gene's mixture of them.

    The two agree in the mean and variance of the log variance. For f degrees, the latter is about 2 / (f - 1).
    """
    nearest = 1 + 2 / (posterior.variance_of_log_scale + 2 / (degrees - 1))
    return np.exp(posterior.mean_log_scale + digamma(nearest / 2) - digamma(degrees / 2)) * degrees / nearest, nearest


def _log_chance_of_two_states(differences: np.ndarray, degrees: int, effective_genes: float) -> np.ndarray:
    """That the donors' sex or genotype follows the design by chance, which leaves no trace in the residuals."""
    share = min(constants.TWO_STATE_GENES / effective_genes, constants.MOST_TWO_STATE_SHARE)
    tail = _log_chi_squared_tail((differences / constants.TWO_STATE_DEVIATION) ** 2, 1)
    return np.log(share) - degrees * np.log(2) + tail


def _variance_factors(model: Model, values: np.ndarray, noise: np.ndarray, typical_variance: float) -> np.ndarray:
    """For each observation, how much its group's donors vary beside all donors, over many genes.

    A few patients who vary more than many controls dominate the error of the effect, but not the pooled residuals.
    """
    groups = model.variance_groups
    factors, sizes = np.ones(len(groups)), np.bincount(groups)
    # Only genes whose noise is not far above the donors' variance tell anything about it.
    telling = np.median(noise, 1) < 3 * typical_variance
    if len(sizes) == 1 or np.count_nonzero(telling) < FEWEST_GENES_FOR_SIDES:
        return factors
    values, noise = values[telling], noise[telling]
    for _ in range(SIDE_ROUNDS):
        fitted = fit(model, values, noise, typical_variance * factors)
        # Each gene's own variance between donors, by moments, with three degrees of freedom at the typical one.
        share = fitted.donors_in_residuals
        excess = (fitted.residual_squares / share - model.degrees * (1 / share - 1)).clip(0)
        own = typical_variance * ((excess + 3) / (model.degrees + 3))[:, None] * factors
        squares = (fitted.residuals**2 / (own + noise)).clip(max=9).sum(0)
        freedom = (1 - fitted.leverage).sum(0)
        factors *= ((np.bincount(groups, squares) + 1) / (np.bincount(groups, freedom) + 1))[groups]
        factors /= factors.mean()
    # Donors differ in this by chance too, so a small ratio is ignored and a large one is kept nearly whole.
    logs, tolerance = np.log(factors), np.log(constants.EQUAL_VARIANCE_RATIO)
    factors = np.exp(logs * (1 - (tolerance / max(np.ptp(logs), tolerance)) ** 2))
    return factors / factors.mean()


def _log_chi_squared_tail(statistics: np.ndarray, degrees: int) -> np.ndarray:
    if degrees == 1:
        return np.log(2) + log_ndtr(-np.sqrt(statistics))
    tail, half = chdtrc(degrees, statistics), np.maximum(statistics, 1) / 2
    leading_term = (degrees / 2 - 1) * np.log(half) - half - gammaln(degrees / 2)
    return np.where(tail > 1e-300, np.log(np.maximum(tail, 1e-300)), leading_term)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """scipy's logsumexp over the last axis, which takes ten times as long on arrays this small."""
    largest = logs.max(1)
    return largest + np.log(np.exp(logs - largest[:, None]).sum(1))
