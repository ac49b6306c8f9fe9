"""Runs on local clusters."""

import gc
import os
import time
from collections import Counter
from dataclasses import replace

from distributed import get_task_stream

import sigemd_dask as sd
from benchmarks.speed.inputs import every
from benchmarks.speed.running import peak_gib
from sigemd_dask.engine.passes import Engine
from sigemd_dask.ingestion.opening import open_dataset

SCHEDULED_TASKS = 3000


def cluster(clock, store, workers, groupby="condition", memory="1GB", **options):
    """On workers of one thread, once they have started and loaded the kernels. The memory is one worker's.

    `serial` is the percentage of the work that more workers would not speed up: the CPU time of the client and the
    scheduler, which share this process, and the time of the tasks that are alone of their kind.
    """
    clock.once, options = True, {"sample": None, **options}
    with sd.cluster("local", workers, memory_limit=memory, threads_per_worker=1) as client:
        started, n_genes = client.run(os.getpid), open_dataset(store).n_genes
        sd.run(store, groupby, genes=every(n_genes // 30, n_genes), block_entries=100_000, **options)
        gc.collect()  # Starting leaves a full collection due, whose 0.17 s would otherwise fall into some runs.
        with get_task_stream() as stream:
            before = time.process_time()
            with clock:
                sd.run(store, groupby, **options)
            here = time.process_time() - before
        spills = client.run(lambda dask_worker: dask_worker.data.cumulative_metrics.get(("disk-write", "count"), 0))
        mishaps = sum(spills.values()) + (client.run(os.getpid) != started)
        gib = max(client.run(peak_gib).values())
    seconds, tasks = Counter(), Counter(task["key"][0] for task in stream.data)
    for task in stream.data:
        seconds[task["key"][0]] += sum(part["stop"] - part["start"] for part in task["startstops"])
    single = sum(seconds[name] for name, count in tasks.items() if count == 1)
    note = f"client and scheduler {here:.2f} s, single tasks {single:.2f} s, others {seconds.total() - single:.1f} s"
    serial = 100 * (here + single) / (here + seconds.total())
    return {"gib": gib, "mishaps": mishaps, "serial": serial, "note": f"{note}; the client took {peak_gib():.2f} GiB"}


def plan(clock, store, block_entries=6_000_000):
    """`sd.plan` on a store with no matrix; then its graph alone, and some blocks as tasks with no work in them."""
    clock.once = True
    with clock:
        # Blocks are cut as for workers with room, whatever this machine has.
        planned = sd.plan(store, "condition", sample=None, block_entries=block_entries)
    dataset, start = planned.job.dataset, time.perf_counter()
    planned.layout.method.graph(replace(planned.job, engine=Engine(dataset, 1, block_entries)))
    tasks, building = len(planned.table.dask), time.perf_counter() - start
    with sd.cluster("local", 2, memory_limit=0, threads_per_worker=1) as client:
        engine = Engine(replace(dataset, read=len, in_memory=True), 1, block_entries)
        blocks = engine.map_genes("nothing", max, engine.share("setup", 0))[:SCHEDULED_TASKS]
        before = client.run_on_scheduler(time.thread_time)
        engine.compute(blocks, lambda *block: None, "Scheduling")
        busy = client.run_on_scheduler(time.thread_time) - before
    return {"graph": building, "note": f"{tasks:,} tasks, at {busy / len(blocks) * 1e3:.1f} ms of the scheduler each"}
