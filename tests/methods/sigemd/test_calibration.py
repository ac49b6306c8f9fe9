"""A quick, seeded part of benchmarks/calibration.py, and the same situations on generated cells."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import calibration, scenarios
from benchmarks.calibration import calls
from benchmarks.values import depth_null, noisy_tpm
from sigemd_dask.kernels.sigemd.count_levels import count_levels, lowest_counts
from sigemd_dask.methods.sigemd.levels import CountLevels
from sigemd_dask.reporting.methods_text import methods_text
from tests.support.generated import as_anndata, by_gene, droplets, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def test_null_pvalues_are_uniform():
    table = by_gene(droplets((150, 150), genes=3000, types=2), zeros="keep")
    for level in (0.01, 0.05, 0.25):
        assert (table["pvalue"] <= level).mean() == pytest.approx(level, abs=4 * np.sqrt(level / 3000))


def test_a_mixture_sequenced_more_deeply_on_one_side_gives_no_signature():
    adata = scenarios.thin(droplets((1500, 1500), genes=800, types=3), np.random.default_rng(0), 0.5)
    result = run(adata, reference="b")
    assert result.table["significant"].sum() <= 2
    assert result.comparisons["thinned_to_reference"][0] == pytest.approx(0.5, abs=0.04)
    assert calls(adata, match_depth=False)[1] > 100


def test_changed_genes_do_not_move_the_others():
    rng = np.random.default_rng(0)
    adata = scenarios.plant(droplets((3000, 3000), genes=800), rng, share=0.2)
    true, false = calls(adata)
    assert true > 0.95 * adata.var["changed"].sum()
    assert false < 0.1 * true
    assert calls(adata, match_depth=False)[1] > 100


def test_a_broad_response_leaves_unchanged_genes_at_zero_by_cell_and_by_sample():
    adata = scenarios.respond_broadly(droplets((400, 400), genes=1500), np.random.default_rng(0))
    adata.obs["replicate"] = adata.obs["side"].astype(str) + (np.arange(800) % 4).astype(str)
    for sample in (None, "replicate"):
        unchanged = by_gene(adata, reference="b", sample=sample)[~adata.var["changed"]]
        assert unchanged["log2fc"].median() == pytest.approx(0, abs=0.08)
        assert unchanged["significant"].mean() < 0.06


@pytest.mark.parametrize("cells", [(20, 600), (600, 20), (25, 25)])
def test_few_cells_show_the_composition_although_the_best_detected_genes_move_together(cells):
    """The 80 most abundant genes are halved, as ribosomal genes may be, which raises all others by 0.4."""
    rng = np.random.default_rng(0)
    means = np.tile(np.r_[np.full(80, 10.0), rng.lognormal(-1.7, 0.7, 2920)], (sum(cells), 1))
    means[: cells[0], :80] /= 2
    adata = as_anndata(rng.poisson(means), np.repeat(["a", "b"], cells))
    assert by_gene(adata, reference="b")["log2fc"][:80].median() == pytest.approx(-1, abs=0.15)


def test_abundant_genes_are_left_out_of_depth():
    rng = np.random.default_rng(0)
    adata = scenarios.plant(droplets((300, 300), genes=800), rng)
    swamped = scenarios.add_abundant_genes(adata, rng, spread=1)
    assert run(swamped).details["left_out_of_depth"] == ["added0", "added1", "added2"]
    true, false = calls(swamped)
    assert true >= 0.9 * calls(adata)[0] > 40
    assert false <= 0.1 * true


def test_a_much_deeper_group_keeps_its_markers():
    adata = droplets((30, 600), genes=800, changed=40)
    adata.obs["side"] = adata.obs["side"].map({"a": "b", "b": "a"})
    table = by_gene(scenarios.thin(adata, np.random.default_rng(0), 0.2), "b")
    assert (table["significant"] & (table["shift"] > 0))[:40].mean() > 2 / 3
    assert table["significant"][40:].sum() <= 2


@pytest.mark.parametrize(
    ("form", "source"), [("counts", "unknown"), ("logged", "unknown"), ("cut", "normalization"), ("total", "column")]
)
def test_a_panel_calls_its_markers_up(form, source):
    whole = droplets((200, 200), genes=3000, changed=60, fold=np.geomspace(1.7, 15, 60))
    whole.obs["total"] = np.asarray(whole.X.sum(1)).ravel()
    panel = (scenarios.logged(whole) if form == "cut" else whole)[:, :100].copy()
    panel = scenarios.logged(panel) if form == "logged" else panel
    result = run(panel, reference="b", depth="total" if form == "total" else None)
    table = result.table.set_index("gene").loc[panel.var_names[:60]]
    assert result.details["depth"] == source
    assert any("panel" in note for note in result.notes) == (source == "unknown")
    assert (table["significant"] & (table["shift"] > 0)).mean() >= 0.9
    assert not (table["significant"] & (table["shift"] < 0)).any()


def test_values_that_were_never_counts_are_matched_by_detected_genes():
    rng = np.random.default_rng(0)
    adata = scenarios.per_length(scenarios.thin(droplets((200, 200), genes=1000), rng, 0.6), rng)
    assert run(adata).details["depth"] == "detected genes"
    assert calls(adata)[1] <= 10 < 100 < calls(adata, match_depth=False)[1]


@pytest.mark.parametrize("sample", [None, "replicate"])
@pytest.mark.parametrize(("deviation", "source"), [(0.5, "total"), (1, "detected genes")])
def test_noisy_tpm_of_a_mixture_at_unequal_depth_gives_no_signature(deviation, source, sample):
    rng = np.random.default_rng(0)
    adata = depth_null(droplets((1200, 1200), genes=3000, types=3), rng, planted=True)
    adata.X = noisy_tpm(deviation)(adata.X, rng)
    result = run(adata, reference="b", sample=sample)
    called, changed = result.table.set_index("gene")["significant"][adata.var_names], adata.var["changed"]
    assert called[changed].mean() > 0.6 and called[~changed].sum() <= 0.1 * called.sum()
    assert result.details["depth"] == source and result.details["rough_depth"]


def tpm_at_threefold_depth(deep, shallow, genes, changed, log_level=0):
    """The first genes are 2.5 times as high on the deep side, "a"."""
    rng, deeper = np.random.default_rng(0), np.arange(deep + shallow) < deep
    means = rng.lognormal(log_level, 2, genes) * (rng.lognormal(0, 0.3, len(deeper)) * np.where(deeper, 3, 1))[:, None]
    means[deeper, :changed] *= 2.5
    values = rng.poisson(rng.gamma(2, means / 2)) * rng.lognormal(0, 0.7, means.shape)
    return as_anndata(values / values.sum(1, keepdims=True) * 1e6, np.where(deeper, "a", "b"))


def test_a_deeper_side_does_not_make_a_change_of_the_mean_one_of_shape_in_values_without_counts():
    changed = by_gene(tpm_at_threefold_depth(2000, 2000, 600, 60), reference="b")[:60]
    assert changed["significant"].mean() > 0.7 and (changed["shape_pvalue"] < 0.01).mean() <= 0.05


def test_values_without_counts_show_a_change_of_the_mean_although_few_cells_are_of_like_depth():
    adata = tpm_at_threefold_depth(100, 100, 2500, 250)
    result = run(adata, reference="b")
    called = result.table.set_index("gene")["significant"][adata.var_names]
    assert result.comparisons[["matched_group", "matched_reference"]].min(axis=None) < 50
    assert called[:250].mean() > 0.6 and called[250:].sum() <= 0.1 * called.sum()
    assert "test of the means" in methods_text(result)


@pytest.mark.parametrize("cells", [(40, 1000), (1000, 40)])
def test_sparse_values_without_counts_are_not_called_in_a_small_side_of_another_depth(cells):
    result = run(tpm_at_threefold_depth(*cells, 4000, 0, log_level=-3), reference="b")
    assert result.details["depth"] == "detected genes"
    assert (result.table["pvalue"] < 0.001).sum() <= 8 and result.table["significant"].sum() <= 1


def tpm_of_a_shallow_side(keep, cells=(400, 400)):
    """Side "a" has this share of the depth, or a column of shares. Of 200 common genes, it lacks the first 100.

    Side "b" lacks the others, so that the remaining genes have the same share of both sides' totals.
    """
    rng, shallow = np.random.default_rng(0), np.arange(sum(cells)) < cells[0]
    means = np.r_[np.full(200, 10), rng.lognormal(-2, 2, 2800)] * rng.lognormal(0, 0.2, (len(shallow), 1))
    means[shallow] *= keep * (np.arange(3000) >= 100)
    means[~shallow, 100:200] = 0
    values = rng.poisson(rng.gamma(2, means / 2)) * rng.lognormal(0, 1, means.shape)
    return as_anndata(values / values.sum(1, keepdims=True) * 1e6, np.where(shallow, "a", "b"))


@pytest.fixture(scope="module")
def amplified():
    """A fifth of the genes are halved, in cells that detect nearly every gene."""
    rng = np.random.default_rng(0)
    reads = rng.lognormal(rng.normal(0, 1.5, 800), 0.7, (800, 800)) * (rng.random((800, 800)) < 0.9)
    reads[:400, :160] /= 2
    return as_anndata(reads / reads.sum(1, keepdims=True) * 1e4, np.repeat(["a", "b"], 400))


def test_changed_genes_do_not_move_the_others_in_values_that_were_never_counts(amplified):
    result = run(amplified, reference="b")
    table = result.table.set_index("gene").loc[amplified.var_names]
    assert table["significant"][:160].all() and table["significant"][160:].sum() <= 16
    assert table["log2fc"][160:].median() == pytest.approx(0, abs=0.03)
    assert table["shift"][160:].median() == pytest.approx(0, abs=0.03)
    assert "scaled down by their common ratio" in methods_text(result)
    assert by_gene(amplified, reference="b", match_depth=False)["significant"][160:].sum() > 3 * 16


def test_scaled_values_give_one_pvalue_whichever_side_is_the_reference(amplified):
    forth, back = by_gene(amplified, "a", reference="b"), by_gene(amplified, "b", reference="a")
    np.testing.assert_allclose(forth["shift"], -back["shift"], atol=1e-6)
    np.testing.assert_allclose(forth["neg_log10_p"], back["neg_log10_p"], rtol=0.05, atol=0.1)


def test_a_much_shallower_side_does_not_seem_to_lack_sparse_genes_in_values_without_counts():
    adata = tpm_of_a_shallow_side(0.03)
    table = by_gene(adata, reference="b", method="wilcoxon")
    lacking = table[200:].query("pct_group == 0 and pct_reference > 0.02")
    assert len(lacking) > 100 and lacking["log2fc"].median() > -1.5
    assert (table["log2fc"][:100] < -5).all()


@pytest.mark.parametrize("cells", [(400, 400), (150, 400), (400, 40)])
def test_sides_that_share_no_depth_and_cannot_be_thinned_are_compared_by_their_means(cells):
    adata = tpm_of_a_shallow_side(0.03, cells)
    with pytest.raises(ValueError, match='zeros to "auto"'):
        run(adata, reference="b", zeros="keep")
    result = run(adata, reference="b")
    table = result.table.set_index("gene").loc[adata.var_names]
    assert not result.comparisons["matched_group"].any() and any("means alone" in note for note in result.notes)
    assert f"used {cells[0]} cells against {cells[1]} cells" in methods_text(result)
    assert (table["change"][:100] == "down").mean() > 0.9
    assert table["significant"][200:].sum() <= 10 and (table["pvalue"][200:] < 0.001).sum() <= 8


@pytest.mark.parametrize("shallow", [200, 360])
def test_a_side_of_mixed_depths_does_not_seem_to_lack_sparse_genes_in_values_without_counts(shallow):
    table = by_gene(tpm_of_a_shallow_side(np.where(np.arange(400) < shallow, 0.03, 1)[:, None]), reference="b")
    assert table["significant"][:100].all()
    assert table["significant"][200:].sum() <= 10 and (table["pvalue"][200:] < 0.001).sum() <= 8


def test_a_few_failed_cells_do_not_hide_changes_from_the_test_of_means():
    adata = tpm_at_threefold_depth(100, 100, 2500, 250)
    adata.X[-3:] = np.where(adata.X[-3:] == adata.X[-3:].max(1, keepdims=True), 1e6, 0)
    assert by_gene(adata, reference="b")["significant"][:250].mean() > 0.6


def test_a_batch_with_one_side_has_no_part_in_the_test_of_means():
    adata = tpm_of_a_shallow_side(0.03)
    adata.obs["run"] = np.where(np.arange(800) < 300, "lone", "shared")
    whole, shared = (by_gene(cells, reference="b", batch="run") for cells in (adata, adata[300:].copy()))
    np.testing.assert_allclose(whole["neg_log10_p"], shared["neg_log10_p"], rtol=0.01, atol=0.01)


def test_batches_without_counts_whose_depths_differ_in_opposite_ways_can_be_tested_one_by_one():
    values = np.tile(tpm_of_a_shallow_side(0.03).X, (2, 1))
    adata = as_anndata(values, np.repeat(list("abba"), 400))
    adata.obs["lane"] = np.repeat(["first", "second"], 800)
    with pytest.raises(ValueError, match="the batch's column as within"):
        run(adata, reference="b", batch="lane")
    table = run(adata, reference="b", within="lane").table
    changed = table["gene"].isin(adata.var_names[:200])
    assert table["significant"][changed].sum() > 360 and table["significant"][~changed].sum() <= 20


@pytest.mark.parametrize(
    "name", [name for name, (target, _) in calibration.CASES.items() if target and "75%" not in name]
)
def test_real_cells_meet_their_targets(shared, name):
    target, make = calibration.CASES[name]
    adata = make(np.random.default_rng(1))
    true, false = calls(adata)
    if target == calibration.FEW_FALSE:
        assert false <= 0.1 * (true + false) < true
    elif target == calibration.MOST_PLANTED:
        assert true >= 0.8 * adata.var["changed"].sum()
    else:
        assert false <= max(1, float(target.split()[2]))


def test_dendritic_cells_keep_their_markers(shared):
    assert calibration.dendritic_share(scenarios.pbmc()) >= 2 / 3


def test_a_real_panel_calls_its_markers_up(shared):
    found = calibration.panel_calls(scenarios.marker_panel(scenarios.pbmc()))
    assert len(found) == 7
    assert (found["up"] >= 54).all()
    assert not found["down"].any()


def test_many_markers_that_are_on_or_off_do_not_explain_each_other_away():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 0.3, (200, 1)) * np.ones(1000))
    counts[:100, :200] = rng.poisson(1, (100, 200)) + 1
    counts[100:, :200] = rng.random((100, 200)) < 0.03
    assert by_gene(as_anndata(counts, ["a"] * 100 + ["b"] * 100))["significant"][:200].all()


def test_thinning_keeps_the_mean_of_large_counts():
    levels = CountLevels(None, 3e9)
    typical = np.arange(3000)
    expected = levels.thinnings(np.array([0.7]))[0][count_levels(typical.astype(np.uint16))]
    lowest = lowest_counts(expected.shape[1])
    means = expected @ ((lowest[:-1] + lowest[1:] - 1) / 2)
    np.testing.assert_allclose(expected.sum(1), 1, 1e-5)
    for start, stop in ((0, 32), (32, 64), (64, 128), (1024, 2048)):
        assert means[start:stop].mean() == pytest.approx(0.7 * typical[start:stop].mean(), rel=1e-3)


@pytest.mark.parametrize("keep", [0.001, 0.3, 0.9998])
def test_thinning_has_the_binomial_chances(keep):
    chances = CountLevels(None, 1e7).thinnings(np.array([keep]))[0]
    lowest = lowest_counts(len(chances))
    counts = np.floor(lowest[:-1, None] + np.diff(lowest)[:, None] * [1 / 8, 3 / 8, 5 / 8, 7 / 8])
    below = stats.binom.cdf(lowest[1:] - 1, counts[..., None], keep).mean(1)
    np.testing.assert_allclose(chances.cumsum(1), below, atol=2e-3)
    np.testing.assert_allclose(chances.cumsum(1)[:100], below[:100], atol=1e-6)


def test_a_few_designed_values_are_not_taken_for_normalized_counts():
    values = np.full((60, 600), 2.0)
    values[:30, 0] = 5
    table = by_gene(as_anndata(values, ["a"] * 30 + ["b"] * 30), scale="normalized")
    assert table["significant"].tolist() == [True] + [False] * 599


def test_rounding_errors_of_many_strata_do_not_add_up():
    rng = np.random.default_rng(0)
    adata = droplets((600, 600), genes=150)
    adata.X = adata.X.toarray() + rng.poisson(rng.uniform(15, 25, 150), adata.shape)
    adata.obs["batch"] = rng.integers(200, size=1200)
    assert by_gene(scenarios.thin(adata, rng, 0.5), batch="batch")["pvalue"].min() > 1e-4
