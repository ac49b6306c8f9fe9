"""`design=`: interactions, trends and joint tests."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.formula.api as smf
from scipy import stats

import sigemd_dask as sd
from benchmarks.donors import donors
from sigemd_dask.cli import main
from sigemd_dask.methods.sigemd.samples import steps
from sigemd_dask.methods.sigemd.samples.fitting.regression import fit, wald_statistics
from sigemd_dask.reporting.methods_text import methods_text
from tests.support.generated import run

CHANGED = 40


def table(adata, term, design, **options):
    found = run(adata, term, design=design, **{"sample": "donor"} | options).table
    return found.set_index("gene").loc[adata.var_names]


def planted(adata, log2_factors, genes=slice(CHANGED), seed=0):
    """Multiply each cell's rate of some genes, by thinning."""
    counts, factors = adata.X.toarray().astype(int), 2.0 ** np.asarray(log2_factors, float)
    counts[:, genes] = np.random.default_rng(seed).binomial(counts[:, genes], (factors / factors.max())[:, None])
    adata = adata.copy()
    adata.X = sp.csr_matrix(counts.astype(np.float32))
    return adata


def annotated(adata):
    number = adata.obs["donor"].str[1:].astype(int)
    adata.obs = adata.obs.assign(
        age=20 + number * 37 % 59,
        sex=np.where(number % 2, "f", "m"),
        stage="s" + (number % 3).astype(str),
        genotype=np.where(number % 4 < 2, "ko", "wt"),
        treatment=np.where(adata.obs["side"] == "a", "drug", "control"),
        time=np.random.default_rng(0).random(adata.n_obs),
    )
    return adata


@pytest.fixture(scope="module")
def cohort():
    return annotated(donors(9, 9, cells=(30, 60), genes=400, mean=2))


@pytest.fixture(scope="module")
def mice():
    return annotated(donors(0, 0, pairs=8, cells=(40, 80), genes=400, mean=2))


def assert_finds_the_planted(found, truth=None):
    assert found["significant"][:CHANGED].sum() >= 24
    assert found["significant"][CHANGED:].sum() <= 6
    assert (found["pvalue"][CHANGED:] < 0.05).mean() < 0.09
    if truth is not None:
        assert found["log2fc"][:CHANGED].median() == pytest.approx(truth, rel=0.12)
        assert found[:CHANGED].eval("log2fc_lower <= @truth <= log2fc_upper").mean() > 0.8


@pytest.mark.parametrize("shape", [{}, {"a": 0, "b": 0, "pairs": 4}, {"a": 3, "b": 2, "pairs": 3}], ids=str)
@pytest.mark.parametrize("covariates", [[], ["age"]], ids=str)
def test_two_groups_give_the_table_of_the_plain_test(shape, covariates):
    adata = annotated(donors(**shape, genes=150, changed=15))
    expected = run(adata, sample="donor", reference="b", covariates=covariates)
    found = run(adata, sample="donor", reference="b", design=f"~ {' + '.join([*covariates, 'side'])}")
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-4, atol=1e-6)
    pd.testing.assert_frame_equal(found.comparisons, expected.comparisons)


