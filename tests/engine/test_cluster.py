"""On a distributed Client, the table is the one that threads give."""

import re
import shutil
import sys
import time
from contextlib import suppress
from operator import add
from types import SimpleNamespace

import anndata as ad
import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import sigemd_dask as sd
from sigemd_dask.cli import main
from sigemd_dask.engine import memory, passes, running, workers
from sigemd_dask.ingestion import opening
from sigemd_dask.methods.sigemd.default import SigEMD
from tests.support.generated import droplets, run
from tests.support.processes import PATIENCE, wait_until


@pytest.fixture(scope="module")
def cells():
    return droplets((70, 60, 50), changed=40)


@pytest.fixture(scope="module")
def store(cells, tmp_path_factory):
    return sd.ingest(cells, tmp_path_factory.mktemp("cluster") / "cells.zarr").store


@pytest.fixture(scope="module")
def table(store):
    with dask.config.set(scheduler="threads"):
        return run(store).table


@pytest.fixture(scope="module")
def client(table):
    with sd.cluster("local", workers=2, threads_per_worker=1) as started:
        yield started


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def traffic(client):
    """The bytes of the tasks that the scheduler holds."""

    def size(dask_scheduler):
        import cloudpickle

        return sum(len(cloudpickle.dumps(task.run_spec)) for task in dask_scheduler.tasks.values())

    return client.run_on_scheduler(size)


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_the_workers_simulate(client, tmp_path, suffix):
    def executed():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before, out = executed(), tmp_path / f"cells{suffix}"
    assert main(["simulate", str(out), "--cells", "20", "--genes", "50", "--cluster", client.scheduler.address]) == 0
    assert executed() > before
    written = ad.read_h5ad(out) if suffix == ".h5ad" else ad.read_zarr(out)
    np.testing.assert_array_equal(written.X.toarray(), sd.simulate(cells=20, genes=50).X.toarray())


def test_a_store_is_ingested_and_tested_by_the_workers(client, cells, table, tmp_path):
    before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    with sd.plan(sd.ingest(cells, tmp_path / "cells.zarr"), "side", block_entries=20_000) as plan:
        assert_same(plan.compute().table, table)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > before + 10
        assert_same(plan.compute().table, table)
        assert_same(plan.table.compute(), table)
        assert len(plan.emd.compute()) == len(table)


@pytest.mark.parametrize("small", [2**24, 0])
def test_a_matrix_in_memory_bypasses_the_scheduler(client, cells, table, monkeypatch, small):
    monkeypatch.setattr(opening, "SMALL_ENTRIES", small)
    with sd.plan(cells, "side") as plan:
        assert plan.job.dataset.in_memory == bool(small)
        held = []
        plan.job.engine.compute(plan.graph.blocks, lambda *block: held.append(traffic(client)), "")
        assert 0 < max(held) < cells.X.nnz
        assert_same(plan.compute().table, table)


def test_the_command_joins_a_scheduler_by_its_address(client, store, table, tmp_path, capsys):
    out = tmp_path / "result.parquet"
    assert main(["run", store, "--groupby", "side", "--out", str(out), "--cluster", client.scheduler.address]) == 0
    assert_same(pd.read_parquet(out), table)
    assert client.dashboard_link in capsys.readouterr().err
    assert len(client.nthreads()) == 2


def test_a_matrix_in_memory_reaches_workers_that_share_no_folder(client, cells, table):
    with sd.cluster(client.scheduler.address):
        assert_same(run(cells).table, table)


