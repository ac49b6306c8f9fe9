"""Start or join a dask cluster."""

import asyncio
import copy
import logging
import secrets
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import dask
import yaml
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster, Nanny, Security, Status
from distributed.utils import silence_logging_cmgr

from sigemd_dask.cpus import thread_count
from sigemd_dask.engine.workers import TIMEOUT_SETTING, wait_for_workers
from sigemd_dask.errors import InputError, examples, require_flag, require_integer
from sigemd_dask.extras import require

LOOPBACK = "127.0.0.1"
# These replace dask's defaults, but not a value that the user has set.
BETTER_DEFAULTS = {
    # Dask gives up on a task after three workers died holding it, which preemption reaches with no fault of the task.
    "distributed.scheduler.allowed-failures": 10,
    # Every process checks its event loop 50 times a second, which takes 2% of a core.
    "distributed.admin.tick.interval": "500ms",
    # Sampling its tasks' stacks 100 times a second takes a worker's time, and the GIL from its tasks.
    "distributed.worker.profile.interval": "100ms",
    # These figures are only for the dashboard, and take a millisecond in each scheduler, nanny and worker.
    "distributed.admin.system-monitor.interval": "2s",
}
REFILL_SECONDS = 5.0


@contextmanager
def cluster(
    kind: str = "local",
    workers: int | None = None,
    *,
    timeout: float | str | None = None,
    wait: bool = True,
    **options: Any,
) -> Iterator[Client]:
    """Run what the `with` block computes on a dask cluster, and end on leaving it whatever was started.

    Args:
        kind: "local", "slurm", "kubernetes", or the address of a running scheduler.
        workers: how many to start. Work begins with the first. For an address, how many to wait for.
        timeout: how long to wait while there is no worker, in seconds or as in "30 minutes". By default, for ever.
        wait: wait for workers on entering the block. Otherwise the first computation does.
        **options: go to LocalCluster, SLURMCluster, KubeCluster or Client, and override dask's configuration.

    Yields:
        The distributed Client.
    """
    require_flag("wait", wait)
    if workers is not None:
        require_integer("workers", workers, 1)
    if not isinstance(kind, str) or (kind not in _STARTERS and ":" not in kind):
        raise InputError(
            f"There is no cluster {kind!r}. Give one of {examples(_STARTERS)}, or an address such as tls://host:8786."
        )
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_settings(timeout)))
        if kind in _STARTERS:
            client = stack.enter_context(Client(stack.enter_context(_STARTERS[kind](workers, options))))
        else:
            client = stack.enter_context(_join(kind, options))
        if client.dashboard_link and (kind not in ("local", "slurm") or find_spec("bokeh")):
            print(f"Dashboard: {client.dashboard_link}", file=sys.stderr, flush=True)
        else:
            print("For a dashboard: pip install bokeh", file=sys.stderr, flush=True)
        wanted = 1 if kind in _STARTERS else workers or 1
        if wait or wanted > 1:
            wait_for_workers(client, wanted)
        yield client


def _settings(timeout: float | str | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if timeout is not None:
        try:
            settings[TIMEOUT_SETTING] = parse_timedelta(timeout)
        except (ValueError, KeyError, IndexError, TypeError, AttributeError):
            raise InputError(f"The time-out {timeout!r} is no duration. Give seconds, or as in '30 minutes'.") from None
    defaults = dask.config.merge(*dask.config.defaults)
    for name, value in BETTER_DEFAULTS.items():
        if dask.config.get(name) == dask.config.get(name, config=defaults):
            settings[name] = value
    return settings


def _join(address: str, options: dict[str, Any]) -> Client:
    try:
        return Client(address, **options)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the scheduler at {address}: {error}. Check the address and, for tls://, dask's settings "
            "distributed.comm.tls."
        ) from error


class _LocalNanny(Nanny):
    """Starts its worker without running the user's script again, and after Ctrl-C does not wait for its tasks."""

    is_interrupted = False
    _starting: ClassVar[list[ModuleSpec | None]] = []

    async def instantiate(self) -> Any:
        # multiprocessing imports the main module in each child, unless that module is named __main__.
        main = sys.modules["__main__"]
        self._starting.append(main.__spec__)
        main.__spec__ = ModuleSpec("__main__", None)
        try:
            return await super().instantiate()
        finally:
            main.__spec__ = self._starting.pop()

    async def kill(self, *arguments: Any, **options: Any) -> None:
        if self.is_interrupted and self.process is not None and self.process.is_alive():
            await self.process.process.kill()
        await super().kill(*arguments, **options)


