"""The two long arrays of a store, as Zarr v3 shards that are written and read directly.

Reading 35 million entries through zarr 3.1 took 5.6 times the CPU time in 16 blocks of genes, and 3.9 times in 200.
Zarr also fills in a missing chunk without a word. docs/store.md gives the bytes.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc

from sigemd_dask.errors import InputError
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.io.files import write_from_task
from sigemd_dask.io.locations import Location
from sigemd_dask.io.matrix import MAX_ROWS, offsets_of, runs_of
from sigemd_dask.kernels.runtime.buffers import Recycler

CHUNK_ENTRIES = 2**17
COMPRESSOR, COMPRESSION_LEVEL = "lz4", 5
_SHUFFLES = {"shuffle": blosc.SHUFFLE, "bitshuffle": blosc.BITSHUFFLE}
_CHECKSUM_BYTES = 4
_ABSENT = 2**64 - 1
_BLOSC_HEADER = struct.Struct("<4xI4xI")  # the bytes of a chunk when unpacked, and when packed

blosc.use_threads = False  # As zarr sets it: dask supplies the threads.

_DECODED = Recycler()


def damaged(location: object, problem: str) -> InputError:
    return InputError(f"The store is damaged: {location} {problem}. Copy the store again, or ingest its input again.")


def unreadable(location: object, error: OSError) -> InputError:
    return InputError(f"Cannot read {location}: {error.strerror}. Check the store's permissions and its disk.")


@dataclass(frozen=True)
class ShardedArray:
    location: Location
    length: int
    dtype: np.dtype
    shuffle: str
    chunk_entries: int
    shard_entries: int
    checksums: Sequence[int] = ()  # of each shard's index, which ties the shard to this store and this position

    @property
    def shape(self) -> tuple[int]:
        return (self.length,)

    @property
    def n_shards(self) -> int:
        return -(-self.length // self.shard_entries)

    @property
    def _chunks_per_shard(self) -> int:
        return self.shard_entries // self.chunk_entries

    @property
    def _index_bytes(self) -> int:
        return 16 * self._chunks_per_shard + _CHECKSUM_BYTES

    @property
    def _most_shard_bytes(self) -> int:
        """Blosc stores a chunk that it cannot compress as it is, behind its header."""
        overhead = self._chunks_per_shard * (_BLOSC_HEADER.size + _CHECKSUM_BYTES)
        return self._index_bytes + self.shard_entries * self.dtype.itemsize + overhead

    def _shard(self, shard: int) -> Location:
        return self.location / "c" / str(shard)

    def prepare(self) -> None:
        if self.location.is_local:
            Path(self._shard(0).parent.url).mkdir(parents=True)

    def tidy(self) -> None:
        """Remove what killed tasks left."""
        if self.location.is_local:
            for leftover in Path(self._shard(0).parent.url).glob("*.partial-*"):
                leftover.unlink(missing_ok=True)

    def write_shard(self, shard: int, values: np.ndarray) -> int:
        """Write one whole shard, which appears at once or not at all. Returns the checksum of its index."""
        chunks = []
        for start in range(0, len(values), self.chunk_entries):
            chunk = values[start : start + self.chunk_entries].astype(self.dtype, copy=False)
            if len(chunk) < self.chunk_entries:
                chunk = np.pad(chunk, (0, self.chunk_entries - len(chunk)))
            packed = blosc.compress(chunk, COMPRESSOR.encode(), COMPRESSION_LEVEL, _SHUFFLES[self.shuffle])
            chunks.append(packed + _checksum(packed))
        sizes = np.array([len(chunk) for chunk in chunks])
        index = np.full((self._chunks_per_shard, 2), _ABSENT, "<u8")
        index[: len(chunks)] = np.column_stack((self._index_bytes + offsets_of(sizes)[:-1], sizes))
        parts, target = [index.tobytes(), _checksum(index.tobytes()), *chunks], self._shard(shard)
        if target.is_local:
            write_from_task(Path(target.url), parts)
        else:
            target.write(b"".join(parts))
        return int.from_bytes(parts[1], "little")

    def __getitem__(self, span: slice) -> np.ndarray:
        return self.take([span.indices(self.length)[:2]])

    def take(self, spans: Sequence[tuple[int, int]]) -> np.ndarray:
        """Ascending ranges of entries, end to end. Each chunk that holds some of them is decoded once."""
        length = self.chunk_entries
        parts = [
            (chunk, max(start - chunk * length, 0), min(stop - chunk * length, length))
            for start, stop in spans
            if stop > start
            for chunk in range(start // length, (stop - 1) // length + 1)
        ]
        result, whole_chunk = (
            _DECODED.empty((sum(stop - start for start, stop in spans),), self.dtype),
            np.empty(length, self.dtype),
        )
        packed = self._packed_chunks(sorted({chunk for chunk, _, _ in parts}))
        position, decoded = 0, -1
        for chunk, low, high in parts:
            target = result[position : position + high - low]
            position += high - low
            if high - low == length:
                self._unpack(next(packed), target)
                continue
            if chunk != decoded:
                self._unpack(next(packed), whole_chunk)
                decoded = chunk
            target[:] = whole_chunk[low:high]
        return result

    def _unpack(self, packed: np.ndarray, chunk: np.ndarray) -> None:
        """Blosc trusts its header, and a checksum is no proof that the writer was right."""
        try:
            if _BLOSC_HEADER.unpack_from(packed.data) != (chunk.nbytes, len(packed)):
                raise damaged(self.location, "has a chunk of the wrong size")
            blosc.decompress(packed, chunk)
        except (RuntimeError, struct.error) as error:
            raise damaged(self.location, "has a chunk that cannot be unpacked") from error

    def _packed_chunks(self, chunks: Sequence[int]) -> Iterator[np.ndarray]:
        for shard, members in groupby(chunks, lambda chunk: chunk // self._chunks_per_shard):
            file = self._shard(shard)
            head = _read(file, 0, self._index_bytes)
            index = np.frombuffer(_verified(head, file), "<u8").reshape(-1, 2).tolist()
            if int.from_bytes(head[-_CHECKSUM_BYTES:], "little") != self.checksums[shard]:
                raise damaged(file, "belongs elsewhere, or the store was replaced while it was being read")
            for first, stop in runs_of(np.array(list(members)) % self._chunks_per_shard):
                origin, end = index[first][0], sum(index[stop - 1])
                if not origin < end <= self._most_shard_bytes:
                    raise damaged(file, "has an index that points outside it")
                content = _read(file, origin, end)
                for offset, size in index[first:stop]:
                    yield _verified(content[offset - origin : offset - origin + size], file)


def _checksum(content: bytes | np.ndarray) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(_CHECKSUM_BYTES, "little")


def _read(file: Location, start: int, stop: int) -> np.ndarray:
    """As an array, whose slices the checksum takes without a copy."""
    try:
        content = file.read(start, stop)
    except FileNotFoundError as error:
        raise damaged(file, "is missing, or was removed, or this worker cannot see it") from error
    except OSError as error:
        raise unreadable(file, error) from error
    if len(content) != stop - start:
        raise damaged(file, "is cut short")
    return np.frombuffer(content, np.uint8)


def _verified(content: np.ndarray, file: Location) -> np.ndarray:
    payload = content[:-_CHECKSUM_BYTES]
    if _checksum(payload) != content[-_CHECKSUM_BYTES:].tobytes():
        raise damaged(file, "fails its checksum")
    return payload


@dataclass(frozen=True)
class ShardReader:
    """The matrix of a store, read by gene."""

    offsets: np.ndarray
    cells: ShardedArray
    values: ShardedArray
    scratch: Any = None  # keeps a temporary store from being collected while a graph still reads it
    n_cells: int = MAX_ROWS

    def __call__(self, genes: np.ndarray) -> GeneBlock:
        genes = np.asarray(genes, np.int64)
        spans = [(int(self.offsets[start]), int(self.offsets[stop])) for start, stop in runs_of(genes)]
        indptr = offsets_of(self.offsets[genes + 1] - self.offsets[genes])
        cells = self.cells.take(spans).view(np.uint32)
        if cells.max(initial=0) >= self.n_cells:  # The kernels do not check their indices.
            raise damaged(self.cells.location, "names cells that the store does not have")
        return GeneBlock(genes, indptr, cells, self.values.take(spans))


def lay_out(
    location: Location, offsets: np.ndarray, value_type: Any, chunk_entries: int, shard_entries: int
) -> ShardReader:
    """The arrays under a store's X, still without their checksums."""
    length, value_type = int(offsets[-1]), np.dtype(value_type).newbyteorder("<")
    # Most bits of a count are zero, which only a shuffle of bits shows to the compressor.
    value_shuffle = "shuffle" if value_type.kind == "f" else "bitshuffle"
    return ShardReader(
        offsets,
        ShardedArray(location / "X/indices", length, np.dtype("<i4"), "shuffle", chunk_entries, shard_entries),
        ShardedArray(location / "X/data", length, value_type, value_shuffle, chunk_entries, shard_entries),
    )
