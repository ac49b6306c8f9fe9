"""The vector type against numpy, and the rule that a gene's result does not depend on its bundle."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numba import njit
from scipy.special import log_ndtr

from sigemd_dask.kernels.common import float32
from sigemd_dask.kernels.common.elementary import exp, log, log1p
from sigemd_dask.kernels.runtime.lanes import BUNDLE, bundles, convert, count_true, fused, lane_of, where
from sigemd_dask.kernels.sigemd.emd import levels_as_bins, measure_distances
from sigemd_dask.kernels.sigemd.histogram import BAR, ZEROS, Histograms
from sigemd_dask.kernels.sigemd.null.permutations import count_exceedances
from sigemd_dask.methods.sigemd.cells.distances import PermutationNull
from tests.support.generated import fit_logistic


@njit(error_model="numpy")
def formulas(inputs, outputs):
    x, y, out = bundles(inputs)[0, 0], bundles(inputs)[1, 0], bundles(outputs)
    out[0, 0] = where((x < y) & ~(x == 0), min(x, 2) * y - 1, max(-x, y) / 3)
    out[1, 0] = fused(np.floor(x), math.sqrt(abs(y)), 0.5)
    out[2, 0] = convert(convert(x, np.int32) + 1, np.float64)
    out[3, 0] = exp(x)
    out[4, 0] = log(abs(y) + 1e-200)
    out[5, 0] = log1p(abs(x) / 600)
    return count_true(x >= y), lane_of(x, BUNDLE - 1)


@given(arrays(np.float64, (2, BUNDLE), elements=st.floats(-600, 600)))
def test_vectors_compute_what_numpy_does(inputs):
    (x, y), found = inputs, np.empty((6, BUNDLE))
    assert formulas(inputs, found) == (np.count_nonzero(x >= y), x[-1])
    expected = [
        np.where((x < y) & (x != 0), np.minimum(x, 2) * y - 1, np.maximum(-x, y) / 3),
        np.floor(x) * np.sqrt(np.abs(y)) + 0.5,
        np.trunc(x) + 1,
        np.exp(x),
        np.log(np.abs(y) + 1e-200),
        np.log1p(np.abs(x) / 600),
    ]
    np.testing.assert_allclose(found, expected, 1e-12, 1e-13)
    np.testing.assert_allclose(found[3], expected[3], 1e-12)


def test_other_numba_code_still_compiles():
    """Vectors extend functions that every user of numba in the process shares."""

    def plain(x):
        out = np.empty_like(x)
        np.floor(x, out)
        return out + np.floor(-x) * abs(x[1]), min(x), max(1, 2.5, x[0]), min((3, 4)), ~(x < 0), math.sqrt(abs(x[1]))

    x = np.array([1.5, -2.25])
    np.testing.assert_equal(njit(plain)(x), plain(x))


def bundle_of(group, reference):
    """From each side's cells, as strata by bins (the zeros first) by lanes, keeping the bins that some lane has."""
    bins = np.broadcast_to(np.arange(ZEROS, group.shape[1] - 1, dtype=np.int32), group.shape[:2])
    kept = (group + reference).any(2) | (bins == ZEROS)
    bars = np.empty(kept.sum(), BAR)
    bars["group"], bars["pooled"] = group[kept], (group + reference)[kept]
    return Histograms(np.array([0, len(bars)]), bins[kept], bars, np.array([0, len(group)]))


@pytest.mark.parametrize("sizes", [(3, 5), (12, 300), (400, 900)])
@pytest.mark.parametrize("seed", range(4))
def test_a_gene_gets_the_same_bits_alone_as_in_a_bundle(sizes, seed):
    rng = np.random.default_rng(seed)
    means, folds = 10 ** rng.uniform(-2, 1.5, BUNDLE), rng.choice([1, 1.5, 8], BUNDLE)

    def cells(size, means):
        depths = rng.lognormal(0, 0.3, (3, size, 1))
        bins = np.ceil(5 * np.log2(1 + rng.poisson(means * depths) / depths))
        return (bins[:, None] == np.arange(60)[:, None, None]).sum(2)

    def results(histograms, wanted):
        binning = levels_as_bins(histograms, keeps_zeros=seed % 2 == 0)
        drawn = count_exceedances(histograms, binning, wanted, 0, range(100))
        computed = PermutationNull(0, None, None).test(histograms, binning, wanted).make_accurate().log_p
        return np.array([computed, drawn, *measure_distances(histograms, binning)])[:, 0]

    group, reference = cells(sizes[0], means * folds), cells(sizes[1], means)
    together = results(bundle_of(group, reference), np.ones((1, BUNDLE), bool))
    assert len(set(together[0])) > BUNDLE // 3
    for lane, alone in enumerate(np.eye(BUNDLE, dtype=bool)):
        found = results(bundle_of(group * alone, reference * alone), alone[None])
        np.testing.assert_array_equal(found[:, lane], together[:, lane])


def test_a_fit_gets_the_same_bits_alone_as_in_a_bundle():
    rng = np.random.default_rng(0)
    design = np.stack([np.ones(80), np.arange(80) < 20, rng.normal(size=80)])
    detected = rng.random((BUNDLE + 3, 80)) < rng.random((BUNDLE + 3, 1)) ** 3

    def fit(genes):
        return fit_logistic(design, np.ones(80), (detected @ design.T)[genes], np.array([10, 2.5, 1.25]))

    for gene, (coefficients, covariance, _) in enumerate(zip(*fit(slice(None)), strict=True)):
        np.testing.assert_array_equal(fit([gene]).coefficients[0], coefficients)
        np.testing.assert_array_equal(fit([gene]).covariances[0], covariance)


@njit(error_model="numpy")
def apply_in_float32(x, found):
    for bundle in range(len(bundles(x))):
        own, results = bundles(x)[bundle], bundles(found)
        results[0, bundle], results[1, bundle] = float32.exp(own), float32.expm1(own)
        results[2, bundle], results[3, bundle] = float32.log(abs(own)), float32.log1p(max(own, -0.99))
        results[4, bundle] = float32.log_normal_tail(own)


def test_functions_in_float32_keep_their_relative_precision():
    rng = np.random.default_rng(0)
    x = (rng.choice([-1, 1], 200 * BUNDLE) * 10 ** rng.uniform(-12, 1.9, 200 * BUNDLE)).astype(np.float32)
    found, exact = np.empty((5, len(x)), np.float32), x.astype(float)
    apply_in_float32(x, found)
    expected = np.exp(exact), np.expm1(exact), np.log(abs(exact)), np.log1p(np.maximum(x, -0.99).astype(float))
    np.testing.assert_allclose(found[:4], expected, rtol=5e-6)
    np.testing.assert_allclose(found[4], log_ndtr(-exact), atol=4e-3)
