"""Recognise an input by what it holds, and hand it to its reader."""

import os
from typing import Any

from sigemd_dask.io.anndata_files import read_anndata_file
from sigemd_dask.io.anndata_objects import read_anndata_object
from sigemd_dask.io.arrays import Container
from sigemd_dask.io.locations import Location
from sigemd_dask.io.source import ReaderOptions, Source


def read_source(given: Any, layer: str | None, options: ReaderOptions, cell_table: Any, scratch: Any) -> Source:
    if isinstance(given, str | os.PathLike):
        location = Location.of(given, options.storage_options)
        return read_anndata_file(Container(location, is_hdf5=not location.is_folder()), layer)
    return read_anndata_object(given, layer)
