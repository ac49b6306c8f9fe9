"""Real cells, split and altered so that the true answer is known. Every scenario labels its sides in obs.side."""

import os
from functools import cache
from pathlib import Path

import anndata as ad
import numpy as np
import scipy.sparse as sp

from sigemd_dask.simulation.cells import thin_counts

DATA = Path(os.environ.get("SIGEMD_TEST_DATA", Path(__file__).parents[2] / "shared")) / "data"
PLANTED_SHARE = 0.1
# The share of the chosen side's cells that are hit, the share of counts that they keep, and what the other side keeps.
KINDS_OF_CHANGE = {"mean": (1, 0.55, 1), "off": (0.35, 0, 1), "split": (0.5, 0.1, 0.55), "zeros": (0.4, 0, 0.6)}


@cache
def _read(name):
    return ad.read_h5ad(DATA / "expression" / f"{name}.h5ad")


def load(name, query=None):
    adata = _read(name)
    return (adata if query is None else adata[adata.obs.eval(query).to_numpy()]).copy()


def pbmc():
    return load("pbmc3k", "cell_type.notna()")


def cd4_cells():
    return load("pbmc3k", "cell_type in ['Naive CD4 T', 'Memory CD4 T']")


def split(adata, rng, size=None):
    """Put `size` random cells, by default half, on side "a". var.changed marks genes that truly differ."""
    chosen = rng.permutation(adata.n_obs) < (size or adata.n_obs // 2)
    adata.obs["side"] = np.where(chosen, "a", "b")
    adata.var["changed"] = False
    return adata


def thin(adata, rng, keep, genes=True):
    """Keep each count of side "a" with this probability, one for all cells or one for each, in the given genes."""
    adata.X = thin_counts(adata.X, adata.obs["side"].to_numpy() == "a", keep, rng, genes)
    return adata


def plant(adata, rng, share=PLANTED_SHARE):
    """Halve side "a"'s counts in a share of the genes."""
    adata.var["changed"] = rng.random(adata.n_vars) < share
    return thin(adata, rng, 0.5, adata.var["changed"].to_numpy())


def plant_kind(adata, rng, kind, share=PLANTED_SHARE):
    """In a share of the genes, choose a side and thin the counts as KINDS_OF_CHANGE says."""
    hit_share, kept_if_hit, kept_by_other = KINDS_OF_CHANGE[kind]
    adata.var["changed"] = changed = rng.random(adata.n_vars) < share
    entries = sp.coo_matrix(adata.X, copy=True)
    planted = np.flatnonzero(changed[entries.col])
    chosen_side = rng.choice(["a", "b"], adata.n_vars)
    on_chosen_side = adata.obs["side"].to_numpy()[entries.row[planted]] == chosen_side[entries.col[planted]]
    keep = np.where(on_chosen_side, np.where(rng.random(len(planted)) < hit_share, kept_if_hit, 1), kept_by_other)
    entries.data[planted] = rng.binomial(entries.data[planted].astype(np.int64), keep)
    entries.eliminate_zeros()
    adata.X = entries.tocsr()
    return adata


def respond_broadly(adata, rng, share=0.6):
    """As to interferon: on side "a", 4% of the genes rise tenfold, and a share of all move by a log2 deviation of 1."""
    moved, induced = rng.random(adata.n_vars) < share, rng.random(adata.n_vars) < 0.04
    log2fc = np.where(moved & ~induced, rng.normal(size=adata.n_vars), 0)
    entries = sp.coo_matrix(adata.X, copy=True)
    in_a = (adata.obs["side"] == "a").to_numpy()[entries.row]
    keep = 2 ** (np.where(in_a, 1, -1) * log2fc[entries.col]).clip(max=0)
    counts = rng.binomial(entries.data.astype(np.int64), keep)
    entries.data[:] = counts + rng.poisson(9 * counts * (in_a & induced[entries.col]))
    entries.eliminate_zeros()
    adata.X, adata.var["changed"] = entries.tocsr(), moved | induced
    return adata


def add_abundant_genes(adata, rng, share=0.3, genes=3, spread=0.0):
    """Add genes that take a share of side "a"'s counts, as haemoglobin does. `spread` varies it between cells."""
    totals = np.asarray(adata.X.sum(1)).ravel() * (adata.obs["side"].to_numpy() == "a")
    means = totals * share / (1 - share) / genes * rng.lognormal(-(spread**2) / 2, spread, adata.n_obs)
    added = ad.AnnData(
        sp.csr_matrix(rng.poisson(means[:, None], (adata.n_obs, genes)).astype(np.float32)), adata.obs[[]]
    )
    added.var_names = [f"added{number}" for number in range(genes)]
    added.var["changed"] = True
    joined = ad.concat([adata, added], axis=1)
    joined.obs = adata.obs
    return joined


def rna_mixes():
    """One RNA mix at high and low amounts: a real null that differs only in depth."""
    adata = load("tian2019_rnamix_celseq2", "mix in [1, 2, '1', '2']")
    adata.obs["side"] = np.where(adata.obs["mRNA_amount"].astype(float) > 10, "a", "b")
    adata.var["changed"] = False
    return adata


def resample(adata, rng, cells, genes):
    """Many cells from few, in a random part of the genes."""
    adata = adata[:, rng.choice(adata.n_vars, genes, replace=False)].copy()
    chosen = rng.integers(adata.n_obs, size=cells)
    return ad.AnnData(adata.X[chosen], adata.obs.iloc[chosen].set_axis(np.arange(cells).astype(str)), adata.var)


def shallow(adata, rng, keep):
    adata.obs["side"] = "a"
    return thin(adata, rng, keep)


def per_length(adata, rng):
    """Values that show no counts, as in TPM of full-length reads: amplified unevenly, and divided by a length."""
    adata.X = sp.csr_matrix(adata.X @ sp.diags(rng.uniform(0.2, 5, adata.n_vars).astype(np.float32)))
    adata.X.data *= rng.lognormal(0, 1, adata.X.nnz).astype(np.float32)
    return logged(adata)


@cache
def pbmc_markers():
    """scanpy's Wilcoxon test of each cell type against the rest, best first."""
    import scanpy as sc

    adata = logged(pbmc())
    sc.tl.rank_genes_groups(adata, "cell_type", method="wilcoxon")
    return sc.get.rank_genes_groups_df(adata, None).astype({"group": str})


def marker_panel(adata):
    adata.obs["total"] = np.asarray(adata.X.sum(1)).ravel()
    return adata[:, pbmc_markers().groupby("group").head(60)["names"].unique()].copy()


def variable_genes(adata, genes=2000):
    import scanpy as sc

    chosen = sc.pp.highly_variable_genes(logged(adata), n_top_genes=genes, inplace=False)["highly_variable"]
    return adata[:, chosen.to_numpy()].copy()


def logged(adata, target=1e4):
    """What scanpy's normalize_total and log1p make of counts."""
    adata = adata.copy()
    totals = np.asarray(adata.X.sum(1)).ravel()
    adata.X = sp.csr_matrix(sp.diags((target / totals.clip(1)).astype(np.float32)) @ adata.X).log1p()
    adata.uns["log1p"] = {"base": None}
    return adata
