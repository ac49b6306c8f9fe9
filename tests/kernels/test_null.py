"""The distance and its null, against scipy, brute force and exact enumeration."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from sigemd_dask.kernels.runtime.lanes import BUNDLE
from sigemd_dask.kernels.sigemd.emd import levels_as_bins, measure_distances
from sigemd_dask.kernels.sigemd.histogram import BAR, ZEROS, Histograms
from sigemd_dask.kernels.sigemd.null.permutations import count_exceedances
from sigemd_dask.kernels.sigemd.null.rough import least_true_log_p
from sigemd_dask.kernels.sigemd.null.smooth import LUMPY
from sigemd_dask.methods.sigemd.cells.distances import PermutationNull

COMPUTED = PermutationNull(0, None, None)


def histogram(strata):
    """One test from a list of strata, each the bins of the group's cells and of the reference's, in every lane."""
    bins, bars = [], []
    for group, reference in strata:
        own, pooled = Counter(group), Counter([*group, *reference])
        bins += sorted({ZEROS, *pooled})
        bars += [(own[value], pooled[value]) for value in sorted({ZEROS, *pooled})]
    starts, stratum_starts = np.array([0, len(bars)]), np.array([0, len(strata)])
    return Histograms(starts, np.array(bins, np.int32), np.array(bars, BAR), stratum_starts)


def first_lane(strata, keeps_zeros=True):
    histograms = histogram(strata)
    return histograms, levels_as_bins(histograms, keeps_zeros), np.eye(1, BUNDLE, dtype=bool)


def log_p(strata, keeps_zeros=True):
    return COMPUTED.test(*first_lane(strata, keeps_zeros)).make_accurate().log_p[0, 0]


def drawn_p(strata, permutations):
    return count_exceedances(*first_lane(strata), 0, range(permutations))[0, 0] / permutations


def differences(group, pooled, top):
    """A stratum's D for each row of cells taken as the group."""
    edges = np.arange(top + 1)
    below = (np.asarray(group)[..., None] <= edges).sum(-2)
    return below - (np.asarray(pooled)[:, None] <= edges).sum(0) * np.shape(group)[-1] / len(pooled)


def brute_force_p(strata):
    top = max(max(group + reference) for group, reference in strata)
    observed, possible = 0, np.zeros((1, top + 1))
    for group, reference in strata:
        observed = observed + differences(group, group + reference, top)
        own = differences(list(itertools.combinations(group + reference, len(group))), group + reference, top)
        possible = (possible[:, None] + own).reshape(-1, top + 1)
    return np.mean(np.abs(possible).sum(1) >= np.abs(observed).sum() - 1e-9)


def shuffled_p(strata, permutations, rng):
    top = max(max(*group, *reference) for group, reference in strata)
    observed = possible = 0
    for group, reference in strata:
        pooled = np.bincount([*group, *reference], minlength=top + 1)
        expected = pooled * len(group) / pooled.sum()
        observed = observed + np.bincount(group, minlength=top + 1) - expected
        possible = possible + rng.multivariate_hypergeometric(pooled, len(group), permutations) - expected
    return np.mean(np.abs(possible.cumsum(1)).sum(1) >= np.abs(observed.cumsum()).sum() - 1e-7)


def three_valued_log_p(values, group, reference):
    """Exact for any number of cells, by summing over the group's cells in the first two values."""
    group, pooled = np.array(group), np.add(group, reference)
    first, second = np.meshgrid(*(np.arange(min(cells, group.sum()) + 1) for cells in pooled[:2]))
    tables = np.stack([first, second, group.sum() - first - second], -1).reshape(-1, 3)
    tables = tables[(tables[:, 2] >= 0) & (tables[:, 2] <= pooled[2])]

    def distance(table):
        return np.abs((table - pooled * group.sum() / pooled.sum()).cumsum(-1)[..., :2]) @ np.diff(values)

    reached = tables[distance(tables) >= distance(group) - 1e-7]
    return np.logaddexp.reduce(stats.multivariate_hypergeom.logpmf(reached, pooled, group.sum()))