@contextmanager
def _local(workers: int | None, options: dict[str, Any]) -> Iterator[Any]:
    if options.get("security") is True:
        options = options | {"security": _temporary_keys()}
    # The kernels release the GIL, and the threads of one process share the per-cell arrays.
    threads = thread_count()
    workers = workers or min(threads, max(2, threads // 8))
    defaults = {
        "n_workers": workers,
        "threads_per_worker": max(1, threads // workers),
        "dashboard_address": f"{LOOPBACK}:0",
        "host": LOOPBACK,
        "protocol": "tls://" if options.get("security") else "tcp://",
        **({"worker_class": _LocalNanny} if options.get("processes", True) else {}),
    }
    with LocalCluster(**defaults | options) as started:
        try:
            yield started
        except KeyboardInterrupt:
            for nanny in started.workers.values():
                nanny.is_interrupted = True
            # Ctrl-C reached the workers too, so they race the cluster to close and report each other's absence.
            with silence_logging_cmgr(logging.CRITICAL):
                started.close()
            raise


@contextmanager
def _slurm(workers: int | None, options: dict[str, Any]) -> Iterator[Any]:
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    jobqueue = require("dask_jobqueue", "A SLURM cluster", "slurm")
    if signal.getsignal(signal.SIGINT) is not on_ctrl_c:
        signal.signal(signal.SIGINT, on_ctrl_c)  # Importing it makes Ctrl-C exit with the status of success.

    def setting(name: str) -> Any:
        return options.get(name) or dask.config.get(f"jobqueue.slurm.{name}", None)

    if missing := [name for name in ("cores", "memory") if not setting(name)]:
        raise InputError(
            f"A SLURM worker's {' and '.join(missing)} must be set, under jobqueue.slurm in dask's configuration or as "
            "options of sd.cluster. deploy/slurm/jobqueue.yaml is a file to start from."
        )
    if "security" not in options:
        # Every user of the machine room can reach the scheduler, and it runs whatever it is sent.
        options = {"security": Security() if Security().tls_ca_file else _temporary_keys(), **options}
    chosen: dict[str, Any] = {
        "processes": setting("processes") or 1,
        "python": setting("python") or shlex.quote(sys.executable),
        "shared_temp_directory": setting("shared_temp_directory") or "~",
        "scheduler_options": {"dashboard_address": f"{LOOPBACK}:0", **(setting("scheduler_options") or {})},
        "worker_extra_args": ["--dashboard-address", f"{LOOPBACK}:0", *(setting("worker_extra_args") or [])],
    }

    class Job(jobqueue.SLURMCluster.job_cls):  # type: ignore[name-defined]
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # A closing cluster asserts this of any job that a traceback still holds.

    try:
        started = jobqueue.SLURMCluster(job_cls=Job, **options | chosen)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot set up the SLURM cluster. Check jobqueue.slurm. {error}") from error
    with ExitStack() as stack:
        # dask-jobqueue would leave the workers' keys on disk until the cluster is collected.
        for name in ("_job_ca_file", "_job_cert", "_job_key"):
            stack.enter_context(getattr(started, name, nullcontext()))
        stack.enter_context(started)

        async def submit() -> None:
            # `scale` would only log a refusal.
            for _ in range(0, workers or 1, chosen["processes"]):
                started.worker_spec.update(started.new_worker_spec())
            # If Ctrl-C cancelled this, the jobs submitted so far would be forgotten.
            await asyncio.shield(started)

        def refill() -> None:
            # dask-jobqueue notices that a job has ended, but submits another only when it is next scaled.
            started.loop.add_callback(lambda: started.scale(jobs=len(started.worker_spec)))

        try:
            started.sync(submit)
        except (RuntimeError, OSError) as error:
            raise InputError(f"SLURM did not take the workers' jobs. Check jobqueue.slurm. {error}") from error
        with _repeating(refill, REFILL_SECONDS):
            yield started


def _temporary_keys() -> Security:
    require("cryptography", "A cluster with TLS", "slurm")
    return Security.temporary()


@contextmanager
def _repeating(action: Callable[[], Any], seconds: float) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _kubernetes(workers: int | None, options: dict[str, Any]) -> AbstractContextManager[Any]:
    operator = require("dask_kubernetes.operator", "A Kubernetes cluster", "kubernetes")
    from kr8s import ServerError

    manifest = _own_manifest(options.get("custom_cluster_spec"), workers)
    timeout = parse_timedelta(dask.config.get(TIMEOUT_SETTING, None))

    class Cluster(operator.KubeCluster):  # type: ignore[name-defined]
        def __init__(self, **settings: Any) -> None:
            try:
                super().__init__(**settings)
            except KeyboardInterrupt:
                self.close()
                raise

        async def _start(self) -> None:
            # KubeCluster waits for ever for a scheduler's pod that stays pending.
            try:
                await asyncio.wait_for(super()._start(), timeout)
            except TimeoutError as error:
                await self._close()
                raise InputError(
                    f"The scheduler of {self.name} did not start in time. See whether the Dask operator runs and why "
                    "pods stay pending (kubectl get events), or wait longer with timeout= (--queue-timeout)."
                ) from error
            except ServerError as error:
                raise InputError(
                    f"Kubernetes refused to start {self.name}: {error}. Check the manifest, and that this account has "
                    "the rights in deploy/kubernetes/serviceaccount.yaml."
                ) from error

    defaults = {"quiet": not sys.stderr.isatty(), "namespace": manifest["metadata"].get("namespace")}
    return Cluster(**defaults | options | {"custom_cluster_spec": manifest})


def _own_manifest(given: Any, workers: int | None) -> dict[str, Any]:
    """The DaskCluster under a name of its own, so that closing it cannot end another run's."""
    given = given or dask.config.get("kubernetes.custom-cluster-spec", None)
    if given is None:
        raise InputError(
            "Name a DaskCluster manifest with custom_cluster_spec=, or kubernetes.custom-cluster-spec in dask's "
            "configuration. deploy/kubernetes/ has one, and the network policy that keeps other pods out."
        )
    try:
        manifest = (
            copy.deepcopy(given) if isinstance(given, dict) else yaml.safe_load(Path(given).expanduser().read_bytes())
        )
        name = manifest["metadata"]["name"] = f"{manifest['metadata']['name']}-{secrets.token_hex(3)}"
        manifest["spec"]["scheduler"]["service"]["selector"]["dask.org/cluster-name"] = name
        if workers is not None:
            manifest["spec"]["worker"]["replicas"] = int(workers)
    except (OSError, yaml.YAMLError, KeyError, TypeError) as error:
        raise InputError(
            f"Cannot read the DaskCluster manifest ({type(error).__name__}: {error}). Start from "
            "deploy/kubernetes/daskcluster.yaml."
        ) from error
    return manifest


_STARTERS = {"local": _local, "slurm": _slurm, "kubernetes": _kubernetes}
