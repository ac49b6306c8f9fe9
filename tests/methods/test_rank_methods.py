import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats

from sigemd_dask.kernels.ranks import d3e
from sigemd_dask.kernels.ranks.kolmogorov_smirnov import limiting_log_p
from tests.support.method_data import annotated, normalized, rows_of, run, simulate

DESIGNS = [{}, {"reference": "b"}, {"within": "tissue"}, {"within": "tissue", "reference": "c"}, {"exclude": ["a"]}]


def comparisons(result, data, values):
    """Each comparison's rows, with the values of its two sides."""
    kind = data.obs["kind"].to_numpy()
    for row in result.comparisons.to_dict("records"):
        labels = {"within": row["within"]} if "within" in row else {}
        cells = ~np.isin(kind, result.options["exclude"])
        cells &= (data.obs["tissue"] == row["within"]).to_numpy() if labels else True
        other = kind != row["group"] if row["reference"] == "rest" else kind == row["reference"]
        yield (
            rows_of(result, data, row["group"], **labels),
            values[cells & (kind == row["group"])],
            values[cells & other],
        )


def assert_mann_whitney(rows, x, y):
    expected = stats.mannwhitneyu(x, y, method="asymptotic")
    np.testing.assert_allclose(rows["auc"] * len(x) * len(y), expected.statistic, atol=1e-8)
    np.testing.assert_allclose(rows["pvalue"], np.nan_to_num(expected.pvalue, nan=1), rtol=1e-9)


def cramer_von_mises(x, y):
    """From the definition: the squared gap of the two cumulative distributions, summed over the pooled cells."""
    pooled = np.concatenate([x, y])
    gaps = stats.ecdf(x).cdf.evaluate(pooled) - stats.ecdf(y).cdf.evaluate(pooled)
    return len(x) * len(y) / len(pooled) ** 2 * (gaps**2).sum()


