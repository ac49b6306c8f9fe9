"""The regressions of the units' scores, adjusted for pairs, batches and covariates.

A sample that has several units is compared within itself, and the others between each other. Where there are both
kinds, the two regressions are independent, as the two strata of a split-plot experiment are.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import fdtrc

from sigemd_dask.design.terms import Kind, TestedTerm
from sigemd_dask.errors import examples
from sigemd_dask.methods.common.covariates import LEAST_NEW_VARIANCE, Terms, independent
from sigemd_dask.methods.common.sample_use import Untestable
from sigemd_dask.methods.sigemd.samples.fitting.regression import Model, fit, wald_statistics
from sigemd_dask.methods.sigemd.samples.units import Units

# Covariates may not bring the residual degrees of freedom below this.
FEWEST_DEGREES = 2
# A contrast of batches is fitted if more than this share of its variance lies between units.
BATCH_OVERLAP = 0.1
# The p-value below which a batch's share of the units' cells is taken to follow the tested term.
SHARE_FOLLOWS_TERM = 0.05


class Regressors(NamedTuple):
    """What one comparison's units are regressed on."""

    tested: np.ndarray  # units by columns
    adjusted: Terms  # with a value for each unit
    cells_by_batch: np.ndarray  # units by batches
    sides: np.ndarray  # for each unit. Donors may vary more on one side than on another.
    part: np.ndarray  # for each unit. A sample's units of one part make one observation.
    joint: bool = False
    of_donors: bool = True  # False if sets of cells stand in for the samples
    batch_name: str = "batch"

    @classmethod
    def of_two_groups(cls, units: Units, cells_by_batch: np.ndarray, covariates: Terms) -> "Regressors":
        return cls((units.sign > 0)[:, None] * 1.0, covariates, cells_by_batch, units.point, units.point)

    @classmethod
    def of_term(
        cls, units: Units, cells_by_batch: np.ndarray, columns: Terms, term: TestedTerm, number: int
    ) -> "Regressors":
        """`columns` are those of the term's design matrix, followed by any further covariates."""
        tested = np.isin(np.arange(len(columns.columns)), term.tested[number])
        part, series = units.point, term.points.series[units.point]
        if term.parts is not None:
            along = pd.Series(units.point).groupby([units.sample, series])
            part = series * term.parts + (along.cumcount() * term.parts // along.transform("size")).to_numpy()
        return cls(
            tested=columns.values[tested].T,
            adjusted=Terms(columns.values[~tested], tuple(np.array(columns.columns, object)[~tested])),
            cells_by_batch=cells_by_batch,
            sides=term.points.sides[units.point],
            part=part,
            joint=term.kind is Kind.JOINT,
            of_donors=term.cell_sets is None,
            batch_name=" and ".join(term.batch_names),
        )

    def adjusted_for_batch(self, values: np.ndarray) -> "Regressors":
        """With these further terms, which describe the units' batches."""
        names = (self.batch_name,) * len(values) + self.adjusted.columns
        return self._replace(adjusted=Terms(np.vstack([values, self.adjusted.values]), names))


def make_models(units: Units, regressors: Regressors) -> list[Model]:
    n_units = np.bincount(units.sample)[units.sample]
    models, obstacles = [], []

    def attempt(stratum: Callable[[Units, Regressors], Model]) -> None:
        try:
            models.append(stratum(units, regressors))
        except Untestable as obstacle:
            obstacles.append(obstacle)

    if len(np.unique(units.sample[n_units > 1])) > 1:
        attempt(_within_samples)
    if regressors.joint:  # which would be diluted by a second test of the same differences
        centred = regressors.tested - regressors.tested.mean(0)
        is_whole = any(model.n_tested == independent(centred.T @ centred).sum() for model in models)
    else:
        is_whole = (n_units > 1).all()
    if not (models and is_whole):
        attempt(_between_samples)
    if not models:
        raise obstacles[0]
    return models


def models_of_distribution(
    units: Units, regressors: Regressors, models: list[Model], rough_depths: np.ndarray
) -> list[Model]:
    """For the shape and detection, which a unit's mix of batches moves in ways that no rate per batch can tell.

    A mix that varies at random only adds to the residuals. The shares that follow the tested term are adjusted for,
    and if they cannot be told from it, there is no model. The same goes for `rough_depths`, which has one row of the
    units' mean log depths if thinning cannot even them out, and else none.
    """
    shares = (regressors.cells_by_batch / units.cells[:, None]).T
    traits = np.vstack([shares if len(shares) > 1 else shares[:0], rough_depths])
    follows = np.zeros(len(traits), bool)
    for model in models if len(traits) else ():
        values = traits @ model.observations.T
        fitted = fit(model, values, np.ones(values.shape), 0.0)
        variance = np.maximum(fitted.residual_squares / model.degrees, LEAST_NEW_VARIANCE)
        statistics = wald_statistics(fitted.effects, fitted.covariance) / model.n_tested / variance
        follows |= fdtrc(model.n_tested, model.degrees, statistics) < SHARE_FOLLOWS_TERM
    if not follows.any():
        return models
    try:
        return make_models(units, regressors.adjusted_for_batch(traits[follows]))
    except Untestable:
        return []


def unit_precisions(cells: np.ndarray) -> np.ndarray:
    """One weighting for all genes: that where donors add as much variance as the cells of a typical unit do."""
    return 1 / (1 / cells + 1 / np.median(cells))


def _within_samples(units: Units, regressors: Regressors) -> Model:
    observations = _weighted_means(units, units.sample * (regressors.part.max() + 1) + regressors.part)
    donors = units.sample[observations.indices[observations.indptr[:-1]]]
    several = np.flatnonzero(np.bincount(donors)[donors] > 1)
    return _make_model(units, _with_batch_contrasts(regressors), observations[several], donors[several], None)


def _between_samples(units: Units, regressors: Regressors) -> Model:
    """A sample with several units enters by their weighted mean, which their differences tell nothing about."""
    observations = _weighted_means(units, units.sample)
    in_batch = observations @ regressors.cells_by_batch > 0
    blocks = in_batch.argmax(1)
    if (in_batch.sum(1) > 1).any():
        blocks, regressors = np.zeros_like(blocks), _with_batch_contrasts(regressors)
    sides = regressors.sides[observations.indices] if len(blocks) == len(units.cells) else np.zeros_like(blocks)
    return _make_model(units, regressors, observations, blocks, sides)


def _weighted_means(units: Units, sets: np.ndarray) -> sp.csr_array:
    """Sets by units, with rows that sum to 1."""
    row, weights = np.unique(sets, return_inverse=True)[1], unit_precisions(units.cells)
    return sp.csr_array((weights / np.bincount(row, weights)[row], (row, np.arange(len(row)))))


def _make_model(
    units: Units, regressors: Regressors, observations: sp.csr_array, blocks: np.ndarray, sides: np.ndarray | None
) -> Model:
    """Drop the columns that the blocks or earlier ones explain, and refuse what cannot be tested.

    `blocks` and `sides` label the observations. Within samples, the blocks are the samples, and there are no sides.
    """
    order = np.argsort(blocks, kind="stable")
    observations, (_, block, sizes) = observations[order], np.unique(blocks[order], False, True, True)
    design = observations @ np.column_stack([regressors.adjusted.values.T, regressors.tested])
    within = design - (np.add.reduceat(design, np.cumsum(sizes) - sizes) / sizes[:, None])[block]
    within[:, (within**2).sum(0) <= LEAST_NEW_VARIANCE * (design**2).sum(0)] = 0
    kept = independent(within.T @ within)
    adjusting, tested = np.split(kept, [len(regressors.adjusted.columns)])
    names = np.array(regressors.adjusted.columns, object)[adjusting]
    batch = [regressors.batch_name] * (sides is not None and len(sizes) > 1)
    if not tested.any():
        others, own = within[:, kept], within[:, len(adjusting) :]
        shares = np.abs(np.linalg.lstsq(others, own)[0]).sum(1) * np.linalg.norm(others, axis=0)
        causes = list(names[shares > 1e-6 * np.linalg.norm(own)]) or batch
        if not causes:
            raise Untestable(
                "it cannot be estimated, since it does not differ among the samples that are large enough."
            )
        raise Untestable(f"the groups are wholly confounded with {examples(dict.fromkeys(causes))}; leave that out.")
    model = Model(
        observations=observations,
        block_sizes=sizes,
        design=within[:, kept],
        points=_weighted_means(units, units.point) @ regressors.tested[:, tested],
        joint=regressors.joint,
        between_donors=sides is not None and regressors.of_donors,
        variance_groups=np.zeros_like(block) if sides is None else np.unique(sides[order], False, True)[1],
    )
    if model.degrees < (FEWEST_DEGREES if len(names) else 1):
        listed = examples(dict.fromkeys([*batch, *names]))
        after, remedy = (
            (f"adjusting for {listed}", "Adjust for less") if listed else ("fitting the term", "Simplify it")
        )
        raise Untestable(f"too few samples are left to measure their spread after {after}. {remedy}, or add samples.")
    return model


def _with_batch_contrasts(regressors: Regressors) -> Regressors:
    """Adjust for the contrasts of batches that are also contrasts of units.

    The mean score allows for each gene's rate in each batch, which is enough where units are spread evenly over the
    batches, and then no degree of freedom is spent. Where each unit lies in one batch, these span their indicators.
    """
    cells = regressors.cells_by_batch
    shares, scale = cells / cells.sum(1, keepdims=True), cells.sum(0) ** -0.5
    overlaps, directions = np.linalg.eigh(scale[:, None] * (cells.T @ shares) * scale)
    contrasts = (shares @ (scale[:, None] * directions[:, overlaps > BATCH_OVERLAP])).T
    return regressors.adjusted_for_batch(contrasts / np.abs(contrasts).max(1, keepdims=True))
