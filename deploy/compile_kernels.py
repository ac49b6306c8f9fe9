"""Fill numba's cache for the default method, so that workers that share it need not each compile the kernels."""

import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import scipy.sparse as sp

import sigemd_dask as sd

rng = np.random.default_rng(0)
counts = rng.poisson(rng.lognormal(0, 1, 600), (200, 600)).astype(np.float32)
labels = {"side": np.repeat(["a", "b"], 100)}
# A store holds counts in the narrowest type that fits, and kernels are compiled for each type.
deep = counts.copy()
deep[:, 0] += 300
logged = np.log1p(counts / counts.sum(1, keepdims=True) * 1e4)

with tempfile.TemporaryDirectory() as folder:
    for values, scale in ((counts, "counts"), (deep, "counts"), (logged, "log1p")):
        cells = ad.AnnData(sp.csr_matrix(values), labels)
        sd.run(sd.ingest(cells, Path(folder, "cells.zarr"), scale=scale, overwrite=True), "side")
