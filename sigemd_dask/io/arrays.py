"""Arrays in HDF5 and Zarr files that pickle as an address, and open the file for each read."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from sigemd_dask.errors import InputError
from sigemd_dask.io.locations import Location
from sigemd_dask.io.remote.blocks import OpenRemoteFile, RemoteFile
from sigemd_dask.io.remote.garbage import collector_paused

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for these filters
_SIGNS_OF_DAMAGE = (
    *(OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile),
    *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError),  # from metadata of the wrong form
)


@dataclass(frozen=True)
class Container:
    """An HDF5 file, or a Zarr folder or zip file."""

    location: Location
    is_hdf5: bool
    # Writers of Zarr leave out chunks of zeros, but a sparse matrix's entries are not zeros.
    required_chunks: ClassVar[str] = r"(^|/)(X|layers/[^/]+)/(data|indices)/(c/)?\d+$"
    zarr_format: ClassVar[Literal[3] | None] = None  # if it is known, which spares three reads on each opening

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The root group."""
        with self.reading(), ExitStack() as stack:
            yield self._root(stack)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """What a library raises about a broken file becomes an InputError."""
        try:
            yield
        except InputError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            raise self.unreadable(error) from error

    def unreadable(self, error: Exception) -> InputError:
        return InputError(
            f"Cannot read {self.location}: {error}. If it was cut short or damaged, download or write it again; "
            "if another program is writing it, close that first."
        )

    @cached_property
    def _remote_file(self) -> RemoteFile:
        return self.location.in_blocks()

    def _root(self, stack: ExitStack) -> Any:
        location = self.location
        if self.is_hdf5:
            import h5py

            with suppress(ImportError):  # If it is installed, importing it gives h5py the Zstandard and Blosc filters.
                import hdf5plugin  # noqa: F401
            if location.is_local:
                return stack.enter_context(h5py.File(location.url, "r"))
            stack.enter_context(collector_paused())
            return stack.enter_context(h5py.File(stack.enter_context(OpenRemoteFile(self._remote_file)), "r"))
        import zarr

        from sigemd_dask.io.zarr_stores import CheckedChunks, zarr_store

        store = stack.enter_context(closing(CheckedChunks(zarr_store(location), self.required_chunks)))
        return zarr.open_group(store, mode="r", zarr_format=self.zarr_format, use_consolidated=False)


class StoredArray:
    def __init__(self, container: Container, array: Any) -> None:
        self.container, self.key = container, array.name.lstrip("/")
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks

    def __getitem__(self, where: Any) -> np.ndarray:
        with self.container.open() as root:
            array = root[self.key]
            if self.container.is_hdf5 and array.ndim == 1 and _filters(array) in ([_DEFLATE], [_SHUFFLE, _DEFLATE]):
                return _inflate(array, *where.indices(len(array))[:2])
            return np.asarray(array[where])


def _filters(array: Any) -> list[int]:
    properties = array.id.get_create_plist()
    return [properties.get_filter(position)[0] for position in range(properties.get_nfilters())]


def _inflate(array: Any, start: int, stop: int) -> np.ndarray:
    """Decompress with zlib, which threads can do at once; h5py would hold its one lock throughout.

    On two threads, h5py took 2.1 times as long for 15 million entries.
    """
    length, dtype, shuffled = array.chunks[0], array.dtype, array.shuffle
    result = np.empty(stop - start, dtype)
    for first in range(start - start % length, stop, length):
        low, high = max(first, start), min(first + length, stop)
        try:
            skipped_filters, packed = array.id.read_direct_chunk((first,))
        except (RuntimeError, OSError):  # A chunk that was never written, which h5py fills in.
            skipped_filters = True
        if skipped_filters:
            result[low - start : high - start] = array[low:high]
            continue
        chunk = np.frombuffer(zlib.decompress(packed, bufsize=length * dtype.itemsize), np.uint8)
        if shuffled:
            chunk = np.stack(list(chunk.reshape(dtype.itemsize, -1)), axis=1).reshape(-1)
        result[low - start : high - start] = chunk.view(dtype)[low - first : high - first]
    return result


def as_text(values: Any) -> np.ndarray:
    """An array with any bytes in it decoded."""
    values = np.asarray(values)
    if values.dtype.kind in "SO" and values.size and isinstance(values.flat[0], bytes):
        return np.array([value.decode(errors="backslashreplace") for value in values], object)
    return values
