"""The speed of imputation, and what it does to calls on real cells with a known answer.

    python -m benchmarks.imputation published          R's rule on the Islam data, on one core
    python -m benchmarks.imputation atlas STORE...     by cell_type, on stores of growing size
    python -m benchmarks.imputation calls [--seeds 1] [--only TEXT]

Prints the figures of docs/imputation.md. The first two exit with 1 if a target is missed.
"""

import argparse
import resource
import sys
import time
import warnings

import dask
import numpy as np

import sigemd_dask as sd
from benchmarks import scenarios as s

MICROSECONDS_A_ZERO = 60
# For 100,000 cells. Time may grow in proportion beyond that.
ATLAS_SECONDS, ATLAS_GIB = 300, 3
# Few enough for exact fits to take about a minute.
CELLS = 600

VARIANTS = {
    "no imputation": {},
    'zeros="keep"': {"zeros": "keep"},
    "exact": {"impute": sd.Imputation(kind="exact")},
    "atlas": {"impute": sd.Imputation(kind="atlas")},
}


def _halves(cells, rng):
    adata = cells()
    return s.split(adata[np.sort(rng.permutation(adata.n_obs)[:CELLS])].copy(), rng)


CASES = {
    "CD4 T cells, planted": lambda rng: s.plant(_halves(s.cd4_cells, rng), rng),
    "All cell types, planted": lambda rng: s.plant(_halves(s.pbmc, rng), rng),
    "CD4 T cells, planted, half thinned to 60%": lambda rng: s.thin(s.plant(_halves(s.cd4_cells, rng), rng), rng, 0.6),
    "CD4 T cells, random halves": lambda rng: _halves(s.cd4_cells, rng),
    "CD4 T cells, half thinned to 60%": lambda rng: s.thin(_halves(s.cd4_cells, rng), rng, 0.6),
    "All cell types, half thinned to 50%": lambda rng: s.thin(_halves(s.pbmc, rng), rng, 0.5),
    "Tian RNA mixes, high against low amounts": lambda rng: s.rna_mixes(),
}


def timed_run(source, groupby, **options):
    start = time.perf_counter()
    return sd.run(source, groupby, **options), time.perf_counter() - start


def published(_):
    adata, options = s.load("islam2011_es_mef"), {"method": "sigemd-2018", "reference": "ES", "impute": True}
    with dask.config.set(scheduler="sync"):
        sd.run(adata, "condition", genes=adata.var_names[:100], **options)
        result, seconds = timed_run(adata, "condition", **options)
    genes = result.table.loc[result.table["zeros"] == "imputed", "gene"]
    zeros = adata.n_obs * len(genes) - adata[:, genes].X.nnz
    each = seconds / zeros * 1e6
    print(
        f"{zeros:,} zeros of {len(genes):,} genes in {seconds:.1f} s, the test included: {each:.0f} microseconds a zero"
    )
    return each <= MICROSECONDS_A_ZERO


def atlas(arguments):
    sd.run(s.pbmc()[:, :3000].copy(), "cell_type", impute=sd.Imputation(0.5, kind="atlas"))
    met = True
    for store in arguments.stores:
        result, seconds = timed_run(store, "cell_type", impute=True)
        cells = int(result.comparisons["cells_group"].sum())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{cells:,} cells, {result.details['imputation']}: {seconds:.1f} s, peak so far {peak:.2f} GiB", flush=True
        )
        met &= seconds <= ATLAS_SECONDS * max(1, cells / 1e5) and peak <= ATLAS_GIB
    return met


def calls(arguments):
    print("| true / false calls |", " | ".join(VARIANTS), "|\n|---" + "|---:" * len(VARIANTS) + "|")
    for name, case in CASES.items():
        if arguments.only in name:
            counts = np.mean([_count_calls(case(np.random.default_rng(seed))) for seed in range(arguments.seeds)], 0)
            print(f"| {name} |", " | ".join(f"{true:.0f} / {false:.1f}" for true, false in counts), "|", flush=True)
    return True


def _count_calls(adata):
    tables = (sd.run(adata, "side", reference="b", **options).table for options in VARIANTS.values())
    changed = (adata.var["changed"][table.loc[table["significant"], "gene"]] for table in tables)
    return [(truth.sum(), (~truth).sum()) for truth in changed]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (published, atlas, calls)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("stores", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    if arguments.part == "atlas" and not arguments.stores:
        parser.error("atlas needs at least one store")
    warnings.simplefilter("ignore", UserWarning)
    sys.exit(not parts[arguments.part](arguments))
