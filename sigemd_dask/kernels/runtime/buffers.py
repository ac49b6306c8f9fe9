"""Memory that a thread uses again for each block that it decodes, and for each run of genes that it tests.

The allocator would give it back to the system in between, and mapping it anew takes a tenth of a large run.
"""

import math
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from sigemd_dask.kernels.runtime.lanes import aligned_empty

# The allocator itself reuses smaller arrays. Of a buffer, only the part that has been written takes memory.
SMALLEST_BYTES, LARGEST_BYTES, BUFFERS_KEPT = 2**20, 2**28, 2


class _Loan:
    """Every view of the lent array keeps this alive, so the buffer is free once this is gone."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class Recycler(threading.local):
    """Each thread's buffers for one purpose. They go when it ends."""

    def __init__(self) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=BUFFERS_KEPT)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Like aligned_empty."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not SMALLEST_BYTES <= size <= LARGEST_BYTES:
            return aligned_empty(shape, dtype)
        if not self._free or len(buffer := self._free.pop()) < size:
            # With room to spare, since the next array may be somewhat larger.
            buffer = aligned_empty(2 * size, np.uint8)
        loan = _Loan(buffer[:size])
        weakref.finalize(loan, self._free.append, buffer)
        return np.asarray(loan).view(dtype).reshape(shape)