@pytest.mark.parametrize(
    ("data", "term", "design", "oracle", "tested"),
    [
        ("cohort", "age", "~ sex + age", "sex + age", "age"),
        ("cohort", "stage", "~ sex + age + stage", "sex + age + stage", "stage"),
        ("cohort", "age", "~ sex + bs(age, df=4)", "sex + bs(age, df=4)", "bs"),
        ("cohort", "sex:age", "~ sex * log(age)", "sex * np.log(age)", ":"),
        ("mice", "genotype:treatment", "~ sex + genotype * treatment", "donor + drug + wt:drug", ":"),
    ],
)
def test_fits_agree_with_statsmodels_on_the_same_scores(data, term, design, oracle, tested, request, monkeypatch):
    adata, seen = request.getfixturevalue(data), []
    monkeypatch.setattr(
        steps, "moderated_test", lambda *given, real=steps.moderated_test: seen.append(given) or real(*given)
    )
    with sd.plan(adata, term, design=design, sample="donor") as plan:
        plan.compute()
        point = plan.job.design.group.codes
    units = adata.obs.assign(point=point).sort_values(["point", "donor"]).drop_duplicates(["point", "donor"])
    units = units.assign(drug=1.0 * (units["treatment"] == "drug"), wt=1.0 * (units["genotype"] == "wt"))
    for model, score, _ in seen[:2]:  # the mean and the shape
        score = score.of_genes(score.testable)
        observed = model.observe(score)
        ours = fit(model, observed.values, observed.noise, 0.03)
        scale = ours.residual_squares / model.degrees
        statistics = wald_statistics(ours.effects, ours.covariance) / model.n_tested / scale
        for gene in range(3):
            weights = 1 / (score.noise[gene] + 0.03)
            theirs = smf.wls(f"y ~ {oracle}", units.assign(y=score.values[gene]), weights=weights).fit()
            chosen = theirs.params.index.str.contains(tested)
            np.testing.assert_allclose(ours.effects[gene], theirs.params[chosen], rtol=1e-6)
            np.testing.assert_allclose(np.sqrt(np.diag(ours.covariance[gene]) * scale[gene]), theirs.bse[chosen], 1e-6)
            pvalue = stats.f.sf(statistics[gene], model.n_tested, model.degrees)
            assert pvalue == pytest.approx(float(theirs.f_test(np.eye(len(chosen))[chosen]).pvalue), rel=1e-6)


