"""Open any input as a Dataset, or write it as a store."""

import os
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from sigemd_dask.engine.transposition import load, survey_in_place
from sigemd_dask.io.anndata_files import read_anndata_file
from sigemd_dask.io.anndata_objects import read_anndata_object
from sigemd_dask.io.arrays import Container
from sigemd_dask.io.dataset import Dataset
from sigemd_dask.io.locations import Location
from sigemd_dask.io.source import ReaderOptions
from sigemd_dask.io.values import ScaleClues, check_scale_name

READER_OPTIONS = frozenset(option.name for option in fields(ReaderOptions))


def open_dataset(
    source: Any,
    *,
    layer: str | None = None,
    scale: Any = None,
    obs: Any = None,
    cells: Any = None,
    genes: Any = None,
    scratch: Any = None,
    **reader_options: Any,
) -> Dataset:
    """Open an AnnData or an .h5ad file for reading by gene."""
    check_scale_name(scale)
    if obs is not None or cells is not None or genes is not None:
        raise NotImplementedError("obs=, cells= and genes=")
    is_file = isinstance(source, str | os.PathLike)
    if is_file:
        opened = read_anndata_file(Container(Location.of(source), is_hdf5=True), layer)
    else:
        opened = read_anndata_object(source, layer)
    clues = ScaleClues(opened.name, scale, opened.log_base, opened.alternatives)
    findings, read = survey_in_place(opened.matrix, clues) or load(opened.matrix, clues)
    n_cells, n_genes = opened.matrix.shape
    return Dataset(
        obs=opened.obs,
        var=opened.var,
        scale=findings.scale,
        layer=layer,
        survey=findings.survey,
        read=read,
        in_memory=True,
        selected_cells=np.ones(n_cells, bool),
        selected_genes=np.arange(n_genes),
        location=opened.name if is_file else None,
        identity=partial(str, findings.identity),
        notes=opened.notes,
        close=lambda: None,
    )