def two_groups(x, y, **options):
    """Test normalised values, cells by genes. A further gene keeps every cell from being empty."""
    values = np.column_stack([np.concatenate([x, y]), np.ones(len(x) + len(y))]).astype(np.float64)
    data = annotated(values, kind=["x"] * len(x) + ["y"] * len(y))
    return rows_of(run(data, scale="normalized", reference="y", **options), data, "x").iloc[:-1]


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_wilcoxon_equals_scipy(design):
    data = simulate(level=0.5)
    for rows, x, y in comparisons(run(data, method="wilcoxon", **design), data, normalized(data)):
        assert_mann_whitney(rows, x, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_one_bit_apart_are_not_tied(dtype):
    data = simulate(genes=12)
    steps = np.random.default_rng(0).integers(4, size=data.shape)
    values = (1 + steps * np.finfo(dtype).eps).astype(dtype)
    result = run(annotated(values, **data.obs), method="wilcoxon", scale="normalized", within="tissue")
    for rows, x, y in comparisons(result, data, steps):
        assert_mann_whitney(rows, x, y)


def test_wilcoxon_ranks_logged_values_as_they_are_and_counts_by_the_given_depth():
    data = simulate(genes=20)
    logged = np.log1p(normalized(data)).astype(np.float32)
    result = run(annotated(logged, **data.obs), method="wilcoxon", scale="log1p")
    for rows, x, y in comparisons(result, data, logged.astype(float)):
        assert_mann_whitney(rows, x, y)
    by_age = data.X.toarray() / data.obs[["age"]].to_numpy()
    for rows, x, y in comparisons(run(data, method="wilcoxon", depth="age"), data, by_age):
        assert_mann_whitney(rows, x, y)


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_d3e_statistics_follow_their_definitions(design):
    data = simulate(genes=24, level=1.5)
    values = normalized(data)
    for rows, x, y in comparisons(run(data, method="d3e", **design), data, values):
        np.testing.assert_allclose(rows["statistic"], list(map(cramer_von_mises, x.T, y.T)), atol=1e-12)
    for rows, x, y in comparisons(run(data, method="d3e", test="ks", **design), data, values):
        np.testing.assert_allclose(rows["statistic"], stats.ks_2samp(x, y, method="asymp").statistic, atol=1e-12)


@pytest.mark.parametrize("decimals", [1, 2, 8])
def test_a_large_reference_in_stretches_gives_the_test_of_its_single_values(monkeypatch, decimals):
    rng, detected = np.random.default_rng(decimals), np.geomspace(0.003, 1, 30)
    x, y = (rng.lognormal(0, 1, (n, 30)).round(decimals) * (rng.random((n, 30)) < detected) for n in (25, 2000))
    x[:, ::2] *= 3
    rows = two_groups(x, y, method="d3e")
    np.testing.assert_allclose(rows["statistic"], list(map(cramer_von_mises, x.T, y.T)), atol=1e-12)
    monkeypatch.setattr(d3e, "LARGE_REFERENCE", 1000)
    # The values are lumped a little differently.
    np.testing.assert_allclose(rows["neg_log10_p"], two_groups(x, y, method="d3e")["neg_log10_p"], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("test", ["cvm", "ks"])
def test_groups_that_do_not_detect_a_gene_get_what_they_would_alone(test):
    rng, sizes = np.random.default_rng(0), {"a": 10, "b": 10, "c": 10 + d3e.REMEMBERED_SIZES, "d": 10, "control": 200}
    side = np.repeat(list(sizes), list(sizes.values()))
    values = rng.lognormal(0, 1, (len(side), 6)) * (rng.random((len(side), 6)) < 0.3)
    values[side != "control", :4] = 0
    data = annotated(np.column_stack([values, np.ones(len(side))]), kind=side)
    result = run(data, method="d3e", test=test, reference="control", scale="normalized")
    for group in "abcd":
        rows = rows_of(result, data, group).iloc[:-1]
        alone = two_groups(values[side == group], values[side == "control"], method="d3e", test=test)
        for column in ("statistic", "pvalue"):
            np.testing.assert_allclose(rows[column], alone[column], rtol=1e-12)


@pytest.mark.parametrize(("n", "m"), [(12, 1500), (1500, 12), (60, 90)])
@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_kolmogorov_smirnov_counts_the_labellings_that_reach_its_gap(n, m, decimals):
    def exact(x, y):
        values = np.unique(np.r_[x, y])
        own, pooled = ((each[:, None] <= values).sum(0) for each in (x, np.r_[x, y]))
        largest, ends, k = np.abs(own * (n + m) - pooled * n).max(), set(pooled), np.arange(n + 1)
        mass, crossed = (k == 0) * 1.0, 0.0
        for cell in range(n + m):
            labelled = mass * np.minimum((n - k) / (n + m - cell), 1)
            mass += np.r_[0, labelled[:-1]] - labelled
            if cell + 1 in ends:
                beyond = np.abs(k * (n + m) - (cell + 1) * n) >= largest
                crossed, mass[beyond] = crossed + mass[beyond].sum(), 0
        return crossed

    rng, detected = np.random.default_rng(decimals), np.geomspace(0.02, 1, 8)
    x, y = (rng.lognormal(0, 1, (size, 8)).round(decimals) * (rng.random((size, 8)) < detected) for size in (n, m))
    x[:, 1::2] *= 5
    np.testing.assert_allclose(two_groups(x, y, method="d3e", test="ks")["pvalue"], list(map(exact, x.T, y.T)), 1e-7)


@pytest.mark.parametrize(("n", "m"), [(20, 20), (50, 200), (300, 300)])
def test_without_ties_d3e_agrees_with_scipy(n, m):
    rng = np.random.default_rng(n)
    x, y = rng.lognormal(np.linspace(0, 4 / n**0.5, 40), 1, (n, 40)), rng.lognormal(0, 1, (m, 40))
    rows, expected = two_groups(x, y, method="d3e"), stats.cramervonmises_2samp(x, y, method="asymptotic")
    np.testing.assert_allclose(rows["statistic"], expected.statistic, rtol=1e-9)
    np.testing.assert_allclose(rows["pvalue"], expected.pvalue, rtol=0.01)
    rows, expected = two_groups(x, y, method="d3e", test="ks"), stats.ks_2samp(x, y, method="exact")
    np.testing.assert_allclose(rows["pvalue"], expected.pvalue, rtol=1e-8)


@given(arrays(int, st.integers(2, 5), elements=st.integers(0, 3)), arrays(int, 4, elements=st.integers(0, 3)))
def test_with_ties_kolmogorov_smirnov_is_the_exact_permutation_test(x, y):
    def largest_gap(x, y, axis):
        return np.abs((x[..., None] <= np.arange(4)).mean(-2) - (y[..., None] <= np.arange(4)).mean(-2)).max(-1)

    expected = stats.permutation_test((x * 1.0, y * 1.0), largest_gap, alternative="greater", n_resamples=np.inf)
    assert two_groups(x, y, method="d3e", test="ks")["pvalue"].item() == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("test", ["cvm", "ks"])
@pytest.mark.parametrize(("n", "m", "mean"), [(100, 100, 0.4), (100, 100, 3), (20, 380, 0.02), (40, 360, 0.2)])
def test_d3e_holds_its_level_on_tied_counts(test, n, m, mean):
    counts = np.random.default_rng(1).poisson(mean, (n + m, 4000))
    p = two_groups(counts[:n], counts[n:], method="d3e", test=test)["pvalue"]
    assert 0.015 < (p <= 0.05).mean() < 0.06
    assert (p <= 0.002).mean() < 0.004


def test_the_limit_of_kolmogorov_smirnov_continues_the_exact_test():
    x = np.linspace(0.1, 8, 30)
    np.testing.assert_allclose(np.exp(limiting_log_p(x, np.zeros(30))), special.kolmogorov(x), rtol=1e-4)
    rng = np.random.default_rng(0)
    values = rng.random((4000, 60)) * (rng.random((4000, 60)) < np.linspace(0.1, 0.5, 60))
    rows = two_groups(values[:2000], values[2000:], method="d3e", test="ks")
    limit = np.exp(limiting_log_p(rows["statistic"].to_numpy() * 1000**0.5, (values == 0).mean(0)))
    np.testing.assert_allclose(limit, rows["pvalue"], rtol=0.1)


@pytest.mark.parametrize(
    "options", [{"method": "wilcoxon"}, {"method": "d3e"}, {"method": "d3e", "test": "ks"}], ids=str
)
def test_strong_markers_keep_their_order_and_a_constant_gene_has_none(options):
    rng = np.random.default_rng(0)
    x, y = (rng.random((20_000, 4)) * (rng.random((20_000, 4)) < rate) for rate in ([1, 0.8, 0.6, 0.5], 0.05))
    x[:, 3] = y[:, 3] = 5
    rows = two_groups(x, y, **options)
    assert np.inf > rows["neg_log10_p"].iloc[0] > rows["neg_log10_p"].iloc[1] > rows["neg_log10_p"].iloc[2] > 400
    assert rows["pvalue"].iloc[3] == 1
