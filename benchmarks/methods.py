"""Time and memory of the methods that come from other packages.

    python -m benchmarks.methods r [--methods mast limma] [--threads 1]
    python -m benchmarks.methods atlas STORE [--methods wilcoxon illico] [--groupby cell_type] [--sample donor]

`r` times a compiled run on the 40 cells that the R packages were timed on. Targets, as multiples of R's speed:
mast 50, rots 20, scde 10, deseq 5, limma 2.

`atlas` runs each method in a process of its own. Targets on 500,000 cells: wilcoxon, mast and d3e within 2 GiB, and
wilcoxon twice as fast as illico. Ours is timed from the store on disk; illico from a normalised matrix in memory.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import anndata as ad
import dask
import numpy as np
import pandas as pd

import sigemd_dask as sd
from benchmarks import scenarios
from tests.method_data import islam, run, simulate

# The stages of R's timings that make up each method, and the multiple of R's speed to reach.
R_STAGES = {
    "mast": (["mast_zlm", "mast_lrtest", "mast_logfc"], 50),
    "rots": (["rots_B200"], 20),
    "scde": (["scde_error_models_loglog", "scde_prior_loglog", "scde_difference_loglog"], 10),
    "deseq": (["deseq1"], 5),
    "limma": (["limma_voom"], 2),
}
MOST_GIB = 2


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def against_r(methods):
    data = islam(scenarios.DATA.parent)
    timings = pd.read_csv(scenarios.DATA.parent / "reference" / "timings.csv.gz", index_col=0)["wall_s"]
    met = True
    for method in methods or R_STAGES:
        stages, target = R_STAGES[method]
        run(data[:, :500].copy(), "condition", method=method)
        seconds, in_r = timed(run, data, "condition", method=method), timings[stages].sum()
        print(f"{method:6} {seconds:6.2f} s; R {in_r:6.1f} s; {in_r / seconds:5.1f} times as fast (target {target})")
        met &= in_r / seconds >= target
    return met


def time_illico(store, groupby, threads, reference=None):
    from illico import asymptotic_wilcoxon

    data = ad.read_zarr(store)
    values, totals = data.X.data.astype(np.float32), np.asarray(data.X.sum(1)).ravel()
    factors = (np.median(totals) / totals).astype(np.float32)
    for start in range(0, len(values), 2**24):
        values[start : start + 2**24] *= factors[data.X.indices[start : start + 2**24]]
    data.X.data = values
    options = {"is_log1p": False, "group_keys": groupby, "reference": reference, "n_threads": threads}
    asymptotic_wilcoxon(data[:, :20].copy(), **options)
    return timed(asymptotic_wilcoxon, data, precompile=False, **options)


def measure(method, store, groupby, threads, options):
    """Seconds, and this process's peak memory in GiB."""
    if method == "illico":
        seconds = time_illico(store, groupby, threads, **options)
    else:
        run(simulate(), method=method)
        with dask.config.set(num_workers=threads):
            seconds = timed(sd.run, store, groupby, method=method, **options)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def on_atlas(methods, store, groupby, threads, options):
    seconds, met = {}, True
    for method in methods or ["wilcoxon", "illico", "mast", "d3e"]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds[method], gib = process.submit(measure, method, store, groupby, threads, options).result()
        print(f"{method:8} {seconds[method]:6.1f} s {gib:5.2f} GiB", flush=True)
        met &= method == "illico" or gib <= MOST_GIB
    if {"wilcoxon", "illico"} <= seconds.keys():
        print(f"wilcoxon is {seconds['illico'] / seconds['wilcoxon']:.1f} times as fast as illico (target 2)")
        met &= seconds["illico"] >= 2 * seconds["wilcoxon"]
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("against", choices=["r", "atlas"])
    parser.add_argument("store", nargs="?")
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--groupby", default="cell_type")
    passed_on = ["reference", "sample", "within", "cells"]
    for name in passed_on:
        parser.add_argument(f"--{name}")
    arguments = parser.parse_args()
    if arguments.against == "r":
        with dask.config.set(num_workers=arguments.threads):
            met = against_r(arguments.methods)
    elif arguments.store is None:
        parser.error("atlas needs a store")
    else:
        options = {name: getattr(arguments, name) for name in passed_on if getattr(arguments, name)}
        met = on_atlas(arguments.methods, arguments.store, arguments.groupby, arguments.threads, options)
    raise SystemExit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