def test_a_local_cluster_listens_on_loopback_only(client):
    listening = []
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):  # A process that compiles for an earlier run may end at any moment.
            listening += [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"]
    assert len(listening) >= 4
    assert set(listening) == {"127.0.0.1"}


def test_only_the_client_that_dask_would_use_is_active(client):
    assert workers.active_client() is client
    with dask.config.set(scheduler="threads"):
        assert workers.active_client() is None


def test_another_release_is_refused_at_the_start_and_in_a_late_worker(client, store, monkeypatch):
    worker = next(iter(client.nthreads()))

    def claim(version):
        workers.__version__ = version
        workers.release.cache_clear()

    client.run(claim, "0.0.0", workers=[worker])
    try:
        with pytest.raises(sd.InputError, match=rf"{worker} has sigemd-dask 0\.0\.0"):
            run(store)
        client.run(claim, "0.0.0")
        monkeypatch.setattr(passes, "check_workers", lambda *checks: None)
        with pytest.raises(sd.InputError, match=r"A worker has sigemd-dask 0\.0\.0"):
            run(store)
    finally:
        client.run(claim, sd.__version__)


def test_what_workers_cannot_reach_is_refused(client, store, tmp_path):
    with pytest.raises(sd.InputError, match=r"cannot write to .*absent"):
        workers.check_workers([tmp_path / "absent"])
    with sd.plan(shutil.copytree(store, tmp_path / "copy.zarr"), "side") as plan:
        shutil.rmtree(tmp_path / "copy.zarr")
        with pytest.raises(sd.InputError, match=r"cannot read the data .*copy\.zarr"):
            plan.compute()


def test_a_failed_task_raises_its_own_error_and_the_rest_is_cancelled(client):
    def refuse():
        raise sd.InputError("bad block")

    with pytest.raises(sd.InputError, match="bad block"):
        running.compute(dask.delayed(add)(dask.delayed(refuse)(), 1), "")
    wait_until(lambda: not any(client.processing().values()), explain=client.processing)


@pytest.mark.parametrize("scheduler", ["threads", "distributed"])
@pytest.mark.parametrize("terminal", [True, False])
def test_progress_suits_its_reader_and_spares_short_work(client, scheduler, terminal, monkeypatch, capsys, tmp_path):
    seen, write = tmp_path / "seen", sys.stderr.write

    def write_and_tell(text):
        if "Napping" in text:
            seen.touch()
        return write(text)

    monkeypatch.setattr(sys.stderr, "write", write_and_tell)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    # The work outlasts the quiet time, and then does not end before its progress is shown.
    naps = dask.delayed(lambda _: wait_until(seen.exists))(dask.delayed(time.sleep)(0.2))
    with dask.config.set(scheduler=scheduler, num_workers=2):
        monkeypatch.setattr(running, "QUIET_SECONDS", running.LOG_INTERVAL_SECONDS)
        running.compute(dask.delayed(int)(), "Napping")
        assert not capsys.readouterr().err
        for name in ("QUIET_SECONDS", "LOG_INTERVAL_SECONDS", "ASKING_SECONDS"):
            monkeypatch.setattr(running, name, 0.05)
        running.compute(naps, "Napping")
    shown = capsys.readouterr().err
    assert shown.count("Napping") > shown.count("100%") > 0
    assert ("\r" in shown) == terminal


def test_a_wait_for_workers_is_shown_and_ends_at_the_time_out(monkeypatch, capsys):
    pauses = []  # Each counts as a second.
    monkeypatch.setattr(workers, "time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: len(pauses)))
    with pytest.raises(sd.InputError, match="0 of 1 worker"), sd.cluster(n_workers=0, timeout="30s"):
        pass
    assert re.findall(r"Waiting for workers: (\d+) s", capsys.readouterr().err) == ["5", "10", "20"]
    assert len(pauses) == 30


def test_an_adaptive_cluster_with_no_worker_gets_one(store, table):
    with LocalCluster(n_workers=0, threads_per_worker=1, dashboard_address="127.0.0.1:0") as empty, Client(empty):
        empty.adapt(minimum=0, maximum=1, interval="100ms", wait_count=10 * PATIENCE)
        with dask.config.set({workers.TIMEOUT_SETTING: PATIENCE}):
            assert_same(run(store).table, table)


@pytest.mark.parametrize("small", [False, True])
def test_a_plan_waits_for_no_worker_and_is_cut_again_only_for_small_ones(store, table, monkeypatch, small):
    monkeypatch.setattr(passes, "SMALLEST_BLOCK", 1000)
    monkeypatch.setattr(passes, "FEWEST_BLOCKS", 1)
    monkeypatch.setattr(memory, "BYTES_PER_ENTRY", 20_000 if small else 20)
    built, graph = [], SigEMD.graph
    monkeypatch.setattr(SigEMD, "graph", lambda self, job: built.append(len(job.engine.blocks)) or graph(self, job))
    options = {"threads_per_worker": 1, "memory_limit": "2GB"}
    with sd.cluster(n_workers=0, wait=False, timeout=PATIENCE, **options) as client, sd.plan(store, "side") as plan:
        assert built == [1]
        client.cluster.scale(1)
        assert_same(plan.compute().table, table)
    assert len(built) == 1 + small
    assert (built[-1] > 1) == small


def test_blocks_shrink_to_fit_and_a_job_that_cannot_is_refused(store, table, monkeypatch):
    monkeypatch.setattr(passes, "SMALLEST_BLOCK", 1000)
    monkeypatch.setattr(passes, "FEWEST_BLOCKS", 1)
    fitting = memory.Footprint(180, 50_000).of(4)

    def give(limit):
        monkeypatch.setattr(passes, "workers_in_use", lambda need: [memory.Worker(4, int(limit))])

    assert len(sd.plan(store, "side").graph.blocks) == 1
    give(fitting / memory.SPILLING_SHARE)
    with sd.plan(store, "side") as plan:
        assert 25_000 < plan.job.engine.footprint.block_entries <= 50_000
        assert_same(plan.compute().table, table)
    give(fitting / 2)
    with pytest.raises(sd.InputError, match=r"4 thread\(s\) needs a memory limit of [\d.]+ MiB"):
        run(store)


def test_a_dry_run_describes_the_job_and_starts_nothing(cells, store, tmp_path, capsys):
    out = tmp_path / "result.csv"
    assert main(["run", store, "--groupby", "side", "--out", str(out), "--cluster", "slurm", "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("block(s)", f"{cells.X.nnz:,}", "Projected memory", "1,800 rows"))
    assert not out.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "slrum"}, "no cluster 'slrum'"),
        ({"workers": 0}, "at least 1"),
        ({"workers": np.float64(2)}, "whole number"),
        ({"timeout": "soon"}, "no duration"),
        ({"kind": "slurm"}, "needs the extra 'slurm'"),
        ({"kind": "kubernetes"}, "needs the extra 'kubernetes'"),
    ],
)
def test_a_cluster_that_cannot_be_had_is_refused(arguments, message, monkeypatch):
    for module in ("dask_jobqueue", "dask_kubernetes.operator"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(sd.InputError, match=message), sd.cluster(**arguments):
        pass
