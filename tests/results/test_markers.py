"""result.markers, after a pairwise run and after one against the rest."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import sigemd_dask as sd
from sigemd_dask import planning
from sigemd_dask.cli import main
from sigemd_dask.results import table as tables
from tests.support.method_data import annotated, run

OWN = {"a": "g0", "b": "g1", "c": "g2", "d": "g3"}
SHARED, ONE_DONORS = "g4", "g5"


def study():
    """Each kind has a gene of its OWN. SHARED is high in "a" and "b", and ONE_DONORS only in one donor's "c"."""
    rng, cell = np.random.default_rng(0), np.arange(640)
    kind, donor = cell % 4, cell // 160
    means = np.tile(rng.uniform(1, 8, 200), (len(cell), 1))
    means[:, :4] = np.where(kind[:, None] == np.arange(4), 4, 1)
    means[:, 4] = np.where(kind < 2, 16, 1)
    means[:, 5] = np.where((kind == 2) & (donor == 0), 40, 1)
    counts = rng.poisson(means).astype(np.float32)
    return annotated(counts, kind=pd.Categorical.from_codes(kind, list(OWN)), donor=donor, tissue=cell // 4 % 2)


DATA = study()


@pytest.fixture(scope="module")
def pairwise():
    return run(DATA, pairwise=True)


def best(result, **options):
    return result.markers(1, **options).set_index("group")["gene"].to_dict()


def test_pairwise_markers_are_higher_than_in_every_other_group(pairwise):
    assert best(pairwise) == OWN | {"c": ONE_DONORS}
    assert best(run(DATA))["a"] in (OWN["a"], SHARED)
    assert best(pairwise, exceptions=1)["a"] == SHARED
    assert pairwise.markers(1)["higher_than"].tolist() == [3] * 4
    assert pairwise.markers(1, exceptions=1)["higher_than"][0] == 2


def test_with_samples_they_hold_across_donors():
    assert best(run(DATA, pairwise=True, sample="donor")) == OWN


@pytest.mark.parametrize("exceptions", [0, 2])
def test_they_are_the_rows_against_the_closest_group_by_brute_force(pairwise, exceptions):
    table = pairwise.table
    in_order = pd.concat(
        [table.query("log2fc <= 0").sort_values("log2fc"), table.query("log2fc > 0").sort_values("log2fc_upper")]
    )
    closest = in_order.groupby(["group", "gene"]).nth(exceptions).query("log2fc > 0")
    expected = closest.sort_values(["group", "log2fc_lower"], ascending=[True, False]).groupby("group").head(7)
    found = pairwise.markers(7, exceptions=exceptions)
    assert list(found.columns[:2]) == ["group", "gene"]
    pd.testing.assert_frame_equal(found[expected.columns], expected.reset_index(drop=True))


@pytest.mark.parametrize("exceptions", [0, 2])
def test_a_group_too_small_to_show_a_sparse_gene_does_not_take_it_from_the_markers(exceptions):
    """g0 is in "a" alone, g1 also in a few other cells, and g2 also in the five cells of "d". g3 is a little higher."""
    rng, kind = np.random.default_rng(0), np.repeat(np.arange(4), [400, 400, 400, 5])
    means = np.tile(rng.uniform(1, 8, 200), (len(kind), 1))
    means[:, :4] = np.array([[0.3, 0.3, 2, 15], [0, 0.01, 0, 10], [0, 0.01, 0, 10], [0, 0, 4, 5]])[kind]
    data = annotated(rng.poisson(means).astype(np.float32), kind=pd.Categorical.from_codes(kind, list(OWN)))
    found = run(data, pairwise=True, sample=None).markers(4, exceptions=exceptions).query("group == 'a'")
    assert ("g2" in set(found["gene"])) == (exceptions > 0)
    assert set(found["gene"][: 3 if exceptions else 2]) >= {"g0", *["g1"] * (exceptions == 0)}
    assert found.set_index("gene").loc["g0", "reference"] != "d"


def test_without_pairwise_they_are_the_tables_highest_bounds():
    result = run(DATA, within="tissue", method="wilcoxon")
    expected = result.table.groupby(["within", "group"])["log2fc_lower"].nlargest(2)
    np.testing.assert_array_equal(result.markers(2)["log2fc_lower"], expected)
    with pytest.raises(sd.InputError, match="pairwise=True"):
        result.markers(2, exceptions=1)


def test_a_table_on_disk_gives_the_same_markers(pairwise, tmp_path, monkeypatch):
    for module in (planning, tables):
        monkeypatch.setattr(module, "ROWS_AT_ONCE", 2 * DATA.n_vars)
    result = run(DATA, pairwise=True, out=tmp_path / "x.sigemd")
    assert len(list(result.frames())) == 6
    for other in (result, sd.load(tmp_path / "x.sigemd")):
        pd.testing.assert_frame_equal(other.markers(5), pairwise.markers(5))
    assert main(["table", str(tmp_path / "x.sigemd"), str(tmp_path / "x.csv"), "--markers", "5"]) == 0
    assert pd.read_csv(tmp_path / "x.csv")["gene"].tolist() == pairwise.markers(5)["gene"].tolist()


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_genes_of_one_name_are_kept_apart(pairwise):
    data = DATA.copy()
    data.var_names = ["g0", "g0", *DATA.var_names[2:]]
    found = run(data, pairwise=True).markers(1)
    np.testing.assert_allclose(found["log2fc_lower"], pairwise.markers(1)["log2fc_lower"])


def test_scanpy_plots_them(pairwise):
    plt.switch_backend("agg")
    data = pairwise.to_anndata(DATA.copy())
    plot = sc.pl.rank_genes_groups_dotplot(data, n_genes=1, dendrogram=False, return_fig=True)
    assert list(plot.var_names) == pairwise.markers(1)["gene"].tolist()
    plt.close("all")


def test_pbmc3k_has_its_known_markers_despite_its_14_platelets(shared):
    data = ad.read_h5ad(shared / "data" / "expression" / "pbmc3k.h5ad")
    found = run(data, "cell_type", pairwise=True).markers(15)
    known = {"Naive CD4 T": "CCR7", "CD8 T": "GZMK", "B": "MS4A1", "CD14+ Mono": "CD14", "DC": "FCER1A", "NK": "GNLY"}
    assert set(known.items()) <= set(zip(found["group"], found["gene"], strict=True))
    wilcoxon = run(data, "cell_type", method="wilcoxon").table.sort_values("z").groupby("group").tail(15)
    ours, theirs = (rows["gene"].str.match(r"RP[SL]\d").sum() for rows in (found, wilcoxon))
    assert ours < theirs
