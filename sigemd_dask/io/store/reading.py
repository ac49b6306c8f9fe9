"""The store: an AnnData Zarr with X in CSC, a survey, and a mark that is written last. docs/store.md specifies it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numcodecs import zstd

from sigemd_dask.errors import InputError
from sigemd_dask.io.arrays import Container
from sigemd_dask.io.dataset import Scale, Survey
from sigemd_dask.io.formats.anndata_files import cell_table, gene_table
from sigemd_dask.io.locations import Location
from sigemd_dask.io.matrix import CompressedMatrix
from sigemd_dask.io.source import Curation, Source
from sigemd_dask.io.store.shards import ShardReader, damaged, lay_out, unreadable
from sigemd_dask.io.store.unchecked_units import units_are_sound
from sigemd_dask.io.values.surveying import MatrixFacts
from sigemd_dask.kernels.common.units import Fit
from sigemd_dask.version import __version__

FORMAT_VERSION = 1
ROOT = "zarr.json"
SURVEY = "uns/sigemd"


class _StoreContainer(Container):
    required_chunks = r"/c/\d+$"
    zarr_format = 3

    def unreadable(self, error: Exception) -> InputError:
        if not self.location.exists() and self.location.is_local:
            return InputError(f"The store {self.location} was moved or removed after it was opened.")
        if isinstance(error, PermissionError):
            return unreadable(error.filename, error)
        return damaged(self.location, f"cannot be read ({error})")

    def numbers(self, key: str) -> np.ndarray:
        """An array of the survey, or the offsets. Zarr takes 2 ms for the smallest, and a worker 0.3 s to import it."""
        folder = self.location / key
        with self.reading():
            about = json.loads((folder / ROOT).read())
            (length,), (step,) = about["shape"], about["chunk_grid"]["configuration"]["chunk_shape"]
            values = np.empty(length, np.dtype(about["data_type"]).newbyteorder("<"))
            for chunk, start in enumerate(range(0, length, step)):
                content = zstd.decompress((folder / f"c/{chunk}").read())
                values[start : start + step] = np.frombuffer(content, values.dtype).reshape(step)[: length - start]
        return values


class _StoredSurvey(Survey):
    """Reads each array when it is first used. A plan needs few of them, and a worker is sent only their address."""

    def __init__(self, container: _StoreContainer, identity: str, lacking: dict[str, np.ndarray]) -> None:
        """`lacking` holds the arrays that an early store does not have."""
        vars(self).update(lacking, _opened=(container, identity, lacking))

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in Survey.__dataclass_fields__:
            raise AttributeError(name)
        container, identity, _ = vars(self)["_opened"]
        values = container.numbers(f"{SURVEY}/{name}")
        if (read_mark(container.location) or {}).get("identity") != identity:
            raise damaged(container.location, "was replaced while it was being read")
        return vars(self).setdefault(name, values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _StoredSurvey, vars(self)["_opened"]

    def __dask_tokenize__(self) -> tuple[str, ...]:
        """A checkpoint holds for the store wherever it lies."""
        _, identity, lacking = vars(self)["_opened"]
        return identity, *lacking


def read_mark(location: Location) -> dict[str, Any] | None:
    """The attributes of a finished store, or None for anything else."""
    root = location / ROOT
    if not root.exists():
        return None
    try:
        mark = json.loads(root.read()).get("attributes", {}).get("sigemd")
        return None if mark is None else {**mark}
    except InputError:
        raise
    except OSError as error:
        raise unreadable(root, error) from error
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise damaged(root, "is not valid JSON of a Zarr group") from error


def read_store(
    location: Location, mark: dict[str, Any], layer: str | None
) -> tuple[Source, MatrixFacts | None, ShardReader]:
    """There are no facts if the stored survey cannot be trusted."""
    if mark.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{location} is a store of format version {mark.get('format_version')}, but sigemd-dask {__version__} "
            f"reads version {FORMAT_VERSION}. Upgrade sigemd-dask, or ingest the input again."
        )
    container = _StoreContainer(location, is_hdf5=False)
    with container.open() as root:
        if layer is not None and layer != (mark["layer"] or "X"):
            raise InputError(
                f"{location} holds one matrix, made from {mark['layer'] or 'X'!r}, so layer={layer!r} cannot be read. "
                "Leave layer out, or ingest that layer into another store."
            )
        n_cells, has_fit = root[f"{SURVEY}/total"].shape[0], f"{SURVEY}/fit" in root
        lacking = {} if has_fit else {"fit": np.full(n_cells, Fit.EXACT, np.int8)}
        survey = _StoredSurvey(container, mark["identity"], lacking)
        offsets, shape = container.numbers("X/indptr"), (n_cells, len(survey.entries))
        reader = lay_out(location, offsets, mark["value_type"], mark["chunk_entries"], mark["shard_entries"])
        reader = replace(with_checksums(reader, mark["checksums"]), n_cells=shape[0])
        _check_mark(location, mark, root["X/data"])
        if not np.array_equal(np.diff(offsets), survey.entries) or len(mark["checksums"]) != reader.cells.n_shards:
            raise damaged(location, "has a matrix that does not fit its survey")
        source = Source(
            CompressedMatrix(offsets, reader.cells, reader.values, shape, by_cell=False),
            cell_table(container, root, shape[0]),
            gene_table(root),
            str(location),
            mark["layer"],
            scale=mark["scale"],
            notes=tuple(mark["notes"]),
            curation=Curation.INGESTED if mark.get("features_chosen") else Curation.BY_USER,
        )
        if not has_fit and not units_are_sound(survey, mark["scale"], reader):
            return source, None, reader
        return source, MatrixFacts(survey, mark["scale"], reader.values.dtype, mark["identity"]), reader


def _check_mark(location: Location, mark: dict[str, Any], values: Any) -> None:
    """The mark has no checksum, so it is compared with what the array says of itself."""
    stated = np.dtype(mark["value_type"]), (mark["chunk_entries"],), (mark["shard_entries"],)
    if stated != (values.dtype, values.chunks, values.shards) or mark["scale"] not in get_args(Scale):
        raise damaged(location / ROOT, "does not describe its matrix")


def with_checksums(reader: ShardReader, checksums: Sequence[Sequence[int]]) -> ShardReader:
    """Takes a pair for each shard: that of the cells, and that of the values."""
    cells, values = (tuple(pair[side] for pair in checksums) for side in (0, 1))
    return replace(
        reader, cells=replace(reader.cells, checksums=cells), values=replace(reader.values, checksums=values)
    )
