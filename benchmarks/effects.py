"""How well the fold changes, their intervals, the threshold test and the distance do where the truth is known.

    python -m benchmarks.effects [PART ...] [--seeds 3] [--keep FOLDER] [--atlas STORE]

Prints the tables of docs/effects.md, and exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import sigemd_dask as sd
from benchmarks import scenarios
from benchmarks.donors import donors
from sigemd_dask.methods.common.columns import is_tested
from sigemd_dask.methods.sigemd.cells import steps
from sigemd_dask.methods.sigemd.depth.effects import Exposure
from sigemd_dask.results import record, table
from sigemd_dask.simulation.cells import thin_counts

COVERAGE, LARGEST_MEDIAN = (0.93, 0.98), 0.05
MOST_RUNS_WITH_CALLS = 0.05
LEAST_AUC = 0.70
LARGEST_MOVE, LARGEST_CONTROL = 0.3, 0.1
LARGEST_COST = 0.1
# A gene is sparse if under this share of the cells detect it. A few such genes say nothing about coverage.
SPARSE, FEWEST_GENES = 0.1, 300
GENES_FOR_PYDESEQ2 = 1500
STRONG_TARGETS = ["STAT1", "JAK2", "IFNGR1", "IFNGR2", "SMAD4"]


def rows_of(adata, **options):
    """Side "a" against side "b", in the order of the input's genes."""
    found = sd.run(adata, "side", reference="b", **{"sample": None} | options).table
    return found.set_index("gene").loc[adata.var_names]


def by_cell(load, size=None):
    return lambda rng: (scenarios.split(load(), rng, size), None)


def by_donor(name, query=None):
    def make(rng):
        adata = scenarios.load(name, query)
        names = adata.obs["donor"].unique().tolist()
        adata.obs["side"] = np.where(adata.obs["donor"].isin(rng.permutation(names)[::2]), "a", "b")
        return adata, "donor"

    return make


def in_pairs(name, query):
    return lambda rng: (scenarios.split(scenarios.load(name, query), rng), "donor")


def simulated(**options):
    return lambda rng: (donors(genes=2000, mean=0.15, seed=int(rng.integers(2**31)), **options), "donor")


STUDIES = {
    "CD4 T cells, 590 against 590": by_cell(scenarios.cd4_cells),
    "CD4 T cells, 50 against 1,130": by_cell(scenarios.cd4_cells, 50),
    "Kang's controls, 1,000 against 11,261": by_cell(lambda: scenarios.load("kang2018_ctrl_8donors"), 1000),
    "Tian's lines, 100 against 921": by_cell(lambda: scenarios.load("tian2019_celllines_5runs"), 100),
    "Grün, 37 against 37": by_cell(lambda: scenarios.load("grun2014_cells_2i")),
    "Hagai's rhesus cells (reads), 47 against 47": by_cell(
        lambda: scenarios.load("hagai2018_fibroblast_polyic", "species == 'rhesus'")
    ),
    "Yazar's CD4 T cells, 20 against 20 donors": by_donor("yazar2022_onek1k_40donors", "cell_type == 'cd4nc'"),
    "Kang's monocytes, 4 against 4 donors": by_donor("kang2018_ctrl_8donors", "cell_type == 'CD14+ Monocytes'"),
    "Kang's controls, 8 pairs": in_pairs("kang2018_ifnb_8donors", "condition == 'ctrl'"),
    "Simulated, 5 against 5 donors": simulated(a=5, b=5),
    "Simulated, 6 pairs": simulated(a=0, b=0, pairs=6),
}


def make_uneven(adata, rng, sample):
    """Side "a" keeps 40% of its counts, and lies mostly in one of two batches that each lower 30% of the genes."""
    unit = pd.factorize(adata.obs["side"].astype(str) + adata.obs[sample].astype(str))[0] if sample else None
    place = pd.Series(rng.permutation(adata.n_obs) if unit is None else unit).groupby(adata.obs["side"].to_numpy())
    adata.obs["batch"] = first = (place.rank(method="dense").to_numpy() % 4 == 1) != (
        adata.obs["side"] == "a"
    ).to_numpy()
    chance = rng.random(adata.n_vars)
    adata.X = thin_counts(thin_counts(adata.X, first, 0.4, rng, chance < 0.3), ~first, 0.4, rng, chance > 0.7)
    return scenarios.thin(adata, rng, 0.4)


