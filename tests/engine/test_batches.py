import math
from operator import add

import dask
import numpy as np
import pytest
from dask.task_spec import List, Task, TaskRef
from distributed import Client, wait
from hypothesis import given
from hypothesis import strategies as st

from sigemd_dask.engine.batches import (
    LAST_BLOCKS,
    MOST_BLOCKS,
    MOST_TESTS,
    SMALL_RESULT,
    batch_size,
    unpack,
    with_batches,
)


@given(st.integers(1, 300), st.integers(1, 40))
def test_batches_give_every_output_once_and_leave_each_thread_work(blocks, threads):
    setup = ("setup", 0)
    graph = {("test", part): Task(("test", part), add, TaskRef(setup), part) for part in range(blocks)}
    graph |= {setup: Task(setup, int, 100), "sum": Task("sum", add, TaskRef(("test", 0)), 1)}
    batched, keys = with_batches(graph, list(graph), threads)
    results = [pair for key, value in zip(keys, dask.get(batched, keys), strict=True) for pair in unpack(key, value)]
    assert len(results) == len(graph)
    assert dict(results) == {setup: 100, "sum": 101, **{("test", part): 100 + part for part in range(blocks)}}
    sizes = [size for size in map(batch_size, keys) if size]
    assert all(size <= max(LAST_BLOCKS, min(MOST_BLOCKS, math.ceil(blocks / threads / 2))) for size in sizes)
    assert len(keys) >= min(blocks, threads)
    assert len(sizes) <= blocks / MOST_BLOCKS + 10 * threads


@given(st.integers(1, 100), st.integers(1, 8))
def test_the_blocks_of_a_reduction_are_batched_and_reach_it_in_order(blocks, threads):
    first, second = ([(name, part) for part in range(blocks)] for name in ("first", "second"))
    graph = {key: Task(key, int, key[1]) for key in first}
    graph["setup", 0] = Task(("setup", 0), list, List(*map(TaskRef, first)))
    graph |= {key: Task(key, add, TaskRef(("setup", 0)), [key[1]]) for key in second}
    graph["end", 0] = Task(("end", 0), list, List(*map(TaskRef, second)))
    batched, (key,) = with_batches(graph, [("end", 0)], threads)
    assert unpack(key, dask.get(batched, key)) == [(("end", 0), [[*range(blocks), part] for part in range(blocks)])]
    assert len(batched) <= 2 * (blocks / MOST_BLOCKS + 10 * threads) + 2


def filled_blocks(count, size=1):
    return {("test", part): Task(("test", part), np.full, size, part, np.uint8) for part in range(count)}


@given(st.integers(2, 100), st.integers(1, 8), st.integers(1, 2 * MOST_TESTS))
def test_a_batch_holds_no_more_tests_than_a_worker_has_room_for(blocks, threads, tests_in_block):
    graph = filled_blocks(blocks)
    sizes = list(map(batch_size, with_batches(graph, graph, threads, tests_in_block)[1]))
    assert sum(sizes) == blocks
    assert max(sizes) * tests_in_block <= max(MOST_TESTS, tests_in_block)


@pytest.mark.parametrize(("size", "is_packed"), [(10, True), (2 * SMALL_RESULT, False)])
def test_only_small_results_are_copied_into_one_buffer(size, is_packed):
    graph = filled_blocks(3, size)
    batched, (key,) = with_batches(graph, graph, 1)
    value = dask.get(batched, key)
    assert isinstance(value, bytes) == is_packed
    assert [(own, values.tolist()) for own, values in unpack(key, value)] == [(own, [own[1]] * size) for own in graph]


def test_dask_still_queues_a_batch_because_of_its_private_mark():
    graph = {("marked", part): Task(("marked", part), int) for part in range(2)} | {"plain": Task("plain", int)}
    batched, keys = with_batches(graph, graph, 1)
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        wait(futures := client.get(batched, keys, sync=False))
        scheduler = client.cluster.scheduler
        queued = [bool(batch_size(each.key)) for each in futures if scheduler.is_rootish(scheduler.tasks[each.key])]
    assert queued == [True], "Task(_data_producer=True) has lost its meaning. See _QUEUED in engine/batches.py."
