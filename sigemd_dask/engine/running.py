"""Compute a graph on dask's threads or on the active Client, showing progress once the work proves long."""

import queue
import sys
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import dask
from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef
from dask.tokenize import normalize_token

from sigemd_dask.cpus import thread_count
from sigemd_dask.engine.batches import batch_size, unpack, with_batches
from sigemd_dask.engine.threads import StoppableThreads
from sigemd_dask.engine.workers import IS_NESTED, Vigil, active_client, chosen_scheduler, is_on_this_machine
from sigemd_dask.errors import InputError
from sigemd_dask.kernels.runtime.ahead import KernelList, compile_ahead

QUIET_SECONDS = 2.0
LOG_INTERVAL_SECONDS = 30.0
ASKING_SECONDS = 1.0
# Fetching costs the client about 3 ms however few the results are, so one waits a little for others.
RESULTS_AT_ONCE, FETCHING_SECONDS = 16, 0.5
# A cluster's work begins with its first worker, and must leave tasks for the others.
THREADS_THAT_MAY_COME = 128
_UNFINISHED = ("waiting", "no-worker", "queued", "processing")


class Progress:
    """A bar in a terminal or a notebook, and a line now and then in a log. Short work shows nothing."""

    def __init__(self, description: str, total: int) -> None:
        self._description, self._total, self._done = description, total, 0
        self._start = self._last_line = time.monotonic()
        self._logged: int | None = None
        self._bar = None
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            # The text bar redraws in a notebook too, and needs no widgets.
            from tqdm import tqdm

            layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
            self._bar = tqdm(desc=description, total=total, delay=QUIET_SECONDS, miniters=0, bar_format=layout)

    @property
    def is_due(self) -> bool:
        """Whether an update would be seen."""
        return self._bar is not None or time.monotonic() - self._last_line >= LOG_INTERVAL_SECONDS

    def advance(self, tasks: int = 1) -> None:
        self._done += tasks
        if self._bar is not None:
            self._bar.update(tasks)
        elif self.is_due:
            self._write_line()

    def leave(self, unfinished: int) -> None:
        """Set the tasks that are left, which grow again when a worker is lost."""
        self.advance(self._total - unfinished - self._done)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self._logged not in (None, self._done):
            self._write_line()

    def _write_line(self) -> None:
        self._last_line, self._logged = time.monotonic(), self._done
        done = f"{self._done:,} of {self._total:,} tasks ({self._done / self._total:.0%})"
        print(f"{self._description}: {done} after {self._last_line - self._start:.0f} s", file=sys.stderr, flush=True)


def compile_ahead_if_here(listed: KernelList = KernelList.CELLS) -> None:
    """Start on these kernels, unless workers will run them: these may have other processors and caches."""
    if active_client() is None:
        compile_ahead(thread_count(), listed.path)


def compute(collection: Any, description: str) -> Any:
    """The value of a Delayed."""
    results: dict[int, Any] = {}
    stream(dict(collection.__dask_graph__()), {collection.key: [0]}, results.__setitem__, description)
    return results[0]


def stream(
    graph: dict[Hashable, Any],
    outputs: Mapping[Hashable, Sequence[int]],
    receive: Callable[[int, Any], None],
    description: str,
    tests_in_block: int = 0,
) -> None:
    """Call `receive` in this thread with each position of an output's key and its value, as they become ready."""

    def deliver(key: Hashable, value: Any) -> None:
        for position in outputs.get(key, ()):
            receive(position, value)

    if IS_NESTED.get():
        for key, value in zip(outputs, dask.get(graph, list(outputs)), strict=True):
            deliver(key, value)
        return
    client, keys = active_client(), list(outputs)
    if client is not None:
        graph, keys = with_batches(graph, keys, _threads_to_expect(client), tests_in_block)
    with closing(Progress(description, len(graph))) as progress:
        (_run_here if client is None else partial(_run_on, client))(graph, keys, deliver, progress)
        progress.leave(0)


