"""The time that the network vote takes, and what it does to calls on the Islam data.

    python -m benchmarks.network

Prints the figures of docs/network.md, and exits with 1 if the time misses its target.
"""

import sys
import time
import warnings

import numpy as np

import sigemd_dask as sd
from benchmarks import scenarios as s

COMPARISONS, SECONDS = 20, 2
NETWORKS = s.DATA / "networks"


def speed():
    adata = s.pbmc()
    adata.obs["cluster"] = np.arange(adata.n_obs) % COMPARISONS
    result = sd.run(adata, "cluster", method="wilcoxon")
    rows, start = len(result.table), time.perf_counter()
    voted = result.with_network(NETWORKS / "biogrid_human_4.4.232.tsv.gz")
    assert len(voted.table["significant_network"]) == rows
    seconds = time.perf_counter() - start
    print(
        f"Human BioGRID, read and voted on {COMPARISONS} comparisons ({rows:,} rows): {seconds:.2f} s.", voted.notes[-1]
    )
    return seconds <= SECONDS


def calls():
    adata = s.load("islam2011_es_mef")
    result = sd.run(adata, "condition", reference="ES")
    print("| network | genes matched | called | of the 1,000 reference genes |\n|---|---:|---:|---:|")
    for name in (None, "biogrid_mouse_3.4.128", "string_mouse_v12_800"):
        voted = result.with_network(NETWORKS / f"{name}.tsv.gz") if name else result
        called = voted.table.loc[voted.table["significant_network" if name else "significant"], "gene"]
        matched = f"{voted.details['network_genes']:,}" if name else ""
        print(f"| {name or 'none'} | {matched} | {len(called):,} | {adata.var['gold_top1000'][called].sum()} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    met = speed()
    calls()
    sys.exit(not met)
