"""The test between samples."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats

import sigemd_dask as sd
from benchmarks.cohorts import split_donors
from benchmarks.donors import donors
from benchmarks.scenarios import logged, thin
from sigemd_dask.cli import main
from sigemd_dask.methods.sigemd.samples import joining
from tests.support.generated import as_anndata, by_gene, run


def between(adata, **options):
    return by_gene(adata, sample="donor", **options)


@pytest.fixture(scope="module")
def study():
    return donors(3, 3, pairs=2, changed=30, fold=4, cells=(30, 60))


def test_emd_is_that_between_the_sides_mean_histograms():
    rng = np.random.default_rng(0)
    donor = np.repeat(np.arange(8), 50)
    bins = rng.poisson(3 + 2 * (donor < 4)[:, None] * np.arange(4), (400, 4)) * (rng.random((400, 4)) < 0.7)
    bins[:, 3] = np.where(donor < 4, rng.integers(1, 12, 400), 6)
    adata = as_anndata(np.where(bins, 0.2 * bins + 0.1, 0), np.where(donor < 4, "a", "b"), donor=donor)
    table = between(adata, scale="log2", match_depth=False)
    a, b = 0.2 * bins[donor < 4], 0.2 * bins[donor >= 4]
    np.testing.assert_allclose(table["emd"], list(map(stats.wasserstein_distance, a.T, b.T)), rtol=1e-5)
    np.testing.assert_allclose(table["shift"], a.mean(0) - b.mean(0), atol=1e-6)


@pytest.mark.parametrize(
    "shape",
    [
        {"a": 3, "b": 3},
        {"a": 0, "b": 0, "pairs": 3},
        {"a": 3, "b": 2, "pairs": 4},
        {"a": 3, "b": 15},
        {"a": 5, "b": 5, "cells": (10, 500)},
        {"a": 6, "b": 6, "depth_of_a": 1 / 3, "depth_spread": 0.5},
        {"a": 150, "b": 150, "cells": (10, 14)},
    ],
    ids=str,
)
def test_null_pvalues_are_uniform_or_conservative(shape):
    pvalues = np.concatenate([between(donors(**shape, seed=seed))["pvalue"] for seed in range(2)])
    for level in (0.002, 0.01, 0.05, 0.2):
        assert stats.binomtest(int((pvalues < level).sum()), len(pvalues), level, "greater").pvalue > 0.001
    assert (pvalues < 0.2).mean() > 0.1


def test_unlike_donors_mislead_only_the_test_of_cells():
    adata = donors()
    assert by_gene(adata, sample=None)["significant"].sum() > 30
    assert by_gene(adata)["significant"].sum() <= 1
    assert between(adata)["significant"].sum() <= 1


@pytest.mark.parametrize("change", ["level", "detection", "shape"])
def test_finds_each_kind_of_change(change):
    adata = donors(5, 5, changed=40, change=change, fold=3, mean=2)
    called = between(adata)["significant"]
    assert called[:40].sum() >= 30
    assert called[40:].sum() <= 5


def test_pairs_are_recognised_and_gain_power():
    adata = donors(0, 0, pairs=5, changed=60, spread=0.5)
    assert run(adata, sample="donor").comparisons["samples_paired"].tolist() == [5, 5]
    paired = between(adata)["significant"][:60].sum()
    adata.obs["donor"] += adata.obs["side"]
    assert paired > 10 + 2 * between(adata)["significant"][:60].sum()


def test_one_huge_sample_is_one_replicate():
    adata = donors(4, 4, cells=(1000, 1000), genes=300, spread=0.4)
    adata = adata[(adata.obs["donor"] == "d0") | (np.arange(adata.n_obs) % 1000 < 20)].copy()
    assert not between(adata)["significant"].any()


def test_table_has_the_columns_of_the_test_of_cells(study):
    of_cells = by_gene(study, sample=None).dtypes
    pd.testing.assert_series_equal(between(study).dtypes[of_cells.index], of_cells)


def test_same_table_for_any_blocks_scheduler_or_selection(study):
    expected = between(study)
    with dask.config.set(scheduler="synchronous"):
        pd.testing.assert_frame_equal(between(study, block_entries=3000), expected, check_exact=True)
    pd.testing.assert_frame_equal(between(study[:, ::-1].copy())[::-1], expected, check_exact=True)
    few = run(study, sample="donor", groups=["a"], genes=["gene1", "gene77"]).table.set_index("gene")
    np.testing.assert_array_equal(few["pvalue"], expected["pvalue"][few.index])


def test_order_of_equally_precise_genes_leaves_no_trace():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(8), 10)
    # Each gene has the same counts in other cells, so all are equally precise, and too many for all to be asked.
    counts = rng.permuted(np.tile(rng.poisson(0.5, (80, 1)), 900), axis=0)
    adata = as_anndata(counts, np.where(donor < 4, "a", "b"), donor=donor)
    forward, backward = (run(own, sample="donor").table for own in (adata, adata[:, ::-1].copy()))
    pd.testing.assert_frame_equal(backward, forward, check_exact=True)


@pytest.mark.parametrize("room", [2**25, 2**15])
def test_blocks_that_are_tested_together_give_the_same_table(study, monkeypatch, tmp_path, room):
    cells = study.copy()
    cells.obs["lane"] = np.arange(cells.n_obs) % 2
    options = {"sample": "donor", "within": "lane", "block_entries": 3000}
    expected = run(cells, **options).table
    monkeypatch.setattr(joining, "MANY_COMPARISONS", 2)
    monkeypatch.setattr(joining, "BYTES_AT_ONCE", room)
    with sd.plan(cells, "side", checkpoint=tmp_path, **options) as plan:
        tasks = len({block.step.needs for block in plan.graph.blocks})
        assert tasks in range(2, len(plan.graph.blocks))
        for _ in ("first", "resumed"):
            pd.testing.assert_frame_equal(plan.compute().table, expected, check_exact=True)
            assert len(list(tmp_path.glob("*/test-*"))) == tasks


def test_exchanging_the_sides_mirrors_the_table(study):
    forward, backward = between(study), between(study, group="b")
    np.testing.assert_array_equal(forward["pvalue"], backward["pvalue"])
    np.testing.assert_array_equal(forward["shift"], -backward["shift"])
    called = forward[forward["significant"]]
    assert len(called) > 20 and (np.sign(called["shift"]) == np.sign(called["log2fc"])).all()


def test_logged_counts_give_the_same_answer(study):
    np.testing.assert_allclose(between(logged(study))["neg_log10_p"], between(study)["neg_log10_p"], atol=0.02)


@pytest.mark.parametrize("match_depth", [False, True])
def test_rest_is_the_other_groups_merged(study, match_depth):
    adata = study.copy()
    adata.obs["side"] = adata.obs["side"].where((adata.obs["side"] == "a") | (np.arange(adata.n_obs) % 3 > 0), "c")
    split, merged = (between(data, match_depth=match_depth) for data in (adata, study))
    if match_depth:  # strata are then cut around each pool's mean depth
        assert np.corrcoef(split["neg_log10_p"], merged["neg_log10_p"])[0, 1] > 0.98
    else:
        pd.testing.assert_frame_equal(split, merged, rtol=1e-4, atol=1e-6)


def test_awkward_genes(study):
    counts, in_a = study.X.toarray(), study.obs["side"] == "a"
    counts[:, 0], counts[:, 1], counts[:, 2], counts[:, 3] = 5 * in_a, 2, 0, 0
    counts[0, 3] = 60
    adata = study.copy()
    adata.X = sp.csr_matrix(counts)
    table = between(adata)
    assert table["pvalue"].iloc[0] < 1e-5
    assert table["pvalue"].iloc[1:3].tolist() == [1, 1] and table["pvalue"].iloc[3] > 0.05
    assert np.isfinite(table.select_dtypes(float)).all(axis=None)


def test_small_samples_are_left_out_and_reported(study):
    adata = study[(study.obs["donor"] != "d0") | (study.obs.groupby("donor").cumcount() < 9)].copy()
    result = run(adata, sample="donor", reference="b")
    used = result.comparisons.iloc[0]
    assert (used["samples_group"], used["samples_reference"], used["samples_paired"]) == (4, 5, 2)
    assert used["matched_group"] == used["cells_group"] - 9
    assert "under 10 cells: from 'a' against 'b', 'd0' on the side 'a'" in repr(result)


def test_too_few_samples_are_refused():
    with pytest.raises(sd.InputError, match=r"too few samples.* has 1 .* needs 2"):
        between(donors(1, 6, genes=50))


@pytest.mark.parametrize("option", [{"zeros": "drop"}, {"permutations": 100}, {"impute": True}], ids=str)
def test_options_of_the_test_of_cells_are_refused(study, option):
    with pytest.raises(sd.InputError, match=next(iter(option))):
        between(study, **option)


@pytest.mark.parametrize("option", [{"batch": "batch"}, {"covariates": "batch"}], ids=str)
def test_adjusting_for_uneven_batches(option):
    studies = [
        donors(12, 12, batches=2, changed=40, fold=3, cells=(20, 40), spread=0.1, seed=seed) for seed in range(6)
    ]
    assert between(studies[0])["significant"][40:].sum() > 50
    called = np.array([between(adata, **option)["significant"] for adata in studies])
    assert called[:, :40].mean() > 0.75 and called[:, 40:].sum() < 0.1 * called.sum()


def test_samples_spread_over_many_batches_spend_no_degrees_of_freedom():
    adata = donors(3, 3, changed=30, fold=6, cells=(200, 200))
    rng = np.random.default_rng(0)
    lane = rng.integers(6, size=adata.n_obs) + (adata.obs["side"] == "a").to_numpy() * rng.integers(2, size=adata.n_obs)
    adata.obs["lane"] = lane = lane.clip(max=5)
    adata.X = sp.csr_matrix(rng.binomial(adata.X.toarray().astype(int), rng.uniform(0.2, 1, (6, adata.n_vars))[lane]))
    called = between(adata, batch="lane")["significant"]
    assert called[:30].sum() >= 15 and called[30:].sum() <= 3


def test_covariates_that_leave_nothing_to_test_are_refused():
    adata = donors(3, 3, genes=50)
    number = adata.obs["donor"].str[1:].astype(int)
    adata.obs = adata.obs.assign(
        site=(number // 2 + (number > 2)).astype(str), age=number**2, diet=(number % 3).astype(str)
    )
    with pytest.raises(sd.InputError, match="wholly confounded with 'site'"):
        between(adata, covariates="site")
    with pytest.raises(sd.InputError, match="after adjusting for 'age', 'diet'"):
        between(adata, covariates=["age", "diet"])


def test_a_covariate_of_donors_changes_nothing_between_pairs():
    adata = donors(0, 0, pairs=3, genes=100)
    adata.obs["age"] = adata.obs["donor"].str[1:].astype(int) * 7.3
    pd.testing.assert_frame_equal(between(adata, covariates="age"), between(adata))


def test_within_skips_a_level_with_too_few_samples(study):
    adata = study.copy()
    adata.obs["type"] = np.where(adata.obs["donor"].isin(["d0", "d7"]) & (np.arange(adata.n_obs) % 2 == 0), "rare", "T")
    result = run(adata, sample="donor", within="type", reference="b")
    assert set(result.table["within"]) == {"T"} and result.table["significant"].sum() > 15
    assert result.skipped["within"].tolist() == ["rare"] and "in rare: too few samples" in repr(result)


def test_stages_and_command(study, tmp_path):
    expected = between(study)["pvalue"]
    with sd.plan(study, "side", sample="donor", reference="b") as plan:
        np.testing.assert_array_equal(plan.pvalues.compute()["pvalue"], expected)
    study.write_h5ad(tmp_path / "study.h5ad")
    main(
        [
            "run",
            str(tmp_path / "study.h5ad"),
            *["--groupby", "side", "--reference", "b", "--sample", "donor", "--out"],
            str(tmp_path / "out.csv"),
        ]
    )
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out.csv", index_col="gene")["pvalue"][expected.index], expected, rtol=1e-5
    )


def test_interferon_response_of_eight_paired_donors(shared):
    result = run(shared / "data/expression/kang2018_ifnb_8donors.h5ad", "condition", sample="donor", reference="ctrl")
    assert result.comparisons["samples_paired"].tolist() == [8]
    assert {"ISG15", "IFI6", "IFIT1", "MX1"} <= set(result.table.query("significant and shift > 0")["gene"])


def test_a_small_side_whose_samples_vary_more_makes_no_false_calls():
    table = between(donors(4, 30, cells=(40, 60), spread=0.12, spread_of_a=3))
    assert (table["pvalue"] < 0.05).mean() < 0.1
    assert table["significant"].sum() <= 3


@pytest.mark.parametrize("shape", [{"a": 2, "b": 2}, {"a": 0, "b": 0, "pairs": 2}], ids=str)
def test_two_samples_a_side_find_a_large_change(shape):
    called = between(donors(**shape, changed=60, fold=6, mean=2))["significant"]
    assert called[:60].sum() >= 40 and called[60:].sum() <= 5


@pytest.mark.parametrize("shape", [{"a": 2, "b": 2}, {"a": 5, "b": 5, "mean": 0.05}, {"pairs": 3}], ids=str)
def test_intervals_cover_the_planted_change(shape):
    studies = (donors(**shape, changed=150, seed=seed) for seed in range(4))
    table = pd.concat([between(adata).join(adata.var) for adata in studies], ignore_index=True)
    assert 0.92 < table.query("changed").eval("log2fc_lower <= true_log2fc <= log2fc_upper").mean() < 0.985
    assert abs(table.query("not changed")["log2fc"].median()) < 0.05


@pytest.mark.parametrize(("change", "fewest", "most"), [("level", 0, 2), ("shape", 30, 40)])
def test_only_a_change_of_shape_has_a_small_shape_pvalue(change, fewest, most):
    table = between(donors(5, 5, changed=40, change=change, fold=3, mean=2))
    assert fewest <= (table["shape_padj"][:40] <= 0.05).sum() <= most


def test_min_cells_decides_which_samples_count(study):
    sizes = study.obs.groupby(["donor", "side"], observed=True).size()
    samples = run(study, sample="donor", reference="b", min_cells=35).samples
    assert 0 < (~samples["used"]).sum() == (sizes < 35).sum()
    assert set(samples.query("not used")["reason"]) == {"under 35 cells"}


def test_a_few_cells_do_not_decide_the_fold_change_in_monocytes(shared):
    path, cells = shared / "data/expression/kang2018_ifnb_8donors.h5ad", "cell_type_predicted == 'CD14+ Monocytes'"
    table = run(path, "condition", sample="donor", reference="ctrl", cells=cells).table.set_index("gene")
    assert table.loc["SNCA", "log2fc"] < 0 and table.loc["CTSC", "padj"] < 1e-6
    assert abs(table.query("not significant and pct_group > 0.25 and pct_reference > 0.25")["log2fc"].median()) < 0.1


def test_samples_of_mixed_cell_types_in_a_thousand_genes_are_normalised(shared):
    adata = thin(split_donors("Yazar", None, 3), np.random.default_rng(0), 0.4)
    result = run(adata, reference="b")
    assert result.table["significant"].sum() <= 10 and abs(result.table["log2fc"].median()) < 0.1


@pytest.mark.parametrize("genes", [8, 100])
def test_a_panel_that_rises_as_a_whole_is_read_as_by_the_test_of_cells(genes):
    adata = donors(6, 6, genes=genes, mean=3, spread=0, depth_spread=0, depth_of_a=1.6)
    of_samples, of_cells = (by_gene(adata, sample=sample)["log2fc"].median() for sample in ("donor", None))
    assert of_samples == pytest.approx(of_cells, abs=0.1)
    assert of_samples == pytest.approx(np.log2(1.6) if genes == 8 else 0, abs=0.1)


def test_min_log2fc_calls_only_changes_beyond_it():
    under, over = (donors(5, 5, changed=100, fold=fold, mean=2) for fold in (1.9, 6))
    assert between(under)["significant"].sum() > 40
    assert not between(under, min_log2fc=1)["significant"].any()
    called = between(over, min_log2fc=1)["significant"]
    assert called[:100].sum() > 70 and not called[100:].any()
