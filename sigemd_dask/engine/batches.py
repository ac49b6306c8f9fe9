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
from dask.task_spec import List, Task, TaskRef

MOST_BLOCKS = 12
# What is left for each thread when that is handed out at once.
LAST_BLOCKS = 3
_BATCH = "batch"
# The scheduler then hands each to the idlest worker. It would keep a few tasks where their per-cell arrays lie.
_QUEUED: dict[str, Any] = {"_data_producer": True}


def with_batches(graph: dict[Any, Any], outputs: Iterable[Any], threads: int) -> tuple[dict, list[Hashable]]:
    """The graph with its blocks gathered in batches, and the keys to ask for. `unpack` reads their results.

    Blocks share a batch if they have the same name and needs, and are all outputs that no task needs, or all go into
    one reduction. Batches shrink as the work runs out, so that all threads end together.
    """
    graph, asked = dict(graph), dict.fromkeys(outputs)
    needed_by, alike = defaultdict(list), defaultdict(list)
    for key, task in graph.items():
        for need in getattr(task, "dependencies", ()):
            needed_by[need].append(key)
    for key, task in graph.items():
        if isinstance(key, tuple) and len(needed_by[key]) == (0 if key in asked else 1):
            alike[key[0], frozenset(task.dependencies), *needed_by[key]].append(key)
    numbers = count()
    stand_ins: dict[Hashable, Task] = {}
    for (name, _, *reduction), keys in alike.items():
        for own in _shrinking_runs(keys, threads):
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


def _shrinking_runs(keys: list[Any], threads: int) -> Iterator[list[Any]]:
    """In rounds of a run for each thread. A round takes half of what is left, and the last one all of it."""
    while keys:
        is_last = len(keys) <= LAST_BLOCKS * threads
        taken = len(keys) if is_last else min(MOST_BLOCKS, math.ceil(len(keys) / (2 * threads))) * threads
        runs = min(threads, taken)
        # Neighbours cost alike, so they are dealt out in turn.
        yield from (keys[first:taken:runs] for first in range(runs))
        keys = keys[taken:]


def batch_size(key: Any) -> int:
    """0 for any other task. As dask's priority, it lets the large batches start first."""
    return key[-1] if isinstance(key, tuple) and key[1:2] == (_BATCH,) else 0


def unpack(key: Hashable, value: Any) -> list[tuple[Hashable, Any]]:
    """The keys and values of the outputs that a result holds."""
    return pickle.loads(value) if batch_size(key) else [(key, value)]


def _pack(keys: list[Hashable], values: list[Any]) -> bytes:
    """As one buffer, since dask would send each array as a message part of its own."""
    return cloudpickle.dumps(list(zip(keys, values, strict=True)))