def test_a_trend_is_per_unit(cohort):
    adata = planted(cohort, cohort.obs["age"] / 30)
    years = table(adata, "age", "~ sex + age")
    assert_finds_the_planted(years, 1 / 30)
    adata.obs["age"] = adata.obs["age"] / 1e6
    small = table(adata, "age", "~ sex + age")
    np.testing.assert_allclose(small["pvalue"], years["pvalue"], rtol=1e-5)
    for name in ("log2fc", "log2fc_upper", "log2fc_shrunk"):
        np.testing.assert_allclose(small[name] / 1e6, years[name], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("curve", ["bs(age, df=3)", "cr(age, df=3)", "poly(age, 2)"])
def test_a_curve_finds_a_course_that_a_line_misses(cohort, curve):
    adata = planted(cohort, -2 * ((cohort.obs["age"] - 48) / 28) ** 2)
    assert_finds_the_planted(table(adata, "age", f"~ {curve}"))
    assert table(adata, "age", "~ age")["significant"].sum() < 5


def test_an_interaction_is_told_from_main_effects(mice):
    knockout, drug = mice.obs["genotype"] == "ko", mice.obs["treatment"] == "drug"
    adata = planted(planted(mice, 2 * drug, slice(20, 100)), 2 * knockout, slice(60, 140), seed=1)
    adata = planted(adata, 2 * (knockout & drug), seed=2)
    found = table(adata, "genotype:treatment", "~ sex + genotype * treatment", reference="wt")
    assert set(found["group"]) == {"genotype[ko]:treatment[drug]"}
    assert_finds_the_planted(found, 2)


def responding(mice, control_counts, fold_in_wt, fold_in_ko):
    """The first genes have so many counts in all untreated wt cells, and 60 in the untreated ko cells."""
    knockout, drug = (mice.obs["genotype"] == "ko").to_numpy(), (mice.obs["treatment"] == "drug").to_numpy()
    adata, counts = mice.copy(), mice.X.toarray()
    adata.obs["total"] = total = counts.sum(1)
    rates = np.where(knockout, 60 * fold_in_ko**drug, control_counts * fold_in_wt**drug) * total / (total.sum() / 4)
    counts[:, :CHANGED] = np.random.default_rng(0).poisson(rates[:, None], (mice.n_obs, CHANGED))
    adata.X = sp.csr_matrix(counts)
    options = {"design": "~ genotype * treatment", "reference": "wt", "depth": "total"}
    return table(adata, "genotype:treatment", **options)[:CHANGED]


def test_a_response_below_the_floor_counts_as_none(mice):
    found = responding(mice, 0.1, 10, 10)
    assert found["log2fc"].median() == pytest.approx(np.log2(10), abs=0.5)
    assert (found["zero_pvalue"] < 1e-3).all()


@pytest.mark.parametrize("fold", [10, 2000])
def test_equal_fold_changes_above_the_floor_are_no_interaction(mice, fold):
    found = responding(mice, 10, fold, fold)
    assert not found["significant"].any() and (found["pvalue"] < 0.05).mean() <= 0.1
    assert found.eval("log2fc_lower <= 0 <= log2fc_upper").mean() >= 0.85


def test_a_few_counts_that_do_not_respond_show_an_interaction(mice):
    assert responding(mice, 5, 1, 50)["significant"].mean() > 0.8


def test_the_methods_name_the_floor_that_a_result_was_tested_with(mice, tmp_path):
    result = run(mice, "genotype:treatment", design="~ genotype * treatment", sample="donor")
    result.save(tmp_path / "result.sigemd")
    assert "too low to give 2.4 counts" in methods_text(sd.load(tmp_path / "result.sigemd"))
    del result.details["least_count_in_interaction"]
    assert "too low to give 3 counts" in methods_text(result)


def test_the_advice_on_an_interaction_without_main_effects_works(mice):
    with pytest.raises(sd.InputError, match=r"no baseline without its main effects.*write \*"):
        table(mice, "genotype:treatment", "~ genotype:treatment", reference="wt")
    assert len(table(mice, "genotype:treatment", "~ genotype*treatment", reference="wt")) == mice.n_vars


def test_monocytes_respond_more_to_interferon_than_t_cells(shared):
    path, design = shared / "data/expression/kang2018_ifnb_8donors.h5ad", "~ condition * cell_type_predicted"
    options = {"reference": "CD4 T cells", "groups": ["CD14+ Monocytes"], "genes": ["CCL8", "CXCL10"]}
    found = run(path, "condition:cell_type_predicted", design=design, **options).table
    assert found["change"].tolist() == ["up", "up"] and (found["pvalue"] < 1e-3).all()


def test_a_main_effect_is_that_at_the_baseline(mice):
    knockout, drug = mice.obs["genotype"] == "ko", mice.obs["treatment"] == "drug"
    adata = planted(mice, 2 * (knockout & drug))
    options = {"design": "~ genotype * treatment", "reference": "wt"}
    assert not table(adata, "genotype", **options)["significant"].any()
    assert "tested where that is 'control'" in repr(run(adata, "genotype", **options))
    options["design"] = "~ genotype * C(treatment, contr.treatment('drug'))"
    assert_finds_the_planted(table(adata, "genotype", **options), 2)


def test_several_groups_are_tested_jointly_or_against_a_reference(cohort):
    adata = planted(cohort, 2 * (cohort.obs["stage"] == "s2"))
    assert_finds_the_planted(table(adata, "stage", "~ sex + stage"), 2.1)
    rows = run(adata, "stage", design="~ sex + stage", reference="s1").table.set_index("gene").groupby("group")
    assert rows.get_group("s0")["significant"].sum() <= 1
    assert_finds_the_planted(rows.get_group("s2").loc[adata.var_names], 2)


def test_a_joint_test_sees_differences_within_and_between_samples():
    adata = annotated(donors(0, 5, pairs=5, genes=300, mean=2))
    adata.obs["kind"] = np.where(adata.obs["donor"].str[1:].astype(int) >= 5, "healthy", adata.obs["side"])
    adata = planted(
        planted(adata, 2 * (adata.obs["kind"] == "a"), slice(20)), 2 * (adata.obs["kind"] == "healthy"), slice(20, 40)
    )
    assert_finds_the_planted(table(adata, "kind", "~ kind"))


def test_a_trend_of_shape_has_a_small_shape_pvalue(cohort):
    silenced = np.random.default_rng(0).random(cohort.n_obs) < (share := (cohort.obs["age"] - 20) / 100)
    found = table(planted(cohort, np.where(silenced, -30, -np.log2(1 - share))), "age", "~ age")
    assert (found["shape_padj"][:CHANGED] < 0.05).sum() >= 15 and (found["shape_padj"][CHANGED:] < 0.05).sum() <= 2


def test_each_donors_own_slope_is_no_trend(cohort):
    slopes = np.random.default_rng(0).normal(0, 1, (18, 200))[cohort.obs["donor"].str[1:].astype(int)]
    adata = cohort[:, :200].copy()
    keep = 1 / (1 + np.exp(-3 * slopes * (adata.obs["time"].to_numpy()[:, None] - 0.5)))
    adata.X = sp.csr_matrix(np.random.default_rng(1).binomial(adata.X.toarray().astype(int), keep))
    assert (table(adata, "time", "~ time", min_cells=3)["pvalue"] < 0.05).mean() < 0.09


def test_a_label_that_differs_among_a_samples_cells_is_adjusted_for(cohort):
    adata = cohort.copy()
    is_t = np.random.default_rng(0).random(adata.n_obs) < np.where(adata.obs["side"] == "a", 0.6, 0.4)
    adata.obs["type"] = np.where(is_t, "T", "B")
    adata = planted(adata, 5 * is_t, slice(100))
    assert (table(adata, "side", "~ side")["pvalue"][:100] < 0.05).mean() > 0.4
    assert (table(adata, "side", "~ type + side")["pvalue"][:100] < 0.05).mean() < 0.12


@pytest.mark.parametrize("term", ["time", "hour", "C(hour)"])
def test_without_samples_cells_are_the_replicates(term):
    adata = annotated(donors(1, 0, cells=(600, 600), genes=400))
    adata.obs = adata.obs.drop(columns="donor").assign(hour=(adata.obs["time"] * 4).astype(int))
    adata = planted(adata, 2 * adata.obs["time"] if term == "time" else adata.obs["hour"] * 2 / 3)
    found = table(adata, term, f"~ {term}", sample="auto")
    assert_finds_the_planted(found, 2 / 3 if term == "hour" else 2)
    shuffled = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    np.testing.assert_allclose(table(shuffled, term, f"~ {term}", sample=None)["pvalue"], found["pvalue"], rtol=1e-5)


def test_within_skips_a_level_where_the_term_cannot_be_estimated(mice):
    adata = mice.copy()
    rare = (np.arange(adata.n_obs) % 2 == 0) & ~((adata.obs["genotype"] == "ko") & (adata.obs["treatment"] == "drug"))
    adata.obs["type"] = np.where(rare, "rare", "T")
    result = run(adata, "genotype:treatment", design="~ donor + genotype * treatment", within="type")
    assert result.options["sample"] == "donor" and set(result.table["within"]) == {"T"}
    assert "no usable cell has genotype 'ko' and treatment 'drug'" in result.skipped["reason"].item()


@pytest.mark.parametrize(
    "term",
    [
        "open('FILE', 'w')",
        "{open('FILE', 'w')}",
        "I(open('FILE', 'w'))",
        "np.save('FILE', age)",
        "bs(age, df=open('FILE', 'w'))",
        "C(sex, contr.treatment(open('FILE', 'w')))",
        "log(age.to_csv('FILE'))",
        "poly(age, raw=True)",
    ],
)
def test_a_formula_runs_nothing(cohort, tmp_path, term):
    term = term.replace("FILE", str(tmp_path / "made"))
    for tested, design in ((term, "~ age"), ("age", f"~ age + {term}")):
        with pytest.raises(sd.InputError, match="may hold columns of obs"):
            sd.plan(cohort, tested, design=design)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("term", "design", "options", "message"),
    [
        ("age", "~ sex", {}, "not one of the design's. They are: 'sex'"),
        ("age", "~ age + weight", {}, "weight"),
        ("age", "counts ~ age", {}, "nothing left of ~"),
        ("age", "~ age + (1 | donor)", {}, 'sample="donor"'),
        ("age", "~ age + gappy", {}, "'gappy' has missing values"),
        ("age", "~ log(center(age))", {}, "has no value where"),
        ("age", "~ age + log(sex)", {}, "needs numbers"),
        ("age", "~ age", {"reference": 20}, "It holds numbers"),
        ("age", "~ age", {"method": "limma"}, "cannot honour design"),
        ("age", "~ age", {"pairwise": True}, "pairwise"),
        ("age", "~ bs(age, df=1000000000)", {}, "limit is 200"),
        ("age", "~ (age + sex) ** 40", {}, "limit is 10"),
        ("age", "~ sex + months + age", {}, "wholly confounded with 'months';"),
        ("age", "~ age", {"cells": "donor in ['d0', 'd1']"}, "too few samples"),
        ("sex", "~ sex", {"cells": "sex == 'f'"}, "no two values"),
        ("stage", "~ stage", {"reference": "s0", "cells": "donor in ['d0', 'd1', 'd4']"}, "'s0' has 1 with 10"),
        ("stage", "~ stage + site", {"sample": None}, "wholly confounded with 'site'"),
    ],
)
def test_a_design_that_cannot_be_tested_is_refused_with_the_cause(cohort, term, design, options, message):
    adata = cohort[:, :40].copy()
    age = adata.obs["age"]
    adata.obs = adata.obs.assign(gappy=age.where(age > 20), months=12 * age, site="at " + adata.obs["stage"])
    with pytest.raises(sd.InputError, match=message):
        table(adata, term, design, **options)


