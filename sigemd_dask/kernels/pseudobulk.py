"""One sweep over a block's entries that sums counts by piece, and normalised values by population."""

import numpy as np

from sigemd_dask.kernels.compiling import kernel


@kernel
def sum_pieces(
    indptr: np.ndarray,
    cells: np.ndarray,
    counts: np.ndarray,
    factors: np.ndarray,
    piece: np.ndarray,
    population: np.ndarray,
    slots: np.ndarray,
    summed: tuple[np.ndarray, np.ndarray],
    sums: np.ndarray,
    detected: np.ndarray,
) -> None:
    """Write the pieces' sums as a CSC matrix: its indices and indptr into `summed`, and its data over `counts`.

    `slots` starts at -1, and holds where each piece was last written. `sums` and `detected` are genes by populations.
    """
    pieces, starts = summed
    size = 0
    for gene in range(len(indptr) - 1):
        first = starts[gene] = size
        for entry in range(indptr[gene], indptr[gene + 1]):
            cell, count = cells[entry], counts[entry]
            own = piece[cell]
            if own < 0:
                continue
            sums[gene, population[cell]] += count * factors[cell]
            detected[gene, population[cell]] += 1
            if slots[own] < first:
                slots[own], pieces[size], counts[size] = size, own, count
                size += 1
            else:
                counts[slots[own]] += count
    starts[-1] = size
