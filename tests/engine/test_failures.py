"""Workers and clients that are killed, added, retired or interrupted leave the table as it was, and nothing behind."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import anndata as ad
import dask
import pandas as pd
import pytest
from distributed import WorkerPlugin

import sigemd_dask as sd
from sigemd_dask.ingestion import transposition
from tests.support.gates import closed_gate, kept_results
from tests.support.generated import droplets, run
from tests.support.processes import PATIENCE, own_host, wait_until

pytestmark = pytest.mark.service

RUN = ("sigemd", "run", "cells.zarr", "--groupby=side", "--block-entries=20000", "--checkpoint=kept")

UNGUARDED_SCRIPT = """
import sigemd_dask as sd

print("begun")
with sd.cluster() as client:
    print(client.submit(abs, -7).result())
"""


@pytest.fixture(scope="module")
def cells():
    return droplets((150, 150), changed=40)


@pytest.fixture
def host(cells, tmp_path):
    sd.ingest(cells, tmp_path / "cells.zarr")
    with own_host(tmp_path) as made:
        yield made


class Gate(WorkerPlugin):
    """Holds every task while a stage that the file `stages` lists is under way, so that the work cannot end first."""

    def __init__(self, folder):
        self.folder, self.stages = folder, folder / "stages"
        self.close_at([])

    def close_at(self, stages):
        (draft := self.stages.with_suffix(".draft")).write_text("\n".join(stages))
        draft.replace(self.stages)

    def is_under_way(self, stage):
        """A stage is the pattern of the files that it writes."""
        return len(list(self.folder.glob(stage))) >= 3

    def setup(self, worker):
        def held(function, *arguments):
            while any(map(self.is_under_way, self.stages.read_text().split())):
                time.sleep(0.05)
            return function(*arguments)

        executor = worker.executors["default"]
        executor.submit = partial(executor.submit, held)


@contextmanager
def disturbed(client, gate, stages):
    """In the middle of each stage: kill a worker, add one and retire one."""
    finished = threading.Event()

    def running():
        workers = client.scheduler_info(n_workers=-1)["workers"]
        return {address for address, worker in workers.items() if worker["status"] == "running"}

    def disturb():
        for number, stage in enumerate(stages):
            gate.close_at(stages[number:])
            wait_until(partial(gate.is_under_way, stage))
            wait_until(lambda: len(running()) >= 2)
            before = client.run(os.getpid)
            victim, retiree, *_ = before
            os.kill(before[victim], signal.SIGKILL)
            client.cluster.scale(len(client.cluster.worker_spec) + 1)
            # A worker that has only just registered cannot take over the retiree's results.
            wait_until(lambda: len(running() - before.keys()) >= 2)  # noqa: B023
            assert client.retire_workers([retiree])
            assert not finished.is_set()

    gate.close_at(stages)
    with ThreadPoolExecutor(1) as pool:
        disturbing = pool.submit(disturb)
        disturbing.add_done_callback(lambda _: gate.close_at([]))
        yield
        finished.set()
        disturbing.result()


def test_workers_that_come_and_go_change_neither_store_nor_table(cells, tmp_path, monkeypatch):
    cells.write_h5ad(tmp_path / "cells.h5ad")
    expected = run(cells).table
    monkeypatch.setattr(transposition, "task_entries", lambda total: 2**11)
    gate = Gate(tmp_path)

    # Some seconds after a worker's death, dask gives up its name if nobody bears it, as after a second kill.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, sd.cluster("local", workers=2, threads_per_worker=1) as client:
        client.register_plugin(gate)
        with disturbed(client, gate, ["sigemd-scratch-*/cells-*", "cells.zarr.partial*/X/data/c/*"]):
            store = sd.ingest(tmp_path / "cells.h5ad", tmp_path / "cells.zarr")
        with disturbed(client, gate, ["kept/*/test-*"]):
            found = run(store, block_entries=2000, checkpoint=tmp_path / "kept").table
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert (ad.read_zarr(store.store).X != cells.X).nnz == 0


def test_a_killed_client_is_resumed_and_does_only_the_rest(host, cells):
    expected = run(cells).table
    command = (*RUN, "--out=result.parquet")
    with closed_gate(host, results=3) as gate:
        client = host.start("client", *command, "--cluster=local", "--workers=2")
        wait_until(gate.is_reached, explain=lambda: host.log("client"))
        client.kill()
        wait_until(lambda: not host.processes(), explain=host.processes)
    assert not (host.folder / "result.parquet").exists()
    before = kept_results(host.folder / "kept")

    host.run(*command)
    assert len(before) >= 3 and before.items() < kept_results(host.folder / "kept").items()
    pd.testing.assert_frame_equal(pd.read_parquet(host.folder / "result.parquet"), expected, check_exact=True)


@pytest.mark.parametrize("where", [(), ("--cluster=local", "--workers=2")])
def test_ctrl_c_stops_an_endless_run_and_leaves_nothing(host, cells, where):
    run(cells, permutations=10)  # This compiles, so that Ctrl-C meets the kernels and not the compiler.
    endless = "--permutations=10000000"  # the most allowed
    client = host.start("client", *RUN, endless, "--out=result.csv", *where)
    wait_until(lambda: list(host.folder.glob("kept/*/prepare-*")), explain=lambda: host.log("client"))
    begun = host.cpu_seconds()
    wait_until(lambda: host.cpu_seconds() > begun + 2, explain=lambda: host.log("client"))
    os.killpg(client.pid, signal.SIGINT)  # A terminal signals the workers too.
    assert client.wait(PATIENCE) == 130
    wait_until(lambda: not host.processes(), explain=host.processes)
    assert "Traceback" not in host.log("client")
    assert not [*host.folder.glob("result*"), *host.folder.glob("sigemd-scratch*")]


def test_a_script_needs_no_main_guard(host):
    (host.folder / "script.py").write_text(UNGUARDED_SCRIPT)
    assert host.run(sys.executable, "script.py").stdout.split() == ["begun", "7"]