side = st.lists(st.integers(0, 12), min_size=1, max_size=5)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=40), st.lists(st.integers(0, 60), min_size=1, max_size=40))
def test_one_stratum_gives_the_wasserstein_distance(group, reference):
    distance, shift = measure_distances(*first_lane([(group, reference)])[:2])
    assert distance[0, 0] == pytest.approx(stats.wasserstein_distance(group, reference), abs=1e-9)
    assert shift[0, 0] == pytest.approx(np.mean(group) - np.mean(reference), abs=1e-9)


@given(st.lists(st.tuples(side, side), min_size=1, max_size=2))
def test_small_tables_agree_with_every_permutation(strata):
    exact = brute_force_p(strata)
    assert 1 / 1.6 < math.exp(log_p(strata)) / exact < 1.6
    assert drawn_p(strata, 20_000) == pytest.approx(exact, abs=5 * math.sqrt(exact * (1 - exact) / 20_000) + 1e-9)


@given(st.lists(st.tuples(side, side), min_size=1, max_size=4))
def test_exchanging_the_sides_changes_nothing(strata):
    assert log_p([(b, a) for a, b in strata]) == pytest.approx(log_p(strata), abs=1e-9)


def test_dropped_zeros_take_no_part():
    group, reference = [3, 4, 9, 9], [1, 2, 2, 5, 3]
    with_zeros = [(group + [ZEROS] * 7, reference + [ZEROS] * 2)]
    assert math.exp(log_p(with_zeros, False)) == pytest.approx(brute_force_p([(group, reference)]), rel=0.3)
    assert log_p(with_zeros, False) == log_p([(group, reference)])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("sizes", [(9, 9), (5, 24)])
def test_far_tail_of_few_cells(sizes, seed):
    rng = np.random.default_rng(seed)
    strata = [(rng.integers(14, 30, sizes[0]).tolist(), rng.integers(0, 19, sizes[1]).tolist())]
    exact = brute_force_p(strata)
    assert exact < 0.01
    assert 1 / 1.5 < math.exp(log_p(strata)) / exact < 1.5


@pytest.mark.parametrize(
    ("values", "group", "reference"),
    [
        ((0, 5, 8), (10, 12, 8), (90, 8, 2)),
        ((0, 5, 8), (0, 10, 30), (200, 3, 1)),
        ((0, 5, 8), (100, 150, 100), (250, 80, 20)),
        ((0, 1, 2), (300, 300, 300), (400, 300, 200)),
        ((0, 10, 20), (100, 400, 100), (200, 200, 200)),  # a change of shape alone
        ((0, 7, 40), (20, 19, 1), (38, 2, 0)),  # an outlying cell
        ((0, 3, 25), (0, 0, 60), (30, 30, 0)),  # separated
    ],
)
def test_far_tail_of_many_cells(values, group, reference):
    exact = three_valued_log_p(values, group, reference)
    found = log_p([(np.repeat(values, group).tolist(), np.repeat(values, reference).tolist())])
    assert exact < -8
    assert abs(found - exact) < max(math.log(2), 0.02 * -exact)


