"""What running on a cluster costs. Linux only.

python -m benchmarks.cluster workers atlas.zarr   threads, one worker and two, with 1 GB each
python -m benchmarks.cluster graph                the graph and the scheduler, for 100 million cells
python -m benchmarks.cluster memory               the constants of engine/memory.py
python -m benchmarks.cluster table atlas.zarr     the peak memory of the 500 guides' table
"""

import argparse
import json
import math
import multiprocessing
import os
import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr

import sigemd_dask as sd
from sigemd_dask.engine.passes import Engine
from sigemd_dask.engine.transposition import task_entries
from tests.generated import droplets

MIB = 2**20
ONE_THREAD = {"threads_per_worker": 1}


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def seconds_of(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def warm_up(store):
    """Load the kernels in every process, with a few genes in many blocks."""
    genes = np.arange(zarr.open_group(store, mode="r")["X"].attrs["shape"][1]) % 500 == 0
    sd.run(store, "condition", genes=genes, block_entries=100_000)


def workers(store):
    warm_up(store)
    threaded, expected = seconds_of(sd.run, store, "condition")
    print(f"{os.cpu_count()} threads: {threaded:.2f} s")
    seconds = {}
    for count in (1, 2):
        with sd.cluster("local", count, memory_limit="1GB", **ONE_THREAD) as client:
            started = client.run(os.getpid)
            warm_up(store)
            seconds[count], found = seconds_of(sd.run, store, "condition")
            spills = client.run(lambda dask_worker: dask_worker.data.cumulative_metrics.get(("disk-write", "count"), 0))
            peak = max(client.run(peak_bytes).values())
            print(
                f"{count} worker(s): {seconds[count]:.2f} s, peak {peak / MIB:.0f} MiB, "
                f"{sum(spills.values())} spills, restarted: {client.run(os.getpid) != started}, "
                f"same table: {found.table.equals(expected.table)}"
            )
    print(f"Two are {seconds[1] / seconds[2]:.2f} times as fast as one (target: at least 1.8)")
    print(f"Two take {seconds[2] / threaded:.2f} times the threaded time (target: at most 1.3)")


def write_metadata(store, cells, genes, entries_per_cell=1500):
    """A store whose survey and labels are those of so many cells, and which has no matrix."""
    rng = np.random.default_rng(0)
    small = ad.AnnData(sp.csr_matrix(np.ones((2, genes), np.float32)), {"condition": pd.Categorical(["a", "b"])})
    root = zarr.open_group(sd.ingest(small, store).store, mode="r+")
    rates = rng.lognormal(0, 2, genes)
    for _ in range(20):
        rates *= entries_per_cell / -np.expm1(-rates).sum()
    entries = np.ceil(-np.expm1(-rates) * cells).astype(np.int64)

    def put(path, values, repeats=1):
        old = root[path]
        layout = {"shape": len(values) * repeats, "chunks": (len(values),), "attributes": dict(old.attrs)}
        new = root.create_array(path, dtype=old.dtype, overwrite=True, **layout)
        for repeat in range(repeats):
            new[repeat * len(values) : (repeat + 1) * len(values)] = values

    some = cells // 25
    total = np.ceil(rng.lognormal(8, 0.5, some))
    by_cell = {"total": total, "detected": np.ceil(total / 2), "largest": np.ceil(total / 50), "unit": np.ones(some)}
    for name, values in by_cell.items():
        put(f"uns/sigemd/{name}", values, 25)
    put("obs/condition/codes", rng.integers(2, size=some), 25)
    put("uns/sigemd/entries", entries)
    put("X/indptr", np.append(0, np.cumsum(entries)))
    metadata = json.loads((store / "zarr.json").read_text())
    shard = task_entries(int(entries.sum()))
    metadata["attributes"]["sigemd"] |= {
        "shard_entries": shard,
        "checksums": [[0, 0]] * math.ceil(entries.sum() / shard),
    }
    (store / "zarr.json").write_text(json.dumps(metadata))


def graph(cells=100_000_000, genes=30_000):
    with tempfile.TemporaryDirectory() as folder:
        write_metadata(Path(folder, "store"), cells, genes)
        # Blocks are cut as for workers with room, whatever this machine has.
        planning, plan = seconds_of(sd.plan, Path(folder, "store"), "condition", block_entries=6_000_000)
        print(plan.dry_run())
    dataset = plan.job.dataset
    building, tasks = seconds_of(
        lambda: plan.layout.method.graph(replace(plan.job, engine=Engine(dataset, 1, 6_000_000))) and plan.table.dask
    )
    print(f"sd.plan, with reading the cells' metadata and labels: {planning:.1f} s")
    print(f"The graph alone, of {len(tasks):,} tasks: {building:.1f} s (target: at most 10)")

    # The same blocks with no work in them. The scheduler and the client share one thread.
    with sd.cluster("local", 2, memory_limit=0, **ONE_THREAD) as client:
        engine = Engine(replace(dataset, read=len, in_memory=True), 1, 6_000_000)
        blocks = engine.map_genes("nothing", max, engine.share("setup", 0))
        before = client.run_on_scheduler(time.thread_time)
        seconds, _ = seconds_of(engine.compute, blocks, lambda *block: None, "Scheduling")
        busy = client.run_on_scheduler(time.thread_time) - before
    print(f"{len(blocks):,} empty tasks: {seconds:.1f} s, and {busy / len(blocks) * 1e3:.2f} ms of the scheduler each")


def worker_peak(store, **options):
    with sd.cluster("local", 1, **ONE_THREAD) as client:
        sd.run(store, "side", **options)
        return max(client.run(peak_bytes).values())


def memory(cells=4_000_000, per_cell=8, genes=6_000):
    rng = np.random.default_rng(0)
    columns = rng.integers(genes // per_cell, size=(cells, per_cell)) + np.arange(0, genes, genes // per_cell)
    counts = rng.geometric(0.4, columns.size).astype(np.float32)
    matrix = sp.csr_matrix((counts, columns.ravel(), np.arange(cells + 1) * per_cell), (cells, genes))
    tall = ad.AnnData(matrix, {"side": pd.Categorical(rng.integers(2, size=cells))})
    with tempfile.TemporaryDirectory() as folder:
        base = worker_peak(sd.ingest(droplets(), Path(folder, "small")))
        store = sd.ingest(tall, Path(folder, "tall"))
        small, large = (worker_peak(store, block_entries=entries) for entries in (200_000, 2 * matrix.nnz))
    print(f"A process: {base / MIB:.0f} MiB. A cell: {(small - base) / cells:.0f} bytes.")
    print(f"An entry of a block, with the cells' share counted in: at most {(large - base) / matrix.nnz:.1f} bytes.")


def table_peak(store, out):
    # One permutation gives a table of the usual size and columns, in a fraction of the time.
    result = sd.run(store, "guide", reference="non-targeting", permutations=1, out=out)
    return sum(map(len, result.frames())), peak_bytes()


def table(store):
    with tempfile.TemporaryDirectory() as folder:
        for out in (None, Path(folder, "guides.parquet")):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows, peak = process.submit(table_peak, store, out).result()
            print(f"{rows:,} rows, {'with' if out else 'without'} out=: {peak / MIB:.0f} MiB (target: at most 2,048)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["workers", "graph", "memory", "table"])
    parser.add_argument("store", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    globals()[arguments.what](*arguments.store)
