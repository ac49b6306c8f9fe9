"""Several blocks in one task of a cluster.

A block takes some tens of milliseconds, since it must fit in memory. Scheduling a task and fetching its result take
about 3 ms in the one process that all workers share, so a dozen workers would wait for it.
"""

import math
import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import count
from operator import getitem
from typing import Any

import cloudpickle
from dask.sizeof import sizeof
from dask.task_spec import List, Task, TaskRef

MOST_BLOCKS = 12
# A worker holds a batch's results, some 30 MB for so many tests, until the client has fetched them.
MOST_TESTS = 250_000
# What is left for each thread when that is handed out at once.
LAST_BLOCKS = 3
# Results of up to so many bytes a block take less time to copy than to send in parts.
SMALL_RESULT = 2**19
_BATCH = "batch"
# The scheduler then hands each to the idlest worker. It would keep a few tasks where their per-cell arrays lie.
# Dask has no public way to ask for that, so a test watches this one.
_QUEUED: dict[str, Any] = {"_data_producer": True}


def with_batches(
    graph: dict[Any, Any], outputs: Iterable[Any], threads: int, tests_in_block: int = 0
) -> tuple[dict, list[Hashable]]:
    """The graph with its blocks gathered in batches, and the keys to ask for. `unpack` reads their results.

    Blocks share a batch if they have the same name and needs, and are all outputs that no task needs, or all go into
    one reduction. Batches shrink as the work runs out, so that all threads end together. `tests_in_block` is the
    mean number of genes times comparisons in an output.
    """
    graph, asked = dict(graph), dict.fromkeys(outputs)
    needed_by, alike = defaultdict(list), defaultdict(list)
    for key, task in graph.items():
        for need in getattr(task, "dependencies", ()):
            needed_by[need].append(key)
    for key, task in graph.items():
        if isinstance(key, tuple) and len(needed_by[key]) == (0 if key in asked else 1):
            alike[key[0], frozenset(task.dependencies), *needed_by[key]].append(key)
    numbers, most = count(), min(MOST_BLOCKS, max(1, MOST_TESTS // max(1, tests_in_block)))
    stand_ins: dict[Hashable, Task] = {}
    for (name, _, *reduction), keys in alike.items():
        for own in _shrinking_runs(keys, threads, MOST_BLOCKS if reduction else most):
            if len(keys) == 1 or (len(own) == 1 and reduction):
                continue
            batch, blocks = (name, _BATCH, next(numbers), len(own)), List(*map(graph.pop, own))
            if reduction:
                graph[batch] = Task(batch, list, blocks, **_QUEUED)
                stand_ins |= {key: Task(None, getitem, TaskRef(batch), place) for place, key in enumerate(own)}
            else:
                graph[batch], asked[batch] = Task(batch, _pack, own, blocks, **_QUEUED), None
    for key, task in graph.items():
        if not stand_ins.keys().isdisjoint(getattr(task, "dependencies", ())):
            graph[key] = task.substitute(stand_ins)
    return graph, [key for key in asked if key in graph]


def _shrinking_runs(keys: list[Any], threads: int, most: int) -> Iterator[list[Any]]:
    """In rounds of a run for each thread. A round takes half of what is left, and the last one all of it."""
    while keys:
        is_last = len(keys) <= min(LAST_BLOCKS, most) * threads
        taken = len(keys) if is_last else min(most, math.ceil(len(keys) / (2 * threads))) * threads
        runs = min(threads, taken)
        # Neighbours cost alike, so they are dealt out in turn.
        yield from (keys[first:taken:runs] for first in range(runs))
        keys = keys[taken:]


def batch_size(key: Any) -> int:
    """0 for any other task. As dask's priority, it lets the large batches start first."""
    return key[-1] if isinstance(key, tuple) and key[1:2] == (_BATCH,) else 0


def unpack(key: Hashable, value: Any) -> list[tuple[Hashable, Any]]:
    """The keys and values of the outputs that a result holds."""
    if not batch_size(key):
        return [(key, value)]
    return pickle.loads(value) if isinstance(value, bytes) else value


def _pack(keys: list[Hashable], values: list[Any]) -> bytes | list[tuple[Hashable, Any]]:
    """Dask sends each array as a message part of its own, without copying it. Small ones go as one buffer instead."""
    results = list(zip(keys, values, strict=True))
    return cloudpickle.dumps(results) if sizeof(values) <= SMALL_RESULT * len(values) else results