@pytest.mark.parametrize("sizes", [(8, 3000), (60, 60), (400, 400), (3000, 20_000)])
@pytest.mark.parametrize("n_strata", [1, 4])
def test_middle_of_the_null_against_numpys_draws(sizes, n_strata):
    rng, ratios = np.random.default_rng(0), []
    for mean in (0.3, 1, 3, 10) * 2:
        strata = []
        for depth in np.linspace(0.7, 1.4, n_strata):
            raised = 1 + rng.uniform(0, 3) / math.sqrt(sizes[0] * min(mean, 2))
            counts = (
                rng.poisson(mean * depth * rng.gamma(3, fold / 3, n // n_strata))
                for n, fold in zip(sizes, (raised, 1), strict=True)
            )
            strata.append(tuple((5 * np.log2(1 + own / depth)).astype(int).tolist() for own in counts))
        if (expected := shuffled_p(strata, 10_000, rng)) > 0.005:
            ratios.append(math.exp(log_p(strata)) / expected)
            assert drawn_p(strata, 6400) == pytest.approx(expected, abs=5 * math.sqrt(expected / 3900))
    assert len(ratios) >= 3
    assert 1 / 1.6 < min(ratios) <= max(ratios) < 1.6


def test_an_outlying_cell_does_not_make_a_null_gene_significant():
    strata = [([5] * 30 + [6] * 8 + [29], [5] * 36 + [6] * 3)]
    assert math.exp(log_p(strata)) == pytest.approx(math.exp(three_valued_log_p((5, 6, 29), (30, 8, 1), (36, 3, 0))))


@pytest.mark.parametrize("depth_spread", [0, 0.05, 0.4])
@pytest.mark.parametrize("n_strata", [1, 6])
def test_tail_of_a_rare_gene_in_a_small_group(depth_spread, n_strata):
    """The null expects one or two of its cells in the group. With equal depths their values lie on a coarse lattice."""
    rng, ratios = np.random.default_rng(0), []

    def side(size, mean):
        depths = rng.lognormal(0, depth_spread, size // n_strata)
        return (
            (5 * np.log2(1 + rng.poisson(mean * depths * rng.gamma(1, 1, len(depths))) / depths)).astype(int).tolist()
        )

    for _ in range(16):
        strata = [(side(120, 0.05), side(3000, 0.012)) for _ in range(n_strata)]
        if 0.0005 < (expected := drawn_p(strata, 200_000)) < 0.02:
            ratios.append(math.exp(log_p(strata)) / expected)
    assert len(ratios) >= 4
    assert 1 / 1.5 < min(ratios) <= max(ratios) < 1.5


def as_strata(values, groups, pools):
    """From the cells at each value, by stratum."""
    return [
        (np.repeat(values, group).tolist(), np.repeat(values, np.subtract(pooled, group)).tolist())
        for group, pooled in zip(groups, pools, strict=True)
    ]


def convolved_p(values, groups, pools):
    """Exact for three values, by convolving the strata's joint laws of the group's cells at the upper two."""
    joint, expected = np.ones((1, 1)), 0
    for size, pooled in zip(np.sum(groups, 1), np.array(pools), strict=True):
        ones, twos = np.indices(pooled[1:] + 1)
        tables = np.stack([size - ones - twos, ones, twos], -1)
        joint = signal.convolve2d(joint, np.nan_to_num(stats.multivariate_hypergeom.pmf(tables, pooled, size)))
        expected = expected + pooled[1:] * size / pooled.sum()
    ones, twos = np.indices(joint.shape) - expected[:, None, None]
    distances = np.stack([abs(ones + twos), abs(twos)], -1) @ np.diff(values)
    return joint[distances >= distances[tuple(np.sum(groups, 0)[1:])] - 1e-9].sum()


@pytest.mark.parametrize("rise", [0, 1, 3, 6, 9])
@pytest.mark.parametrize("group_sizes", [[40] * 5, [5, 20, 60, 110, 30]])
def test_a_sparse_genes_listed_outcomes_give_its_exact_tail(group_sizes, rise):
    """Draws would not come this close."""
    rng, values, ratios = np.random.default_rng(rise), (0, 5, 8), []
    for _ in range(8):
        groups, pools = [], []
        for size in group_sizes:
            groups.append(rng.multinomial(size, [1 - 0.006 * (1 + rise), 0.005 * (1 + rise), 0.001 * (1 + rise)]))
            pools.append(groups[-1] + rng.multinomial(1000, [0.994, 0.005, 0.001]))
        strata = as_strata(values, groups, pools)
        if COMPUTED.test(*first_lane(strata)).found.quality[0, 0] == LUMPY:
            ratios.append(math.exp(log_p(strata)) / convolved_p(values, groups, pools))
    assert len(ratios) >= 2
    assert 1 / 1.1 < min(ratios) <= max(ratios) < 1.1


@pytest.mark.parametrize(
    ("values", "groups", "pools"),
    [
        ((0, 2, 3), [[0, 2, 1], [0, 0, 4], [0, 6, 0]], [[86, 7, 3], [208, 1, 9], [38, 11, 0]]),
        ((0, 4, 6), [[1, 2, 1], [0, 4, 0], [0, 0, 2]], [[28, 3, 1], [11, 9, 0], [52, 12, 3]]),
        ((0, 4, 5), [[6, 2, 0], [0, 1, 4], [2, 2, 0]], [[9, 2, 0], [18, 3, 11], [13, 2, 0]]),
    ],
)
def test_tail_of_a_gene_that_fills_small_strata(values, groups, pools):
    """A sparse gene's list would give 8 to 14 times too much."""
    assert 1 / 1.5 < math.exp(log_p(as_strata(values, groups, pools))) / convolved_p(values, groups, pools) < 1.5


def test_a_few_cells_in_small_strata_get_no_pvalue_that_is_too_small():
    """A sparse gene's list would give a fifth of it."""
    groups = [[0, 0, 0, 1], [1, 1, 0, 0], [1, 0, 0, 0], [1, 0, 0, 1], [0, 2, 0, 0], [0, 0, 0, 1]]
    pools = [[8, 0, 1, 1], [9, 1, 0, 0], [4, 0, 0, 0], [3, 0, 1, 1], [6, 2, 0, 0], [7, 0, 0, 1]]
    strata = as_strata((0, 4, 5, 10), groups, pools)
    assert 1 / 1.5 < math.exp(log_p(strata)) / shuffled_p(strata, 600_000, np.random.default_rng(0)) < 1.5


def test_moments_alone_never_settle_a_small_pvalue():
    """One cell of the group among hundreds, and the highest: the null is as skewed as it can be."""
    for cells in (30, 300, 3000):
        rough = COMPUTED.test(*first_lane([([29], [5] * cells + [8] * (cells // 10))])).found
        assert rough.quality[0, 0] == LUMPY and least_true_log_p(rough.log_p[0, 0]) < -math.log(1.1 * cells)


def test_drawn_permutations_vary_as_independent_ones_do():
    """The permutations of a batch share their random numbers' keys."""
    strata = [([0] * 30 + [5, 6, 6, 9], [0] * 300 + [4, 5, 7] * 6), ([3, 8, 12], [2, 3, 4, 5, 7, 8, 9, 11])]
    tested = first_lane(strata)
    counts = np.array([count_exceedances(*tested, seed, range(64))[0, 0] for seed in range(3000)])
    p = shuffled_p(strata, 200_000, np.random.default_rng(0))
    assert counts.mean() == pytest.approx(64 * p, rel=0.03)
    assert counts.var() == pytest.approx(64 * p * (1 - p), rel=0.1)


@pytest.mark.parametrize("sizes", [(30, 600), (200, 200), (100, 2000)])
def test_tail_of_a_gene_with_rare_outliers_far_above_and_far_below(sizes):
    rng, ratios = np.random.default_rng(0), []

    def side(size, outliers):
        away = rng.choice([0, -30, 30], size, p=[1 - 2 * outliers, outliers, outliers])
        return np.rint(rng.normal(35 + away, 1.5).clip(0)).astype(int).tolist()

    while len(ratios) < 8:
        strata = [(side(sizes[0], 0.04), side(sizes[1], 0.007))]
        if -9 < log_p(strata) < -5:
            ratios.append(math.exp(log_p(strata)) / drawn_p(strata, 600_000))
    assert 1 / 1.5 < min(ratios) <= max(ratios) < 1.5


@pytest.mark.parametrize(
    ("group", "reference"),
    [
        ((5_000_000, 130, 20), (5_000_000, 40, 5)),
        ((20_000_000, 20, 12), (20_000_000, 2, 1)),
        ((30, 8, 4), (30_000_000, 300_000, 40_000)),
    ],
)
def test_far_tail_among_millions_of_cells(group, reference):
    """Single precision holds whole numbers only up to 17 million, and sums over so many cells must not cancel."""
    values, pooled = (0, 5, 8), np.add(group, reference)
    bars = np.array(list(zip(group, pooled, strict=True)), BAR)
    histograms = Histograms(np.array([0, 3]), np.int32([ZEROS, *values[1:]]), bars, np.array([0, 1]))
    tested = histograms, levels_as_bins(histograms, True), np.eye(1, BUNDLE, dtype=bool)
    exact = three_valued_log_p((0, 3, 8), group[::-1], reference[::-1])
    assert exact < -10
    assert COMPUTED.test(*tested).make_accurate().log_p[0, 0] == pytest.approx(exact, abs=math.log(2))


@pytest.mark.parametrize("others", [[20] * 500, [20] * 500 + [19, 21] * 100 + [3, 37]])
def test_a_group_at_both_extremes_gets_the_chance_of_its_own_table(others):
    """T is then near or beyond the largest L, where a curve falls too steeply or gives nothing."""
    found = log_p([([0, 40] * 10, others)])
    assert found == pytest.approx(-math.log(math.comb(len(others) + 20, 20)), abs=1)
