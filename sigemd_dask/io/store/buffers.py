"""Memory that a thread uses again for each block that it decodes.

The allocator would give it back to the system between blocks, and mapping it anew takes a tenth of a large run.
"""

import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

# One holds a usual block's cells or its values, of which only the part that is written takes memory.
BUFFER_BYTES, SMALLEST_BYTES, BUFFERS_KEPT = 2**25, 2**22, 2

_of_thread = threading.local()


class _Loan:
    """Every view of the lent array keeps this alive, so the buffer is free once this is gone."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


def recycled_empty(length: int, dtype: Any) -> np.ndarray:
    """Like np.empty. A thread's buffers go when it ends."""
    size = length * np.dtype(dtype).itemsize
    if not SMALLEST_BYTES <= size <= BUFFER_BYTES:
        return np.empty(length, dtype)
    free = vars(_of_thread).setdefault("free", deque(maxlen=BUFFERS_KEPT))
    buffer = free.pop() if free else np.empty(BUFFER_BYTES, np.uint8)
    loan = _Loan(buffer[:size].view(dtype))
    weakref.finalize(loan, free.append, buffer)
    return np.asarray(loan)
