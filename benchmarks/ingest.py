"""Time and peak memory of ingesting an atlas, beside anndata and illico on the same file.

    python -m benchmarks.ingest ATLAS.h5ad FOLDER STEP...

ATLAS.h5ad holds CSR counts and obs.cell_type. Each step runs in a process of its own and writes only under FOLDER.
Run any step once on a small file first, so that the kernels are compiled. The targets, for 500,000 cells on two cores:

    ingest           within 1.5 GiB, 2 bytes an entry, and the time of `anndata`
    file             at most half the sum of `illico`'s two times: reading and normalising, and testing
    memory           at most half `illico`'s second time
    file (repeated)  within 2 GiB, and 4.5 times the time of `file` on the atlas

`repeat` writes FOLDER/repeated.h5ad, the atlas four times over, and `cellxgene` writes FOLDER/cellxgene.h5ad, the atlas
as that portal would serve it, for `ingest-raw`.
"""

import argparse
import os
import resource
import shutil
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

import sigemd_dask as sd

COPIED_ENTRIES = 2**24


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    print(f"{time.perf_counter() - start:.1f} s", end=", ")
    return result


def ingest(atlas, folder, layer=None):
    written = timed(sd.ingest, atlas, folder / "benchmark.zarr", layer=layer)
    sizes = [path.stat().st_size for path in Path(written).rglob("*") if path.is_file()]
    print(f"{written.entries:,} entries at {sum(sizes) / written.entries:.2f} bytes in {len(sizes)} files", end=", ")
    shutil.rmtree(written)


def normalised(atlas):
    import scanpy as sc

    # read_h5ad may widen the indices to 64 bits, which takes longer, and which illico refuses.
    obs, var, indptr = read_tables(atlas)
    with h5py.File(atlas) as file:
        arrays = file["X/data"][...], file["X/indices"][...], indptr.astype(np.int32)
    adata = ad.AnnData(sparse.csr_matrix(arrays, (len(obs), len(var))), obs, var)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def illico(adata):
    from illico import asymptotic_wilcoxon

    return asymptotic_wilcoxon(adata, is_log1p=True, group_keys="cell_type", reference=None, n_threads=os.cpu_count())


def read_tables(atlas):
    with h5py.File(atlas) as file:
        return ad.io.read_elem(file["obs"]), ad.io.read_elem(file["var"]), file["X/indptr"][...].astype(np.int64)


def copy_matrix(atlas, group, shape, indptr, times=1, gene_numbers=None, **layout):
    group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape})
    group["indptr"] = np.r_[0, np.cumsum(np.tile(np.diff(indptr), times))]
    with h5py.File(atlas) as file:
        for name in ("data", "indices"):
            source = file["X"][name]
            target = group.create_dataset(name, (times * len(source),), source.dtype, **layout)
            for start in range(0, len(source), COPIED_ENTRIES):
                values = source[start : start + COPIED_ENTRIES]
                values = gene_numbers[values] if name == "indices" and gene_numbers is not None else values
                for first in range(start, len(target), len(source)):
                    target[first : first + len(values)] = values


def repeat(atlas, folder, times=4):
    obs, var, indptr = read_tables(atlas)
    obs = pd.concat([obs] * times, ignore_index=True).rename(index=str)
    ad.AnnData(obs=obs, var=var).write_h5ad(folder / "repeated.h5ad")
    with h5py.File(folder / "repeated.h5ad", "a") as file:
        copy_matrix(atlas, file.create_group("X"), (len(obs), len(var)), indptr, times, chunks=(2**18,))


def cellxgene(atlas, folder, n_genes=60_000):
    obs, var, indptr = read_tables(atlas)
    rng = np.random.default_rng(0)
    for number in range(40):
        obs[f"column_{number}"] = pd.Categorical(rng.choice([f"term {term}" for term in range(number + 1)], len(obs)))
    numbers = np.sort(rng.choice(n_genes, len(var), replace=False)).astype(np.int32)
    var = pd.DataFrame(index=[f"ENSG{number:011}" for number in range(n_genes)])
    var["feature_name"] = pd.Categorical([f"GENE{number}" for number in range(n_genes)])
    ad.AnnData(obs=obs, var=var).write_h5ad(folder / "cellxgene.h5ad", compression="gzip")
    with h5py.File(folder / "cellxgene.h5ad", "a") as file:
        file.copy("var", file.create_group("raw"))
        copy_matrix(atlas, file.create_group("raw/X"), (len(obs), n_genes), indptr, 1, numbers, compression="gzip")
        file["X"] = file["raw/X"]  # The portal's X is normalised, and is not read.


STEPS = {
    "ingest": ingest,
    "ingest-raw": lambda atlas, folder: ingest(atlas, folder, "raw"),
    "anndata": lambda atlas, _: timed(lambda: ad.read_h5ad(atlas).X.tocsc()),
    "file": lambda atlas, folder: timed(sd.run, atlas, "cell_type", scratch=folder),
    "memory": lambda atlas, _: timed(sd.run, normalised(atlas), "cell_type"),
    "illico": lambda atlas, _: timed(illico, timed(normalised, atlas)),
    "repeat": repeat,
    "cellxgene": cellxgene,
}


def run_step(step, atlas, folder):
    warnings.simplefilter("ignore")
    print(step, end=": ")
    STEPS[step](atlas, folder)
    print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("atlas", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", nargs="+", choices=STEPS, metavar="step", help=", ".join(STEPS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for step in arguments.steps:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(run_step, step, arguments.atlas, arguments.folder).result()
