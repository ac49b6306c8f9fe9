"""Decoded blocks share memory only one after another."""

import numpy as np

from sigemd_dask.io.store.buffers import SMALLEST_BYTES, recycled_empty


def test_a_buffer_is_used_again_only_when_no_view_of_it_is_left():
    first = recycled_empty(SMALLEST_BYTES, np.int32)
    first[:] = 7
    address, part = first.ctypes.data, first.view(np.uint32)[5:9]
    del first
    second = recycled_empty(SMALLEST_BYTES, np.uint16)
    second[:] = 0
    assert second.ctypes.data != address and part.tolist() == [7] * 4
    del part
    assert recycled_empty(SMALLEST_BYTES, np.uint8).ctypes.data == address
