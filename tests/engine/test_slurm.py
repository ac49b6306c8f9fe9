"""The shipped batch script and configuration on a real SLURM of three nodes, which are daemons on this host."""

import json
import secrets
import shutil
import signal
import socket
import sys

import pandas as pd
import pytest

import sigemd_dask as sd
from tests.support import REPOSITORY
from tests.support.gates import closed_gate
from tests.support.generated import droplets, run
from tests.support.manual import blocks_needing, write_store
from tests.support.processes import PATIENCE, own_host, wait_until

pytestmark = pytest.mark.service

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU,CR_LLN
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
{nodes}
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""
NODE = "NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=64 RealMemory=64000"
PORTS = {"node1": 17001, "node2": 17002, "node3": 17003}
ON_TWO_NODES = """
import json, os
from distributed import get_task_stream
import sigemd_dask as sd

with sd.cluster("slurm", workers=2) as client:
    client.wait_for_workers(2)
    nodes = client.run(os.getenv, "SLURMD_NODENAME")
    with get_task_stream() as stream:
        sd.run("cells.zarr", "side", block_entries=4000, scratch="shared", out="two nodes.parquet")
print(json.dumps(sorted({nodes[task["worker"]] for task in stream.data if task["key"][0].startswith("test-")})))
"""
ARGUMENTS = ("cells.zarr", "--groupby", "side")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    sd.ingest(droplets((150, 150), changed=40), folder / "cells.zarr")
    (folder / ".config/dask").mkdir(parents=True)
    shutil.copy(REPOSITORY / "deploy/slurm/jobqueue.yaml", folder / ".config/dask")
    here = socket.gethostname().partition(".")[0]
    nodes = "\n".join(NODE.format(name=name, host=here, port=port) for name, port in PORTS.items())
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=here, nodes=nodes))
    (folder / "munge.key").write_bytes(secrets.token_bytes(64))
    (folder / "munge.key").chmod(0o600)
    with own_host(folder) as host:
        host.environment |= {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "DASK_JOBQUEUE__SLURM__INTERFACE": "lo",
            "DASK_JOBQUEUE__SLURM__CORES": "1",
            "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s",
        }
        # SLURM resolves no address on a host whose only one is 127.0.0.1.
        host.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        host.start(
            "munged", "munged", "-F", "--force", *(f"--{key}={folder}/munge.{end}" for key, end in files.items())
        )
        wait_until((folder / "munge.socket").exists, explain=lambda: host.log("munged"))
        host.start("slurmctld", "slurmctld", "-D")
        for name in PORTS:
            host.start("slurmd", "slurmd", "-D", "-N", name)
        wait_until(
            lambda: host.run("sinfo", "-hN", "-p", "main", "-o", "%T", check=False).stdout.split() == ["idle"] * 3,
            explain=lambda: host.log("slurmctld") + host.log("slurmd"),
        )
        yield host


def jobs(host, *filters):
    return host.run("squeue", "--noheader", "--format=%i", *filters).stdout.split()


def worker_logs(host):
    return {path.stem.rpartition("-")[2]: path.read_text() for path in host.folder.glob("sigemd-logs/*.err")}


def assert_nothing_is_left(host):
    wait_until(lambda: not jobs(host), explain=lambda: host.run("squeue").stdout)
    wait_until(lambda: not [each for each in host.processes() if "python" in each.name()], explain=host.processes)
    assert not list(host.folder.glob(".dask-jobqueue*")), "TLS keys were left behind"


def test_the_batch_script_gives_the_local_table_though_its_worker_is_cancelled(slurm):
    expected, earlier_logs = run(slurm.folder / "cells.zarr").table, len(worker_logs(slurm))
    submit = ("sbatch", "--parsable", REPOSITORY / "deploy/slurm/run.sbatch", *ARGUMENTS)

    def log():
        return slurm.log(f"sigemd-{job}") + str(worker_logs(slurm))

    with closed_gate(slurm) as gate:
        job = slurm.run(*submit, "--workers", 1, "--out", "a result.parquet").stdout.strip()
        wait_until(gate.is_reached, explain=log)
        (cancelled,) = jobs(slurm, "--name=sigemd-worker")
        slurm.run("scancel", cancelled)
        wait_until(lambda: cancelled not in jobs(slurm), explain=log)
        assert not (slurm.folder / "a result.parquet").exists()
    wait_until(lambda: job not in jobs(slurm), explain=log)

    assert "JobState=COMPLETED" in slurm.run("scontrol", "show", "job", job).stdout, log()
    pd.testing.assert_frame_equal(pd.read_parquet(slurm.folder / "a result.parquet"), expected, check_exact=True)
    assert len(worker_logs(slurm)) == earlier_logs + 2, "Another job should have taken the cancelled one's place."
    assert "Dashboard: http://127.0.0.1:" in log()
    assert "tls://127.0.0.1" in log()
    assert "tcp://" not in log()
    assert_nothing_is_left(slurm)


def test_workers_on_two_nodes_share_the_work_and_give_the_local_table(slurm):
    expected = run(slurm.folder / "cells.zarr").table
    assert len(json.loads(slurm.run(sys.executable, "-c", ON_TWO_NODES).stdout)) == 2
    pd.testing.assert_frame_equal(pd.read_parquet(slurm.folder / "two nodes.parquet"), expected, check_exact=True)
    assert_nothing_is_left(slurm)


def test_a_job_computes_on_the_cpus_that_it_was_allotted(slurm):
    script = "from sigemd_dask.cpus import thread_count; print(thread_count())"
    assert slurm.run("srun", "--cpus-per-task=1", sys.executable, "-c", script).stdout == "1\n"


def test_the_manuals_examples_run(slurm):
    folder = slurm.folder / "manual"
    folder.mkdir()
    write_store(folder)
    for block in blocks_needing("slurm"):
        slurm.run("env", "--chdir", folder, *block.command(sys.executable))
        wait_until(lambda: not jobs(slurm), explain=lambda: [path.read_text() for path in folder.glob("*.log")])
        assert all((folder / name).exists() for name in block.outputs), block
    assert_nothing_is_left(slurm)


def test_a_mistyped_column_is_refused_without_waiting_in_the_queue(slurm):
    command = ("sigemd", "run", "cells.zarr", "--groupby", "sied", "--cluster", "slurm")
    assert slurm.start("typo", *command, DASK_JOBQUEUE__SLURM__QUEUE="closed").wait(PATIENCE) == 2
    assert "'sied'" in slurm.log("typo")
    assert_nothing_is_left(slurm)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_wait_in_the_queue_leaves_no_job(slurm, ending):
    command = ("sigemd", "run", *ARGUMENTS, "--cluster", "slurm", "--workers", 3)
    client = slurm.start(ending.name, *command, DASK_JOBQUEUE__SLURM__QUEUE="closed")
    wait_until(lambda: len(jobs(slurm)) == 3, explain=lambda: slurm.log(ending.name))
    client.send_signal(ending)
    assert client.wait(PATIENCE) == 128 + ending
    assert_nothing_is_left(slurm)


@pytest.mark.parametrize(("queue", "message"), [("closed", "0 of 1 worker(s) had"), ("absent", "invalid partition")])
def test_a_queue_that_gives_no_worker_is_reported(slurm, queue, message):
    command = ("sigemd", "run", *ARGUMENTS, "--cluster", "slurm", "--queue-timeout", "3s")
    assert slurm.start(queue, *command, DASK_JOBQUEUE__SLURM__QUEUE=queue).wait(PATIENCE) == 2
    assert message in slurm.log(queue)
    assert "Traceback" not in slurm.log(queue)
    assert_nothing_is_left(slurm)