def intervals(arguments):
    """A tenth of the genes are halved."""
    found = {}
    for number, (name, make) in enumerate(STUDIES.items()):
        for uneven in (False, True):
            runs = []
            for seed in range(arguments.seeds):
                adata, sample = make(rng := np.random.default_rng([seed, number, uneven]))
                adata = scenarios.plant(make_uneven(adata, rng, sample) if uneven else adata, rng)
                rows = rows_of(adata, sample=sample, batch="batch" if uneven else None)
                share = np.asarray((adata.X > 0).mean(0)).ravel()
                runs.append(rows.assign(truth=-1.0 * adata.var["changed"], sparse=share < SPARSE)[is_tested(rows)])
            rows = pd.concat(runs)
            covered = rows["truth"].between(rows["log2fc_lower"], rows["log2fc_upper"])
            kinds = {"all": rows["truth"] <= 0, "planted": rows["truth"] < 0, "sparse": rows["sparse"]}
            found[name, "uneven" if uneven else "even"] = {
                **{kind: covered[own].mean() if own.sum() >= FEWEST_GENES else np.nan for kind, own in kinds.items()},
                "median": rows.loc[rows["truth"] == 0, "log2fc"].median(),
            }
    found = pd.DataFrame(found).T
    coverage = found.drop(columns="median").stack().dropna()
    return found, {
        "coverage": coverage.between(*COVERAGE).all(),
        "median": found["median"].abs().max() <= LARGEST_MEDIAN,
    }


def threshold(arguments):
    """A tenth of the genes are halved, which is just under a threshold of 1.05 and well over one of 0.5."""
    found = {}
    for number, (name, make) in enumerate(STUDIES.items()):
        runs = []
        for seed in range(4 * arguments.seeds):
            adata, sample = make(rng := np.random.default_rng([seed, number, 2]))
            adata = scenarios.plant(adata, rng)
            runs.append(rows_of(adata, sample=sample, min_log2fc=1.05)["significant"].any())
        calls = (rows_of(adata, sample=sample, min_log2fc=least)["significant"].sum() for least in (0, 0.5))
        found[name] = dict(
            zip(["runs", "with a call", "calls at 0", "calls at 0.5"], [len(runs), sum(runs), *calls], strict=True)
        )
    found = pd.DataFrame(found).T
    return found, {"threshold": found["with a call"].sum() <= MOST_RUNS_WITH_CALLS * found["runs"].sum()}


def tian(group, reference, run):
    adata = scenarios.load("tian2019_celllines_5runs", f"cell_line in {[group, reference]} and run == {run!r}")
    adata.obs["side"] = np.where(adata.obs["cell_line"] == group, "a", "b")
    return adata, np.log2((adata.var[f"bulk_cpm_{group}"] + 0.5) / (adata.var[f"bulk_cpm_{reference}"] + 0.5))


def hagai(species, hours):
    adata = scenarios.load("hagai2018_fibroblast_polyic", f"species == {species!r} and hours in [0, {hours}]")
    adata.obs["side"] = np.where(adata.obs["hours"] > 0, "a", "b")
    return adata, adata.var[f"bulk_{species}_log2fc"]


WITH_BULK = {
    "Tian, H1975 against H2228, CEL-seq2": lambda: tian("H1975", "H2228", "celseq2"),
    "Tian, HCC827 against H2228, Drop-seq": lambda: tian("HCC827", "H2228", "dropseq"),
    "Tian, H1975 against HCC827, plate 1": lambda: tian("H1975", "HCC827", "celseq2_5cl_p1"),
    "Hagai, rhesus at 4 h": lambda: hagai("rhesus", 4),
    "Hagai, human at 8 h": lambda: hagai("human", 8),
    "Hagai, rat at 8 h": lambda: hagai("rat", 8),
    # These had no part in choosing the constants.
    "Tian, HCC827 against H2228, CEL-seq2": lambda: tian("HCC827", "H2228", "celseq2"),
    "Tian, H1975 against H2228, Drop-seq": lambda: tian("H1975", "H2228", "dropseq"),
    "Hagai, rhesus at 8 h": lambda: hagai("rhesus", 8),
}


def pydeseq2_shrunk(adata, kept):
    """Of a random part of the genes, with cells as its samples."""
    if not kept.exists():
        from pydeseq2.dds import DeseqDataSet
        from pydeseq2.ds import DeseqStats

        counts = adata[:, np.random.default_rng(0).permutation(adata.n_vars)[:GENES_FOR_PYDESEQ2]].to_df().astype(int)
        sides = pd.DataFrame({"side": pd.Categorical(adata.obs["side"], ["b", "a"])}, adata.obs_names)
        settings = {"design": "~side", "size_factors_fit_type": "poscounts", "refit_cooks": False}
        model = DeseqDataSet(counts=counts.loc[:, counts.any()], metadata=sides, n_cpus=1, quiet=True, **settings)
        model.deseq2()
        tests = DeseqStats(model, contrast=["side", "a", "b"], n_cpus=1, quiet=True)
        tests.summary()
        tests.lfc_shrink("side[T.a]")
        tests.results_df["log2FoldChange"].to_csv(kept)
    return pd.read_csv(kept, index_col=0)["log2FoldChange"]


