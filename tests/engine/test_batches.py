import math
from operator import add

import dask
from dask.task_spec import List, Task, TaskRef
from hypothesis import given
from hypothesis import strategies as st

from sigemd_dask.engine.batches import LAST_BLOCKS, MOST_BLOCKS, batch_size, unpack, with_batches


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
