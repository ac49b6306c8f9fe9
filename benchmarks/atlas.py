"""The default method on an atlas, from the store on disk to the table, beside illico's Wilcoxon test.

    python -m benchmarks.atlas atlas.h5ad atlas.zarr [--only condition] [--no-peer]

illico is given a normalised CSC matrix that is already in memory. Each side runs in a process of its own,
after a small run that loads its compiled code.
"""

import argparse
import multiprocessing
import os
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

# Each grouping's reference, and how many times faster than illico it is meant to be.
CASES = {"condition": (None, 5), "cell_type": (None, 3), "guide": ("non-targeting", 1)}


def _peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def time_default(store, groupby):
    import sigemd_dask as sd
    from tests.generated import droplets

    warnings.simplefilter("ignore")
    sd.run(droplets(), "side")
    start = time.perf_counter()
    table = sd.run(store, groupby, reference=CASES[groupby][0] or "rest").table
    return time.perf_counter() - start, _peak_gib(), int(table["significant"].sum())


def time_illico(path, groupings):
    import anndata as ad
    import scanpy as sc
    from illico import asymptotic_wilcoxon

    adata = ad.read_h5ad(path)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    adata.X = adata.X.tocsc()
    small, seconds = adata[:, :20].copy(), {}
    for groupby in groupings:
        for data in (small, adata):
            start = time.perf_counter()
            options = {"group_keys": groupby, "reference": CASES[groupby][0], "n_threads": os.cpu_count()}
            asymptotic_wilcoxon(data, is_log1p=True, **options)
            seconds[groupby] = time.perf_counter() - start
    return seconds, _peak_gib()


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("h5ad")
    parser.add_argument("store")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    ours = {groupby: in_own_process(time_default, arguments.store, groupby) for groupby in arguments.only}
    peer, peer_peak = in_own_process(time_illico, arguments.h5ad, arguments.only) if arguments.peer else ({}, 0)
    for groupby, (seconds, peak, calls) in ours.items():
        line = f"{groupby}: {seconds:.1f} s, {peak:.2f} GiB, {calls:,} calls"
        if peer:
            line += f"; illico {peer[groupby]:.1f} s, {peer_peak:.1f} GiB"
            line += f"; {peer[groupby] / seconds:.1f} times faster (target {CASES[groupby][1]})"
        print(line)


if __name__ == "__main__":
    main()
