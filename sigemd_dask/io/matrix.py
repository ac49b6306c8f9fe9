"""A matrix of cells by genes that is read a block of rows at a time, whichever way its rows run."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sigemd_dask.errors import InputError

MAX_ROWS = 2**31 - 1
_WRAPPED = (
    "Offsets wrap like this when over 2^31 entries are saved with 32-bit integers. Write it again with 64-bit ones."
)


class Matrix(ABC):
    """Rows are cells if `by_cell`, and otherwise genes."""

    by_cell: bool
    n_columns: int
    offsets: np.ndarray  # int64: about how many entries are read before each row, and in all
    portable: bool  # whether it pickles as an address, which another process can read

    @abstractmethod
    def read(self, start: int, stop: int) -> sparse.csr_array:
        """Some rows, with indices in range. They may be unsorted or repeated, and the arrays may be the user's own."""

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return (self.n_rows, self.n_columns) if self.by_cell else (self.n_columns, self.n_rows)

    @property
    def size(self) -> int:
        return int(self.offsets[-1])


class CompressedMatrix(Matrix):
    """CSR or CSC arrays, in memory or in anything else that gives an array when sliced."""

    def __init__(self, indptr: Any, indices: Any, values: Any, shape: tuple[int, int], *, by_cell: bool) -> None:
        n_rows, self.n_columns = map(int, shape if by_cell else shape[::-1])
        self.indices, self.values, self.by_cell = indices, values, by_cell
        self.offsets = np.asarray(indptr).astype(np.int64)
        self.portable = not isinstance(values, np.ndarray)
        stored = values.shape[0]
        if len(self.offsets) != n_rows + 1 or indices.shape[0] != stored:
            raise InputError(f"The matrix is damaged: its arrays do not fit its shape, {shape[0]:,} by {shape[1]:,}.")
        # SciPy allows unused room after the last entry; a file has none.
        ends_well = self.size == stored or (not self.portable and self.size < stored)
        if self.offsets[0] != 0 or (np.diff(self.offsets) < 0).any() or not ends_well:
            raise InputError(
                f"The matrix is damaged: its offsets (indptr) do not rise from 0 to its {stored:,} entries. {_WRAPPED}"
            )

    def read(self, start: int, stop: int) -> sparse.csr_array:
        first, last = int(self.offsets[start]), int(self.offsets[stop])
        indices = self.indices[first:last]
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.n_columns:
            raise InputError("The matrix is damaged: it has entries outside its shape. Write or download it again.")
        return rows_from(self.offsets[start : stop + 1] - first, indices, self.values[first:last], self.n_columns)


class DenseMatrix(Matrix):
    """A two-dimensional array, in memory or in a file, read along whichever axis needs fewer chunks at once."""

    def __init__(self, array: Any, *, cells_first: bool = True) -> None:
        if len(array.shape) != 2:
            raise InputError(f"The matrix has shape {array.shape}, but it must have two dimensions: cells and genes.")
        self.array = array
        self.portable = not isinstance(array, np.ndarray)
        chunks = getattr(array, "chunks", None) or ((1, array.shape[1]) if self.portable else (1, 1))
        cell_axis = 0 if cells_first else 1
        slabs = [chunks[axis] * array.shape[1 - axis] for axis in (0, 1)]
        self.by_cell = not self.portable or slabs[cell_axis] <= max(2**24, slabs[1 - cell_axis])
        self.axis = cell_axis if self.by_cell else 1 - cell_axis
        n_rows, self.n_columns = array.shape[self.axis], array.shape[1 - self.axis]
        self.offsets = chunked_offsets(np.r_[0 : n_rows : chunks[self.axis], n_rows], self.n_columns)

    def read(self, start: int, stop: int) -> sparse.csr_array:
        return as_rows(self.array[start:stop] if self.axis == 0 else self.array[:, start:stop].T)


class SelectedGenes(Matrix):
    """Some genes of a matrix that is read by cell, in the order given."""

    by_cell = True

    def __init__(self, matrix: Matrix, genes: np.ndarray) -> None:
        self.matrix, self.genes, self.n_columns = matrix, genes, len(genes)
        self.offsets, self.portable = matrix.offsets, matrix.portable

    def read(self, start: int, stop: int) -> sparse.csr_array:
        return self.matrix.read(start, stop)[:, self.genes]


