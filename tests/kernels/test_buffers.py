"""Recycled arrays share memory only one after another."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sigemd_dask.kernels.runtime.buffers import SMALLEST_BYTES, Recycler


def test_a_buffer_is_used_again_only_when_no_view_of_it_is_left():
    recycler = Recycler()
    first = recycler.empty((SMALLEST_BYTES,), np.int32)
    first[:] = 7
    address, part = first.ctypes.data, first.view(np.uint32)[5:9]
    del first
    second = recycler.empty((SMALLEST_BYTES, 2), np.uint8)
    second[:] = 0
    assert second.ctypes.data != address and part.tolist() == [7] * 4
    del part
    assert recycler.empty((SMALLEST_BYTES,), np.uint8).ctypes.data == address


def test_a_buffer_goes_neither_to_another_thread_nor_to_a_larger_array():
    recycler = Recycler()
    address = recycler.empty((SMALLEST_BYTES,), np.uint8).ctypes.data
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(recycler.empty, (SMALLEST_BYTES,), np.uint8).result().ctypes.data != address
    assert recycler.empty((SMALLEST_BYTES, 3), np.uint8).nbytes == 3 * SMALLEST_BYTES
