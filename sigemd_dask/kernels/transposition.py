"""Move entries between the row and column orders. Callers check the indices: nothing here does."""

import numpy as np

from sigemd_dask.kernels.compiling import inner_kernel, kernel


@inner_kernel
def _first_at_least(ascending: np.ndarray, wanted: int, guess: int) -> int:
    """Binary search in a bracket that doubles around a guess, which keeps a good guess within few cache lines."""
    low, high, step = guess, guess, 16
    while low > 0 and ascending[low - 1] >= wanted:
        low, high, step = max(low - step, 0), low - 1, 2 * step
    while high < len(ascending) and ascending[high] < wanted:
        low, high, step = high + 1, min(high + step, len(ascending)), 2 * step
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def gather_sparse_columns(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    first: int,
    share_before: float,
    cursors: np.ndarray,
    out_rows: np.ndarray,
    out_values: np.ndarray,
) -> None:
    """Copy the nonzero entries of some columns out of sorted CSR rows.

    Column first + k goes to position cursors[k] onward, or nowhere if that is negative. About share_before of a
    row's entries lie before column `first`.
    """
    for row in range(len(indptr) - 1):
        columns, row_values = indices[indptr[row] : indptr[row + 1]], values[indptr[row] : indptr[row + 1]]
        for entry in range(_first_at_least(columns, first, int(share_before * len(columns))), len(columns)):
            column = columns[entry] - first
            if column >= len(cursors):
                break
            position = cursors[column]
            if position >= 0 and row_values[entry] != 0:
                out_rows[position] = row
                out_values[position] = row_values[entry]
                cursors[column] = position + 1


@kernel
def gather_dense_columns(
    matrix: np.ndarray, columns: np.ndarray, cursors: np.ndarray, out_rows: np.ndarray, out_values: np.ndarray
) -> None:
    """Copy the nonzero entries of columns[k] to position cursors[k] onward."""
    for row in range(matrix.shape[0]):
        for k in range(len(columns)):
            value = matrix[row, columns[k]]
            if value != 0:
                out_rows[cursors[k]] = row
                out_values[cursors[k]] = value
                cursors[k] += 1


@kernel
def append_rows(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    first_column: int,
    cursors: np.ndarray,
    out_columns: np.ndarray,
    out_values: np.ndarray,
) -> None:
    """Copy row k to position cursors[k] onward, adding first_column to its columns, and advance the cursors."""
    for row in range(len(indptr) - 1):
        row_columns, row_values = columns[indptr[row] : indptr[row + 1]], values[indptr[row] : indptr[row + 1]]
        to_columns, to_values = out_columns[cursors[row] :], out_values[cursors[row] :]
        for entry in range(len(row_columns)):
            to_columns[entry] = row_columns[entry] + first_column
        for entry in range(len(row_values)):
            to_values[entry] = row_values[entry]
        cursors[row] += len(row_columns)
