"""True and false calls at FDR 0.05 on real cells with a known answer, beside Wilcoxon's test.

    python -m benchmarks.calibration [--seeds 5] [--only TEXT]

Prints the tables of docs/calibration.md. Each case runs from counts and from log1p, and the worse is shown.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import sigemd_dask as sd
from benchmarks import scenarios as s


def kang():
    return s.load("kang2018_ctrl_8donors")


def _thinned(cells, keep, planted=False, size=None):
    def case(rng):
        adata = s.split(cells(), rng, size)
        return s.thin(s.plant(adata, rng) if planted else adata, rng, keep)

    return case


def _with_abundant_genes(**options):
    return lambda rng: s.add_abundant_genes(s.plant(s.split(s.cd4_cells(), rng), rng), rng, **options)


def _partly_thinned(planted):
    def case(rng):
        adata = s.split(kang(), rng)
        return s.thin(s.plant(adata, rng) if planted else adata, rng, rng.choice([0.3, 1], adata.n_obs))

    return case


def _rounded_reads(rng):
    adata = s.logged(_thinned(lambda: s.load("hagai2018_fibroblast_polyic"), 0.5, planted=True)(rng))
    adata.X.data = adata.X.data.round(2)
    return adata


NO_CALLS, FEW_CALLS, FEW_FALSE = "at most 0.5 calls", "at most 10 calls", "at most 10% false"
MOST_PLANTED = "80% of the planted genes"
# Each case's target, if it has one, and how it is made.
CASES = {
    "Grün 2i cells, random halves": (NO_CALLS, lambda rng: s.split(s.load("grun2014_cells_2i"), rng)),
    "Grün pool-and-split RNA, random halves": (
        NO_CALLS,
        lambda rng: s.split(s.load("grun2014_poolsplit_and_cells", "group == 'RNA_2i'"), rng),
    ),
    "CD4 T cells, half thinned to 60%": (FEW_CALLS, _thinned(s.cd4_cells, 0.6)),
    "CD4 T cells, 40 thinned to 35%": (FEW_CALLS, _thinned(s.cd4_cells, 0.35, size=40)),
    "Tian RNA mixes, high against low amounts": ("at most 30 calls", lambda rng: s.rna_mixes()),
    "CD4 T cells, planted": (FEW_FALSE, _thinned(s.cd4_cells, 1, planted=True)),
    "CD4 T cells, planted, 3 genes take 30%": (FEW_FALSE, _with_abundant_genes()),
    **{
        f"{name}, {'planted, ' * planted}half thinned to {keep:.0%}": (
            FEW_FALSE if planted else FEW_CALLS,
            _thinned(cells, keep, planted),
        )
        for name, cells in (("Kang PBMC", kang), ("pbmc3k", s.pbmc))
        for planted in (False, True)
        for keep in (0.5, 0.75)
    },
    "Kang PBMC, half of one half thinned to 30%": (FEW_CALLS, _partly_thinned(planted=False)),
    "Kang PBMC, planted, half of one half thinned to 30%": (MOST_PLANTED, _partly_thinned(planted=True)),
    "Kang PBMC, planted": ("", _thinned(kang, 1, planted=True)),
    "CD4 T cells, planted, 3 genes take 30% unevenly": ("", _with_abundant_genes(spread=1)),
    "CD4 T cells, planted, 40 genes take 30%": ("", _with_abundant_genes(genes=40)),
    "CD4 T cells, a broad response": ("", lambda rng: s.respond_broadly(s.split(s.cd4_cells(), rng), rng)),
    "Kang PBMC, half thinned to 92%": ("", _thinned(kang, 0.92)),
    "pbmc3k at 5% of its depth, half thinned to 50%": (
        "",
        lambda rng: s.thin(s.split(s.shallow(s.pbmc(), rng, 0.05), rng), rng, 0.5),
    ),
    "Kang PBMC resampled to 100,000 cells and 600 genes, half thinned to 60%": (
        "",
        lambda rng: s.thin(s.split(s.resample(kang(), rng, 100_000, 600), rng), rng, 0.6),
    ),
    "Islam ES cells (reads), half thinned to 20%": (
        "",
        _thinned(lambda: s.load("islam2011_es_mef", "condition == 'ES'"), 0.2),
    ),
    "pbmc3k marker panel, half thinned to 50%": ("", _thinned(lambda: s.marker_panel(s.pbmc()), 0.5)),
    "pbmc3k variable genes, planted, half thinned to 50%": (
        "",
        _thinned(lambda: s.variable_genes(s.pbmc()), 0.5, planted=True),
    ),
    "CD4 T cells as TPM of amplified reads, half thinned to 60%": (
        "",
        lambda rng: s.per_length(_thinned(s.cd4_cells, 0.6)(rng), rng),
    ),
    "CD4 T cells as TPM of amplified reads, all but 40 thinned to 35%": (
        "",
        lambda rng: s.per_length(_thinned(s.cd4_cells, 0.35, size=1140)(rng), rng),
    ),
    "Tian's lines as TPM of amplified reads, planted, half thinned to 20%": (
        "",
        lambda rng: s.per_length(_thinned(lambda: s.load("tian2019_celllines_5runs"), 0.2, planted=True)(rng), rng),
    ),
    "Hagai's reads as logarithms to 2 decimals, planted, half thinned to 50%": ("", _rounded_reads),
}


def calls(adata, **options):
    """The true and the false calls. Added genes count as neither."""
    table = sd.run(adata, "side", reference="b", sample=None, **options).table
    called = table.loc[table["significant"] & ~table["gene"].str.startswith("added"), "gene"]
    true = int(adata.var["changed"][called].sum())
    return true, len(called) - true


def _both_scales(adata):
    return [adata] if "log1p" in adata.uns else [adata, s.logged(adata)]


def dendritic_share(adata, seed=0):
    """Of the genes that scanpy's Wilcoxon test calls at fourfold or more, the share that the default calls."""
    markers = s.pbmc_markers().query("group == 'DC' and pvals_adj < 0.05 and abs(logfoldchanges) >= 2")["names"]
    table = sd.run(adata, "cell_type", groups="DC", seed=seed).table
    return table.set_index("gene")["significant"][markers].mean()