def shrinking(arguments):
    """The root mean squared difference from the bulk fold changes, and the AUC for Islam's gold genes."""
    found = {}
    for name, make in WITH_BULK.items():
        adata, bulk = make()
        estimates = rows_of(adata)[["log2fc", "log2fc_shrunk"]]
        estimates["PyDESeq2"] = pydeseq2_shrunk(adata, arguments.keep / f"{name}.csv")
        found[name] = (estimates.sub(bulk, axis=0).dropna() ** 2).mean() ** 0.5
    found = pd.DataFrame(found).T
    met = {"bulk": (found["log2fc_shrunk"] <= found.min(axis=1)).all()}

    islam = scenarios.load("islam2011_es_mef")
    islam.obs["side"] = np.where(islam.obs["condition"] == "ES", "a", "b")
    rows = rows_of(islam).join(islam.var[["gold_top1000", "in_jaakkola_universe"]])
    rows = rows[is_tested(rows) & rows["in_jaakkola_universe"]]
    auc = {name: roc_auc_score(rows["gold_top1000"], rows[name].abs()) for name in ("log2fc", "log2fc_shrunk", "score")}
    return pd.concat([found, pd.DataFrame(auc, ["Islam, AUC"])]), met | {"Islam": auc["log2fc_shrunk"] >= LEAST_AUC}


def distance(arguments):
    """Papalexi's strongest targets, whole and cut to 30 cells, and each control guide against the others."""
    screen, rng = scenarios.load("papalexi2021_eccite"), np.random.default_rng(0)
    options = {"depth": "total_counts", "batch": "replicate", "sample": None}
    is_control = (screen.obs["target"] == "non-targeting").to_numpy()

    def distances(cells):
        result = sd.run(screen[cells | is_control].copy(), "target", reference="non-targeting", **options)
        return result.summary.set_index("group")["distance"]

    strong = screen.obs["target"].isin(STRONG_TARGETS).to_numpy()
    whole, cut = distances(strong), []
    for _ in range(7 * arguments.seeds):
        place = pd.Series(rng.random(screen.n_obs)).groupby(screen.obs["target"].to_numpy()).rank()
        cut.append(distances(strong & (place <= 30).to_numpy()))
    cut = pd.DataFrame(cut)
    found = pd.DataFrame({"all cells": whole, "30 cells": cut.mean(), "mean move": (cut / whole - 1).abs().mean()})
    controls = sd.run(screen[is_control].copy(), "guide", **options).summary["distance"]
    found.loc["control guides, median", "all cells"] = controls.median()
    found.loc["control guides, largest", "all cells"] = controls.max()
    return found, {
        "move": found["mean move"].max() < LARGEST_MOVE,
        "controls": controls.max() < LARGEST_CONTROL * whole.min(),
    }


@contextmanager
def timed(owner, name, seconds):
    function = getattr(owner, name)

    def with_clock(*arguments):
        start = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            seconds.append(time.perf_counter() - start)

    with patch.object(owner, name, with_clock):
        yield


def cost(arguments):
    """The share of a run on one thread, with its summary, that is spent in the functions behind these columns."""
    if arguments.atlas is None:
        sys.exit("The part cost needs --atlas: a store that `python -m benchmarks FOLDER --prepare` wrote.")
    jobs = {
        "2 conditions": {"groupby": "condition"},
        "20 cell types": {"groupby": "cell_type"},
        "500 guides": {"groupby": "guide", "reference": "non-targeting"},
    }
    clocked = [(Exposure, "fold_changes"), (steps, "effect_columns"), (table, "with_effects"), (table, "changes")]
    clocked += [(record, "squared_differences"), (record, "comparison_numbers")]
    sd.run(arguments.atlas, "condition", sample=None, threads=1)  # loads the kernels
    found = {}
    for name, options in jobs.items():
        with ExitStack() as stack:
            seconds = []
            for owner, function in clocked:
                stack.enter_context(timed(owner, function, seconds))
            start = time.perf_counter()
            repr(sd.run(arguments.atlas, sample=None, threads=1, **options))
            whole = time.perf_counter() - start
        found[name] = {
            "seconds": whole,
            "in these columns": sum(seconds),
            "cost": sum(seconds) / (whole - sum(seconds)),
        }
    found = pd.DataFrame(found).T
    return found, {"cost": found["cost"].max() <= LARGEST_COST}


PARTS = {part.__name__: part for part in (intervals, threshold, shrinking, distance, cost)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all but cost)")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps PyDESeq2's results for a rerun")
    parser.add_argument("--atlas", type=Path, help="the store on which the cost is timed")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    met = {}
    with tempfile.TemporaryDirectory() as temporary:
        arguments.keep = arguments.keep or Path(temporary)
        arguments.keep.mkdir(parents=True, exist_ok=True)
        for name in arguments.parts or list(PARTS)[:-1]:
            found, verdicts = PARTS[name](arguments)
            print(f"{name}: {PARTS[name].__doc__}\n{found.round(3).to_string()}\n", flush=True)
            met |= verdicts
    if missed := [name for name, is_met in met.items() if not is_met]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
