"""Running jobs in processes of their own, under a time limit, and keeping what they measure. Linux only."""

import json
import multiprocessing
import os
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import closing, nullcontext, suppress
from importlib import import_module
from pathlib import Path

from sigemd_dask import InputError

# Loading compiled kernels takes a few tenths of a second, which must not count in a short job.
REPEATED_UNDER = 3
OPTIONAL = ("illico", "pdex", "scanpy", "matplotlib", "playwright", "chromium")


class Clock:
    """Adds up the time of its `with` blocks. A task sets `once` if calling it again would tell nothing new."""

    seconds, once = 0.0, False

    def __enter__(self):
        self._start = time.perf_counter()

    def __exit__(self, *error):
        self.seconds += time.perf_counter() - self._start


class Results(dict):
    """The latest record of each job's key, in a file that only grows."""

    def __init__(self, path):
        self._path = path
        super().__init__(map(json.loads, path.read_text().splitlines() if path.exists() else []))

    def add(self, job, record):
        self[job.key] = record
        with self._path.open("a") as file:
            print(json.dumps([job.key, record]), file=file)


def peak_gib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def prepare(folder, job):
    """Write the job's input, unless it is there."""
    if not _file(folder, job).exists():
        print(f"Writing {_file(folder, job)}", flush=True)
        process = _forking().Process(target=_write_input, args=(folder, job))
        process.start()
        process.join()


def measure(folder, jobs, limit):
    """Yield each job with its record. They share a process, until one of them ends it."""
    jobs, compiled = list(jobs), False
    while jobs:
        with closing(_records(folder, tuple(jobs), limit)) as records:
            for record in records:
                if record.pop("compiled", False) and not compiled:
                    compiled = True  # The compiler's time and memory are not the job's, so it starts again.
                    break
                yield jobs.pop(0), record


def _file(folder, job):
    return folder / f"{job.data}.{job.form}"


def _write_input(folder, job):
    warnings.simplefilter("ignore")
    import_module("benchmarks.speed.inputs").ensure(folder, job.data, job.form)


def _forking():
    """Forks from a process that has imported the package, which saves two seconds a job."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sigemd_dask.api", "benchmarks.speed.ours"])
    return context


def _records(folder, jobs, limit):
    context = multiprocessing.get_context("spawn") if jobs[0].task.startswith("programs.") else _forking()
    receiving, sending = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(folder, jobs, sending))
    process.start()
    sending.close()
    try:
        for job in jobs:
            seconds = max(limit, job.limit or 0)
            if not receiving.poll(seconds):
                yield {"status": f"over {seconds:g} s"}
                return
            yield receiving.recv()
        process.join(5)
    except EOFError:
        yield {"status": "failed", "message": "The process died, perhaps for lack of memory."}
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with the workers and commands that it started
        process.kill()
        process.join()
        shutil.rmtree(_scratch(folder, process.pid), ignore_errors=True)


def _scratch(folder, pid):
    return folder / f"scratch-{pid}"


def _work(folder, jobs, connection):
    os.setsid()
    warnings.simplefilter("ignore")
    os.environ["TMPDIR"] = tempfile.tempdir = str(_scratch(folder, os.getpid()))
    with (folder / "output.log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    _fill_page_cache(_file(folder, jobs[0]))
    for job in jobs:
        try:
            connection.send(_record(folder, job))
        except Exception as error:
            status = _status(error)
            connection.send({"status": status, "message": traceback.format_exc() if status == "failed" else str(error)})


def _status(error):
    if isinstance(error, InputError):
        return "refused"
    return "not installed" if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL else "failed"


def _fill_page_cache(path):
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb", buffering=0) as source, Path(os.devnull).open("wb") as nowhere:
            shutil.copyfileobj(source, nowhere, 2**20)


def _record(folder, job):
    module, name = job.task.split(".")
    task = getattr(import_module(f"benchmarks.speed.{module}"), name)
    watching = sys.modules["numba.core.event"].install_recorder("numba:compile") if module == "ours" else nullcontext()
    with watching as compilations:
        for _ in range(2):
            shutil.rmtree(tempfile.tempdir, ignore_errors=True)
            Path(tempfile.tempdir).mkdir()
            os.chdir(tempfile.tempdir)
            clock = Clock()
            facts = task(clock, _file(folder, job), **job.options) or {}
            if clock.once or clock.seconds > REPEATED_UNDER:
                break
    kernels = [event.data["dispatcher"].py_func for _, event in compilations.buffer] if compilations else []
    compiled = any(kernel.__module__.startswith("sigemd_dask") for kernel in kernels)
    return {"status": "done", "seconds": clock.seconds, "gib": peak_gib(), "compiled": compiled, **facts}
