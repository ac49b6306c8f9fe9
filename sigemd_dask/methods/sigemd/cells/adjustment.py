"""Covariates as strata: cells are compared only with cells that resemble them.

Labels cross the batches. Numbers are first reduced to the directions in which the groups differ, which for two
groups is the linear propensity score, and each direction is cut into bands. So is a number whose spread differs.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sigemd_dask.design import Design
from sigemd_dask.io.cells.labels import Factor
from sigemd_dask.methods.common.covariates import Covariates
from sigemd_dask.methods.common.tuning import IMBALANCE_LEFT, UNLIKE
from sigemd_dask.methods.sigemd.depth.subgroups import Subgroups


def adjusted_subgroups(design: Design, covariates: Covariates | None, unadjusted: Subgroups | None) -> Subgroups:
    """By batches within which the covariates hardly vary. `unadjusted` are the design's own, if they are at hand."""
    if covariates is None:
        return unadjusted or Subgroups.of(design)
    return Subgroups.of(replace(design, batch=_cross_batches(design, covariates)))


def _cross_batches(design: Design, covariates: Covariates) -> Factor:
    used = design.used
    crossed, numbers = design.batch.codes[used], []
    for column in covariates.columns.values():
        if isinstance(column, Factor):
            crossed = _cross(crossed, column.codes[used])
        else:
            numbers.append(column[used])
    if numbers:
        values, groups, bands = np.column_stack(numbers), design.group.codes[used], np.zeros(len(crossed), np.int64)
        for cells in pd.Series(groups).groupby(design.within.codes[used]).indices.values():
            bands[cells] = _bands(values[cells], groups[cells], crossed[cells])
        crossed = _cross(crossed, bands)
    codes = np.full(len(used), -1, np.int32)
    codes[used] = crossed
    return Factor(codes, tuple(map(str, range(crossed.max() + 1))))


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.factorize(first.astype(np.int64) * (np.ptp(second) + 1) + second - second.min(), sort=True)[0]


def _bands(values: np.ndarray, groups: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Number the cells' combinations of bands. `values` is cells by covariates."""
    numbers = pd.DataFrame(values)
    centred = (numbers - numbers.groupby(batches).transform("mean")).to_numpy()
    centred = centred / np.where(np.ptp(centred, 0) > 1e-9 * np.abs(values).max(0), centred.std(0), np.inf)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    to_independent = axes[:, variances > 1e-9] / np.sqrt(variances[variances > 1e-9])

    # Each group's difference from the others, in standard errors, and then the main directions of these differences.
    whitened = centred @ to_independent
    differences = _group_differences(whitened, groups)
    directions = np.linalg.svd(differences, full_matrices=False)[2][: len(np.unique(groups)) - 1]
    imbalances = np.abs(differences @ directions.T).max(0, initial=0)
    scores = [(whitened @ own, size) for own, size in zip(directions, imbalances, strict=True) if size > IMBALANCE_LEFT]

    # A covariate that is more spread out in one group would pass for a change of shape.
    for column in centred.T[centred.any(0)]:
        distance = np.abs(_normal_scores(column))
        size = np.abs(_group_differences((distance - distance.mean())[:, None], groups)).max()
        if size > UNLIKE * distance.std() > 0:
            scores.append((column, size / distance.std()))

    bands = np.zeros(len(groups), np.int64)
    for score, imbalance in scores:
        # The ranks spread out a skewed score's crowded part, and the score itself keeps its gaps.
        deviates = (_normal_scores(score) + np.round(score, 9)) / 2
        # Bands that are w deviations wide leave w^2 / 12 of the difference.
        width = min(np.sqrt(12 * IMBALANCE_LEFT / imbalance), 1)
        bands = _cross(bands, np.round(deviates / width).astype(np.int64))
    return bands


def _group_differences(centred: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Groups by columns: a group's difference from the others, in standard errors if a column's deviation is 1."""
    sizes = np.bincount(groups)
    sums = np.zeros((len(sizes), centred.shape[1]))
    np.add.at(sums, groups, centred)
    return sums / np.sqrt(np.maximum(sizes * (1 - sizes / len(groups)), 1))[:, None]


def _normal_scores(values: np.ndarray) -> np.ndarray:
    return ndtri((pd.Series(np.round(values, 9)).rank().to_numpy() - 0.5) / len(values))
