"""The level of a count. Small counts have a level each, and large ones share them."""

import numpy as np

from sigemd_dask.kernels.runtime.buffers import Recycler
from sigemd_dask.kernels.runtime.compiling import kernel

# Counts from here on share levels, 16 to each doubling: the top bits of a float32.
EXACT_COUNTS = 32
_MANTISSA_SHIFT = 19
_LEVEL_OFFSET = (int(np.float32(EXACT_COUNTS).view(np.int32)) >> _MANTISSA_SHIFT) - EXACT_COUNTS
_LEVELS = Recycler()


def count_levels(counts: np.ndarray) -> np.ndarray:
    levels = _LEVELS.empty((len(counts),), np.uint16)
    _count_levels(counts, levels)
    return levels


@kernel
def _count_levels(counts: np.ndarray, levels: np.ndarray) -> None:
    for entry in range(len(counts)):
        count = np.float32(counts[entry])
        shared = (np.float32(count).view(np.int32) >> _MANTISSA_SHIFT) - _LEVEL_OFFSET
        levels[entry] = np.int32(count) if count < EXACT_COUNTS else shared


def lowest_counts(n_levels: int) -> np.ndarray:
    """The smallest count of each level, and of the one after the last."""
    levels = np.arange(n_levels + 1, dtype=np.int32)
    shared = ((levels + _LEVEL_OFFSET) << _MANTISSA_SHIFT).view(np.float32)
    return np.where(levels < EXACT_COUNTS, levels, shared).astype(np.float64)


def middle_counts(n_levels: int) -> np.ndarray:
    lowest = lowest_counts(n_levels)
    return (lowest[:-1] + lowest[1:] - 1) / 2
