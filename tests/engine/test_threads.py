import os
import subprocess
import sys

import dask
import pandas as pd
import pytest
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_info

import sigemd_dask as sd
from sigemd_dask import cpus
from sigemd_dask.cli import main
from sigemd_dask.engine import memory, running
from tests.support import REPOSITORY
from tests.support.generated import droplets


@pytest.fixture
def pools(monkeypatch):
    """The size of each pool of threads that is started."""
    sizes, start = [], running.StoppableThreads
    monkeypatch.setattr(running, "StoppableThreads", lambda size: sizes.append(size) or start(size))
    return sizes


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 64),
        ({"SLURM_CPUS_ON_NODE": "8"}, 8),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "4"}, 4),
        ({"SLURM_CPUS_PER_TASK": "128"}, 64),
        ({"SLURM_CPUS_PER_TASK": "", "SLURM_CPUS_ON_NODE": "0"}, 64),
    ],
)
def test_the_default_is_what_slurm_allots(monkeypatch, variables, expected):
    monkeypatch.setattr(cpus, "CPU_COUNT", 64)
    monkeypatch.setattr(os, "environ", variables)
    assert cpus.thread_count() == expected
    with dask.config.set(num_workers=5):
        assert cpus.thread_count() == 5


@pytest.mark.skipif(sys.platform != "linux", reason="affinity is Linux's")
def test_the_default_follows_the_affinity():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from sigemd_dask.cpus import thread_count; print(thread_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY, text=True) == "1\n"


def test_every_stage_takes_the_chosen_threads_and_gives_the_same_table(pools, tmp_path):
    store = sd.ingest(droplets(), tmp_path / "cells.zarr", threads=3)
    planned = sd.plan(store, "side", threads=3)
    table = planned.compute().table
    assert len(pools) >= 3 and set(pools) == {3}
    pools.clear()
    pd.testing.assert_frame_equal(sd.run(store, "side", threads=1).table, table)
    assert main(["run", str(store.store), "--groupby", "side", "--threads", "5"]) == 0
    assert list(dict.fromkeys(pools)) == [1, 5]


def test_linear_algebra_keeps_within_the_threads(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    before = threadpool_info()
    with cpus.using_threads(2):
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
    assert threadpool_info() == before


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_threads_must_be_a_positive_whole_number(threads):
    with pytest.raises(sd.InputError, match="threads must be a whole number of at least 1"):
        sd.run(droplets(), "side", threads=threads)


def test_the_memory_limit_is_dasks_and_is_found_without_importing_distributed():
    code = f"import sys, {memory.__name__} as m; print(m._memory_limit(), 'distributed' in sys.modules)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=REPOSITORY)
    remedy = "distributed/system.py has moved, or needs its package. Import MEMORY_LIMIT in engine/memory.py instead."
    assert found.stdout.split() == [str(MEMORY_LIMIT), "False"], f"{remedy}\n{found.stderr}"