def _run_here(graph: dict, keys: list[Hashable], deliver: Callable[[Hashable, Any], None], progress: Progress) -> None:
    # Dask holds what it is asked for until the end, so it is asked for tasks that return nothing.
    ends = {("end", number): Task(("end", number), _nothing, TaskRef(key)) for number, key in enumerate(keys)}

    def finished(key: Hashable, value: Any, *state: Any) -> None:
        if key not in ends:
            deliver(key, value)
            progress.advance()

    get = chosen_scheduler() or dask.threaded.get
    callbacks = [*Callback.active, Callback(posttask=finished)._callback]
    with ExitStack() as stack:
        if get is dask.threaded.get and dask.config.get("pool", None) is None:
            # More tasks are handed out than there are threads, so that none waits while a result is received.
            threads = stack.enter_context(StoppableThreads(thread_count()))
            get = partial(dask.local.get_async, threads.submit, 2 * thread_count() + 1)
        get(graph | ends, list(ends), callbacks=callbacks, optimize_graph=False)


def _nothing(value: Any) -> None:
    return None


def _threads_to_expect(client: Any) -> int:
    present = sum(client.nthreads().values())
    return max(present, 1 if is_on_this_machine(client) else THREADS_THAT_MAY_COME)


class _NamedGraph(dict):
    """Its keys are new for each run. To name any other graph, dask would pickle and hash every task."""


normalize_token.register(_NamedGraph, list)


def _run_on(
    client: Any, graph: dict, keys: list[Hashable], deliver: Callable[[Hashable, Any], None], progress: Progress
) -> None:
    from distributed import CancelledError, KilledWorker, Scheduler
    from distributed.utils import key_split_group

    groups = list({key_split_group(key) for key in graph})
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}),
        dask.annotate(priority=batch_size),
    ):
        pending = dict(zip(keys, client.get(_NamedGraph(graph), keys, sync=False), strict=True))
    ready: queue.SimpleQueue = queue.SimpleQueue()
    for future in pending.values():
        future.add_done_callback(ready.put)
    # Where the scheduler runs in this process, a result need not pass through it.
    direct = isinstance(getattr(client.cluster, "scheduler", None), Scheduler) or None
    vigil, asked = Vigil(), time.monotonic()
    try:
        while pending:
            finished = _take(ready, min(RESULTS_AT_ONCE, len(pending)))
            for future, result in zip(finished, client.gather(finished, direct=direct), strict=True):
                for key, value in unpack(future.key, result):
                    deliver(key, value)
                pending.pop(future.key).release()
            if time.monotonic() - asked >= ASKING_SECONDS:
                if vigil.enough(client) and progress.is_due:
                    progress.leave(client.run_on_scheduler(_count_unfinished, groups, len(graph)))
                asked = time.monotonic()
    except KilledWorker as error:
        raise InputError(
            f"{error.allowed_failures + 1} workers died while they ran the task {error.task}. If their logs speak of "
            "memory, give them more, or lower block_entries. If they were preempted, raise dask's setting "
            "distributed.scheduler.allowed-failures."
        ) from error
    except CancelledError as error:
        raise InputError(
            f"The scheduler dropped the work: {error} Run it again; with checkpoint=, only the rest is then done."
        ) from error
    finally:
        # A traceback would otherwise keep the futures alive, and the cluster working for them.
        for future in pending.values():
            future.release()


def _take(ready: queue.SimpleQueue, most: int) -> list[Any]:
    finished: list[Any] = []
    with suppress(queue.Empty):
        finished.append(ready.get(timeout=ASKING_SECONDS))
        deadline = time.monotonic() + FETCHING_SECONDS
        # An error is raised at once.
        while len(finished) < most and finished[-1].status == "finished":
            finished.append(ready.get(timeout=max(0, deadline - time.monotonic())))
    return finished


def _count_unfinished(names: list[str], total: int, dask_scheduler: Any) -> int:
    """The total, until the scheduler has taken in the graph."""
    groups = [dask_scheduler.task_groups[name] for name in names if name in dask_scheduler.task_groups]
    return sum(group.states[state] for group in groups for state in _UNFINISHED) if groups else total