def test_the_advice_on_missing_values_and_on_many_numbers_works(cohort):
    adata = cohort.copy()
    adata.obs["age (y)"] = adata.obs["age"].where(adata.obs["age"] > 20)
    assert 'design="~ `age (y)`"' in repr(run(adata, "age (y)", genes=["gene1"]))
    with pytest.raises(sd.InputError, match=r'cells="`age \(y\)`.notna\(\)"'):
        table(adata, "age (y)", "~ `age (y)`")
    assert len(table(adata, "age (y)", "~ log(`age (y)`)", cells="`age (y)`.notna()")) == adata.n_vars


def test_the_command_saves_a_result_that_describes_its_formula(cohort, tmp_path):
    cohort.write_h5ad(source := tmp_path / "cohort.h5ad")
    main(["run", str(source), "--groupby", "stage", "--design", "~ age + stage", "--out", str(tmp_path / "a.sigemd")])
    saved, expected = sd.load(tmp_path / "a.sigemd"), run(cohort, "stage", design="~ age + stage")
    pd.testing.assert_frame_equal(saved.table, expected.table)
    assert [point["values"] for point in saved.details["term"]["points"]] == [["s0"], ["s1"], ["s2"]]
    assert "the coefficients of 'stage' were tested together" in methods_text(saved)


def test_blocks_and_a_checkpoint_of_another_formula_leave_no_trace(cohort, tmp_path):
    expected = table(cohort, "stage", "~ age + stage")
    pd.testing.assert_frame_equal(table(cohort, "stage", "~ age + stage", block_entries=20_000), expected)
    table(cohort, "stage", "~ sex + stage", checkpoint=tmp_path / "kept")
    pd.testing.assert_frame_equal(table(cohort, "stage", "~ age + stage", checkpoint=tmp_path / "kept"), expected)