class SelectedRows(Matrix):
    """Some genes of a matrix that is read by gene, in ascending order."""

    by_cell = False

    def __init__(self, matrix: Matrix, genes: np.ndarray) -> None:
        self.matrix, self.genes, self.n_columns, self.portable = matrix, genes, matrix.n_columns, matrix.portable
        self.offsets = np.r_[0, matrix.offsets[genes[1:]], matrix.size]

    def read(self, start: int, stop: int) -> sparse.csr_array:
        genes = self.genes[start:stop]
        return self.matrix.read(int(genes[0]), int(genes[-1]) + 1)[genes - genes[0]]


def select_genes_of(matrix: Matrix, genes: np.ndarray) -> Matrix:
    """The genes at some ascending positions. If those are all, the matrix itself."""
    if len(genes) == matrix.shape[1]:
        return matrix
    return SelectedGenes(matrix, genes) if matrix.by_cell else SelectedRows(matrix, genes)


def chunked_offsets(bounds: np.ndarray, entries_per_row: int) -> np.ndarray:
    """Offsets that rise only at the bounds of chunks, so that no chunk is cut and read twice."""
    offsets = np.zeros(bounds[-1] + 1, np.int64)
    offsets[bounds] = bounds.astype(np.int64) * entries_per_row
    return np.maximum.accumulate(offsets)


def cut(offsets: np.ndarray, entries: int) -> list[tuple[int, int]]:
    """Ranges of rows that hold about this many entries each, and at least one row."""
    inner = np.searchsorted(offsets, np.arange(offsets[0] + entries, offsets[-1], entries))
    return list(pairwise(np.unique(np.r_[0, inner, len(offsets) - 1]).tolist()))


def runs_of(positions: np.ndarray) -> list[tuple[int, int]]:
    """Ascending positions as ranges of neighbours."""
    is_bound = np.ones(len(positions) + 1, bool)
    is_bound[1:-1] = positions[1:] != positions[:-1] + 1
    return list(zip(positions[is_bound[:-1]].tolist(), (positions[is_bound[1:]] + 1).tolist(), strict=True))


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def rows_from(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, n_columns: int) -> sparse.csr_array:
    """Wrap CSR arrays, copying only those of a type that SciPy cannot compute with."""
    index_type = np.int32 if indptr[-1] <= MAX_ROWS else np.int64
    rows = sparse.csr_array((len(indptr) - 1, n_columns))
    # The constructor would copy any slice of a larger array.
    rows.indptr, rows.indices = indptr.astype(index_type), np.ascontiguousarray(indices, index_type)
    rows.data = np.ascontiguousarray(values, computable_type(values.dtype))
    return rows


def as_rows(block: Any) -> sparse.csr_array:
    """Any dense or sparse block as CSR."""
    if sparse.issparse(block):
        return sparse.csr_array(block)
    block = np.asarray(block)
    block = np.ascontiguousarray(block, computable_type(block.dtype))
    # SciPy's conversion goes through coordinates, and took 2.3 times as long on 4,000 cells by 4,000 genes.
    positions = np.flatnonzero(block != 0)
    indptr = np.searchsorted(positions, np.arange(len(block) + 1) * block.shape[1])
    return rows_from(indptr, positions % max(block.shape[1], 1), block.reshape(-1)[positions], block.shape[1])


def computable_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biuf":
        raise InputError(f"The matrix holds values of type {dtype}, but expression values must be real numbers.")
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


def canonical(rows: sparse.csr_array) -> sparse.csr_array:
    """The rows with ascending indices, repeats summed and no stored zero. The argument is never changed."""
    if not rows.has_canonical_format:
        # Transposing twice sorts in linear time. Narrow integers could overflow in the sum.
        rows = rows.tocsc().tocsr()
        if not rows.has_canonical_format:
            rows.data = rows.data if rows.dtype.kind == "f" else rows.data.astype(np.int64)
            rows.sum_duplicates()
    if (rows.data == 0).any():
        rows = rows.copy()
        rows.eliminate_zeros()
    return rows