def panel_calls(panel, **options):
    """For each type of 100 cells or more, how many of its 60 markers are called up and down."""
    table = sd.run(panel, "cell_type", **options).table
    markers = s.pbmc_markers().groupby("group").head(60).rename(columns={"names": "gene"})
    own = table.merge(markers[["group", "gene"]])
    own = own[own["group"].map(panel.obs["cell_type"].value_counts()) >= 100]
    directions = {"up": own["significant"] & (own["shift"] > 0), "down": own["significant"] & (own["shift"] < 0)}
    return pd.DataFrame(directions).groupby(own["group"]).sum()


def _print_cases(seeds, only):
    print("| case | target | true | false | Wilcoxon true | Wilcoxon false |\n|---|---|--:|--:|--:|--:|")
    for name, (target, make) in CASES.items():
        if only in name:
            found, peer = [], []
            for seed in range(2 * seeds if target == NO_CALLS else seeds):
                adata = make(np.random.default_rng(seed))
                found.append([calls(version, seed=seed) for version in _both_scales(adata)])
                peer.append(calls(adata, method="wilcoxon"))
            means = np.mean(found, 0)
            figures = means[:, 0].min(), means[:, 1].max(), *np.mean(peer, 0)
            print(f"| {name} | {target} | {' | '.join(f'{figure:,.1f}' for figure in figures)} |", flush=True)


def _print_markers(seeds):
    print("\n| case | target | result |\n|---|---|---|")
    share = min(np.mean([dendritic_share(adata, seed) for seed in range(seeds)]) for adata in _both_scales(s.pbmc()))
    print(f"| Dendritic cells: Wilcoxon's fourfold genes | two thirds called | {share:.0%} |")
    panel = s.marker_panel(s.pbmc())
    for name, adata, options in (
        ("counts", panel, {}),
        ("log1p of the panel", s.logged(panel), {}),
        ("cut from log1p of all genes", s.marker_panel(s.logged(s.pbmc())), {}),
        ("counts with `depth`", panel, {"depth": "total"}),
    ):
        found = sum(panel_calls(adata, seed=seed, **options) for seed in range(seeds)) / seeds
        worst = f"{found['up'].min():.1f} up, {found['down'].max():.1f} down"
        print(f"| Panel, {name}: the worst large type's 60 markers | 54 up, none down | {worst} |")
    first, second = (
        set(sd.run(adata, "cell_type", groups="NK").table.query("significant")["gene"])
        for adata in _both_scales(s.pbmc())
    )
    common = len(first & second) / len(first | second)
    print(f"| NK cells: calls from counts and from log1p | 90% in common | {common:.0%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", default="", help="run the cases whose names hold this text; 'markers' for the rest")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    _print_cases(arguments.seeds, arguments.only)
    if arguments.only in ("", "markers"):
        _print_markers(arguments.seeds)


if __name__ == "__main__":
    main()
